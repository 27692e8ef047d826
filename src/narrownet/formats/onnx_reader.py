"""Reads ONNX as the function that it computes over the reals, for one sample."""

import json
import math
import os
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from narrownet.formats.carry import unpaired
from narrownet.formats.files import PathLike, read_bytes
from narrownet.formats.onnx_graph.element_types import FLOATS, NAMES, TEXT
from narrownet.formats.onnx_graph.evaluation import Evaluation, opset_of
from narrownet.formats.onnx_graph.node import Typed, as_tensor
from narrownet.formats.onnx_graph.softmax import scores_of
from narrownet.formats.onnx_graph.spot_check import spot_check
from narrownet.formats.onnx_graph.trace import MAX_ELEMENTS, Symbolic, Trace
from narrownet.formats.onnx_graph.written_out import chain_of
from narrownet.formats.onnx_proto import CARRIED_KEY, NOTES_KEY, proto
from narrownet.model.errors import InputError, quoted, warn
from narrownet.model.graph import Graph
from narrownet.model.network import GraphNetwork, Network
from narrownet.model.signature import Signature, Tensor
from narrownet.passes.biases import with_folded_biases
from narrownet.passes.chain import layers_of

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
    as the output. `approximate` rounds irrational constants, which else become nodes.
    """
    try:
        model = proto.ModelProto.FromString(data)
    except DecodeError as error:
        raise InputError("not an ONNX model, or a damaged one; export it again", name) from error
    try:
        with np.errstate(all="ignore"):
            network, cautions = _network(model, folder, until, approximate)
    except InputError as error:
        raise InputError(str(error), name) from error
    for caution in cautions:
        warn(f"{name}: {caution}")
    if until:
        return network
    ours, signature = {entry.key: entry.value for entry in model.metadata_props}, network.signature
    try:
        notes = {**json.loads(ours.get(NOTES_KEY, "{}"))}
        counts = json.loads(ours.get(CARRIED_KEY, "0"))
        return unpaired(network, counts, ["relu"]).with_notes(notes, signature)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("narrownet's entries in the metadata are damaged", name) from error


def _network(
    model: proto.ModelProto, folder: Path | None, until: str | None, approximate: bool
) -> tuple[Network, list[str]]:
    weights = {tensor.name for tensor in model.graph.initializer}
    ends = [end for end in model.graph.input if end.name not in weights]
    if not ends or not model.graph.output:
        raise InputError("not an ONNX model with an input and an output; export it again")
    inputs = tuple(Tensor(end.name, _shape(end)) for end in ends)
    if sum(tensor.size for tensor in inputs) > MAX_ELEMENTS:
        raise InputError(f"the inputs have more than {MAX_ELEMENTS:,} elements")
    given, size = {}, 0
    for end, tensor in zip(ends, inputs, strict=True):
        ids = np.arange(size, size := size + tensor.size).reshape(tensor.shape)
        given[end.name] = Typed(Symbolic(ids), NAMES[end.type.tensor_type.elem_type])
    trace, opset = Trace(size), opset_of(model.opset_import, OPSETS[0])
    if opset > OPSETS[-1]:
        trace.caution(f"opset {opset} is read as opset {OPSETS[-1]}, the newest known")
    for end in ends:
        if any(axis.dim_value <= 0 for axis in end.type.tensor_type.shape.dim[1:]):
            trace.caution(f"the open axis of {quoted(end.name)} is read as a batch of one")
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    evaluation = Evaluation(trace, opset, folder, approximate, functions)
    names = [until] if until else [end.name for end in model.graph.output]
    results = evaluation.run(model.graph, given, names)
    values = [_output(trace, *pair) for pair in zip(names, results, strict=True)]
    outputs = np.concatenate([value.ids.ravel() for value in values])
    # The chain is made of the nodes as they were read, since stored proofs are about that one.
    lower = partial(layers_of, graph := trace.graph(outputs))
    if trace.convolutions:
        lower = partial(chain_of, Graph(size, tuple(trace.nodes), outputs), trace.convolutions)
    network = GraphNetwork(with_folded_biases(graph), lower)
    spot_check(model, evaluation, given, names, network.graph)
    ranked = (row for value in values if (row := scores_of(trace, value)) is not None)
    scores = next((with_folded_biases(trace.graph(ids)) for ids in ranked), None)
    tensors = tuple(map(Tensor, names, (value.shape for value in values)))
    signature = Signature(inputs, tensors, scores)
    return network.with_notes({}, signature), list(trace.cautions)


def _output(trace: Trace, name: str, result: Typed) -> Symbolic:
    tensor = as_tensor(trace, result.value)
    if not math.prod(tensor.shape):
        raise InputError(f"the output {quoted(name)} is empty; choose one with `convert --until`")
    if result.type == TEXT:
        trace.caution(f"the labels of {quoted(name)} are text, and are read as 0, 1, 2, ...")
    return trace.lifted(tensor)


def _shape(end: proto.ValueInfoProto) -> tuple[int, ...]:
    """An open axis is the batch, and has length 1."""
    tensor, place = end.type.tensor_type, f"input {quoted(end.name)}"
    if NAMES.get(tensor.elem_type) not in FLOATS:
        raise InputError("only tensors of floats are supported", place)
    lengths = [axis.dim_value for axis in tensor.shape.dim]
    open_axes = sum(length <= 0 for length in lengths)
    if not tensor.HasField("shape") or open_axes > 1 or len(lengths) > 32:
        raise InputError("the shape is open; export with every axis fixed but the batch", place)
    return tuple(max(length, 1) for length in lengths)
