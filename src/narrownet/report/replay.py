"""An orbit again, at evenly spaced steps, for as long as a budget lasts."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from narrownet.construct.smooth.record import run_width
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.orbit.enclosed import enclosed_orbit
from narrownet.orbit.iterate import Stepper
from narrownet.report.axis import Real, rounded

T = TypeVar("T")
# Yields each of some ascending steps with a value. If it stops short, it ends on a step with None.
Visit: TypeAlias = Callable[[Sequence[int], Budget], Iterator[tuple[int, T | None]]]

SAMPLES = 400


class Path(NamedTuple):
    """Some steps of an orbit, and the point at each."""

    steps: Sequence[int]
    points: Sequence[Sequence[Real]]


def spaced(visit: "Visit[T]", last: int, budget: Budget) -> dict[int, T]:
    """Visit steps from 0 to `last`; if that goes too slowly for a picture, to an earlier step."""
    best: dict[int, T] = {}
    while True:
        count = min(last, SAMPLES)
        steps = [last * i // max(count, 1) for i in range(count + 1)]
        seen = list(visit(steps, budget.slice(budget.left * 0.7)))
        found = {step: value for step, value in seen if value is not None}
        best = max(found, best, key=len)
        if 4 * len(found) > count or last <= SAMPLES or budget.spent:
            return best
        last = max(seen[-1][0] // 4, SAMPLES) if seen else SAMPLES


def path(network: Network, start: Point, last: int, budget: Budget) -> Path:
    """Return a block's orbit: rounded from the exact one, or from sharp enclosures."""
    stepper = Stepper(network) if network.exact else None

    def exactly(
        steps: Sequence[int], budget: Budget
    ) -> Iterator[tuple[int, Sequence[Real] | None]]:
        assert stepper is not None
        point, done = start, 0
        for step in steps:
            orbit = stepper.advance([point], step - done, budget)
            point, done = orbit.point, done + orbit.steps
            yield done, rounded(point) if done == step else None
            if done < step:
                return

    def enclosed(
        steps: Sequence[int], budget: Budget
    ) -> Iterator[tuple[int, Sequence[Real] | None]]:
        yield 0, rounded(start)
        wanted, boxes = set(steps), enclosed_orbit(network, start, budget, run_width(network))
        try:
            for step, box in zip(range(1, steps[-1] + 1), boxes, strict=False):
                yield step, rounded([(a + b) / 2 for a, b in box]) if step in wanted else None
        except InputError:  # it overflows, and the picture ends there
            return

    found = spaced(exactly if stepper else enclosed, last, budget)
    return Path(list(found), list(found.values()))
