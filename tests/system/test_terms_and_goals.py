"""Terms, time, start sets, goals, gradients and the functions that are not defined everywhere."""

import math
import random
from fractions import Fraction
from pathlib import Path

import mpmath
import pytest

import narrownet
from narrownet import InputError, NarrownetWarning, System


def value(text, **state):
    """Return what an expression gives at a point."""
    system = System(state={"out": 0, **state}, next={"out": text} | {name: name for name in state})
    return float(narrownet.run(system, steps=1).point[0])


FUNCTIONS = {
    "x / y": lambda x, y: x / y,
    "sqrt(x) * log(y)": lambda x, y: mpmath.sqrt(x) * mpmath.log(y),
    "tan(x / 2) + atan2(y, x - 1)": lambda x, y: mpmath.tan(x / 2) + mpmath.atan2(y, x - 1),
    "x^1.5 + y^-2 + x^y + 2^x": lambda x, y: x**1.5 + y**-2 + x**y + 2**x,
    "norm([x, y, 2])": lambda x, y: mpmath.sqrt(x * x + y * y + 4),
    "softmax([x, y])[1]": lambda x, y: mpmath.exp(y) / (mpmath.exp(x) + mpmath.exp(y)),
    "erf(x) * tanh(y)": lambda x, y: mpmath.erf(x) * mpmath.tanh(y),
    "gelu(x - y) + softplus(x)": lambda x, y: (
        (x - y) * mpmath.ncdf(x - y) + mpmath.log1p(mpmath.exp(x))
    ),
    "swish(x, 2) * sigmoid(y)": lambda x, y: x / (1 + mpmath.exp(-2 * x)) / (1 + mpmath.exp(-y)),
    "elu(x - y, 0.5)": lambda x, y: x - y if x >= y else mpmath.expm1(x - y) / 2,
    "gaussian(x) * arctan(y) * sin(x * y) * cos(y)": lambda x, y: (
        mpmath.exp(-x * x) * mpmath.atan(y) * mpmath.sin(x * y) * mpmath.cos(y)
    ),
    "max(x, y)^2 + leaky_relu(1 - x, 0.25)": lambda x, y: max(x, y) ** 2 + max(1 - x, (1 - x) / 4),
    "x * y if x > 1 else exp(y)": lambda x, y: x * y if x > 1 else mpmath.exp(y),
    "floor(3 * x) * y + ceil(y)": lambda x, y: mpmath.floor(3 * x) * y + mpmath.ceil(y),
}


@pytest.mark.parametrize("text", FUNCTIONS)
def test_values_and_gradients_agree_with_mpmath(text):
    rng, f = random.Random(text), FUNCTIONS[text]
    for _ in range(3):
        x, y = (round(rng.uniform(0.2, 2), 3) + 1e-4 for _ in "xy")
        slopes = [float(mpmath.diff(f, (x, y), orders)) for orders in ((1, 0), (0, 1))]
        assert value(text, x=x, y=y) == pytest.approx(float(f(mpmath.mpf(x), mpmath.mpf(y))))
        found = [value(f"grad({text}, [x, y])[{i}]", x=x, y=y) for i in (0, 1)]
        assert found == pytest.approx(slopes)


@pytest.mark.parametrize(("x", "nearest"), [(0.5, 0), (1.5, 2), (2.5, 2), (-0.5, 0), (2.51, 3)])
def test_a_half_rounds_to_even(x, nearest):
    assert value("round(x)", x=x) == value("round(x) + 0 * sin(x) + sin(0)", x=x) == nearest


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("1 / x if abs(x) > 0.1 else 7", 0, 7), ("1 / x if abs(x) > 0.1 else 7", -4, -0.25),
        ("sqrt(x) if x > 0 else -1", -4, -1), ("sqrt(x) if x > 0 else -1", 4, 2),
        ("x > 0 and log(x) > 1", -1, 0), ("x <= 0 or log(x) > 1", 3, 1),
    ],
)  # fmt: skip
def test_a_branch_that_is_not_taken_may_be_undefined(text, x, expected):
    assert value(text, x=x) == pytest.approx(expected)


def test_a_term_follows_the_state_and_a_define_is_held():
    tables = {"state": {"x": 1}, "flow": {"x": "decay"}}
    tables["solver"] = {"method": "rk4", "period": 1, "substeps": 20}
    followed = narrownet.run(System(terms={"decay": "-x"}, **tables), steps=1)
    assert float(followed.point[0]) == pytest.approx(math.exp(-1))
    with pytest.warns(NarrownetWarning, match=r"define\.decay.*\[terms\]"):
        assert narrownet.run(System(define={"decay": "-x"}, **tables), steps=1).point == (0,)


def test_a_gradient_in_a_flow_is_taken_at_each_stage():
    system = System(
        state={"x": 1},
        terms={"energy": "x^2 / 2"},
        flow={"x": "-grad(energy, x)"},
        solver={"method": "rk4", "period": 0.05},
    )
    assert float(narrownet.run(system, steps=20).point[0]) == pytest.approx(math.exp(-1))
    with pytest.raises(InputError, match="held"):
        system.replace(terms={"energy": None}, define={"energy": "x^2 / 2"})


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"a": "b", "b": "a + 1"}, "by itself"),
        ({"a": "y"}, "terms.a: unknown"),
        ({"x": 1}, "taken"),
    ],
)
def test_a_slip_in_a_term_is_named(terms, message):
    with pytest.raises(InputError, match=message):
        System(state={"x": 0}, terms=terms, next={"x": "x"})


def test_time_runs_within_a_period():
    solver = {"method": "rk4", "period": 0.5, "substeps": 2}
    system = System(state={"x": 0}, flow={"x": "3 * time^2"}, solver=solver)
    assert narrownet.run(system, steps=4).point == (8,)
    assert narrownet.run(system.replace(state={"time": 1}, flow={"time": 0}), steps=4).point == (
        6,
        1,
    )


@pytest.mark.parametrize(
    ("unsafe", "step"),
    [("time >= 0.3", 3), ("time > 0.3", 4), ("time == 0.25", None), ("time > 1", None)],
)
@pytest.mark.parametrize("following", ["x / 2", "sin(x)"])
def test_time_is_compared_exactly(following, unsafe, step, recwarn):
    system = System(
        state={"x": 1},
        next={"x": following},
        solver={"period": 0.1},
        property={"unsafe": unsafe, "within": 10},
    )
    result = narrownet.verify(system, timeout=60)
    assert (result.verdict, result.step) == ("unsat" if step is None else "sat", step)
    assert step is None or len(result.witness) == len(result.reached) == 1


@pytest.mark.parametrize(
    ("given", "verdict", "step"),
    [
        ({"reach": "3 <= x <= 4", "within": 6}, "unsat", None),
        ({"reach": "3 <= x <= 4", "within": 3}, "unsat", None),
        ({"reach": "3 <= x <= 4", "within": 2}, "sat", 2),
        ({"reach": "3 <= x <= 3.5", "within": 6}, "sat", 6),
        ({"reach": "3 <= x <= 4", "from": 4, "within": 6}, "sat", 6),
        ({"reach": "3 <= x <= 4", "steps": 3}, "unsat", None),
        ({"reach": "x <= 1", "within": 6, "unsafe": "x > 7"}, "unsat", None),
        ({"reach": "x > 100", "within": 6, "unsafe": "x > 7"}, "sat", 6),
        ({"reach": "x^2 > 8", "within": 4}, "unsat", None),
    ],
)
def test_every_run_must_reach_the_goal(given, verdict, step):
    system = System(state={"x": [0, 1]}, next={"x": "x + 1"}, property=given)
    result = narrownet.verify(system, timeout=60)
    assert (result.verdict, result.step) == (verdict, step)
    if verdict == "sat":
        assert result.trace == tuple((result.witness[0] + t,) for t in range(step + 1))


def test_a_goal_has_a_proof(tmp_path):
    goal = {"reach": "3 <= x <= 4", "from": 1, "within": 6}
    system = System(state={"x": [0, 1]}, next={"x": "x + 1"}, property=goal)
    assert narrownet.verify(system, proof=tmp_path / "goal").proof
    assert narrownet.check(tmp_path / "goal", system).valid
    assert not narrownet.check(tmp_path / "goal", system, within=2).valid


@pytest.mark.parametrize(("limit", "verdict"), [(1, "unsat"), (0.99, "sat")])
def test_only_some_starts_count(limit, verdict):
    system = System(
        state={"x": [-1, 1], "y": [-1, 1]},
        next={"x": "x + y", "y": "0"},
        property={"initially": "abs(x) + abs(y) <= 1", "unsafe": f"x > {limit}", "within": 3},
    )
    result = narrownet.verify(system, timeout=60)
    assert result.verdict == verdict
    assert verdict == "unsat" or sum(map(abs, result.witness)) <= 1


def test_bound_takes_expressions():
    system = System(
        state={"lead": [10, 11], "ego": [0, 1]}, next={"lead": "lead + 1", "ego": "ego + 2"}
    )
    bounds = narrownet.bound(system, within=3, of=["lead - ego", "time"], gap=0)
    assert (bounds.names, bounds.outer) == (("lead - ego", "time"), ((6, 11), (0, 3)))
    assert [box[0] for box in bounds.tube] == [(9 - t, 11 - t) for t in range(4)]
    with pytest.raises(InputError, match="of: unknown name 'eg'"):
        narrownet.bound(system, of="lead - eg")


HALVING = '[state]\nx = [1, 2]\n[next]\nx = "x/2"\n[property]\nunsafe = "x > 3"\n'


def test_bound_says_how_to_cover_the_whole_horizon(cli):
    Path("loop.toml").write_text(HALVING + "within = 10")
    last, whole = (
        cli("bound", "loop.toml", "--json"),
        cli("bound", "loop.toml", "--within", 10, "--json"),
    )
    assert "--within 10" in last.err and "--within" not in whole.err
    assert [Fraction(run.json["outer"][0][1]) for run in (last, whole)] == [Fraction(1, 512), 2]


def test_a_horizon_below_from_is_refused(cli):
    Path("loop.toml").write_text(HALVING + "from = 1\nwithin = 5")
    assert "property.from" in cli("verify", "loop.toml", "--within", 0).error
    assert cli("verify", "loop.toml", "--steps", 0).out == "unsat\n"


def test_a_files_own_step_is_not_called_the_default(cli):
    Path("loop.toml").write_text(HALVING + "steps = 1")
    assert "default" not in cli("verify", "loop.toml").err
    Path("loop.toml").write_text(HALVING)
    assert "default" in cli("verify", "loop.toml").err


@pytest.mark.parametrize("defined", ["x^2", "tanh(x)", "1 if x >= 0 else 0"])
def test_a_gradient_is_not_taken_in_a_computed_value(defined):
    tables = {"state": {"x": 3, "out": 0}, "next": {"x": "x", "out": "grad(u * x^2, u)"}}
    assert narrownet.run(System(define={"u": "x"}, **tables), steps=1).point == (3, 27)
    with pytest.raises(InputError, match=r"next\.out: grad takes a variable"):
        System(define={"u": defined}, **tables)


@pytest.mark.parametrize("unsafe", ["sqrt(x)^2 < 0", "x > 5 or 0 * log(x) > 1", "both[0] > 5"])
def test_an_unsafe_set_needs_a_value_at_the_last_step(unsafe, recwarn):
    def verify(start, unsafe):
        system = System(
            state={"x": start},
            define={"both": "[x, sqrt(x)]", "limit": 5},
            next={"x": "x - 3"},
            property={"unsafe": unsafe, "steps": 1},
        )
        return narrownet.verify(system, timeout=60)

    result = verify(1, unsafe)
    assert result.verdict == "unknown"
    assert "the argument of a" in result.reason
    assert verify([4, 5], unsafe).verdict == verify(1, "x > limit").verdict == "unsat"
    assert verify(9, unsafe).step == (1 if "5" in unsafe else None)


def test_a_term_reads_the_defines_above_each_use():
    system = System(
        state={"x": 0, "y": 0},
        terms={"t": "pi"},
        define={"early": "t", "pi": "7"},
        next={"x": "early", "y": "t"},
    )
    assert tuple(map(float, narrownet.run(system, steps=1).point)) == (math.pi, 7)
