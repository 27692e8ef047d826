"""Chooses the pictures of a run, and shares the time among them."""

import contextlib
from collections.abc import Sequence
from itertools import pairwise

from narrownet.construct.encoding import Encoding
from narrownet.construct.smooth.record import nearest_encoding, run_width
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.orbit.enclosed import enclosed_orbit
from narrownet.orbit.iterate import iterate
from narrownet.report.page import Picture
from narrownet.report.replay import SAMPLES, path, spaced
from narrownet.report.run import block, series
from narrownet.report.run.spacetime import cantor, length, spacetime
from narrownet.report.run.tape import Reader, Replay, Row
from narrownet.report.text import counted, whole

# A run too long to show step by step also gets a close-up of so many steps, and cells each way.
FIRST_STEPS = 120


def run_pictures(
    network: Network, start: Point, steps: int, names: Sequence[str], budget: Budget
) -> tuple[list[Picture], list[str]]:
    """Return the pictures of `steps` iterations from `start`, and notes on what they leave out."""
    code, notes = _encoding(network), []
    pictures: list[Picture] = []
    rows: dict[int, Row] = {}
    most = budget.slice(budget.left * 0.8)
    shown = steps
    if code and network.exact and not code.fault(start) and Reader(code).row(start):
        pictures, rows = _tape_pictures(network, code, start, steps, most)
        shown = max(rows)
    elif network.inputs == network.outputs:
        if code and not network.exact:
            pictures = _smooth_tape(network, code, start, steps, most.slice(most.left / 2))
        more, shown = _orbit_pictures(network, start, steps, names, most)
        pictures += more
        if len(names) > series.MAX_SERIES:
            notes.append(f"The first {series.MAX_SERIES} of {len(names)} coordinates are drawn.")
    if shown < steps:
        notes.append(
            f"The pictures end at step {whole(shown)} of {whole(steps)}: replaying more would take "
            "too much time or tape."
        )
    try:
        if code and network.exact and code.width == 4:
            state = code.state_at(start[1]) or code.states[0]
            pictures.append(block.flag(network, code, state, budget))
        if (
            network.exact
            and max(network.width, network.inputs, network.outputs) <= block.MAX_DRAWN_WIDTH
            and network.depth
        ):
            step = _telling_step(rows)
            point = iterate(network, start, step, budget).point if step else start
            pictures.append(block.layers(network, code, point, step, budget))
    except OutOfTime:
        notes.append("There was no time to draw the block itself.")
    if code and code.width == 3:
        notes.append("A block of width 3 has no flag.")
    return pictures, notes


def _encoding(network: Network) -> Encoding | None:
    with contextlib.suppress(InputError):
        if network.inputs == network.outputs:
            return Encoding.of(network)
    return None


def _tape_pictures(
    network: Network, code: Encoding, start: Point, steps: int, budget: Budget
) -> tuple[list[Picture], dict[int, Row]]:
    replay = Replay(network, code, start)
    if steps <= SAMPLES:
        rows = spaced(replay.rows, steps, budget)
        return [spacetime("Space-time diagram", rows, code), cantor(rows, code)], rows
    early = replay.rows(range(FIRST_STEPS + 1), budget.slice(budget.left / 2), FIRST_STEPS)
    first = {step: row for step, row in early if row}
    rows = spaced(replay.rows, steps, budget)
    title = "Space-time diagram: " + ("the whole run" if max(rows) == steps else "further on")
    near = f"Only cells within {FIRST_STEPS} of the start are drawn."
    near *= max(map(abs, rows[0].span)) > FIRST_STEPS
    both = dict(sorted((rows | first).items()))
    return [
        spacetime(
            f"Space-time diagram: the first {counted(max(first), 'step')}", first, code, near
        ),
        spacetime(title, rows, code),
        cantor(both, code),
        length(rows),
    ], both


def _smooth_tape(
    network: Network, code: Encoding, start: Point, steps: int, budget: Budget
) -> list[Picture]:
    """A smooth block is right only to so many digits, which leaves no room to mark a place."""
    reader, rows = Reader(code), {}
    boxes = enclosed_orbit(network, start, budget, run_width(network))
    box = tuple((x, x) for x in start)
    for step in range(min(steps, SAMPLES) + 1):
        box = next(boxes, ()) if step else box
        nearest = box and nearest_encoding(network, box)
        if not (row := reader.row(nearest) if nearest else None):
            break
        rows[step] = row
    remark = "The point is read as the nearest encoding, and cells are counted from the head."
    return [spacetime("Space-time diagram", rows, code, remark), cantor(rows, code)] if rows else []


def _orbit_pictures(
    network: Network, start: Point, steps: int, names: Sequence[str], budget: Budget
) -> tuple[list[Picture], int]:
    pictures = []
    if steps > SAMPLES:
        first = path(network, start, FIRST_STEPS, budget.slice(budget.left / 3))
        pictures = series.against_time(
            f"The first {counted(first.steps[-1], 'step')}", first, names
        )
    orbit = path(network, start, steps, budget)
    pictures += series.against_time("The coordinates", orbit, names)
    return pictures + series.plane(orbit, names), orbit.steps[-1]


def _telling_step(rows: dict[int, Row]) -> int:
    """Return an early step that moves left, since that works every register; or else the first."""
    pairs = pairwise(rows.items())
    return next((t for (t, a), (u, b) in pairs if u == t + 1 and b.head < a.head), 0)
