"""Clause learning against z3 on any network, and against a SAT solver on formulas."""

import csv
import random
from dataclasses import replace

import pytest
from problems import (
    LEAKY,
    random_constraints,
    random_network,
    random_problem,
    random_rectifiers,
    z3_verdict,
)
from programs import (
    checked,
    learning,
    on_unit_box,
    perturbed,
    random_formula,
    shallow_network,
    shuffled,
    solved,
)

import narrownet
from narrownet.model.activation import IDENTITY, RELU
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints, stated_box
from narrownet.verifier.curves import Circuit
from narrownet.verifier.enumeration import engine

ONE_STEP = Horizon(1, 1)


def decided(problem, choosy=False):
    return checked(learning(choosy), problem)[0]


def test_a_circuit_is_its_network_and_its_ranges_hold():
    rng = random.Random(1)
    for _ in range(150):
        size = rng.randint(1, 3)
        network = random_rectifiers(rng, size)
        circuit = Circuit([(Rational(-1), Rational(2))] * size)
        outputs = circuit.inputs
        for layer in network.layers:
            outputs = circuit.apply(layer, outputs)
        for _ in range(4):
            point = [Rational(rng.randint(-6, 12), 6) for _ in range(size)]
            values = variable_values(circuit.parents, point)
            assert all(a <= v <= b for v, (a, b) in zip(values, circuit.ranges, strict=True))
            atoms = [values[v] if k is None else max(values[v] - k, 0) for v, k in circuit.atoms]
            assert tuple(form(atoms) for form in outputs) == network(point)


def variable_values(parents, point):
    values = list(point)
    for curves in parents[len(point) :]:
        values.append(
            sum(
                slope * values[v]
                + sum(weight * max(values[v] - kink, 0) for kink, weight in hinges)
                for v, (slope, hinges) in curves.items()
            )
        )
    return values


def test_any_network_gets_the_verdict_of_z3():
    rng, seen = random.Random(2), []
    while len(seen) < 250:
        problem = random_problem(rng)
        if problem.disturbances or any(
            not stated_box(c.init, problem.states) for c in problem.cases
        ):
            continue
        size, outputs = problem.states, problem.network.outputs
        parts = [random_network(rng, size, n, (RELU, RELU, LEAKY)) for n in (size, outputs)]
        problem = Problem(Network(parts[0].layers + parts[1].layers), problem.cases, ONE_STEP)
        seen.append(decided(problem).status)
        assert seen[-1] == z3_verdict(problem)
    assert min(seen.count("sat"), seen.count("unsat")) > 50


def test_chains_of_curves_get_the_verdict_of_enumeration():
    """Several chains fold one input, so that variables are merged in every way."""
    rng, seen = random.Random(3), []
    for _ in range(150):
        chains, layers = rng.randint(2, 3), []
        values = [Affine.variable(0)] * chains
        for _ in range(rng.randint(2, 5)):
            folds = [(rng.choice([2, 3, 4]), rng.randint(0, 1), rng.randint(1, 3)) for _ in "ab"]
            picks = [folds[rng.random() < 0.25] for _ in values]
            rows = [
                r
                for v, (a, b, c) in zip(values, picks, strict=True)
                for r in (a * v - b, 4 * v - c)
            ]
            layers.append(Layer(rows, layers[-1].outputs if layers else 1))
            values = [
                Affine.variable(2 * i) - Affine.variable(2 * i + 1) * Rational(a, 2)
                for i, (a, _, _) in enumerate(picks)
            ]
        network = Network((*layers, Layer(values, 2 * chains, IDENTITY)))
        problem = on_unit_box(network, random_constraints(rng, chains, rng.randint(1, 3)))
        verdict = decided(problem)
        seen.append(verdict.status)
        assert verdict.status == engine.decide(problem, Budget.of(600)).status
    assert min(seen.count("sat"), seen.count("unsat")) > 30


@pytest.mark.parametrize("deep", [True, False])
def test_formulas_get_the_verdict_of_a_sat_solver(deep):
    rng, seen = random.Random(4), []
    for _ in range(16):
        variables = rng.randint(6, 14)
        clauses = random_formula(rng, variables, 9 * variables // 2, (2, 3, 3, 3, 4))
        if deep:
            reduction = narrownet.reduce_formula(clauses)
            problem = Problem.of(shuffled(reduction.network, rng), reduction.query, ONE_STEP)
        else:
            network = shuffled(shallow_network(clauses, variables), rng)
            problem = on_unit_box(network, box_constraints([(None, 0)] * 2))
        seen.append(decided(problem, choosy=True).status)
        assert seen[-1] == solved(clauses)
    assert {"sat", "unsat"} == set(seen)


def test_networks_that_only_look_like_formulas():
    rng, seen = random.Random(5), []
    for trial in range(120):
        clauses = random_formula(rng, 3, rng.randint(4, 8), (1, 2, 2, 3))
        bound = rng.choice([0, Rational(1, 4), Rational(1, 2), 1, Rational(9, 8)])
        if trial % 2:
            network = narrownet.reduce_formula(clauses).network
            target = (Constraint(Affine.variable(0) - bound, rng.random() < 0.5),)
        else:
            network = shallow_network(clauses, 3)
            target = box_constraints(
                [(None, bound / Rational(2)), (None, rng.choice([0, 0, bound]))]
            )
        problem = on_unit_box(perturbed(network, rng, rng.randint(0, 3)), target)
        seen.append(decided(problem).status)
        assert seen[-1] == engine.decide(problem, Budget.of(600)).status
    assert min(seen.count("sat"), seen.count("unsat")) > 20


def test_it_gives_way_where_there_is_no_formula():
    unrolled = narrownet.reduce_machine("bb2", free=True, within=3, unroll=True)
    problem = Problem.of(unrolled.network, unrolled.query, ONE_STEP)
    assert decided(problem, choosy=True).status == "unknown"
    loose = on_unit_box(shallow_network([[1, 2], [-1, 3]], 3), box_constraints([(None, 5)] * 2))
    assert decided(loose, choosy=True).status == "unknown"
    assert decided(replace(loose, cases=(Case((), ((),)),))).status == "unknown"


@pytest.mark.filterwarnings("ignore:.*inputs are free")
def test_the_competitions_formulas(data):
    folder = data / "vnncomp" / "sat_relu"
    with open(folder / "expected.csv", newline="") as stream:
        for row in list(csv.DictReader(stream))[::5]:
            result = narrownet.verify(folder / row["vnnlib"], folder / row["onnx"], timeout=600)
            assert result.verdict == row["verdict"], row["onnx"]


@pytest.mark.parametrize("name", ["uf50-01", "uuf50-01", "dubois20", "hole6"])
def test_public_formulas_through_their_networks(data, name):
    with open(data / "cnf" / "expected.csv", newline="") as stream:
        (row,) = [row for row in csv.DictReader(stream) if row["file"].endswith(f"/{name}.cnf")]
    reduction = narrownet.reduce_formula(data / "cnf" / row["file"])
    network = shuffled(reduction.network, random.Random(7))
    result = narrownet.verify(reduction.query, network, timeout=600)
    assert result.verdict == row["verdict"].lower()
