"""The cells that a search has yet to settle, and how they are halved."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from narrownet.domains.floats import Array
from narrownet.model.proof import Sink

# The open cells of one search hold at most this many numbers.
MAX_NUMBERS = 2**25
_FINEST = 2.0**-48
# Halving one step's disturbance leaves those of all other steps, so it gains less than it seems.
_DISTURBANCES = 1 / 16


@dataclass(frozen=True)
class Cells:
    """Boxes, each with a score for splitting each side, and a row of what is known of it.

    For a proof each has a path: a 0 or a 1 for each halving that led to it.
    """

    boxes: Array
    scores: Array
    known: Array
    paths: Array | None = None

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, cells: Array | slice) -> Cells:
        return Cells(*(part[cells] for part in self._parts))

    def __add__(self, other: Cells) -> Cells:
        if not len(self) or not len(other):
            return self if len(self) else other
        return Cells(*map(np.concatenate, zip(self._parts, other._parts, strict=True)))

    @property
    def _parts(self) -> tuple[Array, ...]:
        parts = self.boxes, self.scores, self.known
        return parts if self.paths is None else (*parts, self.paths)

    @property
    def crowded(self) -> bool:
        """Whether they take more memory than a search may."""
        return sum(part.size for part in self._parts) > MAX_NUMBERS

    @property
    def divisible(self) -> Array:
        """Which cells may gain from being split."""
        return np.asarray((self.scores > 0).any(axis=1))

    def scored(
        self, looseness: Array, root: Array, free: int, reached: Array | None = None
    ) -> Cells:
        """Return these with scores from the looseness that each side causes in their bounds.

        Each of a cell's first `reached` sides also gets a little by its share of the `root` cell's,
        for what a slope cannot show. The sides after the first `free` are disturbances.
        """
        width, whole = np.diff(self.boxes)[..., 0], np.diff(root)[..., 0]
        size = np.abs(self.boxes).max(axis=2)
        left = np.where(width > _FINEST * np.maximum(whole, size), width / whole, 0)
        if reached is not None:
            left = np.where(np.arange(left.shape[1]) < reached[:, None], left, 0)
        shares = np.nan_to_num(looseness / looseness.sum(axis=1, keepdims=True), posinf=0)
        fair = left / left.sum(axis=1, keepdims=True)
        scores = np.where(left > 0, shares + fair / 32, 0)
        scores[:, free:] *= _DISTURBANCES
        return replace(self, scores=scores)

    def halved(self, room: int, most: int, proof: Sink | None = None) -> Cells:
        """Return the cells split up to `most` times, for as long as they fit in `room`."""
        cells = self
        for _ in range(most):
            at = np.arange(len(cells)), cells.scores.argmax(axis=1)
            lower, upper, scores = cells.boxes.copy(), cells.boxes.copy(), cells.scores.copy()
            low, high = cells.boxes[at].T
            lower[*at, 1] = upper[*at, 0] = np.clip(low / 2 + high / 2, low, high)
            scores[at] /= 2
            halves = [replace(cells, boxes=half, scores=scores) for half in (lower, upper)]
            if proof and (paths := cells.paths) is not None:
                proof(["halve", paths.tolist(), at[1].tolist()])
                halves = [replace(half, paths=paths + str(k)) for k, half in enumerate(halves)]
            cells = halves[0] + halves[1]
            if 2 * len(cells) > room:
                break
        return cells

    def taken(self, urgency: Array, count: int) -> tuple[Cells, Cells]:
        """Return the `count` most urgent cells, and the others."""
        chosen = np.ones(len(self), dtype=bool)
        if count < len(self):
            chosen[np.argpartition(-urgency, count)[count:]] = False
        return self[chosen], self[~chosen]
