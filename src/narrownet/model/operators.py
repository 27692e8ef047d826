"""The table of operators: every function of one or two numbers that a graph can apply.

Readers build everything else, such as a softmax or a norm, from these and from affine maps.
An operator's value on a ball is the function of the same name in `formulas`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE, ZERO, Rational

TURN_ERROR = 2.0**-46
Turns: TypeAlias = tuple[tuple[float, ...], ...]


class Call(Protocol):
    """Applies an operator, by name, to values of a graph that is being built."""

    def __call__(self, name: str, *arguments: Affine, parameter: Rational = ZERO) -> Affine: ...


@dataclass(frozen=True)
class Operator:
    """What is known of one operator. Below, p is its parameter and y its value.

    `partials(call, p, y, *arguments)` builds its derivative in each argument; at a kink, that of
    the piece that the point belongs to. `exact(p, *arguments)` is its value, if that is rational.
    `turns[k]` has every point at which derivative k turns, to within `TURN_ERROR`.
    `undefined` says what is wrong with arguments outside its domain, if there are any.
    """

    partials: Callable[..., tuple[Affine, ...]]
    arity: int = 1
    parameter: Rational | None = None
    exact: Callable[..., Rational] | None = None
    piecewise_linear: bool = False
    turns: Turns | None = None
    undefined: str = ""


_1, _HALF = Affine((), ONE), Rational(1, 2)


def _mirrored(*points: float) -> tuple[float, ...]:
    return tuple({sign * point for point in points for sign in (1, -1)})


def _rectifier(parameter: Rational | None) -> Operator:
    return Operator(
        lambda f, p, y, x: (f("gate", x, _1) * (1 - p) + p,),
        parameter=parameter,
        exact=lambda p, x: x if x >= 0 else x * p,
        piecewise_linear=True,
    )


def _swish_slope(f: Call, p: Rational, y: Affine, x: Affine) -> tuple[Affine]:
    logistic = f("sigmoid", x * p)
    return (logistic + f("product", y * p, 1 - logistic),)


def _bell(f: Call, x: Affine) -> Affine:
    """Return exp(−x²) / √π."""
    return f("product", f("power", f("arctan", _1) * 4, parameter=-_HALF), f("gaussian", x))


def _gelu_slope(f: Call, p: Rational, y: Affine, x: Affine) -> tuple[Affine]:
    z = f("product", f("sqrt", _1 / 2), x)
    return ((1 + f("erf", z)) / 2 + f("product", z, _bell(f, z)),)


def _atan2_partials(f: Call, p: Rational, y: Affine, b: Affine, a: Affine) -> tuple[Affine, Affine]:
    scale = f("reciprocal", f("square", a) + f("square", b))
    return f("product", a, scale), -f("product", b, scale)


def _normalize_partials(
    f: Call, p: Rational, y: Affine, a: Affine, rest: Affine
) -> tuple[Affine, Affine]:
    scale = f("power", f("square", a) + f("relu", rest), parameter=-3 * _HALF)
    return f("product", f("relu", rest), scale), f("gate", rest, f("product", a, scale)) / -2


_MONOTONE: Turns = ((), (), (), ())
_AT_ZERO: Turns = ((0.0,),) * 4
_SIGMOID: Turns = (
    (),
    (0.0,),
    _mirrored(math.log(2 + 3**0.5)),
    _mirrored(0, math.log(5 + 24**0.5)),
)
_GAUSSIAN: Turns = (
    (0.0,),
    _mirrored(0.5**0.5),
    _mirrored(0, 1.5**0.5),
    _mirrored((1.5 - 1.5**0.5) ** 0.5, (1.5 + 1.5**0.5) ** 0.5),
)

# Those that a layer may be given by name.
ACTIVATIONS = {
    "identity": Operator(lambda f, p, y, x: (_1,), exact=lambda p, x: x, piecewise_linear=True),
    "relu": _rectifier(None),
    "leaky_relu": _rectifier(Rational(1, 100)),
    # v where t ≥ 0, else 0.
    "gate": Operator(
        lambda f, p, y, t, v: (Affine(), f("gate", t, _1)),
        arity=2,
        exact=lambda p, t, v: v if t >= 0 else ZERO,
        piecewise_linear=True,
    ),
    "square": Operator(
        lambda f, p, y, x: (2 * x,), exact=lambda p, x: x * x, turns=((0.0,), (), (), ())
    ),
    "product": Operator(lambda f, p, y, a, b: (b, a), arity=2, exact=lambda p, a, b: a * b),
    "tanh": Operator(
        lambda f, p, y, x: (1 - f("square", y),),
        turns=tuple(tuple(point / 2 for point in points) for points in _SIGMOID),
    ),
    "sigmoid": Operator(lambda f, p, y, x: (_HALF / 2 - f("square", y - _HALF),), turns=_SIGMOID),
    "arctan": Operator(
        lambda f, p, y, x: (f("reciprocal", 1 + f("square", x)),),
        turns=((), (0.0,), _mirrored(3**-0.5), _mirrored(0, 1)),
    ),
    # exp(−x²).
    "gaussian": Operator(lambda f, p, y, x: (f("product", -2 * x, y),), turns=_GAUSSIAN),
    "softplus": Operator(lambda f, p, y, x: (f("sigmoid", x),), turns=((), *_SIGMOID)),
    "gelu": Operator(
        _gelu_slope,
        turns=(
            (-0.7517915246935645,),
            _mirrored(2**0.5),
            _mirrored(0, 2),
            _mirrored((3.5 - 8.25**0.5) ** 0.5, (3.5 + 8.25**0.5) ** 0.5),
        ),
    ),
    # x · sigmoid(p·x). The turns are those for p = 1.
    "swish": Operator(
        _swish_slope,
        parameter=ONE,
        turns=(
            (-1.2784645427610738,),
            _mirrored(2.3993572805154677),
            _mirrored(0, 3.435840993535111),
            _mirrored(1.0319582417807491, 4.429235100557228),
        ),
    ),
    # x from 0 on, and p·(exp(x) − 1) below.
    "elu": Operator(
        lambda f, p, y, x: (f("exp", -f("relu", -x)) * p + f("gate", x, _1 * (1 - p)),),
        parameter=ONE,
    ),
    "sin": Operator(lambda f, p, y, x: (f("cos", x),)),
    "cos": Operator(lambda f, p, y, x: (-f("sin", x),)),
    "exp": Operator(lambda f, p, y, x: (y,), turns=_MONOTONE),
}

# Those that are defined everywhere, and rise strictly.
INCREASING = frozenset({"identity", "tanh", "sigmoid", "arctan", "softplus", "exp", "erf"})

OPERATORS = ACTIVATIONS | {
    "erf": Operator(lambda f, p, y, x: (2 * _bell(f, x),), turns=((), *_GAUSSIAN)),
    "reciprocal": Operator(
        lambda f, p, y, x: (-f("square", y),),
        exact=lambda p, x: 1 / x,
        turns=_MONOTONE,
        undefined="a divisor may be 0",
    ),
    "sqrt": Operator(
        lambda f, p, y, x: (f("reciprocal", y) / 2,),
        turns=_MONOTONE,
        undefined="the argument of a square root may be negative",
    ),
    "log": Operator(
        lambda f, p, y, x: (f("reciprocal", x),),
        turns=_MONOTONE,
        undefined="the argument of a logarithm may be 0 or less",
    ),
    # x to the power p. It needs x ≥ 0 unless p is whole, and x ≠ 0 if p < 0.
    "power": Operator(
        lambda f, p, y, x: (f("power", x, parameter=p - 1) * p,),
        parameter=ONE,
        turns=_AT_ZERO,
        undefined="a power may have a negative base, or divide by 0",
    ),
    "tan": Operator(
        lambda f, p, y, x: (1 + f("square", y),), undefined="a tangent may be taken at a pole"
    ),
    "floor": Operator(lambda f, p, y, x: (Affine(),), exact=lambda p, x: Rational(math.floor(x))),
    # A half goes to the even neighbour.
    "round": Operator(lambda f, p, y, x: (Affine(),), exact=lambda p, x: Rational(round(x))),
    # atan2(b, a) is the angle of the point (a, b), above −π and at most π.
    "atan2": Operator(_atan2_partials, arity=2, undefined="both arguments of atan2 may be 0"),
    # a / √(a² + max(s, 0)): an entry over its vector's length, if s sums the other squares.
    "normalize": Operator(
        _normalize_partials, arity=2, undefined="a vector that may be 0 is divided by its length"
    ),
}
