"""Random blocks, plain iteration as an oracle, and a naive check of leaps."""

import itertools
from functools import cache

from gmpy2 import mpq

from narrownet.model.activation import GATE, IDENTITY, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.network import Layer, Network
from narrownet.model.query import Constraint

X, Y, Z = map(Affine.variable, range(3))


def affine_block(*rows):
    return Network((Layer(rows, len(rows), IDENTITY),))


def random_form(rng, size, denominators=(1, 2, 3, 4)):
    def number():
        return mpq(rng.randint(-3, 3), rng.choice(denominators))

    return Affine.of([(i, number()) for i in range(size) if rng.random() < 0.7], number())


def random_block(rng, size):
    """Dense maps with every piecewise-linear activation, and carried rows."""
    denominators = rng.choice([(1,), (1, 2, 4), (2, 4, 8), (2, 3, 5)])
    layers, inputs = [], size
    for _ in range(rng.randint(1, 3)):
        activation = rng.choice([RELU, RELU, GATE, Activation("leaky_relu", mpq(1, 3))])
        bends, carry = rng.randint(1, 3), rng.randint(0, 2)
        count = bends * activation.arity + carry
        rows = [random_form(rng, inputs, denominators) for _ in range(count)]
        layers.append(Layer(rows, inputs, activation, carry))
        inputs = bends + carry
    rows = [random_form(rng, inputs, denominators) for _ in range(size)]
    return Network((*layers, Layer(rows, inputs, IDENTITY)))


def random_shift(rng, base=2):
    """A generalised shift: each strip of x has a diagonal map whose slopes are powers of `base`."""
    strips = base ** rng.randint(1, 2)
    maps = []
    for strip in range(strips):
        slope = mpq(1, base ** rng.randint(0, 3))
        maps.append((X * strips - strip, Y * slope + slope * rng.randrange(slope.denominator)))
    rows = []
    for strip in range(1, strips):
        for old, new in zip(maps[strip - 1], maps[strip], strict=True):
            rows += [X - mpq(strip, strips), new - old]
    gates = Layer([*rows, *maps[0]], 2, GATE, 2)
    sums = [sum(map(Affine.variable, range(i, gates.outputs, 2))) for i in range(2)]
    return Network((gates, Layer(sums, gates.outputs, IDENTITY)))


def random_targets(rng, size):
    return [
        tuple(Constraint(random_form(rng, size), rng.random() < 0.5) for _ in range(3))
        for _ in range(rng.randint(0, 2))
    ]


def plain(network, point, steps, targets=()):
    """Return the point reached, the steps taken, and whether a target was met."""
    for step in itertools.count():
        met = any(all(c.holds(point) for c in target) for target in targets)
        if met or step == steps:
            return point, step, met
        point = network(point)
    raise AssertionError


def _range(form, box):
    ends = [sorted((a * box[i][0], a * box[i][1])) for i, a in form.terms]
    return tuple(form.constant + sum(end[side] for end in ends) for side in (0, 1))


def follow_leaps(network, targets, points, leaps):
    """Check every leap from the weights; return where they take the points, and the steps."""

    def one_step(box):
        for target in targets:
            lows = [(_range(c.form, box)[0], c.strict) for c in target]
            assert any(low > 0 or (low == 0 and strict) for low, strict in lows)
        forms = [Affine.variable(i) for i in range(len(box))]
        for layer in network.layers:
            z = [row.substitute(forms) for row in layer.rows]
            arity, forms = layer.activation.arity, []
            for i in range(layer.bends):
                low, high = _range(z[arity * i], box)
                assert low >= 0 or high < 0 or (high == 0 and arity == 1)
                forms.append(
                    z[arity * i + arity - 1] * (1 if low >= 0 else layer.activation.parameter)
                )
            forms += z[layer.size - layer.carry :]
        return forms

    @cache
    def map_of(leap):
        if not leap.parts:
            assert leap.steps == 1
            return one_step(leap.box)
        assert leap.steps == sum(part.steps for part in leap.parts)
        forms = [Affine.variable(i) for i in range(len(leap.box))]
        for part in leap.parts:
            for form, (low, high) in zip(forms, part.box, strict=True):
                assert low <= _range(form, leap.box)[0] <= _range(form, leap.box)[1] <= high
            forms = [form.substitute(forms) for form in map_of(part)]
        return forms

    for leap in leaps:
        for point in points:
            assert all(low <= x <= high for x, (low, high) in zip(point, leap.box, strict=True))
        points = tuple(tuple(form(point) for form in map_of(leap)) for point in points)
    return points, sum(leap.steps for leap in leaps)
