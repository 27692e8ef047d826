"""A survey one coordinate at a time: tubes against time, and the ranges of a bound or a pass."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import FigureBase

from narrownet.model.affine import Affine
from narrownet.report.axis import Axis
from narrownet.report.canvas import BLUE, GREEN, INK, NAVY, ORANGE, SKY, mark_steps
from narrownet.report.page import Key, Picture
from narrownet.report.reach import layers
from narrownet.report.reach.scene import View
from narrownet.report.reach.shadows import rectangle
from narrownet.report.reach.survey import Survey
from narrownet.report.run.series import line_style

_DRAWN_ORBITS = 16


def tube(found: Survey, views: Sequence[View]) -> Picture:
    """Draw each view's range at each step, with the samples, the trace and the target."""
    scene, (clock, window) = found.scene, layers.clock_of(found)
    ups = [layers.axis_of(found, view, may_be_logarithmic=True) for view in views]
    targets = [
        layers.target_shadows(found, (Affine(), view.form), (clock, up), _strip(window, up))
        if window
        else []
        for view, up in zip(views, ups, strict=True)
    ]

    def draw(figure: FigureBase) -> None:
        panels = figure.subplots(len(views), sharex=True, squeeze=False)[:, 0]
        for axes, view, up, shadows in zip(panels, views, ups, targets, strict=True):
            layers.draw_target(axes, shadows)
            if found.tube:
                times = clock.each(range(len(found.tube)))
                low, high = np.array([up.each(frame[view]) for frame in found.tube]).T
                axes.fill_between(times, low, high, fc=SKY, ec=SKY, alpha=0.75, lw=0.6)
                if len(times) <= 60:
                    axes.vlines(times, low, high, BLUE, lw=1, alpha=0.55)
                axes.plot((0, 0), (low[0], high[0]), c=GREEN, lw=2.5, zorder=4, marker="_")
            if found.samples.size:
                lines = up.floats(found.sampled(view)[:, :_DRAWN_ORBITS])
                axes.plot(
                    clock.each(range(len(lines))),
                    lines,
                    c=INK,
                    lw=0.4,
                    alpha=0.35,
                    rasterized=len(lines) > 60,
                )
            if found.trace:
                times, values = clock.each(found.trace_steps), up.each(found.traced(view))
                axes.plot(times, values, c=ORANGE, zorder=5, **line_style(found.trace))
                if scene.verdict and found.trace_steps[-1] == scene.verdict.step:
                    layers.draw_hit(axes, times[-1], values[-1])
            axes.set(title=up.label, xlim=clock.limits, ylim=up.limits)
        mark_steps(panels[-1].xaxis, clock)

    keys = [Key("initial set", GREEN, "line"), Key("tube", SKY)] * bool(found.tube)
    keys += layers.target_keys([shadow for shadows in targets for shadow in shadows])
    keys += [layers.SAMPLED_ORBITS] * bool(found.samples.size) + layers.trace_keys(found)
    caption = "At each whole step, no orbit is outside the tube. " * bool(found.tube)
    caption += "Samples are run in floats, and prove nothing. " * bool(found.samples.size)
    caption += "The target is drawn at the steps that count." * any(targets)
    return Picture("The tube" if found.tube else "Step by step", caption.strip(), draw, keys)


def _strip(window: tuple[float, float], up: Axis) -> list[tuple[float, float]]:
    low, high = up.limits
    return rectangle(window, (2 * low - high, 2 * high - low))


def bars(found: Survey, views: Sequence[View]) -> Picture:
    """Draw each coordinate's range from outside and from inside, on a scale of its own."""
    scene = found.scene
    outers = [scene.outer[i] if scene.outer else None for i in _indices(views)]
    inners = [scene.inner[i] if scene.inner else None for i in _indices(views)]
    bounded = bool(scene.outer or scene.inner)
    if not bounded:
        outers = [found.tube[0][view] if found.tube else None for view in views]
    dots = [found.sampled(view)[0] if scene.once and not bounded else np.zeros(0) for view in views]

    def draw(figure: FigureBase) -> None:
        panels = figure.subplots(len(views), squeeze=False)[:, 0]
        for axes, view, outer, inner, values in zip(
            panels, views, outers, inners, dots, strict=True
        ):
            ends = [*(outer or ()), *(inner or ())]
            axis = Axis.around(view.name, ends if bounded else ends + found.seen(view))
            for ends, colour, height in ((outer, SKY, 0.6), (inner, NAVY, 0.2)):
                if ends:
                    axes.fill_between(axis.each(ends), -height, height, fc=colour, ec=colour, lw=1)
            scatter = np.linspace(-0.45, 0.45, len(values))
            axes.plot(
                axis.floats(values), scatter, "o", ms=1.6, mew=0, c=INK, alpha=0.5, rasterized=True
            )
            if (hit := found.hit(view)) is not None:
                layers.draw_hit(axes, axis(hit), 0)
            room = max(1, 4 / len(views))
            axes.set(title=axis.label, xlim=axis.limits, ylim=(-0.9, 2 * room - 1.1), yticks=[])
            axes.spines["left"].set_visible(False)
            axes.locator_params(axis="x", nbins=5)

    keys = [Key("outer bound" if bounded else "enclosure", SKY)] * any(outers)
    keys += [Key("inner bound", NAVY)] * any(inners)
    keys += [layers.SAMPLED_POINTS] * any(np.isfinite(values).any() for values in dots)
    keys += [layers.WITNESS] * bool(scene.once and found.trace)
    caption = "Nothing is reached outside the light bar. " * any(outers)
    caption += "Both ends of the dark bar are reached, or approached. " * any(inners)
    return Picture("The ranges", caption + "Each has a scale of its own.", draw, keys)


def _indices(views: Sequence[View]) -> list[int]:
    return [view.form.terms[0][0] for view in views]
