"""Verdicts, bounds and runs of systems whose solver names no method."""

import csv
import json
import math
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest

import narrownet
from narrownet import InputError, System
from narrownet.api.system import true_flow
from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon
from narrownet.model.system.continuous import lower_flow
from narrownet.verifier.flow.restarts import safe_in_legs
from narrownet.verifier.workers import Crew

pytestmark = pytest.mark.filterwarnings("ignore::narrownet.NarrownetWarning")

CIRCLE = """
[state]
x = [0.99, 1.01]
y = 0
[flow]
x = "-y"
y = "x"
[solver]
period = 1
[property]
unsafe = "y > 1.005"
within = 3
"""


def flow(state, equations, period=1, **tables):
    return System(state=state, flow=equations, solver={"period": period}, **tables)


def circle(**property):
    return flow({"x": [0.99, 1.01], "y": 0}, {"x": "-y", "y": "x"}, property=property)


@pytest.mark.parametrize(
    ("property", "verdict"),
    [
        # The top, at time π/2, is between two samples.
        ({"unsafe": "y > 1.00999", "within": 3}, "sat"),
        ({"unsafe": "y > 1.01001", "within": 3}, "unsat"),
        ({"unsafe": "abs(x) < 1e-7", "within": 2}, "sat"),
        ({"unsafe": "abs(x) < 1e-7", "from": 2, "within": 4}, "unsat"),
        ({"unsafe": "y > 0.92", "steps": 2}, "unsat"),
        ({"unsafe": "y > 0.918", "steps": 2}, "sat"),
        ({"unsafe": "time >= 2.5 and y > 0.605", "within": 3}, "unsat"),
        ({"unsafe": "time >= 2.5 and y > 0.604", "within": 3}, "sat"),
        ({"unsafe": "x^2 + y^2 > 1.0202", "within": 7}, "unsat"),
        ({"unsafe": "y > 1.005", "initially": "x^2 < 1.01", "within": 3}, "unsat"),
        ({"unsafe": "y > 1.004", "initially": "x^2 < 1.01", "within": 3}, "sat"),
        ({"reach": "y > 0.9899", "within": 3}, "unsat"),
        ({"reach": "y > 0.9901", "within": 3}, "sat"),
        ({"reach": "y > 0.95", "from": 2, "within": 3}, "sat"),
        ({"reach": "y > 0.95", "unsafe": "x < -1", "within": 4}, "sat"),
        ({"unsafe": "y < -1", "within": "forever"}, "sat"),
    ],
)
def test_verdicts_on_a_circle(property, verdict):
    result = narrownet.verify(circle(**property), jobs=1)
    assert result.verdict == verdict
    if verdict == "sat":
        radius, time = float(result.witness[0]), result.time
        assert 0.99 <= radius <= 1.01 and result.step == int(time)
        assert result.reached == pytest.approx((radius * math.cos(time), radius * math.sin(time)))
        assert result.trace[-1][1] == pytest.approx(radius * math.sin(result.step))
        assert "initially" not in property or radius**2 < 1.01


def test_a_start_on_the_edge_of_the_unsafe_set_that_moves_away_is_safe():
    system = flow({"x": [0.5, 1]}, {"x": "-x"}, property={"unsafe": "x > 1", "within": 5})
    assert narrownet.verify(system).verdict == "unsat"


def test_defines_and_next_are_sampled_at_the_start_of_each_period():
    # x halves in each period, in a straight line; `last` is x a period late.
    system = flow(
        {"x": [1, 2], "last": 0},
        {"x": "u"},
        period=0.5,
        define={"u": "-x"},
        next={"last": "x"},
    )
    found = narrownet.bound(system, steps=3, gap=1e-9, of=["x", "last", "u"])
    assert np.array(found.outer, float) == pytest.approx(
        np.array([[1 / 8, 1 / 4], [1 / 4, 1 / 2], [-1 / 4, -1 / 8]])
    )
    for start, end, ((low, high), _, _) in found.flowpipe:
        step, phase = divmod(start + end, 1)
        assert low < 2**-step * (1 - phase / 2) and 2 ** (1 - step) * (1 - phase / 2) < high


@pytest.mark.parametrize(("limit", "verdict"), [(3.7, "sat"), (4.1, "unsat")])
def test_held_disturbances_are_chosen_for_each_period(limit, verdict):
    # Pushing with the swing for two half turns gives 4; a steady push gives 2.
    system = flow(
        {"x": 0, "v": 0},
        {"x": "v", "v": "w - x"},
        period="0.785398",
        inputs={"w": [-1, 1]},
        property={"unsafe": f"x > {limit}", "within": 8},
    )
    result = narrownet.verify(system, jobs=1)
    assert result.verdict == verdict
    if verdict == "sat":
        ends = [min(0.785398 * k, result.time) for k in range(len(result.inputs) + 1)]
        pushes = np.diff([math.cos(result.time - end) for end in ends])
        assert pushes @ np.array(result.inputs, float)[:, 0] > limit


def test_a_disturbance_that_varies_is_never_taken_for_a_held_one():
    def verdict(limit):
        system = flow(
            {"x": 0, "v": 0},
            {"x": "v", "v": "w - x"},
            period=6,
            inputs={"w": {"low": -1, "high": 1, "held": False}},
            property={"unsafe": f"x > {limit}", "within": 1},
        )
        return narrownet.verify(system, jobs=1).verdict

    assert [verdict(1.9), verdict(4.2)] == ["sat", "unsat"] and verdict(3.5) != "unsat"


def test_a_blow_up_is_unknown_with_the_time_up_to_which_all_is_safe():
    system = flow({"x": [0.4, 0.5]}, {"x": "x^2"}, property={"unsafe": "x < 0", "within": 3})
    result = narrownet.verify(system, jobs=1)
    assert result.verdict == "unknown" and "blow up" in result.reason
    assert 1.9 < result.safe_time < 2 and result.safe_steps == 2
    assert narrownet.verify(system.replace(property={"unsafe": "x > 1e6"})).verdict == "sat"
    found = narrownet.bound(system, within=3)
    assert found.outer is None and "blow up" in found.reason and 1.9 < found.flowpipe[-1][1] < 2
    run = narrownet.run(system, point=[0.5])
    assert (run.stopped, run.steps) == ("lost", 1) and "blow up" in run.reason


@pytest.mark.parametrize(
    ("place", "tables"),
    [
        ("flow.y", {"flow": {"y": "log(x)"}}),
        ("define.u", {"define": {"u": "sqrt(x)"}, "flow": {"y": "u"}}),
        ("property.unsafe", {"property": {"unsafe": "sqrt(x) > 5"}}),
    ],
)
def test_leaving_a_domain_names_the_equation(place, tables):
    system = flow(
        {"x": [1.5, 1.6], "y": 0}, {"x": "-1", "y": "0"}, property={"unsafe": "x > 2", "within": 3}
    ).replace(**tables)
    result = narrownet.verify(system, jobs=1)
    assert result.verdict == "unknown" and place in result.reason
    assert 1.4 < result.safe_time <= (2 if "define" in tables else 1.5)
    assert narrownet.verify(system, within=1).verdict == "unsat"


def test_a_run_that_only_touches_the_unsafe_set_is_unknown():
    result = narrownet.verify(circle(unsafe="y > 1.01", within=3), jobs=1)
    assert result.verdict == "unknown" and "rounding" in result.reason
    assert 1.5 < result.safe_time <= math.pi / 2


def test_threads_share_a_search():
    system = flow(
        {"x": [1, 1.5], "v": [2, 2.5]},
        {"x": "v", "v": "(1 - x^2)*v - x"},
        property={"unsafe": "v > 2.75", "within": 7},
    )
    assert narrownet.verify(system, jobs=2).verdict == "unsat"
    assert narrownet.verify(system.replace(property={"unsafe": "v < -2.68"}), jobs=2).time > 3


def test_bounds_close_in_on_the_extremes_between_samples():
    found = narrownet.bound(circle(), within=3, gap=1e-4, of=["y", "x + y"])
    assert found.names == ("y", "x + y") and not found.reason
    for (_, inner), (_, outer), top in zip(found.inner, found.outer, (1, 2**0.5), strict=True):
        assert inner <= 1.01 * top <= outer <= inner + 1e-4
    assert len(found.tube) == 4 and found.flowpipe[-1][1] == 3


def test_a_run_gives_the_trajectory():
    run = narrownet.run(circle(), steps=20, point=[2, 0])
    assert run.stopped == "steps" and run.times[-1] == 20 and len(run.times) > 100
    times = np.array(run.times)
    assert np.array(run.trajectory) == pytest.approx(2 * np.c_[np.cos(times), np.sin(times)])
    low, high = run.enclosure[0]
    assert low <= Fraction(str(2 * mp.cos(20))) <= high < low + Fraction(1, 10**9)


def test_what_a_true_flow_cannot_do_is_said(tmp_path):
    system = circle(unsafe="y > 2", within=3)
    with pytest.raises(InputError, match="delta"):
        narrownet.verify(system, delta=0.1)
    with pytest.raises(InputError, match="--within"):
        narrownet.bound(system, forever=True)
    with pytest.raises(InputError, match=r"solver\.method"):
        narrownet.bound(system, fixed_points=True)
    assert narrownet.verify(system.replace(state={"x": [1, 0]})).verdict == "unsat"
    assert not list(tmp_path.iterdir())


def test_the_commands(cli, tmp_path):
    path, page = tmp_path / "circle.toml", tmp_path / "page.html"
    path.write_text(CIRCLE)
    answer = json.loads(cli("verify", path, "--json").out)
    assert float(Fraction(answer["witness"][0])) * math.sin(answer["time"]) > 1.005
    assert "unsafe at time 1." in cli("verify", path, "--report", page).out
    assert all(word in page.read_text() for word in ("flowpipe", "witness", "unsafe", "x and y"))
    pipe = json.loads(cli("bound", path, "--json", "--report", page, "--plane", "y,x").out)
    assert pipe["flowpipe"][0][0] == 0 and "y and x" in page.read_text()
    assert cli("bound", path, "--tube").out.count("\n") > 100
    run = json.loads(cli("run", path, "--json", "--report", page).out)
    assert run["trajectory"][-1] == pytest.approx([math.cos(3), math.sin(3)])
    assert "not two of" in cli("run", path, "--report", page, "--plane", "x,z").err


def test_arch_instances_have_their_published_answers(data):
    rows = [*csv.DictReader((data / "arch/expected.csv").read_text().splitlines())]
    for row in (row for row in rows if row["expected"] != "open"):
        system = narrownet.load_system(data / "arch" / row["name"] / "system.toml")
        assert narrownet.verify(system).verdict == row["expected"], row["name"]


def test_rows_that_sampling_gets_wrong(data):
    for name in "between_samples_sat", "between_samples_unsat", "stiff_decay_unsat":
        verdict = narrownet.verify(data / "reported" / f"{name}.toml").verdict
        assert verdict == name.rpartition("_")[2]
    system = narrownet.load_system(data / "loops/nav_between_samples.toml")
    result = narrownet.verify(system.replace(solver={"method": None}))
    assert 2 < result.time < 2.2 and all(0.97 <= x <= 2.03 for x in result.reached[:2])


def test_the_spiral_is_bounded_within_five_percent_of_its_samples(data):
    system = System(
        state={"x": {"center": [2, 0], "radius": 0.1}},
        networks={"field": data / "control/spiral_neural_ode/vector_field.onnx"},
        flow={"x": "field(x)"},
        solver={"period": 1},
    )
    sampled = (0.459957, 0.652657), (0.433777, 0.530422)
    found = narrownet.bound(system, steps=10, gap=0.002)
    for (low, high), (a, b) in zip(found.outer, sampled, strict=True):
        assert low <= a and b <= high < low + 1.05 * (b - a)


def test_legs_begin_from_all_that_the_last_one_can_reach():
    # From rest, pushing with the swing for four half turns gives x = 8 at the end of the last.
    def safe(limit):
        system = flow(
            {"x": 0, "v": 0},
            {"x": "v", "v": "w - x"},
            period="0.785398",
            inputs={"w": [-1, 1]},
            property={"unsafe": f"x > {limit}", "steps": 16},
        )
        problem = lower_flow(true_flow(system), Horizon(16, 16))
        work = safe_in_legs(problem, [5, 11, 16], 8, Crew(1, None), Budget())
        with pytest.raises(StopIteration) as end:
            while True:
                next(work)
        return end.value.value

    assert safe(9.5) and not safe(7.99)


def test_the_disturbed_tora_is_safe(data):
    system = narrownet.load_system(data / "loops/tora_disturbed.toml")
    continuous = system.replace(solver={"method": None, "substeps": None})
    assert narrownet.verify(continuous).verdict == "unsat"


def test_the_default_gap_is_closed_after_a_first_enclosure():
    # x(t) = x₀ / (1 + t·x₀).
    found = narrownet.bound(flow({"x": [0.5, 2]}, {"x": "-x^2"}), steps=2)
    ((low, high),) = found.outer
    assert not found.reason and 0.248 < low <= 0.25 and 0.4 <= high < 0.402


def test_a_sampled_switch_is_followed_down_both_branches():
    system = flow(
        {"heat": [18, 19], "on": 0},
        {"heat": "10 - heat + 0.5*on*(60 - heat)"},
        period=0.1,
        next={"on": "heat < 19 or on and heat < 21"},
        property={"within": 30},
    )
    heat, on, seen = np.linspace(18, 19, 2001), np.zeros(2001, bool), []
    for _ in range(30):
        rate, rest = np.where(on, 1.5, 1), np.where(on, 80 / 3, 10)
        heat, on = rest + (heat - rest) * np.exp(-rate / 10), (heat < 19) | on & (heat < 21)
        seen.append(heat)
    low, high = np.min(seen), np.max(seen)
    for margin, verdict in (0.05, "unsat"), (-0.01, "sat"):
        for unsafe in f"heat < {low - margin:.4f}", f"heat > {high + margin:.4f}":
            changed = system.replace(property={"unsafe": unsafe})
            assert narrownet.verify(changed, jobs=1).verdict == verdict
    (least, most), _ = narrownet.bound(system, within=30, gap=0.05, jobs=1).outer
    assert low - 0.06 < least <= low and high <= most < high + 0.06
