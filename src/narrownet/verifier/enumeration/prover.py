"""Retraces a finished search by the checker's rules, and so writes a "pieces" section."""

from bisect import bisect
from collections import Counter, deque
from collections.abc import Hashable
from typing import Literal, NamedTuple

from narrownet.model.budget import Budget
from narrownet.model.errors import SoundnessError
from narrownet.model.facts import Facts, sides
from narrownet.model.proof import Record, Sink, written
from narrownet.model.query import Polytope
from narrownet.verifier.enumeration.derivation import Branch, Derivation, Unproved
from narrownet.verifier.enumeration.invariants import Plan
from narrownet.verifier.enumeration.jumps import Jumps
from narrownet.verifier.enumeration.piece import Halfspace, primitive
from narrownet.verifier.enumeration.preimages import Halfspaces
from narrownet.verifier.enumeration.transition import Transition, worth_leaping

# What a tree starts from: the case's own runs, what was pruned, an inductive box, a grid cell, or a
# polytope at rest.
Kind = Literal["run", "pruned", "box", "cell", "rest"]
_DEEP = 16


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
        self.preimages = [
            [h.constraint() for h in preimage] for preimage in self.transition.preimages
        ]
        plan, horizon = self.plan, self.problem.horizon
        ends = horizon.first, horizon.last or 0
        self.stops = sorted({*plan.dropped, *plan.merged, *plan.resting, *ends})
        self.numbers: dict[_Lemma, int] = {}
        self.owed: deque[_Lemma] = deque()
        self.pruned_trees: dict[Hashable, list[Record]] = {}
        self.recording: list[Record] | None = None

    def prove(self, init: Polytope) -> None:
        """Write the tree of the starts, and then those of the lemmas that it needs."""
        self.out.write("pieces")
        self._tree(init, _Lemma("run", 0, 0, ()), root=True)
        while self.owed:
            self.out.budget.monitor.update(f"proving: {len(self.owed):,} lemmas to go")
            lemma = self.owed.popleft()
            polytope = tuple(h.constraint() for h in lemma.halfspaces)
            if lemma.kind == "pruned":
                self._pruned_tree(polytope, lemma)
            else:
                self._tree(polytope, lemma, root=False)

    def _emit(self, record: Record) -> None:
        """Write a rule. A citation arrives with its lemma, which is declared the first time."""
        if self.recording is not None:
            self.recording.append(record)
        if record[0] == "cite":
            lemma = record[1]
            if lemma not in self.numbers:
                self.numbers[lemma] = len(self.numbers)
                self.owed.append(lemma)
                step = None if lemma.step is None else str(lemma.step)
                polytope = [written(h.constraint()) for h in lemma.halfspaces]
                self.sink(["lemma", lemma.layer, step, polytope])
            record = ["cite", self.numbers[lemma]]
        self.sink(record)

    def _pruned_tree(self, polytope: Polytope, pruned: _Lemma) -> None:
        """Prove a halfspace safe, or repeat the tree of an equal one before an equal layer."""
        stages, following = self.transition.stages, pruned.layer + 1
        inner = pruned.layer > 0 and following < len(stages)
        key = (
            (stages[pruned.layer], stages[following].preimage, pruned.halfspaces)
            if inner
            else pruned
        )
        if key in self.pruned_trees:
            for rule, *rest in self.pruned_trees[key]:
                moved = [rest[0]._replace(layer=following)] if rule == "cite" else rest
                self._emit([rule, *moved])
            return
        self.recording = self.pruned_trees[key] = []
        self._tree(polytope, pruned, root=False)
        self.recording = None

    def _tree(self, polytope: Polytope, lemma: _Lemma, root: bool) -> None:
        layers = self.problem.network.layers
        facts = Facts(layers[lemma.layer].inputs if lemma.layer else self.problem.states)
        facts = facts.assume(polytope)
        values = facts.variables()
        facts, chosen = facts.extend(() if lemma.layer else self.problem.disturbances)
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
                if lemma.kind == "pruned" or not self._jump(branch):
                    self._pass_layer(branch, lemma)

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
        pairs = zip(
            self.transition.preimages[branch.layer], self.preimages[branch.layer], strict=True
        )
        for halfspace, constraint in pairs:
            preimage = constraint.substitute(branch.values)
            if not branch.facts.evident(preimage) and self.out.decide(
                branch, preimage.negated(), preimage
            ):
                step = None if self.transition.iterated else 0
                self._cite(branch, _Lemma("pruned", branch.layer, step, (halfspace.negated(),)))
                return True
        if tree.kind == "pruned":
            raise Unproved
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
        # In a deep block even one step repays a leap, since other branches will share it.
        deep = len(self.transition.stages) >= _DEEP and all(g[0] for g in branch.piece.generators)
        if not (deep or worth_leaping(branch.piece, branch.calm, steps)):
            return False
        taken = self.jumps.take(branch, steps, watched=step is None or step >= horizon.first)
        branch.calm = branch.calm if taken == steps else 0
        if taken:
            branch.step = None if step is None else step + taken
            branch.may_cite = branch.owes = True
        return taken > 0

    def _pass_layer(self, branch: Branch, lemma: _Lemma) -> None:
        layers = self.problem.network.layers
        layer = layers[branch.layer]
        z = [row.substitute(branch.values) for row in layer.rows]
        known = branch.facts
        after = known.through(layer, z)
        if after[0].size > known.size:
            for neuron in self._telling(lemma) if lemma.kind == "pruned" else range(layer.bends):
                if branch.facts.is_on(layer, z, neuron) is None:
                    self.out.decide(branch, *sides(layer, z, neuron))
            known = branch.facts
            after = known.through(layer, z)
        branch.facts, branch.values = after
        self.out.layers_passed += 1
        if branch.facts.size > known.size:
            self._take_in(branch, known)
        branch.layer, branch.may_cite = (branch.layer + 1) % len(layers), True
        if branch.layer == 0:
            self.out.flush()
            branch.facts, chosen = branch.facts.extend(self.problem.disturbances)
            branch.values += chosen
            branch.step = None if branch.step is None else branch.step + 1
            branch.owes, branch.calm = True, branch.calm + 1

    def _take_in(self, branch: Branch, before: Facts) -> None:
        """Widen the branch's polyhedron by the variables that stand for undecided neurons."""
        piece = self.out.polyhedron(branch.facts)
        if piece is None:
            raise SoundnessError("new variables emptied a set")
        added = range(len(before.constraints), len(branch.facts.constraints))
        branch.piece, branch.size = piece, branch.facts.size
        branch.defining = (*branch.defining, *added)

    def _telling(self, pruned: _Lemma) -> list[int]:
        """Return the neurons whose side the lemma depends on; a lone ReLU elsewhere is ≥ 0."""
        layer, following = self.transition.stages[pruned.layer].layer, pruned.layer + 1
        if layer.gate:
            return []
        # The checker knows no sign of a leaky neuron, even at slope 0.
        leaky = self.problem.network.layers[pruned.layer].activation.name != "relu"
        later = self.transition.preimages[following] if following < len(self.preimages) else ()
        ends = () if later else (h for target in self.transition.targets for h in target)
        used = {i for form, _ in (*later, *ends) for i, c in enumerate(form[1:]) if c}
        sharing = Counter(layer.directions[i][0] for i in used)
        normal = primitive(pruned.halfspaces[0].form[1:])
        indices, weights = zip(*((j, w) for j, w in enumerate(normal, 1) if w), (0, 0), strict=True)
        own = [(indices[:-1], tuple(sign * w for w in weights[:-1])) for sign in (1, -1)]
        return [
            i
            for i in sorted(used)
            if i < layer.bends
            and (leaky or sharing[way := layer.directions[i][0]] > 1 or way in own)
        ]
