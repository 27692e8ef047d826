"""A search may be paused, split and pickled at any point, and the portfolio restarts none."""

import pickle
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from problems import random_problem, z3_verdict

from narrownet import Layer, Network, Query
from narrownet.checker.proof import check_proof
from narrownet.model.budget import Budget, Monitor, OutOfTime
from narrownet.model.errors import SoundnessError
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof_header import header
from narrownet.model.query import box_constraints
from narrownet.model.verdict import Sat, TimedOut, Unknown, Unsat
from narrownet.verifier import methods, portfolio
from narrownet.verifier.enumeration import engine
from narrownet.verifier.enumeration import search as enumeration
from narrownet.verifier.methods import Method, Role
from narrownet.verifier.search import both, stepwise
from narrownet.verifier.transcript import Archive, Transcript

DEFAULT = [("MAX_FRONTIER", enumeration.MAX_FRONTIER)]
SAT = Sat((Rational(0),), 1, (Rational(0),))
PROBLEM = Problem.of(
    Network((Layer.dense([[1]], [0]),)), Query.boxes([(0, 1)], [(2, 3)]), Horizon.of()
)


class Fickle(Monitor):
    """Stops the work at a random one of its checks."""

    def __init__(self, rng):
        self.left = rng.choice([rng.randrange(12), 10**9])

    @property
    def stopped(self):
        self.left -= 1
        return self.left < 0


def tormented(problem, rng):
    """Return the verdict, its proof and the number of splits, after the shortest of turns."""
    root, archive, records = engine.search(problem, Transcript()), Archive(), []
    parts, verdict, splits = [root], Unsat(), 0
    while parts and verdict.status != "sat":
        part = pickle.loads(pickle.dumps(parts.pop(rng.randrange(len(parts)))))
        try:
            ended = part.advance(Budget(monitor=Fickle(rng)), Budget.of(0))
        except OutOfTime:
            ended = None
        other = None if ended or rng.random() < 0.5 else part.split()
        archive.add(part.proof.take())
        verdict, splits = both(verdict, ended or Unsat()), splits + bool(other)
        parts += [part] * (not ended) + [other] * bool(other)
    if verdict == Unsat():
        verdict = root.prove(archive.records(root.proof.name), records.append, Budget())
    return verdict, records, splits


@pytest.mark.parametrize(("limit", "room"), [*DEFAULT, ("MAX_FRONTIER", 2), ("_MOST_SENT", 1)])
def test_enumeration_loses_nothing_wherever_it_is_stopped_or_split(limit, room, monkeypatch):
    monkeypatch.setattr(enumeration, limit, room)
    rng, seen, splits = random.Random(room), set(), 0
    for _ in range(120):
        problem = random_problem(rng)
        if problem.horizon.last > 1 and not problem.disturbances:
            problem = replace(problem, horizon=Horizon(rng.choice([0, 4]), 4))
        verdict, records, more = tormented(problem, rng)
        if verdict.status != "unknown":
            assert verdict.status == z3_verdict(problem)
        if verdict == Unsat():
            check_proof(problem, header(problem), iter(records))
        seen, splits = seen | {verdict.status}, splits + more
    assert seen >= {"sat", "unsat"} and splits > 50


@pytest.mark.parametrize(("limit", "room"), [*DEFAULT, ("MAX_FRONTIER", 3), ("_MOST_SENT", 1)])
def test_the_one_piece_that_meets_the_target_is_never_lost(limit, room, monkeypatch):
    """Of the tent map's 64 pieces at step 6, the target picks one by the start that it carries."""
    monkeypatch.setattr(enumeration, limit, room)
    bend = Layer.dense([[1, 0], [1, 0], [0, 1]], [0, "-1/2", 0])
    tent = Network((bend, Layer.dense([[2, -4, 0], [0, 0, 1]], [0, 0], "identity")))
    starts, rng = Query.boxes([(0, 1)] * 2, [(None, None)] * 2), random.Random(room)
    (case,) = Problem.of(tent, starts, Horizon.of()).cases
    tie = case.init[0].form.variable(0) - case.init[0].form.variable(1)
    init = (*case.init, *(replace(case.init[0], form=tie * sign) for sign in (1, -1)))
    for piece in rng.sample(range(64), 16):
        middle = Rational(2 * piece + 1, 128)
        targets = box_constraints([(0, 1), (middle, middle)]), box_constraints([(9, None)])
        problem = Problem(tent, (Case(init, targets),), Horizon(6, 6))
        assert tormented(problem, rng)[0].witness == (middle, middle)


def test_a_long_history_of_disturbances_pickles():
    walk = Network((Layer.dense([[1, 1]], [0], "identity"),))
    case = Case(box_constraints([(0, 0)]), (box_constraints([(600, None)]),))
    problem = Problem(walk, (case,), Horizon(0, 600), ((Rational(0), Rational(1)),))
    search = engine.search(problem, None)
    while search.standing().safe_steps < 500:
        assert search.advance(Budget(), Budget.of(0)) is None
    assert pickle.loads(pickle.dumps(search)).advance(Budget(), Budget()).step == 600


def test_two_parts_are_unsat_only_if_both_are():
    early, late = Unknown("why", 3), TimedOut("", 7)
    assert both(Unsat(), Unsat()) == Unsat() and both(Unsat(), Unsat("why")) == Unsat("why")
    for other in (early, late, SAT):
        assert both(Unsat(), other) == both(other, Unsat()) == other
        assert both(SAT, other) == both(other, SAT) == SAT
    assert both(early, late) == both(late, early) == TimedOut("why", 3)


@pytest.fixture
def race(monkeypatch):
    """Decide by methods that each end with a verdict after so many turns; count their starts."""
    starts = []

    def run(*entries, proof=None):
        def load(method):
            turns, verdict = entries[int(method.name)]

            @stepwise
            def search(problem, budget, transcript):
                starts.append(method.name)
                yield from [None] * turns
                if transcript:
                    transcript([method.name])
                return verdict

            return SimpleNamespace(search=search)

        table = [Method(str(i), "", lambda _: Role.LEADS) for i in range(len(entries))]
        monkeypatch.setattr(Method, "load", load)
        monkeypatch.setattr(Budget, "slice", lambda budget, _: Budget.of(0))
        for module in (methods, portfolio):
            monkeypatch.setattr(module, "METHODS", table)
        verdict = portfolio.decide(PROBLEM, Budget(), proof)
        assert len(starts) == len(set(starts))
        return verdict

    return run


def test_the_first_method_to_decide_wins_and_none_restarts(race):
    assert race((2, Unknown()), (9, SAT), (20, Unsat())) == SAT


def test_methods_that_give_up_pool_what_they_know(race):
    assert race((2, Unknown("advice", 1)), (0, Unknown("", 5))) == Unknown("advice", 5)


def test_a_proving_method_has_to_get_there_too(race):
    records = []
    entries = (0, Unsat("no rule")), (2, Unknown()), (5, Unsat())
    assert race(*entries, proof=records.append) == Unsat() and records == [["2"]]


def test_unsat_stands_when_no_proof_is_found(race):
    records = []
    verdict = race((0, Unsat("why")), (2, Unknown("advice")), proof=records.append)
    assert verdict == Unsat("why") and not records


def test_methods_that_disagree_give_no_verdict(race):
    with pytest.raises(SoundnessError):
        race((0, Unsat("no rule")), (2, SAT), proof=[].append)
