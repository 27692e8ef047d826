"""Published runs, through the network."""

import csv
import itertools

import pytest

import narrownet
from narrownet.api.compile import prepare_run
from narrownet.machines.simulator import simulate
from narrownet.model.budget import Budget
from narrownet.orbit.iterate import Stepper


def rows(path):
    with open(path, newline="") as stream:
        return list(csv.DictReader(stream))


def test_published_busy_beavers(data):
    known = rows(data / "machines/known.csv")
    short = [row for row in known if row["halts"] == "yes" and int(row["steps"]) < 200_000]
    assert len(short) == 20
    for row in short:
        run = narrownet.run(row["machine"])
        assert (run.outcome, run.steps, run.nonblank) == (
            "halt",
            int(row["steps"]),
            int(row["nonblank"]),
        )


def test_files_of_the_four_simulators(data):
    expected = rows(data / "machines/expected.csv")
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
