"""Matrix products."""

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, multiply
from narrownet.formats.onnx_graph.constants import exactly
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import moved
from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, Trace, finite, require_size
from narrownet.model.errors import InputError

# Up to this many rows, a product has a node for each row, so that unused rows drop out.
_FEW_ROWS = 256

operators = Operators()


def matmul(trace: Trace, a: Tensor, b: Tensor, bias: Array | None = None) -> Tensor:
    """Return NumPy's matrix product. `bias`, one per column, needs a symbolic `a` and a matrix."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return exactly(trace, np.matmul, a, b)
    if a.shape[-1] != b.shape[-2:][0]:
        raise InputError(f"the shapes {[*a.shape]} and {[*b.shape]} cannot be multiplied")
    if isinstance(a, Symbolic) and isinstance(b, np.ndarray) and b.ndim == 2:
        require_size([*a.shape[:-1], b.shape[1]])
        rows, weights = a.ids.reshape(-1, len(b)), finite(b).T
        parts = [
            trace.dense(part, weights, bias)
            for part in (rows if len(rows) <= _FEW_ROWS else [rows])
        ]
        return Symbolic(np.concatenate(parts).reshape(*a.shape[:-1], -1))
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
    if len(a.shape) != 2 and node.scope.opset < 29:
        # MATLAB feeds Gemm a tensor of four axes, and means it flattened.
        a = moved(a, lambda x: x.reshape(len(x) if x.ndim > 2 else 1, -1))
    if len(b.shape) != 2:
        raise InputError("the second operand must be a matrix")
    if node.get("transA", 0) and len(a.shape) > 1:
        a = moved(a, lambda x: x.swapaxes(-1, -2))
    b = moved(b, np.transpose) if node.get("transB", 0) else b
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    c = node.tensor(2) if node.has(2) else np.zeros(b.shape[1])
    if not beta and isinstance(c, np.ndarray):
        c = np.zeros(c.shape)
    usual = isinstance(a, Symbolic) and isinstance(b, np.ndarray) and alpha == beta == 1
    if usual and isinstance(c, np.ndarray) and c.shape == b.shape[1:]:
        return matmul(trace, a, b, c)
    product = multiply(trace, matmul(trace, a, b), np.array(alpha))
    return add(trace, product, multiply(trace, c, np.array(beta)))


@operators("Einsum")
def _einsum(node: Node) -> Tensor:
    """Each operand is laid out along the result's axes, and then those that are summed."""
    given, arrow, kept = node.get("equation").replace(" ", "").partition("->")
    tensors = node.tensors()
    # The axes that `...` stands for are named by digits, counted from the last.
    labels = [
        term.replace("...", "0123456789"[: len(x.shape) - len(term) + 3][::-1])
        for term, x in zip(given.split(","), tensors, strict=True)
    ]
    letters = sorted(set("".join(labels)))
    if not arrow:
        kept = "..." + "".join(a for a in letters if a.isalpha() and given.count(a) == 1)
    kept = kept.replace("...", "".join(filter(str.isdigit, letters))[::-1])
    if len(tensors) > 2 or any(len(set(axes)) < len(axes) for axes in labels):
        raise InputError("only one or two operands are supported, without a diagonal")
    order = [*kept, *(letter for letter in letters if letter not in kept)]

    def laid_out(tensor: Tensor, axes: str) -> Tensor:
        padded = [*(letter for letter in order if letter not in axes), *axes]
        shape = (1,) * (len(order) - len(axes)) + tensor.shape
        return moved(tensor, lambda x: x.reshape(shape).transpose([*map(padded.index, order)]))

    a, b, *_ = *(laid_out(*pair) for pair in zip(tensors, labels, strict=True)), np.array(1)
    require_size(full := np.broadcast_shapes(a.shape, b.shape))
    outer = full[: len(kept)]
    row = moved(a, lambda x: np.broadcast_to(x, full).reshape(*outer, 1, -1))
    column = moved(b, lambda x: np.broadcast_to(x, full).reshape(*outer, -1, 1))
    return moved(matmul(node.trace, row, column), lambda x: x.reshape(outer))
