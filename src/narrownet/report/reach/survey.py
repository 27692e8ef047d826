"""What there is to draw for a scene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.network import Floats
from narrownet.model.numbers import Box
from narrownet.report.axis import Real, rounded
from narrownet.report.reach.scene import Scene, View, Views, in_floats
from narrownet.report.replay import Path

Range: TypeAlias = tuple[Real, Real]
# A polytope: for each view, its value at each vertex.
Shape: TypeAlias = dict[View, Sequence[Real]]


class InitialSet(Protocol):
    """It lies within the points forms(p), for p in `box`."""

    @property
    def box(self) -> Box: ...
    @property
    def forms(self) -> Sequence[Affine]: ...


@dataclass(frozen=True)
class Survey:
    """Frame by frame: `samples`, then `pieces` or else `boxes`, and a view's `tube` around either.

    The last axes of `samples` are frames and orbits. `boxes` has a row for each of `views.all`.
    `trace` is the witness's orbit, or the only one that there is. `inner` has values that a search
    reached.
    """

    scene: Scene
    starts: Sequence[InitialSet]
    views: Views
    samples: Floats
    trace: Path | None
    pieces: Sequence[Sequence[Shape]] = ()
    boxes: Sequence[Floats] = ()
    tube: Mapping[View, Sequence[Range]] = field(default_factory=dict)
    inner: Mapping[View, Sequence[Real]] = field(default_factory=dict)

    def sampled(self, view: View) -> Floats:
        """Return the samples' values, by frame and orbit."""
        return in_floats(view.form, self.samples)[: self.scene.frames]

    def traced(self, view: View) -> list[Real]:
        """Return the trace's values, at `trace_steps`."""
        points = self.trace.points if self.trace else ()
        return [view.form(point) for point in points[: len(self.trace_steps)]]

    @property
    def trace_steps(self) -> Sequence[int]:
        """The steps of the trace that are the user's: with a delay, it runs one further."""
        steps = self.trace.steps if self.trace else ()
        return steps[: max(len(steps) - self.scene.delay, 1)]

    def hit(self, view: View) -> Real | None:
        """Return the value where the witness meets the target."""
        verdict = self.scene.verdict
        if self.scene.once:
            return self.traced(view)[0] if self.trace else None
        return view.form(rounded(verdict.reached)) if verdict and verdict.reached else None

    def seen(self, view: View) -> list[Real]:
        """Return values that true orbits take, among them the extremes of those followed."""
        values = self.sampled(view)
        values = values[np.isfinite(values)]
        known = [float(values.min()), float(values.max())] if values.size else []
        known += [*self.traced(view), *self.inner.get(view, ())]
        known += [x for frame in self.pieces for piece in frame for x in piece[view]]
        if (hit := self.hit(view)) is not None:
            known.append(hit)
        inner, index = self.scene.inner, view.coordinate
        if inner and index is not None and index < len(inner):
            known += rounded(inner[index])
        return [min(known), max(known)] if known else []
