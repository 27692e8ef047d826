"""The same verdicts and checkable proofs from threads, processes and a Dask cluster."""

import os
import random
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import nullcontext

import psutil
import pytest
from problems import folds, random_problem, z3_verdict

import narrownet
from narrownet import Monitor
from narrownet.api.workers import processes
from narrownet.checker.proof import check_proof
from narrownet.model.budget import Budget
from narrownet.model.proof_header import header
from narrownet.verifier import portfolio, workers
from narrownet.verifier.workers import Remote, Workers


@pytest.fixture(scope="module")
def tapes():
    """Can the 4-state champion halt on some tape that starts with 0? It can at `least`."""
    tour = narrownet.demo()
    reduction = narrownet.reduce_machine(tour.machine, input=tour.word, free=True)
    return reduction.query, reduction.network, tour.halts.step


def agree(tapes, proof, **where):
    query, network, least = tapes
    found = narrownet.verify(query, network, within=least, **where)
    assert found.verdict == "sat"
    assert query.holds(
        found.witness, narrownet.run(network, point=found.witness, steps=least).point
    )
    assert narrownet.verify(query, network, within=least - 1, proof=proof, **where).proof
    assert narrownet.check(proof, query, network, within=least - 1).valid


def at_once(executor, size):
    return Remote(lambda: nullcontext(Workers(executor, size, Monitor())))


def test_parts_decide_as_z3_decides_the_whole():
    rng = random.Random(5)
    with ThreadPoolExecutor(2) as executor:
        for _ in range(25):
            problem, records = random_problem(rng), []
            verdict = portfolio.decide(
                problem, Budget.of(120), records.append, at_once(executor, 2)
            )
            assert verdict.status == z3_verdict(problem)
            if verdict.status == "unsat":
                check_proof(problem, header(problem), iter(records))


def test_a_failed_part_is_never_unsat(monkeypatch, only_enumeration):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(workers, "_take_turn", fail)
    with ThreadPoolExecutor(1) as executor:
        problem = random_problem(random.Random(0))
        verdict = portfolio.decide(problem, Budget(), None, at_once(executor, 1))
    assert verdict.status == "unknown" and "MemoryError" in verdict.reason


def test_a_worker_with_other_code_takes_no_part(monkeypatch, only_enumeration):
    monkeypatch.setattr(workers, "fingerprint", lambda: threading.current_thread().name)
    with ThreadPoolExecutor(1) as executor:
        problem = random_problem(random.Random(0))
        verdict = portfolio.decide(problem, Budget(), None, at_once(executor, 1))
    assert verdict.status == "unknown" and "another version" in verdict.reason


class LocalKiller(Monitor):
    """Kills one of this process's workers, once there is one."""

    killed = False

    def update(self, text, fraction=None):
        for child in () if self.killed else set(psutil.Process().children()) - self.spared:
            if "popen_loky" in " ".join(child.cmdline()):
                child.kill()
                self.killed = True
                return

    def __init__(self):
        self.spared = set(psutil.Process().children())


def test_a_killed_process_costs_only_time(tmp_path, monkeypatch, only_enumeration):
    monkeypatch.setattr("narrownet.api.verify.SECONDS_BEFORE_PROCESSES", 0)
    question, killer = folds(9), LocalKiller()
    result = narrownet.verify(*question, jobs=2, proof=tmp_path / "p", monitor=killer)
    assert killer.killed and narrownet.check(result.proof, *question).valid


def test_a_killed_process_costs_a_challenge_only_time(tmp_path):
    killer = LocalKiller()
    for name, options in (("alone", {"jobs": 1}), ("shared", {"jobs": 2, "monitor": killer})):
        narrownet.make_challenge(tmp_path / name, families=["cells"], **options)
    assert killer.killed
    assert (tmp_path / "alone/expected.csv").read_text() == (
        tmp_path / "shared/expected.csv"
    ).read_text()


def test_a_task_that_kills_every_worker_fails():
    with processes(1) as hired, pytest.raises(BrokenExecutor):
        hired.executor.submit(signal.raise_signal, signal.SIGKILL).result()


def test_processes(tapes, tmp_path, monkeypatch):
    monkeypatch.setattr("narrownet.api.verify.SECONDS_BEFORE_PROCESSES", 0)
    agree(tapes, tmp_path / "proof", jobs=2)


def test_a_cluster(tapes, tmp_path, scheduler):
    agree(tapes, tmp_path / "proof", scheduler=scheduler)


def test_a_cluster_runs_the_bounding_engine_too(data, scheduler):
    folder = data / "vnncomp" / "acasxu"
    (network,), (query,) = folder.rglob("*_1_1_*.onnx*"), folder.rglob("prop_1.vnnlib*")
    assert narrownet.verify(query, network, scheduler=scheduler).verdict == "unsat"


def test_a_worker_killed_mid_search_costs_only_time(data, tmp_path, dask_cluster):
    question = data / "ladder/m4.vnnlib", data / "ladder/m4_k3.onnx"

    class Killer(Monitor):
        killed = False

        def update(self, text, fraction=None):
            busy = [w for w in list(dask_cluster.scheduler.workers.values()) if w.processing]
            if busy and not self.killed:
                os.kill(busy[0].pid, signal.SIGKILL)
                self.killed = True

    killer, address = Killer(), dask_cluster.scheduler_address
    result = narrownet.verify(*question, scheduler=address, proof=tmp_path / "p", monitor=killer)
    assert killer.killed and result.verdict == "unsat"
    assert narrownet.check(result.proof, *question).valid


def test_a_time_out_frees_the_cluster(dask_cluster):
    endless = narrownet.reduce_machine("1RB1RA_0LC1LE_1LD1LC_1LA0LB_1LF1RE_---0RA")
    address = dask_cluster.scheduler_address
    result = narrownet.verify(
        endless.query, endless.network, forever=True, timeout=2, scheduler=address
    )
    assert result.verdict == "timed-out"
    while any(worker.processing for worker in list(dask_cluster.scheduler.workers.values())):
        time.sleep(0.1)


def test_an_address_that_is_none_is_bad_input(cli):
    narrownet.reduce_machine("bb2", output=".")
    words = "verify query.vnnlib --network network.json --scheduler nonsense://127.0.0.1:1"
    assert "tcp://HOST:PORT" in cli(*words.split()).error
