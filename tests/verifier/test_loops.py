"""Verdicts and ranges of loops, against z3 and against loops with closed forms."""

import pickle
import random
import sys
from collections import Counter
from dataclasses import replace
from unittest import mock

import mpmath
import numpy as np
import pytest
from problems import random_problem, z3_verdict

from narrownet import System, verify
from narrownet.api.system import lower
from narrownet.domains.affine.conditions import Conditions
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, Monitor
from narrownet.model.numbers import Rational, rational
from narrownet.model.problem import Case, Horizon
from narrownet.model.query import Constraint
from narrownet.verifier.loops import engine, grids, invariants, unrolled
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.parallelotopes import Frame, Invariant
from narrownet.verifier.loops.starts import Starts
from narrownet.verifier.search import both, finish, finish_ranges


class Turns(Monitor):
    """Stops a search after it has asked so often whether to go on, however fast the machine is."""

    def __init__(self, asked):
        self.left = asked

    @property
    def stopped(self):
        # While compiled code runs, the question comes by the clock.
        self.left -= sys._getframe(2).f_code.co_name != "run_watched"
        return self.left < 0


def budget(asked=400_000, jobs=1):
    return Budget(jobs=jobs, monitor=Turns(asked))


def posed(unsafe=None, within="forever", first=0, **tables):
    window = {"within": within, "from": first} | ({"unsafe": unsafe} if unsafe else {})
    return lower(System(**tables, property=window), with_property=bool(unsafe)).problem


def parts(problem):
    (case,) = problem.cases
    starts = Starts.of(case.init, problem.states, Budget())
    return Loop(problem), starts, Conditions(case.targets)


@pytest.fixture
def blind(monkeypatch):
    """No witness is ever confirmed, so a flaw in a prover cannot hide behind an early `sat`."""
    for search in ("witnesses", "single_orbit", "search", "unrolled"):
        monkeypatch.setattr(f"narrownet.verifier.loops.{search}.replay", lambda *_: None)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def longer(problem, rng):
    block = problem.network.outputs == problem.states
    horizon = rng.choice([problem.horizon, Horizon(0, 4), Horizon(4, 4)])
    return replace(problem, horizon=horizon) if block else problem


def test_verdicts_agree_with_z3():
    rng, seen = random.Random(0), Counter()
    for _ in range(120):
        problem = longer(random_problem(rng), rng)
        status = finish(engine.search, problem, budget(60)).status
        seen[status] += 1
        assert status not in ("sat", "unsat") or status == z3_verdict(problem)
    assert seen["sat"] > 25 and seen["unsat"] > 25


def test_no_prover_refutes_what_z3_satisfies(blind):
    rng, tried = random.Random(1), 0
    while tried < 40:
        problem = longer(random_problem(rng), rng)
        if z3_verdict(problem) == "sat":
            tried += 1
            assert finish(engine.search, problem, budget(40)).status in ("unknown", "timed-out")


def test_ranges_agree_with_z3():
    def passed(problem, form, strict):
        cases = tuple(Case(c.init, ((Constraint(form, strict),),)) for c in problem.cases)
        return z3_verdict(replace(problem, cases=cases)) == "sat"

    rng, closed = random.Random(2), 0
    for _ in range(40):
        problem = longer(random_problem(rng), rng)
        ranges = finish_ranges(engine.ranges, problem, Rational(1, 1000), budget(100))
        closed += not ranges.reason
        y = Affine.variable(0)
        for low, high in (ranges.outer or ())[:1]:
            assert not passed(problem, y - low, True) and not passed(problem, high - y, True)
        for low, high in (ranges.inner or ())[:1]:
            assert passed(problem, y - low, False) and passed(problem, high - y, False)
    assert closed > 15


def test_unrolling_finds_the_least_value_that_z3_finds():
    rng = np.random.default_rng(3)
    define = {"W": rng.integers(-9, 10, (3, 3)) / 10, "U": rng.integers(-9, 10, (3, 3)) / 10}
    problem = posed(
        "h[0] < h[1]", 3, 3, state={"h": {"center": 0, "size": 3}}, define=define,
        inputs={"x": {"radius": 1, "size": 3}}, next={"h": "abs(W @ h + U @ x) - 0.5"},
    )  # fmt: skip
    form, (case,) = Affine.of([(0, Rational(1)), (1, Rational(-1))]), problem.cases
    low, high = Rational(-20), Rational(20)
    for _ in range(20):
        middle = (low + high) / 2
        below = Case(case.init, ((Constraint(form - middle, strict=True),),))
        verdict = next(filter(None, unrolled.steps(problem, below, Budget())))
        low, high = (middle, high) if verdict.status == "unsat" else (low, middle)
    for least, verdict in ((low, "unsat"), (high, "sat")):
        target = (Constraint(form - least, strict=True),)
        assert z3_verdict(replace(problem, cases=(Case(case.init, (target,)),))) == verdict


SINE_OF_ONE = "0.841470984807896507"
NOISY = {"state": {"x": [0, 0.1]}, "inputs": {"w": [-1, 1]}, "next": {"x": "0.9*x + 0.1*sin(w)"}}
SWITCHING = {"state": {"x": [0, 0.5]}, "next": {"x": "x + 0.3*cos(x - 1) if x <= 1 else x/2"}}
PRODUCT = {"state": {"x": [0, 1], "y": [0, 1]}, "next": {"x": "x*(1 - x)*y", "y": "y"}}
LOGISTIC = {"state": {"x": [0.2, 0.8]}, "next": {"x": "3.9*x*(1 - x)"}}
OVERSHOOT = {"state": {"x": 0, "y": [0, 1]}, "next": {"x": "x/2 + tanh(y)", "y": "y/2"}}

# A loop, its first and last step, the least upper bound of x there, and a margin that is enough.
SOLVED = {
    "sine": ({"state": {"x": [0, 3]}, "next": {"x": "sin(x)"}}, 2, 2, SINE_OF_ONE, 1e-9),
    "product": (PRODUCT, 2, 2, "3/16", 1e-9),
    "lasting noise": (NOISY, 0, "forever", SINE_OF_ONE, 0.1),
    "chaos": (LOGISTIC, 0, "forever", "3.9/4", 1e-3),
    "switching": (SWITCHING, 0, "forever", "1.3", 0.02),
    "overshoot": (OVERSHOOT, 0, "2^64", "0.842914235237892203", 1e-6),
}


def solved(name, side):
    tables, first, last, most, margin = SOLVED[name]
    return posed(f"x >= {most} + {side * margin}", last, first, **tables)


@pytest.mark.parametrize("name", SOLVED)
@pytest.mark.parametrize(("side", "status"), [(-1, "sat"), (1, "unsat")])
def test_thresholds_either_side_of_the_truth(name, side, status):
    assert finish(engine.search, solved(name, side), budget()).status == status


@pytest.mark.parametrize("name", SOLVED)
def test_a_threshold_just_inside_is_never_refuted(name, blind):
    verdict = finish(engine.search, solved(name, -1e-3), budget(400))
    assert verdict.status in ("unknown", "timed-out")


@pytest.mark.parametrize(
    ("following", "unsafe"),
    [
        ("x^2", "x > 1e400"),
        ("1e200*x", "x > 1e500"),
        ("1e400*x - 1e400*abs(x) + 7", "x > 6"),
        ("sin(1e300*x)*1e10", "x > 4"),
        ("exp(exp(x)) - exp(x)", "x > 1e300"),
        ("1e-400*x", "0 < x < 1"),
        ("x + 1e-30", "x > 3"),
    ],
)
@pytest.mark.parametrize("within", [12, "forever"])
def test_overflow_and_underflow_never_give_unsat(following, unsafe, within, blind):
    problem = posed(unsafe, within, state={"x": [2, 3]}, next={"x": following})
    assert finish(engine.search, problem, budget(150)).status in ("unknown", "timed-out")


@pytest.mark.parametrize("start", ["0.11", "0.13", "0.19", "0.25"])
@pytest.mark.parametrize("first", [150, 1100])
def test_a_single_chaotic_orbit_gets_its_least_step(start, first):
    with mpmath.workprec(4000):
        x, step = mpmath.mpf(start), 0
        while step < first or x <= 0.8:
            x, step = mpmath.mpf("3.9") * x * (1 - x), step + 1
    tables = {"state": {"x": start}, "next": LOGISTIC["next"]}
    verdict = finish(engine.search, posed("x > 0.8", first + 20, first, **tables), budget(5000))
    assert verdict.step == step if verdict.status == "sat" else first > 1024
    assert verdict.status != "unsat"
    if first < step < 1024:
        assert (
            finish(engine.search, posed("x > 0.8", step - 1, first, **tables), budget()).status
            == "unsat"
        )


@pytest.mark.parametrize(("beta", "status"), [("0", "unsat"), ("1e30", "sat")])
def test_swish_takes_any_beta(beta, status):
    problem = posed("x > 0.75", 3, 1, state={"x": [-1, 1]}, next={"x": f"swish(x, {beta})"})
    assert finish(engine.search, problem, budget(3000)).status == status


def test_a_slow_drift_is_no_invariant(blind):
    problem = posed(
        "x > 2", state={"x": [0, 1], "y": [0, 1]}, next={"x": "x + 1e-9*cos(y)", "y": "y/2"}
    )
    verdict = finish(engine.search, problem, budget(400))
    assert verdict.status == "timed-out" and verdict.safe_steps > 64
    assert "shorter horizon" in verdict.reason


def test_an_invariant_serves_a_recurrent_network_with_many_states():
    rng = np.random.default_rng(0)
    w, u = rng.normal(size=(8, 8)).round(2) / 8, rng.normal(size=(8, 2)).round(2)
    problem = posed(
        "h[0] > 0.9", state={"h": {"center": 0, "size": 8}}, define={"W": w, "U": u},
        inputs={"x": {"radius": 0.2, "size": 2}}, next={"h": "tanh(W @ h + U @ x)"},
    )  # fmt: skip
    assert finish(engine.search, problem, budget()).status == "unsat"


@pytest.mark.parametrize(
    ("unsafe", "delay", "proved"),
    [
        ("x > 0.51", 1, True), ("x > 0.49", 1, False),
        ("x > 0.13", 3, True), ("x > 0.12", 3, False),
    ],
)  # fmt: skip
def test_an_invariant_vouches_only_after_its_delay(unsafe, delay, proved):
    loop, _, targets = parts(posed(unsafe, state={"x": [0, 1]}, next={"x": "x/2"}))
    box = Invariant(Frame(np.ones(1, bool)), np.array([[[-1.0, 1.0]]]), delay)
    assert any(invariants.induction(loop, box, targets, 16, 20, Budget())) == proved


def test_a_box_that_orbits_leave_is_no_invariant():
    loop, _, targets = parts(posed("x > 1e9", state={"x": [0, 1]}, next={"x": "1.0001*x"}))
    box = Invariant(Frame(np.ones(1, bool)), np.array([[[-1.0, 1.0]]]))
    assert not any(invariants.induction(loop, box, targets, 16, 20, Budget()))


@pytest.mark.parametrize("gathered", [0, np.inf])
def test_a_grid_covers_every_sampled_state(gathered):
    problem = posed(
        "x > 9", state={"x": [0, 0.1], "y": [-0.1, 0.1]}, inputs={"w": [-0.01, 0.01]},
        next={"x": "1 - 1.1*x^2 + y", "y": "(0.3*x if y > 0 else 0.2*x) + w"},
    )  # fmt: skip
    loop, starts, _ = parts(problem)
    finer = grids.refinements(loop, starts, np.ones(2, dtype=bool), 200, gathered, Budget())
    grid = [next(finer) for _ in range(3)][-1]
    images = grid.images(200, Budget())
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 0.1, 200), rng.uniform(-0.1, 0.1, 200)
    low = high = np.zeros((2, 0))
    for _ in range(60):
        if gathered:
            low = high = np.zeros((2, 0))
        while (image := next(images, None)) is not None:
            low, high = np.hstack([low, image[..., 0].T]), np.hstack([high, image[..., 1].T])
        x, y = 1 - 1.1 * x**2 + y, np.where(y > 0, 0.3, 0.2) * x + rng.choice([-0.01, 0.01], 200)
        points = np.array([x, y])[:, :, None]
        assert ((low[:, None] <= points) & (points <= high[:, None])).all(axis=0).any(axis=1).all()
    assert grid.closed == (not gathered)


def test_a_range_for_ever_holds_the_limit():
    ranges = finish_ranges(engine.ranges, posed(**NOISY), Rational(1, 4), budget())
    limit = rational(SINE_OF_ONE)
    assert not ranges.reason
    assert (
        ranges.outer[0][0]
        <= -limit
        < ranges.inner[0][0]
        < ranges.inner[0][1]
        < limit
        <= ranges.outer[0][1]
    )


def test_a_switching_loop_gets_a_tight_range():
    ranges = finish_ranges(engine.ranges, posed(None, 40, **SWITCHING), Rational(1, 20), budget())
    assert not ranges.reason and ranges.inner[0][1] <= rational("1.3") <= ranges.outer[0][1]


# Three Hénon maps: chaotic, and with too many coordinates for a grid.
EXPLODING = {
    "state": {name: {"radius": 0.05, "size": 3} for name in "xy"},
    "next": {"x": "1 - 1.4*x^2 + y", "y": "0.3*x"},
}


def test_exploding_bounds_name_their_step_and_a_remedy():
    ranges = finish_ranges(
        engine.ranges, posed(None, 30, 30, **EXPLODING), Rational(1, 100), budget(150)
    )
    step = int(ranges.reason.removeprefix("the bounds explode at step ").partition(";")[0])
    assert "fewer steps" in ranges.reason
    before, after = (max(high - low for low, high in box) for box in ranges.tube[step - 1 :][:2])
    assert before < 100 and after > 50
    verdict = finish(engine.search, posed("x[0] < -5", 30, **EXPLODING), budget(150))
    assert f"at step {verdict.safe_steps}," in verdict.reason and "fewer steps" in verdict.reason


@pytest.mark.parametrize(
    ("following", "ends"),
    [
        ("cos(z) + p", ("0.739085133215160642", "1.283428741745765317")),
        ("p - 2*z", ("0", "1/3")),
        ("relu(z)/2 - p + 0.5", ("-1/2", "1")),
    ],
)
def test_fixed_points_are_enclosed_from_both_sides(following, ends):
    problem = posed(state={"z": [-2, 2], "p": [0, 1]}, next={"z": following, "p": "p"})
    ranges = engine.fixed_points(problem, Rational(1, 1000), budget())
    (low, high), (least, most) = ranges.outer[0], ranges.inner[0]
    assert not ranges.reason
    assert low <= rational(ends[0]) <= least and most <= rational(ends[1]) <= high


def test_a_loop_without_fixed_points_says_so():
    problem = posed(state={"z": [0, 1]}, next={"z": "z/2 + 3"})
    assert "no fixed point" in engine.fixed_points(problem, Rational(1, 1000), budget()).reason


def test_threads_change_no_verdict():
    for side, status in ((-1, "sat"), (1, "unsat")):
        assert finish(engine.search, solved("product", side), budget(jobs=3)).status == status


@pytest.mark.parametrize(
    ("tables", "unsafe", "within", "status"),
    [
        ({"state": {"x": [2, 3]}, "next": {"x": "x*x"}}, "x < 1", 7, "unsat"),
        ({"state": {"x": [2, 3]}, "next": {"x": "x*x"}}, "x < 1", "forever", "unsat"),
        ({"state": {"x": [0, 1]}, "next": {"x": "cos(x)/9"}}, "x == 1/3", 1, "sat"),
        ({"state": {"x": 0, "t": 0}, "next": {"x": "cos(t)", "t": "t + 1"}},
         "x > 2", "forever", "unsat"),
        ({"state": {"x": [1, 4]}, "next": {"x": "sqrt(x) + 1/x"}}, "x > 4.1", "forever", "unsat"),
        ({"state": {"x": [-1, 1]}, "next": {"x": "1/x if x > 0.5 else 0"}}, "x > 2.1", 1, "unsat"),
    ],
)  # fmt: skip
def test_small_loops(tables, unsafe, within, status):
    assert finish(engine.search, posed(unsafe, within, **tables), budget()).status == status


def test_a_late_witness_under_noise_is_found():
    problem = posed("x >= 2500", state={"x": 0}, inputs={"w": [0, 1]}, next={"x": "x + w"})
    assert finish(engine.search, problem, budget()).step == 2500


@pytest.mark.parametrize("unsafe", ["x > 9", "x^2 < 0", "x > 9 and x < 8"])
@pytest.mark.parametrize("within", [6, "forever"])
@pytest.mark.parametrize("start", [[3, 4], 3])
@pytest.mark.parametrize("other", ["1/(x - 1)", "0*sqrt(x - 2)", "log(x - 1)"])
def test_a_run_that_leaves_a_domain_is_never_safe(other, start, within, unsafe, recwarn):
    tables = {"state": {"x": start, "y": 0}, "next": {"x": "max(x - 1, 0)", "y": other}}
    verdict = finish(engine.search, posed(unsafe, within, **tables), budget(120))
    assert verdict.status in ("unknown", "timed-out") and "next.y" in verdict.reason


@pytest.mark.parametrize(("limit", "status"), [(1.02, "unsat"), (0.98, "sat")])
@pytest.mark.parametrize("within", [5, "forever"])
def test_only_the_starts_in_a_disc_count(within, limit, status):
    system = System(
        state={"x": [-1, 1], "y": [-1, 1]},
        next={"x": "(x + y)/sqrt(2)", "y": "0.1*x"},
        property={
            "initially": "x^2 + y^2 <= 1",
            "unsafe": f"x > {limit}",
            "from": 1,
            "within": within,
        },
    )
    verdict = finish(engine.search, lower(system).problem, budget())
    assert verdict.status == status
    assert status == "unsat" or sum(x * x for x in verdict.witness) <= 1
    ranges = finish_ranges(
        engine.ranges, lower(system, Horizon(1, 1), False).problem, Rational(1, 20), budget()
    )
    assert not ranges.reason and ranges.inner[0][1] <= 1 <= ranges.outer[0][1]


def test_a_touching_condition_is_named_at_the_users_step():
    touching = {"unsafe": "sin(a)^2 > a^2", "from": 2, "within": 2}
    system = System(state={"a": [-1, 1]}, next={"a": "a"}, property=touching)
    result = verify(system, monitor=Turns(300), jobs=1)
    assert "at step 2" in result.reason and "margin" in result.reason


def test_split_searches_cover_the_whole():
    for side, status in ((-1, "timed-out"), (1, "unsat")):
        peaks = {"state": {"x": [0, 9]}, "next": {"x": "sin(9*x)*cos(9*x)"}}
        problem = posed(f"x >= 1/2 + {side * 1e-9}", 1, 1, **peaks)
        search, quick = engine.search(problem, None), Budget(deadline=0)
        with mock.patch("narrownet.verifier.loops.witnesses.replay", lambda *_: None):
            while not (other := search.split()):
                assert search.advance(Budget(), quick) is None
            parts = [pickle.loads(pickle.dumps(part)) for part in (search, other)]
            found = [finish(lambda *_, p=part: p, problem, budget(200)) for part in parts]
        assert (both(*found).status == "unsat") == (status == "unsat")
