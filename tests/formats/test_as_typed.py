"""Machines, formulas and terminals as people have them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import narrownet
from narrownet import NarrownetWarning

# It counts over ones and single blanks, and halts at the second blank in a row.
WALKER = "0 1 1 r 0\n0 _ x r 1\n1 1 1 r 0\n1 _ _ * halt\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u2007", "\u3000"])
def test_a_space_of_any_width_is_the_blank(space, tmp_path):
    (path := tmp_path / "a.txt").write_text(f";$INITIAL_TAPE: 1{space}1\n{WALKER}", "utf-8")
    for run in narrownet.run(path), narrownet.run(WALKER, input=f"1{space}1"):
        assert (run.tape, run.steps) == ("1x1x", 5)


@pytest.mark.parametrize("command", ["run", "compile -o a.json", "reduce -o a"])
def test_a_letter_that_no_rule_reads_is_warned_of(cli, command):
    Path("a.txt").write_text(WALKER)
    (line,) = cli(*command.split(), "a.txt", "--input", "1l\u200b").err.splitlines()
    assert line.startswith(r"warning: no rule reads 'l', '\u200b' of the input")
    Path("b.txt").write_text(f"{WALKER}0 * * r 0\n")
    assert cli(*command.split(), "b.txt", "--input", "1l").err == ""


def test_a_last_clause_without_its_zero_is_kept_and_warned_of(tmp_path):
    (tmp_path / "a.cnf").write_text("p cnf 1 2\n1 0\n-1")
    with pytest.warns(NarrownetWarning, match="last clause lacks its 0"):
        formula = narrownet.reduce_formula(tmp_path / "a.cnf")
    assert narrownet.verify(formula.query, formula.network, **formula.options).verdict == "unsat"


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_terminal_that_is_not_utf_8(encoding, tmp_path):
    (tmp_path / "a.txt").write_text("0 _ δ r halt\n", "utf-8")
    shown = subprocess.check_output(
        [sys.executable, "-m", "narrownet", "run", tmp_path / "a.txt"],
        env=os.environ | {"PYTHONIOENCODING": encoding},
    )
    assert rb"tape: \u03b4" in shown
