"""A ReLU vector field with no clock, whose true flow makes a list of shears in each lap.

A point (a, b, z) runs round a racetrack in the plane (a, b). It holds x as its distance from the
middle, |b| = 3 + x, and y as its height z. docs/open-problems.md has the proof (Theorem D).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ONE, ZERO, Point, Rational
from narrownet.model.shear import FLAG, Shear, X, Y

LANE = 3
# While x and y stay this small, and no shear moves by more than 1, a lap is exactly its shears.
REACH = Rational(1, 4)

_STATION, _TURNS = 3, 14
_HALF = Rational(1, 2)
# (x, y) ← (−x, −y). One turn is taken with x and the other with −x, so all laps are equally long.
_NEGATION = (
    Shear(Y, X, (-_HALF, _HALF), (-ONE, ONE)),
    Shear(X, Y, (-ONE, ONE), (ONE, -ONE)),
) * 2


@dataclass(frozen=True, repr=False)
class AutonomousField:
    """dξ/dt = f(ξ) on ξ = (a, b, z), and on a flag too if a shear moves one.

    From a = 0 and b = 3 + x, the flow is back at a = 0 after `period`, having made the `shears`.
    """

    shears: Sequence[Shear]
    notes: Mapping[str, Any] = field(default_factory=dict, compare=False)

    scheme = "autonomous"
    # With this step the midpoint rule, Heun's method and RK4 make no error over a lap.
    step_size = _HALF

    @property
    def dimension(self) -> int:
        """The length of ξ."""
        return 3 + any(shear.moves == FLAG for shear in self.shears)

    @property
    def straight(self) -> int:
        """The length of a lane."""
        return _STATION * (len(self.shears) + len(_NEGATION))

    @property
    def period(self) -> int:
        """The time of one lap."""
        return 2 * self.straight + _TURNS

    @property
    def duration(self) -> int:
        """The time of one lap."""
        return self.period

    def lap(self, point: Point) -> Point:
        """Return the true flow of `network` after one period, in closed form."""
        z = [point[1] - LANE, *point[2:]]
        on_track = point[0] == 0 and max(abs(z[X]), abs(z[Y])) <= REACH
        for shear in self.shears:
            z[shear.moves] += shear.amount(z[shear.reads])
            on_track &= shear.moves == FLAG or abs(z[shear.moves]) <= REACH
        if not on_track:
            raise InputError(
                "the flow is known exactly only from x1 = 0, and while x2 - 3 and x3 stay within "
                "1/4 of 0; start from an input word"
            )
        return (ZERO, z[X] + LANE, *z[Y:])

    @cached_property
    def network(self) -> Network:
        """f, in three hidden layers: the shears' functions, their pulses, and the lanes' gates."""
        a, b, z = map(Affine.variable, range(3))
        first, second, third = _Neurons(), _Neurons(), _Neurons()
        up, down = first.relu(b), first.relu(-b)
        along = first.relu(a) - first.relu(-a)
        lanes = (
            (1, up, along, [*self.shears, *_NEGATION]),
            (-1, down, self.straight - along, _NEGATION),
        )
        speed = second.clamp(up - down, Affine((), ONE))
        steer = second.ramp(-along) - second.ramp(along - self.straight)
        rates = [third.hand_on(speed), third.hand_on(steer), Affine(), Affine()]
        for side, gate, clock, shears in lanes:
            held = {X: b * side - LANE, Y: z}
            sums: dict[int, Affine] = {}
            for n, shear in enumerate(shears):
                bent = [(first.neuron(held[shear.reads] - knot), v) for knot, v in shear.hinges]
                amount, t = Affine.of(bent, shear.values[0]), clock - (_STATION * n + 1)
                # Two equal ramps, one ahead by the amount: their difference integrates to it.
                pulse = second.ramp(t + amount) - second.ramp(t)
                sums[shear.moves] = sums.get(shear.moves, Affine()) + pulse
            for moved, total in sums.items():
                gated = third.clamp(total, second.relu(gate))
                rates[moved + 1] += gated * (side if moved == X else 1)
        layers, inputs = [], self.dimension
        for neurons in (first, second, third):
            layers.append(Layer(list(neurons.numbers), inputs))
            inputs = len(neurons.numbers)
        return Network((*layers, Layer(rates[: self.dimension], inputs, IDENTITY)))

    def torch(self) -> Any:
        """Return the field as a float64 `torch.nn.Module`, f(t, ξ), for torchdiffeq."""
        from narrownet.model.field_module import AutonomousModule

        return AutonomousModule(self.network)

    def __repr__(self) -> str:
        return f"<Field, {self.scheme}, dimension {self.dimension}, period {self.period}>"


class _Neurons:
    """A ReLU layer. Each method takes forms of the layer before, and returns one of this layer."""

    def __init__(self) -> None:
        self.numbers: dict[Affine, int] = {}

    def neuron(self, u: Affine) -> int:
        return self.numbers.setdefault(u, len(self.numbers))

    def relu(self, u: Affine) -> Affine:
        return Affine.variable(self.neuron(u))

    def hand_on(self, u: Affine) -> Affine:
        return self.relu(u) - self.relu(-u)

    def ramp(self, u: Affine) -> Affine:
        return self.relu(u) - self.relu(u - 1)

    def clamp(self, u: Affine, most: Affine) -> Affine:
        return self.relu(u + most) - self.relu(u - most) - self.relu(most)
