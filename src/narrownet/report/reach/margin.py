"""How far orbits are from the target: one number, in any dimension."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import FigureBase

from narrownet.model.affine import Affine
from narrownet.model.network import Floats
from narrownet.model.query import Polytope
from narrownet.report.axis import Axis, Real
from narrownet.report.canvas import BLUE, INK, ORANGE, RED, ROSE, mark_steps
from narrownet.report.page import Key, Picture
from narrownet.report.reach import layers
from narrownet.report.reach.scene import in_floats
from narrownet.report.reach.survey import Survey
from narrownet.report.run.series import line_style

_MAX_TERMS = 2000
_MEANING = "The margin is how far a point misses the nearest target, along its worst constraint."
_SAMPLES = " Samples are run in floats, and prove nothing."


def _scaled(target: Polytope) -> list[Affine]:
    return [c.form / max((abs(a) for _, a in c.form.terms), default=1) for c in target]


def margins(targets: Sequence[Polytope], frames: Floats) -> Floats:
    """Return the margin of frames whose coordinates run along the first axis."""
    least = np.full(frames.shape[1:], np.inf)
    for target in targets:
        values = [in_floats(form, frames) for form in _scaled(target)]
        least = np.minimum(least, np.max(values, axis=0) if values else -np.inf)
    return least


def margin(found: Survey) -> list[Picture]:
    """Draw the margins of the samples and the trace: by step, or for one pass as a histogram."""
    scene, targets = found.scene, list(map(_scaled, found.scene.targets))
    terms = sum(len(form.terms) for target in targets for form in target)
    if not all(targets) or not 0 < terms <= _MAX_TERMS:
        return []
    sampled = margins(scene.targets, found.samples)[scene.delay :]
    known = sampled[np.isfinite(sampled)]
    points = found.trace.points[scene.delay :] if found.trace else ()
    traced: list[Real] = [min(max(f(p) for f in target) for target in targets) for p in points]
    if not known.size and (scene.once or not traced):
        return []
    values = [0, *traced, *((float(known.min()), float(known.max())) if known.size else ())]
    axis, title = Axis.around("margin", values), "Distance from the target"
    met = scene.verdict is not None and scene.verdict.step is not None

    def histogram(figure: FigureBase) -> None:
        axes = figure.subplots()
        axes.axvspan(axis.limits[0], 0, fc=ROSE, lw=0)
        axes.axvline(0, c=RED, lw=0.8)
        axes.hist(axis.floats(known), 48, range=axis.limits, color=BLUE, alpha=0.7, rwidth=0.9)
        if traced:
            layers.draw_hit(axes, axis(traced[0]), 0)
        axes.set(xlabel=axis.label, ylabel="samples", xlim=axis.limits)
        axes.locator_params(nbins=5)

    def by_step(figure: FigureBase) -> None:
        axes, (clock, window) = figure.subplots(), layers.clock_of(found)
        if window:
            axes.fill_between(window, axis.limits[0], 0, fc=ROSE, lw=0)
            axes.plot(window, (0, 0), c=RED, lw=0.8)
        if known.size:
            axes.plot(
                clock.each(range(len(sampled))),
                axis.floats(sampled),
                c=INK,
                lw=0.4,
                alpha=0.35,
                rasterized=True,
            )
        if found.trace and traced:
            steps = [step - scene.delay for step in found.trace.steps[scene.delay :]]
            axes.plot(clock.each(steps), axis.each(traced), c=ORANGE, **line_style(found.trace))
            if scene.verdict and steps[-1] == scene.verdict.step:
                layers.draw_hit(axes, clock(steps[-1]), axis(traced[-1]))
        axes.set(ylabel=axis.label, xlim=clock.limits, ylim=axis.limits)
        mark_steps(axes.xaxis, clock)

    caption = _MEANING + _SAMPLES * bool(known.size)
    if scene.once:
        keys = [Key("target", ROSE), Key("sampled points", BLUE), *[layers.WITNESS] * met]
        return [Picture(title, caption, histogram, keys)]
    keys = [Key("target, at the steps that count", ROSE)] * bool(layers.clock_of(found)[1])
    keys += [layers.SAMPLED_ORBITS] * bool(known.size) + layers.trace_keys(found)
    return [Picture(title, caption, by_step, keys)]
