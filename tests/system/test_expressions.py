"""Lowered expressions against Python's own evaluation of the same text."""

import itertools
import math
import random
import re
from fractions import Fraction

import pytest

from narrownet.api.system import System, lower, undisturbed
from narrownet.model.enclosure import ball, image
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import rational

pytestmark = pytest.mark.filterwarnings("ignore:.*the unsafe set is empty")

# A coarse grid, so that ties and boundaries are met all the time.
GRID = [Fraction(n, 2) for n in (-3, -2, -1, 0, 1, 2, 4)]
NET = Network(
    (Layer.dense([[1, -2], [1, 1]], [0, -1]), Layer.dense([[1, 2], [-1, 1]], [1, 0], "identity"))
)


def net(x, y):
    a, b = max(x - 2 * y, 0), max(x + y - 1, 0)
    return [a + 2 * b + 1, b - a]


PYTHON = {
    "F": Fraction,
    "net": net,
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x, slope: x if x > 0 else x * slope,
    "sign": lambda x: (x > 0) - (x < 0),
    "clip": lambda x, low, high: min(max(x, low), high),
    "where": lambda c, a, b: a if c else b,
    "argmax": lambda scores: scores.index(max(scores)),
    "argmin": lambda scores: scores.index(min(scores)),
}
NUMBERS = (
    "(N + N)", "(N - N - N)", "-N", "0.5*N", "N/4", "abs(N)", "relu(N)", "min(N, N)", "sign(N)",
    "max(N, N, N)", "clip(N, -1, 0.5)", "clip(N, N, 9 + abs(N)*9)", "(N if C else N)", "(C)*N",
    "where(C, N, N)", "argmax([N, N, N])", "argmin([N, N, N, N])", "[N, N, N][argmax([N, N, N])]",
    "net(N, N)[1]", "N*(2 if C else -0.5)", "N/(2 if C else -0.5)", "leaky_relu(N, 2)",
    "leaky_relu(N, 0.25)", "sum([N, N, N][1:])", "[net(N, N), net(y, x)][(C)][0]",
    "(net(x, y)[0] if C else net(N, N)[1])",
)  # fmt: skip
CONDITIONS = (
    *(f"N {sign} N" for sign in ("<", "<=", ">", ">=", "==", "!=")),
    "N < N <= N", "(C and C)", "(C or C)", "(not C)", "not C and C or C", "any([C, C, C])",
    "argmax([N, N, N]) == 1", "argmin([N, N, N]) != 2", "3 - 2*argmax([N, N, N]) > 1",
)  # fmt: skip


def generate(rng, kind, depth, curved):
    if kind == "N" and (depth <= 0 or rng.random() < 0.15):
        return rng.choice(("x", "y", "x", "y", "1", "0", "0.5"))
    numbers = NUMBERS + ("N*N", "(N)**2", "-(N)**3") * 3 * curved
    forms = numbers if kind == "N" else CONDITIONS if depth > 0 else CONDITIONS[:6]
    return re.sub("[NC]", lambda m: generate(rng, m[0], depth - 1, curved), rng.choice(forms))


def in_python(text):
    # Indices stay integers, and every other number becomes a fraction.
    exact = re.sub(r"(?<!\]\[)(?<!\)\[)(?<![*.])\b\d+(\.\d+)?", r"F('\g<0>')", text)
    code = compile(exact, "expression", "eval")
    return lambda x, y: eval(code, {**PYTHON, "x": x, "y": y})


def plane(following="x", **tables):
    state = {"x": [-2, 2], "y": [-2, 2]}
    return System(state=state, networks={"net": NET}, next={"x": following, "y": "y"}, **tables)


def value(text, x=0, y=0, **tables):
    return lower(plane(text, **tables), with_property=False).problem.network((x, y))[0]


@pytest.mark.parametrize("curved", [False, True])
def test_random_numbers(curved):
    rng = random.Random(curved)
    for _ in range(150):
        text = generate(rng, "N", 3, curved).replace("9 + abs", "9999 + abs")
        network = lower(plane(text), with_property=False).problem.network
        assert curved or network.piecewise_linear, text
        expected = in_python(text)
        for point in rng.sample(list(itertools.product(GRID, GRID)), 15):
            assert network(point)[0] == expected(*point), (text, point)


@pytest.mark.parametrize("curved", [False, True])
def test_random_unsafe_sets(curved):
    rng = random.Random(10 + curved)
    delays = set()
    for _ in range(120):
        text = generate(rng, "C", rng.choice((1, 2, 3)), curved)
        lowered = lower(plane("x + 1", property={"unsafe": text}))
        problem, expected = lowered.problem, in_python(text)
        delays.add(lowered.delay)
        for point in rng.sample(list(itertools.product(GRID, GRID)), 15):
            state = tuple(map(rational, point + (0,) * (problem.states - 2)))
            state = problem.network(state) if lowered.delay else state
            met = any(all(c.holds(state) for c in target) for target in problem.cases[0].targets)
            assert met == expected(*point), (text, point)
    assert delays == {0, 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", "-9"), ("2^-2", "1/4"), ("2^3^2", "512"), ("x**0", "1"), ("1/3 + .5e1", "16/3"),
        ("0.1 + 0.2", "3/10"), ("1_000.", "1000"), ("x/2/3", "1/2"), ("x - -y", "1"),
        ("if(x > y, 1, 2)", "1"), ("ite(x < y, 1, 2)", "2"), ("x > 4 ? 1 : y < 0 ? 2 : 3", "2"),
        ("x ≥ 3 && !(y > 0) || false", "1"), ("x > 5 | y < 0 & x < 4", "1"), ("−x × 2", "-6"),
        ("x +\n y # the sum\n", "1"), ("([[1, 2], [3, 4]] @ [x, y])[1]", "1"),
        ("([x, y] @ [[1, 2], [3, 4]])[-1]", "-2"), ("dot([x, y], [x, y])", "13"),
        ("sum(max([x, y], 0))", "3"), ("sum(where([x, y] > 0, [1, 2], 10))", "11"),
        ("(0.5*x + 1)*(3*x - 1)", "20"), ("pow(y, 5) + square(x)", "-23"), ("[x]", "3"),
        ("[5, 6, 7][x - 1.6]", "6"), ("[5, 6, 7][x]", "7"), ("net([x, y])[0:1]", "8"),
        ("pi", "3.141592653589793"), ("+".join(["x"] * 5000), "15000"),
    ],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_spellings(text, expected):
    assert value(text, 3, -2) == rational(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sin(x)*cos(y)", math.sin(0.75) * math.cos(-0.5)),
        ("exp(-x^2) + tanh(y) + sin(1)", math.exp(-0.5625) + math.tanh(-0.5) + math.sin(1)),
        ("atan(x) - sigmoid(y)", math.atan(0.75) - 1 / (1 + math.exp(0.5))),
        ("elu(y, 2) + softplus(x)", 2 * math.expm1(-0.5) + math.log1p(math.exp(0.75))),
    ],
)
def test_smooth_functions(text, expected):
    network = lower(plane(text), with_property=False).problem.network
    assert float(image(network, [ball(rational(0.75)), ball(rational(-0.5))])[0]) == pytest.approx(
        expected, abs=1e-12
    )


@pytest.mark.parametrize(
    ("text", "neurons"),
    [
        ("clip(x, -1, 1)", [("relu", 2)]),
        ("abs(x - y)", [("relu", 1)]),
        ("0.1*x*x", [("square", 1)]),
        ("x*(1 - x)", [("square", 1)]),
        ("x if x > 0 else 0.1*x", [("relu", 1)]),
        ("max(x, y, x + y, x - y)", [("relu", 2), ("relu", 1)]),
        ("(y > 0)*x", [("gate", 1), ("gate", 1)]),
    ],
)
def test_lowering_is_tight(text, neurons):
    layers = lower(plane(text), with_property=False).problem.network.layers
    assert [(layer.activation.name, layer.bends) for layer in layers[:-1]] == neurons


@pytest.mark.parametrize(
    "text",
    [
        "nets[2*y > 1](x, y)[0]",
        "[one, two][2*y > 1](x, y)[0]",
        "(two if 2*y > 1 else one)(x, y)[0]",
        "[one(x, y), two(x, y)][2*y > 1][0]",
        "two(x, y)[0] if 2*y > 1 else one(x, y)[0]",
    ],
)
def test_a_network_that_is_not_chosen_reads_a_constant(text):
    two = Network((Layer.dense([[3, 1]], [-1]), Layer.dense([[2]], [0], "identity")))
    system = System(
        state={"x": [-2, 2], "y": [-2, 2]},
        networks={"one": NET, "two": two, "nets": [NET, two]},
        next={"x": text, "y": "y"},
    )
    network = lower(system, with_property=False).problem.network
    assert network((2, 1))[0] == 12
    assert network((2, -1))[0] == 5

    def bent_inputs(point):
        for layer in network.layers:
            if layer.activation.name == "relu":
                yield from (row(point) for row in layer.rows[: layer.bends])
            point = layer(point)

    a, b = (bent_inputs(tuple(map(rational, point))) for point in ((1, 1), (2, 3)))
    assert sum(u != v for u, v in zip(a, b, strict=True)) == 1


def test_modes_in_the_state_keep_products_piecewise_linear():
    system = System(
        state={"x": [1, 2], "gear": 1, "mass": 4},
        next={"x": "x*gear/mass + 3", "gear": "[2, 3, 1][gear - 1]", "mass": "mass"},
    )
    network = lower(system, with_property=False).problem.network
    assert network.piecewise_linear
    assert [network((8, gear, 4))[:2] for gear in (1, 2, 3)] == [(5, 2), (7, 3), (9, 1)]
    block, start, _ = undisturbed(system, tuple(map(rational, (8, 3, 2))))
    assert block(start) == (15, 1, 2)


@pytest.mark.parametrize("following", ["n + 1", "2*n", "n + (n < 40)", "n + w"])
def test_a_coordinate_that_keeps_changing_is_no_mode(following):
    system = System(
        state={"x": [1, 2], "n": 1}, inputs={"w": [0, 1]}, next={"x": "x*n", "n": following}
    )
    network = lower(system, with_property=False).problem.network
    assert network((3, 32, 0))[0] == 96


def test_a_condition_with_too_many_branches_is_worked_out_by_the_network():
    unsafe = " and ".join(f"(x > {i} or y > {40 - i})" for i in range(40))
    problem = lower(plane(property={"unsafe": unsafe})).problem
    ((constraint,),) = problem.cases[0].targets
    points = [(20, 20), (20, 21), (40, 0), (39, 1)]
    assert [constraint.holds(problem.network((*p, 0))) for p in points] == [
        False,
        True,
        True,
        False,
    ]


def test_conditions_that_double_at_each_define_stay_small():
    define = {"c0": "x > 0"}
    define |= {f"c{i + 1}": f"(c{i} and y < {i}) or (c{i} and y > {i})" for i in range(60)}
    assert [value("c60", 1, y, define=define) for y in (-1, 30, "61/2")] == [1, 0, 1]
