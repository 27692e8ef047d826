import json
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest
from smooth_oracle import evaluate, read_layers, real
from transfer_cases import BB2, TEN, cube_points, random_block, tent

import narrownet
from narrownet import InputError, Layer, NarrownetWarning, Network, Query
from narrownet.model.activation import CustomActivation
from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational, rational
from narrownet.orbit.enclosed import iterate_enclosed


def worst_error(path, source, steps, points, bits):
    """How far the saved network, evaluated with mpmath, strays from the exact source."""
    worst = 0
    with mpmath.workprec(bits):
        layers = read_layers(path)
        for exact in points:
            x = [real(Fraction(value)) for value in exact]
            for _ in range(steps):
                x, exact = evaluate(layers, x), source(exact)
                worst = max(worst, *(abs(a - real(b)) for a, b in zip(x, exact, strict=True)))
    return worst


def assert_narrow_with_one_activation(path, name):
    *hidden, last = json.loads(Path(path).read_text())["layers"]
    assert {layer["activation"] for layer in hidden} == {name}
    assert not any("carry" in layer for layer in hidden)
    assert max(len(layer["bias"]) for layer in hidden) <= (5 if name == "leaky_relu" else 6)
    assert last["activation"] == "identity"


@pytest.mark.parametrize("name", TEN)
def test_the_champion_runs_and_decodes(cli, name):
    source = narrownet.compile_machine(BB2)
    narrownet.save_network(source, "bb2.json")
    options = ["--activation", name, "--steps", 6, "--delta", "1e-6", "--json"]
    made = cli("smooth", "bb2.json", *options, "-o", "smooth.json").json
    bound = Fraction(made["error_bound"])
    assert bound <= Fraction("1e-6")
    assert_narrow_with_one_activation("smooth.json", name)
    ran = cli("run", "smooth.json", "--point", "1/3,1/3,0,0", "--steps", 6, "--json").json
    assert (ran["outcome"], ran["tape"], ran["nonblank"]) == ("halt", "1111", 4)
    exact = narrownet.run(source, point="1/3,1/3,0,0", steps=6).point
    assert all(
        abs(rational(x) - y) <= bound + Fraction("1e-30")
        for x, y in zip(ran["point"], exact, strict=True)
    )
    if name not in ("gaussian", "sin"):
        error = worst_error("smooth.json", source, 6, cube_points(1, 1), 3000)
        assert error <= real(bound) + mpmath.ldexp(1, -1000)


@pytest.mark.parametrize("name", TEN)
@pytest.mark.parametrize("source", [tent(), random_block(1), random_block(2, 3)], ids="abc")
def test_sampled_errors_stay_under_the_bound(tmp_path, name, source):
    path = tmp_path / "smooth.json"
    made = narrownet.smooth(source, name, steps=2, delta="1/100", output=path)
    assert made.error_bound <= Fraction(1, 100)
    assert_narrow_with_one_activation(path, name)
    points = cube_points(0, 1 if made.depth > 100 else 6, source.inputs)
    assert worst_error(path, source, 2, points, 400) <= real(made.error_bound) + 1e-60


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in TEN if name != "leaky_relu")]
    + [("swish", {"beta": beta}) for beta in ("1/1000", "-3", "1.702")],
)
def test_the_bound_holds_all_around_a_kink(tmp_path, name, options):
    """One bend leaves no slack: here the bound is within a small factor of the error."""
    source = Network((Layer.dense([[1]], ["-1/2"]), Layer.dense([[1]], [0], "identity")))
    path = tmp_path / "smooth.json"
    made = narrownet.smooth(source, name, steps=1, delta=1, output=path, **options)
    offsets = [sign * Fraction(2, 3) ** n / 2 for n in range(20) for sign in (1, -1)]
    points = [[Fraction(1, 2) + offset] for offset in (0, *offsets)]
    assert 0 < worst_error(path, source, 1, points, 200) <= real(made.error_bound)


@pytest.mark.parametrize("slope", ["1/100", "0", "-1", "-2", "3"])
def test_leaky_relu_is_exact(slope):
    for seed in range(8):
        source = random_block(seed)
        made = narrownet.smooth(source, "leaky_relu", slope=slope)
        assert (made.error_bound, made.steps) == (0, None) and made.width <= 5
        assert all(made.network(x) == source(x) for x in cube_points(seed, 8))


def test_the_exact_engine_verifies_the_leaky_network():
    network = narrownet.smooth(narrownet.compile_machine(BB2), "leaky_relu").network
    start = [("1/3", "1/3")] * 2 + [(0, 0)] * 2
    halted = Query.boxes(start, [(None, None), ("13/16", "14/16"), (None, None), (None, 0)])
    assert narrownet.verify(halted, network, within=5).verdict == "unsat"
    assert narrownet.verify(halted, network, forever=True).step == 6


@pytest.mark.parametrize(
    "activation",
    [
        CustomActivation(lambda x: x * x, center=1, second=2, third=0),
        CustomActivation(lambda x: x * x.tanh(), center="1/2", radius="1/4", second=2, third=3),
    ],
    ids=["square", "lisht"],
)
def test_an_activation_of_the_users_own(activation):
    source = tent()
    made = narrownet.smooth(source, activation, steps=3, delta="1e-3")
    assert made.width == 6
    assert {layer.activation for layer in made.network.layers[:-1]} == {activation}
    for point in cube_points(3, 4):
        box, _ = iterate_enclosed(made.network, tuple(map(Rational, point)), 3, Budget())
        exact = source(source(source(point)))
        for (low, high), y in zip(box, exact, strict=True):
            assert y - made.error_bound <= low <= high <= y + made.error_bound


@pytest.mark.parametrize(
    ("function", "center", "cause"),
    [
        (lambda x: (3 * x).sin(), 1, "second derivative exceeds"),
        (lambda x: x.sin(), 0, "second derivative vanishes"),
        (lambda x: float(x) ** 2, 1, "must return a finite arb"),
        (lambda x: x.no_such_method(), 1, "does not take an arb"),
    ],
)
def test_a_users_activation_is_checked(function, center, cause):
    activation = CustomActivation(function, center=center, second=2, third=100)
    with pytest.raises(InputError, match=cause):
        narrownet.smooth(tent(), activation, steps=1, delta=1)


@pytest.mark.parametrize("name", ["tanh", "gelu", "leaky_relu"])
def test_blocks_without_a_bend(name):
    flip = Layer.dense([[0, -1], [1, 0]], [1, 0], "identity")
    constant = Layer.dense([[0, 0], [0, 0]], ["1/4", -1])
    for source in (Network((flip,)), Network((constant, flip))):
        made = narrownet.smooth(source, name, steps=1, delta="1e-9")
        reached = narrownet.run(made.network, point="1/5,1", steps=1).point
        assert all(abs(a - b) <= 1e-9 for a, b in zip(reached, source(["1/5", 1]), strict=True))


def test_a_block_must_keep_the_cube():
    """Only a spike of width 10⁻⁹ leaves it, which no sample would find."""
    width = Fraction(1, 10**9)
    hidden = Layer.dense([[1]] * 3, [-Fraction(1, 3) + n * width for n in (1, 0, -1)])

    def spike(height):
        slope = height / width
        return Network((hidden, Layer.dense([[slope, -2 * slope, slope]], [0], "identity")))

    assert narrownet.smooth(spike(1), "tanh", steps=1, delta=1).width <= 6
    with pytest.raises(InputError, match="does not keep the unit cube"):
        narrownet.smooth(spike(1 + width), "tanh", steps=1, delta=1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--activation cos --steps 1 --delta 1", "is not one of tanh"),
        ("--activation tanh --steps 1", "give both steps and delta"),
        ("--activation tanh --steps 1 --delta 0", "above 0"),
        ("--activation tanh --steps 1 --delta 1 --beta 2", "only swish"),
        ("--activation swish --steps 1 --delta 1 --beta 0", "linear"),
        ("--activation leaky_relu --slope 1", "linear"),
        ("--activation tanh --steps 2^64 --delta 1", "fewer steps"),
        ("--activation sin --steps 1e4 --delta 1", "fewer steps"),
    ],
)
def test_bad_options(cli, words, cause):
    narrownet.save_network(tent(), "tent.json")
    assert cause in cli("smooth", "tent.json", *words.split(), "-o", "out.json").error
    assert not Path("out.json").exists()


def test_sources_that_are_not_narrow_relu_blocks():
    wide = Network((Layer.dense([[1]] * 5, [0] * 5), Layer.dense([[0] * 5], [0], "identity")))
    for source, cause in [
        (wide, "width at most 4"),
        (Network((Layer.dense([[1]], [0], "tanh"),)), "give a ReLU block"),
        (Network((Layer.dense([[1, 1]], [0]),)), "cannot be iterated"),
    ]:
        with pytest.raises(InputError, match=cause):
            narrownet.smooth(source, "tanh", steps=1, delta=1)


@pytest.mark.parametrize("name", ["softplus", "gelu", "swish", "elu", "leaky_relu"])
def test_onnx_keeps_relu_like_networks_within_delta(tmp_path, name):
    import onnxruntime

    path, source = tmp_path / "smooth.onnx", tent()
    with pytest.warns(NarrownetWarning, match="measured in float32"):
        made = narrownet.smooth(source, name, steps=2, delta="1/100", output=path)
    assert 0 < made.float_error < 1e-4
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for point in cube_points(0, 5):
        x = np.array([point], "float32")
        for _ in range(2):
            (x,) = session.run(None, {"X": x})
        assert np.allclose(x[0], list(map(float, source(source(point)))), atol=0.01)


def test_onnx_is_refused_where_floats_lose_the_bound(cli):
    narrownet.save_network(tent(), "tent.json")
    words = ["smooth", "tent.json", "--activation", "tanh", "--steps", 1, "--delta", "1e-3"]
    assert cli(*words, "-o", "tanh.json").status == 0
    for command in (words, ["convert", "tanh.json"]):
        refusal = cli(*command, "-o", "tanh.onnx").error
        assert "bound is lost" in refusal and "--allow-inexact" in refusal
        assert not Path("tanh.onnx").exists()
        forced = cli(*command, "-o", "tanh.onnx", "--allow-inexact")
        assert forced.status == 0 and "measured in float32" in forced.err
        assert narrownet.load_network("tanh.onnx").notes["smooth"]["error_bound"] is None
        Path("tanh.onnx").unlink()


def test_a_run_past_the_steps_of_the_bound_is_warned_of(cli):
    narrownet.smooth(tent(), "gelu", steps=2, delta="1/100", output="gelu.json")
    runs = [cli("run", "gelu.json", "--point", "0,0,0,0", "--steps", k) for k in (2, 3)]
    assert ["only up to step 2" in run.err for run in runs] == [False, True]
