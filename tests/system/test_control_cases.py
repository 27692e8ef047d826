"""The public control cases: steps, verdicts and enclosures against independent simulations."""

import math

import control_cases
import control_sampling
import numpy as np
import pytest
from control_sampling import sample

import narrownet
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


def loaded(data, folder, case, options):
    return control_cases.load(getattr(control_cases, case)(data, **options), folder)


@pytest.mark.parametrize("name", control_cases.VERDICTS)
def test_verdicts_are_the_published_ones(name, data, tmp_path):
    case, options, verdict, _ = control_cases.VERDICTS[name]
    result = narrownet.verify(loaded(data, tmp_path, case, options), timeout=240, jobs=1)
    assert result.verdict == verdict
    assert verdict == "unsat" or len(result.trace) == result.step + 1


def test_the_double_integrator_has_a_proof_for_ever(data, tmp_path):
    system, proof = loaded(data, tmp_path, "double_integrator", {}), tmp_path / "proof"
    assert narrownet.verify(system, proof=proof, timeout=120).verdict == "unsat"
    assert narrownet.check(proof, system, forever=True).valid


@pytest.mark.parametrize("name", control_cases.ENCLOSURES)
def test_enclosures_hold_the_sampled_hulls(name, data, tmp_path):
    case, options, steps, gap, aim = control_cases.ENCLOSURES[name]
    system = loaded(data, tmp_path, case, options)
    result = narrownet.bound(system, steps=steps, gap=gap if aim else 1, timeout=240, jobs=1)
    assert not result.reason and len(result.tube) == steps + 1
    ends = list(map(rational, control_cases.HULLS[name].split()))
    for (low, high), least, most in zip(result.outer, ends[::2], ends[1::2], strict=False):
        assert low <= least and most <= high
    if aim:
        pairs = zip(result.outer, result.inner, strict=True)
        ratios = [(high - low) / (b - a) for (low, high), (a, b) in pairs]
        assert (math.prod if case == "double_integrator" else max)(ratios) - 1 <= aim[0]


@pytest.mark.parametrize("steps", control_cases.RNN_COUNTEREXAMPLES)
def test_the_rnn_is_decided_at_every_point(steps, data, tmp_path):
    cell = control_sampling.small_rnn(data)
    readout = control_sampling.runtime(data / "control/small_rnn/readout.onnx")
    for point in range(1, 26):
        system = loaded(data, tmp_path, "small_rnn", {"point": point, "steps": steps})
        result = narrownet.verify(system, timeout=60, jobs=1)
        if point in control_cases.RNN_COUNTEREXAMPLES[steps] or result.verdict != "unsat":
            assert result.verdict == "sat"
            h = np.zeros((1, 2))
            for x in np.array(result.inputs, dtype=float):
                h = cell(h, x[None])
            assert readout(h).argmax() != control_cases.rnn_class(data, point, steps)
