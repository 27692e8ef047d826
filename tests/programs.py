"""Compiled networks in disguise, and networks that only look like them."""

from narrownet.machines.machine import Machine
from narrownet.model.affine import Affine
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational

# No rule leads to its accepting state.
SCANNER = Machine(
    {
        ("a", "0"): ("0", "R", "a"),
        ("a", "1"): ("1", "R", "b"),
        ("b", "0"): ("0", "R", "a"),
        ("b", "1"): ("1", "R", "b"),
    },
    "a",
    "_",
    accept=["yes"],
)
# It accepts the words with an even number of ones.
PARITY = Machine(
    {
        ("even", "0"): ("0", "R", "even"),
        ("even", "1"): ("1", "R", "odd"),
        ("odd", "0"): ("0", "R", "odd"),
        ("odd", "1"): ("1", "R", "even"),
        ("even", "_"): ("_", "S", "yes"),
    },
    "even",
    "_",
    accept=["yes"],
)


def shuffled(network, rng):
    """Return the same function with no notes, and its hidden neurons reordered and rescaled."""
    layers, before = [], [Affine.variable(i) for i in range(network.inputs)]
    for layer in network.layers[:-1]:
        order = rng.sample(range(layer.size), layer.size)
        scales = [Rational(rng.choice([1, 1, 2, 3])) for _ in order]
        rows = [layer.rows[i].substitute(before) * scales[i] for i in order]
        layers.append(Layer(rows, layer.inputs, layer.activation))
        before = [Affine.variable(order.index(i)) / scales[i] for i in range(layer.size)]
    last = network.layers[-1]
    rows = [row.substitute(before) for row in last.rows]
    return Network((*layers, Layer(rows, last.inputs, last.activation)))


def perturbed(network, rng, count):
    """Return the network with `count` of its weights and biases moved, by little or by much."""
    layers = list(network.layers)
    for _ in range(count):
        depth = rng.randrange(len(layers))
        layer, change = layers[depth], Rational(rng.choice([-1, 1]), rng.choice([1, 2, 8, 2**20]))
        rows = list(layer.rows)
        term = Affine.variable(rng.randrange(layer.inputs)) * change
        rows[rng.randrange(len(rows))] += rng.choice([change, term])
        layers[depth] = Layer(rows, layer.inputs, layer.activation)
    return Network(tuple(layers))
