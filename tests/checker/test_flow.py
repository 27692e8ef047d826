"""Proofs about true flows. What is true comes from closed forms and from mpmath."""

import itertools
import json
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

import narrownet
from narrownet import System
from narrownet.api.system import true_flow
from narrownet.checker import flow as rule
from narrownet.checker.terms import unpacked
from narrownet.domains.taylor import integrator
from narrownet.model.budget import Budget, Monitor
from narrownet.model.proof import ProofError, packed
from narrownet.model.system.continuous import lower_flow
from narrownet.model.verdict import Unsat
from narrownet.verifier import portfolio
from narrownet.verifier.flow import records as writer
from narrownet.verifier.flow.restarts import safe_in_legs
from narrownet.verifier.search import finish, stepwise
from narrownet.verifier.workers import Crew

pytestmark = pytest.mark.filterwarnings("ignore::narrownet.NarrownetWarning")

SAMPLE = Path(__file__).parent / "samples/v2/flow"
SAMPLED, GOAL, PASS, MIDPOINT = (-3, 0), -2, -1, 0

CIRCLE = {"state": {"x": [0.99, 1.01], "y": 0}, "flow": {"x": "-y", "y": "x"}}
SWING = {"state": {"x": 0, "v": 0}, "flow": {"x": "v", "v": "w - x"}}
PUSHED = SWING | {"inputs": {"w": [-1, 1]}, "solver": {"period": "0.785398"}}
SHAKEN = SWING | {"inputs": {"w": {"low": -1, "high": 1, "held": False}}, "solver": {"period": 6}}
VAN_DER_POL = {
    "state": {"x": [1, 1.5], "v": [2, 2.5]},
    "flow": {"x": "v", "v": "(1 - x^2)*v - x"},
    "solver": {"period": 1},
    "property": {"unsafe": "v > 2.69", "within": 7},
}


def posed(tables, **property):
    definition = true_flow(System(**{"solver": {"period": 1}, "property": property, **tables}))
    return lower_flow(definition, definition.horizon)


def proof_of(problem):
    records = []
    assert portfolio.decide(problem, Budget(), records.append) == Unsat()
    return json.loads(json.dumps(records))


def objection(problem, records):
    """Return why the rule refuses a section, which has no header to give a mix-up away."""
    left = iter(records)
    try:
        rule.check(problem, left)
    except (ProofError, StopIteration, ValueError) as error:
        return str(error) or "cut short"
    return "too long" if next(left, None) else ""


def pipe(*moves):
    kinds, times = np.array(moves).T
    return [["flow"], ["pipe", "", 64, 1], ["moves", packed(kinds, "i1"), packed(times)]]


def steps(order, count=1):
    return pipe(SAMPLED, *[(order, 1 / count), (PASS, 1 / count)] * count, SAMPLED, (PASS, 0))


# A system, a property with a gap for a number, a number that makes it hold, and one that does not.
NEIGHBOURS = {
    "between samples": (CIRCLE, {"unsafe": "y > {}", "within": 3}, 1.01001, 1.00999),
    "from": (CIRCLE, {"unsafe": "y > {}", "from": 2, "within": 3}, 0.9185, 0.9183),
    "the time": (CIRCLE, {"unsafe": "time >= 2.5 and y > {}", "within": 3}, 0.605, 0.604),
    "reach": (CIRCLE, {"reach": "y > {}", "within": 3}, 0.9899, 0.9901),
    "both": (CIRCLE, {"reach": "y > 0.9", "unsafe": "x < {}", "within": 4}, -1.011, -1.009),
    "initially": (
        CIRCLE, {"unsafe": "y > 1.005", "initially": "x^2 < {}", "within": 3}, 1.01, 1.011,
    ),
    "strictness": (
        {"state": {"x": [0.5, 1]}, "flow": {"x": "-x"}},
        {"unsafe": "x {} 1", "within": 2}, ">", ">=",
    ),
    "a domain": (
        {"state": {"x": [1.5, 2]}, "flow": {"x": "-1"}},
        {"unsafe": "sqrt(x - {}) > 9", "within": 1}, 0.4, 0.6,
    ),
    "the goal's domain": (
        {"state": {"x": [1.5, 2]}, "flow": {"x": "-1"}},
        {"reach": "sqrt(x - {}) > 0", "within": 1}, 0.4, 0.6,
    ),
    # x halves in each period, and `last` is x a period late.
    "sampled values": (
        {"state": {"x": [1, 2], "last": 0}, "define": {"u": "-x / 2"},
         "flow": {"x": "u"}, "next": {"last": "x"}},
        {"unsafe": "last + x > {}", "steps": 3}, 0.7501, 0.7499,
    ),
    # Pushing with the swing gives 2 for each half turn; shaking gives the integral of |sin|.
    "a held disturbance": (PUSHED, {"unsafe": "x > {}", "within": 8}, 4.1, 3.99),
    "a varying disturbance": (SHAKEN, {"unsafe": "x > {}", "within": 1}, 4.3, 3.95),
    # The spring is softer on the left, where the swing is as wide as the first speed.
    "a kink": (
        {"state": {"x": 0, "v": [0.99, 1.01]}, "flow": {"x": "v", "v": "-x - 3*relu(x)"}},
        {"unsafe": "x < {}", "within": 4}, -1.012, -1.009,
    ),
    "sliding": (
        {"state": {"x": [0.5, 0.75], "y": 0}, "flow": {"x": "-sign(x)", "y": "x"}},
        {"unsafe": "y > {}", "within": 1}, 0.3, 0.281,
    ),
    # Starts below 1 rise by 2, and then fall by 1.
    "a switch": (
        {"state": {"x": [0.3, 1.7]}, "define": {"u": "2 if x < 1 else -1"}, "flow": {"x": "u"}},
        {"unsafe": "x > {}", "within": 2}, 3.05, 2.99,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_a_proof_holds_for_its_question_and_not_for_a_false_one_next_to_it(name):
    tables, property, *numbers = NEIGHBOURS[name]
    true, false = (
        posed(tables, **{k: v.format(n) if isinstance(v, str) else v for k, v in property.items()})
        for n in numbers
    )
    records = proof_of(true)
    assert not objection(true, records)
    assert objection(false, records)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


# Of u near 0.8 and v in [-1, 1].
SMOOTH = {
    "u * v^2": lambda u, v: u * v**2,
    "v^5 + u^-2": lambda u, v: v**5 + u**-2,
    "v / u + u^1.3": lambda u, v: v / u + u ** mp.mpf("1.3"),
    "sqrt(u) + log(u)": lambda u, v: mp.sqrt(u) + mp.log(u),
    "exp(v) + sin(3*v)": lambda u, v: mp.exp(v) + mp.sin(3 * v),
    "cos(3*v) + tan(v)": lambda u, v: mp.cos(3 * v) + mp.tan(v),
    "tanh(3*v)": lambda u, v: mp.tanh(3 * v),
    "arctan(3*v) + erf(u)": lambda u, v: mp.atan(3 * v) + mp.erf(u),
    "gaussian(2*v)": lambda u, v: mp.exp(-4 * v * v),
    "softplus(4*v)": lambda u, v: mp.log(1 + mp.exp(4 * v)),
    "gelu(2*v)": lambda u, v: v * (1 + mp.erf(mp.sqrt(2) * v)),
    "swish(2*v, 1.5)": lambda u, v: 2 * v * sigmoid(3 * v),
    "atan2(v, u)": lambda u, v: mp.atan2(v, u),
    "v / norm([u, v])": lambda u, v: v / mp.hypot(u, v),
    "elu(-u, 2) + relu(u)": lambda u, v: 2 * mp.expm1(-u) + u,
}
ROUGH = {
    "leaky_relu(v, 0.25)": lambda u, v: max(v, v / 4),
    "abs(v)^1.5": lambda u, v: abs(v) ** 1.5,
    "(u if v >= 0.125 else -u)": lambda u, v: u if v >= 0.125 else -u,
    "floor(3*v)": lambda u, v: mp.floor(3 * v),
    "round(3*v)": lambda u, v: mp.nint(3 * v),
    "atan2(v, -u)": lambda u, v: mp.atan2(v, -u),
}


def assert_encloses(tables, value, last, records, low, high, room):
    """The proof must not exclude the values `low` and `high`, but must all that `room` beyond."""
    for unsafe in f"{value} < {float(low) + 1e-14}", f"{value} > {float(high) - 1e-14}":
        assert "unsafe set" in objection(posed(tables, unsafe=unsafe, steps=last), records)
    unsafe = f"not {float(low) - room} < {value} < {float(high) + room}"
    assert not objection(posed(tables, unsafe=unsafe, steps=last), records)


@pytest.mark.parametrize(("text", "function"), (SMOOTH | ROUGH).items())
def test_a_model_holds_its_operator_when_the_nearest_polynomial_is_taken_off(text, function):
    # An angle gets a plane, where the other smooth operators get a parabola.
    near = 9 if text in ROUGH else 0.05 if "atan2" in text else 0.01
    for radius, room in (0.5, 40), (0.0625, near):
        grid = [*itertools.product(np.linspace(-radius, radius, 9), repeat=2)]
        values = np.array([function(mp.mpf(0.75 + a), mp.mpf(b + 1 / 32)) for a, b in grid], float)
        basis = np.array([[a, b, a * a, a * b, b * b, 1] for a, b in grid])
        fit = np.linalg.lstsq(basis, values)[0][:5].round(2)
        a, b = "(u - 0.75)", "(v - 1/32)"
        terms = zip(fit, (a, b, f"{a}^2", f"{a}*{b}", f"{b}^2"), strict=True)
        value = text + "".join(f" - ({c})*{term}" for c, term in terms)
        state = {"u": {"center": 0.75, "radius": radius}, "v": {"center": 1 / 32, "radius": radius}}
        left, tables = values - basis[:, :5] @ fit, {"state": state, "flow": {"u": "0", "v": "0"}}
        assert_encloses(tables, value, 0, pipe(SAMPLED, (PASS, 0)), left.min(), left.max(), room)


@pytest.mark.parametrize(("text", "function"), SMOOTH.items())
def test_taylor_steps_of_each_operator_agree_with_mpmath(text, function):
    tables = {"state": {"u": 0.75, "v": 0.25}, "flow": {"u": "v / 2", "v": f"({text}) / 4 - u"}}
    tables["solver"] = {"period": 0.5}
    with mp.workdps(17):
        _, v = mp.odefun(lambda t, x: [x[1] / 2, function(*x) / 4 - x[0]], 0, [0.75, 0.25])(0.5)
    assert_encloses(tables, "v", 1, steps(7, 16), v, v, 1e-9)
    assert_encloses(tables, "v", 1, steps(1, 4), v, v, 0.1)


@pytest.mark.parametrize(("text", "function"), ROUGH.items())
def test_only_midpoint_steps_pass_kinks_and_jumps(text, function):
    tables = {"state": {"u": 1, "v": -0.6, "y": 0}, "flow": {"u": "0", "v": "1", "y": text}}
    breaks = [mp.mpf(k) / 120 for k in (-72, -60, -40, -20, 0, 15, 20, 40, 48)]
    y = mp.quad(lambda v: function(1, v), breaks)
    assert_encloses(tables, "y", 1, steps(MIDPOINT, 64), y, y, 0.25)
    assert "step" in objection(posed(tables, unsafe="y > 99", steps=1), steps(2, 64))


def test_a_taylor_step_is_refused_under_a_varying_disturbance_and_past_a_blow_up():
    held, shaken = (posed(tables, unsafe="x > 99", within=1) for tables in (PUSHED, SHAKEN))
    assert not objection(held, steps(3, 64)) and "step" in objection(shaken, steps(3, 64))
    blowing = posed({"state": {"x": 1.5}, "flow": {"x": "x^2"}}, unsafe="x < 0", within=1)
    assert all(objection(blowing, steps(order, 16)) for order in range(8))


def test_moves_cannot_skip_a_time_or_claim_the_goal_outside_the_horizon():
    tables = {"state": {"x": 0}, "define": {"u": "1 - x"}, "flow": {"x": "u"}}
    problem, whole = posed(tables, unsafe="x > 2", within=1), [(1, 1), (PASS, 1)]
    assert not objection(problem, pipe(SAMPLED, *whole, SAMPLED, (PASS, 0)))
    for moves in (
        [SAMPLED, *whole],
        [SAMPLED, *whole, (PASS, 0)],
        [SAMPLED, (1, 1), SAMPLED, (PASS, 0)],
        [SAMPLED, (1, 0.5), (1, 0.5), (PASS, 0.5), SAMPLED, (PASS, 0)],
        [SAMPLED, (1, 0.5), (PASS, 0.5), *whole, SAMPLED, (PASS, 0)],
        [SAMPLED, (1, -1), (PASS, -1), *whole, SAMPLED, (PASS, 0)],
        [SAMPLED, (8, 1), (PASS, 1), SAMPLED, (PASS, 0)],
        [(-5, 1e9), SAMPLED, *whole, SAMPLED, (PASS, 0)],
    ):
        assert objection(problem, pipe(*moves))
    # When x is 1, u has just become 0.
    assert objection(posed(tables, reach="x + u >= 2", within=1), pipe(SAMPLED, (1, 1), (GOAL, 1)))
    early = pipe(SAMPLED, (1, 1), (GOAL, 0))
    assert not objection(posed(tables, reach="x < 0.5", within=1), early)
    assert objection(posed(tables, reach="x < 0.5", steps=1), early)
    assert "goal" in objection(posed(tables, reach="x > 2", within=1), steps(1))


def test_mutations_never_prove_a_false_question():
    tables, random = NEIGHBOURS["a switch"][0], np.random.default_rng(0)
    true, false = (posed(tables, unsafe=f"x > {limit}", within=2) for limit in (3.05, 2.99))
    records = proof_of(true)
    assert {"halve", "switch"} <= {record[0] for record in records}
    for k in range(len(records)):
        assert objection(true, records[:k] + records[k + 1 :])
    for _ in range(200):
        changed = [list(record) for record in records]
        for record in (changed[k] for k in random.integers(1, len(records), size=2)):
            if record[0] == "moves":
                kinds, times = unpacked(record[1], "i1").copy(), unpacked(record[2]).copy()
                at = random.integers(len(kinds))
                kinds[at], times[at] = random.integers(-7, 9), random.choice([0, 0.5, 1, np.inf])
                record[1:] = packed(kinds, "i1"), packed(times)
            else:
                record[random.integers(2, len(record))] = int(random.integers(-1, 4))
        assert objection(false, changed)


def test_restarts_must_hold_every_run():
    true, false = (posed(PUSHED, unsafe=f"x > {limit}", steps=16) for limit in (9.5, 7.99))

    @stepwise
    def legs(problem, budget, proof):
        assert (yield from safe_in_legs(problem, [5, 11, 16], 8, Crew(1, None), budget, proof))
        return Unsat()

    records = []
    finish(legs, true, Budget(), records.append)
    assert not objection(true, records) and objection(false, records)
    name, period, along, entry, box, cuts = records[0]
    for restart, cause in (
        ([period, along, entry, [["0", "0"], box[1]], cuts], "unsafe set"),
        ([period, along, entry, box, [["<=", "0", [[0, "1"]]]]], "unsafe set"),
        ([period, along, [["0", []]] * 2, box, cuts], "inverse"),
        ([period, along, entry, box[:1], cuts], "dimension"),
        ([0, along, entry, box, cuts], "no later"),
    ):
        assert cause in objection(true, [[name, *restart], *records[1:]])
    assert "goal" in objection(posed(PUSHED, reach="x > 0", steps=16), records)


@pytest.mark.parametrize("seed", range(12))
def test_proofs_of_random_loops_check_when_the_search_has_little_room(seed, tmp_path):
    random = np.random.default_rng(seed)
    name, sampled = ("tanh", "relu", "gelu")[seed % 3], seed % 4 < 3
    shapes = {"A": (12, 2), "B": (12, 12), "C": (1, 12), "a": (12,)}
    m = {k: (random.normal(size=s) / s[-1] ** 0.5).round(2).tolist() for k, s in shapes.items()}
    network = {"u": f"(C @ {name}(B @ {name}(A @ x + a)))[0]"}
    system = System(
        state={"x": {"center": [0.5, -0.25], "radius": 0.2}},
        inputs={"w": {"radius": 0.002}} if seed % 2 else {},
        define=m | (network if sampled else {}),
        terms={} if sampled else network,
        flow={"x": f"[x[1], u - sin(x[0]) - x[1]{' + w' * (seed % 2)}]"},
        solver={"period": 0.25},
    )
    ((_, high),) = narrownet.bound(system, steps=8, of="x[0]", gap=0.004, jobs=1).outer
    system = system.replace(property={"unsafe": f"x[0] > {float(high) + 1e-3}", "steps": 8})
    assert narrownet.check(narrownet.verify(system, proof=tmp_path / "p", jobs=2).proof, system)


def test_a_search_that_forgets_its_errors_is_found_out(monkeypatch, tmp_path):
    system = System(**PUSHED, property={"unsafe": "x > 3.7", "steps": 8})
    assert narrownet.verify(system, jobs=1).verdict == "sat"
    monkeypatch.setattr(integrator, "_MARGIN", -1)
    assert narrownet.verify(system, proof=tmp_path / "p", jobs=1).verdict == "unsat"
    assert "unsafe set" in narrownet.check(tmp_path / "p", system).reason


def test_where_there_is_no_proof_the_verdict_says_why(monkeypatch, tmp_path):
    tables = {"state": {"x": 1}, "flow": {"x": "0"}, "solver": {"period": 1}}
    close = System(**tables, property={"unsafe": "exp(x) > 2.7182818284591", "steps": 0})
    result = narrownet.verify(close, proof=tmp_path / "p")
    assert (result.verdict, result.proof) == ("unsat", None) and "margin" in result.reason
    monkeypatch.setattr(writer, "_MOST_TERMS", 0)
    result = narrownet.verify(close.replace(property={"unsafe": "x > 2"}), proof=tmp_path / "p")
    assert (result.verdict, result.proof) == ("unsat", None) and "large" in result.reason


@pytest.mark.parametrize("change", [{"state": {"x": [1, 0]}}, {"property": {"initially": "x > 2"}}])
def test_having_no_start_is_proved(change, tmp_path):
    whole = System(**VAN_DER_POL).replace(property={"unsafe": "x > 0"})
    system = whole.replace(**change)
    assert narrownet.check(narrownet.verify(system, proof=tmp_path / "p").proof, system)
    problem = lower_flow(true_flow(system), true_flow(system).horizon)
    assert objection(lower_flow(true_flow(whole), problem.horizon), proof_of(problem))


def test_the_processes_of_a_cluster_write_one_proof(scheduler, tmp_path):
    system = System(**VAN_DER_POL)
    result = narrownet.verify(system, proof=tmp_path / "p", scheduler=scheduler)
    assert narrownet.check(result.proof, system)
    other = system.replace(property={"unsafe": "v > 2.67"})
    assert narrownet.verify(other, scheduler=scheduler).reached[1] > 2.67


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_proof_is_written_across_checkpoints(jobs, tmp_path):
    class Impatient(Monitor):
        def __init__(self):
            self.asked = itertools.count()

        @property
        def stopped(self):
            return next(self.asked) > 60

    system, files = System(**VAN_DER_POL), {"proof": tmp_path / "p", "checkpoint": tmp_path / "c"}
    first = narrownet.verify(system, jobs=jobs, monitor=Impatient(), **files)
    assert first.verdict == "timed-out" and files["checkpoint"].exists()
    assert (
        narrownet.verify(system, jobs=jobs, monitor=Impatient(), **files).safe_time
        >= first.safe_time
    )
    assert narrownet.check(narrownet.verify(system, jobs=jobs, **files).proof, system)
    assert not files["checkpoint"].exists()


def test_the_commands_and_the_stored_sample(cli):
    system = SAMPLE / "system.toml"
    assert cli("verify", system, "--proof", "new").out.startswith("unsat")
    for proof in "new", SAMPLE / "proof.jsonl":
        assert cli("check", proof, system).out.startswith("valid\nunsat at all times from 0 to 0.4")
    assert cli("check", "new", system, "--within", 9).status == 1


def test_the_arch_instances_have_proofs(data, tmp_path):
    for name in "acc", "tora_remain", "unicycle", "attitude_control", "quad", "nav_standard":
        system = narrownet.load_system(data / "arch" / name / "system.toml")
        assert narrownet.check(narrownet.verify(system, proof=tmp_path / name).proof, system), name


def test_a_restart_keeps_a_flag_exact(tmp_path):
    system = System(
        state={"heat": [18, 19], "on": 0},
        inputs={"draught": {"low": -0.1, "high": 0.1, "held": False}},
        next={"on": "heat < 19 or on and heat < 21"},
        flow={"heat": "10 - heat + 0.5*on*(60 - heat) + draught"},
        solver={"period": 0.1},
        property={"unsafe": "heat < 17 or heat > 22.5", "within": 8},
    )
    proof = narrownet.verify(system, proof=tmp_path / "p", jobs=2, timeout=60).proof
    assert '"restart"' in Path(proof).read_text() and narrownet.check(proof, system)
