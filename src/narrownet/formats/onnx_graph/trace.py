"""Symbolic tensors, and the record of the arithmetic done on them.

Every scalar that depends on the input has a number, and a symbolic tensor is an array of those.
So reshaping, slicing and joining are NumPy's own, and only arithmetic adds a step to the trace.
"""

import bisect
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from narrownet.formats.onnx_graph.written_out import Convolution
from narrownet.model.activation import Activation
from narrownet.model.errors import InputError
from narrownet.model.graph import Apply, Builder, Dense, Ids, Node, Sparse
from narrownet.model.numbers import Rational

# Weights that the file holds, and that its nodes hold; multiplications by them in one run.
MAX_WEIGHTS = 2**26
MAX_PRODUCTS = 2**30
# A short file can ask for much, so less may be computed: in one tensor, and in all.
MAX_ELEMENTS = 2**22
MAX_COMPUTED = 2**25
MAX_SCALARS = 2**23
# Operations on rationals, which floats could not do without rounding.
MAX_FOLDED = 2**20
# In a longer row one element hardly bears on the sum, so forms without pairs bound about as well.
MAX_PAIRED = 128

# Integers, booleans, float64, or rationals (as objects) where floats would round.
Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Symbolic:
    """A tensor that depends on the input."""

    ids: Ids

    @property
    def shape(self) -> tuple[int, ...]:
        """As for a constant."""
        return self.ids.shape


Tensor: TypeAlias = Array | Symbolic


def require_size(shape: tuple[int, ...] | list[int], limit: int = MAX_ELEMENTS) -> None:
    """Refuse a tensor that is too large, before it is made."""
    size = 1
    for length in shape:
        size *= max(abs(int(length)), 1)
        if size > limit:
            raise InputError(f"a tensor has more than {limit:,} elements")


def _require_folding(work: int) -> None:
    if work > MAX_FOLDED:
        raise InputError(
            f"folding constants exactly takes over {MAX_FOLDED:,} operations; "
            "export with the constants folded"
        )


def finite(array: Array) -> Array:
    """Return a constant as weights: float64 or rationals, with no NaN or infinity."""
    if array.dtype == object:
        return array
    if array.dtype.kind != "f":
        small = ((array > -(2**53)) & (array < 2**53)).all() if array.dtype != bool else True
        return array.astype(np.float64) if small else narrowed(rationals(array))
    if not np.isfinite(array).all():
        raise InputError("a weight is NaN or infinite")
    return array


def rationals(array: Array) -> Array:
    """Return a constant with rational entries, on which NumPy's arithmetic is exact."""
    _require_folding(array.size)
    values = (finite(array) if array.dtype.kind == "f" else array).ravel().tolist()
    return np.fromiter(map(Rational, values), object, array.size).reshape(array.shape)


def narrowed(array: Array | Rational) -> Array:
    """Return rationals as float64 if that rounds none of them."""
    exact = np.asarray(array, object)
    try:
        floats = exact.astype(np.float64)
    except OverflowError:
        return exact
    return floats if floats.ravel().tolist() == exact.ravel().tolist() else exact


def pairs_fit(x: Symbolic) -> bool:
    """Whether each element may be set against every other of its row."""
    return x.shape[-1] <= MAX_PAIRED and 2 * x.ids.size * x.shape[-1] <= MAX_ELEMENTS


def others(ids: Ids) -> Ids:
    """Return for each element the others of its row, along a new last axis."""
    count = ids.shape[-1]
    require_size([*ids.shape, count - 1])
    columns = np.arange(count - 1)
    return ids[..., columns + (columns >= np.arange(count)[:, None])]


def _spread(array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape == shape else np.full(shape, array, array.dtype)


class Trace(Builder):
    """The nodes so far. The first `inputs` scalars are the network's input."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        self.weights = self.products = self.computed = self.folded = 0
        self.cautions: dict[str, None] = {}
        # The node of the file that is being read.
        self.place = ""
        # For a result of ArgMax: the scalars of which the one at that index is 1, and the rest 0.
        self.indices: dict[int, Ids] = {}
        # For the rows of a softmax, by their length and their scalars: the scores.
        self.scores: dict[tuple[int, bytes], Ids] = {}
        # For a choice of the largest in one row, by its first flag: each flag's score.
        self.contests: dict[int, dict[int, int]] = {}
        # The convolutions that a chain has room for, and their weights once written out.
        self.convolutions: list[Convolution] = []
        self.written = 0
        # Dividing integers by 0, or the least one by −1, may end a runtime's whole process.
        self.may_trap = False

    def caution(self, message: str) -> None:
        """Keep a warning until the model has been read."""
        self.cautions[message] = None

    def compute(self, elements: int) -> None:
        """Count the elements of a new array."""
        self.computed += elements
        if self.computed > MAX_COMPUTED:
            raise InputError(f"the graph computes more than {MAX_COMPUTED:,} elements")

    def fold(self, work: int) -> None:
        """Count operations on rationals, before they are done."""
        self.folded += work
        _require_folding(self.folded)

    def add(self, node: Node) -> Ids:
        """Add a node, within the limits."""
        if isinstance(node, Dense):
            self.weights += node.weights.size
            self.products += node.weights.size * len(node.sources)
        if not isinstance(node, Dense) or len(node.sources) > 1:
            self.compute(node.sources.size)
        if self.size + node.size > MAX_SCALARS or self.weights > MAX_WEIGHTS:
            cause = f"the graph has over {MAX_SCALARS:,} neurons or {MAX_WEIGHTS:,} weights"
            raise InputError(cause)
        if self.products > MAX_PRODUCTS:
            raise InputError(f"one run takes over {MAX_PRODUCTS:,} multiplications")
        return super().add(node)

    def dense(self, sources: Ids, weights: Array, bias: Array | None = None) -> Ids:
        """Record weights · sources + bias for one vector, or for each row of `sources`."""
        bias = np.zeros(len(weights)) if bias is None else finite(bias)
        return self.add(Dense(self.size, np.atleast_2d(sources), finite(weights), bias))

    def sparse(self, sources: Ids, weights: Array | float, bias: Array | float = 0.0) -> Symbolic:
        """Record the sum of weights · sources along the last axis, plus bias; all broadcast."""
        weights, bias = finite(np.asarray(weights)), finite(np.asarray(bias))
        shape = np.broadcast_shapes(sources.shape[:-1], weights.shape[:-1], bias.shape)
        require_size(full := (*shape, sources.shape[-1]))
        flat = _spread(bias, shape).ravel()
        ids, factors = (_spread(a, full).reshape(len(flat), full[-1]) for a in (sources, weights))
        return Symbolic(self.add(Sparse(self.size, ids, factors, flat)).reshape(shape))

    def scaled(self, x: Symbolic, scale: Array | float, shift: Array | float = 0.0) -> Symbolic:
        """Record scale · x + shift."""
        scale, shift = np.asarray(scale), np.asarray(shift)
        trivial = not shift.any() and (scale == 1).all()
        if trivial and np.broadcast_shapes(x.shape, scale.shape, shift.shape) == x.shape:
            return x
        return self.sparse(x.ids[..., None], scale[..., None], shift)

    def stacked(self, *tensors: Tensor) -> Ids:
        """Return the scalars of the broadcast tensors, side by side along a new last axis."""
        require_size((*np.broadcast_shapes(*(tensor.shape for tensor in tensors)), len(tensors)))
        return np.stack(np.broadcast_arrays(*(self.lifted(tensor).ids for tensor in tensors)), -1)

    def applied(self, operator: Activation | str, *arguments: Tensor) -> Symbolic:
        """Record an operator of the table, element by element."""
        activation = Activation(operator) if isinstance(operator, str) else operator
        if activation.undefined:
            activation = replace(activation, place=self.place)
        ids = (
            self.stacked(*arguments) if arguments[1:] else self.lifted(arguments[0]).ids[..., None]
        )
        step = Apply(self.size, ids.reshape(-1, len(arguments)), activation)
        return Symbolic(self.add(step).reshape(ids.shape[:-1]))

    def lifted(self, tensor: Tensor) -> Symbolic:
        """Return a tensor as scalars of the trace, even if it is constant."""
        if isinstance(tensor, Symbolic):
            return tensor
        return self.sparse(np.zeros((*tensor.shape, 0), np.int64), 0.0, tensor)

    def one_hot(self, indices: Symbolic) -> Ids:
        """Return, along a new last axis, scalars that are 1 at each index and 0 elsewhere."""
        self.fold(indices.ids.size)
        rows = [self.indices.get(scalar) for scalar in indices.ids.ravel().tolist()]
        found = [row for row in rows if row is not None]
        if len(found) < len(rows):
            raise InputError("an index that depends on the input must come from ArgMax or ArgMin")
        require_size([len(found), len(found[0])])
        return np.reshape(found, (*indices.shape, -1))

    def origin(self, x: Symbolic) -> tuple[Node, Ids] | None:
        """Return the one step that defines all of `x`, if there is one, and the rows of it."""
        if not x.ids.size or x.ids.min() < self.inputs:
            return None
        after = bisect.bisect_right(self.nodes, x.ids.min(), key=lambda step: step.first)
        step = self.nodes[after - 1]
        return (step, x.ids - step.first) if x.ids.max() < step.first + step.size else None
