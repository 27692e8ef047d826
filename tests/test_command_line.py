"""What all commands share: help, exit statuses, progress, time limits and Ctrl-C."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from programs import pigeonhole

import narrownet
from narrownet.cli.main import COMMANDS, _join_negative_values, _parser

PROGRAM = [sys.executable, "-m", "narrownet"]
ANTIHYDRA = "1RB1RA_0LC1LE_1LD1LC_1LA0LB_1LF1RE_---0RA"
QUESTION = ["query.vnnlib", "--network", "network.json"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_examples_that_parse(cli, command):
    examples = cli(command, "--help").out.partition("example:\n")[2].replace("\\\n", "")
    assert examples
    for line in examples.splitlines():
        program, *words = shlex.split(line, comments=True)
        assert (program, words[0]) == ("narrownet", command)
        _parser(command).parse_args(_join_negative_values(words))


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from narrownet.cli.main import COMMANDS, _parser\n"
        "for command in COMMANDS: _parser(command)\n"
        "print(*{'numpy', 'flint', 'matplotlib', 'onnxruntime', 'yaml'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


def test_name_and_version(cli):
    assert cli("--name").out == "narrownet\n"
    assert cli("--version").out == f"{narrownet.__version__}\n"


def test_the_demo(cli):
    text, result = cli("demo").out, cli("demo", "--json").json
    assert result["pendulum"]["verdict"] == "unsat"
    assert "after 107 steps" in text and ": sat" in text and ": unsat" in text
    assert (result["width"], result["steps"], result["nonblank"]) == (4, 107, 13)
    assert (result["halts"]["verdict"], result["sooner"]["verdict"]) == ("sat", "unsat")
    assert result["proof_valid"] is result["pendulum_proof_valid"] is True
    assert text.count("its proof: valid") == 2


def test_every_public_name_is_there_and_documented():
    reference = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    for name in narrownet.__all__:
        assert getattr(narrownet, name).__doc__
        assert f"`{name}" in reference


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_documented(cli, command):
    reference = (Path(__file__).parents[1] / "docs" / "commands.md").read_text(encoding="utf-8")
    parts = [["make"], ["audit"]] if command == "challenge" else [[]]
    for part in parts:
        usage = cli(command, *part, "--help").out.partition("\n\n")[0]
        flags = {word.strip("[]()") for word in usage.split() if word.lstrip("[(").startswith("--")}
        assert {flag for flag in flags if flag not in reference} == set()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "required"),
        ("prove", "invalid choice"),
        ("verify query.vnnlib", "give --network"),
        ("verify absent.vnnlib --network network.json", "absent.vnnlib"),
        ("verify query.vnnlib --network network.json --steps 2 --forever", "not allowed"),
        ("verify query.vnnlib --network network.json --steps -1", "steps"),
        ("verify query.vnnlib --network network.json --within 1.5", "within"),
        ("verify query.vnnlib --network network.json --within 2^99999999", "within"),
        ("verify query.vnnlib --network network.json --timeout nan", "timeout"),
        ("verify query.vnnlib --network network.json --jobs 0", "jobs"),
        ("verify query.vnnlib --network network.json --proof query.vnnlib/p", "cannot write"),
        ("verify query.vnnlib --network network.json --proof query.vnnlib", "overwrite"),
        ("verify query.vnnlib --network network.json --proof .", "folder"),
        ("bound query.vnnlib --network network.json --gap -1", "gap"),
        ("check absent query.vnnlib --network network.json", "absent"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, words, cause):
    narrownet.reduce_machine("bb2", output=".")
    outcome = cli(*words.split())
    assert cause in outcome.error and outcome.out == ""


def test_an_internal_fault_gets_status_3_and_no_verdict(cli, monkeypatch):
    narrownet.reduce_machine("bb2", output=".")
    monkeypatch.delenv("NARROWNET_TRACEBACK")
    monkeypatch.setattr("narrownet.verifier.portfolio.decide", lambda *_: 1 / 0)
    outcome = cli("verify", *QUESTION)
    assert (outcome.status, outcome.out) == (3, "") and "Traceback" not in outcome.err


def test_verify_states_its_horizon_and_hints_at_iterating(cli):
    narrownet.reduce_machine("bb2", output=".")
    plain, found = cli("verify", *QUESTION), cli("verify", *QUESTION, "--within", "2^64", "--json")
    assert plain.out == "unsat\n" and "at step 1" in plain.err and "--forever" in plain.err
    assert (found.json["verdict"], found.json["step"]) == ("sat", 6)
    assert all(isinstance(x, str) for x in found.json["witness"]) and "--forever" not in found.err


def test_a_time_limit_says_how_far_the_search_got(cli):
    narrownet.reduce_machine(ANTIHYDRA, output=".")
    outcome = cli("verify", *QUESTION, "--forever", "--timeout", 1.5, "--proof", "p")
    assert (outcome.status, outcome.out) == (0, "timed-out\n")
    assert "proved safe through step" in outcome.err and "\x1b" not in outcome.err
    assert not Path("p").exists()


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        (["verify", *QUESTION, "--forever", "--proof", "p"], ("verdict", "timed-out")),
        (["verify", *QUESTION, "--jobs", "2"], ("verdict", "timed-out")),
        (["bound", *QUESTION, "--within", "2^64", "--gap", "0"], ("outer", None)),
        (["run", ANTIHYDRA, "--steps", "2^64"], ("outcome", "running")),
    ],
)
def test_a_terminal_sees_progress_and_ctrl_c_leaves_nothing_behind(tmp_path, words, answer):
    if "--jobs" in words:
        narrownet.reduce_formula(pigeonhole(11), output=tmp_path)
    else:
        narrownet.reduce_machine(ANTIHYDRA, output=tmp_path)
    before, (screen, terminal) = set(tmp_path.iterdir()), pty.openpty()
    streams = {"stdout": subprocess.PIPE, "stderr": terminal}
    child = psutil.Popen([*PROGRAM, *words, "--json"], cwd=tmp_path, process_group=0, **streams)
    os.close(terminal)
    try:
        while b"\x1b[K" not in os.read(screen, 4096):
            pass
        while "--jobs" in words and len(child.children()) < 2:
            os.read(screen, 4096)
        family = child.children(recursive=True)
        os.killpg(child.pid, signal.SIGINT)
        output, _ = child.communicate(timeout=60)
    finally:
        os.close(screen)
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
    assert child.returncode == 0 and json.loads(output)[answer[0]] == answer[1]
    assert set(tmp_path.iterdir()) == before
    _, alive = psutil.wait_procs(family, timeout=10)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []


def test_an_easy_query_loads_no_library_that_it_does_not_need(data):
    suite = data / "vnncomp" / "acasxu"
    files = suite / "vnnlib/prop_4.vnnlib", suite / "onnx/ACASXU_run2a_2_1_batch_2000.onnx"
    script = (
        "import sys; from narrownet.cli.main import main\n"
        "main(['verify', sys.argv[1], '--network', sys.argv[2]])\n"
        "print(*{'flint', 'highspy', 'matplotlib', 'onnx', 'onnxruntime'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *files]).strip() == b"unsat"
