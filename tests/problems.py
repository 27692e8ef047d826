"""Small random problems, and z3's verdict on them."""

import z3

from narrownet.checker.proof import check_proof
from narrownet.model.activation import GATE, IDENTITY, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof_header import header
from narrownet.model.query import Constraint, Or, Query, box_constraints
from narrownet.model.verdict import Unsat
from narrownet.verifier.enumeration import engine

LEAKY = Activation("leaky_relu", Rational(1, 4))


def random_form(rng, size):
    """Few distinct values, so that ties, parallel rows and flat regions are common."""
    weights = [Rational(rng.choice([-2, -1, -1, 0, 0, 0, 1, 1, 2]), rng.choice([1, 1, 2, 3]))]
    weights += [Rational(rng.choice([-2, -1, 0, 0, 0, 1, 1])) for _ in range(size - 1)]
    rng.shuffle(weights)
    return Affine.of(enumerate(weights), Rational(rng.randint(-2, 2), 2))


def random_network(rng, inputs, outputs, activations=(RELU, RELU, RELU, LEAKY, GATE)):
    layers, size = [], inputs
    for _ in range(rng.randint(1, 2)):
        activation, carry = rng.choice(activations), rng.choice([0, 0, 1])
        rows = [random_form(rng, size) for _ in range(rng.randint(1, 3) * activation.arity + carry)]
        layers.append(Layer(rows, size, activation, carry))
        size = layers[-1].outputs
    layers.append(Layer([random_form(rng, size) for _ in range(outputs)], size, IDENTITY))
    return Network(tuple(layers))


def random_constraints(rng, size, count):
    constraints = []
    for _ in range(count):
        form, kind = random_form(rng, size), rng.random()
        constraints.append(Constraint(form, strict=kind < 0.3))
        if kind > 0.8:
            constraints.append(Constraint(-form))
    return tuple(constraints)


def random_problem(rng):
    size, noise = rng.randint(1, 4), rng.random() < 0.2
    horizon = rng.choice([Horizon(1, 1)] * 2 + [Horizon(2, 2), Horizon(0, 2), Horizon(2, 3)])
    outputs = rng.randint(1, 3) if horizon == Horizon(1, 1) and not noise else size
    cases = []
    for _ in range(rng.choice([1, 1, 2])):
        lows = [Rational(rng.randint(-2, 1), 2) for _ in range(size)]
        box = [(low, low + rng.choice([0, 1, 1, 2])) for low in lows]
        if rng.random() < 0.15:
            box[0] = rng.choice([(None, box[0][1]), (None, None)])
        init = box_constraints(box) + random_constraints(rng, size, rng.choice([0, 0, 1]))
        targets = [random_constraints(rng, outputs, rng.randint(1, 3)) for _ in range(2)]
        cases.append(Case(init, tuple(targets[: rng.choice([1, 1, 2])])))
    disturbances = ((Rational(-1, 2), Rational(1, 2)),) * noise
    network = random_network(rng, size + noise, outputs)
    return Problem(network, tuple(cases), horizon, disturbances)


def _term(form, values):
    terms = [z3.RealVal(str(a)) * values[i] for i, a in form.terms]
    return z3.Sum(z3.RealVal(str(form.constant)), *terms)


def _inside(polytope, values):
    terms = [(_term(c.form, values), c.strict) for c in polytope]
    return z3.And(*(term < 0 if strict else term <= 0 for term, strict in terms))


def z3_verdict(problem):
    solver = z3.Solver()
    states = [[z3.Real(f"x{i}") for i in range(problem.states)]]
    for _ in range(problem.horizon.last):
        chosen = [z3.FreshReal() for _ in problem.disturbances]
        solver.add(_inside(box_constraints(problem.disturbances), chosen))
        values = states[-1] + chosen
        for layer in problem.network.layers:
            z = [_term(row, values) for row in layer.rows]
            if layer.activation == GATE:
                bent = [z3.If(z[2 * i] >= 0, z[2 * i + 1], 0) for i in range(layer.bends)]
            else:
                slope = z3.RealVal(str(layer.activation.parameter))
                bent = [z3.If(u >= 0, u, slope * u) for u in z[: layer.bends]]
            values = bent + z[len(z) - layer.carry :]
        states.append(values)
    ways = [
        z3.And(_inside(case.init, states[0]), _inside(target, state))
        for case in problem.cases
        for target in case.targets
        for state in states[problem.horizon.first :]
    ]
    return str(solver.check(z3.Or(*ways)))


def proved(problem, seconds=120):
    """Return the exact engine's verdict and records; after `unsat` they have been checked."""
    records = []
    verdict = engine.decide(problem, Budget.of(seconds), records.append)
    if verdict == Unsat():
        check_proof(problem, header(problem), iter(records))
    return verdict, records


def folds(count):
    """Return a query that is unsat, and a network of 2^count pieces, none of which is pruned."""
    # The third neuron repeats the first, since width 2 is decided without listing pieces.
    fold = (
        Layer.dense([[1, -2], [1, -2], [1, -2]], [0, -1, 0]),
        Layer.dense([[1, 0, 1], [0, 2, 0]], [0, 0], "identity"),
    )
    network = Network(fold * count)
    far = [Query.boxes([(0, 1), (0, 0)], [side, (None, None)]) for side in ((9, None), (None, -9))]
    return Query(2, 2, Or(tuple(query.formula for query in far))), network


def random_rectifiers(rng, size):
    """Three random blocks of ReLUs and leaky ones, in a row."""
    parts = [random_network(rng, size, size, (RELU, RELU, LEAKY)) for _ in range(3)]
    return Network(tuple(layer for part in parts for layer in part.layers))
