"""Systems from file to verdict."""

import json
from fractions import Fraction
from pathlib import Path

import control_cases
import control_sampling
import numpy as np
import pytest

import narrownet

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*/*.toml")), ids=lambda path: path.stem)
def test_each_example_holds(path):
    assert narrownet.verify(path, timeout=60).verdict == "unsat"


def test_the_equilibrium_example_encloses_fixed_points():
    layer = control_sampling.runtime(EXAMPLES / "equilibrium/layer.onnx")
    x = control_sampling.sample(np.random.default_rng(0), [(0.4, 0.6), (0.5, 0.7)], 20)
    z = np.zeros((20, 6))
    for _ in range(60):
        z = layer(np.hstack([z, x]))
    bounds = narrownet.bound(EXAMPLES / "equilibrium/product.toml", fixed_points=True, gap=0.001)
    outer, inner = (np.array(box[2:8], dtype=float) for box in (bounds.outer, bounds.inner))
    assert (outer[:, 0] <= z).all() and (z <= outer[:, 1]).all()
    assert np.abs(outer - inner).max() <= 0.001


@pytest.mark.parametrize(
    ("unsafe", "first", "within", "step"),
    [
        ("x >= 3", 0, 3, 3), ("x > 3", 0, 3, None), ("x == 0", 0, 9, 0), ("x == 0", 1, 9, None),
        ("x^2 >= 9", 0, 3, 3), ("x^2 >= 9", 0, 2, None), ("x^2 < 0.5", 0, 0, 0),
        ("x^2 < 0.5", 1, 9, None), ("x + w > 3.2", 0, 3, 3), ("x + w > 3.25", 0, 3, None),
    ],
)  # fmt: skip
def test_windows_count_the_users_steps(unsafe, first, within, step):
    system = narrownet.System(
        state={"x": 0},
        inputs={"w": [0, 0.25]} if "w" in unsafe else {},
        next={"x": "x + 1"},
        property={"unsafe": unsafe, "from": first, "within": within},
    )
    result = narrownet.verify(system, timeout=20)
    assert (result.verdict, result.step) == ("unsat" if step is None else "sat", step)
    if step is not None:
        assert (result.witness, result.reached) == ((0,), (step,))
        assert result.trace == tuple((t,) for t in range(step + 1))


def test_a_counterexample_replays_from_its_json(cli):
    Path("loop.toml").write_text(
        '[state]\nx = [0, 0.1]\n[inputs]\nw = [-0.1, 0.1]\n[next]\nx = "0.9*x + w"\n'
        '[property]\nunsafe = "x < -0.9"\nwithin = 40'
    )
    answer = json.loads(cli("verify", "loop.toml", "--json").out)
    (x,) = map(Fraction, answer["witness"])
    assert 0 <= x <= Fraction(1, 10)
    for (w,), (state,) in zip(answer["inputs"], answer["trace"][1:], strict=True):
        assert abs(Fraction(w)) <= Fraction(1, 10)
        x = x * Fraction(9, 10) + Fraction(w)
        assert x == Fraction(state)
    assert x < Fraction(-9, 10)


def test_a_proof_about_an_input_claims_the_users_horizon(tmp_path):
    def system(limit):
        return narrownet.System(
            state={"x": [0, 1]},
            inputs={"w": [0, 1]},
            next={"x": "x + w"},
            property={"unsafe": f"x + w > {limit}", "within": 3},
        )

    proof = tmp_path / "proof"
    assert narrownet.verify(system(5), proof=proof).verdict == "unsat"
    assert "within 3 steps" in narrownet.check(proof, system(5)).claim
    assert narrownet.check(proof, system(5), within=3).valid
    assert not narrownet.check(proof, system(5), within=4).valid
    assert not narrownet.check(proof, system(4.9)).valid


@pytest.mark.parametrize(("method", "verdict"), [("rk4", "unsat"), ("euler", "sat")])
def test_the_method_can_flip_a_verdict_and_is_named(method, verdict, data, tmp_path):
    system = control_cases.load(control_cases.pendulum(data, method=method), tmp_path)
    result = narrownet.verify(system, timeout=60)
    assert result.verdict == verdict
    assert method in result.system.lower()


def test_a_range_for_ever_needs_no_gap():
    system = narrownet.System(state={"x": [0, 1]}, next={"x": "cos(3*x)/2"})
    ((low, high),) = narrownet.bound(system, forever=True, timeout=60).outer
    assert -0.6 < low <= np.cos(3) / 2 and 1 <= high < 1.1


def test_the_trace_of_a_polynomial_flow_is_not_worked_out_exactly():
    system = narrownet.System(
        state={"x": 1.3},
        flow={"x": "x^3"},
        solver={"method": "rk4", "period": 0.05, "substeps": 10},
        property={"unsafe": "x > 1.5", "within": 3},
    )
    result = narrownet.verify(system, timeout=20)
    assert (result.verdict, result.step) == ("sat", 2)
    for step, (x,) in enumerate(result.trace):
        assert float(x) == pytest.approx((1.3**-2 - 0.1 * step) ** -0.5)
    assert 0 < result.trace_error < 1e-15


@pytest.mark.parametrize(("unsafe", "verdict"), [("x > limit", "sat"), ("x > 3*limit", "unsat")])
def test_a_define_does_not_see_a_later_one_that_hides_a_constant(unsafe, verdict):
    system = narrownet.System(
        state={"x": [0, 0.1]},
        define={"limit": "pi/4", "pi": "-x"},
        next={"x": "2*limit"},
        property={"unsafe": unsafe, "within": 1},
    )
    assert narrownet.verify(system, timeout=20).verdict == verdict
