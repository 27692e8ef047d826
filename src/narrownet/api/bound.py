"""The least and greatest value of each output."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from narrownet.api import results
from narrownet.api.deadline import WHILE_READING, Overdue, enforced
from narrownet.api.declared import Networks
from narrownet.api.question import (
    Question,
    Subject,
    asked_horizon,
    load_declared,
    load_subject,
    pose,
)
from narrownet.api.report import notebook_html, reported
from narrownet.api.system import System, true_flow, watching
from narrownet.api.workers import cores
from narrownet.formats.files import PathLike
from narrownet.model.budget import TIME_RAN_OUT, Budget, Monitor
from narrownet.model.errors import InputError
from narrownet.model.numbers import Number, Rational, rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.verdict import Ranges
from narrownet.verifier import ranges

if TYPE_CHECKING:
    from narrownet.api.flow import FlowQuestion


class Bounds(results.Bounds):
    __doc__ = results.Bounds.__doc__

    def _repr_html_(self) -> str:
        return notebook_html(self)


@reported
def bound(
    query: Subject,
    network: Networks | None = None,
    *,
    steps: int | str | None = None,
    within: int | str | None = None,
    forever: bool = False,
    of: str | Sequence[str] = (),
    fixed_points: bool = False,
    gap: Number | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    as_real: bool = False,
    tube: bool = True,
    report: PathLike | None = None,
    plane: Sequence[str] = (),
    monitor: Monitor | None = None,
) -> Bounds:
    """Enclose what a query's starts, or a system's, reach over the horizon. Targets are ignored.

    The horizon is by default one step, or the last step of a system's property. The inner and outer
    ends come within `gap` of each other; by default, within 1% of the widest range or as close as
    ten more seconds allow. With `fixed_points`, enclose instead the starts that one step leaves
    where they are. Without `tube`, the result has no box for each step. With `of`, enclose those
    expressions of a system in place of its state.
    """
    budget = Budget.of(timeout, cores() if jobs is None else jobs, monitor)
    wanted = None if gap is None else rational(gap, "gap")
    if wanted is not None and wanted < 0:
        raise InputError("it cannot be negative; give 0 or more", "gap")
    if fixed_points and (steps is not None or within is not None or forever):
        raise InputError("they have no horizon; leave that out", "fixed_points")
    try:
        with enforced(budget):
            subject = load_subject(query, as_real)
            horizon = asked_horizon(subject, steps, within, forever) or Horizon.of()
            if steps is None and within is None and horizon.last is not None:
                horizon = Horizon(horizon.last, horizon.last)
            horizon = Horizon.of(forever=True) if fixed_points else horizon
            if of and (fixed_points or not isinstance(subject, System)):
                raise InputError("they are bounded along a system's runs; leave this out", "of")
            posed = watching(subject, of) if of and isinstance(subject, System) else subject
            declared, flow = load_declared(subject, network), None
            if (definition := true_flow(posed)) and not fixed_points:
                from narrownet.api.flow import FlowQuestion

                flow = FlowQuestion.of(definition, horizon, with_property=False)
            else:
                question = pose(posed, declared, horizon, with_target=False)
    except Overdue:
        return Bounds(None, None, (), 0.0, "unread", reason=WHILE_READING)
    if flow:
        return _bound_flow(flow, wanted, tube, budget)
    started = time.perf_counter()
    enclose = ranges.fixed_points if fixed_points else ranges.bound
    found = Ranges(None, None, reason=TIME_RAN_OUT)
    with suppress(Overdue), enforced(budget):
        found = enclose(_without_targets(question), wanted, budget)
    if question.system:
        found = question.system.shown(found)
    return Bounds(
        found.inner,
        found.outer,
        (question.system and question.system.watched) or question.names,
        time.perf_counter() - started,
        "at the fixed points" if fixed_points else str(horizon),
        found.tube if tube else (),
        found.reason,
        question.system.description if question.system else None,
        question,
        subject if isinstance(subject, System) else None,
    )


def _bound_flow(
    question: "FlowQuestion", gap: Rational | None, tube: bool, budget: Budget
) -> Bounds:
    from narrownet.api.flow import bounds_fields

    started = time.perf_counter()
    found: dict[str, Any] = {"inner": None, "outer": None, "reason": TIME_RAN_OUT}
    with suppress(Overdue), enforced(budget):
        found = bounds_fields(question, gap, budget)
    found |= {} if tube else {"tube": (), "flowpipe": ()}
    found |= {"horizon": question.horizon, "system": question.description, "_flow": question}
    names = question.problem.watched_names or question.system.names
    return Bounds(names=names, seconds=time.perf_counter() - started, **found)


def _without_targets(question: Question) -> Problem:
    """Return the problem on the user's own network: a target on X and Y would have widened it."""
    problem = question.problem
    if question.network is None:
        return problem
    size = question.network.inputs
    inits = dict.fromkeys(
        tuple(c for c in case.init if all(i < size for i, _ in c.form.terms))
        for case in problem.cases
    )
    cases = tuple(Case(init, ()) for init in inits)
    return Problem(question.network.with_notes({}), cases, problem.horizon)
