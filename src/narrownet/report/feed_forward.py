"""Pictures of one pass through a network: a slice of its inputs, and its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from narrownet.report.canvas import BLUE, INK, NAVY, ORANGE, RED, ROSE, SKY
from narrownet.report.page import Key, Picture
from narrownet.report.text import visible

Array: TypeAlias = NDArray[Any]

MAX_OUTPUTS = 16


@dataclass(frozen=True)
class Slice:
    """`margins[i, j]`, at most 0 in the target, where two inputs are `across[j]` and `up[i]`.

    The other inputs are those of a point. `box` has the (low, high) of the two among the starts.
    """

    names: tuple[str, str]
    across: Array
    up: Array
    margins: Array
    point: Array
    box: Array


def slice_picture(cut: Slice, what: str, others: int) -> Picture:
    """Show the target's boundary around a point, which `what` names."""
    inside = cut.margins <= 0

    def draw(figure: FigureBase) -> None:
        axes, grid = figure.subplots(), (cut.across, cut.up, cut.margins)
        if np.ptp(finite := cut.margins[np.isfinite(cut.margins)].tolist() or [0]) > 0:
            levels = np.linspace(max(min(finite), 0), max(*finite, 0), 9)[1:-1]
            if (np.diff(levels) > 0).all():
                axes.contour(*grid, levels, colors=SKY, linewidths=0.7)
        if inside.any():
            axes.contourf(*grid, [min(finite) - 1, 0], colors=ROSE)
            if not inside.all():
                axes.contour(*grid, [0], colors=RED, linewidths=1.4)
        corner, (width, height) = cut.box[:, 0], np.ptp(cut.box, axis=1)
        axes.add_patch(
            Rectangle(tuple(corner), width, height, fill=False, edgecolor=NAVY, zorder=3)
        )
        axes.plot(*cut.point, "*", color=ORANGE, markeredgecolor=INK, markersize=13, zorder=4)
        axes.set(xlim=cut.across[[0, -1]], ylim=cut.up[[0, -1]])
        axes.set(xlabel=visible(cut.names[0], 30), ylabel=visible(cut.names[1], 30))
        axes.locator_params(nbins=5)

    caption = "Sampled in floats, so it proves nothing."
    if others:
        caption += f" The two inputs that matter most here vary; the other {others} stay fixed."
    if not inside.any():
        caption += " No sample of this slice is in the target."
    keys = [Key(what, ORANGE, "star"), Key("box of the starts", NAVY, "outline")]
    keys += [Key("target", ROSE)] * bool(inside.any()) + [Key("equal margin", SKY, "line")]
    return Picture("The boundary near the point", caption, draw, keys)


def outputs_picture(
    names: Sequence[str],
    bars: Sequence[tuple[str, Array]],
    point: tuple[str, Array] | None = None,
) -> Picture:
    """Show a row for each output: named ranges, the widest first, and the values at a point."""
    shown = np.arange(len(names))
    if len(names) > MAX_OUTPUTS:
        shown = np.sort(np.argsort(-point[1])[:MAX_OUTPUTS]) if point else shown[:MAX_OUTPUTS]
    rows, colours = np.arange(len(shown)), (SKY, BLUE)

    def draw(figure: FigureBase) -> None:
        axes = figure.subplots()
        for (_, ranges), colour, height in zip(bars, colours, (0.6, 0.25), strict=False):
            low, high = ranges[shown].T
            axes.barh(rows, high - low, height, low, color=colour, edgecolor=colour)
        if point:
            axes.plot(point[1][shown], rows, "*", color=ORANGE, markeredgecolor=INK, markersize=12)
        axes.use_sticky_edges = False
        axes.set_yticks(rows, [visible(names[i], 24) for i in shown.tolist()])
        axes.set(ylim=(len(shown) - 0.4, -0.6))
        axes.locator_params(axis="x", nbins=5)

    keys = [Key(name, colour) for (name, _), colour in zip(bars, colours, strict=False)]
    keys += [Key(point[0], ORANGE, "star")] if point else []
    cut = f"{len(shown)} of {len(names):,} are shown." if len(shown) < len(names) else ""
    return Picture("The outputs", cut, draw, keys, min(0.35 + 0.09 * len(shown), 1.2))
