"""One tree of a proof in the making: the runs of its current branch, and the rules as moves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.errors import SoundnessError
from narrownet.model.facts import Facts
from narrownet.model.linear import refutation
from narrownet.model.numbers import ONE, Rational, binary_unit
from narrownet.model.proof import Record, Sink, written, written_terms
from narrownet.model.query import Constraint, Polytope, box_constraints
from narrownet.verifier.enumeration.piece import Halfspace, Piece, integers
from narrownet.verifier.enumeration.transition import polyhedron


class Unproved(Exception):  # noqa: N818
    """A step of the proof does not hold, because a hull filled in a face that was left out."""


@dataclass
class Branch:
    """The checker's view of a branch, and the polyhedron `piece` of its first `size` variables.

    `defining` numbers the facts that were not derived from others.
    """

    facts: Facts
    piece: Piece
    size: int
    defining: tuple[int, ...]
    values: list[Affine]
    layer: int
    step: int | None
    may_cite: bool
    owes: bool = False
    unsplit: int = 0
    boxed: bool = False

    def state(self, size: int) -> Piece:
        """Return the image of the piece under the first `size` values."""
        forms = [(ONE, *Affine().dense(self.size))]
        forms += [(form.constant, *form.dense(self.size)) for form in self.values[:size]]
        flat, length = integers([a for form in forms for a in form]), self.size + 1
        rows = [self.piece.values(flat[i : i + length]) for i in range(0, len(flat), length)]
        return self.piece.moved(list(zip(*rows, strict=True)))


class Derivation:
    """Writes rules to a sink. A split keeps its first side in hand and leaves the other `open`."""

    def __init__(self, sink: Sink, budget: Budget) -> None:
        self._sink, self.budget = sink, budget
        self.open: list[Branch] = []
        # Those passed since the last rule, and those written before it.
        self.layers_passed = self.all_layers = 0

    def write(self, *record: object) -> None:
        """Write a rule, after the layers passed since the last one."""
        self.flush()
        self._sink(list(record))

    def flush(self) -> None:
        """Write the layers passed since the last rule."""
        if self.layers_passed:
            self._sink(["layers", self.layers_passed])
            self.all_layers += self.layers_passed
            self.layers_passed = 0

    def polyhedron(self, facts: Facts) -> Piece | None:
        """Return the set that the facts describe; if it is empty, close the branch."""
        halfspaces = [Halfspace.of(c, facts.size) for c in facts.constraints]
        made = polyhedron(halfspaces, facts.size, self.budget)
        if made is None:
            self.write("absurd", multipliers(dict(enumerate(facts.constraints))))
        return made and made[0]

    def decide(self, branch: Branch, first: Constraint, second: Constraint) -> bool:
        """Make one of two constraints evident that cover everything; say if it is the first."""
        for constraint in (first, second):
            if branch.facts.evident(constraint):
                return constraint is first
        for constraint in (first, second):
            if branch.piece.inside([Halfspace.of(constraint, branch.size)], self.budget):
                self._tighten_box(branch)
                self.show(branch, [constraint])
                return constraint is first
        self.write("split", written(first))
        self.open.append(self._narrow(replace(branch), first.negated()))
        self._narrow(branch, first)
        return True

    def show(self, branch: Branch, constraints: Sequence[Constraint]) -> None:
        """Make constraints evident that hold on the whole branch."""
        for constraint in constraints:
            if not branch.facts.evident(constraint):
                reason = self.refute(branch, (constraint.negated(),))
                self.write("derive", written(constraint), reason)
                branch.facts = branch.facts.assume([constraint])

    def settle(self, branch: Branch, targets: Sequence[Polytope]) -> None:
        """Show that the branch misses each target, where that is not evident."""
        for which, target in enumerate(targets):
            if not branch.facts.misses(target, branch.values):
                inside = tuple(c.substitute(branch.values) for c in target)
                self.write("miss", which, self.refute(branch, inside))

    def refute(self, branch: Branch, supposed: Polytope) -> Record:
        """Return multipliers which show that no run of the branch satisfies `supposed`."""
        known = branch.facts.constraints
        return multipliers(
            {i: known[i] for i in branch.defining} | dict(enumerate(supposed, len(known)))
        )

    def _narrow(self, branch: Branch, constraint: Constraint) -> Branch:
        piece = branch.piece.within([Halfspace.of(constraint, branch.size)], self.budget)
        if piece is None:
            raise SoundnessError("one side of a split is empty")
        known = branch.facts.constraints
        # A fact that no generator touches has become redundant.
        touched = [
            i
            for i in branch.defining
            if 0 in piece.values(Halfspace.of(known[i], branch.size).form)
        ]
        branch.facts, branch.piece = branch.facts.assume([constraint]), piece
        branch.defining, branch.unsplit, branch.boxed = (*touched, len(known)), 0, False
        return branch

    def _tighten_box(self, branch: Branch) -> None:
        """Derive a snug box with short ends, once per split: most later signs are then evident."""
        box = None if branch.boxed else branch.piece.box(branch.size)
        branch.boxed = True
        if box and any(low < high for low, high in box):
            self.show(branch, box_constraints([_rounded_out(low, high) for low, high in box]))


def _rounded_out(low: Rational, high: Rational) -> tuple[Rational, Rational]:
    if low == high:
        return low, high
    unit = binary_unit(high - low) / 64
    return math.floor(low / unit) * unit, math.ceil(high / unit) * unit


def multipliers(constraints: dict[int, Constraint]) -> Record:
    """Return the multipliers that refute numbered constraints, as a proof writes them."""
    found = refutation(constraints)
    if found is None:
        raise Unproved
    return written_terms(found)
