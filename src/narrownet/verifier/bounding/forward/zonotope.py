"""Batches of zonotopes: coordinates as affine forms in shared symbols that range over [−1, 1]."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from narrownet.verifier.bounding.forward.rounding import Flags, Floats, ball, padding, share


class Zonotopes(NamedTuple):
    """Coordinate i of cell b is within slack[i, b] of centre[i, b] + terms[i, b] · symbols.

    It also lies in [low, high], whose ends may be infinite and are never NaN. A form that holds
    NaN or an infinity says nothing.
    """

    centre: Floats
    terms: Floats
    slack: Floats
    low: Floats
    high: Floats

    @staticmethod
    def of(low: Floats, high: Floats) -> Zonotopes:
        """Return boxes, with symbol i for coordinate i."""
        centre, radius = ball(low, high)
        return Zonotopes(centre, _diagonal(radius), np.zeros_like(centre), low, high)

    def joined(self, low: Floats, high: Floats) -> Zonotopes:
        """Return these with more coordinates, each over its own range and with a new symbol."""
        fresh = Zonotopes.of(low, high)
        rows, cells, symbols = self.terms.shape
        terms = np.zeros((rows + len(low), cells, symbols + len(low)))
        terms[:rows, :, :symbols], terms[rows:, :, symbols:] = self.terms, fresh.terms
        parts = zip(self, fresh, strict=True)
        return Zonotopes(*(terms if a.ndim == 3 else np.concatenate([a, b]) for a, b in parts))

    def sides(self) -> Floats:
        """Return bounds from below on each coordinate and then on each one's negative."""
        return np.vstack([self.low, -self.high])

    def radius(self) -> Floats:
        """Return a bound on how far each form strays from its centre."""
        symbols = self.terms.shape[2]
        total: Floats = np.abs(self.terms) @ np.ones(symbols) + self.slack
        return np.asarray(total * (1 + share(symbols)))

    def tightened(self) -> tuple[Zonotopes, Floats]:
        """Return these with the ranges that the forms imply, and a bound on each form's size."""
        radius = self.radius()
        size = np.abs(self.centre) + radius
        radius += padding(size)
        low, high = (
            np.fmax(self.low, self.centre - radius),
            np.fmin(self.high, self.centre + radius),
        )
        return Zonotopes(self.centre, self.terms, self.slack, low, high), size

    def settled(self, kept: int, limit: int) -> Zonotopes:
        """Return supersets with no slack and about `limit` symbols, the first `kept` untouched."""
        middle, reach = ball(self.low, self.high)
        # A form much looser than its own range only spreads its looseness.
        useful = self.radius() <= 4 * reach
        centre, terms, slack = self.centre, self.terms, self.slack
        if not useful.all():
            centre, slack = np.where(useful, centre, middle), np.where(useful, slack, reach)
            terms = np.where(useful[:, :, None], terms, 0)
        if terms.shape[2] > kept + limit:
            rest, lost = _merged(terms[:, :, kept:], limit * 2 // 3)
            terms, slack = np.concatenate([terms[:, :, :kept], rest], axis=2), slack + lost
        terms = np.concatenate([terms, _diagonal(slack * (1 + share(0)))], axis=2)
        return Zonotopes(centre, terms, np.zeros_like(slack), self.low, self.high)

    def only(self, cells: Flags) -> Zonotopes:
        """Return some of the batch."""
        return Zonotopes(*(part[:, cells] for part in self))


def _diagonal(radius: Floats) -> Floats:
    rows, cells = radius.shape
    terms = np.zeros((rows, cells, rows))
    terms[np.arange(rows), :, np.arange(rows)] = radius
    return terms


def _merged(terms: Floats, count: int) -> tuple[Floats, Floats]:
    """Return `count` generators and a box whose sum holds the zonotope of `terms`.

    Each small generator g joins the large one h most nearly parallel to it: g = a·h + r for any a,
    so h grows by |a| and only r is boxed. Boxing all of g would wrap at every turn of a rotation.
    """
    generators = terms.transpose(1, 2, 0)
    scale = np.abs(generators).sum(axis=1, keepdims=True)
    scaled = np.nan_to_num(generators / scale)
    length = np.sqrt(np.einsum("bmn,bmn->bm", scaled, scaled))
    order = np.argsort(-length, axis=1)
    cell = np.arange(len(order))[:, None]
    large, small = order[:, :count], order[:, count:]
    inverse = np.where(length[cell, large] > 2.0**-40, 1 / length[cell, large], 0)
    overlap = scaled[cell, small] @ (scaled[cell, large] * inverse[:, :, None]).transpose(0, 2, 1)
    host = np.abs(overlap).argmax(axis=2)
    factor = np.take_along_axis(overlap, host[:, :, None], axis=2)[:, :, 0] * inverse[cell, host]
    hosts, guests = generators[cell, large], generators[cell, small]
    rest = guests - factor[:, :, None] * hosts[cell, host]
    worth = np.abs(rest / (scale + 2.0**-900)).sum(2) < np.abs(scaled[cell, small]).sum(2) / 2
    factor, rest = np.where(worth, factor, 0), np.where(worth[:, :, None], rest, guests)
    growth = np.bincount((cell * count + host).ravel(), np.abs(factor).ravel(), large.size)
    grown = hosts * (1 + growth.reshape(large.shape))[:, :, None]
    lost = np.abs(rest).sum(axis=1)
    lost += padding(scale[:, 0] + np.abs(grown).sum(axis=1) + lost, 2 * terms.shape[2])
    return grown.transpose(2, 0, 1), lost.T
