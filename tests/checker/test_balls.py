"""The rule for a single orbit in high precision, against mpmath."""

import random

import mpmath
import pytest
from flint import arb
from loop_proofs import is_sat, names, no_mutation_passes, posed, sample_checks, written
from operator_values import FUNCTIONS
from proof_mutations import accepted

from narrownet.checker import balls
from narrownet.model.activation import Activation
from narrownet.model.numbers import Rational
from narrownet.model.operators import OPERATORS
from narrownet.model.precision import working_precision
from narrownet.verifier.loops import single_orbit

P = 1.5


def truth(name, point):
    """Return an operator's value, or None outside its domain."""
    if name == "atan2" and not any(point):
        return None
    try:
        value = mpmath.mpmathify(FUNCTIONS[name](P, *map(mpmath.mpf, point)))
    except ZeroDivisionError:
        return None
    return value if isinstance(value, mpmath.mpf) and mpmath.isfinite(value) else None


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_holds_its_values_and_refuses_to_leave_its_domain(name):
    rng, operator = random.Random(0), OPERATORS[name]
    activation = Activation(name, Rational(P * (operator.parameter is not None)))
    for _ in range(60):
        centres = [rng.randint(-6, 6) / 2 for _ in range(operator.arity)]
        radius = rng.choice([0, 0, 0.25, 1])
        with working_precision(128), mpmath.workprec(400):
            points = [[x + rng.randint(-4, 4) * radius / 4 for x in centres] for _ in range(8)]
            values = [truth(name, point) for point in points]
            try:
                ball = balls._apply(activation, *(arb(x, radius) for x in centres))
            except balls._DoubtError:
                assert operator.undefined and (radius or values[0] is None)
                continue
            middle, spread = (
                mpmath.ldexp(*map(int, x.man_exp())) for x in (ball.mid(), ball.rad())
            )
            assert all(value is not None and abs(value - middle) <= spread for value in values)
            assert radius or spread < 1e-30


def chaos(start, unsafe, step):
    return posed(unsafe, step, step, state={"x": start}, next={"x": "3.9*x*(1 - x)"})


@pytest.mark.parametrize(("start", "step"), [("0.11", 90), ("0.13", 300), ("0.25", 700)])
def test_a_chaotic_orbit_has_a_proof_on_the_right_side_only(start, step):
    with mpmath.workprec(4000):
        x = mpmath.mpf(start)
        for _ in range(step):
            x = mpmath.mpf("3.9") * x * (1 - x)
    safe, unsafe = (chaos(start, f"x > {float(x) + gap}", step) for gap in (1e-12, -1e-12))
    records = written(safe, "_follow")
    assert "balls" in names(records) and accepted(safe, records)
    assert no_mutation_passes(unsafe, records, 5)


def test_a_tie_counts_by_its_strictness():
    def halving(unsafe):
        return posed(unsafe, 4, state={"x": 1, "y": "1/3"}, next={"x": "x/2", "y": "cos(x)/9"})

    safe = halving("x/3 < 1/48 or y > 1/3")
    records = written(safe, "_follow")
    assert accepted(safe, records) and not accepted(halving("x/3 <= 1/48 or y > 1/3"), records)


@pytest.mark.parametrize(
    ("tables", "within"),
    [
        ({"state": {"x": [0, 2]}, "next": {"x": "x"}}, 1),
        ({"state": {"x": 0}, "inputs": {"w": [-2, 2]}, "next": {"x": "x + w"}}, 1),
        ({"state": {"x": 0}, "next": {"x": "x + 1e-9"}}, "forever"),
        ({"state": {"x": 1, "y": 0}, "next": {"x": "x - 1", "y": "1/x"}}, 2),
    ],
)
def test_the_rule_covers_all_starts_disturbances_steps_and_operators(tables, within):
    assert not accepted(posed("x > 1.5", within, **tables), [["balls"]])


def test_a_fault_in_the_engines_balls_is_caught(monkeypatch):
    problem, image = chaos("0.11", "x > 0.9", 2), single_orbit.image
    assert is_sat(problem)
    monkeypatch.setattr(single_orbit, "image", lambda *given: [image(*given)[0] / 2])
    assert not accepted(problem, written(problem, "_follow"))


def test_the_command_writes_and_checks_and_the_stored_proof_still_checks(cli):
    assert sample_checks(cli, "balls")
