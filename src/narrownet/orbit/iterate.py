"""Exact iteration of a block, from a point or from the vertices of a convex set.

Several methods move the same exact point: through the layers, from piece to piece, by remembered
macro-steps, and in compiled kernels. Which is fastest depends on the block and the orbit, so they
take turns, each for a share of the time that follows its speed. The result does not depend on that.
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.model.query import Polytope
from narrownet.orbit.atlas import Atlas
from narrownet.orbit.forms import SHORT_BITS, Hull
from narrownet.orbit.frame import Frame, diagonalising
from narrownet.orbit.layerwise import Layerwise
from narrownet.orbit.pieces import separators
from narrownet.orbit.stepwise import step, stepwise
from narrownet.orbit.walk import Leap, Walk
from narrownet.orbit.windows import Windows

__all__ = ["End", "Leap", "Orbit", "Stepper", "iterate"]

End: TypeAlias = Literal["steps", "target", "split", "cycle", "size", "budget"]

# How much a coordinate may grow in one call: with a number of steps to take, and without.
MAX_POINT_BITS = 2**25
MAX_ENDLESS_BITS = 2**22

_SHORTEST_TURN, _LONGEST_TURN = 0.001, 0.2
# Loading the kernel, and NumPy with it, takes about this long; a run has to repay it.
_LOAD_SECONDS = 0.2
_FREE_SECONDS = 0.1
_REUSE = 8
_DEEP_LAYERS, _HEAD_START_SECONDS = 500, 2e-6
_SYMBOLIC_LAYERS, _FIRST_PIECE_SECONDS = 2000, 1e-5
# Keeps speeds within floats.
_COUNTLESS = 2**100


@dataclass(frozen=True)
class Orbit:
    """Where the vertices are after `steps` steps, none of which began in a target.

    `end` says why they went no further: the `steps` asked for are done; the point is in a `target`,
    or the set may touch one; the next step would `split` the set; with no count given, they are on
    a `cycle`; a number passed the `size` limit; or the `budget` is spent. If they were seen to come
    back, `period` is a multiple of the least period. `leaps` prove the steps, if recorded.
    """

    points: tuple[Point, ...]
    steps: int
    end: End
    period: int | None = None
    leaps: tuple[Leap, ...] = ()

    @property
    def point(self) -> Point:
        """The first vertex."""
        return self.points[0]

    @property
    def met(self) -> bool:
        """Whether a target stopped it."""
        return self.end == "target"


@dataclass
class _Method:
    """A way to move a walk until its turn is over, and how that has gone."""

    move: Callable[[Walk, Budget, Budget], None]
    least_share: float
    steps: int = 0
    seconds: float = 0.0
    recent_steps: float = 0.0
    recent_seconds: float = 1e-9

    @property
    def speed(self) -> float:
        return self.recent_steps / self.recent_seconds

    def charge(self, steps: int, seconds: float) -> None:
        seconds = max(seconds, 1e-5)
        self.steps += steps
        self.seconds += seconds
        self.recent_seconds = self.recent_seconds / 2 + seconds
        self.recent_steps = self.recent_steps / 2 + min(steps, _COUNTLESS)


class Stepper:
    """Iterates one block against one union of targets, and keeps what it learns between calls.

    With `record`, every step taken is covered by a leap, and a set moves only while its bounding
    box can. Sets and leaps need a piecewise-linear block; a point needs only an exact one.
    """

    def __init__(
        self, network: Network, targets: Sequence[Polytope] = (), record: bool = False
    ) -> None:
        network.require_block()
        self._record = record
        self._linear = network.piecewise_linear
        self._atlas = Atlas(network, tuple(targets))
        self._layerwise = _Method(Layerwise(network, targets), 1 / 128)
        self._deep = self._linear and len(network.layers) > _DEEP_LAYERS
        # Even one plain step is dear in a deep block, so pieces get a head start.
        self._layerwise.seconds = self._deep * len(network.layers) * _HEAD_START_SECONDS
        self._by_pieces = [
            _Method(partial(stepwise, self._atlas), 1 / 32),
            _Method(Windows(self._atlas, record), 1 / 12),
        ]
        self._symbolic: list[_Method] = []
        if self._deep and not record and len(network.layers) > _SYMBOLIC_LAYERS:
            from narrownet.orbit.symbolic import Symbolic

            if Symbolic.suits(network):
                self._symbolic.append(_Method(Symbolic(network, targets), 1 / 32))
                # A short run is over before the first pieces would have been derived.
                for method in self._by_pieces:
                    method.seconds = len(network.layers) * _FIRST_PIECE_SECONDS
        self._compiled = False
        self._pieces_for_frame = 2
        self._reframed: tuple[Frame, Stepper] | None = None

    def advance(self, vertices: Sequence[Point], steps: int | None, budget: Budget) -> Orbit:
        """Take `steps` steps, or with None as many as possible. To go on, pass the points back."""
        walk = Walk(tuple(map(tuple, vertices)), steps, self._record)
        try:
            while not (end := self._end(walk, budget)):
                if self._reframed:
                    return self._advance_reframed(*self._reframed, walk, budget)
                if not self._take_turn(walk, budget):
                    end = "split"
                    break
                fraction = None if steps is None else walk.done / steps
                budget.monitor.update(f"step {walk.done:,}", fraction)
        except OutOfTime:
            end = self._end(walk, budget) or "budget"
        return Orbit(walk.points, walk.done, end, walk.period, tuple(walk.leaps))

    def _end(self, walk: Walk, budget: Budget) -> End | None:
        peak = Hull(walk.points).peak
        if not all(separators(target, peak) for target in self._atlas.targets):
            return "target"
        if not walk.left:
            return "steps" if not walk.endless else "cycle" if walk.period else "size"
        if walk.length > (MAX_ENDLESS_BITS if walk.endless else MAX_POINT_BITS) + walk.first_length:
            return "size"
        return "budget" if budget.spent else None

    def _take_turn(self, walk: Walk, budget: Budget) -> bool:
        """Let the method that is furthest behind its share move; return whether the set can."""
        methods = self._methods(walk)
        best = max(method.speed for method in methods) or 1.0
        shares = [max(method.speed / best, method.least_share) for method in methods]
        method, share = min(zip(methods, shares, strict=True), key=lambda m: m[0].seconds / m[1])
        elapsed = sum(method.seconds for method in methods)
        turn = budget.slice(min(max(share * elapsed / 4, _SHORTEST_TURN), _LONGEST_TURN))
        before, deriving, started = walk.done, self._atlas.seconds, time.thread_time()
        method.move(walk, turn, budget)
        if walk.done == before:
            budget.check()
            if not step(self._atlas, walk, budget):
                return False
        walk.mark()
        steps, seconds = walk.done - before, time.thread_time() - started
        # Deriving a piece is slow once; while pieces get reused, it is held against no method.
        reused = sum(m.steps for m in self._by_pieces) > _REUSE * len(self._atlas.pieces)
        if reused or self._atlas.seconds < _FREE_SECONDS:
            seconds -= self._atlas.seconds - deriving
        method.charge(steps, seconds)
        if not self._record and self._atlas.pieces:
            self._consider_kernel(elapsed, min(walk.left, _COUNTLESS) / best, budget)
            self._consider_frame(elapsed)
        return True

    def _methods(self, walk: Walk) -> list[_Method]:
        if self._record or len(walk.points) > 1:
            if not self._linear:
                raise ValueError("sets and leaps need a piecewise-linear block")
            return self._by_pieces
        # A piece costs many plain steps to derive, the more so the more inputs there are.
        # A long point is the exception: plain steps work on all its digits.
        warm_up = self._atlas.network.inputs**2 * SHORT_BITS // max(walk.length, SHORT_BITS)
        if not self._linear or (self._layerwise.steps < warm_up and not self._deep):
            return [self._layerwise]
        return [*self._symbolic, *self._by_pieces, self._layerwise]

    def _consider_kernel(self, elapsed: float, expected: float, budget: Budget) -> None:
        if self._compiled:
            return
        allowed = budget.deadline - time.monotonic()
        repays = (
            elapsed > _LOAD_SECONDS / 3
            and max(expected, elapsed) > _LOAD_SECONDS
            and max(allowed, elapsed) > 2 * _LOAD_SECONDS
        )
        if (repays or "narrownet.orbit.kernel" in sys.modules) and self._atlas.pieces[-1].shifts:
            budget.monitor.update("loading the compiled kernel")
            from narrownet.orbit.shifts import Shifts

            self._by_pieces.append(_Method(Shifts(self._atlas), 1 / 6))
            self._compiled = True

    def _consider_frame(self, elapsed: float) -> None:
        pieces = self._atlas.pieces
        if elapsed > 0.05 and self._pieces_for_frame <= min(len(pieces), 64):
            self._pieces_for_frame = 2 * len(pieces)
            if frame := diagonalising(pieces):
                targets = [frame.target(target) for target in self._atlas.targets]
                inner = Stepper(frame.block(self._atlas.network), targets)
                self._reframed = frame, inner

    @staticmethod
    def _advance_reframed(frame: Frame, inner: "Stepper", walk: Walk, budget: Budget) -> Orbit:
        points = [frame.into(point) for point in walk.points]
        orbit = inner.advance(points, None if walk.endless else walk.left, budget)
        points = [frame.back(point) for point in orbit.points]
        period = walk.period or orbit.period
        return replace(orbit, points=tuple(points), steps=walk.done + orbit.steps, period=period)


def iterate(
    network: Network,
    start: Point,
    steps: int | None,
    budget: Budget,
    targets: Sequence[Polytope] = (),
) -> Orbit:
    """Iterate one point for `steps` steps, or to the first step at which it is in a target."""
    return Stepper(network, targets).advance([start], steps, budget)
