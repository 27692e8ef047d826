"""Checking a proof of `unsat`, or of a certificate."""

from dataclasses import dataclass
from typing import Any

from narrownet.api.declared import Networks, named_sources, wiring_of
from narrownet.api.question import (
    Question,
    Subject,
    asked_horizon,
    load_declared,
    load_subject,
    pose,
)
from narrownet.api.system import System, has_goal, is_system, true_flow, with_certificate
from narrownet.checker.proof import check_proof, checking, claimed_horizon
from narrownet.formats.files import PathLike, refuse_overwriting
from narrownet.formats.proof_file import reading_proof
from narrownet.model.errors import InputError
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.network import Network
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof import ProofError, Records
from narrownet.model.proof_header import header
from narrownet.model.query import Query, expands
from narrownet.model.system.definition import Definition
from narrownet.passes.disjunctions import fold_disjunctions


@dataclass(frozen=True)
class Check:
    """Whether a proof is `valid`: then `claim` is what it proves, else `reason` says why not."""

    valid: bool
    claim: str = ""
    reason: str = ""

    def __bool__(self) -> bool:
        return self.valid


def check(
    proof: PathLike,
    query: Subject,
    network: Networks | None = None,
    *,
    steps: int | str | None = None,
    within: int | str | None = None,
    forever: bool = False,
    as_real: bool = False,
    certificate: bool = False,
    statement: PathLike | None = None,
) -> Check:
    """Check that `proof` shows a query about `network`, or a system's property, to be `unsat`.

    A proof that covers less than the horizon given, or than a system's own, is rejected.
    A proof that `certify` wrote is about the system's certificate. If it leaves the system's
    property open, it is rejected unless the `certificate` alone is asked for.
    The problem that any other proof is about is written to `statement`, for other checkers.
    """
    refuse_overwriting(statement, proof, query, *(given for _, given in named_sources(network)))
    with reading_proof(proof) as records:
        try:
            head = next(records, None)
            if _is_of_certificate(head):
                if statement is not None:
                    raise InputError("a certificate's proof has none; leave this out", "statement")
                options = steps, within, forever
                return _check_certificate(query, network, options, certificate, head, records)
            if certificate:
                raise ProofError("the proof is not of a certificate")
            subject = load_subject(query, as_real)
            block = load_declared(subject, network)
            asked = asked_horizon(subject, steps, within, forever)
            goal = isinstance(subject, System) and has_goal(subject)
            if system := true_flow(subject):
                return _check_flow(system, asked, statement, head, records)
            horizon = _users_horizon(subject, block, claimed_horizon(head))
            _require_covered(horizon, asked, goal)
            question = pose(subject, block, horizon)
            if _expanded_by_an_earlier_release(question, head):
                question = pose(subject, block, horizon, expanded=True)
            _state(question.problem, statement)
            check_proof(question.problem, head, records)
        except ProofError as error:
            place = f"line {records.line}: " if records.line > 1 else ""
            return Check(False, reason=f"{place}{error}")
    if question.system:
        return Check(True, f"unsat {horizon}: {_claim(goal)} {question.system.description}")
    return Check(True, f"unsat {horizon}: no start meets the target")


def _check_flow(
    system: Definition,
    asked: Horizon | None,
    statement: PathLike | None,
    head: Any,
    records: Records,
) -> Check:
    from narrownet.api.posed_flow import PosedFlow
    from narrownet.checker import flow

    horizon, goal = claimed_horizon(head), system.reach is not None
    _require_covered(horizon, asked, goal)
    question = PosedFlow.of(system, horizon)
    _state(question.problem, statement)
    with checking(question.problem, head, records):
        flow.check(question.problem, records)
    return Check(True, f"unsat {question.horizon}: {_claim(goal)} {question.description}")


def _state(problem: Problem | FlowProblem, path: PathLike | None) -> None:
    if path is not None:
        from narrownet.formats.statement import write_statement

        write_statement(problem, path)


def _require_covered(horizon: Horizon, asked: Horizon | None, goal: bool) -> None:
    if horizon.last is not None and horizon.last < horizon.first:
        raise ProofError("the proof's horizon holds no step")
    if asked and not horizon.covers(asked):
        raise ProofError(f"the proof holds {horizon}, which is less than {asked}")
    # Reaching a goal within more steps says nothing about fewer.
    if goal and (horizon.last is None or horizon != (asked or horizon)):
        raise ProofError(f"the proof is about a goal {horizon}, and not {asked or 'by some step'}")


def _claim(goal: bool) -> str:
    return "the property holds for" if goal else "the unsafe set is not reached by"


def _is_of_certificate(head: Any) -> bool:
    match head:
        case [_, _, {"certificate": True}]:
            return True
    return False


def _check_certificate(
    query: Subject,
    network: Networks | None,
    options: tuple[Any, Any, bool],
    alone: bool,
    head: Any,
    records: Records,
) -> Check:
    from narrownet.api.certificate_proof import check_certificate

    if isinstance(query, Query) or not is_system(query):
        raise ProofError("the proof is about a system, and not a query")
    system = with_certificate(query)
    stated = bool(system._definition.unsafe or system._definition.reach)
    asked = options != (None, None, False) or (stated and not alone)
    load_declared(system, network)
    wanted = asked_horizon(system, *options)
    return Check(True, check_certificate(system._definition, asked, wanted, head, records))


def _expanded_by_an_earlier_release(question: Question, head: Any) -> bool:
    """Whether the proof may be about `or`s multiplied out that are now folded into the network."""
    query, problem = question.query, question.problem
    if query is None or question.wiring or query.terms or fold_disjunctions(query) is query:
        return False
    return expands(query.formula) and head[2].get("query") != header(problem, head[1])[2]["query"]


def _users_horizon(subject: Query | System, block: Network | None, claimed: Horizon) -> Horizon:
    """Return the steps that a claim is about: a system may be observed one step late."""
    if block and block.inputs != block.outputs and claimed != Horizon(1, 1):
        raise ProofError("the proof is for another network, one that can be iterated")
    if isinstance(subject, Query):
        if claimed != Horizon(1, 1) and (subject.terms or wiring_of(subject)):
            raise ProofError("the proof is for another query, one that can be iterated")
        return claimed
    system = pose(subject, block, Horizon(1, 1)).system
    delay = system.delay if system else 0
    if claimed.first < delay:
        raise ProofError("the proof's horizon holds no step")
    return Horizon(claimed.first - delay, None if claimed.last is None else claimed.last - delay)
