"""Exact linear algebra, by python-flint's rational matrices. The library loads on first use."""

from collections.abc import Iterable, Sequence
from typing import Any

from narrownet.model.affine import Affine
from narrownet.model.numbers import ZERO, Rational


def exact_matrix(rows: Iterable[Iterable[Rational | float]]) -> Any:
    """Return rows of rationals, or of finite floats, as an `fmpq_mat`."""
    from flint import fmpq, fmpq_mat

    return fmpq_mat([[fmpq(*map(int, x.as_integer_ratio())) for x in row] for row in rows])


def rational_rows(matrix: Any) -> list[list[Rational]]:
    """Return the rows of a matrix of python-flint's."""
    return [[Rational(int(x.numerator), int(x.denominator)) for x in row] for row in matrix.table()]


def exact_inverse(square: Iterable[Iterable[Rational | float]]) -> list[list[Rational]] | None:
    """Return the inverse of a square matrix, or None if it has none."""
    matrix = exact_matrix(square)
    return None if matrix.det() == 0 else rational_rows(matrix.inv())


def coefficient(form: Affine, index: int) -> Rational:
    """Return the weight of x[index]."""
    return next((weight for i, weight in form.terms if i == index), ZERO)


def replaced(form: Affine, index: int, value: Affine) -> Affine:
    """Return the form with `value` in place of x[index]."""
    weight = coefficient(form, index)
    return form + (value - Affine.variable(index)) * weight if weight else form


def echelon(forms: Sequence[Affine]) -> dict[int, Affine]:
    """Return a basis of the forms' linear parts, in reduced echelon form, by ascending pivot.

    A pivot is the last variable of its form. It has the weight 1 there, and 0 in the others.
    """
    variables, rows = _weights(forms)
    basis = [Affine.of(zip(variables, row, strict=True)) for row in _reduced(rows)]
    return {form.terms[-1][0]: form for form in reversed(basis)}


def dependencies(forms: Sequence[Affine]) -> dict[int, Affine]:
    """Return f, by position, for each form that is f(*forms) by the earlier forms alone.

    No f reads a form that has one itself.
    """
    rows = _reduced(zip(*_weights(forms)[1], strict=True))
    pivots = [next(i for i, weight in enumerate(row) if weight) for row in rows]
    constants = [form.constant for form in forms]
    linear = {
        i: Affine.of((pivot, row[i]) for pivot, row in zip(pivots, rows, strict=True))
        for i in range(len(forms))
        if i not in pivots
    }
    return {i: f + (constants[i] - f(constants)) for i, f in linear.items()}


def in_terms_of(form: Affine, others: Sequence[Affine]) -> Affine | None:
    """Return f for which f(*others) is `form`, or None if there is none."""
    return dependencies([*others, form]).get(len(others))


def _weights(forms: Sequence[Affine]) -> tuple[list[int], list[list[Rational]]]:
    """Return the variables that occur, the last first, and each form's weights for them."""
    weights = [dict(form.terms) for form in forms]
    variables = sorted({i for row in weights for i in row}, reverse=True)
    return variables, [[row.get(i, ZERO) for i in variables] for row in weights]


def _reduced(rows: Iterable[Iterable[Rational]]) -> list[list[Rational]]:
    """Return the reduced row echelon form, without its rows of zeros."""
    matrix, rank = exact_matrix(rows).rref()
    return rational_rows(matrix)[:rank]
