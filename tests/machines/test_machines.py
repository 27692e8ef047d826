import pickle
import random

import pytest
from random_machines import random_machine, random_start

from narrownet.construct.launch import translate
from narrownet.machines.machine import Configuration, Machine
from narrownet.machines.simulator import simulate


def test_the_constructor_takes_numbers_and_long_symbols():
    machine = Machine({(0, 0): ("one", "r", 1), (1, None): (None, "L", "end")}, 0, 0)
    end, steps = simulate(machine, machine.initial("0 one"), 9)
    assert (end.state, steps, end.tape(machine.symbols)) == ("end", 2, ("one one", 2))
    assert pickle.loads(pickle.dumps(machine)) == machine


@pytest.mark.parametrize("rules", [{"A0": "1UB"}, {("A", "0"): ("1", "R")}, {"A0": ("", "R", "A")}])
def test_the_constructor_refuses_bad_rules(rules):
    with pytest.raises(ValueError, match=r"use L|no rule|empty"):
        Machine(rules, "A", "0")


def test_input_words():
    machine = Machine({}, "q", "B", head_mark="*")
    assert machine.initial("ab *_c") == Configuration("q", ("B", "b", "a"), ("B", "c"))
    assert Machine({}, "q", "B", symbols="_").initial("_ ").right == ("_", "B")
    with pytest.raises(ValueError, match="symbols are"):
        Machine({}, "q", "0", closed=True).initial("2")


@pytest.mark.parametrize(("universal", "seeds", "stride"), [(False, 150, 1), (True, 40, 97)])
def test_translations_pass_through_the_source_configurations(universal, seeds, stride):
    """Decoded at any moment, the two-symbol machine and U show the source's run, in order."""
    ended = progressed = 0
    for seed in range(seeds):
        rng = random.Random(seed)
        source = random_machine(rng, rng.choice([2, 2, 3] if universal else [1, 2, 3, 4, 5, 9]))
        start = random_start(rng, source)
        run = [simulate(source.completed(), start, steps)[0] for steps in range(62)]
        made = translate(source, start, binary=True, universal=universal)
        assert made.machine.symbols == ("0", "1")
        now, at = made.start, 0
        for k in range(15 if universal else 60):
            now, taken = simulate(made.machine, now, stride * (k + 1) if universal else 1)
            shown = now
            for code in reversed(made.codes):
                shown = code.decode(shown)
            at = run.index(shown, at)
            if not taken:
                assert shown == run[-1]
                ended += 1
                break
        progressed += at > 2
    assert min(ended, progressed) >= seeds // 10
