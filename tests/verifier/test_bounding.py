"""The bounding engine for ReLU networks, against z3, the exact engine and the checker."""

import csv
import math
import pickle
import random
import struct
from dataclasses import replace

import numpy as np
import pytest
from problems import LEAKY, random_network, random_problem, z3_verdict
from proof_mutations import SAMPLES, accepted
from proof_steps import kinds
from relu_networks import Y, above, dense, difference, disturbed, highest

import narrownet
from narrownet import Layer, Network, Query
from narrownet.model.activation import RELU
from narrownet.model.budget import Budget
from narrownet.model.graph import PADDING, Builder, Dense
from narrownet.model.network import GraphNetwork
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.steps import Kind
from narrownet.verifier.enumeration import engine as exact
from narrownet.verifier.input_splitting.domain import OpenBox, Orders
from narrownet.verifier.input_splitting.threads import new_stop
from narrownet.verifier.relu_splitting import engine, limits
from narrownet.verifier.relu_splitting.explorer import ReluDomain
from narrownet.verifier.search import finish, finish_ranges


def proved(problem, jobs=1):
    records = []
    verdict = finish(engine.search, problem, Budget.of(300, jobs), records.append)
    assert verdict.status != "unsat" or accepted(problem, records)
    # Without a proof the kernels allow less for rounding.
    assert finish(engine.search, problem, Budget.of(300, jobs)).status == verdict.status
    return verdict.status, records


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
    ((low, best),) = finish_ranges(exact.ranges, above(network, 0), Rational(0), Budget()).outer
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
    assert status == "unsat" and Kind.LEAF in kinds(records)
    reachable = above(network, best - 1e-3, horizon=horizon)
    assert proved(reachable)[0] == "sat" and not accepted(reachable, records)


@pytest.mark.parametrize("name", ["boxes", "signs"])
def test_stored_proofs_of_version_1_still_check(name):
    proof, query, network = (SAMPLES / f"{name}{e}" for e in ("_v1.proof", ".vnnlib", ".json"))
    assert narrownet.check(proof, query, network).valid


def test_overflow_never_gives_a_wrong_verdict():
    network = dense(0, [2, 4, 4, 1], scales=[300, 600, 900])
    ((_, best),) = finish_ranges(exact.ranges, above(network, 0), Rational(0), Budget()).outer
    assert proved(above(network, best))[0] == "sat"
    assert proved(above(network, best, strict=True))[0] == "unsat"


def test_hundreds_of_inputs_are_warned_of_and_end_at_the_limit():
    network = dense(0, [400, 60, 60, 1])
    query = Query.boxes([(-1, 1)] * 400, [(60, None)])
    with pytest.warns(UserWarning, match="400 inputs are free"):
        assert narrownet.verify(query, network, timeout=2).verdict == "timed-out"


def status(problem):
    return finish(engine.search, problem, Budget.of(300)).status


@pytest.mark.parametrize("seed", range(9))
def test_the_greatest_difference_of_two_like_networks_is_found(seed):
    network = dense(seed, [2, 7, 7, 7, 1], LEAKY if seed == 8 else RELU)
    pair = difference(network, disturbed(network, [1e-6, 1e-3, 5e-2][seed % 3]))
    ((low, best),) = finish_ranges(exact.ranges, above(pair, 0), Rational(0), Budget()).outer
    step = (best - low) / 2**12
    assert status(above(pair, best + step)) == "unsat"
    assert status(above(pair, best - step)) == "sat"
    ((floor, ceiling),) = finish_ranges(engine.ranges, above(pair, 0), step, Budget.of(300)).outer
    assert floor <= low <= floor + step and ceiling - step <= best <= ceiling


def test_bounds_on_a_difference_are_as_small_as_the_change_of_weights():
    network, rng = dense(0, [4, 20, 20, 20, 1]), np.random.default_rng(0)
    pair = difference(network, disturbed(network, 1e-6))
    boxes = np.sort(rng.uniform(-1, 1, (40, 4, 2)))
    _, found = ReluDomain(above(pair, 0)).enclose(boxes, new_stop())
    assert np.abs(found).max() < 1e-2
    for box, ((low, high),) in zip(boxes, found, strict=True):
        for corner in rng.integers(0, 2, (5, 4)):
            assert low <= pair(box[np.arange(4), corner].tolist())[0] <= high


@pytest.mark.parametrize("seed", range(6))
def test_any_graph_of_relus_is_enclosed(seed):
    """Padding, sources read twice, skipped layers, and more inputs than a vector has lanes."""
    rng, inputs = np.random.default_rng(seed), [3, 20][seed % 2]
    builder = Builder(inputs)
    for activation in (RELU, LEAKY, RELU, RELU):
        sources = rng.integers(PADDING, builder.size, (3, 6))
        sources[:, 1] = sources[:, 0]
        z = builder.add(Dense(builder.size, sources, rng.normal(size=(4, 6)), rng.normal(size=4)))
        last = builder.apply(activation, z)
    network = GraphNetwork(builder.graph(np.concatenate([last, z[:2], [0]])), None)
    centres, radii = rng.normal(size=(12, inputs, 1)), np.logspace(-12, 0, 12)[:, None, None]
    boxes = centres + radii * [-1, 1]
    _, found = ReluDomain(above(network, 0)).enclose(boxes, new_stop())
    assert np.ptp(found[0], axis=1).max() < 1e-7
    for box, sides in zip(boxes, found, strict=True):
        for corner in rng.integers(0, 2, (8, inputs)):
            image = network(box[np.arange(inputs), corner].tolist())
            assert all(low <= y <= high for y, (low, high) in zip(image, sides, strict=True))


@pytest.mark.parametrize("sizes", [[30, 70, 1], [16, 32, 32, 1]])
def test_a_tree_of_phases_that_is_kept_never_loses_a_witness(sizes):
    network, whole = dense(0, sizes), np.tile([-1.0, 1.0], (sizes[0], 1))
    far = above(network, 100)
    searcher = ReluDomain(far).explorer(far.cases[0], new_stop())
    finds = [searcher.descend(np.zeros(sizes[0]), whole, seed) for seed in range(30)]
    witness = values = min(finds, key=lambda find: find[1])[0]
    z = list(witness)
    for weights, bias in (layer.floats for layer in network.layers):
        z += list(values := weights @ values + bias)
        values = np.maximum(values, 0)

    def facts(box):
        count = struct.unpack_from("3i", box.known)[2] if box.known else 0
        return list(struct.iter_unpack("2i2d", box.known[16 : 16 + 24 * count]))

    def holds(box):
        inside = ((box.sides[:, 0] <= witness) & (witness <= box.sides[:, 1])).all()
        assert not inside or all(low <= z[k] <= high for k, _, low, high in facts(box))
        return inside and all(phase == 2 or phase == (z[k] > 0) for k, phase, _, _ in facts(box))

    problem = above(network, z[-1] - 1e-6)
    explorer = ReluDomain(problem).explorer(problem.cases[0], new_stop())
    box, divided = OpenBox(whole), False
    for _ in range(4):
        box = next(filter(holds, explorer.explore(box, Orders(1, math.inf, 0, 0)).left))
        divided |= bool(facts(box))
    assert divided


def test_a_search_that_is_split_and_pickled_at_every_turn_keeps_its_verdict():
    network = dense(1, [4, 9, 9, 9, 1])
    best = highest(network)
    for threshold, expected in ((best + 1e-4, "unsat"), (best - 1e-4, "sat")):
        parts, verdicts = [engine.search(above(network, threshold), None)], []
        while parts:
            part = pickle.loads(pickle.dumps(parts.pop()))
            if verdict := part.advance(Budget(), Budget.of(0)):
                verdicts.append(verdict.status)
            else:
                parts += filter(None, [part, part.split()])
        assert min(verdicts) == expected


@pytest.mark.parametrize("reachable", [None, 0, 299])
def test_one_of_many_cases_is_not_screened_away(reachable):
    network = Network([Layer.dense([[1], [-1]], [0, 0]), Layer.dense([[1, 1]], [0], "identity")])
    cases = [
        Case(box_constraints([(i, i + 1)]), ((Constraint(i + 2 - (i == reachable) - Y),),))
        for i in range(300)
    ]
    expected = "unsat" if reachable is None else "sat"
    assert status(Problem(network, tuple(cases), Horizon(1, 1))) == expected


def test_public_pairs_of_networks(data):
    folder = data / "pairs"
    with open(folder / "expected.csv", newline="") as stream:
        for row in csv.DictReader(stream):
            networks = {name: folder / row[name] for name in "fg"}
            verdict = narrownet.verify(folder / row["vnnlib"], networks, jobs=1).verdict
            assert verdict == row["verdict"] or (row["verdict"] == "open" and "sat" in verdict)


@pytest.mark.parametrize(("name", "step"), [("safenlp", 45), ("collins_rul", 5)])
def test_public_rows_of_many_inputs(name, step, data, recwarn):
    suite = data / "vnncomp" / name
    with open(suite / "expected.csv", newline="") as stream:
        for row in list(csv.DictReader(stream))[::step]:
            result = narrownet.verify(suite / row["vnnlib"], suite / row["onnx"], jobs=1)
            assert result.verdict == row["verdict"], row
