"""Writes ONNX that old tools read: Gemm and plain activations, in an old opset, reproducibly."""

import json
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrownet.formats.carry import carried_rows, paired
from narrownet.formats.files import PathLike, write_file
from narrownet.formats.onnx_proto import CARRIED_KEY, NOTES_KEY, VERSION_KEY, proto
from narrownet.formats.rounding import Rounding, rounded
from narrownet.model.activation import Activation
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import Layer, Network
from narrownet.model.operators import OPERATORS

# (opset, IR version). Gelu came in opset 20; spelling it with Erf would round √2.
_OLD, _WITH_GELU = (13, 7), (20, 9)
_OPERATORS = {
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "arctan": "Atan",
    "exp": "Exp",
    "softplus": "Softplus",
    "gelu": "Gelu",
    "sin": "Sin",
    "cos": "Cos",
    "tan": "Tan",
    "erf": "Erf",
    "reciprocal": "Reciprocal",
    "sqrt": "Sqrt",
    "log": "Log",
    "floor": "Floor",
    "round": "Round",
}


def write_onnx(network: Network, path: PathLike, precision: str = "float32") -> Rounding:
    """Write a network, and return the one that the file holds."""
    rounding = rounded(network, precision)
    write_file(path, onnx_bytes(rounding.network, precision))
    return rounding


def onnx_bytes(network: Network, precision: str = "float32") -> bytes:
    """Return the model of a network that `rounded` leaves as it is: X[1, n] to Y[1, m]."""
    gelu = any(layer.activation.name == "gelu" for layer in network.layers)
    opset, ir_version = _WITH_GELU if gelu else _OLD
    model = proto.ModelProto(ir_version=ir_version, producer_name="narrownet")
    model.opset_import.add(domain="", version=opset)
    model.metadata_props.add(key=VERSION_KEY, value="1")
    counts = carried_rows(network, ["relu"])
    for key, value in ((NOTES_KEY, dict(network.notes)), (CARRIED_KEY, counts)):
        if value:
            model.metadata_props.add(key=key, value=json.dumps(value))

    graph = model.graph
    graph.name = "narrownet"
    builder, name = _Builder(graph, precision), "X"
    layers = (paired(network, ["relu"]) if counts else network).layers
    for plain, run in groupby(layers, lambda a: a.activation.name == "relu" and not a.carry):
        if plain:
            name = builder.relu_layers(run, name)
        else:
            for layer in run:
                name = builder.layer(layer, name)
    graph.node[-1].output[0] = "Y"
    for ends, name, size in (
        (graph.input, "X", network.inputs),
        (graph.output, "Y", network.outputs),
    ):
        tensor = ends.add(name=name).type.tensor_type
        tensor.elem_type = _element_type(precision)
        for length in (1, size):
            tensor.shape.dim.add(dim_value=length)
    return model.SerializeToString(deterministic=True)


def _element_type(name: str) -> int:
    types = proto.TensorProto
    return {"float32": types.FLOAT, "float64": types.DOUBLE, "int64": types.INT64}[name]


@cache
def _opening(number: int, length: int) -> bytes:
    """Return what precedes a field of this number and length in protobuf's wire format."""
    digits = [length >> shift & 0x7F | 0x80 for shift in range(0, length.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *digits[:-1], digits[-1] & 0x7F])


class _Builder:
    def __init__(self, graph: proto.GraphProto, precision: str) -> None:
        self.graph = graph
        self.precision = precision

    def constant(self, values: float | list[int] | NDArray[Any], kind: str | None = None) -> str:
        kind = kind or self.precision
        array = np.asarray(values, np.dtype(kind).newbyteorder("<"))
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.add(
            name=name, dims=array.shape, data_type=_element_type(kind), raw_data=array.tobytes()
        )
        return name

    def node(self, operator: str, *inputs: str, **attributes: float) -> str:
        name = f"{operator.lower()}{len(self.graph.node)}"
        node = self.graph.node.add(op_type=operator, name=name, input=inputs, output=[name])
        for key, value in attributes.items():
            if isinstance(value, int):
                node.attribute.add(name=key, type=proto.AttributeProto.INT, i=value)
            else:
                node.attribute.add(name=key, type=proto.AttributeProto.FLOAT, f=value)
        return name

    def columns(self, name: str, start: int, end: int, step: int = 1) -> str:
        return self.node(
            "Slice", name, *(self.constant([n], "int64") for n in (start, end, 1, step))
        )

    def relu_layers(self, layers: Iterable[Layer], name: str) -> str:
        """Add what `layer` would, as bytes: a formula has over 100,000, of which few differ."""
        transposed = proto.AttributeProto(name="transB", type=proto.AttributeProto.INT, i=1)
        gemm = proto.NodeProto(op_type="Gemm", attribute=[transposed]).SerializeToString()
        relu = proto.NodeProto(op_type="Relu").SerializeToString()
        kind, dtype = _element_type(self.precision), np.dtype(self.precision).newbyteorder("<")
        constants, nodes, source = len(self.graph.initializer), len(self.graph.node), name.encode()
        tensors: dict[int, list[bytes]] = {}
        parts: list[bytes] = []
        for layer in layers:
            if id(layer) not in tensors:
                tensors[id(layer)] = [
                    proto.TensorProto(
                        dims=array.shape, data_type=kind, raw_data=array.astype(dtype).tobytes()
                    ).SerializeToString()
                    for array in layer.floats
                ]
            w, b = b"c%d" % constants, b"c%d" % (constants + 1)
            z, y = b"gemm%d" % nodes, b"relu%d" % (nodes + 1)
            weights, bias = tensors[id(layer)]
            # A tensor's name is its field 8. A node's inputs, output and name are 1, 2 and 3.
            weights += b"\x42%c%b" % (len(w), w)
            bias += b"\x42%c%b" % (len(b), b)
            first = b"\x0a%c%b\x0a%c%b\x0a%c%b" % (len(source), source, len(w), w, len(b), b)
            first += b"\x12%c%b\x1a%c%b%b" % (len(z), z, len(z), z, gemm)
            second = b"\x0a%c%b\x12%c%b\x1a%c%b%b" % (len(z), z, len(y), y, len(y), y, relu)
            # A graph's nodes are its field 1, and its tensors 5.
            parts += _opening(5, len(weights)), weights, _opening(5, len(bias)), bias
            parts += _opening(1, len(first)), first, _opening(1, len(second)), second
            constants, nodes, source = constants + 2, nodes + 2, y
        self.graph.MergeFromString(b"".join(parts))
        return source.decode()

    def layer(self, layer: Layer, name: str) -> str:
        z = self.node("Gemm", name, *map(self.constant, layer.floats), transB=1)
        arity, end = layer.activation.arity, layer.size - layer.carry
        if not layer.bends:
            return z
        if arity == 1 and not layer.carry:
            return self.activation(layer.activation, z)
        parts = [self.columns(z, first, end, arity) for first in range(arity)]
        bent = self.activation(layer.activation, *parts)
        if not layer.carry:
            return bent
        return self.node("Concat", bent, self.columns(z, end, layer.size), axis=1)

    def activation(self, activation: Activation, u: str, v: str = "") -> str:
        parameter = float(activation.parameter)
        match activation.name:
            case name if name in _OPERATORS:
                return self.node(_OPERATORS[name], u)
            case "leaky_relu":
                return self.node("LeakyRelu", u, alpha=parameter)
            case "elu":
                return self.node("Elu", u, alpha=parameter)
            case "swish":
                scaled = u if parameter == 1 else self.node("Mul", u, self.constant(parameter))
                return self.node("Mul", u, self.node("Sigmoid", scaled))
            case "gaussian":
                return self.node("Exp", self.node("Neg", self.node("Mul", u, u)))
            case "square" | "product":
                return self.node("Mul", u, v or u)
            case "power":
                return self.node("Pow", u, self.constant(parameter))
            case "normalize":
                total = self.node("Add", self.node("Mul", u, u), self.node("Relu", v))
                return self.node("Div", u, self.node("Sqrt", total))
            case "gate":
                zero = self.constant(0.0)
                return self.node("Where", self.node("Less", u, zero), zero, v)
        cause = f"ONNX has no operator for the activation {quoted(activation.name)}"
        raise InputError(f"{cause}; save as .json" if activation.name in OPERATORS else cause)
