"""The operators of the domain ai.onnx.ml that scikit-learn's networks and linear models need."""

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, multiply
from narrownet.formats.onnx_graph.choices import above
from narrownet.formats.onnx_graph.element_types import TEXT
from narrownet.formats.onnx_graph.indexing import gathered
from narrownet.formats.onnx_graph.matrices import matmul
from narrownet.formats.onnx_graph.node import Node, Operators, Typed, as_tensor
from narrownet.formats.onnx_graph.normalisation import unit_rows
from narrownet.formats.onnx_graph.shapes import moved
from narrownet.formats.onnx_graph.softmax import arg_max, softmax
from narrownet.formats.onnx_graph.trace import Tensor
from narrownet.model.errors import InputError, quoted

operators = Operators()


@operators("Scaler")
def _scaler(node: Node) -> Typed:
    centred = add(node.trace, node.tensor(), np.array(node.get("offset", 0.0)), -1)
    return Typed(multiply(node.trace, centred, np.array(node.get("scale", 1.0))), "float32")


@operators("Normalizer")
def _normalizer(node: Node) -> Typed:
    p = {"L1": 1, "L2": 2}.get(node.get("norm", "MAX"), 0)
    return Typed(unit_rows(node, node.tensor(), p), "float32")


@operators("Binarizer")
def _binarizer(node: Node) -> Tensor:
    threshold = np.array(node.get("threshold", 0.0))
    return as_tensor(node.trace, above(node.trace, node.rounded(), threshold))


@operators("ArrayFeatureExtractor")
def _features(node: Node) -> Tensor:
    indices = moved(node.tensor(1), np.ravel)
    return moved(gathered(node.trace, node.tensor(), indices, -1), np.atleast_2d)


@operators("ZipMap")
def _labelled(node: Node) -> Tensor:
    """The scores stay in the order of their labels."""
    return node.tensor()


def _scores(node: Node, count: int) -> Tensor:
    weights = np.reshape(node.get("coefficients"), (count, -1))
    product = matmul(node.trace, moved(node.tensor(), np.atleast_2d), weights.T)
    return add(node.trace, product, np.array(node.get("intercepts", 0.0)))


@operators("LinearRegressor")
def _linear_regressor(node: Node) -> Typed:
    if node.get("post_transform", "NONE") != "NONE":
        raise InputError("its post_transform is not supported")
    return Typed(_scores(node, node.get("targets", 1)), "float32")


@operators("LinearClassifier")
def _linear_classifier(node: Node) -> list[Typed]:
    trace, texts = node.trace, node.get("classlabels_strings", [])
    labels = np.arange(len(texts)) if texts else np.array(node.get("classlabels_ints"))
    if len(node.get("intercepts")) != len(labels) or len(labels) < 2:
        raise InputError("it must have a score for each class, and two classes at least")
    scores = _scores(node, len(labels))
    label = Typed(gathered(trace, labels, arg_max(trace, scores), 0), TEXT if texts else "int64")
    transform = node.get("post_transform", "NONE")
    if transform == "SOFTMAX":
        scores = softmax(trace, scores)
    elif transform == "LOGISTIC":
        scores = trace.applied("sigmoid", scores)
    elif transform != "NONE":
        raise InputError(f"the post_transform {quoted(transform)} is not supported")
    return [label, Typed(scores, "float32")]
