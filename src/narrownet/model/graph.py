"""The computation graph that stands between the readers and the engines.

Every scalar *value* has a number: first the inputs, then the results of each node in turn. A node
reads earlier values by their numbers, so reshaping, slicing and skip connections cost nothing.
Weights are exact: an array holds float64 where that rounds nothing, and rationals otherwise.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational, nearest_float

Ids: TypeAlias = NDArray[np.int64]
Weights: TypeAlias = NDArray[Any]

# As a source of a `Dense` node, it reads as 0.
PADDING = -1


@dataclass(frozen=True, slots=True, eq=False)
class Dense:
    """One matrix applied to each row of `sources`: a fully connected layer, or a convolution.

    With m rows of weights, value first + p·m + i is weights[i] · sources[p] + bias[i].
    """

    first: int
    sources: Ids
    weights: Weights
    bias: Weights

    @property
    def size(self) -> int:
        """How many values it defines."""
        return len(self.sources) * len(self.bias)


@dataclass(frozen=True, slots=True, eq=False)
class Sparse:
    """Value first + i is weights[i] · sources[i] + bias[i]. A weight of 0 only fills up its row."""

    first: int
    sources: Ids
    weights: Weights
    bias: Weights

    @property
    def size(self) -> int:
        """How many values it defines."""
        return len(self.bias)


@dataclass(frozen=True, slots=True, eq=False)
class Apply:
    """Value first + i is activation(*sources[i])."""

    first: int
    sources: Ids
    activation: Activation

    @property
    def size(self) -> int:
        """How many values it defines."""
        return len(self.sources)


Node: TypeAlias = Dense | Sparse | Apply


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A function from `inputs` numbers to the values that `outputs` lists.

    It is undefined at a point where any operator is given arguments outside its domain.
    """

    inputs: int
    nodes: tuple[Node, ...]
    outputs: Ids

    @property
    def size(self) -> int:
        """The number of values, inputs included."""
        return self.nodes[-1].first + self.nodes[-1].size if self.nodes else self.inputs

    @cached_property
    def activations(self) -> frozenset[Activation]:
        """The operators that it applies."""
        return frozenset(node.activation for node in self.nodes if isinstance(node, Apply))

    def __repr__(self) -> str:
        return f"<Graph {self.inputs} -> {len(self.outputs)}, {self.size} values>"


class Builder:
    """Collects nodes. Each method returns the numbers of the values that it adds."""

    def __init__(self, inputs: int) -> None:
        self.inputs = self.size = inputs
        self.nodes: list[Node] = []

    def add(self, node: Node) -> Ids:
        """Add a node whose `first` is the builder's `size`."""
        self.nodes.append(node)
        self.size += node.size
        return np.arange(node.first, self.size)

    def apply(self, activation: Activation, *arguments: Ids) -> Ids:
        """Add an operator, entry by entry."""
        return self.add(Apply(self.size, np.stack(arguments, -1), activation))

    def forms(self, forms: Sequence[Affine], variables: Ids) -> Ids:
        """Add affine forms, whose variable i is the value variables[i]. A copy adds nothing."""
        ids = np.empty(len(forms), np.int64)
        computed = []
        for i, form in enumerate(forms):
            if len(form.terms) == 1 and form.terms[0][1] == 1 and not form.constant:
                ids[i] = variables[form.terms[0][0]]
            else:
                computed.append(i)
        for rows, columns in _groups(forms, computed):
            ids[rows] = self.add(_affine(self.size, [forms[i] for i in rows], columns, variables))
        return ids

    def inline(self, graph: Graph, arguments: Ids) -> Ids:
        """Add a whole graph on `arguments`, sharing its weights, and return its outputs."""
        shift = self.size - graph.inputs
        moved = np.concatenate([arguments, np.arange(graph.inputs, graph.size) + shift, [PADDING]])
        for node in graph.nodes:
            self.add(replace(node, first=node.first + shift, sources=moved[node.sources]))
        return np.asarray(moved[graph.outputs], np.int64)

    def whole_graph(self, outputs: Ids) -> Graph:
        """Return the graph of `outputs` with every node, so that it is undefined where any is."""
        return Graph(self.inputs, tuple(self.nodes), outputs)

    def graph(self, outputs: Ids) -> Graph:
        """Return the graph of `outputs`, without the nodes that they do not use."""
        used = np.zeros(self.size + 1, bool)
        used[outputs] = True
        needed = []
        for node in reversed(self.nodes):
            if used[node.first : node.first + node.size].any():
                needed.append(node)
                used[node.sources] = True
        if len(needed) == len(self.nodes):
            return self.whole_graph(outputs)
        kept, moved = Builder(self.inputs), np.append(np.arange(self.size), PADDING)
        for node in reversed(needed):
            renumbered = replace(node, first=kept.size, sources=moved[node.sources])
            moved[node.first : node.first + node.size] = kept.add(renumbered)
        return Graph(self.inputs, tuple(kept.nodes), moved[outputs])


def _groups(
    forms: Sequence[Affine], rows: list[int]
) -> Iterator[tuple[list[int], list[int] | None]]:
    """Yield the rows of each node, with their columns if a full matrix wastes little room."""

    def columns_if_dense(group: list[int]) -> list[int] | None:
        columns = sorted({j for i in group for j, _ in forms[i].terms})
        terms = sum(len(forms[i].terms) for i in group)
        return columns if 0 < len(group) * len(columns) <= 2 * terms else None

    if columns := columns_if_dense(rows):
        yield rows, columns
        return
    # Rows of like length go together, so that filling them up at most quadruples them.
    by_length: dict[int, list[int]] = {}
    for i in rows:
        by_length.setdefault(max(len(forms[i].terms) - 1, 1).bit_length() + 1 >> 1, []).append(i)
    for group in by_length.values():
        yield group, columns_if_dense(group)


def _affine(first: int, forms: list[Affine], columns: list[int] | None, variables: Ids) -> Node:
    lengths = np.array([len(form.terms) for form in forms])
    read = np.array([j for form in forms for j, _ in form.terms], np.int64)
    values = exact_array([weight for form in forms for _, weight in form.terms])
    bias = exact_array([form.constant for form in forms])
    if columns:
        weights = np.zeros((len(forms), len(columns)), values.dtype)
        weights[np.arange(len(forms)).repeat(lengths), np.searchsorted(columns, read)] = values
        return Dense(first, variables[columns][None], weights, bias)
    filled = np.arange(lengths.max()) < lengths[:, None]
    sources, factors = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, values.dtype)
    sources[filled], factors[filled] = variables[read], values
    return Sparse(first, sources, factors, bias)


def exact_array(values: Sequence[Rational]) -> Weights:
    """Return rationals as weights."""
    try:
        floats = list(map(float, values))
    except OverflowError:
        floats = []
    return np.array(floats) if floats == list(values) else np.fromiter(values, object, len(values))


def rounded(weights: Weights) -> NDArray[np.float64]:
    """Return the nearest floats. They are the weights themselves unless those are objects."""
    if weights.dtype != object:
        return weights
    # A broadcast weight is one object in many places, and is rounded once.
    entries = weights.ravel().tolist()
    keys = list(map(id, entries))
    floats = {
        i: nearest_float(Rational(w)) for i, w in dict(zip(keys, entries, strict=True)).items()
    }
    return np.fromiter(map(floats.get, keys), np.float64, len(keys)).reshape(weights.shape)
