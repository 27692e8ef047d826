"""The method for one step whose strict targets touch the image of the origin, as Lyapunov's do.

Splitting never clears the boxes around that point. Here local.py clears one, and the other methods
get the rest.
"""

from functools import partial

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.model.budget import Budget
from narrownet.model.certificates.touching import Neighbourhood
from narrownet.model.numbers import ZERO, Box, Point, Rational, as_text
from narrownet.model.problem import Problem
from narrownet.model.proof import Sink
from narrownet.model.query import stated_box
from narrownet.model.verdict import Sat, Unknown, Unsat
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.conditions import patiently, violated
from narrownet.verifier.certificates.draft import Draft, written_point
from narrownet.verifier.certificates.local import negative_near
from narrownet.verifier.search import Steps, stepwise
from narrownet.verifier.transcript import Transcript


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide one case, a box around the origin."""
    box = stated_box(problem.cases[0].init, problem.states) or ()
    origin = tuple(low if low == high else ZERO for low, high in box)
    attempts = [partial(_around, problem, box, origin, proof)]
    return (yield from patiently(attempts, budget)) or Unknown()


def _around(
    problem: Problem, box: Box, point: Point, sink: Sink | None, budget: Budget
) -> Sat | Unsat | None:
    (case,) = problem.cases
    image = sampling.values(Program(problem.graph), np.array([point], float))[0]
    if not np.isfinite(image).all():
        return None
    there = list(map(Rational, image.tolist()))
    rows = [
        next((c for c in t if c.strict and abs(c.form(there)) < 1e-12), None) for t in case.targets
    ]
    if not any(rows):
        return None
    radii = tuple(min(x - low, high - x) for x, (low, high) in zip(point, box, strict=True))
    near, reach = Neighbourhood(problem, case, point, radii), Rational(1, 8)
    proof, parts = Draft(bool(sink)), Draft(bool(sink))
    for row in filter(None, rows):
        found = negative_near(
            near.circuit, near.excess(row), near.at, near.sides, (), budget, parts
        )
        if not isinstance(found, Rational):
            return None
        reach = min(reach, found)
    if violated(near.inside(rows, reach), budget, parts):
        return None
    verdict = parts.decide(near.rest(box, reach), budget)
    if not isinstance(verdict, Unsat):
        return verdict if isinstance(verdict, Sat) else None
    numbers = [row and target.index(row) for target, row in zip(case.targets, rows, strict=True)]
    proof.add(
        ["touching", written_point(point), written_point(radii), as_text(reach), numbers], parts
    )
    return proof.finished(sink)
