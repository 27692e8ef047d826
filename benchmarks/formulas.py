"""SATLIB formulas decided through their width-4 networks, beside python-sat on the clauses.

Usage: formulas.py [SECONDS], the time limit for each formula (default 5). The network's times are
processor seconds on one core; "both commands" is the wall time of `reduce` and then `verify`.
"""

import csv
import json
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from common import DATA, NARROWNET, run_command, table
from pysat.solvers import Cadical153

import narrownet
from narrownet.formats.dimacs import read_dimacs

SMALL = "uf20-91/"


def both_commands(path, limit):
    with tempfile.TemporaryDirectory() as folder:
        reduced = run_command([*NARROWNET, "reduce", path, "-o", folder])
        files = [Path(folder, "query.vnnlib"), "--network", Path(folder, "network.json")]
        verified = run_command([*NARROWNET, "verify", *files, "--timeout", limit, "--json"])
    verdict = json.loads(verified.output)["verdict"]
    assert verdict != "unsat"
    return reduced.seconds + verified.seconds if verdict == "sat" else verdict


def measure(row, limit):
    path = DATA / "cnf" / row["file"]
    clauses, variables = read_dimacs(path)
    clock = [time.process_time()]
    with Cadical153(bootstrap_with=clauses) as solver:
        expected = "sat" if solver.solve() else "unsat"
    clock.append(time.process_time())
    reduction = narrownet.reduce_formula(path)
    clock.append(time.process_time())
    result = narrownet.verify(reduction.query, reduction.network, timeout=limit, jobs=1)
    clock.append(time.process_time())
    assert expected == row["verdict"].lower()
    assert result.verdict in (expected, "timed-out")
    if result.verdict == "sat":
        assignment = set(reduction.decode(result.witness)["assignment"])
        assert all(assignment.intersection(clause) for clause in clauses)
    theirs, reducing, verifying = (b - a for a, b in pairwise(clock))
    commands = both_commands(path, limit) if row["file"].startswith(SMALL) else ""
    size = f"{variables} / {len(clauses)}", f"{reduction.network.depth:,}"
    return path.stem, *size, expected, result.verdict, reducing, verifying, commands, 1000 * theirs


if __name__ == "__main__":
    seconds = float(sys.argv[1]) if sys.argv[1:] else 5
    with open(DATA / "cnf" / "expected.csv", newline="") as stream:
        rows = sorted(csv.DictReader(stream), key=lambda row: not row["file"].startswith(SMALL))
    times = ["Reduce (s)", "Verify (s)", "Both commands (s)", "CaDiCaL (ms)"]
    header = ["Formula", "Variables / clauses", "Depth", "Expected", "Verdict", *times]
    table(header, (measure(row, seconds) for row in rows))
