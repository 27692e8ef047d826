"""Questions about a system's true flow, and their answers in the user's terms."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from narrownet.api.posed_flow import PosedFlow
from narrownet.domains.floats import exact_box
from narrownet.domains.taylor.integrator import Grid
from narrownet.domains.taylor.tape import UnsupportedError
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.numbers import (
    Point,
    Rational,
    approximately,
    centre_of,
    float_below,
    point_box,
)
from narrownet.model.problem import Horizon
from narrownet.model.system.definition import Definition
from narrownet.model.system.lowering import MAX_TRACE_STEPS, started_at
from narrownet.model.verdict import TimedOut, Unknown, Unsat, Verdict
from narrownet.passes.chain import network_of
from narrownet.verifier.flow.ranges import Flowpipe, RangeSearch
from narrownet.verifier.flow.search import TICKS, FlowSat
from narrownet.verifier.flow.trajectory import follow, known_rows, recording
from narrownet.verifier.flow.trials import Trial
from narrownet.verifier.ranges import DEFAULT_RELATIVE_GAP, DEFAULT_SECONDS

Fields: TypeAlias = dict[str, Any]


class FlowQuestion(PosedFlow):
    """A question, with the ways to put its answers."""

    def explained(self, verdict: Verdict, budget: Budget) -> Fields:
        """Return what a `Verification` has to say of a verdict."""
        problem = self.problem
        found: Fields = {"verdict": verdict.status, "horizon": self.horizon, "_flow": self}
        found["system"] = self.description
        if isinstance(verdict, FlowSat):
            return found | _witness_fields(problem, verdict, budget)
        if not isinstance(verdict, Unknown | TimedOut):
            return found | {"reason": verdict.unproved if isinstance(verdict, Unsat) else ""}
        periods = Rational(verdict.safe_steps, TICKS)
        return found | {
            "reason": verdict.reason,
            "safe_steps": -(-verdict.safe_steps // TICKS),
            "safe_time": float_below(periods * problem.period) if problem.unsafe else None,
        }

    def trace_table(
        self, found: FlowSat | None, trace: Sequence[Point]
    ) -> tuple[list[str], list[list[str]]]:
        """Return the heading and the rows of a witness: each period's start, and its own time."""
        states = [(Rational(step), state) for step, state in enumerate(trace)]
        if found and (not states or found.time > states[-1][0]):
            states.append((found.time, found.reached))
        inputs = found.disturbances if found else ()
        rows = [
            (time * self.problem.period, *state, *(inputs[int(time)] if inputs else ()))
            for time, state in states
        ]
        heading = ["time", *self.system.names, *self.system.input_names]
        return heading, [[*map(approximately, row)] for row in rows]


def _witness_fields(problem: FlowProblem, found: FlowSat, budget: Budget) -> Fields:
    grid = Grid(min(found.step, MAX_TRACE_STEPS))
    boxes = [*map(exact_box, follow(recording(problem), found.trial, grid, budget).ranges[1:])]
    return {
        "witness": found.witness,
        "step": found.step,
        "time": float(found.time * problem.period),
        "reached": found.reached,
        "trace": (found.witness, *map(centre_of, boxes)),
        "trace_error": max(((b - a) / 2 for box in boxes for a, b in box), default=Rational(0)),
        "inputs": found.disturbances,
        "_found": found,
        "reason": "this run never meets the goal" * found.missed,
    }


def _last(question: FlowQuestion) -> int:
    if (last := question.problem.horizon.last) is None:
        raise InputError("a true flow is followed up to a given step; give --within 100, say")
    return last


def flowpipe(question: FlowQuestion, gap: Rational | None, budget: Budget) -> Flowpipe:
    """Enclose the watched values, or else the state. With no gap, as `bound` does by default."""
    flow = recording(question.problem, question.problem.watched)
    search = RangeSearch(flow, Grid.over(_last(question)), budget.jobs)
    if gap is not None:
        return search.close(float_below(gap), 0, budget)
    search.enclose(budget)
    return search.close(0, float(DEFAULT_RELATIVE_GAP), budget.slice(DEFAULT_SECONDS))


def bounds_fields(question: FlowQuestion, gap: Rational | None, budget: Budget) -> Fields:
    """Enclose it, and return what a `Bounds` has to say."""
    nothing = {"inner": None, "outer": None}
    if question.problem.empty:
        return nothing | {"reason": "there is no start"}
    try:
        found = flowpipe(question, gap, budget)
    except UnsupportedError as error:
        return nothing | {"reason": str(error)}
    if (found.outer[:, 0] > found.outer[:, 1]).any():
        return nothing | {"reason": "there is no start"}
    grid, period = found.grid, question.problem.period
    pipe = tuple(
        (float(grid.time(k) * period), float(grid.time(k + 1) * period), tuple(map(tuple, box)))
        for k, box in enumerate(known_rows(found.stretches).tolist())
    )
    reason = found.reason
    if not np.isfinite(found.outer).all():
        reason += f"; the flow is enclosed up to time {question.shown(grid.time(len(pipe)))}"
    instants = known_rows(found.instants)[:: grid.slices] if grid.stride == 1 else ()
    return {
        "inner": exact_box(found.inner) if np.isfinite(found.inner).all() else None,
        "outer": exact_box(found.outer) if np.isfinite(found.outer).all() else None,
        "tube": tuple(map(exact_box, instants)),
        "flowpipe": pipe,
        "reason": reason,
    }


def run_fields(
    system: Definition, start: Point | None, steps: int | None, budget: Budget
) -> Fields:
    """Follow a start, by default the central one, with each disturbance at its range's middle."""
    if steps is None:
        raise InputError("give the number of periods to follow it for, such as 100", "steps")
    question = FlowQuestion.of(started_at(system, start), Horizon(0, steps), with_property=False)
    problem, period, start = question.problem, system.period, centre_of(question.problem.start)
    trial = Trial(np.empty(0), np.full((1, len(problem.disturbances)), 0.5))
    try:
        found = follow(recording(problem), trial, Grid.over(steps), budget)
    except UnsupportedError as error:
        raise InputError(str(error), system.origin or None) from None
    whole = [k for k, time in enumerate(found.times) if time.denominator == 1]
    if not whole and found.reason:
        raise InputError(found.reason)
    box = exact_box(found.ranges[whole[-1]]) if whole else point_box(start)
    done = int(found.times[whole[-1]]) if whole else 0
    late = "interrupted" if budget.monitor.stopped else "timeout"
    return {
        "steps": done,
        "iterations": done,
        "start": start,
        "network": network_of(problem.field),
        "names": system.names,
        "description": question.description,
        "_flow": question,
        "point": centre_of(box),
        "enclosure": box,
        "stopped": "steps" if done == steps else "lost" if found.reason else late,
        "reason": found.reason,
        "times": tuple(float(time * period) for time in found.times),
        "trajectory": tuple(map(tuple, found.ranges.mean(axis=2).tolist())),
    }
