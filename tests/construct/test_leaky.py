import random

import pytest
from random_machines import random_machine, random_start
from transfer_cases import BB2, BB4, cube_points

import narrownet
from narrownet import Encoding, InputError, Layer, Network
from narrownet.construct.smooth.leaky import leaky_layers
from narrownet.construct.smooth.source import Source
from narrownet.model.activation import Activation
from narrownet.model.numbers import Rational


def corners(size):
    return [[n >> i & 1 for i in range(size)] for n in range(2**size)]


@pytest.mark.parametrize("slope", ["1/100", "1/2", "7/9", "3"])
def test_the_leaky_block_equals_the_relu_block_on_the_cube(slope):
    rng = random.Random(slope)
    for seed in range(3):
        machine, digits = random_machine(rng), rng.choice(["paper", "dyadic"])
        plain = narrownet.compile_machine(machine, digits=digits)
        leaky = narrownet.compile_machine(
            machine, digits=digits, activation="leaky_relu", slope=slope
        )
        assert (leaky.width, leaky.depth) == (4, plain.depth + 2)
        assert {(layer.activation.name, layer.carry) for layer in leaky.layers[:-1]} == {
            ("leaky_relu", 0)
        }
        points = [Encoding.of(leaky).encode(random_start(rng, machine))]
        for _ in range(8):
            points.append(plain(points[-1]))
        for point in (*points, *corners(4), *cube_points(seed, 12)):
            assert leaky(point) == plain(point)


def test_smooth_is_narrow_only_where_that_is_exact():
    """In an edited block, ReLU may cut a register that it used only to carry."""
    rng, widths = random.Random(0), set()
    block = narrownet.compile_machine(BB2, width=3)
    for seed in range(20):
        layers = list(block.layers)
        at, i = rng.randrange(len(layers) - 4), rng.randrange(3)
        rows = [row - rng.choice([1, 90, 500]) * (j == i) for j, row in enumerate(layers[at].rows)]
        layers[at] = Layer(rows, 3)
        edited = Network(tuple(layers))
        made = narrownet.smooth(edited, "leaky_relu").network
        widths.add(made.width)
        assert all(made(x) == edited(x) for x in cube_points(seed, 10, 3))
    assert widths == {3, 4}


def test_a_source_is_recognised_at_either_width():
    asked = narrownet.reduce_machine(BB2, within=6)
    narrow = narrownet.smooth(asked.network, "leaky_relu").network
    wide = Network(leaky_layers(Source.of(asked.network), Activation.named("leaky_relu")))
    assert (narrow.width, wide.width) == (4, 5)
    for network in (narrow, wide):
        options = {"source": asked.network, "delta": Rational(1, 1000), **asked.options}
        assert narrownet.verify(asked.query, network, **options).verdict == "sat"


def test_splitting_in_dimension_four(cli):
    block = narrownet.compile_machine(BB4, output="bb4.json")
    words = ["ode", "bb4.json", "--scheme", "splitting", "--dimension", 4, "-o", "field.json"]
    assert cli(*words, "--json").json["dimension"] == 4
    period = narrownet.load_field("field.json").period_map(4)
    assert all(period(x) == block(x) for x in cube_points(0, 8))
    assert cli("run", "field.json", "--json").json["nonblank"] == 13


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"activation": "tanh"}, "smooth"),
        ({"slope": 1}, "only leaky_relu"),
        ({"activation": "leaky_relu", "slope": 1}, "other than 1"),
        ({"activation": "leaky_relu", "slope": -1}, "above 0"),
        ({"activation": "leaky_relu", "contractive": True}, "in ReLU"),
        ({"width": 2}, "not a width"),
    ],
)
def test_options_that_do_not_go_together(options, cause):
    with pytest.raises(InputError, match=cause):
        narrownet.compile_machine(BB2, **options)
