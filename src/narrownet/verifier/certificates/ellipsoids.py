"""The method that seeks an invariant ellipsoid, for a loop with no last step."""

from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.certificates.barrier import autonomous
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.numbers import hull
from narrownet.model.problem import Problem
from narrownet.model.proof import Sink
from narrownet.model.query import stated_box
from narrownet.model.verdict import Sat, Unknown, Unsat
from narrownet.verifier.certificates.conditions import UNSUITED, patiently
from narrownet.verifier.certificates.draft import Draft
from narrownet.verifier.certificates.level_sets import Candidate, confined, ellipsoids
from narrownet.verifier.search import Steps, stepwise
from narrownet.verifier.transcript import Transcript


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Try the ellipsoids of the linearisation in turn: on all cases, or on each for its section."""
    parts = [replace(problem, cases=(case,)) for case in problem.cases] if proof else [problem]
    unproved = ""
    for part in parts:
        start = reduce(hull, (stated_box(case.init, part.states) or () for case in part.cases))
        targets = dict.fromkeys(target for case in part.cases for target in case.targets)
        attempts = []
        with suppress(*UNSUITED), np.errstate(all="ignore"):
            dynamics, safety = autonomous(
                part, start, part.cases[0].targets if proof else [*targets]
            )
            attempt = partial(_attempt, dynamics, safety, part, proof)
            attempts = [partial(attempt, found) for found in ellipsoids(dynamics, safety.start)]
        if not isinstance(verdict := (yield from patiently(attempts, budget)), Unsat):
            return verdict or Unknown()
        unproved = unproved or verdict.unproved
    return Unsat(unproved)


def _attempt(
    dynamics: Dynamics,
    safety: Safety,
    problem: Problem,
    sink: Sink | None,
    candidate: Candidate,
    budget: Budget,
) -> Sat | Unsat | None:
    proof = Draft(bool(sink))
    verdict = confined(dynamics, safety, problem, candidate, budget, proof)
    return proof.finished(sink) if isinstance(verdict, Unsat) else verdict
