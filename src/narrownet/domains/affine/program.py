"""Lays a graph out for the compiled code (program.h), and lends threads memory to run it in."""

import ctypes
import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_double, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from narrownet.domains.floats import Array, outward
from narrownet.model.convex import convex_combinations
from narrownet.model.graph import Apply, Dense, Graph, Node, Sparse, Weights, rounded
from narrownet.model.numbers import float_above, float_below
from narrownet.model.operators import OPERATORS
from narrownet.native import library
from narrownet.native.layout import Arrays, address, fields

BLOCK, _PANEL = 8, 6
_EXTREME = 2.0**600
_NEVER = np.zeros(1, np.uint8)


def stop_address(stop: Array | None) -> int | None:
    """Return where a byte that stops the work lies; without one, a byte that stays 0."""
    return address(_NEVER if stop is None else stop)


class _Node(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "kind first rows width height"),
        *fields(c_void_p, "sources weights inexact bias panels norms"),
        *fields(c_int64, "extreme partial code"),
        *fields(c_double, "low high"),
    )


class _Program(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "inputs outputs size count"),
        *fields(c_void_p, "nodes results combinations"),
        *fields(c_int64, "combined widest products"),
        *fields(c_double, "row_error pass_error margin"),
    )


@cache
def kernels() -> ctypes.CDLL:
    """Return the code of kernels.c."""
    code = library(Path(__file__).with_name("kernels.c"))
    code.operator_code.argtypes = (c_char_p,)
    code.create.argtypes, code.create.restype = (c_void_p, c_int64), c_void_p
    code.destroy.argtypes = (c_void_p,)
    code.follow.argtypes = code.simulate.argtypes = (c_void_p, c_void_p)
    return code


def supports(graph: Graph) -> bool:
    """Whether all of a graph's operators are in the table, as a user's own activation is not."""
    return all(activation.name in OPERATORS for activation in graph.activations)


class Program:
    """A graph that `supports` accepts, ready for compiled code. Threads may share it.

    A search that writes a proof gives a positive `margin`. Each band is then wider by that share,
    and sums allow `spare` times as much for rounding, so that the checker's bounds are tighter.
    """

    def __init__(self, graph: Graph, margin: float = 0.0, spare: int = 16) -> None:
        self.graph, self.margin = graph, margin
        self._keep = Arrays()
        self._weights: dict[tuple[int, int, bool], dict[str, Any]] = {}
        self._nodes = (_Node * len(graph.nodes))(*map(self._node, graph.nodes))
        widest = max((max(node.width, node.height) for node in self._nodes), default=1)
        self.products = sum(node.rows * node.width * node.height for node in self._nodes)
        # A backward pass sums a few terms for each value, and one for each time that it is read.
        terms = 8 * graph.size + sum(node.rows * node.width for node in self._nodes) + widest
        rounding = 2.0**-52 * (spare if margin else 1)
        convex = convex_combinations(graph)
        self._layout = _Program(
            *(graph.inputs, len(graph.outputs), graph.size, len(graph.nodes)),
            *(ctypes.addressof(self._nodes), self._keep(graph.outputs, np.int64)),
            *(self._keep(convex, np.int64), len(convex)),
            *(widest, self.products, (widest + 8) * rounding, (terms + 64) * rounding, margin),
        )
        self.address = ctypes.addressof(self._layout)
        self._idle: dict[tuple[ctypes.CDLL, int], list[int]] = {}
        weakref.finalize(self, _destroy, self._idle).atexit = False

    @contextmanager
    def memory(self, code: ctypes.CDLL, size: int = 0) -> Iterator[int]:
        """Lend what `code.create(program, size)` returns. It is kept for the next borrower."""
        idle = self._idle.setdefault((code, size), [])
        try:
            handle = idle.pop()
        except IndexError:
            handle = code.create(self.address, size)
        if not handle:
            raise MemoryError
        try:
            yield handle
        finally:
            idle.append(handle)

    def undefined(self, node: int) -> str:
        """Return what to tell the user if the operator of this node may be undefined."""
        found = self.graph.nodes[node]
        return found.activation.undefined if isinstance(found, Apply) else ""

    def _node(self, node: Node) -> _Node:
        rows, width = node.sources.shape
        kind = (Dense, Sparse, Apply).index(type(node))
        shape = kind, node.first, rows, width, len(node.bias) if isinstance(node, Dense) else 1
        sources = self._keep(node.sources, np.int64)
        if isinstance(node, Apply):
            activation, parameter = node.activation, node.activation.parameter
            code = kernels().operator_code(activation.name.encode())
            ends = {"low": float_below(parameter), "high": float_above(parameter)}
            return _Node(*shape, sources, partial=bool(activation.undefined), code=code, **ends)
        key = id(node.weights), id(node.bias), isinstance(node, Dense)
        if key not in self._weights:
            self._weights[key] = self._affine(node)
        return _Node(*shape, sources, **self._weights[key])

    def _affine(self, node: Dense | Sparse) -> dict[str, Any]:
        weights, inexact = _floats(node.weights)
        sizes = np.abs(weights)
        tiny = np.count_nonzero(sizes < 1 / _EXTREME) > np.count_nonzero(sizes == 0)
        parts = {
            "weights": self._keep(weights, float),
            "inexact": None if inexact is None else self._keep(inexact, bool),
            "bias": self._keep(outward(node.bias), float),
            "extreme": bool(tiny or sizes.max(initial=0) > _EXTREME),
        }
        if isinstance(node, Dense):
            height, width = weights.shape
            panels = np.zeros((-(-height // _PANEL), width, _PANEL))
            for row in range(_PANEL):
                panels[: len(weights[row::_PANEL]), :, row] = weights[row::_PANEL]
            with np.errstate(over="ignore"):
                parts["norms"] = self._keep(sizes.sum(axis=1), float)
            parts["panels"] = self._keep(panels, float)
        return parts


def _destroy(idle: dict[tuple[ctypes.CDLL, int], list[int]]) -> None:
    for (code, _), handles in idle.items():
        for handle in handles:
            code.destroy(handle)


def _floats(weights: Weights) -> tuple[Array, Array | None]:
    """Return the nearest floats, but no 0 for a weight that is not 0; and which were rounded."""
    if weights.dtype != object:
        return weights, None
    floats = rounded(weights)
    inexact = np.asarray(floats.astype(object) != weights, bool)
    floats = np.where(inexact & (floats == 0), np.copysign(math.ulp(0), floats), floats)
    return floats, inexact
