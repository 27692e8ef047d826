"""Draws points of a box and lowers a margin at them, as descent.h describes. It proves nothing.

A *point* is a row with a start, and then the disturbances of each step of a run.
"""

import ctypes
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_int64, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from narrownet.domains.floats import Array
from narrownet.native import library
from narrownet.native.layout import address, fields

# The first of some samples is a corner whose disturbances do not change; the third is inside.
CORNER, INSIDE = 0, 2


class _Descent(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "count size starts noise"),
        *fields(c_void_p, "sides points best drift least stride"),
        *fields(c_uint64, "random rounds"),
    )


@cache
def _kernels() -> ctypes.CDLL:
    code = library(Path(__file__).with_name("kernels.c"))
    code.draw_all.argtypes = code.perturb_all.argtypes = (c_void_p,)
    code.step.argtypes, code.step.restype = (c_void_p,) * 3, c_bool
    return code


class Scores(NamedTuple):
    """Points, each with its margin, and the step of its run at which that is taken."""

    points: Array
    values: Array
    steps: Array


class Space:
    """The points of a box, with a row (low, high) in `sides` for each coordinate.

    The last coordinates are `noise` disturbances for each of so many `steps`.
    """

    def __init__(self, sides: Array, steps: int = 0, noise: int = 0) -> None:
        self._sides, self._noise = np.ascontiguousarray(sides, float), noise
        self._starts = len(sides) - steps * noise

    def samples(self, count: int, random: np.random.Generator) -> Array:
        """Return random points: corners, points on faces and points inside."""
        points = np.empty((len(self._sides), count))
        _kernels().draw_all(self._call(random, points))
        return points.T

    def perturbed(self, points: Array, random: np.random.Generator) -> Array:
        """Return the points with a random change each, for a margin that has no gradient."""
        changed = np.array(points.T, float, order="C")
        _kernels().perturb_all(self._call(random, changed))
        return changed.T

    def descend(
        self, points: Array, score: Callable[[Array], tuple[Scores, Array]]
    ) -> Iterator[Scores]:
        """Yield ever better points, until none can move. `score` also returns the gradients."""
        trial, best, drift = np.array([points.T] * 3, float, order="C")
        # A first step to a corner solves what is nearly linear.
        least, stride, steps = *np.ones((2, len(points))), np.zeros(len(points), int)
        call = self._call(np.random.default_rng(0), trial, best, drift, least, stride)
        moving = True
        while moving:
            scores, gradients = score(trial.T.copy())
            given = [np.ascontiguousarray(a, float) for a in (scores.values, gradients.T)]
            moving = _kernels().step(call, *map(address, given))
            steps = np.where((scores.points == best.T).all(axis=1), scores.steps, steps)
            yield Scores(best.T.copy(), least.copy(), steps)

    def _call(self, random: np.random.Generator, points: Array, *others: Array) -> object:
        sizes = points.shape[1], len(self._sides), self._starts, self._noise
        descent = _Descent(*sizes, *map(address, (self._sides, points, *others)))
        descent.random = int(random.integers(2**63))
        return ctypes.byref(descent)
