"""Builds small ONNX models, and compares what narrownet reads with ONNX Runtime."""

import math

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from narrownet.formats.float_run import run_in_floats
from narrownet.formats.onnx_graph import machine_learning
from narrownet.formats.onnx_reader import parse_onnx

FUNCTIONS = {
    "identity": lambda u, _: u,
    "relu": lambda u, _: np.maximum(u, 0),
    "leaky_relu": lambda u, a: np.where(u < 0, a * u, u),
    "tanh": lambda u, _: np.tanh(u),
    "sigmoid": lambda u, _: 1 / (1 + np.exp(-u)),
    "arctan": lambda u, _: np.arctan(u),
    "gaussian": lambda u, _: np.exp(-u * u),
    "softplus": lambda u, _: np.logaddexp(0, u),
    "gelu": lambda u, _: u * (1 + np.array([math.erf(v / 2**0.5) for v in u])) / 2,
    "swish": lambda u, b: u / (1 + np.exp(-b * u)),
    "elu": lambda u, a: np.where(u < 0, a * np.expm1(u), u),
    "sin": lambda u, _: np.sin(u),
    "cos": lambda u, _: np.cos(u),
    "exp": lambda u, _: np.exp(u),
    "square": lambda u, _: u * u,
    "product": lambda u, _: u[::2] * u[1::2],
    "gate": lambda u, _: np.where(u[::2] >= 0, u[1::2], 0),
}


def in_floats(network, point):
    for layer in network.layers:
        z, end = layer.floats[0] @ point + layer.floats[1], layer.size - layer.carry
        bent = FUNCTIONS[layer.activation.name](z[:end], float(layer.activation.parameter))
        point = np.concatenate([bent, z[end:]])
    return point


def image(network, point):
    """By the graph, and also by the chain where that is small."""
    result = run_in_floats(network.graph, np.asarray(point, float)[None])[0]
    if network.graph.size < 3000 and {a.name for a in network.activations} <= set(FUNCTIONS):
        assert np.allclose(in_floats(network, point), result, equal_nan=True)
    return result


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def flat(output):
    """ZipMap gives a dictionary for each sample."""
    return np.ravel([*output[0].values()] if isinstance(output, list) else output).astype(float)


def assert_agrees(model, network=None, points=8, spread=2.0, tolerance=2e-5):
    """`model` is serialised. Return the network read from it."""
    network, runtime = network or parse_onnx(model), session(model)
    random = np.random.default_rng(0)
    for _ in range(points):
        feed = {}
        for end in runtime.get_inputs():
            shape = [n if isinstance(n, int) else 1 for n in end.shape]
            kind = np.float64 if "double" in end.type else np.float32
            feed[end.name] = random.uniform(-spread, spread, shape).astype(kind)
        expected = np.concatenate([flat(y) for y in runtime.run(None, feed)])
        got = image(network, np.concatenate([x.ravel() for x in feed.values()]))
        assert got.shape == expected.shape
        assert np.abs(got - expected).max() <= tolerance * max(1, np.abs(expected).max())
    return network


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def node(text, **attributes):
    """`y = Gemm x w b`; an underscore leaves an optional input out."""
    outputs, call = text.split("=")
    operator, *inputs = call.split()
    domain = "ai.onnx.ml" if operator in machine_learning.operators else ""
    inputs = [name.strip("_") for name in inputs]
    return helper.make_node(operator, inputs, outputs.split(), domain=domain, **attributes)


def graph(nodes, inputs, outputs=("y",), **constants):
    """Inputs and outputs are floats, unless named i (the trip) or c, c2 (conditions)."""
    types = {"i": TensorProto.INT64, "c": TensorProto.BOOL, "c2": TensorProto.BOOL}

    def end(name, shape=None):
        return helper.make_tensor_value_info(name, types.get(name, TensorProto.FLOAT), shape)

    arrays = {name: np.asarray(value) for name, value in constants.items()}
    return helper.make_graph(
        [node(item) if isinstance(item, str) else item for item in nodes],
        "g",
        [end(name, shape) for name, shape in inputs.items()],
        [end(name) for name in outputs],
        [
            numpy_helper.from_array(a.astype(np.float32) if a.dtype.kind == "f" else a, name)
            for name, a in arrays.items()
        ],
    )


def model(nodes, shape=(1, 3), opset=17, outputs=("y",), **constants):
    inputs = shape if isinstance(shape, dict) else {"x": shape}
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    body = graph(nodes, inputs, outputs, **constants)
    return helper.make_model(body, opset_imports=imports, ir_version=9).SerializeToString()
