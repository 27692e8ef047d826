import mpmath
import pytest
from smooth_oracle import evaluate, read_layers, real
from transfer_cases import cube_points, tent

import narrownet
from narrownet import InputError, Layer, Network
from narrownet.model.activation import Activation
from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.orbit import enclosed
from narrownet.orbit.enclosed import iterate_enclosed


def assert_holds(box, values):
    assert all(real(low) <= y <= real(high) for (low, high), y in zip(box, values, strict=True))


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "arctan", "gaussian", "sin", "gelu", "elu"])
def test_boxes_hold_the_run_through_product_layers(tmp_path, name):
    path = tmp_path / "smooth.json"
    network = narrownet.smooth(tent(), name, steps=3, delta="1e-3", output=path).network
    with mpmath.workprec(1200):
        layers = read_layers(path)
        for point in cube_points(5, 2):
            start = tuple(map(Rational, point))
            box, done = iterate_enclosed(network, start, 3, Budget())
            x = list(map(real, start))
            for _ in range(3):
                x = evaluate(layers, x)
            assert done == 3 and max(high - low for low, high in box) <= enclosed.SHARP
            assert_holds(box, x)


def test_a_chaotic_run_raises_its_own_precision():
    network = Network((Layer.dense([[3]], [0], "sin"),))
    box, _ = iterate_enclosed(network, (Rational(1, 3),), 1000, Budget())
    with mpmath.workprec(4000):
        x = mpmath.mpf(1) / 3
        for _ in range(1000):
            x = mpmath.sin(3 * x)
        assert_holds(box, [x])
    assert box[0][1] - box[0][0] <= enclosed.SHARP


def test_errors_pass_through_dependent_rows():
    """A start that is rounded, then magnified by 2⁶⁰ through rows that are tied to each other."""
    big = 2**60
    first = Layer.dense([[big], [2 * big], [-big]], [Rational(-big, 3), Rational(-2 * big, 3), 0])
    network = Network(
        (
            Layer(first.rows, 1, Activation("sin"), carry=1),
            Layer.dense([[1, 3, 0]], ["1/3"], "identity"),
        )
    )
    ((low, high),), _ = iterate_enclosed(network, (Rational(1, 3),), 5, Budget())
    assert low <= Rational(1, 3) <= high


def test_overflow_and_a_spent_budget():
    network = Network((Layer.dense([[1]], [0], "exp"),))
    with pytest.raises(InputError, match="step 4 overflows"):
        iterate_enclosed(network, (Rational(2),), 9, Budget())
    assert iterate_enclosed(network, (Rational(2),), 9, Budget.of(0)) == (((2, 2),), 0)
