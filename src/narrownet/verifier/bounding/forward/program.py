"""The unrolled loop as a sparse linear program, whose solver only suggests multipliers."""

from typing import NamedTuple

import numpy as np

from narrownet.model.numbers import nearest_float
from narrownet.verifier.bounding.forward.flow import Flow
from narrownet.verifier.bounding.forward.rounding import Floats, Indices, padding, share
from narrownet.verifier.bounding.forward.stages import Note, Stage


class Kink(NamedTuple):
    """A neuron with two linear pieces: `above` holds where column `sign` is ≥ 0, else `below`.

    Both are rows, and a piece holds when its row is within `slack` of 0. `band` is its band's row.
    """

    sign: int
    above: int
    below: int
    band: int
    slack: float


class Program:
    """Columns and rows, each between two limits, that every orbit of one cell satisfies."""

    def __init__(self, flow: Flow, goal: Stage) -> None:
        """The last column is at least every row of `goal` at the flow's step: minimise it."""
        self.low, self.high, self.floor, self.ceiling = np.zeros((4, 0))
        self.kinks: list[Kink] = []
        self._entries: list[tuple[Indices, Indices, Floats]] = []
        starts, loop = flow.starts, flow.loop
        parameters = self._columns(flow.low[: flow.free, 0], flow.high[: flow.free, 0])
        inputs = [parameters]
        if starts.cuts:
            cuts = self._affine(starts.limits, parameters)
            self.high[cuts] = np.minimum(self.high[cuts], 0)
        x = self._affine(starts.embedding, parameters)
        for _, notes in flow.tape:
            inputs.append(self._columns(*loop.noise))
            x = np.concatenate([x, inputs[-1]])
            for stage, note in zip(loop.chain.stages, notes, strict=True):
                x = self._bend(stage, note, self._affine(stage, x, note))
        rows = self._affine(goal, x)
        most = self._columns(self.low[rows].max(keepdims=True), self.high[rows].max(keepdims=True))
        self._rows([(rows, 1.0), (most.repeat(len(rows)), -1.0)], -np.inf, 0.0)
        self.inputs = np.concatenate(inputs)
        self.row, self.column, self.value = map(np.concatenate, zip(*self._entries, strict=True))
        self._most_terms = np.bincount(self.column).max()

    def _columns(self, low: Floats, high: Floats) -> Indices:
        self.low, self.high = np.append(self.low, low), np.append(self.high, high)
        return np.arange(len(self.low) - len(low), len(self.low))

    def _rows(
        self, terms: list[tuple[Indices, Floats | float]], low: Floats | float, high: Floats | float
    ) -> Indices:
        zero = np.zeros(len(terms[0][0]))
        rows = len(self.floor) + np.arange(len(zero))
        self.floor = np.append(self.floor, low + zero)
        self.ceiling = np.append(self.ceiling, high + zero)
        self._entries += [(rows, columns, weights + zero) for columns, weights in terms]
        return rows

    def _affine(self, stage: Stage, x: Indices, note: Note | None = None) -> Indices:
        low, high = self.low[x, None], self.high[x, None]
        least, most = stage.ranges(low, high) if note is None else (note.low, note.high)
        z, bias = self._columns(least[:, 0], most[:, 0]), stage.bias[:, 0]
        pad = np.zeros(len(z))
        if not stage.layer.floats_are_exact:
            pad = padding(stage.sizes @ np.maximum(-low, high)[:, 0] + np.abs(bias))
        rows = self._rows([(z, 1.0)], bias - pad, bias + pad)
        i, j = np.nonzero(stage.weights)
        self._entries.append((rows[i], x[j], -stage.weights[i, j]))
        return z

    def _bend(self, stage: Stage, note: Note, z: Indices) -> Indices:
        band = note.band
        if band is None:
            return z
        y = self._columns(band.low[:, 0], band.high[:, 0])
        arguments = [z[rows] for rows in stage.arguments]
        offset, error = band.offset[:, 0], band.error[:, 0]
        error = np.where(error == 0, 0, error + padding(np.abs(offset) + error))
        terms = [(a, -slope[:, 0]) for a, slope in zip(arguments, band.slopes, strict=True)]
        bands = self._rows([(y, 1.0), *terms], offset - error, offset + error)
        if stage.layer.activation.piecewise_linear:
            undecided = (self.low[arguments[0]] < 0) & (self.high[arguments[0]] >= 0) & (error > 0)
            self._pieces(stage, *(a[undecided] for a in (y, arguments[0], arguments[-1], bands)))
        return np.concatenate([y, z[stage.bent :]])

    def _pieces(
        self, stage: Stage, y: Indices, sign: Indices, value: Indices, bands: Indices
    ) -> None:
        activation = stage.layer.activation
        leak = nearest_float(activation.parameter)
        slack = padding(abs(leak) * np.maximum(-self.low, self.high)[value]) * bool(
            activation.parameter
        )
        # A rectifier is the greater of its pieces, or the lesser if it leaks more than it passes.
        gate = activation.name == "gate"
        low = -np.inf if gate or activation.parameter > 1 else -slack
        high = np.inf if gate or activation.parameter <= 1 else slack
        above = self._rows([(y, 1.0), (value, -1.0)], low, high)
        below = self._rows([(y, 1.0), (value, -leak)], low, high)
        self.kinks += map(Kink, *(a.tolist() for a in (sign, above, below, bands, slack)))

    def least(self, multipliers: Floats, cost: float) -> float:
        """Return a rigorous bound from below on cost · the last column, from any multipliers.

        The objective is multipliers · rows plus what is left on the columns, and both have limits.
        """
        limit = np.where(multipliers > 0, self.floor, self.ceiling)
        usable = np.isfinite(limit)
        multipliers, limit = np.where(usable, multipliers, 0), np.where(usable, limit, 0)
        products, columns = multipliers[self.row] * self.value, len(self.low)
        left = -np.bincount(self.column, products, columns)
        sizes = np.bincount(self.column, np.abs(products), columns).astype(float)
        left[-1], sizes[-1] = left[-1] + cost, sizes[-1] + cost
        reach = np.maximum(np.abs(self.low), np.abs(self.high))
        terms = np.append(multipliers * limit, np.minimum(left * self.low, left * self.high))
        error = padding(np.abs(terms).sum(), len(terms)) + padding(sizes, self._most_terms) @ reach
        return float(np.fmax(terms.sum() - error * (1 + share(columns)), -np.inf))
