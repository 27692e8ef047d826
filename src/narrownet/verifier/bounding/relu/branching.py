"""Depth-first input splitting from one box, for a quota of work."""

import math

from narrownet.verifier.bounding.relu.jit import entry, kernel
from narrownet.verifier.bounding.relu.layout import (
    ANCHOR,
    HULL,
    LINEAR,
    LOG_BOX,
    LOG_SIDE,
    LOG_SPLIT,
    MAX_DEPTH,
    UNSTABLE,
    ZERO,
    Array,
    Space,
)
from narrownet.verifier.bounding.relu.reference import refer
from narrownet.verifier.bounding.relu.relaxation import condense, note, tighten
from narrownet.verifier.bounding.relu.targets import drop_unused_rows, examine

# How a call ends. The frames left are open boxes. After FOUND, `best` looks like a witness. After
# STUCK, floats did not help with the top frame; after EXACT, it is also fit for the exact engine.
PAUSED, FOUND, STUCK, EXACT = range(4)

# Boxes spent below one with few unstable neurons before that one goes to the exact engine.
_PATIENCE = 20_000
# Condensing pays once one neuron in this many is stable.
_CONDENSE_AT = 5


@kernel
def _axis(space: Space, net: Array) -> int:
    """Return the input to split, or -1 if no split would make the HULL box smaller."""
    hull, axis, best = space.boxes[HULL], -1, 0.0
    for i in range(space.state[0].inputs):
        low, high = hull[i, 0], hull[i, 1]
        score = space.scores[i] * (high - low)
        if score > best and low < (low + high) / 2 < high:
            axis, best = i, score
    return axis


@kernel
def _split(space: Space, net: Array, axis: int) -> None:
    """Replace the top frame by the two halves of HULL, the one that holds `point` on top."""
    state, hull = space.state[0], space.boxes[HULL]
    below, above = space.frames[state.height - 1], space.frames[state.height]
    middle = (hull[axis, 0] + hull[axis, 1]) / 2
    for i in range(state.inputs):
        net[i].low, net[i].high = hull[i, 0], hull[i, 1]
        note(space, (float(LOG_SIDE), hull[i, 0], hull[i, 1], 0.0, 0.0, 0.0))
    note(space, (float(LOG_SPLIT), float(axis), middle, 0.0, 0.0, 0.0))

    drop_unused_rows(space, net)
    stable = 0
    for k in range(len(net)):
        stable += net[k].kind == LINEAR or net[k].kind == ZERO
    if stable * _CONDENSE_AT >= len(net):
        out = space.neurons[below.base + len(net) :]
        size, free = condense(space, net, out, below.free)
        if size:
            below.size, below.free = size, free
            for k in range(size):
                net[k] = out[k]
    below.wait -= 1
    space.frames[state.height] = below
    above.base += below.size
    for k in range(below.size):
        space.neurons[above.base + k] = net[k]
    side = int(space.point[axis] > middle)
    above.path, below.path = 2 * below.path + side, 2 * below.path + 1 - side
    lower, upper = (below.base, above.base) if side else (above.base, below.base)
    space.neurons[lower + axis].high = space.neurons[upper + axis].low = middle
    state.height += 1


@entry
def explore(memory: Space) -> int:
    """Work off the stack of frames, until it is empty or there is something to report."""
    space = refer(memory)
    state, saved = space.state[0], space.boxes[ANCHOR]
    # The anchor is the first box on the current path that has few unstable neurons.
    anchor = anchor_path = anchor_boxes = anchor_logged = 0
    while state.height:
        frame, logged = space.frames[state.height - 1], state.logged
        net = space.neurons[frame.base : frame.base + frame.size]
        if state.height < anchor:
            anchor = 0
        full = frame.path >> (MAX_DEPTH - 1) or frame.base + 2 * len(net) > len(space.neurons)
        if 2 * logged > len(space.log) or (not anchor and (full or state.work > state.quota)):
            return PAUSED
        state.boxes += 1
        note(
            space,
            (float(LOG_BOX), float(frame.path >> 32), float(frame.path % 2**32), 0.0, 0.0, 0.0),
        )
        axis, work = -1, state.work
        if not full and tighten(space, net):
            unstable = 0
            for k in range(len(net)):
                unstable += net[k].kind == UNSTABLE
            left, helps, frame.margin, floor = examine(space, net, unstable, state.work - work)
            if left == 0:
                state.height -= 1
                continue
            frame.floor = max(frame.floor, floor)
            if state.margin < -state.demand:
                state.logged = logged
                return FOUND
            if not anchor and unstable <= state.few:
                anchor, anchor_path = state.height, frame.path
                anchor_boxes, anchor_logged = state.boxes, logged
                for i in range(state.inputs):
                    saved[i, 0], saved[i, 1] = net[i].low, net[i].high
            if helps and not (anchor and state.boxes > anchor_boxes + _PATIENCE):
                axis = _axis(space, net)
        if axis >= 0:
            _split(space, net, axis)
            continue
        state.logged = logged
        if space.stop[0]:
            return PAUSED
        if not anchor:
            return STUCK
        state.height, state.logged = anchor, anchor_logged
        frame = space.frames[anchor - 1]
        frame.path, frame.floor = anchor_path, -math.inf
        for i in range(state.inputs):
            space.neurons[frame.base + i].low = saved[i, 0]
            space.neurons[frame.base + i].high = saved[i, 1]
        return EXACT
    return PAUSED


@entry
def enclose(memory: Space) -> bool:
    """Bound every neuron of the first frame; return whether that succeeded."""
    space = refer(memory)
    return tighten(space, space.neurons[: space.frames[0].size])
