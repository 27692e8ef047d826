"""The rule `balls`: one small box is followed to the end of the horizon in high precision.

["balls"] is the whole section. The box is the one that the starts state, and the disturbances
keep their whole range. At each step that counts, every target has a constraint that fails on the
balls. Where one precision leaves a doubt, the next is taken. The arithmetic is Arb's (Johansson,
IEEE Transactions on Computers, 2017).
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from flint import arb, fmpq

from narrownet.checker.terms import Section, require
from narrownet.model.activation import Activation
from narrownet.model.evaluation import Objects, evaluate
from narrownet.model.graph import Dense, Sparse
from narrownet.model.numbers import Rational
from narrownet.model.precision import working_precision
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import ProofError, Records
from narrownet.model.query import Constraint, stated_box

PRECISIONS, MAX_STEPS = (2**8, 2**11, 2**14), 2**12
_ZERO, _UNDEFINED = arb(0), arb("nan")


class _DoubtError(Exception):
    """An operator may be undefined, or has overflowed."""


def check(problem: Problem, case: Case, first: Any, records: Records, section: Section) -> None:
    """Check a section with this rule."""
    require(len(first) == 1, "a record is malformed")
    for precision in PRECISIONS:
        with working_precision(precision), suppress(_DoubtError):
            if _misses(problem, case):
                return
    raise ProofError("the orbit may meet a target, or leave an operator's domain")


def _misses(problem: Problem, case: Case) -> bool:
    box, last = stated_box(case.init, problem.states), problem.horizon.last
    if box is None or last is None or last > MAX_STEPS:
        raise ProofError("the rule does not fit the starts or the horizon")
    x, noise = ([_hull(*map(_ball, side)) for side in b] for b in (box, problem.disturbances))
    targets = [[(_row(c), c.strict) for c in target] for target in case.targets]

    @cache
    def weights(node: Dense | Sparse) -> tuple[Objects, Objects]:
        balls = np.vectorize(_ball, [object])
        return balls(node.weights), balls(node.bias)

    def affine(node: Dense | Sparse, values: Objects) -> Any:
        (matrix, bias), read = weights(node), values[node.sources]
        sums = read @ matrix.T if isinstance(node, Dense) else (read * matrix).sum(axis=1)
        return (sums + bias).ravel()

    for step in range(last + 1):
        if step:
            x = evaluate(problem.graph, [_ZERO, *x, *noise], affine, _apply)
        for target in targets if step in problem.horizon else ():
            rows = ((sum((w * x[i] for i, w in ws), c), strict) for (c, ws), strict in target)
            if not any(row >= 0 if strict else row > 0 for row, strict in rows):
                return False
    return True


def _ball(exact: Any) -> arb:
    value = Rational(exact)
    return arb(fmpq(int(value.numerator), int(value.denominator)))


def _row(constraint: Constraint) -> tuple[arb, list[tuple[int, arb]]]:
    """Return a multiple in whole numbers, so that a tie stays exact."""
    form = constraint.form
    form *= math.lcm(form.constant.denominator, *(w.denominator for _, w in form.terms))
    return _ball(form.constant), [(i, _ball(w)) for i, w in form.terms]


def _hull(a: arb, b: arb) -> arb:
    return a if a == b else a.union(b)


def _relu(x: arb) -> arb:
    return x if x >= 0 else _ZERO if x <= 0 else x.upper().union(_ZERO)


def _sigmoid(x: arb) -> arb:
    return 1 / (1 + (-x).exp())


def _round(x: arb) -> arb:
    up, down = (x + 0.5).floor(), (x - 0.5).ceil()
    return 2 * (up / 2).floor() if (x + 0.5).is_integer() else _hull(down, up)


def _power(p: Rational, x: arb) -> arb:
    if p.denominator == 1:
        return x ** int(p)
    return x ** _ball(p) if x > 0 else x if x == 0 and p > 0 else _UNDEFINED


# These never fall, so their values at the ends of a ball bound them.
_RISING: dict[str, Callable[[arb], arb]] = {
    "sigmoid": _sigmoid,
    "softplus": lambda x: _relu(x) + (-abs(x)).exp().log1p(),
    "round": _round,
    "arctan": arb.atan,
    **{name: getattr(arb, name) for name in ("tanh", "exp", "erf", "floor", "sqrt", "log")},
}
# Each takes the parameter, and then the arguments.
_OTHERS: dict[str, Callable[..., arb]] = {
    "identity": lambda p, x: x,
    "relu": lambda p, x: _relu(x),
    "leaky_relu": lambda p, x: _relu(x) - _ball(p) * _relu(-x),
    "elu": lambda p, x: _relu(x) + _ball(p) * (-_relu(-x)).expm1(),
    "gate": lambda p, t, v: v if t >= 0 else _ZERO if t < 0 else _hull(v, _ZERO),
    "square": lambda p, x: x * x,
    "product": lambda p, a, b: a * b,
    "reciprocal": lambda p, x: 1 / x,
    "power": _power,
    "gaussian": lambda p, x: (-x * x).exp(),
    "gelu": lambda p, x: x * (-x / arb(2).sqrt()).erfc() / 2,
    "swish": lambda p, x: x * _sigmoid(_ball(p) * x),
    "sin": lambda p, x: x.sin(),
    "cos": lambda p, x: x.cos(),
    "tan": lambda p, x: x.tan(),
    "atan2": lambda p, b, a: _UNDEFINED if 0 in a and 0 in b else arb.atan2(b, a),
    "normalize": lambda p, a, rest: a / (a * a + _relu(rest)).sqrt(),
}


def _apply(activation: Activation, *arguments: arb) -> arb:
    if not all(x.is_finite() for x in arguments):
        raise _DoubtError
    if rising := _RISING.get(activation.name):
        (x,) = arguments
        ends = [rising(x.lower()), rising(x.upper())]
    else:
        ends = [_OTHERS[activation.name](activation.parameter, *arguments)]
    if not all(end.is_finite() for end in ends):
        raise _DoubtError
    return _hull(*ends) if rising else ends[0]
