"""Writes VNN-LIB with exact decimals, in the competition's subset wherever the query fits it."""

from collections.abc import Sequence

from gmpy2 import lcm

from narrownet.formats.files import PathLike, write_file
from narrownet.formats.vnnlib import (
    DeclaredQuery,
    NamedQuery,
    constant_names,
    elements,
    flat_network,
)
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import Rational, as_decimal
from narrownet.model.query import And, Constraint, Formula, Or, Query, conjuncts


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
            names = constant_names(query)
            lines += [f"(declare-const {name} Real)" for name in names]
        case "2.0":
            head, names = _declarations(query)
            lines += head
        case _:
            raise InputError(f"{quoted(version)} is neither 1.0 nor 2.0", "version")
    for term in query.terms:
        factors = [_sum(form, names) for form in term.arguments]
        names.append(f"(* {factors[0]} {factors[-1]})")
    lines += ["", *(f"(assert {_formula(part, names)})" for part in conjuncts(query.formula))]
    return "\n".join(lines) + "\n"


def _declarations(query: Query) -> tuple[list[str], list[str]]:
    if isinstance(query, NamedQuery) and [tensor.name for tensor in query.tensors] != ["X", "Y"]:
        raise InputError("only the model says which tensors are inputs; keep 1.0", "version")
    if not isinstance(query, DeclaredQuery):
        network = flat_network(query.inputs, query.outputs)
        query = DeclaredQuery(query.inputs, query.outputs, query.formula, (network,))
    lines = ["(vnnlib-version <2.0>)"]
    for network in query.networks:
        lines.append(f"(declare-network {network.name}")
        lines += [f"    ({network.relation} {network.original})"] * bool(network.relation)
        roles = {"input": network.inputs, "hidden": network.hidden, "output": network.outputs}
        for role, tensors in roles.items():
            for t in tensors:
                node = f' "{t.node}"' if t.node else ""
                lines.append(f"    (declare-{role} {t.name} {t.element_type} {[*t.shape]}{node})")
        lines.append(")")
    return lines, [
        f"{tensor.name}[{','.join(index)}]" if index else tensor.name
        for tensor in (*query.input_tensors, *query.output_tensors)
        for index in elements(tensor)
    ]


def _sum(form: Affine, names: Sequence[str]) -> str:
    def number(value: Rational) -> str:
        return as_decimal(value) or f"(/ {value.numerator}.0 {value.denominator}.0)"

    terms = [names[i] if a == 1 else f"(* {number(a)} {names[i]})" for i, a in form.terms]
    terms += [number(form.constant)] if form.constant or not terms else []
    return f"(+ {' '.join(terms)})" if len(terms) > 1 else terms[0]


def _formula(formula: Formula, names: Sequence[str]) -> str:
    if isinstance(formula, Constraint):
        return _comparison(formula, names)
    if isinstance(formula, Or):
        options = [_formula(And((part,)), names) for part in formula.parts]
        return "(or\n    " + "\n    ".join(options) + ")" if options else "(<= 1.0 0.0)"
    parts = [_formula(part, names) for part in conjuncts(formula)]
    return f"(and {' '.join(parts or ['(<= 0.0 1.0)'])})"


def _comparison(constraint: Constraint, names: Sequence[str]) -> str:
    form, sign = constraint.form, "<"
    if form.terms:
        sign = "<" if form.terms[0][1] > 0 else ">"
        form /= form.terms[0][1]
    numbers = [form.constant, *(weight for _, weight in form.terms)]
    if any(as_decimal(number) is None for number in numbers):
        form *= Rational(lcm(*(number.denominator for number in numbers)))
    left, right = _sum(Affine(form.terms), names), as_decimal(-form.constant)
    if [a for _, a in form.terms] == [1, -1] and not form.constant:
        left, right = (names[i] for i, _ in form.terms)
    return f"({sign}{'' if constraint.strict else '='} {left} {right})"
