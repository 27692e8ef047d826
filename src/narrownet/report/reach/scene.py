"""What the pictures of a verdict or a bound are about, and the directions in which they look."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.network import Floats
from narrownet.model.numbers import Box, nearest_float
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import Polytope
from narrownet.model.verdict import Sat

MAX_TARGETS = 200
MAX_SERIES = 12
# Sets are followed for at most so many steps; for fewer where the horizon lies far beyond that.
MAX_STEPS, GLIMPSE = 1000, 50
_SPELLED_TERMS = 3


class View(NamedTuple):
    """A linear function of a frame, to be drawn along an axis."""

    name: str
    form: Affine

    @property
    def coordinate(self) -> int | None:
        """Which coordinate it is, if it is one."""
        return self.form.terms[0][0] if len(self.form.terms) == 1 else None


@dataclass(frozen=True)
class Scene:
    """A problem and what was found. `names` are the leading coordinates, the user's own.

    The others, and the problem's horizon, are `delay` steps late. `verdict` is in the user's steps.
    A loop has a *frame* for each step: its state. With `start_names` the network is applied once,
    and the one frame is the outputs followed by the start.
    """

    problem: Problem
    names: Sequence[str]
    start_names: Sequence[str] = ()
    delay: int = 0
    verdict: Sat | None = None
    inner: Box | None = None
    outer: Box | None = None
    tube: Sequence[Box] = ()

    @property
    def once(self) -> bool:
        """Whether the network is applied once."""
        return bool(self.start_names)

    @property
    def tied(self) -> bool:
        """Whether the coordinates after the user's copy the start; else they start at 0."""
        size = len(self.names)
        return any(
            len(c.form.terms) == 2 and c.form.terms[1][0] >= size
            for case in self.problem.cases
            for c in case.init
        )

    @property
    def horizon(self) -> Horizon:
        """The user's steps that count."""
        first, last = self.problem.horizon.first, self.problem.horizon.last
        return Horizon(first - self.delay, None if last is None else last - self.delay)

    @property
    def steps(self) -> int:
        """How far to follow sets."""
        last = self.horizon.last
        if self.verdict and self.verdict.step is not None and not self.once:
            last = max(self.verdict.step, min(2 if last is None else last, 2))
        return last if last is not None and last <= MAX_STEPS else GLIMPSE

    @property
    def frames(self) -> int:
        """How many frames that makes."""
        return 1 if self.once else self.steps + 1

    @cached_property
    def targets(self) -> Sequence[Polytope]:
        """The first targets of the cases, which all have the same."""
        return self.problem.cases[0].targets[:MAX_TARGETS] if self.problem.cases else ()

    def coordinate(self, index: int) -> View:
        """Return the view of one of the user's coordinates."""
        return View(self.names[index], Affine.variable(index))

    def start_coordinate(self, index: int) -> View:
        """Return the view of one input of a network that is applied once."""
        form = Affine.variable(self.problem.network.outputs + index)
        return View(self.start_names[index], form)


class Views(NamedTuple):
    """The views to draw against time, against each other, and for the start of a single pass."""

    series: Sequence[View]
    plane: Sequence[View]
    starts: Sequence[View]

    @property
    def all(self) -> list[View]:
        """Each of them once."""
        return list(dict.fromkeys([*self.series, *self.plane, *self.starts]))


def choose_views(scene: Scene, motion: Sequence[int]) -> Views:
    """Look first where the target does, and then at the coordinates with the most `motion`."""
    size = len(scene.names)
    forms = [c.form for target in scene.targets for c in target if c.form.terms]
    forms = [Affine(f.terms) / f.terms[0][1] for f in forms if f.terms[-1][0] < size]
    read = {i for form in forms for i, _ in form.terms}
    ranked = sorted(range(size), key=lambda i: (i not in read, -motion[i]))
    series = [scene.coordinate(i) for i in sorted(ranked[:MAX_SERIES])]
    plane = [scene.coordinate(i) for i in sorted(ranked[:2])]
    if len(read) > 2:
        wanted = dict.fromkeys([*forms, *(view.form for view in plane)])
        plane = [View(_spelled(form, scene.names), form) for form in wanted][:2]
        series = [view for view in plane if view.coordinate is None and not scene.once] + series
    offset = scene.problem.network.outputs
    inputs = sorted(range(len(scene.start_names)), key=lambda i: -motion[offset + i])
    starts = [scene.start_coordinate(i) for i in sorted(inputs[:2])]
    if size == 1 and scene.once:
        plane = [scene.start_coordinate(inputs[0]), *plane]
    elif size > 2 and sum(map(bool, motion[:size])) < 2:
        plane = []
    return Views(series, *(pair if len(pair) == 2 else () for pair in (plane, starts)))


def _spelled(form: Affine, names: Sequence[str]) -> str:
    text = ""
    for i, weight in form.terms[:_SPELLED_TERMS]:
        factor = "" if abs(weight) == 1 else f"{nearest_float(abs(weight)):.3g}·"
        text += f" {'−' if weight < 0 else '+'} {factor}{names[i]}"
    return text.removeprefix(" + ") + " …" * (len(form.terms) > _SPELLED_TERMS)


def in_floats(form: Affine, frames: Floats) -> Floats:
    """Return a form's values on frames whose coordinates run along the first axis."""
    total = np.full(frames.shape[1:], nearest_float(form.constant))
    with np.errstate(all="ignore"):
        for i, weight in form.terms:
            total += nearest_float(weight) * frames[i]
    return total
