"""Small ReLU networks, questions about them, and their optima as HiGHS finds them."""

from itertools import pairwise

import highspy
import numpy as np

from narrownet import Layer, Network
from narrownet.model.activation import RELU
from narrownet.model.affine import Affine
from narrownet.model.graph import Builder
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints
from narrownet.passes.chain import network_of

Y = Affine.variable(0)


def dense(seed, sizes, activation=RELU, scales=None):
    """A float32 network as training starts it, each layer's outputs times a power of 2."""
    rng, layers, before = np.random.default_rng(seed), [], 1.0
    for at, (inputs, outputs) in enumerate(pairwise(sizes)):
        scale = 2.0 ** scales[at] if scales else 1.0
        weights = (rng.normal(size=(outputs, inputs)) * (2 / inputs) ** 0.5).astype("f4")
        bias = (rng.normal(size=outputs) / 10).astype("f4")
        kind = activation if at < len(sizes) - 2 else "identity"
        layers.append(
            Layer.dense(weights.astype(float) * scale / before, bias.astype(float) * scale, kind)
        )
        before = scale
    return Network(tuple(layers))


def above(network, threshold, strict=False, horizon=None):
    """Can the first output reach the threshold from [-1, 1] in every input?"""
    init = box_constraints([(-1, 1)] * network.inputs)
    case = Case(init, ((Constraint(Rational(threshold) - Y, strict),),))
    return Problem(network, (case,), horizon or Horizon(1, 1))


def highest(network, horizon=None):
    """Return the first output's greatest value, from a mixed-integer program that HiGHS solves."""
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("mip_rel_gap", 0)
    values, size = [solver.addVariable(-1, 1) for _ in range(network.inputs)], 1.0
    for layer in network.layers * (horizon.last if horizon else 1):
        weights, bias = layer.floats
        size = float((np.abs(weights).sum(axis=1) * size + np.abs(bias)).max())
        values = [
            sum(w * v for w, v in zip(row, values, strict=True)) + b
            for row, b in zip(weights.tolist(), bias.tolist(), strict=True)
        ]
        for i, z in enumerate(values[: layer.bends]):
            relu, on = solver.addVariable(0, size), solver.addBinary()
            solver.addConstrs(relu >= z, relu <= z + size * (1 - on), relu <= size * on)
            leak = float(layer.activation.parameter)
            values[i] = leak * z + (1 - leak) * relu
    solver.maximize(values[0])
    return solver.getObjectiveValue()


def difference(first, second):
    """The first output of one network less that of another, on shared inputs."""
    builder, x = Builder(first.inputs), np.arange(first.inputs)
    both = np.array([builder.inline(network.graph, x)[0] for network in (first, second)])
    return network_of(builder.graph(builder.forms([Y - Affine.variable(1)], both)))


def disturbed(network, size):
    rng = np.random.default_rng(0)
    return Network(
        Layer.dense(*(a + rng.normal(size=a.shape) * size for a in layer.floats), layer.activation)
        for layer in network.layers
    )
