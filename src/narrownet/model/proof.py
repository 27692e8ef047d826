"""What the engines and the checker agree on about proofs. docs/proofs.md specifies the format."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from narrownet.model.affine import Affine
from narrownet.model.numbers import Box, Rational, as_text
from narrownet.model.query import Constraint

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from narrownet.model.problem import Case, Problem

# One line of a proof file: a JSON array that starts with the name of a rule.
Record: TypeAlias = list[Any]
Sink: TypeAlias = Callable[[Record], None]
Records: TypeAlias = Iterator[Record]
# Reads the section for a case of a problem, and raises `ProofError` unless it holds.
Confirm: TypeAlias = Callable[["Problem", "Case", Records], None]


class ProofError(Exception):
    """The proof does not establish its claim; the message says why."""


def written(constraint: Constraint) -> Record:
    """Return a constraint as proofs write it: ["<=" or "<", constant, terms]."""
    return ["<" if constraint.strict else "<=", *written_form(constraint.form)]


def written_form(form: Affine) -> Record:
    """Return an affine form as proofs write it: [constant, terms]."""
    return [as_text(form.constant), written_terms(form.terms)]


def written_box(box: Box) -> Record:
    """Return a box as proofs write it: [[low, high], ...]."""
    return [[as_text(low), as_text(high)] for low, high in box]


def written_terms(terms: tuple[tuple[int, Rational], ...]) -> Record:
    """Return numbered weights as proofs write them: [[number, weight], ...]."""
    return [[index, as_text(weight)] for index, weight in terms]


def packed(array: ArrayLike, kind: str = "f8") -> str:
    """Return an array as proofs write it: base64 of its entries, row by row and little-endian."""
    import numpy as np

    return base64.b64encode(np.ascontiguousarray(array, f"<{kind}").data).decode()
