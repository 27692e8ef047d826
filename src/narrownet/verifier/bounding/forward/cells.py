"""The cells that a search has yet to settle, and how they are halved."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from narrownet.verifier.bounding.forward.rounding import Flags, Floats, Indices

# The open cells of one search hold at most this many numbers.
MAX_NUMBERS = 2**25
_FINEST = 2.0**-48
# A cell is given up when the rows that can be split cause less than this share of its looseness.
_HOPELESS = 2.0**-7


@dataclass(frozen=True)
class Cells:
    """Boxes, one per column, each with the blame on its rows and what is known of it."""

    low: Floats
    high: Floats
    blame: Floats
    known: Floats

    def __len__(self) -> int:
        return int(self.low.shape[1])

    def __getitem__(self, cells: Flags | Indices) -> Cells:
        return Cells(*(part[:, cells] for part in self._parts))

    def __add__(self, other: Cells) -> Cells:
        return Cells(*map(np.hstack, zip(self._parts, other._parts, strict=True)))

    @property
    def _parts(self) -> tuple[Floats, ...]:
        return self.low, self.high, self.blame, self.known

    @property
    def crowded(self) -> bool:
        """Whether they take more memory than a search may."""
        return sum(part.size for part in self._parts) > MAX_NUMBERS

    @property
    def divisible(self) -> Flags:
        """Which cells may gain from being split."""
        return np.asarray((self.blame > 0).any(axis=0))

    def blamed(self, blame: Floats, widths: Floats) -> Cells:
        """Return these with the blame from a flow, given the first cell's widths.

        Every row gets a little, by its width, for what a band's slope cannot show.
        """
        rows, width = len(self.low), self.high - self.low
        size = np.maximum(-self.low, self.high)
        left = np.where(width > _FINEST * np.maximum(widths, size), width / widths, 0)
        total = blame.sum(axis=0)
        telling = np.isfinite(total) & (total > 0)
        shares = np.zeros_like(width)
        shares[: len(blame)] = np.where(telling, blame / total, 0)[:rows]
        useful = (left > 0) & (~telling | (shares.sum(axis=0) > _HOPELESS))
        fair = left / left.sum(axis=0) * (np.arange(rows) < len(blame))[:, None]
        return replace(self, blame=np.where(useful, shares + fair / 32, 0))

    def halved(self, room: int, most: int) -> Cells:
        """Return the cells split up to `most` times, for as long as they fit in `room`."""
        cells = self
        for _ in range(most):
            at = cells.blame.argmax(axis=0), np.arange(len(cells))
            lower, upper, blame = cells.high.copy(), cells.low.copy(), cells.blame.copy()
            lower[at] = upper[at] = np.clip(lower[at] / 2 + upper[at] / 2, upper[at], lower[at])
            blame[at] /= 2
            cells = replace(cells, high=lower, blame=blame) + replace(cells, low=upper, blame=blame)
            if 2 * len(cells) > room:
                break
        return cells

    def taken(self, urgency: Floats, count: int) -> tuple[Cells, Cells]:
        """Return the `count` most urgent cells, and the others."""
        chosen = np.ones(len(self), dtype=bool)
        if count < len(self):
            chosen[np.argpartition(-urgency, count)[count:]] = False
        return self[chosen], self[~chosen]
