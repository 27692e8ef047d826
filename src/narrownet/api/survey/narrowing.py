"""Cuts a problem down to the few bounded initial sets that a picture can show."""

from dataclasses import replace

from narrownet.model.budget import Budget
from narrownet.model.numbers import ONE, ZERO, Point
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Polytope, box_constraints, stated_ends
from narrownet.report.reach.scene import MAX_TARGETS
from narrownet.verifier.loops.starts import Starts, UnboundedError

MAX_CASES = 8


def narrowed(
    problem: Problem, witness: Point | None, budget: Budget, notes: list[str]
) -> tuple[Problem, list[Starts]]:
    """Keep cases that share their targets, the witness's first. Add to `notes` what is lost."""
    cases = sorted(problem.cases, key=lambda case: not (witness and _holds(case.init, witness)))
    chosen = [case for case in cases if case.targets == cases[0].targets][:MAX_CASES]
    if len(chosen) < len(cases):
        notes.append(f"The pictures show {len(chosen)} of the {len(cases):,} initial sets.")
    kept = {}
    for case in chosen:
        try:
            starts = Starts.of(case.init, problem.states, budget, problem.initially)
        except UnboundedError:
            case = replace(case, init=case.init + _window(case, problem.states, witness))
            starts = Starts.of(case.init, problem.states, budget, problem.initially)
        if starts:
            kept[case] = starts
    if any(case not in chosen for case in kept):
        notes.append("The initial set is unbounded, and the pictures show only a part of it.")
    if not kept:
        notes.append("There is no start to draw.")
    elif len(cases[0].targets) > MAX_TARGETS:
        notes.append(f"The pictures show {MAX_TARGETS} of the {len(cases[0].targets):,} targets.")
    return replace(problem, cases=tuple(kept)), list(kept.values())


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
