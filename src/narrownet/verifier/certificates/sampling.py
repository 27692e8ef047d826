"""Runs in floats, which suggest what to prove. Nothing here proves anything."""

import math
from collections.abc import Sequence

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import Array
from narrownet.model.numbers import Box, Rational
from narrownet.model.problem import Region
from narrownet.verifier.falsification.descent import Space


def floats(box: Box) -> Array:
    """Return a box with a row (low, high) for each coordinate."""
    return np.array(box, float).reshape(-1, 2)


def on_cube(size: int, count: int = 2048) -> Array:
    """Return points on the surface of the cube [−1, 1]^size, the axes among them."""
    points = np.random.default_rng(0).standard_normal((count if size > 1 else 0, size))
    return np.vstack([np.eye(size), -np.eye(size), points / np.abs(points).max(axis=1)[:, None]])


def inside(box: Box, count: int) -> Array:
    """Return points of a box. Most are on its faces, where conditions tend to fail first."""
    return Space(floats(box)).samples(count, np.random.default_rng(1))


def values(program: Program, *columns: Array) -> Array:
    """Return the outputs at points, whose coordinates are given in groups. NaN where undefined."""
    points = np.hstack(columns)
    return np.asarray(Simulation(program, points, points.shape[1]).states[:, 0])


def short(values: Sequence[float] | Array, tolerance: float) -> list[Rational]:
    """Return decimals with few digits, each within `tolerance` of a value."""
    unit = Rational(10) ** math.floor(math.log10(tolerance))
    return [math.floor(Rational(float(x)) / unit + Rational(1, 2)) * unit for x in values]


def meets(region: Region, points: Array) -> Array:
    """Return which points seem to lie in a set."""
    points = points[:, : region.graph.inputs]
    if len(region.graph.outputs):
        points = np.hstack([points, values(Program(region.graph), points)])
    met = np.zeros(len(points), bool)
    for polytope in region.polytopes:
        rows = np.array([c.form.dense(points.shape[1]) for c in polytope], float)
        constants = np.array([c.form.constant for c in polytope], float)
        met |= (points @ rows.reshape(-1, points.shape[1]).T + constants <= 0).all(axis=1)
    return met
