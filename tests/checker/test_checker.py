"""The checker must reject whatever does not prove its claim."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from problems import proved, random_problem, z3_verdict
from proof_mutations import SAMPLES, accepted, mutated

import narrownet
from narrownet import Layer, Network, Query
from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint

CREEP = Network((Layer.dense([[1]], [1]),))


def sat_neighbours(problem):
    """Yield problems that differ a little, and that z3 finds satisfiable."""

    def relaxed(polytope, by):
        return tuple(Constraint(c.form - by) for c in polytope)

    later = Horizon(problem.horizon.first, problem.horizon.last + 1)
    near = [replace(problem, horizon=later)] * (problem.horizon != Horizon(1, 1))
    for by in (0, Rational(1, 8), 1):
        wider = [Case(relaxed(c.init, by), c.targets) for c in problem.cases]
        easier = [Case(c.init, tuple(relaxed(t, by) for t in c.targets)) for c in problem.cases]
        near += [replace(problem, cases=tuple(cases)) for cases in (wider, easier)]
    return (other for other in near if z3_verdict(other) == "sat")


@pytest.mark.parametrize("seed", range(4))
def test_no_mutation_of_a_nearby_proof_proves_a_sat_problem(seed):
    rng, tried = random.Random(seed), 0
    while tried < 25:
        problem = random_problem(rng)
        verdict, records = proved(problem)
        if verdict.status == "unsat" and 4 <= len(records) <= 200:
            for other in sat_neighbours(problem):
                tried += 1
                assert not accepted(other, records)
                assert not any(accepted(other, mutated(records, rng)) for _ in range(20))


def test_no_mutation_of_a_machines_proof_covers_its_halting_step():
    reduction, rng = narrownet.reduce_machine("bb4"), random.Random(0)
    problem = Problem.of(reduction.network, reduction.query, Horizon(0, 106))
    verdict, records = proved(problem)
    assert verdict.status == "unsat" and any(record[0] == "jump" for record in records)
    for horizon in (Horizon(0, 107), Horizon(107, 107), Horizon(0, None)):
        halting = replace(problem, horizon=horizon)
        assert not accepted(halting, records)
        assert not any(accepted(halting, mutated(records, rng)) for _ in range(15))


def test_every_record_of_a_proof_is_needed_or_harmless():
    problem = Problem.of(CREEP, Query.boxes([(0, "1/2")], [(None, -1)]), Horizon(0, None))
    _, records = proved(problem)
    assert accepted(problem, records)
    assert not any(accepted(problem, records[:length]) for length in range(len(records)))
    assert not accepted(problem, [*records, ["end"]])


@pytest.mark.parametrize(
    "lemmas",
    [
        [["cite", 0]],
        [["lemma", 0, None, []], ["cite", 1], ["cite", 0]],
        [["layers", 0], ["cite", 0]],
        [["layers", 1], ["cite", 0]],
        [["leap", [["0", "0"]], []], ["jump", 0], ["cite", 0]],
        [["end"]],
        [],
    ],
)
def test_circular_lemmas_prove_nothing(lemmas):
    problem = Problem.of(CREEP, Query.boxes([(0, 0)], [(5, None)]), Horizon(0, None))
    assert not accepted(problem, [["pieces"], ["lemma", 0, None, []], ["cite", 0], *lemmas])


def test_a_leap_may_not_pass_over_the_target():
    problem = Problem.of(CREEP, Query.boxes([(0, 0)], [(1, 1)]), Horizon(0, 2))
    leaps = [["leap", [["0", "1"]], []], ["leap", [["0", "0"]], [0, 0]]]
    records = [["pieces"], *leaps, ["jump", 1], ["end"]]
    assert not accepted(problem, records)
    assert accepted(replace(problem, horizon=Horizon(2, 2)), records)


def test_a_split_leaves_its_boundary_to_one_side():
    on_zero = (Constraint(Affine.variable(0)), Constraint(-Affine.variable(0)))
    problem = Problem(CREEP, (Case((), (on_zero,)),), Horizon(0, 0))
    for relation in ("<", "<="):
        split = ["split", [relation, "0", [[0, "1"]]]]
        assert not accepted(problem, [["pieces"], split, ["end"], ["end"]])


@pytest.fixture
def files(cli):
    narrownet.reduce_machine("bb3", input="0", free=True, output="three")
    narrownet.reduce_machine("bb4", output="four")
    words = ["four/query.vnnlib", "--network", "four/network.json"]
    assert cli("verify", *words, "--within", 50, "--proof", "p").out == "unsat\n"
    return words


def test_the_command_says_what_is_proved(cli, files):
    for horizon in ([], ["--within", 50], ["--within", 3], ["--steps", 50]):
        outcome = cli("check", "p", *files, *horizon)
        assert outcome.status == 0 and outcome.out.startswith("valid")
        assert "within 50 steps" in outcome.out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("four/query.vnnlib --network four/network.json --within 51", "less than within 51"),
        ("four/query.vnnlib --network four/network.json --forever", "less than for ever"),
        ("four/query.vnnlib --network three/network.json", "another network"),
        ("three/query.vnnlib --network four/network.json", "another query"),
    ],
)
def test_the_command_rejects_a_proof_of_something_else(cli, files, words, cause):
    outcome = cli("check", "p", *words.split())
    assert outcome.status == 1 and cause in outcome.out


def test_a_damaged_file_is_rejected_and_never_a_fault(cli, files):
    whole, rng = Path("p").read_bytes(), random.Random(0)
    head, _, body = whole.partition(b"\n")
    forged = head.replace(b'"50"', b'"107"') + b"\n" + body
    damaged = [whole[: rng.randrange(len(whole) - 1)] for _ in range(20)]
    damaged += [forged, b"", b"\xff\xfe", b"[" * 10**6, head + b"\nnull\n", head + b"\n" + head]
    damaged += [head.replace(b'"50"', empty) for empty in (b'""', b"[]", b"{}")]
    damaged += [json.dumps(mutated([json.loads(head)], rng)[0]).encode() for _ in range(20)]
    for content in damaged:
        Path("bad").write_bytes(content)
        assert cli("check", "bad", *files).status == 1


def test_a_proof_survives_a_windows_editor(cli, files):
    Path("q").write_bytes(b"\xef\xbb\xbf" + Path("p").read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert cli("check", "q", *files).status == 0


def test_sat_writes_no_proof_and_keeps_the_old_file(cli, files):
    before = Path("p").read_bytes()
    assert cli("verify", *files, "--forever", "--proof", "p").out.startswith("sat")
    assert Path("p").read_bytes() == before and not list(Path().glob(".*"))


@pytest.mark.parametrize("name", ["tent", "creep"])
def test_stored_proofs_of_version_1_still_check(name):
    proof, query, network = (SAMPLES / f"{name}{e}" for e in ("_v1.proof", ".vnnlib", ".json"))
    assert narrownet.check(proof, query, network).valid
