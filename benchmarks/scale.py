"""What workers cost and gain, how fast `--help` answers, and how soon a time limit takes hold."""

import random
import statistics
import sys
import time

from common import NARROWNET, run_command, table
from distributed import LocalCluster

import narrownet
from narrownet.api.workers import cluster, processes
from narrownet.model.budget import Budget
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.verifier import spread

ITEMS = 200
ANTIHYDRA = "1RB1RA_0LC1LE_1LD1LC_1LA0LB_1LF1RE_---0RA"


def overheads(name: str, workers: spread.Workers) -> list[object]:
    """Items with no starts cost only their transport: in all, and in this process."""
    row: list[object] = [name]
    for network in (narrownet.compile_machine("bb2"), narrownet.compile_machine("bb2").unroll(20)):
        empty = narrownet.Query.boxes([(1, 0)] * 4, [(None, None)] * 4)
        (case,) = Problem.of(network, empty, Horizon(1, 1)).cases
        problem = Problem(network, (Case(case.init, ()),) * ITEMS, Horizon(0, None))
        spread.decide(problem, Budget(), workers, None)
        started, busy = time.perf_counter(), time.process_time()
        assert spread.decide(problem, Budget(), workers, None).status == "unsat"
        row += [(time.perf_counter() - started) * workers.size * 1000 / ITEMS]
        row += [(time.process_time() - busy) * 1000 / ITEMS]
    return row


def solved(**where: object) -> list[float]:
    """Return the seconds for two unsatisfiable formulas, whose starts lie on one line."""
    times = []
    for variables, count in ((32, 185), (42, 201)):
        rng, names = random.Random(1), range(1, variables + 1)
        clauses = [[v * rng.choice([1, -1]) for v in rng.sample(names, 3)] for _ in range(count)]
        formula = narrownet.reduce_formula(clauses)
        result = narrownet.verify(formula.query, formula.network, **where)
        assert result.verdict == "unsat"
        times.append(result.seconds)
    return times


def main() -> None:
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    header = ["Workers", "Small item, ms", "of the caller", "1,000 layers, ms", "of the caller"]
    with processes(2) as workers:
        rows = [overheads("2 processes", workers)]
    runs = [["1 process", *solved()], ["2 processes", *solved(jobs=2)]]
    with LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback) as dask:
        with cluster(dask.scheduler_address) as workers:
            rows.append(overheads("Dask, 2 workers", workers))
        runs.append(["Dask, 2 workers", *solved(scheduler=dask.scheduler_address)])
    table(header, rows)
    table(["Workers", "32 variables, s", "42 variables, s"], runs)

    def median(*words: object) -> float:
        return statistics.median(run_command(words).seconds for _ in range(9))

    endless = narrownet.reduce_machine(ANTIHYDRA)
    limited = narrownet.verify(endless.query, endless.network, forever=True, timeout=3)
    rows = [
        ["`python -c pass`", median(sys.executable, "-c", "pass")],
        ["`narrownet --help`", median(*NARROWNET, "--help")],
        ["`narrownet verify --help`", median(*NARROWNET, "verify", "--help")],
        ["`narrownet demo`", run_command([*NARROWNET, "demo"]).seconds],
        ["`verify --forever --timeout 3`, solving", limited.seconds],
    ]
    table(["Command", "s"], rows)


if __name__ == "__main__":
    main()
