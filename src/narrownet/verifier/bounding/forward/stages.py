"""A network as stages that map zonotopes rigorously, map points quickly, and run backwards."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from narrownet.model.activation import Activation
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.verifier.bounding.forward.relaxations import Band, Rule, Slopes, rule
from narrownet.verifier.bounding.forward.rounding import HUGE, TINY, Flags, Floats, padding, share
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

# Within one pass through a network, symbols are merged when there are more than this.
MAX_SYMBOLS = 768


class Note(NamedTuple):
    """What a stage did to a batch: the ranges of its rows, and its neurons' band if it has any."""

    low: Floats
    high: Floats
    band: Band | None


class Stage:
    """One layer. Arrays have a row per coordinate and a column per cell or point."""

    def __init__(self, layer: Layer, bend: Rule | None = None) -> None:
        self.layer, self.rule = layer, bend
        self.weights, bias = layer.floats
        self.bias = bias[:, None]
        self.bent = layer.size - layer.carry
        arity = layer.activation.arity
        self.arguments = [slice(i, self.bent, arity) for i in range(arity)]
        exact = layer.floats_are_exact
        # A weight that underflowed is off by far less than a rounding of TINY.
        self.sizes = np.abs(self.weights) + (0 if exact else TINY)
        self._up, self._down = np.maximum(self.weights, 0), np.minimum(self.weights, 0)
        self.counts = np.count_nonzero(self.weights, axis=1)[:, None]
        whole = np.column_stack([self.weights, bias])
        plain = _on_grid(whole).all(axis=1) & (self.counts[:, 0] < 2**10)
        if not exact:
            for i in np.flatnonzero(plain).tolist():
                row = layer.rows[i]
                plain[i] = row.constant == bias[i] and all(
                    weight == self.weights[i, j] for j, weight in row.terms
                )
        copies = plain & (self.counts[:, 0] == 1) & (np.abs(whole).sum(axis=1) == 1) & (bias == 0)
        self._copies, self._plain = copies[:, None], (plain & ~copies)[:, None]
        self._any_plain = bool(self._plain.any())

    def affine(self, x: Zonotopes, size: Floats | None = None) -> tuple[Zonotopes, Floats]:
        """Return the rows' values and a bound on their forms' sizes, given one on those of `x`."""
        size = np.abs(x.centre) + x.radius() if size is None else size
        rows, cells, symbols = x.terms.shape
        terms = self.weights @ x.terms.reshape(rows, cells * symbols)
        slack = self.sizes @ x.slack
        slack += padding(self.sizes @ size + np.abs(self.bias), self.counts)
        centre = self.weights @ x.centre + self.bias
        shaped = terms.reshape(len(centre), cells, symbols)
        return Zonotopes(centre, shaped, slack, *self.ranges(x.low, x.high)).tightened()

    def ranges(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Interval arithmetic, unpadded where nothing rounds, so that limits can be met exactly."""
        size = np.maximum(-low, high)
        endless = ~(size < HUGE)
        spoilt = self.sizes @ endless > 0 if endless.any() else None
        if spoilt is not None:
            low, high, size = (np.where(endless, 0, part) for part in (low, high, size))
        rounds = ~self._copies
        if self._any_plain:
            off_grid = self.sizes @ ~(_on_grid(low) & _on_grid(high)) > 2.0**-20
            rounds = rounds & (off_grid | ~self._plain)
        pad = np.where(rounds, padding(self.sizes @ size + np.abs(self.bias), self.counts), 0)
        if spoilt is not None:
            pad[spoilt] = np.inf
        least = self._up @ low + self._down @ high + self.bias - pad
        most = self._up @ high + self._down @ low + self.bias + pad
        return np.fmax(least, -np.inf), np.fmin(most, np.inf)

    def enclose(self, x: Zonotopes, size: Floats | None) -> tuple[Zonotopes, Floats, Note]:
        """Return the layer's outputs, with a new symbol for each neuron that is not linear."""
        z, size = self.affine(x, size)
        if self.rule is None:
            return z, size, Note(z.low, z.high, None)
        band = self.rule.band(self._split(z.low), self._split(z.high))
        bends, (_, cells, symbols) = self.layer.bends, z.terms.shape
        fresh = band.error > 2.0**-44 * np.maximum(-band.low, band.high)
        rank = np.cumsum(fresh, axis=0) - 1
        fresh &= rank < MAX_SYMBOLS
        terms = np.zeros((self.layer.outputs, cells, symbols + min(rank.max() + 1, MAX_SYMBOLS)))
        terms[bends:, :, :symbols] = z.terms[self.bent :]
        centre, error, bulk = band.offset, band.error, np.abs(band.offset) + band.error
        # The forms of rows that overflowed say nothing; a slope of 0 must still cancel them.
        forms = z.centre, z.terms, z.slack, size
        if not np.isfinite(size).all():
            known = np.isfinite(size)
            forms = tuple(  # type: ignore[assignment]
                np.where(known[:, :, None] if part.ndim == 3 else known, part, 0) for part in forms
            )
            for slope, rows in zip(band.slopes, self.arguments, strict=True):
                error = np.where(known[rows] | (slope == 0), error, np.inf)
        for slope, rows in zip(band.slopes, self.arguments, strict=True):
            terms[:bends, :, :symbols] += slope[:, :, None] * forms[1][rows]
            centre = centre + slope * forms[0][rows]
            error, bulk = (
                error + np.abs(slope) * forms[2][rows],
                bulk + np.abs(slope) * forms[3][rows],
            )
        error = error + padding(bulk)
        neuron, cell = np.nonzero(fresh)
        terms[neuron, cell, symbols + rank[neuron, cell]] = error[neuron, cell]
        bent = (
            centre,
            np.where(fresh, 0, error),
            band.low,
            band.high,
            (bulk + error) * (1 + share(0)),
        )
        carried = z.centre, z.slack, z.low, z.high, size
        centre, slack, low, high, size = (
            np.concatenate([a, b[self.bent :]]) for a, b in zip(bent, carried, strict=True)
        )
        y = Zonotopes(centre, terms, slack, np.fmax(low, -np.inf), np.fmin(high, np.inf))
        return y, size, Note(z.low, z.high, band)

    def reads(self, rows: Flags) -> Flags:
        """Return which inputs these rows depend on, however slightly."""
        used = np.array(self.weights[rows].any(axis=0))
        if not self.layer.floats_are_exact:
            used[[j for i in np.flatnonzero(rows) for j, _ in self.layer.rows[i].terms]] = True
        return used

    def _split(self, z: Floats) -> Slopes:
        return tuple(z[rows] for rows in self.arguments)

    def at(self, x: Floats) -> tuple[Floats, Slopes]:
        """Return approximate outputs at points, and the neurons' slopes there."""
        z = self.weights @ x + self.bias
        if self.rule is None:
            return z, ()
        values, slopes = self.rule.at(self._split(z))
        return np.concatenate([values, z[self.bent :]]), slopes

    def backward(self, adjoint: Floats, slopes: Slopes) -> Floats:
        """Return the weights on the rows that go with these on the outputs (last two axes)."""
        if self.rule is None:
            return adjoint
        bends = self.layer.bends
        result = np.empty((*adjoint.shape[:-2], self.layer.size, adjoint.shape[-1]))
        result[..., self.bent :, :] = adjoint[..., bends:, :]
        for slope, rows in zip(slopes, self.arguments, strict=True):
            result[..., rows, :] = slope * adjoint[..., :bends, :]
        return result


def _on_grid(values: Floats) -> Flags:
    """Multiples of 2⁻⁸ up to 2¹²: a thousand products of such numbers add up exactly."""
    scaled = values * 256
    return np.asarray((scaled == np.rint(scaled)) & (np.abs(values) <= 2**12))


class Chain:
    """A network's stages in order."""

    def __init__(self, network: Network) -> None:
        rules: dict[Activation, Rule | None] = {}
        made: dict[int, Stage] = {}
        for layer in network.layers:
            if layer.bends and layer.activation not in rules:
                rules[layer.activation] = rule(layer.activation)
            if id(layer) not in made:
                made[id(layer)] = Stage(layer, rules[layer.activation] if layer.bends else None)
        self.stages = [made[id(layer)] for layer in network.layers]
        self.rows = sum(layer.size for layer in network.layers)
        self.width = max(network.inputs, *(layer.size for layer in network.layers))

    def enclose(self, x: Zonotopes, kept: int, budget: Budget) -> tuple[Zonotopes, list[Note]]:
        """Return supersets of the images, in which the first `kept` symbols keep their meaning."""
        size, notes = None, []
        for stage in self.stages:
            budget.check()
            if x.terms.shape[2] > kept + MAX_SYMBOLS + len(x.centre):
                x, size = x.settled(kept, MAX_SYMBOLS // 2), None
            x, size, note = stage.enclose(x, size)
            notes.append(note)
        return x, notes

    def at(self, x: Floats, budget: Budget) -> tuple[Floats, list[Slopes]]:
        """Return approximate images of points, and each stage's slopes."""
        tape = []
        for stage in self.stages:
            budget.check()
            x, slopes = stage.at(x)
            tape.append(slopes)
        return x, tape

    def backward(self, adjoint: Floats, tape: list[Slopes]) -> Floats:
        """Return the gradient of adjoint · outputs, along the slopes of a pass."""
        for stage, slopes in zip(reversed(self.stages), reversed(tape), strict=True):
            adjoint = stage.weights.T @ stage.backward(adjoint, slopes)
        return adjoint
