"""The public control cases: their lowered steps against independent simulations."""

import control_cases
import control_sampling
import numpy as np
import pytest
from control_sampling import sample

from narrownet.api.system import lower
from narrownet.model.numbers import rational
from narrownet.model.query import stated_box
from narrownet.model.system.trace import follow


def lowered(data, folder, name, *options):
    system = control_cases.load(getattr(control_cases, name)(data, *options), folder)
    return lower(system, with_property=name not in ("quadrotor", "spiral")).problem


@pytest.mark.parametrize(
    ("name", "options", "piecewise_linear"),
    [
        ("double_integrator", (), True),
        ("vanderpol", (), True),
        ("vcas", ("middle",), True),
        ("vcas", ("worst",), True),
        ("small_rnn", (), True),
        ("quadrotor", (False,), True),
        ("quadrotor", (True,), True),
        ("spiral", (), False),
        ("pendulum", ("A",), False),
        ("pendulum", ("C",), False),
        ("acc", (), False),
        ("tora", (), False),
        ("unicycle", (), False),
    ],
)
def test_orbits_agree_with_simulation(name, options, piecewise_linear, data, tmp_path):
    problem = lowered(data, tmp_path, name, *options)
    assert problem.network.piecewise_linear == piecewise_linear
    step, rng = getattr(control_sampling, name)(data, *options), np.random.default_rng(0)
    x = sample(rng, stated_box(problem.cases[0].init, problem.states), 1)
    inputs = sample(rng, problem.disturbances, 6)
    states, _ = follow(
        problem.network, tuple(map(rational, x[0])), [tuple(map(rational, w)) for w in inputs]
    )
    for w, state in zip(inputs, states[1:], strict=True):
        x = step(x, w[None])
        assert list(map(float, state)) == pytest.approx(x[0], abs=1e-4)


def test_vcas_agrees_in_every_mode(data, tmp_path):
    network = lowered(data, tmp_path, "vcas", "worst").network
    rng = np.random.default_rng(1)
    points = sample(rng, [(-400, 400), (-60, 60), (0, 25), (0.5, 9.5)], 60).round()
    expected = control_sampling.vcas(data, "worst")(points, None)
    assert len(set(expected[:, 3])) >= 4
    assert np.array([network(list(x)) for x in points], dtype=float) == pytest.approx(expected)


def test_a_linear_read_out_needs_no_further_state(data, tmp_path):
    problem = lowered(data, tmp_path, "small_rnn")
    assert problem.states == 2
    points = sample(np.random.default_rng(2), [(0, 4), (0, 4)], 200)
    classes = control_sampling.runtime(data / "control/small_rnn/readout.onnx")(points).argmax(1)
    met = [
        any(all(c.holds(tuple(map(rational, h))) for c in t) for t in problem.cases[0].targets)
        for h in points
    ]
    assert met == list(classes != control_cases.rnn_class(data, 1, 20))
    assert 0 < sum(met) < 200
