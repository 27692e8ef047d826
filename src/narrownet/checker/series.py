"""Lays graphs out as one tape for `flowpipe.c`, and adds the Taylor coefficients of a field.

Each value of a tape is a sum of terms weight·a·b, or an operator. Coefficients in time follow by
automatic differentiation (Griewank and Walther, Evaluating Derivatives, 2008, chapter 13): if
y′ = Σ d·x′ over the operands x, then k·y[k] = Σ j·x[j]·d[k − j]. A value that can jump has the
coefficients 0, which count as undefined unless its range is too narrow for a jump.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrownet.checker.interval import NAMES, code, enclose
from narrownet.checker.terms import require
from narrownet.model.affine import Affine
from narrownet.model.graph import Apply, Dense, Graph
from narrownet.model.numbers import ONE, ZERO, Rational, float_above, float_below

TERM = np.dtype([("weight", np.float64, 2), ("a", np.int32), ("b", np.int32)])
_SUM, _STEADY = -1, -2
# The account of rounding holds for rows of up to so many terms. Longer tapes take too much memory.
_LONGEST_ROW, MAX_TERMS = 2**20, 2**23
_HALF = Rational(1, 2)
# A range that is no wider holds no jump.
_NO_JUMP = {"gate": _HALF, "floor": _HALF, "round": _HALF, "atan2": Rational(4)}


@cache
def _ends(number: Rational | int) -> tuple[float, float]:
    return float_below(Rational(number)), float_above(Rational(number))


class Tape:
    """Values that begin with some variables, 0 and 1.

    For each neuron of the graphs, `operators` has the last operator that it is made of, or else 0.
    """

    def __init__(self, variables: int) -> None:
        self.zero, self.one = variables, variables + 1
        self.kinds = [_SUM] * (variables + 2)
        self.rows: list[NDArray[Any]] = [np.empty(0, TERM)] * (variables + 2)
        self.operators: list[int] = []
        self._terms = 0
        self._parameters: dict[int, Rational] = {}
        self._partials: dict[int, list[int]] = {}
        self._coefficients: dict[tuple[int, int], int] = {}

    @property
    def kinks(self) -> int:
        """How many values can have a kink or a jump."""
        return sum(self.kinds.count(NAMES.index(name)) for name in ("relu", *_NO_JUMP))

    def _add(self, kind: int, terms: Any) -> int:
        self._terms += len(terms)
        require(len(terms) < _LONGEST_ROW and self._terms <= MAX_TERMS, "the system is too large")
        self.kinds.append(kind)
        self.rows.append(np.array(terms, TERM))
        return len(self.kinds) - 1

    def sum(self, *terms: tuple[Rational | int, int, int]) -> int:
        """Add a sum of terms weight·a·b."""
        kept = [(_ends(w), a, b) for w, a, b in terms if w and self.zero not in (a, b)]
        return self._add(_SUM, kept) if kept else self.zero

    def form(self, form: Affine, values: Sequence[int]) -> int:
        """Add an affine form of some values."""
        terms = [(w, values[i], self.one) for i, w in form.terms]
        return self.sum((form.constant, self.one, self.one), *terms)

    def _linear(self, weights: NDArray[np.float64], sources: Any) -> int:
        row = np.empty(len(weights), TERM)
        row["weight"], row["a"], row["b"] = weights, sources, self.one
        row = row[weights.any(axis=1) & (row["a"] != self.zero)]
        return self._add(_SUM, row) if len(row) else self.zero

    def graph(self, graph: Graph) -> list[int]:
        """Add a graph on the leading variables. Return its inputs, and then its outputs."""
        values = np.append(np.arange(graph.size), self.zero)
        for node in graph.nodes:
            sources = values[node.sources]
            if isinstance(node, Apply):
                name, p = NAMES[code(node.activation)], node.activation.parameter
                new = [self._neuron(name, operands, p) for operands in sources.tolist()]
            else:
                weights = np.concatenate([enclose(node.weights), enclose(node.bias)[:, None]], 1)
                sources = np.pad(sources, ((0, 0), (0, 1)), constant_values=self.one)
                if isinstance(node, Dense):
                    new = [self._linear(row, read) for read in sources for row in weights]
                else:
                    new = list(map(self._linear, weights, sources))
            values[node.first : node.first + node.size] = new
        return [*range(graph.inputs), *values[graph.outputs].tolist()]

    def _neuron(self, name: str, operands: list[int], p: Rational) -> int:
        first, value = len(self.kinds), self._apply(name, *operands, p=p)
        made = (v for v in range(first, len(self.kinds)) if self.kinds[v] != _SUM)
        self.operators.append(max(made, default=self.zero))
        return value

    def _apply(self, name: str, *operands: int, p: Rational = ZERO) -> int:
        """Add an operator. Some are made of others, so that their derivatives are too."""
        f, total, one = self._apply, self.sum, self.one
        x, y = (*operands, one)[:2]
        match name:
            case "identity":
                return x
            case "square" | "product":
                return total((1, x, x if name == "square" else y))
            case "leaky_relu":
                return total((p, x, one), (1 - p, f("relu", x), one))
            case "elu":
                above = f("relu", x)
                below = f("exp", total((-1, f("relu", total((-1, x, one))), one)))
                return total((1, above, one), (p, below, one), (-p, one, one))
            case "gate":
                return total((1, self._add(NAMES.index(name), [(_ends(0), x, one)]), y))
            case "gaussian":
                return f("exp", total((-1, x, x)))
            case "gelu":
                erf = f("erf", total((1, x, f("sqrt", total((_HALF, one, one))))))
                return total((_HALF, x, total((1, one, one), (1, erf, one))))
            case "swish":
                return total((1, x, f("sigmoid", total((p, x, one)))))
            case "tan":
                return total((1, f("sin", x), f("reciprocal", f("cos", x))))
            case "normalize":
                return total((1, x, f("power", total((1, x, x), (1, f("relu", y), one)), p=-_HALF)))
            case "power" if p in (0, 1, 2):
                return total((1, x if p else one, x if p == 2 else one))
        self._parameters[len(self.kinds)] = p
        return self._add(NAMES.index(name), [(_ends(p), x, y)])

    def _derivatives(self, y: int, name: str, x: int, z: int) -> list[int]:
        """Add the derivative of an operator's value y in each of its operands."""
        f, total, one = self._apply, self.sum, self.one
        p = {"reciprocal": -ONE, "sqrt": _HALF}.get(name) or self._parameters.get(y, ZERO)
        match name:
            case "relu":
                return [f("gate", x)]
            case "exp":
                return [y]
            case "log":
                return [f("reciprocal", x)]
            case "sin":
                return [f("cos", x)]
            case "cos":
                return [total((-1, f("sin", x), one))]
            case "tanh":
                return [total((1, one, one), (-1, y, y))]
            case "sigmoid":
                centred = total((1, y, one), (-_HALF, one, one))
                return [total((_HALF / 2, one, one), (-1, centred, centred))]
            case "softplus":
                return [f("sigmoid", x)]
            case "arctan":
                return [f("reciprocal", total((1, one, one), (1, x, x)))]
            case "erf":  # 2/√π = 1/√arctan(1)
                return [total((1, f("power", f("arctan", one), p=-_HALF), f("gaussian", x)))]
            case "atan2":
                scale = f("reciprocal", total((1, x, x), (1, z, z)))
                return [total((1, z, scale)), total((-1, x, scale))]
            case "power" if p > 0 and p.denominator == 1:
                return [total((p, f("power", x, p=p - 1), one))]
            case "power" | "reciprocal" | "sqrt":
                return [total((p, y, y if p == -1 else f("reciprocal", x)))]
        return []

    def series(
        self, first: int, rates: list[int], varying: list[int], orders: int
    ) -> tuple[list[list[int]], list[int]]:
        """Add Taylor coefficients, from the first on, of the variables that have these rates.

        The field is the values from `first` on. Return each order's, and where its values end.
        """
        found, ends, field = [rates], [len(self.kinds)], range(first, len(self.kinds))
        read = {v for y in field for side in "ab" for v in self.rows[y][side].tolist()}
        for k in range(1, orders):
            self._coefficients |= {(i, k): value for i, value in enumerate(found[-1])}
            for w in read.intersection(varying):
                self._coefficients[w, k] = self._add(_STEADY, [(_ends(0), w, self.one)])
            # In this order the recursion stays shallow.
            for y in field:
                self._coefficient(y, k)
            share = Rational(1, k + 1)
            found.append([self.sum((share, self._coefficient(y, k), self.one)) for y in rates])
            ends.append(len(self.kinds))
        return found, ends

    def _coefficient(self, y: int, k: int) -> int:
        if k and (y, k) not in self._coefficients:
            self._coefficients[y, k] = self._derived(y, k) if y > self.one else self.zero
        return self._coefficients[y, k] if k else y

    def _derived(self, y: int, k: int) -> int:
        row, at, zero = self.rows[y], self._coefficient, self.zero
        if self.kinds[y] == _SUM and (row["b"] == self.one).all():
            return self._linear(row["weight"], [at(a, k) for a in row["a"].tolist()])
        if self.kinds[y] == _SUM:
            terms = []
            for weight, a, b in row.tolist():
                # The terms of a square come in pairs.
                for j in range(k // 2 + 1 if a == b else k + 1):
                    twice = a == b and 2 * j < k
                    terms.append((weight * (1 + twice), at(a, j), at(b, k - j)))
            terms = [term for term in terms if zero not in term[1:]]
            return self._add(_SUM, terms) if terms else zero
        name, operands = NAMES[self.kinds[y]], row[0].tolist()[1:]
        if all(at(x, j + 1) == zero for x in operands for j in range(k)):
            return zero
        if y not in self._partials:
            if name in _NO_JUMP:
                self._add(_STEADY, [(_ends(_NO_JUMP[name]), y, self.one)])
            self._partials[y] = self._derivatives(y, name, *operands)
        pairs = zip(operands, self._partials[y], strict=False)
        return self.sum(
            *((Rational(j, k), at(x, j), at(d, k - j)) for x, d in pairs for j in range(1, k + 1))
        )
