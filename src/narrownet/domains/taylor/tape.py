"""Lays a graph out for the compiled integrator. The structures are those of tape.h."""

import ctypes
from collections.abc import Iterator
from ctypes import c_double, c_int, c_void_p

import numpy as np
from numpy.typing import NDArray

from narrownet.domains.floats import outward
from narrownet.domains.taylor.primitives import STEP, rewritten
from narrownet.model.graph import Apply, Dense, Graph, Ids, Sparse, rounded
from narrownet.model.graph import Node as GraphNode
from narrownet.model.numbers import float_above, float_below
from narrownet.native.layout import Arrays, fields

KINDS = (
    *("dense", "sparse", "product", "square", "atan2", "relu", STEP, "floor", "round"),
    *("tanh", "sigmoid", "softplus", "arctan", "erf", "sin", "cos", "exp", "log", "power"),
)
_KINKS = ("relu", STEP, "floor", "round")
# Smaller matrices go row by row, where intervals stay exact.
_LEAST_DENSE_ROWS, _LEAST_DENSE_WEIGHTS = 8, 256
# The kernel's account of rounding holds for weights between these, and for rows up to this long.
_LEAST_WEIGHT, _GREATEST_WEIGHT, _LONGEST_ROW = 1e-300, 1e100, 2**20


class UnsupportedError(Exception):
    """The integrator cannot take this problem; the message says why."""


class _Node(ctypes.Structure):
    _fields_ = (
        *fields(c_int, "kind first count width"),
        *fields(c_void_p, "sources partials weights terms bias"),
        ("parameter", c_double * 2),
    )


class _Tape(ctypes.Structure):
    _fields_ = (
        *fields(c_int, "inputs size outputs primal count kinks"),
        *fields(c_void_p, "nodes results moving neurons"),
    )


def inputs_read(graph: Graph) -> NDArray[np.bool_]:
    """Return which inputs an output or a node reads."""
    read = np.zeros(graph.size + 1, bool)
    read[graph.outputs] = True
    for node in graph.nodes:
        read[node.sources[node.weights != 0] if isinstance(node, Sparse) else node.sources] = True
    return read[: graph.inputs]


class Tape:
    """A graph at `address`. With the inputs that are `moving`, it has derivatives too.

    `neurons` has the number that a proof gives each value, or −1. They go from `first` to `end`.
    """

    def __init__(
        self, graph: Graph, moving: NDArray[np.bool_] | None = None, first: int = 0
    ) -> None:
        if any(activation.name == "custom" for activation in graph.activations):
            raise UnsupportedError("a custom activation cannot be integrated; name a method")
        self._arrays, found = Arrays(), rewritten(graph, moving)
        nodes: list[_Node] = []
        self.undefined: list[str] = []
        self.size = found.graph.size
        self.terms = sum(node.size * (node.sources.shape[1] + 1) for node in found.graph.nodes)
        self.end = first + len(found.operators)
        self.neurons = np.full(found.graph.size + 1, -1)
        self.neurons[found.operators] = range(first, self.end)
        primal = kinks = 0
        for index, node in enumerate(found.graph.nodes):
            nodes += self._laid_out(node, found.partials.get(index))
            self.undefined += [found.undefined.get(index, "")] * (len(nodes) - len(self.undefined))
            primal = len(nodes) if index < found.primal else primal
            kinks += node.size * (isinstance(node, Apply) and node.activation.name in _KINKS)
        self._nodes = (_Node * len(nodes))(*nodes)
        self._tape = _Tape(
            *(graph.inputs, found.graph.size, len(graph.outputs), primal, len(nodes), kinks),
            ctypes.addressof(self._nodes),
            self._arrays(found.graph.outputs, np.int32),
            self._arrays(found.moving, np.uint8),
            self._arrays(self.neurons, np.int32),
        )
        self.address = ctypes.addressof(self._tape)

    def _laid_out(self, node: GraphNode, partials: Ids | None) -> Iterator[_Node]:
        keep, width = self._arrays, node.sources.shape[1]
        if isinstance(node, Apply):
            p = node.activation.parameter
            yield _Node(
                *(KINDS.index(node.activation.name), node.first, node.size, width),
                keep(node.sources, np.int32),
                None if partials is None else keep(partials, np.int32),
                parameter=(float_below(p), float_above(p)),
            )
            return
        rows, weights, bias = len(node.bias), rounded(node.weights), keep(outward(node.bias))
        sizes = np.abs(weights[node.weights != 0])
        if not (
            np.all((sizes > _LEAST_WEIGHT) & (sizes < _GREATEST_WEIGHT)) and width < _LONGEST_ROW
        ):
            raise UnsupportedError("a coefficient is too large or too small for floats; rescale")
        if not isinstance(node, Dense):
            sources, terms = keep(node.sources, np.int32), keep(outward(node.weights))
            yield _Node(1, node.first, rows, width, sources, terms=terms, bias=bias)
        elif rows < _LEAST_DENSE_ROWS and weights.size < _LEAST_DENSE_WEIGHTS:
            terms = keep(outward(node.weights))
            for copy, read in enumerate(node.sources):
                sources = keep(np.tile(read, rows), np.int32)
                yield _Node(
                    1, node.first + copy * rows, rows, width, sources, terms=terms, bias=bias
                )
        else:
            filled = np.pad(weights, ((0, -rows % 4), (0, 0)))
            panels = keep(filled.reshape(-1, 4, width).transpose(0, 2, 1))
            for copy, read in enumerate(node.sources):
                first, sources = node.first + copy * rows, keep(read, np.int32)
                yield _Node(0, first, rows, width, sources, weights=panels, bias=bias)
