"""`compile` and `reduce` from the command line, and the files that version 1 wrote."""

import re
import shlex
from pathlib import Path

import pytest

import narrownet
from narrownet.api.reduce import read_witness

SAMPLES = Path(__file__).parent / "samples"
FINDS_AB = "0 a a r 1\n0 _ _ * halt-reject\n0 * * r 0\n1 b b * halt-accept\n1 * * * 0\n"


@pytest.mark.parametrize("name", ["b.json", "b.onnx", "b.nnet", "deep/b.json.gz"])
@pytest.mark.parametrize("digits", ["paper", "dyadic"])
def test_a_compiled_file_holds_the_exact_block(cli, name, digits):
    made = cli("compile", "bb2x3", "--digits", digits, "-o", name, "--json")
    block = narrownet.compile_machine("bb2x3", digits=digits)
    assert (made.json["width"], made.json["depth"], made.err) == (4, block.depth, "")
    ran = cli("run", name, "--point", ",".join(made.json["start"]), "--steps", 38, "--json").json
    assert ran["point"] == list(map(str, narrownet.run("bb2x3", digits=digits).point))


@pytest.mark.parametrize(
    ("words", "verdict", "shown"),
    [
        ("--input bab", "sat", "tape: bab"),
        ("--input ba", "unsat", ""),
        ("--input b --free --within 3", "sat", "tape: bab"),
        ("--input b --free --within 2", "unsat", ""),
        ("--input b --free --within 3 --unroll", "sat", "tape: bab"),
        ("--input b --free --within 2 --unroll", "unsat", ""),
        ("--free --within 2^64 --digits paper", "sat", "ab"),
    ],
)
def test_reduce_prints_the_command_that_answers(cli, words, verdict, shown):
    Path("m.txt").write_text(FINDS_AB)
    made = cli("reduce", "m.txt", *words.split(), "-o", "out", "--json").json
    assert sorted(made["files"]) == sorted(map(str, Path("out").iterdir()))
    for network in ("network.json", "network.onnx"):
        answer = cli(*shlex.split(made["command"].replace("network.json", network))[1:])
        assert answer.out.split()[0] == verdict and shown in answer.out + answer.err


def test_a_formula_is_known_by_its_header_and_its_model_is_shown(cli):
    Path("formula").write_text("p cnf 3 4\n1 -2 0\n2 3 0\n-1 0\n2 -2 0\n%\n0\n")
    answer = cli(*shlex.split(cli("reduce", "formula", "-o", "out").out.splitlines()[-1])[1:])
    assert answer.out.startswith("sat\n") and "assignment: -1 -2 3" in answer.out + answer.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compile bb9 -o out.json", "no such machine"),
        ("compile bb2 -o out.txt", "must end in .json"),
        ("compile bb2 --input 2 -o out.json", "symbols are 0, 1"),
        ("compile universal --binary -o out.json", "is fixed"),
        ("reduce 1RB1LB_1LA -o out", "row B"),
        ("reduce bb2 --unroll -o out", "give within"),
        ("reduce bb2 --within 2^64 --unroll -o out", "unroll from 1 to"),
        ("reduce absent.cnf -o out", "cannot read"),
    ],
)
def test_bad_usage_writes_nothing(cli, words, message):
    assert message in cli(*words.split()).error
    assert not list(Path().iterdir())


def test_files_of_version_1():
    halted = narrownet.run(SAMPLES / "block_v1.json", point="1/3,1/3,0")
    assert (halted.outcome, halted.steps, halted.tape) == ("halt", 1, "1")
    formula = narrownet.load_network(SAMPLES / "formula_v1.json")
    assert formula(["7/8"]) == (0,) and read_witness(formula, ["7/8"]) == {"assignment": [1]}
    assert narrownet.run(SAMPLES / "field_v1.json", point="1/4", steps=1).point == (0.75,)
    (smoothed,) = narrownet.run(SAMPLES / "smooth_v1.json", point="1/4", steps=1).point
    assert abs(smoothed - 0.75) < 0.01


def test_the_table_of_results_names_tests_and_functions_that_exist():
    root = Path(__file__).parents[2]
    page = (root / "docs" / "construction.md").read_text(encoding="utf-8")
    table = page.partition("## From the paper to the code")[2].partition("\n## ")[0]
    rows = [line.split(" | ") for line in table.splitlines() if line.startswith("| ")][1:]
    assert len(rows) > 10
    for *_, functions, test in rows:
        assert all(hasattr(narrownet, name) for name in re.findall(r"`(\w+)", functions))
        ((name, path),) = re.findall(r"\[`(\w+)`\]\(\.\./(\S+)\)", test)
        assert f"def {name}(" in (root / path).read_text(encoding="utf-8")
