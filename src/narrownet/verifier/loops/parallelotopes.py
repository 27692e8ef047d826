"""Sets that orbits come back to: unions of boxes, along the given axes or along others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from narrownet.domains.floats import Array
from narrownet.model.affine import Affine
from narrownet.model.matrices import exact_inverse
from narrownet.model.numbers import Rational
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.starts import HUGE, Starts, matrix

_MAX_TURNED = 24
# Of two misses of about the same size, the earlier is the easier to mend.
_NEARER = 1 / 128


class Frame:
    """Coordinates y for the states x = axes · y, and the exact way back.

    The axes move just the coordinates that are `read`; the others are 0, and must have no bearing
    on the targets. Without `axes`, y is those coordinates themselves.
    """

    def __init__(self, read: Array, axes: Array | None = None) -> None:
        moved = np.flatnonzero(read).tolist()
        inverse = None if axes is None else exact_inverse(axes.tolist())
        self.forms, self._loop = [Affine()] * len(read), list[Loop]()
        self._added: list[Affine] = []
        self.coordinates, self.axes = moved, None if inverse is None else axes
        if axes is None or inverse is None:
            self.columns, self._weights = moved, None
            for slot, i in enumerate(moved):
                self.forms[i] = Affine.variable(slot)
            return
        for i, row in zip(moved, axes.tolist(), strict=True):
            self.forms[i] = Affine.of(enumerate(map(Rational, row)))
        self._added = [Affine.of(zip(moved, row, strict=True)) for row in inverse]
        self.columns = [len(read) + slot for slot in range(len(moved))]
        self._weights = matrix(self._added, len(read))[0][:, moved]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_loop": []}

    def at(self, x: Array) -> Array:
        """Return about the coordinates of states, along the last axis."""
        if self._weights is None:
            return x[..., self.columns]
        return np.asarray(x[..., self.coordinates] @ self._weights.T)

    def observing(self, loop: Loop) -> Loop:
        """Return the loop with y among its state, in `columns`."""
        if self._added and not self._loop:
            self._loop.append(loop.observing(self._added))
        return self._loop[0] if self._added else loop

    def padded(self, starts: Starts) -> Starts:
        """Return starts for that loop."""
        padding = (Affine(),) * len(self._added)
        return replace(starts, forms=starts.forms + padding) if padding else starts


class Visits(NamedTuple):
    """Per cell: the first step at which it certainly lies inside an invariant, or ∞.

    At its `nearest` step it sticks out by `overshoot`, and `directions` · state is least at the
    face that it passes. It ends up `width` wide. Both are in shares of the invariant's width.
    """

    entered: Array
    nearest: Array
    overshoot: Array
    directions: Array
    width: Array


@dataclass(frozen=True)
class Invariant:
    """The states whose coordinates in a frame lie in one of `boxes` (box, coordinate, 2).

    Orbits from it come back to it, perhaps after several steps. It vouches for an orbit from
    `delay` steps after a visit, by when its corners have shrunk away.
    """

    frame: Frame
    boxes: Array
    delay: int = 1

    def parts(self) -> Iterator[Starts]:
        """Yield each box as a set of starts."""
        for box in self.boxes.tolist():
            sides = tuple((Rational(low), Rational(high)) for low, high in box)
            yield Starts(sides, tuple(self.frame.forms))

    def visits(self, tube: Array) -> Visits:
        """Judge the tubes (cell, step − 1, coordinate, 2) of the loop that the frame observes."""
        y, each = tube[:, :, self.frame.columns], np.arange(len(tube))
        room = np.diff(self.boxes).max(axis=0)[:, 0] + 1 / HUGE
        inside = self._contain(y[..., 0], y[..., 1])
        least, faces = np.full(inside.shape, np.inf), np.zeros(inside.shape, np.int64)
        for low, high in self.boxes.transpose(0, 2, 1):
            beyond = np.concatenate([(low - y[..., 0]) / room, (y[..., 1] - high) / room], axis=2)
            faces = np.where(beyond.max(axis=2) < least, beyond.argmax(axis=2), faces)
            least = np.minimum(least, beyond.max(axis=2))
        nearest = (least <= least.min(axis=1, keepdims=True) + _NEARER).argmax(axis=1)
        upper, coordinate = np.divmod(faces[each, nearest], len(room))
        directions = np.zeros((len(tube), tube.shape[2]))
        directions[each, np.array(self.frame.columns)[coordinate]] = 1 - 2 * upper
        entered = np.where(inside.any(axis=1), inside.argmax(axis=1) + 1, np.inf)
        width = (np.diff(y[:, -1])[..., 0] / room).max(axis=1)
        return Visits(entered, nearest + 1, least[each, nearest], directions, width)

    def seems_to_hold(self, x: Array) -> Array:
        """Return which states are inside, as far as floats tell."""
        y = self.frame.at(x)
        return self._contain(y, y)

    def _contain(self, low: Array, high: Array) -> Array:
        inside = [((a <= low) & (high <= b)).all(axis=-1) for a, b in self.boxes.transpose(0, 2, 1)]
        return np.asarray(np.any(inside, axis=0))


def frames(history: Array, read: Array) -> list[Frame]:
    """Return the given axes and the principal axes of orbits (orbit, step, coordinate) at last."""
    moving = ~(history == history[:, :1]).all(axis=(0, 1))
    turned = (read & moving)[read]
    if not 1 < turned.sum() <= _MAX_TURNED or read.sum() > 2 * _MAX_TURNED:
        return [Frame(read)]
    late = history[:, history.shape[1] // 2 :, read & moving].reshape(-1, turned.sum())
    axes = np.eye(len(turned))
    axes[np.ix_(turned, turned)] = np.linalg.eigh(np.cov(late.T))[1].astype(np.float32)
    return [Frame(read), Frame(read, axes)]
