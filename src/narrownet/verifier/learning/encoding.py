"""Clauses about which cell each variable lies in. Every solution satisfies all of them.

In a deep network a phase depends on every digit read before it, so clauses between neighbouring
layers say little. But programs read the same digits again and again. As in SAT sweeping (Kuehlmann
et al., 2002), a variable that is one of a few affine functions of another, its anchor, is merged
into it. It gets no literals of its own, only a guard for each function, and a circuit is left.

A proof names only the steps taken here. Its checker makes the same literals and clauses, in order.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from narrownet.model.numbers import ONE, ZERO, Interval, Rational
from narrownet.model.proof import Sink, written_terms
from narrownet.verifier.curves import Circuit, Curve
from narrownet.verifier.learning.cells import Cells

_MAX_GUARDS = 4
Line: TypeAlias = tuple[Rational, Rational]
# Literals are numbered from 1, and negated by their sign.
Conjunction: TypeAlias = tuple[int, ...]
Weights: TypeAlias = tuple[tuple[int, Rational], ...]


class Option(NamedTuple):
    """Where `guard` and `literals` hold, a variable lies in `values`, within one of its cells.

    It is then `line` of its anchor, which lies in its cell number `cell`; that is None if the line
    is flat. In every solution exactly one of a variable's options holds.
    """

    guard: Conjunction
    literals: Conjunction
    values: Interval
    line: Line
    cell: int | None

    @property
    def premise(self) -> Conjunction:
        """All the literals that must hold."""
        return self.guard + self.literals


class Encoding:
    """The clauses so far, the number of literals, and the options of the variables added."""

    def __init__(self, circuit: Circuit, cells: Cells, proof: Sink | None) -> None:
        self.parents, self.cells = circuit.parents, cells
        self.literals, self._proof = 0, proof
        self.clauses: list[list[int]] = []
        self.options: dict[int, list[Option]] = {}
        self._anchors: dict[int, int] = {}
        self._thresholds: dict[int, list[int]] = {}
        self._own: dict[int, list[Option]] = {}
        # The child at the head of the longest chain. A variable's digits live on in it.
        self._heirs: dict[int, int] = {}
        heights: defaultdict[int, int] = defaultdict(int)
        for variable in sorted(cells, reverse=True):
            if len(self.parents[variable]) == 1:
                (parent,) = self.parents[variable]
                if heights[variable] + 1 >= heights[parent]:
                    heights[parent], self._heirs[parent] = heights[variable] + 1, variable

    def add(self, variable: int) -> None:
        """Encode a variable, after its parents. The clauses of a sum come later, as lemmas."""
        if len(self.parents[variable]) == 1:
            ((parent, curve),) = self.parents[variable].items()
            if self._merged(variable, parent, curve):
                return
            for option in self.options[parent]:
                self._confine(option.premise, variable, curve.span(*option.values))
        self._anchors[variable] = variable
        self.options[variable] = self._own_options(variable)

    def lemma(
        self, premise: Iterable[int], definitions: Weights, constraints: Weights = ()
    ) -> None:
        """Forbid a premise, under which a weighted sum of constraints and definitions is false.

        A variable's definition is the sum of its parents' curves, less itself.
        """
        self._forbid(premise)
        if self._proof:
            weights = written_terms(definitions), written_terms(constraints)
            self._proof(["lemma", self.clauses[-1], *weights])

    def _forbid(self, premise: Iterable[int]) -> None:
        self.clauses.append([-literal for literal in premise])

    def at_most(self, variable: int, cell: int) -> Conjunction:
        """Return literals that say that an unmerged variable is in this cell or a lower one."""
        return tuple(self._thresholds[variable][cell : cell + 1])

    def at_least(self, variable: int, cell: int) -> Conjunction:
        """Return literals that say that an unmerged variable is in this cell or a higher one."""
        return (-self._thresholds[variable][cell - 1],) if cell else ()

    def _literal(self) -> int:
        self.literals += 1
        return self.literals

    def _own_options(self, variable: int) -> list[Option]:
        if variable not in self._own:
            cells = self.cells[variable]
            if self._proof:
                self._proof(["order", variable])
            literals = [self._literal() for _ in cells[:-1]]
            self._thresholds[variable] = literals
            for lower, higher in pairwise(literals):
                self._forbid((lower, -higher))
            self._own[variable] = [
                Option(
                    (), self.at_least(variable, i) + self.at_most(variable, i), cell, (ONE, ZERO), i
                )
                for i, cell in enumerate(cells)
            ]
        return self._own[variable]

    def _confine(self, premise: Conjunction, variable: int, values: Interval) -> None:
        """Say that under `premise` an unmerged variable is in a cell that meets `values`."""
        self._own_options(variable)
        cells = self.cells[variable]
        if below := sum(high < values[0] for _, high in cells):
            self.lemma(premise + self.at_most(variable, below - 1), ((variable, ONE),))
        if (above := sum(low <= values[1] for low, _ in cells)) < len(cells):
            self.lemma(premise + self.at_least(variable, above), ((variable, -ONE),))

    def _merged(self, variable: int, parent: int, curve: Curve) -> bool:
        """Write a variable as lines of the heir of its parent's anchor, if a few will do."""
        anchor = self._anchors[parent]
        heir = self._heirs.get(anchor)
        if heir is None or heir == variable:
            return False
        inherited = self.parents[heir][anchor]
        groups: dict[Line, list[Option]] = {}
        for option in self.options[parent]:
            slope, offset = curve.line(option.values[0])
            slope, offset = slope * option.line[0], slope * option.line[1] + offset
            if slope and option.cell is not None:
                stretch, shift = inherited.line(self.cells[anchor][option.cell][0])
                if not stretch:
                    return False
                slope /= stretch
                offset -= slope * shift
            groups.setdefault((slope, offset), []).append(option)
        if len(groups) > _MAX_GUARDS:
            return False
        # Each line, on each of the heir's cells, must leave no doubt about the variable's cell.
        found: list[tuple[Line, Option | None, Interval | None]] = []
        for line in groups:
            for own in self._own_options(heir) if line[0] else [None]:
                ends = own.values if own else (ZERO, ZERO)
                low, high = sorted((line[0] * ends[0] + line[1], line[0] * ends[1] + line[1]))
                parts = _parts(self.cells[variable], low, high)
                if len(parts) > 1:
                    return False
                found.append((line, own, parts[0] if parts else None))
        if self._proof:
            self._proof(["merge", variable, heir])
        guards = self._guards(groups)
        self._anchors[variable], self.options[variable] = heir, []
        for line, own, values in found:
            literals, cell = (own.literals, own.cell) if own else ((), None)
            if values:
                self.options[variable].append(Option(guards[line], literals, values, line, cell))
            else:
                self._forbid(guards[line] + literals)
        return True

    def _guards(self, groups: dict[Line, list[Option]]) -> dict[Line, Conjunction]:
        """Return, for each group of the parent's options, literals that hold when one does."""
        if len(groups) == 1:
            return dict.fromkeys(groups, ())
        guards: dict[Line, Conjunction] = {}
        made = False
        for line, options in groups.items():
            # An option's guard stands for it, if no other group has an option with that guard.
            shared = {o.guard for other in groups.values() if other is not options for o in other}
            ways = (o.premise if o.guard in shared else o.guard for o in options)
            premises = list(dict.fromkeys(ways))
            if len(premises) == 1 and len(premises[0]) <= 1:
                guards[line] = premises[0]
                continue
            literal, made = self._literal(), True
            guards[line] = (literal,)
            for premise in premises:
                self._forbid((*premise, -literal))
        lines = list(guards) if made else []
        for i, line in enumerate(lines):
            for other in lines[:i]:
                self._forbid(guards[line] + guards[other])
        return guards


def _parts(cells: Sequence[Interval], low: Rational, high: Rational) -> list[Interval]:
    """Return the parts of an interval in the cells: just itself, if one cell holds it."""
    parts = []
    for start, stop in cells:
        if start <= low and high <= stop:
            return [(low, high)]
        if start <= high and low <= stop:
            parts.append((max(start, low), min(stop, high)))
    return parts
