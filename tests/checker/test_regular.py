"""The "regular" rule. tests/verifier/test_regular.py checks the proofs of many random machines."""

import copy
import random
from dataclasses import replace

import pytest
from programs import SCANNER, checked, posed, regular
from proof_mutations import SAMPLES, accepted, mutated

import narrownet
from narrownet.checker.proof import check_proof, confirm
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import ProofError
from narrownet.model.proof_header import header
from narrownet.model.query import Constraint, Query
from narrownet.model.verdict import Unsat
from narrownet.verifier import methods, portfolio
from narrownet.verifier.regular import closure, pieces, stacks
from narrownet.verifier.search import finish

BOUNCER = "1RB1LE_1LC1RD_1LB1RC_1LA0RD_---0LA"
ENDLESS, HALTING = "1RB1LB_1LA0LC_1RZ1LD_1RD0RD", "1RB1LB_1LA0LC_1RZ1LD_1RD0RA"


@pytest.fixture(scope="module")
def scanner():
    """A question with free starts, so that its proof has every kind of record."""
    rules = {**SCANNER.rules, ("b", "_"): ("1", "L", "a")}
    problem = posed(replace(SCANNER, rules=rules), free=True)
    return problem, checked(regular(), problem)[1]


def test_a_bouncer_from_the_command_line(cli):
    assert cli("reduce", BOUNCER, "-o", ".").status == 0
    question = "query.vnnlib", "--forever", "--network"
    done = cli("verify", *question, "network.json", "--proof", "proof", "--jobs", 2)
    assert done.out == "unsat\n"
    narrownet.save_network(narrownet.load_network("network.json"), "network.onnx")
    for network in ("network.json", "network.onnx"):
        assert cli("check", "proof", *question, network).out.startswith("valid")


def test_the_stored_proof_checks():
    folder = SAMPLES / "v2" / "regular"
    files = folder / "proof.jsonl", folder / "query.vnnlib", folder / "network.json"
    assert narrownet.check(*files, forever=True).valid


def test_each_kind_of_false_claim_is_refused(scanner):
    problem, good = scanner

    def each(name, change):
        return [change(copy.deepcopy(r)) if r[0] == name else r for r in good]

    def trap(box):
        return each("regular", lambda r: [*r[:2], box, *r[3:]])

    free, unit = [[None, None]] * 3, ["0", "1"]
    faults = {
        "a hull is wrong": each("node", lambda r: [r[0], [r[1][1]] * 2, r[2]]),
        "scale 0": each("node", lambda r: [*r[:2], [["0", *term[1:]] for term in r[2]]]),
        "out of range": each("split", lambda r: [*r[:2], "2"]),
        "has no edges": each("split", lambda r: ["unfold", r[1]]),
        "leaves its piece": each("split", lambda r: ["step", 0]),
        "left out|no edges": each("step", lambda r: [*r[:2], 0, r[3]] if r[2:] else r),
        "malformed": each("step", lambda r: r[:2]),
        "not a piece's line": each("piece", lambda r: [r[0], r[1], r[2] and [["1", "0"]] * 2]),
        "line|into the trap": each("piece", lambda r: [r[0], [unit, unit], r[2]]),
        "does not lead": each("piece", lambda r: [*r[:2], None]),
        "not lead into the trap": trap(None),
        "the trap may meet a target": trap([*free, ["1/8", None]]),
        "the trap may be left": trap([*free, ["3/16", "1/2"]]),
        "a start is left out": each("member", lambda r: [r[0], [["0", "1", None]] * 2]),
        "a coordinate repeats": each("regular", lambda r: [r[0], [0, 0], *r[2:]]),
        "is missing": each("regular", lambda r: [*r[:3], 10**30, *r[4:]]),
        "cut short": good[:-1],
    }
    for fault, records in faults.items():
        with pytest.raises(ProofError, match=fault):
            check_proof(problem, header(problem), iter(records))


def test_no_mutation_passes_for_a_target_that_is_reached(scanner):
    problem, good = scanner
    (case,) = problem.cases
    ones = Constraint(Affine.variable(0) - Rational(1, 2))
    reached = replace(problem, cases=(Case(case.init, ((ones, case.targets[0][-1]),)),))
    assert finish(regular(), reached, Budget()).status == "sat"
    with pytest.raises(ProofError, match="may meet a target"):
        check_proof(reached, header(reached), iter(good))
    rng = random.Random(0)
    assert not any(accepted(reached, mutated(good, rng)) for _ in range(15))


def test_mutated_proofs_are_refused_and_none_passes_for_a_machine_that_halts():
    endless, halting, rng = posed(ENDLESS), posed(HALTING), random.Random(1)
    good = checked(regular(), endless)[1]
    assert not accepted(halting, good)
    damaged = [records for _ in range(40) if (records := mutated(good, rng)) != good]
    assert sum(accepted(endless, records) for records in damaged) < 4
    assert not any(accepted(halting, records) for records in damaged)


def doubling(target):
    """x ← 2x from 1 meets every power of 2."""
    query = Query.boxes([(1, 1)], [target])
    return Problem.of(Network((Layer.dense([[2]], [0]),)), query, Horizon(0, None))


def test_an_empty_node_is_no_point():
    """The member would need no tree, as its node has no edges, and yet hold the start."""
    records = [
        ["regular", [0], None, 1, 1, 0],
        ["node", ["0", "0"], []],
        ["member", [["0", "1", 0]]],
        ["unfold", 0],
    ]
    assert not accepted(doubling((8, 8)), records)


LONG = "0x" + "f" * 200_000
LOOP = ["node", ["0", "0"], [["1/3", "0", 0]]]
COSTLY = {
    "edges": [LOOP, [["1", "0", 0]], *[["unfold", 0]] * 10**4],
    "long edges": [["node", ["0", "0"], [[LONG, "0", 0]]], [["1", "0", 0]], *[["unfold", 0]] * 9],
    "splits": [LOOP, [["1", "0", None]], *[["split", 0, "1"]] * 10**5],
    "long splits": [LOOP, [[LONG, "-" + LONG, None]], *[["split", 0, "0"]] * 9],
    "path": [LOOP, [["1", "0", 0]], ["step", 0, 1, [[0] * 10**4]]],
    "number": [LOOP, [[LONG + "f" * 10**6, "0", 0]]],
    "exponent": [LOOP, [["1e10000", "0", 0]]],
}


@pytest.mark.parametrize("name", COSTLY)
def test_short_records_cannot_pile_up_long_terms(name):
    node, member, *tree = COSTLY[name]
    records = [
        ["regular", [0], None, 1, 2, 1],
        node,
        ["member", [["0", "0", None]]],
        ["member", member],
        ["piece", [["0", None]], [["2", "0"]]],
        ["step", 0, 0, [[]]],
        *tree,
    ]
    problem = replace(doubling((8, 8)), cases=(Case(Query.boxes([(0, 0)], []).formula.parts, ()),))
    with pytest.raises(ProofError, match=r"too long to check|exponent is too large"):
        check_proof(problem, header(problem), iter(records))


def lose_members(patch):
    found = closure.Closure._found
    patch.setattr(
        closure.Closure, "_found", lambda self, *new: len(self._members) > 5 or found(self, *new)
    )
    tree = closure.Closure._tree
    patch.setattr(closure.Closure, "_tree", lambda self, _: tree(self, next(iter(self._members))))


def overlook_targets(patch):
    patch.setattr(stacks, "misses", lambda box, targets: True)


def guess_that_nothing_moves(patch):
    derived, still = pieces.Pieces._derived, ((Rational(1), Rational(0)),) * 2
    patch.setattr(pieces.Pieces, "_derived", lambda *at: derived(*at)._replace(lines=still))


@pytest.mark.parametrize("plant", [lose_members, overlook_targets, guess_that_nothing_moves])
def test_a_faulty_search_gives_no_verdict_even_without_a_proof(plant, monkeypatch):
    problem, records = posed(HALTING), []
    plant(monkeypatch)
    credulous = regular(lambda problem, case, section: list(section))
    assert finish(credulous, problem, Budget(), records.append) == Unsat()
    assert not accepted(problem, records)
    monkeypatch.setattr(methods, "METHODS", [m for m in methods.METHODS if m.guesses])
    asked = narrownet.reduce_machine(HALTING)
    assert narrownet.verify(asked.query, asked.network, forever=True).verdict == "unknown"


def test_the_portfolio_does_not_guess_without_a_checker(monkeypatch):
    monkeypatch.setattr(methods, "METHODS", [m for m in methods.METHODS if m.guesses])
    assert portfolio.decide(posed(ENDLESS), Budget()).status == "unknown"
    assert portfolio.decide(posed(ENDLESS), Budget(), confirm=confirm) == Unsat()
