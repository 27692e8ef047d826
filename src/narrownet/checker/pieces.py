"""Checks a "pieces" section: a tree of splits for the case, then one for each lemma.

Lemmas may cite each other, and themselves. That is sound because a citation must follow a layer:
a shortest run from any lemma to a target would pass a citation, and so yield a shorter one.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from narrownet.checker import chain
from narrownet.checker.leaps import Leap, derive_leap
from narrownet.checker.terms import Section, constraint, index, refute, require
from narrownet.model.affine import Affine
from narrownet.model.facts import Facts
from narrownet.model.numbers import count
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import ProofError, Record, Records
from narrownet.model.query import Polytope


class Lemma(NamedTuple):
    """A run in `polytope`, before `layer` and after `step` steps, meets no target later on.

    With no `step` this holds at whatever step, and for every later one, counted or not.
    """

    layer: int
    step: int | None
    polytope: Polytope


@dataclass(frozen=True)
class Branch:
    """The runs that the facts describe, whose next layer reads `values`.

    They have yet to be shown outside the targets that are `owed`.
    """

    facts: Facts
    values: list[Affine]
    layer: int
    step: int | None
    may_cite: bool
    owed: frozenset[int] = frozenset()


def check(problem: Problem, case: Case, first: Record, records: Records, section: Section) -> None:
    """Check a "pieces" section."""
    require(first == ["pieces"], "a section should start here")
    _Pieces(problem, case, records).check()


class _Pieces:
    def __init__(self, problem: Problem, case: Case, records: Records) -> None:
        self.problem, self.case, self.records = problem, case, records
        self.layers = chain.layers(problem)
        self.lemmas: list[Lemma] = []
        self.leaps: list[Leap] = []

    def check(self) -> None:
        """Check the case's tree, then the tree of each lemma in the order of declaration."""
        facts = Facts(self.problem.states).assume(self.case.init)
        self._tree(self._arrive(facts, facts.variables(), 0))
        # The list grows while it is read: a lemma's tree may declare more.
        for layer, step, polytope in self.lemmas:
            facts = Facts(self._size(layer)).assume(polytope)
            start = Branch(facts, facts.variables(), layer, step, may_cite=False)
            if layer == 0:
                start = self._arrive(facts, start.values, step)
            self._tree(replace(start, may_cite=False, owed=frozenset()))

    def _tree(self, root: Branch) -> None:
        unproved = [root]
        while unproved:
            unproved += self._apply(unproved.pop(), next(self.records))

    def _apply(self, branch: Branch, record: Record) -> list[Branch]:
        """Apply one rule, and return the branches that are left to prove, the next one last."""
        facts = branch.facts
        match record:
            case ["layers", written]:
                return [self._advance(branch, index(written, len(self.layers) - branch.layer + 1))]
            case ["split", written]:
                cut = constraint(written, facts.size)
                return [replace(branch, facts=facts.assume([c])) for c in (cut.negated(), cut)]
            case ["derive", written, multipliers]:
                derived = constraint(written, facts.size)
                refute(facts.assume([derived.negated()]), multipliers)
                return [replace(branch, facts=facts.assume([derived]))]
            case ["miss", written, multipliers]:
                which = index(written, len(self.case.targets))
                require(which in branch.owed, "no such target is in question here")
                inside = [c.substitute(branch.values) for c in self.case.targets[which]]
                refute(facts.assume(inside), multipliers)
                return [replace(branch, owed=branch.owed - {which})]
            case ["lemma", written, step, polytope]:
                layer = index(written, len(self.layers))
                stated = tuple(constraint(c, self._size(layer)) for c in polytope)
                self.lemmas.append(Lemma(layer, None if step is None else count(step), stated))
                return [branch]
            case ["leap", box, parts]:
                self.leaps.append(derive_leap(self.problem, self.case, self.leaps, box, parts))
                return [branch]
            case ["jump", written]:
                return [self._jump(branch, self.leaps[index(written, len(self.leaps))])]
            case ["cite", written]:
                self._cite(branch, self.lemmas[index(written, len(self.lemmas))])
            case ["absurd", multipliers]:
                refute(facts, multipliers)
            case ["end"]:
                self._settle(branch)
                last, step = self.problem.horizon.last, branch.step
                over = last is not None and step is not None and step >= last
                require(over, "a branch ends before the horizon does")
            case _:
                raise ProofError("this is not a rule")
        return []

    def _size(self, layer: int) -> int:
        return self.layers[layer].inputs if layer else self.problem.states

    def _arrive(self, facts: Facts, state: list[Affine], step: int | None) -> Branch:
        """Return the branch at the start of a step, with that step's disturbances chosen."""
        facts, chosen = facts.extend(self.problem.disturbances)
        counts = step is None or step in self.problem.horizon
        owed = frozenset(range(len(self.case.targets) * counts))
        return Branch(facts, state + chosen, 0, step, may_cite=True, owed=owed)

    def _settle(self, branch: Branch) -> None:
        for which in branch.owed:
            missed = branch.facts.misses(self.case.targets[which], branch.values)
            require(missed, "a branch is not shown to miss the target")

    def _advance(self, branch: Branch, layers: int) -> Branch:
        self._settle(branch)
        facts, values, end = branch.facts, branch.values, branch.layer + layers
        fits = layers > 0 and len(values) == self.layers[branch.layer].inputs
        require(fits, "there is no layer to pass")
        for layer in self.layers[branch.layer : end]:
            facts, values = facts.through(layer, [row.substitute(values) for row in layer.rows])
        if end < len(self.layers):
            return Branch(facts, values, end, branch.step, may_cite=True)
        return self._arrive(facts, values, None if branch.step is None else branch.step + 1)

    def _jump(self, branch: Branch, leap: Leap) -> Branch:
        self._settle(branch)
        step = None if branch.step is None else branch.step + leap.steps
        require(branch.layer == 0, "a leap is taken from inside a step")
        unwatched = step is not None and step <= self.problem.horizon.first
        require(leap.safe or unwatched, "a leap may pass through the target")
        return self._arrive(branch.facts, leap.after(branch.facts, branch.values), step)

    def _cite(self, branch: Branch, lemma: Lemma) -> None:
        self._settle(branch)
        require(branch.may_cite, "a lemma is cited before any layer is passed, which is circular")
        fits = lemma.layer == branch.layer and lemma.step in (None, branch.step)
        require(fits, "a lemma is cited at another layer or step than its own")
        require(len(branch.values) >= self._size(lemma.layer), "a lemma is cited past the end")
        inside = all(branch.facts.evident(c.substitute(branch.values)) for c in lemma.polytope)
        require(inside, "a lemma is cited from outside its polytope")
