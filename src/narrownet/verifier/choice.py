"""Picks engines for a problem from its shape, and shares the time among them."""

import importlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol, cast

from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem
from narrownet.model.proof import Sink
from narrownet.model.query import stated_box
from narrownet.model.verdict import Ranges, Verdict

EXACT, RELU, FORWARD = "exact", "bounding.relu", "bounding.forward"
BISECTION = "bisection"
NO_TIME_TO_PROVE = "time ran out while proving"

# Relaxations say nothing once a network is this many times deeper than it is wide.
_DEEP = 5
_NARROW = 8
# The likeliest engine gets this long at first, and the others half of it; then all start again.
_FIRST_TURN_SECONDS, _GROWTH = 2.0, 6


class Engine(Protocol):
    """What each `engine` module offers."""

    def accepts(self, problem: Problem) -> bool: ...
    def decide(self, problem: Problem, budget: Budget, proof: Sink | None = None) -> Verdict: ...
    def bound(self, problem: Problem, gap: Rational, budget: Budget) -> Ranges: ...


def engine(name: str) -> Engine:
    """Return an engine, importing it only now: the bounding ones take a while."""
    return cast(Engine, importlib.import_module(f"narrownet.verifier.{name}.engine"))


def free_inputs(problem: Problem) -> int:
    """Return the most coordinates of a start that one case leaves free."""
    boxes = (stated_box(case.init, problem.states) for case in problem.cases)
    sizes = (problem.states if box is None else sum(a < b for a, b in box) for box in boxes)
    return max(sizes, default=0)


def simplified(problem: Problem, budget: Budget) -> Problem:
    """Return a problem with the same orbits, in which leaks that only emulate ReLUs are undone."""
    if not any(layer.activation.name == "leaky_relu" for layer in problem.network.layers):
        return problem
    from narrownet.verifier.leaks import without_leaks

    return without_leaks(problem, budget)


def candidates(problem: Problem) -> list[str]:
    """Return the engines worth trying, the likeliest to win first."""
    network = problem.network
    if not network.piecewise_linear:
        return [FORWARD]
    free = free_inputs(problem)
    noise = sum(low < high for low, high in problem.disturbances)
    if free + noise == 0:
        return [EXACT]
    narrow = network.width <= _NARROW
    if narrow and network.depth >= _DEEP * network.width and not noise:
        return [EXACT]
    last = problem.horizon.last
    if last is not None and last <= 1 and engine(RELU).accepts(problem):
        # It hands what floats cannot decide to the exact engine itself.
        return [EXACT, RELU] if narrow and free <= 4 else [RELU]
    if free + 2 * noise <= (4 if narrow else 2):
        return [EXACT, FORWARD, RELU]
    return [FORWARD, RELU, EXACT]


def spreads_well(problem: Problem) -> bool:
    """Whether processes would help: the exact engine comes first, and has starts to share out."""
    return candidates(problem)[0] == EXACT and free_inputs(problem) > 0


def turns(names: list[str], problem: Problem, budget: Budget) -> Iterator[tuple[str, Budget]]:
    """Yield engines with ever longer slices of the budget, while they stay in `names`."""
    seconds = _FIRST_TURN_SECONDS
    while names:
        for rank, name in enumerate(list(names)):
            if name != BISECTION and not engine(name).accepts(problem):
                names.remove(name)
                continue
            share = min(seconds, max(0.0, budget.left) * 0.8) / (2 if rank else 1)
            yield name, budget.slice(math.inf if len(names) == 1 else max(share, 0.25))
            if budget.spent:
                return
        seconds *= _GROWTH


def decide(problem: Problem, budget: Budget, proof: Sink | None = None) -> Verdict:
    """Decide a problem. An `unsat` that gives a reason is one for which no proof was written."""
    if not proof:
        problem = simplified(problem, budget)
    names = candidates(problem)
    if proof and names in ([EXACT], [RELU]):
        return engine(names[0]).decide(problem, budget, proof)
    verdict = Verdict("unknown", reason="no engine takes this network")
    for name, share in turns(names, problem, budget):
        latest = engine(name).decide(problem, share)
        if latest.status == "unsat" and proof:
            return _proved(problem, name, budget, proof)
        if latest.status in ("sat", "unsat"):
            return latest
        if latest.status == "unknown":
            names.remove(name)
        safe = max(verdict.safe_steps, latest.safe_steps)
        verdict = replace(latest, safe_steps=safe)
    return replace(verdict, status="timed-out") if names else verdict


def _proved(problem: Problem, winner: str, budget: Budget, proof: Sink) -> Verdict:
    if not problem.network.piecewise_linear:
        return Verdict("unsat", reason="only piecewise-linear networks and systems have proofs")
    verdict = engine(RELU if winner == RELU else EXACT).decide(problem, budget, proof)
    assert verdict.status != "sat", "two engines disagree"
    if verdict.status == "unsat":
        return verdict
    return Verdict("unsat", reason=NO_TIME_TO_PROVE if verdict.status == "timed-out" else verdict.reason)
