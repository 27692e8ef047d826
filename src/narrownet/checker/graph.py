"""Lays a graph out for the checker's compiled code (graph.h)."""

import ctypes
from ctypes import c_double, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrownet.checker.interval import code, enclose
from narrownet.checker.terms import require
from narrownet.model.convex import convex_combinations
from narrownet.model.graph import Apply, Dense, Graph, Node, Sparse

# Values and symbols are numbered in 32 bits.
MAX_VALUES = 2**27


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    """Return fields of one type for a ctypes structure."""
    return [(name, kind) for name in names.split()]


class _Node(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "kind first rows width height"),
        *fields(c_void_p, "sources weights columns doubts bias"),
        *fields(c_int64, "op"),
        *fields(c_double, "low high"),
    )


class _Graph(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "inputs outputs size count"),
        *fields(c_void_p, "nodes results combinations"),
        *fields(c_int64, "combined widest"),
    )


class Layout:
    """A graph in memory, at `address` for as long as this object lives."""

    def __init__(self, graph: Graph) -> None:
        require(graph.size < MAX_VALUES, "the graph has too many values")
        self.graph = graph
        self._arrays: list[NDArray[Any]] = []
        self._shared: dict[tuple[int, int, type], tuple[int | None, ...]] = {}
        self._nodes = (_Node * len(graph.nodes))(*map(self._node, graph.nodes))
        widest = max((max(node.width, node.height) for node in self._nodes), default=1)
        counts = graph.inputs, len(graph.outputs), graph.size, len(graph.nodes)
        convex = convex_combinations(graph)
        lists = self._keep(graph.outputs, np.int64), self._keep(convex, np.int64)
        self._graph = _Graph(*counts, ctypes.addressof(self._nodes), *lists, len(convex), widest)
        self.address = ctypes.addressof(self._graph)

    def _keep(self, array: NDArray[Any], kind: type = np.float64) -> int:
        self._arrays.append(np.ascontiguousarray(array, kind))
        return int(self._arrays[-1].ctypes.data)

    def _node(self, node: Node) -> _Node:
        kind = (Dense, Sparse, Apply).index(type(node))
        height = len(node.bias) if isinstance(node, Dense) else 1
        head = kind, node.first, *node.sources.shape, height, self._keep(node.sources, np.int64)
        if isinstance(node, Apply):
            low, high = enclose(node.activation.parameter).tolist()
            return _Node(*head, op=code(node.activation), low=low, high=high)
        key = id(node.weights), id(node.bias), type(node)
        if key not in self._shared:
            self._shared[key] = self._affine(node)
        return _Node(*head, *self._shared[key])

    def _affine(self, node: Dense | Sparse) -> tuple[int | None, ...]:
        floats, doubts = node.weights, None
        if floats.dtype != np.float64:
            low, high = np.moveaxis(enclose(floats), -1, 0)
            # The gap between neighbouring floats is a float, or infinite past the last one.
            floats = np.where(np.abs(low) < np.abs(high), low, high)
            doubts = self._keep(high - low)
        weights = self._keep(floats)
        columns = self._keep(floats.T) if isinstance(node, Dense) else weights
        return weights, columns, doubts, self._keep(enclose(node.bias))
