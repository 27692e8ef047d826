"""A small linear program. It only proposes multipliers and a point, so its rounding is harmless."""

from narrownet.verifier.bounding.relu.jit import kernel
from narrownet.verifier.bounding.relu.layout import TINY, Array, Space

_PIVOTS_PER_VARIABLE = 6
_TOLERANCE = 1e-13
# A maximum this far above 0 refutes the target, and will still do so with rounded slopes.
_REFUTED = 1e-3
# Rows of `Space.labels`. Variables below n are the program's, and variable n + r is the room that
# row r leaves below its limit. A flipped variable is measured from its upper end.
_BASIC, _FREE, _FLIPPED = range(3)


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
def _start(space: Space, count: int, rows: int, n: int) -> int:
    """Fill the tableau at the corner where the highest row is least, and return that row.

    Row r holds a basic variable over the free ones, with its value last. The returned row holds
    the maximum instead. Each row is scaled by its range, kept in `weights`.
    """
    tableau, labels, lead, highest = space.tableau, space.labels, 0, -2.0
    for r in range(rows):
        value, fall, span = space.program[r, n], 0.0, TINY
        for i in range(n):
            tableau[r, i] = space.program[r, i]
            fall += min(tableau[r, i], 0.0)
            span += abs(tableau[r, i])
        tableau[r, n], tableau[r, n + 1] = 0.0, value
        space.weights[r] = 1 / max(span, -(value + fall))
        for j in range(n + 2):
            tableau[r, j] *= space.weights[r]
        if r < count and (value + fall) * space.weights[r] > highest:
            lead, highest = r, (value + fall) * space.weights[r]
        labels[_BASIC, r] = n + r
    for i in range(n):
        labels[_FREE, i], labels[_FLIPPED, i] = i, tableau[lead, i] < 0
        if labels[_FLIPPED, i]:
            for r in range(rows):
                tableau[r, n + 1] += tableau[r, i]
                tableau[r, i] = -tableau[r, i]
    labels[_FREE, n], tableau[lead, n] = n + lead, 1.0
    for r in range(rows):
        if r != lead:
            for j in range(n + 2):
                tableau[r, j] = (tableau[lead, j] if r < count else 0.0) - tableau[r, j]
    return lead


@kernel
def minimax(space: Space, net: Array, count: int, rows: int, n: int) -> None:
    """Minimise the highest of the program's first `count` rows, keeping the others at most 0.

    This is the dual simplex method. It leaves the inputs in `point` and multipliers in `weights`.
    """
    tableau, labels, state = space.tableau, space.labels, space.state[0]
    lead = _start(space, count, rows, n)
    for _ in range(_PIVOTS_PER_VARIABLE * (n + 1)):
        row, worst = -1, -_TOLERANCE
        for r in range(rows):
            if r != lead:
                if labels[_BASIC, r] < n and tableau[r, n + 1] > 1:
                    labels[_FLIPPED, labels[_BASIC, r]] ^= 1
                    for j in range(n + 2):
                        tableau[r, j] = -tableau[r, j]
                    tableau[r, n + 1] += 1
                if tableau[r, n + 1] < worst:
                    row, worst = r, tableau[r, n + 1]
        if row < 0 or tableau[lead, n + 1] > _REFUTED or space.stop[0]:
            break
        column, ratio = -1, 1 / TINY
        for j in range(n + 1):
            if tableau[row, j] > _TOLERANCE and tableau[lead, j] < ratio * tableau[row, j]:
                column, ratio = j, tableau[lead, j] / tableau[row, j]
        if column < 0:
            break
        _pivot(tableau, rows, n + 2, row, column)
        labels[_BASIC, row], labels[_FREE, column] = labels[_FREE, column], labels[_BASIC, row]
        state.work += rows * n // 4

    for i in range(state.inputs):
        space.point[i] = 0.0
    for r in range(rows):
        variable = labels[_BASIC, r]
        if r != lead and variable >= n:
            space.weights[variable - n] = 0.0
        elif r != lead and variable < state.inputs and tableau[r, n + 1] > 0:
            space.point[variable] = min(tableau[r, n + 1], 1.0)
    for j in range(n + 1):
        if labels[_FREE, j] >= n:
            space.weights[labels[_FREE, j] - n] *= tableau[lead, j]
    for i in range(state.inputs):
        step = space.point[i] * (net[i].high - net[i].low)
        space.point[i] = net[i].high - step if labels[_FLIPPED, i] else net[i].low + step
