"""Checks a "clauses" section: one step from a box of starts, refuted by clause learning.

For each target, suppose that some start meets it. That start gives a value to each variable of the
circuit (curves.py), and a truth value to each literal. The records add clauses that are all true
of it, until one of them is empty. The last ones are LRAT (Cruz-Filipe et al., 2017), without RAT.

A variable lies in one of its *cells*. It may also have *options*, of which exactly one holds:

- "order" gives it one for each cell. Its i-th new literal says that the first cell that holds it
  is at most the i-th, and clauses say that each of these literals implies the next.
- "merge" writes it as one of a few lines of another variable, as SAT sweeping merges gates. Each
  line has a *guard*, a list of literals, and exactly one guard is true.
"""

from array import array
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from narrownet.checker import chain
from narrownet.checker.curves import Circuit, Curve, Line, hull, moved
from narrownet.checker.terms import Section, bits, index, number, require, unpacked
from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE, ZERO, Interval, Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import ProofError, Record, Records
from narrownet.model.query import Constraint, contradictory, stated_box, stated_ends

MAX_GUARDS = 16
# A weight is copied into each atom of its definition, and a cell's end into each option.
MAX_BITS = 2**18
_Literals: TypeAlias = tuple[int, ...]


class Option(NamedTuple):
    """If `guard` and `literals` are true, the variable is in `values`, and is `line` of `anchor`.

    Unless the line is flat, the anchor is then in `cell`. With no `values`, they are never true.
    """

    guard: _Literals
    literals: _Literals
    values: Interval | None
    line: Line
    anchor: int
    cell: Interval


def check(problem: Problem, case: Case, first: Record, records: Records, section: Section) -> None:
    """Read the rest of the section: one refutation for each target, unless there is no start."""
    require(problem.horizon == Horizon(1, 1), "clauses are about one step")
    box = stated_box(case.init, problem.states)
    if box is None or problem.disturbances or first != ["clauses"]:
        raise ProofError("clauses are about a box of starts")
    if contradictory(case.init):
        return
    circuit = Circuit(box)
    outputs = circuit.through(chain.layers(problem))
    starts = [c.substitute(circuit.inputs) for c in case.init]
    for target in case.targets:
        _Refutation(circuit, starts + [c.substitute(outputs) for c in target]).check(records)


def _short(value: Rational) -> Rational:
    require(bits(value) <= MAX_BITS, "a number is too long to check")
    return value


def _met(cells: Iterable[Interval], low: Rational, high: Rational) -> list[Interval]:
    """Return the parts of an interval in some cells."""
    return [(max(a, low), min(b, high)) for a, b in cells if a <= high and low <= b]


def _line(curve: Curve, interval: Interval) -> Line:
    (line, _, _), *others = curve.pieces(*interval)
    require(not others, "a curve bends where it must be a line")
    return line


class _Refutation:
    def __init__(self, circuit: Circuit, constraints: Sequence[Constraint]) -> None:
        self.circuit, self.constraints = circuit, []
        for c in constraints:
            scale, v = circuit.variable(c.form) if c.form.terms else (ZERO, 0)
            self.constraints.append(Constraint(Affine.of([(v, scale)], c.form.constant), c.strict))
        lows, highs = stated_ends(self.constraints)
        self.cells = []
        for v, (low, high) in enumerate(circuit.ranges):
            low, high = max(low, lows.get(v, low)), min(high, highs.get(v, high))
            self.cells.append([(low, high)] if low <= high else [])
        self.options: dict[int, list[Option]] = {}
        self.ordered: dict[int, list[Option]] = {}
        # For a literal of "order": itself and those that it implies.
        self.implied: dict[int, range] = {}
        self.literals = 0
        # They are numbered from 1.
        self.clauses: list[Sequence[int] | None] = [None]

    def check(self, records: Records) -> None:
        size = len(self.cells)
        while True:
            match next(records):
                case ["cells", v, claims]:
                    self._narrow(index(v, size), claims)
                case ["order", v]:
                    self._order(index(v, size))
                case ["merge", v, anchor]:
                    self._merge(index(v, size), index(anchor, size))
                case ["lemma", literals, definitions, constraints]:
                    self._lemma(self._clause(literals), definitions, constraints)
                case ["lrat", words]:
                    if self._learn(unpacked(words, "i4").tolist()):
                        return
                case _:
                    raise ProofError("this is not a rule")

    def _curves(self, v: int) -> dict[int, Curve]:
        return self.circuit.curves(self.circuit.definitions[v])

    def _clause(self, literals: Sequence[int]) -> Sequence[int]:
        """Return a clause without repeats. So the circuit bounds its length, and a hint's cost."""
        clause = array("i", literals)
        require(max(map(abs, clause), default=0) <= self.literals, "a literal is unknown")
        return array("i", set(clause))

    def _forbid(self, true: Iterable[int]) -> None:
        self.clauses.append([-literal for literal in true])

    def _narrow(self, v: int, claims: Any) -> None:
        """Give parents of v new cells, which must hold each value that lets v be in its own."""
        curves, own = self._curves(v), self.cells[v]
        spans = {parent: curve.range(self.cells[parent]) for parent, curve in curves.items()}
        least, most = (sum(ends) for ends in zip(*spans.values(), strict=True))
        for written, box in claims:
            parent = index(written, len(self.cells))
            require(len(box) <= self.circuit.atom_counts[parent] + 1, "there are too many cells")
            cells = [(_short(number(low)), _short(number(high))) for low, high in box]
            require(all(low <= high for low, high in cells), "a cell is empty")
            low, high = spans[parent]
            allowed = [(a - (most - high), b - (least - low)) for a, b in own]
            for (slope, offset), *ends in (
                piece for old in self.cells[parent] for piece in curves[parent].pieces(*old)
            ):
                for part in _met(allowed, *moved((slope, offset), *ends)):
                    low, high = moved((1 / slope, -offset / slope), *part) if slope else ends
                    require(any(a <= low and high <= b for a, b in cells), "a value is left out")
            self.cells[parent] = cells

    def _order(self, v: int) -> None:
        require(v not in self.options, "a variable has options already")
        new = range(self.literals + 1, self.literals + len(self.cells[v]))
        self.literals += len(new)
        for literal in new:
            self.implied[literal] = range(literal, new.stop)
            self.implied[-literal] = range(-literal, 1 - new.start)
        self.clauses += [[-lower, higher] for lower, higher in pairwise(new)]
        self.options[v] = self.ordered[v] = [
            Option((), (*([-new[i - 1]] if i else []), *new[i : i + 1]), cell, (ONE, ZERO), v, cell)
            for i, cell in enumerate(self.cells[v])
        ]

    def _merge(self, v: int, anchor: int) -> None:
        """Write v as lines of `anchor`, which is a curve of the anchor of v's only parent."""
        require(v not in self.options, "a variable has options already")
        ((parent, curve),) = self._curves(v).items()
        ((source, inherited),) = self._curves(anchor).items()
        groups: dict[Line, list[Option]] = {}
        for option in self.options[parent]:
            if option.values:
                require(option.anchor == source, "the anchors are not parent and child")
                slope, offset = _line(curve, option.values)
                slope, offset = slope * option.line[0], slope * option.line[1] + offset
                if slope:
                    stretch, shift = _line(inherited, option.cell)
                    slope, offset = slope / stretch, offset - slope / stretch * shift
                groups.setdefault((slope, offset), []).append(option)
        require(len(groups) <= MAX_GUARDS, "a merge takes too many lines")
        options, anywhere = [], Option((), (), None, (ZERO, ZERO), anchor, (ZERO, ZERO))
        for line, guard in zip(groups, self._guards(list(groups.values())), strict=True):
            for own in self.ordered[anchor] if line[0] else [anywhere]:
                parts = _met(self.cells[v], *moved(line, *own.cell))
                values = hull(parts) if parts else None
                options.append(Option(guard, own.literals, values, line, anchor, own.cell))
                if not parts:
                    self._forbid(guard + own.literals)
        self.options[v] = options

    def _guards(self, groups: list[list[Option]]) -> list[_Literals]:
        """Return for each group the literals that are true just if one of its options holds."""
        if len(groups) == 1:
            return [()]
        guards, before = [], self.literals
        for group in groups:
            # An option's guard stands for it, if no other group has an option with that guard.
            shared = {o.guard for other in groups if other is not group for o in other}
            ways = list(dict.fromkeys(o.guard + o.literals * (o.guard in shared) for o in group))
            if len(ways) == 1 and len(ways[0]) <= 1:
                guards.append(ways[0])
                continue
            self.literals += 1
            guards.append((self.literals,))
            for way in ways:
                self._forbid((*way, -self.literals))
        for i, guard in enumerate(guards if self.literals > before else []):
            for other in guards[:i]:
                self._forbid(guard + other)
        return guards

    def _lemma(self, clause: Sequence[int], definitions: Any, constraints: Any) -> None:
        """Add a clause without which a weighted sum, at most 0 for the start, would be positive."""
        true = {i for literal in clause for i in self.implied.get(-literal, [-literal])}
        # The sum has terms in atoms, from the definitions, and terms in variables.
        slopes: dict[int, Rational] = {}
        least, strict = ZERO, False
        for written, weight in definitions:
            v, factor = index(written, len(self.cells)), number(weight)
            slopes[v] = _short(slopes.get(v, ZERO) - factor)
        atoms = (-Affine.of(slopes.items())).substitute(self.circuit.definitions)
        for written, weight in constraints:
            c, factor = self.constraints[index(written, len(self.constraints))], number(weight)
            require(factor > 0, "a multiplier is not positive")
            least, strict = _short(least + c.form.constant * factor), strict or c.strict
            for v, a in c.form.terms:
                slopes[v] = _short(slopes.get(v, ZERO) + a * factor)
        curves, possible = self.circuit.curves(atoms), True
        for v in curves.keys() | slopes.keys():
            slope, hinges = curves.get(v, (ZERO, []))
            if values := self._values(v, true):
                least += Curve(slope + slopes.get(v, ZERO), hinges).range(values)[0]
            else:
                possible = False
        require(not possible or least > 0 or (least == 0 and strict), "a lemma does not follow")
        self.clauses.append(clause)

    def _values(self, v: int, true: set[int]) -> list[Interval]:
        """Return intervals of which one holds a variable, if some literals are true."""
        if v not in self.options:
            return self.cells[v]
        sure = [o for o in self.options[v] if true.issuperset(o.guard + o.literals)]
        if len(sure) > 1:
            return []
        options = sure or self.options[v]
        left = [o for o in options if true.isdisjoint([-i for i in o.guard + o.literals])]
        return [option.values for option in left if option.values]

    def _learn(self, words: list[int]) -> bool:
        """Add clauses, each with its hints and the clauses to forget. Return if one is empty."""
        start = 0
        while start < len(words):
            lists = []
            for _ in range(3):
                end = words.index(0, start)
                lists.append(words[start:end])
                start = end + 1
            clause, hints, forgotten = self._clause(lists[0]), *lists[1:]
            require(min(hints + forgotten) > 0, "a number is out of range")
            require(self._conflict(set(clause), hints), "the hints lead to no conflict")
            if not clause:
                return start == len(words)
            self.clauses.append(clause)
            for old in forgotten:
                self.clauses[old] = None
        return False

    def _conflict(self, false: set[int], hints: list[int]) -> bool:
        """Whether each hint in turn has only one literal left to be true, until one has none."""
        for hint in hints:
            if (clause := self.clauses[hint]) is None:
                return False
            left = [literal for literal in clause if literal not in false]
            if not left:
                return True
            if len(set(left)) > 1:
                return False
            false.add(-left[0])
        return False
