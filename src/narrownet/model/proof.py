"""What the engines and the checker agree on about proofs. docs/proofs.md specifies the format."""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from narrownet.model.affine import Affine
from narrownet.model.numbers import Box, Rational, as_text
from narrownet.model.problem import Problem
from narrownet.model.query import Constraint

# One line of a proof file: a JSON array that starts with the name of a rule.
Record: TypeAlias = list[Any]
Sink: TypeAlias = Callable[[Record], None]
Records: TypeAlias = Iterator[Record]

FORMAT, VERSION = "narrownet-proof", 1


class ProofError(Exception):
    """The proof does not establish its claim; the message says why."""


def header(problem: Problem) -> Record:
    """Return a proof's first record: what it is about, and the steps that it covers."""
    layers = [
        [
            layer.activation.name,
            as_text(layer.activation.parameter),
            layer.inputs,
            layer.carry,
            list(map(_written_form, layer.rows)),
        ]
        for layer in problem.network.layers
    ]
    cases = [
        [list(map(written, polytope)) for polytope in (case.init, *case.targets)]
        for case in problem.cases
    ]
    first, last = problem.horizon.first, problem.horizon.last
    about = {
        "network": _digest(layers),
        "query": _digest([cases, written_box(problem.disturbances)]),
        "first": str(first),
        "last": None if last is None else str(last),
    }
    return [FORMAT, VERSION, about]


def written(constraint: Constraint) -> Record:
    """Return a constraint as proofs write it: ["<=" or "<", constant, terms]."""
    return ["<" if constraint.strict else "<=", *_written_form(constraint.form)]


def written_box(box: Box) -> Record:
    """Return a box as proofs write it: [[low, high], ...]."""
    return [[as_text(low), as_text(high)] for low, high in box]


def written_terms(terms: tuple[tuple[int, Rational], ...]) -> Record:
    """Return numbered weights as proofs write them: [[number, weight], ...]."""
    return [[index, as_text(weight)] for index, weight in terms]


def _written_form(form: Affine) -> Record:
    return [as_text(form.constant), written_terms(form.terms)]


def _digest(content: Record) -> str:
    return hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()
