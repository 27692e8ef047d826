"""The rule for cells and invariants, the zonotopes under it, and the rules about starts."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from loop_proofs import (
    changed,
    floats,
    is_sat,
    names,
    no_mutation_passes,
    posed,
    random_loop,
    sample_checks,
    written,
)
from problems import random_problem, z3_verdict
from proof_mutations import accepted

from narrownet.api.workers import processes
from narrownet.checker.zonotopes import Follower, Starts
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.proof import packed
from narrownet.model.query import Constraint
from narrownet.model.verdict import Unsat
from narrownet.verifier import methods, portfolio
from narrownet.verifier.loops import engine, search
from narrownet.verifier.loops import starts as loops_starts
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.search import finish
from narrownet.verifier.workers import Remote

PEAKS = {"state": {"x": [0, 3]}, "next": {"x": "sin(3*x)*cos(3*x)"}}
SPIRAL = {
    "state": {"x": [0.9, 1.1], "y": [-0.1, 0.1], "t": 0},
    "next": {"x": "0.8*x - 0.9*sin(y)", "y": "0.3*x + 0.8*y", "t": "t + 1"},
}
TURN = {"state": {"x": [-1, 1], "y": [-1, 1]}, "next": {"x": "(x + y)/sqrt(2)", "y": "x/10"}}
DISC = "x^2 + y^2 <= 1"
SLIDE = {"state": {"x": [0, 1], "y": 0}, "next": {"x": "x", "y": "1 - x + sin(x)/100"}}


@pytest.mark.parametrize("symbols", [0, 3, 12, 96])
@pytest.mark.parametrize("seed", range(6))
def test_zonotopes_hold_sampled_orbits_however_few_their_symbols(seed, symbols):
    tables, x = random_loop(seed, 3, 30)
    coordinates = [*map(Affine.variable, range(3))]
    starts = Starts(3, coordinates)
    follower = Follower(posed("x[0] > 9", 30, **tables), starts, (), 1, symbols, 0, coordinates)
    steps = np.arange(31)
    seen = follower.follow(np.tile([0.25, 0.75], (31, 3, 1)), steps, steps, ["", ""])[1]
    assert (seen[..., 0] <= x.min(axis=1)).all() and (x.max(axis=1) <= seen[..., 1]).all()
    assert symbols < 12 or (np.diff(seen[-1])[:, 0] < 4 * np.ptp(x[-1], axis=0)).all()


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_have_proofs_that_fit_no_nearer_target(seed):
    within = (6, "forever")[seed // 6]
    tables, x = random_loop(seed, 2 + seed % 3, 6 if within == 6 else 60)
    top = x[2:, :, 0].max()
    safe, unsafe = (posed(f"x[0] > {top + gap}", within, 2, **tables) for gap in (0.05, -0.01))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search.widening, "proves", lambda *_: False)
        records = written(safe, "_split", "_induce", jobs=1 + seed % 2)
    assert ("invariant" in names(records)) == (within == "forever")
    assert accepted(safe, records) and not accepted(unsafe, records)


def test_proofs_of_random_networks_agree_with_z3():
    rng, seen = random.Random(0), set()
    for _ in range(25):
        problem, records = random_problem(rng), []
        if finish(engine.search, problem, Budget.of(0.1), records.append) == Unsat():
            assert accepted(problem, records) and z3_verdict(problem) == "unsat"
            seen |= names(records)
    assert {"cells", "start", "apart"} <= seen


@pytest.mark.parametrize(
    ("tables", "safe", "unsafe", "more", "record"),
    [
        (PEAKS, "x > 0.5001", "x > 0.4999", {"within": 2, "first": 1}, "halve"),
        (SPIRAL, "y > 0.7", "y > 0.5", {}, "invariant"),
        (TURN, "x > 1.02", "x > 0.98", {"within": 3, "first": 1, "initially": DISC}, "outside"),
        (SLIDE, "x > 0.52 and y > 0.52", "x > 0.49 and y > 0.49", {"within": 2}, "follow"),
        (SLIDE, "x > 1", "x >= 1", {"within": 1}, "apart"),
        (SLIDE, "x > 1", "x >= 1", {"within": 1, "first": 1}, "follow"),
    ],
)  # fmt: skip
def test_a_proof_is_no_proof_of_a_neighbour_that_is_sat(tables, safe, unsafe, more, record):
    problem = posed(safe, **more, **tables)
    records = written(problem, "_split", "_induce")
    assert record in names(records) and accepted(problem, records)
    assert no_mutation_passes(posed(unsafe, **more, **tables), records)
    assert not any(accepted(problem, records[:k] + records[k + 1 :]) for k in range(len(records)))


def test_slanted_starts_are_derived_from_their_constraints():
    x, y, z = map(Affine.variable, range(3))

    def triangle(unsafe, longest=1):
        state = dict.fromkeys("xyz", 0)
        problem = posed(unsafe, 1, state=state, next={"x": "tanh(x + y) + z", "y": "y", "z": "z"})
        init = (-x, -y, x + y - longest, 3 * z + x + y - 1, 2 - 2 * x - 2 * y - 6 * z)
        case = replace(problem.cases[0], init=tuple(map(Constraint, init)))
        return replace(problem, cases=(case,))

    problem = triangle("x > 1.01 or x + y > 1.9")
    records = written(problem, "_split")
    assert {"start", "apart", "cut", "empty"} <= names(records) and accepted(problem, records)
    assert no_mutation_passes(triangle("x > 1.01 or x + y > 1.7"), records)
    assert no_mutation_passes(triangle("x > 1.01 or x + y > 1.9", 1 + Rational(1, 50)), records)


@pytest.mark.parametrize("second", [(2, -1, 0), (3, -1, -1)])
def test_no_start_at_all_needs_no_step(second):
    problem, (x, y) = posed("x > 0", **TURN), map(Affine.variable, range(2))
    init = (*problem.cases[0].init, Constraint(second[0] + second[1] * x + second[2] * y))
    empty = replace(problem, cases=(replace(problem.cases[0], init=init),))
    records = written(empty)
    assert names(records) == {"empty"} and accepted(empty, records)
    assert not accepted(problem, records)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("operator", ["floor(4*z)/4", "round(3*z)/3", "sin(z)", "z*abs(z)"])
def test_the_checker_is_at_least_as_tight_as_a_search_with_its_margin(operator, seed):
    tables = random_loop(seed, 4, 0)[0] | {"next": {"x": f"A @ x + 4*V @ ({operator}) + w"}}
    problem, x = posed("x[0] > 9", 12, **tables), [*map(Affine.variable, range(4))]
    rng = np.random.default_rng(seed)
    cells = np.sort(rng.uniform(0.25, 0.75, (100, 4, 2)))
    starts = loops_starts.Starts.of(problem.cases[0].init, 4, Budget())
    tube = Loop(problem, search.MARGIN).follow(starts, cells, 12, Budget(), tube=True).tube
    follower = Follower(problem, Starts(4, x), (), 1, 176, 0, x)
    for step in (3, 12):
        seen, theirs = follower.follow(cells, step, step, ["", ""])[1], tube[:, step - 1]
        tame = np.abs(theirs).max(axis=(1, 2)) < 10
        assert (seen * (-1, 1) <= theirs * (-1, 1))[tame].all()
        assert step > 3 or tame.any()


def test_a_sum_of_rows_needs_its_multipliers():
    problem = posed("x > 0.52 and y > 0.52", 1, 1, **SLIDE)
    records = written(problem, "_split")
    assert accepted(problem, records) and "halve" not in names(records)
    for factors in ([1, 9], [-1, -1], [0, 0], [np.inf, np.inf]):
        wrong = changed(records, "follow", 3, lambda sums, f=factors: [sums[0], packed(f)])
        assert not accepted(problem, wrong)


def test_every_claim_about_an_invariant_is_checked():
    problem = posed("y > 0.7", **SPIRAL)
    records = written(problem, "_split", "_induce")
    for name, place, change in [
        ("invariant", 1, lambda coordinates: coordinates[:1] * 2),
        ("invariant", 3, lambda boxes: packed(floats(boxes) * 1e3)),
        ("invariant", 3, lambda boxes: packed(floats(boxes) + 0.2)),
        ("invariant", 4, lambda delay: 0),
        ("follow", 2, lambda entries: [0] * len(entries)),
        ("follow", 2, lambda entries: [1] * len(entries)),
        ("cells", 3, lambda box: packed(floats(box) * 0.99)),
        ("cells", 1, lambda solved: [[2, "1", []]]),
        ("cells", 2, lambda cuts: [["<=", "1", []]]),
    ]:
        assert not accepted(problem, changed(records, name, place, change)), (name, place)


def test_the_steps_before_an_invariant_vouches_are_checked():
    def halving(unsafe):
        return posed(unsafe, first=1, state={"x": [0, 1]}, next={"x": "x/2"})

    def proof(delay):
        cell = ["follow", [""], [1], ["", ""]]
        box = packed([0, 1])
        return [["cells", [], [], box, 0, 8], ["invariant", [0], None, box, delay], cell, cell]

    assert accepted(halving("x > 0.5"), proof(1)) and accepted(halving("x > 0.5"), proof(4))
    assert not accepted(halving("0.2 < x < 0.25"), proof(4))
    assert not accepted(halving("x >= 0.5"), proof(1))


def test_a_coordinate_that_is_left_out_must_not_matter():
    drifting = SPIRAL | {"next": SPIRAL["next"] | {"y": "0.3*x + 0.8*y + t/1e6"}}
    records = written(posed("y > 0.7", **SPIRAL), "_split", "_induce")
    assert not accepted(posed("y > 0.7", **drifting), records)


def test_an_operator_must_be_defined_even_where_nothing_reads_it():
    def logarithm(shift):
        return posed(
            "x > 9",
            3,
            3,
            state={"x": [2, 3], "y": 0},
            next={"x": "x - 1", "y": f"log(x + {shift})"},
        )

    records = written(logarithm(1), "_split")
    assert accepted(logarithm(1), records) and not accepted(logarithm(-0.5), records)
    aimless = replace(logarithm(-0.5), cases=(replace(logarithm(1).cases[0], targets=()),))
    assert not accepted(aimless, [["empty", None]])


def test_rules_about_the_starts_say_nothing_of_later_steps():
    problem = posed("x > 1.5", 1, state={"x": [0, 1]}, next={"x": "2*x"})
    apart = ["apart", [None]]
    for records in ([apart], [["start"], apart, apart], [["empty", None]], [["empty", [[0, "1"]]]]):
        assert not accepted(problem, records)
    assert accepted(posed("x > 1.5", 0, state={"x": [0, 1]}, next={"x": "2*x"}), [apart])


def test_a_fault_in_the_engines_bounds_is_caught(monkeypatch):
    monkeypatch.setattr(search, "MARGIN", -1.0)
    problem = posed("x > 0.4", 1, 1, **PEAKS)
    assert not accepted(problem, written(problem, "_split", blind=True))
    monkeypatch.undo()
    assert is_sat(problem)


def test_a_margin_too_slim_for_a_proof_still_gets_its_verdict():
    problem = posed("x > sin(1) + 2e-14", 1, 1, state={"x": [0, 1]}, next={"x": "sin(x)"})
    assert "margin" in portfolio.decide(problem, Budget(), [].append).unproved


def test_a_search_that_its_margin_keeps_from_ending_still_knows_its_verdict(monkeypatch):
    monkeypatch.setattr(search, "MARGIN", 2.0**60)
    tables, x = random_loop(0, 6, 9)
    monkeypatch.setattr(portfolio, "_SHADOW_SECONDS", 0.1)
    monkeypatch.setattr(portfolio, "_SHADOW_FACTOR", 0)
    problem = posed(f"x[0] > {x[9, :, 0].max() + 0.1}", 9, 9, **tables)
    assert "margin" in portfolio.decide(problem, Budget(), [].append).unproved


def test_a_proof_from_two_processes_checks(monkeypatch):
    monkeypatch.setattr(methods, "METHODS", [m for m in methods.METHODS if m.name == "loops"])
    state = {name: {"radius": 0.05, "size": 3} for name in "xy"}
    following = {"x": "1 - 1.3*x^2 + y + 0.01*sum(x)", "y": "0.3*x"}
    problem, records, parts = (
        posed("abs(sum(x)) > 4.5", 11, 11, state=state, next=following),
        [],
        [],
    )
    halve = search.Reachability.halve
    monkeypatch.setattr(search.Reachability, "halve", lambda cells: parts.append(1) or halve(cells))
    verdict = portfolio.decide(problem, Budget(), records.append, Remote(partial(processes, 2)))
    assert verdict == Unsat() and parts and accepted(problem, records)


def test_the_command_writes_and_checks_and_the_stored_proof_still_checks(cli):
    assert sample_checks(cli, "cells")
