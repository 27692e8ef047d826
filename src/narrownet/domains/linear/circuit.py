"""Lowers a graph of affine maps and ReLUs to the circuit that the kernels read (circuit.h)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from narrownet.domains.floats import Array
from narrownet.model.affine import Affine
from narrownet.model.graph import PADDING, Apply, Dense, Graph, Ids, Sparse, rounded
from narrownet.model.numbers import ONE, Rational, nearest_float
from narrownet.model.problem import Case
from narrownet.model.query import Constraint
from narrownet.model.steps import depths

INPUT, UNSTABLE, LINEAR, ZERO, ROW, TARGET = range(6)
_INTEGERS = ("kind", "layer", "name", "twin", "deep", "count")
_NEURON = np.dtype([*((name, "i4") for name in _INTEGERS), ("bias", "f8")], align=True)
# So many affine maps in a row can make intervals too wide for a checker to count its rounding by.
_DEEP = 3


class Neurons(NamedTuple):
    """Neurons in order, and the sources and weights of all their terms, likewise."""

    neurons: Array
    sources: Array
    weights: Array

    @staticmethod
    def of(kind: int, counts: Any, sources: Any, weights: Any, bias: Any = 0) -> "Neurons":
        """Return neurons of one kind, with so many terms each."""
        neurons = np.zeros(len(counts), _NEURON)
        neurons["kind"], neurons["count"], neurons["bias"] = kind, counts, bias
        return Neurons(neurons, np.asarray(sources, np.int32), np.asarray(weights, float))

    @staticmethod
    def joined(parts: list["Neurons"]) -> "Neurons":
        """Return one part after the other."""
        neurons, sources, weights = zip(*parts, strict=True)
        # As bytes, since numpy copies records one field at a time.
        records = np.concatenate([part.view("u1") for part in neurons]).view(_NEURON)
        return Neurons(records, np.concatenate(sources, dtype=np.int32), np.concatenate(weights))


@dataclass(frozen=True)
class Circuit:
    """A graph applied again and again. `states[t]` lists the neurons that hold step t's state."""

    body: Neurons
    states: tuple[Array, ...]


class _Group(NamedTuple):
    """Neurons that do not read each other. Their sources and `values` are numbers of the graph.

    They come from a node of this `depth` (model/steps.py), which has this `leak` if it has ReLUs.
    """

    values: Ids
    part: Neurons
    depth: int
    leak: Rational | None = None


def _affine(kind: int, node: Dense | Sparse, values: Ids) -> Neurons:
    """Return the neurons whose pre-activations are some of a node's values."""
    places = rows = values - node.first
    if isinstance(node, Dense):
        places, rows = np.divmod(rows, len(node.bias))
    weights, bias, sources = rounded(node.weights), rounded(node.bias)[rows], node.sources
    if not np.array_equal(rows, np.arange(len(weights))):
        weights = weights[rows]
    used, (height, width) = weights != 0, weights.shape
    # Neurons that read the same sources are replaced together, which is worth keeping some zeros.
    if isinstance(node, Dense) and 2 * np.count_nonzero(used) > used.size:
        if sources.min() > PADDING:
            every = sources.astype(np.int32)[places].ravel()
            return Neurons.of(kind, np.full(height, width), every, weights.ravel(), bias)
        used[:] = True
    owners, columns = np.divmod(np.flatnonzero(used), width)
    read = sources[places[owners], columns]
    real = read != PADDING
    counts = np.bincount(owners[real], minlength=height)
    return Neurons.of(kind, counts, read[real], weights[owners, columns][real], bias)


def _mixed(kind: int, sources: list[Ids], weights: list[float]) -> Neurons:
    """Return the neurons Σ weights[j] · sources[j], entry by entry."""
    size = len(sources[0])
    terms = np.stack(sources, axis=1).ravel(), np.tile(weights, size)
    return Neurons.of(kind, np.full(size, len(weights)), *terms)


def _groups(graph: Graph) -> Iterator[_Group]:
    """Yield the neurons of a graph. A ReLU takes in the affine value that only it reads.

    The ReLU inside the leaky one that gives value v has the number `graph.size` + v.
    """
    owners = np.repeat(
        np.arange(-1, len(graph.nodes)), [graph.inputs, *(n.size for n in graph.nodes)]
    )
    affine, plain = np.zeros((2, graph.size + 1), bool)
    reads = np.bincount(graph.outputs, minlength=graph.size + 1)
    for node in graph.nodes:
        np.add.at(reads, node.sources, 1)
        if not isinstance(node, Apply):
            affine[node.first : node.first + node.size] = True
        elif node.activation.name != "identity" and not node.activation.parameter:
            plain[node.sources] = True
    fused, named = affine & plain & (reads == 1), 0
    for node, depth in zip(graph.nodes, depths(graph), strict=True):
        if not node.size:
            continue
        values = np.arange(node.first, node.first + node.size)
        if not isinstance(node, Apply):
            if len(values := values[~fused[values]]):
                yield _Group(values, _affine(LINEAR, node, values), depth)
            continue
        z, leak = node.sources[:, 0], node.activation.parameter
        if node.activation.name == "identity":
            yield _Group(values, _mixed(LINEAR, [z], [1.0]), depth)
            continue
        relus = values + graph.size * bool(leak)
        makers = np.where(fused[z], owners[z], -1)
        for maker in sorted(set(makers.tolist())):
            chosen, source = np.flatnonzero(makers == maker), graph.nodes[maker]
            if maker < 0 or isinstance(source, Apply):
                part = _mixed(UNSTABLE, [z[chosen]], [1.0])
            else:
                part = _affine(UNSTABLE, source, z[chosen])
            part.neurons["name"] = named + chosen
            yield _Group(relus[chosen], part, depth, leak)
        named += node.size
        if leak:
            # leaky(z) = leak·z + (1 − leak)·relu(z)
            mix = [nearest_float(leak), nearest_float(1 - leak)]
            yield _Group(values, _mixed(LINEAR, [z, relus], mix), depth)


def _layers(graph: Graph) -> Iterator[list[_Group]]:
    """Yield the groups by layer. ReLUs of one depth share a layer."""
    stride = 2 * len(graph.nodes) + 2
    levels, placed = np.zeros(2 * graph.size, np.int64), []
    for group in _groups(graph):
        level, neurons = group.depth * stride, group.part.neurons
        if neurons["kind"][0] == LINEAR:
            level = int(levels[group.part.sources].max(initial=level)) + 1
            neurons["name"], neurons["deep"] = group.values, level % stride >= _DEEP
        levels[group.values] = level
        placed.append((level, group))
    placed.sort(key=lambda pair: pair[0])
    for _, pairs in groupby(placed, lambda pair: pair[0]):
        yield [group for _, group in pairs]


def _one_step(graph: Graph) -> tuple[Neurons, Array]:
    """Return the neurons, inputs first, and those that hold the outputs.

    In a layer, two groups of ReLUs of one size and leak are twins, as in two like networks.
    """
    parts, size = [Neurons.of(INPUT, np.zeros(graph.inputs, int), [], [])], graph.inputs
    index = np.arange(2 * graph.size, dtype=np.int32)
    for groups in _layers(graph):
        layer, single = size, dict[object, tuple[Array, Array]]()
        for values, (neurons, sources, weights), _, leak in groups:
            index[values] = own = np.arange(size, size + len(values))
            neurons["layer"] = layer
            if neurons["kind"][0] == UNSTABLE:
                twins, names = single.pop((len(own), leak), (None, None))
                # In a proof, a twin comes first in the graph too.
                if twins is not None and (names < neurons["name"]).all():
                    neurons["twin"] = twins
                else:
                    single[len(own), leak] = own, neurons["name"]
            parts.append(Neurons(neurons, index[sources], weights))
            size += len(values)
    return Neurons.joined(parts), index[graph.outputs]


# A list of instances asks many questions of one graph.
_STEPS: WeakKeyDictionary[Graph, tuple[Neurons, Array]] = WeakKeyDictionary()


def unrolled(graph: Graph, steps: int) -> Circuit:
    """Return a graph applied so many times."""
    step, outputs = _STEPS[graph] = _STEPS.get(graph) or _one_step(graph)
    n, states = graph.inputs, [np.arange(graph.inputs, dtype=np.int32)]
    if steps == 1:
        return Circuit(step, (states[0], outputs))
    parts, size = [Neurons(step.neurons[:n], step.sources[:0], step.weights[:0])], len(step.neurons)
    bent = step.neurons["kind"][n:] == UNSTABLE
    for t in range(steps):
        shift, neurons = t * (size - n), step.neurons[n:].copy()
        neurons["layer"] += shift
        neurons["twin"][neurons["twin"] > 0] += shift
        neurons["name"] += t * np.where(bent, np.count_nonzero(bent), graph.size - n)
        neurons["deep"] |= ~bent
        moved = np.concatenate([states[-1], np.arange(n, size, dtype=np.int32) + shift])
        parts.append(Neurons(neurons, moved[step.sources], step.weights))
        states.append(moved[outputs])
    return Circuit(Neurons.joined(parts), tuple(states))


def targets(circuit: Circuit, case: Case, first_step: int) -> Neurons:
    """Return what follows the body: the rows, and then each of the case's targets at each step.

    The slanted sides of the starts join every target.
    """
    slanted = [(0, _form(c)) for c in case.init if len(c.form.terms) != 1]
    rows: dict[tuple[int, Affine], int] = {}
    size, listed = len(circuit.body.neurons), []
    for step in range(first_step, len(circuit.states)):
        for target in case.targets:
            keys = [(step, _form(c)) for c in target] + slanted or [(0, Affine((), -ONE))]
            listed.append([size + rows.setdefault(key, len(rows)) for key in keys])
    terms = [(circuit.states[step][i], weight) for step, form in rows for i, weight in form.terms]
    members = [row for target in listed for row in target]
    part = Neurons.of(
        ROW,
        [len(form.terms) for _, form in rows] + [len(target) for target in listed],
        [source for source, _ in terms] + members,
        [nearest_float(weight) for _, weight in terms] + [1.0] * len(members),
        [nearest_float(form.constant) for _, form in rows] + [0.0] * len(listed),
    )
    part.neurons["layer"] = size
    last = part.neurons[len(rows) :]
    last["kind"], last["layer"], last["name"] = TARGET, size + len(rows), np.arange(len(listed))
    return part


def _form(constraint: Constraint) -> Affine:
    # As a row, 0 ≤ 0 would be a tie everywhere.
    form = constraint.form
    return Affine((), min(form.constant, -ONE)) if not form.terms and constraint.holds(()) else form
