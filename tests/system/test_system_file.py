"""Reading system files: what they mean, and how each slip is named."""

import random
import warnings

import numpy as np
import pytest
from control_cases import load

from narrownet.api.system import System, horizon_of, load_system, lower, undisturbed
from narrownet.model.errors import InputError, NarrownetWarning
from narrownet.model.network import FloatLayer, Network
from narrownet.model.numbers import rational
from narrownet.model.problem import Horizon
from narrownet.model.query import stated_box
from narrownet.model.verdict import Sat, Unknown

NETWORK = """{"format": "narrownet-network", "version": 1, "layers": [
 {"weights": [["1", "0"], ["-1/4", "2"]], "bias": ["0", "3"], "activation": "relu"},
 {"weights": [["1", "-1"]], "bias": ["0"], "activation": "identity"}]}"""

FILE = """\
[state]
x1 = [2.5, 3]
x2 = [-0.25, 0.25]
[networks]
controller = "nets/controller.json"
[inputs]
w = [-0.01, 0.01]
[define]
u = "clip(controller(x1, x2)[0], -1, 1)"
[next]
x1 = "x1 + x2 + 0.5*u"
x2 = "x2 + u + w"
[property]
unsafe = "x1 < -0.1 or x2 > 1"
within = 20
"""
FLOW = '[solver]\nmethod = "rk4"\nperiod = 0.1\nsubsteps = 2\n[flow]'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets/controller.json").write_text(NETWORK)
    return tmp_path


def exact(*values):
    return tuple(map(rational, values))


def test_a_file_is_read_exactly(folder):
    lowered = lower(load(FILE, folder))
    problem = lowered.problem
    assert (lowered.names, lowered.input_names, lowered.delay) == (("x1", "x2"), ("w",), 0)
    assert problem.disturbances == (exact("-1/100", "1/100"),)
    assert stated_box(problem.cases[0].init, 2) == (exact("5/2", 3), exact("-1/4", "1/4"))
    assert problem.horizon == Horizon(0, 20)
    assert problem.network((3, 0, "1/100")) == exact("27/8", "19/25")
    assert [t[0].holds(exact("-1/10", 2)) for t in problem.cases[0].targets] == [False, True]


def test_python_gives_the_same_problem(folder):
    system = System(
        state={"x1": (2.5, 3), "x2": np.array([-0.25, 0.25])},
        networks={"controller": folder / "nets/controller.json"},
        inputs={"w": {"radius": 0.01}},
        define={"u": "clip(controller(x1, x2)[0], -1, 1)", "A": np.array([[1, 1], [0, 1.0]])},
        next={"x1": "A[0] @ [x1, x2] + 0.5*u", "x2": "x2 + u + w"},
        property={"unsafe": "x1 < -0.1 or x2 > 1", "within": np.int64(20)},
    )
    assert lower(system) == lower(load(FILE, folder))


def test_a_file_saved_on_windows_is_the_same(folder):
    text = FILE.replace('"nets/controller.json"', "'nets\\controller.json'").replace("\n", "\r\n")
    (folder / "loop.TOML").write_bytes(text.encode("utf-8-sig"))
    assert lower(load_system(folder / "loop.TOML")) == lower(load(FILE, folder))


@pytest.mark.parametrize(
    ("given", "box"),
    [
        ("2", [(2, 2)]),
        ('["1/3", "2^-1"]', [("1/3", "1/2")]),
        ("[[0, 1], 2]", [(0, 1), (2, 2)]),
        ("{low = 0, high = [1, 2]}", [(0, 1), (0, 2)]),
        ("{centre = [1, 2], radius = 0.1}", [("0.9", "1.1"), ("1.9", "2.1")]),
        ("{radius = 1, size = 40}", [(-1, 1)] * 40),
    ],
)
def test_ranges(given, box, tmp_path):
    system = load(f'[state]\nx = {given}\n[next]\nx = "x"', tmp_path)
    (case,) = lower(system, with_property=False).problem.cases
    assert stated_box(case.init, len(box)) == tuple(exact(*ends) for ends in box)


@pytest.mark.parametrize(
    ("given", "asked", "horizon"),
    [
        ('within = "Forever"', None, Horizon(0, None)),
        ('within = "2^64"\nfrom = 3', None, Horizon(3, 2**64)),
        ("within = 1e3", None, Horizon(0, 1000)),
        ("steps = 7", None, Horizon(7, 7)),
        ("", None, None),
        ("within = 20\nfrom = 3", Horizon(0, None), Horizon(3, None)),
        ("within = 20\nfrom = 3", Horizon(2, 2), Horizon(2, 2)),
    ],
)
def test_horizons(given, asked, horizon, folder):
    assert horizon_of(load(FILE.replace("within = 20", given), folder), asked) == horizon


@pytest.mark.parametrize(("asked", "key"), [(None, "within"), (Horizon(0, 2), "from")])
def test_a_window_needs_an_end_after_its_start(asked, key, folder):
    with pytest.raises(InputError, match=f"property.{key}"):
        horizon_of(load(FILE.replace("within = 20", "from = 3"), folder), asked)


@pytest.mark.parametrize(
    ("old", "new", "key", "cause"),
    [
        ("x2 + u + w", "x2 + uu", "next.x2", "unknown name 'uu'"),
        ("controller(x1, x2)", "controller(x1)", "define.u", "takes 2 arguments, not 1"),
        ("controller(x1, x2)", "controler(x1, x2)", "define.u", "did you mean 'controller'"),
        (", -1, 1)", ", 1)", "define.u", "clip takes 3 arguments, not 2"),
        (", -1, 1)", ", 1, -1)", "define.u", "swap"),
        ("[0]", "[1]", "define.u", "count from 0 to 0"),
        ("[0]", "[0.5]", "define.u", "whole number"),
        ('x2 = "x2 + u + w"', "", "next.x2", "missing"),
        ('x2 = "x2 + u + w"', 'x2 = "0"\nx3 = "0"', "next.x3", "not in [state]"),
        ("nets/controller", "nets/other", "networks.controller", "other.json"),
        ('"nets/controller.json"', "3", "networks.controller", "not a path"),
        ("[inputs]", "[input]", "input", "did you mean 'inputs'"),
        ("within", "witin", "property.witin", "did you mean 'within'"),
        ("within = 20", "within = -1", "property.within", "forever"),
        ("within = 20", "within = 2\nfrom = 3", "property.from", "past within"),
        ("w = [-0.01, 0.01]", "w = [1, 0]", "inputs.w", "swap"),
        ("w = [-0.01, 0.01]", "x1 = [0, 1]", "inputs.x1", "taken in [state]"),
        ("w = [-0.01, 0.01]", "w = {radius = 1, size = 1e9}", "inputs.w", "10,000"),
        ("[2.5, 3]", "[2.5, 3, 4]", "state.x1", "2 ends"),
        ("[2.5, 3]", '"[2.5, 3]"', "state.x1", "without quotes"),
        ("[2.5, 3]", "[2.5, inf]", "state.x1", "not a number"),
        ("[2.5, 3]", "[2.5, true]", "state.x1", "not a finite number"),
        ("[2.5, 3]", "[0, 1e999999999]", "state.x1", "exponent"),
        ("0.5*u", "0.5 u", "next.x1", "such as *"),
        ("0.5*u", "0,5*u", "next.x1", "with a point"),
        ("0.5*u", "(u", "next.x1", "ends too soon"),
        ("0.5*u", "sqrt(-1)", "next.x1", "negative"),
        ("0.5*u", "u/0", "next.x1", "by zero"),
        ("0.5*u", "grad(u, 2*x2)", "next.x1", "variable"),
        ("0.5*u", "u^1e9", "next.x1", "beyond"),
        ("0.5*u", "((9^999)^999)^999", "next.x1", "bits"),
        ("0.5*u", "[u, u]", "next.x1", "gives 2 values"),
        ("0.5*u", "[u, u] + [1, 2, 3]", "next.x1", "2 and 3"),
        ("0.5*u", "controller", "next.x1", "call it"),
        ("0.5*u", "__import__(u)", "next.x1", "no function"),
        ("0.5*u", "(" * 500 + "u" + ")" * 500, "next.x1", "nests"),
        ("0.5*u", "u" + "[0]" * 5000, "next.x1", "nests"),
        ("0.5*u", "2^" * 5000 + "u", "next.x1", "nests"),
        ("x1 < -0.1", "not " * 5000 + "x1 < 0", "property.unsafe", "nests"),
        ("x1 < -0.1", "x1 = 0", "property.unsafe", "=="),
        ("x1 < -0.1", "x1", "property.unsafe", "compare it"),
        ("[next]", "[flow]", "solver.period", "above 0"),
        ("[next]", FLOW.replace("0.1", "0"), "solver.period", "above 0"),
        ("[next]", FLOW.replace("= 2", "= 1e9"), "solver.substeps", "1,000"),
        ("[next]", FLOW.replace("[flow]", "[next]"), "solver", "no [flow]"),
        ("[2.5, 3]", "[" * 5000, "not valid TOML", "nests"),
        ('"x2 + u + w"', "x2 + u + w", "not valid TOML", "line 12"),
        ("w =", "w." * 50000 + "w =", "a key has", "dots"),
    ],
    ids=lambda text: text[:20],
)
def test_a_slip_is_named_with_its_key(old, new, key, cause, folder):
    assert old in FILE
    with pytest.raises(InputError) as raised:
        load(FILE.replace(old, new), folder)
    assert f"system.toml: {key}" in str(raised.value)
    assert cause in str(raised.value)


def test_a_short_file_cannot_ask_for_endless_work():
    with pytest.raises(InputError, match=r"define\.a\d+: .*operations"):
        System(
            state={"x": {"radius": 1, "size": 1000}},
            define={f"a{i}": "sum([x, x, x] * sum(x))" for i in range(9)},
            next={"x": "x"},
        )


def test_substeps_cannot_multiply_a_network_without_end():
    wide = Network(
        (FloatLayer(np.ones((1000, 1)), np.ones(1000)), FloatLayer(np.ones((1, 1000)), np.ones(1)))
    )
    with pytest.raises(InputError, match=r"solver\.substeps: .*weights"):
        System(
            state={"x": [0, 1]},
            networks={"field": wide},
            flow={"x": "field(x)"},
            solver={"method": "rk4", "period": 1, "substeps": 1000},
        )


@pytest.mark.parametrize(
    "unsafe",
    ["x1 <= 0 and x1 >= 1", "x1 < x2 < x1", "abs(x1) < 0", "x1^2 < -1", "sin(x1) > 1", "false"],
)
def test_an_empty_unsafe_set_is_a_warning(unsafe, folder):
    with pytest.warns(NarrownetWarning, match="property.unsafe: the unsafe set is empty"):
        problem = lower(load(FILE.replace("x1 < -0.1 or x2 > 1", unsafe), folder)).problem
    assert problem.cases[0].targets == ()


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("[2.5, 3]", "[3, 2.5]", "state.x1: the initial set is empty"),
        ("0.5*u", "[1, 2][1 + (u > 0)]", "next.x1: an index may miss"),
    ],
)
def test_other_warnings(old, new, warning, folder):
    with pytest.warns(NarrownetWarning, match=warning):
        lower(load(FILE.replace(old, new), folder))


def test_the_solver_holds_defines_and_discrete_coordinates():
    system = System(
        state={"x": [1, 2], "n": 0},
        inputs={"w": [1, 3]},
        define={"u": "x"},
        flow={"x": "u - x + n + w"},
        next={"n": "n + 1"},
        solver={"method": "RK4", "period": 1, "substeps": 2},
    )
    block, start, lowered = undisturbed(system)
    # On a linear flow, RK4 multiplies the distance to the rest point by exp's Taylor polynomial.
    decay = sum(rational("-1/2") ** k / f for k, f in enumerate((1, 1, 2, 6, 24))) ** 2
    assert block(start) == (rational("7/2") - 2 * decay, 1)
    assert "RK4" in lowered.description
    assert "period 1 and 2 substeps" in lowered.description


def test_observed_values_and_their_delay_are_hidden():
    system = System(
        state={"x": [0, 1]},
        inputs={"w": [0, 1]},
        next={"x": "x + w"},
        property={"unsafe": "x*w >= 2", "from": 1, "within": 5},
    )
    lowered = lower(system)
    assert (lowered.horizon, lowered.problem.horizon) == (Horizon(1, 5), Horizon(2, 6))
    inputs = (exact(1), exact(1))
    verdict, trace = lowered.explain(Sat(exact(1, 0), 2, exact(3, 2), inputs))
    assert (verdict.witness, verdict.step, verdict.reached) == ((1,), 1, (2,))
    assert (trace.states, trace.inputs, trace.error) == (((1,), (2,)), inputs, 0)
    assert lowered.explain(Unknown(safe_steps=4))[0].safe_steps == 3


def test_a_chaotic_trace_is_enclosed_once_its_numbers_grow():
    mpmath = pytest.importorskip("mpmath")
    system = System(state={"x": 0.3}, next={"x": "3.9*x*(1 - x)"}, property={"unsafe": "x > 2"})
    _, trace = lower(system).explain(Sat(exact("0.3"), 300, ()))
    with mpmath.workprec(2000):
        x = mpmath.mpf("0.3")
        for _ in range(300):
            x = mpmath.mpf("3.9") * x * (1 - x)
    assert 0 < trace.error < 1e-15
    assert float(trace.states[300][0]) == pytest.approx(float(x), abs=1e-15)


def test_mutated_files_raise_only_input_errors(folder):
    rng = random.Random(0)
    pieces = [*"[](){},.:=\"'^*/@<>-0 \n\\\0é", "if", " else ", " not ", "1e400", "x1", "[u, w]"]
    pieces += ["controller", "argmax", "max", "1979-05-27", "true", "[[x]]", "nan", "{low = 1}"]
    accepted = 0
    for _ in range(2500):
        text = rng.choice((FILE, FILE.replace("[next]", FLOW)))
        for _ in range(rng.choice((1, 1, 2, 4))):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice((0, 1, 2, 6)) :]
        try:
            with warnings.catch_warnings(action="ignore"):
                lower(load(text, folder))
            accepted += 1
        except InputError as error:
            assert "system.toml" in str(error)
    assert accepted > 20


def test_random_expressions_raise_only_input_errors(folder):
    rng = random.Random(1)
    atoms = ("x1", "w", "0", "2", "-1", "0.5", "controller", "true", "sin", "[x1, x2]", "x2 > 0")
    forms = (
        "E + E", "E * E", "E / E", "E @ E", "(E)^E", "(E)[E]", "(E)[E:E]", "(E)(E)", "[E, E]",
        "[E]",
        "(E if E else E)", "E == E", "(E and E)", "(not E)", "max(E)", "min(E, E)", "argmax(E, E)",
        "clip(E, E, E)", "all(E)", "controller(E, E)", "elu(E, E)", "sum()", "dot(E, E)", "-E",
    )  # fmt: skip

    def generate(depth):
        if not depth:
            return rng.choice(atoms)
        head, *tails = rng.choice(forms).split("E")
        return head + "".join(generate(rng.randrange(depth)) + tail for tail in tails)

    accepted = 0
    for _ in range(1000):
        old = rng.choice(
            ("x1 < -0.1 or x2 > 1", "x2 + u + w", "clip(controller(x1, x2)[0], -1, 1)")
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                lower(load(FILE.replace(old, generate(3)), folder))
            accepted += 1
        except InputError as error:
            assert "system.toml" in str(error)
    assert accepted > 100
