"""`batch`, on this machine and on a cluster, and VNN-COMP's scripts."""

import csv
import os
import shutil
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
from text_mutations import assert_only_input_errors

import narrownet
from narrownet import Layer, Monitor, Network, save_network
from narrownet.api import batch_rows
from narrownet.formats.instances import read_instances
from narrownet.formats.points import read_points
from narrownet.formats.results import read_results
from narrownet.verifier.workers import Workers

SAMPLES = Path(__file__).parent / "samples"
SCRIPTS = Path(__file__).parents[2] / "vnncomp"
UNIT = "(declare-const X_0 Real)(declare-const Y_0 Real)(assert (<= -1 X_0 1))"


@pytest.fixture
def folder(cli, tmp_path):
    save_network(Network((Layer.dense([[1]], [0]),)), "net.json")
    Path("sat.vnnlib").write_text(f"{UNIT}(assert (>= Y_0 1))")
    Path("unsat.vnnlib").write_text(f"{UNIT}(assert (> Y_0 1))")
    Path("list.csv").write_text("net.json,sat.vnnlib,30\nnet.json,unsat.vnnlib,30\n")
    return tmp_path


def verdicts():
    with open("out.csv", newline="") as stream:
        return [row["verdict"] for row in csv.DictReader(stream)]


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
        patch.setattr(batch_rows, "verify", lambda *_, **__: 1 / 0)
        assert narrownet.batch("list.csv", "out.csv").counts == {"error": 2}
    assert narrownet.batch("list.csv", "out.csv").counts == {"sat": 1, "unsat": 1}


def test_batch_stops_and_resumes(folder):
    class StopAtSecondRow(Monitor):
        def update(self, text, fraction=None):
            self.stopped = text.startswith("1 of 4")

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
    assert "remove this or name another" in cli("batch", "list.csv", "-o", "list.csv").error


@pytest.mark.parametrize("separator", [";", "\t", " ,\t"])
def test_tables_as_spreadsheets_save_them(separator, folder):
    for name, source in ("list.csv", Path("list.csv")), ("out.csv", SAMPLES / "results_v1.csv"):
        Path(name).write_text(source.read_text().replace("\n", ",\n").replace(",", separator))
    assert narrownet.batch("list.csv", "out.csv").resumed == 2 and verdicts() == ["sat", "unsat"]


def test_each_row_has_its_time_limit_and_files_load_once(folder, monkeypatch):
    calls = []

    def spy(query, network, **options):
        calls.append((network, options["timeout"]))
        return narrownet.verify(query, network, **options)

    monkeypatch.setattr(batch_rows, "verify", spy)
    Path("list.csv").write_text("net.json,sat.vnnlib,30\nnet.json,sat.vnnlib,900\n")
    narrownet.batch("list.csv", "out.csv", timeout=100)
    (first, short), (second, capped) = calls
    assert first is second and 20 < short < 30 and 90 < capped < 100


def test_a_row_that_timed_out_is_tried_again_only_with_more_time(folder):
    Path("out.csv").write_text("onnx,vnnlib,verdict,seconds\nnet.json,sat.vnnlib,timed-out,10.1\n")
    assert narrownet.batch("list.csv", "out.csv", timeout=10).resumed == 1
    assert verdicts() == ["timed-out", "unsat"]
    assert narrownet.batch("list.csv", "out.csv").resumed == 1 and verdicts() == ["sat", "unsat"]


def test_a_warning_names_its_row(cli, folder):
    Path("unsat.vnnlib").write_text(f"{UNIT}(assert (> X_0 2))")
    (line,) = cli("batch", "list.csv", "-o", "out.csv").err.splitlines()
    assert line.startswith("warning: list.csv:2: ") and "contradict" in line


def test_a_point_before_three_digits_is_ambiguous_among_semicolons(folder):
    Path("list.csv").write_text("a.onnx;b.vnnlib;1.200\na.onnx;b.vnnlib;1.25\n")
    first, second = read_instances("list.csv")
    assert "may mark thousands" in first.fault and second.timeout == 1.25
    Path("list.csv").write_text("a.onnx,b.vnnlib,1.200\n")
    assert read_instances("list.csv")[0].timeout == 1.2


def test_mutated_tables(folder):
    points = "x;y\n1,5;-2\n3;4e-1\n"
    assert_only_input_errors(lambda path: read_points(path, 2), points, folder / "p.csv", 200)
    assert_only_input_errors(read_instances, "a,b,1\n", folder / "list.csv", 200)
    results = (SAMPLES / "results_v1.csv").read_text()
    assert_only_input_errors(read_results, results, folder / "out.csv", 200)


def test_cluster_workers_need_no_files(cli, folder, scheduler):
    from distributed import Client

    # The rows' paths are relative to this folder, and the workers are in another.
    with Client(scheduler, set_as_default=False) as client:
        client.run(os.chdir, str(SAMPLES))
    Path("list.csv").write_text(Path("list.csv").read_text() * 4 + "gone.json,sat.vnnlib\n")
    words = "batch", "list.csv", "-o", "out.csv", "--scheduler", scheduler, "--json"
    outcome = cli(*words)
    assert verdicts() == [*["sat", "unsat"] * 4, "error"]
    assert "list.csv:9: gone.json: cannot read" in outcome.err
    assert cli(*words).json["resumed"] == 8


def test_a_lost_worker_gives_an_error(folder):
    lost = Future()
    lost.set_exception(ConnectionError("gone"))
    workers = Workers(SimpleNamespace(submit=lambda *_: lost), 1, Monitor())
    work = batch_rows.loaded([(0, read_instances("list.csv")[1])], as_real=False)
    ((_, answer),) = batch_rows.answered_by(workers, work, None, Monitor())
    assert answer.verdict == "error" and "a worker failed" in answer.reason


@pytest.mark.parametrize("name", ["acasxu", "acasxu_vnnlib2", "rl_benchmarks"])
def test_public_rows_get_their_published_verdicts(name, data, folder):
    suite = data / "vnncomp" / name
    with open(suite / "expected.csv", newline="") as stream:
        rows = [row for row in csv.DictReader(stream) if row["vnnlib"].endswith("_4.vnnlib")][::5]
    Path("list.csv").write_text(
        "".join(f"{suite / r['onnx']},{suite / r['vnnlib']}\n" for r in rows)
    )
    narrownet.batch("list.csv", "out.csv")
    assert rows and verdicts() == [row["verdict"] for row in rows]


@pytest.mark.skipif(not shutil.which("bash"), reason="the scripts need bash")
def test_competition_scripts(folder):
    environment = os.environ | {"NARROWNET": str(Path(sys.executable).with_name("narrownet"))}

    def run(script, *words):
        return subprocess.run([SCRIPTS / script, *words], env=environment, check=False).returncode

    def results(network, query, seconds="60"):
        assert run("run_instance.sh", "v1", "test", network, query, "results.txt", seconds) == 0
        return Path("results.txt").read_text()

    assert run("install_tool.sh", "v2") == run("prepare_instance.sh", "v1") == 2
    shutil.copy("net.json", "N=2 net.json")
    assert results("N=2 net.json", "sat.vnnlib") == "sat\n((X_0 1.0)\n (Y_0 1.0))\n"
    assert results("gone.onnx", "sat.vnnlib") == "error\n"
    assert run("prepare_instance.sh", "v1", "test", "unread.onnx", "unread.vnnlib") == 0
    assert results("net.json", "unsat.vnnlib") == "unsat\n"
    assert results("net.json", "unsat.vnnlib", "0") == "timeout\n"


def test_answers_are_reused_only_for_the_same_contents(folder):
    Path("other").mkdir()
    save_network(Network((Layer.dense([[2]], [0]),)), "other/net.json")
    for name in "sat.vnnlib", "unsat.vnnlib", "list.csv":
        shutil.copy(name, "other")
    shutil.copytree("other", "copy")
    narrownet.batch("list.csv", "out.csv")
    assert narrownet.batch("other/list.csv", "out.csv").resumed == 0 and verdicts() == ["sat"] * 2
    assert narrownet.batch(folder / "copy/list.csv", "out.csv").resumed == 2
    os.replace("net.json", "copy/net.json")
    assert narrownet.batch("copy/list.csv", "out.csv").resumed == 0
    assert verdicts() == ["sat", "unsat"]


def test_weights_in_a_neighbouring_file_count_as_contents(folder):
    for name, weight in ("a", 1), ("b", 2):
        save_network(Network((Layer.dense([[weight]], [0]),)), f"{name}/net.onnx")
        outside = {"save_as_external_data": True, "location": "w", "size_threshold": 0}
        onnx.save(onnx.load(f"{name}/net.onnx"), f"{name}/net.onnx", **outside)
        Path(name, "list.csv").write_text("net.onnx,../unsat.vnnlib\n")
    assert Path("a/net.onnx").read_bytes() == Path("b/net.onnx").read_bytes()
    assert narrownet.batch("a/list.csv", "out.csv").counts == {"unsat": 1}
    assert narrownet.batch("b/list.csv", "out.csv").counts == {"sat": 1}
    assert narrownet.batch("b/list.csv", "out.csv").resumed == 1


def test_results_without_digests_count_only_beside_their_list(cli, folder):
    Path("far").mkdir()
    shutil.copy(SAMPLES / "results_v1.csv", "far/out.csv")
    outcome = cli("batch", "list.csv", "-o", "far/out.csv", "--json")
    assert outcome.json["resumed"] == 0 and "old-out.csv" in outcome.err
    assert Path("far/old-out.csv").read_text() == (SAMPLES / "results_v1.csv").read_text()
    # An older file is moved into place after the table was written.
    shutil.copy("sat.vnnlib", "older.vnnlib")
    os.utime("older.vnnlib", (0, 0))
    shutil.copy(SAMPLES / "results_v1.csv", "out.csv")
    while Path("older.vnnlib").stat().st_ctime_ns <= Path("out.csv").stat().st_mtime_ns:
        os.utime("older.vnnlib", (0, 0))
    os.replace("older.vnnlib", "unsat.vnnlib")
    assert narrownet.batch("list.csv", "out.csv").resumed == 1 and verdicts() == ["sat", "sat"]


@pytest.mark.parametrize(
    "text",
    [
        "ACAS Xu, all properties, 2026\n\nFile,Property,Seconds\n{},{},30.5",
        ",net,spec,limit\n0,{},{},30.5",
        "1\t{}\t{}\t30.5\tsat",
        "{},{},30.5,a note; and; more",
        "sep=;\nNetz;Frage;Zeit\n{};{};30,5",
        "A title, with, commas\n{};{};30,5;",
        '{},{},"30,5"',
        "spec,model,expected,Timeout (s)\n{1},{0},sat,30.5",
    ],
)
def test_lists_as_people_keep_them(text, folder):
    Path("list.csv").write_text(text.format("a.onnx.gz", "b.vnnlib"))
    (row,) = read_instances("list.csv")
    assert (row.onnx, row.vnnlib, row.timeout, row.fault) == ("a.onnx.gz", "b.vnnlib", 30.5, "")


@pytest.mark.parametrize("text", ["a.onnx;b.vnnlib;1,800", "a.onnx,c.onnx,b.vnnlib", "b.vnnlib,30"])
def test_rows_that_could_mean_two_things_are_faults(text, folder):
    Path("list.csv").write_text(text)
    assert read_instances("list.csv")[0].fault


def test_rows_with_systems_and_lists_of_networks(folder):
    save_network(Network((Layer.dense([[2]], [0]),)), "twice.json")
    Path("pair.vnnlib").write_text(
        "(declare-network f (declare-input A real []) (declare-output B real []))"
        "(declare-network g (declare-input C real []) (declare-output D real []))"
        "(assert (and (<= 0 A 1) (== A C) (> D B)))"
    )
    Path("loop.toml").write_text(
        '[state]\nx = [0, 1]\n[networks]\nn = "twice.json"\n[next]\nx = "n(x)[0]"\n'
        '[property]\nunsafe = "x > 3"\nwithin = 2\n'
    )
    pair = "\"[('f', '{}.json'), ('g', '{}.json')]\",pair.vnnlib,30"
    rows = ["loop.toml,30", ",loop.toml,30", "loop.toml,,30"]
    rows += [pair.format("net", "twice"), pair.format("twice", "net")]
    Path("list.csv").write_text("\n".join(rows))
    assert {row.timeout for row in read_instances("list.csv")} == {30}
    assert narrownet.batch("list.csv", "out.csv").counts == {"sat": 4, "unsat": 1}
    assert narrownet.batch("list.csv", "out.csv").resumed == 5
    shutil.copy("net.json", "twice.json")
    assert narrownet.batch("list.csv", "out.csv").counts == {"unsat": 5}
