"""Control flow, unrolled. Its course may not depend on the input."""

import itertools
from collections.abc import Sequence

import numpy as np

from narrownet.formats.onnx_graph.indexing import taken
from narrownet.formats.onnx_graph.node import Node, Operators, Typed, as_tensor
from narrownet.formats.onnx_graph.shapes import joined
from narrownet.model.errors import InputError

operators = Operators()


def _known(typed: Typed) -> int:
    if not isinstance(typed.value, np.ndarray):
        raise InputError(
            "its course depends on the input; export it with a fixed number of trips, "
            "and with Where in place of If"
        )
    return int(typed.value.item())


def _stacked(node: Node, values: Sequence[Typed], axis: int = 0) -> Typed:
    if not values:
        return Typed(np.zeros(0), "float32")
    tensors = [as_tensor(node.trace, typed.value) for typed in values]
    return Typed(joined(node.trace, tensors, axis, stack=True), values[0].type)


@operators("If")
def _if(node: Node) -> list[Typed]:
    return node.scope.call(node.get("then_branch" if _known(node.typed(0)) else "else_branch"), [])


@operators("Loop")
def _loop(node: Node) -> list[Typed]:
    body = node.get("body")
    trips = _known(node.typed(0)) if node.has(0) else None
    going = _known(node.typed(1)) if node.has(1) else True
    state = [node.typed(i) for i in range(2, len(node.inputs))]
    collected: list[list[Typed]] = [[] for _ in body.output[1 + len(state) :]]
    for trip in itertools.count() if trips is None else range(trips):
        if not going:
            break
        counters = Typed(np.array(trip), "int64"), Typed(np.array(True), "bool")
        condition, *results = node.scope.call(body, [*counters, *state])
        # Without a condition the specification ignores the body's, but runtimes obey it.
        going = _known(condition)
        if not going and not node.has(1) and trip + 1 != trips:
            raise InputError("the body stops a loop that has no condition; give it one")
        state = results[: len(state)]
        for values, result in zip(collected, results[len(state) :], strict=True):
            values.append(result)
    return [*state, *(_stacked(node, values) for values in collected)]


@operators("Scan")
def _scan(node: Node) -> list[Typed]:
    if node.scope.opset < 9:
        raise InputError("Scan is supported from opset 9 on; export with a newer opset")
    body, count, tensors = node.get("body"), node.get("num_scan_inputs"), node.tensors()
    inputs = [node.typed(i) for i in range(len(tensors))]
    state, types = inputs[:-count], [typed.type for typed in inputs[-count:]]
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
        results.append(node.scope.call(body, [*state, *map(Typed, items, types)]))
        state = results[-1][: len(state)]
    layout = zip(
        *(node.get(f"scan_output_{key}", [0] * extra) for key in ("axes", "directions")),
        strict=True,
    )
    return state + [
        _stacked(node, [result[i] for result in results[:: -1 if backward else 1]], axis)
        for i, (axis, backward) in enumerate(layout, len(state))
    ]
