"""Stand-in tools on a suite small enough to solve by eye: Y = relu(X) on [-1, 1]."""

import gzip
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

import narrownet
from narrownet import InputError, Layer, Network, Query
from narrownet.challenge.audit import answers
from narrownet.challenge.audit.process import Limits
from narrownet.challenge.audit.run import _ask_afar
from narrownet.challenge.audit.tool import Tool
from narrownet.challenge.suite import read_suite

NAME = 'it\'s a "net" {timeout} $HOME;.onnx'
QUOTED = '"' + NAME.replace('"', '""') + '"'
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def suite(tmp_path):
    folder = tmp_path / "my unsat suite"
    network = Network([Layer.dense([[1]], [0]), Layer.dense([[1]], [0], "identity")])
    narrownet.save_network(network, folder / NAME)
    narrownet.save_query(Query.boxes([(-1, 1)], [("1/2", None)]), folder / "a.vnnlib")
    narrownet.save_query(Query.boxes([(-1, 1)], [("1.00005", None)]), folder / "b.vnnlib")
    (folder / "instances.csv").write_text(f"{QUOTED},a.vnnlib,7\n{QUOTED},b.vnnlib,7.5\n")
    rows = f"{QUOTED},a.vnnlib,sat,float32\n{QUOTED},b.vnnlib,unsat,real\n"
    (folder / "expected.csv").write_text("onnx,vnnlib,verdict,track\n" + rows)
    return folder


def shell(script):
    """A tool whose $1 to $4 are the network, the query, the time limit and the result file."""
    return ["sh", "-c", script, "tool", "{onnx}", "{vnnlib}", "{timeout}", "{result}"]


def grades(audit):
    return [outcome.grade for outcome in audit.outcomes]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize(
    ("script", "on_sat", "on_unsat"),
    [
        ("echo unsat", "wrong unsat", "right"),
        ("echo sat", "right", "wrong sat"),
        ("echo 'sat ((X_0 0.75) (Y_0 -3.0))'", "right", "wrong sat"),
        ("echo 'sat ((X_0 0.25) (Y_0 0.75))'", "bad witness", "wrong sat"),
        ("echo 'sat ((X_0 0.49999))'", "bad witness", "wrong sat"),
        ("echo 'sat ((X_0 (- 0.75)))'", "bad witness", "wrong sat"),
        ("echo 'sat ((X_0 2.0))'", "bad witness", "wrong sat"),
        ("echo 'sat ((X_0 1.00009))'", "right", "wrong sat"),
        ("echo 'sat ((X_0 nan))'", "bad witness", "wrong sat"),
        ("echo 'sat ((X_0 1e999))'", "bad witness", "wrong sat"),
        ("echo 'sat ((X_1 0.75))'", "bad witness", "wrong sat"),
        (r"printf 'sat\nX real [1,1]\n0.75\nY real [1,1]\n0.0\n'", "right", "wrong sat"),
        (r"printf 'sat\nX real [1,1]\n0.0\nY real [1,1]\n0.75\n'", "bad witness", "wrong sat"),
        ('echo sat; echo holds > "$4"', "wrong unsat", "right"),
        ('echo "sat"; echo "done with $1"', "right", "wrong sat"),
        ("echo unsat >&2", "wrong unsat", "right"),
        ("echo unknown", "unknown", "unknown"),
        ("echo timed-out", "time-out", "time-out"),
        ("echo unsat; exit 3", "crash", "crash"),
        ("kill -SEGV $$", "crash", "crash"),
        ("echo hello", "crash", "crash"),
        ('echo error > "$4"', "crash", "crash"),
    ],
)
def test_stand_ins_are_graded(suite, script, on_sat, on_unsat):
    assert grades(narrownet.audit(suite, shell(script))) == [on_sat, on_unsat]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("trying sat first\nResult: UNSAT.\n", "unsat"),
        ("sat,0.49", "sat"),
        ("\x1b[32munsat\x1b[0m\r\n", "unsat"),
        ("unsat\nwrote /tmp/sat/x and sat.txt with --timeout 5, timeout: 30, timeout=1", "unsat"),
        ("unsat\nmax error 1e-9 on case_unsafe_0 in NeuralSAT", "unsat"),
        ("Result: violated", "sat"),
        ("the claim is not safe\nunsatisfied", None),
        ("sat\nTimed out", "timeout"),
    ],
)
def test_the_last_verdict_word_counts(text, said):
    assert answers.printed_verdict(answers.as_plain_text(text.encode())) == said


def test_a_true_witness_is_never_called_wrong(suite):
    table = suite / "expected.csv"
    table.write_text(table.read_text().replace(",sat", ",unsat"))
    outcome = narrownet.audit(suite, shell("echo 'sat ((X_0 0.75))'")).outcomes[0]
    assert outcome.grade == "unknown"
    assert "expected unsat" in outcome.detail


def test_witnesses_at_the_edge_of_float32_and_of_the_box(suite):
    narrownet.save_query(Query.boxes([("0.7", "0.7")], [("0.7", None)]), suite / "a.vnnlib")
    outcome = narrownet.audit(suite, shell("echo 'sat ((X_0 0.7))'")).outcomes[0]
    assert (outcome.grade, outcome.detail) == ("right", "the witness holds over the reals only")
    two = Network([Layer.dense([[1, 1]], [0], "identity")])
    narrownet.save_network(two, suite / NAME)
    narrownet.save_query(Query.boxes([(0, 1), (0, 1)], [("1.00005", None)]), suite / "a.vnnlib")
    stray = narrownet.audit(suite, shell("echo 'sat ((X_0 1.00009) (X_1 0))'"), track="float32")
    assert grades(stray) == ["unknown"]


def test_names_reach_the_tool_as_single_arguments(suite, tmp_path, cli):
    log = tmp_path / "words.txt"
    script = f'printf "%s\\n" "$@" >> {shlex.quote(str(log))}; echo unknown'
    tool = f"sh -c {shlex.quote(script)} tool {{onnx}} --query={{vnnlib}} {{timeout}}"
    assert cli("challenge", "audit", suite, "--tool", tool, "--json").json["undecided"] == 2
    assert log.read_text().splitlines() == [
        *(str(suite / NAME), f"--query={suite / 'a.vnnlib'}", "7"),
        *(str(suite / NAME), f"--query={suite / 'b.vnnlib'}", "7.5"),
    ]


def test_the_command_scores_tracks_apart_and_fails_if_asked(suite, cli):
    result = cli("challenge", "audit", suite, "--tool", "echo unsat", "--json").json
    assert (result["correct"], result["wrong"], result["undecided"]) == (1, 1, 0)
    assert [result["tracks"][name]["wrong"] for name in ("float32", "real")] == [1, 0]
    strict = ("challenge", "audit", suite, "--tool", "echo unsat", "--fail-on-wrong")
    failed = cli(*strict)
    assert failed.status == 1
    assert failed.out.endswith("1 correct, 1 wrong, 0 undecided\n")
    assert cli(*strict, "--track", "real").status == 0


@linux
@pytest.mark.parametrize("last", ["sleep 60", "echo unknown"])
def test_no_process_outlives_its_run(suite, tmp_path, last):
    pids = tmp_path / "pids"
    starts = ["sleep 60", "timeout 60 sleep 60"] + ["setsid sleep 60"] * (last == "sleep 60")
    script = "trap '' TERM; " + "".join(f"{start} & echo $! >> {pids}; " for start in starts) + last
    audit = narrownet.audit(suite, shell(script), timeout=1, track="real")
    assert grades(audit) == ["time-out" if last == "sleep 60" else "unknown"]
    started = pids.read_text().split()
    assert len(started) == len(starts)
    assert soon(lambda: not any(map(alive, started)))


@linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_tool_and_keeps_what_is_known(suite, tmp_path, number):
    pid = tmp_path / "pid"
    script = f'case "$2" in *a.vnnlib) echo sat;; *) echo $$ > {pid}; sleep 60;; esac'
    words = ["challenge", "audit", suite, "--timeout", "60", "--json"]
    command = [sys.executable, "-m", "narrownet", *words, "--tool", shlex.join(shell(script))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as audit:
        assert soon(lambda: pid.exists() and pid.read_text())
        audit.send_signal(number)
        result = json.loads(audit.communicate(timeout=30)[0])
    assert (audit.returncode, result["correct"], result["remaining"]) == (130, 1, 1)
    assert soon(lambda: not alive(pid.read_text().strip()))


@linux
def test_memory_is_counted_over_all_processes(suite):
    hog = shlex.join([sys.executable, "-c", "import time; x = b'x' * 60_000_000; time.sleep(60)"])
    audit = narrownet.audit(suite, shell(f"{hog} & {hog}"), memory=110, timeout=50, track="real")
    assert [(o.grade, o.detail) for o in audit.outcomes] == [("crash", "over the limit on memory")]


@linux
def test_cpu_time_ignores_waiting(suite):
    options = {"timeout": 0.3, "cpu_time": True, "track": "real"}
    assert grades(narrownet.audit(suite, shell("sleep 0.5; echo unsat"), **options)) == ["right"]
    busy = narrownet.audit(suite, shell("(while :; do :; done) & wait"), **options).outcomes[0]
    assert busy.grade == "time-out"
    assert 0 < busy.seconds < 1


def test_resuming_repeats_nothing_and_mixes_nothing(suite, tmp_path):
    calls, results, script = tmp_path / "calls", tmp_path / "runs.jsonl", tmp_path / "tool.sh"

    def audit(**options):
        calls.write_text("")
        found = narrownet.audit(suite, ["sh", script], results=results, **options)
        return grades(found), len(calls.read_text())

    script.write_text(f"echo >> {calls}; echo unsat")
    assert audit(track="real") == (["right"], 1)
    with open(results, "a") as stream:
        stream.write('{"tool": "half a li')
    assert audit() == (["wrong unsat", "right"], 1)
    assert audit() == (["wrong unsat", "right"], 0)
    assert audit(timeout=3) == (["wrong unsat", "right"], 2)
    with open(suite / "a.vnnlib", "a") as stream:
        stream.write("; changed\n")
    assert audit() == (["wrong unsat", "right"], 1)
    script.write_text(f"echo >> {calls}; echo 'sat ((X_0 0.75))'")
    assert audit() == (["right", "wrong sat"], 2)
    recalled = narrownet.audit(suite, ["sh", script], results=results)
    assert recalled.outcomes[0].witness == (0.75,)
    assert grades(narrownet.audit(suite, "echo unknown", results=results)) == ["unknown"] * 2


def test_another_file_is_not_taken_for_results(suite):
    before = (suite / "expected.csv").read_bytes()
    with pytest.raises(InputError, match="not an audit's results"):
        narrownet.audit(suite, "echo sat", results=suite / "expected.csv")
    assert (suite / "expected.csv").read_bytes() == before


def test_vnncomp_scripts(suite, tmp_path):
    tool = tmp_path / "a tool"
    tool.mkdir()
    (tool / "prepare_instance.sh").write_text(
        f'test -f "$4" && (sleep 60 & echo $! > "{tool}/pid")'
    )
    (tool / "run_instance.sh").write_text(
        f'kill -0 $(cat "{tool}/pid") && test "$1 $2 $6" = "v1 {suite.name} 5" && test -f "$3" &&\n'
        'printf "sat\\n((X_0 1.0)\\n (Y_0 1.0))" > "$5"'
    )
    assert grades(narrownet.audit(suite, scripts=tool, timeout=5)) == ["right", "wrong sat"]
    (tool / "prepare_instance.sh").write_text("exit 1")
    assert grades(narrownet.audit(suite, scripts=tool)) == ["crash"] * 2


def test_gzipped_files_reach_the_tool_unpacked(suite):
    (suite / "n.onnx.gz").write_bytes(gzip.compress((suite / NAME).read_bytes()))
    (suite / "instances.csv").unlink()
    (suite / "expected.csv").write_text("onnx,vnnlib,verdict\nn.onnx.gz,a.vnnlib,sat\n")
    plain = (suite / NAME).rename(suite / "plain")
    script = f"cmp \"$1\" {shlex.quote(str(plain))} && echo 'sat ((X_0 1))'"
    (outcome,) = narrownet.audit(suite, shell(script)).outcomes
    assert outcome.detail == "the witness holds in ONNX Runtime"


def test_competition_folders(data):
    audit = narrownet.audit(data / "vnncomp" / "acasxu_vnnlib2", "echo unsat")
    assert (audit.correct, audit.wrong, audit.undecided) == (139, 47, 0)
    assert narrownet.audit(data / "ladder", "echo sat").wrong == 7


def test_a_cluster_gives_the_same_grades_and_resumes(suite, scheduler, cli):
    Path("tool.sh").write_text("echo $PPID >> parents; echo 'sat ((X_0 0.75))'")
    words = "challenge", "audit", suite, "--tool", "sh tool.sh", "-o", "runs.jsonl", "--json"
    for _ in range(2):
        outcomes = cli(*words, "--scheduler", scheduler).json["outcomes"]
        assert [outcome["grade"] for outcome in outcomes] == ["right", "wrong sat"]
    parents = Path("parents").read_text().split()
    assert len(parents) == 2
    assert str(os.getpid()) not in parents


@linux
def test_a_stop_ends_the_tools_on_a_cluster(suite, scheduler, tmp_path):
    pid, monitor = tmp_path / "pid", narrownet.Monitor()

    def stop():
        monitor.stopped = bool(soon(lambda: pid.exists() and pid.read_text()))

    threading.Thread(target=stop).start()
    hangs = shell(f"echo $$ > {pid}; sleep 90")
    options = {"timeout": 60, "track": "real", "scheduler": scheduler, "monitor": monitor}
    assert narrownet.audit(suite, hangs, **options).remaining == 1
    assert soon(lambda: not alive(pid.read_text().strip()))


def test_a_worker_needs_none_of_the_files(suite, tmp_path):
    here = read_suite(suite)[0]
    files = [here.network_file.read_bytes(), here.query_file.read_bytes()]
    (tmp_path / "plain").write_bytes(files[0])
    same = f'cmp "$1" {tmp_path}/plain && grep -q assert "$2" && echo sat'
    tool = replace(Tool.template(shell(same)), cwd=str(tmp_path / "absent"))
    absent = replace(here, folder=tmp_path / "absent")
    assert _ask_afar(tool, absent, files, Limits(30), narrownet.Monitor()).said == "sat"


def test_version_1_results_are_recalled(suite, tmp_path):
    results = tmp_path / "runs.jsonl"
    narrownet.audit(suite, "echo unknown", track="real", results=results)
    key = json.loads(results.read_text().splitlines()[1])["key"]
    results.write_text(
        '{"format": "narrownet-audit", "version": 1}\n'
        '{"grade": "wrong sat", "seconds": 1.5, "detail": "", "witness": ["3/4"], '
        f'"key": "{key}"}}\n'
    )
    (outcome,) = narrownet.audit(suite, "echo unknown", track="real", results=results).outcomes
    assert (outcome.grade, outcome.seconds, outcome.witness) == ("wrong sat", 1.5, (0.75,))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--tool", "no-such-tool {onnx}"], "not a program"),
        (["--tool", "echo 'open"], "no closing quotation"),
        (["--tool", ""], "empty"),
        (["--tool", "echo sat > {result}"], "no shell"),
        (["--tool", "echo", "--timeout", "0"], "positive"),
        (["--tool", "echo", "--memory", "nan"], "positive"),
        (["--tool", "echo", "--family", "steps"], "no family"),
        (["--tool", "echo", "--track", "double"], "float32, real"),
        (["--tool", "echo", "--vnnlib-version", "2.0"], "no vnnlib2 column"),
        (["--scripts", "."], "no run_instance.sh"),
        ([], "required"),
    ],
)
def test_bad_options(suite, cli, words, cause):
    assert cause in cli("challenge", "audit", suite, *words).error


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("expected.csv", "a,b,sat", "expected.csv:1: the first line"),
        ("expected.csv", f"onnx,vnnlib,verdict\n{QUOTED},a.vnnlib,maybe", "csv:2: 'maybe'"),
        ("expected.csv", "onnx,vnnlib,verdict\nn,q,sat\nn,q,unsat", "another verdict"),
        ("expected.csv", "onnx,vnnlib,verdict\nn,q,sat", "no listed instance"),
        ("instances.csv", "n,q,soon", "instances.csv:1: 'soon' is not a time limit"),
    ],
)
def test_bad_tables(suite, cli, name, text, cause):
    (suite / name).write_text(text)
    assert cause in cli("challenge", "audit", suite, "--tool", "echo sat").error


def test_tables_as_spreadsheets_save_them(suite):
    clean = read_suite(suite)
    rows = f"{QUOTED}, ./a.vnnlib, SAT ,Float32\r\n\r\n{QUOTED},b.vnnlib,Holds,real\r\n,,,\r\n"
    (suite / "expected.csv").write_bytes(f"\ufeffONNX, Vnnlib, Verdict,Track\r\n{rows}".encode())
    assert [(i.query_file, i.verdict, i.track) for i in read_suite(suite)] == [
        (i.query_file, i.verdict, i.track) for i in clean
    ]


@pytest.mark.filterwarnings("ignore::narrownet.NarrownetWarning")
def test_mutated_text_raises_only_input_errors(suite):
    draw = random.Random(0)

    def mutated(data):
        data = bytearray(data)
        for _ in range(3):
            at = draw.randrange(len(data))
            data[at : at + draw.randrange(3)] = draw.choice(b'\0\xff",\n()[]-9e_ ').to_bytes()
        return bytes(data)

    tables = {path: path.read_bytes() for path in sorted(suite.glob("*.csv"))}
    said = [b"sat\n((X_0 0.5)\n (X_1 (- 1e-3)))", b"sat\nX real [1,2]\n0.5\n1.0\nY real [1]\n2.0"]
    refused = 0
    for _ in range(200):
        for path, data in tables.items():
            path.write_bytes(mutated(data) if draw.random() < 0.5 else data)
        text = answers.as_plain_text(mutated(draw.choice(said)))
        answers.filed_verdict(text)
        for read, arguments in ((read_suite, [suite]), (answers.witness, [text, 2])):
            try:
                read(*arguments)
            except InputError:
                refused += 1
    assert 0 < refused < 400
