"""Compiled networks in disguise, and networks that only look like them."""

import json
from functools import partial
from itertools import combinations

from pysat.solvers import Glucose4

import narrownet
from narrownet.checker.proof import check_proof, confirm
from narrownet.machines.machine import Machine
from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof_header import header
from narrownet.model.query import box_constraints
from narrownet.model.verdict import Unsat
from narrownet.verifier.learning import search
from narrownet.verifier.regular import search as regular_search
from narrownet.verifier.search import finish, stepwise

# No rule leads to its accepting state.
SCANNER = Machine(
    {
        ("a", "0"): ("0", "R", "a"),
        ("a", "1"): ("1", "R", "b"),
        ("b", "0"): ("0", "R", "a"),
        ("b", "1"): ("1", "R", "b"),
    },
    "a",
    "_",
    accept=["yes"],
)
# It accepts the words with an even number of ones.
PARITY = Machine(
    {
        ("even", "0"): ("0", "R", "even"),
        ("even", "1"): ("1", "R", "odd"),
        ("odd", "0"): ("0", "R", "odd"),
        ("odd", "1"): ("1", "R", "even"),
        ("even", "_"): ("_", "S", "yes"),
    },
    "even",
    "_",
    accept=["yes"],
)


def shuffled(network, rng):
    """Return the same function with no notes, and its hidden neurons reordered and rescaled."""
    layers, before = [], [Affine.variable(i) for i in range(network.inputs)]
    for layer in network.layers[:-1]:
        order = rng.sample(range(layer.size), layer.size)
        scales = [Rational(rng.choice([1, 1, 2, 3])) for _ in order]
        rows = [layer.rows[i].substitute(before) * scales[i] for i in order]
        layers.append(Layer(rows, layer.inputs, layer.activation))
        before = [Affine.variable(order.index(i)) / scales[i] for i in range(layer.size)]
    last = network.layers[-1]
    rows = [row.substitute(before) for row in last.rows]
    return Network((*layers, Layer(rows, last.inputs, last.activation)))


def perturbed(network, rng, count):
    """Return the network with `count` of its weights and biases moved, by little or by much."""
    layers = list(network.layers)
    for _ in range(count):
        depth = rng.randrange(len(layers))
        layer, change = layers[depth], Rational(rng.choice([-1, 1]), rng.choice([1, 2, 8, 2**20]))
        rows = list(layer.rows)
        term = Affine.variable(rng.randrange(layer.inputs)) * change
        rows[rng.randrange(len(rows))] += rng.choice([change, term])
        layers[depth] = Layer(rows, layer.inputs, layer.activation)
    return Network(tuple(layers))


def checked(begin, problem):
    """Return a method's verdict and records; after `unsat` they have been checked."""
    records = []
    verdict = finish(begin, problem, Budget.of(600), records.append)
    records = json.loads(json.dumps(records))
    if verdict == Unsat():
        check_proof(problem, header(problem), iter(records))
    return verdict, records


def regular(check=confirm):
    return partial(regular_search.search, confirm=check)


def learning(choosy=False):
    return stepwise(lambda problem, budget, proof: search.decide(problem, choosy, proof))


def posed(machine, **options):
    asked = narrownet.reduce_machine(machine, **options)
    return Problem.of(asked.network, asked.query, asked.horizon)


def random_formula(rng, variables, count, sizes=(3,)):
    chosen = (rng.sample(range(1, variables + 1), rng.choice(sizes)) for _ in range(count))
    return [[rng.choice([v, -v]) for v in clause] for clause in chosen]


def solved(clauses):
    with Glucose4(bootstrap_with=clauses) as solver:
        return "sat" if solver.solve() else "unsat"


def shallow_network(clauses, variables):
    """The first output is 0 if no clause is broken, and the second if each input is 0 or 1."""
    x = [Affine.variable(i) for i in range(variables)]
    broken = [1 - sum(x[v - 1] if v > 0 else 1 - x[-v - 1] for v in clause) for clause in clauses]
    rows = [*broken, *x, *(2 * value - 1 for value in x)]
    h = [Affine.variable(i) for i in range(len(rows))]
    tents = sum(h[len(clauses) : -variables]) - sum(h[-variables:])
    outputs = Layer([sum(h[: len(clauses)]), tents], len(rows), IDENTITY)
    return Network((Layer(rows, variables), outputs))


def on_unit_box(network, target):
    return Problem(
        network, (Case(box_constraints([(0, 1)] * network.inputs), (target,)),), Horizon(1, 1)
    )


def pigeonhole(holes):
    """Clauses that put one pigeon too many in the holes, which takes any search very long."""
    pigeons = [range(p * holes + 1, (p + 1) * holes + 1) for p in range(holes + 1)]
    apart = [
        [-a, -b] for one, other in combinations(pigeons, 2) for a, b in zip(one, other, strict=True)
    ]
    return [*map(list, pigeons), *apart]
