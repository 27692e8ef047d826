"""RNN, GRU and LSTM, unrolled over a sequence of fixed length."""

from collections.abc import Callable, Sequence

import numpy as np

from narrownet.formats.onnx_graph.activations import activated, clipped, hard_sigmoid, softsign
from narrownet.formats.onnx_graph.arithmetic import add, multiply
from narrownet.formats.onnx_graph.indexing import taken
from narrownet.formats.onnx_graph.matrices import matmul
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import joined, moved
from narrownet.formats.onnx_graph.trace import Tensor
from narrownet.model.errors import InputError

operators = Operators()

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_DIRECTIONS = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
# What one step of one gate counts for against the limit on unrolling.
_NODES_PER_GATE = 4


def _activations(node: Node) -> list[Callable[[Tensor], Tensor]]:
    """Only the activations that have an alpha, or a beta, take the next one from its list."""
    trace = node.trace
    alphas, betas = (iter(node.get(f"activation_{key}", [])) for key in ("alpha", "beta"))

    def function(name: str) -> Callable[[Tensor], Tensor]:
        if name == "HardSigmoid":
            slope, shift = next(alphas, float(np.float32(0.2))), next(betas, 0.5)
            return lambda z: hard_sigmoid(trace, z, slope, shift)
        if name == "Softsign":
            return lambda z: softsign(trace, z)
        alpha = next(alphas, None) if name in ("LeakyRelu", "Elu") else None
        return lambda z: activated(trace, name, z, alpha)

    return [*map(function, node.get("activations", _ACTIVATIONS[node.operator] * 2))]


class _Cell:
    """One direction's weights. Each step takes an input and the states, and returns the states."""

    def __init__(self, node: Node, side: int) -> None:
        self.node, self.trace = node, node.trace
        self.weights = np.concatenate([node.constant(1)[side], node.constant(2)[side]], 1).T
        self.size = node.constant(2).shape[-1]
        zeros = np.zeros(2 * self.weights.shape[1])
        self.biases = (node.constant(3)[side] if node.has(3) else zeros).reshape(2, -1)
        self.activations = _activations(node)[side * len(_ACTIVATIONS[node.operator]) :]

    def gates(self, first: int, count: int = 1) -> slice:
        return slice(first * self.size, (first + count) * self.size)

    def affine(self, x: Tensor, h: Tensor, gates: slice) -> Tensor:
        product = matmul(self.trace, joined(self.trace, [x, h], 1), self.weights[:, gates])
        return add(self.trace, product, add(self.trace, *self.biases[:, gates]))

    def bent(self, index: int, z: Tensor) -> Tensor:
        if limit := self.node.get("clip", 0):
            z = clipped(self.trace, z, np.array(-limit), np.array(limit))
        return self.activations[index](z)

    def split(self, z: Tensor) -> list[Tensor]:
        return [taken(z, part, 1) for part in np.arange(z.shape[1]).reshape(-1, self.size)]

    def rnn(self, x: Tensor, h: Tensor) -> list[Tensor]:
        return [self.bent(0, self.affine(x, h, self.gates(0)))]

    def gru(self, x: Tensor, h: Tensor) -> list[Tensor]:
        trace, last = self.trace, self.gates(2)
        keep, reset = self.split(self.bent(0, self.affine(x, h, self.gates(0, 2))))
        if self.node.get("linear_before_reset", 0):
            matrices = np.split(self.weights[:, last], [-self.size])
            parts = zip((x, h), matrices, self.biases[:, last], strict=True)
            fed, held = (add(trace, matmul(trace, v, w), bias) for v, w, bias in parts)
            z = add(trace, fed, multiply(trace, reset, held))
        else:
            z = self.affine(x, multiply(trace, reset, h), last)
        fresh = self.bent(1, z)
        return [add(trace, fresh, multiply(trace, keep, add(trace, h, fresh, -1)))]

    def lstm(self, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        trace = self.trace
        admit, show, keep = self.split(self.bent(0, self.affine(x, h, self.gates(0, 3))))
        fresh = self.bent(1, self.affine(x, h, self.gates(3)))
        c = add(trace, multiply(trace, keep, c), multiply(trace, admit, fresh))
        return [multiply(trace, show, self.activations[2](c)), c]


@operators("RNN", "GRU", "LSTM")
def _recurrent(node: Node) -> list[Tensor]:
    batch_first = node.get("layout", 0)

    def swapped(tensor: Tensor) -> Tensor:
        return moved(tensor, lambda a: a.swapaxes(0, 1)) if batch_first else tensor

    def stacked(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        return joined(node.trace, tensors, axis, stack=True)

    x, directions = swapped(node.tensor()), _DIRECTIONS[node.get("direction", "forward")]
    if node.has(4) and (node.constant(4) != x.shape[0]).any():
        raise InputError("sequences shorter than the input are not supported")
    if node.has(7) or node.get("input_forget", 0):
        raise InputError("peepholes and coupled gates are not supported")
    _, rows, size = node.constant(2).shape
    node.scope.unroll(len(directions) * x.shape[0] * _NODES_PER_GATE * max(rows // size, 1))
    zeros = np.broadcast_to(0.0, (len(directions), x.shape[1], size))
    given = (5, 6) if node.operator == "LSTM" else (5,)
    starts = [swapped(node.tensor(i)) if node.has(i) else zeros for i in given]
    runs, ends = [], []
    for side, direction in enumerate(directions):
        step: Callable[..., list[Tensor]] = getattr(_Cell(node, side), node.operator.lower())
        states, run = [taken(start, side, 0) for start in starts], []
        for time in range(x.shape[0])[::direction]:
            states = step(taken(x, time, 0), *states)
            run.append(states[0])
        runs.append(stacked(run[::direction]))
        ends.append(states)
    whole = moved(stacked(runs, 1), lambda a: a.transpose(2, 0, 1, 3) if batch_first else a)
    return [whole, *(swapped(stacked(state)) for state in zip(*ends, strict=True))]
