"""Checks a whole proof: its header, then one section for each case of the problem."""

from functools import partial
from itertools import chain
from typing import Any

from narrownet.checker.pieces import PiecesChecker
from narrownet.checker.relaxation import check_boxes
from narrownet.checker.terms import constraint, require
from narrownet.model.numbers import count
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import FORMAT, VERSION, ProofError, Records, header

# What taking apart a record of the wrong shape can raise. Each can only mean rejection.
_MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError)


def claimed_horizon(head: Any) -> Horizon:
    """Return the steps that a proof with this first record claims to cover."""
    try:
        name, version, about = head
        require(name == FORMAT, "this is not a narrownet proof")
        require(version == VERSION, f"only version {VERSION} is known here; upgrade narrownet")
        last = about["last"]
        return Horizon(count(about["first"]), None if last is None else count(last))
    except _MALFORMED as error:
        raise ProofError("this is not a narrownet proof") from error


def check_proof(problem: Problem, head: Any, records: Records) -> None:
    """Return if the records show that no case reaches a target; else raise `ProofError`."""
    require(problem.network.piecewise_linear, "only piecewise-linear networks have proofs")
    require(claimed_horizon(head) == problem.horizon, "the proof is for another horizon")
    expected = header(problem)[2]
    for part in ("network", "query"):
        require(head[2].get(part) == expected[part], f"the proof is for another {part}")
    try:
        for case in problem.cases:
            _check_section(problem, case, records)
    except StopIteration:
        raise ProofError("the proof is cut short") from None
    except _MALFORMED as error:
        raise ProofError("a record is malformed") from error
    for _ in records:
        raise ProofError("records follow the end of the proof")


def _check_section(problem: Problem, whole: Case, records: Records) -> None:
    cases, nested = [whole], partial(_check_section, problem, records=records)
    while cases:
        case = cases.pop()
        match next(records):
            case ["pieces"]:
                PiecesChecker(problem, case, records).check()
            case ["boxes", *_] as first:
                check_boxes(problem, case, chain([first], records), nested)
            case ["cut", written]:
                cut = constraint(written, problem.states)
                cases += [Case((*case.init, c), case.targets) for c in (cut.negated(), cut)]
            case _:
                raise ProofError("a section should start here")
