"""Follows a single start in ball arithmetic. Floats lose a chaotic orbit, and its first visit."""

from collections.abc import Iterator, Sequence

from flint import arb

from narrownet.model.budget import Budget
from narrownet.model.enclosure import ball, ball_orbit, image
from narrownet.model.intervals import lies_in, misses
from narrownet.model.numbers import Box, Point, point_box
from narrownet.model.problem import Problem
from narrownet.model.query import Polytope
from narrownet.model.verdict import Sat
from narrownet.verifier.loops.starts import Starts
from narrownet.verifier.witness import replay

_PRECISIONS = (128, 1024, 8192)
# Up to this step a replay may be exact, and so decide an orbit that just touches a target.
_EXACT_STEPS = 12


def applies(problem: Problem, starts: Starts) -> bool:
    """Whether there is just one orbit."""
    return not starts.box and all(low == high for low, high in problem.disturbances)


def follow(
    problem: Problem, starts: Starts, targets: Sequence[Polytope], last: int, budget: Budget
) -> Iterator[tuple[int, Sat | None]]:
    """Yield after each step: no step below this number meets a target; and the first `sat`, if any.

    A step that stays in doubt is passed over.
    """
    start = tuple(form.constant for form in starts.forms)
    noise = tuple(low for low, _ in problem.disturbances)
    safe = 0
    for bits in _PRECISIONS:
        finest = bits == _PRECISIONS[-1]
        for step, box in enumerate(_boxes(problem, start, noise, bits, budget)):
            found = None
            due = step >= max(safe, problem.horizon.first)
            if not due or misses(box, targets):
                safe += step == safe
            elif lies_in(box, targets) or (finest and step <= _EXACT_STEPS):
                found = replay(problem, start, step, [noise] * step if noise else (), budget)
            elif not finest:
                break
            yield safe, found
            if found or step == last:
                return


def _boxes(
    problem: Problem, start: Point, noise: Point, bits: int, budget: Budget
) -> Iterator[Box]:
    """Yield boxes around the states from step 0, until one overflows or may be undefined."""

    def step(balls: list[arb]) -> list[arb]:
        budget.check()
        return image(problem.network, [*balls, *map(ball, noise)])

    yield point_box(start)
    yield from ball_orbit(step, start, bits)
