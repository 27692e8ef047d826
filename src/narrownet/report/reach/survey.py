"""Gathers what there is to draw for a scene, within a budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.intervals import form_range
from narrownet.model.network import Floats
from narrownet.model.numbers import ONE, ZERO, Point
from narrownet.model.problem import Case
from narrownet.model.query import Polytope, box_constraints, stated_ends
from narrownet.report.axis import Real, rounded
from narrownet.report.reach import sets
from narrownet.report.reach.orbits import sampled, traced, whole_start
from narrownet.report.reach.scene import (
    MAX_CASES,
    MAX_TARGETS,
    Scene,
    View,
    Views,
    choose_views,
    in_floats,
)
from narrownet.report.replay import Path
from narrownet.report.text import counted, whole
from narrownet.verifier.bounding.forward import engine
from narrownet.verifier.bounding.forward.flow import Loop
from narrownet.verifier.bounding.forward.starts import Starts, UnboundedError

Range = tuple[Real, Real]

# An enclosure this many times wider than all that the orbits cover would hide them.
_TOO_WIDE = 6
_ENDLESS_STEPS = 200


@dataclass(frozen=True)
class Survey:
    """Frame by frame: `samples`, then `pieces` or else `boxes`, and the `tube` around either.

    The last axes of `samples` are frames and orbits. `boxes` has a row for each of `views.all`.
    `trace` is the witness's orbit, or the only one that there is.
    """

    scene: Scene
    starts: Sequence[Starts]
    views: Views
    samples: Floats
    trace: Path | None
    pieces: Sequence[Sequence[sets.Shape]] = ()
    boxes: Sequence[Floats] = ()
    tube: Sequence[dict[View, Range]] = ()

    def sampled(self, view: View) -> Floats:
        """Return the samples' values, by frame and orbit."""
        return in_floats(view.form, self.samples)[: self.scene.steps + 1]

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
        known += self.traced(view)
        known += [x for frame in self.pieces for piece in frame for x in piece[view]]
        if (hit := self.hit(view)) is not None:
            known.append(hit)
        inner, index = self.scene.inner, view.coordinate
        if inner and index is not None and index < len(inner):
            known += rounded(inner[index])
        return [min(known), max(known)] if known else []


def survey(scene: Scene, budget: Budget, notes: list[str]) -> Survey | None:
    """Return what to draw, if there is a start, and add to `notes` what that leaves out."""
    start = whole_start(scene)
    scene, starts = _narrowed(scene, start, budget, notes)
    if not starts:
        return None
    free = max(len(s.box) for s in starts) + 2 * sum(a < b for a, b in scene.problem.disturbances)
    only = not free and len(starts) == 1 and not scene.once and not scene.problem.disturbances
    last = scene.horizon.last if scene.horizon.last is not None else _ENDLESS_STEPS
    if scene.verdict and scene.verdict.step is not None:
        last = scene.verdict.step
    elif only:
        start = tuple(form.constant for form in starts[0].forms)
    trace = start and traced(scene, start, last, budget.slice(budget.left * (0.9 if only else 0.3)))
    if trace and not scene.once and trace.steps[-1] < last:
        notes.append(f"The orbit is drawn up to step {whole(trace.steps[-1])} of {whole(last)}.")

    network = scene.problem.network
    loop = None if only or not engine.accepts(scene.problem) else Loop(scene.problem)
    samples = np.zeros((network.outputs + network.inputs * scene.once, 0, 0))
    if loop:
        samples = sampled(scene, loop, starts, budget.slice(budget.left * 0.3))
    rows = samples.reshape(len(samples), samples[0].size)
    spread = np.fmax.reduce(rows, 1, initial=-np.inf) - np.fmin.reduce(rows, 1, initial=np.inf)
    moves = [
        bool(width > 1e-12 or (trace and len({point[i] for point in trace.points}) > 1))
        for i, width in enumerate(spread)
    ]
    found = Survey(scene, starts, choose_views(scene, moves), samples, trace or None)
    if only:
        return found
    views, frames = found.views.all, 1 if scene.once else scene.steps + 1
    found = replace(found, pieces=sets.pieces(scene, free, views, budget.slice(budget.left * 0.2)))
    if loop and len(found.pieces) < frames:
        found = replace(found, boxes=sets.boxes(scene, loop, starts, views, budget))
    found = replace(found, tube=_tube(found))
    if not scene.once and (scene.horizon.last is None or scene.steps < last):
        notes.append(f"The pictures follow sets for the first {counted(scene.steps, 'step')} only.")
    if len(found.tube) < frames:
        where = (
            f"ends at step {len(found.tube) - 1}: beyond, it" if found.tube else "is not drawn: it"
        )
        notes.append(
            f"The enclosure {where} is too wide to help, or too slow to find. It is a quick one, "
            "made for the pictures; the answer does not rest on it."
        )
    return found


def _narrowed(
    scene: Scene, witness: Point | None, budget: Budget, notes: list[str]
) -> tuple[Scene, list[Starts]]:
    """Keep a few bounded initial sets that share their targets, the witness's first."""
    problem = scene.problem
    cases = sorted(problem.cases, key=lambda case: not (witness and _holds(case.init, witness)))
    chosen = [case for case in cases if case.targets == cases[0].targets][:MAX_CASES]
    if len(chosen) < len(cases):
        notes.append(f"The pictures show {len(chosen)} of the {len(cases):,} initial sets.")
    kept, windowed = {}, False
    for case in chosen:
        try:
            starts = Starts.of(case.init, problem.states, budget)
        except UnboundedError:
            case, windowed = (
                replace(case, init=case.init + _window(case, problem.states, witness)),
                True,
            )
            starts = Starts.of(case.init, problem.states, budget)
        if starts:
            kept[case] = starts
    if windowed:
        notes.append("The initial set is unbounded, and the pictures show only a part of it.")
    if not kept:
        notes.append("There is no start to draw.")
    elif len(cases[0].targets) > MAX_TARGETS:
        notes.append(f"The pictures show {MAX_TARGETS} of the {len(cases[0].targets):,} targets.")
    return replace(scene, problem=replace(problem, cases=tuple(kept))), list(kept.values())


def _holds(polytope: Polytope, point: Point) -> bool:
    return all(constraint.holds(point) for constraint in polytope)


def _window(case: Case, size: int, witness: Point | None) -> Polytope:
    """Return a box around the witness and the ends that the initial set states."""
    lows, highs = stated_ends(case.init)
    box = []
    for i in range(size):
        known = [ends[i] for ends in (lows, highs) if i in ends] + list((witness or ())[i : i + 1])
        low, high = min(known, default=ZERO), max(known, default=ZERO)
        room = max(ONE, abs(low), abs(high))
        box.append((low - room, high + room))
    return box_constraints(box)


def _tube(found: Survey) -> list[dict[View, Range]]:
    """Return each view's tightest known range in each frame, while that says something."""
    scene, views = found.scene, found.views.all
    given = ([scene.outer] if scene.outer else []) if scene.once else scene.tube[: scene.steps + 1]
    seen = {view: found.seen(view) or [0, 0] for view in views}
    widest = max(high - low for low, high in seen.values())
    allowed = {
        view: _TOO_WIDE * max(b - a, widest / 1000) or math.inf for view, (a, b) in seen.items()
    }
    tube = []
    for step in range(max(len(found.pieces), len(found.boxes), len(given))):
        frame = {}
        for row, view in enumerate(views):
            ranges: list[Sequence[Real]] = [(-math.inf, math.inf)]
            if step < len(found.pieces):
                values = [x for piece in found.pieces[step] for x in piece[view]]
                ranges.append((min(values), max(values)))
            elif step < len(found.boxes):
                low, high = found.boxes[step][:, row]
                ranges.append((float(low.min()), float(high.max())))
            if step < len(given) and view.form.terms[-1][0] < len(given[step]):
                ranges.append(rounded(form_range(view.form, given[step])))
            frame[view] = max(ends[0] for ends in ranges), min(ends[1] for ends in ranges)
        if not all(high - low < allowed[view] for view, (low, high) in frame.items()):
            break
        tube.append(frame)
    return tube
