"""A proof of every `unsat` in the test data: what writing it costs, and checking it.

Each question is asked without a proof and with one, and the proof is checked. The times are of
whole calls in a running process, reading included. Each set's checks have a process of their own,
whose peak memory is shown. Rows that miss an aim are listed: writing at most doubles the search
(or adds 0.05 s), and checking takes at most ten times the search, or a second.
"""

import argparse
import contextlib
import csv
import io
import json
import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

from common import DATA, run_command, table

import narrownet
from narrownet.cli.main import main as narrownet_main

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import control_cases as cases

SUITES = sorted(path.parent.name for path in DATA.glob("vnncomp/*/expected.csv"))
LOOPS = ("held", "nav_between_samples", "tora_disturbed", "relu_lyapunov", "zero", "squares")
LOOPS += ("sine_clock", "under_coords10000")
NOISE_SECONDS = 0.05


def rows(folder, column="verdict", wanted=("unsat", "UNSAT", "open")):
    with open(folder / "expected.csv", newline="") as file:
        return [row for row in csv.DictReader(file) if row[column] in wanted]


def questions(name, scratch):
    """Yield the name and the arguments of each question of a set that is, or may be, `unsat`."""
    folder = DATA / "vnncomp" / name if name in SUITES else DATA / name
    os.chdir(folder)
    if name in SUITES or name == "ladder":
        for row in rows(folder):
            label = f"{Path(row['onnx']).name} {Path(row['vnnlib']).name}"
            yield label, [row["vnnlib"], "--network", row["onnx"]]
            if name == "ladder":
                block = row["vnnlib"].replace(".vnnlib", "_block.onnx")
                yield block, [row["vnnlib"], "--network", block, "--steps", row["steps"]]
    elif name == "pairs":
        for row in rows(folder):
            networks = ["--network", f"f={row['f']}", "--network", f"g={row['g']}"]
            yield row["g"], [row["vnnlib"], *networks]
    elif name in ("reported", "specs"):
        for row in rows(folder, "expected"):
            words = shlex.split(row["arguments"].partition(" --timeout")[0])[1:]
            yield words[0], words
    elif name == "arch":
        for row in rows(folder, "expected"):
            yield row["name"], [f"{row['name']}/system.toml"]
    elif name == "loops":
        yield from ((loop, [f"{loop}.toml"]) for loop in LOOPS)
        yield "under_branch", ["under_branch.vnnlib", "--network", "under_branch.json"]
    elif name == "control":
        yield from control(scratch)
    else:
        yield from programs(name, folder, scratch)


def control(scratch):
    asked = {name: row[:2] for name, row in cases.VERDICTS.items() if row[2] == "unsat"}
    for steps, known in cases.RNN_COUNTEREXAMPLES.items():
        for point in sorted(set(range(1, 26)) - set(known)):
            asked[f"small_rnn {point} {steps}"] = "small_rnn", {"point": point, "steps": steps}
    for name, (case, options) in asked.items():
        path = scratch / f"{name}.toml"
        path.write_text(getattr(cases, case)(DATA, **options))
        yield name, [str(path)]


def programs(name, folder, scratch):
    if name == "cnf":
        reduce, horizon = narrownet.reduce_formula, []
        sources = [row["file"] for row in rows(folder)]
    else:
        reduce, horizon = narrownet.reduce_machine, ["--forever"]
        with open("known.csv", newline="") as file:
            known = [row for row in csv.DictReader(file) if row["halts"] == "no"]
        sources = [row["machine"] for row in known if "skelet" not in row["name"]]
        sources += Path("endless.txt").read_text().split()
    for number, source in enumerate(sources):
        made = scratch / str(number)
        reduce(source, output=made)
        yield source, [f"{made}/query.vnnlib", "--network", f"{made}/network.json", *horizon]


def call(clock, *words):
    """Return a command's result and its seconds."""
    output, now = io.StringIO(), getattr(time, clock)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()):
        started = now()
        narrownet_main([*map(str, words), "--json"])
        seconds = now() - started
    return json.loads(output.getvalue() or "{}"), seconds


def measured(name, args, missed):
    with tempfile.TemporaryDirectory() as folder:
        scratch, proved, unsat = Path(folder), [], 0
        for number, (label, words) in enumerate(questions(name, scratch)):
            if number % args.every or args.only not in label:
                continue
            asking = ["verify", *words, "--timeout", args.timeout]
            result, search = call(args.clock, *asking)
            if result.get("verdict") != "unsat":
                continue
            unsat, proof = unsat + 1, scratch / f"{number}.proof"
            result, writing = call(args.clock, *asking, "--proof", proof)
            if proof.exists():
                proved.append((label, search, writing, proof, words))
            else:
                missed.append((name, label, search, writing, "", result.get("reason", "fault")))
        listing = scratch / "checks.json"
        listing.write_text(json.dumps([[str(proof), *words] for *_, proof, words in proved]))
        done = run_command([sys.executable, SCRIPT, "--clock", args.clock, "--check", listing])
        checks = [json.loads(line) for line in done.output.splitlines()]
        size = sum(row[3].stat().st_size for row in proved) / 2**20
    for (label, search, writing, *_), (result, checking) in zip(proved, checks, strict=True):
        slow = writing > max(2 * search, search + NOISE_SECONDS) or checking > max(10 * search, 1)
        if slow or not result.get("valid"):
            cause = "slow" if result.get("valid") else f"REJECTED: {result.get('reason')}"
            missed.append((name, label, search, writing, checking, cause))
    valid = sum(bool(result.get("valid")) for result, _ in checks)
    totals = [sum(row[column] for row in proved) for column in (1, 2)]
    checking = sum(seconds for _, seconds in checks)
    return name, f"{valid} of {unsat}", *totals, checking, size, round(done.megabytes)


SCRIPT = Path(__file__).resolve()
SETS = [
    *SUITES,
    "pairs",
    "reported",
    "specs",
    "loops",
    "control",
    "arch",
    "ladder",
    "cnf",
    "machines",
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--every", type=int, default=1, help="take each nth question")
    parser.add_argument("--only", default="", help="take questions whose name has this text")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    parser.add_argument("--check", type=Path, help=argparse.SUPPRESS)
    args, missed = parser.parse_args(), []
    if args.check:
        for words in json.loads(args.check.read_text()):
            print(json.dumps(call(args.clock, "check", *words)), flush=True)
        return
    times = ["Search, s", "With proof, s", "Check, s"]
    header = ["Set", "Checked", *times, "Proofs, MB", "Checker, MB"]
    table(header, (measured(name, args, missed) for name in args.sets or SETS))
    table(["Set", "Question", *times, "Cause"], missed)


if __name__ == "__main__":
    main()
