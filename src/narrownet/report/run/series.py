"""Pictures of any orbit: its coordinates against time and against each other, and float errors."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from matplotlib.figure import FigureBase

from narrownet.orbit.floats import Divergence
from narrownet.report.axis import Axis
from narrownet.report.canvas import BLUE, GREEN, ORANGE, PURPLE, RED, mark_steps, step_colours
from narrownet.report.page import Key, Picture
from narrownet.report.replay import Path
from narrownet.report.text import whole

T = TypeVar("T")

MAX_SERIES = 12
_DOTTED_STEPS = 60


def in_panels(items: Sequence[T], most: int = 4) -> list[Sequence[T]]:
    """Share coordinates evenly among as few pictures as can hold them."""
    count = math.ceil(len(items) / most)
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def stacked(panels: int) -> float:
    """Return the height of a picture with so many panels, one above the other."""
    return max(1, 0.28 * panels)


def every_step(path: Path) -> bool:
    """Whether no step was skipped."""
    return path.steps[-1] == len(path.steps) - 1


def line_style(path: Path) -> dict[str, Any]:
    """Return how to plot a path: a line may join only steps that follow each other."""
    if not every_step(path):
        return {"ls": "", "marker": "o", "ms": 2, "mew": 0}
    return {"marker": "o", "ms": 3} if len(path.steps) <= _DOTTED_STEPS else {"lw": 1}


def _spacing(path: Path) -> str:
    if every_step(path):
        return "Every step is shown."
    return f"{len(path.steps)} evenly spaced steps are shown, up to step {whole(path.steps[-1])}."


def against_time(title: str, path: Path, names: Sequence[str]) -> list[Picture]:
    """Draw each of the first coordinates, step by step."""

    def picture(indices: Sequence[int]) -> Picture:
        def draw(figure: FigureBase) -> None:
            panels = figure.subplots(len(indices), sharex=True, squeeze=False)[:, 0]
            clock = Axis.steps(path.steps[-1])
            for axes, i in zip(panels, indices, strict=True):
                values = [point[i] for point in path.points]
                axis = Axis.along(names[i], values)
                axes.plot(clock.each(path.steps), axis.each(values), c=BLUE, **line_style(path))
                axes.set(title=axis.label, xlim=clock.limits, ylim=axis.limits)
            mark_steps(panels[-1].xaxis, clock)

        return Picture(title, _spacing(path), draw, height=stacked(len(indices)))

    return [picture(part) for part in in_panels(range(min(len(names), MAX_SERIES)))]


def plane(path: Path, names: Sequence[str]) -> list[Picture]:
    """Draw the first two coordinates that move against each other, if there are two."""
    columns = zip(names, zip(*path.points, strict=True), strict=True)
    moving = [(name, values) for name, values in columns if len(set(values)) > 1][:2]

    def draw(figure: FigureBase) -> None:
        axes, last = figure.subplots(), path.steps[-1]
        across, up = (Axis.along(name, values) for name, values in moving)
        x, y = across.each(moving[0][1]), up.each(moving[1][1])
        if every_step(path):
            axes.plot(x, y, c=BLUE, lw=0.6, alpha=0.4)
        colours = step_colours(figure, axes, last).to_rgba(Axis.steps(last).each(path.steps))
        axes.scatter(x, y, 16, colours, lw=0, zorder=3)
        axes.plot(x[0], y[0], "o", ms=9, mfc="none", mec=ORANGE, mew=1.4, zorder=4)
        axes.set(xlabel=across.label, ylabel=up.label, xlim=across.limits, ylim=up.limits)
        axes.locator_params(nbins=5)

    caption = _spacing(path) + " The other coordinates are projected away." * (len(names) > 2)
    keys = [Key("start", ORANGE, "ring")]
    return [Picture("The orbit", caption, draw, keys)] if len(moving) == 2 else []


def errors(runs: Sequence[Divergence]) -> Picture:
    """Draw how far each inexact run is from the exact one."""
    colours = (RED, PURPLE, GREEN)

    def draw(figure: FigureBase) -> None:
        axes = figure.subplots()
        for run, colour in zip(runs, colours, strict=False):
            digits = [math.log10(e) if 0 < e < math.inf else np.nan for e in run.errors]
            axes.plot(digits, c=colour, marker="o", ms=2 * (len(digits) <= _DOTTED_STEPS))
            if run.wrong_at is not None:
                axes.axvline(run.wrong_at, c=colour, lw=0.8, ls=":")
        axes.set_ylabel("log₁₀ of the error")
        mark_steps(axes.xaxis, Axis.steps(max(len(run.errors) for run in runs)))

    keys = [
        Key(
            f"{run.name}: "
            + ("right" if run.wrong_at is None else f"wrong at step {run.wrong_at:,}"),
            colour,
            "line",
        )
        for run, colour in zip(runs, colours, strict=False)
    ]
    caption = (
        "The greatest error in a coordinate, for runs in floats and for an exact run from a nudged "
        "start. An error of 0 is not drawn."
    )
    return Picture("Inexact runs", caption, draw, keys)
