"""Every flag of a command is a keyword of its function, and results have public types."""

import argparse
import inspect
from pathlib import Path

import pytest

import narrownet
from narrownet import InputError, Layer, Network, Query
from narrownet.cli.main import COMMANDS, _parser

FUNCTIONS = {
    **{name: name for name in COMMANDS if name not in ("challenge", "supports")},
    "compile": "compile_machine",
    "reduce": "reduce_machine",
    "challenge make": "make_challenge",
    "challenge audit": "audit",
}
HALVING = Query.boxes([(0, 1)], [(2, None)]), Network([Layer.dense([["1/2"]], [0])])
SUITE = Path(__file__).parents[1] / "release" / "samples" / "suite"


@pytest.mark.parametrize("command", FUNCTIONS)
def test_every_flag_is_a_keyword(command):
    parser = _parser(command.partition(" ")[0])
    for word in command.split():
        (choice,) = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
        parser = choice.choices[word]
    flags = {flag for a in parser._actions for flag in a.option_strings if flag.startswith("--")}
    keywords = inspect.signature(getattr(narrownet, FUNCTIONS[command])).parameters
    assert flags - {f"--{name.replace('_', '-')}" for name in keywords} == {"--help", "--json"}


def test_report_and_tube(tmp_path):
    result = narrownet.run("bb2", report=tmp_path / "run.html")
    assert isinstance(result, narrownet.Run) and "<html" in (tmp_path / "run.html").read_text()
    for work in narrownet.verify, narrownet.bound:
        with pytest.raises(InputError, match=r"ends in \.html"):
            work(*HALVING, report=tmp_path / "page.txt")
    assert len(narrownet.bound(*HALVING, steps=2, tube=True).tube) == 3
    assert narrownet.bound(*HALVING, steps=2, tube=False).tube == ()


def test_an_audit_takes_the_names_of_its_flags(tmp_path):
    tool, output = "echo unsat {onnx} {vnnlib}", tmp_path / "runs.jsonl"
    with pytest.raises(AssertionError, match=r"wrong unsat on onnx/000\.onnx"):
        narrownet.audit(SUITE, tool, family="leaky", output=output, fail_on_wrong=True)
    assert len(output.read_text().splitlines()) == 3
    with pytest.raises(InputError, match="no family 'elu'"):
        narrownet.audit(SUITE, tool, family="elu")
    with pytest.raises(InputError, match="both its names"):
        narrownet.make_challenge(tmp_path, output=tmp_path)


@pytest.mark.parametrize(
    ("init", "target", "verdict"),
    [((0, 0.1), (0.3, None), "sat"), ((0.1, 1), (None, 0.3), "unsat")],
)
def test_a_float_that_decides_the_verdict_is_warned_of(init, target, verdict, recwarn):
    # As floats, three times 0.1 is above 0.3.
    triple = Network([Layer.dense([[3]], [0], "identity")])
    assert narrownet.verify(Query.boxes([init], [target]), triple).verdict == verdict
    assert len(recwarn) == (verdict == "unsat")
    assert all('such as "0.1", it is sat' in str(warning.message) for warning in recwarn)
