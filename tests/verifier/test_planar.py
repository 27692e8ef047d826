import random
from fractions import Fraction

import pytest
from planar_cases import constraints, random_network, random_starts, tents
from problems import z3_verdict

import narrownet
from narrownet import Layer, Network, Query
from narrownet.model.activation import RELU
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import ONE
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint
from narrownet.verifier.enumeration import engine as enumeration
from narrownet.verifier.planar import engine
from narrownet.verifier.search import finish, finish_ranges
from narrownet.verifier.shape import Shape


def test_random_problems_agree_with_z3():
    rng, verdicts = random.Random(0), []
    for _ in range(150):
        size = rng.choice([1, 2, 2, 3, 4])
        targets = tuple(constraints(rng, size, rng.randint(1, 3)) for _ in range(rng.randint(1, 2)))
        horizon = rng.choice([Horizon(1, 1), Horizon(1, 1), Horizon(0, 2), Horizon(3, 3)])
        case = Case(random_starts(rng, size), targets)
        problem = Problem(random_network(rng, size), (case,), horizon)
        assert Shape(problem).planar
        verdicts.append(finish(engine.search, problem, Budget()).status)
        assert verdicts[-1] == z3_verdict(problem)
    assert min(map(verdicts.count, ("sat", "unsat"))) > 35


def test_ranges_are_those_of_all_the_pieces():
    rng = random.Random(1)
    for _ in range(50):
        size = rng.randint(1, 3)
        case = Case(random_starts(rng, size, bounded=True), ((),))
        horizon = rng.choice([Horizon(1, 1), Horizon(0, 2)])
        problem = Problem(random_network(rng, size), (case,), horizon)
        ours, listed = (
            finish_ranges(method.ranges, problem, ONE, Budget()) for method in (engine, enumeration)
        )
        assert (ours.inner, ours.outer, ours.tube) == (listed.inner, listed.outer, listed.tube)


@pytest.mark.parametrize("inputs", [1, 32])
def test_a_thousand_folds(inputs, tmp_path):
    path = tmp_path / "tents.onnx"
    narrownet.save_network(tents(1000, inputs), path)
    box = [(0, 1)] * inputs
    assert narrownet.verify(Query.boxes(box, [("1.001", None)]), path).verdict == "unsat"
    found = narrownet.verify(Query.boxes(box, [("1/3", "1/3")]), path)
    assert tents(1000, inputs)(found.witness) == (Fraction(1, 3),)
    assert narrownet.bound(Query.boxes(box, [(None, None)]), path).outer == ((0, 1),)


def test_witnesses_far_out_or_close_to_an_open_face():
    """Only x < 2⁻⁹⁹ comes below the target, and only x > 2⁹⁹ above it."""
    x, halves = Affine.variable(0), Network((Layer.dense([["1/2"]], [0]),) * 100)
    doubles = Network((Layer.dense([[2]], [0]),) * 100)
    for network, target, verdict in (
        (doubles, Constraint(x - 2, strict=True), "sat"),
        (doubles, Constraint(x), "unsat"),
        (halves, Constraint(1 - x), "sat"),
    ):
        case = Case((Constraint(-x, strict=True),), ((target,),))
        problem = Problem(network, (case,), Horizon(1, 1))
        assert finish(engine.search, problem, Budget()).status == verdict


def test_an_image_that_repeats_is_safe_for_ever():
    query = Query.boxes([(0, "1/8")], [("1.5", None)])
    assert (
        finish(engine.search, Problem.of(tents(2), query, Horizon(0, None)), Budget()).status
        == "unsat"
    )


def test_only_relu_of_width_two_is_planar():
    rows = [Affine.variable(0)] * 3
    for layer in (Layer(rows, 1), Layer(rows, 1, RELU, 1), Layer.dense([[1]], [0], "leaky_relu")):
        assert not Shape(Problem(Network((layer,)), (), Horizon(1, 1))).planar
