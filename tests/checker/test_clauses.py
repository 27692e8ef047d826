"""The "clauses" rule. tests/verifier/test_learning.py checks the proofs of many random networks."""

import random
from contextlib import closing
from dataclasses import replace

import pytest
from problems import random_rectifiers
from programs import (
    checked,
    learning,
    on_unit_box,
    pigeonhole,
    random_formula,
    shallow_network,
    solved,
)
from proof_mutations import SAMPLES, accepted, mutated

import narrownet
from narrownet.checker import curves
from narrownet.checker.proof import check_proof
from narrownet.checker.terms import unpacked
from narrownet.model.activation import GATE
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof import ProofError, packed
from narrownet.model.proof_header import header
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.verdict import Unsat
from narrownet.verifier import curves as engine_curves
from narrownet.verifier.learning import cells, encoding, solver, theory
from narrownet.verifier.search import finish

# Every clause over three variables. Without any one of them, the others can be satisfied.
ALL = [[a, b, c] for a in (1, -1) for b in (2, -2) for c in (3, -3)]


def deep(clauses):
    reduction = narrownet.reduce_formula(clauses)
    return Problem.of(reduction.network, reduction.query, Horizon(1, 1))


def shallow(clauses, variables=3):
    return on_unit_box(shallow_network(clauses, variables), box_constraints([(None, 0)] * 2))


def test_the_circuit_is_the_network_and_its_ranges_hold():
    rng = random.Random(0)
    for _ in range(100):
        size = rng.randint(1, 3)
        network = random_rectifiers(rng, size)
        sides = [(Rational(-1), rng.choice([Rational(2), curves.INFINITY])) for _ in range(size)]
        circuit = curves.Circuit(tuple(sides))
        outputs = circuit.through(network.layers)
        for _ in range(3):
            point = [Rational(rng.randint(-6, 12), 6) for _ in range(size)]
            values = list(point)

            def value(form, circuit=circuit, values=values):
                return form.constant + sum(
                    slope * values[v] + sum(a * max(values[v] - kink, 0) for kink, a in hinges)
                    for v, (slope, hinges) in circuit.curves(form).items()
                )

            for definition in circuit.definitions[size:]:
                values.append(value(definition))
            assert all(a <= v <= b for v, (a, b) in zip(values, circuit.ranges, strict=True))
            assert tuple(map(value, outputs)) == network(point)


def test_a_formula_from_the_command_line(cli, tmp_path):
    clauses = random_formula(random.Random(1), 24, 150)
    assert solved(clauses) == "unsat"
    narrownet.reduce_formula(clauses, output=tmp_path)
    question = "query.vnnlib", "--network", "network.json"
    assert cli("verify", *question, "--proof", "proof", "--jobs", 2).out == "unsat\n"
    assert '["clauses"]' in (tmp_path / "proof").read_text()
    assert cli("check", "proof", *question).out.startswith("valid")


def test_the_stored_proof_checks():
    folder = SAMPLES / "v2" / "clauses"
    files = folder / "proof.jsonl", folder / "query.vnnlib", folder / "network.json"
    assert narrownet.check(*files).valid


def test_a_refutation_of_many_records(monkeypatch):
    monkeypatch.setattr(solver.lrat, "_WORDS_PER_RECORD", 1000)
    verdict, records = checked(learning(), shallow(pigeonhole(6), 42))
    assert verdict == Unsat()
    assert sum(record[0] == "lrat" for record in records) > 5


def test_clauses_that_come_between_calls_keep_their_numbers(monkeypatch):
    """The solver eliminates variables meanwhile, and brings their clauses back."""
    monkeypatch.setattr(theory.Theory, "prepare", lambda *_: None)
    clauses = random_formula(random.Random(2), 7, 60, (2, 3, 3))
    assert checked(learning(), shallow([*clauses, [1, 1, 2], [3, -3]], 7))[0] == Unsat()
    rng = random.Random(3)
    formula, given, records = random_formula(rng, 150, 900), [], []
    with closing(solver.Solver(given, records.append)) as incremental:
        while not records:
            given += formula[len(given) :][:20]
            list(incremental.model(150))
    known = [None, *given]
    for _, words in records:
        lists = [[]]
        for word in unpacked(words, "i4").tolist():
            lists[-1].append(word) if word else lists.append([])
        for clause, hints in zip(lists[:-1:3], lists[1::3], strict=True):
            # Only a few of them are put to another solver.
            if rng.random() < 0.1 or not clause:
                assert solved([known[h] for h in hints] + [[-i] for i in clause]) == "unsat"
            known.append(clause)
    assert known[-1] == []


@pytest.mark.parametrize("pose", [deep, shallow])
def test_no_proof_passes_for_a_formula_that_can_be_satisfied(pose):
    problem, rng = pose(ALL), random.Random(4)
    good = checked(learning(), problem)[1]
    (case,) = problem.cases
    first, *others = case.targets[0]
    wider = replace(case, targets=((Constraint(first.form - 1), *others),))
    neighbours = pose([*ALL[:-1], ALL[0]]), replace(problem, cases=(wider,))
    assert all(finish(learning(), other, Budget()).status == "sat" for other in neighbours)
    damaged = [records for _ in range(50) if (records := mutated(good, rng)) != good]
    assert sum(accepted(problem, records) for records in damaged) < len(damaged) / 2
    assert not any(accepted(other, r) for r in (good, *damaged) for other in neighbours)


def lrat(*words):
    return ["lrat", packed(words, "i4")]


def test_each_kind_of_false_step_is_refused():
    """Only x = 0 and x = 1 bring the tent, variable 1, down to 0."""
    x = Affine.variable(0)
    network = Network((Layer([x, x * 2 - 1], 1), Layer.dense([[1, -1]], [0], "identity")))
    problem = on_unit_box(network, (Constraint(x),))
    ends = [["cells", 1, [[0, [["0", "0"], ["1", "1"]]]]], ["order", 0]]
    either = [*ends, ["lemma", [1, -1], [[0, "1"]], []]]
    faults = {
        "a value is left out": [["cells", 1, [[0, [["0", "0"]]]]]],
        "a cell is empty": [["cells", 1, [[0, [["0", "1"], ["1", "0"]]]]]],
        "too many cells": [["cells", 1, [[0, [["0", "1"]] * 4]]]],
        "options already": [*ends, ["order", 0]],
        "bends where": [["order", 0], ["merge", 1, 0]],
        "does not follow": [*ends, ["lemma", [1], [[1, "1"]], []]],
        "lemma does not": [["lemma", [], [], [[2, "1"]]]],
        "not positive": [["lemma", [], [], [[1, "-1"]]]],
        "no conflict": [*either, lrat(0, 1, 0, 0)],
        "out of range": [*either, lrat(1, -1, 0, -1, 0, 0)],
        "lead to no": [
            *ends,
            ["lemma", [1, -1], [[0, "1"]], []],
            *[lrat(1, -1, 0, 1, 0, 1, 0)] * 2,
        ],
        "literal is unknown": [*ends, ["lemma", [1, -1, 2], [[0, "1"]], []]],
        "is unknown": [*either, lrat(1, -1, -(2**31), 0, 1, 0, 0)],
        "too long": [["lemma", [], [[1, f"1/{hex(2**10**5 + k)}"] for k in range(3)], []]],
        "number is too long": [["cells", 1, [[0, [["0", hex(2**10**6)]]]]]],
        "malformed": [lrat(0, 1, 0, 0)],
        "cut short": ends,
    }
    for fault, records in faults.items():
        with pytest.raises(ProofError, match=fault):
            check_proof(problem, header(problem), iter([["clauses"], *records]))
    open_target = on_unit_box(network, (Constraint(x, strict=True),))
    records = [["clauses"], ["lemma", [], [], [[2, "1"]]], lrat(0, 1, 0, 0)]
    assert accepted(open_target, records)
    assert not accepted(replace(open_target, horizon=Horizon(0, 1)), records)
    gated = Network((Layer([x, x], 1, GATE), Layer([x], 1)))
    assert not accepted(replace(open_target, network=gated), records)


def lose_a_cell(patch):
    preimage = cells._preimage
    patch.setattr(cells, "_preimage", lambda *arguments: preimage(*arguments)[:1])


def raise_the_ranges(patch):
    span = engine_curves.Curve.span
    patch.setattr(engine_curves.Curve, "span", lambda *at: (span(*at)[1],) * 2)


def blame_too_little(patch):
    lemma = encoding.Encoding.lemma
    patch.setattr(
        encoding.Encoding, "lemma", lambda self, premise, *rest: lemma(self, premise[1:], *rest)
    )


def exclude_too_much(patch):
    forbid = encoding.Encoding._forbid
    patch.setattr(encoding.Encoding, "_forbid", lambda self, premise: forbid(self, premise[:1]))


FAULTS = [(plant, deep) for plant in (lose_a_cell, raise_the_ranges, exclude_too_much)]
FAULTS += [(plant, shallow) for plant in (lose_a_cell, raise_the_ranges, blame_too_little)]


@pytest.mark.parametrize(("plant", "pose"), FAULTS)
def test_the_proof_of_a_faulty_search_is_refused(plant, pose, monkeypatch):
    problem, records = pose(ALL[:-1]), []
    plant(monkeypatch)
    assert finish(learning(), problem, Budget(), records.append) == Unsat()
    assert not accepted(problem, records)
