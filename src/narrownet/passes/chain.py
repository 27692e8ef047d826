"""Turns a graph into a chain of layers without rounding, and without making floats rational.

Affine steps wait as pending rows over the last layer's outputs. An activation makes a layer of its
arguments, which carries whatever is still needed. A step that cannot be folded into the pending
rows exactly makes an identity layer of them first. Two matrix products are never folded, so a
saved chain comes back layer for layer. Version 1 proofs are about this very chain.
"""

from functools import partial
from itertools import zip_longest

import numpy as np

from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.graph import PADDING, Apply, Dense, Graph, Ids, Node, Sparse, Weights
from narrownet.model.network import FloatLayer, GraphNetwork, Layer
from narrownet.model.numbers import Rational

MAX_ADDED_WEIGHTS = 2**25

_NONE = np.zeros(0, np.int64)


def network_of(graph: Graph) -> GraphNetwork:
    """Return a graph as a network, whose layers are made when they are first asked for."""
    return GraphNetwork(graph, partial(layers_of, graph))


def layers_of(graph: Graph) -> tuple[Layer, ...]:
    """Return layers that compute the graph's outputs."""
    if layers := _already_a_chain(graph):
        return layers
    outputs = graph.outputs
    steps = [step for node in graph.nodes for step in _unshared(node)]
    last_use = np.full(graph.size, -1)
    last_use[outputs] = len(steps)
    needed = []
    for time, step in reversed(list(enumerate(steps))):
        if last_use[step.first : step.first + step.size].max(initial=-1) >= 0:
            needed.append((time, step))
            last_use[step.sources] = np.maximum(last_use[step.sources], time)
    chain = _Chain(graph, last_use)
    for time, step in reversed(needed):
        chain.take(step, time)
    if not chain.layers or not np.array_equal(outputs, chain.direct):
        chain.emit(outputs, _NONE, IDENTITY, outputs)
    return tuple(chain.layers)


def _already_a_chain(graph: Graph) -> tuple[Layer, ...]:
    """Return the layers if matrices and operators take turns, each on all of the one before."""
    nodes, layers = graph.nodes, []
    sizes = [graph.inputs, *(node.size for node in nodes)]
    if not all(sizes) or [*(node.sources.size for node in nodes), len(graph.outputs)] != sizes:
        return ()
    read = np.concatenate([*(node.sources.ravel() for node in nodes), graph.outputs])
    if not np.array_equal(read, np.arange(graph.size)):
        return ()
    for matrix, after in zip_longest(nodes[::2], nodes[1::2]):
        whole = isinstance(matrix, Dense) and len(matrix.sources) == 1
        if isinstance(matrix, Apply) or not whole or not isinstance(after, Apply | None):
            return ()
        layers.append(
            _layer(matrix.weights, matrix.bias, after.activation if after else IDENTITY, 0)
        )
    return tuple(layers)


def _unshared(node: Node) -> list[Node]:
    """Return a convolution with each row's weights written out."""
    if not isinstance(node, Dense) or (len(node.sources) == 1 and PADDING not in node.sources):
        return [node]
    _require(node.size * node.sources.shape[1] <= MAX_ADDED_WEIGHTS)
    sources = node.sources.repeat(len(node.bias), axis=0)
    weights = np.where(sources == PADDING, 0, np.tile(node.weights, (len(node.sources), 1)))
    sources[sources == PADDING] = max(node.sources.max(), 0)
    return [Sparse(node.first, sources, weights, np.tile(node.bias, len(node.sources)))]


def _require(room: bool) -> None:
    if not room:
        raise InputError(
            f"dense layers would need over {MAX_ADDED_WEIGHTS:,} further weights, so the network "
            "can be verified as it is, but not saved or used as a chain of layers"
        )


def short(*arrays: Weights) -> bool:
    """Whether all entries are float32 values. A product of two of those is exact in float64."""
    with np.errstate(over="ignore"):
        return all((array.astype(np.float32) == array).all() for array in arrays)


def adds_exactly(a: Weights, b: Weights) -> bool:
    """The rounded sum minus the larger term is always exact, so it gives the smaller one or not."""
    with np.errstate(all="ignore"):
        total = a + b
        return bool(((total - a == b) & (total - b == a)).all())


class _Chain:
    """`direct` scalars are the last layer's outputs; `pending` ones are rows over those.

    `slot` holds a direct scalar's column, or ~row for a pending one.
    """

    def __init__(self, graph: Graph, last_use: Ids) -> None:
        self.layers: list[Layer] = []
        self.last_use = last_use
        self.slot = np.zeros(graph.size, np.int64)
        # Matrices that the graph gives as they are take up none of the room.
        self.room = MAX_ADDED_WEIGHTS
        self.given: Weights | None = None
        self._restart(np.arange(graph.inputs))

    def _restart(self, direct: Ids) -> None:
        self.direct, self.pending = direct, _NONE
        self.slot[direct] = np.arange(len(direct))
        self.weights: Weights = np.zeros((0, len(direct)))
        self.bias: Weights = np.zeros(0)

    def _require_room(self, rows: int) -> None:
        _require(rows * len(self.direct) <= self.room)

    def _blank(self, rows: int, dtype: np.dtype) -> Weights:
        self._require_room(rows)
        return np.zeros((rows, len(self.direct)), dtype)

    def _live(self, time: int) -> Ids:
        held = np.concatenate([self.pending, self.direct])
        return np.compress(self.last_use[held] > time, held)

    def _rows(self, ids: Ids) -> tuple[Weights, Weights]:
        if len(ids) == len(self.pending) and (ids == self.pending).all():
            return self.weights, self.bias
        slots = self.slot[ids]
        waiting = slots < 0
        weights, bias = (
            self._blank(len(ids), self.weights.dtype),
            np.zeros(len(ids), self.bias.dtype),
        )
        weights[waiting], bias[waiting] = self.weights[~slots[waiting]], self.bias[~slots[waiting]]
        weights[~waiting, slots[~waiting]] = 1
        return weights, bias

    def emit(self, arguments: Ids, carried: Ids, activation: Activation, results: Ids) -> None:
        """Add a layer that gives the scalars `results`, and then `carried`."""
        weights, bias = self._rows(np.concatenate([arguments, carried]))
        self.room -= weights.size if weights is not self.given else 0
        self.layers.append(_layer(weights, bias, activation, len(carried)))
        self._restart(np.concatenate([results, carried]))

    def take(self, step: Node, time: int) -> None:
        """Add the step that comes at `time`."""
        results = np.arange(step.first, step.first + step.size)
        if isinstance(step, Apply):
            self.emit(step.sources.ravel(), self._live(time), step.activation, results)
            return
        waiting = (self.slot[step.sources] < 0).any()
        rows = self._folded(step) if waiting and isinstance(step, Sparse) else None
        if rows is None:
            if waiting:
                self.emit(_NONE, self._live(time - 1), IDENTITY, _NONE)
            rows = self._scattered(step)
        kept = self.last_use[self.pending] > time
        if kept.any():
            self._require_room(int(kept.sum()) + len(results))
            self.weights = np.concatenate([self.weights[kept], rows[0]])
            self.bias = np.concatenate([self.bias[kept], rows[1]])
            self.pending = np.concatenate([self.pending[kept], results])
        else:
            (self.weights, self.bias), self.pending = rows, results
        self.slot[self.pending] = ~np.arange(len(self.pending))

    def _scattered(self, step: Dense | Sparse) -> tuple[Weights, Weights]:
        """Return the rows of a step that reads only direct scalars."""
        if isinstance(step, Dense) and np.array_equal(step.sources[0], self.direct):
            self.given = step.weights
            return step.weights, step.bias
        columns = np.broadcast_to(self.slot[step.sources], step.weights.shape)
        ordered = np.sort(np.where(step.weights != 0, columns, -1), axis=1)
        repeated = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any()
        terms = np.vectorize(Rational, [object])(step.weights) if repeated else step.weights
        weights = self._blank(len(terms), terms.dtype)
        np.add.at(weights, (np.arange(len(terms))[:, None], columns), terms)
        return weights, step.bias

    def _folded(self, step: Sparse) -> tuple[Weights, Weights] | None:
        """Return the rows of a step that reads pending scalars, if floats hold them exactly."""
        arrays = (step.weights, step.bias, self.weights, self.bias)
        if step.sources.shape[1] > 3 or any(array.dtype == object for array in arrays):
            return None
        weights, bias = None, step.bias
        for sources, factors in zip(step.sources.T, step.weights.T, strict=True):
            matrix, vector = self._rows(sources)
            if (factors != 1).any():
                if not (np.isin(factors, (-1, 0, 1)).all() or short(factors, matrix, vector)):
                    return None
                matrix, vector = matrix * factors[:, None], vector * factors
            if not adds_exactly(bias, vector):
                return None
            if weights is not None and not adds_exactly(weights, matrix):
                return None
            weights, bias = matrix if weights is None else weights + matrix, bias + vector
        return None if weights is None else (weights, bias)


def _layer(weights: Weights, bias: Weights, activation: Activation, carry: int) -> Layer:
    if weights.dtype != object and bias.dtype != object:
        return FloatLayer(weights, bias, activation, carry)
    rows = [
        Affine(tuple((int(j), Rational(row[j])) for j in row.nonzero()[0]), Rational(constant))
        for row, constant in zip(weights, bias, strict=True)
    ]
    return Layer(rows, weights.shape[1], activation, carry)
