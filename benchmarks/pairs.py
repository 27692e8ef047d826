"""Two networks in one query: ACAS Xu beside its pruned or half-precision copies, and an int8 copy.

    python benchmarks/pairs.py [--release FOLDER] [--timeout SECONDS]

With the `src` folder of an earlier narrownet, that decides each half-precision row too, on the two
networks merged into one.
"""

import argparse
import csv
import json
import re
import tempfile
from pathlib import Path

import numpy as np
from common import DATA, NARROWNET, run_command, table

import narrownet

PAIRS = DATA / "pairs"


def verify(query, *words, release=None):
    """Return the verdict, the solving time and the wall time of one command."""
    setting = ["env", f"PYTHONPATH={release}"] if release else []
    done = run_command([*setting, *NARROWNET, "verify", query, "--json", *words])
    result = json.loads(done.output)
    return result["verdict"], result["seconds"], done.seconds


def side_by_side(query, f, g, timeout):
    return verify(query, "--network", f"f={f}", "--network", f"g={g}", "--timeout", timeout)


def network(layers):
    kinds = ["relu"] * (len(layers) - 1) + ["identity"]
    return narrownet.Network(
        narrownet.Layer.dense(*pair, kind) for pair, kind in zip(layers, kinds, strict=True)
    )


def merged(row, scratch, args):
    """Ask the same of one network, whose layers have both side by side."""
    f, g = ([layer.floats for layer in narrownet.load_network(PAIRS / row[k]).layers] for k in "fg")
    layers = []
    for (a, p), (b, q) in zip(f, g, strict=True):
        weights = np.block([[a, 0 * a], [0 * b, b]]) if layers else np.vstack([a, b])
        layers.append((weights, np.append(p, q)))
    text = (PAIRS / row["vnnlib"]).read_text()
    sides = re.findall(r">= X_f\S+ (\S+)\) \(<= X_f\S+ (\S+)\)", text)
    limit, size = re.search(r"Y_g\[0,0\]\) ([^)]+)\)", text)[1], len(f[-1][1])
    lines = [f"(declare-const X_{i} Real)" for i in range(len(sides))]
    lines += [f"(declare-const Y_{j} Real)" for j in range(2 * size)]
    lines += [f"(assert (and (>= X_{i} {a}) (<= X_{i} {b})))" for i, (a, b) in enumerate(sides)]
    gaps = (f"(> (- Y_{j} Y_{(j + size) % (2 * size)}) {limit})" for j in range(2 * size))
    query, both = scratch / "merged.vnnlib", scratch / "merged.onnx"
    query.write_text("\n".join([*lines, f"(assert (or {' '.join(gaps)}))"]))
    narrownet.save_network(network(layers), both)
    return verify(query, "--network", both, "--timeout", args.timeout, release=args.release)


def acas(scratch, args):
    totals = np.zeros((2, 2))

    def line(row):
        ours = side_by_side(PAIRS / row["vnnlib"], PAIRS / row["f"], PAIRS / row["g"], 60)
        assert ours[0] in ({"sat", "unsat"} if row["verdict"] == "open" else {row["verdict"]})
        if not args.release or "half" not in row["g"]:
            return row["g"], *ours, "", "", ""
        theirs = merged(row, scratch, args)
        assert theirs[0] in (ours[0], "timed-out")
        totals[:] += ours[1:], theirs[1:]
        return row["g"], *ours, *theirs

    with open(PAIRS / "expected.csv", newline="") as file:
        header = ["Copy", "Verdict", "Solving, s", "Wall, s", "Merged", "Solving, s", "Wall, s"]
        table(header, map(line, csv.DictReader(file)))
    if args.release:
        rows = zip(("Solving", "Wall"), *totals, totals[1] / totals[0], strict=True)
        table(["Half-precision rows", "Side by side, s", "Merged, s, at least", "Ratio"], rows)


def int8(scratch, args):
    """A random 6-16-16-3 network, and its weights rounded to 255 levels in each layer."""

    def run(layers, x):
        for at, (weights, bias) in enumerate(layers):
            x = (np.maximum(x, 0) if at else x) @ weights.T + bias
        return x

    def line(seed):
        rng, layers, rounded = np.random.default_rng(seed), [], []
        for shape in ((16, 6), (16, 16), (3, 16)):
            weights = (rng.normal(size=shape) * (2 / shape[1]) ** 0.5).astype("f4")
            bias, unit = (rng.normal(size=shape[0]) / 10).astype("f4"), abs(weights).max() / 127
            layers.append((weights, bias))
            rounded.append((np.round(weights / unit) * unit, bias))
        x = rng.uniform(-2, 2, (200_000, 6))
        limit = f"{3 * abs(run(layers, x) - run(rounded, x)).max():.6f}"
        lines = ["(vnnlib-version <2.0>)"]
        for k, parts in (("f", layers), ("g", rounded)):
            narrownet.save_network(network(parts), scratch / f"{k}.onnx")
            tensors = f"(declare-input X_{k} real [1,6]) (declare-output Y_{k} real [1,3])"
            lines.append(f"(declare-network {k} {tensors})")
        for a, b in ((f"X_f[0,{i}]", f"X_g[0,{i}]") for i in range(6)):
            lines.append(f"(assert (and (>= {a} -2.0) (<= {a} 2.0) (== {a} {b})))")
        orders = ("fg", "gf")
        gaps = (f"(> (- Y_{a}[0,{j}] Y_{b}[0,{j}]) {limit})" for j in range(3) for a, b in orders)
        query = scratch / "int8.vnnlib"
        query.write_text("\n".join([*lines, f"(assert (or {' '.join(gaps)}))"]))
        return seed, limit, *side_by_side(query, scratch / "f.onnx", scratch / "g.onnx", 30)

    header = ["Seed", "Three times the sampled error", "Verdict", "Solving, s", "Wall, s"]
    table(header, map(line, range(3)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--release", type=Path, help="the src folder of an earlier narrownet")
    parser.add_argument("--timeout", type=int, default=20, help="for that one (default 20)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        int8(Path(scratch), args)
        acas(Path(scratch), args)


if __name__ == "__main__":
    main()
