"""Sparse affine forms with exact coefficients."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from narrownet.model.numbers import ONE, ZERO, Rational


@dataclass(frozen=True, slots=True)
class Affine:
    """The sum of `constant` and of coefficient · x[index] over `terms`.

    Terms are sorted by index and none is zero, so equal forms compare equal.
    """

    terms: tuple[tuple[int, Rational], ...] = ()
    constant: Rational = ZERO

    @staticmethod
    def variable(index: int) -> Affine:
        """Return the form x[index]."""
        return Affine(((index, ONE),))

    @staticmethod
    def of(terms: Iterable[tuple[int, Rational]], constant: Rational = ZERO) -> Affine:
        """Return the sum of terms in any order; repeated variables add up."""
        sums: dict[int, Rational] = {}
        for index, coefficient in terms:
            sums[index] = sums[index] + coefficient if index in sums else coefficient
        return Affine(tuple(sorted(term for term in sums.items() if term[1])), constant)

    def __call__(self, point: Sequence[Rational]) -> Rational:
        total = self.constant
        for index, coefficient in self.terms:
            total += coefficient * point[index]
        return total

    def substitute(self, forms: Sequence[Affine] | Mapping[int, Affine]) -> Affine:
        """Return this form with forms[i] in place of x[i]."""
        constant, terms = self.constant, []
        for i, a in self.terms:
            form = forms[i]
            if form.constant:
                constant += a * form.constant
            for j, b in form.terms:
                terms.append((j, a * b))
        return Affine.of(terms, constant) if len(terms) > 1 else Affine(tuple(terms), constant)

    def dense(self, size: int) -> list[Rational]:
        """Return the coefficients of x[0], ..., x[size - 1]."""
        row = [ZERO] * size
        for index, coefficient in self.terms:
            row[index] = coefficient
        return row

    def __add__(self, other: Affine | Rational | int) -> Affine:
        if isinstance(other, Affine):
            return Affine.of(self.terms + other.terms, self.constant + other.constant)
        return Affine(self.terms, self.constant + other)

    def __radd__(self, other: Rational | int) -> Affine:
        return self + other

    def __sub__(self, other: Affine | Rational | int) -> Affine:
        return self + -other

    def __rsub__(self, other: Rational | int) -> Affine:
        return -self + other

    def __mul__(self, factor: Rational | int) -> Affine:
        if not factor:
            return Affine()
        return Affine(tuple([(i, a * factor) for i, a in self.terms]), self.constant * factor)

    def __rmul__(self, factor: Rational | int) -> Affine:
        return self * factor

    def __truediv__(self, divisor: Rational | int) -> Affine:
        return self * (ONE / divisor)

    def __neg__(self) -> Affine:
        return Affine(tuple([(i, -a) for i, a in self.terms]), -self.constant)
