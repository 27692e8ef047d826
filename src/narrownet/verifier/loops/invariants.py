"""Proves guessed invariants by k-induction with affine forms.

A set is proved if each of its cells comes back into it, and misses the targets on the way. With
delay m, a cell that is back after k steps is checked at steps m to k + m − 1. Those windows join up
along an orbit, so none meets a target from m steps after a visit. k may vary by cell.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.floats import Array
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Horizon
from narrownet.verifier.invariants import boxes
from narrownet.verifier.loops import proofs
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.parallelotopes import Frame, Invariant, frames
from narrownet.verifier.loops.reachability import Reachability
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.starts import HUGE, Starts
from narrownet.verifier.loops.targets import Targets
from narrownet.verifier.transcript import Transcript

FIRST_REACH = 64
MAX_REACH = 2**14
_ORBITS = 64
_DELAY = 12
_FIRST_BATCHES = 12


def search(
    loop: Loop,
    starts: Starts,
    targets: Targets,
    patient: Callable[[int], bool],
    budget: Budget,
    proof: Transcript | None = None,
) -> Iterator[tuple[Invariant, int] | None]:
    """Yield None while working, then an invariant that sampled orbits enter, and about how soon.

    Each round looks further than the last; another begins only if `patient` says so of its reach.
    """
    read, conditions = loop.influential(targets.read), Conditions(targets.polytopes)
    start = starts.zonotopes(loop.whole(starts)).ranges[0]
    random, reach, batches = np.random.default_rng(0), FIRST_REACH, _FIRST_BATCHES

    def attempt(frame: Frame, sides: Array) -> Iterator[Invariant | None]:
        guess = Invariant(frame, sides)
        if (np.abs(sides) < HUGE).all() and guess.seems_to_hold(history).any(axis=1).all():
            if any(_touches(loop, part, conditions, budget) for part in guess.parts()):
                guess = replace(guess, delay=_DELAY)
            if _plausible(loop, guess, targets, reach, budget):
                for proved in induction(loop, guess, conditions, reach, batches, budget, proof):
                    yield guess if proved else None

    while read.any():
        orbits = Orbits(loop, starts, 0, reach)
        points = orbits.sample(min(_ORBITS, 4 * orbits.room), random)
        inside = orbits.excess(points)[0] <= 0
        history = orbits.states(points[inside] if inside.any() else points, budget)
        yield None
        tame = (np.abs(history[..., read]) < HUGE).all()
        middle = np.where(read, history[0, reach // 2], 0)
        axes = frames(history, read) if tame else []
        domains = []
        for frame in axes:
            enclosure = _disturbed(loop, frame, middle, reach // 2, budget)
            sample = boxes.Sample(frame.at(history), start[read], enclosure=enclosure)
            domains.append(boxes.Domain(sample, partial(attempt, frame)))
        for invariant in boxes.search(domains, boxes.IN_THE_END):
            yield (invariant, reach) if invariant else None
            if invariant:
                return
        reach, batches = min(4 * reach, MAX_REACH), 3 * batches
        if not patient(reach):
            return


def _disturbed(loop: Loop, frame: Frame, x: Array, steps: int, budget: Budget) -> Array | None:
    """Return a box, in the frame, around where any disturbances take a state."""
    if not loop.inputs:
        return None
    start = frame.padded(Starts((), tuple(Affine((), Rational(value)) for value in x.tolist())))
    tube = frame.observing(loop).follow(start, loop.whole(start), steps, budget, tube=True).tube
    box = cast(Array, tube)[0, -1, frame.columns]
    return box if (np.abs(box) < HUGE).all() else None


def _touches(loop: Loop, part: Starts, conditions: Conditions, budget: Budget) -> bool:
    return bool(loop.follow(part, loop.whole(part), 0, budget, conditions).touching[0])


def _plausible(loop: Loop, guess: Invariant, targets: Targets, reach: int, budget: Budget) -> bool:
    """Whether sampled orbits from the set come back to it unharmed."""
    for part in guess.parts():
        orbits = Orbits(loop, part, 0, reach)
        points = orbits.sample(min(_ORBITS, 4 * orbits.room), np.random.default_rng(0))
        x = orbits.states(points, budget)[:, guess.delay :]
        back = guess.seems_to_hold(x)
        away = np.arange(x.shape[1]) <= back.argmax(axis=1)[:, None]
        if not back.any(axis=1).all() or (away & (targets.values(x) < 0)).any():
            return False
    return True


def induction(
    loop: Loop,
    guess: Invariant,
    conditions: Conditions,
    reach: int,
    batches: int,
    budget: Budget,
    proof: Transcript | None = None,
) -> Iterator[bool]:
    """Yield False after each batch, and True once the set is proved and written to `proof`."""
    draft = proof and Transcript()
    if draft:
        draft(proofs.invariant(guess))
    for part in guess.parts():
        cells = Reachability(loop, part, Horizon(guess.delay, None), proof=draft)
        cells.rely_on(guess, 2 * reach)
        while cells.safe_steps is not None:
            if not cells.busy or len(cells.stuck + cells.waiting) or cells.batches >= batches:
                return
            cells.advance(loop, conditions, budget)
            yield False
    if proof and draft:
        proof.include(draft.name)
        proof.adopt(draft)
    yield True
