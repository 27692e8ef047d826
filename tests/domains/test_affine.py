"""The compiled affine forms against mpmath."""

import itertools

import mpmath
import numpy as np
import pytest
from affine_cases import ACTIVATIONS, image, random_graph, samples, single

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.program import Program
from narrownet.domains.affine.reach import Zonotopes, follow, images
from narrownet.domains.affine.simulation import Simulation
from narrownet.model.activation import RELU, SQUARE, Activation
from narrownet.model.affine import Affine
from narrownet.model.graph import Builder, Dense, Sparse
from narrownet.model.numbers import Rational
from narrownet.model.query import Constraint

X, Y = Affine.variable(0), Affine.variable(1)
ENDS = [-750, -30, -3, -np.pi / 2, -1, -0.5, -1e-9, 0, 1e-300, 0.5, 1, 2**0.5, 2.5, np.pi, 7, 720]


@pytest.fixture(autouse=True)
def precision():
    with mpmath.workprec(400):
        yield


def holds(starts, ends, cell, point, outputs):
    """Whether the forms hold the outputs, with the starts' symbols at the point's values."""
    size = len(point)
    radii = starts.terms[cell].diagonal()
    symbols = [
        (mpmath.mpf(x) - center) / radius if radius else 0
        for x, center, radius in zip(point, starts.centers[cell], radii, strict=True)
    ]
    for y, center, terms, slack, (low, high) in zip(outputs, *ends.only(cell), strict=True):
        rest = mpmath.fsum(abs(terms[size:])) + slack
        if not (low <= y <= high and abs(y - center - mpmath.fdot(terms[:size], symbols)) <= rest):
            return False
    return True


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda a: f"{a.name}{a.parameter}")
def test_each_operator_lies_in_its_band(activation):
    rng, graph, n = np.random.default_rng(0), single(activation), activation.arity
    spans = np.array([*itertools.combinations_with_replacement(ENDS, 2)], float)
    drawn = rng.normal(size=(50, 1)) * 3 + [0, 1] * 10 ** rng.uniform(-12, 1, (50, 1))
    spans = np.concatenate([spans, drawn])
    boxes = np.stack([spans, rng.permutation(spans)][:n], axis=1)
    starts = Zonotopes.of(boxes)
    found = follow(Program(graph), starts, kept=n, ends=True)
    assert (found.undefined < 0).sum() > 30
    for cell, box in enumerate(boxes):
        if found.undefined[cell] < 0:
            for point in [*samples(rng, box, 8), np.clip(0, *box.T)]:
                assert holds(starts, found.ends, cell, point, image(graph, point)), (box, point)
        else:
            assert activation.undefined and found.touching[cell]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda a: f"{a.name}{a.parameter}")
def test_bands_are_of_second_order_and_gradients_are_right(activation):
    graph, n = single(activation), activation.arity
    program, point = Program(graph), np.array([0.7, 0.9])[:n]
    box = point[:, None] + [-1e-4, 1e-4]
    ends = follow(program, Zonotopes.of(box[None]), kept=n, ends=True).ends
    assert abs(ends.terms[0, 0, n:]).sum() + ends.slacks[0, 0] < 1e-6
    run = Simulation(program, point[None], n)
    assert run.states[0, 0, 0] == pytest.approx(float(image(graph, point)[0]))
    if activation.name not in ("floor", "round"):
        slopes = ends.terms[0, 0, :n] / 1e-4
        assert run.gradients(1, np.ones(1))[0] == pytest.approx(slopes, rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("seed", range(24))
def test_loops_of_random_graphs_stay_inside(seed):
    rng, steps = np.random.default_rng(seed), 4
    graph = random_graph(rng, 4, 3)
    program, scale = Program(graph), 10 ** rng.uniform(-4, 0)
    box = rng.normal(size=(3 + steps, 1)) + np.array([-scale, scale])
    starts, noise = Zonotopes.of(box[None, :3]), box[None, 3:, None]
    options = {"kept": 3, "symbols": 6, "tube": True, "ends": True, "looseness": True}
    found = follow(program, starts, steps, noise=box[3:4], split_noise=noise, **options)
    points = samples(rng, box, 6)
    run = Simulation(program, points, 3, steps)
    for point, states in zip(points, run.states, strict=True):
        state = point[:3]
        for step in range(steps - (found.undefined[0] >= 0) * (steps + 1 - found.steps[0])):
            state = image(graph, [*state, point[3 + step]])
            assert all(a <= x <= b for x, (a, b) in zip(state, found.tube[0, step], strict=True))
            if max(map(abs, state)) > 1e6:
                break
            assert states[step] == pytest.approx([*map(float, state)], rel=1e-6, abs=1e-9)
        else:
            assert found.undefined[0] >= 0 or holds(starts, found.ends, 0, point[:3], state)


def test_gradients_of_orbits_match_differences():
    rng = np.random.default_rng(0)
    program = Program(random_graph(rng, 3, 2, 3, [Activation("tanh"), Activation("product")]))
    points, along = rng.normal(size=(11, 5)), rng.normal(size=(11, 2))
    steps = rng.integers(4, size=11)

    def value(x):
        states = np.concatenate([x[:, None, :2], Simulation(program, x, 2, 3).states], axis=1)
        return (states[np.arange(11), steps] * along).sum(axis=1)

    expected = np.array([(value(points + h) - value(points - h)) / 2e-6 for h in np.eye(5) / 1e6])
    assert Simulation(program, points, 2, 3).gradients(steps, along) == pytest.approx(
        expected.T, abs=1e-6
    )


def linear(matrix):
    builder, matrix = Builder(len(matrix[0])), np.array(matrix)
    sources = np.arange(matrix.shape[1])[None]
    return builder.graph(builder.add(Dense(builder.size, sources, matrix, np.zeros(len(matrix)))))


def test_a_noisy_rotation_does_not_wrap():
    c, s = 0.99 * np.cos(0.3), 0.99 * np.sin(0.3)
    program, noise = Program(linear([[c, -s, 1], [s, c, 0]])), np.array([[-0.01, 0.01]])
    tube = follow(program, Zonotopes.of(np.zeros((1, 2, 2))), 2000, noise=noise, tube=True).tube
    reach = 0.01 * np.abs(0.99 ** np.arange(2000) * np.cos(0.3 * np.arange(2000))).sum()
    assert reach <= tube[0, -1, 0, 1] < 1.5 * reach


def test_a_target_is_kept_apart_by_sums_of_rows_and_cuts():
    program, starts = Program(linear([[1.0, 0], [0, 1]])), Zonotopes.of(np.array([[[0.0, 1]] * 2]))
    corner = (Constraint(Rational(3, 5) - X), Constraint(Rational(3, 5) - Y))
    half = (Constraint(X + Y - 1),)

    def touching(*conditions):
        return follow(program, starts, 3, conditions=Conditions(*conditions), kept=2).touching[0]

    assert touching([corner]) and touching([corner[:1]], half) and touching([()])
    assert not touching([corner + half]) and not touching([corner], half)


def test_looseness_is_traced_to_the_input_that_bends():
    builder = Builder(2)
    bent = builder.apply(SQUARE, np.array([1]))
    total = builder.forms([X * 9 + Y], np.array([0, *bent]))
    starts = Zonotopes.of(np.array([[[0.0, 1]] * 2]))
    found = follow(
        Program(builder.graph(total)), starts, kept=2, looseness=True, directions=np.ones(1)
    )
    assert found.looseness[0, 1] > 10 * found.looseness[0, 0]
    assert found.gradients[0] == pytest.approx([4.5, 0.5])


def test_limits_are_met_exactly_and_overflow_stays_in_its_coordinate():
    builder = Builder(2)
    squares = builder.apply(SQUARE, np.arange(2))
    hinge = builder.apply(RELU, np.arange(2))
    sums = builder.forms([X / 3 + Y / 7], squares), builder.forms([X + Y, 1 - X], hinge)
    found = images(Program(builder.graph(np.concatenate(sums))), np.array([[[-1.0, 2]] * 2]))[0]
    assert found[0, 0] == 0 and found[1:].tolist() == [[0, 4], [-1, 1]]
    starts = Zonotopes.of(np.array([[[1.0, 2]] * 2]))
    tube = follow(Program(linear([[1e200, 0], [0, 0.5]])), starts, 4, tube=True).tube
    assert tube[0, -1, 0, 1] == np.inf and tube[0, -1, 1].tolist() == [1 / 16, 1 / 8]


def test_weights_beyond_floats():
    builder, tiny = Builder(1), Rational(1, 10**400)
    weights = np.array([[tiny], [-tiny], [1 / tiny]], object)
    graph = builder.graph(builder.add(Sparse(1, np.zeros((3, 1), int), weights, np.zeros(3))))
    found = images(Program(graph), np.array([[[1.0, 2]]]))[0].tolist()
    for (weight,), (low, high) in zip(weights, found, strict=True):
        assert all(low <= weight * x <= high for x in (1, 2))


def test_ten_thousand_coordinates():
    n = 10_000
    builder, ids = Builder(n), np.arange(n)
    neighbours = np.stack([ids, np.roll(ids, 1)], axis=1)
    mixed = builder.add(Sparse(n, neighbours, np.full((n, 2), 0.25), np.zeros(n)))
    program = Program(builder.graph(builder.apply(Activation("tanh"), mixed)))
    tube = follow(program, Zonotopes.of(np.tile([0.0, 1], (1, n, 1))), 2, tube=True).tube
    assert tube[0, -1, :, 1] == pytest.approx(np.tanh(np.tanh(0.5) / 2))
