"""Seeded random machines and tapes."""

from narrownet.machines.machine import Configuration, Machine


def random_machine(rng, symbols=None):
    """Up to 4 running states and 5 symbols, with stay moves, missing rules and two ways to end."""
    alphabet = "_abcdefgh"[: symbols or rng.choice([1, 2, 2, 2, 3, 4, 5])]
    states = "ABCD"[: rng.randint(1, 4)]
    rules = {
        (state, read): (rng.choice(alphabet), rng.choice("LLRRS"), rng.choice(states * 5 + "YN"))
        for state in states
        for read in alphabet
        if rng.random() < 0.93
    }
    accept = rng.choice([None, ["Y"], ["Y", states[-1]]])
    return Machine(rules, "A", "_", accept=accept, symbols=alphabet)


def random_start(rng, machine):
    left, right = (tuple(rng.choices(machine.symbols, k=rng.randint(0, 5))) for _ in "lr")
    return Configuration(machine.start, left, right)
