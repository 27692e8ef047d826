"""What workers gain on long searches, and how soon a time limit takes hold."""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Iterator

import psutil
from common import DATA, NARROWNET, run_command, table
from distributed import LocalCluster

import narrownet
from narrownet.verifier import methods

LIMIT = 3
STEPS = 12


def formula(variables: int, count: int) -> dict[str, object]:
    """An unsatisfiable 3-CNF formula, whose starts lie on one line."""
    rng, names = random.Random(1), range(1, variables + 1)
    clauses = [[v * rng.choice([1, -1]) for v in rng.sample(names, 3)] for _ in range(count)]
    reduction = narrownet.reduce_formula(clauses)
    return {"query": reduction.query, "network": reduction.network}


def folds(steps: int) -> dict[str, object]:
    """A loop whose pieces double with each step, and never coincide."""
    system = narrownet.System(
        state={"x": [0, 1], "y": 0},
        next={"x": "2 * min(x, 1 - x)", "y": "x + y / 3"},
        property={"unsafe": "abs(x + y) > 9", "steps": steps},
    )
    return {"query": system}


def chaos(steps: int) -> dict[str, object]:
    """Three coupled Hénon maps, whose bounds hold only on small cells."""
    system = narrownet.System(
        state={name: {"radius": 0.05, "size": 3} for name in "xy"},
        next={"x": "1 - 1.3*x^2 + y + 0.01*sum(x)", "y": "0.3*x"},
        property={"unsafe": "abs(sum(x)) > 4.5", "steps": steps},
    )
    return {"query": system}


def processor_seconds() -> float:
    """The time of this process and its descendants, those that have ended included."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def timed(question: dict[str, object], **where: object) -> tuple[float, float]:
    """Return the wall and processor seconds to `unsat`, the workers' start included."""
    started, used = time.perf_counter(), processor_seconds()
    assert narrownet.verify(**question, **where).verdict == "unsat"
    return time.perf_counter() - started, processor_seconds() - used


def on_dask(question: dict[str, object], workers: int) -> tuple[float, float, float]:
    """Return what `timed` does, and the processor seconds of the client and the scheduler."""
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **on_loopback) as dask:
        serial = time.process_time()
        return *timed(question, scheduler=dask.scheduler_address), time.process_time() - serial


def gains(name: str, question: dict[str, object], counts: list[int]) -> Iterator[list[object]]:
    """Yield each kind of workers' time, its gain, and its processor time over one process's."""
    alone, work = timed(question, jobs=1)
    yield [name, "1 process", alone, 1, 1, ""]
    wall, used = timed(question, jobs=2)
    yield [name, "2 processes", wall, alone / wall, used / work, ""]
    for count in counts:
        wall, used, serial = on_dask(question, count)
        yield [name, f"Dask, {count}", wall, alone / wall, used / work, serial / used]


def searches(args: argparse.Namespace) -> Iterator[list[object]]:
    yield from gains("a smooth loop of 6 states", chaos(STEPS), [2])
    yield from gains(
        "the true flow of cartpole", {"query": DATA / "arch/cartpole/system.toml"}, [2]
    )
    # Other methods would decide these at once.
    methods.METHODS = tuple(m for m in methods.METHODS if m.name == "enumeration")
    yield from gains("exact, 42 variables", formula(42, 201), args.workers)
    if args.pieces:
        yield from gains("exact, 2^19 pieces", folds(19), [2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8], help="for Dask")
    parser.add_argument("--pieces", action="store_true", help="add a search with a large frontier")
    header = ["Search", "Workers", "Wall, s", "Gain", "Processor time", "Client's share of it"]
    table(header, searches(parser.parse_args()))

    def median(*words: object) -> float:
        return statistics.median(run_command(words).seconds for _ in range(9))

    rows = [
        ["`python -c pass`", median(sys.executable, "-c", "pass")],
        ["`narrownet --help`", median(*NARROWNET, "--help")],
        ["`narrownet demo`", run_command([*NARROWNET, "demo"]).seconds],
    ]
    branch = DATA / "loops" / "under_branch"
    words = "verify", f"{branch}.vnnlib", "--network", f"{branch}.json", "--timeout", LIMIT
    rows.append(
        [
            f"`verify under_branch.vnnlib --timeout {LIMIT}`",
            run_command([*NARROWNET, *words]).seconds,
        ]
    )
    table(["Command", "s"], rows)


if __name__ == "__main__":
    main()
