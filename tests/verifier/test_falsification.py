from itertools import islice

import numpy as np
import pytest

from narrownet.verifier.falsification.descent import CORNER, INSIDE, Scores, Space

# Two starts, of which one is fixed, and three steps of two disturbances.
SIDES = np.array([[-1, 3], [0.1, 0.1], *[[0, 1], [-8, -4]] * 3], float)


def in_box(points, sides):
    return ((sides[:, 0] <= points) & (points <= sides[:, 1])).all()


def test_samples_hold_corners_and_inner_points():
    points = Space(SIDES, 3, 2).samples(64, np.random.default_rng(0))
    on_side = (points[:, :, None] == SIDES).any(axis=2)
    assert in_box(points, SIDES) and on_side[CORNER].all() and on_side[INSIDE].sum() == 1
    assert (points[CORNER, 2:].reshape(3, 2) == points[CORNER, 2:4]).all()
    assert (points[:, :, None] == SIDES).any(axis=0).all()


def test_random_changes_alone_reach_a_disturbance_that_switches():
    space, random = Space(SIDES, 3, 2), np.random.default_rng(0)
    wanted, best = np.array([3, 0.1, 0, -4, 1, -8, 0, -4]), SIDES.mean(axis=1)[None]
    for _ in range(300):
        trial = space.perturbed(best, random)
        assert in_box(trial, SIDES)
        best = min(best, trial, key=lambda point: np.abs(point - wanted).sum())
    assert (best == wanted).all()


@pytest.mark.parametrize("seed", range(3))
def test_descent_follows_a_ridge_to_its_end(seed):
    sides = np.tile([-1.0, 1.0], (3, 1))
    # |x − y| · 5 + z, which is −1 on the ridge x = y, at z = −1.
    rows = np.array([[5, -5, 1], [-5, 5, 1]], float)

    def score(points):
        values = points @ rows.T
        highest = values.argmax(axis=1)
        return Scores(points, values.max(axis=1), highest), rows[highest]

    space = Space(sides)
    rounds = list(islice(space.descend(space.samples(16, np.random.default_rng(seed)), score), 24))
    last, values = rounds[-1], np.array([scores.values for scores in rounds])
    assert in_box(last.points, sides) and (np.diff(values, axis=0) <= 0).all()
    assert all(map(np.array_equal, score(last.points)[0], last))
    assert np.median(last.values) < -0.99 < np.median(values[0])
