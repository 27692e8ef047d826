"""The compiled step of deep blocks gives the exact image, or does not move."""

import random

from problems import random_network

import narrownet
from narrownet.machines.simulator import simulate
from narrownet.model.activation import RELU
from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import Rational
from narrownet.orbit.symbolic import Symbolic
from narrownet.orbit.walk import Walk


def test_steps_are_exact_or_not_taken():
    rng, moved = random.Random(1), 0
    for _ in range(600):
        size = rng.randint(1, 3)
        parts = [random_network(rng, size, size, (RELU,)) for _ in range(rng.randint(1, 2))]
        network = Network(tuple(layer for part in parts for layer in part.layers))
        # On the kinks, and nearer to them than floats can tell.
        nudges = [0, 0, Rational(1, 3), Rational(1, 2**80), -Rational(1, 2**80), Rational(1, 2**53)]
        point = tuple(Rational(rng.randint(-4, 4), 2) + rng.choice(nudges) for _ in range(size))
        walk = Walk((point,), 3, False)
        Symbolic(network, ())(walk, Budget(), Budget())
        for _ in range(walk.done):
            point = network(point)
        assert walk.points == (point,)
        moved += walk.done > 0
    assert 100 < moved < 600


def test_a_machine_with_many_states_runs_as_the_simulator_does():
    rng = random.Random(2)
    rules = {
        (q, read): (rng.choice("01"), rng.choice("LR"), q + 1) for q in range(300) for read in "01"
    }
    machine = narrownet.Machine(rules, "0", "0")
    end, steps = simulate(machine, machine.initial(), 1000)
    for digits in ("paper", "dyadic"):
        run = narrownet.run(machine, digits=digits)
        assert (run.steps, run.state, run.tape) == (steps, end.state, end.tape(machine.symbols)[0])
