"""A survey in the plane of two views."""

import contextlib
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import FigureBase

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.intervals import form_range
from narrownet.model.network import Floats
from narrownet.model.numbers import nearest_float
from narrownet.report.axis import Axis
from narrownet.report.canvas import (
    GREEN,
    INK,
    NAVY,
    ORANGE,
    RED,
    ROSE,
    SKY,
    step_colours,
)
from narrownet.report.floats import images
from narrownet.report.page import Key, Picture
from narrownet.report.reach import layers
from narrownet.report.reach.margin import margins
from narrownet.report.reach.scene import View
from narrownet.report.reach.shadows import Corner, hull, rectangle, shadow
from narrownet.report.reach.survey import Survey
from narrownet.report.run.series import every_step, line_style
from narrownet.report.text import visible

_GRID = 128
_PALE = "#e4eefc"
# Boxes that each fill this much of the picture would hide the rest, were they drawn in full colour.
_LOOSE = 0.15
_DRAWN_ORBITS = 16


def plane(found: Survey, title: str, pair: Sequence[View], budget: Budget) -> Picture:
    """Draw the initial set, the pieces or boxes, the target, the samples and the witness."""
    scene = found.scene
    across, up = both = [layers.axis_of(found, view) for view in pair]
    forms, of_starts = [view.form for view in pair], pair == found.views.starts
    window = rectangle(
        *((1.1 * a - 0.1 * b, 1.1 * b - 0.1 * a) for a, b in (across.limits, up.limits))
    )
    targets = layers.target_shadows(found, forms, both, window)
    curved = _curved_target(found, both, budget)
    initial = _initial(found, pair, both) if of_starts or not scene.once else []
    exact, enclosed = len(found.pieces), min(len(found.tube.get(view, ())) for view in pair)
    frames = [_polygons(found, pair, both, t) for t in range(max(exact, enclosed))]
    frames = frames if exact or not of_starts else []
    loose = {t for t in range(max(exact, not scene.once), len(frames)) if _loose(frames[t], both)}
    bounds = [] if of_starts else _bounds(found, pair, both)
    x, y = (axis.floats(found.sampled(view)) for view, axis in zip(pair, both, strict=True))
    any_samples = bool(np.isfinite(x + y).any())

    def draw(figure: FigureBase) -> None:
        axes = figure.subplots()
        layers.draw_target(axes, targets)
        if curved:
            axes.contourf(*curved, levels=(-1e300, 0), colors=[ROSE], zorder=0.5)
            axes.contour(*curved, levels=[0], colors=[RED], linewidths=0.8, zorder=3)
        _draw_frames(figure, axes, frames, exact, loose, scene.once)
        axes.add_collection(PolyCollection(initial, fc="none", ec=GREEN, lw=1.8, zorder=4))
        for key, corners in bounds:
            axes.fill(*zip(*corners, strict=True), fc="none", ec=key.colour, lw=1.2, zorder=4)
        if scene.once:
            axes.plot(x[0], y[0], "o", ms=2.4, mew=0, c=INK, alpha=0.5, zorder=3)
        else:
            lines = np.stack([x, y]).T[:_DRAWN_ORBITS]
            axes.add_collection(
                LineCollection(list(lines), colors=INK, lw=0.4, alpha=0.4, zorder=3)
            )
        if found.trace and not scene.once:
            trace = [axis.each(found.traced(view)) for view, axis in zip(pair, both, strict=True)]
            axes.plot(*trace, c=ORANGE, zorder=5, **line_style(found.trace))
            axes.plot(
                trace[0][0], trace[1][0], "o", ms=7, mfc="white", mec=GREEN, mew=1.6, zorder=5
            )
        if (hit := found.hit(pair[0])) is not None:
            layers.draw_hit(axes, across(hit), up(found.hit(pair[1])))
        axes.set(xlabel=across.label, ylabel=up.label, xlim=across.limits, ylim=up.limits)
        axes.locator_params(nbins=5)

    shade = SKY if scene.once else "#6fb1ee"
    keys = [layers.INITIAL] * bool(initial)
    keys += [Key("exact pieces", shade)] * bool(exact and frames)
    keys += [Key("enclosing boxes", shade)] * (len(frames) > exact + len(loose))
    keys += [Key("wide enclosure", _PALE)] * bool(loose)
    when = f" {visible(str(scene.horizon), 40)}" if scene.horizon.first and not scene.once else ""
    keys += [key for key, _ in bounds] + layers.target_keys(targets, when)
    keys += [Key(f"target{when}, sampled", ROSE)] * bool(curved)
    keys += [layers.SAMPLED_POINTS if scene.once else layers.SAMPLED_ORBITS] * any_samples
    keys += [layers.WITNESS] * bool(found.trace) if scene.once else layers.trace_keys(found)
    caption = _caption(found, of_starts, len(frames), any_samples)
    if scene.targets and not (targets or curved or of_starts):
        caption += " The target does not show in this view."
    return Picture(title, caption.strip(), draw, keys)


def _caption(found: Survey, of_starts: bool, frames: int, any_samples: bool) -> str:
    scene, exact, parts = found.scene, len(found.pieces), []
    if (size := len(scene.start_names if of_starts else scene.names)) > 2:
        parts.append(f"A projection from {size} dimensions: shapes that overlap here may not meet.")
    if exact and of_starts:
        parts.append("The network is affine on each piece.")
    elif exact:
        until = f" up to step {exact - 1}" * (not scene.once)
        parts.append(f"The pieces are exactly what can be reached{until}.")
    if frames > exact:
        until = f" at each step up to {frames - 1}" * (not scene.once)
        parts.append(f"The boxes enclose all that can be reached{until}, rounding included.")
    if any_samples:
        parts.append("Samples are run in floats, and prove nothing.")
    if found.trace and not every_step(found.trace):
        parts.append(f"The orbit is shown at {len(found.trace.steps)} evenly spaced steps.")
    return " ".join(parts)


def _loose(boxes: Sequence[Sequence[Corner]], both: Sequence[Axis]) -> bool:
    width, height = (high - low for low, high in (axis.limits for axis in both))
    return any((c - a) * (d - b) > _LOOSE * width * height for (a, b), _, (c, d), _ in boxes)


def _draw_frames(
    figure: FigureBase,
    axes: Axes,
    frames: Sequence[Sequence[Sequence[Corner]]],
    exact: int,
    loose: set[int],
    once: bool,
) -> None:
    pale = [box for step in sorted(loose) for box in frames[step]]
    axes.add_collection(PolyCollection(pale, color=_PALE, lw=0.5, zorder=0.3, rasterized=True))
    drawn = [(t, polygon) for t, frame in enumerate(frames) if t not in loose for polygon in frame]
    if not drawn:
        return
    steps, polygons = zip(*drawn, strict=True)
    faces = to_rgba_array([SKY] * len(steps))
    if not once:
        faces = step_colours(figure, axes, steps[-1]).to_rgba(np.array(steps))
    edges = np.where(np.less(steps, exact)[:, None], faces * (0.72, 0.75, 0.85, 1), faces)
    # A piece that is a point or a segment has only its outline to show.
    widths = [0.5 if len(set(polygon)) > 2 else 2.2 for polygon in polygons]
    shapes = PolyCollection(
        polygons, fc=faces, ec=edges, lw=widths, capstyle="round", rasterized=True
    )
    axes.add_collection(shapes)


def _polygons(
    found: Survey, pair: Sequence[View], both: Sequence[Axis], step: int
) -> list[list[Corner]]:
    sides = list(zip(pair, both, strict=True))
    if step < len(found.pieces):
        shapes = (
            [axis.each(piece[view]).tolist() for view, axis in sides]
            for piece in found.pieces[step]
        )
        return [hull(zip(x, y, strict=True)) for x, y in shapes]
    limits = [axis.each(found.tube[view][step]) for view, axis in sides]
    if step < len(found.boxes):
        x, y = (
            np.clip(axis.floats(found.boxes[step][:, found.views.all.index(view)]), *ends)
            for (view, axis), ends in zip(sides, limits, strict=True)
        )
        if np.isfinite(x + y).all():
            return list(map(rectangle, x.T.tolist(), y.T.tolist()))
    return [rectangle(*(ends.tolist() for ends in limits))]


def _initial(found: Survey, pair: Sequence[View], both: Sequence[Axis]) -> list[list[Corner]]:
    """Return the box around each initial set, cut by its constraints in this plane."""
    shift = found.scene.problem.network.outputs * found.scene.once
    forms = [Affine(tuple((i - shift, a) for i, a in view.form.terms)) for view in pair]
    outlines = []
    for case, starts in zip(found.scene.problem.cases, found.starts, strict=True):
        ranges = (form_range(form.substitute(starts.forms), starts.box) for form in forms)
        box = rectangle(
            *(axis.each(ends).tolist() for axis, ends in zip(both, ranges, strict=True))
        )
        cut = shadow(case.init, forms, both, box)
        outlines.append(cut.corners if cut else box)
    return outlines


def _bounds(
    found: Survey, pair: Sequence[View], both: Sequence[Axis]
) -> list[tuple[Key, list[Corner]]]:
    """Return the outer bound that was found, if both views are coordinates of it."""
    outer, indices = found.scene.outer, [view.coordinate for view in pair]
    ranges = [outer[i] for i in indices if outer and i is not None and i < len(outer)]
    if len(ranges) < 2:
        return []
    corners = rectangle(
        *(axis.each(ends).tolist() for axis, ends in zip(both, ranges, strict=True))
    )
    return [(Key("outer bound", NAVY, "outline"), corners)]


def _curved_target(
    found: Survey, both: Sequence[Axis], budget: Budget
) -> tuple[Floats, Floats, Floats] | None:
    """Return a grid and the margin on it, for a planar system whose unsafe set is not linear."""
    scene = found.scene
    if not scene.delay or len(scene.names) != 2:
        return None
    x, y = np.meshgrid(*(np.linspace(*axis.limits, _GRID) for axis in both))
    states = [
        float(a.offset) + float(a.unit) * z.ravel() for a, z in zip(both, (x, y), strict=True)
    ]
    rest = [0.0] * (scene.problem.states - 2)
    rest += [nearest_float((low + high) / 2) for low, high in scene.problem.disturbances]
    grid = np.vstack([*states, *(np.full(x.size, value) for value in rest)])
    with contextlib.suppress(OutOfTime):
        margin = margins(scene.targets, images(scene.problem.network, grid, budget))
        if (margin <= 0).any() and np.isfinite(margin).all():
            return x, y, margin.reshape(x.shape)
    return None
