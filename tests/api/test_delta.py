import json
from fractions import Fraction
from itertools import product
from pathlib import Path

import mpmath
import numpy as np
import pytest
from smooth_oracle import FUNCTIONS
from transfer_cases import BB2, TEN, tent

import narrownet
from narrownet import InputError, Layer, Network, Query
from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational
from narrownet.model.query import And, Constraint, Or, box_constraints

DELTA = Rational(1, 100)
FREE = (None, None)


def identity(size):
    return Network((Layer.dense(np.eye(size, dtype=int).tolist(), [0] * size),))


def verdict(query, network, delta=DELTA, **options):
    return narrownet.verify(query, network, delta=delta, timeout=60, **options).verdict


@pytest.mark.parametrize(("gap", "expected"), [("1/2", "sat"), ("1", "unsat"), ("11/10", "unsat")])
def test_the_corner_of_a_box(gap, expected):
    """Each of four coordinates is gap·δ short, so the distance is 2·gap·δ."""
    query = Query.boxes([(0, 1)] * 4, [(1 + Rational(gap) * DELTA, 2)] * 4)
    assert verdict(query, identity(4)) == expected


@pytest.mark.parametrize(("gap", "expected"), [(1, "sat"), (2, "unsat"), (500, "unsat")])
def test_the_tip_of_a_needle(gap, expected):
    """Moving its faces out by δ would move its tip by 1000δ."""
    y0, y1 = Affine.variable(2), Affine.variable(3)
    along, across = y0 - 1 - gap * DELTA, (y1 - Rational(1, 2)) * 1000
    needle = (Constraint(across - along), Constraint(-across - along))
    query = Query(2, 2, And(box_constraints([(0, 1)] * 2) + needle))
    assert verdict(query, identity(2)) == expected


def test_empty_targets_are_infinitely_far():
    y = Affine.variable(1)
    init = And(box_constraints([(0, 1)]))

    def ask(*targets):
        return verdict(Query(1, 1, And((init, Or(tuple(map(And, targets)))))), identity(1))

    crossed = (Constraint(y - Rational(1, 2)), Constraint(Rational(501, 1000) - y))
    point = (Constraint(y - 1), Constraint(1 - y))
    open_point = (Constraint(y - 1, strict=True), Constraint(1 - y))
    assert [ask(crossed), ask(open_point), ask(crossed, open_point)] == ["unsat"] * 3
    assert ask(crossed, open_point, point) == "sat"


@pytest.mark.parametrize(("gap", "expected"), [(1, "sat"), (2, "unsat")])
def test_a_target_that_moves_with_the_start(gap, expected):
    ahead = Constraint(Affine.variable(0) + gap * DELTA - Affine.variable(1))
    query = Query(1, 1, And((*box_constraints([(0, 1)]), ahead)))
    assert verdict(query, identity(1)) == verdict(query, identity(1), within=3) == expected


@pytest.mark.parametrize("name", TEN)
def test_machines_are_decided_for_every_activation(name):
    for machine, expected in [("1RB1RZ_1RZ1RZ", "sat"), ("1RB1RZ_1LA1LA", "unsat")]:
        instance = narrownet.reduce_smooth(machine, name, within=2)
        result = narrownet.verify(instance.query, instance.network, **instance.options)
        assert result.verdict == expected
        assert result.step == (2 if expected == "sat" else None)


@pytest.mark.parametrize(("steps", "expected"), [(5, "unsat"), (6, "sat")])
def test_the_reduction_from_the_command_line(cli, steps, expected):
    instance = narrownet.reduce_smooth(BB2, "tanh", within=steps, output="out")
    files = ["out/query.vnnlib", "--network", "out/network.json"]
    options = ["--within", steps, "--delta", instance.delta]
    assert cli("verify", *files, *options, "--source", "out/source.json").out.split()[0] == expected
    # From a single start, the network's own run decides as well.
    assert cli("verify", *files, *options).out.split()[0] == expected


def test_free_cells_are_searched():
    """The machine halts within two steps only if it reads 0 and then 1."""
    instance = narrownet.reduce_smooth("0RB0RA_0RB0RZ", "sigmoid", within=2, free=True)
    result = narrownet.verify(instance.query, instance.network, **instance.options)
    run = narrownet.run(instance.network, point=result.witness, steps=result.step)
    assert result.verdict == "sat" and abs(run.point[1] - result.reached[1]) < instance.delta
    assert 13 / 16 - 1 / 32 < run.point[1] < 14 / 16 + 1 / 32


@pytest.fixture(params=["tanh", "softplus"])
def files(request, cli):
    """Two steps of the tent take [0, 1/8] to [0, 1/2]."""
    narrownet.save_network(tent(), "tent.json")
    narrownet.smooth(tent(), request.param, steps=2, delta=DELTA, output="smooth.json")

    def verify(least, *words, start=(0, "1/8")):
        query = Query.boxes([start, *[(0, 1)] * 3], [(least, None), FREE, FREE, FREE])
        narrownet.save_query(query, "query.vnnlib")
        words = words or ("--steps", 2, "--delta", DELTA)
        return cli(
            "verify", "query.vnnlib", "--network", "smooth.json", "--source", "tent.json", *words
        )

    return verify


def edit(change):
    document = json.loads(Path("smooth.json").read_text())
    change(document)
    Path("smooth.json").write_text(json.dumps(document))


def test_the_same_delta_serves_both_commands_without_the_notes(files):
    edit(lambda document: document.pop("notes"))
    assert files("0.51").out.split()[0] == "sat"
    assert files("0.52").out.split()[0] == "unsat"


def test_a_stored_bound_is_never_trusted(files):
    edit(lambda document: document["notes"]["smooth"].update(error_bound="0", steps=10**6))
    assert "not known to follow" in files("0.6", "--steps", 40, "--delta", DELTA).error
    assert "not known to follow" in files("0.6", "--forever", "--delta", DELTA).error
    assert files("0.500000001", "--steps", 2, "--delta", "1e-30").out.split()[0] == "unknown"


def test_a_changed_weight_is_noticed(files):
    def shift(document):
        bias = document["layers"][-1]["bias"]
        bias[0] = str(Fraction(bias[0]) + Fraction(1, 10**30))

    edit(shift)
    assert "does not make this network" in files("0.6").error


def test_starts_outside_the_cube_are_refused(files):
    assert "only from the unit cube" in files("0.6", start=("-1e-9", 1)).error


def trained(name):
    """A 2-8-2 network whose last layer is fitted to (sin 3x, xy), and its values on a grid."""
    random = np.random.default_rng(0)
    weights, bias = random.normal(size=(8, 2)) * 2, random.normal(size=8)
    grid = np.array(list(product(np.linspace(0, 1, 21), repeat=2)))
    activation = np.vectorize(lambda u: float(FUNCTIONS[name](mpmath.mpf(u), 1)))
    features = activation(grid @ weights.T + bias)
    wanted = np.stack([np.sin(3 * grid[:, 0]), grid[:, 0] * grid[:, 1]], axis=1)
    fitted = np.linalg.solve(features.T @ features + 0.01 * np.eye(8), features.T @ wanted)
    last = Layer.dense(fitted.T.tolist(), [0, 0], "identity")
    return Network((Layer.dense(weights.tolist(), bias.tolist(), name), last)), features @ fitted


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "gelu"])
def test_trained_networks_need_no_source(name):
    network, samples = trained(name)
    square = [(0, 1)] * 2
    ranges = narrownet.bound(Query.boxes(square, [FREE] * 2), network, gap="1e-4", timeout=60)
    for (low, high), (least, most), column in zip(
        ranges.outer, ranges.inner, samples.T, strict=True
    ):
        assert low - 1e-12 <= column.min() and column.max() <= high + 1e-12
        assert least - low <= 1e-4 and high - most <= 1e-4
    reached, beyond = ranges.inner[0][1], ranges.outer[0][1]
    assert verdict(Query.boxes(square, [(reached + DELTA, None), FREE]), network) == "sat"
    assert verdict(Query.boxes(square, [(beyond + 2 * DELTA, None), FREE]), network) == "unsat"
    with pytest.raises(InputError, match="above 0"):
        verdict(Query.boxes(square, [FREE] * 2), network, delta=0)
