"""The rule "boxes", with the proofs that the search of ReLU circuits writes."""

import math
import random
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from problems import LEAKY, random_network, random_problem, z3_verdict
from proof_mutations import SAMPLES, accepted, mutated
from proof_steps import Step, damaged, kinds, section, steps_of
from relu_networks import Y, above, dense, difference, disturbed, highest

import narrownet
from narrownet import Layer, Network
from narrownet.api.workers import processes
from narrownet.checker.proof import check_section
from narrownet.domains.linear import circuit
from narrownet.model import steps as format_of_steps
from narrownet.model.activation import IDENTITY, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.graph import PADDING, Builder, Dense, rounded
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import ProofError, packed
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.steps import Kind
from narrownet.model.verdict import Unsat
from narrownet.passes.chain import network_of
from narrownet.verifier import methods, portfolio
from narrownet.verifier.enumeration import engine as exact
from narrownet.verifier.loops import unrolled
from narrownet.verifier.relu_splitting import engine
from narrownet.verifier.search import finish, finish_ranges, prove_within
from narrownet.verifier.transcript import Archive, Transcript
from narrownet.verifier.workers import Remote

CLOSE, MISS = Step(Kind.CLOSE), Step(Kind.MISS)
LINE = Network([Layer.dense([[1]], [0], "identity")])
LEAKS = [Activation("leaky_relu", Rational(leak)) for leak in ("1/100", "-1", "3/2")]


def proof_of(problem, jobs=1):
    """Return the records of an `unsat`, which check."""
    records = []
    assert finish(engine.search, problem, Budget.of(300, jobs), records.append) == Unsat()
    reading = iter(records)
    for case in problem.cases:
        check_section(problem, case, reading)
    assert next(reading, None) is None
    return records


def cut(row=0, multiplier=1.0, target=0):
    return Step(Kind.ROW, row, (multiplier,)), Step(Kind.CUT, target)


def random_graph(rng, inputs, outputs):
    """Branches that skip layers, padding, several leaks, and weights that are no floats."""
    builder = Builder(inputs)
    last = np.arange(inputs)
    for _ in range(rng.integers(2, 6)):
        pool = last if rng.random() < 0.6 else np.arange(PADDING, builder.size)
        sources = rng.choice(pool, (rng.choice([1, 2]), 5))
        weights, bias = rng.normal(size=(4, 5)) / 2, rng.normal(size=4) / 4
        if rng.random() < 0.3:
            weights = np.vectorize(lambda w: Rational(round(w * 7), 7), "O")(weights)
        last = builder.add(Dense(builder.size, sources, weights, bias))
        for activation in rng.choice([RELU] * 4 + [IDENTITY, *LEAKS], rng.choice([0, 1, 1, 1, 2])):
            last = builder.apply(activation, rng.choice([*last, 0], len(last)))
    weights = rng.normal(size=(outputs, len(last) + 2)) / 3
    sources = np.append(last, rng.integers(builder.size, size=2))[None]
    return network_of(
        builder.graph(builder.add(Dense(builder.size, sources, weights, bias[:outputs])))
    )


def near_miss(seed):
    """Return a problem on a random graph, and its neighbour whose target a sampled start meets."""
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 5)
    horizon = [Horizon(1, 1), Horizon(1, 1), Horizon(2, 2), Horizon(0, 3)][seed % 4]
    inputs = rng.choice([size, 9, 20]) if horizon.last == 1 else size
    network, reached = random_graph(rng, inputs, size), []
    form = Affine.of(enumerate(map(Rational, rng.normal(size=size))))
    for point in rng.choice([-1, 0, 1], (12, inputs)).tolist():
        for step in range(horizon.last + 1):
            if step >= horizon.first:
                reached.append(sum(w * point[i] for i, w in form.terms))
            point = network(point) if step < horizon.last else point

    def asking(threshold):
        targets = ((Constraint(threshold - form),), (Constraint(form + 10**6), Constraint(Y)))
        return Problem(network, (Case(box_constraints([(-1, 1)] * inputs), targets),), horizon)

    gap = Rational(1, 256)
    while (
        found := finish(engine.search, asking(max(reached) + gap), Budget.of(300))
    ).status == "sat":
        gap *= 2
    assert found == Unsat()
    return asking(max(reached) + gap), asking(max(reached))


@pytest.mark.parametrize("seed", range(24))
def test_a_proof_about_any_graph_checks_but_not_for_a_sat_neighbour(seed):
    problem, reachable = near_miss(seed)
    assert not accepted(reachable, proof_of(problem, jobs=1 + seed % 2))


@cache
def nearly(name):
    """Return a question just out of reach, its proof, and the question just within reach."""
    if name == "twins":
        network = dense(1, [2, 7, 7, 1], LEAKS[0])
        network = difference(network, disturbed(network, 1e-2))
        ((_, best),) = finish_ranges(exact.ranges, above(network, 0), Rational(0), Budget()).outer
    else:
        best = highest(network := dense(1, {"cuts": [3, 8, 8, 1], "phases": [10, 8, 6, 1]}[name]))
    return (problem := above(network, best + 1e-5)), proof_of(problem), above(network, best - 1e-5)


@pytest.mark.parametrize(
    ("name", "used"),
    [
        ("cuts", {Kind.CLAIM, Kind.PUSH, Kind.LOW, Kind.HIGH, Kind.BELOW}),
        ("phases", {Kind.FOCUS, Kind.PUSH, Kind.LEAF}),
        ("twins", {Kind.TWIN}),
    ],
)
def test_no_mutation_of_a_nearby_proof_proves_a_sat_problem(name, used):
    (problem, records, reachable), rng = nearly(name), random.Random(0)
    steps = steps_of(records)
    assert used <= kinds(records) and accepted(problem, section(*steps))
    assert not accepted(reachable, records)
    assert not any(accepted(reachable, section(*damaged(steps, rng))) for _ in range(150))
    assert not any(accepted(reachable, mutated(records, rng)) for _ in range(30))


def test_every_split_and_every_leaf_is_needed():
    problem, records, _ = nearly("phases")
    steps = steps_of(records)
    for at, step in enumerate(steps):
        if step.kind in (Kind.BELOW, Kind.ABOVE, Kind.FOCUS, Kind.LEAF, Kind.CLOSE):
            assert not accepted(problem, section(*steps[:at], *steps[at + 1 :]))
    other = {Kind.BELOW: Kind.ABOVE, Kind.ABOVE: Kind.BELOW}
    swapped = [step._replace(kind=other.get(step.kind, step.kind)) for step in steps]
    assert not accepted(problem, section(*swapped))
    assert not accepted(problem, section(*steps, CLOSE))


def test_steps_may_be_cut_into_records_anywhere(monkeypatch):
    problem, records, _ = nearly("twins")
    monkeypatch.setattr(format_of_steps, "_STEPS_PER_RECORD", 7)
    short = section(*steps_of(records))
    assert len(short) > 2 * len(records) and accepted(problem, short)


def sampled_top(network):
    far, sides = above(network, 100), np.tile([-1.0, 1.0], (network.inputs, 1))
    searcher = engine.ReluDomain(far).explorer(far.cases[0], np.zeros(1, np.uint8))
    return 100 - min(searcher.descend(sides.mean(axis=1), sides, seed)[1] for seed in range(30))


def test_a_kept_tree_of_phases_with_tightened_bounds_and_other_targets():
    network = dense(0, [16, 28, 28, 1])
    top = Rational(sampled_top(network))
    (case,) = above(network, top * Rational(21, 20)).cases
    targets = (*case.targets, (Constraint(2 * top - Y),), (Constraint(3 * top - Y),))
    problem = Problem(network, (replace(case, targets=targets),), Horizon(1, 1))
    records = proof_of(problem)
    splits = [s for s in steps_of(records) if s.kind in (Kind.BELOW, Kind.ABOVE) and s.at >= 16]
    assert any(step.numbers != (0,) for step in splits)
    assert not accepted(replace(problem, cases=above(network, top - 1e-6).cases), records)


def test_a_long_linear_recurrence_is_bounded_through_its_states():
    """Intervals would grow by √2 a step. The inputs are too many for the forward pass alone."""
    turn = np.kron(np.eye(9), [[0.7, 0.7], [-0.7, 0.7]])
    problem = above(
        Network([Layer.dense(turn, np.zeros(18), "identity")]), 0.5, horizon=Horizon(150, 150)
    )
    assert Kind.BOUND in kinds(proof_of(problem))


def test_a_tie_is_an_exact_section_on_its_box():
    network = dense(0, [2, 8, 8, 1])
    ((_, best),) = finish_ranges(exact.ranges, above(network, 0), Rational(0), Budget()).outer
    records = proof_of(above(network, best, strict=True))
    assert ["exact"] in records and not accepted(above(network, best), records)


@pytest.mark.parametrize("bits", [-350, -200, 200, 350])
def test_boxes_of_extreme_sizes_have_proofs(bits):
    size = Rational(2) ** bits
    hidden = Layer.dense([[1 / size], [-1 / size], [1 / size]], [0, 0, 2])
    problem = above(Network([hidden, Layer.dense([[1, 1, 1]], [0], "identity")]), 5)
    (case,) = problem.cases
    proof_of(replace(problem, cases=(replace(case, init=box_constraints([(-size, size)])),)))


@pytest.mark.parametrize("steps", [1, 2])
def test_many_cases_are_screened_and_stay_in_order_however_the_search_is_split(steps):
    network = Network([Layer.dense([[1], [-1]], [0, 0]), Layer.dense([[1, 1]], [0], "identity")])
    # Every fifth is a tie, which no screen settles.
    rows = [Constraint(i + 1 + Rational(i % 5, 3) - Y, strict=True) for i in range(40)]
    cases = tuple(Case(box_constraints([(i, i + 1)]), ((row,),)) for i, row in enumerate(rows))
    problem, archive = Problem(network, cases, Horizon(steps, steps)), Archive()
    parts = [root := engine.search(problem, Transcript())]
    parts.append(root.split())
    while parts:
        part = parts.pop()
        if not part.advance(Budget(), Budget.of(0)):
            parts += filter(None, [part, part.split()])
        archive.add(part.proof.take())
    records = list(archive.records(root.proof.name))
    archive.close()
    assert Kind.MISS in kinds(records) and ["exact"] in records and accepted(problem, records)
    wider = replace(cases[21], init=box_constraints([(21, 23)]))
    assert not accepted(replace(problem, cases=(*cases[:21], wider, *cases[22:])), records)


def unrolled_proof(problem):
    proof, records = Transcript(), []
    *_, verdict = None, *unrolled.steps(problem, problem.cases[0], Budget(), proof)
    prove_within(engine.search(problem, proof), records.append, Budget())
    return verdict, records


def test_unrolled_loops_with_disturbances_agree_with_z3():
    rng, seen = random.Random(0), set()
    for _ in range(25):
        problem = random_problem(rng)
        network = random_network(rng, problem.states + 3, problem.states, (RELU, LEAKY))
        box = box_constraints([(-1, 1)] * problem.states)
        target = Constraint(Rational(rng.randint(1, 60), 7) - Y)
        sides = ((Rational(-1, 3), Rational(1, 3)),) * 3
        problem = Problem(network, (Case(box, ((target,),)),), Horizon(rng.randint(0, 2), 2), sides)
        verdict, records = unrolled_proof(problem)
        assert verdict.status == z3_verdict(problem)
        assert accepted(problem, records) == (verdict == Unsat())
        if verdict == Unsat():
            rough = replace(problem, disturbances=((Rational(-99), Rational(99)),) * 3)
            seen.add(z3_verdict(rough))
            assert not accepted(rough, records) or z3_verdict(rough) == "unsat"
    assert "sat" in seen


def test_an_unrolled_tie_says_why_it_has_no_proof():
    network = Network([Layer.dense([[1, 1, 1, 1]], [0])])
    (case,) = above(LINE, 7, strict=True).cases
    sides = ((Rational(-1), Rational(1)),) * 3
    verdict, records = unrolled_proof(Problem(network, (case,), Horizon(2, 2), sides))
    assert verdict.status == "unsat" and "touched" in verdict.unproved and not records


@pytest.mark.parametrize("fault", ["bias", "phase"])
def test_the_wrong_unsat_of_a_faulty_search_is_refused(fault, monkeypatch):
    network = dense(1, [3, 8, 8, 1])
    problem, records = above(network, highest(network) - 1e-7), []
    if fault == "bias":
        monkeypatch.setattr(circuit, "rounded", lambda a: rounded(a) - 1e-6 * (a.shape == (1,)))
    else:
        body = circuit.unrolled(problem.graph, 1).body
        lowering = np.flatnonzero(network.layers[-1].floats[0][0] < 0)
        body.neurons["kind"][3 + 8 + np.setdiff1d(range(8), lowering)] = circuit.LINEAR
    assert finish(engine.search, problem, Budget.of(300), records.append) == Unsat()
    assert not accepted(problem, records)


def test_rounding_is_counted():
    """In floats, 1 + 2^53 − 2^53 is 0, forward and backward."""
    spread = Layer.dense([[1], [2**53], [-(2**53)]], [0, 0, 0], "identity")
    network = Network([spread, Layer.dense([[1, 1, 1]], [0], "identity")])
    for steps in (cut(), [MISS], [Step(Kind.BOUND, network.graph.size - 1), MISS]):
        assert not accepted(above(network, "1/2"), section(*steps, CLOSE))
        assert accepted(above(network, 2**20), section(*steps, CLOSE))


@pytest.mark.parametrize("multiplier", [0.0, -1.0, 1e308, 5e-324])
def test_no_multiplier_refutes_a_target_that_is_met(multiplier):
    for threshold in (-5, 1):
        assert not accepted(above(LINE, threshold), section(*cut(0, multiplier), CLOSE))


def test_only_a_strict_target_may_be_touched():
    assert accepted(above(LINE, 1, strict=True), section(MISS, CLOSE))
    assert not accepted(above(LINE, 1), section(MISS, CLOSE))


def test_a_box_shrinks_only_past_what_every_target_has_left():
    def shrunk(problem, low):
        with pytest.raises(ProofError) as caught:
            check_section(
                problem, problem.cases[0], iter(section(*cut(), Step(Kind.LOW, 0, (low,))))
            )
        return str(caught.value)

    (case,) = (problem := above(LINE, "1/2")).cases
    assert "too far" in shrunk(problem, 0.5001)
    both = replace(case, targets=(*case.targets, (Constraint(Y + Rational(1, 2)),)))
    assert "too far" in shrunk(replace(problem, cases=(both,)), 0.49)
    with pytest.raises(StopIteration):
        check_section(problem, case, iter(section(*cut(), Step(Kind.LOW, 0, (0.49,)))))


def test_a_half_keeps_nothing_that_held_only_in_the_other():
    problem = above(Network([Layer.dense([[1]], [0]), *LINE.layers]), "1/2")
    off = Step(Kind.CLAIM, 0, shares=(0, 0))
    for split in (Step(Kind.BELOW, 0, (-0.1,)), Step(Kind.BELOW, 1, (0.0,))):
        for refutes in ([off, *cut()], [off, MISS], [Step(Kind.FORWARD), MISS]):
            for second in ([], cut(), [MISS], refutes):
                assert not accepted(problem, section(split, *refutes, CLOSE, *second, CLOSE))


def test_a_focus_closes_one_target_only():
    (case,) = above(LINE, 2).cases
    for other, holds in ((Y + 2, True), (Y, False)):
        problem = Problem(
            LINE, (replace(case, targets=(*case.targets, (Constraint(other),))),), Horizon(1, 1)
        )
        first = Step(Kind.FOCUS, 0), *cut(), CLOSE
        assert accepted(problem, section(*first, *cut(target=1), CLOSE)) == holds
        assert not accepted(problem, section(*first, CLOSE))


WORD = packed([Kind.ROW], "u4")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        *((section(Step(kind, 99))[1], "out of range") for kind in Kind),
        (["steps", packed([31], "u4"), "", ""], "out of range"),
        (["steps", WORD, "", ""], "do not match"),
        (["steps", WORD, "", packed([math.inf])], "infinite"),
        (["steps", WORD, "", packed([math.nan])], "NaN"),
        (section(Step(Kind.TWIN, 0, shares=(0, 1)))[1], "twin"),
        (section(*[Step(Kind.FOCUS)] * 3, CLOSE)[1], "not refuted"),
        (["boxes"], "steps should follow"),
    ],
)
def test_a_malformed_record_is_named(record, cause):
    problem = above(Network([Layer.dense([[1]], [0])]), 2)
    with pytest.raises(ProofError, match=cause):
        check_section(problem, problem.cases[0], iter([["boxes"], record]))


def test_memory_is_bounded():
    problem = above(LINE, 2)
    endless = ["steps", packed([Kind.FOCUS] * 2**21, "u4"), "", ""]
    nested = [["boxes"], ["exact"], *section(*cut(), CLOSE)]
    for asked, records, cause in (
        (problem, [["boxes"], endless], "too long"),
        (problem, nested, "another section"),
        (replace(problem, horizon=Horizon(0, 10**9)), [["boxes"]], "too many steps"),
        (replace(problem, horizon=Horizon(0, None)), [["boxes"]], "too many steps"),
    ):
        with pytest.raises(ProofError, match=cause):
            check_section(asked, asked.cases[0], iter(records))


def test_a_proof_from_two_processes_checks(monkeypatch):
    monkeypatch.setattr(methods, "METHODS", [m for m in methods.METHODS if m.name == "relu"])
    network = dense(0, [5, 24, 24, 24, 1])
    problem, records = above(network, sampled_top(network) + 0.1), []
    verdict = portfolio.decide(problem, Budget(), records.append, Remote(partial(processes, 2)))
    assert verdict == Unsat() and len(records) > 5 and accepted(problem, records)


@pytest.mark.parametrize("name", ["relu", "smooth"])
def test_the_command_writes_and_checks_and_the_stored_proof_still_checks(cli, name):
    folder = SAMPLES / "v2" / "boxes"
    question = folder / f"{name}.vnnlib", "--network", folder / f"{name}.json"
    assert cli("verify", *question, "--proof", "p").out == "unsat\n"
    for proof in ("p", folder / f"{name}.proof"):
        assert cli("check", proof, *question).out.startswith("valid")


def test_a_public_proof(data, tmp_path):
    suite = data / "vnncomp" / "acasxu"
    question = suite / "vnnlib/prop_1.vnnlib", suite / "onnx/ACASXU_run2a_4_9_batch_2000.onnx"
    assert narrownet.check(narrownet.verify(*question, proof=tmp_path / "p").proof, *question).valid
