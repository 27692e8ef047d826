"""Reads ONNX as the function that it computes over the reals, for one sample."""

import json
import math
import os
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from narrownet.formats.carry import unpaired
from narrownet.formats.files import PathLike, read_bytes
from narrownet.formats.onnx_graph.evaluation import STANDARD_DOMAINS, Evaluation
from narrownet.formats.onnx_graph.node import Condition, Value
from narrownet.formats.onnx_graph.tensors import FLOAT_TYPES
from narrownet.formats.onnx_graph.trace import MAX_ELEMENTS, Symbolic, Trace
from narrownet.formats.onnx_proto import CARRIED_KEY, NOTES_KEY, proto
from narrownet.model.errors import InputError, quoted, warn
from narrownet.model.graph import Graph
from narrownet.model.network import Network
from narrownet.passes.chain import network_of

OPSETS = range(6, 30)


def read_onnx(path: PathLike, until: str | None = None, approximate: bool = False) -> Network:
    """Return the network in a file; see `parse_onnx`."""
    return parse_onnx(read_bytes(path), os.fspath(path), Path(path).parent, until, approximate)


def parse_onnx(
    data: bytes,
    name: str = "model",
    folder: Path | None = None,
    until: str | None = None,
    approximate: bool = False,
) -> Network:
    """Return the network in a serialised model, whose external data is in `folder`.

    Inputs, and outputs, are flattened row-major and joined in order. `until` names a tensor to take
    as the output. `approximate` rounds irrational constants where they would be refused.
    """
    try:
        model = proto.ModelProto.FromString(data)
    except DecodeError as error:
        raise InputError("not an ONNX model, or a damaged one; export it again", name) from error
    try:
        with np.errstate(all="ignore"):
            graph, cautions = _graph(model, folder, until, approximate)
    except InputError as error:
        raise InputError(str(error), name) from error
    for caution in cautions:
        warn(f"{name}: {caution}")
    if until:
        return network_of(graph)
    ours = {entry.key: entry.value for entry in model.metadata_props}
    try:
        notes = json.loads(ours.get(NOTES_KEY, "{}"))
        counts = json.loads(ours.get(CARRIED_KEY, "0"))
        return unpaired(network_of(graph).with_notes({**notes}), counts, ["relu"])
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("narrownet's entries in the metadata are damaged", name) from error


def _graph(
    model: proto.ModelProto, folder: Path | None, until: str | None, approximate: bool
) -> tuple[Graph, list[str]]:
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    shapes = {end.name: _shape(end) for end in graph.input if end.name not in weights}
    if not shapes or not graph.output:
        raise InputError("not an ONNX model with an input and an output; export it again")
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS),
        default=OPSETS[0],
    )
    given: dict[str, Value] = {}
    size = 0
    for name, shape in shapes.items():
        if size + math.prod(shape) > MAX_ELEMENTS:
            raise InputError(f"the inputs have more than {MAX_ELEMENTS:,} elements")
        given[name] = Symbolic(np.arange(size, size := size + math.prod(shape)).reshape(shape))
    evaluation = Evaluation(trace := Trace(size), opset, folder, approximate)
    if opset > OPSETS[-1]:
        trace.caution(f"opset {opset} is read as opset {OPSETS[-1]}, the newest known")
    for end in graph.input:
        if any(axis.dim_value <= 0 for axis in end.type.tensor_type.shape.dim[1:]):
            trace.caution(f"the open axis of {quoted(end.name)} is read as a batch of one")
    outputs = []
    for value in evaluation.run(
        graph, given, [until] if until else [end.name for end in graph.output]
    ):
        if isinstance(value, Condition) or not math.prod(value.shape):
            raise InputError(
                "an output is empty or a comparison; choose one with `convert --until`"
            )
        outputs.append(trace.lifted(value).ids.ravel())
    return trace.graph(np.concatenate(outputs)), list(trace.cautions)


def _shape(end: proto.ValueInfoProto) -> list[int]:
    """An open axis is the batch, and has length 1."""
    tensor, place = end.type.tensor_type, f"input {quoted(end.name)}"
    if tensor.elem_type not in FLOAT_TYPES:
        raise InputError("only tensors of floats are supported", place)
    lengths = [axis.dim_value for axis in tensor.shape.dim]
    open_axes = sum(length <= 0 for length in lengths)
    if not tensor.HasField("shape") or open_axes > 1 or len(lengths) > 32:
        raise InputError("the shape is open; export with every axis fixed but the batch", place)
    return [max(length, 1) for length in lengths]
