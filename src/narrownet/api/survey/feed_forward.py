"""Samples one pass through a network, for the pictures of a verdict or of bounds."""

from collections.abc import Callable, Sequence

import numpy as np

from narrownet.api.question import Question
from narrownet.api.results import Bounds
from narrownet.domains.affine.program import Program, supports
from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import Array, float_box
from narrownet.model.numbers import Point, nearest_float
from narrownet.model.problem import Case
from narrownet.model.query import Polytope
from narrownet.report.feed_forward import Slice, outputs_picture, slice_picture
from narrownet.report.page import Picture
from narrownet.verifier.input_splitting.starts import box_of

# About a second of multiplications, which the samples and the grid each may take.
_PRODUCTS, _MOST_SAMPLES, _MOST_ROWS, _MOST_INPUTS = 10**9, 121**2, 2_000, 256
_WIDENINGS, _DRAWABLE = (0.25, 1, 4), 1e100


def bounds_pictures(result: Bounds) -> list[Picture]:
    """Return the picture of the ranges. Targets played no part in them, and none is shown."""
    given = (("outer: proved", result.outer), ("inner: attained", result.inner))
    bars = [(name, float_box(box)) for name, box in given if box]
    bars = [(name, box) for name, box in bars if (np.abs(box) < _DRAWABLE).all()]
    return [outputs_picture(result.names, bars)] if bars else []


def verdict_pictures(
    question: Question, names: Sequence[str], witness: Point | None
) -> list[Picture] | None:
    """Return pictures around the witness, or else around the sample nearest to the target.

    Returns None if the question does not lend itself to them.
    """
    problem = question.problem
    cases = (c for c in problem.cases if not witness or all(k.holds(witness) for k in c.init))
    case = next(cases, None)
    box = case and box_of(case, problem.states)
    if not case or not box or not supports(problem.graph):
        return None
    if not 0 < sum(map(len, case.targets)) <= _MOST_ROWS:
        return None
    program, sides = Program(problem.graph), float_box(box)
    count = min(_PRODUCTS // (program.products + 50 * problem.graph.size), _MOST_SAMPLES)
    count = max(count, 15**2)

    def run(points: Array) -> Array:
        outputs = Simulation(program, points, problem.states).states[:, 0]
        return np.where(np.abs(outputs) < _DRAWABLE, outputs, np.nan)

    def margins(points: Array) -> Array:
        return _margins(case, run(points))

    with np.errstate(all="ignore"):
        shares = np.random.default_rng(0).random((count, problem.states))
        points = sides[:, 0] + shares * np.ptp(sides, axis=1)
        points = points[_highest(case.init, points, slanted=True) <= 0]
        if witness:
            points = np.vstack([[*map(nearest_float, witness)], points])
        outputs = run(points)
        if not len(points) or not np.isfinite(outputs).all(axis=1).any():
            return None
        best = 0 if witness else int(np.nan_to_num(_margins(case, outputs), nan=np.inf).argmin())
        what = "the witness" if witness else "the sample nearest to the target"
        pictures = []
        if cut := _slice(margins, points[best], sides, names, int(count**0.5)):
            pictures.append(slice_picture(cut, what, problem.states - 2))
        if question.system:
            shown = np.arange(problem.states, outputs.shape[1])
            labels = [f"compared value {i + 1}" for i in range(len(shown))]
        else:
            shown, labels = np.arange(len(question.names)), list(question.names)
        ranges = np.stack([np.nanmin(outputs, axis=0), np.nanmax(outputs, axis=0)], axis=1)[shown]
        if len(shown):
            point = f"at {what}", outputs[best, shown]
            pictures.append(outputs_picture(labels, [("sampled range", ranges)], point))
    return pictures or None


def _highest(polytope: Polytope, values: Array, slanted: bool = False) -> Array:
    """Return the highest row of a polytope at each point, perhaps among its slanted rows alone."""
    highest = np.full(len(values), -np.inf)
    for form in (c.form for c in polytope if len(c.form.terms) > 1 or not slanted):
        row = sum(nearest_float(weight) * values[:, i] for i, weight in form.terms)
        highest = np.maximum(highest, row + nearest_float(form.constant))
    return highest


def _margins(case: Case, outputs: Array) -> Array:
    return np.asarray(np.minimum.reduce([_highest(target, outputs) for target in case.targets]))


def _slice(
    margins: Callable[[Array], Array], point: Array, sides: Array, names: Sequence[str], size: int
) -> Slice | None:
    """Vary the two inputs that move the margin most, far enough to meet the boundary if near."""
    widths = np.ptp(sides, axis=1)
    free = np.flatnonzero(widths > 1e-9 * np.abs(sides).max(axis=1))[:_MOST_INPUTS]
    if len(free) < 2:
        return None
    moved = np.tile(point, (len(free), 3, 1))
    moved[np.arange(len(free)), :2, free] = sides[free]
    spread = np.nan_to_num(np.ptp(margins(moved.reshape(-1, len(point))).reshape(-1, 3), axis=1))
    pair, first = np.sort(free[np.argsort(-spread)[:2]]), None
    for widening in _WIDENINGS:
        ends = sides[pair] + widening * widths[pair, None] * (-1, 1)
        across, up = (np.linspace(low, high, size) for low, high in ends)
        grid = np.tile(point, (size * size, 1))
        grid[:, pair] = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
        values = margins(grid).reshape(size, size)
        labels = names[pair[0]], names[pair[1]]
        cut = Slice(labels, across, up, values, point[pair], sides[pair])
        if (values <= 0).any() and (values > 0).any():
            return cut
        first = first or cut
    return first
