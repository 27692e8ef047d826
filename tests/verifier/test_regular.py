"""Regular invariants against the direct simulator, and their check against false claims."""

import csv
import random
from dataclasses import replace

import pytest
from programs import PARITY, SCANNER, checked, perturbed, posed, regular, shuffled
from random_machines import random_machine

import narrownet
from narrownet import Machine
from narrownet.machines.simulator import quickest_input, simulate
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints, stated_box
from narrownet.orbit.iterate import iterate
from narrownet.verifier.enumeration import engine
from narrownet.verifier.regular import search

BOUNCER = "1RB1LE_1LC1RD_1LB1RC_1LA0RD_---0LA"


def decided(problem):
    return checked(regular(), problem)[0]


@pytest.fixture
def brief(monkeypatch):
    """Where no invariant exists, a few small tries will do."""
    monkeypatch.setattr(search, "ABSTRACTIONS", search.ABSTRACTIONS[:6])
    monkeypatch.setattr(search, "_MOST_STEPS", search._FIRST_STEPS)


def known(data, *answers):
    with open(data / "machines" / "known.csv", newline="") as stream:
        return [row for row in csv.DictReader(stream) if row["halts"] in answers]


def test_bouncers_and_counters_never_halt(data):
    machines = (data / "machines" / "endless.txt").read_text().split()
    machines += [row["machine"] for row in known(data, "no") if "skelet" not in row["name"]]
    rng = random.Random(1)
    for i, machine in enumerate(machines):
        problem = posed(machine, digits=["dyadic", "paper"][i % 2], width=3 + (i % 3 > 0))
        disguised = replace(problem, network=shuffled(problem.network, rng))
        assert decided(disguised).status == "unsat", machine


def test_machines_that_halt_late_or_may_halt_get_no_invariant(data, brief):
    for row in known(data, "yes", "open"):
        assert decided(posed(row["machine"])).status == "unknown", row["name"]


def test_the_portfolio_takes_a_bouncer_for_ever_and_for_long():
    asked = narrownet.reduce_machine(BOUNCER)
    for horizon in ({"forever": True}, {"within": "2^64"}, {"steps": "2^64"}):
        assert narrownet.verify(asked.query, asked.network, **horizon).verdict == "unsat"


def test_random_machines_on_one_input_and_on_all(brief):
    rng, proved = random.Random(2), [0, 0]
    for trial in range(80):
        machine, free = random_machine(rng), trial % 2
        word = "".join(rng.choices(machine.symbols, k=rng.randint(0, 4)))
        if decided(posed(machine, input=word, free=bool(free))).status == "unsat":
            proved[free] += 1
            start = machine.initial(word)
            end = simulate(machine, start, 3000)[0]
            assert machine.status(end) != ("halt" if machine.accept is None else "accept")
            assert not free or quickest_input(machine, start, 7) is None
    assert min(proved) > 8


def test_a_machine_that_checks_its_input_on_the_way_back():
    rules = {("go", s): (s, "R", "go") for s in "01"} | {("go", "_"): ("_", "L", "even")}
    rules |= {key: (rule[0], "L", rule[2]) for key, rule in PARITY.rules.items()}
    machine = Machine(rules, "go", "_", accept=["yes"])
    assert decided(posed(machine, pattern="0*1(0*10*1)*0*")).status == "unsat"


def test_blocks_that_only_look_like_machines_and_odd_questions(brief):
    """An invariant speaks of every step, so neither enumeration nor a run may find a hit."""
    rng, seen = random.Random(3), []
    bases = [posed(SCANNER, free=True), posed("1RB1LA_0LA0RB"), posed("1RB0LB_1LA0RA", free=True)]
    for trial in range(90):
        problem = bases[trial % 3]
        (case,) = problem.cases
        box, (target,) = list(stated_box(case.init, 4)), case.targets
        if rng.random() < 0.3:
            i, width = rng.randrange(4), Rational(1, rng.choice([2, 16, 2**12]))
            box[i] = box[i][0] - width, box[i][1] + rng.choice([0, width])
        if rng.random() < 0.4:
            i, low = rng.randrange(4), Rational(rng.randrange(64), 64)
            odd = box_constraints([(low, low + Rational(rng.randint(0, 2), 64))], i)
            target = odd + rng.choice([(), target[-1:], (Constraint(Affine.variable(3) - 1),)])
        network = perturbed(problem.network, rng, rng.choice([0, 1, 1, 2]))
        problem = Problem(network, (Case(box_constraints(box), (target,)),), Horizon(0, None))
        seen.append(decided(problem).status)
        if seen[-1] == "unsat":
            near = replace(problem, horizon=Horizon(0, 1))
            assert engine.decide(near, Budget.of(600)).status == "unsat"
            for _ in range(4):
                digits = sum(Rational(rng.choice([1, 3]), 4**k) for k in range(1, 12))
                share = rng.choice([0, 1, digits, digits, digits + Rational(1, 4**6)])
                point = tuple(low + (high - low) * min(share, 1) for low, high in box)
                assert not iterate(network, point, 25, Budget(), [target]).met
    assert 15 < seen.count("unsat") < 75
