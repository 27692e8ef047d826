"""Machines that never halt, or may not, asked through their networks: for ever and within 2^64."""

import argparse
import csv
import tempfile
import time
from pathlib import Path

from common import DATA, table

import narrownet


def measured(row: dict[str, str], timeout: float) -> list[object]:
    reduction = narrownet.reduce_machine(row["machine"])
    question = reduction.query, reduction.network
    with tempfile.TemporaryDirectory() as folder:
        proof = Path(folder, "proof")
        result = narrownet.verify(*question, forever=True, proof=proof, timeout=timeout)
        assert result.verdict != "sat", row["name"]
        if result.verdict != "unsat":
            return [row["name"], result.verdict, result.seconds, "", "", f"{result.safe_steps:,}"]
        started = time.perf_counter()
        assert narrownet.check(proof, *question, forever=True).valid
        checking = time.perf_counter() - started
        bounded = narrownet.verify(*question, within="2^64", proof=proof, timeout=timeout)
        assert narrownet.check(proof, *question, within="2^64").valid
    return [row["name"], result.verdict, result.seconds, bounded.seconds, checking, "all"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=10)
    timeout = parser.parse_args().timeout
    with open(DATA / "machines" / "known.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["halts"] != "yes"]
    header = ["Machine", "For ever", "With proof, s", "Within 2^64, s", "`check`, s", "Steps safe"]
    table(header, (measured(row, timeout) for row in rows))


if __name__ == "__main__":
    main()
