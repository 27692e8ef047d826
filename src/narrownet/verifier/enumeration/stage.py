"""One layer in integers, applied to whole pieces."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import chain
from math import gcd, lcm
from operator import mul
from typing import TypeAlias

from narrownet.model.budget import Budget
from narrownet.model.network import FloatLayer, Layer, Network
from narrownet.model.numbers import Rational
from narrownet.verifier.enumeration.piece import Halfspace, Piece, Vector

# Indices into a generator, whose entry 0 is the denominator, and their coefficients.
Row: TypeAlias = tuple[Vector, Vector]
Kernel: TypeAlias = Callable[[list[Vector]], list[Vector] | None]

# Writing a kernel costs about as much as this many slow visits, if the layer is this small.
_VISITS_BEFORE_KERNEL = 16
_MAX_KERNEL_TERMS = 2_000
_MAX_SHARED_ROWS = 16


def no_kernel(generators: list[Vector]) -> None:
    """Send every piece the slow way."""


class IntegerLayer:
    """A layer's weights, multiplied by their common denominator `scale` when first needed."""

    def __init__(self, layer: Layer) -> None:
        self.inputs, self.size, self.bends = layer.inputs, layer.size, layer.bends
        self.gate = layer.activation.name == "gate"
        self.slope = layer.activation.parameter
        # One column for each entry of a generator, so the biases come first.
        self._weights: list[list[tuple[int, Rational | float]]]
        if isinstance(layer, FloatLayer):
            weights, bias = layer.floats
            columns = (column.tolist() for column in (bias, *weights.T))
            self._weights = [[(i, w) for i, w in enumerate(column) if w] for column in columns]
        else:
            self._weights = [[] for _ in range(layer.inputs + 1)]
            for i, row in enumerate(layer.rows):
                for j, weight in ((-1, row.constant), *row.terms) if row.constant else row.terms:
                    self._weights[j + 1].append((i, weight))
        self.scale = lcm(*{w.as_integer_ratio()[1] for column in self._weights for _, w in column})
        self.terms = sum(map(len, self._weights))
        self._columns: dict[int, list[tuple[int, int]]] = {}

    def _column(self, index: int) -> list[tuple[int, int]]:
        if index not in self._columns:
            ratios = ((i, *weight.as_integer_ratio()) for i, weight in self._weights[index])
            self._columns[index] = [(i, int(p * (self.scale // q))) for i, p, q in ratios]
        return self._columns[index]

    @cached_property
    def rows(self) -> list[Row]:
        """Each row, led by its bias even if that is zero."""
        rows: list[dict[int, int]] = [{0: 0} for _ in range(self.size)]
        for j in range(self.inputs + 1):
            for i, weight in self._column(j):
                rows[i][j] = weight
        return [(tuple(row), tuple(row.values())) for row in rows]

    @cached_property
    def directions(self) -> list[tuple[Row, int]]:
        """For each row, the direction that parallel rows share, and this row's multiple of it."""
        result = []
        for indices, (_, *weights) in self.rows:
            multiple = gcd(*weights) * (-1 if weights and weights[0] < 0 else 1)
            result.append(((indices[1:], tuple([w // multiple for w in weights])), multiple))
        return result

    def preactivations(self, g: Vector) -> Vector:
        """Return the generator under the affine map, with its further coordinates carried along."""
        z = [0] * self.size
        # By columns, to skip the inputs that a ReLU or a gate has switched off.
        for j, value in enumerate(g[: self.inputs + 1]):
            if value:
                for i, weight in self._column(j):
                    z[i] += weight * value
        return (g[0] * self.scale, *z, *[o * self.scale for o in g[self.inputs + 1 :]])


def integer_layers(network: Network, budget: Budget) -> list[IntegerLayer]:
    """Return the layers in integers. Equal layers become one object, so their work is shared."""
    made: dict[Hashable, IntegerLayer] = {}
    result = []
    for layer in network.layers:
        budget.check()
        # Hashing rationals costs more than a wide layer could save by it.
        key: Hashable = layer if layer.size <= _MAX_SHARED_ROWS else id(layer)
        if isinstance(layer, FloatLayer):
            key = (layer.activation, layer.carry, *(part.tobytes() for part in layer.floats))
        result.append(made.get(key) or made.setdefault(key, IntegerLayer(layer)))
    return result


class Stage:
    """A layer, behind the halfspaces outside which nothing matters."""

    def __init__(self, layer: IntegerLayer, preimage: Sequence[Halfspace]) -> None:
        self.layer, self.preimage = layer, preimage
        self._kernels: dict[int, Kernel] = {}
        self._visits = 0

    def enter(self, piece: Piece, budget: Budget) -> Piece | None:
        """Return the preactivations of the part of `piece` that matters."""
        kept = piece.within(self.preimage, budget)
        return kept and kept.moved([self.layer.preactivations(g) for g in kept.generators])

    def split(
        self, piece: Piece, first: int, budget: Budget
    ) -> tuple[Piece, list[tuple[Piece, int]]]:
        """Cut preactivations by the neurons from `first` on, until the layer is affine on them.

        Return the image of that part, and each part cut off, with the neuron to go on from.
        """
        gate, others = self.layer.gate, []
        columns = list(zip(*piece.generators, strict=True))
        for i in range(first, self.layer.bends):
            values = columns[2 * i + 1 if gate else i + 1]
            # A gate jumps, so its boundary belongs to the open side alone. A bend is continuous.
            if min(values) < 0 < max(values) + gate:
                budget.check()
                below = piece.cut(values, gate, budget)
                above = piece.cut([-v for v in values], False, budget)
                if below and above:
                    others.append((below, i + 1))
                piece = above or below or piece
                columns = list(zip(*piece.generators, strict=True))
        if gate:
            return _gated(piece, self.layer.bends), others
        return piece.moved([self._bent(z) for z in piece.generators]), others

    def uncut(self, generators: list[Vector], carried: int) -> list[Vector] | None:
        """Return the image of a polytope's vertices, or None if it may need cutting."""
        if kernel := self._kernels.get(carried) or self.kernel(carried):
            return kernel(generators)
        outside = (sum(map(mul, h.form, g)) + h.strict for h in self.preimage for g in generators)
        if self.layer.gate or max(outside, default=0) > 0:
            return None
        z = list(map(self.layer.preactivations, generators))
        neurons = list(zip(*z, strict=True))[1 : self.layer.bends + 1]
        return None if any(min(n) < 0 < max(n) for n in neurons) else list(map(self._bent, z))

    def _bent(self, z: Vector) -> Vector:
        end, slope = self.layer.bends + 1, self.layer.slope
        if not slope:
            return (z[0], *[v if v > 0 else 0 for v in z[1:end]], *z[end:])
        p, q = int(slope.numerator), int(slope.denominator)
        return tuple([v * (p if v < 0 and i < end else q) for i, v in enumerate(z)])

    def kernel(self, carried: int) -> Kernel | None:
        """Count a slow visit, and return a kernel once there have been enough to pay for one."""
        self._visits += 1
        small = not self.layer.gate and self.layer.terms <= _MAX_KERNEL_TERMS
        if small and self._visits >= _VISITS_BEFORE_KERNEL and carried not in self._kernels:
            self._kernels[carried] = self.written(1 + self.layer.inputs + carried)
        return self._kernels.get(carried)

    def written(self, length: int) -> Kernel:
        """Write straight-line Python for the layer, which is several times faster than loops.

        It maps generators of `length` entries, or returns None if the piece needs cutting. Nothing
        but our own integers goes into the source.
        """
        layer = self.layer
        p, q = int(layer.slope.numerator), int(layer.slope.denominator)
        body = [
            f"if {_sum(range(len(form)), form)} {'>=' if strict else '>'} 0: return None"
            for form, strict in self.preimage
        ]
        for i, row in enumerate(layer.rows):
            body.append(f"z{i} = {_sum(*row)}")
            if i < layer.bends:
                body.append(f"if z{i} < 0: below |= {1 << i}; z{i} = {_times(p, f'z{i}')}")
                body.append(f"elif z{i}: above |= {1 << i}; z{i} = {_times(q, f'z{i}')}")
        entries = chain(
            [_times(layer.scale * q, "v0")],
            (_times(1 if i < layer.bends else q, f"z{i}") for i in range(len(layer.rows))),
            (_times(layer.scale * q, f"v{j}") for j in range(layer.inputs + 1, length)),
        )
        lines = [
            "def kernel(generators):",
            "  images = []; below = above = 0",
            f"  for {''.join(f'v{j}, ' for j in range(length))}in generators:",
            *(f"    {line}" for line in body),
            f"    images.append(({', '.join(entries)},))",
            "  return None if below & above else images",
        ]
        names: dict[str, Kernel] = {}
        exec("\n".join(lines), names)
        return names["kernel"]


def _times(factor: int, name: str) -> str:
    return {0: "0", 1: name, -1: f"-{name}"}.get(factor) or f"{factor:#x} * {name}"


def _sum(indices: Sequence[int], weights: Vector) -> str:
    terms = [_times(w, f"v{j}") for j, w in zip(indices, weights, strict=True) if w]
    # Python's compiler recurses once per `+`.
    return f"sum(({', '.join(terms)}))" if len(terms) > 50 else " + ".join(terms) or "0"


def _gated(piece: Piece, gates: int) -> Piece:
    """Apply gates, none of whose tests is negative on only a part of the piece."""
    opened = [all(g[2 * i + 1] >= 0 for g in piece.generators) for i in range(gates)]
    return piece.moved(
        [
            (g[0], *map(mul, opened, g[2 : 2 * gates + 1 : 2]), *g[2 * gates + 1 :])
            for g in piece.generators
        ]
    )
