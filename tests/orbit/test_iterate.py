import math
import random
import time
from functools import partial

import gmpy2
import pytest
from gmpy2 import mpq
from orbit_cases import (
    X,
    Y,
    Z,
    affine_block,
    follow_leaps,
    plain,
    random_block,
    random_shift,
    random_targets,
)

from narrownet.model.activation import GATE, IDENTITY, PRODUCT, Activation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, Monitor
from narrownet.model.network import Layer, Network
from narrownet.model.query import Constraint
from narrownet.orbit import atlas, windows
from narrownet.orbit import iterate as iteration
from narrownet.orbit.atlas import Atlas
from narrownet.orbit.iterate import Stepper, iterate
from narrownet.orbit.layerwise import Layerwise
from narrownet.orbit.shifts import Shifts
from narrownet.orbit.stepwise import step, stepwise
from narrownet.orbit.walk import Walk
from narrownet.orbit.windows import Windows


def windows_at(level):
    def make(pieces, record):
        method = Windows(pieces, record)
        method._level = level
        return method

    return make


METHODS = {
    "layerwise": lambda pieces, _: Layerwise(pieces.network, pieces.targets),
    "stepwise": lambda pieces, _: partial(stepwise, pieces),
    "windows": windows_at(0),
    "wide windows": windows_at(3),
    "shifts": lambda pieces, _: Shifts(pieces),
}


def walk_by(method, network, points, steps, targets=(), record=False):
    """Move by one method alone, with a single step wherever it does not apply."""
    pieces, walk = Atlas(network, targets), Walk(points, steps, record)
    move = METHODS[method](pieces, record)
    while walk.left:
        done = walk.done
        move(walk, Budget(), Budget())
        if walk.done == done and not step(pieces, walk, Budget()):
            break
    return walk


def random_case(rng):
    if rng.random() < 0.6:
        size = rng.randint(1, 3)
        start = tuple(mpq(rng.randint(-4, 4), rng.choice([1, 3, 4])) for _ in range(size))
        return random_block(rng, size), start, random_targets(rng, size), rng.randint(0, 150)
    base = rng.choice([2, 2, 2, 3])
    scale = base ** rng.randint(0, 400) * rng.choice([1, 3, 7])
    start = mpq(rng.randrange(scale), scale), mpq(rng.randint(0, 3), 3)
    edge = mpq(1, 2 ** rng.randint(2, 12))
    targets = [(Constraint(X - edge, rng.random() < 0.5), Constraint(mpq(1, 2) - Y))]
    return random_shift(rng, base), start, targets[: rng.randint(0, 1)], rng.randint(0, 500)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_equals_plain_iteration(method):
    rng = random.Random(method)
    for _ in range(80):
        network, start, targets, steps = random_case(rng)
        walk = walk_by(method, network, (start,), steps, targets)
        assert (walk.points[0], walk.done) == plain(network, start, steps, targets)[:2]


def test_the_methods_together_equal_plain_iteration():
    rng, ends = random.Random(1), set()
    for _ in range(120):
        network, start, targets, steps = random_case(rng)
        orbit = iterate(network, start, steps, Budget(), targets)
        assert (orbit.point, orbit.steps, orbit.met) == plain(network, start, steps, targets)
        ends.add(orbit.end)
    assert ends == {"steps", "target"}


def near(rng, start):
    width = mpq(1, 2 ** rng.randint(1, 300))
    return (start, *(tuple(x + rng.randint(0, 1) * width for x in start) for _ in range(2)))


@pytest.mark.parametrize("method", ["stepwise", "wide windows", "shifts"])
def test_a_set_moves_as_one_affine_image(method):
    rng, moved = random.Random(method), 0
    for _ in range(40):
        network, start, targets, steps = random_case(rng)
        vertices = near(rng, start)
        walk = walk_by(method, network, vertices, steps, targets)
        moved += walk.done

        def mean(points):
            return tuple(sum(xs) / len(xs) for xs in zip(*points, strict=True))

        ends = (*walk.points, mean(walk.points))
        for before, after in zip((*vertices, mean(vertices)), ends, strict=True):
            assert plain(network, before, walk.done, targets)[:2] == (after, walk.done)
    assert moved > 1000


@pytest.mark.parametrize("method", ["stepwise", "windows", "wide windows"])
def test_leaps_follow_from_the_weights(method):
    rng = random.Random(method)
    for _ in range(40):
        network, start, targets, steps = random_case(rng)
        points = near(rng, start) if rng.random() < 0.3 else (start,)
        walk = walk_by(method, network, points, steps, targets, record=True)
        assert follow_leaps(network, targets, points, walk.leaps) == (walk.points, walk.done)
        assert len(points) > 1 or walk.done == plain(network, start, steps, targets)[1]


def test_a_set_stops_where_it_would_split_or_may_touch():
    doubling = Network((Layer([X * 2, X * 2 - 1], 1), Layer([X - Y], 2, IDENTITY)))
    segment = [(mpq(1, 64),), (mpq(3, 64),)]
    orbit = Stepper(doubling).advance(segment, None, Budget())
    assert (orbit.end, orbit.steps, orbit.points) == ("split", 4, ((mpq(1, 4),), (mpq(3, 4),)))
    inside = (Constraint(mpq(1, 8) - X), Constraint(X - mpq(1, 8)))
    orbit = Stepper(doubling, [inside]).advance(segment, None, Budget())
    assert (orbit.end, orbit.steps) == ("target", 2)


@pytest.mark.parametrize("record", [False, True])
def test_a_cycle_of_any_length_is_skipped(record):
    # Lozi's map with period 9 at every point: (x, y) -> (|x| − y, x).
    lozi = Network((Layer([X, -X, Y], 2, carry=1), Layer([X + Y - Z, X - Y], 3, IDENTITY)))
    start = (mpq(1, 3), mpq(2, 7))
    orbit = Stepper(lozi, record=record).advance([start], 2**64, Budget())
    assert (orbit.point, orbit.steps) == (plain(lozi, start, 2**64 % 9)[0], 2**64)
    assert not record or follow_leaps(lozi, (), (start,), orbit.leaps) == (orbit.points, 2**64)
    endless = Stepper(lozi, record=record).advance([start], None, Budget())
    assert endless.end == "cycle" and endless.period % 9 == 0


def test_a_long_cycle_is_skipped():
    modulus = 10_007
    turn = Layer([X + 1 - modulus, Affine((), mpq(modulus)), X + 1], 1, GATE, 1)
    clock = Network((turn, Layer([Y - X], 2, IDENTITY)))
    assert iterate(clock, (mpq(0),), 2**200, Budget.of(60)).point == (2**200 % modulus,)


@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize("strict", [False, True])
def test_a_drift_stops_at_the_first_step_in_the_target(record, strict):
    shear, start = affine_block(X + Y, Y), (mpq(0), mpq(1, 3))
    targets = [(Constraint(10**15 - X - Y * 3, strict),)]
    orbit = Stepper(shear, targets, record).advance([start], 2**64, Budget.of(60))
    assert (orbit.end, orbit.steps) == ("target", 3 * (10**15 - 1) + strict)
    if record:
        assert follow_leaps(shear, targets, (start,), orbit.leaps) == (orbit.points, orbit.steps)


@pytest.mark.parametrize("top", [50, 10**6, 10**24])
def test_a_thrown_stone_is_stopped_at_the_first_step_above_a_height(top):
    speed = math.isqrt(2 * top) + 2
    orbit = iterate(
        affine_block(X + Y, Y - 1),
        (mpq(0), mpq(speed)),
        None,
        Budget.of(60),
        [(Constraint(top - X),)],
    )
    heights = [speed * t - t * (t - 1) // 2 for t in (orbit.steps - 1, orbit.steps)]
    assert orbit.met and orbit.steps <= speed and heights[0] < top <= heights[1] == orbit.point[0]


def test_growing_numbers_are_batched_too():
    fibonacci = Network((Layer([-Y, -X - Y], 2), Layer([-X, -Y], 2, IDENTITY)))
    orbit = iterate(fibonacci, (mpq(0), mpq(-1)), 10**6, Budget.of(60))
    assert orbit.steps == 10**6 and orbit.point[0] == -gmpy2.fib(10**6)


def test_a_long_spiral_equals_the_power_of_its_matrix():
    import flint

    spiral = affine_block(X * mpq(3, 5) - Y * mpq(4, 5), X * mpq(4, 5) + Y * mpq(3, 5))
    power = flint.fmpz_mat([[3, -4], [4, 3]]) ** 50_000
    expected = tuple(mpq(int(power[i, 0]), 5**50_000) for i in range(2))
    assert iterate(spiral, (mpq(1), mpq(0)), 50_000, Budget()).point == expected


@pytest.mark.parametrize("start", [mpq(1), mpq(-3, 7), mpq(2**70 + 1), mpq(-(2**40))])
@pytest.mark.parametrize("slope", [mpq(2), mpq(2**31), mpq(2**40), mpq(1, 2**31)])
def test_the_kernel_never_wraps(start, slope):
    network = affine_block(X * slope - mpq(3, 4))
    assert (
        walk_by("shifts", network, ((start,),), 300).points[0] == plain(network, (start,), 300)[0]
    )


def test_merged_rows_of_the_kernel_equal_plain_iteration():
    rng = random.Random(5)
    for _ in range(6):
        network, word = random_shift(rng), f"{rng.getrandbits(6):b}"
        digits = "".join(word * rng.randint(1, 99) + f"{rng.getrandbits(3):b}" for _ in range(60))
        start = (mpq(int(digits, 2), 2 ** len(digits)), mpq(1, 3))
        walk = walk_by("shifts", network, (start,), 4000)
        assert walk.points[0] == plain(network, start, 4000)[0]


def test_squares_and_products_are_exact_too():
    layers = [Layer([X, 1 - X, Y], 2, PRODUCT, 1), Layer([Y, X * 3], 2, Activation("square"), 1)]
    network, start = Network(layers), (mpq(1, 3), mpq(2, 5))
    assert iterate(network, start, 9, Budget()).point == plain(network, start, 9)[0]


def test_full_caches_start_afresh(monkeypatch):
    monkeypatch.setattr(atlas, "MAX_ATLAS_COEFFICIENTS", 0)
    monkeypatch.setattr(windows, "MAX_CACHE_BYTES", 10_000)
    rng = random.Random(2)
    network, start = random_shift(rng), (mpq(rng.getrandbits(3000), 2**3000), mpq(0))
    pieces = Atlas(network, ())
    method, walk = Windows(pieces, False), Walk((start,), 1500, False)
    while walk.left:
        method(walk, Budget(), Budget())
    assert walk.points[0] == plain(network, start, 1500)[0]
    assert len(pieces.pieces) == 1 and len(method._jumps) < 10


@pytest.mark.parametrize(
    ("limit", "steps"), [("MAX_POINT_BITS", 2**64), ("MAX_ENDLESS_BITS", None)]
)
def test_growth_ends_at_the_size_limit(monkeypatch, limit, steps):
    monkeypatch.setattr(iteration, limit, 5000)
    orbit = iterate(affine_block(X / 2), (mpq(1),), steps, Budget())
    assert orbit.end == "size" and orbit.point == (mpq(1, 2**orbit.steps),)


def test_a_stopped_run_can_be_resumed():
    class Impatient(Monitor):
        def update(self, text, fraction=None):
            self.stopped = True

    network, points = affine_block(X / 3, Y + 1), [(mpq(1), mpq(0))]
    stepper, done = Stepper(network), 0
    for _ in range(5):
        orbit = stepper.advance(points, None, Budget(monitor=Impatient()))
        points, done = orbit.points, done + orbit.steps
        assert orbit.end == "budget" and points == ((mpq(1, 3**done), done),)
    assert done and stepper.advance(points, 5, Budget(time.monotonic())).steps == 0
