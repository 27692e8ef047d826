"""The entry points of the method, for a problem within `limits`."""

from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem
from narrownet.verifier.input_splitting.search import InputSplitting
from narrownet.verifier.relu_splitting.explorer import ProvingDomain, ReluDomain
from narrownet.verifier.search import RangeSteps, Search
from narrownet.verifier.transcript import Transcript


def search(problem: Problem, proof: Transcript | None, tie_unproved: str = "") -> Search:
    """Begin to decide a problem."""
    return InputSplitting(problem, proof, ProvingDomain if proof else ReluDomain, tie_unproved)


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find the range of each coordinate over the horizon, to within `gap`."""
    from narrownet.verifier.input_splitting import ranges

    return ranges.ranges(problem, gap, budget, ReluDomain(problem))
