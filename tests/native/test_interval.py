"""The C intervals against mpmath and exact fractions."""

import ctypes
import itertools
import math
import operator
import random
import sys
from fractions import Fraction
from pathlib import Path

import mpmath
import pytest

from narrownet.native import build, target

INF, MAX = math.inf, sys.float_info.max
EDGES = [0, 5e-324, 1e-310, 2e-308, 1e-290, 1e-160, 1e-17, 0.35, 0.4142, 0.5, 0.7071, 1, 2, 2.4142]
EDGES += [2.5, 6, 20, 27, 700, 709, 710, 745, 2**20, 1e17, 1e160, MAX]
EDGES += [k * math.pi / 2 for k in (0.5, 1, 2, 3, 4, 29, 204551)]
UNARY = {
    **{name: getattr(mpmath, name) for name in ("sqrt", "log", "sin", "cos", "tan", "atan")},
    **{name: getattr(mpmath, name) for name in ("exp", "expm1", "tanh", "sigmoid")},
    "erf": lambda x: mpmath.erf(max(-40, min(x, 40))),
    "square": lambda x: x * x,
}


@pytest.fixture(scope="module", params=sorted({"baseline", target()}))
def call(request, tmp_path_factory):
    library = build.BUILT / f"test.{tmp_path_factory.mktemp('c').name}.so"
    flags = build.FLAGS + build.TARGETS[request.param]
    build._compile(Path(__file__).with_name("interval_calls.c"), flags, library)
    code = ctypes.CDLL(str(library))
    library.unlink()

    def run(name, a, b=(0, 0)):
        cells = (ctypes.c_double * 6)(*a, *b)
        code[f"call_{name}"](cells)
        return cells[4], cells[5]

    with mpmath.workprec(200):
        yield run


def points(count):
    rng = random.Random(1)
    near = [math.nextafter(x, to) for x in EDGES for to in (0, x, MAX)]
    drawn = [rng.random() * 10 ** rng.choice([-8, -1, 0, 0.5, 1, 2, 6]) for _ in range(count)]
    return [sign * x for x in near + drawn for sign in (1, -1)]


@pytest.mark.parametrize("name", UNARY)
def test_a_point_is_enclosed_tightly(call, name):
    for x in points(300):
        low, high = call(name, (x, x))
        if (name == "sqrt" and x < 0) or (name == "log" and x <= 0):
            assert math.isnan(low) and math.isnan(high)
        elif name != "tan" or abs(x) <= 2**20:
            value = UNARY[name](mpmath.mpf(x))
            assert low <= value <= high, x
            assert abs(x) > 700 or high - low <= 1e-13 * abs(value) + 1e-300, x


@pytest.mark.parametrize("name", UNARY)
def test_an_interval_holds_the_values_inside(call, name):
    rng = random.Random(2)
    for _ in range(200):
        a = rng.uniform(0.01 if name in ("sqrt", "log") else -9, 9)
        b = a + rng.random() ** 2 * 8
        low, high = call(name, (a, b))
        turns = [k * mpmath.pi / 2 for k in range(-6, 12) if a <= k * mpmath.pi / 2 <= b]
        values = [UNARY[name](mpmath.mpf(x)) for x in (a, b, *turns)]
        if name == "tan" and max(map(abs, values)) > 1e30:
            assert math.isnan(low) and math.isnan(high)
        else:
            assert low <= min(values) and max(values) <= high
            assert (low, high) == pytest.approx((float(min(values)), float(max(values))))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_arithmetic_rounds_to_the_neighbouring_doubles(call, name):
    exact = getattr(operator, "truediv" if name == "div" else name)
    for a, b in itertools.product(points(20)[::5], repeat=2):
        if b or name != "div":
            low, high = call(name, (a, a), (b, b))
            value = exact(Fraction(a), Fraction(b))
            assert low <= value <= high and low < INF and high > -INF
            if min(abs(a), abs(value)) > 1e-280 and abs(value) < 1e300:
                assert high == (low if low == value else math.nextafter(low, INF))


def test_products_quotients_and_angles_of_intervals_of_every_sign(call):
    spans = list(itertools.combinations_with_replacement([-4, -0.5, 0, 1, 8], 2))
    for a, b in itertools.product(spans, repeat=2):
        corners = list(itertools.product(a, b))
        products = [x * y for x, y in corners]
        assert call("mul", a, b) == (min(products), max(products))
        if b[0] <= 0 <= b[1]:
            assert math.isnan(call("div", a, b)[0])
        else:
            quotients = [x / y for x, y in corners]
            assert call("div", a, b) == (min(quotients), max(quotients))
        low, high = call("atan2", a, b)
        if a[0] <= 0 <= a[1] and b[0] <= 0 <= b[1]:
            assert math.isnan(low)
        else:
            assert all(low <= mpmath.atan2(x, y) <= high for x, y in corners)


def test_powers(call):
    for x, p in itertools.product(points(10), [-3, -2, -0.5, 0, 0.3, 0.5, 1, 2, 2.5, 7]):
        low, high = call("pow", (x, x), (p, p))
        if (x < 0 and p % 1) or (x == 0 and p < 0):
            assert math.isnan(low)
        else:
            assert low <= mpmath.mpf(x) ** p <= high
    assert call("pow", (-2, 3), (2, 2)) == (0, 9)
    assert call("pow", (-INF, 3), (3, 3)) == (-INF, 27)
    assert call("pow", (0, 4), (1.5, 1.5)) == (0, pytest.approx(8))


def test_unbounded_and_undefined_arguments(call):
    entire, undefined = (-INF, INF), (math.nan, math.nan)
    assert call("mul", entire, (0, 0)) == call("mul", (0, 0), entire) == (0, 0)
    assert call("div", (1, INF), (1, INF)) == call("exp", entire) == (0, INF)
    assert call("tanh", entire) == call("erf", entire) == call("sin", entire) == (-1, 1)
    assert call("sigmoid", entire) == (0, 1)
    assert call("log", (1, INF)) == (0, INF)
    for name in [*UNARY, "add", "sub", "mul", "div", "atan2", "pow"]:
        assert all(map(math.isnan, call(name, undefined, (0, 0))))
