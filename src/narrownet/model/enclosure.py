"""Rigorous values and derivatives of activations over balls, at python-flint's precision in force.

Choose the precision with `with working_precision(bits)`. Nothing here raises on overflow but
`endpoints`: a value that is not bounded comes back as a ball that is not finite.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from flint import arb, arb_mat, ctx, fmpq

from narrownet.model import formulas
from narrownet.model.activation import Activation, CustomActivation
from narrownet.model.formulas import NARROW, UNBOUNDED, UNIT, hull
from narrownet.model.network import GraphNetwork, Layer, Network
from narrownet.model.numbers import ONE, ZERO, Box, Interval, Point, Rational
from narrownet.model.operators import TURN_ERROR
from narrownet.model.precision import working_precision

if TYPE_CHECKING:
    from narrownet.model.evaluation import Objects
    from narrownet.model.graph import Dense, Graph, Sparse, Weights

# Binary exponents beyond which an end of a ball is not turned into a rational as it stands.
MAX_MAGNITUDE_BITS = 2**24
_UNDERFLOW_BITS = 4096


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
    if activation.name != "product":
        result: arb = getattr(formulas, activation.name)(first, second)
        return result
    if first.rad() < NARROW or second.rad() < NARROW:
        return first * second
    return hull([a * b for a in _ends(first) for b in _ends(second)])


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
        return _over(Activation("swish", ONE), beta * x, order) * beta ** (order - 1)
    if name in ("sin", "cos"):
        return formulas.sin(x, order + (name == "cos"))
    return _identity(x, order) if name == "identity" else _over(activation, x, order)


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
    if isinstance(network, GraphNetwork) or not network.total:
        return ball_image(network.graph, balls)
    values = list(balls)
    for layer in network.layers:
        values = activated(layer, affine_image(layer, values))
    return values


def ball_image(graph: Graph, balls: Sequence[arb]) -> list[arb]:
    """Return balls that hold the outputs for all inputs in `balls`.

    If an operator's arguments may leave its domain, none of them is finite.
    """
    from narrownet.model.evaluation import evaluate

    undefined = []

    def apply(activation: Activation, *arguments: arb) -> arb:
        result = enclose(activation, *arguments)
        if activation.operator.undefined and not result.is_finite():
            undefined.append(activation)
        return result

    outputs = evaluate(graph, [arb(0), *balls], _ball_affine, apply)
    return [arb(0, math.inf)] * len(outputs) if undefined else outputs


def ball_orbit(step: Callable[[list[arb]], list[arb]], start: Point, bits: int) -> Iterator[Box]:
    """Yield boxes around the states after 1, 2, ... steps, until one overflows or is undefined.

    `step` is called at a precision of `bits`, which is never left in force across a yield.
    """
    with working_precision(bits):
        balls = list(map(ball, start))
    while True:
        try:
            with working_precision(bits):
                balls = step(balls)
                box = tuple(map(endpoints, balls))
        except OverflowError:
            return
        yield box


def _ball_affine(node: Dense | Sparse, values: Objects) -> list[arb]:
    from narrownet.model.graph import Dense

    def balls(array: Weights) -> list[arb]:
        entries = array.ravel().tolist()
        return (
            [ball(Rational(w)) for w in entries] if array.dtype == object else [*map(arb, entries)]
        )

    x, sums = values[node.sources], balls(node.bias)
    if isinstance(node, Dense):
        (m, n), entries = node.weights.shape, balls(node.weights.T)
        product = arb_mat(len(x), n, x.ravel().tolist()) * arb_mat(n, m, entries)
        return [a + b for a, b in zip(product.entries(), sums * len(x), strict=True)]
    rows, columns = node.weights.nonzero()
    for i, weight, value in zip(
        rows, balls(node.weights[rows, columns]), x[rows, columns], strict=True
    ):
        sums[i] += weight * value
    return sums


def _ends(x: arb) -> tuple[arb, arb]:
    return x.lower(), x.upper()


def _over(activation: Activation, x: arb, order: int) -> arb:
    """A function's range lies between its values at both ends and at its turning points."""
    operator = activation.operator
    formula: Callable[..., arb] = getattr(formulas, activation.name)
    if activation.name == "power":
        exponent = fmpq(*map(int, activation.parameter.as_integer_ratio()))
        formula = partial(formula, exponent=exponent)
    if not x.is_finite():
        return UNBOUNDED
    if operator.turns is None or x.rad() < NARROW:
        return formula(x, order)
    # A pole between the ends shows only on the whole ball.
    if operator.undefined and not formula(x, 0).is_finite():
        return UNBOUNDED
    turns = [t for t in (arb(c, TURN_ERROR) for c in operator.turns[order]) if t.overlaps(x)]
    return hull([formula(point, order) for point in (*_ends(x), *turns)])


def _kinked(activation: Activation, x: arb, order: int) -> arb:
    if x >= 0:
        return _identity(x, order)
    factor = ball(activation.parameter)
    curved = activation.name == "elu"

    def left(u: arb) -> arb:
        return factor * ((u.exp() if order else u.expm1()) if curved else _identity(u, order))

    if x < 0:
        return left(x) if x.rad() < NARROW else hull([left(end) for end in _ends(x)])
    if not x.is_finite() or order > 1 + (activation.parameter == 1):
        return UNBOUNDED
    low, high = _ends(x)
    return hull([left(low), left(arb(0)), _identity(arb(0), order), _identity(high, order)])


def _custom(activation: CustomActivation, x: arb, order: int) -> arb:
    """Derivatives are difference quotients, whose errors the user's bounds limit."""
    f = activation.function
    if order == 0:
        return f(x)
    step = arb(2) ** -(ctx.prec // 3)
    if not abs(x - ball(activation.center)) + step < ball(activation.radius):
        return UNBOUNDED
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
