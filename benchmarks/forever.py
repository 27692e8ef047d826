"""Questions without a bound on the steps, asked through the machines' networks.

The machines that never halt, or may not; sixty bouncers and counters; questions about all inputs;
and `run` on a machine of 1,000 states. Times are of whole commands. `--halting` adds the machines
that halt, and `--proofs` writes and checks a proof where there is one.
"""

import argparse
import csv
import json
import random
import tempfile
from pathlib import Path

from common import DATA, NARROWNET, run_command, table

import narrownet

# In the format of turingmachinesimulator.com.
SCANNER = "a,0 a,0,> a,1 b,1,> b,0 a,0,> b,1 b,1,>"
PARITY = "a,0 a,0,> a,1 b,1,> b,0 b,0,> b,1 a,1,> a,_ yes,_,-"


def command(*words):
    done = run_command([*NARROWNET, *words, "--json"])
    return json.loads(done.output), done


def asked(machine, timeout, proofs=False, **options):
    """Return the verdict, seconds and megabytes; with `proofs`, those of proving and checking."""
    with tempfile.TemporaryDirectory() as folder:
        narrownet.reduce_machine(machine, output=folder, **options)
        question = Path(folder, "query.vnnlib"), "--network", Path(folder, "network.json")
        question += ("--forever",)
        result, done = command("verify", *question, "--timeout", timeout)
        row, proof = [result["verdict"], done.seconds, round(done.megabytes)], Path(folder, "proof")
        if proofs and result["verdict"] == "unsat":
            proving = command("verify", *question, "--timeout", timeout, "--proof", proof)[1]
            if proof.exists():
                checked, checking = command("check", proof, *question)
                assert checked["valid"]
                return [*row, proving.seconds, checking.seconds]
    return row + ["", ""] * proofs


def known(row, args):
    result = asked(row["machine"], args.timeout, args.proofs)
    assert result[0] != {"yes": "unsat", "no": "sat"}.get(row["halts"]), row["name"]
    return row["name"], row["halts"], *result


def endless(timeout):
    machines = (DATA / "machines" / "endless.txt").read_text().split()
    verdicts, seconds, megabytes = zip(*(asked(m, timeout) for m in machines), strict=True)
    assert "sat" not in verdicts
    return (
        f"{verdicts.count('unsat')} of {len(machines)}",
        sum(seconds),
        max(seconds),
        max(megabytes),
    )


def all_inputs(name, rules, timeout, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "machine.txt")
        path.write_text("\n".join(["init: a", "accept: yes", *rules.split()]))
        return name, *asked(path, timeout, **options)


def many_states(states):
    """Each step enters a new state, so no piece of the block is met twice."""
    rng = random.Random(0)
    rules = [
        f"{q} {read} {rng.choice('_1')} {rng.choice('lr')} {(q + 1) % states}"
        for q in range(states)
        for read in "_1"
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "machine.txt")
        path.write_text("\n".join(rules))
        result, done = command("run", path, "--steps", states)
    return states, result["steps"], done.seconds, round(done.megabytes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=10)
    parser.add_argument("--halting", action="store_true")
    parser.add_argument("--proofs", action="store_true")
    args = parser.parse_args()
    with open(DATA / "machines" / "known.csv") as file:
        rows = [row for row in csv.DictReader(file) if args.halting or row["halts"] != "yes"]
    measures = ["For ever", "s", "MB"]
    header = ["Machine", "Halts", *measures, *["With proof, s", "`check`, s"] * args.proofs]
    table(header, (known(row, args) for row in rows))
    table(["endless.txt, `unsat`", "All, s", "Slowest, s", "MB"], [endless(args.timeout)])
    scanner = all_inputs("the scanner accepts", SCANNER, args.timeout, free=True)
    odd = all_inputs("parity accepts an odd word", PARITY, args.timeout, pattern="0*1(0*10*1)*0*")
    table(["On some input", *measures], [scanner, odd])
    table(["States", "Steps", "`run`, s", "MB"], [many_states(1000)])


if __name__ == "__main__":
    main()
