"""The exact engine at bounded horizons, against z3, ONNX Runtime and known answers."""

import csv
import random
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from problems import proved, random_network, random_problem, z3_verdict

import narrownet
from narrownet import Layer, Network, Query
from narrownet.model.activation import GATE, IDENTITY, Activation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational, is_float32
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import And, Constraint, Or, box_constraints
from narrownet.model.verdict import Unsat
from narrownet.verifier.enumeration import engine, prover, regions, stage
from narrownet.verifier.enumeration.search import ON_A_FACE
from narrownet.verifier.search import finish_ranges

RUNGS = (2, 3, 4, 6, 8, 12, 16)
TENT = Network(
    (Layer.dense([[1], [1]], [0, "-1/2"]), Layer.dense([[2, -4]], [0], activation="identity"))
)


@pytest.mark.parametrize("seed", range(8))
def test_verdicts_agree_with_z3_and_every_unsat_has_a_proof(seed):
    rng, seen = random.Random(seed), set()
    for _ in range(40):
        problem = random_problem(rng)
        verdict, _ = proved(problem)
        assert getattr(verdict, "unproved", "") in ("", ON_A_FACE)
        if getattr(verdict, "reason", "") != ON_A_FACE:
            assert verdict.status == z3_verdict(problem)
            seen.add(verdict.status)
    assert seen == {"sat", "unsat"}


def test_deep_blocks_whose_steps_go_by_regions_agree_with_z3(monkeypatch):
    monkeypatch.setattr(regions, "_SPARE_SHARE", regions._REGION_COST)
    rng, seen = random.Random(3), []
    while len(seen) < 60:
        problem = random_problem(rng)
        size = problem.states
        if problem.horizon.last > 1 and not problem.disturbances:
            problem = replace(problem, horizon=Horizon(rng.choice([0, 4]), 4))
            idle = Layer(list(map(Affine.variable, range(size))), size, IDENTITY)
            deep = replace(problem, network=Network(problem.network.layers + (idle,) * 16))
            seen.append(proved(deep)[0].status)
            assert seen[-1] == z3_verdict(problem)
    assert {*seen} == {"sat", "unsat"}


def test_ranges_are_the_exact_ones_that_z3_confirms():
    rng, confirmed = random.Random(1), 0
    while confirmed < 25:
        problem = random_problem(rng)
        ranges = finish_ranges(engine.ranges, problem, Rational(0), Budget())
        if ranges.outer is None:
            continue
        assert ranges.inner == ranges.outer

        def passes(constraint, problem=problem):
            cases = tuple(Case(case.init, ((constraint,),)) for case in problem.cases)
            return z3_verdict(replace(problem, cases=cases)) == "sat"

        (low, high), y, little = ranges.outer[0], Affine.variable(0), Rational(1, 10**9)
        assert not passes(Constraint(y - low, True)) and not passes(Constraint(high - y, True))
        assert passes(Constraint(y - low - little)) and passes(Constraint(high - little - y))
        confirmed += 1


def rung(data, steps):
    with open(data / "ladder" / "expected.csv") as rows:
        return [row for row in csv.DictReader(rows) if row["vnnlib"] == f"m{steps}.vnnlib"]


@pytest.mark.parametrize("size", RUNGS)
def test_the_ladder_unrolled_and_as_a_block(data, size):
    folder, rows = data / "ladder", rung(data, size)
    assert [row["verdict"] for row in rows] == ["unsat", "sat"]
    for row in rows:
        query, unrolled = folder / row["vnnlib"], folder / row["onnx"]
        flat = narrownet.verify(query, unrolled)
        iterated = narrownet.verify(query, folder / f"m{size}_block.onnx", steps=row["steps"])
        assert flat.verdict == iterated.verdict == row["verdict"]
    session = onnxruntime.InferenceSession(unrolled)
    for result in (flat, iterated):
        assert all(map(is_float32, result.witness))
        start = np.array([list(map(float, result.witness))], dtype=np.float32)
        (reached,) = session.run(None, {session.get_inputs()[0].name: start})
        exactly = [Rational(float(y)) for y in reached.ravel()]
        assert narrownet.load_query(query).holds(result.witness, exactly)


@pytest.mark.parametrize("form", ["m6_k5.onnx", "m6_block.onnx"])
def test_ladder_proofs_check(data, tmp_path, form):
    question = {"query": data / "ladder/m6.vnnlib", "network": data / "ladder" / form}
    horizon = {"within": 5} if "block" in form else {}
    result = narrownet.verify(**question, **horizon, proof=tmp_path / "p.gz")
    assert result.verdict == "unsat"
    assert narrownet.check(result.proof, **question, **horizon).valid


def shuffled(network, rng):
    layers, before = [], list(range(network.inputs))
    for layer in network.layers:
        order = list(range(layer.size))
        if layer is not network.layers[-1]:
            rng.shuffle(order)
        moved = [Affine.variable(before.index(j)) for j in range(layer.inputs)]
        rows = [layer.rows[i].substitute(moved) for i in order]
        layers.append(Layer(rows, layer.inputs, layer.activation))
        before = order
    return Network(tuple(layers))


@pytest.mark.parametrize("name", ["m12_k11.onnx", "m12_k12.onnx"])
def test_shuffling_neurons_changes_nothing(data, name):
    query, network = data / "ladder/m12.vnnlib", narrownet.load_network(data / "ladder" / name)
    plain = narrownet.verify(query, network)
    mixed = narrownet.verify(query, shuffled(network, random.Random(0)), timeout=60)
    assert mixed.verdict == plain.verdict


def test_a_witness_is_an_interior_float32_where_there_is_one():
    result = narrownet.verify(Query.boxes([("1/3", "2/5")], [("7/10", "3/4")]), TENT)
    (x,), (y,) = result.witness, result.reached
    assert is_float32(x) and y == 2 * x and Rational(7, 10) < y < Rational(3, 4)


def test_a_witness_that_no_float_can_be_is_still_found():
    result = narrownet.verify(Query.boxes([(0, "1/2")], [("2/3", "2/3")]), TENT)
    assert result.witness == (Rational(1, 3),)


def test_from_a_single_point_the_step_is_the_least():
    query = Query.boxes([("1/1024", "1/1024")], [("1/4", None)])
    assert narrownet.verify(query, TENT, within=100).step == 8
    assert narrownet.verify(query, TENT, forever=True).step == 8
    assert narrownet.verify(query, TENT, within=7).verdict == "unsat"
    assert narrownet.verify(query, TENT, steps=11).verdict == "unsat"


def test_step_zero_counts_within_a_bound():
    result = narrownet.verify(Query.boxes([(1, 1)], [(1, 1)]), TENT, within=3)
    assert (result.verdict, result.step) == ("sat", 0)


def test_a_target_may_tie_the_state_to_its_start():
    x, y = Affine.variable(0), Affine.variable(1)
    periodic = And((Constraint(x - y), Constraint(y - x)))
    starts = Or((And((Constraint(Rational(1, 10) - x), Constraint(x - Rational(3, 10)))),))
    query = Query(1, 1, And((starts, periodic)))
    assert narrownet.verify(query, TENT, steps=2).verdict == "unsat"
    assert narrownet.verify(query, TENT, steps=3).witness[0] in (Rational(2, 9), Rational(2, 7))


def test_bound_gives_the_exact_range_at_a_step_and_over_a_horizon():
    query = Query.boxes([("1/16", "1/8")], [(None, None)])
    assert narrownet.bound(query, TENT, steps=2, gap=0).outer == ((0.25, 0.5),)
    over = narrownet.bound(query, TENT, within=2, gap=0)
    assert over.inner == over.outer == ((0.0625, 0.5),)
    assert over.tube == (((0.0625, 0.125),), ((0.125, 0.25),), ((0.25, 0.5),))


def test_bound_for_ever_closes_by_bisection():
    halving = Network((Layer.dense([["1/2"]], [1]),))
    result = narrownet.bound(Query.boxes([(0, 1)], [(None, None)]), halving, forever=True, gap=1e-3)
    ((low, high),), ((inner_low, inner_high),) = result.outer, result.inner
    assert not result.reason and low <= 0 <= inner_low and inner_high < 2 <= high
    assert inner_low - low <= 1e-3 and high - inner_high <= 1e-3


def test_a_stopped_search_is_never_unsat():
    rng = random.Random(2)
    problems = [replace(random_problem(rng), horizon=Horizon(1, 1)) for _ in range(30)]
    assert {engine.decide(p, Budget.of(0)).status for p in problems} == {"timed-out"}


@pytest.mark.parametrize("least", [5, 100, 20_000])
def test_the_step_is_the_least_of_all_the_cases_that_share_the_point(least):
    creep = Network((Layer.dense([[1]], [1]),))
    late = box_constraints([(0, 0), (least + 1, None)])
    early = box_constraints([(0, 0), (least, None)]) + box_constraints([(None, 7)])
    result = narrownet.verify(Query(1, 1, Or((And(late), And(early)))), creep, within=2 * least)
    assert (result.step, result.reached) == (least, (least,))


def test_a_corner_that_a_hull_fills_in_is_no_part_of_a_range():
    """The gate gives 5 at (1, 1) alone, which is no start."""
    corner = Affine.variable(0) + Affine.variable(1) - 2
    network = Network((Layer([corner, Affine() + 5, Affine.variable(2)], 3, GATE, 1),))
    for strict, highest in ((True, 0), (False, 5)):
        case = Case((*box_constraints([(0, 1)] * 2), Constraint(corner, strict)), ())
        problem = Problem(network, (case,), Horizon(1, 1), ((Rational(0), Rational(1)),))
        ranges = finish_ranges(engine.ranges, problem, Rational(0), Budget())
        assert ranges.inner == ranges.outer == ((0, highest), (0, 1))


def test_a_trap_is_proved_through_a_leak_of_slope_zero():
    flat = Activation("leaky_relu", Rational(0))
    network = Network((Layer.dense([[1]], [0], flat), Layer.dense([[1]], [0], "identity")))
    problem = Problem.of(network, Query.boxes([(-1, 1)], [(None, -1)]), Horizon(1, 1))
    assert proved(problem)[0].status == "unsat"


@pytest.mark.parametrize("visits", [0, 10**9])
def test_proofs_check_where_layers_are_passed_in_integers(visits, monkeypatch):
    """With kernels and without."""
    monkeypatch.setattr(prover, "_DEEP", 2)
    monkeypatch.setattr(stage, "_VISITS_BEFORE_KERNEL", visits)
    monkeypatch.setattr(prover, "_WEIGHTS_BEFORE_LEAPS", 100)
    rng, checked = random.Random(visits), 0
    for _ in range(120):
        problem = random_problem(rng)
        size, first = problem.network.outputs, problem.network.layers
        network = Network(first + random_network(rng, size, size).layers)
        checked += proved(replace(problem, network=network))[0] == Unsat()
    assert checked > 30
