"""Finds the outputs of a graph that have the form z·a + (1 − z)·b, however that is written.

While 0 ≤ z ≤ 1 this is a convex combination, so it lies between a and b. A GRU updates its state
in this way. Bounds that go one operator at a time do not see it, and grow with every step.
"""

from bisect import bisect_right
from collections import defaultdict
from itertools import product
from typing import TypeAlias

import numpy as np

from narrownet.model.graph import PADDING, Apply, Dense, Graph, Ids
from narrownet.model.numbers import ONE, Rational

# Coefficients by monomial, which is a sorted tuple of values.
Polynomial: TypeAlias = dict[tuple[int, ...], Rational]

# An output is given up after so many values have been read for it.
_MOST_READS = 10


def convex_combinations(graph: Graph) -> Ids:
    """Return rows of values (y, z, a, b) with y = z·a + (1 − z)·b exactly. Each y is an output."""
    rows = []
    if any(activation.name == "product" for activation in graph.activations):
        expansion = _Expansion(graph)
        for y in dict.fromkeys(graph.outputs.tolist()):
            terms = expansion.of(y)
            if sorted(map(len, terms)) != [1, 2, 2]:
                continue
            for z, a, b in product({value for monomial in terms for value in monomial}, repeat=3):
                if terms == {_times((z,), (a,)): 1, _times((z,), (b,)): -1, (b,): 1}:
                    rows.append((y, z, a, b))
    return np.array(rows, np.int64).reshape(-1, 4)


def _times(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(first + second))


class _TooLongError(Exception):
    pass


class _Expansion:
    """Multiplies out a value's sums and its outermost products, in exact arithmetic."""

    def __init__(self, graph: Graph) -> None:
        self._nodes, self._firsts = graph.nodes, [node.first for node in graph.nodes]
        self._reads = 0

    def of(self, value: int) -> Polynomial:
        """Return a polynomial in inputs and results of operators, or nothing if it is long."""
        self._reads = 0
        try:
            return self._expanded(value, True)
        except _TooLongError:
            return {}

    def _expanded(self, value: int, products: bool) -> Polynomial:
        place = bisect_right(self._firsts, value) - 1
        if place < 0:
            return {} if value == PADDING else {(value,): ONE}
        node = self._nodes[place]
        terms: Polynomial = defaultdict(Rational)
        row = value - node.first
        if isinstance(node, Apply):
            if not products or node.activation.name != "product":
                return {(value,): ONE}
            left, right = (self._expanded(x, False) for x in node.sources[row].tolist())
            for first, second in product(left, right):
                terms[_times(first, second)] += left[first] * right[second]
        else:
            position, row = divmod(row, len(node.bias)) if isinstance(node, Dense) else (row, row)
            read = node.weights[row].nonzero()[0]
            self._reads += len(read)
            if self._reads > _MOST_READS:
                raise _TooLongError
            terms[()] = Rational(node.bias[row])
            for source, weight in zip(
                node.sources[position, read].tolist(), node.weights[row, read].tolist(), strict=True
            ):
                for monomial, factor in self._expanded(source, products).items():
                    terms[monomial] += Rational(weight) * factor
        return {monomial: factor for monomial, factor in terms.items() if factor}
