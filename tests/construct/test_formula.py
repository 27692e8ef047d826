"""Formulas as networks, against python-sat."""

import csv
import itertools
import random

import pytest
from pysat.solvers import Glucose4

import narrownet
from narrownet.formats.dimacs import read_dimacs
from narrownet.model.numbers import Rational


def random_formula(rng, variables):
    return [
        [
            rng.choice([1, -1]) * rng.randint(1, variables)
            for _ in range(rng.choice([1, 2, 3, 3, 4]))
        ]
        for _ in range(rng.randint(1, 4 * variables))
    ]


def satisfies(assignment, clauses):
    return all(set(clause) & set(assignment) for clause in clauses)


def point(reduction, true):
    x = Rational(1, 2)
    for variable in reversed(reduction.network.notes["formula"]["order"]):
        x = 1 - x / 4 if variable in true else (x + 1) / 4
    return [x]


def solve(formula, clauses):
    reduction = narrownet.reduce_formula(formula)
    assert reduction.network.width == 4
    result = narrownet.verify(reduction.query, reduction.network)
    if result.verdict == "sat":
        assert satisfies(reduction.decode(result.witness)["assignment"], clauses)
    return result.verdict


def test_random_formulas_agree_with_python_sat():
    verdicts = []
    for seed in range(60):
        clauses = random_formula(random.Random(seed), 1 + seed % 8)
        with Glucose4(bootstrap_with=clauses) as solver:
            verdicts.append("sat" if solver.solve() else "unsat")
        assert solve(clauses, clauses) == verdicts[-1]
    assert 15 < verdicts.count("sat") < 45


def test_the_output_is_zero_at_models_and_at_least_one_away_from_them():
    for seed in range(25):
        rng = random.Random(seed)
        clauses = random_formula(rng, 3)
        reduction = narrownet.reduce_formula(clauses)
        for literals in itertools.product([1, -1], [2, -2], [3, -3]):
            (flag,) = reduction.network(point(reduction, literals))
            assert flag == 0 if satisfies(literals, clauses) else flag >= 1
        for x in (Rational(n, 128) for n in range(129)):
            if reduction.network([x])[0] < 1:
                assert satisfies(reduction.decode([x])["assignment"], clauses)


@pytest.mark.parametrize(
    ("clauses", "verdict"), [([], "sat"), ([[1, -1]], "sat"), ([[1], []], "unsat")]
)
def test_degenerate_formulas(clauses, verdict):
    assert solve(clauses, clauses) == verdict


def test_satlib_files_reduce_and_their_models_reach_the_target(data):
    with open(data / "cnf/expected.csv") as stream:
        expected = list(csv.DictReader(stream))
    assert len(expected) == 27
    for row in expected:
        path = data / "cnf" / row["file"]
        reduction = narrownet.reduce_formula(path)
        with Glucose4(bootstrap_with=read_dimacs(path)[0]) as solver:
            assert solver.solve() == (row["verdict"] == "SAT")
            if model := solver.get_model():
                assert reduction.network(point(reduction, model)) == (0,)


def test_each_uf20_file_is_solved_through_its_network(data):
    paths = sorted((data / "cnf/uf20-91").iterdir())
    assert [solve(path, read_dimacs(path)[0]) for path in paths] == ["sat"] * 10


def test_a_satlib_file_from_the_command_line(data, cli):
    path = data / "cnf/uf20-91/uf20-03.cnf"
    command = cli("reduce", path, "-o", "f", "--json").json["command"]
    witness = cli(*command.split()[1:], "--json").json["witness"]
    decoded = narrownet.reduce_formula(path).decode(witness)
    assert satisfies(decoded["assignment"], read_dimacs(path)[0])
    assert "--free" in cli("reduce", path, "-o", "f", "--free").error


@pytest.mark.parametrize("clauses", [[[0]], [1, 2], [["a"]], [[v, v + 1] for v in range(1, 2000)]])
def test_bad_or_huge_clauses_are_refused(clauses):
    with pytest.raises(narrownet.InputError):
        narrownet.reduce_formula(clauses)


@pytest.mark.parametrize(("last", "satisfiable"), [([-1], True), ([-2], False)])
def test_the_least_output_tells_whether_there_is_a_model(last, satisfiable):
    reduction = narrownet.reduce_formula([[1, 2], [-1, 2], last])
    ranges = narrownet.bound(reduction.query, reduction.network, gap="1/4")
    assert ranges.inner[0][0] <= 0.25 if satisfiable else ranges.outer[0][0] >= 0.75
