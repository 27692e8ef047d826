"""The checker's affine forms and lines against mpmath, and beside the engine's."""

import ctypes
import itertools
from pathlib import Path

import mpmath
import numpy as np
import pytest
from affine_cases import ACTIVATIONS, image, random_graph, samples, single

from narrownet.checker.graph import Layout
from narrownet.domains.affine.program import Program
from narrownet.domains.affine.reach import Zonotopes, follow
from narrownet.model.activation import RELU
from narrownet.model.graph import Builder, Dense
from narrownet.model.numbers import Rational
from narrownet.model.system.circuit import Circuit
from narrownet.native import build, target

ENDS = [-750, -3, -np.pi / 2, -0.5, 0, 1e-300, 1, 2.5, 7, 720]
each_operator = pytest.mark.parametrize(
    "activation", ACTIVATIONS, ids=lambda a: f"{a.name}{a.parameter}"
)


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    library = build.BUILT / f"test.{tmp_path_factory.mktemp('forms').name}.so"
    flags = [*build.FLAGS, *build.TARGETS[target()], "-O1"]
    build._compile(Path(__file__).with_name("forms_calls.c"), flags, library)
    with mpmath.workprec(1200):
        yield ctypes.CDLL(str(library))
    library.unlink()


def images(code, graph, boxes):
    layout, boxes = Layout(graph), np.ascontiguousarray(boxes, float)
    rows = np.full((len(boxes), len(graph.outputs), 4 + graph.inputs + graph.size), np.nan)
    count = ctypes.c_int64(len(boxes))
    code.images(ctypes.c_void_p(layout.address), count, boxes.ctypes, rows.ctypes)
    return rows


def holds(rows, box, point, outputs):
    """Whether the forms hold the outputs, with the inputs' symbols at the point's values."""
    symbols = []
    for x, (low, high) in zip(point, box, strict=True):
        center = low if low == high else low / 2 + high / 2
        radius = max(mpmath.mpf(high) - center, center - mpmath.mpf(low))
        radius = float(radius) if float(radius) >= radius else np.nextafter(float(radius), np.inf)
        symbols.append((mpmath.mpf(x) - center) / radius if radius else 0)
    for y, (low, high, center, slack, *terms) in zip(outputs, rows, strict=True):
        rest = mpmath.fsum(abs(t) for t in terms[len(point) :] if t) + slack
        linear = center + mpmath.fdot(terms[: len(point)], symbols)
        if not (low <= y <= high and abs(y - linear) <= rest):
            return False
    return True


def drawn_boxes(rng, count, inputs, least=-12):
    widths = 10 ** rng.uniform(least, 1, (count, inputs, 1))
    return rng.normal(size=(count, inputs, 1)) * 2 + [0, 1] * widths


@each_operator
def test_each_operator_lies_in_its_band_and_its_lines(code, activation):
    rng, graph, n = np.random.default_rng(0), single(activation), activation.arity
    spans = np.array([*itertools.combinations_with_replacement(ENDS, 2)], float)
    boxes = np.stack([spans, rng.permutation(spans)][:n], axis=1)
    boxes = np.concatenate([boxes, drawn_boxes(rng, 15, n)])
    found, layout, line = images(code, graph, boxes), Layout(graph), np.empty(4)
    assert activation.undefined or not np.isnan(found).any()
    assert (~np.isnan(found[:, 0, 0])).sum() > 10
    for box, rows in zip(boxes, found, strict=True):
        if np.isnan(rows[0, 0]):
            continue
        side = int(rng.integers(2)), ctypes.c_double(rng.choice([0, 1, rng.random()]))
        code.line(ctypes.c_void_p(layout.address), box.copy().ctypes, *side, line.ctypes)
        for point in [*samples(rng, box, 3), np.clip(0, *box.T)]:
            (y,) = image(graph, point)
            assert holds(rows, box, point, [y]), (box, point)
            assert line[2] <= y - mpmath.fdot(line[:n], point) <= line[3], (box, point, side)


@each_operator
def test_bands_are_no_wider_than_those_of_an_engine_that_proves(code, activation):
    graph, n = single(activation), activation.arity
    boxes = drawn_boxes(np.random.default_rng(1), 300, n, -5)
    found = follow(Program(graph, 2.0**-28), Zonotopes.of(boxes), kept=n, ends=True)
    defined = found.undefined < 0
    ours, theirs = images(code, graph, boxes)[defined, 0], found.ends
    errors = np.abs(theirs.terms[defined, 0, n:]).sum(axis=1) + theirs.slacks[defined, 0]
    wider = np.abs(ours[:, 4 + n :]).sum(axis=1) + ours[:, 3] > errors + abs(ours[:, 2]) * 2.0**-50
    beyond = (ours[:, :2] * [-1, 1] > theirs.ranges[defined, 0] * [-1, 1]).any(axis=1)
    assert not boxes[defined][wider | beyond].tolist()


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs_stay_inside_when_only_some_inputs_change(code, seed):
    rng = np.random.default_rng(seed)
    graph, boxes = random_graph(rng, 3, 3), drawn_boxes(rng, 4, 3, -4)
    boxes[:, 0], boxes[2:, 1:, 1] = boxes[0, 0, 0], boxes[2:, 1:, 0]
    boxes[3, 1] = boxes[2, 1]
    for box, rows in zip(boxes, images(code, graph, boxes), strict=True):
        assert np.array_equal(rows, images(code, graph, [box])[0], equal_nan=True)
        for point in samples(rng, box, 2):
            assert np.isnan(rows[0, 0]) or holds(rows, box, point, image(graph, point))


def linear(weights, bias):
    builder = Builder(weights.shape[1])
    values = builder.add(Dense(builder.size, np.arange(builder.size)[None], weights, bias))
    return builder, values


def test_an_unbounded_input_is_harmless_under_a_weight_of_0(code):
    builder, values = linear(np.array([[0, 2.0], [1, 1]]), np.zeros(2))
    (rows,) = images(code, builder.graph(values), [[[-np.inf, np.inf], [1, 3]]])
    assert rows[:, :2].tolist() == [[2, 6], [-np.inf, np.inf]]
    assert rows[0, 3] < 1e-12 and rows[0, 4:6].tolist() == [0, 2]


def test_weights_beyond_floats_are_enclosed(code):
    weights = [Rational(1, 10**400), -Rational(1, 10**400), Rational(10**400), Rational(1, 3)]
    builder, values = linear(np.array(weights, object)[:, None], np.zeros(4))
    (rows,) = images(code, builder.graph(values), [[[1e300, 1e300]]])
    for weight, (low, high) in zip(weights, rows[:, :2].tolist(), strict=True):
        assert low <= weight * Rational(1e300) <= high


def test_the_end_of_a_clamp_is_exact(code):
    builder, values = linear(np.full((6, 1), 0.3), np.arange(6) / -7)
    last = Dense(builder.size + 6, builder.apply(RELU, values)[None], -np.ones((1, 6)), np.ones(1))
    (rows,) = images(code, builder.graph(builder.add(last)), [[[-1, 9]]])
    assert rows[0, 1] == 1


def both_ranges(code, graph, boxes):
    """The ranges of the checker and of the engine, once both are seen to hold sampled outputs."""
    rng, found = np.random.default_rng(0), images(code, graph, boxes)
    theirs = follow(Program(graph, 2.0**-28), Zonotopes.of(boxes), tube=True).tube[:, 0]
    for box, rows, ranges in zip(boxes, found, theirs, strict=True):
        for point in [*itertools.product(*box), *samples(rng, box, 4)]:
            outputs = image(graph, point)
            assert holds(rows, box, point, outputs)
            assert all(low <= y <= high for y, (low, high) in zip(outputs, ranges, strict=True))
    return found[..., :2], theirs


def test_a_product_is_narrowed_by_the_symbols_that_its_factors_share(code):
    circuit = Circuit(3)
    x, y, z = circuit.inputs
    pairs = [(x + y, x - y), (x + y * 3 - z + 1, z * 2 - x), (x, x + y / 100)]
    graph = circuit.graph([circuit.multiply(*pair) for pair in pairs])
    boxes = np.concatenate([[[[-1, 1]] * 3], drawn_boxes(np.random.default_rng(0), 10, 3)])
    for ranges in both_ranges(code, graph, boxes):
        # Intervals give ±4.
        assert ranges[0, 0] == pytest.approx([-1, 1])


@pytest.mark.parametrize(
    ("update", "convex"),
    [
        (lambda times, z, a, b: b + times(z, a - b), True),
        (lambda times, z, a, b: times(a, z) + times(1 - z, b), True),
        (lambda times, z, a, b: b - times(b * 2 - a * 2, z) / 2, True),
        (lambda times, z, a, b: b + times(z, a + b), False),
        (lambda times, z, a, b: b + times(z, a - b) + Rational(1, 2**40), False),
        (lambda times, z, a, b: b + times(z * 2, a - b), False),
    ],
)
def test_a_convex_combination_stays_between_its_ends(code, update, convex):
    circuit = Circuit(3)
    graph = circuit.graph([update(circuit.multiply, *circuit.inputs)])
    gates = [[0, 1], [0.1, 0.9], [-0.25, 0.5], [0.5, 1.25]]
    boxes = np.array([[gate, [-1, 1], other] for gate in gates for other in ([-1, 1], [0, 0.5])])
    for ranges in both_ranges(code, graph, boxes):
        assert (np.abs(ranges[:4]) <= 1).all() == convex
