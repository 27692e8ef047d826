"""Networks with exact weights, seen as a chain of layers or as a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from narrownet.model.activation import IDENTITY, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.numbers import Number, Point, Rational, nearest_float, rational
from narrownet.model.signature import Signature

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from narrownet.model.graph import Builder, Graph, Ids

Floats: TypeAlias = "NDArray[np.float64]"

# With no more than these, a call of NumPy costs more than it saves.
_FEW_WEIGHTS = 64
MAX_LAYERS = 2_000_000


class Layer:
    """An affine map, one row per pre-activation, and then one activation.

    The last `carry` rows skip the activation: that is how a residual connection or a plant's state
    passes a layer. An activation of two arguments reads the other rows in adjacent pairs.
    """

    def __init__(
        self, rows: Sequence[Affine], inputs: int, activation: Activation = RELU, carry: int = 0
    ) -> None:
        self.rows = tuple(rows)
        self._shape(len(rows), inputs, activation, carry)

    def _shape(self, size: int, inputs: int, activation: Activation, carry: int) -> None:
        self.size = size
        self.inputs = inputs
        self.activation = activation
        self.carry = size if activation == IDENTITY else carry
        self.bends, odd = divmod(size - self.carry, activation.arity)
        self.outputs = self.bends + self.carry
        if odd or not 0 <= self.carry <= size:
            raise InputError(f"{size} rows with {carry} carried do not fit {activation.name}")

    @staticmethod
    def dense(
        weights: Sequence[Sequence[Number]],
        bias: Sequence[Number],
        activation: Activation | str = RELU,
    ) -> Layer:
        """Return the layer with one row of `weights` and one entry of `bias` per neuron."""
        if len(weights) == 0 or len(weights) != len(bias) or len({len(r) for r in weights}) != 1:
            raise InputError("a layer needs rows of one length, and one bias per row")
        rows = [
            Affine.of(enumerate(map(rational, row)), rational(constant))
            for row, constant in zip(weights, bias, strict=True)
        ]
        if isinstance(activation, str):
            activation = Activation.named(activation)
        return Layer(rows, len(weights[0]), activation)

    @cached_property
    def floats(self) -> tuple[Floats, Floats]:
        """The weight matrix and the bias, each entry rounded to the nearest float64."""
        import numpy as np

        weights = np.zeros((self.size, self.inputs))
        for i, row in enumerate(self.rows):
            for j, weight in row.terms:
                weights[i, j] = nearest_float(weight)
        return weights, np.array([nearest_float(row.constant) for row in self.rows])

    @cached_property
    def floats_are_exact(self) -> bool:
        """Whether `floats` rounds nothing."""
        values = {row.constant for row in self.rows} | {a for r in self.rows for _, a in r.terms}
        return all(nearest_float(value) == value for value in values)

    def __call__(self, point: Sequence[Rational]) -> Point:
        z = self._affine(point)
        arity = self.activation.arity
        bent = [self.activation(*z[arity * i : arity * (i + 1)]) for i in range(self.bends)]
        return (*bent, *z[self.size - self.carry :])

    def _affine(self, point: Sequence[Rational]) -> list[Rational]:
        return [row(point) for row in self.rows]

    def build(self, builder: Builder, values: Ids) -> Ids:
        """Add the layer to a graph, and return its outputs."""
        import numpy as np

        z, bent = self._build_rows(builder, values), self.size - self.carry
        if not bent:
            return z
        results = builder.apply(self.activation, *z[:bent].reshape(self.bends, -1).T)
        return np.concatenate([results, z[bent:]])

    def _build_rows(self, builder: Builder, values: Ids) -> Ids:
        return builder.forms(self.rows, values)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return self.inputs, self.activation, self.carry, self.rows

    @cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.carry, self.rows))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Layer) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"<Layer {self.inputs} -> {self.outputs}, {self.activation.name}>"


class FloatLayer(Layer):
    """A layer whose weights are finite floats. Its rational rows are made only when asked for."""

    def __init__(
        self, weights: Floats, bias: Floats, activation: Activation = RELU, carry: int = 0
    ) -> None:
        self.floats = weights.astype("float64", order="C"), bias.astype("float64")
        self.floats_are_exact = True
        self._shape(weights.shape[0], weights.shape[1], activation, carry)

    @cached_property
    def rows(self) -> tuple[Affine, ...]:  # type: ignore[override]
        """The exact value of every weight."""
        rows = []
        for row, constant in zip(self.floats[0], self.floats[1].tolist(), strict=True):
            used = row.nonzero()[0]
            terms = zip(used.tolist(), map(Rational, row[used].tolist()), strict=True)
            rows.append(Affine(tuple(terms), Rational(constant)))
        return tuple(rows)

    def _affine(self, point: Sequence[Rational]) -> list[Rational]:
        """One point is run on integers, far faster than `rows` could be made."""
        if "rows" in vars(self):
            return super()._affine(point)
        if self.size * self.inputs <= _FEW_WEIGHTS:
            return [
                sum([Rational(w) * x for w, x in zip(row, point, strict=True) if w], Rational(bias))
                for row, bias in zip(*(part.tolist() for part in self.floats), strict=True)
            ]
        import numpy as np

        from narrownet.model.evaluation import exact_affine
        from narrownet.model.graph import Dense

        node = Dense(self.inputs, np.arange(self.inputs)[None], *self.floats)
        return exact_affine(node, np.fromiter(point, object, len(point)))

    def _build_rows(self, builder: Builder, values: Ids) -> Ids:
        from narrownet.model.graph import Dense

        return builder.add(Dense(builder.size, values[None], *self.floats))


@dataclass(frozen=True, repr=False, eq=False)
class Network:
    """Layers applied in order. A network with as many outputs as inputs is a block.

    `notes` holds JSON values for people and decoders, such as how to read a point as a tape.
    `signature` has the tensors that its file declared. Engines are given networks without either.
    """

    layers: tuple[Layer, ...]
    notes: Mapping[str, Any] = field(default_factory=dict, compare=False)
    signature: Signature | None = field(default=None, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        if not self.layers:
            raise InputError("a network needs at least one layer")
        for i, (before, layer) in enumerate(zip(self.layers, self.layers[1:], strict=False), 1):
            if before.outputs != layer.inputs:
                cause = f"reads {layer.inputs} values, but the layer before gives {before.outputs}"
                raise InputError(cause, f"layers[{i}]")

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Network) and self.layers == other.layers)

    def __hash__(self) -> int:
        return hash(self.layers)

    @cached_property
    def graph(self) -> Graph:
        """The same function as a graph."""
        import numpy as np

        from narrownet.model.graph import Builder

        builder, values = Builder(self.inputs), np.arange(self.inputs)
        for layer in self.layers:
            values = layer.build(builder, values)
        return builder.whole_graph(values)

    @cached_property
    def activations(self) -> frozenset[Activation]:
        """The operators that it applies."""
        return frozenset(layer.activation for layer in self.layers)

    def with_notes(self, notes: Mapping[str, Any], signature: Signature | None = None) -> Network:
        """Return the same network with other notes, and another signature."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), notes=notes, signature=signature)
        return other

    @property
    def inputs(self) -> int:
        """The length of a point that goes in."""
        return self.layers[0].inputs

    @property
    def outputs(self) -> int:
        """The length of a point that comes out."""
        return self.layers[-1].outputs

    @property
    def depth(self) -> int:
        """The number of hidden layers: all but a last one that is affine."""
        return len(self.layers) - (self.layers[-1].bends == 0)

    @property
    def width(self) -> int:
        """The most neurons in a hidden layer."""
        return max((layer.outputs for layer in self.layers[: self.depth]), default=0)

    @property
    def piecewise_linear(self) -> bool:
        """Whether exact enumeration can decide queries about it."""
        return all(activation.piecewise_linear for activation in self.activations)

    @property
    def exact(self) -> bool:
        """Whether it takes rationals to rationals, so that it can be called."""
        return all(activation.exact for activation in self.activations)

    @property
    def total(self) -> bool:
        """Whether it has a value at every point, as it need not if it divides or takes a root."""
        return not any(activation.undefined for activation in self.activations)

    def __call__(self, point: Sequence[Number]) -> Point:
        """Return the exact image of one point."""
        if len(point) != self.inputs:
            raise InputError(f"the point has {len(point)} coordinates, not {self.inputs}")
        return self._image(tuple(map(rational, point)))

    def _image(self, values: Point) -> Point:
        for layer in self.layers:
            values = layer(values)
        return values

    def require_block(self) -> None:
        """Raise `InputError` unless the network can be applied to its own output."""
        if self.inputs != self.outputs:
            raise InputError(
                f"a network with {self.inputs} inputs and {self.outputs} outputs cannot be "
                "iterated; use one step, or close the loop in a system file"
            )

    def unroll(self, steps: int) -> Network:
        """Return `steps` copies in a row, each affine output layer folded into the next copy."""
        if steps == 1:
            return self
        self.require_block()
        if steps < 1 or steps * len(self.layers) > MAX_LAYERS:
            raise InputError(f"unroll from 1 to {MAX_LAYERS // len(self.layers):,} copies")
        first, last = self.layers[0], self.layers[-1]
        if last.bends or len(self.layers) == 1:
            return Network(self.layers * steps, self.notes)
        rows = [row.substitute(last.rows) for row in first.rows]
        seam = Layer(rows, last.inputs, first.activation, first.carry)
        middle = self.layers[1:-1]
        return Network((first, *(*middle, seam) * (steps - 1), *middle, last), self.notes)

    def __repr__(self) -> str:
        return f"<Network {self.inputs} -> {self.outputs}, width {self.width}, depth {self.depth}>"


class GraphNetwork(Network):
    """A network that was read as a graph. Its chain may be far larger, so `lower` makes it late."""

    def __init__(
        self,
        graph: Graph,
        lower: Callable[[], Sequence[Layer]],
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        self._lower = lower
        vars(self).update(graph=graph, activations=graph.activations, notes=notes or {})

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The chain, in which each layer carries the values that later ones need."""
        return tuple(self._lower())

    @property
    def inputs(self) -> int:
        """The length of a point that goes in."""
        return self.graph.inputs

    @property
    def outputs(self) -> int:
        """The length of a point that comes out."""
        return len(self.graph.outputs)

    def _image(self, values: Point) -> Point:
        from narrownet.model.evaluation import exact_image

        # Rows are quicker on a narrow chain that has been made anyway. A chain may skip a divisor.
        chained = "layers" in vars(self) and self.total and self.width <= 16
        return super()._image(values) if chained else exact_image(self.graph, values)
