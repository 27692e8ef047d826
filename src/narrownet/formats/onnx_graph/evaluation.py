"""Runs a graph's nodes in order, skipping those that its outputs do not need."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from narrownet.formats.onnx_graph import (
    activations,
    arithmetic,
    choices,
    indexing,
    loops,
    matrices,
    recurrent,
    reductions,
    shapes,
    windows,
)
from narrownet.formats.onnx_graph.node import Node, Operator, Value
from narrownet.formats.onnx_graph.tensors import array_of
from narrownet.formats.onnx_graph.trace import MAX_WEIGHTS, Array, Trace
from narrownet.formats.onnx_proto import proto
from narrownet.model.errors import InputError, quoted

MAX_NODES = 1_000_000
MAX_UNROLLED_NODES = 15_000
# The limit on nodes is enough to bound the memory of arrays up to this size.
_SMALL = 64

_MODULES = (shapes, indexing, arithmetic, matrices, activations, choices, reductions, windows)
OPERATORS: dict[str, Operator] = {
    name: operator
    for module in (*_MODULES, loops, recurrent)
    for name, operator in module.operators.items()
}
STANDARD_DOMAINS = ("", "ai.onnx")
_CLASSIFYING = ("Softmax", "LogSoftmax", "ArgMax", "ArgMin", "ZipMap")


@dataclass
class Evaluation:
    """One model's evaluation. `values` holds the names in scope, innermost first."""

    trace: Trace
    opset: int
    folder: Path | None
    approximate: bool
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    unrolled: int = 0
    stored: int = 0

    def unroll(self, nodes: int) -> None:
        """Count nodes that a loop is about to repeat."""
        self.unrolled += nodes
        if self.unrolled > MAX_UNROLLED_NODES:
            raise InputError(
                f"loops unroll to more than {MAX_UNROLLED_NODES:,} nodes; "
                "export one step, and iterate it with --steps"
            )

    def call(self, body: proto.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        """Return the outputs of a subgraph."""
        if len(arguments) != len(body.input):
            raise InputError(f"its body takes {len(body.input)} inputs, not {len(arguments)}")
        self.unroll(1 + len(body.node) + len(body.initializer))
        given = {end.name: value for end, value in zip(body.input, arguments, strict=True)}
        return self.run(body, given, [end.name for end in body.output])

    def run(
        self, graph: proto.GraphProto, given: dict[str, Value], outputs: Sequence[str]
    ) -> list[Value]:
        """Return the tensors named `outputs`."""
        self.values.maps.insert(0, {tensor.name: tensor for tensor in graph.initializer} | given)
        if len(graph.node) > MAX_NODES:
            raise InputError(f"the graph has more than {MAX_NODES:,} nodes")
        for index, node in _needed(graph, outputs):
            try:
                self._evaluate(node)
            except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
                # Besides our own, these are NumPy's refusals of shapes and attributes that clash.
                cause = " ".join(str(error).split())
                if not isinstance(error, InputError):
                    cause = f"its inputs and attributes do not fit together ({cause[:150]})"
                label = quoted(node.name, 80) if node.name else index
                raise InputError(cause, f"node {label} ({quoted(node.op_type)[1:-1]})") from error
        results = [self._value(name) for name in outputs]
        del self.values.maps[0]
        return results

    def _value(self, name: str) -> Value:
        for names in self.values.maps:
            if (value := names.get(name)) is not None:
                if isinstance(value, proto.TensorProto):
                    value = names[name] = self._stored(value)
                return value
        raise InputError(f"no earlier node or weight gives the tensor {quoted(name)}")

    def _stored(self, tensor: proto.TensorProto) -> Array:
        self.stored += math.prod(tensor.dims[:32])
        if self.stored > MAX_WEIGHTS:
            raise InputError(f"the graph holds more than {MAX_WEIGHTS:,} weights")
        return array_of(tensor, self.folder)

    def _count(self, result: Value, first_input: Value | None) -> None:
        """Bound the memory that results take; a view of the input takes none."""
        new, old = getattr(result, "ids", result), getattr(first_input, "ids", first_input)
        if isinstance(new, np.ndarray) and new.size > _SMALL and not np.may_share_memory(new, old):
            self.trace.compute(new.size)

    def _evaluate(self, node: proto.NodeProto) -> None:
        name, outputs = node.op_type, node.output[:]
        if name not in OPERATORS or node.domain not in (*STANDARD_DOMAINS, "ai.onnx.ml"):
            cause = "the operator is not supported; `narrownet supports --onnx-operators` lists all"
            if name in _CLASSIFYING:
                cause = (
                    "the operator is not supported; keep the scores before it with "
                    f"`narrownet convert --until {quoted(node.input[0], 200)}`"
                )
            raise InputError(cause)
        inputs = [self._value(source) if source else None for source in node.input]
        attributes = {entry.name: self._attribute(entry) for entry in node.attribute}
        result = OPERATORS[name](Node(name, inputs, attributes, len(outputs), self))
        results = result if isinstance(result, Sequence) else [result]
        for value in results if name != "Constant" else ():
            self._count(value, inputs[0])
        self.values.maps[0].update(zip(outputs, results, strict=False))

    def _attribute(self, entry: proto.AttributeProto) -> Any:
        for single in ("i", "f", "g"):
            if entry.HasField(single):
                return getattr(entry, single)
        if entry.HasField("t"):
            return self._stored(entry.t)
        if entry.HasField("s"):
            return entry.s.decode()
        # Some writers leave out a field that is zero.
        zeros = {entry.INT: 0, entry.FLOAT: 0.0}
        lists = [*entry.ints, *entry.floats, *(text.decode() for text in entry.strings)]
        return zeros.get(entry.type, lists)


def _needed(graph: proto.GraphProto, outputs: Sequence[str]) -> list[tuple[int, proto.NodeProto]]:
    wanted, needed = set(outputs), []
    for index, node in reversed(list(enumerate(graph.node))):
        if not wanted.isdisjoint(node.output):
            needed.append((index, node))
            wanted.update(_reads(node))
    return needed[::-1]


def _reads(node: proto.NodeProto) -> list[str]:
    """Return the names that a node reads, with all those in its subgraphs."""
    names = [name for name in node.input if name]
    if node.op_type in loops.operators:
        for entry in node.attribute:
            names += [name for inner in entry.g.node for name in _reads(inner)]
            names += [end.name for end in entry.g.output]
    return names
