"""`narrownet demo`."""

from argparse import ArgumentParser, Namespace

import narrownet
from narrownet.cli import options
from narrownet.cli.terminal import public_fields, say, say_json, say_table

EXAMPLE = "narrownet demo"


def configure(parser: ArgumentParser) -> None:
    options.add_json(parser)


def _word(checked: "narrownet.Check") -> str:
    return f"the checker says of its proof: {'valid' if checked.valid else checked.reason}"


def execute(args: Namespace) -> None:
    from narrownet.model.numbers import as_text

    tour = narrownet.demo()
    block, run, halts, sooner = tour.block, tour.run, tour.halts, tour.sooner
    if args.json:
        sizes = {"machine": tour.machine, "width": block.width, "depth": block.depth}
        ran = {"steps": run.steps, "tape": run.tape, "nonblank": run.nonblank}
        verdicts = {"halts": public_fields(halts), "sooner": public_fields(sooner)}
        verdicts |= {"pendulum": public_fields(tour.pendulum)} if tour.pendulum else {}
        proofs = {"proof_valid": tour.checked.valid}
        proofs["pendulum_proof_valid"] = bool(tour.pendulum_checked)
        say_json(sizes | ran | verdicts | proofs)
        return
    say(f"1. Compile {tour.machine}, a busy beaver champion, to a ReLU block N")
    say(f"   width {block.width}, depth {block.depth}; the first layer's weights and biases:")
    rows = [["  ", *map(as_text, (*row.dense(4), row.constant))] for row in block.layers[0].rows]
    say_table(["  ", "x1", "x2", "x3", "x4", "bias"], rows)
    say()
    say("2. Run x <- N(x) exactly, from the weights alone")
    say(f"   {run.outcome} after {run.steps} steps at x = ({', '.join(map(as_text, run.point))})")
    say(f"   which decodes to the tape {run.tape}, with {run.nonblank} ones")
    say()
    say(f"3. Verify a box of starts: every tape that begins with {tour.word}. Can one halt?")
    witness = ", ".join(map(as_text, halts.witness or ()))
    say(f"   at step {halts.step}: {halts.verdict}, from x = ({witness})")
    for label, value in halts.decoded.items():
        say(f"     {label}: {value}")
    say(f"   {sooner.horizon}: {sooner.verdict}; {_word(tour.checked)}")
    say()
    if (pendulum := tour.pendulum) and tour.pendulum_checked is not None:
        say("4. Verify the true flow of an inverted pendulum under a sampled tanh controller")
        say("   From within 0.3 of upright, can it pass 0.35, or fail to come within 0.05 in 5 s?")
        say(f"   {pendulum.horizon}: {pendulum.verdict}; {_word(tour.pendulum_checked)}")
        say()
    say("Next: `narrownet run bb5`, or `narrownet --help`.")
