"""Carries the exact image of the starts through the layers, and walks back from a target."""

import math
from collections.abc import Generator, Iterator
from itertools import count
from typing import TypeAlias

from gmpy2 import mpfr

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.errors import SoundnessError
from narrownet.model.numbers import Box, Point, Rational, hull, nearest_float
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Polytope
from narrownet.model.verdict import Ranges, Sat, Unknown, Unsat, Verdict
from narrownet.verifier.planar import prover
from narrownet.verifier.planar.polygons import Polygon, centre, clipped
from narrownet.verifier.planar.stages import Chain, Stage
from narrownet.verifier.planar.starts import Closure, UnboundedError, compact, enough_bits, point_of
from narrownet.verifier.search import UNBOUNDED_STARTS, RangeSteps, Steps, both, stepwise
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

# A horizon of more layers than this is not unrolled; for so many steps the image may still repeat.
MAX_LAYERS, _STEPS_IF_FAR = 2_000_000, 64
MAX_TUBE = 10_000
# The way back works the images out again from every so many layers, to save memory.
_STRIDE = 128
_SHORT_BITS = 20
_NO_PROOF = "images of polygons prove only starts that are bounded, and safe with their faces"

_Work: TypeAlias = Generator[None, None, Verdict]


class _Image:
    """The image of a polygon of starts, step by step."""

    def __init__(self, chain: Chain, starts: Closure, budget: Budget) -> None:
        self.polygons = [starts.projection(*chain.entry)]
        self._chain, self._budget = chain, budget
        self._later: tuple[Stage, ...] = ()
        self._stages: list[Stage] = []
        self._saved: list[list[Polygon]] = []

    def step(self) -> Iterator[None]:
        """Go through the network once more, pausing after each layer."""
        if self._stages:
            self._later = self._later or self._chain.repeated()
        for stage in self._later or self._chain.stages:
            if len(self._stages) % _STRIDE == 0:
                self._saved.append(self.polygons)
                self._budget.monitor.update(f"layer {len(self._stages):,}")
            self._stages.append(stage)
            self.polygons = stage.image(self.polygons)
            yield

    def meeting(self, target: Polytope) -> Point | None:
        """Return a point of the image whose output lies in a target."""
        constraints = [c.substitute(self._chain.output) for c in target]
        for part in self.polygons:
            for c in constraints:
                part = clipped(part, [c.form(p) for p in part])
            if part and all(c.holds(centre(part)) for c in constraints):
                return centre(part)
        return None

    def start_of(self, point: Point) -> Generator[None, None, Point]:
        """Return a start that comes to a point of the image."""
        for i, polygons in reversed(list(enumerate(self._saved))):
            stages, images = self._stages[i * _STRIDE : (i + 1) * _STRIDE], [polygons]
            for stage in stages[:-1]:
                images.append(stage.image(images[-1]))
                yield
            for stage, before in zip(stages[::-1], images[::-1], strict=True):
                point = stage.preimage(before, point)
                yield
        return point[2:]

    def box(self) -> Box:
        """Return the range of each output."""
        vertices = [p for polygon in self.polygons for p in polygon]
        values = ([form(p) for p in vertices] for form in self._chain.output)
        return tuple((min(column), max(column)) for column in values)


def _last_step(problem: Problem) -> int | None:
    """Return the end of the horizon, or None if it is too far to unroll."""
    last = problem.horizon.last
    return last if last is not None and last * len(problem.network.layers) <= MAX_LAYERS else None


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide the cases one after another."""
    chain = Chain.of(problem.network)
    verdict: Verdict = Unsat()
    for case in problem.cases:
        verdict = both(verdict, (yield from _proved(problem, chain, case, budget, proof)))
        if isinstance(verdict, Sat):
            break
    return verdict


def _proved(
    problem: Problem, chain: Chain, case: Case, budget: Budget, proof: Transcript | None
) -> _Work:
    """Decide a case. Where a proof is wanted, making it is the first attempt."""
    for target in case.targets if 0 in problem.horizon else ():
        if (start := point_of(case.init + target, problem.states, budget)) is not None:
            return _confirmed(problem, start, 0)
    if proof and problem.horizon.last != 0:
        starts = Closure(case.init, problem.states, budget)
        steps = _last_step(problem) or min(_STEPS_IF_FAR, problem.horizon.last or _STEPS_IF_FAR)
        following = prover.follow(problem, case, chain.entry, starts, steps, proof)
        if not starts.empty and (yield from following):
            return Unsat()
    verdict = yield from _decide(problem, chain, case, budget)
    if proof and isinstance(verdict, Unsat) and not prover.without_steps(problem, case, proof):
        return Unsat(_NO_PROOF)
    return verdict


def _decide(problem: Problem, chain: Chain, case: Case, budget: Budget) -> _Work:
    """Try the closure of the starts. If that is no answer, a compact part of them gives one."""
    size, last = problem.states, _last_step(problem)
    if problem.horizon.last == 0:
        return Unsat()
    verdict = yield from _follow(problem, chain, case, case.init, budget)
    if not isinstance(verdict, Unknown) or last is None:
        return verdict
    for bits in (_SHORT_BITS, enough_bits(chain, last, case.init, case.targets, size)):
        verdict = yield from _follow(problem, chain, case, compact(case.init, size, bits), budget)
        if isinstance(verdict, Sat):
            break
    return verdict


def _follow(problem: Problem, chain: Chain, case: Case, init: Polytope, budget: Budget) -> _Work:
    """Decide for the closure of `init`; `Unknown` if it is unbounded or its witness no start."""
    starts, horizon = Closure(init, problem.states, budget), problem.horizon
    if starts.empty:
        return Unsat()
    try:
        image = _Image(chain, starts, budget)
    except UnboundedError:
        return Unknown()
    seen: set[frozenset[Polygon]] = set()
    for step in range(1, (_last_step(problem) or _STEPS_IF_FAR) + 1):
        yield from image.step()
        if step in horizon:
            for point in filter(None, map(image.meeting, case.targets)):
                start = yield from image.start_of(point)
                allowed = all(c.holds(start) for c in case.init)
                return _confirmed(problem, start, step) if allowed else Unknown()
            if step == horizon.last or frozenset(image.polygons) in seen:
                return Unsat()
            # Remembering the images of steps 1, 2, 4, ... finds any cycle.
            if step.bit_count() == 1:
                seen.add(frozenset(image.polygons))
    return Unknown()


def _confirmed(problem: Problem, start: Point, step: int) -> Sat:
    """Replay a witness; one in floats is preferred, so that other tools can replay it too."""
    floats = [nearest_float(x) for x in start]
    rounded = [tuple(map(Rational, floats))] if all(map(math.isfinite, floats)) else []
    singles = [tuple(Rational(*mpfr(x, 24).as_integer_ratio()) for x in point) for point in rounded]
    for candidate in dict.fromkeys([*singles, *rounded, start]):
        if found := replay(problem, candidate, step):
            return found
    raise SoundnessError("the witness of the planar search does not replay")


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Return exact ranges, whatever the gap, for bounded starts and a horizon that unrolls."""
    chain, size, last = Chain.of(problem.network), problem.states, _last_step(problem)
    inner: Box | None = None
    tube: dict[int, Box] = {}
    for case in problem.cases if last is not None else ():
        starts = Closure(case.init, size, budget)
        strict = any(c.strict for c in case.init)
        if starts.empty or (strict and point_of(case.init, size, budget) is None):
            continue
        try:
            axes = enumerate(map(Affine.variable, range(size)))
            box = tuple((starts.maximiser(-x)[i], starts.maximiser(x)[i]) for i, x in axes)
        except UnboundedError:
            return Ranges(inner, None, reason=UNBOUNDED_STARTS)
        image = _Image(chain, starts, budget)
        for step in count():
            if step <= MAX_TUBE:
                tube[step] = hull(tube.get(step), box)
            if step in problem.horizon:
                inner = hull(inner, box)
            if step == last:
                break
            yield from image.step()
            box = image.box()
    return Ranges(inner, inner, tuple(tube.values()))
