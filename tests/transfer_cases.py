"""Narrow ReLU blocks for the tests of the smooth and ODE transfers."""

import random
from fractions import Fraction

from narrownet.model.activation import RELU
from narrownet.model.network import Layer, Network

BB2 = "1RB1LB_1LA1RZ"
BB4 = "1RB1LB_1LA0LC_1RZ1LD_1RD0RA"
TEN = ("tanh", "sigmoid", "arctan", "gaussian", "softplus", "gelu", "swish", "elu", "leaky_relu")
TEN += ("sin",)


def tent():
    """x → 1 − |2x − 1| beside a rotation of the other coordinates: errors double at each step."""
    hidden = Layer.dense([[2, 0, 0, 0], [2, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]], [0, -1, 0, 0])
    rows = [[1, -2, 0, 0], [0, 0, 0, 1], [0, 0, -1, 0], [0, 0, 0, 0]]
    return Network((hidden, Layer.dense(rows, [0, 0, 1, "1/3"], "identity")))


def random_block(seed, size=4, depth=2, clamped=True):
    """Layers of any rank and width up to 4, some rows skipping ReLU; clamped, it keeps the cube."""
    choose = random.Random(seed)

    def number():
        return Fraction(choose.choice([0, 0, 1, 1, -1, 2, -3, 5]), choose.choice([1, 1, 2, 3]))

    layers, inputs = [], size
    for outputs in [*(choose.randint(2, 4) for _ in range(depth)), size]:
        weights = [[number() for _ in range(inputs)] for _ in range(outputs)]
        rows = Layer.dense(weights, [number() for _ in range(outputs)]).rows
        layers.append(Layer(rows, inputs, RELU, carry=choose.choice([0, 0, 1])))
        inputs = outputs
    if clamped:
        minus = [[-(i == j) for j in range(size)] for i in range(size)]
        layers += [Layer.dense(minus, [1] * size)] * 2 + [
            Layer.dense(minus, [1] * size, "identity")
        ]
    return Network(tuple(layers))


def cube_points(seed, count, size=4):
    """Corners, kinks and their close neighbours, and points in general position."""
    choose = random.Random(seed)
    special = [0, 1, Fraction(1, 2), Fraction(1, 2) + Fraction(1, 2**30), Fraction(1, 3)]
    return [
        [choose.choice([*special, Fraction(choose.randrange(997), 997)]) for _ in range(size)]
        for _ in range(count)
    ]
