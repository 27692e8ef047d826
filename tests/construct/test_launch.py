"""Published runs, through the network."""

import csv
import itertools
import random
from pathlib import Path

import pytest

import narrownet
from narrownet.api.compile import prepare_run
from narrownet.machines.simulator import simulate
from narrownet.model.budget import Budget
from narrownet.orbit.iterate import Stepper


def test_files_of_the_four_simulators(data):
    with open(data / "machines/expected.csv", newline="") as stream:
        expected = list(csv.DictReader(stream))
    assert len(expected) == 58
    for row in expected:
        run = narrownet.run(data / "machines" / row["file"], input=row["input"])
        assert (run.outcome, str(run.steps), run.tape) == (
            row["outcome"],
            row["steps"],
            row["final_tape"],
        ), row


def test_one_universal_block_runs_the_champions():
    stepper = None
    tapes = {"bb2": "1111", "bb3": "11111", "bb4": "10111111111111", "bb2x3": "222222212"}
    for name, tape in tapes.items():
        launch = prepare_run(name, universal=True, digits="paper")
        assert launch.block == narrownet.compile_universal()
        stepper = stepper or Stepper(launch.block, launch.targets)
        orbit = stepper.advance([launch.start], None, Budget())
        reading = launch.read(orbit.point, orbit.steps)
        assert (reading.outcome, reading.tape) == ("halt", tape)


def test_universal_from_the_command_line(cli):
    assert cli("compile", "universal", "-o", "u.json", "--json").json["width"] == 4
    for name, tape in [("1RB1RZ_1LA1LA", "11"), ("2RZ------", "2")]:
        run = narrownet.run(name, universal=True)
        assert run.network == narrownet.load_network("u.json")
        assert (run.outcome, run.tape) == ("halt", tape)
        start = ",".join(map(str, run.start))
        saved = cli("run", "u.json", "--point", start, "--steps", run.iterations, "--json").json
        assert saved["point"] == list(map(str, run.point))
    capped = cli("run", "bb2", "--universal", "--steps", 10, "--json").json
    assert (capped["outcome"], capped["steps"]) == ("running", 10)


@pytest.mark.parametrize(
    ("cap", "outcome", "steps"), [(1, "running", 1), (2, "reject", 2), (9, "reject", 2)]
)
def test_finding_no_rule_is_no_step(cap, outcome, steps):
    machine = narrownet.Machine({("q", "a"): ("b", "R", "q")}, "q", "_", accept=[])
    run = narrownet.run(machine, input="aa", steps=cap)
    assert (run.outcome, run.steps) == (outcome, steps)


@pytest.mark.parametrize(
    ("cap", "outcome", "steps"), [(1, "running", 1), (2, "halt", 2), (9, "halt", 2)]
)
def test_an_undefined_bbchallenge_rule_is_a_step(cap, outcome, steps):
    run = narrownet.run("1RB1RB_---1LA", steps=cap)
    assert (run.outcome, run.steps, run.tape) == (outcome, steps, "1")


def test_the_counter_takes_a_power_of_two():
    for n in (2, 3, 10):
        run = narrownet.run("counter", input="0" * n)
        assert (run.outcome, run.steps) == ("accept", 2**n)


def test_the_subset_sum_checker():
    machine = narrownet.load_machine("subset-sum")
    for choice in itertools.product("yn", repeat=3):
        end, _ = simulate(machine, machine.initial("1,11,111,=111?" + "".join(choice)), 10**4)
        assert (machine.status(end) == "accept") == ("".join(choice) in ("yyn", "nny"))


def test_the_verifier_finds_the_subset():
    reduction = narrownet.reduce_machine("subset-sum", input="1,11,=11?", free=True)
    result = narrownet.verify(reduction.query, reduction.network, **reduction.options)
    assert reduction.decode(result.witness)["tape"].startswith("1,11,=11?ny")


@pytest.mark.parametrize("route", ["--binary", "--universal"])
@pytest.mark.parametrize(("word", "outcome"), [("aa", "accept"), ("ab", "reject")])
def test_a_recoded_run_ends_like_the_machines_own(cli, route, word, outcome):
    Path("m.txt").write_text("init: q\naccept: yes\nq,a\nq,b,>\nq,_\nyes,_,-\n")
    own, recoded = (cli("run", "m.txt", "--input", word, *x, "--json").json for x in ([], [route]))
    assert (own["outcome"], own["tape"]) == (recoded["outcome"], recoded["tape"]) == (outcome, "bb")
    assert recoded["steps"] > own["steps"]


def test_a_large_machine_follows_the_simulator_and_heeds_the_time_limit():
    rng = random.Random(0)
    rules = {
        (state, read): (rng.choice("01"), rng.choice("LR"), rng.randrange(1000))
        for state in range(1000)
        for read in "01"
    }
    machine = narrownet.Machine(rules, 0, "0")
    run = narrownet.run(machine, steps=200)
    expected, _ = simulate(machine, machine.initial(), 200)
    assert narrownet.Encoding.of(run.network).decode(run.point) == expected
    with pytest.raises(narrownet.InputError, match="before the block was built"):
        narrownet.run(machine, timeout=0)
