"""The dual simplex method. It only proposes multipliers and a point, so its rounding is harmless.

The program is to minimise the highest of its first `count` rows, keeping the others at most 0.
Row r of a tableau holds a basic variable over the free ones, with its value last. The lead row
holds the maximum instead.
"""

import math

from narrownet.verifier.bounding.relu.jit import kernel
from narrownet.verifier.bounding.relu.layout import TINY, Array, Space

_PIVOTS_PER_VARIABLE = 6
_TOLERANCE = 1e-13
_LEAST_PIVOT = 1e-11
# Rows of a tableau's labels. Variables below n are the program's, and variable n + r is the room
# that row r leaves below its limit. A flipped one is measured from its upper end; a held one is 0.
BASIC, FREE, FLIPPED, HELD = range(4)


@kernel
def _pivot(tableau: Array, rows: int, columns: int, row: int, column: int) -> None:
    scale, pivot = -1 / tableau[row, column], tableau[row]
    pivot[column] = -1.0
    for j in range(columns):
        pivot[j] *= scale
    for r in range(rows):
        other = tableau[r]
        factor = other[column]
        if r != row and factor != 0:
            other[column] = 0.0
            for j in range(columns):
                other[j] += factor * pivot[j]


@kernel
def flip(tableau: Array, labels: Array, row: int, n: int, upper: float) -> None:
    """Measure a basic variable from the other end of [0, upper]."""
    labels[FLIPPED, labels[BASIC, row]] ^= 1
    for j in range(n + 2):
        tableau[row, j] = -tableau[row, j]
    tableau[row, n + 1] += upper


@kernel
def start(space: Space, count: int, rows: int, n: int) -> int:
    """Fill the first tableau at the corner where the highest row is least, and return that row.

    Each row is scaled by its range, kept in `scales`.
    """
    tableau, labels, lead, highest = space.tableaux[0], space.labels[0], 0, -2.0
    for r in range(rows):
        value, fall, span = space.program[r, n], 0.0, TINY
        for i in range(n):
            tableau[r, i] = space.program[r, i]
            fall += min(tableau[r, i], 0.0)
            span += abs(tableau[r, i])
        tableau[r, n], tableau[r, n + 1] = 0.0, value
        space.scales[r] = 1 / max(span, -(value + fall))
        for j in range(n + 2):
            tableau[r, j] *= space.scales[r]
        if r < count and (value + fall) * space.scales[r] > highest:
            lead, highest = r, (value + fall) * space.scales[r]
        labels[BASIC, r], labels[FLIPPED, n + r], labels[HELD, n + r] = n + r, 0, 0
    for i in range(n):
        labels[FREE, i], labels[FLIPPED, i], labels[HELD, i] = i, tableau[lead, i] < 0, 0
        if labels[FLIPPED, i]:
            for r in range(rows):
                tableau[r, n + 1] += tableau[r, i]
                tableau[r, i] = -tableau[r, i]
    labels[FREE, n], tableau[lead, n] = n + lead, 1.0
    for r in range(rows):
        if r != lead:
            for j in range(n + 2):
                tableau[r, j] = (tableau[lead, j] if r < count else 0.0) - tableau[r, j]
    return lead


@kernel
def _entering(tableau: Array, labels: Array, row: int, lead: int, n: int) -> int:
    """Return the column that raises a row at least cost, or -1 if none raises it."""
    column, ratio = -1, 1 / TINY
    for j in range(n + 1):
        size = tableau[row, j]
        if size > _LEAST_PIVOT and not labels[HELD, labels[FREE, j]]:
            # Among costs of about 0, the largest pivot wins.
            cost = max(tableau[lead, j], 0.0) + _LEAST_PIVOT
            if cost < ratio * size:
                column, ratio = j, cost / size
    return column


@kernel
def solve(space: Space, level: int, lead: int, rows: int, n: int, enough: float) -> int:
    """Pivot until the maximum is least or past `enough`. Return `lead`, or an infeasible row."""
    tableau, labels = space.tableaux[level], space.labels[level]
    for _ in range(_PIVOTS_PER_VARIABLE * (n + 1)):
        row, worst = -1, -_TOLERANCE
        for r in range(rows):
            if r != lead:
                variable = labels[BASIC, r]
                upper = 0.0 if labels[HELD, variable] else 1.0 if variable < n else math.inf
                if tableau[r, n + 1] > upper:
                    flip(tableau, labels, r, n, upper)
                if tableau[r, n + 1] < worst:
                    row, worst = r, tableau[r, n + 1]
        if row < 0 or tableau[lead, n + 1] > enough or space.stop[0]:
            break
        column = _entering(tableau, labels, row, lead, n)
        if column < 0:
            return row
        _pivot(tableau, rows, n + 2, row, column)
        labels[BASIC, row], labels[FREE, column] = labels[FREE, column], labels[BASIC, row]
        space.state[0].work += rows * n // 4
    return lead


@kernel
def read_multipliers(space: Space, level: int, lead: int, row: int, rows: int, n: int) -> None:
    """Leave in `weights` the multipliers that give a tableau's row."""
    tableau, labels, weights = space.tableaux[level], space.labels[level], space.weights
    for r in range(rows):
        weights[r] = 0.0
    if row != lead and labels[BASIC, row] >= n:
        weights[labels[BASIC, row] - n] = 1.0
    for j in range(n + 1):
        if labels[FREE, j] >= n:
            weights[labels[FREE, j] - n] = tableau[row, j] if row == lead else -tableau[row, j]
    for r in range(rows):
        weights[r] *= -space.scales[r] if labels[FLIPPED, n + r] else space.scales[r]


@kernel
def read_point(space: Space, net: Array, level: int, lead: int, rows: int, n: int) -> None:
    """Leave the inputs in `point`."""
    tableau, labels, inputs = space.tableaux[level], space.labels[level], space.state[0].inputs
    for i in range(inputs):
        space.point[i] = 0.0
    for r in range(rows):
        if r != lead and labels[BASIC, r] < inputs and tableau[r, n + 1] > 0:
            space.point[labels[BASIC, r]] = min(tableau[r, n + 1], 1.0)
    for i in range(inputs):
        step = space.point[i] * (net[i].high - net[i].low)
        space.point[i] = net[i].high - step if labels[FLIPPED, i] else net[i].low + step
