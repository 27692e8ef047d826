"""Enclosures of single boxes, unsplit, against closed forms and mpmath."""

import itertools

import mpmath as mp
import numpy as np
import pytest

from narrownet import System
from narrownet.api.system import true_flow, watching
from narrownet.domains.taylor.integrator import Grid, Integrator, Status
from narrownet.model.problem import Horizon
from narrownet.model.system.continuous import lower_flow
from narrownet.verifier.flow.trajectory import recording

pytestmark = pytest.mark.filterwarnings("ignore::narrownet.NarrownetWarning")


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


# Of u in [0.2, 1.4] and v in [-1, 1].
SMOOTH = {
    "u * v": lambda u, v: u * v,
    "v^2": lambda u, v: v**2,
    "v^5": lambda u, v: v**5,
    "v / u": lambda u, v: v / u,
    "u^-2": lambda u, v: u**-2,
    "u^1.3": lambda u, v: u ** mp.mpf("1.3"),
    "sqrt(u)": lambda u, v: mp.sqrt(u),
    "log(u)": lambda u, v: mp.log(u),
    "exp(v)": lambda u, v: mp.exp(v),
    "sin(3*v)": lambda u, v: mp.sin(3 * v),
    "cos(3*v)": lambda u, v: mp.cos(3 * v),
    "tan(v)": lambda u, v: mp.tan(v),
    "tanh(3*v)": lambda u, v: mp.tanh(3 * v),
    "sigmoid(6*v)": lambda u, v: sigmoid(6 * v),
    "arctan(3*v)": lambda u, v: mp.atan(3 * v),
    "erf(2*v)": lambda u, v: mp.erf(2 * v),
    "gaussian(2*v)": lambda u, v: mp.exp(-4 * v * v),
    "softplus(4*v)": lambda u, v: mp.log(1 + mp.exp(4 * v)),
    "gelu(2*v)": lambda u, v: v * (1 + mp.erf(mp.sqrt(2) * v)),
    "swish(2*v, 1.5)": lambda u, v: 2 * v * sigmoid(3 * v),
    "atan2(v, u)": lambda u, v: mp.atan2(v, u),
    "atan2(u, v)": lambda u, v: mp.atan2(u, v),
    "v / norm([u, v])": lambda u, v: v / mp.hypot(u, v),
}
ROUGH = {
    "relu(v)": lambda u, v: max(v, 0),
    "leaky_relu(v, 0.25)": lambda u, v: max(v, v / 4),
    "abs(v)^1.5": lambda u, v: abs(v) ** 1.5,
    "elu(v, 2)": lambda u, v: v if v >= 0 else 2 * mp.expm1(v),
    "(u if v >= 0.125 else -u)": lambda u, v: u if v >= 0.125 else -u,
    "floor(3*v)": lambda u, v: mp.floor(3 * v),
    "round(3*v)": lambda u, v: mp.nint(3 * v),
    "atan2(v, -u)": lambda u, v: mp.atan2(v, -u),
}


def integrator(last=1, of=(), slices=4, **tables):
    system = System(**{"solver": {"period": 1}, **tables})
    system = watching(system, of) if of else system
    problem = lower_flow(true_flow(system), Horizon(0, last), with_property=False)
    return Integrator(recording(problem, problem.watched), Grid(last, slices))


def enclosed(run, cell=None, point=None, coarseness=1):
    """Return the ranges at the instants, and over the stretches."""
    if point is None:
        cell = np.tile([0.0, 1.0], (len(run.flow.free), 1)) if cell is None else cell
        run.begin_box(cell, run.grid.last, coarseness)
    else:
        run.begin_point(np.array(point, float), np.zeros((1, 0)), run.grid.last)
    assert run.advance(10**6) is Status.SAFE
    return run.record.instants[:, :, :2], run.record.stretches[:-1, :, :2]


def assert_holds(ranges, values):
    for (low, high), value in zip(ranges, values, strict=True):
        assert low <= value <= high


@pytest.mark.parametrize(("text", "function"), (SMOOTH | ROUGH).items())
def test_models_of_each_operator_hold_whatever_polynomial_is_taken_off(text, function):
    # What is left of a model after its own polynomial shows an error that its range would hide.
    random = np.random.default_rng(1)
    for radius in (0.5, 0.15, 0.02) * 2:
        u0, v0 = random.uniform(0.75, 0.85), random.uniform(-1, 1) * min(1 - radius, 3 * radius)
        u0, v0 = round(u0 * 256) / 256, round(v0 * 256) / 256
        grid = [*itertools.product(np.linspace(-1, 1, 13) * radius * 0.999, repeat=2)]
        values = [function(mp.mpf(u0) + a, mp.mpf(v0) + b) for a, b in grid]
        basis = np.array([[a, b, a * a, a * b, b * b, 1] for a, b in grid])
        fit = np.linalg.lstsq(basis, np.array(values, float))[0][:5].round(3)
        a, b = f"(u - {u0})", f"(v - {v0})"
        terms = a, b, f"{a}^2", f"{a}*{b}", f"{b}^2"
        run = integrator(
            last=0,
            of=[text + "".join(f" - ({c})*{t}" for c, t in zip(fit, terms, strict=True))],
            state={"u": {"center": u0, "radius": radius}, "v": {"center": v0, "radius": radius}},
            flow={"u": "0", "v": "0"},
        )
        (((low, high),),), _ = enclosed(run)
        left = np.array(values, float) - basis[:, :5] @ fit
        assert low <= left.min() and left.max() <= high
        if text in SMOOTH and radius == 0.02:
            assert high - low < 4e-3


@pytest.mark.parametrize(("text", "function"), SMOOTH.items())
def test_each_smooth_operator_as_a_field_agrees_with_mpmath(text, function):
    run = integrator(
        state={"u": [0.75, 0.875], "v": [0.125, 0.25]},
        flow={"u": "v / 2", "v": f"({text}) / 4 - u"},
    )
    box, stretches = enclosed(run)
    for corner in (0, 1), (1, 0):
        with mp.workdps(18):
            start = [mp.mpf(6 + corner[0]) / 8, mp.mpf(1 + corner[1]) / 8]
            exact = mp.odefun(lambda t, x: [x[1] / 2, function(*x) / 4 - x[0]], 0, start)
            states = [exact(mp.mpf(k) / 8) for k in range(9)]
        point, _ = enclosed(run, point=corner)
        assert np.ptp(point, axis=2).max() < 1e-10
        for k in range(5):
            assert_holds(point[k], states[2 * k])
            assert_holds(box[k], states[2 * k])
        for k in range(8):
            assert_holds(stretches[k // 2], states[k])
    assert np.ptp(box[-1], axis=1).max() < 0.35


@pytest.mark.parametrize(("text", "function"), ROUGH.items())
def test_integrals_across_kinks_and_jumps_agree_with_quadrature(text, function):
    run = integrator(
        state={"u": 1, "v": [-0.625, -0.5], "y": 0}, flow={"u": "0", "v": "1", "y": text}
    )
    box, _ = enclosed(run)
    for share, first in enumerate((-0.625, -0.5)):
        breaks = {first, first + 1, *(mp.mpf(k) / 24 for k in range(-15, 13))}
        exact = mp.quad(lambda v: function(1, v), sorted(b for b in breaks if 0 <= b - first <= 1))
        (*_, (_, _, (low, high))), _ = enclosed(run, point=[share])
        assert low - 1e-14 <= exact <= high + 1e-14 and high - low < 1e-5
        assert box[-1, 2, 0] <= exact <= box[-1, 2, 1]


def test_a_relu_field_is_followed_through_its_kinks():
    # A spring that is four times as stiff on the right: half a turn at each rate takes 3π/2.
    run = integrator(
        last=3,
        state={"x": 0, "v": [0.99, 1.01]},
        flow={"x": "v", "v": "-x - 3*relu(x)"},
        solver={"period": 2},
    )

    def exact(speed, time):
        time = time % (3 * mp.pi / 2)
        if time < mp.pi / 2:
            return speed * mp.sin(2 * time) / 2, speed * mp.cos(2 * time)
        return speed * mp.cos(time), -speed * mp.sin(time)

    box, _ = enclosed(run)
    point, _ = enclosed(run, point=[1])
    for k in range(13):
        for ranges, speed in (box, "0.99"), (box, "1.01"), (point, "1.01"):
            assert_holds(ranges[k], exact(mp.mpf(speed), mp.mpf(k) / 2))
    assert np.ptp(point, axis=2).max() < 1e-8 and np.ptp(box, axis=2).max() < 0.03


def test_a_long_rotation_is_not_wrapped():
    run = integrator(
        last=1000, slices=1, state={"x": [0.9, 1.1], "y": 0}, flow={"x": "y", "y": "-x"}
    )
    box, _ = enclosed(run)
    for x in 0.9, 1.1:
        assert_holds(box[-1], (x * mp.cos(1000), -x * mp.sin(1000)))
    assert np.ptp(box[-1], axis=1) == pytest.approx(
        0.2 * np.abs([np.cos(1e3), np.sin(1e3)]), abs=2e-3
    )


def test_a_stiff_flow_follows_its_slow_part():
    run = integrator(state={"x": [0, 2]}, flow={"x": "-10000*(x - cos(time))"})
    (*_, ((low, high),)), _ = enclosed(run)
    exact = 10**4 * (10**4 * mp.cos(1) + mp.sin(1)) / (10**8 + 1)
    assert low <= exact <= high < low + 1e-8


@pytest.mark.parametrize("held", [True, False])
def test_only_a_disturbance_that_varies_can_drive_a_resonance_within_a_period(held):
    # x(T) is the integral of sin(T − t)·w(t): 1 − cos T if w is held at 1, and at most ∫|sin|.
    run = integrator(
        state={"x": 0, "v": 0},
        inputs={"w": {"low": -1, "high": 1, "held": held}},
        flow={"x": "v", "v": "w - x"},
        solver={"period": 6},
    )
    (*_, ((low, high), _)), _ = enclosed(run, coarseness=1 / 8)
    exact = 1 - mp.cos(6) if held else 3 + mp.cos(6)
    assert low <= -exact and exact <= high < 1.1 * exact


def test_a_solution_that_slides_along_a_jump_stays_enclosed():
    run = integrator(last=2, state={"x": [0.5, 0.75]}, flow={"x": "-sign(x)"})
    for ranges, _ in enclosed(run), enclosed(run, point=[0]):
        for k in range(9):
            assert_holds(ranges[k], [max(0.5 - k / 4, 0)])
        assert np.abs(ranges[-1]).max() < 0.3


def test_a_blow_up_is_lost_just_before_its_time():
    run = integrator(last=3, state={"x": 0.5}, flow={"x": "x^2"})
    run.begin_point(np.empty(0), np.zeros((1, 0)), 3)
    assert run.advance(10**6) is Status.LOST and 1.999 < run.time < 2
    for k in range(8):
        assert_holds(run.record.instants[k, :, :2], [1 / (2 - mp.mpf(k) / 4)])


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_in_disturbed_loops_hold_simulated_runs(seed):
    random = np.random.default_rng(seed)
    name, sampled = ("tanh", "relu")[seed % 2], seed % 4 < 2
    act = np.tanh if name == "tanh" else lambda x: np.maximum(x, 0)
    shapes = {"A": (16, 3), "B": (16, 16), "C": (2, 16), "a": (16,), "b": (16,)}
    m = {k: (random.normal(size=s) / s[-1] ** 0.5).round(2) for k, s in shapes.items()}
    network, radius = f"C @ {name}(B @ {name}(A @ x + a) + b)", (0.1, 0.01)[seed // 4]
    directions = random.normal(size=(12, 3)).round(1)
    run = integrator(
        last=12,
        slices=1,
        of=["D @ x"],
        state={"x": {"center": [0.5, -0.25, 0], "radius": radius}},
        inputs={"w": {"radius": radius / 4}},
        define={k: v.tolist() for k, v in (m | {"D": directions}).items()}
        | ({"u": network} if sampled else {}),
        terms={} if sampled else {"u": network},
        flow={"x": "[x[1] - x[0]/2, u[0] - sin(x[0]) - x[1] + w, u[1] - x[2] + x[0]*x[1]]"},
        solver={"period": 0.25},
    )
    box, _ = enclosed(run)

    def control(x):
        return act(act(x @ m["A"].T + m["a"]) @ m["B"].T + m["b"]) @ m["C"].T

    def rate(x, held, w):
        (a, b, c), u = x.T, (held if sampled else control(x)).T
        return np.c_[b - a / 2, u[0] - np.sin(a) - b + w, u[1] - c + a * b]

    x, h = [0.5, -0.25, 0] + radius * random.choice([-1, 1], (400, 3)), 0.25 / 16
    w = random.choice([-1, 1], 400) * radius / 4
    for step in range(1, 13):
        w, held = w * random.choice([-1, 1], 400, p=[0.15, 0.85]), control(x)
        for _ in range(16):
            k1 = rate(x, held, w)
            k2 = rate(x + h / 2 * k1, held, w)
            k3 = rate(x + h / 2 * k2, held, w)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(x + h * k3, held, w))
        values = x @ directions.T
        assert (box[step, :, 0] <= values).all() and (values <= box[step, :, 1]).all()
    if name == "tanh" and radius < 0.1:
        assert (np.ptp(box[-1], axis=1) < 1.2 * np.ptp(values, axis=0)).all()
