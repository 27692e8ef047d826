"""Certificates against closed forms and simulation, and wrong ones that must fail."""

import json
import math

import numpy as np
import pytest
from flint import arb

import narrownet
from narrownet import System, certify, verify
from narrownet.api.certification import facts
from narrownet.cli.main import main
from narrownet.formats.expression import parse
from narrownet.model.enclosure import ball, ball_image
from narrownet.model.numbers import Rational
from narrownet.model.precision import working_precision
from narrownet.model.system.step import Step
from narrownet.verifier.certificates.expansion import Expansion

VAN_DER_POL = {"x": "-y", "y": "x + (x^2 - 1)*y"}
FOREVER = {"within": "forever"}


def box(radius, names="xy"):
    return {name: [-radius, radius] for name in names}


def lyapunov(function, state, certificate=(), **tables):
    certificate = {"lyapunov": function, **dict(certificate)}
    return certify(System(state=state, certificate=certificate, **tables), timeout=120, jobs=1)


def test_van_der_pol_is_within_a_percent_of_a_dense_grid():
    x, y = np.meshgrid(*[np.linspace(-3, 3, 1500)] * 2)
    rising = (3 * x - y) * -y + (2 * y - x) * (x + (x**2 - 1) * y) >= 0
    true = (1.5 * x**2 - x * y + y**2)[rising].min()
    result = lyapunov("1.5*x^2 - x*y + y^2", box(3), flow=VAN_DER_POL)
    assert result.certified and result.hole == 0 and result.witness is None
    assert 0.99 * true < result.level < true


@pytest.mark.parametrize(
    ("function", "state", "tables", "true"),
    [
        ("x^2", box(2, "x"), {"flow": {"x": "-x + x^3"}}, 1),
        ("x^2 + 5", box(2, "x"), {"next": {"x": "x^2"}}, 6),
        ("x^2 + y^2", box(1), {"flow": {"x": "-y - x^3", "y": "x - y^3"}}, 1),
        ("abs(x) + abs(y)", box(1), {"flow": {"x": "-x + y/2", "y": "-y"}}, 1),
        ("norm([x, y])", box(1), {"next": {"x": "sin(y)/2", "y": "x/2"}}, 1),
        ("(x - 1)^2", {"x": [0.5, 4]}, {"flow": {"x": "-log(x)"}, "certificate": {"at": 1}}, 0.25),
        ("x^2", box(2, "x"), {"flow": {"x": "-x + x^3"}, "certificate": {"rate": 1}}, 0.5),
        ("x^2", box(1, "x"), {"flow": {"x": "-w*x"}, "inputs": {"w": [1, 2]}}, 1),
        # A jump, other wells of the function, and a pole that the set must keep clear of.
        ("x^2", box(2, "x"), {"next": {"x": "x/2 if x < 0.5 else 3"}}, 0.25),
        ("1 - cos(x)", box(8, "x"), {"flow": {"x": "-sin(x)"}}, 2),
        ("x^2", box(2, "x"), {"flow": {"x": "-x/(1 + x)"}}, 1),
    ],
)
def test_levels_in_closed_form(function, state, tables, true):
    result = lyapunov(function, state, **tables)
    assert result.certified and result.hole == 0
    assert 0.9 * true < result.level < true


def test_a_function_that_tends_to_0_beside_a_jump_does_not_count_there():
    # From above 1, the function halves at each step, but runs tend to 1.
    step = {"x": "x/2 if x <= 1 else (1 + x)/2"}
    result = lyapunov("abs(x) if x <= 1 else x - 1", box(3, "x"), next=step)
    assert result.certified and result.box[0][1] <= 1 and 0.9 < result.level < 1
    harmless = lyapunov("abs(x) if x <= 1 else x + 1", box(3, "x"), next={"x": "x/2"})
    assert harmless.certified and 2.9 < harmless.level <= 4


def test_the_level_is_not_rounded_up_when_it_is_printed():
    # At 1 the run stands still.
    result = lyapunov("x^2 + 10^10", box(3, "x"), next={"x": "x^2"})
    assert 0.99 < Rational(dict(facts(result))["level"]) - 10**10 < 1


def test_a_step_into_another_well_does_not_count():
    # From above 0.5 the run jumps to a fixed point outside the box, where the function is 0.
    result = lyapunov("min(abs(x), abs(x - 5))", box(1, "x"), next={"x": "x/2 if x < 0.5 else 5"})
    assert result.certified and 0.45 < result.level < 0.5


@pytest.mark.parametrize(
    ("function", "tables"),
    [
        ("x^2 - y^2", {"flow": {"x": "-x", "y": "y"}}),
        ("x^2", {"flow": {"x": "-x", "y": "y"}}),
        ("-x^2 - y^2", {"flow": {"x": "x", "y": "y"}}),
        ("x^2 + y^2", {"flow": {"x": "x/10^6 - x^3", "y": "-y"}}),
        ("x^2 + y^2", {"next": {"x": "0.6*x - 0.8*y", "y": "0.8*x + 0.6*y"}}),
        ("x^2 + y^2", {"next": {"x": "x/2 + 0.3", "y": "y/2"}}),
        ("abs(x) + abs(y)", {"next": {"x": "2*relu(x - 9*abs(y))", "y": "y/2"}}),
        ("x^2 + y^2", {"flow": {"x": "-x", "y": "-y"}, "certificate": {"rate": 2.1}}),
    ],
)
def test_wrong_functions_fail_at_a_point(function, tables):
    result = lyapunov(function, box(1), **tables)
    assert not result.certified and result.level is None
    assert any(result.witness) and all(abs(x) <= 1 for x in result.witness)


@pytest.mark.parametrize(
    ("tables", "least"),
    [
        ({"next": {"x": "x/2 + 0.001"}}, 0.002),
        ({"flow": {"x": "-x + 1e-12"}}, 1e-12),
        ({"flow": {"x": "-x + w"}, "inputs": {"w": [-0.1, 0.1]}}, 0.1),
        ({"next": {"x": "x/2 + w"}, "inputs": {"w": [-0.1, 0.1]}}, 0.2),
    ],
)
def test_the_hole_holds_where_runs_really_end(tables, least):
    result = lyapunov("x^2", box(1, "x"), **tables)
    assert result.certified and least <= result.hole < 1.5 * least + 1e-4


def test_what_the_field_cannot_speak_of_is_not_certified():
    # Held for 3 time units, this feedback doubles the state at each period.
    held = lyapunov("x^2", box(1, "x"), define={"u": "-x"}, flow={"x": "u"}, solver={"period": 3})
    assert not held.certified and "sampled" in held.reason
    assert "time" in lyapunov("x^2", box(1, "x"), flow={"x": "x * (time - 1)"}).reason
    assert "jump" in lyapunov("x^2 if x < 0.5 else x^2/9", box(1, "x"), flow={"x": "-x"}).reason


def test_a_function_is_found_and_its_region_is_attracted():
    flow = {"x": "y", "y": "-sin(x - 1) - y/2"}
    system = System(state={"x": [-2, 4], "y": [-3, 3]}, flow=flow, certificate={})
    result = certify(system, jobs=1)
    assert result.certified and result.hole == 0 and result.at == (1, 0)
    x, y = np.random.default_rng(0).uniform([-2, -3], [4, 3], (20_000, 2)).T
    inside = eval(result.function.replace("^", "**")) <= result.level
    x, y = x[inside], y[inside]
    for _ in range(4000):
        x, y = x + y / 100, y + (-np.sin(x - 1) - y / 2) / 100
    assert inside.sum() > 1000 and np.hypot(x - 1, y).max() < 1e-3


def barrier(function, unsafe="x > 1.5", state=None, initially=None, **tables):
    conditions = {"unsafe": unsafe, **FOREVER} | ({"initially": initially} if initially else {})
    state, certificate = state or box(0.5), {"barrier": function}
    return System(state=state, property=conditions, certificate=certificate, **tables)


@pytest.mark.parametrize(
    "system",
    [
        barrier("x^2 + y^2 - 1", flow={"x": "y - x", "y": "-x - y^3"}),
        barrier("1 - x^2 - y^2", flow={"x": "y", "y": "-x - y^3"}),
        barrier("x - 1", next={"x": "x/2 + sin(y)/10", "y": "y/2"}),
        barrier(
            "x^2 + y^2 - 1", state=box(1), initially="x^2 + y^2 <= 1", flow={"x": "y", "y": "-x"}
        ),
        barrier(
            "max(abs(x), abs(y)) - 1", flow={"x": "w - x", "y": "x/2 - y"}, inputs={"w": [0, 0.9]}
        ),
    ],
)
def test_barriers(system):
    assert certify(system, timeout=120, jobs=1).certified
    assert verify(system, timeout=120, jobs=1).verdict == "unsat"


@pytest.mark.parametrize(
    ("system", "reason"),
    [
        (barrier("x^2 + y^2 - 1", flow={"x": "y + x/10", "y": "-x"}), "crosses"),
        (barrier("x^2 + y^2 - 0.4", flow={"x": "-x", "y": "-y"}), "start"),
        (barrier("x^2 + y^2 - 4", flow={"x": "-x", "y": "-y"}), "unsafe"),
        (barrier("x^2 + y^2 - 1", next={"x": "x/2 if x < 0.9 else 7", "y": "0"}), "crosses"),
        # Its gradient is 0 on the boundary, which the runs cross all the same.
        (barrier("(x - 1)^3", flow={"x": "2 - x", "y": "-y"}), ""),
        # It holds near the starts, but y drifts to where it does not.
        (barrier("x - 1", flow={"x": "y/10^6 - x", "y": "1"}), ""),
    ],
)
def test_wrong_barriers(system, reason):
    result = certify(system, timeout=120 if reason else 3, jobs=1)
    assert not result.certified and reason in result.reason
    assert result.witness or not reason


TURN = {"x": "0.6*x - 0.8*y", "y": "0.8*x + 0.6*y"}
NEAR = {"x": [0.9, 1], "y": [0, 0.1]}


@pytest.mark.parametrize(
    ("tables", "safe", "unsafe"),
    [
        ({"state": NEAR, "next": TURN}, "x > 1.01", "x > 1"),
        ({"state": NEAR, "next": {"x": "x + y/10", "y": "y - (x + y/10)/10"}}, "x > 1.1", "x > 1"),
        (
            {
                "state": NEAR,
                "next": {k: f"0.99*({e}) + w" for k, e in TURN.items()},
                "inputs": {"w": [-0.01, 0.01]},
            },
            "x^2 + y^2 > 3",
            "x < -0.9",
        ),
        (
            {"state": NEAR, "flow": {"x": "y", "y": "-x"}, "solver": {"period": 1}},
            "x < -1.01",
            "x < -1",
        ),
        (
            {"state": NEAR, "flow": {"x": "y", "y": "-sin(x) - y"}, "solver": {"period": 1}},
            "x < -0.4",
            "x < -0.1",
        ),
    ],
)
def test_ellipsoids_are_invariants(tables, safe, unsafe):
    for condition, verdict in ((safe, "unsat"), (unsafe, "sat")):
        system = System(**tables, property={"unsafe": condition, **FOREVER})
        assert verify(system, timeout=120, jobs=1).verdict == verdict


def test_a_rotation_that_grows_at_all_is_not_safe():
    growing = {name: f"(1 + 1e-15) * ({e})" for name, e in TURN.items()}
    system = System(state=NEAR, next=growing, property={"unsafe": "x > 1.1", **FOREVER})
    assert verify(system, timeout=2, jobs=1).verdict != "unsat"


@pytest.mark.parametrize("friction", ["0", "y/10"])
def test_an_energy_gives_an_invariant(friction):
    system = System(
        state=box(0.5),
        flow={"x": "y", "y": f"-sin(x) - {friction}"},
        property={"unsafe": "x > 0.75", **FOREVER},
        certificate={"lyapunov": "1 - cos(x) + y^2/2"},
    )
    assert verify(system, timeout=120, jobs=1).verdict == "unsat"


def test_a_named_function_gives_an_invariant():
    system = System(
        state=box(0.5),
        flow={"x": "-y^3 - x^3", "y": "x^3 - y^3"},
        property={"unsafe": "x > 0.8", **FOREVER},
        certificate={"lyapunov": "x^4 + y^4"},
    )
    assert verify(system, timeout=120, jobs=1).verdict == "unsat"


@pytest.mark.parametrize(("factor", "verdict"), [(0.76, "unsat"), (0.74, "sat")])
def test_a_target_that_touches_at_the_origin(factor, verdict):
    unsafe = f"abs(tanh(x)/2 + y/4) + abs(y/2) > {factor} * (abs(x) + abs(y))"
    system = System(
        state=box(1), next={"x": "x", "y": "y"}, property={"unsafe": unsafe, "steps": 0}
    )
    assert verify(system, timeout=120, jobs=1).verdict == verdict


@pytest.mark.parametrize("name", ["loops/relu_lyapunov.toml", "reported/rotation_unsat.toml"])
def test_public_rows(data, name):
    assert verify(data / name, timeout=120, jobs=1).verdict == "unsat"


@pytest.mark.parametrize("order", [2, 4])
@pytest.mark.parametrize(
    "text",
    [
        "tanh(0.3 + x - y^2) * exp(y) / (2 + x) - cos(x*y + 1)",
        "abs(sin(x) - y/3) * relu(y + x^2) + leaky_relu(x - 0.05, 0.1)",
        "norm([x + y^2, sin(y)]) + elu(x) + (x if y > 0 else x^3) + (y if y > x^2 else 0)",
        "(x + y)^5 - sigmoid(abs(x))^3 + sqrt(1 + x) * log(2 + y)",
    ],
)
def test_expansions_enclose_their_functions(text, order):
    step = Step(System(state=box(1), next={"x": "x", "y": "y"})._definition)
    form, reach, zero = step.scalar(parse(text, "f"), "f"), Rational(1, 8), Rational(0)
    graph, generator = step.circuit.graph([form]), np.random.default_rng(0)
    with working_precision(200):
        expansion = Expansion((zero, zero), (Rational(1), Rational(2)), reach, order)
        model = expansion.of(step.circuit, form)
        terms = expansion.directions.graph(
            [expansion.form({m: a}) for m, a in model.polynomial.items()]
        )
        for a, b, share in generator.uniform([-1, -1, 0], [1, 1, 1], (100, 3)):
            d, t = [arb(a), arb(b)], ball(reach) * arb(share)
            (true,) = ball_image(graph, [t * d[0], 2 * t * d[1]])
            parts = zip(model.polynomial, ball_image(terms, d), strict=True)
            near = expansion._ball(model.constant) + sum(
                v * t ** expansion.degree(m) for m, v in parts
            )
            assert not abs(true - near) > sum(e * t**k for k, e in enumerate(model.errors))


def test_the_command(tmp_path, capsys):
    path, page = tmp_path / "system.toml", tmp_path / "page.html"
    path.write_text('[state]\nx = [-2, 2]\ny = [-2, 2]\n[flow]\nx = "-x + x^3"\ny = "-y"\n')
    assert main(["certify", str(path), "--json", "--report", str(page)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["certified"] is True and result["hole"] == 0 and result["witness"] is None
    factor = float(result["function"].partition("*")[0])
    assert math.isclose(result["level"], factor, rel_tol=0.02) and "<svg" in page.read_text()


@pytest.mark.parametrize(
    ("certificate", "message"),
    [
        ({"lyapunov": "x", "barrier": "x"}, "keep one"),
        ({"lyapunov": "z"}, "certificate.lyapunov: unknown name"),
        ({"at": [0, 0, 0]}, "give 2 coordinates"),
        ({"rate": -1}, "0 or more"),
        ({"lyapunow": "x"}, "did you mean 'lyapunov'"),
        ({"barrier": "x"}, "property.unsafe"),
    ],
)
def test_slips(certificate, message):
    with pytest.raises(narrownet.InputError, match=message):
        certify(System(state=box(1), next=TURN, certificate=certificate))
