"""Invariants that are boxes: candidates are extrapolated from an orbit, and proved by induction.

A box is k-inductive if every run from it is back inside within k steps, meeting no target.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import ONE, Point, Rational, binary_unit
from narrownet.verifier.enumeration.piece import Span, TooManyVertices, box_halfspaces
from narrownet.verifier.enumeration.preimages import Halfspaces
from narrownet.verifier.enumeration.transition import State, Transition

_LEAST_ORBIT = 32


def inductive_boxes(
    transition: Transition, frontier: Sequence[State], boxes: list[Halfspaces], budget: Budget
) -> None:
    """Add to `boxes` ones from which every run misses the targets until it is in a box again."""
    groups = [frontier] if len(frontier) == 1 else [frontier, *([state] for state in frontier)]
    for group in groups:
        if all(any(s.piece.inside(box, budget) for box in boxes) for s in group):
            continue
        together = group[0].piece.moved([g for s in group for g in s.piece.generators])
        spans = [together.span(i) for i in range(transition.size)]
        orbit = _orbit(transition, group[0], budget.slice(budget.left / 3))
        for candidate in dict.fromkeys(
            map(box_halfspaces, _candidates(spans, orbit, group[0].step))
        ):
            # A candidate may be too large to follow where the pieces themselves are not.
            with suppress(OutOfTime, TooManyVertices):
                if _returns(
                    transition, candidate, boxes, 2 * len(orbit), budget.slice(budget.left / 2)
                ):
                    boxes.append(candidate)
                    break
        budget.check()


def _orbit(transition: Transition, state: State, budget: Budget) -> list[Point]:
    """Return the orbit of a piece's centre under central disturbances, as far as time allows."""
    calm = tuple((low + high) / 2 for low, high in transition.problem.disturbances)
    orbit = [state.piece.centre(transition.size)]
    while not budget.spent and len(orbit) < 3 * state.step + _LEAST_ORBIT:
        if calm:
            orbit.append(transition.problem.network(orbit[-1] + calm))
        else:
            orbit.append(transition.stepper(False).advance(orbit[-1:], 1, budget).point)
        if len(orbit) > 2 and orbit[-1] == orbit[0]:
            break
    return orbit


def _candidates(spans: list[Span], orbit: list[Point], step: int) -> Iterator[list[Span]]:
    if len(orbit) < 3:
        return
    if orbit[-1] == orbit[0]:
        yield spans
    # The lag at which the orbit comes closest to its start is the likeliest period.
    lag = min(
        range(1, (len(orbit) + 1) // 2),
        key=lambda p: max(abs(a - b) for a, b in zip(orbit[0], orbit[p], strict=True)),
    )
    series = list(zip(*orbit[: 2 * lag + 1 : lag], strict=True))
    yield [_extrapolated(span, *xs) for span, xs in zip(spans, series, strict=True)]
    # Only near steps, so that the box shrinks as the search moves on.
    near = list(zip(*orbit[:: lag if lag < step else 1][: step + 2], strict=True))
    yield [_inflated(span, xs) for span, xs in zip(spans, near, strict=True)]


def _extrapolated(span: Span, x0: Rational, x1: Rational, x2: Rational) -> Span:
    """Stretch a span to the limit of a geometric sequence, or without end if it does not settle."""
    low, high = span
    if x1 == x0:
        return span
    ratio = (x2 - x1) / (x1 - x0)
    if abs(ratio) >= 1:
        return (low, None) if x1 > x0 else (None, high)
    shift = (x1 - x0) / min(ONE, 1 - ratio)
    return (
        None if low is None else min(low, low + shift),
        None if high is None else max(high, high + shift),
    )


def _inflated(span: Span, values: Sequence[Rational]) -> Span:
    """Return a span with short ends and room around `span` and `values`, or a steady drift."""
    low, high = span
    if low is None or high is None:
        return span
    low, high = min(low, *values), max(high, *values)
    if low == high:
        return span
    room = (high - low) / 2
    unit = binary_unit(room) / 8
    moves = [b - a for a, b in pairwise(values)]
    drifts = len(moves) > 1 and abs(moves[-1]) >= abs(moves[0])
    return (
        None if drifts and max(moves) < 0 else math.floor((low - room) / unit) * unit,
        None if drifts and min(moves) > 0 else math.ceil((high + room) / unit) * unit,
    )


def _returns(
    transition: Transition,
    candidate: Halfspaces,
    boxes: list[Halfspaces],
    limit: int,
    budget: Budget,
) -> bool:
    """Whether each run from `candidate` safely reaches it or `boxes` within `limit` steps."""
    pending = transition.start(candidate, budget)
    for state in transition.arrivals(pending, budget):
        if state.step > limit or any(transition.hits(state.piece, budget)):
            return False
        pruned = transition.pruned(state, budget)
        if pruned and not any(pruned.piece.inside(box, budget) for box in (candidate, *boxes)):
            pending.append(pruned)
    return True
