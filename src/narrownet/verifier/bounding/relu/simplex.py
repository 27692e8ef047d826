"""A small linear program. It only proposes multipliers and a point, so its rounding is harmless."""

from typing import Any

from narrownet.verifier.bounding.relu.jit import kernel
from narrownet.verifier.bounding.relu.layout import TINY, Array, Space

_MAX_PIVOTS = 60
_TOLERANCE = 1e-13
# Rows of `Space.labels`. Variable i is input i scaled to [0, 1], and variable inputs + r is the
# room that row r leaves below the maximum. A flipped input is measured from its upper end.
_BASIC, _FREE, _FLIPPED = range(3)


@kernel
def _pivot(tableau: Array, rows: int, columns: int, row: int, column: int) -> None:
    scale = -1 / tableau[row, column]
    tableau[row, column] = -1.0
    for j in range(columns):
        tableau[row, j] *= scale
    for r in range(rows):
        factor = tableau[r, column]
        if r != row and factor != 0:
            tableau[r, column] = 0.0
            for j in range(columns):
                tableau[r, j] += factor * tableau[row, j]


@kernel
def _start(space: Space, net: Array, target: Any) -> int:
    """Fill the tableau at the corner where the highest row is least, and return that row.

    Row r holds a basic variable over the free ones, with its value last. The returned row holds
    the maximum instead. Each plane is scaled by its range, kept in `weights`.
    """
    tableau, labels, n = space.tableau, space.labels, space.state[0].inputs
    count, lead, highest = int(target.stop - target.start), 0, -2.0
    for r in range(count):
        k = space.terms[target.start + r].source
        value, fall, span = space.planes[k, n], 0.0, TINY
        for i in range(n):
            tableau[r, i] = space.planes[k, i] * (net[i].high - net[i].low)
            value += space.planes[k, i] * net[i].low
            fall += min(tableau[r, i], 0.0)
            span += abs(tableau[r, i])
        tableau[r, n], tableau[r, n + 1] = 0.0, value
        space.weights[r] = 1 / max(span, -(value + fall))
        for j in range(n + 2):
            tableau[r, j] *= space.weights[r]
        if (value + fall) * space.weights[r] > highest:
            lead, highest = r, (value + fall) * space.weights[r]
        labels[_BASIC, r] = n + r
    for i in range(n):
        labels[_FREE, i], labels[_FLIPPED, i] = i, tableau[lead, i] < 0
        if labels[_FLIPPED, i]:
            for r in range(count):
                tableau[r, n + 1] += tableau[r, i]
                tableau[r, i] = -tableau[r, i]
    labels[_FREE, n], tableau[lead, n] = n + lead, 1.0
    for r in range(count):
        if r != lead:
            for j in range(n + 2):
                tableau[r, j] = tableau[lead, j] - tableau[r, j]
    return lead


@kernel
def minimax(space: Space, net: Array, target: Any) -> None:
    """Minimise the highest of a target's planes over the box, by the dual simplex method.

    Leave the minimiser in `point` and the planes' multipliers in `weights`.
    """
    tableau, labels, n = space.tableau, space.labels, space.state[0].inputs
    count, lead = int(target.stop - target.start), _start(space, net, target)
    for _ in range(_MAX_PIVOTS):
        row, worst = -1, -_TOLERANCE
        for r in range(count):
            if r != lead:
                if labels[_BASIC, r] < n and tableau[r, n + 1] > 1:
                    labels[_FLIPPED, labels[_BASIC, r]] ^= 1
                    for j in range(n + 2):
                        tableau[r, j] = -tableau[r, j]
                    tableau[r, n + 1] += 1
                if tableau[r, n + 1] < worst:
                    row, worst = r, tableau[r, n + 1]
        if row < 0:
            break
        column, ratio = -1, 1 / TINY
        for j in range(n + 1):
            if tableau[row, j] > _TOLERANCE and tableau[lead, j] < ratio * tableau[row, j]:
                column, ratio = j, tableau[lead, j] / tableau[row, j]
        if column < 0:
            break
        _pivot(tableau, count, n + 2, row, column)
        labels[_BASIC, row], labels[_FREE, column] = labels[_FREE, column], labels[_BASIC, row]

    for i in range(n):
        space.point[i] = 0.0
    for r in range(count):
        variable = labels[_BASIC, r]
        if r != lead and variable >= n:
            space.weights[variable - n] = 0.0
        elif r != lead and tableau[r, n + 1] > 0:
            space.point[variable] = min(tableau[r, n + 1], 1.0)
    for j in range(n + 1):
        if labels[_FREE, j] >= n:
            space.weights[labels[_FREE, j] - n] *= tableau[lead, j]
    for i in range(n):
        step = space.point[i] * (net[i].high - net[i].low)
        space.point[i] = net[i].high - step if labels[_FLIPPED, i] else net[i].low + step
