"""Cuts away the parts of a box that cannot reach a target, and chooses where to split the rest."""

import math
from typing import Any

from narrownet.verifier.bounding.relu.jit import kernel
from narrownet.verifier.bounding.relu.layout import (
    CONSTANT,
    CUT,
    ERROR,
    HUGE,
    HULL,
    LOG_CUT,
    LOG_WEIGHT,
    LOW,
    MAX_TRIANGLES,
    ROW,
    TARGET,
    TINY,
    UNSTABLE,
    ZERO,
    Array,
    Space,
)
from narrownet.verifier.bounding.relu.programs import (
    adopt_slopes,
    linearise,
    note_slopes,
    pose_planes,
    pose_triangles,
)
from narrownet.verifier.bounding.relu.relaxation import add, bound_below, clear, note
from narrownet.verifier.bounding.relu.sampling import highest_row, sample
from narrownet.verifier.bounding.relu.signs import affordable, branch
from narrownet.verifier.bounding.relu.simplex import read_multipliers, read_point, solve, start

_USELESS, _NARROWED, _EMPTIED = range(3)
# A maximum this far above 0 refutes the target, and will still do so with rounded slopes.
_REFUTED = 1e-3


@kernel
def _cut(space: Space, net: Array, plane: Array) -> int:
    """Narrow the CUT box to where `plane` can be at most 0."""
    n, gamma, box = space.state[0].inputs, space.state[0].gamma, space.boxes[CUT]
    least = plane[n]
    for i in range(n):
        least += plane[i] * (net[i].high if plane[i] < 0 else net[i].low)
    if not abs(least) < math.inf:
        return _USELESS
    if least > 0:
        return _EMPTIED
    outcome = _USELESS
    for i in range(n):
        low, high = net[i].low, net[i].high
        if abs(plane[i]) * (high - low) > -least:
            room = -least / abs(plane[i]) * (1 + gamma) + gamma * max(-low, high) + TINY
            if plane[i] > 0 and low + room < box[i, 1]:
                box[i, 1], outcome = low + room, _NARROWED
            elif plane[i] < 0 and high - room > box[i, 0]:
                box[i, 0], outcome = high - room, _NARROWED
            if box[i, 0] > box[i, 1]:
                return _EMPTIED
    return outcome


@kernel
def _cut_by_rows(space: Space, net: Array, target: Any) -> bool:
    """Cut by each row alone; return whether anything is left."""
    for t in range(target.start, target.stop):
        outcome = _cut(space, net, space.planes[space.terms[t].source])
        if outcome != _USELESS:
            note(space, (float(LOG_CUT), float(target.name), 0.0, 0.0, 0.0, 0.0))
            note(space, (float(LOG_WEIGHT), float(t - target.start), 1.0, 0.0, 0.0, 0.0))
        if outcome == _EMPTIED:
            return False
    return True


@kernel
def _cut_by_sum(space: Space, net: Array, k: int, triangles: int) -> tuple[bool, float]:
    """Cut by the best weighted sum of target k's rows, and sample where it is least.

    With `triangles`, the number of unstable neurons, the slopes of their lower lines are the best
    too. Return whether anything is left, and the best margin sampled. Lane 0 keeps the sum's
    coefficients, and lane 1 those of the row that the sample misses most.
    """
    target, n, total = net[k], space.state[0].inputs, 0.0
    count = int(target.stop - target.start)
    if triangles:
        pose_triangles(space, net, target, n + triangles)
    else:
        pose_planes(space, net, target)
    rows, width, level = count + 2 * triangles, n + triangles, 0
    lead = start(space, count, rows, width)
    solve(space, level, lead, rows, width, _REFUTED)
    read_multipliers(space, level, lead, lead, rows, width)
    read_point(space, net, level, lead, rows, width)
    if triangles:
        adopt_slopes(space, net, target, rows)
    margin = sample(space, net)
    for r in range(count):
        if not 0 < space.weights[r] < math.inf:
            space.weights[r] = 0.0
        total += space.weights[r]
    clear(space, k)
    for r in range(count):
        if space.weights[r] > 0:
            space.weights[r] /= total
            add(space, net[space.terms[target.start + r].source], 0, space.weights[r])
    add(space, net[highest_row(space, target, 0)], 1, 1.0)
    bound_below(space, net, k)
    if (count == 1 and not triangles) or not space.sums[LOW, 0] > -HUGE:
        return True, margin
    for i in range(n):
        space.planes[k, i] = space.table[i, 0]
    space.planes[k, n] = space.sums[CONSTANT, 0]
    outcome = _cut(space, net, space.planes[k])
    if outcome != _USELESS:
        note(space, (float(LOG_CUT), float(target.name), 0.0, 0.0, 0.0, 0.0))
        for r in range(count):
            if space.weights[r] > 0:
                note(space, (float(LOG_WEIGHT), float(r), space.weights[r], 0.0, 0.0, 0.0))
        if triangles:
            note_slopes(space, net)
    return outcome != _EMPTIED, margin


@kernel
def _blame(space: Space, net: Array, top: int, triangles: int) -> bool:
    """Share what each ReLU's lines lose among the inputs that move it, adding to `scores`.

    Return whether the loss exceeds the rounding error; if not, no split can help.
    """
    n, lost = space.state[0].inputs, 0.0
    for k in range(n, top):
        neuron = net[k]
        if neuron.kind == UNSTABLE:
            factor = space.table[k, 0]
            # The best lower line loses next to nothing.
            factor *= 0.1 if triangles and factor > 0 else 1.0
            loss = (abs(factor) + 0.1 * abs(space.table[k, 1])) * neuron.lift
            if loss > 0:
                lost += loss
                span = TINY
                for i in range(n):
                    span += space.planes[k, i] * (net[i].high - net[i].low)
                share = loss / span
                for i in range(n):
                    space.scores[i] += share * space.planes[k, i]
    return bool(lost > space.sums[ERROR, 0] + 0.1 * space.sums[ERROR, 1])


@kernel
def examine(space: Space, net: Array, unstable: int, work: int) -> tuple[int, bool, float, float]:
    """Refute what targets the rows' planes can, and leave in HULL a box around what remains.

    Return the number of targets left, whether splitting can help, the best margin sampled, and a
    lower bound on the margin. Bounding the box took `work`.
    """
    n, cut, hull = space.state[0].inputs, space.boxes[CUT], space.boxes[HULL]
    frame = space.frames[space.state[0].height - 1]
    left, helps, margin, floor = 0, False, math.inf, math.inf
    triangles, linear = unstable if unstable <= MAX_TRIANGLES else 0, False
    for i in range(n):
        hull[i, 0], hull[i, 1], space.scores[i] = math.inf, -math.inf, 0.0
    for k in range(n, len(net)):
        target = net[k]
        if target.kind != TARGET:
            continue
        for i in range(n):
            cut[i, 0], cut[i, 1] = net[i].low, net[i].high
        alive = True
        if space.stop[0] == 0:
            alive = _cut_by_rows(space, net, target)
            if alive:
                if triangles and not linear:
                    linearise(space, net, n + triangles)
                    linear = True
                alive, sampled = _cut_by_sum(space, net, k, triangles)
                margin = min(margin, sampled)
                helps |= alive and _blame(space, net, k, triangles)
                nodes = affordable(space, net, unstable, sampled, work) if alive else 0.0
                if nodes > 0:
                    frame.wait = branch(space, net, k, unstable, nodes)
                    alive = frame.wait > 0
        if not alive:
            target.kind = ZERO
            continue
        left += 1
        floor = min(floor, net[space.terms[target.start].source].low)
        for i in range(n):
            hull[i, 0], hull[i, 1] = min(hull[i, 0], cut[i, 0]), max(hull[i, 1], cut[i, 1])
    return left, helps, margin, floor


@kernel
def drop_unused_rows(space: Space, net: Array) -> None:
    """Retire the rows that only refuted targets list."""
    for k in range(len(net)):
        space.marks[k] = 0
        if net[k].kind == TARGET:
            for t in range(net[k].start, net[k].stop):
                space.marks[space.terms[t].source] = 1
    for k in range(len(net)):
        if net[k].kind == ROW and not space.marks[k]:
            net[k].kind = ZERO
