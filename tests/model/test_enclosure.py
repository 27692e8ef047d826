import random

import mpmath
import pytest
from flint import arb, ctx
from smooth_oracle import FUNCTIONS, real

from narrownet.model.activation import GATE, NAMES, PRODUCT, Activation, CustomActivation
from narrownet.model.enclosure import ball, derivative, enclose, endpoints, image, span
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational as Q

UNARY = [Activation.named(name) for name in NAMES if name not in ("gate", "product")]
UNARY += [Activation("swish", Q(p)) for p in ("-3/2", "0", "1/3")] + [Activation("elu", Q(2))]
each = pytest.mark.parametrize("activation", UNARY, ids=lambda a: f"{a.name}-{a.parameter}")


def oracle(activation, x, order):
    function, parameter = FUNCTIONS[activation.name], real(activation.parameter)
    return mpmath.diff(lambda u: function(u, parameter), real(x), order)


@each
@pytest.mark.parametrize("order", range(4))
def test_balls_hold_the_true_range_and_little_more(activation, order):
    grid = [Q(2 * i + 1, 16) for i in range(-48, 48)]
    with mpmath.workprec(90):
        values = [oracle(activation, x, order) for x in grid]
        choose = random.Random(order)
        for _ in range(40):
            i = choose.randrange(len(grid))
            j = min(i + choose.choice([0, 2, 5, 12, 90]), len(grid) - 1)
            found = derivative(activation, span(grid[i], grid[j]), order)
            if not found.is_finite():
                assert activation.name in ("relu", "leaky_relu", "elu") and order >= 2
                assert grid[i] < 0 < grid[j]
                continue
            low, high = map(real, endpoints(found))
            least, most = min(values[i : j + 1]), max(values[i : j + 1])
            assert low - 1e-20 <= least and most <= high + 1e-20
            assert high - low <= (most - least) * 1.1 + 0.07 * (i < j) + 1e-10


@each
@pytest.mark.parametrize("order", range(4))
def test_huge_arguments_stay_finite(activation, order):
    for x in (Q(2) ** 5000, -(Q(2) ** 5000), Q(10**9), -Q(10**9)):
        if activation.name != "exp" or x < 0:
            for argument in (ball(x), span(x, 2 * x)):
                low, high = endpoints(derivative(activation, argument, order))
                assert -9 * x * x <= low <= high <= 9 * x * x


def test_saturated_values_are_sharp():
    big = ball(Q(2) ** 3000)
    with ctx.workprec(4000):
        for name in ("gelu", "softplus", "swish", "elu"):
            assert abs(enclose(Activation.named(name), big) - big) < 2.0**-900
        assert abs(enclose(Activation("sigmoid"), -big)) < 2.0**-900


def test_overflow_is_an_error_only_when_ends_are_asked_for():
    with pytest.raises(OverflowError):
        endpoints(enclose(Activation("exp"), ball(Q(10) ** 400)))
    assert not enclose(Activation("relu"), arb.nan()).is_finite()


def test_two_arguments():
    low, high = endpoints(enclose(PRODUCT, span(Q(1), Q(3)), span(Q(1), Q(3))))
    assert 0.99 < low <= 1 and 9 <= high < 9.01
    assert enclose(GATE, arb(0), arb(5)) == 5
    assert enclose(GATE, arb(-1), arb(5)) == 0
    low, high = endpoints(enclose(GATE, arb(0, 1), arb(5)))
    assert low <= 0 and high >= 5


def test_image_of_a_network():
    layer = Layer.dense([[1, "1/3"], [2, -1]], [0, 1], "tanh")
    network = Network((Layer(layer.rows, 2, layer.activation, carry=1),))
    with ctx.workprec(200), mpmath.workprec(300):
        bent, carried = map(endpoints, image(network, [arb(1), arb(2)]))
        assert real(bent[0]) <= mpmath.tanh(mpmath.mpf(5) / 3) <= real(bent[1])
    assert bent[1] - bent[0] < 2.0**-190
    assert carried == (1, 1)


@pytest.mark.parametrize("order", range(4))
def test_custom_derivatives_come_from_differences(order):
    custom = CustomActivation(lambda x: x.sin(), center=1, second=1, third=1)
    x = span(Q(9, 10), Q(11, 10))
    low, high = endpoints(derivative(custom, x, order))
    for u in (Q(9, 10), Q(1), Q(11, 10)):
        assert real(low) <= oracle(Activation("sin"), u, order) <= real(high)
    assert not derivative(custom, arb(5), 1).is_finite()
