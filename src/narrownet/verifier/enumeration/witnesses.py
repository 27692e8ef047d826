"""From a piece that meets the target back to a start, chosen to survive other tools' floats."""

from typing import NamedTuple

from narrownet.model.budget import Budget
from narrownet.model.errors import SoundnessError
from narrownet.model.numbers import ONE, Point, Rational, is_float32, short_inside
from narrownet.model.problem import Problem
from narrownet.model.verdict import Sat
from narrownet.verifier.enumeration.piece import Piece, Span, box_halfspaces
from narrownet.verifier.enumeration.transition import Root, State, Transition
from narrownet.verifier.witness import replay

_LONG_ORBIT = 10_000


class Start(NamedTuple):
    """A start and the disturbances that take it to `reached`, in a target, in `step` steps.

    `flaws` is 0 if its free coordinates are float32 numbers with room on both sides. It is
    `free` if it was chosen among others.
    """

    point: Point
    disturbances: tuple[Point, ...]
    step: int
    reached: Point
    flaws: int
    free: bool


def start_of(transition: Transition, state: State, budget: Budget) -> Start | None:
    """Return a start of `state`, or None if its point lies on a face that a hull filled in."""
    states, piece, root = transition.problem.states, state.piece, state.root
    size = transition.size if state.step else states
    point, pinned, flaws = _origin(piece, root, size, budget)
    reached, disturbances = pinned.centre(size), []
    while root.before:
        disturbances.append(point[states:])
        before = root.before.piece.within(box_halfspaces([(x, x) for x in point[:states]]), budget)
        if before is None:
            return None
        root = root.before.root
        point, _, _ = _origin(before, root, states, budget)
    free = bool(disturbances) or None in root.fixed
    return Start(point, tuple(reversed(disturbances)), state.step, reached, flaws, free)


def confirmed(problem: Problem, start: Start, budget: Budget) -> Sat:
    """Replay a start apart from the search. Only a long replay can run out of time."""
    cases = sum(all(c.holds(start.point) for c in case.init) for case in problem.cases)
    if start.step > _LONG_ORBIT and not start.free and cases == 1:
        # From a single point the search was itself the exact run; a replay would repeat it.
        # Another case with that point, though, may have a target that it meets sooner.
        return Sat(start.point, start.step, start.reached)
    limit = budget if start.step > _LONG_ORBIT else None
    verdict = replay(problem, start.point, start.step, start.disturbances, limit)
    if verdict is None:
        raise SoundnessError("the witness of an exact search does not replay")
    return verdict


def _origin(piece: Piece, root: Root, size: int, budget: Budget) -> tuple[Point, Piece, int]:
    """Fix the free coordinates in turn, each well inside what the earlier ones leave."""
    point, index, flaws = [], size, 0
    for value in root.fixed:
        if value is None:
            span = piece.span(index)
            value = _inside(span)
            flaws |= 2 * (not is_float32(value)) | (span[0] == value)
            pinned = piece.within(box_halfspaces([(None, None)] * index + [(value, value)]), budget)
            if pinned is None:
                raise SoundnessError("a convex set lacks a point inside its closure")
            piece, index = pinned, index + 1
        point.append(value)
    return tuple(point), piece, flaws


def _inside(span: Span) -> Rational:
    """Return a short number inside a span, which may be unbounded or a point."""
    low, high = span
    if low is None:
        high = ONE if high is None else high
        low = high - 4 * max(ONE, abs(high))
    if high is None:
        high = low + 4 * max(ONE, abs(low))
    if low == high:
        return low
    return short_inside(low, high)
