"""Tests whether zonotopes miss a union of polytopes, and measures how near points come to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE
from narrownet.model.query import Constraint, Polytope
from narrownet.verifier.bounding.forward.rounding import (
    TINY,
    Flags,
    Floats,
    Indices,
    padding,
    share,
)
from narrownet.verifier.bounding.forward.stages import Stage
from narrownet.verifier.bounding.forward.starts import linear
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

_MAX_COMBINED = 32


class Contact(NamedTuple):
    """Per cell: whether it may meet a target, and of the row that best resists the worst one, its
    weights on the state and its least value. `grazing` says that only rounding is in the way."""

    possible: Flags
    direction: Floats
    margin: Floats
    grazing: Flags


class Targets:
    """The rows of all the polytopes, one after another."""

    def __init__(self, polytopes: Sequence[Polytope], size: int) -> None:
        self.polytopes = [p or (Constraint(Affine((), -ONE)),) for p in polytopes]
        rows = [constraint for polytope in self.polytopes for constraint in polytope]
        self.stage = linear([row.form for row in rows], size)
        self.strict = np.array([row.strict for row in rows], dtype=bool)[:, None]
        self.edges = np.cumsum([0, *map(len, self.polytopes)])
        self._owner = np.repeat(np.arange(len(self.polytopes)), np.diff(self.edges))[:, None]
        lengths = np.linalg.norm(self.stage.weights, axis=1, keepdims=True)
        self._lengths = np.where((lengths > 0) & np.isfinite(lengths), lengths, 1)

    def distance(self, x: Floats) -> tuple[Floats, Floats]:
        """Return roughly how far points lie outside, negative if inside, and the gradient."""
        values = np.fmin(self.stage.at(x)[0] / self._lengths, np.inf)
        worst = np.maximum.reduceat(values, self.edges[:-1])
        row = self._deciding(values, worst.argmin(axis=0))
        return worst.min(axis=0), (self.stage.weights[row] / self._lengths[row]).T

    def _deciding(self, values: Floats, target: Indices) -> Indices:
        own = np.where(self._owner == target, np.fmax(values, -1e308), -np.inf)
        return np.asarray(own.argmax(axis=0))

    def one(self, target: int) -> Stage:
        """Return the rows of one polytope."""
        return linear([row.form for row in self.polytopes[target]], self.stage.layer.inputs)

    def touching(self, x: Zonotopes) -> Flags:
        """Return, per target and cell, whether no single row keeps the two apart."""
        return self._touching(self.stage.affine(x)[0])

    def _touching(self, z: Zonotopes) -> Flags:
        apart = (z.low > 0) | (self.strict & (z.low >= 0))
        return np.asarray(~np.logical_or.reduceat(apart, self.edges[:-1]))

    def contact(self, x: Zonotopes, cuts: Zonotopes | None) -> Contact:
        """Judge cells on which the forms `cuts`, over their first symbols, are known to be ≤ 0."""
        z, size = self.stage.affine(x)
        starts = self.edges[:-1]
        touching = self._touching(z)
        values = z.low / self._lengths
        several = (np.diff(self.edges) > 1) | (cuts is not None)
        for target in np.flatnonzero(touching.any(axis=1) & several)[:_MAX_COMBINED].tolist():
            cells = np.flatnonzero(touching[target])
            rows = np.arange(*self.edges[target : target + 2])
            rows = rows[np.argsort(-values[rows][:, cells], axis=0)[:_MAX_COMBINED]]
            forms = Zonotopes(*(part[rows, cells] for part in z))
            limits = None if cuts is None else cuts.only(touching[target])
            touching[target, cells] = ~(least_subject_to(forms, limits) > 0)
        margins = np.where(touching, np.maximum.reduceat(values, starts), np.inf)
        row, cell = self._deciding(values, margins.argmin(axis=0)), np.arange(touching.shape[1])
        scale = np.where(np.isfinite(size[row, cell]), size[row, cell], 0)
        grazing = z.low[row, cell] >= -(2.0**-42) * scale - TINY * 2**60
        touched = np.asarray(touching.any(axis=0))
        return Contact(touched, self.stage.weights[row].T, values[row, cell], grazing)


def least_subject_to(forms: Zonotopes, cuts: Zonotopes | None) -> Floats:
    """Return a bound from below on the first form where the others, and `cuts`, are ≤ 0.

    Adding multiples μ ≥ 0 of those can only lower it there. The μ come from coordinate ascent.
    """
    centre, terms, slack = forms.centre, forms.terms, forms.slack
    if cuts is not None:
        wide = np.pad(cuts.terms, ((0, 0), (0, 0), (0, terms.shape[2] - cuts.terms.shape[2])))
        centre, slack = np.vstack([centre, cuts.centre]), np.vstack([slack, cuts.slack])
        terms = np.concatenate([terms, wide])
    factors, total = np.zeros_like(centre), terms[0]
    factors[0] = 1
    for row in [*range(1, len(centre))] * min(len(centre) - 1, 3):
        total = total - factors[row, :, None] * terms[row]
        factors[row] = _best_factor(total, terms[row], centre[row] - slack[row])
        total = total + factors[row, :, None] * terms[row]
    radius = np.abs(np.einsum("rb,rbm->bm", factors, terms)).sum(axis=1)
    size = (factors * (np.abs(centre) + slack + np.abs(terms).sum(axis=2))).sum(axis=0)
    spread = radius * (1 + share(terms.shape[2])) + padding(2 * size, len(centre))
    return np.asarray(np.fmax((factors * (centre - slack)).sum(axis=0) - spread, forms.low[0]))


def _best_factor(base: Floats, step: Floats, gain: Floats) -> Floats:
    """Return the μ ≥ 0 that maximises μ·gain − ‖base + μ·step‖₁: a weighted median."""
    if not step.shape[1]:
        return np.zeros_like(gain)
    corners = np.where(step != 0, -base / step, 0)
    order, cell = np.argsort(corners, axis=1), np.arange(len(base))
    passed = np.cumsum(np.abs(step)[cell[:, None], order], axis=1)
    falling = (gain + passed[:, -1])[:, None] <= 2 * passed
    best = np.where(falling.any(axis=1), corners[cell, order[cell, falling.argmax(axis=1)]], 0)
    return np.nan_to_num(np.maximum(best, 0), posinf=0)
