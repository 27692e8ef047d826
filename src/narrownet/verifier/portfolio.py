"""Gives turns to the methods that suit a problem, until one decides it. None is ever restarted."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import TypeVar

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import SoundnessError
from narrownet.model.problem import Problem
from narrownet.model.proof import Sink
from narrownet.model.verdict import Sat, TimedOut, Undecided, Unknown, Unsat, Verdict
from narrownet.verifier.methods import METHODS, Method, Role, suited
from narrownet.verifier.search import Search
from narrownet.verifier.transcript import Archive, Transcript

NO_TIME_TO_PROVE = "time ran out while proving"
_NO_PROVER = "only piecewise-linear networks and systems have proofs"
# Of the time left, so that a short limit still reaches every method.
_LONGEST_TURN, _SHORTEST_SECONDS = 0.6, 0.05

_T = TypeVar("_T")


def simplified(problem: Problem, budget: Budget) -> Problem:
    """Return a problem with the same orbits, without leaky ReLUs that only imitate a ReLU."""
    if not any(layer.activation.name == "leaky_relu" for layer in problem.network.layers):
        return problem
    from narrownet.verifier.leaky_relus import as_relus

    return as_relus(problem, budget)


def turns(roles: dict[_T, Role], budget: Budget) -> Iterator[tuple[_T, Budget]]:
    """Yield each key with its turn, round after round, for as long as it stays in `roles`."""
    later = False
    while roles:
        for key in list(roles):
            budget.check()
            if key in roles:
                seconds = min(roles[key].value[later], budget.left * _LONGEST_TURN)
                yield key, budget.slice(max(seconds, _SHORTEST_SECONDS))
        later = True


def decide(
    problem: Problem,
    budget: Budget,
    proof: Sink | None = None,
    share: Callable[[Search], Search] = lambda search: search,
) -> Verdict:
    """Decide a problem. After `Unsat`, the records are in `proof`, or the verdict says why not.

    `share` may wrap each search in one that spreads it over workers.
    """
    if not proof:
        problem = simplified(problem, budget)
    roles = dict(suited(problem, lambda method: method.decides))
    searches: dict[Method, Search] = {}
    ended: dict[Method, Undecided | Unsat] = {}
    with closing(Archive()) as archive, suppress(OutOfTime):
        for method, turn in turns(roles, budget):
            if method not in searches:
                transcript = Transcript() if proof and method.proves else None
                searches[method] = share(method.load().search(problem, transcript))
            search = searches[method]
            verdict = search.advance(budget, turn)
            archive.add(search.proof.take() if search.proof else ())
            if verdict is None:
                continue
            if isinstance(verdict, Sat):
                if any(isinstance(other, Unsat) for other in ended.values()):
                    raise SoundnessError("two methods disagree")
                return verdict
            if isinstance(verdict, Unsat):
                if not proof:
                    return verdict
                if search.proof and not verdict.unproved:
                    for record in archive.records(search.proof.name):
                        proof(record)
                    return verdict
                for other in [other for other in roles if not other.proves]:
                    del roles[other]
            ended[method] = verdict
            roles.pop(method, None)
    standings = {method: searches[method].standing() for method in roles if method in searches}
    return _best(ended | standings, bool(roles), bool(proof))


def _best(verdicts: dict[Method, Undecided | Unsat], stopped: bool, proving: bool) -> Verdict:
    """Return the most that can be said when no method has settled the question, proof and all."""
    ordered = [(method, verdicts[method]) for method in METHODS if method in verdicts]
    undecided = [(m, verdict) for m, verdict in ordered if not isinstance(verdict, Unsat)]
    stopped |= any(isinstance(verdict, TimedOut) for _, verdict in undecided)
    if len(undecided) < len(ordered):
        reasons = [verdict.unproved for _, verdict in ordered if isinstance(verdict, Unsat)]
        reasons += [verdict.reason for method, verdict in undecided if method.proves]
        cause = NO_TIME_TO_PROVE if stopped else next(filter(None, reasons), _NO_PROVER)
        return Unsat(cause if proving else "")
    reason = next((verdict.reason for _, verdict in undecided if verdict.reason), "")
    safe = max((verdict.safe_steps for _, verdict in undecided), default=0)
    return TimedOut(reason, safe) if stopped else Unknown(reason, safe)
