"""Writes VNN-LIB with exact decimals, in the competition's subset wherever the query fits it."""

import itertools
from collections.abc import Sequence

from gmpy2 import lcm

from narrownet.formats.files import PathLike, write_file
from narrownet.formats.vnnlib import Declaration, DeclaredQuery
from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import Rational, as_decimal
from narrownet.model.query import And, Constraint, Formula, Or, Query


def write_vnnlib(
    query: Query, path: PathLike, version: str | None = None, comment: str = ""
) -> None:
    """Write a query; see `vnnlib_text`."""
    write_file(path, vnnlib_text(query, version, comment))


def vnnlib_text(query: Query, version: str | None = None, comment: str = "") -> str:
    """Return a query as text: in version "1.0", unless it was read from "2.0" or that is asked."""
    lines = [f"; {line}".rstrip() for line in comment.splitlines()]
    match version or ("2.0" if isinstance(query, DeclaredQuery) else "1.0"):
        case "1.0":
            names = [f"X_{i}" for i in range(query.inputs)]
            names += [f"Y_{j}" for j in range(query.outputs)]
            lines += [f"(declare-const {name} Real)" for name in names]
        case "2.0":
            head, names = _declarations(query)
            lines += head
        case _:
            raise InputError(f"{quoted(version)} is neither 1.0 nor 2.0", "version")
    lines += ["", *(f"(assert {_formula(part, names)})" for part in _conjuncts(query.formula))]
    return "\n".join(lines) + "\n"


def _declarations(query: Query) -> tuple[list[str], list[str]]:
    if not isinstance(query, DeclaredQuery):
        x, y = (
            Declaration("X", "real", (1, query.inputs)),
            Declaration("Y", "real", (1, query.outputs)),
        )
        query = DeclaredQuery(query.inputs, query.outputs, query.formula, "N", (x,), (y,))
    lines, names = ["(vnnlib-version <2.0>)", f"(declare-network {query.network_name}"], []
    for role, tensors in (("input", query.input_tensors), ("output", query.output_tensors)):
        for tensor in tensors:
            lines.append(
                f"    (declare-{role} {tensor.name} {tensor.element_type} {[*tensor.shape]})"
            )
            for index in itertools.product(*map(range, tensor.shape)):
                names.append(
                    f"{tensor.name}[{','.join(map(str, index))}]" if index else tensor.name
                )
    return [*lines, ")"], names


def _conjuncts(formula: Formula) -> list[Formula]:
    if isinstance(formula, And):
        return [conjunct for part in formula.parts for conjunct in _conjuncts(part)]
    return [formula]


def _formula(formula: Formula, names: Sequence[str]) -> str:
    if isinstance(formula, Constraint):
        return _comparison(formula, names)
    if isinstance(formula, Or):
        options = [_formula(And((part,)), names) for part in formula.parts]
        return "(or\n    " + "\n    ".join(options) + ")" if options else "(<= 1.0 0.0)"
    parts = [_formula(part, names) for part in _conjuncts(formula)]
    return f"(and {' '.join(parts or ['(<= 0.0 1.0)'])})"


def _comparison(constraint: Constraint, names: Sequence[str]) -> str:
    form, sign = constraint.form, "<"
    if form.terms:
        sign = "<" if form.terms[0][1] > 0 else ">"
        form /= form.terms[0][1]
    numbers = [form.constant, *(weight for _, weight in form.terms)]
    if any(as_decimal(number) is None for number in numbers):
        form *= Rational(lcm(*(number.denominator for number in numbers)))
    terms = [names[i] if a == 1 else f"(* {as_decimal(a)} {names[i]})" for i, a in form.terms]
    left = f"(+ {' '.join(terms)})" if len(terms) > 1 else (*terms, "0.0")[0]
    right = as_decimal(-form.constant)
    if [a for _, a in form.terms] == [1, -1] and not form.constant:
        left, right = (names[i] for i, _ in form.terms)
    return f"({sign}{'' if constraint.strict else '='} {left} {right})"
