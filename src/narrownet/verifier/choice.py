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
_SAMPLED_LAYERS = 32
# Each turn starts an engine afresh, so turns are few and grow fast. The leader gets the whole of
# one, and each other engine a share.
_FIRST_TURN_SECONDS, _GROWTH, _SHARE = 4.0, 8, 0.25
# On a shallow network the exact engine wins at once or drowns in pieces.
_GLANCE_SECONDS = 0.6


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


def _deep_and_narrow(problem: Problem) -> bool:
    network = problem.network
    narrow = 0 < network.width <= _NARROW and not problem.disturbances
    return narrow and network.depth >= _DEEP * network.width


def _trained(problem: Problem) -> bool:
    """Whether the first layers are dense, as those of a program written in neurons are not."""
    layers = problem.network.layers[:_SAMPLED_LAYERS]
    used = sum(len(row.terms) for layer in layers for row in layer.rows)
    return used > 0.9 * sum(layer.size * layer.inputs for layer in layers)


def candidates(problem: Problem) -> list[str]:
    """Return the engines worth trying, in the order of their first turns."""
    network, last = problem.network, problem.horizon.last
    if not network.piecewise_linear:
        return [FORWARD]
    free = free_inputs(problem)
    noise = sum(low < high for low, high in problem.disturbances)
    if free + noise == 0 or (_deep_and_narrow(problem) and free <= 2):
        return [EXACT]
    relu = [RELU] * engine(RELU).accepts(problem)
    if _deep_and_narrow(problem) and not _trained(problem):
        return [EXACT, *(relu or [FORWARD])]
    narrow = network.width <= _NARROW
    if relu and last is not None and last <= 1:
        # It hands what floats cannot decide to the exact engine itself.
        return [EXACT, RELU] if narrow and free <= 4 else [RELU]
    if free + 2 * noise <= (4 if narrow else 2):
        return [EXACT, FORWARD, *relu]
    return [FORWARD, *relu, EXACT]


def spreads_well(problem: Problem) -> bool:
    """Whether processes would help: the work is mostly Python's, with starts to share out."""
    return RELU not in candidates(problem)[:2] and free_inputs(problem) > 0


def turns(names: list[str], problem: Problem, budget: Budget) -> Iterator[tuple[str, Budget]]:
    """Yield engines with ever longer slices of the budget, while they stay in `names`."""
    leads = _deep_and_narrow(problem) and not _trained(problem)
    if names[:1] == [EXACT] and len(names) > 1 and not leads:
        names.append(names.pop(0))
        yield EXACT, budget.slice(_GLANCE_SECONDS)
    seconds = _FIRST_TURN_SECONDS
    while names:
        for name in list(names):
            # Time for only one more round goes into this one, since a restart would waste it.
            most = max(0.0, budget.left) * 0.8
            share = (most if most < 4 * seconds else seconds) * (1 if name == names[0] else _SHARE)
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
    verdict = _race(names, problem, budget)
    if verdict.status != "unsat" or not proof:
        return verdict
    if not problem.network.piecewise_linear:
        return Verdict("unsat", reason="only piecewise-linear networks and systems have proofs")
    if names == [FORWARD]:
        # It writes no proofs, so another engine has to get there too.
        names = [name for name in candidates(problem) if name != FORWARD]
        if len(names) > 1:
            verdict = _race(names, problem, budget)
    if verdict.status == "unsat":
        verdict = engine(names[0]).decide(problem, budget, proof)
    assert verdict.status != "sat", "two engines disagree"
    reason = NO_TIME_TO_PROVE if verdict.status == "timed-out" else verdict.reason
    return Verdict("unsat", reason=reason)


def _race(names: list[str], problem: Problem, budget: Budget) -> Verdict:
    """Give the engines turns. One that decides is left alone in `names`."""
    verdict = Verdict("unknown")
    for name, share in turns(names, problem, budget):
        latest = engine(name).decide(problem, share)
        if latest.status in ("sat", "unsat"):
            names[:] = [name]
            return latest
        if latest.status == "unknown":
            names.remove(name)
        safe = max(verdict.safe_steps, latest.safe_steps)
        # The forward engine's advice, where it has any, says most.
        reason = (latest.reason if name == FORWARD else "") or verdict.reason or latest.reason
        verdict = replace(latest, safe_steps=safe, reason=reason)
    return replace(verdict, status="timed-out") if names else verdict
