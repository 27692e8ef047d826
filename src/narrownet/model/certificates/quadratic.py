"""Quadratic functions, as graphs and as text."""

from collections.abc import Sequence
from dataclasses import dataclass

from narrownet.model.affine import Affine
from narrownet.model.graph import Graph
from narrownet.model.numbers import Point, Rational, as_decimal_or_ratio
from narrownet.model.system.circuit import Circuit, total


@dataclass(frozen=True)
class Quadratic:
    """(x − centre) · matrix · (x − centre), which is positive definite."""

    centre: Point
    matrix: tuple[Point, ...]

    def graph(self) -> Graph:
        """Return it as a sum of squares."""
        circuit = Circuit(len(self.centre))
        offsets = [x - c for x, c in zip(circuit.inputs, self.centre, strict=True)]
        parts = squares(self.matrix) or []
        terms = (circuit.power(line.substitute(offsets), 2) * weight for weight, line in parts)
        return circuit.graph([total(terms)])

    def text(self, names: Sequence[str]) -> str:
        """Return it as an expression of a system file."""
        x = [
            f"({n} - {as_decimal_or_ratio(c)})" if c else n
            for n, c in zip(names, self.centre, strict=True)
        ]
        terms = [
            f"{as_decimal_or_ratio(a)}*{x[i]}^2"
            if i == j
            else f"{as_decimal_or_ratio(2 * a)}*{x[i]}*{x[j]}"
            for i, row in enumerate(self.matrix)
            for j, a in Affine.of(enumerate(row)).terms
            if i <= j
        ]
        return " + ".join(terms).replace("+ -", "- ").replace("- -", "+ ")


def squares(matrix: Sequence[Sequence[Rational]]) -> list[tuple[Rational, Affine]] | None:
    """Return a symmetric matrix's form as Σ weight · line², or None if it can be negative."""
    rows, found = [list(row) for row in matrix], []
    for k in range(len(rows)):
        pivot = rows[k]
        if pivot[k] < 0 or (not pivot[k] and any(pivot)):
            return None
        if pivot[k]:
            found.append((pivot[k], Affine.of(enumerate(pivot)) / pivot[k]))
            rows = [
                [a - row[k] * b / pivot[k] for a, b in zip(row, pivot, strict=True)] for row in rows
            ]
    return found
