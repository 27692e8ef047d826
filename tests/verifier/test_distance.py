import random

import pytest
import z3

from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational
from narrownet.model.query import Constraint
from narrownet.verifier.distance import root_above, separate


def term(form, point):
    number = lambda value: z3.RealVal(str(value))  # noqa: E731
    return z3.Sum(number(form.constant), *(number(a) * point[i] for i, a in form.terms))


def holds(constraint, point):
    value = term(constraint.form, point)
    return value < 0 if constraint.strict else value <= 0


def possible(*facts):
    solver = z3.Solver()
    solver.add(*facts)
    return solver.check() == z3.sat


@pytest.mark.parametrize("seed", range(60))
def test_distances_and_cuts_against_z3(seed):
    """The cut follows from the target, and its nearest point lies in the target's closure."""
    choose = random.Random(seed)

    def small():
        return Rational(choose.randint(-2, 2))

    forms = [Affine.of([(i, small()) for i in range(4)], small()) for _ in range(seed % 7)]
    forms += [-form for form in forms[: seed % 2]]
    target = tuple(Constraint(form, choose.random() < 0.3) for form in forms)
    start, state = (small(),), (small(), small(), small())
    square, cut = separate(target, start, state)

    v = z3.Reals("x a b c")
    inside = [holds(constraint, v) for constraint in target]
    assert not possible(*inside, z3.Not(holds(cut, v)))
    assert possible(*inside, v[0] == int(start[0])) == (square is not None)
    if square is None:
        assert not possible(holds(cut, v), v[0] == int(start[0]))
        return
    normal, excess = cut.form.dense(4)[1:], cut.form((*start, *state))
    length = sum(a * a for a in normal) or 1
    assert square == excess**2 / length
    nearest = [y - a * excess / length for y, a in zip(state, normal, strict=True)]
    assert all(form((*start, *nearest)) <= 0 for form in forms)


@pytest.mark.parametrize("square", ["1", "2", "1/3", "4e-300", "123456789e99"])
def test_roots_are_rounded_up_a_little(square):
    value = Rational(square)
    assert value <= root_above(value) ** 2 <= value * Rational(10002, 10000)
