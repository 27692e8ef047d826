"""From files to verdicts: the faults that other tools have shown, `batch`, and VNN-COMP's scripts."""

import csv
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from text_mutations import assert_only_input_errors

import narrownet
from narrownet import Layer, Monitor, Network, save_network
from narrownet.api import batch as batching
from narrownet.formats.instances import read_instances

SAMPLES = Path(__file__).parent / "samples"
SCRIPTS = Path(__file__).parents[2] / "vnncomp"
HEAD = "(declare-const X_0 Real)(declare-const Y_0 Real)\n"
UNIT = "(>= X_0 -1) (<= X_0 1)"


def block(first, second):
    """y = the sum of second[i] · relu(first[i] · x)."""
    hidden = Layer.dense([[w] for w in first], [0] * len(first))
    return Network((hidden, Layer.dense([second], [0], "identity")))


RELU, NEGATED, TWINS = block([1], [1]), block([1], [-1]), block([1, 1], [1, -1])
EXTREME = block([2**100, 2.0**-100], [2.0**-100, 1])


def query(*assertions):
    return HEAD + "".join(f"(assert (and {assertion}))\n" for assertion in assertions)


FAULTS = {
    "a decimal is exact": (RELU, ["(>= X_0 0) (<= X_0 0.1)", "(> (* 10 Y_0) 1)"], "unsat"),
    "a long decimal is exact": (RELU, [UNIT, "(>= Y_0 1.00000000000000000000001)"], "unsat"),
    "a decimal is reached": (RELU, ["(>= X_0 0) (<= X_0 0.3)", "(>= (* 10 Y_0) 3)"], "sat"),
    "closed": (NEGATED, [UNIT, "(>= Y_0 0)"], "sat"),
    "strict": (NEGATED, [UNIT, "(> Y_0 0)"], "unsat"),
    "strict start": (RELU, ["(>= X_0 0) (< X_0 1)", "(>= Y_0 1)"], "unsat"),
    "repeated bounds": (RELU, ["(<= X_0 0.25)", UNIT, "(>= Y_0 0.5)"], "unsat"),
    "repeated variables": (RELU, [UNIT, "(>= (+ Y_0 Y_0) 2)"], "sat"),
    "after an or": (RELU, [UNIT, "(or (>= Y_0 0.5) (>= Y_0 0.75))", "(<= Y_0 0.25)"], "unsat"),
    "last branch": (RELU, [UNIT, "(or (>= Y_0 2) (< Y_0 0) (>= Y_0 1))"], "sat"),
    "last box": (RELU, [f"(or (and {UNIT}) (= X_0 5))", "(>= Y_0 2)"], "sat"),
    "fixed at the bend": (RELU, ["(= X_0 0)", "(= Y_0 0)"], "sat"),
    "duplicates touch": (TWINS, [UNIT, "(>= Y_0 0)"], "sat"),
    "duplicates cancel": (TWINS, [UNIT, "(distinct Y_0 0)"], "unsat"),
    "tiny weights count": (EXTREME, [UNIT, "(> Y_0 1)"], "sat"),
    "tiny weights end": (EXTREME, [UNIT, "(> Y_0 (+ 1 7.9e-31))"], "unsat"),
}


@pytest.mark.parametrize("ending", ["json", "onnx", "nnet"])
@pytest.mark.parametrize("name", FAULTS)
def test_known_faults(name, ending, cli):
    network, assertions, verdict = FAULTS[name]
    save_network(network, f"net.{ending}")
    Path("q.vnnlib").write_text(query(*assertions))
    answer = cli("verify", "q.vnnlib", "--network", f"net.{ending}", "--json").json
    assert answer["verdict"] == verdict
    if verdict == "sat":
        start = [narrownet.model.numbers.rational(x) for x in answer["witness"]]
        assert narrownet.load_query("q.vnnlib").holds(start, network(start))


@pytest.fixture
def folder(cli, tmp_path):
    save_network(RELU, "net.json")
    Path("sat.vnnlib").write_text(query(UNIT, "(>= Y_0 1)"))
    Path("unsat.vnnlib").write_text(query(UNIT, "(> Y_0 1)"))
    Path("list.csv").write_text("net.json,sat.vnnlib,30\nnet.json,unsat.vnnlib,30\n")
    return tmp_path


def verdicts():
    with open("out.csv", newline="") as stream:
        return [row["verdict"] for row in csv.DictReader(stream)]


def test_contradictory_and_malformed_queries(cli, folder):
    Path("q.vnnlib").write_text(query(UNIT, "(>= X_0 2)"))
    outcome = cli("verify", "q.vnnlib", "--network", "net.json")
    assert outcome.out == "unsat\n" and "contradict" in outcome.err
    Path("q.vnnlib").write_text(query(UNIT, "(>= Y_1 2)"))
    assert "q.vnnlib:3: 'Y_1'" in cli("verify", "q.vnnlib", "--network", "net.json").error


def test_batch_survives_bad_rows_and_keeps_text_inert(cli, folder):
    shutil.copy("net.json", "=net.json")
    rows = ["ONNX, VNNLIB, timeout", "gone.onnx,sat.vnnlib,1", "", "net.json,sat.vnnlib,soon"]
    rows += ["net.json", "# a note", '=net.json, ".\\unsat.vnnlib" ,,', "net.json,sat.vnnlib,0.5e2"]
    Path("list.csv").write_bytes("\r\n".join(rows).encode("utf-8-sig"))
    outcome = cli("batch", "list.csv", "-o", "out.csv")
    assert outcome.status == 0 and verdicts() == ["error", "error", "error", "unsat", "sat"]
    assert (
        "list.csv:2: gone.onnx: cannot read" in outcome.err and "list.csv:4: 'soon'" in outcome.err
    )
    assert "\n'=net.json," in Path("out.csv").read_text()
    assert cli("batch", "list.csv", "-o", "out.csv", "--json").json["resumed"] == 2


def test_a_crash_is_an_error_and_is_tried_again(folder, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="internal fault"):
        patch.setattr(batching, "verify", lambda *_, **__: 1 / 0)
        assert narrownet.batch("list.csv", "out.csv").counts == {"error": 2}
    assert narrownet.batch("list.csv", "out.csv").counts == {"sat": 1, "unsat": 1}


def test_batch_stops_and_resumes(folder):
    class StopAtSecondRow(Monitor):
        def update(self, text, fraction=None):
            self.stopped = text.startswith("row 2")

    Path("list.csv").write_text(Path("list.csv").read_text() * 2)
    first = narrownet.batch("list.csv", "out.csv", monitor=StopAtSecondRow())
    assert first.remaining >= 2 and len(verdicts()) == 4 - first.remaining
    second = narrownet.batch("list.csv", "out.csv")
    assert second.resumed == len(first.rows) and verdicts() == ["sat", "unsat"] * 2


def test_stored_results_are_resumed_unless_a_file_changed(folder):
    Path("out.csv").write_text((SAMPLES / "results_v1.csv").read_text() + "net.json,sat.vnnlib,uns")
    assert narrownet.batch("list.csv", "out.csv").seconds == 0.2625
    shutil.copy("sat.vnnlib", "unsat.vnnlib")
    os.utime("unsat.vnnlib", (0, Path("out.csv").stat().st_mtime + 1))
    assert narrownet.batch("list.csv", "out.csv").resumed == 1 and verdicts() == ["sat", "sat"]


def test_batch_overwrites_only_its_own_tables(cli, folder):
    assert "not a table from `batch`" in cli("batch", "list.csv", "-o", "list.csv").error
    Path("list.csv").write_text("net.json;sat.vnnlib;30\n")
    assert "separate with commas" in cli("batch", "list.csv", "-o", "out.csv").error


def test_each_row_has_its_time_limit_and_files_load_once(folder, monkeypatch):
    calls = []

    def spy(query, network, **options):
        calls.append((network, options["timeout"]))
        return narrownet.verify(query, network, **options)

    monkeypatch.setattr(batching, "verify", spy)
    Path("list.csv").write_text("net.json,sat.vnnlib,30\nnet.json,sat.vnnlib,900\n")
    narrownet.batch("list.csv", "out.csv", timeout=100)
    (first, short), (second, capped) = calls
    assert first is second and 20 < short < 30 and 90 < capped < 100


def test_rows_can_be_sent_to_another_process(folder):
    work = batching.RowSolver(None, False, 1), read_instances("list.csv")[0]
    solver, row = pickle.loads(pickle.dumps(work))
    assert solver(row).verdict == "sat"
    assert_only_input_errors(read_instances, "a,b,1\n", folder / "list.csv", 200)


@pytest.mark.skipif(not shutil.which("bash"), reason="the scripts need bash")
def test_competition_scripts(folder):
    environment = os.environ | {"NARROWNET": str(Path(sys.executable).with_name("narrownet"))}

    def run(script, *words):
        return subprocess.run([SCRIPTS / script, *words], env=environment, check=False).returncode

    def results(network, query):
        assert run("run_instance.sh", "v1", "test", network, query, "results.txt", "60") == 0
        return Path("results.txt").read_text()

    assert run("install_tool.sh", "v2") == run("prepare_instance.sh", "v1") == 2
    shutil.copy("net.json", "N=2 net.json")
    assert results("N=2 net.json", "sat.vnnlib") == "sat\n((X_0 1.0)\n (Y_0 1.0))\n"
    assert results("gone.onnx", "sat.vnnlib") == "error\n"
