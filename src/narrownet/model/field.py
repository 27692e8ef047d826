"""Time-dependent vector fields in dimension 5 or 4, whose discretisation iterates a block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from narrownet.model.activation import IDENTITY, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ONE, Rational

DIMENSION = 5
SCHEMES = ("euler", "splitting")

_Z = tuple(Affine.variable(i) for i in range(DIMENSION))


@dataclass(frozen=True)
class Push:
    """A phase with the field ±e·ReLU(argument)/h: an Euler step adds ±ReLU to z[target]."""

    target: int
    sign: int
    argument: Affine


def write(target: int, form: Affine) -> list[Push]:
    """Return the phases that add a form, which does not read z[target], to z[target]."""
    return [Push(target, 1, form), Push(target, -1, -form)]


def erase(target: int) -> list[Push]:
    """Return the phases that set z[target] to 0."""
    return [Push(target, -1, _Z[target]), rectify(target)]


def rectify(target: int) -> Push:
    """Return the phase that sets z[target] to ReLU(z[target])."""
    return Push(target, 1, -_Z[target])


@dataclass(frozen=True, repr=False)
class Field:
    """dz/dt = f(t, z), periodic in t and constant in t during each of its `phases`.

    A `Push` lasts one Euler step of h = 1/period. A leaky-ReLU `Layer` lasts one unit of time,
    and splits (W − I)·z + b from σ(z) − z. The block's state is the first `states` coordinates.
    """

    phases: Sequence[Push | Layer]
    states: int
    notes: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def scheme(self) -> str:
        """`euler` or `splitting`."""
        return "euler" if isinstance(self.phases[0], Push) else "splitting"

    @property
    def dimension(self) -> int:
        """The length of z."""
        return DIMENSION if isinstance(self.phases[0], Push) else self.phases[0].inputs

    @property
    def period(self) -> int:
        """How many steps of the scheme make one iteration of the block."""
        return len(self.phases)

    @property
    def duration(self) -> int:
        """The time that one iteration of the block takes."""
        return 1 if self.scheme == "euler" else self.period

    @property
    def step_size(self) -> Rational:
        """The step with which a plain Euler integrator follows `torch()` exactly."""
        return ONE / (self.period if self.scheme == "euler" else 2)

    def torch(self) -> Any:
        """Return the field as a float64 `torch.nn.Module`, f(t, z), for torchdiffeq."""
        from narrownet.model.field_module import FieldModule

        layers, slope = [], None
        directions = [[0] * self.dimension for _ in self.phases]
        for phase, direction in zip(self.phases, directions, strict=True):
            if isinstance(phase, Layer):
                layers.append(phase)
                slope = float(phase.activation.parameter)
            else:
                layers.append(Layer([phase.argument], self.dimension))
                direction[phase.target] = phase.sign
        return FieldModule(layers, directions, slope, float(self.step_size), self.duration)

    def period_map(self, size: int = DIMENSION) -> Network:
        """Return the network that takes z through one period of the scheme, exactly.

        With a lesser `size` the other coordinates start at 0, and must be shown to return to 0.
        """
        if not self.states <= size <= self.dimension:
            raise InputError(
                f"the field takes {self.states} or {self.dimension} coordinates, not {size}"
            )
        tracer = _Tracer(size, self.dimension)
        tracer.follow(self.phases)
        tracer.flush()
        if any(form != Affine() for form in tracer.z[size:]):
            raise InputError(f"the spare coordinates of this field move; give all {self.dimension}")
        last = Layer(tracer.z[:size], tracer.inputs, IDENTITY)
        return Network((*tracer.layers, last), self.notes if size == self.states else {})

    def __repr__(self) -> str:
        return f"<Field, {self.scheme}, dimension {self.dimension}, period {self.period}>"


class _Tracer:
    """Follows phases with z as forms of the last layer's neurons.

    It knows that ReLU(u) − ReLU(−u) = u, so that writing and erasing cost no neuron.
    """

    def __init__(self, size: int, dimension: int) -> None:
        self.z = [*_Z[:size], *[Affine()] * (dimension - size)]
        self.inputs = size
        self.layers: list[Layer] = []
        self.rectified: set[int] = set()

    def follow(self, phases: Sequence[Push | Layer]) -> None:
        position = 0
        while position < len(phases):
            phase, pair = phases[position], list(phases[position : position + 2])
            position += 1
            if isinstance(phase, Layer):
                self.z = [row.substitute(self.z) for row in phase.rows]
                self._bend(set(range(phase.size)), phase.activation)
                continue
            target, argument = phase.target, phase.argument
            if phase == rectify(target):
                self.rectified.add(target)
                continue
            self.flush()
            if pair == erase(target):
                self.z[target] = Affine()
                position += 1
            elif pair == write(target, argument) and target not in dict(argument.terms):
                self.z[target] += argument.substitute(self.z)
                position += 1
            else:
                self.z.append(argument.substitute(self.z))
                self._bend({DIMENSION}, RELU)
                bent = self.z.pop()
                self.z[target] += bent * phase.sign

    def flush(self) -> None:
        """Put the coordinates that were rectified in a row into one layer."""
        self._bend(self.rectified, RELU)
        self.rectified = set()

    def _bend(self, chosen: set[int], activation: Activation) -> None:
        for i in chosen:
            if not self.z[i].terms:
                self.z[i] = Affine((), activation(self.z[i].constant))
        live = [i for i, form in enumerate(self.z) if form.terms]
        live.sort(key=lambda i: i not in chosen)
        if chosen.intersection(live):
            rows, carry = [self.z[i] for i in live], len(set(live) - chosen)
            self.layers.append(Layer(rows, self.inputs, activation, carry))
            self.inputs = len(live)
            for neuron, i in enumerate(live):
                self.z[i] = Affine.variable(neuron)
