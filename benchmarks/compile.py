"""Compiling and running large machines, the universal block, and reading large machine files.

Each figure is for a whole command in a fresh process, except those headed "in process", which are
processor seconds.
"""

import json
import random
import tempfile
import time
from pathlib import Path

from common import NARROWNET, run_command, table

import narrownet
from narrownet.machines.simulator import simulate

STATES = (100, 1_000, 10_000)
STEPS = 1_000
TAPES = {"bb2": "1111", "bb3": "11111", "bb4": "10111111111111", "bb2x3": "222222212"}
READ = "import narrownet, sys; print(len(narrownet.load_machine(sys.argv[1]).table))"


def random_rules(states):
    """(state, read, write, move, next state), with `_` and `1` as the symbols."""
    rng = random.Random(states)
    return [
        (state, read, rng.choice("_1"), rng.choice("LR"), rng.randrange(states))
        for state in range(states)
        for read in "_1"
    ]


def morphett(rules):
    return "".join(f"{q} {a} {b} {move.lower()} {p}\n" for q, a, b, move, p in rules)


def simulator(rules):
    lines = (f"{q},{a}\n{p},{b},{'<>'[move == 'R']}\n" for q, a, b, move, p in rules)
    return "init: 0\naccept: yes\n" + "".join(lines)


def turingmachine_io(rules):
    lines = (
        f"  {q}:\n" * (a == "_") + f"    {a}: {{write: {b}, {move}: {p}}}\n"
        for q, a, b, move, p in rules
    )
    return "blank: _\nstart state: 0\ntable:\n" + "".join(lines)


def jflap(rules):
    states = (f'<state id="{q}">{"<initial/>" * (q == 0)}</state>\n' for q, *_ in rules[::2])
    moves = (
        f"<transition><from>{q}</from><to>{p}</to><read>{a.strip('_')}</read>"
        f"<write>{b.strip('_')}</write><move>{move}</move></transition>\n"
        for q, a, b, move, p in rules
    )
    body = "".join((*states, *moves))
    return f"<structure><type>turing</type><automaton>\n{body}</automaton></structure>\n"


WRITERS = {
    "Morphett": morphett,
    "turingmachinesimulator.com": simulator,
    "turingmachine.io": turingmachine_io,
    "JFLAP": jflap,
}


def universal_rows():
    narrownet_run = [*NARROWNET, "run", "--universal", "--json"]
    for name, tape in TAPES.items():
        done = run_command([*narrownet_run, name])
        answer = json.loads(done.output)
        assert (answer["outcome"], answer["tape"]) == ("halt", tape)
        own = json.loads(run_command([*NARROWNET, "run", name, "--json"]).output)["steps"]
        yield name, own, f"{answer['steps']:,}", done.seconds, round(done.megabytes)


def reading_rows(folder):
    for name, write in WRITERS.items():
        cells = []
        for states in STATES[1:]:
            path = folder / "machine.txt"
            path.write_text(write(random_rules(states)))
            done = run_command([NARROWNET[0], "-c", READ, path])
            assert int(done.output) == 2 * states
            cells += [done.seconds, round(done.megabytes)]
        yield name, *cells


def compiling_rows(folder):
    commands = []
    for states in STATES:
        path = folder / f"{states}.txt"
        path.write_text(morphett(random_rules(states)))
        compiled = run_command([*NARROWNET, "compile", path, "-o", folder / "block.json", "--json"])
        ran = run_command([*NARROWNET, "run", path, "--steps", STEPS, "--json"])
        commands.append((states, path, compiled, ran))
    # Only now may this process grow: a child's peak memory is never below its parent's size.
    for states, path, compiled, ran in commands:
        machine = narrownet.load_machine(path)
        started = time.process_time()
        block = narrownet.compile_machine(machine)
        seconds = time.process_time() - started
        assert json.loads(compiled.output)["depth"] == block.depth == 8 * states + 23
        expected, _ = simulate(machine, machine.initial(), STEPS)
        answer = json.loads(ran.output)
        assert (answer["state"], answer["tape"]) == (expected.state, expected.tape("_1")[0])
        inside = seconds, round(1e6 * seconds / states)
        command = compiled.seconds, round(compiled.megabytes)
        yield f"{states:,}", f"{block.depth:,}", *inside, *command, ran.seconds


if __name__ == "__main__":
    table(["Machine on N_U", "Its steps", "Iterations", "Time (s)", "MB"], universal_rows())
    with tempfile.TemporaryDirectory() as scratch:
        sizes = [f"{states:,} states ({unit})" for states in STATES[1:] for unit in ("s", "MB")]
        table(["Reading", *sizes], reading_rows(Path(scratch)))
        inside = ["Compile, in process (s)", "Per state (µs)"]
        commands = ["`compile` to JSON (s)", "MB", f"`run` {STEPS:,} steps (s)"]
        table(["States", "Depth", *inside, *commands], compiling_rows(Path(scratch)))
