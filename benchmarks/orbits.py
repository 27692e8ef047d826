"""Exact runs from the weights, beside a compiled simulator of the machine and plain iteration.

Times in the process are processor seconds, the best of three, with compiled kernels already loaded.
"""

import csv
import json
import random
import time
from functools import cache, partial

import numpy as np
from common import DATA, NARROWNET, run_command, table
from gmpy2 import mpq

import narrownet
from narrownet.api.compile import prepare_run
from narrownet.model.budget import Budget
from narrownet.orbit.iterate import iterate

IRREGULAR_CELLS, IRREGULAR_STEPS = 100_000, 20_000_000
MARGIN = 50_000


def _simulate(writes, moves, targets, tape, head, limit):
    row, steps = np.uint64(0), 0
    while steps < limit and row < len(writes):
        rule = row + tape[head]
        tape[head] = writes[rule]
        head += moves[rule]
        row = targets[rule]
        steps += 1
    return steps


@cache
def _compiled():
    import numba

    return numba.njit(_simulate)


def direct(text, word="", limit=2**62):
    """Return the steps and the trimmed tape of a machine in bbchallenge text."""
    rows = text.split("_")
    symbols = len(rows[0]) // 3
    rules = [row[3 * i : 3 * i + 3] for row in rows for i in range(symbols)]
    rules = [f"{i % symbols}RZ" if rule == "---" else rule for i, rule in enumerate(rules)]
    writes = np.array([int(rule[0]) for rule in rules], np.uint8)
    moves = np.array([1 if rule[1] == "R" else -1 for rule in rules]).astype(np.uint64)
    targets = np.array([symbols * (ord(rule[2]) - ord("A")) for rule in rules], np.uint64)
    tape = np.pad(np.frombuffer(word.encode(), np.uint8) - ord("0"), MARGIN)
    steps = _compiled()(writes, moves, targets, tape, np.uint64(MARGIN), limit)
    return steps, (tape + ord("0")).tobytes().decode().strip("0")


def timed(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.process_time()
        result = work()
        times.append(time.process_time() - started)
    return result, min(times)


def side_by_side(text, word="", limit=None):
    expected, theirs = timed(partial(direct, text, word, limit or 2**62))
    result, ours = timed(partial(narrownet.run, text, input=word, steps=limit))
    assert (result.steps, result.tape) == expected
    return result, ours, theirs


def halting_rows():
    with open(DATA / "machines" / "known.csv") as file:
        rows = [r for r in csv.DictReader(file) if r["halts"] == "yes" and int(r["steps"]) < 10**8]
    short = []
    rows.sort(key=lambda row: -int(row["steps"]))
    # Before this process grows: a child's peak memory is never below its parent's size.
    commands = [run_command([*NARROWNET, "run", row["machine"], "--json"], 120) for row in rows]
    narrownet.run("bb5")
    for row, done in zip(rows, commands, strict=True):
        answer = json.loads(done.output)
        assert [answer["steps"], answer["nonblank"]] == [int(row["steps"]), int(row["nonblank"])]
        if answer["steps"] < 10**6:
            short.append(done)
            continue
        _, ours, theirs = side_by_side(row["machine"])
        steps = f"{answer['steps']:,}"
        yield row["name"], steps, done.seconds, round(done.megabytes), ours, theirs, ours / theirs
    slowest, largest = max(d.seconds for d in short), max(d.megabytes for d in short)
    yield f"the other {len(short)}, at most", "under 10^6", slowest, round(largest), "", "", ""


def scrambler(rng, symbols):
    """Return a machine that sweeps to and fro, rewriting each cell by a permutation per state."""
    marks = range(1, symbols)
    rows = []
    for move, turn, states, back in [("R", "L", "ABC", "D"), ("L", "R", "DEF", "A")]:
        for _ in states:
            written = rng.sample(marks, len(marks))
            rules = [f"{write}{move}{rng.choice(states)}" for write in written]
            rows.append(f"1{turn}{back}" + "".join(rules))
    return "_".join(rows)


def irregular_rows():
    rng = random.Random(1)
    for symbols in (3, 5, 9):
        word = "".join(map(str, rng.choices(range(1, symbols), k=IRREGULAR_CELLS)))
        yield irregular(f"6 states, {symbols} symbols", scrambler(rng, symbols), word)
    # Adds each cell to a running parity, until it has passed the input.
    word = "".join(rng.choices("01", k=IRREGULAR_STEPS // 10))
    yield irregular("2 states, 2 symbols, one pass", "0RA1RB_1RB0RA", word, len(word))


def irregular(name, text, word, steps=IRREGULAR_STEPS):
    _, ours, theirs = side_by_side(text, word, steps)
    return name, f"{len(word):,}", f"{steps:,}", f"{steps / ours:,.0f}", f"{steps / theirs:,.0f}"


def dense_block(rng, size, hidden, denominator):
    def layer(rows, columns, activation):
        reach = max(1, 2 * denominator // columns)
        weights = [
            [mpq(rng.randint(-reach, reach), denominator) for _ in range(columns + 1)]
            for _ in range(rows)
        ]
        return narrownet.Layer.dense([w[1:] for w in weights], [w[0] for w in weights], activation)

    return narrownet.Network([layer(hidden, size, "relu"), layer(size, hidden, "identity")])


def plainly(block, point, steps):
    for _ in range(steps):
        point = block(point)
    return point


def block_rows():
    rng = random.Random(2)
    champion = prepare_run("bb5", digits="paper")
    lean = [[int(j in (i, i + 1)) for j in range(4)] for i in range(4)]
    unlean = [[(-1) ** (j - i) * (j >= i) for j in range(4)] for i in range(4)]
    into, back = (narrownet.Layer.dense(m, [0] * 4, "identity") for m in (lean, unlean))
    leaning = narrownet.Network((back, *champion.block.layers, into))
    spiral = narrownet.Layer.dense([["3/5", "-4/5"], ["4/5", "3/5"]], [0, 0], "identity")
    cases = [
        ("BB(5) in a leaning basis", leaning, into(champion.start), 3000),
        ("rotation by (3/5, 4/5)", narrownet.Network([spiral]), (mpq(1), mpq(0)), 5000),
        ("random 3-8-3, tenths", dense_block(rng, 3, 8, 10), (mpq(1, 3),) * 3, 1000),
        ("random 32-64-32, dyadic", dense_block(rng, 32, 64, 256), (mpq(1, 3),) * 32, 200),
    ]
    for name, block, start, steps in cases:
        expected, theirs = timed(partial(plainly, block, start, steps), 1)
        orbit, ours = timed(partial(iterate, block, start, steps, Budget()))
        assert orbit.point == expected
        yield name, f"{steps:,}", ours, theirs


if __name__ == "__main__":
    header = ["Command (s)", "Command (MB)", "In process (s)", "Direct simulator (s)", "Ratio"]
    table(["Machine", "Steps", *header], halting_rows())
    rates = ["Steps a second", "Direct simulator"]
    table(["Machine on a random tape", "Cells", "Steps", *rates], irregular_rows())
    table(["Non-diagonal block", "Steps", "narrownet (s)", "Plain gmpy2 (s)"], block_rows())
