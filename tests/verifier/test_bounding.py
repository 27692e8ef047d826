"""The bounding engine for ReLU networks, against z3, the exact engine and the checker."""

import random
from dataclasses import replace
from itertools import pairwise

import highspy
import numpy as np
import pytest
from problems import LEAKY, random_network, random_problem, z3_verdict
from proof_mutations import SAMPLES, accepted, mutated

import narrownet
from narrownet import Layer, Network, Query
from narrownet.model.activation import RELU
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints
from narrownet.verifier.enumeration import engine as exact
from narrownet.verifier.relu_splitting import engine, limits
from narrownet.verifier.search import finish, finish_ranges

Y = Affine.variable(0)


def dense(seed, sizes, activation=RELU, scales=None):
    """A float32 network as training starts it, each layer's outputs times a power of 2."""
    rng, layers, before = np.random.default_rng(seed), [], 1.0
    for at, (inputs, outputs) in enumerate(pairwise(sizes)):
        scale = 2.0 ** scales[at] if scales else 1.0
        weights = (rng.normal(size=(outputs, inputs)) * (2 / inputs) ** 0.5).astype("f4")
        bias = (rng.normal(size=outputs) / 10).astype("f4")
        kind = activation if at < len(sizes) - 2 else "identity"
        layers.append(
            Layer.dense(weights.astype(float) * scale / before, bias.astype(float) * scale, kind)
        )
        before = scale
    return Network(tuple(layers))


def above(network, threshold, strict=False, horizon=None):
    """Can the first output reach the threshold from [-1, 1] in every input?"""
    init = box_constraints([(-1, 1)] * network.inputs)
    case = Case(init, ((Constraint(Rational(threshold) - Y, strict),),))
    return Problem(network, (case,), horizon or Horizon(1, 1))


def proved(problem, jobs=1):
    records = []
    verdict = finish(engine.search, problem, Budget.of(300, jobs), records.append)
    assert verdict.status != "unsat" or accepted(problem, records)
    return verdict.status, records


def uses(records, part):
    """Whether some box has cuts with slopes, or trees with a sign."""
    boxes = [record for record in records if record[0] == "box"]
    if part == "slopes":
        return any(slopes for box in boxes for _, _, slopes in box[3])
    return any(len(nodes) > 1 for box in boxes for _, nodes in box[4])


@pytest.mark.parametrize("seed", range(4))
def test_verdicts_agree_with_z3_and_proofs_check(seed):
    rng, seen = random.Random(seed), []
    while len(seen) < 40:
        problem = random_problem(rng)
        network = problem.network
        network = random_network(rng, network.inputs, network.outputs, (RELU, RELU, LEAKY))
        if limits.accepts(problem := replace(problem, network=network)):
            seen.append(proved(problem, jobs=1 + seed % 2)[0])
            assert seen[-1] == z3_verdict(problem)
    assert {"sat", "unsat"} == set(seen)


@pytest.mark.parametrize("seed", range(12))
def test_a_threshold_at_the_optimum_and_just_either_side(seed):
    sizes = [[2, 8, 8, 1], [3, 6, 6, 1], [1, 10, 10, 10, 1]][seed % 3]
    scales = [random.Random(seed + at).randint(-50, 50) for at in range(len(sizes))]
    scales = {0: None, 1: scales, 2: [100, 0, -100, 0], 3: [-100, 0, 100, 0]}[seed % 4]
    network = dense(seed, sizes, LEAKY if seed % 5 == 4 else RELU, scales)
    ((low, best),) = exact.bound(above(network, 0), Rational(0), Budget()).outer
    for bits in (10, 45, 70):
        step = (best - low) / 2**bits
        assert proved(above(network, best + step))[0] == "unsat"
        assert proved(above(network, best - step))[0] == "sat"
    assert proved(above(network, best))[0] == "sat"
    assert proved(above(network, best, strict=True))[0] == "unsat"
    ranges = finish_ranges(
        engine.ranges, above(network, 0), gap := (best - low) / 2**20, Budget.of(300)
    )
    ((floor, ceiling),), ((least, most),) = ranges.outer, ranges.inner
    assert floor <= low <= least <= floor + gap and ceiling - gap <= most <= best <= ceiling


def highest(network, horizon=None):
    """Return the first output's greatest value, from a mixed-integer program that HiGHS solves."""
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("mip_rel_gap", 0)
    values, size = [solver.addVariable(-1, 1) for _ in range(network.inputs)], 1.0
    for layer in network.layers * (horizon.last if horizon else 1):
        weights, bias = layer.floats
        size = float((np.abs(weights).sum(axis=1) * size + np.abs(bias)).max())
        values = [
            sum(w * v for w, v in zip(row, values, strict=True)) + b
            for row, b in zip(weights.tolist(), bias.tolist(), strict=True)
        ]
        for i, z in enumerate(values[: layer.bends]):
            relu, on = solver.addVariable(0, size), solver.addBinary()
            solver.addConstrs(relu >= z, relu <= z + size * (1 - on), relu <= size * on)
            leak = float(layer.activation.parameter)
            values[i] = leak * z + (1 - leak) * relu
    solver.maximize(values[0])
    return solver.getObjectiveValue()


@pytest.mark.parametrize(
    ("sizes", "activation", "horizon"),
    [
        ([12, 12, 10, 1], RELU, None),
        ([16, 24, 1], RELU, None),
        ([11, 10, 10, 1], LEAKY, None),
        ([12, 10, 12], RELU, Horizon(2, 2)),
    ],
)
def test_many_inputs_are_decided_by_signs(sizes, activation, horizon):
    network = dense(0, sizes, activation)
    best = highest(network, horizon)
    status, records = proved(above(network, best + 1e-3, horizon=horizon))
    assert status == "unsat" and uses(records, "trees")
    reachable = above(network, best - 1e-3, horizon=horizon)
    assert proved(reachable)[0] == "sat" and not accepted(reachable, records)


@pytest.mark.parametrize(("sizes", "part"), [([3, 8, 8, 1], "slopes"), ([10, 8, 6, 1], "trees")])
def test_no_mutation_of_a_nearby_proof_proves_a_sat_problem(sizes, part):
    network, rng = dense(1, sizes), random.Random(0)
    best = highest(network)
    status, records = proved(above(network, best + 1e-4))
    assert status == "unsat" and uses(records, part)
    reachable = above(network, best - 1e-4)
    assert not any(accepted(reachable, mutated(records, rng)) for _ in range(150))


def test_every_leaf_of_a_tree_of_signs_is_needed():
    network = dense(1, [10, 8, 6, 1])
    problem = above(network, highest(network) + 1e-4)
    _, records = proved(problem)
    nodes = next(tree for r in records if r[0] == "box" for _, tree in r[4] if len(tree) > 1)
    for at in range(len(nodes)):
        node = nodes.pop(at)
        assert not accepted(problem, records)
        nodes.insert(at, node)
    nodes[0][0] = {"on": "off", "off": "on"}[nodes[0][0]]
    assert not accepted(problem, records)


@pytest.mark.parametrize("name", ["boxes", "signs"])
def test_stored_proofs_of_version_1_still_check(name):
    proof, query, network = (SAMPLES / f"{name}{e}" for e in ("_v1.proof", ".vnnlib", ".json"))
    assert narrownet.check(proof, query, network).valid


def test_overflow_never_gives_a_wrong_verdict():
    network = dense(0, [2, 4, 4, 1], scales=[300, 600, 900])
    ((_, best),) = exact.bound(above(network, 0), Rational(0), Budget()).outer
    assert proved(above(network, best))[0] == "sat"
    assert proved(above(network, best, strict=True))[0] == "unsat"


def test_hundreds_of_inputs_are_warned_of_and_end_at_the_limit():
    network = dense(0, [400, 60, 60, 1])
    query = Query.boxes([(-1, 1)] * 400, [(60, None)])
    with pytest.warns(UserWarning, match="400 inputs are free"):
        assert narrownet.verify(query, network, timeout=2).verdict == "timed-out"
