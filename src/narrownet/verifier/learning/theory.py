"""Holds a model of the clauses against the arithmetic: it gives a start, or lemmas that bar it."""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence, Set
from typing import NamedTuple

from narrownet.model.affine import Affine
from narrownet.model.errors import SoundnessError
from narrownet.model.linear import LinearProgram
from narrownet.model.numbers import ONE, ZERO, Interval, Point, Rational, short_inside
from narrownet.model.query import Constraint
from narrownet.verifier.learning.encoding import Encoding, Option

_UP, _DOWN = 1, -1


class _Source(NamedTuple):
    """A row is `scale` times a bound on an option, or a numbered constraint, with these terms."""

    terms: tuple[tuple[int, Rational], ...]
    constraint: int | None = None
    scale: Rational = ONE


class Theory:
    """The variables' definitions, and `constraints` on them. Lemmas join the encoding."""

    def __init__(
        self, encoding: Encoding, constraints: Sequence[Constraint], box: Sequence[Interval]
    ) -> None:
        self._encoding, self._constraints, self._box = encoding, constraints, box
        # For each sum, way and parent: how far each option moves the sum that way, at the least.
        self._pushes: dict[tuple[int, int], dict[int, list[Rational]]] = {}

    def prepare(self, variable: int) -> None:
        """Add the lemma that a sum's parents are not all extreme: all there is to a clause."""
        encoding = self._encoding
        parents = encoding.parents[variable]
        # If a parent has no option, the clauses clash already.
        if len(parents) < 2 or not all(encoding.options[parent] for parent in parents):
            return
        spans = {
            parent: [curve.span(*option.values) for option in encoding.options[parent]]
            for parent, curve in parents.items()
        }
        for way, cell in ((_UP, len(encoding.cells[variable]) - 1), (_DOWN, 0)):
            pushes = self._pushes[variable, way] = {
                parent: [low if way == _UP else -high for low, high in options]
                for parent, options in spans.items()
            }
            extreme = {parent: options.index(max(options)) for parent, options in pushes.items()}
            self._check_sum(variable, way, extreme | {variable: cell})

    def start(self, model: Set[int]) -> Generator[None, None, Point | None]:
        """Return a solution with the model's phases, or add at least one lemma that it breaks."""
        before = len(self._encoding.clauses)
        chosen = _Choices(self._encoding.options, model)
        for variable, way in self._pushes:
            self._check_sum(variable, way, chosen)
            yield
        if len(self._encoding.clauses) > before:
            return None
        return (yield from self._solve(chosen))

    def _check_sum(self, variable: int, way: int, chosen: Mapping[int, int]) -> None:
        """If the parents' options push a sum past its cell, blame as few of them as will do."""
        encoding, pushes, cell = self._encoding, self._pushes[variable, way], chosen[variable]
        total = sum([options[chosen[parent]] for parent, options in pushes.items()], ZERO)
        excess = total - way * encoding.cells[variable][cell][way == _UP]
        if excess <= 0:
            return
        gains = [(push[chosen[parent]] - min(push), parent) for parent, push in pushes.items()]
        premise = list((encoding.at_most if way == _UP else encoding.at_least)(variable, cell))
        for gain, parent in sorted(gains):
            if gain < excess:
                excess -= gain
            else:
                premise += encoding.options[parent][chosen[parent]].premise
        encoding.lemma(premise, ((variable, Rational(way)),))

    def _solve(self, chosen: Mapping[int, int]) -> Generator[None, None, Point | None]:
        """With every option chosen the network is affine, and a linear program is left."""
        encoding, size = self._encoding, len(self._box)
        picked: dict[int, Option] = {}
        forms: dict[int, Affine] = {}
        rows = _Rows(self._box)
        for variable, options in encoding.options.items():
            picked[variable] = options[chosen[variable]]
            form = Affine.variable(variable) if variable < size else Affine()
            terms, constant = list(form.terms), ZERO
            for parent, curve in encoding.parents[variable].items():
                slope, offset = curve.line(picked[parent].values[0])
                constant += offset + slope * forms[parent].constant
                terms += [(i, slope * weight) for i, weight in forms[parent].terms]
            forms[variable] = form = Affine.of(terms, constant)
            low, high = picked[variable].values
            rows.add(Constraint(low - form), _Source(((variable, -ONE),)))
            rows.add(Constraint(form - high), _Source(((variable, ONE),)))
            yield
        for number, constraint in enumerate(self._constraints):
            rows.add(constraint.substitute(forms), _Source(constraint.form.terms, number))
        constraints, sources = zip(*rows.listed(), strict=True)
        point = rows.middle()
        if all(constraint.holds(point) for constraint in constraints):
            return point
        program = LinearProgram(constraints, size)
        if (answer := (yield from program.solving())) is None:
            return program.point
        self._bar(picked, [(sources[i], sources[i].scale * a) for i, a in answer.items()])
        return None

    def _bar(self, picked: dict[int, Option], rows: Sequence[tuple[_Source, Rational]]) -> None:
        """Forbid the options behind weighted rows that add up to a falsehood."""
        encoding, definitions = self._encoding, []
        weights: defaultdict[int, Rational] = defaultdict(Rational)
        for source, weight in rows:
            for variable, factor in source.terms:
                weights[variable] += weight * factor
        for variable in reversed(picked):
            if variable in weights:
                definitions.append((variable, weights[variable]))
                for parent, curve in encoding.parents[variable].items():
                    weights[parent] += weights[variable] * curve.line(picked[parent].values[0])[0]
        premise = {literal for variable in weights for literal in picked[variable].premise}
        used = [(row.constraint, weight) for row, weight in rows if row.constraint is not None]
        encoding.lemma(sorted(premise, reverse=True), tuple(definitions), tuple(used))


class _Choices(dict[int, int]):
    """The number of the option that a model takes for each variable, found when first asked."""

    def __init__(self, options: Mapping[int, Sequence[Option]], model: Set[int]) -> None:
        self._options, self._model = options, model

    def __missing__(self, variable: int) -> int:
        for number, option in enumerate(self._options[variable]):
            if all(literal in self._model for literal in option.premise):
                self[variable] = number
                return number
        raise SoundnessError("the clauses leave a variable without an option")


class _Rows:
    """Constraints on the inputs, each with its source.

    Of those on one input, only the tightest on each side is kept.
    """

    def __init__(self, box: Sequence[Interval]) -> None:
        # (input, is an upper bound) -> (c, strict, source), for ±x + c ≤ 0
        self._sides: dict[tuple[int, bool], tuple[Rational, bool, _Source]] = {
            (i, upper): (-side[1] if upper else side[0], False, _Source(()))
            for upper in (False, True)
            for i, side in enumerate(box)
        }
        self._others: list[tuple[Constraint, _Source]] = []
        self._size = len(box)

    def add(self, constraint: Constraint, source: _Source) -> None:
        form = constraint.form
        if len(form.terms) == 1:
            ((index, weight),) = form.terms
            side = form.constant / abs(weight), constraint.strict
            if side > self._sides[index, weight > 0][:2]:
                self._sides[index, weight > 0] = *side, source._replace(scale=1 / abs(weight))
        elif form.terms or not constraint.holds(()):
            self._others.append((constraint, source))

    def listed(self) -> list[tuple[Constraint, _Source]]:
        """Return them all, starting with the bounds on single inputs."""
        sides = [
            (Constraint(Affine(((i, ONE if upper else -ONE),), constant), strict), source)
            for (i, upper), (constant, strict, source) in self._sides.items()
        ]
        return sides + self._others

    def middle(self) -> Point:
        """Return a point of short numbers, well inside the bounds on single inputs."""
        ends = [(self._sides[i, False][0], -self._sides[i, True][0]) for i in range(self._size)]
        return tuple(short_inside(low, high) if low < high else low for low, high in ends)
