"""What the pictures of a verdict call an enclosure must be one."""

import random
from itertools import product

import numpy as np
import pytest
from matplotlib.path import Path

import narrownet
from narrownet import Layer, Network, Query, System
from narrownet.api.survey.gather import survey
from narrownet.api.system import lower
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import Constraint
from narrownet.report.axis import Axis, precisely
from narrownet.report.reach.scene import Scene
from narrownet.report.reach.shadows import hull, rectangle, shadow

X, Y, Z = map(Affine.variable, range(3))


@pytest.fixture(autouse=True)
def _precise():
    with precisely():
        yield


def loop(y_next, **tables):
    system = System(
        state={"x": [0.9, 1.1], "y": [-0.1, 0.1]},
        next={"x": "0.9*x - 0.3*y", "y": y_next},
        property={"unsafe": "x < -5", "within": 12},
        **tables,
    )
    lowered = lower(system)
    return survey(Scene(lowered.problem, lowered.names), Budget(), [])


def orbit(y_next, rng):
    x, y = rng.choice((0.9, 1.1, rng.uniform(0.9, 1.1))), rng.uniform(-0.1, 0.1)
    for _ in range(13):
        yield x, y
        x, y = 0.9 * x - 0.3 * y, y_next(x, y, rng.choice((-0.01, 0.01)))


def covers(corners, point):
    return any(Path(corners).contains_point(point, radius=radius) for radius in (1e-9, -1e-9))


def test_exact_pieces_hold_every_orbit_and_the_tube_is_tight():
    found, rng = loop("0.3*x + 0.9*min(y, 0.5)"), random.Random(0)
    across, up = found.views.plane
    assert len(found.pieces) == 13 and len(found.pieces[-1]) > 1
    orbits = [list(orbit(lambda x, y, _: 0.3 * x + 0.9 * min(y, 0.5), rng)) for _ in range(200)]
    for step, frame in enumerate(found.pieces):
        polygons = [hull(zip(map(float, p[across]), map(float, p[up]), strict=True)) for p in frame]
        points = [states[step] for states in orbits]
        assert all(any(covers(polygon, point) for polygon in polygons) for point in points)
        reached = [f(x for x, _ in points) for f in (min, max)]
        assert np.allclose(list(map(float, found.tube[across][step])), reached, atol=0.01)


def test_boxes_hold_every_orbit_under_every_disturbance():
    found, rng = loop("0.3*x + 0.9*sin(y) + w", inputs={"w": [-0.01, 0.01]}), random.Random(0)
    assert not found.pieces and len(found.boxes) == 13
    for _ in range(100):
        states = orbit(lambda x, y, w: 0.3 * x + 0.9 * np.sin(y) + w, rng)
        for step, ((low, high), point) in enumerate(zip(found.boxes, states, strict=True)):
            column = np.array(point)[:, None]
            assert ((low <= column + 1e-12) & (column - 1e-12 <= high)).all(axis=0).any()
            for view, value in zip(found.views.plane, point, strict=True):
                least, most = found.tube[view][step]
                assert least - 1e-12 <= value <= most + 1e-12


def test_one_pass_is_enclosed_along_the_directions_of_its_target():
    rng = np.random.default_rng(0)
    shapes = [(8, 6), (8, 8), (3, 8)]
    weights = [rng.integers(-4, 5, shape) / 4 for shape in shapes]
    kinds = ["relu", "relu", "identity"]
    network = Network(
        [Layer.dense(w.tolist(), [0.25] * len(w), k) for w, k in zip(weights, kinds, strict=True)]
    )
    problem = Problem.of(network, Query.boxes([(-1, 1)] * 6, [(None, None)] * 3), Horizon(1, 1))
    case = type(problem.cases[0])(problem.cases[0].init, ((Constraint(X - Y), Constraint(X - Z)),))
    scene = Scene(Problem(network, (case,), problem.horizon), "abc", "uvwxyz")
    found = survey(scene, Budget(), [])
    assert [view.name for view in found.views.plane] == ["a − b", "a − c"]
    for corner, view in product(product((-1, 1), repeat=6), found.views.plane):
        ((low, high),) = found.tube[view]
        assert low <= view.form(network(corner)) <= high


def test_samples_end_where_floats_would_make_them_up():
    tent = Network([Layer.dense([[3], [6]], [0, -3]), Layer.dense([[1, -1]], [0], "identity")])
    clipped = Network([*tent.layers, Layer.dense([[Rational(2, 3)]], [0])])
    problem = Problem.of(clipped, Query.boxes([("0.1", "0.2")], [(5, None)]), Horizon(0, 100))
    samples = survey(Scene(problem, "x"), Budget(), []).samples[0]
    assert np.isfinite(samples[:10]).all() and np.isnan(samples[70:]).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_shadow_covers_just_the_points_that_meet_its_constraints(seed):
    rng = random.Random(seed)
    forms = X - Y, X + 2 * Z
    weights = [[rng.randint(-3, 3) for _ in range(3)] for _ in range(3)]
    target = tuple(
        Constraint(forms[0] * a + forms[1] * b + Rational(2 * c - 1, 2)) for a, b, c in weights
    )
    axes, window = [Axis("", (-5, 5))] * 2, rectangle((-5, 5), (-5, 5))
    cut = shadow(target, forms, axes, window)
    for _ in range(100):
        u, v = rng.uniform(-5, 5), rng.uniform(-5, 5)
        inside = all(a * u + b * v + c - 0.5 <= 0 for a, b, c in weights)
        assert inside == (cut is not None and covers(cut.corners, (u, v)))
    if cut:
        assert cut.whole and not shadow((*target, Constraint(Y)), forms, axes, window).whole


@pytest.mark.parametrize(
    ("low", "high", "label"),
    [
        (0, 1, "x"),
        (0, Rational(10) ** 400 * 3, "x (× 1e400)"),
        (0, Rational(10) ** -400 * 3, "x (× 1e-400)"),
        (Rational(1, 3), Rational(1, 3) + Rational(2, 10**30), "x above ≈0.333333 (× 1e-30)"),
    ],
)
def test_an_axis_spreads_any_range_across_the_picture(low, high, label):
    axis = Axis.around("x", [low, high])
    start, end = axis.limits
    shares = [(axis(x) - start) / (end - start) for x in (low, (low + high) / 2, high)]
    assert axis.label == label and np.allclose(shares, (0.05, 0.5, 0.95), atol=0.01)


def test_the_witness_trace_is_the_one_that_verify_gave():
    from narrownet.model.verdict import Sat

    system = System(
        state={"x": [0, 0.1], "y": 0},
        inputs={"w": [0, 0.5]},
        next={"x": "x + w", "y": "x"},
        property={"unsafe": "x*y > 2", "within": 10},
    )
    result, lowered = narrownet.verify(system, jobs=1), lower(system)
    verdict = Sat(result.witness, result.step, result.reached, result.inputs)
    found = survey(Scene(lowered.problem, lowered.names, (), lowered.delay, verdict), Budget(), [])
    drawn = [list(map(float, found.traced(view))) for view in found.views.plane]
    assert lowered.delay == 1 and list(found.trace_steps) == list(range(result.step + 1))
    assert np.allclose(np.transpose(drawn), np.array(result.trace, float))
