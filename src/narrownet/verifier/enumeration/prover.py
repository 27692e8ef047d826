"""Retraces a finished search by the checker's rules, and so writes a "pieces" section."""

from bisect import bisect
from collections import deque
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.facts import Facts, sides
from narrownet.model.numbers import ONE, ZERO, Rational
from narrownet.model.proof import Record, Sink, written
from narrownet.model.query import Polytope
from narrownet.verifier.enumeration.derivation import Branch, Derivation
from narrownet.verifier.enumeration.invariants import Plan
from narrownet.verifier.enumeration.jumps import Jumps
from narrownet.verifier.enumeration.piece import Halfspace, integers
from narrownet.verifier.enumeration.preimages import Halfspaces
from narrownet.verifier.enumeration.pruned import PrunedTrees
from narrownet.verifier.enumeration.transition import Transition, worth_leaping

# What a tree starts from: the case's own runs, what was pruned, an inductive box, a grid cell, or a
# polytope at rest.
Kind = Literal["run", "pruned", "box", "cell", "rest"]
_DEEP = 16
# Layers cost the checker more than the prover, and leaps less. It takes these in half a second.
_WEIGHTS_BEFORE_LEAPS = 300_000
# A box with more free sides has too many corners to follow.
_FEW = 3
_REMEMBERED = 1024


class _Lemma(NamedTuple):
    kind: Kind
    layer: int
    step: int | None
    halfspaces: Halfspaces


class Prover:
    """Writes the section for a case that a search with this plan showed safe."""

    def __init__(
        self,
        transition: Transition,
        targets: tuple[Polytope, ...],
        plan: Plan,
        sink: Sink,
        budget: Budget,
    ) -> None:
        self.transition, self.plan, self.targets = transition, plan, targets
        self.problem, self.sink = transition.problem, sink
        self.out = Derivation(self._emit, budget)
        self.jumps = Jumps(self.problem.network, self.targets, self.out)
        # The layers of a deep network have few different halfspaces between them.
        self.constraint = lru_cache(_REMEMBERED)(Halfspace.constraint)
        self.written = lru_cache(_REMEMBERED)(lambda h: written(h.constraint()))
        plan, horizon = self.plan, self.problem.horizon
        ends = horizon.first, horizon.last or 0
        self.stops = sorted({*plan.dropped, *plan.merged, *plan.resting, *ends})
        self.numbers: dict[_Lemma, int] = {}
        self.owed: deque[_Lemma] = deque()
        weights = sum(1 + stage.layer.size + stage.layer.terms for stage in transition.stages)
        self.patience = _WEIGHTS_BEFORE_LEAPS * len(transition.stages) // weights
        self.pruned = PrunedTrees(transition, targets, budget)

    def prove(self, init: Polytope) -> None:
        """Write the tree of the starts, and then those of the lemmas that it needs."""
        self.out.write("pieces")
        self._tree(init, _Lemma("run", 0, 0, ()), root=True)
        while self.owed:
            self.out.budget.monitor.update(f"proving: {len(self.owed):,} lemmas to go")
            lemma = self.owed.popleft()
            if lemma.kind == "pruned":
                self._pruned_tree(lemma)
            else:
                self._tree(tuple(h.constraint() for h in lemma.halfspaces), lemma, root=False)

    def _emit(self, record: Record) -> None:
        """Write a rule. A citation arrives with its lemma, which is declared the first time."""
        if record[0] == "cite":
            lemma = record[1]
            if lemma not in self.numbers:
                self.numbers[lemma] = len(self.numbers)
                self.owed.append(lemma)
                step = None if lemma.step is None else str(lemma.step)
                polytope = list(map(self.written, lemma.halfspaces))
                self.sink(["lemma", lemma.layer, step, polytope])
            record = ["cite", self.numbers[lemma]]
        self.sink(record)

    def _pruned(self, layer: int, outside: Halfspace) -> _Lemma:
        return _Lemma("pruned", layer, None if self.transition.iterated else 0, (outside,))

    def _pruned_tree(self, lemma: _Lemma) -> None:
        following = (lemma.layer + 1) % len(self.transition.stages)
        for record in self.pruned.tree(lemma.layer, *lemma.halfspaces):
            cites = record[0] == "cite"
            self._emit(["cite", self._pruned(following, record[1])] if cites else record)

    def _tree(self, polytope: Polytope, lemma: _Lemma, root: bool) -> None:
        facts = Facts(self.problem.states).assume(polytope)
        values = facts.variables()
        facts, chosen = facts.extend(self.problem.disturbances)
        if piece := self.out.polyhedron(facts):
            every = tuple(range(len(facts.constraints)))
            where = lemma.layer, lemma.step
            self.out.open.append(
                Branch(facts, piece, facts.size, every, values + chosen, *where, root, owes=root)
            )
        while self.out.open:
            branch = self.out.open.pop()
            while not self._close(branch, lemma):
                self.out.budget.check()
                if not self._jump(branch):
                    self._pass_layer(branch)

    def _close(self, branch: Branch, tree: _Lemma) -> bool:
        """Settle what the branch owes at this place, and close it if it can be."""
        if branch.owes and (branch.step is None or branch.step in self.problem.horizon):
            self.out.settle(branch, self.targets)
        branch.owes = False
        if branch.step is not None and branch.step == self.problem.horizon.last:
            self.out.write("end")
            return True
        if not branch.may_cite:
            return False
        for halfspace in self.transition.preimages[branch.layer]:
            preimage = self.constraint(halfspace).substitute(branch.values)
            if not branch.facts.evident(preimage) and self.out.decide(
                branch, preimage.negated(), preimage
            ):
                self._cite(branch, self._pruned(branch.layer, halfspace.negated()))
                return True
        if branch.layer:
            return False
        lemma = tree if tree.kind == "rest" else self._covering_lemma(branch, tree.kind)
        if lemma:
            self._cite(branch, lemma)
        return lemma is not None

    def _covering_lemma(self, branch: Branch, kind: Kind) -> _Lemma | None:
        """Return a lemma that holds the branch at the start of a step, splitting it if need be."""
        plan, size, budget = self.plan, self.problem.states, self.out.budget
        preimage = self.transition.preimages[0]
        for box in plan.boxes:
            if branch.state(size).inside(box, budget):
                return _Lemma("box", 0, None, box + preimage)
        if branch.step in plan.resting and self.transition.rests(branch.state(size), budget):
            facets = branch.state(size)._replace(strict=0).facets(size, budget)
            return _Lemma("rest", 0, None, tuple(sorted(facets)))
        late = branch.step is not None and branch.step >= plan.grid_from
        if plan.grid and (kind == "cell" or late):
            while isinstance(found := plan.grid.locate(branch.state(size)), Halfspace):
                plane = found.constraint().substitute(branch.values)
                self.out.decide(branch, plane, plane.negated())
            return _Lemma("cell", 0, None, plan.grid.box(found) + preimage)
        # Starting afresh from the hull drops spent disturbances, and equal pieces share a tree.
        if branch.facts.size > branch.size or branch.step in plan.merged:
            facets = branch.state(size).facets(size, budget)
            return _Lemma(kind, 0, branch.step, tuple(sorted(facets)))
        return None

    def _cite(self, branch: Branch, lemma: _Lemma) -> None:
        self.out.show(branch, [h.constraint().substitute(branch.values) for h in lemma.halfspaces])
        self.out.write("cite", lemma)

    def _jump(self, branch: Branch) -> bool:
        """Take macro-steps toward the next step at which the search did something; say if any."""
        step, horizon = branch.step, self.problem.horizon
        if branch.layer or self.problem.disturbances or not self.transition.iterated:
            return False
        following = len(self.stops) if step is None else bisect(self.stops, step)
        steps = self.stops[following] - (step or 0) if following < len(self.stops) else 1
        # In a deep block even one step repays a leap at last, since other branches will share it.
        deep = len(self.transition.stages) >= _DEEP and self.out.all_layers >= self.patience
        deep = deep and all(g[0] for g in branch.piece.generators)
        if not (deep or worth_leaping(branch.piece, branch.unsplit, steps)):
            return False
        taken = self.jumps.take(branch, steps, watched=step is None or step >= horizon.first)
        branch.unsplit = branch.unsplit if taken == steps else 0
        if taken:
            branch.step = None if step is None else step + taken
            branch.may_cite = branch.owes = True
        return taken > 0

    def _pass_layer(self, branch: Branch) -> None:
        layers = self.problem.network.layers
        layer = layers[branch.layer]
        z = [row.substitute(branch.values) for row in layer.rows]
        facts, values = branch.facts.through(layer, z)
        if facts.size > branch.facts.size:
            for neuron in range(layer.bends):
                if branch.facts.is_on(layer, z, neuron) is None:
                    self.out.decide(branch, *sides(layer, z, neuron))
            _, values = branch.facts.through(layer, z)
        branch.values = values
        self.out.layers_passed += 1
        branch.layer, branch.may_cite = (branch.layer + 1) % len(layers), True
        if branch.layer == 0:
            self.out.flush()
            branch.facts, chosen = branch.facts.extend(self.problem.disturbances)
            branch.values += chosen
            branch.step = None if branch.step is None else branch.step + 1
            branch.owes, branch.unsplit = True, branch.unsplit + 1
        elif len(layers) >= _DEEP:
            self._pass_uncut(branch)

    def _pass_uncut(self, branch: Branch) -> None:
        """Pass inner layers for as long as all is evident, by the search's integer arithmetic.

        That is while nothing cuts the facts' box, so its corners can stand for the values' forms.
        """
        lows, highs = branch.facts.lows, branch.facts.highs
        free = sorted({i for form in branch.values for i, _ in form.terms})
        solid = all(i in lows and i in highs and lows[i] < highs[i] for i in free)
        if len(free) > _FEW or not solid:
            return
        # With as many entries as the search's generators, they fit its kernels.
        carried = len(branch.piece.generators[0]) - 1 - branch.size
        point, corners = [ZERO] * branch.facts.size, []
        for ends in product(*((lows[i], highs[i]) for i in free)):
            for i, end in zip(free, ends, strict=True):
                point[i] = end
            corners.append(integers([ONE, *(f(point) for f in branch.values)]) + (0,) * carried)
        corners, layer = self.transition.uncut(corners, branch.layer, carried, self.out.budget)
        if layer == branch.layer:
            return
        self.out.layers_passed += layer - branch.layer
        branch.layer, branch.values = layer, []
        # The first corner has each low end, and these differ from it in one.
        first, others = corners[0], [corners[1 << k] for k in reversed(range(len(free)))]
        for entry in range(1, len(first) - carried):
            constant = base = Rational(first[entry], first[0])
            terms = []
            for i, other in zip(free, others, strict=True):
                if slope := (Rational(other[entry], other[0]) - base) / (highs[i] - lows[i]):
                    terms.append((i, slope))
                    constant -= slope * lows[i]
            branch.values.append(Affine(tuple(terms), constant))
