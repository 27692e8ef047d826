"""Deciding whether a set of starts can reach a target."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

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
from narrownet.api.report import reported
from narrownet.api.workers import cluster, cores, processes
from narrownet.formats.files import PathLike, refuse_overwriting
from narrownet.formats.proof_file import write_proof
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError, SoundnessError, warn
from narrownet.model.numbers import ZERO, Number, Point, Rational, rational
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof import Sink
from narrownet.model.query import contradictory
from narrownet.model.verdict import Sat, Status, Unsat, Verdict
from narrownet.verifier import portfolio, spread
from narrownet.verifier.shape import Shape

MANY_INPUTS = 32
# About what it costs to start them.
SECONDS_BEFORE_PROCESSES = 0.5


@dataclass(frozen=True)
class Verification:
    """The answer to a query: `sat`, `unsat`, `unknown` or `timed-out`, after `seconds` of solving.

    After `sat`, the start `witness` is at `reached`, in the target, after `step` steps. For a
    system, `trace` has the state at every step, to within `trace_error`, and `inputs` what was
    chosen at each. Without a verdict, no step below `safe_steps` meets the target, and `reason` may
    say what to try. `horizon` names the steps that count, `system` the discrete system meant, and
    `proof` the file written.
    """

    verdict: Status
    seconds: float
    horizon: str
    witness: Point | None = None
    step: int | None = None
    reached: Point | None = None
    trace: tuple[Point, ...] = ()
    trace_error: Rational = ZERO
    inputs: tuple[Point, ...] = ()
    safe_steps: int = 0
    reason: str = ""
    system: str | None = None
    proof: str | None = None
    _question: Question | None = field(default=None, repr=False, compare=False)

    @property
    def decoded(self) -> Mapping[str, object]:
        """The witness as a tape or an assignment, if `reduce` made the network; else empty."""
        network = self._question.network if self._question else None
        if self.witness is None or network is None or not network.notes:
            return {}
        from narrownet.api.reduce import read_witness

        return read_witness(network, self.witness) or {}

    def _repr_html_(self) -> str:
        from narrownet.api.report import notebook_html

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
    as_real: bool = False,
    report: PathLike | None = None,
    monitor: Monitor | None = None,
) -> Verification:
    """Decide a VNN-LIB query about `network`, or the property of a system.

    A query that declares several networks takes a mapping from their names.
    The horizon is exactly `steps` steps, any step `within` a bound, or `forever`; by default one
    step, or a system's own. After `unsat`, a proof is written to `proof` if that is given. With
    `delta` the question is the δ-robust one, and `source` is the block that `smooth` was given.
    """
    budget = Budget.of(timeout, cores() if jobs is None else jobs, monitor)
    refuse_overwriting(proof, query, source, *(given for _, given in named_sources(network)))
    subject = load_subject(query, as_real)
    horizon = asked_horizon(subject, steps, within, forever) or Horizon.of()
    question = pose(subject, load_declared(subject, network), horizon)
    _warn_of_oddities(question)
    started = time.perf_counter()
    if delta is not None:
        if scheduler is not None:
            raise InputError("δ-robust questions run on one machine; leave this out", "scheduler")
        verdict = _decide_delta(question, delta, source, proof, budget)
    elif source is not None:
        raise InputError("it serves the δ-robust question only; give delta too", "source")
    else:
        decide = partial(_decide, question.problem, budget, jobs, scheduler)
        verdict = decide(None) if proof is None else write_proof(question.problem, proof, decide)
    if proof is not None and verdict.status == "unsat" and verdict.unproved:
        warn(f"no proof was written: {verdict.unproved}")
    result = _explained(question, verdict, time.perf_counter() - started)
    query_met = question.query.holds if question.query and delta is None else None
    if (
        query_met
        and result.witness
        and result.reached
        and not query_met(result.witness, result.reached)
    ):
        raise SoundnessError("the witness does not satisfy the formula as it was written")
    if proof is not None and verdict.status == "unsat" and not verdict.unproved:
        return replace(result, proof=os.fspath(proof))
    return result


def _decide(
    problem: Problem, budget: Budget, jobs: int | None, scheduler: str | None, proof: Sink | None
) -> Verdict:
    """Compiled kernels have threads of their own; the rest gets processes, when asked for."""
    if scheduler is not None:
        pool = cluster(scheduler)
    elif jobs and jobs > 1 and Shape(problem).program:
        quick = portfolio.decide(problem, budget.slice(SECONDS_BEFORE_PROCESSES))
        if quick.status == "unsat" and proof:
            return portfolio.decide(problem, budget, proof)
        if quick.status in ("sat", "unsat") or budget.spent:
            return quick
        pool = processes(jobs)
    else:
        return portfolio.decide(problem, budget, proof)
    with pool as workers:
        return spread.decide(problem, budget, workers, proof)


def _warn_of_oddities(question: Question) -> None:
    cases = question.problem.cases
    if question.query and all(
        contradictory(case.init) or all(map(contradictory, case.targets)) for case in cases
    ):
        warn("the query's bounds contradict each other, so it is unsat whatever the network")
    elif (free := Shape(question.problem).free) > MANY_INPUTS:
        warn(f"{free} inputs are free, and narrownet is built for about 16; set a time limit")


def _decide_delta(
    question: Question,
    delta: Number,
    source: NetworkSource | None,
    proof: PathLike | None,
    budget: Budget,
) -> Verdict:
    from narrownet.api.delta import decide_delta

    if question.query is None or question.network is None:
        raise InputError("it applies to a query about a network, not to a system", "delta")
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
