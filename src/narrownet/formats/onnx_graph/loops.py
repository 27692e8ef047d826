"""Control flow and recurrent cells, unrolled. Their course may not depend on the input."""

import itertools
from collections.abc import Sequence

import numpy as np

from narrownet.formats.onnx_graph.activations import activated, clipped
from narrownet.formats.onnx_graph.arithmetic import add, matmul
from narrownet.formats.onnx_graph.node import Condition, Node, Operators, Value
from narrownet.formats.onnx_graph.shapes import joined, moved, taken
from narrownet.formats.onnx_graph.trace import Tensor
from narrownet.model.errors import InputError

MAX_TRIPS = 1_000

operators = Operators()


def _known(value: Value | None) -> int:
    if not isinstance(value, np.ndarray):
        raise InputError("its course depends on the input; export it with a fixed number of trips")
    return int(value.item())


def _require_trips(count: int) -> None:
    if count > MAX_TRIPS:
        raise InputError(f"it makes more than {MAX_TRIPS:,} trips; export one step and use --steps")


def _stacked(node: Node, values: Sequence[Value], axis: int = 0) -> Tensor:
    tensors = [value for value in values if not isinstance(value, Condition)]
    if len(tensors) < len(values):
        raise InputError("it collects comparisons that depend on the input")
    return joined(node.trace, tensors, axis, stack=True) if tensors else np.zeros(0)


@operators("If")
def _if(node: Node) -> list[Value]:
    return node.scope.call(node.get("then_branch" if _known(node.inputs[0]) else "else_branch"), [])


@operators("Loop")
def _loop(node: Node) -> list[Value]:
    body = node.get("body")
    trips = _known(node.inputs[0]) if node.has(0) else None
    going = _known(node.inputs[1]) if node.has(1) else True
    state: list[Value] = [node.tensor(i) for i in range(2, len(node.inputs))]
    collected: list[list[Value]] = [[] for _ in body.output[1 + len(state) :]]
    if trips is not None and not node.has(1):
        _require_trips(trips)
    for trip in itertools.count() if trips is None else range(trips):
        if not going:
            break
        _require_trips(trip + 1)
        condition, *results = node.scope.call(body, [np.array(trip), np.array(True), *state])
        # Without a condition the specification ignores the body's, but runtimes obey it.
        going = _known(condition)
        if not going and not node.has(1) and trip + 1 != trips:
            raise InputError("the body stops a loop that has no condition; give it one")
        state = results[: len(state)]
        for values, result in zip(collected, results[len(state) :], strict=True):
            values.append(result)
    return [*state, *(_stacked(node, values) for values in collected)]


@operators("Scan")
def _scan(node: Node) -> list[Value]:
    if node.scope.opset < 9:
        raise InputError("Scan is supported from opset 9 on; export with a newer opset")
    body, count, tensors = node.get("body"), node.get("num_scan_inputs"), node.tensors()
    state: list[Value] = [*tensors[:-count]]
    sequences, extra = tensors[-count:], len(body.output) - len(state)
    axes = node.get("scan_input_axes", [0] * len(sequences))
    directions = node.get("scan_input_directions", [0] * len(sequences))
    lengths = {x.shape[axis] for x, axis in zip(sequences, axes, strict=True)}
    if len(lengths) != 1:
        raise InputError("its sequences differ in length")
    _require_trips(trips := lengths.pop())
    results = []
    for trip in range(trips):
        scanned = zip(sequences, axes, directions, strict=True)
        items = [taken(x, ~trip if backward else trip, axis) for x, axis, backward in scanned]
        results.append(node.scope.call(body, [*state, *items]))
        state = results[-1][: len(state)]
    layout = zip(
        *(node.get(f"scan_output_{key}", [0] * extra) for key in ("axes", "directions")),
        strict=True,
    )
    return state + [
        _stacked(node, [result[i] for result in results[:: -1 if backward else 1]], axis)
        for i, (axis, backward) in enumerate(layout, len(state))
    ]


@operators("RNN")
def _rnn(node: Node) -> list[Value]:
    batch_first = node.get("layout", 0)

    def swapped(tensor: Tensor) -> Tensor:
        return moved(tensor, lambda a: a.swapaxes(0, 1)) if batch_first else tensor

    x = swapped(node.tensor())
    _require_trips(x.shape[0])
    if node.has(4) and (node.constant(4) != x.shape[0]).any():
        raise InputError("sequences shorter than the input are not supported")
    directions = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
    steps = directions[node.get("direction", "forward")]
    zeros = np.broadcast_to(0.0, (len(steps), x.shape[1], node.constant(2).shape[-1]))
    start = swapped(node.tensor(5)) if node.has(5) else zeros
    runs = [_recur(node, x, taken(start, i, 0), i, step) for i, step in enumerate(steps)]
    whole = _stacked(
        node, [_stacked(node, run[::step]) for run, step in zip(runs, steps, strict=True)], 1
    )
    last = swapped(_stacked(node, [run[-1] for run in runs]))
    return [moved(whole, lambda a: a.transpose(2, 0, 1, 3)) if batch_first else whole, last]


def _recur(node: Node, x: Tensor, state: Tensor, side: int, step: int) -> list[Tensor]:
    """Return the states of one direction, in the order in which they are computed."""
    trace = node.trace
    weights = np.concatenate([node.constant(1)[side], node.constant(2)[side]], 1).T
    halves = node.constant(3)[side].reshape(2, -1) if node.has(3) else np.zeros((2, 1))
    bias = add(trace, halves[0], halves[1])
    names, alphas = node.get("activations", ["Tanh"] * 2), node.get("activation_alpha", [])
    if alphas and len(alphas) != len(names):
        raise InputError("give activation_alpha for every activation or for none")
    states = []
    for time in range(x.shape[0])[::step]:
        z = add(trace, matmul(trace, joined(trace, [taken(x, time, 0), state], 1), weights), bias)
        if "clip" in node.attributes:
            z = clipped(trace, z, np.array(-node.get("clip")), np.array(node.get("clip")))
        state = activated(trace, names[side], z, alphas[side] if alphas else None)
        states.append(state)
    return states
