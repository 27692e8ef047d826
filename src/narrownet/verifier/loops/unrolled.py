"""Takes a loop with many disturbances as one step, to the search that branches on ReLUs' phases."""

from collections.abc import Iterator
from dataclasses import replace

from narrownet.model.budget import Budget
from narrownet.model.numbers import Box, Rational, hull
from narrownet.model.problem import Case, Problem
from narrownet.model.verdict import Ranges, Sat, Unsat
from narrownet.passes.unrolling import unrolled
from narrownet.verifier.relu_splitting import engine, limits
from narrownet.verifier.search import RangeSteps
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

# Splitting the inputs wins while there are at most this many.
FEW_INPUTS = 6
MAX_VALUES = 20_000
_TIE = "a target is touched, or nearly, and a proof cannot split disturbances exactly"


def _one_step(problem: Problem) -> Problem | None:
    """Return the unrolled problem, if it is worth a try."""
    last, network = problem.horizon.last, problem.network
    if not last or not problem.disturbances or problem.initially or not network.activations:
        return None
    if problem.states + last * len(problem.disturbances) <= FEW_INPUTS:
        return None
    if not network.piecewise_linear or last * problem.graph.size > MAX_VALUES:
        return None
    return whole if limits.accepts(whole := unrolled(problem, last)) else None


def steps(
    problem: Problem, case: Case, budget: Budget, proof: Transcript | None = None
) -> Iterator[Sat | Unsat | None]:
    """Yield None while working, and then the verdict on a case if there is one.

    `proof` gets the case's section just before `Unsat()`, and otherwise no record.
    """
    problem = replace(problem, cases=(case,))
    if (whole := _one_step(problem)) is None:
        return
    verdict = yield from engine.nested(whole, budget, proof, _TIE)
    if isinstance(verdict, Sat):
        size, fresh, point = problem.states, len(problem.disturbances), verdict.witness
        noise = [point[i : i + fresh] for i in range(size, len(point), fresh)]
        yield replay(problem, point[:size], len(noise), noise, budget)
    elif isinstance(verdict, Unsat):
        yield verdict


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find the range of each coordinate over the horizon, to within `gap`."""
    size = problem.network.outputs

    def joined(box: Box | None) -> Box | None:
        result = None
        for first in range(0, len(box or ()), size):
            result = hull(result, (box or ())[first : first + size])
        return result

    if (whole := _one_step(problem)) is None:
        return Ranges(None, None)
    search = engine.ranges(whole, gap, budget)
    while True:
        try:
            found = next(search)
        except StopIteration as end:
            return Ranges(joined(end.value.inner), joined(end.value.outer))
        yield found and Ranges(joined(found.inner), joined(found.outer))
