"""The checker's interval arithmetic, against exact rationals and mpmath."""

import itertools
import math
import random
import sys

import mpmath as mp
import numpy as np
import pytest
from operator_values import FUNCTIONS

from narrownet.checker import interval
from narrownet.model.activation import Activation
from narrownet.model.numbers import Rational, float_above, float_below
from narrownet.model.operators import OPERATORS
from narrownet.model.proof import ProofError

INF, NAN, MAX = math.inf, math.nan, sys.float_info.max
PARAMETERS = {
    "leaky_relu": ["1/100", "-2"],
    "elu": ["1", "1/3"],
    "swish": ["1", "-17/10", "0"],
    "power": ["0", "3", "4", "-2", "1/3", "5/2", "-3/2"],
}
UNARY = [
    Activation(name, Rational(p))
    for name, row in OPERATORS.items()
    if row.arity == 1
    for p in PARAMETERS.get(name, ["0"])
]
BINARY = [Activation(name) for name, row in OPERATORS.items() if row.arity == 2]
SMOOTH = ["sigmoid", "softplus", "tanh", "arctan", "gaussian", "erf", "gelu", "swish", "sin", "cos"]


@pytest.fixture(autouse=True)
def _precision():
    with mp.workprec(200):
        yield


def oracle(activation):
    p = mp.mpf(int(activation.parameter.numerator)) / int(activation.parameter.denominator)
    return lambda *arguments: FUNCTIONS[activation.name](p, *arguments)


def ends(name, *arguments, order=0, p=0):
    activation, boxes = Activation(name, Rational(p)), [np.array(a, float) for a in arguments]
    if order:
        return interval.derivative(activation, boxes[0], order).tolist()
    return interval.image(activation, *boxes).tolist()


def random_interval(rng):
    low = rng.choice([0.0, rng.uniform(-5, 5), rng.uniform(0, 2), rng.uniform(-30, 30)])
    width = rng.choice([1e-6, 0.1, 1, 8]) * rng.uniform(0.5, 1)
    return rng.choice([(low, low + width), (low - width, low)])


def test_every_operator_has_a_code():
    assert sorted(interval.NAMES) == sorted(OPERATORS)
    with pytest.raises(ProofError, match="custom"):
        interval.code(Activation("custom"))


def test_arithmetic_gives_the_nearest_floats_outside():
    rng = random.Random(0)
    values = [0.0, 1.0, 0.5, 3.0, 0.1, MAX, 5e-324, 2.0**-1022, 2.0**-537, 2.0**53]
    values += [rng.uniform(1, 2) * 2.0 ** rng.randint(-k, k) for k in (3, 60, 1020) * 6]
    values += [-v for v in values]
    boxes = [(v, v) for v in values] + [sorted(rng.sample(values, 2)) for _ in range(25)]
    pairs = np.array(list(itertools.product(boxes, boxes)))
    for function, exact in ((interval.add, Rational.__add__), (interval.mul, Rational.__mul__)):
        results = function(pairs[:, 0], pairs[:, 1]).tolist()
        for (a, b), (low, high) in zip(pairs.tolist(), results, strict=True):
            corners = [exact(Rational(u), Rational(v)) for u in a for v in b]
            best = float_below(min(corners)), float_above(max(corners))
            assert low <= best[0] and best[1] <= high
            assert (low, high) == best or any(0 < abs(c) < 2.0**-899 for c in corners)
    for v in filter(None, values):
        low, high = ends("reciprocal", (v, v))
        assert (low, high) == (float_below(1 / Rational(v)), float_above(1 / Rational(v)))
        low, high = ends("sqrt", (abs(v), abs(v)))
        assert Rational(low) ** 2 <= abs(v) <= Rational(high) ** 2


def test_exact_results_stay_exact():
    assert ends("square", (-1, 3)) == [0, 9]
    assert ends("square", (1e-200, 1))[0] == 0
    assert ends("relu", (-INF, 0.1)) == [0, 0.1]
    assert ends("sqrt", (0, 2.25)) == [0, 1.5]
    assert ends("power", (-2, 3), p=3) == [-8, 27]
    assert ends("product", (0, 0), (-INF, INF)) == [0, 0]
    for name in ("tanh", "sin", "tan", "arctan", "erf", "gelu", "swish", "elu"):
        assert ends(name, (0, 0), p=1) == [0, 0]
    assert ends("exp", (-INF, 0)) == [0, 1]
    assert ends("cos", (-4, 4)) == ends("tanh", (-INF, INF)) == [-1, 1]
    assert ends("sigmoid", (0, 800)) == [0.5, 1]


@pytest.mark.parametrize("activation", UNARY, ids=lambda a: f"{a.name}({a.parameter})")
def test_derivatives_hold_the_divided_differences(activation):
    rng, f, checked = random.Random(1), oracle(activation), 0
    for _ in range(30):
        low, high = box = random_interval(rng)
        for order in range(4):
            least, most = interval.derivative(activation, np.array(box), order).tolist()
            if math.isnan(least):
                assert activation.undefined and math.isnan(most)
                continue
            for spread in (1, mp.mpf(2) ** -20):
                step = (mp.mpf(high) - low) * spread / 4
                start = low + (mp.mpf(high) - low - order * step) * rng.choice([0, rng.random(), 1])
                values = [f(start + k * step) for k in range(order + 1)]
                slack = (1 + abs(values[0])) * mp.mpf(2) ** -190 / step**order
                assert least - slack <= mp.difference(values, order) / step**order <= most + slack
                checked += 1
    assert checked >= 60


@pytest.mark.parametrize("name", SMOOTH)
def test_ranges_reach_every_turn_and_no_further(name):
    activation, grid = Activation(name, Rational(1)), np.linspace(-7, 7, 57) + 0.01
    f = oracle(activation)
    series = [list(mp.diffs(f, mp.mpf(x), 4)) for x in grid]
    for order in range(4):
        for k in range(len(grid) - 1):
            values = [series[k][order], series[k + 1][order]]
            if series[k][order + 1] * series[k + 1][order + 1] < 0:
                with mp.workprec(80):
                    turn = mp.findroot(
                        lambda x, n=order + 1: mp.diff(f, x, n),
                        grid[k : k + 2].tolist(),
                        "anderson",
                    )
                values.append(mp.diff(f, turn, order))
            low, high = interval.derivative(activation, grid[k : k + 2], order).tolist()
            assert -1e-30 <= min(values) - low < 1e-9 and -1e-30 <= high - max(values) < 1e-9


@pytest.mark.parametrize("activation", BINARY, ids=lambda a: a.name)
def test_partial_derivatives_hold_the_differences(activation):
    rng, f, checked = random.Random(2), oracle(activation), 0
    for _ in range(80):
        a, b = random_interval(rng), random_interval(rng)
        for i, j in ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)):
            low, high = interval.partial(activation, np.array(a), np.array(b), i, j).tolist()
            if math.isnan(low):
                assert activation.undefined and a[0] <= 0 <= a[1] and b[0] <= 0
                continue
            h, k = ((mp.mpf(top) - bottom) / rng.choice([2, 1024]) for bottom, top in (a, b))
            u, v = rng.choice([a[0], a[1] - i * h]), rng.choice([b[0], b[1] - j * k])
            rows = [[f(u + m * h, v + n * k) for n in range(j + 1)] for m in range(i + 1)]
            value = mp.difference([mp.difference(row, j) for row in rows], i) / h**i / k**j
            assert low <= value + 1e-30 and value - 1e-30 <= high
            checked += 1
    assert checked >= 300


@pytest.mark.parametrize("activation", UNARY, ids=lambda a: f"{a.name}({a.parameter})")
def test_extreme_arguments(activation):
    f = oracle(activation)
    for x in (s * v for v in (5e-324, 1e-160, 30.0, 720.0, 1e15) for s in (1, -1)):
        for box in ((x, x), (x, INF), (-INF, x)):
            low, high = interval.image(activation, np.array(box)).tolist()
            if not (math.isnan(low) and activation.undefined):
                assert low <= f(mp.mpf(x)) <= high and low < INF and high > -INF


def test_what_may_be_undefined_is_nan():
    cases = [
        ends("reciprocal", (0, 1)),
        ends("sqrt", (-5e-324, 1)),
        ends("log", (0, 1)),
        ends("log", (-2, -1), order=1),
        ends("power", (-1, 1), p="1/3"),
        ends("power", (0, 1), p="-1/2"),
        ends("power", (-1, 1), p=-2),
        # This ends only if NaN does not branch at each binary digit of the power.
        ends("power", (-1, 1), p=1 - 2**53),
        ends("tan", (1.5, 1.6)),
        ends("tan", (0, 6.3)),
        ends("atan2", (0, 1), (-1, 0)),
        ends("normalize", (-1, 1), (0, 1)),
    ]
    for bad in np.array([(NAN, NAN), (0, NAN), (NAN, 0), (1, 0), (INF, INF)]):
        cases += [interval.derivative(a, bad, order) for a in UNARY for order in range(4)]
        for other in np.array([(0.0, 0.0), (-2.0, -1.0)]):
            cases += [interval.image(a, *xs) for a in BINARY for xs in ((bad, other), (other, bad))]
            cases.append(interval.add(bad, other))
    assert np.isnan(cases).all()


def test_enclosing_exact_numbers():
    third, huge = Rational(1, 3), Rational(10) ** 400
    assert interval.enclose(np.array([[0.1]])).tolist() == [[[0.1, 0.1]]]
    low, high = interval.enclose(third)
    assert Rational(low) < third < Rational(high) and high == math.nextafter(low, 1)
    assert interval.enclose([huge, 2**53 + 1]).tolist() == [[MAX, INF], [2**53, 2**53 + 2]]
