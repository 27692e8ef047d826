import csv
import json
import random
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from gmpy2 import mpq
from orbit_cases import X, Y, affine_block, plain

import narrownet
from narrownet.api.compile import prepare_run
from narrownet.construct.encoding import Encoding
from narrownet.machines.simulator import simulate
from narrownet.model.activation import IDENTITY
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.query import Constraint
from narrownet.orbit.iterate import Stepper, iterate

BOUNCER = "1RB1LE_1LC1RD_1LB1RC_1LA0RD_---0LA"
COUNTER = "1RB1LA_0LA0RB"


def write_block(weights, bias, activation="relu"):
    layer = {"weights": weights, "bias": bias, "activation": activation}
    content = {"format": "narrownet-network", "version": 1, "layers": [layer]}
    Path("block.json").write_text(json.dumps(content))
    return "block.json"


def test_known_machines_give_their_published_counts(data):
    with open(data / "machines" / "known.csv") as file:
        rows = [r for r in csv.DictReader(file) if r["halts"] == "yes" and int(r["steps"]) < 10**8]
    assert len(rows) == 29
    for row in rows:
        result = narrownet.run(row["machine"])
        expected = "halt", int(row["steps"]), int(row["nonblank"])
        assert (result.outcome, result.steps, result.nonblank) == expected, row["name"]


@pytest.mark.parametrize("digits", ["paper", "dyadic"])
def test_a_run_on_an_irregular_tape_stops_at_the_simulators_configuration(digits):
    rng = random.Random(digits)
    # Sweeps to and fro, rewriting every cell in a way that depends on those before it.
    machine = narrownet.load_machine("1LC2RB1RA_2LD1RA2RB_1RA1LD2LC_2RB2LC1LD")
    word, steps = "".join(rng.choices("12", k=3000)), rng.randrange(150_000, 200_000)
    result = narrownet.run(machine, input=word, steps=steps, digits=digits)
    assert (result.outcome, result.steps, result.stopped) == ("running", steps, "steps")
    expected, _ = simulate(machine, machine.initial(word), steps)
    assert Encoding.of(result.network).decode(result.point) == expected


def test_a_block_in_a_leaning_basis_is_as_far_reaching():
    launch = prepare_run("bb5", digits="paper")
    into = Layer.dense([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1], [0, 0, 0, 1]], [0] * 4, IDENTITY)
    inverse = [[1, -1, 1, -1], [0, 1, -1, 1], [0, 0, 1, -1], [0, 0, 0, 1]]
    back = Layer.dense(inverse, [0] * 4, IDENTITY)
    block = Network((back, *launch.block.layers, into))
    stops = [tuple(Constraint(c.form.substitute(back.rows)) for c in launch.targets[0])]
    orbit = iterate(block, into(launch.start), None, Budget.of(120), stops)
    assert (orbit.steps, launch.read(back(orbit.point), 0).nonblank) == (47_176_870, 4098)


def test_a_set_of_tapes_moves_together():
    launch = prepare_run("bb5")
    left, *rest = launch.start
    vertices = [launch.start, (left - mpq(1, 4**300), *rest)]
    orbit = Stepper(launch.block, launch.targets).advance(vertices, None, Budget())
    assert orbit.end == "split" and orbit.steps > 10_000
    for vertex, reached in zip(vertices, orbit.points, strict=True):
        assert iterate(launch.block, vertex, orbit.steps, Budget()).point == reached


def test_machine_from_the_command_line(cli):
    shown = cli("run", "bb4").out.splitlines()
    assert shown == ["halt after 107 steps", "state: Z", "tape: 10111111111111", "nonblank: 13"]
    result = cli("run", "1RB1LB_1LA1RZ", "--steps", "2", "--json").json
    assert [result[k] for k in ("outcome", "steps", "tape", "nonblank")] == ["running", 2, "11", 2]
    assert cli("run", "bb2", "--steps", "0", "--input", "101", "--json").json["tape"] == "101"


def test_a_cycler_is_reported_with_its_least_period(cli):
    result = cli("run", "1RB0RB1LA_2LA2RA0LB", "--json").json
    assert (result["stopped"], result["period"], result["steps"]) == ("cycle", 48, 10 + 48)
    far = narrownet.run("1RB0RB1LA_2LA2RA0LB", steps="2^64")
    assert far.point == narrownet.run("1RB0RB1LA_2LA2RA0LB", steps=2**64 % 48 + 48).point
    assert (far.steps, far.period) == (2**64, 48)


def test_the_time_limit_gives_the_configuration_reached(cli):
    outcome = cli("run", COUNTER, "--timeout", "0.3", "--json")
    assert (outcome.json["outcome"], outcome.json["stopped"]) == ("running", "timeout")
    assert "the time ran out" in outcome.err
    assert narrownet.run(COUNTER, steps=outcome.json["steps"]).tape == outcome.json["tape"]


def test_ctrl_c_gives_the_configuration_reached(cli, monkeypatch):
    def press(self, text, fraction=None):
        if not self.stopped:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("narrownet.cli.terminal._ProgressLine.update", press)
    result = cli("run", BOUNCER, "--json").json
    assert (result["outcome"], result["stopped"]) == ("running", "interrupted")


def test_a_short_run_does_not_load_the_kernel():
    code = "import narrownet, sys; narrownet.run('bb4'); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("point", ["-1/3,0.5", "(-1/3, 1/2)", " -1/3 5e-1 "])
def test_any_block_from_any_point(cli, point):
    block = write_block([["1/2", "1"], ["-2/3", "1/5"]], ["0", "1"])
    x, y = Fraction(-1, 3), Fraction(1, 2)
    for _ in range(40):
        x, y = (max(z, Fraction(0)) for z in (x / 2 + y, y / 5 - 2 * x / 3 + 1))
    result = cli("run", block, "--point", point, "--steps", "40", "--json").json
    assert (result["steps"], result["point"]) == (40, [str(x), str(y)])


def test_a_network_that_is_no_block_takes_one_step(cli):
    network = write_block([["1", "2"]], ["1/2"])
    assert cli("run", network, "--point", "1,1", "--steps", "1").out == "after 1 step\nx1 = 7/2\n"
    assert "cannot be iterated" in cli("run", network, "--point", "1,1", "--steps", "2").error


def test_a_smooth_block_is_enclosed(cli):
    block = write_block([["2"]], ["0"], "tanh")
    result = cli("run", block, "--point", "1/2", "--steps", "2", "--json").json
    ((low, high),) = [map(Fraction, side) for side in result["enclosure"]]
    assert 0 < high - low < 1e-25 and float(low) == pytest.approx(np.tanh(2 * np.tanh(1)))
    assert "enclosed to" in cli("run", block, "--point", "1/2", "--steps", "2").out


def test_a_system_starts_at_the_centre_and_runs_to_its_horizon(cli):
    text = '[state]\nv = [0, 2]\n[inputs]\nw = [0, 1]\n[next]\nv = "v/2 + w*3"\n'
    Path("loop.toml").write_text(text + '[property]\nunsafe = "v > 9"\nwithin = 2\n')
    assert cli("run", "loop.toml").out == "after 2 steps\nv = 5/2\n"
    assert cli("run", "loop.toml", "--point", "7", "--steps", "1", "--json").json["point"] == ["5"]


def test_a_saved_block_and_its_field_get_their_tape_decoded(cli):
    block = narrownet.compile_machine("bb3")
    narrownet.save_network(block, "bb3.json")
    narrownet.ode(block, output="field.json")
    start = ",".join(map(str, narrownet.run("bb3", steps=0).point))
    for file in ("bb3.json", "field.json"):
        result = cli("run", file, "--point", start, "--json").json
        assert (result["outcome"], result["steps"], result["nonblank"]) == ("halt", 21, 5)
    assert (
        cli("run", "bb3.json", "--point", start, "--steps", "2^64", "--json").json["steps"] == 2**64
    )


def test_the_step_and_the_cell_that_raise_the_flag_are_shown(cli):
    block = narrownet.compile_machine("bb4")
    narrownet.save_network(block, "bb4.json")
    left, *rest = narrownet.run("bb4", steps=0).point
    # The third cell on the left gets the digit 2.
    start = (left + mpq(1, 4**3), *rest)
    raised = next(t for t in range(100) if plain(block, start, t)[0][3])
    words = "run", "bb4.json", "--point", ",".join(map(str, start)), "--steps", "50"
    result = cli(*words, "--json").json
    assert "3 left of the head" in result["fault"] and "digit 2" in result["fault"]
    assert result["flag"]["step"] == raised and "1 left of the head" in result["flag"]["cause"]
    assert result["flag"]["value"] == str(plain(block, start, raised)[0][3])
    assert f"step {raised} raised the flag" in cli(*words).out


def test_floats_go_wrong_where_a_plain_float_loop_does():
    tripling = Network(
        (Layer([X * 3, X * 3 - 1, X * 3 - 2], 1), Layer.dense([[1, -2, 2]], [0], IDENTITY))
    )
    result = narrownet.run(tripling, point=["1/7"], steps=200, floats=True)
    for run, kind in zip(result.floats, (np.float32, np.float64), strict=False):
        exact, x, step = (mpq(1, 7),), kind(1 / 7), 0
        while abs(float(exact[0]) - x) <= 0.01:
            z = [max(3 * x - k, kind(0)) for k in range(3)]
            exact, x, step = tripling(exact), z[0] - 2 * z[1] + 2 * z[2], step + 1
        assert run.wrong_at == step
    nudged = result.floats[2]
    assert nudged.errors == pytest.approx([3**k / 2**80 for k in range(nudged.wrong_at + 1)], abs=0)


def test_floats_that_overflow_are_wrong():
    result = narrownet.run(affine_block(X * 2**20, Y), point=[1, 0], steps=10, floats=True)
    assert [run.wrong_at for run in result.floats] == [7, None, None]


def test_floats_on_a_machine(cli):
    floats = cli("run", "bb5", "--steps", "2000", "--floats", "--json").json["floats"]
    assert 0 < floats["float32"]["wrong_at"] < floats["float64"]["wrong_at"] < 1000
    assert "float64: still right after 6 steps" in cli("run", "bb2", "--floats").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("block.json --steps 1", "point: give the point"),
        ("block.json --point 1", "steps: give the number"),
        ("block.json --point 1,2 --steps 1", "takes 1 coordinates, not 2"),
        ("block.json --point one --steps 1", "point[0]"),
        ("block.json --point 1 --steps -1", "not a count"),
        ("block.json --point 1 --steps 1 --input 1", "input: this option is for machines"),
        ("bb2 --point 1", "compile it"),
        ("absent.json --point 1 --steps 1", "cannot read"),
    ],
)
def test_bad_usage(cli, words, message):
    write_block([["1"]], ["0"])
    assert message in cli("run", *words.split()).error
