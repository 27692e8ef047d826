"""Checks a whole proof: its header, then one section for each case of the problem.

A section's first record names its rule. The rule's module has a function
`check(problem, case, first, records, section)`, which reads the rest of the section or raises
`ProofError`. It calls `section(problem, case)` where the next records are a nested section.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from narrownet.checker.terms import constraint, require
from narrownet.model.numbers import count
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import ProofError, Records
from narrownet.model.proof_header import FORMAT, VERSION, header

if TYPE_CHECKING:
    from narrownet.model.flow_problem import FlowProblem

# For each version, the module under `checker` of each rule.
RULES = {
    1: {"pieces": "pieces", "boxes": "relaxation"},
    2: {
        "apart": "starts",
        "balls": "balls",
        "barrier": "barrier",
        "boxes": "boxes",
        "cells": "cells",
        "clauses": "clauses",
        "empty": "starts",
        "grid": "grid",
        "noise": "noise",
        "pieces": "pieces",
        "regular": "regular",
        "start": "starts",
        "touching": "touching",
    },
}

# What taking apart a record of the wrong shape can raise. Each can only mean rejection.
_MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError)


def claimed_horizon(head: Any) -> Horizon:
    """Return the steps that a proof with this first record claims to cover."""
    try:
        name, version, about = head
        require(name == FORMAT, "this is not a narrownet proof")
        require(version in RULES, f"only versions up to {VERSION} are known; upgrade narrownet")
        last = about["last"]
        return Horizon(count(about["first"]), None if last is None else count(last))
    except _MALFORMED as error:
        raise ProofError("this is not a narrownet proof") from error


def check_proof(problem: Problem, head: Any, records: Records) -> None:
    """Return if the records show that no case reaches a target; else raise `ProofError`."""
    with checking(problem, head, records):
        for case in problem.cases:
            check_section(problem, case, records, head[1])


@contextmanager
def checking(problem: Problem | FlowProblem, head: Any, records: Records) -> Iterator[None]:
    """Check the header, and then that the block reads all records. Any fault is a `ProofError`."""
    require(claimed_horizon(head) == problem.horizon, "the proof is for another horizon")
    expected = header(problem, head[1])[2]
    for part in ("network", "query"):
        require(head[2].get(part) == expected[part], f"the proof is for another {part}")
    with _reading(records):
        yield


def confirm(problem: Problem, case: Case, records: Records) -> None:
    """Check a section that comes straight from a search. Any fault is a `ProofError`."""
    with _reading(records):
        check_section(problem, case, records)


@contextmanager
def _reading(records: Records) -> Iterator[None]:
    try:
        yield
    except StopIteration:
        raise ProofError("the proof is cut short") from None
    except _MALFORMED as error:
        raise ProofError("a record is malformed") from error
    for _ in records:
        raise ProofError("records follow the end of the proof")


def check_section(problem: Problem, whole: Case, records: Records, version: int = VERSION) -> None:
    """Read one section, which shows that no start of a case reaches one of its targets."""
    cases, nested = [whole], partial(check_section, records=records, version=version)
    while cases:
        case = cases.pop()
        match first := next(records):
            case ["cut", written]:
                cut = constraint(written, problem.states)
                cases += [Case((*case.init, c), case.targets) for c in (cut.negated(), cut)]
            case [str(name), *_] if name in RULES[version]:
                rule = importlib.import_module(f"narrownet.checker.{RULES[version][name]}")
                rule.check(problem, case, first, records, nested)
            case _:
                raise ProofError("a section should start here")
