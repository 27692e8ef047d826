"""One validated run of a true flow."""

from dataclasses import dataclass, replace

import numpy as np

from narrownet.domains.taylor.integrator import CompiledFlow, Floats, Grid, Integrator, Status
from narrownet.model.budget import Budget
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Graph
from narrownet.model.numbers import Rational
from narrownet.verifier.flow.cells import cause_of, within_budget
from narrownet.verifier.flow.trials import Trial


@dataclass(frozen=True)
class Trajectory:
    """`ranges[k]` has a low and a high end for each watched value at `times[k]` periods.

    `reason` says why it ends early, unless it does not or time ran out.
    """

    times: list[Rational]
    ranges: Floats
    reason: str = ""


def recording(problem: FlowProblem, watched: Graph | None = None) -> CompiledFlow:
    """Return a flow without its property, whose runs record `watched`, or else the state."""
    state = Graph(problem.field.inputs, (), np.arange(len(problem.start)))
    return CompiledFlow(replace(problem, unsafe=None, reach=None), watched or state)


def known_rows(ranges: Floats) -> Floats:
    """Return the leading rows whose ends are all finite."""
    return ranges[: int(np.cumprod(np.isfinite(ranges).all(axis=(1, 2))).sum())]


def follow(flow: CompiledFlow, trial: Trial, grid: Grid, budget: Budget) -> Trajectory:
    """Return a run at the instants of a grid, as far as it can be enclosed."""
    run = Integrator(flow, grid)
    run.begin_point(trial.start, trial.chosen, grid.last)
    status = within_budget(run, budget)
    ranges = known_rows(run.record.instants[:, :, :2])
    reason = cause_of(run) if status >= Status.TOUCHING else ""
    return Trajectory([grid.time(k) for k in range(len(ranges))], ranges, reason)
