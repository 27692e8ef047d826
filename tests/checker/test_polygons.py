"""The planar method's proofs, which are lemmas of the "pieces" rule."""

import random
from collections import Counter
from fractions import Fraction

from planar_cases import constraints, form, random_network, random_starts, tents
from programs import checked
from proof_mutations import accepted

import narrownet
from narrownet import Layer, Network, Query
from narrownet.model.activation import IDENTITY
from narrownet.model.budget import Budget
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.verdict import Unsat
from narrownet.verifier.planar import branch, engine, prover
from narrownet.verifier.search import finish

HORIZONS = (1, 1), (1, 1), (0, 0), (0, 2), (3, 3), (2, 12), (0, None), (3, None)


def test_random_proofs_check():
    rng, seen = random.Random(0), Counter()
    for _ in range(250):
        size = rng.choice([1, 2, 2, 3, 4])
        layers = random_network(rng, size).layers
        if size <= 2 and rng.random() < 0.3:
            layers += (Layer([form(rng, size) for _ in range(size)], size),)
        if rng.random() < 0.2:
            layers = (Layer([form(rng, size) for _ in range(size)], size, IDENTITY), *layers)
        targets = tuple(constraints(rng, size, rng.randint(1, 3)) for _ in range(rng.randint(1, 2)))
        case = Case(random_starts(rng, size, bounded=True), targets)
        problem = Problem(Network(layers), (case,), Horizon(*rng.choice(HORIZONS)))
        verdict = checked(engine.search, problem)[0]
        assert verdict.status == finish(engine.search, problem, Budget()).status
        seen["proved" if verdict == Unsat() else verdict.status] += 1
        # Only an open face can be in the way of a proof.
        assert verdict == Unsat() or verdict.status != "unsat" or any(c.strict for c in case.init)
    assert min(seen["proved"], seen["sat"]) > 80


def test_a_polygon_that_is_turned_and_cut_for_long(monkeypatch):
    monkeypatch.setattr(branch, "_SPARE_FACTS", -100)
    turn = Layer.dense([["31/32", "-1/4"], ["1/4", "31/32"]], ["9/32", "-7/32"])
    query = Query.boxes([(-1, 3)] * 2, [(9, None), (None, None)])
    verdict, records = checked(engine.search, Problem.of(Network((turn,)), query, Horizon(20, 20)))
    assert verdict == Unsat()
    assert sum(record[0] == "lemma" and len(record[3]) > 4 for record in records) > 1


def test_a_hundred_folds_from_the_command_line(cli):
    narrownet.save_network(tents(100, 4), "tents.onnx")
    narrownet.save_query(Query.boxes([(0, 1)] * 4, [("1.001", None)]), "high.vnnlib")
    question = "high.vnnlib", "--network", "tents.onnx"
    assert cli("verify", *question, "--proof", "proof", "--jobs", 2).out == "unsat\n"
    assert cli("check", "proof", *question).out.startswith("valid")


def folded(end, horizon):
    return Problem.of(tents(8), Query.boxes([(0, Fraction(1, 3))], [(end, None)]), horizon)


def test_a_proof_does_not_pass_for_a_target_that_is_touched():
    for horizon in (Horizon(1, 1), Horizon(0, 10**4), Horizon(0, None)):
        records = checked(engine.search, folded("1.001", horizon))[1]
        assert len(records) < 500
        assert accepted(folded("1.001", horizon), records)
        assert not accepted(folded(1, horizon), records)


def test_a_fault_in_joining_or_cutting_is_refused(monkeypatch):
    def shrunk(polygon):
        return tuple((x / 4, y / 4) for x, y in polygon)

    clipped, grouped = branch.clipped, prover.grouped
    faults = (
        (branch, "clipped", lambda *arguments: shrunk(clipped(*arguments))),
        (prover, "grouped", lambda images: grouped(list(map(shrunk, images)))),
    )
    problem = Problem.of(tents(2), Query.boxes([(0, 1)], [(1, None)]), Horizon(1, 1))
    for fault in faults:
        with monkeypatch.context() as patch:
            patch.setattr(*fault)
            records = []
            assert finish(engine.search, problem, Budget(), records.append) == Unsat()
        assert not accepted(problem, records)


def test_unbounded_starts_are_said_to_have_no_proof():
    problem = Problem.of(tents(3), Query.boxes([(0, None)], [(2, None)]), Horizon(1, 1))
    assert "bounded" in checked(engine.search, problem)[0].unproved
