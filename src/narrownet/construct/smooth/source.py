"""The block to be rebuilt: its bends, its magnitudes on the cube, and how errors grow in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from flint import arb, arb_mat

from narrownet.construct.smooth.dyadic import power_above
from narrownet.model.activation import RELU
from narrownet.model.affine import Affine
from narrownet.model.enclosure import ball, endpoints
from narrownet.model.errors import InputError
from narrownet.model.intervals import cube, form_range, output_ranges, row_ranges
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ONE, Box, Rational
from narrownet.model.precision import working_precision

REGISTERS = 4


def variables(size: int) -> list[Affine]:
    """Return the forms x[0], ..., x[size - 1]."""
    return [Affine.variable(i) for i in range(size)]


@dataclass(frozen=True)
class Stage:
    """A hidden layer on the cube: ReLU `bends` some rows, zeroes the `dead` and passes the rest."""

    layer: Layer
    bends: tuple[int, ...]
    dead: tuple[int, ...]

    def settle(self, registers: Sequence[Affine]) -> list[Affine]:
        """Return the registers with the dead ones at zero."""
        return [Affine() if i in self.dead else form for i, form in enumerate(registers)]


@dataclass(frozen=True)
class Source:
    """A block as ReLU layers of at most four neurons, and then one affine map."""

    size: int
    hidden: tuple[Layer, ...]
    output: tuple[Affine, ...]

    @staticmethod
    def of(network: Network) -> Source:
        """Return the block with its affine layers folded in, or say why it is not narrow ReLU."""
        network.require_block()
        if network.inputs > REGISTERS:
            raise InputError(f"the block has {network.inputs} inputs; give one with at most 4")
        hidden = []
        size = network.inputs
        forms = variables(size)
        for i, layer in enumerate(network.layers):
            if layer.bends and layer.activation != RELU:
                cause = f"the activation is {layer.activation.name}; give a ReLU block"
                raise InputError(cause, f"layers[{i}]")
            if layer.bends and layer.size > REGISTERS:
                cause = f"{layer.size} neurons; give a block of width at most 4"
                raise InputError(cause, f"layers[{i}]")
            forms = [row.substitute(forms) for row in layer.rows]
            if layer.bends:
                hidden.append(Layer(forms, size, RELU, layer.carry))
                size = layer.size
                forms = variables(size)
        return Source(network.inputs, tuple(hidden), tuple(forms))

    @cached_property
    def _ranges(self) -> list[Box]:
        """The pre-activations of each layer over the cube, by intervals; the outputs come last."""
        box = cube(self.size)
        ranges = []
        for layer in self.hidden:
            ranges.append(row_ranges(layer, box))
            box = output_ranges(layer, ranges[-1])
        return [*ranges, tuple(form_range(row, box) for row in self.output)]

    @cached_property
    def stages(self) -> list[Stage]:
        """The hidden layers, with what ReLU does to each row."""
        return [
            Stage(
                layer,
                tuple(i for i in range(layer.bends) if box[i][0] < 0 < box[i][1]),
                tuple(i for i in range(layer.bends) if box[i][1] <= 0),
            )
            for layer, box in zip(self.hidden, self._ranges, strict=False)
        ]

    @cached_property
    def reach(self) -> Rational:
        """R: a power of two that exceeds by 1 or more every magnitude met from the cube."""
        ends = [abs(end) for box in self._ranges for interval in box for end in interval]
        return power_above(1 + max(ONE, *ends))

    def amplification(self, steps: int) -> Rational:
        """Return A: if each layer errs by ε, no value is off by more than A·ε within `steps` steps.

        ReLU is 1-Lipschitz, so errors follow e ← |W|·e + 1, and only grow from step to step.
        Raises `OverflowError` if A is out of all range.
        """
        with working_precision(64 + steps.bit_length()):
            growths = [_growth(variables(self.size), self.size)]
            growths += [_growth(s.layer.rows, s.layer.inputs) for s in self.stages]
            growths.append(_growth(self.output, growths[-1].nrows() - 1))
            one_step = growths[0]
            for growth in growths[1:]:
                one_step = growth * one_step
            errors = arb_mat([[0]] * self.size + [[1]])
            for bit in reversed(f"{max(steps - 1, 0):b}"):
                errors = one_step * errors if bit == "1" else errors
                one_step = one_step * one_step
            worst = arb(1)
            for growth in growths:
                errors = growth * errors
                worst = max(worst, *(error.upper() for error in errors.entries()))
            return endpoints(worst)[1]


def _growth(rows: Sequence[Affine], inputs: int) -> arb_mat:
    """Return e ← |W|·e + 1 as a matrix on (e, 1)."""
    sizes = [[*(ball(abs(a)) for a in row.dense(inputs)), arb(1)] for row in rows]
    return arb_mat([*sizes, [arb(0)] * inputs + [arb(1)]])
