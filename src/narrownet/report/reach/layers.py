"""What the pictures of a survey have in common: their axes, the target and the witness."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from narrownet.model.affine import Affine
from narrownet.report.axis import Axis
from narrownet.report.canvas import GREEN, GREY, ORANGE, RED, ROSE
from narrownet.report.page import Key
from narrownet.report.reach.scene import View
from narrownet.report.reach.shadows import Corner, Shadow, shadow
from narrownet.report.reach.survey import Survey

INITIAL = Key("initial set", GREEN, "outline")
SAMPLED_ORBITS = Key("sampled orbits", GREY, "line")
SAMPLED_POINTS = Key("sampled points", GREY, "dot")
WITNESS = Key("witness", ORANGE, "star")

# The picture reaches out to the target's edge if that is within so many times its own size.
_NEAR = 3


def axis_of(found: Survey, view: View, may_be_logarithmic: bool = False) -> Axis:
    """Return an axis that shows the orbits, the tube, and the nearest edges of the target."""
    if may_be_logarithmic and not found.samples.size:
        axis = Axis.along(view.name, found.traced(view))
        if axis.logarithmic:
            return axis
    values = found.seen(view) + [end for ends in found.tube.get(view, ()) for end in ends] or [0]
    low, high = min(values), max(values)
    forms = [c.form for target in found.scene.targets for c in target if c.form.terms]
    edges = [
        -form.constant / form.terms[0][1]
        for form in forms
        if Affine(form.terms) == view.form * form.terms[0][1]
    ]
    for outside in ([e for e in edges if e <= low], [e for e in edges if e >= high]):
        edge = min(outside, key=lambda e: abs(e - low), default=None)
        if edge is not None and (
            low == high or max(low - edge, edge - high) <= _NEAR * (high - low)
        ):
            values.append(edge)
    return Axis.around(view.name, values)


def target_shadows(
    found: Survey, forms: Sequence[Affine], axes: Sequence[Axis], window: list[Corner]
) -> list[Shadow]:
    """Return the parts of `window` that the target covers, or may cover."""
    if any(axis.logarithmic for axis in axes):
        return []
    return [s for target in found.scene.targets if (s := shadow(target, forms, axes, window))]


def draw_target(axes: Axes, shadows: Sequence[Shadow]) -> None:
    """Fill the target, and hatch where it takes other coordinates to tell."""
    sure, unsure = (
        {tuple(s.corners) for s in shadows if s.whole == whole} for whole in (True, False)
    )
    axes.add_collection(
        PolyCollection(sorted(unsure), fc="none", ec="#eba3ac", lw=0.9, hatch="////", zorder=0.4)
    )
    axes.add_collection(PolyCollection(sorted(sure), fc=ROSE, ec="none", zorder=0.5))
    axes.add_collection(PolyCollection(sorted(sure), fc="none", ec=RED, lw=0.8, zorder=3))


def target_keys(shadows: Sequence[Shadow], when: str = "") -> list[Key]:
    """Return the legend of `draw_target`."""
    keys = {
        True: Key(f"target{when}", ROSE),
        False: Key(f"target{when}, if other coordinates agree", RED, "hatched"),
    }
    return [key for whole, key in keys.items() if any(s.whole == whole for s in shadows)]


def trace_keys(found: Survey) -> list[Key]:
    """Return the legend of the trace and of `draw_hit`."""
    if not found.trace:
        return []
    if found.hit(found.views.series[0]) is None:
        return [Key("the only orbit", ORANGE, "line")]
    return [Key("witness trace", ORANGE, "line"), Key("it meets the target", ORANGE, "star")]


def draw_hit(axes: Axes, x: float, y: float) -> None:
    """Mark the witness."""
    axes.plot(x, y, "*", ms=12, c=ORANGE, mec="white", mew=0.7, zorder=6, clip_on=False)


def clock_of(found: Survey) -> tuple[Axis, tuple[float, float] | None]:
    """Return the axis of the steps drawn, and the stretch of it in which the target counts."""
    horizon = found.scene.horizon
    last = max(
        [*found.trace_steps[-1:], found.scene.steps * bool(found.samples.size or found.tube)]
    )
    clock = Axis.steps(last)
    if horizon.first > last:
        return clock, None
    room, end = (
        min(-clock.limits[0], clock(1) * 0.4),
        last if horizon.last is None else min(horizon.last, last),
    )
    return clock, (clock(horizon.first) - room, clock(end) + room)


def hit_shows(found: Survey, clock: Axis) -> bool:
    """Whether the witness meets the target within the steps drawn."""
    verdict = found.scene.verdict
    return bool(verdict and verdict.reached and clock(verdict.step) <= clock.limits[1])
