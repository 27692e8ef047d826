"""A way composed of remembered parts is the way that one pass through the layers finds."""

import random

from gmpy2 import mpq
from orbit_cases import plain, random_block
from random_machines import random_machine, random_start

import narrownet
from narrownet.construct.encoding import Encoding
from narrownet.model.budget import Budget
from narrownet.orbit import segments
from narrownet.orbit.pieces import derive
from narrownet.orbit.segments import Segment


def flat_and_split(network, monkeypatch, leaf):
    monkeypatch.setattr(segments, "_LEAF_LAYERS", len(network.layers))
    flat = Segment(network.layers)
    monkeypatch.setattr(segments, "_LEAF_LAYERS", leaf)
    return flat, Segment(network.layers)


def test_pieces_of_random_blocks_and_sets(monkeypatch):
    rng, found = random.Random(0), 0
    for _ in range(60):
        size = rng.randint(1, 3)
        network = narrownet.Network([x for _ in range(3) for x in random_block(rng, size).layers])
        flat, split = flat_and_split(network, monkeypatch, 1)
        for _ in range(25):
            # A coarse grid puts many points exactly on walls.
            point = tuple(mpq(rng.randint(-4, 4), 2) for _ in range(size))
            points = [point, tuple(x + mpq(rng.randint(-1, 1), 16) for x in point)]
            points = points[: rng.randint(1, 2)]
            expected, piece = (derive(way, (), points, Budget()) for way in (flat, split))
            assert (piece is None) == (expected is None)
            if piece:
                found += 1
                assert (piece.forms, set(piece.region)) == (expected.forms, set(expected.region))
                assert tuple(form(point) for form in piece.forms) == network(point)
    assert found > 1000


def test_pieces_of_machines(monkeypatch):
    for seed in range(20):
        rng = random.Random(seed)
        machine = random_machine(rng)
        block = narrownet.compile_machine(machine, digits=rng.choice(["paper", "dyadic"]))
        flat, split = flat_and_split(block, monkeypatch, 4)
        point = Encoding.of(block).encode(random_start(rng, machine))
        for _ in range(12):
            expected, piece = (derive(way, (), [point], Budget()) for way in (flat, split))
            assert (piece.forms, set(piece.region)) == (expected.forms, set(expected.region))
            point = plain(block, point, 1)[0]
