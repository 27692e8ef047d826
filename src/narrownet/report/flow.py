"""Pictures of a true flow: its flowpipe over time and in two coordinates, with sample runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import FigureBase

from narrownet.formats.float_run import run_in_floats
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.network import Floats
from narrownet.model.problem import Region
from narrownet.report.axis import Axis
from narrownet.report.canvas import GREEN, NAVY, ORANGE, RED, SKY
from narrownet.report.page import Key, Picture
from narrownet.report.run.series import MAX_SERIES, in_panels, stacked

_MOST_PLANES, _MOST_ROWS, _PIXELS = 6, 400, 120
_PIPE = Key("flowpipe", SKY)
_RUNS, _WITNESS = Key("sample runs", NAVY, "line"), Key("witness", ORANGE, "line")
_SETS = Key("unsafe", RED, "hatched"), Key("goal", GREEN, "hatched")


@dataclass(frozen=True)
class FlowScene:
    """`pipe[k]` encloses the state from `times[k]` to `times[k + 1]`, in periods.

    A run has a row of (x, t, w, h) for each of `times`, as far as it goes. There is at least one;
    the first is the witness if there is one, which is at `reached` at the time `met`.
    """

    problem: FlowProblem
    names: Sequence[str]
    times: Floats
    pipe: Floats
    runs: Sequence[Floats]
    met: float | None = None
    reached: Floats | None = None

    @property
    def sets(self) -> list[tuple[Region, Key]]:
        """The sets of the property."""
        regions = self.problem.unsafe, self.problem.reach
        return [(r, key) for r, key in zip(regions, _SETS, strict=True) if r and r.polytopes]

    @property
    def keys(self) -> list[Key]:
        """The legend."""
        keys = [_PIPE] * bool(len(self.pipe)) + [_WITNESS] * (self.met is not None)
        return [*keys, _RUNS, *(key for _, key in self.sets)]

    def axis(self, i: int) -> Axis:
        """Return an axis that shows the runs, and the flowpipe unless that dwarfs them."""
        values = np.concatenate([run[:, i] for run in self.runs])
        low, high = values.min(), values.max()
        room = 3 * (high - low) or np.inf
        ends = np.clip(self.pipe[:, i], low - room, high + room)
        low, high = ends.min(initial=low), ends.max(initial=high)
        return Axis.around(self.names[i], [low - (high - low) / 8, high + (high - low) / 8])


def flow_pictures(scene: FlowScene, plane: tuple[int, int] | None) -> list[Picture]:
    """Return the pictures: in the plane of two given coordinates, or else of the likeliest."""
    count = len(scene.names)
    read = _read_by_property(scene)
    order = sorted(range(count), key=lambda i: (i not in scene.problem.flowing, i not in read))
    pairs = (
        [plane] if plane else sorted(combinations(order[:4], 2), key=lambda p: order.index(p[1]))
    )
    pictures = [_over_time(scene, part) for part in in_panels(sorted(order[:MAX_SERIES]))]
    planes = [_in_plane(scene, plane or (min(pair), max(pair))) for pair in pairs[:_MOST_PLANES]]
    return [*planes[:1], *pictures, *planes[1:]]


def _depths(region: Region, points: Floats) -> Floats:
    """Return a number for each point that is at most 0 in the region."""
    points = points[:, : region.graph.inputs]
    values = np.hstack([points, run_in_floats(region.graph, points)])
    depths = np.full(len(points), np.inf)
    for polytope in region.polytopes:
        worst = np.full(len(points), -1e30)
        for side in polytope:
            terms = (float(weight) * values[:, i] for i, weight in side.form.terms)
            worst = np.maximum(worst, sum(terms, float(side.form.constant)))
        depths = np.fmin(depths, worst)
    return depths


def _read_by_property(scene: FlowScene) -> set[int]:
    read: set[int] = set()
    for region, _ in scene.sets:
        read.update(i for p in region.polytopes for side in p for i, _ in side.form.terms)
        read.update(i for node in region.graph.nodes for i in node.sources.ravel().tolist())
    return read


def _places(axis: Axis) -> tuple[Floats, Floats]:
    """Return evenly spread places on an axis, and the numbers that they stand for."""
    places = np.linspace(*axis.limits, _PIXELS)
    return places, places * float(axis.unit) + float(axis.offset)


def _shade(axes: Axes, x: Floats, y: Floats, depths: Floats, key: Key) -> None:
    depths = np.clip(depths.reshape(len(y), len(x)), -1e30, 1e30)
    if depths.min() < 0:
        area = axes.contourf(x, y, depths, [-2e30, 0], colors=[key.colour], alpha=0.2, zorder=3)
        area.set_hatch("///")
        area.set_edgecolor(key.colour)


def _thinned(scene: FlowScene) -> tuple[Floats, Floats]:
    """Return the flowpipe in few enough boxes, with the times at which they begin and end."""
    firsts = np.arange(0, len(scene.pipe), max(len(scene.pipe) // _MOST_ROWS, 1))
    if not len(firsts):
        return scene.times[:0], scene.pipe
    lows = np.minimum.reduceat(scene.pipe[:, :, 0], firsts)
    highs = np.maximum.reduceat(scene.pipe[:, :, 1], firsts)
    return scene.times[[*firsts, len(scene.pipe)]], np.stack([lows, highs], -1)


def _draw_runs(scene: FlowScene, axes: Axes, lines: Sequence[tuple[Floats, Floats]]) -> None:
    for k, (x, y) in enumerate(lines):
        if k == 0 and scene.met is not None:
            axes.plot(x, y, color=ORANGE, linewidth=1.6, zorder=5)
        else:
            axes.plot(x, y, color=NAVY, linewidth=0.6 if len(lines) > 1 else 1.4, zorder=4)


def _over_time(scene: FlowScene, coordinates: Sequence[int]) -> Picture:
    period, horizon = float(scene.problem.period), scene.problem.horizon
    end, guide = max(scene.times[-1], 1e-9), scene.runs[0]
    clock = Axis.around("time", [0, end * period])
    # A single instant is drawn with some width.
    counted = np.linspace(min(horizon.first, 0.985 * end), end, _PIXELS)
    rows = guide[np.minimum(np.searchsorted(scene.times, counted), len(guide) - 1)]

    def draw(figure: FigureBase) -> None:
        times, pipe = _thinned(scene)
        panels = figure.subplots(len(coordinates), sharex=True, squeeze=False)[:, 0]
        for axes, i in zip(panels, coordinates, strict=True):
            axis = scene.axis(i)
            if len(pipe):
                low, high = axis.floats(np.vstack([pipe[:, i], pipe[-1:, i]])).T
                axes.fill_between(clock.floats(times * period), low, high, step="post", color=SKY)
            places, values = _places(axis)
            points = np.tile(rows, (_PIXELS, 1))
            points[:, i] = values.repeat(_PIXELS)
            for region, key in scene.sets:
                _shade(axes, clock.floats(counted * period), places, _depths(region, points), key)
            moments = clock.floats(scene.times * period)
            _draw_runs(scene, axes, [(moments[: len(r)], axis.floats(r[:, i])) for r in scene.runs])
            if scene.met is not None and scene.reached is not None:
                axes.plot(clock(scene.met * period), axis(scene.reached[i]), "*", c=RED, zorder=6)
            axes.set(xlim=clock.limits, ylim=axis.limits, title=axis.label)
        panels[-1].set_xlabel(clock.label)

    return Picture("Over time", _caption(scene, ""), draw, scene.keys, stacked(len(coordinates)))


def _in_plane(scene: FlowScene, pair: tuple[int, int]) -> Picture:
    (i, j), guide = pair, scene.runs[0]
    guide = guide[min(np.searchsorted(scene.times, scene.problem.horizon.first), len(guide) - 1) :]

    def draw(figure: FigureBase) -> None:
        axes, across, up = figure.subplots(), scene.axis(i), scene.axis(j)
        _, pipe = _thinned(scene)
        x, y = across.floats(pipe[:, i]), up.floats(pipe[:, j])
        corners = np.stack([x[:, [0, 1, 1, 0]], y[:, [0, 0, 1, 1]]], -1)
        axes.add_collection(PolyCollection(list(corners), color=SKY, linewidth=0.5))
        (x, xs), (y, ys) = _places(across), _places(up)
        for region, key in scene.sets:
            points = np.tile(guide[np.argmin(_depths(region, guide))], (_PIXELS**2, 1))
            points[:, i], points[:, j] = np.tile(xs, _PIXELS), ys.repeat(_PIXELS)
            _shade(axes, x, y, _depths(region, points), key)
        _draw_runs(scene, axes, [(across.floats(r[:, i]), up.floats(r[:, j])) for r in scene.runs])
        if scene.reached is not None:
            axes.plot(across(scene.reached[i]), up(scene.reached[j]), "*", c=RED, zorder=6)
        axes.set(xlim=across.limits, ylim=up.limits, xlabel=across.label, ylabel=up.label)

    caption = _caption(scene, " when it comes closest to the set")
    return Picture(f"{scene.names[i]} and {scene.names[j]}", caption, draw, scene.keys)


def _caption(scene: FlowScene, when: str) -> str:
    text = "No run leaves the flowpipe, between samples too. " * bool(len(scene.pipe))
    guide = "the witness" if scene.met is not None else "one sample run"
    sliced = f"A set is drawn with its other variables at the values that {guide} has{when}."
    return text + sliced * bool(scene.sets)
