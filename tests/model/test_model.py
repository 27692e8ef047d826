import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrownet import InputError, Layer, Network, Query
from narrownet.model import numbers
from narrownet.model.activation import GATE, IDENTITY, PRODUCT, RELU
from narrownet.model.affine import Affine
from narrownet.model.network import FloatLayer
from narrownet.model.numbers import Rational, count, rational
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import And, Constraint, Or, branches
from narrownet.model.scalar_graph import ScalarGraph


@pytest.mark.parametrize("text", ["0.1", "-.5", "5.", "1E-3", "+2e+2", " -3/4 ", "007", "0.010"])
def test_text_is_read_as_fraction_reads_it(text):
    assert rational(text) == Fraction(text)


@pytest.mark.parametrize("text", ["", ".", "1/0", "nan", "1e99999999", "1,5", "--1", "٣"])
def test_other_text_is_refused(text):
    with pytest.raises(InputError):
        rational(text)


def test_long_numbers_are_written_in_hexadecimal():
    value = Rational(-(3**20000), 2**30000)
    assert numbers.as_text(value).startswith("-0x")
    assert rational(numbers.as_text(value)) == value


def test_counts():
    assert [count(text) for text in ("2^64", "1e6", "1_000", 0)] == [2**64, 10**6, 1000, 0]
    for text in ("-1", "1.5", "9^99999999999", "many"):
        with pytest.raises(InputError):
            count(text)


@given(st.fractions(), st.integers(-1200, 1200))
def test_directed_rounding_encloses(fraction, exponent):
    value = fraction * Fraction(2) ** exponent
    assert numbers.float_below(rational(value)) <= value <= numbers.float_above(rational(value))


@given(st.integers(), st.integers(0, 40), st.integers(0, 40))
def test_decimals_are_exact(numerator, twos, fives):
    value = Fraction(numerator, 2**twos * 5**fives)
    assert Fraction(numbers.as_decimal(rational(value))) == value


@pytest.mark.parametrize("seed", range(30))
def test_a_graph_and_its_layers_compute_the_same(seed):
    rng = random.Random(seed)
    graph = ScalarGraph(3)
    start = [Rational(rng.randint(-9, 9), 4) for _ in range(3)]
    known = list(zip(graph.inputs, start, strict=True))

    def mix():
        (f, a), (g, b), c = rng.choice(known), rng.choice(known), rng.randint(-2, 2)
        return f * c - g + 1, a * c - b + 1

    for _ in range(12):
        activation = rng.choice([RELU, RELU, GATE, PRODUCT, IDENTITY])
        forms, values = zip(*(mix() for _ in range(activation.arity)), strict=True)
        known.append((graph.neuron(activation, *forms), activation(*values)))
    forms, values = zip(mix(), mix(), known[-1], strict=True)
    assert graph.network(forms)(start) == values


def test_unrolling_iterates():
    hidden = Layer.dense([[1, -2], ["1/3", 1], [-1, 0]], [0, 1, 2])
    block = Network((hidden, Layer.dense([[1, 0, -1], [0, 1, 1]], [0, -1], "identity")))
    assert block.unroll(3)([1, "1/2"]) == block(block(block([1, "1/2"])))
    assert block.unroll(3).depth == 3


def test_a_huge_expansion_is_refused():
    either = Or((Constraint(Affine.variable(0)), Constraint(Affine.variable(1))))
    assert len(branches(And((either,) * 5))) == 32
    with pytest.raises(InputError, match="branches"):
        branches(And((either,) * 60))


def test_a_target_may_mention_the_start():
    double = Network((Layer.dense([[2]], [0], "identity"),))
    grew = Query(1, 1, Constraint(Affine.variable(0) - Affine.variable(1) + 5))
    problem = Problem.of(double, grew, Horizon.of(steps=2))
    (case,) = problem.cases
    for x, expected in [(1, False), (2, True)]:
        reached = problem.network(problem.network([x, x]))
        assert all(c.holds(reached) for c in case.targets[0]) == expected


def test_a_float_layer_computes_what_its_rows_say():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(6, 5)) * 2.0 ** rng.integers(-900, 900, (6, 5))
    weights[rng.random((6, 5)) < 0.2] = 0
    point = (
        Rational(0),
        *(Rational(int(a), 7 + abs(int(b))) for a, b in rng.integers(-99, 99, (4, 2))),
    )
    layer = FloatLayer(weights, rng.normal(size=6), IDENTITY)
    assert layer(point) == tuple(row(point) for row in layer.rows)
