"""The states along one orbit: exact while that is cheap, and enclosed from there on."""

from collections.abc import Sequence
from dataclasses import dataclass

from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Point, Rational, nearest_float

_EXACT_BITS = 20_000
_PRECISIONS = (128, 512, 2048, 8192)
_TOLERANCE = Rational(1, 2**60)
_LARGEST = 2**1000


@dataclass(frozen=True)
class Trace:
    """`states[t]` is the state at step t, and `inputs[t]` is chosen there.

    No coordinate of any state is off by more than `error`, which is 0 if all are exact.
    """

    states: tuple[Point, ...]
    inputs: tuple[Point, ...]
    error: Rational


def follow(network: Network, start: Point, inputs: Sequence[Point]) -> tuple[list[Point], Rational]:
    """Return the states, a step for each input or until they overflow, and their error."""
    states = [start]
    for chosen in inputs if network.exact and network.total else ():
        if _length(states[-1]) >= _EXACT_BITS:
            break
        if (state := _exact_step(network, (*states[-1], *chosen))) is None:
            break
        states.append(state)
    rest = inputs[len(states) - 1 :]
    for precision in _PRECISIONS:
        from narrownet.model.precision import working_precision

        with working_precision(precision):
            later, error, sharp = _enclosed(network, states[-1], rest, precision == _PRECISIONS[-1])
        if sharp:
            break
    return states + later, error


def _exact_step(network: Network, point: Point) -> Point | None:
    """Return the image, or None if it grows long: each layer of products doubles its length."""
    for layer in network.layers:
        if not layer.activation.piecewise_linear and _length(point) >= _EXACT_BITS:
            return None
        point = layer(point)
    return point


def _length(point: Point) -> int:
    return max((x.numerator.bit_length() + x.denominator.bit_length() for x in point), default=0)


def _enclosed(
    network: Network, start: Point, inputs: Sequence[Point], last_try: bool
) -> tuple[list[Point], Rational, bool]:
    """Return the states after `start` as floats, their error, and whether precision sufficed."""
    from narrownet.model.enclosure import ball, endpoints, image

    balls, error = list(map(ball, start)), ZERO
    states: list[Point] = []
    for chosen in inputs:
        balls = image(network, [*balls, *map(ball, chosen)])
        if not all(abs(x) < _LARGEST for x in balls):
            return states, error, False
        box = list(map(endpoints, balls))
        if not last_try and any(high - low > _TOLERANCE * (1 + abs(low)) for low, high in box):
            return states, error, False
        states.append(tuple(Rational(nearest_float((low + high) / 2)) for low, high in box))
        ends = zip(states[-1], box, strict=True)
        error = max(error, *(max(x - low, high - x) for x, (low, high) in ends))
    return states, error, True
