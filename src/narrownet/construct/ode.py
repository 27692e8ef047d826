"""A narrow ReLU block as a field in dimension 5 or 4 (Theorem 50): one period is one iteration."""

from collections.abc import Sequence

from narrownet.construct.smooth.leaky import leaky_layers
from narrownet.construct.smooth.narrow_leaky import narrow_leaky_layers
from narrownet.construct.smooth.source import Source, variables
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.field import DIMENSION, Push, erase, rectify, write
from narrownet.model.network import Layer
from narrownet.model.numbers import Rational


def splitting_phases(source: Source, slope: Rational, dimension: int) -> tuple[Layer, ...]:
    """Return the leaky-ReLU network in square layers. It equals the source on the cube.

    The outputs lie in the cube too, so σ leaves them as they are.
    """
    activation = Activation("leaky_relu", slope)
    build = leaky_layers if dimension == DIMENSION else narrow_leaky_layers
    if (layers := build(source, activation)) is None:
        cause = "dimension 4 needs a machine's own block, and a slope above 0 other than 1"
        raise InputError(f"{cause}; leave this out", "dimension")
    return tuple(
        Layer([*layer.rows, *[Affine()] * (dimension - layer.size)], dimension, activation)
        for layer in layers
    )


def euler_phases(source: Source) -> tuple[Push, ...]:
    """Return phases of one neuron each, a power of two of them. They equal the source anywhere."""
    slots = _Slots(source.size)
    for layer in source.hidden:
        slots.assign(layer.rows)
        slots.phases += map(rectify, slots.held[: layer.bends])
    slots.assign(source.output)
    slots.return_home()
    padding = (1 << (len(slots.phases) - 1).bit_length()) - len(slots.phases)
    return (*slots.phases, *[Push(0, 1, Affine())] * padding)


class _Slots:
    """Register i is in the coordinate held[i]. The other coordinates, one at least, are 0."""

    def __init__(self, size: int) -> None:
        self.held = list(range(size))
        self.phases: list[Push] = []

    def assign(self, rows: Sequence[Affine]) -> None:
        """Replace the registers by affine forms of them, as in Gaussian elimination.

        Each row in turn takes the place of an old register that it reads. The rows that still wait
        then read the new value instead.
        """
        z = variables(DIMENSION)
        waiting = {k: row.substitute([z[slot] for slot in self.held]) for k, row in enumerate(rows)}
        old, new = set(self.held), {}
        while pivots := [(k, j, a) for k, row in waiting.items() for j, a in row.terms if j in old]:
            k, j, weight = min(pivots, key=lambda pivot: _cost(waiting[pivot[0]], pivot[2]))
            row = waiting.pop(k)
            rest = row - z[j] * weight
            if weight == 1:
                new[k] = j
                self._write(j, rest)
            else:
                new[k] = _free(*old, *new.values())
                self._write(new[k], row)
                self.phases += erase(j)
            old.remove(j)
            solved = [*z[:j], (z[new[k]] - rest) / weight, *z[j + 1 :]]
            waiting = {other: form.substitute(solved) for other, form in waiting.items()}
        for slot in sorted(old):
            self.phases += erase(slot)
        for k, row in waiting.items():
            new[k] = _free(*new.values())
            self._write(new[k], row)
        self.held = [new[k] for k in range(len(rows))]

    def return_home(self) -> None:
        """Move register i to coordinate i, for each i."""
        while away := [i for i, slot in enumerate(self.held) if slot != i]:
            i = next((i for i in away if i not in self.held), away[0])
            slot = _free(*self.held) if i in self.held else i
            self.phases += write(slot, Affine.variable(self.held[i])) + erase(self.held[i])
            self.held[i] = slot

    def _write(self, slot: int, form: Affine) -> None:
        if form != Affine():
            self.phases += write(slot, form)


def _free(*taken: int) -> int:
    return min(set(range(DIMENSION)).difference(taken))


def _cost(row: Affine, weight: Rational) -> tuple[bool, bool, int]:
    """Prefer a pivot that needs no move, and then one whose inverse floats can hold."""
    return weight != 1, abs(weight.numerator).bit_count() > 1, len(row.terms)
