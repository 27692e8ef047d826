"""Encloses a graph's Jacobian over many boxes at once, in interval arithmetic that keeps signs.

For two points of a box that differ along one input, each value's difference quotient lies in its
enclosure. That stays true across a jump, whose quotient has the jump's sign and no bound. Rounding
errors are in proportion to the terms of a sum, so a sum of terms that are at least 0 stays so.
The slope of each ReLU is its *phase*, which a caller may fix (as Bhowmick et al., "LipBaB", 2021).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.program import BLOCK, Program
from narrownet.domains.affine.reach import Zonotopes, follow
from narrownet.domains.floats import Array
from narrownet.model.activation import GATE, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.graph import (
    PADDING,
    Apply,
    Builder,
    Dense,
    Graph,
    Ids,
    Sparse,
    exact_array,
    rounded,
)
from narrownet.model.noise import applying
from narrownet.model.numbers import ONE, ZERO, Rational, float_above, float_below
from narrownet.model.operators import INCREASING
from narrownet.model.query import Constraint
from narrownet.model.scalar_graph import ScalarGraph
from narrownet.model.steps import RECTIFIERS

Interval: TypeAlias = tuple[Array, Array]

OFF, ON, EITHER = 0, 1, 2
_JUMPS = ("gate", "floor", "round")
# With more, the ranges of the ReLUs' arguments are found without symbols for the inputs.
_FEW_INPUTS = 32
# Magnitudes are kept between these, so that no product overflows or underflows.
_TINY, _HUGE, _EPS = 2.0**-400, 2.0**400, 2.0**-52


class Enclosures(NamedTuple):
    """For each box: its Jacobians (box, output, column), and the phases known in it.

    A box is not `possible` if no point of it has these phases. `loosest` is the ReLU whose open
    phase most widens the largest row of the Jacobian, if any is open.
    """

    jacobians: Interval
    phases: Array
    possible: Array
    loosest: Array


class Slopes:
    """The derivatives of a graph's outputs in the inputs `columns`. It has `kinks` ReLUs."""

    def __init__(self, graph: Graph, columns: Ids) -> None:
        self.graph, self.columns = graph, columns
        self.kinks = sum(node.size for node in applying(graph, RECTIFIERS))
        self._weights: dict[int, Interval] = {}
        for node in graph.nodes:
            if not isinstance(node, Apply):
                weights = rounded(node.weights)
                sizes = np.abs(weights[np.asarray(node.weights != 0, bool)])
                if not ((sizes > _TINY) & (sizes < _HUGE)).all():
                    raise InputError("a weight is below 1e-120 or above 1e120; rescale the layer")
                self._weights[node.first] = np.maximum(weights, 0), np.minimum(weights, 0)
        self._program = Program(_phased(graph, self.kinks))
        self._signs = Conditions([tuple(map(Constraint, map(Affine.variable, range(self.kinks))))])

    def _ranges(self, boxes: Array, phases: Array) -> tuple[Array, Array]:
        """Return the ranges of what `_phased` watches, and whether the phases may all hold."""
        switches = np.where(phases[:, None] == np.c_[[OFF, ON, EITHER]], 1.0, -1.0)
        whole = np.hstack([boxes, switches.reshape(len(boxes), -1, 1).repeat(2, axis=2)])
        starts, size = Zonotopes.of(whole, symbols=False), boxes.shape[1]
        if self.kinks and size <= _FEW_INPUTS:
            terms = np.zeros((*whole.shape[:2], -(-size // BLOCK) * BLOCK))
            terms[:, range(size), range(size)], starts.slacks[:, :size] = starts.slacks[:, :size], 0
            starts = starts._replace(terms=terms)
        found = follow(self._program, starts, conditions=self._signs, first=1, tube=True)
        return np.asarray(found.tube)[:, 0, self.kinks :], found.touching

    def over(self, boxes: Array, phases: Array) -> Enclosures:
        """Enclose the Jacobian at the points of each box that have its phases.

        It is unbounded where the graph or a derivative may be undefined.
        """
        ranges, possible = self._ranges(boxes, phases)
        z = ranges[:, : self.kinks]
        seen = np.where(z[..., 0] >= 0, ON, np.where(z[..., 1] <= 0, OFF, EITHER))
        phases = np.where(phases == EITHER, seen, phases).astype(np.int8)
        low, high = np.zeros((2, self.graph.size + 1, len(boxes), len(self.columns)))
        low[self.columns, :, np.arange(len(self.columns))] = 1
        high[self.columns] = low[self.columns]
        kink, rest = 0, ranges[:, self.kinks :].transpose(1, 0, 2)[..., None]
        steepness: dict[int, list[Array]] = {}
        for node in self.graph.nodes:
            own, read = slice(node.first, node.first + node.size), node.sources
            if not isinstance(node, Apply):
                low[own], high[own] = self._affine(node, low[read], high[read])
                continue
            if node.activation.name in RECTIFIERS:
                slopes = [_rectifier(node.activation, phases[:, kink : (kink := kink + node.size)])]
            else:
                used = read.size * (1 if node.activation.name in _JUMPS else 2)
                slopes = _slopes(node, rest[:used].reshape(-1, *read.shape, *rest.shape[1:]))
                rest = rest[used:]
            steepness[node.first] = [np.maximum(-a, b)[..., 0].clip(max=_HUGE) for a, b in slopes]
            if node.activation == RELU:
                low[own], high[own] = _switched(slopes[0], low[read[:, 0]], high[read[:, 0]])
                continue
            terms = [_times(s, (low[read[:, k]], high[read[:, k]])) for k, s in enumerate(slopes)]
            ends = np.sum(terms, axis=0)
            errors = 2 * _EPS * np.abs(terms).sum(axis=0)
            low[own], high[own] = _tamed(ends[0] - errors[0], ends[1] + errors[1])
        loosest = self._loosest(low, high, steepness, phases)
        low, high = (end[self.graph.outputs].transpose(1, 0, 2) for end in (low, high))
        undefined = ~np.isfinite(ranges[:, -len(self.graph.outputs) :]).all(axis=(1, 2))
        low[undefined], high[undefined] = -np.inf, np.inf
        return Enclosures((low, high), phases, possible, loosest)

    def _loosest(
        self, low: Array, high: Array, steepness: dict[int, list[Array]], phases: Array
    ) -> Array:
        """Weigh how fast each open ReLU moves by how far, at most, that moves the largest row."""
        if not self.kinks:
            return np.zeros(len(phases), np.int64)

        def sizes(values: Ids) -> Array:
            return np.asarray(np.maximum(-low[values], high[values]).sum(axis=2))

        outputs, adjoints, scores = self.graph.outputs, np.zeros(low.shape[:2]), []
        adjoints[outputs[sizes(outputs).argmax(axis=0)], range(len(phases))] = 1
        for node in reversed(self.graph.nodes):
            own = adjoints[node.first : node.first + node.size]
            if isinstance(node, Apply):
                pulled = np.stack([own * slope for slope in steepness[node.first]], axis=1)
                if node.activation.name in RECTIFIERS:
                    scores.append(own * sizes(node.sources[:, 0]))
            else:
                weights = np.subtract(*self._weights[node.first])
                if isinstance(node, Dense):
                    pulled = weights.T @ own.reshape(len(node.sources), -1, len(phases))
                else:
                    pulled = weights[..., None] * own[:, None]
            np.add.at(adjoints, node.sources, pulled)
        found = np.nan_to_num(np.concatenate(scores[::-1]).T)
        return np.asarray(np.where(phases == EITHER, found, -1).argmax(axis=1))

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
            a.name not in (*RECTIFIERS, "identity") for a in self.graph.activations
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
            elif node.activation.name in RECTIFIERS:
                x[phases[kink : (kink := kink + node.size)] == OFF] *= node.activation.parameter
            rows[node.first : node.first + node.size] = x.reshape(node.size, -1)
        return rows[self.graph.outputs]


def _phased(graph: Graph, kinks: int) -> Graph:
    """Return the graph with three more inputs for each ReLU, of which its phase's is positive.

    Its outputs are: for each ReLU a value that is at most 0 where it has that phase; the ReLUs'
    arguments; the arguments and the partials of other operators; and the graph's own outputs.
    """
    builder, moved = Builder(graph.inputs + 3 * kinks), np.append(np.arange(graph.size), PADDING)
    switches, kink = np.arange(graph.inputs, builder.inputs).reshape(3, kinks), 0
    signs, bent, others = list[Ids](), list[Ids](), list[Ids]()

    def summed(weights: list[Rational], *values: Ids) -> Ids:
        rows = np.tile(exact_array(weights), (len(values[0]), 1))
        return builder.add(Sparse(builder.size, np.stack(values, 1), rows, np.zeros(len(rows))))

    for node in graph.nodes:
        read, own = moved[node.sources], slice(node.first, node.first + node.size)
        moved[own] = builder.add(replace(node, first=builder.size, sources=read))
        if isinstance(node, Apply) and node.activation.name in RECTIFIERS:
            chosen, z = switches[:, kink : (kink := kink + node.size)], read[:, 0]
            off, on, either = map(partial(builder.apply, GATE), chosen, (z, z, moved[own]))
            moved[own] = summed([node.activation.parameter, ONE, ONE], off, on, either)
            open_phase = builder.apply(RELU, chosen[EITHER])
            signs.append(summed([ONE, -ONE, -ONE], off, on, open_phase))
            bent.append(z)
        elif isinstance(node, Apply):
            others.append(read.ravel())
            if node.activation.name not in _JUMPS:
                others.append(builder.inline(_partials(node), read.ravel()))
    watched = np.concatenate([*signs, *bent, *others, moved[graph.outputs]])
    return builder.whole_graph(watched)


def _switched(slopes: Interval, low: Array, high: Array) -> Interval:
    """Multiply by slopes whose ends are 0 or 1, which rounds nothing."""
    on, off = slopes[0] > 0, slopes[1] == 0
    low, high = np.where(on, low, np.minimum(low, 0)), np.where(on, high, np.maximum(high, 0))
    return np.where(off, 0, low), np.where(off, 0, high)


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
