"""Decides or bounds a ReLU network within `limits`, by splitting over linear bounds."""

from collections.abc import Generator

from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem
from narrownet.model.verdict import Unsat, Verdict
from narrownet.verifier.input_splitting.search import InputSplitting
from narrownet.verifier.relu_splitting.explorer import ProvingDomain, ReluDomain
from narrownet.verifier.search import RangeSteps, Search
from narrownet.verifier.transcript import Transcript

_TURN_SECONDS = 0.02


def search(problem: Problem, proof: Transcript | None, tie_unproved: str = "") -> Search:
    """Begin to decide a problem."""
    return InputSplitting(problem, proof, ProvingDomain if proof else ReluDomain, tie_unproved)


def nested(
    problem: Problem, budget: Budget, proof: Transcript | None, tie_unproved: str
) -> Generator[None, None, Verdict]:
    """Decide one case in turns of another search. After `Unsat()`, `proof` has its section."""
    section = proof and Transcript()
    inner = search(problem, section, tie_unproved)
    while True:
        verdict = inner.advance(budget, budget.slice(_TURN_SECONDS))
        if proof and section:
            proof.adopt(section)
            if verdict == Unsat():
                proof.include(section.name)
        if verdict:
            return verdict
        yield None


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find the range of each coordinate over the horizon, to within `gap`."""
    from narrownet.verifier.input_splitting import ranges

    return ranges.ranges(problem, gap, budget, ReluDomain(problem))
