"""Astronomic and unbounded horizons."""

import csv

import pytest
from problems import proved

import narrownet
from narrownet import Layer, Network, Query
from narrownet.api.system import lower
from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import And, Constraint, Or, box_constraints
from narrownet.verifier.enumeration import invariants, search

CYCLERS = [
    "cycler_period_2",
    "cycler_writes_ones",
    "cycler_period_48",
    "translated_cycler_lin",
    "translated_cycler_period_92",
    "translated_cycler_3_symbols",
]


def halting(data, name):
    with open(data / "machines" / "known.csv") as rows:
        (row,) = (row for row in csv.DictReader(rows) if row["name"] == name)
    reduction = narrownet.reduce_machine(row["machine"])
    return reduction.query, reduction.network


@pytest.mark.parametrize("name", CYCLERS)
@pytest.mark.parametrize("horizon", [{"forever": True}, {"within": "2^64"}], ids=str)
def test_cyclers_never_halt_and_the_proof_checks(data, tmp_path, name, horizon):
    question = halting(data, name)
    result = narrownet.verify(*question, **horizon, proof=tmp_path / "proof", timeout=120)
    assert result.verdict == "unsat"
    assert narrownet.check(result.proof, *question, **horizon).valid


@pytest.mark.parametrize("name", ["antihydra", "hydra", "bigfoot"])
def test_open_problems_stay_open_and_say_how_far_they_are_safe(data, name):
    result = narrownet.verify(*halting(data, name), forever=True, timeout=2)
    assert result.verdict in ("timed-out", "unknown") and result.safe_steps > 0


def test_the_five_state_champion_halts_at_its_step_and_not_before(data):
    question = halting(data, "bb5_champion")
    assert narrownet.verify(*question, within="2^64").step == 47_176_870
    assert narrownet.verify(*question, within=47_176_869).verdict == "unsat"


def test_a_long_orbit_has_a_short_proof(data, tmp_path):
    question, proof = halting(data, "bb5_schult"), tmp_path / "proof"
    assert narrownet.verify(*question, within=134_466, proof=proof).verdict == "unsat"
    assert len(proof.read_text().splitlines()) < 134_466 / 4
    assert narrownet.check(proof, *question, within=134_466).valid
    assert not narrownet.check(proof, *question, within=134_467).valid


def test_a_drift_is_followed_to_an_astronomic_step():
    creep = Network((Layer.dense([[1]], [1]),))
    query = Query.boxes([(0, 0)], [(2**60, None)])
    assert narrownet.verify(query, creep, forever=True, timeout=120).step == 2**60
    assert narrownet.verify(query, creep, within=2**60 - 1, timeout=120).verdict == "unsat"


def test_a_set_of_starts_leaps_too():
    creep = Network((Layer.dense([[1]], [1]),))
    query = Query.boxes([(0, "1/2")], [(10**12 + 0.75, 10**12 + 0.875)])
    assert narrownet.verify(query, creep, within="2^64", timeout=120).verdict == "unsat"
    query = Query.boxes([(0, "1/2")], [(10**12 + 0.25, 10**12 + 0.875)])
    assert narrownet.verify(query, creep, within="2^64", timeout=120).step == 10**12


def test_the_search_is_fair_to_a_case_behind_one_that_never_ends():
    machine = "1RB1LA_0LA0RB"
    network = narrownet.compile_machine(machine)
    starts = [narrownet.run(machine, steps=steps).point for steps in (0, 1)]
    late = narrownet.run(machine, steps=500).point
    unreachable = [(x + Rational(1, 3**200),) * 2 for x in late]
    never = Query.boxes([(x, x) for x in starts[0]], unreachable)
    at_last = Query.boxes([(x, x) for x in starts[1]], [(x, x) for x in late])
    both = Query(4, 4, Or((never.formula, at_last.formula)))
    assert narrownet.verify(both, network, forever=True, timeout=120).step == 499


def test_a_contracting_spiral_is_safe_for_ever(tmp_path):
    spiral = Network((Layer.dense([["0.6", "-0.7"], ["0.7", "0.6"]], [0, 0], "identity"),))
    query = Query.boxes([(1, 2), (0, 1)], [("2.5", None), (None, None)])
    assert narrownet.verify(query, spiral, forever=True, proof=tmp_path / "p").verdict == "unsat"
    assert narrownet.check(tmp_path / "p", query, spiral, forever=True).valid


def test_runs_that_all_reject_are_safe_for_ever(tmp_path):
    """The machine reads up to five cells and rejects; its accepting state is out of reach."""
    rules = "".join(f"{i} 1 1 r {i + 1}\n{i} * * * halt-reject\n" for i in range(4))
    (tmp_path / "m.txt").write_text(f"{rules}4 * 0 r halt-reject\n5 * * * halt-accept\n")
    reduction = narrownet.reduce_machine(tmp_path / "m.txt", free=True)
    question, proof = (reduction.query, reduction.network), tmp_path / "proof"
    assert narrownet.verify(*question, forever=True, proof=proof, timeout=120).proof
    assert narrownet.check(proof, *question, forever=True).valid


def test_a_piece_at_rest_in_the_target_is_found_when_the_horizon_opens():
    rest = Network((Layer.dense([[1]], [0]),) * 10)
    query = Query.boxes([(0, 1)], [("1/2", None)])
    assert narrownet.verify(query, rest, steps=1000).step == 1000


def linear(weights, bias):
    return Network((Layer.dense(weights, bias, "identity"),))


def test_a_piece_at_rest_waits_for_an_astronomic_step():
    rest, query = Network((Layer.dense([[1]], [0]),)), Query.boxes([(-1, 1)], [("1/2", None)])
    assert narrownet.verify(query, rest, steps="2^64", timeout=60).step == 2**64
    assert narrownet.bound(query, rest, steps="2^64", gap=0, timeout=60).outer == ((0, 1),)


def test_an_unbounded_piece_at_rest_has_a_proof():
    """The two targets share no halfspace, so no trap holds the starts."""
    targets = box_constraints([(None, -1)]), box_constraints([(None, None), (2, None)])
    case = Case(box_constraints([(0, None), (0, 1)]), targets)
    problem = Problem(linear([[1, 0], [0, 1]], [0, 0]), (case,), Horizon(0, None))
    assert proved(problem, 20)[0].status == "unsat"


def test_a_proof_settles_a_slanted_target_between_its_jumps():
    """The third coordinate counts steps, but on the box around the starts it could run away."""
    count = linear([[1, 0, 0], [0, 1, 0], [1, -1, 1]], [0, 0, 1])
    x, y, z = map(Affine.variable, range(3))
    starts = (*box_constraints([(0, 1), (0, 1), (0, 0)]), Constraint(x - y), Constraint(y - x))
    problem = Problem(count, (Case(starts, ((Constraint(150 - x - z),),)),), Horizon(0, 140))
    verdict, records = proved(problem)
    assert verdict.status == "unsat" and any(record[0] == "jump" for record in records)


def test_a_guess_with_too_many_vertices_does_not_end_the_search():
    size = 16
    weights = [[Rational(j == (i + 1) % size, 2) for j in range(size)] for i in range(size)]
    target = [("2.0001", "2.00011")] + [(None, None)] * (size - 1)
    query = Query.boxes([(i, i) for i in range(size)], target)
    assert narrownet.verify(query, linear(weights, [1] * size), within=1000).verdict == "unsat"


@pytest.mark.parametrize("factor", [2, Rational(1, 2)])
def test_long_numbers_end_a_search_that_has_never_guessed(monkeypatch, factor):
    monkeypatch.setattr(search, "MAX_BITS", 200)
    monkeypatch.setattr(invariants, "_LAST_SECONDS", 0.03)
    query = Query.boxes([(1, 1)], [(0, None)])
    result = narrownet.verify(query, linear([[factor]], [0]), steps=256)
    # Step 0 is in the target, though it does not count.
    assert (result.verdict, result.safe_steps) == ("unknown", 0)


def test_a_drift_without_an_invariant_ends_while_its_steps_can_be_written(monkeypatch):
    monkeypatch.setattr(search, "MAX_COUNT_BITS", 40)
    monkeypatch.setattr(invariants, "_LAST_SECONDS", 0)
    apart = Constraint(1 - Affine.variable(2) + Affine.variable(3))
    query = Query(2, 2, And((*box_constraints([(0, 0)] * 2), apart)))
    result = narrownet.verify(query, linear([[0, 1], [1, 0]], [1, 1]), forever=True, timeout=60)
    assert (result.verdict, result.safe_steps) == ("unknown", 2**41)


@pytest.mark.parametrize(("limit", "status"), [("1.45", "unsat"), ("1.1", "sat")])
def test_a_grid_alone_holds_an_attractor_that_is_a_set(monkeypatch, limit, status):
    """The Lozi map, beside a mode that alternates. It reaches 1.1 at its first step."""
    monkeypatch.setattr(invariants, "inductive_boxes", lambda *_: None)
    system = narrownet.System(
        state={"x": [0, 0.1], "y": [0, 0.1], "m": 0},
        next={"x": "1 - 1.2*abs(x) + y", "y": "0.3*x", "m": "1 - m"},
        property={"unsafe": f"x >= {limit}", "within": "forever"},
    )
    assert proved(lower(system).problem, 60)[0].status == status
