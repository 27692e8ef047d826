"""The space-time diagram's rows, against a tape that is kept in a dictionary."""

import random
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.colors import to_rgb

import narrownet
from narrownet import Encoding, Machine
from narrownet.model.budget import Budget
from narrownet.model.numbers import nearest_float
from narrownet.report.replay import SAMPLES, spaced
from narrownet.report.run import block
from narrownet.report.run.tape import Replay, colour, image


def history(machine, steps):
    """Yield the step, state, head and tape at each of some steps."""
    state, head, tape, wanted = machine.start, 0, {}, set(steps)
    for step in range(max(steps) + 1):
        if step in wanted:
            yield step, state, head, tape
        if rule := machine.table.get((state, tape.get(head, machine.blank))):
            tape[head], state = rule.write, rule.state
            head += {"L": -1, "S": 0, "R": 1}[rule.move]


def replayed(machine, last, network=None, **options):
    network = network or narrownet.compile_machine(machine, **options)
    code = Encoding.of(network)
    return code, spaced(Replay(network, code, code.encode(machine.initial())).rows, last, Budget())


def assert_follows(machine, code, rows):
    low, high = (f(end for row in rows.values() for end in row.span) for f in (min, max))
    pixels, start, end = image(list(rows.values()), low, high)
    palette = {symbol: to_rgb(colour(i)) for i, symbol in enumerate(code.symbols)}
    for line, (step, state, head, tape) in zip(pixels, history(machine, rows), strict=True):
        assert (rows[step].state, rows[step].head) == (state, head)
        cells = np.array([palette[tape.get(i, machine.blank)] for i in range(start, end)])
        assert np.allclose(line, cells.reshape(len(line), -1, 3).mean(axis=1))


@pytest.mark.parametrize("seed", range(12))
def test_rows_are_the_machines_tape_with_the_head_in_its_place(seed):
    choose = random.Random(seed).choice
    states, symbols = "ABC", "01234"[: choose((2, 3, 5))]
    rules = {
        (q, a): (choose(symbols), choose("LLRRS"), choose(states)) for q in states for a in symbols
    }
    machine = Machine(rules, "A", "0")
    options = {"width": choose((3, 4)), "digits": choose(("paper", "dyadic"))}
    code, rows = replayed(machine, 90, **options)
    assert list(rows) == list(range(91))
    assert_follows(machine, code, rows)


@pytest.mark.parametrize("text", ["0LB0LB_0LA0LA", "0RB0RB_0RA0RA", "1LB1LB_0LA0LA"])
def test_a_head_that_crosses_blanks_is_followed_though_the_point_stands_still(text):
    machine = narrownet.load_machine(text)
    code, rows = replayed(machine, 1500)
    assert (len(rows), abs(rows[1500].head)) == (SAMPLES + 1, 1500)
    assert_follows(machine, code, rows)


def test_rows_come_from_the_weights_and_not_from_the_notes():
    first, second = map(narrownet.load_machine, ("1RB1LB_1LA1RZ", "1LB1RB_1RA1LZ"))
    swapped = replace(
        narrownet.compile_machine(first), layers=narrownet.compile_machine(second).layers
    )
    assert_follows(second, *replayed(first, 6, swapped))


def test_the_drawn_orbit_is_that_of_the_true_start():
    machine = narrownet.load_machine("bb4")
    network = narrownet.compile_machine(machine)
    code, rows = replayed(machine, 107)
    point = code.encode(machine.initial())
    for row in rows.values():
        right = point[1] * code.scale - code.prefix[row.state]
        assert row.halves == (nearest_float(point[0]), nearest_float(right))
        point = network(point)


def test_a_run_too_wide_to_draw_is_drawn_up_to_an_earlier_step():
    _, rows = replayed(narrownet.load_machine("0RB0RB_0RA0RA"), 10**8)
    assert len(rows) > SAMPLES // 4 and 10**4 < max(rows) < 10**6
    assert all(row.head == step for step, row in rows.items())


@pytest.mark.parametrize("width", [3, 4])
@pytest.mark.parametrize("text", ["bb4", "1RB2LB1RZ_2LA2RB1LB", "1RB2LA1RA1RA_1LB1LA3RB1RZ"])
def test_the_phases_of_a_compiled_block_are_named(text, width):
    network = narrownet.compile_machine(text, width=width)
    code = Encoding.of(network)
    start = code.encode(narrownet.load_machine(text).initial())
    assert block.layers(network, code, start, 0, Budget()).title.startswith("The registers")
    assert block.layers(network.unroll(2), code, start, 0, Budget()).title.startswith("The neurons")
