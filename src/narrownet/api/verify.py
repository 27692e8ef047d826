"""Deciding whether a set of starts can reach a target."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from narrownet.api import results
from narrownet.api.deadline import GRACE_SECONDS, WHILE_READING, Overdue, enforced
from narrownet.api.declared import Networks, named_sources
from narrownet.api.files import NetworkSource, load_network
from narrownet.api.question import (
    Question,
    Subject,
    asked_horizon,
    load_declared,
    load_subject,
    pose,
)
from narrownet.api.report import notebook_html, reported
from narrownet.api.system import true_flow, with_function
from narrownet.api.workers import cluster, cores, processes
from narrownet.checker.proof import confirm
from narrownet.formats.files import PathLike, refuse_overwriting
from narrownet.formats.proof_file import write_proof
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError, SoundnessError, warn
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.numbers import Number, Point, rational
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof import Sink
from narrownet.model.query import Query, contradictory
from narrownet.model.verdict import Sat, TimedOut, Unsat, Verdict
from narrownet.verifier import portfolio
from narrownet.verifier.shape import Shape
from narrownet.verifier.workers import Remote

MANY_INPUTS = 32
_SECONDS_TO_ASK_AGAIN = 2.0
# About what it costs to start them.
SECONDS_BEFORE_PROCESSES = 0.5
_GRACE_TO_SAVE_SECONDS = 10.0


class Verification(results.Verification):
    __doc__ = results.Verification.__doc__

    def _repr_html_(self) -> str:
        return notebook_html(self)


@reported
def verify(
    query: Subject,
    network: Networks | None = None,
    *,
    steps: int | str | None = None,
    within: int | str | None = None,
    forever: bool = False,
    timeout: float | None = None,
    delta: Number | None = None,
    source: NetworkSource | None = None,
    proof: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    checkpoint: PathLike | None = None,
    as_real: bool = False,
    report: PathLike | None = None,
    plane: Sequence[str] = (),
    monitor: Monitor | None = None,
) -> Verification:
    """Decide a VNN-LIB query about `network`, or the property of a system.

    A query that declares several networks takes a mapping from their names.
    The horizon is exactly `steps` steps, any step `within` a bound, or `forever`; by default one
    step, or a system's own. After `unsat`, a proof is written to `proof` if that is given. With
    `delta` the question is the δ-robust one, and `source` is the block that `smooth` was given.
    The open work is kept in the file `checkpoint`, from which the same call resumes.
    """
    budget = Budget.of(timeout, cores() if jobs is None else jobs, monitor)
    for output in (proof, checkpoint):
        refuse_overwriting(output, query, source, *(given for _, given in named_sources(network)))
    if (
        proof is not None
        and checkpoint is not None
        and Path(proof).resolve() == Path(checkpoint).resolve()
    ):
        raise InputError("the proof goes to this file too; name another", "checkpoint")
    if delta is None and source is not None:
        raise InputError("it serves the δ-robust question only; give delta too", "source")
    for name, given in (("scheduler", scheduler), ("checkpoint", checkpoint)):
        if delta is not None and given is not None:
            raise InputError("δ-robust questions take none; leave this out", name)
    horizon = None
    try:
        with enforced(budget):
            subject = load_subject(query, as_real)
            horizon = asked_horizon(subject, steps, within, forever) or Horizon.of()
            declared, flow = load_declared(subject, network), None
            if definition := true_flow(subject):
                from narrownet.api.flow import FlowQuestion

                flow = FlowQuestion.of(definition, horizon)
            else:
                question = pose(subject, declared, horizon)
                _warn_of_oddities(question)
    except Overdue:
        return Verification("timed-out", 0.0, str(horizon or "unread"), reason=WHILE_READING)

    started = time.perf_counter()
    verdict: Verdict = TimedOut()
    # An interrupted search cannot be saved, so one that is to be gets longer to end by itself.
    grace = GRACE_SECONDS if checkpoint is None else _GRACE_TO_SAVE_SECONDS
    remote = _remote(jobs, scheduler)
    with suppress(Overdue), enforced(budget, grace):
        if delta is None:
            problem = flow.problem if flow else question.problem
            named = _by_certificate(subject, problem, horizon, budget, proof)
            verdict = named or _decide(problem, budget, remote, proof, checkpoint)
        else:
            verdict = _decide_delta(None if flow else question, delta, source, proof, budget)
    if flow:
        found = flow.explained(verdict, budget)
        result = Verification(seconds=time.perf_counter() - started, **found)
    else:
        result = _explained(question, verdict, time.perf_counter() - started)
        if question.query and delta is None and result.witness and result.reached:
            _confirm(question.query, result.witness, result.reached)
        if delta is None:
            _warn_of_floats(question, result, budget)
    if proof is None or not isinstance(verdict, Unsat):
        return result
    if verdict.unproved:
        warn(f"no proof was written: {verdict.unproved}")
        return result
    return replace(result, proof=os.fspath(proof))


def _by_certificate(
    subject: object,
    problem: Problem | FlowProblem,
    horizon: Horizon,
    budget: Budget,
    proof: PathLike | None,
) -> Verdict | None:
    if horizon.last is not None or not (system := true_flow(subject) or with_function(subject)):
        return None
    from narrownet.api.forever import by_certificate

    return by_certificate(system, problem, horizon, budget, proof)


def _remote(jobs: int | None, scheduler: str | None) -> Remote | None:
    """Compiled searches have threads anyway; the rest get processes only when asked for."""
    if scheduler is not None:
        return Remote(partial(cluster, scheduler))
    return Remote(partial(processes, jobs), SECONDS_BEFORE_PROCESSES) if jobs and jobs > 1 else None


def _decide(
    problem: Problem | FlowProblem,
    budget: Budget,
    remote: Remote | None,
    proof: PathLike | None,
    checkpoint: PathLike | None,
) -> Verdict:
    saved = None
    if checkpoint is not None:
        from narrownet.api.checkpoint import CheckpointFile

        saved = CheckpointFile(checkpoint, proving=proof is not None)

    def decide(sink: Sink | None) -> Verdict:
        return portfolio.decide(problem, budget, sink, remote, saved, confirm)

    verdict = decide(None) if proof is None else write_proof(problem, proof, decide)
    if saved and (isinstance(verdict, Sat) or verdict == Unsat()):
        saved.discard()
    return verdict


def _confirm(query: Query, witness: Point, reached: Point) -> None:
    if not query.holds(witness, reached):
        raise SoundnessError("the witness does not satisfy the formula as it was written")


def _warn_of_oddities(question: Question) -> None:
    cases = question.problem.cases
    if question.query and all(
        contradictory(case.init) or all(map(contradictory, case.targets)) for case in cases
    ):
        warn("the query's bounds contradict each other, so it is unsat whatever the network")
    elif (free := Shape(question.problem).free) > MANY_INPUTS:
        warn(f"{free} inputs are free, and narrownet is built for about 16; set a time limit")


def _warn_of_floats(question: Question, result: Verification, budget: Budget) -> None:
    """A quick answer to `Query.boxes` is sought again, with each float as the decimal it shows."""
    query = question.query
    if query is None or query._as_printed is None or result.verdict not in ("sat", "unsat"):
        return
    meant = Query(query.inputs, query.outputs, query._as_printed)
    if result.seconds > _SECONDS_TO_ASK_AGAIN or (
        result.witness and result.reached and meant.holds(result.witness, result.reached)
    ):
        return
    problem = pose(meant, question.network, question.horizon).problem
    again = budget.slice(2 * _SECONDS_TO_ASK_AGAIN)
    other = portfolio.decide(problem, again, confirm=confirm).status
    if other in ("sat", "unsat") and other != result.verdict:
        warn(
            f"the verdict is {result.verdict} only because a float such as 0.1 is a binary "
            f'fraction; with the bounds as text, such as "0.1", it is {other}'
        )


def _decide_delta(
    question: Question | None,
    delta: Number,
    source: NetworkSource | None,
    proof: PathLike | None,
    budget: Budget,
) -> Verdict:
    from narrownet.api.delta import decide_delta

    if question is None or question.query is None or question.network is None:
        raise InputError("it applies to a query about a network, not to a system", "delta")
    if question.wiring or question.query.terms:
        raise InputError("it applies to a linear query about one network's ends", "delta")
    if proof is not None:
        raise InputError("δ-robust verdicts have no proofs; leave out one of the two", "proof")
    block = None if source is None else load_network(source)
    distance = rational(delta, "delta")
    return decide_delta(question.query, question.network, question.horizon, distance, block, budget)


def _explained(question: Question, verdict: Verdict, seconds: float) -> Verification:
    """Put a verdict in the user's own steps and coordinates."""
    trace = None
    if question.system:
        verdict, trace = question.system.explain(verdict)
    elif question.query and isinstance(verdict, Sat):
        start = question.declared_start(verdict.witness, verdict.reached)
        verdict = replace(verdict, witness=start, reached=verdict.reached[: question.query.outputs])
    system = question.system.description if question.system else None
    result = Verification(
        verdict.status, seconds, str(question.horizon), system=system, _question=question
    )
    if isinstance(verdict, Unsat):
        return replace(result, reason=verdict.unproved)
    if not isinstance(verdict, Sat):
        return replace(result, safe_steps=verdict.safe_steps, reason=verdict.reason)
    if trace:
        result = replace(result, trace=trace.states, trace_error=trace.error, inputs=trace.inputs)
    return replace(
        result, witness=verdict.witness, step=verdict.step, reached=verdict.reached or None
    )
