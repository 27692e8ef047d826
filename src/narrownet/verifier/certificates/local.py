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
from narrownet.model.certificates.conditions import Condition, faces
from narrownet.model.certificates.quadratic import squares
from narrownet.model.enclosure import ball
from narrownet.model.numbers import ONE, ZERO, Box, Point, Rational, as_text
from narrownet.model.precision import working_precision
from narrownet.model.proof import Record
from narrownet.model.query import Constraint
from narrownet.model.system.circuit import Circuit
from narrownet.verifier.certificates.conditions import violated
from narrownet.verifier.certificates.draft import Draft, written_squares
from narrownet.verifier.certificates.expansion import Expansion, NoExpansionError, Polynomial
from narrownet.verifier.certificates.sampling import on_cube

Matrix: TypeAlias = list[list[Rational]]

_BITS, _NO_ERROR = 96, 2.0**-30
_REACHES = [Rational(1, 2**k) for k in (3, 6, 10, 14, 20)]
_LEAST_REACH = Rational(1, 2**30)


class Unproved(Enum):
    """Why a function is not known to be negative near a point."""

    REFUTED = "it is positive along some ray"
    OPEN = "its lowest terms do not decide"


def negative_near(
    circuit: Circuit,
    form: Affine,
    point: Point,
    radii: Point,
    disturbances: Box,
    budget: Budget,
    proof: Draft,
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
        error, surface = float(rest[degree].abs_upper()), proof.fresh()
        found = _margin(expansion, leading, len(point), error, budget, surface)
        if found is Unproved.REFUTED:
            return found
        if isinstance(found, tuple) and (shorter := _dominated(rest[degree:], found[0], reach)):
            proof.add(["near", order, expansion.choices, as_text(found[0]), found[1]], surface)
            return shorter
        if rest[degree] < _NO_ERROR and found is Unproved.OPEN:
            break
    return Unproved.OPEN


def _margin(
    expansion: Expansion,
    leading: Polynomial,
    states: int,
    error: float,
    budget: Budget,
    proof: Draft,
) -> tuple[Rational, Record | None] | Unproved:
    """Return m > 0 such that the leading terms are at most −m on the surface of the cube.

    With it come the squares that show so, unless the proof has sections for that.
    """
    circuit = expansion.directions
    if all(len(monomial) == 2 and monomial[1] < states for monomial in leading):
        matrix = _matrix(leading, states)
        eigenvalues = np.linalg.eigvalsh(np.array(matrix, float))
        highest, size = eigenvalues[-1], np.abs(eigenvalues).max()
        margin = Rational(-0.9 * highest)
        shifted = [
            [-a - margin * (i == j) for j, a in enumerate(row)] for i, row in enumerate(matrix)
        ]
        if margin > 0 and (found := squares(shifted)) is not None:
            return margin, written_squares(found)
    else:
        form, extra = expansion.form(leading), len(circuit.inputs) - states
        noise = np.random.default_rng(0).choice([-1.0, 1.0], (len(rays := on_cube(states)), extra))
        points = np.hstack([rays, noise])
        values = Simulation(Program(circuit.graph([form])), points, points.shape[1]).states
        highest, size = values.max(), np.abs(values).max()
        boxes = [face + ((-ONE, ONE),) * extra for face in faces(((-ONE, ONE),) * states)]
        for share in (2, 16, 256) if highest < 0 else ():
            margin = Rational(-highest / share)
            below = Condition(circuit, boxes, [("", (Constraint(-form - margin),))])
            if not violated(below, budget, proof):
                return margin, None
    return Unproved.REFUTED if highest > error + 1e-9 * size else Unproved.OPEN


def _dominated(sizes: Sequence[arb], margin: Rational, reach: Rational) -> Rational | None:
    """Return a reach up to which Σ sizes[k]·t^k stays below the margin."""
    with working_precision(_BITS):
        while reach >= _LEAST_REACH:
            rest = sum((size * ball(reach**k) for k, size in enumerate(sizes)), arb(0))
            if rest * (1 + _NO_ERROR) < ball(margin):
                return reach
            reach /= 2
    return None


def never_positive(circuit: Circuit, form: Affine, box: Box) -> Record | None:
    """Return choices and squares that show a form to be minus a sum of squares all over a box.

    It must be a quadratic, apart from even monomials, though more may cancel on the way.
    """
    centre = tuple(ZERO if a < 0 < b else (a + b) / 2 for a, b in box)
    radii = tuple(max(x - a, b - x) for x, (a, b) in zip(centre, box, strict=True))
    with working_precision(_BITS):
        try:
            model = (expansion := Expansion(centre, radii, ONE, 6)).of(circuit, form)
        except (NoExpansionError, OverflowError):
            return None
    size = len(box)
    if not model.exact or model.constant.terms:
        return None
    rest = {m: a for m, a in model.polynomial.items() if len(m) < 3 or a > 0 or m[::2] != m[1::2]}
    if any(len(monomial) > 2 or monomial[-1] >= size for monomial in rest):
        return None
    # With a further variable that is 1, it is a quadratic form.
    terms = {(*m, size, size)[:2]: -a for m, a in {**rest, (): model.constant.constant}.items()}
    if (found := squares(_matrix(terms, size + 1))) is None:
        return None
    variables = [*map(Affine.variable, range(size)), Affine((), ONE)]
    return [
        expansion.choices,
        written_squares([(w, line.substitute(variables)) for w, line in found]),
    ]


def unexcused(condition: Condition, proof: Draft) -> Condition:
    """Return a condition without the violations that its excuses rule out."""
    (box,), left = condition.boxes, []
    for violation, forms in zip(condition.violations, condition.excuses, strict=True):
        for which, form in enumerate(forms):
            if shown := never_positive(condition.circuit, form, box):
                proof.add(["excuse", which, *shown])
                break
        else:
            left.append(violation)
            proof.add(*[["excuse"]] * bool(forms))
    return Condition(condition.circuit, [box], left)


def _matrix(quadratic: Polynomial, size: int) -> Matrix:
    matrix = [[ZERO] * size for _ in range(size)]
    for (i, j), coefficient in quadratic.items():
        matrix[i][j] += coefficient / 2
        matrix[j][i] += coefficient / 2
    return matrix
