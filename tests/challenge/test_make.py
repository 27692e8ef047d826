"""Suites are judged from their files, by PySAT, z3, ONNX Runtime and a plain simulator."""

import csv
import itertools
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from fractions import Fraction
from random import Random

import numpy as np
import onnx
import onnxruntime
import pytest
import z3
from pysat.formula import CNF
from pysat.solvers import Solver

import narrownet
from narrownet import Layer, Network, Query
from narrownet.challenge.make import clauses, fairness
from narrownet.challenge.make.families import FAMILIES
from narrownet.formats.onnx_writer import onnx_bytes

ATOM = re.compile(r"\(assert \(([<>]=) ([XY])_(\d+) (\S+)\)\)")


def rows_of(folder):
    with open(folder / "expected.csv") as stream:
        rows = list(csv.DictReader(stream))
    paths = ("onnx", "vnnlib", "vnnlib2", "twin", "evidence", "source")
    return [row | {column: folder / row[column] for column in paths} for row in rows]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return narrownet.make_challenge(tmp_path_factory.mktemp("default")).folder


@pytest.fixture(scope="module")
def rows(folder):
    return rows_of(folder)


def atoms(row):
    text = row["vnnlib"].read_text()
    found = [(sign, name, int(i), Fraction(bound)) for sign, name, i, bound in ATOM.findall(text)]
    assert len(found) == text.count("assert")
    return found


def meets(row, values, slack=0):
    """The query's conditions on the values of X and Y, with the bounds on Y eased by `slack`."""
    for sign, name, i, bound in atoms(row):
        value, ease = values[name][i], slack if name == "Y" else 0
        yield value <= bound + ease if sign == "<=" else value >= bound - ease


def witness_of(row):
    return [Fraction(x) for x in re.findall(r"X_\d+ (\S+)\)", row["evidence"].read_text())]


def affine_layers(row):
    """Yield the exact weights and bias of each Gemm, and whether a Relu follows."""
    graph = onnx.load(row["onnx"]).graph
    exact = np.vectorize(lambda x: Fraction(float(x)), [object])
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node, following in itertools.zip_longest(graph.node, graph.node[1:]):
        if node.op_type != "Relu":
            weights, bias = (exact(tensors[name]) for name in node.input[1:])
            yield weights, bias, following is not None and following.op_type == "Relu"


def halts(source):
    """Try every tape. The first line reads: Does it halt within T steps on WORD [and then ...]?"""
    question, *lines = source.splitlines()
    steps, word, free = re.search(r"within (\d+) steps on ([01]*) ?(and then)?", question).groups()
    rules = {tuple(line.split()[:2]): line.split()[2:] for line in lines}

    def run(state, head, tape, left):
        if state == "halt" or not left:
            return state == "halt"
        for read in tape.get(head) or ("01" if free and head >= 0 else "0"):
            write, move, following = rules[state, read]
            if run(following, head + "l*r".index(move) - 1, tape | {head: write}, left - 1):
                return True
        return False

    return run("0", 0, dict(enumerate(word)), int(steps))


def satisfiable(formula):
    with Solver(bootstrap_with=formula) as solver:
        return solver.solve()


def test_the_default_suite_is_a_competition_folder(folder, rows):
    assert len(rows) >= 60
    assert Counter(row["verdict"] for row in rows)["sat"] == len(rows) / 2
    assert {row["family"] for row in rows} == {family.name for family in FAMILIES}
    for name, column in (("instances.csv", "vnnlib"), ("instances2.csv", "vnnlib2")):
        listed = [line.split(",") for line in (folder / name).read_text().splitlines()]
        assert [(folder / n, folder / q) for n, q, _ in listed] == [
            (row["onnx"], row[column]) for row in rows
        ]
    activations = {"leaky": "LeakyRelu", "softplus": "Softplus", "elu": "Elu"}
    activations["leaky-4"] = "LeakyRelu"
    for row in rows:
        model = onnx.load(row["onnx"])
        onnx.checker.check_model(model)
        operators = {node.op_type for node in model.graph.node}
        assert operators == {"Gemm", activations.get(row["family"], "Relu")}
        assert row["vnnlib2"].read_text().startswith("(vnnlib-version <2.0>)")
        old, new = (narrownet.load_query(row[column]) for column in ("vnnlib", "vnnlib2"))
        assert old.formula == new.formula


def test_answers_are_those_of_the_machines_and_formulas(rows):
    for row in rows:
        source = row["source"].read_text()
        is_formula = row["source"].suffix == ".cnf"
        answer = satisfiable(CNF(from_string=source)) if is_formula else halts(source)
        assert answer == (row["verdict"] == "sat"), row


def test_z3_agrees_on_small_files_whatever_moves_within_the_margin(rows):
    small = [row for row in rows if row["family"] in ("margin", "formula")]
    for row in (row for row in small if int(row["layers"]) < 30):
        solver, values = z3.Solver(), [start := z3.Real("x")]
        for weights, bias, bends in affine_layers(row):
            sums = [z3.Sum(*(v * w for v, w in zip(values, r, strict=True))) for r in weights]
            sums = [z3.simplify(total + b) for total, b in zip(sums, bias, strict=True)]
            values = [z3.FreshReal() for _ in sums]
            for value, u in zip(values, sums, strict=True):
                solver.add(value == (z3.If(u > 0, u, 0) if bends else u))
        against = Fraction(row["margin"]) * (-1 if row["verdict"] == "sat" else 1) * 99 / 100
        solver.add(*meets(row, {"X": [start], "Y": values}, against))
        assert str(solver.check()) == row["verdict"], row


def test_witnesses_hold_by_the_margin(rows):
    for row in (row for row in rows if row["verdict"] == "sat"):
        values = start = witness_of(row)
        if row["track"] == "float32":
            tensor = np.array([start], np.float32)
            assert tensor[0].tolist() == start
            session = onnxruntime.InferenceSession(row["onnx"], None, ["CPUExecutionProvider"])
            values = session.run(None, {"X": tensor})[0][0].tolist()
        else:
            for weights, bias, bends in affine_layers(row):
                values = [max(u, 0) if bends else u for u in weights @ values + bias]
        assert all(meets(row, {"X": start, "Y": values}, -Fraction(row["margin"]))), row


def test_each_unsat_ships_a_proof(rows):
    unsat = [row for row in rows if row["verdict"] == "unsat"]
    for row in unsat:
        smooth = row["family"] in ("softplus", "elu")
        assert row["evidence"].name.endswith(".drat" if smooth else ".proof.jsonl")
        if smooth:
            assert_refutes(CNF(row["source"]).clauses, row["evidence"].read_text())
        elif int(row["layers"]) < 150:
            assert narrownet.check(row["evidence"], row["vnnlib"], row["onnx"]).valid
            assert not narrownet.check(row["evidence"], row["vnnlib"], row["twin"]).valid


def assert_refutes(formula, drat):
    lemmas = [[int(word) for word in line.split()[:-1]] for line in drat.splitlines()]
    assert lemmas[-1] == []
    with Solver(bootstrap_with=formula) as solver:
        assert not any(solver.solve([-literal for literal in lemma]) for lemma in lemmas)


def test_the_solver_and_its_checker_agree_with_pysat():
    random, answers = Random(0), Counter()
    for _ in range(100):
        formula = [
            tuple(v * random.choice((1, -1)) for v in random.sample(range(1, 13), 3))
            for _ in range(56)
        ]
        lemmas = []
        model = clauses.solve(formula, lemmas)
        answers[answer := satisfiable(formula)] += 1
        assert (model is not None) == answer != clauses.refutes(formula, [*lemmas, ()])
        assert not clauses.refutes(formula, [()])
        assert not answer or not any(map(model.isdisjoint, formula))
    assert min(answers[True], answers[False]) > 20


def test_twins_differ_by_one_clause_or_one_step_and_look_alike(rows):
    by_network = {row["onnx"]: row for row in rows}
    for row in (row for row in rows if row["verdict"] == "unsat"):
        twin = by_network[row["twin"]]
        assert (twin["verdict"], twin["twin"]) == ("sat", row["onnx"])
        assert twin["vnnlib"].read_bytes() == row["vnnlib"].read_bytes()
        assert twin["onnx"].stat().st_size == row["onnx"].stat().st_size
        source = row["source"].read_text()
        if row["source"].suffix == ".cnf":
            pairs = zip(source.splitlines(), twin["source"].read_text().splitlines(), strict=True)
            assert sum(ours != theirs for ours, theirs in pairs) == 1
        else:
            assert halts(re.sub(r"(?<=within )\d+", lambda steps: str(int(steps[0]) + 1), source))


def test_names_and_order_give_no_answer_away(rows):
    assert [row["onnx"].stem for row in rows] == [f"{i:03}" for i in range(len(rows))]
    for guess in (lambda i, row: i % 2, lambda i, row: row["onnx"] < row["twin"]):
        hits = sum(guess(i, row) == (row["verdict"] == "sat") for i, row in enumerate(rows))
        assert 0.25 < hits / len(rows) < 0.75
    keys = {entry.key for row in rows for entry in onnx.load(row["onnx"]).metadata_props}
    assert not any("notes" in key for key in keys)


def test_a_needle_is_as_small_as_its_size_says(rows):
    for row in (row for row in rows if (row["family"], row["verdict"]) == ("needle", "sat")):
        with Solver(bootstrap_with=CNF(row["source"])) as solver:
            assert len(list(solver.enum_models())) == 2 ** (10 - int(row["size"]))


def test_each_row_says_how_its_floats_were_checked(rows):
    kinds = Counter()
    for row in rows:
        kind, _, count = row["float32_check"].partition(": ")
        kinds[row["track"], row["verdict"], kind] += 1
        if count:
            ends = np.array([bound for _, name, _, bound in atoms(row) if name == "X"], np.float32)
            low, high = ends.view(np.int32).reshape(-1, 2).T
            assert int(count.split()[-1]) == np.prod(high - low + 1)
    assert set(kinds) == {
        ("float32", "sat", "witness replayed"),
        ("float32", "unsat", "exhaustive"),
        ("float32", "unsat", "sampled"),
        ("real", "sat", ""),
        ("real", "unsat", ""),
    }


@pytest.mark.parametrize(("ulps", "hit"), [(1, True), (3, False)])
def test_the_sweep_finds_what_rounding_alone_causes(ulps, hit):
    # Over the reals, 1 + x stays above 1. In float32 the one least x rounds away if it is 2^-24.
    network = Network([Layer.dense([[1]], [1], "identity")])
    query = Query.boxes([(Fraction(ulps, 2**24), Fraction(4, 2**24))], [(None, 1)])
    swept = fairness.sweep(onnx_bytes(network), 1, query, Random(0))
    assert (swept.hit, swept.tried) == (hit, swept.floats)


def test_narrownet_decides_the_suite_from_the_files_alone(folder, rows, tmp_path):
    for part in ("onnx", "vnnlib"):
        shutil.copytree(folder / part, tmp_path / part)
    done = narrownet.batch(shutil.copy(folder / "instances.csv", tmp_path), tmp_path / "out.csv")
    assert [answer.verdict for answer in done.rows] == [row["verdict"] for row in rows]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_equal_seeds_give_equal_bytes(cli, tmp_path):
    words = ["challenge", "make", "--seed", "7", "--family", "elu", "--family", "margin"]
    assert cli(*words, "-o", "here", "--json").json["instances"] == 16
    elsewhere = {**os.environ, "PYTHONHASHSEED": "1", "TZ": "Asia/Tokyo"}
    command = [sys.executable, "-m", "narrownet", *words, "-o", "there"]
    subprocess.run(command, env=elsewhere, check=True, capture_output=True)
    assert contents(tmp_path / "here") == contents(tmp_path / "there")


def test_a_suite_replaces_another_whole_or_not_at_all(tmp_path):
    fresh = narrownet.make_challenge(tmp_path / "fresh", seed=1, families="elu").folder
    reused = narrownet.make_challenge(tmp_path / "reused", families=["elu", "softplus"]).folder
    before = contents(reused)
    assert not set(contents(fresh).values()) <= set(before.values())

    class Impatient(narrownet.Monitor):
        def update(self, text, fraction=None):
            self.stopped = True

    for jobs in (1, 2):
        stopped = narrownet.make_challenge(reused, families="elu", jobs=jobs, monitor=Impatient())
        assert stopped.instances == ()
    assert contents(reused) == before
    narrownet.make_challenge(reused, seed=1, families="elu", jobs=2)
    assert contents(reused) == contents(fresh)


def test_hard_sizes_are_larger_and_as_true(cli, tmp_path, rows):
    assert cli("challenge", "make", "--hard", "--family", "softplus", "-o", "hard").status == 0
    deepest = max(int(row["layers"]) for row in rows if row["family"] == "softplus")
    for row in rows_of(tmp_path / "hard"):
        assert int(row["layers"]) > deepest
        assert satisfiable(CNF(row["source"])) == (row["verdict"] == "sat")


@pytest.mark.parametrize(
    ("existing", "words", "cause"),
    [
        ("other", ["--family", "nope"], "no family 'nope'"),
        ("other", ["--seed", "x"], "invalid int"),
        ("out", [], "cannot make the folder"),
        ("out/instances.csv", [], "another benchmark"),
        ("out/suite.json", [], "another benchmark"),
        ("out/onnx/000.onnx", [], "another benchmark"),
    ],
)
def test_bad_input_loses_nothing(cli, tmp_path, existing, words, cause):
    (tmp_path / existing).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / existing).write_text("mine")
    assert cause in cli("challenge", "make", "-o", "out", *words).error
    assert list(contents(tmp_path).values()) == [b"mine"]
