"""The bounding engine for any loop: every activation, disturbances, and any horizon."""

from collections.abc import Callable

import numpy as np

from narrownet.model.activation import NAMES
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem
from narrownet.model.proof import Sink
from narrownet.model.verdict import Ranges, Verdict
from narrownet.verifier.bounding.forward import endless, equilibria
from narrownet.verifier.bounding.forward.decision import settle
from narrownet.verifier.bounding.forward.hull import Hull
from narrownet.verifier.bounding.forward.starts import UnboundedError

_UNBOUNDED = "the initial set is unbounded; give every coordinate a lower and an upper bound"
_UNSUPPORTED = "the network has an activation with no known bounds"


def accepts(problem: Problem) -> bool:
    """Whether every activation is one of the named ones."""
    return all(layer.activation.name in NAMES for layer in problem.network.layers)


def decide(problem: Problem, budget: Budget, proof: Sink | None = None) -> Verdict:
    """Decide a problem, or say how far the search got. No proof is written."""
    if not accepts(problem):
        return Verdict("unknown", reason=_UNSUPPORTED)
    try:
        with np.errstate(all="ignore"):
            return settle(problem, budget)
    except UnboundedError:
        return Verdict("unknown", reason=_UNBOUNDED)


def bound(problem: Problem, gap: Rational, budget: Budget) -> Ranges:
    """Return the range of each coordinate over the horizon, within `gap` if that can be done."""
    last = problem.horizon.last
    if last is None or last > endless.MAX_TUBE:
        return _ranges(problem, lambda: endless.ranges(problem, gap, budget))
    return _ranges(problem, lambda: Hull(problem, gap, budget).refined(budget))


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
