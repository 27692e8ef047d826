"""Exact Euclidean geometry of a target: how far a state is from it, and polytopes around it.

A target is a polytope over a start X and a state Y. Distance is measured in Y, with X fixed.
"""

from collections.abc import Sequence

from gmpy2 import isqrt

from narrownet.model.affine import Affine
from narrownet.model.matrices import exact_matrix, rational_rows
from narrownet.model.numbers import ONE, ZERO, Point, Rational
from narrownet.model.query import Constraint, Polytope

_ROOT_BITS = 16


def root_above(square: Rational) -> Rational:
    """Return a short dyadic at least √square, and above it by less than one part in 10,000."""
    if not square:
        return ZERO
    size = square.numerator.bit_length() - square.denominator.bit_length()
    unit = Rational(2) ** (size // 2 - _ROOT_BITS)
    scaled = -(-square // (unit * unit))
    return (isqrt(scaled - 1) + 1) * unit


def widened(constraint: Constraint, inputs: int, radius: Rational) -> Constraint:
    """Return a half-space that holds every Y within `radius` of the constraint's."""
    square = sum((a * a for i, a in constraint.form.terms if i >= inputs), ZERO)
    return Constraint(constraint.form - radius * root_above(square)) if square else constraint


def separate(target: Polytope, start: Point, state: Point) -> tuple[Rational | None, Constraint]:
    """Return the squared distance from `state` to the target, and a constraint that it implies.

    The constraint alone is just as far away. The distance is None if no Y goes with this start,
    and the constraint then excludes the start.
    """
    n, point = len(start), (*start, *state)
    # Each constraint as a·d + b ≤ 0 on the displacement d of Y.
    rows = [[*c.form.dense(len(point))[n:], c.form(point)] for c in target]
    if any(c.strict for c in target):
        # With strict constraints, there is a solution iff a·d + b·t ≤ −[strict] has one with t ≥ 1.
        scaled = [[*row, Rational(c.strict)] for row, c in zip(rows, target, strict=True)]
        square, weights = _least_norm([*scaled, [*[ZERO] * len(state), -ONE, ONE]])
        if square is None:
            return None, _combine(target, weights)
    square, weights = _least_norm(rows)
    return square, _combine(target, weights)


def _combine(target: Polytope, weights: Sequence[Rational]) -> Constraint:
    used = [(c, weight) for c, weight in zip(target, weights, strict=False) if weight]
    form = sum((c.form * weight for c, weight in used), Affine())
    largest = max((abs(a) for _, a in form.terms), default=ONE)
    return Constraint(form / largest, any(c.strict for c, _ in used))


def _least_norm(rows: Sequence[Sequence[Rational]]) -> tuple[Rational | None, list[Rational]]:
    """Return the least |d|² with a·d + b ≤ 0 for all rows (a, b), or None, and the multipliers.

    This is least-distance programming: the combination of the rows, with weights ≥ 0, that comes
    closest to (0, ..., 0, 1) gives the nearest point, and reaches it only if there is none.
    """
    if not rows:
        return ZERO, []
    goal = [*[ZERO] * (len(rows[0]) - 1), ONE]
    weights = _nonnegative_least_squares(rows, goal)
    *direction, gap = _residual(rows, weights, goal)
    square = _dot(direction, direction) / (gap * gap) if gap else None
    return square, [weights.get(i, ZERO) for i in range(len(rows))]


def _nonnegative_least_squares(
    rows: Sequence[Sequence[Rational]], goal: Sequence[Rational]
) -> dict[int, Rational]:
    """Lawson and Hanson's active-set method. In exact numbers each round lowers the residual."""
    weights: dict[int, Rational] = {}
    while True:
        residual = _residual(rows, weights, goal)
        gain, entering = max((_dot(row, residual), i) for i, row in enumerate(rows))
        if gain <= 0:
            return weights
        weights[entering] = ZERO
        while True:
            best = dict(zip(weights, _least_squares([rows[i] for i in weights], goal), strict=True))
            if all(weight > 0 for weight in best.values()):
                weights = best
                break
            share = min(w / (w - best[i]) for i, w in weights.items() if best[i] <= 0)
            moved = {i: w + share * (best[i] - w) for i, w in weights.items()}
            weights = {i: w for i, w in moved.items() if w}


def _least_squares(rows: Sequence[Sequence[Rational]], goal: Sequence[Rational]) -> list[Rational]:
    matrix, wanted = exact_matrix(rows), exact_matrix([goal])
    solution = (matrix * matrix.transpose()).solve(matrix * wanted.transpose())
    return [x for (x,) in rational_rows(solution)]


def _residual(
    rows: Sequence[Sequence[Rational]], weights: dict[int, Rational], goal: Sequence[Rational]
) -> list[Rational]:
    return [x - sum((w * rows[i][j] for i, w in weights.items()), ZERO) for j, x in enumerate(goal)]


def _dot(left: Sequence[Rational], right: Sequence[Rational]) -> Rational:
    return sum((a * b for a, b in zip(left, right, strict=True)), ZERO)
