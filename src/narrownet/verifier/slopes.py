"""Encloses a graph's Jacobian over many boxes at once, in interval arithmetic that keeps signs.

For two points of a box that differ along one input, each value's difference quotient lies in its
enclosure. That stays true across a jump, whose quotient has the jump's sign and no bound. Rounding
errors are in proportion to the terms of a sum, so a sum of terms that are at least 0 stays so.
The slope of each ReLU is its *phase*, which a caller may fix (as Bhowmick et al., "LipBaB", 2021).
"""

from typing import TypeAlias

import numpy as np

from narrownet.domains.affine.program import Array, Program
from narrownet.domains.affine.reach import images
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.graph import Apply, Builder, Dense, Graph, Ids, Sparse, rounded
from narrownet.model.numbers import ONE, ZERO, Rational, float_above, float_below
from narrownet.model.operators import INCREASING
from narrownet.model.scalar_graph import ScalarGraph

Interval: TypeAlias = tuple[Array, Array]

OFF, ON, EITHER = 0, 1, 2
_RECTIFIERS, _JUMPS = ("relu", "leaky_relu"), ("gate", "floor", "round")
# Magnitudes are kept between these, so that no product overflows or underflows.
_TINY, _HUGE, _EPS = 2.0**-400, 2.0**400, 2.0**-52


class Slopes:
    """The derivatives of a graph's outputs in the inputs `columns`. It has `kinks` ReLUs."""

    def __init__(self, graph: Graph, columns: Ids) -> None:
        self.graph, self.columns = graph, columns
        builder = Builder(graph.inputs)
        builder.inline(graph, np.arange(graph.inputs))
        bent, others = [np.zeros(0, np.int64)], list[Ids]()
        self._weights: dict[int, Interval] = {}
        for node in graph.nodes:
            if not isinstance(node, Apply):
                weights = rounded(node.weights)
                sizes = np.abs(weights[np.asarray(node.weights != 0, bool)])
                if not ((sizes > _TINY) & (sizes < _HUGE)).all():
                    raise InputError("a weight is below 1e-120 or above 1e120; rescale the layer")
                self._weights[node.first] = np.maximum(weights, 0), np.minimum(weights, 0)
            elif node.activation.name in _RECTIFIERS:
                bent.append(node.sources[:, 0])
            else:
                others.append(node.sources.ravel())
                if node.activation.name not in _JUMPS:
                    others.append(builder.inline(_partials(node), node.sources.ravel()))
        self.kinks = sum(map(len, bent))
        watched = np.concatenate([*bent, *others, graph.outputs])
        self._program = Program(Graph(graph.inputs, tuple(builder.nodes), watched))

    def over(self, boxes: Array, phases: Array) -> tuple[Interval, Array, Array]:
        """Return the Jacobians (box, output, column), the phases left, and which boxes have any.

        The Jacobian is unbounded where the graph or a derivative may be undefined.
        """
        ranges = images(self._program, boxes)
        z = ranges[:, : self.kinks]
        seen = np.where(z[..., 0] >= 0, ON, np.where(z[..., 1] <= 0, OFF, EITHER))
        # At 0 either phase is right, so only a strict sign rules one out.
        wrong = ((phases == ON) & (z[..., 1] < 0)) | ((phases == OFF) & (z[..., 0] > 0))
        phases = np.where(phases == EITHER, seen, phases).astype(np.int8)
        low, high = np.zeros((2, self.graph.size + 1, len(boxes), len(self.columns)))
        low[self.columns, :, np.arange(len(self.columns))] = 1
        high[self.columns] = low[self.columns]
        kink, rest = 0, ranges[:, self.kinks :].transpose(1, 0, 2)[..., None]
        for node in self.graph.nodes:
            own, read = slice(node.first, node.first + node.size), node.sources
            if not isinstance(node, Apply):
                low[own], high[own] = self._affine(node, low[read], high[read])
                continue
            if node.activation.name in _RECTIFIERS:
                slopes = [_rectifier(node.activation, phases[:, kink : (kink := kink + node.size)])]
            else:
                used = read.size * (1 if node.activation.name in _JUMPS else 2)
                slopes = _slopes(node, rest[:used].reshape(-1, *read.shape, *rest.shape[1:]))
                rest = rest[used:]
            terms = [_times(s, (low[read[:, k]], high[read[:, k]])) for k, s in enumerate(slopes)]
            ends = np.sum(terms, axis=0)
            errors = 2 * _EPS * np.abs(terms).sum(axis=0)
            low[own], high[own] = _tamed(ends[0] - errors[0], ends[1] + errors[1])
        low, high = (end[self.graph.outputs].transpose(1, 0, 2) for end in (low, high))
        undefined = ~np.isfinite(ranges[:, -len(self.graph.outputs) :]).all(axis=(1, 2))
        low[undefined], high[undefined] = -np.inf, np.inf
        return (low, high), phases, ~wrong.any(axis=1)

    def _affine(self, node: Dense | Sparse, low: Array, high: Array) -> Interval:
        (plus, minus), share = self._weights[node.first], (node.sources.shape[1] + 8) * 2 * _EPS

        def product(weights: Array, x: Array) -> Array:
            if isinstance(node, Sparse):
                return np.asarray(np.einsum("ik,ikbc->ibc", weights, x))
            return np.asarray(weights @ x.reshape(*x.shape[:2], -1)).reshape(-1, *x.shape[2:])

        def least(a: Array, b: Array) -> Array:
            """Each term is lowered by its share of the rounding error."""
            endless = np.isinf(a), np.isinf(b)
            a, b = np.where(endless[0], 0, a), np.where(endless[1], 0, b)
            total = product(plus, a - share * abs(a)) + product(minus, b + share * abs(b))
            if endless[0].any() or endless[1].any():
                total[product(plus, endless[0]) - product(minus, endless[1]) > 0] = -np.inf
            return np.asarray(total)

        return _tamed(least(low, high), -least(-high, -low))

    def exactly(self, phases: Array) -> Array | None:
        """Return the Jacobian in rationals, if these phases leave no doubt about it."""
        if (phases == EITHER).any() or any(
            a.name not in (*_RECTIFIERS, "identity") for a in self.graph.activations
        ):
            return None
        rows, kink = np.full((self.graph.size + 1, len(self.columns)), ZERO, object), 0
        rows[self.columns, np.arange(len(self.columns))] = ONE
        for node in self.graph.nodes:
            x = rows[node.sources]
            if not isinstance(node, Apply):
                weights = np.asarray(np.frompyfunc(Rational, 1, 1)(node.weights))
                dense = isinstance(node, Dense)
                x = weights @ x if dense else (weights[..., None] * x).sum(axis=1)
            elif node.activation.name in _RECTIFIERS:
                x[phases[kink : (kink := kink + node.size)] == OFF] *= node.activation.parameter
            rows[node.first : node.first + node.size] = x.reshape(node.size, -1)
        return rows[self.graph.outputs]


def _partials(node: Apply) -> Graph:
    """Return the graph from a node's arguments to its derivatives in them, from the table."""
    scalars, activation = ScalarGraph(node.sources.size), node.activation

    def call(name: str, *arguments: Affine, parameter: Rational = ZERO) -> Affine:
        return scalars.neuron(Activation(name, parameter), *arguments)

    found: list[Affine] = []
    for first in range(0, node.sources.size, activation.arity):
        x = scalars.inputs[first : first + activation.arity]
        value = scalars.neuron(activation, *x)
        found += activation.operator.partials(call, activation.parameter, value, *x)
    return scalars.graph(found)


def _rectifier(activation: Activation, phases: Array) -> Interval:
    below, above = float_below(activation.parameter), float_above(activation.parameter)
    lows, highs = np.array([below, 1, min(below, 1)]), np.array([above, 1, max(above, 1)])
    return lows[phases.T[..., None]], highs[phases.T[..., None]]


def _slopes(node: Apply, ranges: Array) -> list[Interval]:
    """Return the slope in each argument, from the ranges of the arguments and of the partials."""
    name, arity = node.activation.name, node.activation.arity
    x = [(ranges[0, :, k, :, 0], ranges[0, :, k, :, 1]) for k in range(arity)]
    (low, high), zero = x[0], np.zeros_like(x[0][0])
    if name == "gate":
        jump = zero, np.where((low < 0) & (high >= 0), np.inf, 0)
        return [_times(jump, x[1]), (zero + (low >= 0), zero + (high >= 0))]
    if name in _JUMPS:
        step = np.floor if name == "floor" else np.rint
        return [(zero, np.where(step(low) == step(high), 0, np.inf))]
    found = [(ranges[1, :, k, :, 0], ranges[1, :, k, :, 1]) for k in range(arity)]
    rises = name in (*INCREASING, "sqrt", "log")
    if rises or (name == "elu" and node.activation.parameter >= 0):
        return [(np.maximum(found[0][0], 0), found[0][1])]
    if name == "atan2":
        cut = (low < 0) & (high >= 0) & (x[1][0] < 0)
        return [(np.where(cut, -np.inf, a), np.where(cut, np.inf, b)) for a, b in found]
    return found


def _times(first: Interval, second: Interval) -> Interval:
    """An infinite end only means that there is no bound, so its product with 0 is 0."""
    products = [a * b for a in _tamed(*first) for b in second]
    products = [np.where(np.isnan(p), 0, p) for p in products]
    low, high = np.minimum.reduce(products), np.maximum.reduce(products)
    return low - 2 * _EPS * abs(low), high + 2 * _EPS * abs(high)


def _tamed(low: Array, high: Array) -> Interval:
    """Move ends outward until none is tiny or huge, or on the wrong side of every number."""

    def lowered(x: Array) -> Array:
        x = np.where(abs(x) < _TINY, -_TINY * (x < 0), x)
        return np.where(x > -_HUGE, np.minimum(x, _HUGE), -np.inf)

    return lowered(low), -lowered(-high)
