"""Audits verifiers on a challenge suite, and prints tables of what they got right.

    python benchmarks/audit.py --tool narrownet --tool Marabou \\
        --tool 'NAME=COMMAND {onnx} {vnnlib} {timeout} {result}' --results FOLDER

Limits and times are CPU seconds. A tool's start-up is its time on a network of one neuron, and is
added to its limit. With no options, narrownet alone is audited on the default suite.
"""

import argparse
import math
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import NARROWNET, table

import narrownet
from narrownet.challenge.audit.journal import Journal
from narrownet.challenge.audit.outcome import GRADES, Audit
from narrownet.challenge.audit.process import Limits
from narrownet.challenge.audit.run import run_audit
from narrownet.challenge.audit.tool import Tool
from narrownet.challenge.suite import TRACKS, Instance, read_suite

MEGABYTES = 4096
# Marabou's own command prints six decimals, too few for a witness. Its reader recurses per node.
MARABOU = """
import sys
from maraboupy import Marabou
sys.setrecursionlimit(100_000)
network = Marabou.read_onnx(sys.argv[1])
options = Marabou.createOptions(verbosity=0)
verdict, values, _ = network.solve(propertyFilename=sys.argv[2], verbose=False, options=options)
inputs = network.inputVars[0].ravel() if verdict == "sat" else ()
with open(sys.argv[3], "w") as result:
    print(verdict, *(f"(X_{i} {values[x]!r})" for i, x in enumerate(inputs)), file=result)
"""
KNOWN = {
    "narrownet": [*NARROWNET, "verify", "{vnnlib}", "--network", "{onnx}", "--jobs", "1"],
    "Marabou": [sys.executable, "-c", MARABOU, "{onnx}", "{vnnlib}", "{result}"],
}


def one_neuron(folder):
    layers = [narrownet.Layer.dense([[1]], [0]), narrownet.Layer.dense([[1]], [0], "identity")]
    narrownet.save_network(narrownet.Network(layers), folder / "one.onnx")
    narrownet.save_query(narrownet.Query.boxes([(-1, 1)], [(2, None)]), folder / "one.vnnlib")
    return Instance(folder, "one.onnx", "one.vnnlib", "unsat")


def climb(tool, instances, trivial, results, args):
    """Return the start-up and the audit. Each family and answer is run by rising size."""
    journal = Journal(results, tool)

    def run(instance, seconds):
        runs = [(instance, Limits(seconds, MEGABYTES, cpu=True))]
        return run_audit(tool, runs, journal, narrownet.Monitor()).outcomes[0]

    # The first run fills the tool's caches.
    start_up = min(run(trivial, seconds).seconds for seconds in (120, 60))
    outcomes, stalls = [], Counter()
    for instance in sorted(instances, key=lambda i: (i.family, int(i.size))):
        ladder = instance.family, instance.verdict
        if stalls[ladder] < args.patience:
            outcomes.append(run(instance, args.seconds + math.ceil(start_up)))
            stalls[ladder] = stalls[ladder] + 1 if outcomes[-1].grade == "time-out" else 0
    return start_up, Audit(str(tool), tuple(outcomes))


def totals(audits, instances, track):
    count = sum(instance.track == track for instance in instances)
    for name, (_, audit) in audits.items():
        part = audit.tracks.get(track, Audit(name, ()))
        yield name, *part.counts.values(), count - len(part.outcomes)


def times(audits):
    for name, (start_up, audit) in audits.items():
        right = sorted(outcome.seconds for outcome in audit.outcomes if outcome.grade == "right")
        yield name, start_up, *((right[len(right) // 2], right[-1]) if right else ("", ""))


def stop(audit, family, verdict):
    """Name the first size that is not answered rightly, and the larger ones that are."""
    ladder = [
        o for o in audit.outcomes if (o.instance.family, o.instance.verdict) == (family, verdict)
    ]
    for at, outcome in enumerate(ladder):
        if outcome.grade != "right":
            grade = f"**{outcome.grade}**" if outcome.wrong else outcome.grade
            later = ", ".join(o.instance.size for o in ladder[at:] if o.grade == "right")
            return f"{outcome.instance.size}: {grade}" + (f" (right at {later})" if later else "")
    return "all right" if ladder else "not run"


def stops(audits, instances):
    for family in sorted({instance.family for instance in instances}):
        sizes = sorted({int(i.size) for i in instances if i.family == family})
        for verdict in ("sat", "unsat"):
            cells = (stop(audit, family, verdict) for _, audit in audits.values())
            yield family, " ".join(map(str, sizes)), verdict, *cells


def wrong_answers(audits):
    for name, (_, audit) in audits.items():
        for grade, family in sorted(
            {(o.grade, o.instance.family) for o in audit.outcomes if o.wrong}
        ):
            found = [o.instance for o in audit.families[family].outcomes if o.grade == grade]
            yield name, grade, family, ", ".join(f"{i.size} ({Path(i.onnx).stem})" for i in found)


def main(scratch):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--tool", action="append", help="narrownet, Marabou or NAME=COMMAND; repeatable")
    add("--suite", type=Path, help="a folder from `challenge make`; default: that of seed 0")
    add("--family", action="append", help="only this family; repeatable")
    add("--seconds", type=int, default=10, help="the limit, beside start-up (default 10)")
    add("--patience", type=int, default=2, help="time-outs in a row that end a family (default 2)")
    add("--results", type=Path, default=scratch, help="a folder to keep runs in, and resume from")
    args = parser.parse_args()
    instances = read_suite(args.suite or narrownet.make_challenge(scratch / "suite").folder)
    instances = [i for i in instances if not args.family or i.family in args.family]
    audits = {}
    for name, _, command in (text.partition("=") for text in args.tool or ["narrownet"]):
        tool, results = Tool.template(command or KNOWN[name]), args.results / f"{name}.jsonl"
        audits[name] = climb(tool, instances, one_neuron(scratch), results, args)
    for track in TRACKS:
        table([f"{track} track", *GRADES, "not run"], totals(audits, instances, track))
    table(["Tool", "Start-up (s)", "Median right answer (s)", "Slowest (s)"], times(audits))
    table(["Family", "Sizes", "Answer", *audits], stops(audits, instances))
    table(["Tool", "Fault", "Family", "Size (instance)"], wrong_answers(audits))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
