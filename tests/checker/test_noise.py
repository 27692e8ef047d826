"""Rounding as noise: the graph with noise, the method for quantised networks, and its proofs."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from programs import checked
from proof_mutations import SAMPLES, accepted, mutated

import narrownet
from narrownet.api.system import lower
from narrownet.formats.float_run import run_in_floats
from narrownet.model.budget import Budget
from narrownet.model.graph import Graph
from narrownet.model.noise import ROUNDINGS, applying, noisy_graph
from narrownet.model.proof import packed
from narrownet.model.steps import RECTIFIERS
from narrownet.model.verdict import Unsat
from narrownet.verifier import quantised
from narrownet.verifier.search import finish

SAMPLE = SAMPLES / "v2" / "noise"


def tables(seed, tolerance, rounding="round"):
    """A 3-6-6-1 network beside a copy whose activations are rounded to 64ths and saturate."""
    rng = np.random.default_rng(seed)

    def layer(rows, name, columns):
        weights = rng.uniform(-1, 1, (rows, columns + 1)).round(2)
        sums = (" + ".join(f"{w}*{name}[{j}]" for j, w in enumerate(row[1:])) for row in weights)
        return f"[{', '.join(f'{s} + {row[0]}' for s, row in zip(sums, weights, strict=True))}]"

    terms = {}
    for k, (rows, columns) in enumerate([(6, 3), (6, 6), (1, 6)]):
        z = layer(rows, "@", columns)
        plain, copy = (z.replace("@", f"{name}{k - 1}" if k else "x") for name in "fq")
        terms[f"f{k}"] = f"relu({plain})" if k < 2 else plain
        terms[f"q{k}"] = f"clip({rounding}(64 * {copy}), 0, 1023) / 64" if k < 2 else copy
    unsafe = {"unsafe": f"abs(f2[0] - q2[0]) > {tolerance}"}
    return {"state": {"x": {"radius": 1, "size": 3}}, "terms": terms, "property": unsafe}


def problem_of(*arguments):
    return lower(narrownet.System(**tables(*arguments))).problem


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_graph_with_noise_gives_what_the_graph_does(rounding):
    rng, graph = np.random.default_rng(0), problem_of(0, 1, rounding).graph
    arguments = np.concatenate([node.sources[:, 0] for node in applying(graph, ROUNDINGS)])
    x, neurons = rng.uniform(-1, 1, (50, 3)), sum(n.size for n in applying(graph, RECTIFIERS))
    z = run_in_floats(Graph(3, graph.nodes, arguments), x)
    noise = np.rint(z) - z if rounding == "round" else np.floor(z) - z + 0.5
    noisy = noisy_graph(graph, rng.uniform(0.1, 9, neurons), rng.integers(5, size=neurons))
    assert run_in_floats(noisy, np.hstack([x, noise])) == pytest.approx(run_in_floats(graph, x))


def test_random_proofs_check_and_samples_agree():
    rng, seen = np.random.default_rng(0), Counter()
    for seed in range(6):
        rounding = ("round", "floor")[seed % 2]
        graph = problem_of(seed, 0, rounding).graph
        error = np.abs(run_in_floats(graph, rng.uniform(-1, 1, (2000, 3)))[:, 3]).max()
        for factor in (0.9, 4):
            verdict = checked(quantised.search, problem_of(seed, factor * error, rounding))[0]
            seen[factor, verdict == Unsat()] += 1
    assert seen == {(0.9, False): 6, (4, True): 6}


def test_a_proof_passes_neither_for_a_smaller_tolerance_nor_with_wrong_choices():
    problem, tight, rng = problem_of(0, 0.1), problem_of(0, 0.005), random.Random(0)
    assert narrownet.verify(narrownet.System(**tables(0, 0.005)), jobs=1).verdict == "sat"
    first, *rest = checked(quantised.search, problem)[1]
    assert not any(accepted(tight, mutated([first, *rest], rng)) for _ in range(20))
    assert not accepted(tight, [first, *rest])
    neurons = sum(node.size for node in applying(problem.graph, RECTIFIERS))
    for scale in (0, -1, np.nan, np.inf):
        assert not accepted(problem, [["noise", packed([scale] * neurons, "f8"), first[2]], *rest])
    assert not accepted(problem, [[*first[:2], packed([2**31] * neurons, "u4")], *rest])
    assert not accepted(problem, [first, first, *rest])


def test_an_engine_that_allows_too_little_noise_is_refused(monkeypatch):
    def quiet(graph, case):
        noisy = noisy_case(graph, case)
        sides = (
            type(c)(c.form - c.form.constant * 999 / 1000) for c in noisy.init[len(case.init) :]
        )
        return type(case)((*case.init, *sides), case.targets)

    noisy_case, problem, records = quantised.noisy_case, problem_of(0, 0.005), []
    monkeypatch.setattr(quantised, "noisy_case", quiet)
    assert finish(quantised.search, problem, Budget(), records.append) == Unsat()
    assert not accepted(problem, records)


def test_from_the_command_line(cli):
    assert cli("verify", SAMPLE / "system.toml", "--proof", "proof", "--jobs", 2).out == "unsat\n"
    for proof in ("proof", SAMPLE / "proof.jsonl"):
        assert cli("check", proof, SAMPLE / "system.toml").out.startswith("valid")
    assert json.loads((SAMPLE / "proof.jsonl").read_text().splitlines()[1])[0] == "noise"
