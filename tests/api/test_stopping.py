"""Time limits, signals and checkpoints."""

import gzip
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from problems import folds

import narrownet
from narrownet import InputError, Monitor
from narrownet.verifier.fingerprint import PACKAGE, fingerprint


class StopsAfter(Monitor):
    """Counts the reports of progress, of which enumeration makes one per piece."""

    def __init__(self, limit=None):
        self.limit, self.heard = limit, 0

    def update(self, text, fraction=None):
        self.heard += 1
        self.stopped = self.heard == self.limit or self.stopped


def save(question):
    narrownet.save_query(question[0], "q.vnnlib")
    narrownet.save_network(question[1], "net.json")
    return "q.vnnlib", "--network", "net.json"


@pytest.fixture
def saved(tmp_path, only_enumeration):
    path = tmp_path / "saved"
    result = narrownet.verify(*folds(8), checkpoint=path, monitor=StopsAfter(100))
    assert result.verdict == "timed-out"
    return path


def test_a_search_resumes_where_it_was_stopped(tmp_path, only_enumeration):
    question, files = folds(8), {"checkpoint": tmp_path / "saved", "proof": tmp_path / "proof"}
    runs = [narrownet.verify(*question, **files, monitor=StopsAfter(40)) for _ in range(2)]
    assert [run.verdict for run in runs] == ["timed-out"] * 2
    assert narrownet.verify(*question, **files).proof
    assert narrownet.check(files["proof"], *question).valid and not files["checkpoint"].exists()


def test_no_piece_is_searched_twice_or_left_out(saved):
    whole, rest = StopsAfter(), StopsAfter()
    assert narrownet.verify(*folds(8), monitor=whole).verdict == "unsat"
    assert narrownet.verify(*folds(8), checkpoint=saved, monitor=rest).verdict == "unsat"
    assert whole.heard - 100 <= rest.heard <= whole.heard - 99


def test_input_splitting_resumes_with_its_proof_on_other_threads(data, tmp_path):
    folder = data / "vnncomp" / "acasxu"
    (network,), (query,) = folder.rglob("*_4_9_*.onnx*"), folder.rglob("prop_1.vnnlib*")
    files = {"checkpoint": tmp_path / "saved", "proof": tmp_path / "proof"}
    first = narrownet.verify(query, network, **files, jobs=2, monitor=StopsAfter(3))
    assert first.verdict == "timed-out"
    assert narrownet.verify(query, network, **files, jobs=3).proof
    assert narrownet.check(files["proof"], query, network).valid


def test_a_checkpoint_belongs_to_one_question(saved, tmp_path):
    (query, network), before = folds(8), saved.read_bytes()
    other = narrownet.Query.boxes([(0, 1), (0, 0)], [(1, None), (None, None)])
    for question, options, cause in [
        (folds(9), {}, "another network"),
        ((other, network), {}, "another network"),
        ((query, network), {"steps": 2}, "another network"),
        ((query, network), {"proof": tmp_path / "proof"}, "without a proof"),
        ((query, network), {"proof": saved}, "name another"),
    ]:
        with pytest.raises(InputError, match=cause):
            narrownet.verify(*question, **options, checkpoint=saved)
    assert saved.read_bytes() == before


def test_a_checkpoint_belongs_to_the_code_that_wrote_it(saved, tmp_path, monkeypatch):
    same, other = (shutil.copytree(PACKAGE / "verifier", tmp_path / name) for name in "ab")
    with (other / "relu_splitting" / "explorer.h").open("a") as header:
        header.write("\n")
    assert fingerprint(PACKAGE / "verifier") == fingerprint(same) != fingerprint(other)
    monkeypatch.setattr("narrownet.api.checkpoint.fingerprint", lambda: fingerprint(other))
    with pytest.raises(InputError, match="another version"):
        narrownet.verify(*folds(8), checkpoint=saved)


def test_a_file_that_is_no_sound_checkpoint_is_refused_and_kept(saved, tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "intruder"),)

    whole = saved.read_bytes()
    header = gzip.decompress(whole).partition(b"\n")[0] + b"\n"
    for content, cause in [
        (b"my notes", "not a checkpoint"),
        (b"", "not a checkpoint"),
        (gzip.compress(header.replace(b'"version": 1', b'"version": 2')), "another version"),
        (whole[:-20], "damaged"),
        (whole[:-8] + bytes(8), "damaged"),
        (gzip.compress(header + pickle.dumps(Intruder())), "damaged"),
    ]:
        saved.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            narrownet.verify(*folds(8), checkpoint=saved)
        assert saved.read_bytes() == content
    assert not (tmp_path / "intruder").exists()


def endless(*_, **__):
    while True:
        time.sleep(0.01)


@pytest.mark.parametrize("stage", ["api.question.load_query", "verifier.portfolio.simplified"])
def test_the_limit_holds_over_work_that_never_looks_at_the_clock(cli, monkeypatch, stage):
    words = *save(folds(2)), "--timeout", "0.01", "--json"
    monkeypatch.setattr(f"narrownet.{stage}", endless)
    assert cli("verify", *words).json["verdict"] == "timed-out"
    assert "time ran out" in cli("bound", *words).json["reason"]


def test_a_question_that_was_never_read_has_a_page(cli, monkeypatch):
    monkeypatch.setattr("narrownet.api.question.load_query", endless)
    outcome = cli("verify", *save(folds(2)), "--timeout", "0", "--report", "page.html")
    assert outcome.out == "timed-out\n" and "being read" in Path("page.html").read_text()


def test_a_row_that_is_never_read_times_out(cli, monkeypatch):
    save(folds(2))
    Path("list.csv").write_text("net.json,q.vnnlib,0.01\n")
    monkeypatch.setattr("narrownet.api.batch_rows.load_network", endless)
    assert cli("batch", "list.csv", "-o", "out.csv", "--json").json["counts"] == {"timed-out": 1}


ONLY_ENUMERATION = """
import sys
from narrownet.cli.main import main
from narrownet.verifier import methods
methods.METHODS = [method for method in methods.METHODS if method.name == "enumeration"]
sys.exit(main())
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_signal_leaves_nothing_running(tmp_path, monkeypatch, number):
    monkeypatch.chdir(tmp_path)
    options = "--jobs", "2", "--proof", "proof", "--checkpoint", "saved"
    words = sys.executable, "-c", ONLY_ENUMERATION, "verify", *save(folds(60)), *options
    with psutil.Popen(words, stdout=subprocess.PIPE, text=True) as command:
        try:
            while sum("popen_loky" in " ".join(c.cmdline()) for c in command.children()) < 2:
                assert command.poll() is None
                time.sleep(0.05)
            children = command.children(recursive=True)
        finally:
            command.send_signal(number)
        # It ends only when every process that could write to it has.
        printed = command.stdout.read()
    for child in psutil.wait_procs(children, timeout=2)[1]:
        assert child.status() == psutil.STATUS_ZOMBIE
    assert sorted(os.listdir()) == ["net.json", "q.vnnlib", "saved"]
    if number == signal.SIGTERM:
        assert (command.returncode, printed) == (0, "timed-out\n")


def test_a_limit_does_not_hang_a_profiler():
    program = """
import cProfile, contextlib, time
from narrownet.api.deadline import Overdue, enforced
from narrownet.model.budget import Budget
with cProfile.Profile():
    with enforced(Budget.of(60)):
        pass
    with contextlib.suppress(Overdue), enforced(Budget.of(0)):
        while True:
            time.sleep(0.01)
    print(Budget().jobs)
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"1\n"
