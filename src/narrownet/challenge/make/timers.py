"""Draws small binary machines that can halt in a given number of steps, and in no fewer."""

from random import Random
from typing import TypeAlias

# Entry 2·state + symbol read is (symbol written, head move, next state). State 0 starts, and the
# state after the last one halts.
Table: TypeAlias = list[tuple[int, int, int]]

# Every run stays on these cells, so that float32 holds its tape exactly. Those left of the start
# are blank and the others are free.
LEFT_CELLS, FREE_CELLS = 3, 4
_PATIENCE = 2000


def draw_timer(random: Random, states: int, steps: int) -> Table:
    """Return a machine whose quickest halt, over all contents of the free cells, is at `steps`.

    It climbs from a random table, changing one rule at a time.
    """

    def rule() -> tuple[int, int, int]:
        return random.randrange(2), random.choice((-1, 1)), random.randrange(states + 1)

    while True:
        table, best = [rule() for _ in range(2 * states)], 0
        for _ in range(_PATIENCE):
            changed = list(table)
            changed[random.randrange(len(table))] = rule()
            if (time := _quickest_halt(changed, steps)) >= best:
                table, best = changed, time
            if best == steps:
                return table


def _quickest_halt(table: Table, steps: int) -> int:
    """Return when the first run halts, or 0 if none does in time or one leaves the cells."""
    halt = len(table) // 2
    # (state, head, the tape as bits, the first cell not yet chosen)
    runs = {(0, LEFT_CELLS, 0, LEFT_CELLS)}
    for time in range(1, steps + 1):
        before, runs = runs, set()
        for state, head, tape, fresh in before:
            for read in (0, 1) if head == fresh else (tape >> head & 1,):
                write, move, following = table[2 * state + read]
                if not 0 <= head + move < LEFT_CELLS + FREE_CELLS:
                    return 0
                written = tape & ~(1 << head) | write << head
                runs.add((following, head + move, written, max(fresh, head + 1)))
        if any(run[0] == halt for run in runs):
            return time
        if runs == before:
            break
    return 0
