"""The competition's suites: whole batches, a sample beside peers, threads, and the kernel.

    python benchmarks/vnncomp.py [PART ...] [--peer 'NAME=COMMAND {onnx} {vnnlib} {timeout}']

A peer's command ends its output with a line `VERDICT SECONDS`: its answer and its own solving time.
The rest of its wall time counts as start-up. Marabou is always a peer.
"""

import argparse
import csv
import json
import random
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import DATA, NARROWNET, marabou, run_command, table
from threadpoolctl import threadpool_limits

import narrownet
from narrownet.domains.floats import float_box
from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon, Problem
from narrownet.verifier.input_splitting.domain import OpenBox
from narrownet.verifier.input_splitting.frontier import Explorers, Frontier
from narrownet.verifier.input_splitting.starts import box_of
from narrownet.verifier.relu_splitting.explorer import LANES, ReluDomain

SUITES = DATA / "vnncomp"
ACAS = SUITES / "acasxu"
HARD = [("3_3", 2), ("4_2", 2), ("1_1", 6), ("4_9", 1), ("3_3", 9)]
FEW_INPUTS = ("lsnc", "cgan", "nn4sys", "ml4acopf", "collins_rul", "dist_shift", "safenlp")
WINNER_START_UP = 6.9
BATCH_COLUMNS = ["Suite", "Right", "Wall, s", "MB", "Median row, ms", "Slowest, s"]


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def acas(network, number):
    return (
        ACAS / f"vnnlib/prop_{number}.vnnlib",
        ACAS / f"onnx/ACASXU_run2a_{network}_batch_2000.onnx",
    )


def ours(query, network, *words):
    """Return the verdict, the solving time and the rest of the wall time."""
    done = run_command([*NARROWNET, "verify", query, "--network", network, "--json", *words])
    result = json.loads(done.output)
    return result["verdict"], result["seconds"], done.seconds - result["seconds"]


def batch(scratch, name):
    output = scratch / f"{name}.csv"
    done = run_command([*NARROWNET, "batch", SUITES / name / "instances.csv", "-o", output])
    results, expected = read(output), read(SUITES / name / "expected.csv")
    right = sum(a["verdict"] == b["verdict"] for a, b in zip(results, expected, strict=True))
    times = [float(result["seconds"]) for result in results]
    middle = statistics.median(times) * 1000
    return name, f"{right} of {len(expected)}", done.seconds, done.megabytes, middle, max(times)


def batches(scratch, args):
    names = ("acasxu", "acasxu_vnnlib2", "rl_benchmarks", "tllverifybench")
    table(BATCH_COLUMNS, (batch(scratch, name) for name in names))


def few_inputs(scratch, args):
    """The sets of 2024, beside the winner's published times on a GPU, less its start-up."""

    def row(name):
        times = [float(row["winner_seconds"]) for row in read(SUITES / name / "expected.csv")]
        return *batch(scratch, name), sum(times) - WINNER_START_UP * len(times)

    table([*BATCH_COLUMNS, "α,β-CROWN, s"], map(row, FEW_INPUTS))


def commands(scratch, args):
    """Whole commands on two rows of each set of 2024, beside each `--peer`."""
    tools = {"narrownet": f"{shlex.join(NARROWNET)} verify {{vnnlib}} --network {{onnx}}"}
    tools |= dict(text.split("=", 1) for text in args.peer)

    def row(name):
        rows, cells = random.Random(0).sample(read(SUITES / name / "expected.csv"), 2), []
        for template in tools.values():
            right = seconds = 0
            for row in rows:
                fields = {key: SUITES / name / row[key] for key in ("onnx", "vnnlib")}
                words = [w.format(**fields, timeout=args.timeout) for w in shlex.split(template)]
                done = run_command(words, args.timeout + 30)
                right += row["verdict"] in done.output.split()
                seconds += done.seconds
            cells += [right, seconds]
        return name, *cells

    header = [text for tool in tools for text in (f"{tool}: right, of 2", "Wall, s")]
    table(["Suite", *header], map(row, FEW_INPUTS))


def peers(scratch, args):
    rows = random.Random(0).sample(read(ACAS / "expected.csv"), 20)

    def command(template, network, query):
        fields = {"onnx": network, "vnnlib": query, "timeout": args.timeout}
        done = run_command([w.format(**fields) for w in shlex.split(template)], args.timeout + 30)
        verdict, seconds = done.output.split()[-2:] or ("timeout", args.timeout)
        return verdict, min(float(seconds), args.timeout), done.seconds - float(seconds)

    def in_process(network, query):
        started = time.perf_counter()
        verdict = narrownet.verify(query, network).verdict
        seconds = time.perf_counter() - started
        return verdict, seconds, sum(ours(query, network)[1:]) - seconds

    tools = {"narrownet": in_process, "Marabou": lambda *files: marabou(*files, args.timeout)}
    for name, _, template in (text.partition("=") for text in args.peer):
        tools[name] = lambda *files, template=template: command(template, *files)
    walls = []

    def row(name):
        runs = [tools[name](ACAS / row["onnx"], ACAS / row["vnnlib"]) for row in rows]
        right = sum(run[0] == row["verdict"] for run, row in zip(runs, rows, strict=True))
        walls.append([solving + start_up for _, solving, start_up in runs])
        quicker = sum(theirs < own for theirs, own in zip(walls[-1], walls[0], strict=True))
        ratio = sum(walls[-1]) / sum(walls[0])
        return name, right, sum(run[1] for run in runs), sum(walls[-1]), ratio, quicker

    header = ["Tool", "Right, of 20", "Solving, s", "Wall, s", "Times narrownet's", "Quicker on"]
    table(header, map(row, tools))


def threads(scratch, args):
    def row(instance):
        query, network = acas(*instance)
        loaded = narrownet.load_query(query), narrownet.load_network(network)
        runs = [[narrownet.verify(*loaded, jobs=jobs).seconds for jobs in (1, 2)] for _ in range(5)]
        one, two = map(min, zip(*runs, strict=True))
        return "{}, property {}".format(*instance), one, two, one / two

    table(["Instance", "One thread, s", "Two, s", "Ratio"], map(row, HARD))


def kernel(scratch, args):
    """Count the multiply-adds with weights on one thread, beside a large matrix product."""
    work = seconds = 0
    for instance in HARD:
        query, network = acas(*instance)
        loaded = narrownet.load_network(network), narrownet.load_query(query)
        problem = Problem.of(*loaded, Horizon.of())
        for case in problem.cases:
            frontier = Frontier(float_box(box_of(case, problem.states)))
            frontier.add(OpenBox(frontier.whole))
            explorers, started = Explorers(ReluDomain(problem), case), time.process_time()
            explorers.advance(frontier, Budget(), Budget())
            assert not frontier.open()
            work, seconds = work + explorers.first.products, seconds + time.process_time() - started
    matrix, times = np.ones((2000, 2000)), []
    with threadpool_limits(1):
        for _ in range(5):
            started = time.process_time()
            matrix @ matrix
            times.append(time.process_time() - started)
    rate, peak = 2 * LANES * work / seconds / 1e9, 2 * 2000**3 / min(times) / 1e9
    table(["Engine, GFLOP/s", "BLAS, GFLOP/s", "Share"], [(rate, peak, rate / peak)])


def start_up(scratch, args):
    def pair():
        return sum(ours(*acas("2_1", 4))[1:]), run_command(
            [sys.executable, "-c", "import numpy"]
        ).seconds

    query, bare = map(statistics.median, zip(*(pair() for _ in range(9)), strict=True))
    table(["An easy query, wall s", "Importing NumPy", "Ratio"], [(query, bare, query / bare)])


def inputs(scratch, args):
    """Random networks, each asked to pass its greatest output by a hundredth of its range."""

    def row(shape):
        *sizes, radius = shape
        rng, layers = np.random.default_rng(0), []
        for at, size in enumerate(sizes[1:]):
            weights = rng.normal(size=(size, sizes[at])) * (2 / sizes[at]) ** 0.5
            bias, last = rng.normal(size=size) / 10, at == len(sizes) - 2
            parts = weights.astype("f4"), bias.astype("f4"), "identity" if last else "relu"
            layers.append(narrownet.Layer.dense(*parts))
        network, box = narrownet.Network(layers), [(-radius, radius)] * sizes[0]
        anywhere = narrownet.Query.boxes(box, [(None, None)])
        ((low, high),) = narrownet.bound(anywhere, network, gap="1e-3", timeout=2).inner
        query = narrownet.Query.boxes(box, [(round(float(high + (high - low) / 100), 4), None)])
        files = scratch / "random.onnx", scratch / "random.vnnlib"
        narrownet.save_network(network, files[0])
        narrownet.save_query(query, files[1])
        result = narrownet.verify(query, network, timeout=args.timeout)
        name = "-".join(map(str, sizes))
        return name, radius, result.verdict, result.seconds, *marabou(*files, args.timeout)[:2]

    shapes = [(8, 24, 24, 1, 1), (12, 16, 16, 1, 0.5), (16, 20, 20, 1, 0.5), (12, 32, 32, 1, 0.125)]
    shapes += [(16, 64, 64, 1, 0.0625)]
    table(["Layers", "Radius", "Verdict", "s", "Marabou", "s"], map(row, shapes))


PARTS = {
    f.__name__: f for f in (batches, few_inputs, commands, peers, threads, kernel, start_up, inputs)
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--peer", action="append", default=[], help="NAME=COMMAND; repeatable")
    parser.add_argument("--timeout", type=int, default=20, help="for a peer (default 20)")
    args = parser.parse_args()
    narrownet.verify(*acas("2_1", 4))  # Loads the modules.
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.parts or PARTS:
            PARTS[part](Path(scratch), args)


if __name__ == "__main__":
    main()
