"""Guesses sets that orbits come back to: unions of parallelotopes around simulated orbits."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from flint import fmpq, fmpq_mat

from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational
from narrownet.verifier.bounding.forward.rounding import HUGE, TINY, Flags, Floats
from narrownet.verifier.bounding.forward.starts import Starts, linear
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

MAX_PARTS = 16
_MAX_TURNED = 24
# A guess grows by these shares of the late orbits' spread, and of the whole orbits' spread.
_MARGINS = ((1 / 2, 1 / 16), (1 / 8, 1 / 128), (1 / 2, 1 / 4), (2, 2.0**-12), (1 / 32, 2.0**-20))


def exact_matrix(matrix: Floats) -> fmpq_mat:
    """Return the exact values of a matrix of finite floats."""
    rows, columns = matrix.shape
    return fmpq_mat(rows, columns, [fmpq(*x.as_integer_ratio()) for x in matrix.ravel().tolist()])


class Frame:
    """Coordinates y for the states x = axes · y, and the exact way back.

    Coordinates that no axis moves are 0, and not read: they must have no bearing on the targets.
    """

    def __init__(self, axes: Floats) -> None:
        self.forms = tuple(Affine.of(enumerate(map(Rational, row))) for row in axes.tolist())
        moved = np.flatnonzero(axes.any(axis=1)).tolist()
        inverse = exact_matrix(axes[moved]).inv().tolist()
        rows = [[Rational(int(x.p), int(x.q)) for x in row] for row in inverse]
        self.reading = linear([Affine.of(zip(moved, row, strict=True)) for row in rows], len(axes))


class Approach(NamedTuple):
    """Per cell: whether it is certainly inside a haven, and in shares of the haven's width how far
    it sticks out and how wide it is. `direction` · state is least at the face that it passes."""

    inside: Flags
    overshoot: Floats
    strain: Floats
    direction: Floats


@dataclass(frozen=True)
class Haven:
    """The states whose coordinates in a frame lie in one of some boxes, a column to each.

    It vouches for an orbit from `delay` steps after a visit, by when its corners have shrunk away.
    """

    frame: Frame
    low: Floats
    high: Floats
    delay: int = 1

    def parts(self) -> Iterator[Starts]:
        """Yield each box as a set of starts."""
        for low, high in zip(self.low.T.tolist(), self.high.T.tolist(), strict=True):
            box = tuple(zip(map(Rational, low), map(Rational, high), strict=True))
            yield Starts(box, self.frame.forms)

    def approach(self, x: Zonotopes) -> Approach:
        """Return how near cells are to lying inside."""
        y = self.frame.reading.affine(x)[0]
        room = (self.high - self.low).max(axis=1, keepdims=True) + TINY
        below, above = (
            self.low[:, :, None] - y.low[:, None],
            y.high[:, None] - self.high[:, :, None],
        )
        beyond = np.concatenate([below / room[:, None], above / room[:, None]])
        nearest = beyond[:, beyond.max(axis=0).argmin(axis=0), np.arange(y.low.shape[1])]
        faces = np.vstack([self.frame.reading.weights, -self.frame.reading.weights])
        strain = ((y.high - y.low) / room).max(axis=0)
        inside = self._contains(y.low, y.high)
        return Approach(inside, nearest.max(axis=0), strain, faces[nearest.argmax(axis=0)].T)

    def seems_to_hold(self, x: Floats) -> Flags:
        """Return which points are inside, as far as floats tell."""
        y = self.frame.reading.at(x)[0]
        return self._contains(y, y)

    def _contains(self, low: Floats, high: Floats) -> Flags:
        inside = (low[:, None] >= self.low[:, :, None]) & (high[:, None] <= self.high[:, :, None])
        return np.asarray(inside.all(axis=0).any(axis=0))


def guesses(history: Floats, start: Zonotopes, ends: Zonotopes, read: Flags) -> Iterator[Haven]:
    """Yield havens around the ends of orbits, given by coordinate, step and orbit.

    `start` holds all the starts, `ends` encloses where disturbances can take some of them, and
    `read` says which coordinates matter.
    """
    if not (np.abs(history[read]) < HUGE).all():
        return
    history = np.where(read[:, None, None], history, 0)
    held = read & (history == history[:, :1]).all(axis=(1, 2))
    late = history[:, history.shape[1] // 2 :]
    plain = np.eye(len(read))[:, read]
    frames = [Frame(plain)]
    if 1 < (read & ~held).sum() <= _MAX_TURNED:
        frames.append(Frame(_principal(late, read & ~held)[:, read]))
    # The attractors; one spot on a cycle, which orbits pass again and again; everything seen.
    options: list[tuple[Floats, Zonotopes | None]]
    options = [(late, None), (late[:, -1:, -1:], None), (history, None)]
    if ends.low.size and (np.maximum(-ends.low, ends.high)[read] < HUGE).all():
        # Sampled disturbances mostly cancel, and their enclosure does not.
        options.insert(1, (late, ends))
    for (own, whole), (seen, wide), frame in product(_MARGINS, options, frames):
        y, everywhere = (np.tensordot(frame.reading.weights, x, 1) for x in (seen, history))
        low, high = y.min(axis=1), y.max(axis=1)
        if wide is not None:
            enclosed = frame.reading.affine(wide)[0]
            low = np.minimum(low, enclosed.low.min(axis=1, keepdims=True))
            high = np.maximum(high, enclosed.high.max(axis=1, keepdims=True))
        spread = np.ptp(everywhere, axis=(1, 2)) + 2.0**-20 * np.abs(everywhere).max(axis=(1, 2))
        margin = own * (high - low) / (1 if wide is None else 8) + whole * spread[:, None]
        low, high = low - margin, high + margin
        # A parameter that never moves comes back only to its own range, which needs no margin.
        low[held[read]], high[held[read]] = start.low[held], start.high[held]
        if (np.maximum(-low, high) < HUGE).all():
            yield Haven(frame, *_clustered(low, high))


def _principal(states: Floats, turned: Flags) -> Floats:
    """Return the identity, with the principal axes of the states in place of some columns."""
    points = states[turned].reshape(turned.sum(), -1)
    axes = np.eye(len(turned))
    axes[np.ix_(turned, turned)] = np.linalg.eigh(np.cov(points))[1].astype(np.float32)
    return axes


def _clustered(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the hulls of the groups of boxes that overlap, or of all if the groups are many."""
    meets = (low[:, :, None] <= high[:, None]).all(axis=0)
    meets, group = meets & meets.T, np.arange(low.shape[1])
    while ((joined := np.where(meets, group, len(group)).min(axis=1)) != group).any():
        group = joined
    members = [group == label for label in np.unique(group)]
    if len(members) > MAX_PARTS:
        members = [group >= 0]
    lows, highs = zip(
        *((low[:, m].min(axis=1), high[:, m].max(axis=1)) for m in members), strict=True
    )
    return np.array(lows).T, np.array(highs).T
