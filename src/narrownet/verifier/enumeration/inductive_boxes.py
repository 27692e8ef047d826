"""Proves guessed boxes by k-induction with exact pieces."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from narrownet.domains.floats import Array
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import Point, centre_of
from narrownet.verifier.enumeration.piece import TooManyVertices, box_halfspaces
from narrownet.verifier.enumeration.preimages import Halfspaces
from narrownet.verifier.enumeration.transition import State, Transition
from narrownet.verifier.invariants.boxes import AT_ONCE, Domain, Sample, search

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
        start = np.array([*map(together.span, range(transition.size))], object).reshape(-1, 2)
        start = np.where(start == np.array(None), (-math.inf, math.inf), start)
        orbit = _orbit(transition, group[0], budget.slice(budget.left / 3))
        sample = Sample(np.array([orbit], object), start, group[0].step)
        domain = Domain(sample, partial(_induction, transition, sample, boxes, budget))
        boxes += [box for box in search([domain], AT_ONCE) if box is not None]
        budget.check()


def _orbit(transition: Transition, state: State, budget: Budget) -> list[Point]:
    """Return the orbit of a piece's centre under central disturbances, as far as time allows."""
    central = centre_of(transition.problem.disturbances)
    orbit = [state.piece.centre(transition.size)]
    while not budget.spent and len(orbit) < 3 * state.step + _LEAST_ORBIT:
        if central:
            orbit.append(transition.problem.network(orbit[-1] + central))
        else:
            orbit.append(transition.stepper(False).advance(orbit[-1:], 1, budget).point)
        if len(orbit) > 2 and orbit[-1] == orbit[0]:
            break
    return orbit


def _induction(
    transition: Transition, sample: Sample, boxes: list[Halfspaces], budget: Budget, guess: Array
) -> Iterator[Halfspaces]:
    """Yield the guess if each run from it soon and safely reaches it or `boxes`."""
    candidate = box_halfspaces(
        np.where(np.abs(guess[0]) == math.inf, np.array(None), guess[0]).tolist()
    )
    limit, budget = 2 * sample.states.shape[1], budget.slice(budget.left / 2)
    # A candidate may be too large to follow where the pieces themselves are not.
    with suppress(OutOfTime, TooManyVertices):
        pending = transition.start(candidate, budget)
        for state in transition.arrivals(pending, budget):
            if state.step > limit or any(transition.hits(state.piece, budget)):
                return
            pruned = transition.pruned(state, budget)
            if pruned and not any(pruned.piece.inside(box, budget) for box in (candidate, *boxes)):
                pending.append(pruned)
        yield candidate
