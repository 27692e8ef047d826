"""Writes what the searches on a loop have found, in the records that the checker reads.

The rules are in checker/starts.py, checker/cells.py, checker/grid.py and checker/balls.py.
"""

import math
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from narrownet.domains.affine.reach import Reach, usual_symbols
from narrownet.domains.floats import Array
from narrownet.model.affine import Affine
from narrownet.model.errors import SoundnessError
from narrownet.model.facts import Facts
from narrownet.model.linear import refutation
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case
from narrownet.model.proof import Record, packed, written, written_form, written_terms
from narrownet.model.query import Constraint, Polytope, box_constraints
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.parallelotopes import Invariant
from narrownet.verifier.loops.starts import Starts

# The checker follows a cell for at most so many steps before it enters an invariant.
MAX_ENTRY = 2**20


def _multipliers(known: Polytope, added: Polytope) -> Record:
    """Return multipliers that refute all these constraints, which the `known` alone do not."""
    used, rest = dict(enumerate(added, len(known))), dict(enumerate(known))
    while True:
        variables = {i for c in used.values() for i, _ in c.form.terms}
        linked = [k for k, c in rest.items() if any(i in variables for i, _ in c.form.terms)]
        if not linked:
            break
        used |= {k: rest.pop(k) for k in linked}
    if (found := refutation(used)) is None:
        raise SoundnessError("constraints that were taken to have no common point have one")
    return written_terms(found)


def empty(case: Case, size: int) -> Record:
    """Return the section which shows that there is no start."""
    facts = Facts(size).assume(case.init)
    plain = next((k for k, c in enumerate(case.init) if facts.evident(c.negated())), None)
    return ["empty", _multipliers((), case.init) if plain is None else [[plain, "1"]]]


def apart(case: Case, size: int) -> Record:
    """Return the section which shows that no start is in a target."""
    facts = Facts(size).assume(case.init)
    evident = (any(facts.evident(c.negated()) for c in target) for target in case.targets)
    pairs = zip(evident, case.targets, strict=True)
    return ["apart", [None if plain else _multipliers(case.init, t) for plain, t in pairs]]


def derived(case: Case, size: int, claims: Iterable[Constraint]) -> Iterator[Record]:
    """Yield records after which the claims about the starts are evident: no start breaks one."""
    facts = Facts(size).assume(case.init)
    for claim in claims:
        if not facts.evident(claim):
            yield ["cut", written(claim.negated())]
            yield ["empty", _multipliers(facts.constraints, (claim.negated(),))]
            facts = facts.assume([claim])


def cells(case: Case, loop: Loop, starts: Starts, root: Array) -> Iterator[Record]:
    """Yield the records that come before the tree of cells."""
    variables = [*map(Affine.variable, starts.free)]
    free, count = set(starts.free), len(starts.free)
    solved = {i: form.substitute(variables) for i, form in enumerate(starts.forms) if i not in free}
    gaps = (form - Affine.variable(i) for i, form in solved.items())
    claims = [Constraint(gap * sign) for gap in gaps for sign in (1, -1)]
    yield from derived(
        case, loop.states, (*claims, *_sides(starts.free, root[:count]), *starts.cuts)
    )
    # The checker chooses its own symbols to merge. With more of them, it loses less.
    symbols = usual_symbols(loop.states, loop.inputs)
    yield [
        "cells",
        [[i, *written_form(form)] for i, form in solved.items()],
        [*map(written, starts.cuts)],
        packed(root[:count]),
        (len(root) - count) // max(loop.inputs, 1),
        symbols + min(symbols, 256),
    ]


def balls(case: Case, starts: Starts) -> Iterator[Record]:
    """Yield the section for a single orbit."""
    point = box_constraints([(form.constant, form.constant) for form in starts.forms])
    yield from derived(case, len(starts.forms), point)
    yield ["balls"]


def invariant(found: Invariant) -> Record:
    """Return the record that comes before an invariant's trees."""
    axes = None if found.frame.axes is None else packed(found.frame.axes)
    return ["invariant", found.frame.coordinates, axes, packed(found.boxes), found.delay]


def sums(found: Reach, among: Array | None = None, lag: int = 0) -> Record:
    """Return the multipliers of some cells, with `lag` taken off their steps."""
    rows = cast(Array, found.sums)
    if among is not None and len(rows):
        cell = rows[:, 0].astype(int)
        rows = np.column_stack([among.cumsum()[cell] - 1, rows[:, 1:]])[among[cell]]
    return [packed(rows[:, :4] - (0, lag, 0, 0), "u4"), packed(rows[:, 4])]


class Cover:
    """Gathers the boxes of each step. They are written only if they lead to a proof."""

    def __init__(self, case: Case, size: int) -> None:
        self._case, self._size = case, size
        self._head: Record = []
        self._start = np.zeros((0, 2))
        self._steps: list[list[tuple[Array, Record]]] = [[]]

    def begin(self, start: Array, coordinates: Array, gathered: int, tiles: Record) -> None:
        """Hear of a box around the starts, and of what the rule's first record says."""
        self._head = ["grid", coordinates.tolist(), tiles, gathered]
        self._start = start[coordinates]

    def add(self, boxes: Array, found: Reach) -> None:
        """Hear of boxes of this step, and of what became of them."""
        self._steps[-1].append((boxes, sums(found)))

    def step(self) -> None:
        """Go on to the next step."""
        self._steps.append([])

    def records(self, last: float) -> Iterator[Record]:
        """Yield the section. Unless step `last` was got to, the last images added nothing."""
        yield from derived(self._case, self._size, _sides(self._head[1], self._start))
        yield self._head
        for batches in self._steps[: int(min(last, len(self._steps)))]:
            for boxes, factors in batches:
                yield ["boxes", len(boxes), packed(boxes), factors]
            yield ["step"]


def _sides(coordinates: Iterable[int], box: Array) -> Iterator[Constraint]:
    for i, side in zip(coordinates, box.tolist(), strict=True):
        low, high = (Rational(end) if math.isfinite(end) else None for end in side)
        yield from box_constraints([(low, high)], i)
