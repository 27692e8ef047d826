"""Rules that take no step: they are about the starts alone, in exact arithmetic.

["empty", m]: the multipliers m refute the starts' constraints. With null for m, the case has no
target, and no operator has a domain to leave.

["apart", [m, ...]]: the horizon ends at step 0. Each target has multipliers that refute the starts'
constraints followed by its own, or null if the negation of one of its own is evident.

["start"]: the horizon is from step 0 to a later one. A section follows for step 0, and then one for
the other steps.
"""

from dataclasses import replace
from typing import Any

from narrownet.checker.terms import Section, refute, require
from narrownet.model.facts import Facts
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import ProofError, Records


def check(problem: Problem, case: Case, first: Any, records: Records, section: Section) -> None:
    """Check a section with one of these rules."""
    facts, last = Facts(problem.states).assume(case.init), problem.horizon.last
    match first:
        case ["empty", None]:
            require(not case.targets, "the case has targets")
            total = not any(activation.undefined for activation in problem.graph.activations)
            require(total, "an operator may be undefined")
        case ["empty", multipliers]:
            refute(facts, multipliers)
        case ["apart", refutations] if last == 0:
            for target, multipliers in zip(case.targets, refutations, strict=True):
                if multipliers is None:
                    evident = any(facts.evident(c.negated()) for c in target)
                    require(evident, "a start may be in a target")
                else:
                    refute(facts.assume(target), multipliers)
        case ["start"] if problem.horizon.first == 0 != last:
            section(replace(problem, horizon=Horizon(0, 0)), case)
            section(replace(problem, horizon=Horizon(1, last)), case)
        case _:
            raise ProofError("the rule does not fit the horizon")
