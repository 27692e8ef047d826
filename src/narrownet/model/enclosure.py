"""Rigorous values and derivatives of activations over balls, at python-flint's precision in force.

Choose the precision with `with working_precision(bits)`. Nothing here raises on overflow but
`endpoints`: a value that is not bounded comes back as a ball that is not finite.
"""

import math
from collections.abc import Callable, Sequence

from flint import arb, ctx, fmpq

from narrownet.model.activation import Activation, CustomActivation
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ZERO, Interval, Rational

# Binary exponents beyond which an end of a ball is not turned into a rational as it stands.
MAX_MAGNITUDE_BITS = 2**24
_UNDERFLOW_BITS = 4096

# On a ball narrower than this, a formula loses too little to be worth a look at both ends.
_NARROW = arb(2.0**-40)
_UNBOUNDED = arb(0, math.inf)
UNIT = arb(0, 1)


def ball(value: Rational) -> arb:
    """Return a ball that holds `value`: a point, if that is dyadic."""
    numerator, denominator = int(value.numerator), int(value.denominator)
    if denominator.bit_count() == 1:
        return arb((numerator, 1 - denominator.bit_length()))
    return arb(numerator) / arb(denominator)


def span(low: Rational, high: Rational) -> arb:
    """Return a ball that holds the interval."""
    return ball(low).union(ball(high))


def endpoints(x: arb) -> Interval:
    """Return rational ends that enclose `x`. Raises `OverflowError` if it is out of all range."""
    if not x.is_finite():
        raise OverflowError("the enclosure is not finite")
    (low, high), (_, radius) = _around(x.mid()), _around(x.rad())
    return low - radius, high + radius


def _around(point: arb) -> Interval:
    """Return the value of an exact ball twice, or ends around it if it is absurdly small."""
    mantissa, exponent = map(int, point.man_exp())
    magnitude = mantissa.bit_length() + exponent
    if magnitude > MAX_MAGNITUDE_BITS:
        raise OverflowError(f"the enclosure reaches beyond 2^{MAX_MAGNITUDE_BITS}")
    floor = -_UNDERFLOW_BITS - 4 * ctx.prec
    if magnitude < floor:
        tiny = Rational(2) ** floor
        return (ZERO, tiny) if mantissa > 0 else (-tiny, ZERO)
    value = mantissa * Rational(2) ** exponent
    return value, value


def enclose(activation: Activation, *balls: arb) -> arb:
    """Return a ball that holds every value of the activation on its one or two arguments."""
    if activation.arity == 1:
        return derivative(activation, balls[0], 0)
    first, second = balls
    if activation.name == "gate":
        return second if first >= 0 else arb(0) if first < 0 else second.union(arb(0))
    if first.rad() < _NARROW or second.rad() < _NARROW:
        return first * second
    return _hull([a * b for a in _ends(first) for b in _ends(second)])


def derivative(activation: Activation, x: arb, order: int) -> arb:
    """Return a ball that holds the derivative of that order (0 to 3) all over `x`.

    Across a kink it holds both sides, and is unbounded if the derivative one order down jumps:
    Taylor's remainder is then always right. A point on a kink takes the right side.
    """
    name = activation.name
    if isinstance(activation, CustomActivation):
        return _custom(activation, x, order)
    if name in ("relu", "leaky_relu", "elu"):
        return _kinked(activation, x, order)
    if name == "swish" and activation.parameter != 1:
        if not activation.parameter:
            return _identity(x, order) / 2
        beta = ball(activation.parameter)
        return _over("swish", beta * x, order) * beta ** (order - 1)
    if name in ("sin", "cos"):
        return _sine(x, order + (name == "cos"))
    return _identity(x, order) if name == "identity" else _over(name, x, order)


def affine_image(layer: Layer, balls: Sequence[arb]) -> list[arb]:
    """Return the layer's pre-activations."""
    return [
        sum((ball(weight) * balls[i] for i, weight in row.terms), ball(row.constant))
        for row in layer.rows
    ]


def activated(layer: Layer, z: Sequence[arb]) -> list[arb]:
    """Return the layer's outputs, given its pre-activations."""
    arity = layer.activation.arity
    bent = [enclose(layer.activation, *z[arity * i : arity * (i + 1)]) for i in range(layer.bends)]
    return [*bent, *z[layer.size - layer.carry :]]


def image(network: Network, balls: Sequence[arb]) -> list[arb]:
    """Return balls that hold the network's outputs for all inputs in `balls`."""
    values = list(balls)
    for layer in network.layers:
        values = activated(layer, affine_image(layer, values))
    return values


def _ends(x: arb) -> tuple[arb, arb]:
    return x.lower(), x.upper()


def _hull(balls: Sequence[arb]) -> arb:
    if not all(b.is_finite() for b in balls):
        return _UNBOUNDED
    return min(b.lower() for b in balls).union(max(b.upper() for b in balls))


def _over(name: str, x: arb, order: int) -> arb:
    """A function's range lies between its values at both ends and at its turning points."""
    formula = _FORMULAS[name]
    if not x.is_finite():
        return _UNBOUNDED
    if x.rad() < _NARROW:
        return formula(x, order)
    turns = [t for t in (arb(c, _TURN_ERROR) for c in _TURNS[name][order]) if t.overlaps(x)]
    return _hull([formula(point, order) for point in (*_ends(x), *turns)])


def _kinked(activation: Activation, x: arb, order: int) -> arb:
    if x >= 0:
        return _identity(x, order)
    factor = ball(activation.parameter)
    curved = activation.name == "elu"

    def left(u: arb) -> arb:
        return factor * ((u.exp() if order else u.expm1()) if curved else _identity(u, order))

    if x < 0:
        return left(x) if x.rad() < _NARROW else _hull([left(end) for end in _ends(x)])
    if not x.is_finite() or order > 1 + (activation.parameter == 1):
        return _UNBOUNDED
    low, high = _ends(x)
    return _hull([left(low), left(arb(0)), _identity(arb(0), order), _identity(high, order)])


def _custom(activation: CustomActivation, x: arb, order: int) -> arb:
    """Derivatives are difference quotients, whose errors the user's bounds limit."""
    f = activation.function
    if order == 0:
        return f(x)
    step = arb(2) ** -(ctx.prec // 3)
    if not abs(x - ball(activation.center)) + step < ball(activation.radius):
        return _UNBOUNDED
    second, third = ball(activation.second), ball(activation.third)
    middle = x.mid()
    if order == 1:
        slope = (f(middle + step) - f(middle - step)) / (2 * step)
        return slope + UNIT * (third * step * step + second * x.rad())
    if order == 2:
        curvature = (f(middle + step) - 2 * f(middle) + f(middle - step)) / (step * step)
        return curvature + UNIT * third * (step + x.rad())
    return UNIT * third


def _identity(x: arb, order: int) -> arb:
    return arb(order == 1) if order else x


def _sine(x: arb, order: int) -> arb:
    radius = x.rad()
    if radius < _NARROW:
        # The library's own radius does not shrink at a peak, which iterated sines rely on.
        pair = x.mid().sin_cos()
        value = pair[order % 2] + UNIT * radius * (abs(pair[1 - order % 2]) + radius)
    else:
        value = x.cos() if order % 2 else x.sin()
    return -value if order % 4 >= 2 else value


def _square(x: arb, order: int) -> arb:
    return (x * x, 2 * x, arb(2), arb(0))[order]


def _tanh(x: arb, order: int) -> arb:
    return 2 ** (order + 1) * _sigmoid(2 * x, order) if order else x.tanh()


def _sigmoid(x: arb, order: int) -> arb:
    # exp only ever sees the side on which it is small.
    negative = x.mid() < 0
    small = (x if negative else -x).exp()
    large = 1 / (1 + small)
    if order == 0:
        return small * large if negative else large
    slope = small * large * large
    if order == 2:
        return slope * large * (1 - small if negative else small - 1)
    return slope if order == 1 else slope * (1 - 6 * slope)


def _softplus(x: arb, order: int) -> arb:
    if order:
        return _sigmoid(x, order - 1)
    return x.exp().log1p() if x.mid() < 0 else x + (-x).exp().log1p()


def _swish(x: arb, order: int) -> arb:
    value = x * _sigmoid(x, order)
    return value + order * _sigmoid(x, order - 1) if order else value


def _arctan(x: arb, order: int) -> arb:
    if order == 0:
        return x.atan()
    return (arb(1), -2 * x, 6 * x * x - 2)[order - 1] / (1 + x * x) ** order


def _gaussian(x: arb, order: int) -> arb:
    square = x * x
    value = (-square).exp()
    if order < 2:
        return -2 * x * value if order else value
    return value * (4 * square - 2 if order == 2 else x * (12 - 8 * square))


def _gelu(x: arb, order: int) -> arb:
    if order == 0:
        return x * _normal_cdf(x)
    density = (-x * x / 2).exp() / (2 * arb.pi()).sqrt()
    if order == 1:
        return _normal_cdf(x) + x * density
    return density * (2 - x * x if order == 2 else x * (x * x - 4))


def _normal_cdf(x: arb) -> arb:
    if abs(x) > 40 + math.isqrt(2 * ctx.prec):
        # erfc is slow far out, where the tail is below exp(-x²/2) and below any rounding.
        tail = arb(0, (-(abs(x).lower() ** 2) / 2).exp().upper())
        return tail + int(x > 0)
    return (-x * arb(fmpq(1, 2)).sqrt()).erfc() / 2


_FORMULAS: dict[str, Callable[[arb, int], arb]] = {
    "square": _square,
    "exp": lambda x, _: x.exp(),
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "swish": _swish,
    "arctan": _arctan,
    "gaussian": _gaussian,
    "gelu": _gelu,
}


def _mirrored(*points: float) -> tuple[float, ...]:
    return tuple({sign * point for point in points for sign in (1, -1)})


# Where the derivative of each order turns: all zeros of the next one, to within _TURN_ERROR.
_TURN_ERROR = 2.0**-46
_SIGMOID_TURNS = ((), (0.0,), _mirrored(math.log(2 + 3**0.5)), _mirrored(0, math.log(5 + 24**0.5)))
_TURNS: dict[str, Sequence[Sequence[float]]] = {
    "square": ((0.0,), (), (), ()),
    "exp": ((), (), (), ()),
    "tanh": [[point / 2 for point in points] for points in _SIGMOID_TURNS],
    "sigmoid": _SIGMOID_TURNS,
    "softplus": ((), *_SIGMOID_TURNS),
    "swish": (
        (-1.2784645427610738,),
        _mirrored(2.3993572805154677),
        _mirrored(0, 3.435840993535111),
        _mirrored(1.0319582417807491, 4.429235100557228),
    ),
    "arctan": ((), (0.0,), _mirrored(3**-0.5), _mirrored(0, 1)),
    "gaussian": (
        (0.0,),
        _mirrored(0.5**0.5),
        _mirrored(0, 1.5**0.5),
        _mirrored((1.5 - 1.5**0.5) ** 0.5, (1.5 + 1.5**0.5) ** 0.5),
    ),
    "gelu": (
        (-0.7517915246935645,),
        _mirrored(2**0.5),
        _mirrored(0, 2),
        _mirrored((3.5 - 8.25**0.5) ** 0.5, (3.5 + 8.25**0.5) ** 0.5),
    ),
}
