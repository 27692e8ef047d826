"""Matrix products."""

import math

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, multiply
from narrownet.formats.onnx_graph.constants import exactly
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import moved
from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, Trace, require_size
from narrownet.model.errors import InputError

# Up to this many rows, a product is recorded row by row, which keeps its matrix dense.
_FEW_ROWS = 256

operators = Operators()


def matmul(trace: Trace, a: Tensor, b: Tensor, bias: Array | None = None) -> Tensor:
    """Return NumPy's matrix product. `bias`, one per column, needs a symbolic `a` and a matrix."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return exactly(trace, np.matmul, a, b)
    if a.shape[-1] != b.shape[-2:][0]:
        raise InputError(f"the shapes {[*a.shape]} and {[*b.shape]} cannot be multiplied")
    if isinstance(a, Symbolic) and isinstance(b, np.ndarray) and b.ndim == 2:
        if math.prod(a.shape[:-1]) > _FEW_ROWS:
            return trace.sparse(a.ids[..., None, :], b.T, 0.0 if bias is None else bias)
        require_size([*a.shape[:-1], b.shape[1]])
        rows = [trace.dense(row, b.T, bias) for row in a.ids.reshape(-1, len(b))]
        return Symbolic(np.concatenate(rows).reshape(*a.shape[:-1], -1))
    if (
        isinstance(a, np.ndarray)
        and isinstance(b, Symbolic)
        and a.ndim == 2
        and b.ids.size == a.shape[1]
    ):
        shape = (*b.shape[:-2], -1, *b.shape[-2:][1:])
        return Symbolic(trace.dense(b.ids.ravel(), a).reshape(shape))
    left = moved(a, lambda x: np.atleast_2d(x)[..., :, None, :])
    right = moved(b, lambda x: (x[:, None] if x.ndim == 1 else x).swapaxes(-1, -2)[..., None, :, :])
    if isinstance(left, np.ndarray):
        left, right = right, left
    if isinstance(right, Symbolic):
        left, right = multiply(trace, left, right), np.array(1.0)
    product = trace.sparse(trace.lifted(left).ids, right)
    return Symbolic(product.ids.squeeze((-2,) * (len(a.shape) == 1) + (-1,) * (len(b.shape) == 1)))


@operators("MatMul")
def _matmul(node: Node) -> Tensor:
    return matmul(node.trace, node.tensor(0), node.tensor(1))


@operators("Gemm")
def _gemm(node: Node) -> Tensor:
    a, b, trace = node.tensor(0), node.tensor(1), node.trace
    if len(a.shape) != 2:
        # MATLAB feeds Gemm a tensor of four axes, and means it flattened.
        a = moved(a, lambda x: x.reshape(len(x) if x.ndim > 2 else 1, -1))
    if len(b.shape) != 2:
        raise InputError("the second operand must be a matrix")
    a = moved(a, np.transpose) if node.get("transA", 0) else a
    b = moved(b, np.transpose) if node.get("transB", 0) else b
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    c = node.tensor(2) if node.has(2) else np.zeros(b.shape[1])
    usual = isinstance(a, Symbolic) and isinstance(b, np.ndarray) and alpha == beta == 1
    if usual and isinstance(c, np.ndarray) and c.shape == b.shape[1:]:
        return matmul(trace, a, b, c)
    product = multiply(trace, matmul(trace, a, b), np.array(alpha))
    return add(trace, product, multiply(trace, c, np.array(beta)))


@operators("LinearRegressor")
def _linear_regressor(node: Node) -> Tensor:
    if node.get("post_transform", "NONE") != "NONE":
        raise InputError("its post_transform is not supported")
    weights = np.reshape(node.get("coefficients"), (node.get("targets", 1), -1))
    product = matmul(node.trace, moved(node.tensor(), np.atleast_2d), weights.T)
    return add(node.trace, product, np.array(node.get("intercepts", 0.0)))


@operators("Einsum")
def _einsum(node: Node) -> Tensor:
    """Each operand is laid out along the result's axes, and then those that are summed."""
    given, arrow, kept = node.get("equation").replace(" ", "").partition("->")
    labels, tensors = given.split(","), node.tensors()
    letters = sorted(set(given) - {","})
    kept = kept if arrow else [letter for letter in letters if given.count(letter) == 1]
    if "." in given or len(tensors) > 2 or any(len(set(axes)) < len(axes) for axes in labels):
        raise InputError("only one or two operands are supported, without `...` or a diagonal")
    order = [*kept, *(letter for letter in letters if letter not in kept)]

    def laid_out(tensor: Tensor, axes: str) -> Tensor:
        padded = [*(letter for letter in order if letter not in axes), *axes]
        shape = (1,) * (len(order) - len(axes)) + tensor.shape
        return moved(tensor, lambda x: x.reshape(shape).transpose([*map(padded.index, order)]))

    a, b, *_ = *(laid_out(*pair) for pair in zip(tensors, labels, strict=True)), np.array(1.0)
    require_size(full := np.broadcast_shapes(a.shape, b.shape))
    outer = full[: len(kept)]
    row = moved(a, lambda x: np.broadcast_to(x, full).reshape(*outer, 1, -1))
    column = moved(b, lambda x: np.broadcast_to(x, full).reshape(*outer, -1, 1))
    return moved(matmul(node.trace, row, column), lambda x: x.reshape(outer))
