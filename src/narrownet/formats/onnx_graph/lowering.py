"""Turns a trace into a chain of layers without rounding, and without making floats rational.

Affine steps wait as pending rows over the last layer's outputs. An activation makes a layer of its
arguments, which carries whatever is still needed. A step that cannot be folded into the pending
rows exactly makes an identity layer of them first. Two matrix products are never folded, so a
saved chain comes back layer for layer.
"""

import numpy as np

from narrownet.formats.onnx_graph.trace import (
    MAX_COMPUTED,
    Array,
    Bend,
    Dense,
    Ids,
    Sparse,
    Step,
    Trace,
    adds_exactly,
    rationals,
    short,
    size_of,
)
from narrownet.model.activation import IDENTITY, NAMES, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.network import FloatLayer, Layer
from narrownet.model.numbers import Rational

_NONE = np.zeros(0, np.int64)


def lowered(trace: Trace, outputs: Ids) -> tuple[Layer, ...]:
    """Return layers that compute the scalars `outputs` from the trace's inputs."""
    last_use = np.full(trace.scalars, -1)
    last_use[outputs] = len(trace.steps)
    needed = []
    for time, step in reversed(list(enumerate(trace.steps))):
        if last_use[step.first : step.first + size_of(step)].max(initial=-1) >= 0:
            needed.append((time, step))
            last_use[step.sources] = np.maximum(last_use[step.sources], time)
    chain = _Chain(trace, last_use)
    for time, step in reversed(needed):
        chain.take(step, time)
    if not chain.layers or not np.array_equal(outputs, chain.direct):
        chain.emit(outputs, _NONE, IDENTITY, outputs)
    return tuple(chain.layers)


class _Chain:
    """`direct` scalars are the last layer's outputs; `pending` ones are rows over those.

    `slot` holds a direct scalar's column, or ~row for a pending one.
    """

    def __init__(self, trace: Trace, last_use: Ids) -> None:
        self.layers: list[Layer] = []
        self.last_use = last_use
        self.slot = np.zeros(trace.scalars, np.int64)
        # Matrices that the graph gives as they are take up none of the room.
        self.room = MAX_COMPUTED
        self.given: Array | None = None
        self._restart(np.arange(trace.inputs))

    def _restart(self, direct: Ids) -> None:
        self.direct, self.pending = direct, _NONE
        self.slot[direct] = np.arange(len(direct))
        self.weights: Array = np.zeros((0, len(direct)))
        self.bias: Array = np.zeros(0)

    def _require_room(self, rows: int) -> None:
        if rows * len(self.direct) > self.room:
            raise InputError(f"dense layers would need over {MAX_COMPUTED:,} further weights")

    def _blank(self, rows: int, dtype: np.dtype) -> Array:
        self._require_room(rows)
        return np.zeros((rows, len(self.direct)), dtype)

    def _live(self, time: int) -> Ids:
        held = np.concatenate([self.pending, self.direct])
        return np.compress(self.last_use[held] > time, held)

    def _rows(self, ids: Ids) -> tuple[Array, Array]:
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

    def take(self, step: Step, time: int) -> None:
        """Add the step that comes at `time`."""
        results = np.arange(step.first, step.first + size_of(step))
        if isinstance(step, Bend):
            if step.activation.name not in NAMES:
                raise InputError(step.activation.name)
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

    def _scattered(self, step: Dense | Sparse) -> tuple[Array, Array]:
        """Return the rows of a step that reads only direct scalars."""
        if step.sources.shape == self.direct.shape and (step.sources == self.direct).all():
            self.given = step.weights
            return step.weights, step.bias
        columns = np.broadcast_to(self.slot[step.sources], step.weights.shape)
        ordered = np.sort(np.where(step.weights != 0, columns, -1), axis=1)
        repeated = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any()
        terms = rationals(step.weights) if repeated else step.weights
        weights = self._blank(len(terms), terms.dtype)
        np.add.at(weights, (np.arange(len(terms))[:, None], columns), terms)
        return weights, step.bias

    def _folded(self, step: Sparse) -> tuple[Array, Array] | None:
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


def _layer(weights: Array, bias: Array, activation: Activation, carry: int) -> Layer:
    if weights.dtype != object and bias.dtype != object:
        return FloatLayer(weights, bias, activation, carry)
    rows = [
        Affine(tuple((int(j), Rational(row[j])) for j in row.nonzero()[0]), Rational(constant))
        for row, constant in zip(weights, bias, strict=True)
    ]
    return Layer(rows, weights.shape[1], activation, carry)
