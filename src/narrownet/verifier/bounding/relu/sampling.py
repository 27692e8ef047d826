"""Looks for witnesses, one point per lane. Nothing here needs to be rigorous.

A point's margin is the least, over the targets, of the target's highest row: below 0 is a witness.
"""

import math
from typing import Any

import numpy as np

from narrownet.verifier.bounding.relu.jit import entry, kernel
from narrownet.verifier.bounding.relu.lanes import (
    all_zero,
    if_less,
    load,
    multiply_add,
    spread,
    store,
)
from narrownet.verifier.bounding.relu.layout import (
    LANES,
    LOW,
    MARGIN,
    TARGET,
    UNSTABLE,
    ZERO,
    Array,
    Space,
)
from narrownet.verifier.bounding.relu.reference import refer

_SAMPLE_ROUNDS = _DESCENT_STEPS = 24
_DECAY = 0.8
_MOMENTUM = 0.6


@kernel
def _evaluate(space: Space, net: Array) -> float:
    """Run the circuit on the points in `values`, keep the best so far, and return their best."""
    values, state = space.values, space.state[0]
    margin = spread(math.inf)
    for k in range(state.inputs, len(net)):
        neuron = net[k]
        value = spread(0.0)
        if neuron.kind == TARGET:
            value = spread(-math.inf)
            for term in space.terms[neuron.start : neuron.stop]:
                row = multiply_add(net[term.source].slack, 1.0, load(values, term.source))
                value = if_less(row, value, value, row)
            margin = if_less(value, margin, value, margin)
        elif neuron.kind != ZERO:
            value = spread(neuron.bias)
            for term in space.terms[neuron.start : neuron.stop]:
                value = multiply_add(load(values, term.source), term.weight, value)
            if neuron.kind == UNSTABLE:
                value = if_less(value, 0.0, 0.0, value)
            state.work += neuron.stop - neuron.start
        store(values, k, value)
    store(space.sums, MARGIN, margin)
    best = 0
    for lane in range(LANES):
        if space.sums[MARGIN, lane] < space.sums[MARGIN, best]:
            best = lane
    if space.sums[MARGIN, best] < state.margin:
        state.margin = space.sums[MARGIN, best]
        for i in range(state.inputs):
            space.best[i] = values[i, best]
    return float(space.sums[MARGIN, best])


@kernel
def sample(space: Space, net: Array) -> float:
    """Try `point` in lane 0 and random points of the box in the others; return the best margin."""
    state = space.state[0]
    for i in range(state.inputs):
        low, high = net[i].low, net[i].high
        space.values[i, 0] = space.point[i]
        for lane in range(1, LANES):
            state.seed = state.seed * np.uint64(6364136223846793005) + np.uint64(1)
            # Half of the coordinates land on a side of the box, where optima like to be.
            share = min(max((state.seed >> np.uint64(40)) * 2.0**-23 - 0.5, 0.0), 1.0)
            space.values[i, lane] = low + share * (high - low)
    return _evaluate(space, net)


@kernel
def highest_row(space: Space, target: Any, lane: int) -> int:
    """Return the row of a target that is furthest from holding at one lane's point."""
    highest = np.int64(space.terms[target.start].source)
    for t in range(target.start, target.stop):
        if space.values[space.terms[t].source, lane] > space.values[highest, lane]:
            highest = space.terms[t].source
    return int(highest)


@kernel
def _differentiate(space: Space, net: Array) -> None:
    """Leave in the table the gradient of each lane's margin."""
    table, terms = space.table, space.terms
    for k in range(len(net)):
        store(table, k, 0.0)
    for k in range(len(net) - 1, space.state[0].inputs - 1, -1):
        neuron, factor = net[k], load(table, k)
        if neuron.kind == TARGET:
            for lane in range(LANES):
                if space.values[k, lane] == space.sums[MARGIN, lane]:
                    table[highest_row(space, neuron, lane), lane] = 1.0
            continue
        if neuron.kind == UNSTABLE:
            factor = if_less(0.0, load(space.values, k), factor, 0.0)
        if not all_zero(factor):
            for term in terms[neuron.start : neuron.stop]:
                store(
                    table, term.source, multiply_add(factor, term.weight, load(table, term.source))
                )


@entry
def descend(memory: Space) -> None:
    """Improve `best` by projected gradient descent over the box of the first frame.

    Half of the lanes start at `best`, each with a shorter step; the others at their best samples.
    """
    space = refer(memory)
    net, values, n = space.neurons[: space.frames[0].size], space.values, space.state[0].inputs
    for i in range(n):
        space.point[i] = min(max(space.best[i], net[i].low), net[i].high)
        store(space.table, i, space.point[i])
    store(space.sums, LOW, math.inf)
    for _ in range(_SAMPLE_ROUNDS):
        if space.stop[0]:
            return
        sample(space, net)
        new, old = load(space.sums, MARGIN), load(space.sums, LOW)
        store(space.sums, LOW, if_less(new, old, new, old))
        for i in range(n):
            store(space.table, i, if_less(new, old, load(values, i), load(space.table, i)))
    for i in range(n):
        store(values, i, load(space.table, i))
        store(values, len(net) + i, 0.0)
        for lane in range(LANES // 2):
            values[i, lane] = min(max(space.best[i], net[i].low), net[i].high)
    _evaluate(space, net)
    length = 0.25
    for _ in range(_DESCENT_STEPS):
        if space.stop[0]:
            return
        _differentiate(space, net)
        for lane in range(LANES):
            step = length / 4.0**lane if lane < LANES // 2 else length
            for i in range(n):
                gradient, low, high = space.table[i, lane], net[i].low, net[i].high
                sign = (gradient > 0) - (gradient < 0)
                drift = _MOMENTUM * values[len(net) + i, lane] + (1 - _MOMENTUM) * sign
                values[len(net) + i, lane] = drift
                values[i, lane] = min(max(values[i, lane] - step * drift * (high - low), low), high)
        _evaluate(space, net)
        length *= _DECAY
