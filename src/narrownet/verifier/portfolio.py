"""Gives turns to the methods that suit a problem, until one decides it. None is ever restarted."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import SoundnessError
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.problem import Problem
from narrownet.model.proof import Confirm, Sink
from narrownet.model.verdict import Sat, TimedOut, Undecided, Unknown, Unsat, Verdict
from narrownet.verifier.methods import METHODS, Method, Role, suited
from narrownet.verifier.search import NO_TIME_TO_PROVE, Search, proved
from narrownet.verifier.transcript import Archive, Transcript
from narrownet.verifier.workers import Crew, Remote

_TOO_CLOSE = "the target seems to be missed by less than the margin that a proof needs"
_UNPROVING = " without a proof"
# A method with a margin gets a shadow after these seconds. Once that has said `unsat`, the method
# may take this many times as long as it did, and a second more each time.
_SHADOW_SECONDS, _SHADOW_FACTOR = 5.0, 20
# Of the time left, so that a short limit still reaches every method.
_LONGEST_TURN, _SHORTEST_SECONDS = 0.6, 0.05

_T = TypeVar("_T")


def simplified(problem: Problem, budget: Budget) -> Problem:
    """Return a problem with the same orbits, without leaky ReLUs that only imitate a ReLU."""
    if not any(activation.name == "leaky_relu" for activation in problem.network.activations):
        return problem
    from narrownet.verifier.leaky_relus import as_relus

    return as_relus(problem, budget)


def turns(roles: dict[_T, Role], budget: Budget) -> Iterator[tuple[_T, Budget]]:
    """Yield each key with its turn, round after round, for as long as it stays in `roles`.

    One that overstays a turn makes up for that in its later ones.
    """
    overstayed: dict[_T, float] = defaultdict(float)
    later = False
    while roles:
        for key in list(roles):
            budget.check()
            if key in roles:
                share = min(roles[key].value[later], budget.left * _LONGEST_TURN)
                overstayed[key] -= max(share, _SHORTEST_SECONDS)
                if overstayed[key] < 0:
                    turn = budget.slice(-overstayed[key])
                    yield key, turn
                    overstayed[key] = max(0.0, -turn.left)
        later = True


@dataclass
class Progress:
    """The searches under way and the verdicts of those that have ended, by their methods' names."""

    archive: Archive = field(default_factory=Archive)
    searches: dict[str, Search] = field(default_factory=dict)
    ended: dict[str, Undecided | Unsat] = field(default_factory=dict)


class Checkpoint(Protocol):
    """Keeps progress between runs."""

    def load(self, problem: Problem | FlowProblem, progress: Progress) -> None:
        """Fill in what was saved for this problem, if anything was."""

    def save(self, progress: Progress, last: bool) -> None:
        """Hear of the progress after each turn, and for the `last` time when the budget ends."""


def decide(
    problem: Problem | FlowProblem,
    budget: Budget,
    proof: Sink | None = None,
    remote: Remote | None = None,
    checkpoint: Checkpoint | None = None,
    confirm: Confirm | None = None,
) -> Verdict:
    """Decide a problem. After `Unsat`, the records are in `proof`, or the verdict says why not.

    A method that guesses takes part only if there is a checker to `confirm` what it finds.
    """
    if not proof and isinstance(problem, Problem):
        problem = simplified(problem, budget)
    progress = Progress()
    with closing(progress.archive):
        if checkpoint:
            checkpoint.load(problem, progress)
        able = {m.name for m in METHODS if m.decides and (confirm or not m.guesses)}
        methods = dict(suited(problem, lambda m: m.name in able and m.name not in progress.ended))

        def begin(method: Method) -> Search:
            transcript = Transcript() if proof and methods[method] is not Role.SHADOWS else None
            search: Search = method.load().search(problem, transcript, *[confirm] * method.guesses)
            return search

        with Crew(budget.jobs, remote) as crew:
            winner = None
            with suppress(OutOfTime):
                winner = _race(begin, methods, progress, bool(proof), crew, budget, checkpoint)
        if isinstance(winner, Search) and proof and winner.proof:
            return proved(winner, progress.archive.records(winner.proof.name), proof, budget)
        if isinstance(winner, Sat | Unsat):
            return winner
        stopped = bool(methods) or any(isinstance(v, TimedOut) for v in progress.ended.values())
        if checkpoint and stopped:
            checkpoint.save(progress, last=True)
    standings = {name: search.standing() for name, search in progress.searches.items()}
    best = _best(progress.ended | standings, stopped)
    if not isinstance(best, Unsat):
        return best
    return Unsat(best.unproved or NO_TIME_TO_PROVE) if proof else Unsat()


def _race(
    begin: Callable[[Method], Search],
    methods: dict[Method, Role],
    progress: Progress,
    proving: bool,
    crew: Crew,
    budget: Budget,
    checkpoint: Checkpoint | None,
) -> Sat | Unsat | Search | None:
    """Return the verdict, or the search that can prove it. A method that gives up is removed."""
    searches, ended = progress.searches, progress.ended
    spent: dict[Method, float] = defaultdict(float)
    patience = min(_SHADOW_SECONDS, budget.left / 4)
    for method, turn in turns(methods, budget):
        started = time.monotonic()
        unsat = any(isinstance(verdict, Unsat) for verdict in ended.values())
        search = searches[method.name] = crew.share(searches.get(method.name) or begin(method))
        try:
            portable, verdict = search.portable, search.advance(budget, turn)
            if not verdict and search.portable and not portable:
                # Workers need not wait for the end of its turn.
                progress.archive.add(search.proof.take() if search.proof else ())
                search = searches[method.name] = crew.share(search)
                verdict = search.advance(budget, turn)
        finally:
            progress.archive.add(search.proof.take() if search.proof else ())
        if isinstance(verdict, Sat) and unsat:
            raise SoundnessError("two methods disagree")
        if isinstance(verdict, Sat) or (isinstance(verdict, Unsat) and not proving):
            return verdict
        if verdict == Unsat() and search.proof:
            return search
        spent[method] += time.monotonic() - started
        if proving and method.margin and not isinstance(verdict, Unsat):
            shadow = method._replace(name=method.name + _UNPROVING, margin=False)
            if shadow.name not in ended and (verdict or spent[method] > patience):
                methods[shadow] = Role.SHADOWS
            hopeless = spent[method] > _SHADOW_FACTOR * (spent[shadow] + 1)
            if hopeless and isinstance(ended.get(shadow.name), Unsat):
                verdict = Unknown()
        if verdict:
            ended[method.name] = Unsat(_TOO_CLOSE) if verdict == Unsat() else verdict
            del searches[method.name], methods[method]
        if checkpoint:
            checkpoint.save(progress, last=False)
    return None


def _best(verdicts: dict[str, Undecided | Unsat], stopped: bool) -> Verdict:
    """Return the most that can be said when no method has settled the question, proof and all."""
    names = (method.name + ending for ending in ("", _UNPROVING) for method in METHODS)
    ordered = [verdicts[name] for name in names if name in verdicts]
    undecided = [verdict for verdict in ordered if not isinstance(verdict, Unsat)]
    if unsat := [verdict for verdict in ordered if isinstance(verdict, Unsat)]:
        return unsat[0]
    reason = next((verdict.reason for verdict in undecided if verdict.reason), "")
    safe = max((verdict.safe_steps for verdict in undecided), default=0)
    return TimedOut(reason, safe) if stopped else Unknown(reason, safe)
