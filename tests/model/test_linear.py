import random

import pytest
import z3
from problems import random_constraints, random_form

from narrownet.model.affine import Affine
from narrownet.model.linear import LinearProgram, refutation
from narrownet.model.query import Constraint


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_program_has_a_point_or_a_refutation(size):
    rng, kinds = random.Random(size), set()
    for _ in range(200):
        constraints = list(random_constraints(rng, size, rng.randrange(3 * size + 1)))
        # The other side of a face, with or without the face itself.
        constraints += [Constraint(-c.form, rng.random() < 0.3) for c in constraints[:1]]
        program, weights = (
            LinearProgram(constraints, size),
            refutation(dict(enumerate(constraints))),
        )
        assert program.feasible() == (weights is None)
        if weights is None:
            assert all(constraint.holds(program.point) for constraint in constraints)
            kinds.add("point")
            continue
        total = sum((constraints[i].form * weight for i, weight in weights), Affine())
        assert not total.terms and all(weight > 0 for _, weight in weights)
        assert not Constraint(total, any(constraints[i].strict for i, _ in weights)).holds(())
        kinds.add("gap" if total.constant else "face")
    assert kinds == {"point", "gap", "face"}


def test_z3_finds_nothing_above_a_maximiser():
    rng, xs, bounded = random.Random(0), z3.Reals("a b c"), set()

    def term(form):
        return z3.RealVal(str(form.constant)) + sum(
            z3.RealVal(str(w)) * xs[i] for i, w in form.terms
        )

    for _ in range(100):
        constraints = [Constraint(random_form(rng, 3)) for _ in range(rng.randrange(9))]
        program, objective = LinearProgram(constraints, 3), random_form(rng, 3)
        if not program.feasible():
            continue
        best, solver = program.maximiser(objective), z3.Solver()
        assert best is None or all(constraint.holds(best) for constraint in constraints)
        solver.add(*(term(constraint.form) <= 0 for constraint in constraints))
        solver.add(term(objective - (objective(best) if best else 10**9)) > 0)
        assert solver.check() == (z3.unsat if best else z3.sat)
        bounded.add(best is not None)
    assert bounded == {False, True}
