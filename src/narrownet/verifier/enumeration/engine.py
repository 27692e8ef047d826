"""Decides or bounds a piecewise-linear problem exactly, by listing its pieces."""

import sys
from collections import defaultdict
from functools import partial

from narrownet.model.budget import Budget
from narrownet.model.problem import Problem
from narrownet.model.proof import Records, Sink
from narrownet.model.verdict import Unsat
from narrownet.verifier.enumeration.invariants import Plan
from narrownet.verifier.enumeration.piece import TooManyVertices
from narrownet.verifier.enumeration.ranges import ranges
from narrownet.verifier.enumeration.search import ON_A_FACE, TOO_MANY, CaseSearch, transition_of
from narrownet.verifier.search import Parts, finish
from narrownet.verifier.transcript import Transcript

__all__ = ["decide", "ranges", "search"]


class Enumeration(Parts):
    """A search for each case. They write only their plans, which `prove` turns into a proof."""

    # A case may never end, so all of them take turns.
    at_once = sys.maxsize

    def __init__(self, problem: Problem, proof: Transcript | None) -> None:
        cases = range(len(problem.cases))
        super().__init__(
            problem, proof, (CaseSearch(problem, proof and proof.fork(), i) for i in cases)
        )

    def prove(self, written: Records, sink: Sink, budget: Budget) -> Unsat:
        from narrownet.verifier.enumeration.derivation import Unproved
        from narrownet.verifier.enumeration.prover import Prover

        plans: dict[int, Plan] = defaultdict(Plan)
        for index, plan in written:
            plans[index].add(plan)
        try:
            for index, case in enumerate(self.problem.cases):
                transition = transition_of(self.setup, case.targets, budget)
                Prover(transition, case.targets, plans[index], sink, budget).prove(case.init)
        except Unproved:
            return Unsat(ON_A_FACE)
        except TooManyVertices:
            return Unsat(TOO_MANY)
        return Unsat()


search = Enumeration
decide = partial(finish, search)
