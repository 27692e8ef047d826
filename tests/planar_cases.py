"""Networks of width 2, and questions about them."""

from fractions import Fraction

from narrownet import Layer, Network
from narrownet.model.activation import IDENTITY, RELU
from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational
from narrownet.model.query import Constraint, box_constraints


def form(rng, size):
    weights = [Rational(rng.randint(-2, 2), rng.choice([1, 1, 2])) for _ in range(size + 1)]
    return Affine.of(enumerate(weights[1:]), weights[0])


def random_network(rng, size):
    """Small whole weights make ties common. Some rows skip ReLU, and some layers are affine."""
    layers, inputs = [], size
    for i in range(rng.randint(1, 5)):
        affine = i and rng.random() < 0.15
        outputs = 3 if affine else rng.choice([1, 2, 2, 2])
        carry = outputs == 2 and rng.random() < 0.2
        rows = [form(rng, inputs) for _ in range(outputs)]
        layers.append(Layer(rows, inputs, IDENTITY if affine else RELU, carry))
        inputs = outputs
    return Network((*layers, Layer([form(rng, inputs) for _ in range(size)], inputs, IDENTITY)))


def constraints(rng, size, count):
    return tuple(Constraint(form(rng, size), rng.random() < 0.5) for _ in range(count))


def random_starts(rng, size, bounded=False):
    """A box that may be flat, open or unbounded, and may be cut."""
    box = box_constraints([(low, low + rng.randint(0, 3)) for low in rng.choices([-2, 0], k=size)])
    odd = rng.random() < 0.6
    sides = [Constraint(c.form, odd and rng.random() < 0.3) for c in box]
    kept = [c for c in sides if bounded or not odd or rng.random() < 0.75]
    return (*kept, *constraints(rng, size, rng.choice([0, 0, 1])))


def tents(count, inputs=1):
    """x → 1 − |2x − 1|, over and over, on the mean of the inputs: 2^count linear pieces."""
    first = Layer.dense([[Fraction(2, inputs)] * inputs] * 2, [0, -1])
    later = Layer.dense([[2, -4], [2, -4]], [0, -1])
    return Network((first, *[later] * (count - 1), Layer.dense([[1, -2]], [0], "identity")))
