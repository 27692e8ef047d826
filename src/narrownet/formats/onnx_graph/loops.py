"""Control flow, unrolled. Its course may not depend on the input."""

import itertools
from collections.abc import Sequence

import numpy as np

from narrownet.formats.onnx_graph.indexing import taken
from narrownet.formats.onnx_graph.node import Condition, Node, Operators, Value
from narrownet.formats.onnx_graph.shapes import joined
from narrownet.formats.onnx_graph.trace import Tensor
from narrownet.model.errors import InputError

operators = Operators()


def _known(value: Value | None) -> int:
    if not isinstance(value, np.ndarray):
        raise InputError("its course depends on the input; export it with a fixed number of trips")
    return int(value.item())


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
    for trip in itertools.count() if trips is None else range(trips):
        if not going:
            break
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
    trips = lengths.pop()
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
