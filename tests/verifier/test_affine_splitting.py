"""One step of any operators: no box with a witness is lost, and verdicts match known extremes."""

import csv
import math

import mpmath
import numpy as np
import pytest
from affine_cases import ACTIVATIONS, image, random_graph, samples

import narrownet
from narrownet.domains.affine.program import Program
from narrownet.domains.floats import exact_box
from narrownet.model.activation import PRODUCT, RELU, SQUARE, Activation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.graph import Builder, Dense
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.verdict import Sat, Unknown, Unsat
from narrownet.passes.chain import network_of
from narrownet.verifier import portfolio
from narrownet.verifier.affine_splitting import engine
from narrownet.verifier.affine_splitting.explorer import AffineExplorer
from narrownet.verifier.float_balls import enclosed_image
from narrownet.verifier.input_splitting.domain import OpenBox, Orders
from narrownet.verifier.input_splitting.threads import new_stop
from narrownet.verifier.search import finish, finish_ranges

X, Y = Affine.variable(0), Affine.variable(1)


@pytest.fixture(autouse=True)
def precision():
    with mpmath.workprec(200):
        yield


def dense(builder, rng, sources, height):
    weights = rng.normal(size=(height, len(sources))) / len(sources) ** 0.5
    return builder.add(Dense(builder.size, sources[None], weights, rng.normal(size=height) / 4))


def perceptron(rng, inputs, activation, width):
    builder, values = Builder(inputs), np.arange(inputs)
    for _ in range(2):
        arguments = [dense(builder, rng, values, width) for _ in range(activation.arity)]
        values = builder.apply(activation, *arguments)
    return builder.graph(dense(builder, rng, values, 3))


def barely(rng, values):
    """A random row that holds at `values`, by very little."""
    weights = rng.integers(-3, 4, len(values)).tolist()
    limit = float(mpmath.fdot(weights, values))
    form = sum((Affine.variable(i) * w for i, w in enumerate(weights)), Affine())
    return Constraint(form - Rational(limit + abs(limit) * 1e-14 + 1e-200))


def assert_witnesses_stay(rng, graph, box):
    """Each round aims at a point where the last row was least, so that the bounds are tight."""
    program, init = Program(graph), box_constraints(exact_box(box))
    for point in samples(rng, box, 4):
        if (outputs := image(graph, point)) is None or max(map(abs, outputs)) > 1e9:
            continue
        seed = rng.integers(2**32)
        aim = Case(init, ((barely(np.random.default_rng(seed), outputs),),))
        point = AffineExplorer(program, aim, new_stop()).descend(point, box, 0)[0]
        if (outputs := image(graph, point)) is None or max(map(abs, outputs)) > 1e9:
            continue
        rows = [barely(np.random.default_rng(seed), outputs)]
        rows += [barely(rng, outputs) for _ in range(rng.choice([0, 0, 1, 3]))]
        cuts = tuple(barely(rng, point) for _ in range(rng.choice([0, 0, 2])))
        far = (Constraint(X + 10**12),)
        explorer = AffineExplorer(program, Case(init + cuts, (far, tuple(rows))), new_stop())
        held = OpenBox(box)
        for _ in range(40):
            left = explorer.explore(held, Orders(0.05, math.inf, 0, 0)).left
            holding = [
                b for b in left if ((b.sides[:, 0] <= point) & (point <= b.sides[:, 1])).all()
            ]
            assert holding and holding[0].floor <= 0
            held = holding[0]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda a: f"{a.name}{a.parameter}")
def test_no_witness_is_lost_on_random_graphs(activation):
    rng = np.random.default_rng(ACTIVATIONS.index(activation))
    for inputs, scale in ((1, 2), (3, 0.3), (11, 0.05), (20, 0.3)):
        box = rng.normal(size=(inputs, 1)) + rng.random((inputs, 1)) * [-scale, scale]
        mixed = [activation, activation, PRODUCT, RELU]
        assert_witnesses_stay(rng, random_graph(rng, inputs, 3, 3, mixed), box)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "sigmoid", "gate", "product", "gelu"])
def test_no_witness_is_lost_where_lines_are_tuned(name):
    rng = np.random.default_rng(1)
    box = rng.normal(size=(6, 1)) + np.array([-0.5, 0.5])
    assert_witnesses_stay(rng, perceptron(rng, 6, Activation.named(name), 40), box)


def problem(builder, outputs, box, *targets, cuts=()):
    case = Case(box_constraints(box) + cuts, tuple(tuple(map(Constraint, t)) for t in targets))
    return Problem(network_of(builder.graph(outputs)), (case,), Horizon.of())


def decide(*arguments, **options):
    return finish(engine.search, problem(*arguments, **options), Budget.of(120, 1, None))


def test_a_quadratic_with_a_flat_valley_needs_few_boxes():
    rng, builder, ids = np.random.default_rng(0), Builder(8), np.arange(8)
    axes = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    matrix = axes * np.logspace(-3, 0, 8) @ axes.T
    pulled = builder.add(Dense(8, ids[None], matrix, np.zeros(8)))
    terms = builder.apply(PRODUCT, ids, pulled)
    total = builder.add(Dense(builder.size, terms[None], np.ones((1, 8)), np.zeros(1)))
    box = np.array([[-1, 1.25]] * 8)
    case = Case(box_constraints(exact_box(box)), ((Constraint(X + Rational(1, 10**6)),),))
    explorer = AffineExplorer(Program(builder.graph(total)), case, new_stop())
    progress = explorer.explore(OpenBox(box), Orders(100, 0, 0, 0))
    assert not progress.left and progress.boxes < 100


def test_a_target_that_is_touched_at_one_point():
    builder = Builder(2)
    squares = builder.apply(SQUARE, builder.forms([X * 3 - 1, Y], np.arange(2)))
    total, box = builder.forms([X + Y], squares), [(-1, 2), (-1, 2)]
    assert decide(builder, total, box, [X]).witness == (Rational(1, 3), 0)
    assert decide(builder, total, box, [X + Rational(1, 10**30)]) == Unsat()


def test_rows_that_only_exclude_each_other_together():
    builder, ids = Builder(2), np.arange(2)
    length = builder.forms([X + Y], builder.apply(SQUARE, ids))
    outputs = np.concatenate([length, builder.apply(RELU, builder.forms([X - Y], ids))])
    disc, box = X - Rational(1, 2), [(-1, 1), (-1, 1)]
    assert decide(builder, outputs, box, [disc, Rational(1001, 1000) - Y]) == Unsat()
    assert isinstance(decide(builder, outputs, box, [disc, Rational(999, 1000) - Y]), Sat)


@pytest.mark.parametrize("name", ["reciprocal", "sqrt", "log", "tan"])
@pytest.mark.parametrize("inputs", [1, 3])
def test_what_may_be_undefined_is_never_unsat(name, inputs):
    builder, activation = Builder(inputs), Activation(name, place="next.x")
    total = sum(map(Affine.variable, range(inputs)), Affine((), Rational(1, 7)))
    builder.apply(activation, builder.forms([total], np.arange(inputs)))
    outputs, box = np.array([0, builder.size - 1]), [(-1, 2)] * inputs
    for targets in ([[X + 5]], []):
        verdict = decide(builder, outputs, box, *targets)
        assert isinstance(verdict, Unknown) and verdict.reason == activation.undefined
    assert isinstance(decide(builder, outputs, box, [Rational(199, 100) - X]), Sat)
    within = (Constraint(Rational(1, 10) - total), Constraint(total - 1))
    assert decide(builder, outputs, box, [X + 5], cuts=within) == Unsat()


def test_a_divisor_that_only_seems_to_vanish():
    builder = Builder(1)
    fourth = builder.apply(Activation("power", Rational(4)), np.array([0]))
    divisor = builder.forms([Y - X * 4 + 4], np.array([0, *fourth]))
    output, box = builder.apply(Activation("reciprocal"), divisor), [(-3, 3)]
    assert decide(builder, output, box, [Rational(101, 100) - X]) == Unsat()
    gap, posed = Rational(1, 1000), problem(builder, output, box, [])
    ((low, high),) = finish_ranges(engine.ranges, posed, gap, Budget.of(120, 1, None)).outer
    assert 1 <= high <= 1 + gap and Rational(1, 97) - gap <= low <= Rational(1, 97)


@pytest.mark.parametrize("kind", [np.float64, np.longdouble])
def test_a_replay_in_floats_holds_the_true_outputs(kind):
    rng, enclosed = np.random.default_rng(0), 0
    for activation in ACTIVATIONS:
        graph = random_graph(rng, 3, 3, 3, [activation, PRODUCT, RELU])
        point = rng.normal(size=3)
        box, outputs = enclosed_image(graph, tuple(map(Rational, point)), kind), image(graph, point)
        assert box is None or outputs is not None
        for y, (low, high) in zip(outputs, box, strict=True) if box else ():
            assert low <= Rational(*mpmath.libmp.to_rational(y._mpf_)) <= high
            enclosed += high - low < 1e-9
    assert enclosed > 2 * len(ACTIVATIONS)


def test_a_witness_of_a_large_network_is_replayed():
    rng = np.random.default_rng(0)
    graph, box = perceptron(rng, 4, Activation("tanh"), 330), [(0, 1)] * 4
    middle = float(image(graph, [0.5] * 4)[0])
    case = Case(box_constraints(box), ((Constraint(X - Rational(middle)),),))
    verdict = portfolio.decide(Problem(network_of(graph), (case,), Horizon.of()), Budget())
    assert float(verdict.reached[0]) < middle
    assert float(verdict.reached[0]) == pytest.approx(image(graph, map(float, verdict.witness))[0])


@pytest.mark.parametrize(
    ("suite", "rows"),
    [
        ("lsnc", [0, 14]),
        ("cgan", [0, 8]),
        ("nn4sys", [30, 54, 67]),
        ("ml4acopf", [0, 5, 19]),
        ("collins_rul", [0, 1]),
        ("dist_shift", [0, 16]),
    ],
)
def test_published_verdicts(suite, rows, data):
    folder = data / "vnncomp" / suite
    with open(folder / "expected.csv", newline="", encoding="utf-8") as stream:
        table = list(csv.DictReader(stream))
    for row in map(table.__getitem__, rows):
        found = narrownet.verify(folder / row["vnnlib"], folder / row["onnx"], jobs=1)
        assert found.verdict == row["verdict"]


def test_a_lyapunov_condition_fails_once_its_margin_is_raised(data):
    folder = data / "vnncomp" / "lsnc"
    network = narrownet.load_network(folder / "onnx/quadrotor2d_state.onnx")
    query = narrownet.load_query(folder / "vnnlib/quadrotor2d_state_0.vnnlib")
    init = Problem.of(network, query, Horizon.of()).cases[0].init
    case = Case(init, ((Constraint(X - Rational(1, 100)), Constraint(Y - Rational("1.3392"))),))
    posed = Problem(network, (case,), Horizon.of())
    assert isinstance(finish(engine.search, posed, Budget()), Sat)
