"""Chooses the pictures of a run, and shares the time among them."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, pairwise

from narrownet.construct.encoding import Encoding
from narrownet.construct.expansion import expand
from narrownet.construct.smooth.record import nearest_encoding
from narrownet.machines.machine import Configuration
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Point, point_box
from narrownet.orbit.iterate import iterate
from narrownet.report.page import Picture
from narrownet.report.replay import SAMPLES, path, sharp_boxes, spaced
from narrownet.report.run import block, series
from narrownet.report.run.spacetime import cantor, length, spacetime
from narrownet.report.run.tape import Reader, Replay, Row
from narrownet.report.text import counted, whole

# A run too long to show step by step also gets a close-up of so many steps, and cells each way.
FIRST_STEPS = 120
_DIAGRAM = "Space-time diagram"
_NEAR = f"Only cells within {FIRST_STEPS} of the start are drawn."


def run_pictures(
    network: Network, start: Point, steps: int, names: Sequence[str], budget: Budget
) -> tuple[list[Picture], list[str]]:
    """Return the pictures of `steps` iterations from `start`, and notes on what they leave out."""
    code, notes = encoding_of(network), []
    most, shown = budget.slice(budget.left * 0.8), steps
    pictures, rows = diagrams(network, start, steps, most)
    if code and rows:
        pictures += [cantor(rows, code)] + [length(rows)] * (len(pictures) > 1)
        shown = max(rows)
    elif network.inputs == network.outputs:
        if code:
            decode = _endless_tape if network.exact else _smooth_tape
            pictures = decode(network, code, start, steps, most.slice(most.left / 2))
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
        for picture in _block_pictures(network, code, start, _telling_step(rows), budget):
            pictures.append(picture)
    except OutOfTime:
        notes.append("There was no time to draw the block itself.")
    if code and code.width == 3:
        notes.append("A block of width 3 has no flag.")
    return pictures, notes


def encoding_of(network: Network) -> Encoding | None:
    """Return how to read a block's points, if its notes say."""
    with contextlib.suppress(InputError):
        if network.inputs == network.outputs:
            return Encoding.of(network)
    return None


def diagrams(
    network: Network, start: Point, steps: int, budget: Budget
) -> tuple[list[Picture], dict[int, Row]]:
    """Return space-time diagrams and their rows, if `start` is a finite tape of an exact block."""
    code = encoding_of(network)
    if not code or not network.exact or code.fault(start) or not Reader(code).row(start):
        return [], {}
    replay = Replay(network, code, start)
    if steps <= SAMPLES:
        rows = spaced(replay.rows, steps, budget)
        return [spacetime(_DIAGRAM, rows, code)], rows
    first = replay.first(FIRST_STEPS, FIRST_STEPS, budget.slice(budget.left / 2))
    rows = spaced(replay.rows, steps, budget)
    remark = _NEAR * (max(map(abs, rows[0].span)) > FIRST_STEPS)
    return [
        spacetime(f"{_DIAGRAM}: the first {counted(max(first), 'step')}", first, code, remark),
        spacetime(f"{_DIAGRAM}: {'the whole run' if steps in rows else 'further on'}", rows, code),
    ], dict(sorted((rows | first).items()))


def _block_pictures(
    network: Network, code: Encoding | None, start: Point, step: int, budget: Budget
) -> Iterator[Picture]:
    if not network.exact:
        return
    if code and code.width == 4:
        yield block.flag(network, code, code.state_at(start[1]) or code.states[0], budget)
    widest = max(network.inputs, *(layer.outputs for layer in network.layers))
    if widest <= block.MAX_DRAWN_WIDTH and network.depth > 2:
        point = iterate(network, start, step, budget).point if step else start
        yield block.layers(network, code, point, step, budget)


def _endless_tape(
    network: Network, code: Encoding, start: Point, steps: int, budget: Budget
) -> list[Picture]:
    """A tape that repeats for ever is cut off, further out than the steps drawn can reach."""
    state = code.state_at(start[1])
    if state is None or code.fault(start):
        return []
    halves = []
    for half in (start[0], start[1] * code.scale - code.prefix[state]):
        read = expand(half, code.bits, code.symbol)
        digits = islice(chain(read.digits, cycle(read.period)), 2 * FIRST_STEPS)
        halves.append(tuple(code.symbol[digit] for digit in digits))
    replay = Replay(network, code, code.encode(Configuration(state, *halves)))
    last = min(steps, FIRST_STEPS)
    reach = min(last + 10, FIRST_STEPS)
    rows = replay.first(last, reach, budget)
    remark = f"The tape repeats for ever; cells within {reach} of the start are drawn."
    title = f"{_DIAGRAM}: the first {counted(max(rows), 'step')}"
    return [spacetime(title, rows, code, remark), cantor(rows, code)]


def _smooth_tape(
    network: Network, code: Encoding, start: Point, steps: int, budget: Budget
) -> list[Picture]:
    """A smooth block is right only to so many digits, which leaves no room to mark a place."""
    reader, rows = Reader(code), {}
    boxes = sharp_boxes(network, start, budget)
    box = point_box(start)
    for step in range(min(steps, SAMPLES) + 1):
        box = next(boxes, ()) if step else box
        nearest = box and nearest_encoding(network, box)
        if not (row := reader.row(nearest) if nearest else None):
            break
        rows[step] = row
    remark = "The point is read as the nearest encoding, and cells are counted from the head."
    return [spacetime(_DIAGRAM, rows, code, remark), cantor(rows, code)] if rows else []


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
