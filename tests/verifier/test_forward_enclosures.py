"""The forward engine's enclosures hold the values that mpmath and exact arithmetic give."""

import random
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from mpmath import mpf
from smooth_oracle import FUNCTIONS, real

from narrownet.model.activation import GATE, IDENTITY, PRODUCT, RELU, TRANSCENDENTAL, Activation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.verifier.bounding.forward.relaxations import rule
from narrownet.verifier.bounding.forward.stages import Chain
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

UNARY = [Activation.named(name) for name in ("relu", "leaky_relu", "square", *TRANSCENDENTAL)]
UNARY += [
    Activation(name, Rational(parameter))
    for name in ("leaky_relu", "swish", "elu")
    for parameter in ("-1/3", "7")
]
BINARY = {"product": lambda a, b: a * b, "gate": lambda c, v: v if c >= 0 else mpf(0)}


@pytest.fixture(autouse=True)
def precise_and_quiet():
    with mpmath.workprec(256), np.errstate(all="ignore"):
        yield


def value_of(activation, *z):
    if activation.name in BINARY:
        return BINARY[activation.name](*z)
    return FUNCTIONS[activation.name](*z, real(activation.parameter))


def intervals(rng, count):
    """Points, slivers and wide ranges, at knots, at 0 and far out."""
    centres = rng.normal(size=count) * 10.0 ** rng.choice(
        [-300, -9, -1, 0, 0, 0, 1, 2, 4, 13], count
    )
    centres[::5] = np.round(centres[::5] * 16) / 16
    widths = rng.random(count) * rng.choice([0, 1e-15, 1e-7, 1e-2, 0.5, 3, 40], count)
    lows = centres - widths * rng.choice([0, 0.5, 1], count)
    return lows[None], lows[None] + widths


@pytest.mark.parametrize(
    "activation", [*UNARY, PRODUCT, GATE], ids=lambda a: f"{a.name} {a.parameter}"
)
def test_a_band_holds_its_activation(activation):
    rng, count = np.random.default_rng(0), 150
    low, high = zip(*(intervals(rng, count) for _ in range(activation.arity)), strict=True)
    band = rule(activation).band(low, high)
    assert np.isfinite(band.error).mean() > 0.7
    for i in range(count):
        for share in (0, 1, 0.5, *rng.random(4), None):
            shares = [share, rng.integers(2)][: activation.arity]
            z = [
                mpf(
                    np.clip(0 if s is None else a[0, i] + s * (b[0, i] - a[0, i]), a[0, i], b[0, i])
                )
                for a, b, s in zip(low, high, shares, strict=True)
            ]
            value = value_of(activation, *z)
            assert band.low[0, i] <= value <= band.high[0, i]
            line = sum(mpf(s[0, i]) * x for s, x in zip(band.slopes, z, strict=True))
            assert not abs(value - line - band.offset[0, i]) > band.error[0, i]


@pytest.mark.parametrize("name", TRANSCENDENTAL)
def test_a_smooth_band_is_nearly_the_narrowest(name):
    activation = Activation.named(name)
    low, high = np.array([[-3, -0.4, 0.3, 1.5]]), np.array([[2, 0.1, 0.3 + 1e-3, 1.5]])
    band = rule(activation).band((low,), (high,))
    for i in range(4):
        z = np.linspace(low[0, i], high[0, i], 101)
        rest = [float(value_of(activation, mpf(x))) - band.slopes[0][0, i] * x for x in z]
        assert band.error[0, i] <= 1.1 * np.ptp(rest) / 2 + 1e-9


def random_block(rng, size, activations, exponents):
    def form(inputs):
        def number():
            scale = Rational(2) ** rng.choice(exponents)
            return Rational(rng.randint(-9, 9), rng.choice([1, 4, 7])) * scale

        return Affine.of([(j, number()) for j in range(inputs) if rng.random() < 0.7], number())

    layers, inputs = [], size
    for _ in range(3):
        activation, carry = rng.choice(activations), rng.randint(0, 2)
        rows = [form(inputs) for _ in range(3 * activation.arity + carry)]
        layers.append(Layer(rows, inputs, activation, carry))
        inputs = layers[-1].outputs
    return Network((*layers, Layer([form(inputs) for _ in range(size)], inputs, IDENTITY)))


def by_mpmath(network, x):
    for layer in network.layers:
        z = [sum((real(a) * x[j] for j, a in r.terms), real(r.constant)) for r in layer.rows]
        n = layer.activation.arity
        bent = [value_of(layer.activation, *z[n * i : n * i + n]) for i in range(layer.bends)]
        x = bent + z[n * layer.bends :]
    return x


def assert_orbits_enclosed(network, rng, step, steps, number):
    """Ranges and forms must hold each orbit, with the start's symbols at their values."""
    centre = np.array([[rng.uniform(-1, 1)] * 4 for _ in range(network.inputs)])
    radius = np.array([0, 2.0**-40, 2.0**-10, 0.5])
    x = start = Zonotopes.of(centre - radius, centre + radius)
    orbits = [
        (cell, [number(rng.choice([a, b, a / 2 + b / 2])) for a, b in zip(low, high, strict=True)])
        for cell, (low, high) in enumerate(zip(x.low.T.tolist(), x.high.T.tolist(), strict=True))
        for _ in range(3)
    ]
    chain, size, points = Chain(network), network.inputs, [point for _, point in orbits]
    for _ in range(steps):
        x = chain.enclose(x, size, Budget())[0].settled(size, 3)
        points = [step(network, point) for point in points]
        assert not np.isnan(x.low).any() and not np.isnan(x.high).any()
        for (cell, first), point in zip(orbits, points, strict=True):
            symbols = [
                (p - number(start.centre[j, cell])) / number(start.terms[j, cell, j] or 1)
                for j, p in enumerate(first)
            ]
            for i, value in enumerate(point):
                assert float(x.low[i, cell]) <= value <= float(x.high[i, cell])
                form = [x.centre[i, cell], *x.terms[i, cell]]
                if np.isfinite(form).all():
                    middle, *terms = map(number, form)
                    middle += sum(a * s for a, s in zip(terms[:size], symbols, strict=True))
                    assert abs(value - middle) <= sum(map(abs, terms[size:]))


@pytest.mark.parametrize("seed", range(12))
def test_smooth_orbits_are_enclosed(seed):
    rng = random.Random(seed)
    tame = [a for a in UNARY if a.name != "exp"]
    network = random_block(rng, 2, [*tame, PRODUCT, GATE], [-3, -2, -2])
    assert_orbits_enclosed(network, rng, by_mpmath, 3, mpf)


@pytest.mark.parametrize("exponents", [[-2], [-100, 0, 100], [-1100, -1040, 0], [0, 290, 1030]])
def test_exact_orbits_are_enclosed_through_underflow_and_overflow(exponents):
    def exactly(network, point):
        return [Fraction(int(y.numerator), int(y.denominator)) for y in network(point)]

    rng = random.Random(0)
    for _ in range(12):
        network = random_block(rng, 2, [RELU, RELU, GATE, PRODUCT, UNARY[1]], exponents)
        assert_orbits_enclosed(network, rng, exactly, 2, Fraction)


def test_merging_symbols_keeps_every_direction():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(3, 5, 60)) * 10.0 ** rng.integers(-8, 1, (1, 5, 60))
    zero, wide = np.zeros((3, 5)), np.full((3, 5), 100.0)
    merged = Zonotopes(zero, terms, zero, -wide, wide).settled(2, 12).terms
    assert merged.shape[2] < 16 and (merged[:, :, :2] == terms[:, :, :2]).all()
    directions = np.vstack([np.eye(3), rng.normal(size=(500, 3))])
    before, after = (np.abs(np.tensordot(directions, t, 1)).sum(axis=2) for t in (terms, merged))
    assert (before <= after).all() and (after < 1.5 * before).all()
