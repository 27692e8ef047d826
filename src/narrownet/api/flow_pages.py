"""What the page of a true flow says, and what its pictures show."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from narrownet.api.bounds_table import bounds_table
from narrownet.api.flow import FlowQuestion
from narrownet.api.results import Bounds, Run, Verification
from narrownet.domains.taylor.integrator import Floats, Grid
from narrownet.domains.taylor.tape import UnsupportedError
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError, NarrownetWarning, quoted
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Graph
from narrownet.model.numbers import Point, Rational, point_box
from narrownet.model.problem import Horizon
from narrownet.model.system.continuous import lower_flow
from narrownet.report.flow import FlowScene, flow_pictures
from narrownet.report.page import Page, Picture, Table, Tone
from narrownet.report.text import number
from narrownet.verifier.flow.ranges import RangeSearch
from narrownet.verifier.flow.search import FlowSat
from narrownet.verifier.flow.trajectory import follow, known_rows, recording
from narrownet.verifier.flow.trials import Trial

_RUNS, _TRIES, _ENDLESS_PERIODS = 10, 200, 100
_GAP, _SECONDS_TO_TIGHTEN = 0.02, 2.0
_TONES: dict[str, Tone] = {"unsat": "good", "sat": "bad", "done": "plain", "bounded": "plain"}


def flow_page(
    result: Run | Verification | Bounds,
    question: FlowQuestion,
    title: str | None,
    plane: Sequence[str],
    budget: Budget,
) -> Page:
    """Return the page of a run, a verdict or bounds."""
    witness = result._found if isinstance(result, Verification) else None
    start = result.start if isinstance(result, Run) else None
    pictures, notes = _pictures(question, plane, budget, witness, start)
    facts = [("horizon", question.horizon), ("about", question.description)]
    facts += [("reason", result.reason)] * bool(result.reason)
    if isinstance(result, Run):
        kind, answer = "A run", "done" if result.stopped == "steps" else "stopped"
        meaning = f"at time {question.shown(result.steps)}, by validated integration."
        rows = zip(result.names, map(number, result.start), map(number, result.point), strict=True)
        tables = [Table.of("The point", ["", "start", "end"], rows, len(result.names), "")]
    elif isinstance(result, Bounds):
        kind, answer = "Bounds", "gap open" if result.reason else "bounded"
        meaning = f"The range of each value {question.horizon}, from inside and outside."
        tables = [bounds_table(result)]
    else:
        kind, answer, meaning = "A verdict", result.verdict, _meaning(result, question)
        heading, trace = question.trace_table(witness, result.trace)
        tables = [Table.of("The witness trace", heading, trace, len(trace), "")] * bool(trace)
    tone = _TONES.get(answer, "open")
    return Page(title or kind, answer, tone, meaning, facts, pictures, tables, notes)


def _meaning(result: Verification, question: FlowQuestion) -> str:
    if found := result._found:
        what = "has not met the goal by" if found.missed else "is unsafe at"
        return f"A run {what} time {result.time:.10g}."
    if result.verdict == "unsat":
        return f"The property holds for every run, {question.horizon}."
    safe = question.shown(Rational(result.safe_time or 0) / question.problem.period)
    return "No witness was found, and no proof." + f" All is safe before time {safe}." * (
        bool(result.safe_time)
    )


def _pictures(
    question: FlowQuestion,
    plane: Sequence[str],
    budget: Budget,
    witness: FlowSat | None = None,
    start: Point | None = None,
) -> tuple[list[Picture], list[str]]:
    """Return the pictures of all starts, or of one, and notes on what they leave out."""
    names, horizon = question.system.names, question.problem.horizon
    pair = _pair(plane, names)
    if question.problem.empty and start is None:
        return [], []
    last = horizon.last
    if last is None:
        last = witness.step + 1 if witness else horizon.first + _ENDLESS_PERIODS
    problem, grid = _with_property(question), Grid.over(last)
    if start is not None:
        problem = replace(problem, start=point_box(start), initially=None)
    pipe, notes = np.empty((0, len(names), 2)), []
    try:
        runs = _runs(problem, grid, witness, start is not None, budget.slice(budget.left / 3))
        if start is None:
            pipe = _flowpipe(problem, grid, budget)
            if len(pipe) < grid.rows - 1:
                notes.append(f"The flowpipe ends at time {question.shown(grid.time(len(pipe)))}.")
    except UnsupportedError:
        runs = []
    if not runs:
        return [], ["No run could be followed, so there are no pictures."]
    times = np.array([float(grid.time(k)) for k in range(grid.rows)])
    scene = FlowScene(problem, names, times, pipe, runs)
    if witness:
        scene = replace(scene, met=float(witness.time), reached=np.array(witness.reached, float))
    return flow_pictures(scene, pair), notes


def _flowpipe(problem: FlowProblem, grid: Grid, budget: Budget) -> Floats:
    """Tighten it where it reaches furthest, and then at its end."""
    pipes = []
    for first in (0, grid.last):
        until = replace(problem, horizon=Horizon(first, grid.last))
        search = RangeSearch(recording(until), grid, 1)
        search.enclose(budget.slice(budget.left / 2))
        pipes.append(search.close(0, _GAP, budget.slice(_SECONDS_TO_TIGHTEN)).stretches)
    lows, highs = np.moveaxis(np.array(pipes), -1, 0)
    return known_rows(np.stack([lows.max(axis=0), highs.min(axis=0)], -1))


def _pair(plane: Sequence[str], names: Sequence[str]) -> tuple[int, int] | None:
    if not plane:
        return None
    if len(plane) != 2 or plane[0] == plane[1] or not set(plane) <= set(names):
        known = ", ".join(names[:12])
        raise InputError(
            f"{quoted(','.join(plane))} is not two of the coordinates {known}", "plane"
        )
    return names.index(plane[0]), names.index(plane[1])


def _with_property(question: FlowQuestion) -> FlowProblem:
    """A bound or a run leaves the property out of its question, but the pictures show it."""
    system, problem = question.system, question.problem
    if problem.unsafe or problem.reach or not (system.unsafe or system.reach):
        return problem
    with warnings.catch_warnings(action="ignore", category=NarrownetWarning):
        return lower_flow(system, system.horizon or problem.horizon)


def _runs(
    problem: FlowProblem, grid: Grid, witness: FlowSat | None, alone: bool, budget: Budget
) -> list[Floats]:
    """Return the witness, the central run, and runs from corners and from inner points."""
    inputs, count = problem.field.inputs, len(problem.disturbances)
    flow = recording(problem, Graph(inputs, (), np.arange(inputs)))
    random, free = np.random.default_rng(0), len(flow.free)
    trials = [witness.trial] if witness else []
    trials.append(Trial(np.full(free, 0.5), np.full((1, count), 0.5)))
    for k in range(0 if alone or not free + count else _TRIES):
        shares, chosen = (
            random.random(free),
            random.integers(2, size=(min(grid.last + 1, 999), count)),
        )
        trials.append(Trial(shares.round() if k % 2 else shares, chosen.astype(float)))
    runs: list[Floats] = []
    for trial in trials:
        if len(runs) == _RUNS or (runs and budget.spent):
            break
        if len(found := follow(flow, trial, grid, budget).ranges):
            runs.append(found.mean(axis=2))
    return runs
