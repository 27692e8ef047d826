"""Replaying a witness at the ends of the range of numbers."""

from narrownet.model.activation import SQUARE
from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint
from narrownet.model.scalar_graph import ScalarGraph
from narrownet.passes.chain import network_of
from narrownet.verifier.float_balls import enclosed_image
from narrownet.verifier.witness import replay

X = Affine.variable(0)


def test_a_state_too_large_to_write_down_is_no_witness():
    circuit = ScalarGraph(1)
    network = network_of(circuit.graph([circuit.neuron(SQUARE, X)]))
    problem = Problem(network, (Case((), ((Constraint(100 - X),),)),), Horizon(0, 30))
    assert replay(problem, (Rational(2),), 13).reached == (2**2**13,)
    assert replay(problem, (Rational(2),), 30) is None


def test_floats_never_misplace_a_huge_weight_on_a_tiny_value():
    weight, x = Rational(2**1000, 3), Rational(1, 2**1060)
    box = enclosed_image(ScalarGraph(1).graph([X * weight]), (x,))
    assert box is None or box[0][0] <= weight * x <= box[0][1]
