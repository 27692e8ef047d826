"""A survey one coordinate at a time: tubes against time, and the ranges of a bound or a pass."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import FigureBase

from narrownet.model.affine import Affine
from narrownet.report.axis import Axis, rounded
from narrownet.report.canvas import BLUE, GREEN, INK, NAVY, ORANGE, SKY, mark_steps
from narrownet.report.page import Key, Picture
from narrownet.report.reach import layers
from narrownet.report.reach.scene import View
from narrownet.report.reach.shadows import rectangle
from narrownet.report.reach.survey import Survey
from narrownet.report.run.series import line_style, stacked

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
            if ranges := found.tube.get(view):
                times = clock.each(range(len(ranges)))
                low, high = np.array([up.each(ends) for ends in ranges]).T
                axes.fill_between(
                    times, low, high, color=SKY, alpha=0.75, lw=0.6, rasterized=len(times) > 200
                )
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
            if layers.hit_shows(found, clock):
                layers.draw_hit(
                    axes, clock(scene.verdict and scene.verdict.step), up(found.hit(view))
                )
            axes.set(title=up.label, xlim=clock.limits, ylim=up.limits)
        mark_steps(panels[-1].xaxis, clock)

    enclosed = any(found.tube.get(view) for view in views)
    keys = [Key("initial set", GREEN, "line"), Key("tube", SKY)] * enclosed
    keys += layers.target_keys([shadow for shadows in targets for shadow in shadows])
    keys += [layers.SAMPLED_ORBITS] * bool(found.samples.size) + layers.trace_keys(found)
    caption = "At each whole step, no orbit is outside the tube. " * enclosed
    caption += "Samples are run in floats, and prove nothing. " * bool(found.samples.size)
    caption += "The target is drawn at the steps that count." * any(targets)
    return Picture(
        "The tube" if enclosed else "Step by step", caption.strip(), draw, keys, stacked(len(views))
    )


def _strip(window: tuple[float, float], up: Axis) -> list[tuple[float, float]]:
    low, high = up.limits
    return rectangle(window, (2 * low - high, 2 * high - low))


def bars(found: Survey, views: Sequence[View]) -> Picture:
    """Draw each coordinate's range from outside and from inside, on a scale of its own."""
    scene, none = found.scene, np.zeros(0)
    indices = [view.form.terms[0][0] for view in views]
    if scene.outer or scene.inner:
        outers, inners = (
            [rounded(box[i]) if box else () for i in indices] for box in (scene.outer, scene.inner)
        )
        dots = [none] * len(views)
        places = [
            Axis.around(v.name, (*a, *b)) for v, a, b in zip(views, outers, inners, strict=True)
        ]
    else:
        outers = [next(iter(found.tube[view]), ()) for view in views]
        inners, dots = [()] * len(views), [found.sampled(view).ravel() for view in views]
        places = [layers.axis_of(found, view) for view in views]
    level = Axis("", (-1, 1))
    targets = [
        layers.target_shadows(found, (Affine(), view.form), (level, axis), _strip((-2, 2), axis))
        for view, axis in zip(views, places, strict=True)
    ]

    def draw(figure: FigureBase) -> None:
        for i, axes in enumerate(figure.subplots(len(views), squeeze=False)[:, 0]):
            axis = places[i]
            turned = [s._replace(corners=[(y, x) for x, y in s.corners]) for s in targets[i]]
            layers.draw_target(axes, turned)
            for ends, colour, height in ((outers[i], SKY, 0.62), (inners[i], NAVY, 0.2)):
                if ends:
                    axes.fill_between(axis.each(ends), -height, height, color=colour, lw=1)
            spread = np.linspace(-0.45, 0.45, len(dots[i]))
            axes.scatter(axis.floats(dots[i]), spread, 3, INK, lw=0, alpha=0.5, rasterized=True)
            if (hit := found.hit(views[i])) is not None:
                layers.draw_hit(axes, axis(hit), 0)
            axes.set(title=axis.label, xlim=axis.limits, ylim=level.limits, yticks=[])
            axes.spines["left"].set_visible(False)
            axes.locator_params(axis="x", nbins=5)

    keys = [Key("outer bound", SKY)] * any(outers) + [Key("inner bound", NAVY)] * any(inners)
    keys += layers.target_keys([shadow for shadows in targets for shadow in shadows])
    keys += [layers.SAMPLED_POINTS] * any(np.isfinite(values).any() for values in dots)
    keys += [layers.WITNESS] * bool(scene.once and found.trace)
    caption = "Nothing is reached outside a light bar. " * any(outers)
    caption += "Both ends of a dark bar are reached, or approached. " * any(inners)
    caption += "Each coordinate has a scale of its own."
    return Picture("The ranges", caption, draw, keys, 0.03 + 0.2 * len(views))
