"""Gathers what there is to draw for a scene, within a budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from narrownet.api.survey import sets
from narrownet.api.survey.narrowing import narrowed
from narrownet.api.survey.orbits import sampled, traced, whole_start
from narrownet.domains.affine.program import supports
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.intervals import form_range
from narrownet.model.network import Floats
from narrownet.report.axis import Real, rounded
from narrownet.report.page import Picture
from narrownet.report.reach.pictures import pictures
from narrownet.report.reach.scene import (
    Scene,
    View,
    choose_views,
)
from narrownet.report.reach.survey import Range, Survey
from narrownet.report.replay import Path
from narrownet.report.text import counted, whole
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.starts import Starts, UnboundedError

# An enclosure this many times wider than all that the orbits cover would hide them.
_TOO_WIDE = 6
_ENDLESS_STEPS = 200
# These may never finish, so none gets all the time that there is.
_SAMPLE_SECONDS, _PIECE_SECONDS, _BOX_SECONDS, _SEARCH_SECONDS = 4.0, 2.0, 8.0, 4.0


def reach_pictures(scene: Scene, budget: Budget) -> tuple[list[Picture], list[str]]:
    """Return the pictures, and notes on what they leave out."""
    notes: list[str] = []
    with np.errstate(all="ignore"):
        try:
            found = survey(scene, share := budget.slice(budget.left * 0.9), notes)
        except OutOfTime:
            return [], ["There was no time to lay out the initial set, so there are no pictures."]
        except UnboundedError:
            return [], ["The initial set is too large to draw."]
        if found is None:
            return [], notes
        if share.spent:
            notes.append("Time ran out while drawing, so some orbits and sets may be missing.")
        return pictures(found, notes, budget), notes


def survey(scene: Scene, budget: Budget, notes: list[str]) -> Survey | None:
    """Return what to draw, if there is a start, and add to `notes` what that leaves out."""
    start = whole_start(scene)
    problem, starts = narrowed(scene.problem, start, budget, notes)
    if not starts:
        return None
    scene = replace(scene, problem=problem)
    alone = len(starts) == 1 and not (starts[0].box or problem.disturbances or scene.once)
    last = _ENDLESS_STEPS if scene.horizon.last is None else scene.horizon.last
    if scene.verdict and scene.verdict.step is not None:
        last = scene.verdict.step
    elif alone:
        start = tuple(form.constant for form in starts[0].forms)
    trace = (
        traced(scene, start, last, budget if alone else budget.slice(budget.left / 3))
        if start
        else None
    )
    endless = scene.horizon.last is None and not (scene.verdict and scene.verdict.witness)
    if trace and not scene.once and (trace.steps[-1] < last or endless):
        notes.append(f"The orbit is drawn up to step {whole(trace.steps[-1])} only.")

    loop = None if alone or not supports(problem.graph) else Loop(problem)
    samples = np.zeros((problem.network.outputs + problem.states * scene.once, 0, 0))
    if loop:
        samples = sampled(scene, loop, starts, budget.slice(min(budget.left / 3, _SAMPLE_SECONDS)))
    found = Survey(scene, starts, choose_views(scene, _motion(samples, trace)), samples, trace)
    if alone:
        return found
    if not scene.once and (endless or scene.steps < last):
        notes.append(f"The pictures follow sets for the first {counted(scene.steps, 'step')} only.")
    found = _enclosed(found, starts, loop, budget)
    if min(map(len, found.tube.values())) < scene.frames:
        notes.append(
            "Where an enclosure is missing, the quick one made for the pictures was too wide to "
            "help or too slow to find. The answer does not rest on it."
        )
    return found


def _motion(samples: Floats, trace: Path | None) -> list[int]:
    """Return 2 for each coordinate that changes with time, 1 if only between orbits, and else 0."""
    motion = []
    for i, values in enumerate(samples):
        in_time, between = ((np.abs(np.diff(values, axis=a)) > 1e-12).any() for a in (0, 1))
        in_time |= bool(trace and len({point[i] for point in trace.points}) > 1)
        motion.append(2 if in_time else int(between))
    return motion


def _enclosed(found: Survey, starts: Sequence[Starts], loop: Loop | None, budget: Budget) -> Survey:
    """Add exact pieces if they are few, else boxes; for one pass, a search if those are loose."""
    scene, views = found.scene, found.views.all
    pieces = sets.pieces(scene, starts, views, budget.slice(min(budget.left / 5, _PIECE_SECONDS)))
    found = replace(found, pieces=pieces)
    if loop and len(pieces) < scene.frames:
        found = replace(
            found, boxes=sets.boxes(scene, loop, starts, views, budget.slice(_BOX_SECONDS))
        )
    given = ([scene.outer] if scene.outer else []) if scene.once else scene.tube[: scene.frames]
    known: dict[View, Sequence[Sequence[Real]]] = {
        view: [
            rounded(form_range(view.form, box))
            for box in given
            if view.form.terms[-1][0] < len(box)
        ]
        for view in views
    }
    found = replace(found, tube=_tube(found, known))
    if scene.once and not given and not all(found.tube.values()):
        outputs = [view for view in views if view.form.terms[-1][0] < len(scene.names)]
        seen = {view: found.seen(view) or (0, 0) for view in outputs}
        spans = {view: high - low for view, (low, high) in seen.items()}
        searched = sets.searched(scene, spans, budget.slice(_SEARCH_SECONDS))
        for view, (inner, outer) in searched.items():
            found, known[view] = replace(found, inner={**found.inner, view: inner}), [outer]
        found = replace(found, tube=_tube(found, known))
    return found


def _tube(found: Survey, known: Mapping[View, Sequence[Sequence[Real]]]) -> dict[View, list[Range]]:
    """Return each view's tightest range in each frame, for as long as that says something."""
    seen = {view: found.seen(view) or [0, 0] for view in found.views.all}
    widest = max(high - low for low, high in seen.values())
    tube: dict[View, list[Range]] = {view: [] for view in seen}
    for row, (view, (least, most)) in enumerate(seen.items()):
        allowed = _TOO_WIDE * max(most - least, widest / 1000) or math.inf
        for step in range(found.scene.frames):
            ranges = [(-math.inf, math.inf), *known[view][step : step + 1]]
            if step < len(found.pieces):
                values = [x for piece in found.pieces[step] for x in piece[view]]
                ranges.append((min(values), max(values)))
            elif step < len(found.boxes):
                lows, highs = found.boxes[step][:, row]
                ranges.append((float(lows.min()), float(highs.max())))
            low, high = max(ends[0] for ends in ranges), min(ends[1] for ends in ranges)
            if not high - low < allowed:
                break
            tube[view].append((low, high))
    return tube
