"""The rule "boxes", with the proofs that the search over affine forms writes."""

import random
from dataclasses import replace
from functools import cache, partial

import mpmath
import numpy as np
import pytest
from affine_cases import ACTIVATIONS, image, random_graph, samples, single
from proof_mutations import accepted, mutated
from proof_steps import Step, damaged, kinds, section, steps_of

import narrownet
from narrownet.api.workers import processes
from narrownet.domains.affine import program
from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import exact_box
from narrownet.model.activation import PRODUCT, RELU, SQUARE, Activation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.graph import Builder, Dense
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.steps import Kind
from narrownet.model.verdict import Unsat
from narrownet.passes.chain import network_of
from narrownet.verifier import methods, portfolio
from narrownet.verifier.affine_splitting import engine
from narrownet.verifier.search import finish
from narrownet.verifier.workers import Remote

X, Y = Affine.variable(0), Affine.variable(1)
FORWARD, MISS, CLOSE = Step(Kind.FORWARD), Step(Kind.MISS), Step(Kind.CLOSE)
ROW, CUT = Step(Kind.ROW, 0, (1.0,)), Step(Kind.CUT)
each_operator = pytest.mark.parametrize(
    "activation", ACTIVATIONS, ids=lambda a: f"{a.name}{a.parameter}"
)


def asking(graph, box, *targets, cuts=()):
    case = Case(box_constraints(exact_box(np.array(box, float))) + cuts, targets)
    return Problem(network_of(graph), (case,), Horizon.of())


def at_most(limit, strict=False):
    return (Constraint(X - Rational(limit), strict),)


def proof_of(problem, jobs=1):
    records = []
    assert finish(engine.search, problem, Budget.of(300, jobs), records.append) == Unsat()
    assert accepted(problem, records)
    return records


def barely_met(graph, point):
    """A target that the first output meets at this point, by mpmath."""
    with mpmath.workprec(200):
        value = float(image(graph, point)[0])
    return at_most(value + abs(value) * 1e-15 + 1e-300)


def lowest(graph, box, rng):
    """The sampled point with the least first output, that output, and the spread of them all."""
    points = samples(rng, box, 2000)
    values = Simulation(program.Program(graph), points, graph.inputs).states[:, 0, 0]
    return points[values.argmin()], values.min(), np.ptp(values)


@each_operator
def test_a_proof_about_any_operator_checks_but_not_for_a_sat_neighbour(activation):
    rng, proved = np.random.default_rng(ACTIVATIONS.index(activation)), 0
    for inputs in (1, 3, 4, 18):
        graph = random_graph(rng, inputs, 2, 3, [activation, activation, PRODUCT, RELU])
        box = rng.normal(size=(inputs, 1)) + rng.random((inputs, 1)) * [-1, 1] / inputs
        point, least, spread = lowest(graph, box, rng)
        if not spread < 1e6:
            continue
        cuts = () if inputs == 1 else (Constraint(X + Y - sum(map(Rational, point[:2]))),)
        targets = at_most(least - spread / 5 - 1e-3), (*at_most(-1e7), Constraint(Y))
        problem, records = asking(graph, box, *targets, cuts=cuts), []
        if finish(engine.search, problem, Budget.of(300), records.append) == Unsat():
            reachable = asking(graph, box, barely_met(graph, point), targets[1], cuts=cuts)
            assert accepted(problem, records) and not accepted(reachable, records)
            proved += 1
    assert proved


@each_operator
def test_no_choice_of_lines_or_squares_passes_a_point(activation):
    """The graph is the operator less a plane, so that its least value may lie inside the box."""
    rng, n = np.random.default_rng(0), activation.arity
    for _ in range(6):
        box = rng.normal(size=(2, 1)) + rng.random((2, 1)) * [-1, 1] * rng.choice([0.05, 1])
        box = np.sort(abs(box)) + 0.01 if activation.undefined else box
        builder = Builder(2)
        bent = builder.apply(Activation("sin"), np.arange(2))
        mixed = builder.forms([X + Affine.variable(2) / 4, Y], np.array([0, 1, bent[1]]))
        value = builder.apply(activation, *mixed[:n, None])
        weights = np.array([[*rng.normal(size=2) / 3, rng.choice([-1, 1])]])
        total = Dense(builder.size, np.array([[0, 1, *value]]), weights, np.zeros(1))
        graph = builder.graph(builder.add(total))
        point, _, spread = lowest(graph, box, rng)
        if not spread < 1e6:
            continue
        problem, far = (
            asking(graph, box, barely_met(graph, point)),
            asking(graph, box, at_most(-1e9)),
        )
        operator = 2 * (activation.name != "identity")
        for _ in range(4):
            half, *pivots = rng.normal() * rng.integers(2), *10 ** rng.uniform(-4, 1, 2)
            squares = [Step(Kind.SQUARE, k, (pivots[k], rng.uniform(-1, 1))) for k in (1, 0)]
            for choices in (
                [Step(Kind.SHARE, operator, shares=(rng.choice([0, 2**14, 2**15, 2**16 - 1]),))],
                [Step(Kind.EXPAND, operator, (half,)), *squares[: rng.integers(3)]],
            ):
                assert not accepted(problem, section(FORWARD, ROW, *choices, CUT, CLOSE))
        assert activation.undefined or accepted(far, section(FORWARD, ROW, CUT, CLOSE))


@cache
def valley():
    """A quadratic with a flat valley, plus 1 − cos of two inputs. Its least value is 0, at 0."""
    rng, builder, ids = np.random.default_rng(0), Builder(5), np.arange(5)
    axes = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    pulled = builder.add(Dense(5, ids[None], axes * np.logspace(-2, 0, 5) @ axes.T, np.zeros(5)))
    terms = [*builder.apply(PRODUCT, ids, pulled), *builder.apply(Activation("cos"), ids[:2])]
    weights = np.array([[1.0] * 5 + [-1.0] * 2])
    graph = builder.graph(
        builder.add(Dense(builder.size, np.array([terms]), weights, np.full(1, 2.0)))
    )
    box = [[-4, 5]] * 5
    problem = asking(graph, box, at_most(-1e-7))
    return problem, proof_of(problem, jobs=2), asking(graph, box, at_most(0))


def test_a_proof_of_second_order_needs_its_squares_and_no_mutation_proves_more():
    (problem, records, reachable), rng = valley(), random.Random(0)
    steps = steps_of(records)
    assert {Kind.EXPAND, Kind.SQUARE, Kind.LOW, Kind.HIGH} <= kinds(records)
    for kind in (Kind.EXPAND, Kind.SQUARE):
        assert not accepted(problem, section(*(step for step in steps if step.kind != kind)))
    assert not accepted(reachable, records)
    assert not any(accepted(reachable, section(*damaged(steps, rng))) for _ in range(100))
    assert not any(accepted(reachable, mutated(records, rng)) for _ in range(30))


@pytest.mark.parametrize("pivot", [0.0, -1.0, 5e-324, 1.0, 4.0, 1e308])
def test_no_pivot_lifts_a_square_off_its_least_value(pivot):
    graph = single(SQUARE)
    steps = FORWARD, ROW, Step(Kind.EXPAND, 0, (1.0,)), *[Step(Kind.SQUARE, 0, (pivot, -0.5))] * 20
    assert not accepted(asking(graph, [[-1, 3]], at_most(0)), section(*steps, CUT, CLOSE))
    proof = section(*steps[:4], CUT, CLOSE)
    assert accepted(asking(graph, [[-1, 3]], at_most(-1e-9)), proof) == (pivot == 4)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "gelu", "gate", "product"])
def test_tuned_lines_are_in_the_proof(name):
    rng, builder, values = np.random.default_rng(1), Builder(17), np.arange(17)
    activation = Activation.named(name)

    def dense(height):
        weights = rng.normal(size=(height, len(values))) / len(values) ** 0.5
        return builder.add(Dense(builder.size, values[None], weights, rng.normal(size=height) / 4))

    for _ in range(3):
        values = builder.apply(activation, *(dense(60) for _ in range(activation.arity)))
    graph, box = (
        builder.graph(dense(1)),
        np.array([[-1, 1.0]] * 17) * (3 if name == "gelu" else 0.1),
    )
    box[3:] *= 1e-3
    _, least, spread = lowest(graph, box, rng)
    records = proof_of(asking(graph, box, at_most(least - spread * (2 if name == "gate" else 0.1))))
    assert Kind.SHARE in kinds(records)


@pytest.mark.parametrize(
    ("name", "side", "end"),
    [("square", [-1, 3], 0), ("exp", [0, 1], 1), ("sqrt", [4, 5], 2), ("sin", [-9, 9], -1)],
)
def test_a_touched_target_is_missed_only_if_it_is_strict(name, side, end):
    graph = single(Activation(name))
    records = proof_of(asking(graph, [side], at_most(end, strict=True)))
    assert not accepted(asking(graph, [side], at_most(end)), records)


def test_asking_for_a_proof_does_not_cost_the_verdict_on_a_near_miss():
    limit = float(mpmath.tanh(1)) - 1e-13
    problem, records = asking(single(Activation("tanh")), [[1, 2]], at_most(limit)), []
    assert portfolio.decide(problem, Budget()) == Unsat()
    assert "margin" in portfolio.decide(problem, Budget(), records.append).unproved
    assert not records


@pytest.mark.parametrize("name", ["reciprocal", "sqrt", "log", "tan"])
def test_an_operator_must_be_defined_on_the_starts_even_if_no_target_reads_it(name):
    builder, total = Builder(2), X + Y + Rational(1, 7)
    value = builder.apply(Activation(name), builder.forms([total], np.arange(2)))
    graph, box = builder.graph(np.array([0, *value])), [[-1, 2]] * 2
    cuts = Constraint(Rational(1, 10) - total), Constraint(total - 1)
    for targets in ([at_most(-5)], []):
        records = proof_of(asking(graph, box, *targets, cuts=cuts))
        assert Kind.EMPTY in kinds(records)
        wider = asking(graph, box, *targets, cuts=(Constraint(-total - 1), Constraint(total - 2)))
        for steps in (steps_of(records), [CLOSE], [MISS, CLOSE], [FORWARD, MISS, CLOSE]):
            assert not accepted(wider, section(*steps))


def test_a_box_has_no_start_only_if_the_weighted_rows_fail():
    def empty(gap, strict, multipliers=(1.0, 2.0)):
        cuts = Constraint(2 * X + 2 * Y + gap), Constraint(-X - Y, strict)
        problem = asking(single(PRODUCT), [[-1, 1]] * 2, at_most(9), cuts=cuts)
        rows = [Step(Kind.ROW, r, (m,)) for r, m in enumerate(multipliers)]
        return accepted(problem, section(*rows, Step(Kind.EMPTY), CLOSE))

    assert empty(0, True) and empty(Rational(1, 10**30), False)
    assert not empty(0, False) and not empty(-Rational(1, 10**30), True)
    assert not any(empty(-1, True, pair) for pair in ((0.0, 0.0), (-1.0, -2.0), (1e308, 1e308)))


def test_many_cases_are_screened_or_split():
    graph = single(Activation("tanh"))
    (case,) = (problem := asking(graph, [[0, 1]], at_most(0))).cases
    limits = [float(mpmath.tanh(k / 10)) - 1e-9 for k in range(40)]
    cases = [
        Case(box_constraints([(Rational(k, 10), Rational(k + 1, 10))]), (at_most(limit),))
        for k, limit in enumerate(limits)
    ]
    records = proof_of(replace(problem, cases=tuple(cases)))
    assert not accepted(replace(problem, cases=(case, *cases[1:])), records)


@pytest.mark.parametrize("fault", ["bias", "operator"])
def test_the_wrong_unsat_of_a_faulty_search_is_refused(fault, monkeypatch):
    reachable, records = valley()[2], []
    if fault == "bias":
        outward = program.outward
        monkeypatch.setattr(
            program, "outward", lambda bias: outward(bias) + 1e-6 * (len(bias) == 1)
        )
    else:
        code = program.kernels().operator_code
        monkeypatch.setattr(
            program.kernels(), "operator_code", lambda name: code(name.replace(b"cos", b"sigmoid"))
        )
        reachable = asking(reachable.graph, [[-1, 1]] * 5, at_most(0.01))
    assert finish(engine.search, reachable, Budget.of(300), records.append) == Unsat()
    assert not accepted(reachable, records)


def test_a_proof_from_two_processes_checks(monkeypatch):
    monkeypatch.setattr(methods, "METHODS", [m for m in methods.METHODS if m.name == "affine"])
    problem, records = valley()[0], []
    problem = replace(problem, cases=problem.cases * 2)
    verdict = portfolio.decide(problem, Budget(), records.append, Remote(partial(processes, 2)))
    assert verdict == Unsat() and accepted(problem, records)


def test_a_public_lyapunov_condition(data, tmp_path):
    suite = data / "vnncomp" / "lsnc"
    question = suite / "vnnlib/quadrotor2d_state_0.vnnlib", suite / "onnx/quadrotor2d_state.onnx"
    assert narrownet.check(narrownet.verify(*question, proof=tmp_path / "p").proof, *question).valid
