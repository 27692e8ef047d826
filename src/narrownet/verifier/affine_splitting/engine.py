"""Decides or bounds one step of any graph, by input splitting over affine forms."""

from dataclasses import replace

from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem
from narrownet.model.verdict import Unknown
from narrownet.verifier.affine_splitting.explorer import AffineDomain, ProvingDomain
from narrownet.verifier.input_splitting.search import InputSplitting
from narrownet.verifier.search import RangeSteps, Search, finish
from narrownet.verifier.transcript import Transcript


def search(problem: Problem, proof: Transcript | None) -> Search:
    """Begin to decide a problem."""
    return InputSplitting(problem, proof, ProvingDomain if proof else AffineDomain)


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find the range of each output, to within `gap`."""
    from narrownet.verifier.input_splitting import ranges

    found = yield from ranges.ranges(problem, gap, budget, AffineDomain(problem))
    if found.outer is not None or problem.network.total:
        return found
    # With no target, all that is left to find is where an operator may be undefined.
    cases = tuple(replace(case, targets=()) for case in problem.cases)
    verdict = finish(search, replace(problem, cases=cases), budget)
    return replace(found, reason=verdict.reason) if isinstance(verdict, Unknown) else found
