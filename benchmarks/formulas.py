"""Formulas decided through networks, beside CaDiCaL on the clauses.

SATLIB's formulas, and random ones at the threshold, go through their width-4 networks, with the
neurons shuffled and the notes removed. Then come VNN-COMP's `sat_relu` and a large `reduce`.
Commands are timed whole, by the wall clock; CaDiCaL's time is of its solving alone.
"""

import argparse
import csv
import json
import random
import tempfile
import time
from pathlib import Path

from common import DATA, NARROWNET, run_command, table
from pysat.solvers import Cadical195

import narrownet
from narrownet.formats.dimacs import read_dimacs

THRESHOLD = 4.26


def random_formula(variables, seed):
    rng = random.Random(seed)
    chosen = (rng.sample(range(1, variables + 1), 3) for _ in range(round(THRESHOLD * variables)))
    return [[rng.choice([v, -v]) for v in clause] for clause in chosen]


def shuffle(path):
    """Reorder each hidden layer of a network file, and drop its notes."""
    document, rng = json.loads(path.read_text()), random.Random(0)
    document.pop("notes")
    for layer, following in zip(document["layers"], document["layers"][1:], strict=False):
        order = rng.sample(range(len(layer["bias"])), len(layer["bias"]))
        for key in ("weights", "bias"):
            layer[key] = [layer[key][i] for i in order]
        following["weights"] = [[row[i] for i in order] for row in following["weights"]]
    path.write_text(json.dumps(document))


def verified(query, network, limit):
    options = "--network", network, "--timeout", limit, "--json"
    done = run_command([*NARROWNET, "verify", query, *options])
    return json.loads(done.output)["verdict"], done


def through_network(name, clauses, limit):
    started = time.process_time()
    with Cadical195(bootstrap_with=clauses) as solver:
        expected = "sat" if solver.solve() else "unsat"
    theirs = time.process_time() - started
    with tempfile.TemporaryDirectory() as folder:
        depth = narrownet.reduce_formula(clauses, output=folder).network.depth
        shuffle(Path(folder, "network.json"))
        verdict, done = verified(Path(folder, "query.vnnlib"), Path(folder, "network.json"), limit)
    assert verdict in (expected, "timed-out"), name
    ratio = f"{done.seconds / theirs:,.0f}"
    return name, f"{depth:,}", verdict, done.seconds, round(done.megabytes), 1000 * theirs, ratio


def sat_relu(limit):
    folder = DATA / "vnncomp" / "sat_relu"
    with open(folder / "expected.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    results = [verified(folder / row["vnnlib"], folder / row["onnx"], limit) for row in rows]
    verdicts, runs = zip(*results, strict=True)
    assert all(v in (row["verdict"], "timed-out") for v, row in zip(verdicts, rows, strict=True))
    seconds = [run.seconds for run in runs]
    decided = f"{len(rows) - verdicts.count('timed-out')} of {len(rows)}"
    return decided, sum(seconds), max(seconds), round(max(run.megabytes for run in runs))


def reduced(variables):
    clauses = random_formula(variables, 0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "random.cnf")
        lines = (" ".join(map(str, [*clause, 0])) for clause in clauses)
        path.write_text("\n".join([f"p cnf {variables} {len(clauses)}", *lines]))
        done = run_command([*NARROWNET, "reduce", path, "-o", folder, "--json"])
    return variables, f"{json.loads(done.output)['depth']:,}", done.seconds, round(done.megabytes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--random", type=int, default=4, help="formulas of 100 variables")
    args = parser.parse_args()
    paths = sorted((DATA / "cnf").glob("*/*.cnf"))
    formulas = {path.stem: read_dimacs(path)[0] for path in paths}
    formulas |= {f"random-100-{seed}": random_formula(100, seed) for seed in range(args.random)}
    header = ["Formula", "Depth", "Verdict", "`verify`, s", "MB", "CaDiCaL, ms", "Ratio"]
    table(header, (through_network(*item, args.timeout) for item in formulas.items()))
    table(["`sat_relu`, decided", "All, s", "Slowest, s", "MB"], [sat_relu(args.timeout)])
    table(["Variables", "Depth", "`reduce`, s", "MB"], [reduced(200)])


if __name__ == "__main__":
    main()
