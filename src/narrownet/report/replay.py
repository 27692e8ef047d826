"""An orbit again, at evenly spaced steps, for as long as a budget lasts."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from narrownet.construct.smooth.record import run_width
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Box, Point, centre_of
from narrownet.orbit.enclosed import enclosed_orbit
from narrownet.orbit.iterate import Stepper
from narrownet.report.axis import Real, rounded

T = TypeVar("T")
# Ascending steps, each with the budget within which to reach it.
Stops: TypeAlias = Iterable[tuple[int, Budget]]
# Each of those steps with a value. A visit that stops short ends on the step it came to, with None.
Visit: TypeAlias = Iterator[tuple[int, T | None]]

SAMPLES = 400


class Path(NamedTuple):
    """Some steps of an orbit, and the point at each."""

    steps: Sequence[int]
    points: Sequence[Sequence[Real]]


def spaced(visit: Callable[[Stops], Visit[T]], last: int, budget: Budget) -> dict[int, T]:
    """Visit steps from 0 to `last`; if that goes too slowly for a picture, to an earlier step."""
    best: dict[int, T] = {}
    while True:
        count, trial = min(last, SAMPLES), budget.slice(budget.left / 2)
        steps = [last * i // max(count, 1) for i in range(count + 1)]
        seen = list(visit((t, trial if 4 * t < last > SAMPLES else budget) for t in steps))
        found = {step: value for step, value in seen if value is not None}
        best = max(found, best, key=len)
        if 4 * len(found) >= count or last <= SAMPLES or budget.spent:
            return best
        last = max(seen[-1][0] // 2, SAMPLES)


def path(network: Network, start: Point, last: int, budget: Budget) -> Path:
    """Return a block's orbit: rounded from the exact one, or from sharp enclosures."""
    if network.exact:
        found = spaced(partial(_exactly, Stepper(network), start), last, budget)
    else:
        found = spaced(partial(_enclosed, network, start, budget), last, budget)
    return Path(list(found), list(found.values()))


def _exactly(stepper: Stepper, point: Point, stops: Stops) -> Visit[Sequence[Real]]:
    done = 0
    for step, budget in stops:
        orbit = stepper.advance([point], step - done, budget)
        point, done = orbit.point, done + orbit.steps
        if done < step:
            yield done, None
            return
        yield step, rounded(point)


def _enclosed(network: Network, start: Point, whole: Budget, stops: Stops) -> Visit[Sequence[Real]]:
    orbit, point, done = sharp_boxes(network, start, whole), start, 0
    for step, budget in stops:
        while done < step:
            if budget.spent or not (box := next(orbit, None)):
                yield done, None
                return
            point, done = centre_of(box), done + 1
        yield step, rounded(point)


def sharp_boxes(network: Network, start: Point, budget: Budget) -> Iterator[Box]:
    """Yield enclosures of steps 1, 2, ... of an inexact block, while they and the time last."""
    with contextlib.suppress(InputError):
        yield from enclosed_orbit(network, start, budget, run_width(network))
