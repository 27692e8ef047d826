"""Polytopes seen along two axes, as polygons."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from narrownet.model.affine import Affine
from narrownet.model.numbers import ZERO, Rational
from narrownet.model.query import Polytope
from narrownet.report.axis import Axis

Corner: TypeAlias = tuple[float, float]


class Shadow(NamedTuple):
    """Where a polytope's constraints on the two axes hold. It is `whole` if it has no others."""

    corners: list[Corner]
    whole: bool


def rectangle(across: Sequence[float], up: Sequence[float]) -> list[Corner]:
    """Return the corners of a box, in order."""
    return [(across[0], up[0]), (across[1], up[0]), (across[1], up[1]), (across[0], up[1])]


def shadow(
    polytope: Polytope, forms: Sequence[Affine], axes: Sequence[Axis], window: list[Corner]
) -> Shadow | None:
    """Cut `window` by the constraints that only read the two `forms`; None if all are of others."""
    corners, used = window, 0
    for constraint in polytope:
        if (weights := _in_terms_of(constraint.form, *forms)) is None:
            continue
        used += 1
        constant = constraint.form.constant + sum(
            w * a.offset for w, a in zip(weights, axes, strict=True)
        )
        line = [constant, *(w * axis.unit for w, axis in zip(weights, axes, strict=True))]
        size = max(map(abs, line)) or 1
        corners = _cut(corners, *(float(x / size) for x in line))
    return Shadow(corners, used == len(polytope)) if corners and (used or not polytope) else None


def _in_terms_of(form: Affine, first: Affine, second: Affine) -> tuple[Rational, Rational] | None:
    """Return a and b with form = a·first + b·second + a constant. `first` may be 0."""
    index, pivot = second.terms[0]

    def reduced(other: Affine) -> tuple[Rational, Affine]:
        factor = dict(other.terms).get(index, ZERO) / pivot
        return factor, Affine(other.terms) - second * factor

    (b, rest), (overlap, other) = reduced(form), reduced(first)
    a = rest.terms[0][1] / other.terms[0][1] if rest.terms and other.terms else ZERO
    return (a, b - a * overlap) if rest == other * a else None


def _cut(corners: list[Corner], constant: float, a: float, b: float) -> list[Corner]:
    """Return the part of a convex polygon where constant + a·x + b·y ≤ 0, up to rounding."""
    values = [constant + a * x + b * y for x, y in corners]
    slack = 1e-12 * max((abs(constant) + abs(a * x) + abs(b * y) for x, y in corners), default=0)
    kept = []
    for i, (p, u) in enumerate(zip(corners, values, strict=True)):
        q, v = corners[i - 1], values[i - 1]
        if (u > slack) != (v > slack):
            t = min(max(v / (v - u), 0), 1)
            kept.append((q[0] + t * (p[0] - q[0]), q[1] + t * (p[1] - q[1])))
        if u <= slack:
            kept.append(p)
    return kept


def hull(points: Iterable[Corner]) -> list[Corner]:
    """Return the corners of the convex hull, in order."""
    ordered = sorted(set(points))
    chains: list[list[Corner]] = [[], []]
    for chain, run in zip(chains, (ordered, ordered[::-1]), strict=True):
        for x, y in run:
            while len(chain) > 1:
                (ax, ay), (bx, by) = chain[-2:]
                if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                    break
                chain.pop()
            chain.append((x, y))
    return list(itertools.chain(chains[0], chains[1][1:]))
