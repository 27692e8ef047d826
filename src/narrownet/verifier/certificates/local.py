"""Signs of a function where it touches 0, so that no splitting of boxes would end.

Near such a point the terms of lowest degree decide. They are homogeneous, so it is enough to bound
them on the surface of a cube. For a smooth system that is a matrix inequality, checked exactly.
"""

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from typing import TypeAlias

import numpy as np
from flint import arb

from narrownet.domains.affine.program import Program
from narrownet.domains.affine.simulation import Simulation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.enclosure import ball
from narrownet.model.numbers import ONE, ZERO, Box, Point, Rational
from narrownet.model.precision import working_precision
from narrownet.model.query import Constraint
from narrownet.model.system.circuit import Circuit
from narrownet.verifier.certificates.conditions import faces, violated
from narrownet.verifier.certificates.expansion import Expansion, NoExpansionError, Polynomial
from narrownet.verifier.certificates.sampling import on_cube

Matrix: TypeAlias = list[list[Rational]]

_BITS, _NO_ERROR = 96, 2.0**-60
_REACHES = [Rational(1, 2**k) for k in (3, 6, 10, 14, 20)]
_LEAST_REACH = Rational(1, 2**30)


class Unproved(Enum):
    """Why a function is not known to be negative near a point."""

    REFUTED = "it is positive along some ray"
    OPEN = "its lowest terms do not decide"


def negative_near(
    circuit: Circuit, form: Affine, point: Point, radii: Point, disturbances: Box, budget: Budget
) -> Rational | Unproved:
    """Return r such that form ≤ −m·t^k at point + t·radii·d, for t ≤ r and d on the cube's surface.

    Here m and k are positive, and the form is 0 at the point, whatever the disturbances are.
    """
    for reach in _REACHES:
        for order in (2, 4):
            budget.check()
            expansion = None
            with working_precision(_BITS), suppress(NoExpansionError, OverflowError):
                model = (begun := Expansion(point, radii, reach, order, disturbances)).of(
                    circuit, form
                )
                expansion, (degree, leading, rest) = begun, begun.lowest(model)
            if expansion is None or leading:
                break
        if expansion is None:
            continue
        if model.constant != Affine() or not leading:
            return Unproved.OPEN
        # A kink nearby leaves errors of too low a degree, or too large. A shorter reach avoids it.
        if not degree or not all(size.is_zero() for size in rest[:degree]):
            continue
        margin = _margin(expansion, leading, len(point), float(rest[degree].abs_upper()), budget)
        if margin is Unproved.REFUTED:
            return margin
        if isinstance(margin, Rational) and (found := _dominated(rest[degree:], margin, reach)):
            return found
        if rest[degree] < _NO_ERROR and margin is Unproved.OPEN:
            break
    return Unproved.OPEN


def _margin(
    expansion: Expansion, leading: Polynomial, states: int, error: float, budget: Budget
) -> Rational | Unproved:
    """Return m > 0 such that the leading terms are at most −m on the surface of the cube."""
    circuit = expansion.directions
    if all(len(monomial) == 2 and monomial[1] < states for monomial in leading):
        matrix = _matrix(leading, states)
        eigenvalues = np.linalg.eigvalsh(np.array(matrix, float))
        highest, size = eigenvalues[-1], np.abs(eigenvalues).max()
        margin = Rational(-0.9 * highest)
        shifted = [
            [-a - margin * (i == j) for j, a in enumerate(row)] for i, row in enumerate(matrix)
        ]
        if margin > 0 and squares(shifted) is not None:
            return margin
    else:
        form, extra = expansion.form(leading), len(circuit.inputs) - states
        noise = np.random.default_rng(0).choice([-1.0, 1.0], (len(rays := on_cube(states)), extra))
        points = np.hstack([rays, noise])
        values = Simulation(Program(circuit.graph([form])), points, points.shape[1]).states
        highest, size = values.max(), np.abs(values).max()
        boxes = [face + ((-ONE, ONE),) * extra for face in faces(((-ONE, ONE),) * states)]
        for share in (2, 16, 256) if highest < 0 else ():
            margin = Rational(-highest / share)
            if not violated(circuit, boxes, [("", (Constraint(-form - margin),))], budget):
                return margin
    return Unproved.REFUTED if highest > error + 1e-9 * size else Unproved.OPEN


def _dominated(sizes: Sequence[arb], margin: Rational, reach: Rational) -> Rational | None:
    """Return a reach up to which Σ sizes[k]·t^k stays below the margin."""
    with working_precision(_BITS):
        while reach >= _LEAST_REACH:
            if sum((size * ball(reach**k) for k, size in enumerate(sizes)), arb(0)) < ball(margin):
                return reach
            reach /= 2
    return None


def never_positive(circuit: Circuit, form: Affine, box: Box) -> bool:
    """Whether a form is, all over a box, exactly a polynomial that is minus a sum of squares.

    It must be a quadratic, apart from even monomials, though more may cancel on the way.
    """
    centre = tuple(ZERO if a < 0 < b else (a + b) / 2 for a, b in box)
    radii = tuple(max(x - a, b - x) for x, (a, b) in zip(centre, box, strict=True))
    with working_precision(_BITS):
        try:
            model = Expansion(centre, radii, ONE, 6).of(circuit, form)
        except (NoExpansionError, OverflowError):
            return False
    size = len(box)
    if not model.exact or model.constant.terms:
        return False
    rest = {m: a for m, a in model.polynomial.items() if len(m) < 3 or a > 0 or m[::2] != m[1::2]}
    if any(len(monomial) > 2 or monomial[-1] >= size for monomial in rest):
        return False
    # With a further variable that is 1, it is a quadratic form.
    terms = {(*m, size, size)[:2]: -a for m, a in {**rest, (): model.constant.constant}.items()}
    return squares(_matrix(terms, size + 1)) is not None


def _matrix(quadratic: Polynomial, size: int) -> Matrix:
    matrix = [[ZERO] * size for _ in range(size)]
    for (i, j), coefficient in quadratic.items():
        matrix[i][j] += coefficient / 2
        matrix[j][i] += coefficient / 2
    return matrix


def squares(matrix: Matrix) -> list[tuple[Rational, Affine]] | None:
    """Return a symmetric matrix's form as Σ weight · line², or None if it can be negative."""
    rows, found = [list(row) for row in matrix], []
    for k in range(len(rows)):
        pivot = rows[k]
        if pivot[k] < 0 or (not pivot[k] and any(pivot)):
            return None
        if pivot[k]:
            found.append((pivot[k], Affine.of(enumerate(pivot)) / pivot[k]))
            rows = [
                [a - row[k] * b / pivot[k] for a, b in zip(row, pivot, strict=True)] for row in rows
            ]
    return found
