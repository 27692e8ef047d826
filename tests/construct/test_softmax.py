"""Softmax at one neuron more imitates exp, which `smooth` takes as a custom activation."""

import math
from fractions import Fraction

import mpmath

import narrownet
from narrownet import CustomActivation, Layer, Network


def real(x):
    return mpmath.mpf(int(x.numerator)) / int(x.denominator)


def with_softmax(network, x, shift):
    """Each hidden layer is a softmax of v − shift and 0, and e^shift is folded into the next."""
    values = [real(x)]
    for layer in network.layers:
        values = [
            real(row.constant) + mpmath.fsum(real(w) * values[i] for i, w in row.terms)
            for row in layer.rows
        ]
        if layer.bends:
            # Only a run that has already gone wrong is cut off here.
            powers = [mpmath.exp(max(-9, min(v, 9)) - shift) for v in values]
            total = 1 + mpmath.fsum(powers)
            values = [mpmath.exp(shift) * power / total for power in powers]
    return values[0]


def test_softmax_of_width_seven_follows_a_relu_block_if_its_shift_is_large():
    rows = [[1], [1], [1], [1]], ["-1/2", 0, 0, 0]
    source = Network((Layer.dense(*rows), Layer.dense([[1, 0, 0, 0]], [0], "identity")))
    exp = CustomActivation(lambda x: x.exp(), center=0, radius=1, second=3, third=3)
    made = narrownet.smooth(source, exp, steps=1, delta="1/10").network
    assert made.width == 6
    largest = max(abs(w) for layer in made.layers for row in layer.rows for _, w in row.terms)
    bits = 4 * math.ceil(largest).bit_length()
    with mpmath.workprec(4 * bits):
        for x in (Fraction(1, 5), Fraction(1, 2), Fraction(9, 10)):
            wanted = real(source([x])[0])
            assert abs(with_softmax(made, x, bits) - wanted) < 0.1
        assert not abs(with_softmax(made, x, 5) - wanted) < 0.1
