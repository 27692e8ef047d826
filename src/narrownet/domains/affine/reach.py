"""Follows many sets of starts through a graph, once or as a loop, in compiled code (reach.h).

The graph's first inputs are the state, and the rest are disturbances, chosen afresh at each step.
Each set of starts, with any ranges of its own for the first steps' disturbances, is a *cell*.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from typing import Any, NamedTuple, cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.program import BLOCK, Program, kernels, stop_address
from narrownet.domains.floats import Array
from narrownet.native.layout import address, fields

# A box of more coordinates gets no symbols that last, so that memory stays linear in its size.
MAX_KEPT = 512
_SUMMANDS = 2**16
_ENTIRE = (-np.inf, np.inf)


class Zonotopes(NamedTuple):
    """Coordinate i of cell c is within slacks[c, i] of centers[c, i] + terms[c, i] · symbols.

    Each symbol ranges over [−1, 1]. The coordinate also lies in ranges[c, i], whose two ends may be
    infinite and are never NaN. A slack of ∞ says nothing.
    """

    centers: Array
    terms: Array
    slacks: Array
    ranges: Array

    @staticmethod
    def of(boxes: Array, symbols: bool = True) -> Zonotopes:
        """Return boxes (cell, coordinate, 2). With `symbols`, coordinate i is symbol i."""
        cells, size, _ = boxes.shape
        with np.errstate(all="ignore"):
            centers = np.nan_to_num(boxes[..., 0] / 2 + boxes[..., 1] / 2, posinf=0, neginf=0)
            radii = np.maximum(boxes[..., 1] - centers, centers - boxes[..., 0])
            radii = np.where(radii > 0, np.nextafter(radii, np.inf), 0)
        terms = np.zeros((cells, size, _whole_blocks(size) if symbols and size <= MAX_KEPT else 0))
        if terms.size:
            finite = np.isfinite(radii)
            terms[:, np.arange(size), np.arange(size)] = np.where(finite, radii, 0)
            radii = np.where(finite, 0, radii)
        return Zonotopes(centers, terms, radii, boxes)

    def only(self, cells: Array | slice) -> Zonotopes:
        """Return some of the cells."""
        return Zonotopes(*(part[cells] for part in self))


class Reach(NamedTuple):
    """What became of each cell.

    It was followed for `steps` steps; −1 if no start meets the cuts. It is `touching` if it ended
    there since it may meet a target, an operator may be undefined, or the work was stopped.
    `undefined` is that operator's node, or −1. Otherwise directions·state + a constant is a mean of
    the target's rows, and is about `margins` at least.

    The rest is None unless asked for. `tube` (cell, step − 1, coordinate, 2) is unbounded where
    nothing is known. So is `ends`, the state at the last step taken. For each kept symbol and then
    each disturbance of `split_noise`, `looseness` says how much it loosens the bound along the
    direction, and `gradients` how far half its range moves the state along it. They only steer.
    `sums` has the multipliers that kept cells from a target: (cell, step, target, row, factor) for
    each, where a target's rows are its constraints and then the cuts.
    """

    steps: Array
    touching: Array
    undefined: Array
    margins: Array
    directions: Array
    tube: Array | None
    ends: Zonotopes | None
    looseness: Array | None
    gradients: Array | None
    sums: Array | None = None


class _Zonotope(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "centers terms slacks ranges"),
        *fields(c_int64, "stride columns"),
    )


class _Task(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "cells states steps first kept limit split_steps"),
        *fields(_Zonotope, "starts ends"),
        *fields(c_void_p, "noise split_noise conditions reached undefined touching"),
        *fields(c_void_p, "margins directions looseness gradients tube stop sums"),
        ("room", c_int64),
        ("summands", c_void_p),
    )


def follow(
    program: Program,
    starts: Zonotopes,
    steps: int = 1,
    *,
    noise: Array | None = None,
    split_noise: Array | None = None,
    conditions: Conditions | None = None,
    first: int = 0,
    kept: int = 0,
    symbols: int | None = None,
    directions: Array | None = None,
    tube: bool = False,
    ends: bool = False,
    looseness: bool = False,
    stop: Array | None = None,
) -> Reach:
    """Follow each cell for `steps` steps, or until, from step `first` on, it may meet a target.

    `noise` (disturbance, 2) holds at every step after those of `split_noise` (cell, step,
    disturbance, 2). The first `kept` symbols keep their meaning, and about `symbols` others are
    carried from step to step. Without `conditions`, `looseness` is of `directions` at the end.
    A program with a margin also gives `sums`. Another thread may set the byte `stop[0]`.
    """
    (cells, size), outputs = starts.centers.shape, len(program.graph.outputs)
    fresh = program.graph.inputs - size
    noise = np.ascontiguousarray(np.zeros((0, 2)) if noise is None else noise, float)
    split = np.zeros((cells, 0, fresh, 2)) if split_noise is None else split_noise
    split = np.ascontiguousarray(split, float)
    if noise.size != 2 * fresh or (steps > 1 and outputs != size) or kept > starts.terms.shape[2]:
        raise ValueError("the starts, the disturbances and the graph do not fit together")
    symbols = usual_symbols(size, fresh) if symbols is None else symbols
    stride = _whole_blocks(kept + symbols) if steps > 1 or ends else BLOCK
    if short := -starts.terms.shape[2] % BLOCK:
        starts = starts._replace(terms=np.pad(starts.terms, ((0, 0), (0, 0), (0, short))))
    starts = Zonotopes(*(np.ascontiguousarray(part, float) for part in starts))
    variables = (cells, kept + split.shape[1] * fresh)
    found = Reach(
        np.zeros(cells, np.int64),
        np.ones(cells, bool),
        np.full(cells, -1, np.int64),
        np.full(cells, -np.inf),
        np.zeros((cells, max(size, outputs))),
        np.full((cells, steps, outputs, 2), _ENTIRE) if tube else None,
        _unknown(cells, outputs, stride) if ends else None,
        np.zeros(variables) if looseness else None,
        np.zeros(variables) if looseness else None,
    )
    if directions is not None:
        found.directions[:, : directions.shape[-1]] = directions
    task = _Task(
        *(cells, size, steps, first, kept, symbols, split.shape[1]),
        *(_laid_out(starts), _laid_out(found.ends) if found.ends else _Zonotope()),
        *(address(noise), address(split), conditions.address if conditions else None),
        *map(address, (found.steps, found.undefined, found.touching, found.margins)),
        *map(address, (found.directions, found.looseness, found.gradients, found.tube)),
        stop_address(stop),
    )
    with program.memory(kernels(), stride) as memory:
        if not program.margin:
            kernels().follow(memory, ctypes.byref(task))
            return found
        count = np.array([_SUMMANDS])
        while count[0] > task.room:
            sums = np.empty((count[0], 5))
            task.sums, task.room, task.summands = address(sums), len(sums), address(count)
            count[0] = 0
            kernels().follow(memory, ctypes.byref(task))
    return found._replace(sums=sums[: count[0]].copy())


def usual_symbols(states: int, disturbances: int) -> int:
    """Return how many symbols are worth carrying from step to step."""
    return min(max(20 * states, 48) + 8 * disturbances, 256 + 2 * min(states, MAX_KEPT))


def joined(parts: Sequence[Reach]) -> Reach:
    """Return the results for several batches of cells as one."""
    if len(parts) == 1:
        return parts[0]
    arrays: list[Any] = [
        None if p[0] is None else np.concatenate(p) for p in zip(*parts, strict=True)
    ]
    found = Reach(*arrays)
    if found.sums is not None:
        firsts = np.cumsum([0, *(len(part.steps) for part in parts[:-1])])
        found.sums[:, 0] += np.repeat(firsts, [len(cast(Array, part.sums)) for part in parts])
    return found


def images(program: Program, boxes: Array, stop: Array | None = None) -> Array:
    """Return a box around the outputs of each box; unbounded where the graph may be undefined."""
    found = follow(program, Zonotopes.of(boxes, symbols=False), tube=True, stop=stop)
    return np.asarray(found.tube)[:, 0]


def _whole_blocks(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


def _unknown(cells: int, size: int, stride: int) -> Zonotopes:
    shape = (cells, size)
    slacks, ranges = np.full(shape, np.inf), np.full((*shape, 2), _ENTIRE)
    return Zonotopes(np.zeros(shape), np.zeros((*shape, stride)), slacks, ranges)


def _laid_out(zonotopes: Zonotopes) -> _Zonotope:
    return _Zonotope(*map(address, zonotopes), zonotopes.terms.shape[2])
