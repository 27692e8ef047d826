"""The bounding engine for any loop: every activation, disturbances, and any horizon."""

from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

import numpy as np

from narrownet.model.activation import NAMES
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem
from narrownet.model.verdict import Ranges, Unknown
from narrownet.verifier.bounding.forward import endless, equilibria
from narrownet.verifier.bounding.forward.decision import settle
from narrownet.verifier.bounding.forward.hull import Hull
from narrownet.verifier.bounding.forward.starts import UnboundedError
from narrownet.verifier.search import RangeSteps, Steps, finish, finish_ranges, stepwise
from narrownet.verifier.transcript import Transcript

_T = TypeVar("_T")
_R = TypeVar("_R")
_UNBOUNDED = "the initial set is unbounded; give every coordinate a lower and an upper bound"
_UNSUPPORTED = "the network has an activation with no known bounds"


def accepts(problem: Problem) -> bool:
    """Whether every activation is one of the named ones."""
    return all(layer.activation.name in NAMES for layer in problem.network.layers)


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide a problem, or say how far the search got. No proof is written."""
    if not accepts(problem):
        return Unknown(_UNSUPPORTED)
    try:
        return (yield from _quietly(settle(problem, budget)))
    except UnboundedError:
        return Unknown(_UNBOUNDED)


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find the range of each coordinate over the horizon, within `gap` if that can be done."""

    def steps() -> RangeSteps:
        last = problem.horizon.last
        if last is None or last > endless.MAX_TUBE:
            return (yield from endless.ranges(problem, gap, budget))
        return (yield from Hull(problem, gap, budget).refined(budget))

    if not accepts(problem):
        return Ranges(None, None, reason=_UNSUPPORTED)
    try:
        return (yield from _quietly(steps()))
    except UnboundedError:
        return Ranges(None, None, reason=_UNBOUNDED)


def _quietly(steps: Generator[_T, None, _R]) -> Generator[_T, None, _R]:
    """Silence warnings of overflow while the generator runs, and only then."""
    while True:
        try:
            with np.errstate(all="ignore"):
                item = next(steps)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        yield item


decide = partial(finish, search)
bound = partial(finish_ranges, ranges)


def fixed_points(problem: Problem, gap: Rational, budget: Budget) -> Ranges:
    """Return the range of the points of the initial sets that the network maps to themselves."""
    if problem.disturbances:
        raise InputError(
            "fixed points need inputs that stay put; move them from [inputs] to [state]"
        )
    problem.network.require_block()
    return _ranges(problem, lambda: equilibria.enclosure(problem, gap, budget))


def _ranges(problem: Problem, search: Callable[[], Ranges]) -> Ranges:
    if not accepts(problem):
        return Ranges(None, None, reason=_UNSUPPORTED)
    try:
        with np.errstate(all="ignore"):
            return search()
    except UnboundedError:
        return Ranges(None, None, reason=_UNBOUNDED)
    except OutOfTime:
        return Ranges(None, None, reason="time ran out")
