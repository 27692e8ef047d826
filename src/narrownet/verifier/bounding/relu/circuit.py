"""Lowers a problem to a circuit: the unrolled network, a row per constraint, and the targets."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.network import Layer
from narrownet.model.numbers import ONE, Box, float_above, float_below, nearest_float
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Constraint
from narrownet.verifier.bounding.relu.layout import (
    INPUT,
    LINEAR,
    NEURON,
    ROW,
    TARGET,
    TERM,
    UNSTABLE,
    Array,
)


@dataclass(frozen=True)
class Circuit:
    """Neurons in order and their terms. `states[t]` lists the neurons that hold step t's state."""

    neurons: Array
    terms: Array
    states: tuple[Array, ...]


class _Builder:
    def __init__(self, neurons: Array, terms: Array) -> None:
        self.neurons, self.terms = [neurons], [terms]
        self.size, self.used = len(neurons), len(terms)

    def layer(self, kind: int, lengths: Array, sources: object, weights: object) -> Array:
        """Append neurons with `lengths` terms each, and return their indexes."""
        neurons = np.zeros(len(lengths), NEURON)
        neurons["stop"] = self.used + lengths.cumsum()
        neurons["start"] = neurons["stop"] - lengths
        neurons["kind"], neurons["layer"], neurons["name"] = kind, self.size, -1
        neurons["low"], neurons["high"] = -np.inf, np.inf
        terms = np.empty(lengths.sum(), TERM)
        terms["source"], terms["weight"] = sources, weights
        self.neurons.append(neurons)
        self.terms.append(terms)
        self.size, self.used = self.size + len(neurons), self.used + len(terms)
        return np.arange(self.size - len(neurons), self.size)

    def apply(self, layer: Layer, inputs: Array, first_name: int) -> Array:
        """Append a layer, naming its rows from `first_name`, and return its outputs."""
        weights, bias = layer.floats
        used = weights != 0
        sources = np.broadcast_to(inputs, used.shape)[used]
        outputs = self.layer(LINEAR, used.sum(axis=1), sources, weights[used])
        self.neurons[-1]["bias"] = bias
        leak, bends = layer.activation.parameter, layer.bends
        if leak:
            z = outputs[:bends]
            outputs = outputs.copy()
            relus = self.layer(LINEAR, np.full(bends, 1), z, 1.0)
        self.neurons[-1]["kind"][:bends] = UNSTABLE
        self.neurons[-1]["name"][:bends] = first_name + np.arange(bends)
        if leak:
            # leaky(z) = leak·z + (1 − leak)·relu(z)
            mix = np.tile([nearest_float(leak), nearest_float(1 - leak)], bends)
            outputs[:bends] = self.layer(LINEAR, np.full(bends, 2), np.c_[z, relus].ravel(), mix)
        return outputs

    def circuit(self, states: Iterable[Array]) -> Circuit:
        neurons, terms = np.empty(self.size, NEURON), np.empty(self.used, TERM)
        # As bytes, since numpy copies records one field at a time.
        for parts, whole in ((self.neurons, neurons), (self.terms, terms)):
            np.concatenate([part.view("u1") for part in parts], out=whole.view("u1"))
        return Circuit(neurons, terms, tuple(states))


def unrolled(problem: Problem) -> Circuit:
    """Return the network applied up to the last step of the horizon, without targets."""
    inputs = np.zeros(problem.states, NEURON)
    inputs["kind"] = INPUT
    builder, states, name = _Builder(inputs, np.empty(0, TERM)), [np.arange(len(inputs))], 0
    for _ in range(problem.horizon.last or 0):
        state = states[-1]
        for layer in problem.network.layers:
            state = builder.apply(layer, state, name)
            name += layer.size
        states.append(state)
    return builder.circuit(states)


def with_targets(network: Circuit, problem: Problem, case: Case) -> Circuit:
    """Append each of the case's targets at each step, each joined by the slanted sides of Init."""
    slanted = [(0, _form(c)) for c in case.init if len(c.form.terms) != 1]
    rows: dict[tuple[int, Affine], int] = {}
    targets = []
    for step in range(problem.horizon.first, len(network.states)):
        for target in case.targets:
            keys = [(step, _form(c)) for c in target] + slanted or [(0, Affine((), -ONE))]
            targets.append([rows.setdefault(key, len(rows)) for key in keys])

    builder = _Builder(network.neurons, network.terms)
    indexes = builder.layer(
        ROW,
        np.array([len(form.terms) for _, form in rows], int),
        [network.states[step][i] for step, form in rows for i, _ in form.terms],
        [nearest_float(weight) for _, form in rows for _, weight in form.terms],
    )
    builder.neurons[-1]["bias"] = [nearest_float(form.constant) for _, form in rows]
    listed = indexes[[row for target in targets for row in target]]
    builder.layer(TARGET, np.array([len(target) for target in targets], int), listed, 1.0)
    builder.neurons[-1]["name"] = np.arange(len(targets))
    return builder.circuit(network.states)


def _form(constraint: Constraint) -> Affine:
    # As a row, 0 ≤ 0 would be a tie everywhere.
    true = not constraint.form.terms and constraint.holds(())
    return Affine((), -ONE) if true else constraint.form


def float_box(box: Box) -> Array:
    """Return the least box of floats around `box`, with a row (low, high) per input."""
    return np.array([(float_below(low), float_above(high)) for low, high in box])
