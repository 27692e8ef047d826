"""The range of each coordinate over a finite horizon, from all of a problem's initial sets."""

from itertools import takewhile

import numpy as np

from narrownet.domains.floats import Array
from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.numbers import Box, Rational, float_below, within
from narrownet.model.problem import Problem
from narrownet.model.verdict import AtStep, Ranges
from narrownet.verifier.interleaving import interleaved
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.outer import Extremes
from narrownet.verifier.loops.starts import Starts
from narrownet.verifier.search import RangeSteps

# Bounds have exploded once they are this many times wider than sampled orbits are apart.
_EXPLODED = 32
_REMEDY = "try fewer steps, a smaller initial set or disturbances, or a longer timeout"


def box_of(sides: Array) -> Box | None:
    """Return the box with these sides, or None if one is missing."""
    if not np.isfinite(sides).all():
        return None
    low, high = sides.reshape(2, -1).tolist()
    return tuple((Rational(a), -Rational(b)) for a, b in zip(low, high, strict=True))


class Hull:
    """Refines the extremes from each initial set against the best orbit from any of them."""

    def __init__(self, problem: Problem, last: int, gap: Rational, budget: Budget) -> None:
        first = problem.horizon.first
        loop, self.first, self.gap = Loop(problem), first, gap
        self.searches = [
            Extremes(loop, starts, first, last)
            for init in dict.fromkeys(case.init for case in problem.cases)
            if (starts := Starts.of(init, problem.states, budget, problem.initially))
        ]

    def _least(self) -> Array:
        return np.asarray(np.min([search.inner.least for search in self.searches], axis=0))

    def _blur(self) -> Array:
        return np.asarray(4 * np.max([search.inner.blur for search in self.searches], axis=0))

    def _goal(self) -> Array:
        margin = np.maximum(float_below(self.gap), self._blur())
        return np.where(margin < np.inf, np.nextafter(self._least() - margin, np.inf), -np.inf)

    def refined(self, budget: Budget) -> RangeSteps:
        """Work until the gap is closed, nothing helps or time runs out; return what is known."""
        if not self.searches:
            return Ranges(None, None, reason="the initial set is empty")
        try:
            for _ in interleaved((search.run(self._goal, budget), 1) for search in self.searches):
                budget.check()
                budget.monitor.update(f"{sum(len(s.open) for s in self.searches):,} cells open")
                yield None
        except OutOfTime:
            pass
        tube = np.min([search.tube for search in self.searches], axis=0)
        if (tube == np.inf).any():
            return Ranges(None, None, reason="the initial set is empty")
        inner, outer = box_of(self._least()), box_of(tube[self.first :].min(axis=0))
        boxes = tuple(filter(None, takewhile(bool, map(box_of, tube))))
        reason = "" if within(inner, outer, self.gap) else self._obstacle(tube, budget)
        return Ranges(inner, outer, boxes, reason)

    def _obstacle(self, tube: Array, budget: Budget) -> str:
        undefined = next(filter(None, (search.undefined for search in self.searches)), "")
        if undefined and np.isinf(tube[1:]).any():
            return undefined
        sampled = np.min([search.inner.sampled for search in self.searches], axis=0)
        if not np.isfinite(sampled[-1]).any() and budget.spent:
            return TIME_RAN_OUT
        wide, true = (
            -x.reshape(len(x), 2, -1).sum(axis=1).min(axis=1, initial=0) for x in (tube, sampled)
        )
        allowed = _EXPLODED * (np.maximum.accumulate(np.nan_to_num(true)) + float_below(self.gap))
        exploded = ~(wide <= allowed + 2.0**-30 * np.abs(sampled).max(axis=1)) | np.isinf(wide)
        if exploded[max(self.first, 1) :].any():
            step = int(exploded[1:].argmax()) + 1
            lone = np.isinf(self._blur()).any()
            remedy = ", even for one orbit; try fewer steps" if lone else f"; {_REMEDY}"
            return AtStep("the bounds explode at step {}" + remedy, step)
        if budget.spent:
            return TIME_RAN_OUT
        if (self._blur() > float_below(self.gap)).any():
            return f"rounding errors add up to {self._blur().max():.1g}; ask for a larger gap"
        return "splitting does not narrow the bounds further; ask for a larger gap"
