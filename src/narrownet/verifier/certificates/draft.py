"""The part of a proof that belongs to one attempt, and is thrown away if that fails."""

from collections.abc import Sequence

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.numbers import Rational, as_text
from narrownet.model.problem import Problem
from narrownet.model.proof import Record, Sink, written_form
from narrownet.model.verdict import Unsat, Verdict
from narrownet.verifier import portfolio


class Draft:
    """Collects records if a proof is `wanted`. `unproved` says why some of them are missing."""

    def __init__(self, wanted: bool = False) -> None:
        self.wanted, self.unproved = wanted, ""
        self._records: list[Record] = []

    def fresh(self) -> "Draft":
        """Return an empty draft for a part that may fail, or that comes later."""
        return Draft(self.wanted)

    def add(self, *parts: "Record | Draft") -> None:
        """Append records, and all that other drafts hold."""
        for part in parts if self.wanted else ():
            if isinstance(part, Draft):
                self._records += part._records
                self.unproved = self.unproved or part.unproved
            else:
                self._records.append(part)

    def decide(self, problem: Problem | FlowProblem, budget: Budget) -> Verdict:
        """Decide a problem and, after `Unsat`, append its sections."""
        records: list[Record] = []
        proving = self.wanted and not self.unproved
        verdict = portfolio.decide(problem, budget, records.append if proving else None)
        if isinstance(verdict, Unsat):
            self._records += records
            self.unproved = self.unproved or verdict.unproved
        return verdict

    def finished(self, sink: Sink | None) -> Unsat:
        """Hand the records on, if they are all there, and return the verdict."""
        if sink and not self.unproved:
            for record in self._records:
                sink(record)
        return Unsat(self.unproved)


def written_point(point: Sequence[Rational]) -> Record:
    """Return numbers as proofs write them."""
    return list(map(as_text, point))


def written_squares(squares: Sequence[tuple[Rational, Affine]]) -> Record:
    """Return the sum of weight · line² as proofs write it."""
    return [[as_text(weight), *written_form(line)] for weight, line in squares]
