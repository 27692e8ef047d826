"""Runs a graph's nodes in order, skipping those that its outputs do not need."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from narrownet.formats.onnx_graph import (
    activations,
    arithmetic,
    choices,
    indexing,
    integers,
    loops,
    machine_learning,
    matrices,
    normalisation,
    powers,
    quantisation,
    recurrent,
    reductions,
    resizing,
    shapes,
    softmax,
    windows,
)
from narrownet.formats.onnx_graph.element_types import FLOATS, TEXT, rounded_to
from narrownet.formats.onnx_graph.node import Node, Operator, Typed
from narrownet.formats.onnx_graph.tensors import stored_constant
from narrownet.formats.onnx_graph.trace import MAX_WEIGHTS, Trace
from narrownet.formats.onnx_proto import proto
from narrownet.model.errors import InputError, quoted

MAX_NODES = 1_000_000
MAX_UNROLLED_NODES = 15_000
MAX_NESTED_CALLS = 32
# The limit on nodes is enough to bound the memory of arrays up to this size.
_SMALL = 64

_MODULES = (
    *(shapes, indexing, arithmetic, matrices, activations, choices, integers, powers, reductions),
    *(softmax, normalisation, windows, resizing, quantisation, machine_learning, loops, recurrent),
)
OPERATORS: dict[str, Operator] = {
    name: operator for module in _MODULES for name, operator in module.operators.items()
}
STANDARD_DOMAINS = ("", "ai.onnx")
_ROUNDED_ONCE = {"Add", "Sub", "Mul", "Div", "Cast", *shapes.operators, *indexing.operators}
_RANDOM = ("Random", "Bernoulli", "Multinomial")
# A text's position says nothing about the text, so it may only be passed on.
_ON_TEXT = ("Identity", "Cast", "Reshape", "Squeeze", "Gather", "ArrayFeatureExtractor")

Body: TypeAlias = proto.GraphProto | proto.FunctionProto


def opset_of(imports: Iterable[proto.OperatorSetIdProto], default: int) -> int:
    """Return the version of the standard operators."""
    return max((i.version for i in imports if i.domain in STANDARD_DOMAINS), default=default)


@dataclass
class Evaluation:
    """One model's evaluation.

    `values` holds the names in scope, innermost first. `calls` holds the attributes of each
    function that is being evaluated, innermost last. With `rounds`, constants are folded in floats.
    """

    trace: Trace
    opset: int
    folder: Path | None
    approximate: bool
    functions: Mapping[tuple[str, str, str], proto.FunctionProto]
    rounds: bool = False
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    calls: list[dict[str, Any]] = field(default_factory=list)
    unrolled: int = 0
    stored: int = 0

    def unroll(self, nodes: int) -> None:
        """Count nodes that a loop is about to repeat."""
        self.unrolled += nodes
        if self.unrolled > MAX_UNROLLED_NODES:
            raise InputError(
                f"loops and functions unroll to more than {MAX_UNROLLED_NODES:,} nodes; "
                "export one step, and iterate it with --steps"
            )

    def call(self, body: proto.GraphProto, arguments: Sequence[Typed]) -> list[Typed]:
        """Return the outputs of a subgraph."""
        if len(arguments) != len(body.input):
            raise InputError(f"its body takes {len(body.input)} inputs, not {len(arguments)}")
        self.unroll(1 + len(body.node) + len(body.initializer))
        given = {end.name: value for end, value in zip(body.input, arguments, strict=True)}
        results = self.run(body, given, [end.name for end in body.output])
        del self.values.maps[0]
        return results

    def run(self, body: Body, given: dict[str, Any], outputs: Sequence[str]) -> list[Typed]:
        """Return the tensors named `outputs`. The body's names stay in scope."""
        stored = body.initializer if isinstance(body, proto.GraphProto) else ()
        self.values.maps.insert(0, {tensor.name: tensor for tensor in stored} | given)
        if len(body.node) > MAX_NODES:
            raise InputError(f"the graph has more than {MAX_NODES:,} nodes")
        for index, node in needed(body, outputs):
            place = self.trace.place = place_of(index, node)
            try:
                self._evaluate(node, body)
            except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
                # Besides our own, these are NumPy's refusals of shapes and attributes that clash.
                cause = " ".join(str(error).split())
                if not isinstance(error, InputError):
                    cause = f"its inputs and attributes do not fit together ({cause[:150]})"
                raise InputError(cause, place) from error
        results = [self._value(name) for name in outputs]
        if None in results:
            raise InputError("an output is an input that was left out")
        return [result for result in results if result]

    def _value(self, name: str) -> Typed | None:
        """A function's input is None if the caller leaves it out."""
        for names in self.values.maps:
            if name in names:
                if isinstance(value := names[name], proto.TensorProto):
                    value = names[name] = self._stored(value)
                if isinstance(value, InputError):
                    raise value
                return value  # type: ignore[no-any-return]
        raise InputError(f"no earlier node or weight gives the tensor {quoted(name)}")

    def _stored(self, tensor: proto.TensorProto) -> Typed:
        self.stored += abs(math.prod(tensor.dims[:32]))
        if self.stored > MAX_WEIGHTS:
            raise InputError(f"the graph holds more than {MAX_WEIGHTS:,} weights")
        return stored_constant(tensor, self.folder)

    def _evaluate(self, node: proto.NodeProto, body: Body) -> None:
        name, outputs = node.op_type, node.output[:]
        known = name in OPERATORS and node.domain in (*STANDARD_DOMAINS, "ai.onnx.ml")
        function = None if known else self.functions.get((node.domain, name, node.overload))
        if not known and function is None:
            raise InputError(_refusal(node, body))
        inputs = [self._value(source) if source else None for source in node.input]
        attributes = self._attributes(node.attribute)
        if function is not None:
            results = self._expanded(function, inputs, attributes)
        else:
            results = self._results(Node(name, inputs, attributes, len(outputs), self))
        names = self.values.maps[0]
        names.update(zip(outputs, results, strict=False))
        for index, output in enumerate(outputs[len(results) :], len(results)):
            names[output] = InputError(f"output {index} of {name} is not supported")

    def _expanded(
        self, function: proto.FunctionProto, inputs: list[Typed | None], attributes: dict[str, Any]
    ) -> list[Typed]:
        """Return the outputs of one of the model's own functions."""
        if len(self.calls) == MAX_NESTED_CALLS:
            raise InputError(f"functions call each other more than {MAX_NESTED_CALLS} deep")
        self.unroll(1 + len(function.node))
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        outer = self.values, self.opset
        self.calls.append(self._attributes(function.attribute_proto) | attributes)
        self.values, self.opset = ChainMap(), opset_of(function.opset_import, self.opset)
        results = self.run(function, given, function.output[:])
        self.values, self.opset = outer
        self.calls.pop()
        return results

    def _results(self, node: Node) -> list[Typed]:
        if node.operator not in _ON_TEXT and any(i and i.type == TEXT for i in node.inputs):
            raise InputError("it is not supported on text")
        results = _operated(node)
        if node.operator in ("Constant", "Identity"):
            return results
        first = node.typed().value if node.has(0) else None
        source = getattr(first, "ids", first)
        for result in results:
            # Bound the memory that results take; a view of the input takes none.
            new = getattr(result.value, "ids", result.value)
            if (
                isinstance(new, np.ndarray)
                and new.size > _SMALL
                and not np.may_share_memory(new, source)
            ):
                self.trace.compute(new.size)
        if node.varies or node.operator in loops.operators:
            return results
        return self._with_rounding(node, results)

    def _with_rounding(self, node: Node, results: list[Typed]) -> list[Typed]:
        """Return folded constants, each with what a runtime computes from its rounded inputs."""
        floats = results
        on_floats = any(i and i.type in FLOATS for i in node.inputs)
        if self.rounds and on_floats and node.operator not in _ROUNDED_ONCE:
            self.trace.caution("a runtime may round these constants in its own way")
        if any(i and i.rounded is not None for i in node.inputs):
            inputs = [
                i and Typed(i.value if i.rounded is None else i.rounded, i.type)
                for i in node.inputs
            ]
            folded = self.trace.folded
            # Floats may overflow or divide by 0 where rationals do not.
            with contextlib.suppress(InputError):
                floats = _operated(replace(node, inputs=inputs))
            self.trace.folded = folded

        def paired(exact: Typed, near: Typed) -> Typed:
            if exact.type not in FLOATS or not isinstance(exact.value, np.ndarray):
                return exact
            value = near.value if isinstance(near.value, np.ndarray) else exact.value
            rounded = rounded_to(value, exact.type)
            if rounded.shape != exact.value.shape or (rounded == exact.value).all():
                return Typed(exact.value, exact.type)
            return Typed(rounded if self.rounds else exact.value, exact.type, rounded)

        return [*map(paired, results, floats)]

    def _attributes(self, entries: Iterable[proto.AttributeProto]) -> dict[str, Any]:
        attributes = {}
        for entry in entries:
            if not entry.ref_attr_name:
                attributes[entry.name] = self._attribute(entry)
            elif entry.ref_attr_name in self.calls[-1]:
                attributes[entry.name] = self.calls[-1][entry.ref_attr_name]
        return attributes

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


def _operated(node: Node) -> list[Typed]:
    result = OPERATORS[node.operator](node)
    return [
        integers.conformed(node, item if isinstance(item, Typed) else Typed(item, node.type()))
        for item in (result if isinstance(result, Sequence) else [result])
    ]


def place_of(index: int, node: proto.NodeProto) -> str:
    """Return how a message names a node."""
    return f"node {quoted(node.name, 80) if node.name else index} ({quoted(node.op_type)[1:-1]})"


def _refusal(node: proto.NodeProto, body: Body) -> str:
    if not node.op_type.startswith(_RANDOM):
        cut = node.input[0] if node.input else "TENSOR"
        return (
            "the operator is not supported; `narrownet supports --onnx-operators` lists all, and "
            f"`narrownet convert --until {quoted(cut, 200)}` keeps what comes before it"
        )
    # A sample is mean + deviation · noise, or else is drawn from the node's own input.
    noisy, cut = set(node.output), node.input[0] if node.input else "TENSOR"
    computed = {name for other in body.node if other.op_type != "Constant" for name in other.output}
    for later in body.node if node.op_type.startswith("Random") else ():
        clean = [name for name in later.input if name not in noisy]
        if later.op_type == "Add" and len(clean) == 1 and clean[0] in computed:
            cut = clean[0]
            break
        if not noisy.isdisjoint(later.input):
            noisy.update(later.output)
    return (
        "a sampled output has no verdict; export the deterministic policy, or keep what it is "
        f"drawn around with `narrownet convert --until {quoted(cut, 200)}`"
    )


def needed(body: Body, outputs: Sequence[str]) -> list[tuple[int, proto.NodeProto]]:
    """Return the nodes on which the outputs depend, in order and with their positions."""
    wanted, nodes = set(outputs), []
    for index, node in reversed(list(enumerate(body.node))):
        if not wanted.isdisjoint(node.output):
            nodes.append((index, node))
            wanted.update(reads(node))
    return nodes[::-1]


def reads(node: proto.NodeProto) -> list[str]:
    """Return the names that a node reads, with all those in its subgraphs."""
    names = [name for name in node.input if name]
    if node.op_type in loops.operators:
        for entry in node.attribute:
            names += [name for inner in entry.g.node for name in reads(inner)]
            names += [end.name for end in entry.g.output]
    return names
