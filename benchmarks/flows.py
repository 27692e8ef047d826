"""Verdicts about true flows: the ARCH-COMP closed loops, a disturbed loop and a Neural ODE.

    python benchmarks/flows.py [--open] [--peer 'COMMAND {name}'] [--only NAME ...]

`--open` adds the two instances that no entrant has decided. `--peer` is timed on each instance as
a whole command, with {name} and {folder} filled in; its last line of output is shown.
"""

import argparse
import csv
import json
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

from common import DATA, NARROWNET, run_command, table

SPIRAL = """
[state]
x = {{center = [2, 0], radius = {radius}}}
[networks]
field = "{network}"
[flow]
x = "field(x)"
[solver]
period = 1
"""
# The hulls of 2,004 simulated runs at time 10, from the case's own description.
SAMPLED = {
    0.01: ((0.5466, 0.565957), (0.485757, 0.495357)),
    0.05: ((0.507949, 0.604631), (0.464465, 0.512544)),
    0.1: ((0.459957, 0.652657), (0.433777, 0.530422)),
}


def verified(path: Path, options: argparse.Namespace) -> list[object]:
    words = ["verify", path, "--json", "--jobs", options.jobs, "--timeout", options.timeout]
    done = run_command([*NARROWNET, *words])
    answer = json.loads(done.output)
    return [answer["verdict"], answer["seconds"], done.seconds, done.megabytes]


def arch(rows: Sequence[dict[str, str]], options: argparse.Namespace) -> Iterator[list[object]]:
    solving = published = 0.0
    for row in rows:
        folder = DATA / "arch" / row["name"]
        ours = verified(folder / "system.toml", options)
        best = row["best_published_seconds"]
        if best:
            solving, published = solving + ours[1], published + float(best)
        peer = []
        if options.peer:
            words = [w.format(name=row["name"], folder=folder) for w in shlex.split(options.peer)]
            done = run_command(words, options.timeout)
            peer = [(done.output.splitlines() or ["no answer"])[-1][:40], done.seconds]
        yield [row["name"], row["expected"], *ours, best, *peer]
    yield ["all with a published answer", "", "", solving, "", "", published]


def disturbed(folder: Path, options: argparse.Namespace) -> Iterator[list[object]]:
    original, path = DATA / "loops/tora_disturbed.toml", folder / "tora.toml"
    lines = original.read_text().replace('"../', f'"{DATA}/').splitlines(keepends=True)
    path.write_text("".join(x for x in lines if not x.startswith(("method", "substeps"))))
    yield ["tora_disturbed, true flow", *verified(path, options)]
    yield ["tora_disturbed, RK4", *verified(original, options)]


def spiral(folder: Path, options: argparse.Namespace) -> Iterator[list[object]]:
    path, network = folder / "spiral.toml", DATA / "control/spiral_neural_ode/vector_field.onnx"
    for radius, sampled in SAMPLED.items():
        path.write_text(SPIRAL.format(radius=radius, network=network))
        done = run_command(
            [*NARROWNET, "bound", path, "--steps=10", "--json", "--jobs", options.jobs]
        )
        answer = json.loads(done.output)
        pairs = [*zip(([*map(Fraction, e)] for e in answer["outer"]), sampled, strict=True)]
        holds = all(low <= a and b <= high for (low, high), (a, b) in pairs)
        excess = max((high - low) / (b - a) - 1 for (low, high), (a, b) in pairs)
        yield [radius, holds, f"{excess:.1%}", answer["seconds"], done.seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open", action="store_true")
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--timeout", type=int, default=120)
    options = parser.parse_args()
    rows = [
        row
        for row in csv.DictReader((DATA / "arch/expected.csv").read_text().splitlines())
        if (
            row["name"] in options.only
            if options.only
            else options.open or row["expected"] != "open"
        )
    ]
    ours = ["verdict", "solving, s", "command, s", "MB"]
    peer = ["the peer says", "its command, s"] * bool(options.peer)
    table(["instance", "expected", *ours, "best published, s", *peer], arch(rows, options))
    if not options.only:
        with tempfile.TemporaryDirectory() as folder:
            heading = ["spiral's radius", "holds the samples", "wider by", *ours[1:3]]
            table(heading, spiral(Path(folder), options))
            table(["system", *ours], disturbed(Path(folder), options))


if __name__ == "__main__":
    main()
