"""Compares a reading with ONNX Runtime on a few points, unless the model is plain layers.

Outputs that differ prove nothing, as rounding can grow without bound or tip a comparison. So each
node is then read alone, on the very inputs that the runtime gave it. It is at fault only if it
differs on several points, in results that stay put when noise far above rounding is added to every
operation (as in Vignes's CESTAC method).
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from narrownet.formats.float_run import run_in_floats
from narrownet.formats.onnx_graph.element_types import FLOATS, TEXT
from narrownet.formats.onnx_graph.evaluation import Evaluation, needed, place_of, reads
from narrownet.formats.onnx_graph.node import Typed, as_tensor
from narrownet.formats.onnx_graph.trace import Array, Symbolic, Trace
from narrownet.formats.onnx_proto import proto
from narrownet.formats.onnx_runtime import runtime_session
from narrownet.model.errors import InputError
from narrownet.model.graph import Graph

_LAYERS = {"Gemm", "MatMul", "Conv", "ConvTranspose", "BatchNormalization", "Add", "Sub", "Mul"}
_LAYERS |= {"Div", "Relu", "LeakyRelu", "Tanh", "Sigmoid", "Elu", "Softplus"}
_LAYERS |= {"Flatten", "Reshape", "Dropout"}
# On some processors the runtime's sums of 8-bit products saturate.
_SATURATING = {"MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"}
_RANGES = ((-1, 1), (0, 1), (-3, 3), (1, 2))
# A larger graph is run on one point at a time, to save memory.
_MANY_VALUES = 2**20
_RELATIVE, _ABSOLUTE = 1e-3, 1e-5
# Noise, in units of the last place; pairs of runs with opposite noise; a margin on their spread.
_NOISE, _PAIRS, _MARGIN = 32, 4, 16

Tensors: TypeAlias = Mapping[str, Array]


def spot_check(
    model: proto.ModelProto,
    evaluation: Evaluation,
    inputs: Mapping[str, Typed],
    outputs: Sequence[str],
    graph: Graph,
) -> None:
    """Raise `InputError` if the runtime computes something else than `graph`, which was read.

    A model that the runtime cannot run passes.
    """
    nodes, known = needed(model.graph, outputs), evaluation.values
    if evaluation.trace.may_trap or all(_is_layer(node, known) for _, node in nodes):
        return
    random = np.random.default_rng(0)
    types = {name: typed.type.removeprefix("b") for name, typed in inputs.items()}
    shapes = {
        name: as_tensor(evaluation.trace, typed.value).shape for name, typed in inputs.items()
    }
    feeds = [
        {name: np.asarray(random.uniform(*ends, shapes[name]), types[name]) for name in inputs}
        for ends in _RANGES
    ]
    runs = _runs(model, evaluation, nodes, outputs, feeds)
    if not runs or _agrees(graph, runs, [*inputs], outputs):
        return
    names = [name for _, node in nodes for name in node.output if isinstance(known[name], Typed)]
    runs = _runs(model, evaluation, nodes, [name for name in names if name], feeds)
    for index, node in nodes:
        if node.op_type not in _SATURATING and sum(_differs(evaluation, node, r) for r in runs) > 1:
            raise InputError(
                "ONNX Runtime computes something else here than the specification, as narrownet "
                "reads it; export this step with other operators or attributes",
                place_of(index, node),
            )


def _is_layer(node: proto.NodeProto, known: Mapping[str, Any]) -> bool:
    """Whether it is a common layer, with stored weights and with padding stated in numbers."""
    if node.op_type in ("Constant", "Identity"):
        return True
    if node.op_type not in _LAYERS or node.domain or known[node.output[0]].type not in FLOATS:
        return False
    if any(a.s.startswith(b"SAME") or a.name == "output_shape" for a in node.attribute):
        return False
    data = sum(not isinstance(known[name].value, np.ndarray) for name in node.input if name)
    return data == 1 or (data == 2 and node.op_type in ("Add", "Sub"))


def _runs(
    model: proto.ModelProto,
    evaluation: Evaluation,
    nodes: Sequence[tuple[int, proto.NodeProto]],
    outputs: Sequence[str],
    feeds: Sequence[Tensors],
) -> list[Tensors]:
    """Return the inputs and the outputs of each run that succeeds."""
    # The runtime is given only what was read, so the reader's limits hold for it too.
    part = proto.ModelProto(
        ir_version=min(max(model.ir_version, 4), 10),
        opset_import=model.opset_import,
        functions=model.functions,
    )
    used = {name for _, node in nodes for name in reads(node)} | {*outputs}
    part.graph.name = "part"
    part.graph.node.extend(node for _, node in nodes)
    part.graph.input.extend(end for end in model.graph.input if end.name in feeds[0])
    part.graph.initializer.extend(t for t in model.graph.initializer if t.name in used)
    part.graph.output.extend(proto.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
    for node in part.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(proto.NodeProto(op_type="Identity", input=node.input, output=node.output))
    runs: list[Tensors] = []
    with contextlib.suppress(Exception):
        session = runtime_session(part.SerializeToString(), evaluation.folder)
        names = [end.name for end in part.graph.output]
        for feed in feeds:
            with contextlib.suppress(Exception):
                runs.append({**feed, **dict(zip(names, session.run(names, feed), strict=True))})
    return runs


def _joined(run: Tensors, names: Sequence[str]) -> Array:
    """Text counts as NaN, which agrees with anything."""
    parts = (
        np.full(a.size, np.nan) if a.dtype == object else a.ravel()
        for a in map(run.__getitem__, names)
    )
    return np.concatenate([np.zeros(0), *parts])


def _tolerance(expected: Array) -> float:
    return _ABSOLUTE + _RELATIVE * float(abs(expected[np.isfinite(expected)]).max(initial=0))


def _agrees(
    graph: Graph, runs: Sequence[Tensors], inputs: Sequence[str], outputs: Sequence[str]
) -> bool:
    if len(runs) > 1 and graph.size > _MANY_VALUES:
        return all(_agrees(graph, [run], inputs, outputs) for run in runs)
    images = run_in_floats(graph, np.stack([_joined(run, inputs) for run in runs]))
    for image, run in zip(images, runs, strict=True):
        expected = _joined(run, outputs)
        if image.shape != expected.shape:
            return False
        tolerances = [np.full(run[name].size, _tolerance(_joined(run, [name]))) for name in outputs]
        if (abs(image - expected) > np.concatenate(tolerances)).any():
            return False
    return True


def _differs(whole: Evaluation, node: proto.NodeProto, run: Tensors) -> bool:
    """Whether one node, read alone on the runtime's inputs, gives other outputs than there."""
    known = whole.values
    outputs = [name for name in node.output if name in run and known[name].type != TEXT]
    if any(run[name].dtype.name != known[name].type for name in outputs):
        return True
    inputs = {name: known[name] for name in reads(node) if isinstance(known.get(name), Typed)}
    # Arithmetic on constants rounds too, so they are then data, to which noise can be added.
    folded = all(isinstance(typed.value, np.ndarray) for typed in inputs.values())
    given, data, size = {}, [np.zeros(0)], 0
    for name, typed in inputs.items():
        array = run.get(name, typed.value) if typed.type != TEXT else typed.value
        if not isinstance(array, np.ndarray) or (name in run and not np.isfinite(array).all()):
            return False
        if typed.type in FLOATS and (folded or not isinstance(typed.value, np.ndarray)):
            ids = np.arange(size, size := size + array.size).reshape(array.shape)
            given[name] = Typed(Symbolic(ids), typed.type)
            data.append(array.ravel())
        else:
            kind = float if typed.type in FLOATS else bool if typed.type == "bool" else np.int64
            given[name] = Typed(array.astype(kind), typed.type)
    trace = Trace(size)
    alone = Evaluation(trace, whole.opset, whole.folder, False, whole.functions, rounds=True)
    try:
        results = alone.run(proto.GraphProto(node=[node]), given, outputs)
        values = [trace.lifted(as_tensor(trace, result.value)) for result in results]
    except InputError:
        return False
    # A caution tells of a place where the reading leaves floats on purpose.
    if trace.cautions:
        return False
    # Even on float64, some of the runtime's operators work in float32.
    ulp = max(FLOATS["float32"], *(FLOATS.get(t.type, 0) for t in (*given.values(), *results)), 0)
    for name, value in zip(outputs, values, strict=True):
        if value.shape != run[name].shape and (value.ids.size or run[name].size):
            return True
        if _stably_differs(
            trace.graph(value.ids.ravel()), np.concatenate(data), run[name].ravel(), ulp
        ):
            return True
    return False


def _stably_differs(graph: Graph, point: Array, expected: Array, ulp: float) -> bool:
    image, tolerance = run_in_floats(graph, point[None])[0], _tolerance(expected.astype(float))
    gap = np.where(np.isfinite(expected), abs(image - expected), 0)
    if not (gap > tolerance).any():
        return False
    random = np.random.default_rng(0)

    def disturbed(results: Array, sizes: Array) -> Array:
        noise = _NOISE * ulp * random.standard_normal((_PAIRS, results.shape[1]))
        return np.asarray(results + sizes * np.concatenate([noise, -noise]))

    noisy = run_in_floats(graph, np.tile(point, (2 * _PAIRS, 1)), disturbed)
    # A run in float32 shows where floats overflow or underflow.
    single = run_in_floats(graph, point[None].astype(np.float32))
    spread = abs(np.concatenate([noisy, single]) - image).max(0)
    return bool(((spread <= tolerance) & (gap > tolerance + _MARGIN * spread)).any())
