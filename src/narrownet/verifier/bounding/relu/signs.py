"""Refutes a target on a box by branching on the signs of its unstable neurons.

With many inputs, halving a box changes little, while a sign makes one neuron exact. Each node is
the target's linear program with some variables held at 0, solved from its parent's tableau.
"""

import math
from typing import Any

from narrownet.verifier.bounding.relu.jit import kernel
from narrownet.verifier.bounding.relu.layout import (
    CONSTANT,
    ERROR,
    LOG_LEAF,
    LOG_PUSH,
    LOG_SIGN,
    LOG_TREE,
    LOG_WEIGHT,
    LOW,
    MAX_SIGNS,
    TINY,
    UNSTABLE,
    Array,
    Space,
)
from narrownet.verifier.bounding.relu.programs import HEADROOM, linearise, pose_triangles
from narrownet.verifier.bounding.relu.relaxation import add, clear, conclude, note, substitute
from narrownet.verifier.bounding.relu.sampling import sample
from narrownet.verifier.bounding.relu.simplex import (
    BASIC,
    FLIPPED,
    FREE,
    HELD,
    flip,
    read_multipliers,
    read_point,
    solve,
    start,
)

_REFUTED = 1e-7
_VIOLATED = 1e-9
# Rules of thumb: a node takes this many pivots, and a tree this deep per doubling of its nodes.
_PIVOTS, _DEPTH_PER_DOUBLING = 12, 1.65
# Splitting is the faster way for this many inputs, even near a tie.
_CHEAP_INPUTS, _MAX_SHORTFALL = 4, 16.0
_MIN_NODES, _MAX_NODES = 30, 40_000
# A box's trees are one line of a proof, which readers limit to 64 MiB.
_MAX_LOGGED = 750_000
# Rows of `Space.tree`: each variable's row if it is basic, and each unstable neuron's index.
_ROW, _NEURON = range(2)


@kernel
def _refuted(space: Space, net: Array, k: int, level: int, unstable: int) -> bool:
    """Whether `weights` rigorously refute target k under the signs held at a level.

    They give each unstable neuron a push a. The sum of the rows and of each a·z is linear in the
    inputs and the neurons' outputs; what is left, c·relu(z) − a·z, is least at an end or at 0.
    """
    target, state, weights = net[k], space.state[0], space.weights
    count, held, lane = int(target.stop - target.start), space.labels[level, HELD], 0
    clear(space, k)
    for r in range(count):
        if weights[r] > 0:
            add(space, net[space.terms[target.start + r].source], lane, weights[r])
    for j in range(unstable):
        neuron, r = net[space.tree[_NEURON, j]], count + 2 * j
        weights[r] -= weights[r + 1] * neuron.over
        if weights[r] != 0:
            add(space, neuron, lane, weights[r])
    substitute(space, net, k, False)
    for j in range(unstable):
        neuron, r = net[space.tree[_NEURON, j]], count + 2 * j
        push, factor, least = weights[r], space.table[space.tree[_NEURON, j], lane], 0.0
        if not held[state.inputs + j]:
            least = min(least, (factor - push) * neuron.high)
        if not held[state.inputs + unstable + r]:
            least = min(least, -push * neuron.low)
        space.sums[CONSTANT, lane] += least
        size = abs(factor) * neuron.high + abs(push) * (neuron.high - neuron.low)
        space.sums[ERROR, lane] += state.gamma * size
    conclude(space, net)
    return bool(space.sums[LOW, lane] > 0)


@kernel
def _note_leaf(space: Space, net: Array, count: int, unstable: int) -> None:
    note(space, (float(LOG_LEAF), 0.0, 0.0, 0.0, 0.0, 0.0))
    for r in range(count):
        if space.weights[r] > 0:
            note(space, (float(LOG_WEIGHT), float(r), space.weights[r], 0.0, 0.0, 0.0))
    for j in range(unstable):
        name, push = net[space.tree[_NEURON, j]].name, space.weights[count + 2 * j]
        note(space, (float(LOG_PUSH), float(name), push, 0.0, 0.0, 0.0))


@kernel
def _choose(space: Space, net: Array, level: int, lead: int, count: int, unstable: int) -> Any:
    """Return the neuron to branch on, or -1, and whether it is nearer to being on."""
    tableau, labels, inputs = space.tableaux[level], space.labels[level], space.state[0].inputs
    n, rows, places = inputs + unstable, count + 2 * unstable, space.tree[_ROW]
    for j in range(n + 1):
        places[labels[FREE, j]] = -1
    for r in range(rows):
        if r != lead:
            places[labels[BASIC, r]] = r
    read_multipliers(space, level, lead, lead, rows, n)
    chosen, nearer, best = -1, False, 0.0
    for j in range(unstable):
        own = count + 2 * j
        output, room = places[inputs + j], places[n + own]
        if output < 0 or room < 0 or labels[HELD, inputs + j] or labels[HELD, n + own]:
            continue
        if labels[FLIPPED, inputs + j]:
            flip(tableau, labels, output, n, 1.0)
        if min(tableau[output, n + 1], tableau[room, n + 1]) > _VIOLATED:
            neuron = net[space.tree[_NEURON, j]]
            # What the objective would gain without the lift of the neuron's upper line.
            score = (space.weights[own + 1] + _VIOLATED) * neuron.lift
            if score > best:
                height = tableau[output, n + 1] * HEADROOM * neuron.high
                chosen, nearer, best = j, tableau[room, n + 1] < height * space.scales[own], score
    return chosen, nearer


@kernel
def _fork(space: Space, level: int, rows: int, n: int, later: int, first: int) -> None:
    """Copy a level to the next. That one holds variable `first`, and this one `later`."""
    for r in range(rows):
        source, copy = space.tableaux[level, r], space.tableaux[level + 1, r]
        for j in range(n + 2):
            copy[j] = source[j]
    for kind in range(HELD + 1):
        for v in range(n + rows):
            space.labels[level + 1, kind, v] = space.labels[level, kind, v]
    space.labels[level, HELD, later] = space.labels[level + 1, HELD, first] = 1
    space.state[0].work += rows * n // 4


@kernel
def affordable(space: Space, net: Array, unstable: int, sampled: float, work: int) -> float:
    """Return how many nodes cost as much as splitting the top frame is likely to, or 0 if too few.

    Lane 0 holds the relaxation's bound on the margin, and `sampled` is the best margin seen. Each
    input that matters needs as many parts as the relaxation falls short, and a box takes `work`.
    """
    inputs, total, squares = space.state[0].inputs, 0.0, TINY
    waiting = space.frames[space.state[0].height - 1].wait > 0
    if waiting or not 0 < unstable <= MAX_SIGNS or not sampled > 0:
        return 0.0
    shortfall = 1 - space.sums[LOW, 0] / sampled
    for i in range(inputs):
        blame = space.scores[i] * (net[i].high - net[i].low)
        total, squares = total + blame, squares + blame * blame
    boxes = min(shortfall, _MAX_SHORTFALL) ** (total * total / squares - _CHEAP_INPUTS)
    nodes = boxes * work / (_PIVOTS * unstable * (inputs + unstable) / 2)
    return min(nodes, _MAX_NODES) if nodes > _MIN_NODES else 0.0


@kernel
def branch(space: Space, net: Array, k: int, unstable: int, nodes: float) -> int:
    """Try to refute target k in about so many nodes.

    Return 0 if it is refuted, and else how often to split the box before trying again.
    """
    target, state = net[k], space.state[0]
    count, logged = int(target.stop - target.start), state.logged
    n, rows, level = state.inputs + unstable, count + 2 * unstable, 0
    linearise(space, net, n)
    for j in range(len(net)):
        if net[j].kind == UNSTABLE:
            space.tree[_NEURON, space.marks[j] - state.inputs] = j
    pose_triangles(space, net, target, n)
    lead, excess, first = start(space, count, rows, n), 0.0, True
    note(space, (float(LOG_TREE), float(target.name), 0.0, 0.0, 0.0, 0.0))
    for _ in range(int(nodes)):
        if state.logged > min(3 * len(space.log) // 4, _MAX_LOGGED):
            break
        row = solve(space, level, lead, rows, n, _REFUTED)
        if row != lead or space.tableaux[level, lead, n + 1] > 0:
            read_multipliers(space, level, lead, row, rows, n)
            if _refuted(space, net, k, level, unstable):
                _note_leaf(space, net, count, unstable)
                if level == 0:
                    return 0
                # The first dive takes the harder side each time, and so foretells the tree.
                excess = level - _DEPTH_PER_DOUBLING * math.log2(nodes) if first else 0.0
                if excess > 0:
                    break
                level, first = level - 1, False
                continue
        read_point(space, net, level, lead, rows, n)
        sample(space, net)
        j, on = _choose(space, net, level, lead, count, unstable)
        full = level + 1 == len(space.tableaux)
        if j < 0 or full or state.margin < -state.demand or space.stop[0]:
            break
        name = net[space.tree[_NEURON, j]].name
        note(space, (float(LOG_SIGN), float(name), 1.0 * on, 0.0, 0.0, 0.0))
        output, room = state.inputs + j, n + count + 2 * j
        _fork(space, level, rows, n, output if on else room, room if on else output)
        level += 1
    state.logged = logged
    return 2 + int(excess / 2) if excess > 0 else 4
