"""The ladder of width-4 queries: solving, wall time, memory and proofs, beside Marabou."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

from common import DATA, NARROWNET, marabou, run_command, table

LADDER = DATA / "ladder"


def verified(row: dict[str, str], *words: object) -> tuple[float, float, float]:
    """Return the solving time, wall time and megabytes of a run that gave the right verdict."""
    done = run_command([*NARROWNET, "verify", LADDER / row["vnnlib"], *words, "--json"])
    result = json.loads(done.output)
    assert result["verdict"] == row["verdict"], row["onnx"]
    return result["seconds"], done.seconds, done.megabytes


def check_seconds(row: dict[str, str]) -> float | str:
    if row["verdict"] == "sat":
        return ""
    with tempfile.TemporaryDirectory() as folder:
        proof, network = Path(folder, "proof"), ("--network", LADDER / row["onnx"])
        verified(row, *network, "--proof", proof)
        done = run_command([*NARROWNET, "check", proof, LADDER / row["vnnlib"], *network])
    assert done.output.startswith("valid"), row["onnx"]
    return done.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=int, default=30, help="for Marabou; 0 leaves it out")
    timeout = parser.parse_args().timeout
    with open(LADDER / "expected.csv") as file:
        rows = list(csv.DictReader(file))
    ours, theirs = [], []

    def measured(row: dict[str, str]) -> list[object]:
        block = LADDER / row["vnnlib"].replace(".vnnlib", "_block.onnx")
        flat = verified(row, "--network", LADDER / row["onnx"])
        iterated = verified(row, "--network", block, "--steps", row["steps"])
        files = LADDER / row["onnx"], LADDER / row["vnnlib"]
        peer = marabou(*files, timeout)[:2] if timeout else ("", 0.0)
        ours.append(flat[0])
        theirs.append(peer[1])
        worst = map(max, flat[1:], iterated[1:])
        name = row["onnx"].removesuffix(".onnx")
        return [name, row["verdict"], flat[0], iterated[0], *worst, check_seconds(row), *peer]

    times = ["Unrolled, s", "Block, s", "Wall, s", "MB", "`check`, wall s"]
    table(["Query", "Answer", *times, "Marabou", "Marabou, s"], map(measured, rows))
    total, peer = sum(ours), sum(theirs)
    print(
        f"\nSolving, unrolled: {total:.2f} s against {peer:.0f} s, {peer / total:.0f} times less."
    )


if __name__ == "__main__":
    main()
