"""Linear bounds by back-substitution, one bound per lane, with rigorous rounding.

`net` is a circuit: inputs, then neurons that read earlier ones, then rows, then targets.
docs/bounding.md proves that the error terms here suffice.
"""

import math
from typing import Any

from narrownet.verifier.bounding.relu.jit import kernel
from narrownet.verifier.bounding.relu.lanes import (
    absolute,
    all_zero,
    if_less,
    load,
    multiply_add,
    spread,
    store,
    times,
)
from narrownet.verifier.bounding.relu.layout import (
    CONSTANT,
    ERROR,
    HUGE,
    LANES,
    LINEAR,
    LOG_CLAIM,
    LOW,
    ROW,
    SLOPES,
    TARGET,
    TINY,
    UNSTABLE,
    ZERO,
    Array,
    Space,
)


@kernel
def note(space: Space, entry: tuple[float, float, float, float, float, float]) -> None:
    """Add an entry to the log, if a proof is wanted."""
    if len(space.log):
        state = space.state[0]
        for i in range(6):
            space.log[state.logged, i] = entry[i]
        state.logged += 1


@kernel
def _magnitude(neuron: Any) -> Any:
    """Return a bound on the absolute value that a neuron hands on."""
    if neuron.kind == ZERO:
        return 0.0
    return neuron.high if neuron.kind == UNSTABLE else max(-neuron.low, neuron.high)


@kernel
def clear(space: Space, top: int) -> None:
    """Start an empty form in each lane, over the neurons below `top`."""
    for k in range(top):
        store(space.table, k, 0.0)
    store(space.sums, CONSTANT, 0.0)
    store(space.sums, ERROR, 0.0)


@kernel
def add(space: Space, neuron: Any, lane: int, factor: float) -> None:
    """Add `factor` times a neuron's pre-activation to the form in one lane."""
    for term in space.terms[neuron.start : neuron.stop]:
        space.table[term.source, lane] += factor * term.weight
    space.sums[CONSTANT, lane] += factor * neuron.bias
    space.sums[ERROR, lane] += abs(factor) * neuron.slack


@kernel
def substitute(space: Space, net: Array, top: int, relax: bool) -> None:
    """Replace each stable neuron by its terms; if `relax`, each unstable one by a line too.

    The table keeps the coefficient that each neuron had when its turn came.
    """
    table, terms, state = space.table, space.terms, space.state[0]
    constant, error, work = load(space.sums, CONSTANT), load(space.sums, ERROR), 0
    for k in range(top - 1, state.inputs - 1, -1):
        neuron = net[k]
        factor = load(table, k)
        if neuron.kind == UNSTABLE and relax:
            constant = multiply_add(if_less(factor, 0.0, factor, 0.0), neuron.lift, constant)
            factor = times(factor, if_less(factor, 0.0, neuron.over, neuron.under))
        elif neuron.kind != LINEAR:
            continue
        if all_zero(factor):
            continue
        constant = multiply_add(factor, neuron.bias, constant)
        error = multiply_add(absolute(factor), neuron.slack, error)
        for term in terms[neuron.start : neuron.stop]:
            store(table, term.source, multiply_add(factor, term.weight, load(table, term.source)))
        work += neuron.stop - neuron.start
    store(space.sums, CONSTANT, constant)
    store(space.sums, ERROR, error)
    state.work += work + top


@kernel
def bound_below(space: Space, net: Array, top: int) -> None:
    """Turn each lane's form into a plane below it, over the inputs, and find its least value."""
    substitute(space, net, top, True)
    conclude(space, net)


@kernel
def conclude(space: Space, net: Array) -> None:
    """Find the least value of each lane's plane over the inputs.

    The plane's constant leaves room for the rounding in any one evaluation over the box. After an
    overflow the least value is -inf.
    """
    state, sums = space.state[0], space.sums
    constant = load(sums, CONSTANT)
    least, size = spread(0.0), absolute(constant)
    for i in range(state.inputs):
        factor = load(space.table, i)
        least = multiply_add(factor, if_less(factor, 0.0, net[i].high, net[i].low), least)
        size = multiply_add(absolute(factor), max(-net[i].low, net[i].high), size)
    error = multiply_add(load(sums, ERROR), 1 + state.gamma, multiply_add(size, state.gamma, TINY))
    constant = multiply_add(error, -1.0, constant)
    least = multiply_add(least, 1.0, constant)
    store(sums, CONSTANT, constant)
    store(sums, ERROR, error)
    store(sums, LOW, if_less(absolute(least), math.inf, least, -math.inf))


@kernel
def _reach(space: Space, net: Array, neuron: Any) -> Any:
    """Return the sum of the magnitudes of a neuron's terms and bias."""
    total = abs(neuron.bias)
    for term in space.terms[neuron.start : neuron.stop]:
        total += abs(term.weight) * _magnitude(net[term.source])
    return total


@kernel
def _relax(space: Space, neuron: Any) -> None:
    """Choose the lines around a ReLU from its bounds."""
    low, high = neuron.low, neuron.high
    if low >= 0:
        neuron.kind, neuron.under, neuron.over = LINEAR, 1.0, 1.0
    elif high <= 0:
        neuron.kind, neuron.under, neuron.over = ZERO, 0.0, 0.0
    else:
        over = int(high / (high - low) * SLOPES + 0.5) / SLOPES
        neuron.under, neuron.over = 1.0 if high > -low else 0.0, over
        neuron.lift = max(-over * low, (1 - over) * high) * (1 + space.state[0].gamma) + TINY
    note(space, (float(LOG_CLAIM), float(neuron.name), low, high, neuron.under, neuron.over))


@kernel
def _tighten_block(space: Space, net: Array, count: int) -> bool:
    """Bound the first `count` marked neurons from both sides."""
    state, table, sums = space.state[0], space.table, space.sums
    top, inputs = space.marks[0], state.inputs
    clear(space, top)
    for slot in range(count):
        neuron = net[space.marks[slot]]
        if neuron.slack == 0:
            neuron.slack = state.gamma * _reach(space, net, neuron) + TINY
        for term in space.terms[neuron.start : neuron.stop]:
            table[term.source, 2 * slot] = term.weight
            table[term.source, 2 * slot + 1] = -term.weight
        sums[CONSTANT, 2 * slot], sums[CONSTANT, 2 * slot + 1] = neuron.bias, -neuron.bias
        sums[ERROR, 2 * slot] = sums[ERROR, 2 * slot + 1] = neuron.slack
    bound_below(space, net, top)
    for slot in range(count):
        k, lane = space.marks[slot], 2 * slot
        neuron = net[k]
        neuron.low = max(neuron.low, sums[LOW, lane])
        neuron.high = min(neuron.high, -sums[LOW, lane + 1])
        if not (neuron.low > -HUGE and neuron.high < HUGE):
            return False
        if neuron.kind == UNSTABLE:
            _relax(space, neuron)
            for i in range(inputs):
                space.planes[k, i] = abs(table[i, lane]) + abs(table[i, lane + 1])
        elif neuron.kind == ROW:
            for i in range(inputs):
                space.planes[k, i] = table[i, lane]
            space.planes[k, inputs] = sums[CONSTANT, lane] if sums[LOW, lane] > -HUGE else math.nan
    return True


@kernel
def tighten(space: Space, net: Array) -> bool:
    """Bound the unstable neurons, the rows, and whatever has no bounds yet, layer by layer.

    A row's plane lies below it. An unstable neuron's says how much each input moves it.
    Return False if the work was stopped or the bounds pass HUGE.
    """
    k = space.state[0].inputs
    while k < len(net) and net[k].kind != TARGET:
        count, layer = 0, net[k].layer
        while k < len(net) and net[k].layer == layer and count < LANES // 2:
            kind = net[k].kind
            if kind in (UNSTABLE, ROW) or (kind == LINEAR and net[k].slack == 0):
                space.marks[count] = k
                count += 1
            k += 1
        if count and (space.stop[0] or not _tighten_block(space, net, count)):
            return False
    return True


@kernel
def condense(space: Space, net: Array, out: Array, free: int) -> tuple[int, int]:
    """Write to `out` the same function on this box, without its stable neurons.

    Its terms start at `free`. Return its size and the end of its terms, or a size of 0 if it would
    have more terms than `net`.
    """
    state, terms, table, old = space.state[0], space.terms, space.table, space.marks
    size, limit = 0, free
    for k in range(len(net)):
        limit += net[k].stop - net[k].start
        if net[k].kind != LINEAR and net[k].kind != ZERO:
            out[size], old[size] = net[k], k
            size += 1
    if 2 * limit - free + size > len(terms):
        return 0, free
    first = state.inputs
    while first < size and out[first].kind != TARGET:
        count = 0
        while count < LANES and first + count < size and out[first + count].kind != TARGET:
            count += 1
        top = old[first + count - 1]
        clear(space, top)
        for lane in range(count):
            add(space, out[first + lane], lane, 1.0)
        substitute(space, net, top, False)
        for lane in range(count):
            neuron = out[first + lane]
            neuron.start, neuron.bias = free, space.sums[CONSTANT, lane]
            for j in range(first + lane):
                terms[free].source, terms[free].weight = j, table[old[j], lane]
                free += terms[free].weight != 0
            neuron.stop = free
            carried = space.sums[ERROR, lane] * (1 + state.gamma)
            neuron.slack = carried + state.gamma * _reach(space, out, neuron) + TINY
            if free > limit or not neuron.slack < HUGE or space.stop[0]:
                return 0, free
        first += count
    for k in range(first, size):
        start = free
        for t in range(out[k].start, out[k].stop):
            terms[free].source = _position(old, first, terms[t].source)
            free += 1
        out[k].start, out[k].stop = start, free
    return size, free


@kernel
def _position(ascending: Array, count: int, value: int) -> int:
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low
