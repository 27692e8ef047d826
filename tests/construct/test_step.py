"""The block against a plain simulator, and its certificate at arbitrary points."""

import random

import pytest
from random_machines import random_machine, random_start

import narrownet
from narrownet.construct.encoding import Encoding
from narrownet.construct.reduction import decode_witness
from narrownet.machines.machine import Configuration
from narrownet.machines.simulator import simulate
from narrownet.model.numbers import Rational


def cases(count):
    for seed in range(count):
        rng = random.Random(seed)
        yield rng, random_machine(rng), rng.choice(["paper", "dyadic"])


@pytest.mark.parametrize("width", [3, 4])
def test_iterates_follow_the_machine_at_every_step(width):
    for rng, machine, digits in cases(100):
        block = narrownet.compile_machine(machine, width=width, digits=digits)
        assert block.width == block.inputs == block.outputs == width
        code, start = Encoding.of(block), random_start(rng, machine)
        point = code.encode(start)
        for steps in range(1, 16):
            point = block(point)
            expected, _ = simulate(machine.completed(), start, steps)
            assert point == code.encode(expected)
            assert code.decode(point) == expected


def distance(value, cells):
    return min(max(cell - value, value - cell - 1, 0) for cell in cells)


def test_the_flag_formula_holds_and_the_cube_maps_into_itself():
    for rng, machine, digits in cases(60):
        block = narrownet.compile_machine(machine, digits=digits)
        narrow = narrownet.compile_machine(machine, digits=digits, width=3)
        code = Encoding.of(block)
        for _ in range(15):
            grid = rng.choice([1, 16, 4 * code.base * code.scale, 1009])
            x = [Rational(rng.randint(0, grid), grid) for _ in range(4)]
            x[3] *= rng.choice([0, 0, 1])
            left = distance(code.base * x[0], code.valid_digits)
            right = distance(code.base * code.scale * x[1], [cell for cell, _, _ in code.cells])
            image = block(x)
            assert image[2:] == (0, min(1, max(x[3], left, right)))
            assert all(0 <= y <= 1 for y in image + narrow(x[:3]))


def test_margin_a_low_flag_means_a_true_run():
    """Perturbed starts visit the states of the run on the tape that the nearest digits spell."""
    invalid_steps = 0
    for rng, machine, digits in cases(250):
        block = narrownet.compile_machine(machine, digits=digits)
        code, start = Encoding.of(block), random_start(rng, machine)
        left, right = (
            code.half(half or "_", Rational(rng.choice([-2, -1, 0, 1, 8, 9, 10]), 8))
            for half in (start.left, start.right[:2])
        )
        point = (min(left, 1), min((code.prefix["A"] + right) / code.scale, 1), 0, 0)
        if code.state_at(point[1]) != "A":
            continue
        read = decode_witness(block, point)
        halves = (
            read.get(k, "") + 20 * read.get(f"{k} then repeats", "") for k in ("left", "tape")
        )
        true_start = Configuration("A", *map(tuple, halves))
        for steps in range(1, 12):
            point = block(point)
            if point[3] > Rational(1, 4):
                break
            state = simulate(machine.completed(), true_start, steps)[0].state
            assert -1 <= 4 * (point[1] * code.scale - code.prefix[state]) <= 5
            invalid_steps += point[3] > 0
    assert invalid_steps > 100


@pytest.mark.parametrize(("name", "states"), [("bb2", 3), ("bb4", 5), ("bb5", 6)])
def test_depth_is_linear_in_the_states(name, states):
    assert narrownet.compile_machine(name).depth == 8 * states + 23
    assert narrownet.compile_machine(name, width=3).depth == 4 * states + 19


def test_the_command_writes_the_block_and_its_start(cli):
    made = cli("compile", "counter", "--input", "000", "-o", "c.onnx", "--json").json
    assert made["width"] == 4
    assert narrownet.load_network("c.onnx") == narrownet.compile_machine("counter")
    ran = cli("run", "c.onnx", "--point", ",".join(made["start"]), "--steps", 8, "--json").json
    assert (ran["outcome"], ran["tape"]) == ("accept", "0")
    assert (
        cli("compile", "bb2x3", "--binary", "--width", 3, "-o", "b.json", "--json").json["width"]
        == 3
    )
    assert Encoding.of(narrownet.load_network("b.json")).symbols == ("0", "1")
    assert "state B reading 0" in cli("compile", "1RB1LB_1XA1RZ", "-o", "x.json").error
