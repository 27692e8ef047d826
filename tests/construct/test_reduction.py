"""Theorem 7 and Corollary 8, against a search of the machine's own runs."""

import random
import shlex

import pytest
from random_machines import random_machine

import narrownet
from narrownet.machines.simulator import quickest_input, simulate


def answer(reduction):
    return narrownet.verify(reduction.query, reduction.network, **reduction.options)


@pytest.mark.parametrize("unroll", [False, True])
def test_some_input_within_a_few_steps(unroll):
    verdicts = []
    for seed in range(12 if unroll else 40):
        rng = random.Random(seed)
        machine = random_machine(rng, rng.choice([2, 3]))
        word, steps = rng.choice(["", "a", "_a"]), rng.randint(1, 4)
        reduction = narrownet.reduce_machine(
            machine, input=word, free=True, within=steps, unroll=unroll
        )
        result = answer(reduction)
        expected = quickest_input(machine, machine.initial(word), steps)
        assert result.verdict == ("sat" if expected else "unsat"), seed
        verdicts.append(result.verdict)
        if expected:
            tape = reduction.decode(result.witness)["tape"]
            assert tape.ljust(2, "_").startswith(word)
            end, _ = simulate(machine, machine.initial(tape), steps)
            assert machine.status(end) == ("halt" if machine.accept is None else "accept")
    assert set(verdicts) == {"sat", "unsat"}


def test_the_bound_counts_machine_steps_however_the_run_ends():
    rules = {("q", "a"): ("a", "R", "q"), ("q", "b"): ("b", "R", "end")}
    machine = narrownet.Machine(rules, "q", "_")
    for word in ("aa", "ab"):
        reductions = [narrownet.reduce_machine(machine, input=word, within=t) for t in (1, 2)]
        assert [answer(reduction).verdict for reduction in reductions] == ["unsat", "sat"]


def test_an_astronomical_bound():
    result = answer(narrownet.reduce_machine("counter", input="0" * 8, within="2^64"))
    assert (result.verdict, result.step) == ("sat", 256)
    assert answer(narrownet.reduce_machine("counter", input="0" * 8, within=255)).verdict == "unsat"
    assert answer(narrownet.reduce_machine("runaway", within="2^64")).verdict == "unsat"


def test_halting_without_a_bound():
    assert answer(narrownet.reduce_machine("bb3")).step == 21
    assert answer(narrownet.reduce_machine("runaway")).verdict == "unsat"
    assert answer(narrownet.reduce_machine("0RA0RA")).verdict == "unsat"


@pytest.mark.parametrize("folder", ["out", "my dir's", "a=b", "-x"])
def test_the_printed_command_answers_and_shows_the_tape(cli, folder):
    command = cli(
        "reduce", "runaway", "--input", "_", "--free", "--within", 2, f"--output={folder}"
    )
    program, *words = shlex.split(command.out.splitlines()[-1])
    assert program == "narrownet"
    shown = cli(*words)
    assert shown.out.startswith("sat\n")
    assert "_1" in shown.out + shown.err


def test_the_files_agree_and_suit_other_tools(tmp_path):
    reduction = narrownet.reduce_machine("bb2x3", input="12", free=True, output=tmp_path)
    for name in ("network.json", "network.onnx"):
        network = narrownet.load_network(tmp_path / name)
        assert (network, network.notes) == (reduction.network, reduction.network.notes)
    text = (tmp_path / "query.vnnlib").read_text()
    assert not any(mark in text for mark in ("(< ", "(> ", "(/ ", "(* ", "(or"))
