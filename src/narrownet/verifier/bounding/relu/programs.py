"""Poses a target on a box as a linear program, and reads slopes off its multipliers.

Each variable ranges over [0, 1]: the inputs, then any neurons. Like the solver, this only proposes.
"""

from typing import Any

from narrownet.verifier.bounding.relu.jit import kernel
from narrownet.verifier.bounding.relu.layout import (
    INPUT,
    LINEAR,
    LOG_SLOPE,
    SLOPES,
    TARGET,
    UNSTABLE,
    ZERO,
    Array,
    Space,
)
from narrownet.verifier.bounding.relu.relaxation import note

# A neuron's variable goes this far past its greatest value, so that only its lines hold it back.
HEADROOM = 2.0


@kernel
def pose_planes(space: Space, net: Array, target: Any) -> None:
    """Write the plane below each of a target's rows, over the inputs alone."""
    n = space.state[0].inputs
    for r in range(target.stop - target.start):
        plane, row = space.planes[space.terms[target.start + r].source], space.program[r]
        row[n] = plane[n]
        for i in range(n):
            row[i] = plane[i] * (net[i].high - net[i].low)
            row[n] += plane[i] * net[i].low


@kernel
def linearise(space: Space, net: Array, width: int) -> None:
    """Write each pre-activation over the inputs and the unstable neurons, `width` in all."""
    column = space.state[0].inputs
    for k in range(column, len(net)):
        neuron, form = net[k], space.forms[k]
        if neuron.kind in (ZERO, TARGET):
            continue
        for j in range(width):
            form[j] = 0.0
        form[width] = neuron.bias
        for term in space.terms[neuron.start : neuron.stop]:
            source = net[term.source]
            if source.kind == INPUT:
                form[term.source] += term.weight * (source.high - source.low)
                form[width] += term.weight * source.low
            elif source.kind == UNSTABLE:
                form[space.marks[term.source]] += term.weight * HEADROOM * source.high
            elif source.kind == LINEAR:
                earlier = space.forms[term.source]
                for j in range(width + 1):
                    form[j] += term.weight * earlier[j]
        space.marks[k] = column
        column += neuron.kind == UNSTABLE


@kernel
def pose_triangles(space: Space, net: Array, target: Any, width: int) -> None:
    """After `linearise`, write the target's rows, then z ≤ h and h ≤ over·z + lift per neuron."""
    program, rows = space.program, int(target.stop - target.start)
    for r in range(rows):
        form = space.forms[space.terms[target.start + r].source]
        for j in range(width + 1):
            program[r, j] = form[j]
    for k in range(len(net)):
        neuron, form = net[k], space.forms[k]
        if neuron.kind == UNSTABLE:
            for j in range(width + 1):
                program[rows, j], program[rows + 1, j] = form[j], -neuron.over * form[j]
            program[rows, space.marks[k]] = -HEADROOM * neuron.high
            program[rows + 1, space.marks[k]] = HEADROOM * neuron.high
            program[rows + 1, width] -= neuron.lift
            rows += 2


@kernel
def adopt_slopes(space: Space, net: Array, target: Any, rows: int) -> None:
    """Give each unstable neuron the lower line with which back-substitution matches the program."""
    own = int(target.stop - target.start)
    for k in range(len(net)):
        neuron, column = net[k], space.marks[k]
        if neuron.kind == UNSTABLE:
            push = 0.0
            for r in range(rows):
                if r < own or r > own + 1:
                    push += space.weights[r] * space.program[r, column]
            taken = space.weights[own] * HEADROOM * neuron.high
            neuron.under = 0.0
            if taken > 0:
                neuron.under = int(taken / push * SLOPES + 0.5) / SLOPES if taken < push else 1.0
            own += 2


@kernel
def note_slopes(space: Space, net: Array) -> None:
    """Log the lower lines that the last cut used."""
    for k in range(len(net)):
        if net[k].kind == UNSTABLE:
            note(space, (float(LOG_SLOPE), float(net[k].name), 0.0, 0.0, net[k].under, 0.0))
