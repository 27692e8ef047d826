"""Formulas for smooth functions and their first three derivatives, in ball arithmetic.

Each takes a ball and the order of the derivative. On a wide ball a formula is right but loose;
`enclosure` sharpens it. Outside a function's domain the result is not finite.
"""

import math

from flint import arb, ctx, fmpq

# On a ball narrower than this, a formula loses too little to be worth a look at both ends.
NARROW = arb(2.0**-40)
UNBOUNDED = arb(0, math.inf)
UNIT = arb(0, 1)


def sin(x: arb, order: int) -> arb:
    radius = x.rad()
    if radius < NARROW:
        # The library's own radius does not shrink at a peak, which iterated sines rely on.
        pair = x.mid().sin_cos()
        value = pair[order % 2] + UNIT * radius * (abs(pair[1 - order % 2]) + radius)
    else:
        value = x.cos() if order % 2 else x.sin()
    return -value if order % 4 >= 2 else value


def square(x: arb, order: int) -> arb:
    return (x * x, 2 * x, arb(2), arb(0))[order]


def tanh(x: arb, order: int) -> arb:
    return 2 ** (order + 1) * sigmoid(2 * x, order) if order else x.tanh()


def sigmoid(x: arb, order: int) -> arb:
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


def softplus(x: arb, order: int) -> arb:
    if order:
        return sigmoid(x, order - 1)
    return x.exp().log1p() if x.mid() < 0 else x + (-x).exp().log1p()


def swish(x: arb, order: int) -> arb:
    value = x * sigmoid(x, order)
    return value + order * sigmoid(x, order - 1) if order else value


def arctan(x: arb, order: int) -> arb:
    if order == 0:
        return x.atan()
    return (arb(1), -2 * x, 6 * x * x - 2)[order - 1] / (1 + x * x) ** order


def gaussian(x: arb, order: int) -> arb:
    square = x * x
    value = (-square).exp()
    if order < 2:
        return -2 * x * value if order else value
    return value * (4 * square - 2 if order == 2 else x * (12 - 8 * square))


def gelu(x: arb, order: int) -> arb:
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


def cos(x: arb, order: int) -> arb:
    return sin(x, order + 1)


def exp(x: arb, order: int) -> arb:
    return x.exp()


def erf(x: arb, order: int) -> arb:
    return gaussian(x, order - 1) * 2 / arb.pi().sqrt() if order else x.erf()


def reciprocal(x: arb, order: int) -> arb:
    return arb((-1) ** order * math.factorial(order)) / x ** (order + 1)


def log(x: arb, order: int) -> arb:
    return (reciprocal(x, order - 1) if order else x.log()) if x > 0 else UNBOUNDED


def sqrt(x: arb, order: int) -> arb:
    return x.sqrt() * (1, 0.5, -0.25, 0.375)[order] / x**order if order else x.sqrt()


def power(x: arb, order: int, exponent: fmpq) -> arb:
    factor = math.prod((exponent - k for k in range(order)), start=fmpq(1))
    left = exponent - order
    if exponent.q == 1:
        return x ** int(left.p) * factor if factor else arb(0)
    if x.is_zero() and left > 0:
        return x
    return x ** arb(left) * factor if x > 0 else UNBOUNDED


def tan(x: arb, order: int) -> arb:
    value = x.tan()
    slope = 1 + value * value
    return (value, slope, 2 * value * slope, slope * (6 * slope - 4))[order]


def floor(x: arb, order: int) -> arb:
    return _step(x.floor(), order)


def round(x: arb, order: int) -> arb:
    """A half goes to the even neighbour."""
    value = (x + 0.5).floor()
    if (x + 0.5).is_integer():
        value = 2 * (value / 2).floor()
    elif (x + 0.5).contains_integer():
        value = value.union((x - 0.5).ceil())
    return _step(value, order)


def _step(value: arb, order: int) -> arb:
    return (arb(0) if value.is_exact() else UNBOUNDED) if order else value


def atan2(y: arb, x: arb) -> arb:
    return UNBOUNDED if 0 in x and 0 in y else arb.atan2(y, x)


def normalize(a: arb, rest: arb) -> arb:
    """It is monotone in each argument, so its corners give its range."""
    if 0 in a and not rest > 0:
        return UNBOUNDED
    ends = [
        (u, s.max(arb(0))) for u in (a.lower(), a.upper()) for s in (rest.lower(), rest.upper())
    ]
    return hull([u / (u * u + s).sqrt() for u, s in ends])


def hull(balls: list[arb]) -> arb:
    """Return a ball that holds all of these."""
    if not all(b.is_finite() for b in balls):
        return UNBOUNDED
    return min(b.lower() for b in balls).union(max(b.upper() for b in balls))
