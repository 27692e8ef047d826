"""The method for one step whose strict targets touch the image of the origin, as Lyapunov's do.

Splitting never clears the boxes around that point. Here local.py clears one, and the other methods
get the rest.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.model.budget import Budget
from narrownet.model.numbers import ZERO, Box, Point, Rational
from narrownet.model.problem import Case, Problem
from narrownet.model.query import box_constraints, stated_box
from narrownet.model.system.circuit import Circuit, constant
from narrownet.model.verdict import Sat, Unknown, Unsat
from narrownet.verifier import portfolio
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.conditions import around, inline, patiently, shell, violated
from narrownet.verifier.certificates.local import negative_near
from narrownet.verifier.search import Steps, stepwise
from narrownet.verifier.transcript import Transcript


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide one case, a box around the origin. No proof is written."""
    box = stated_box(problem.cases[0].init, problem.states) or ()
    origin = tuple(low if low == high else ZERO for low, high in box)
    attempts = [partial(_around, problem, box, origin)]
    return (yield from patiently(attempts, budget)) or Unknown()


def _around(problem: Problem, box: Box, point: Point, budget: Budget) -> Sat | Unsat | None:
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
    radii = [min(x - low, high - x) for x, (low, high) in zip(point, box, strict=True)]
    free = [i for i, radius in enumerate(radii) if radius]
    circuit = Circuit(len(free))
    variables = dict(zip(free, circuit.inputs, strict=True))
    outputs = inline(
        circuit, problem.graph, [variables.get(i, constant(x)) for i, x in enumerate(point)]
    )
    at, sides = (tuple(values[i] for i in free) for values in (point, radii))
    reach = Rational(1, 8)
    for row in filter(None, rows):
        found = negative_near(circuit, -row.form.substitute(outputs), at, sides, (), budget)
        if not isinstance(found, Rational):
            return None
        reach = min(reach, found)
    others = [
        ("", tuple(c.substitute(outputs) for c in target))
        for target, row in zip(case.targets, rows, strict=True)
        if row is None
    ]
    if violated(circuit, [around(at, (reach * side for side in sides))], others, budget):
        return None
    inner = around(point, (reach * radius for radius in radii))
    cases = tuple(
        Case(case.init + box_constraints(part), case.targets) for part in shell(inner, box)
    )
    verdict = portfolio.decide(replace(problem, cases=cases), budget)
    if isinstance(verdict, Unsat):
        return Unsat(evidence=("lowest terms", point, inner))
    return verdict if isinstance(verdict, Sat) else None
