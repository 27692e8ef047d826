"""Proves that what the search pruned is safe: each halfspace leads into those of the next layer.

These sets are unbounded and have a dimension for each input and neuron. So they are known by
linear programs, and not by their generators.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.facts import Facts, sides
from narrownet.model.linear import refutation
from narrownet.model.proof import Record, written, written_terms
from narrownet.model.query import Constraint, Polytope
from narrownet.verifier.enumeration.derivation import Unproved, multipliers
from narrownet.verifier.enumeration.piece import Halfspace, primitive
from narrownet.verifier.enumeration.transition import Transition


class PrunedTrees:
    """The trees of these lemmas. A citation in one names a halfspace before the next layer."""

    def __init__(
        self, transition: Transition, targets: tuple[Polytope, ...], budget: Budget
    ) -> None:
        self._transition, self._targets, self._budget = transition, targets, budget
        self._known: dict[Hashable, list[Record]] = {}

    def tree(self, layer: int, outside: Halfspace) -> list[Record]:
        """Return the tree of a halfspace before a layer. Equal layers share theirs."""
        stages = self._transition.stages
        inner = 0 < layer < len(stages) - 1
        key = (stages[layer], stages[layer + 1].preimage) if inner else layer, outside
        if key not in self._known:
            self._known[key] = list(self._records(layer, outside))
        return self._known[key]

    def _records(self, depth: int, outside: Halfspace) -> Iterator[Record]:
        problem = self._transition.problem
        layer, start = problem.network.layers[depth], outside.constraint()
        if not start.form.terms and not start.holds(()):
            yield ["absurd", multipliers({0: start})]
            return
        facts = Facts(layer.inputs if depth else problem.states).assume([start])
        values = facts.variables()
        facts, chosen = facts.extend(() if depth else problem.disturbances)
        z = [row.substitute(values + chosen) for row in layer.rows]
        unproved, telling = [facts], self._telling(depth, outside)
        while unproved:
            self._budget.check()
            facts = unproved.pop()
            unsure = next((i for i in telling if facts.is_on(layer, z, i) is None), None)
            if unsure is None:
                yield ["layers", 1]
                yield from self._closed(depth + 1, *facts.through(layer, z))
            elif found := _derived(facts, both := sides(layer, z, unsure)):
                yield found[1]
                unproved.append(facts.assume([both[found[0]]]))
            else:
                yield ["split", written(both[0])]
                unproved += [facts.assume([c]) for c in (both[0].negated(), both[0])]

    def _closed(self, depth: int, facts: Facts, values: list[Affine]) -> Iterator[Record]:
        """Yield the records that close a branch which has come to a layer, or past the last."""
        transition = self._transition
        if depth == len(transition.stages):
            depth, (facts, _) = 0, facts.extend(transition.problem.disturbances)
            for which, target in enumerate(self._targets):
                if not facts.misses(target, values):
                    supposed = *facts.constraints, *(c.substitute(values) for c in target)
                    yield ["miss", which, multipliers(dict(enumerate(supposed)))]
            if not transition.iterated:
                yield ["end"]
                return
        left = [halfspace.negated() for halfspace in transition.preimages[depth]]
        while left:
            goals = [halfspace.constraint().substitute(values) for halfspace in left]
            for halfspace, goal in zip(left, goals, strict=True):
                if facts.evident(goal):
                    yield ["cite", halfspace]
                    return
            if found := _derived(facts, goals):
                yield from (found[1], ["cite", left[found[0]]])
                return
            yield from (["split", written(goals[0])], ["cite", left.pop(0)])
            facts = facts.assume([goals[0].negated()])
        raise Unproved

    def _telling(self, depth: int, outside: Halfspace) -> list[int]:
        """Return the neurons whose side the lemma depends on; a lone ReLU elsewhere is ≥ 0."""
        transition = self._transition
        layer = transition.stages[depth].layer
        if layer.gate:
            return []
        # The checker knows no sign of a leaky neuron, even at slope 0.
        leaky = transition.problem.network.layers[depth].activation.name != "relu"
        later = transition.preimages[depth + 1] if depth + 1 < len(transition.stages) else ()
        ends = () if later else (h for target in transition.targets for h in target)
        used = {i for form, _ in (*later, *ends) for i, c in enumerate(form[1:]) if c}
        sharing = Counter(layer.directions[i][0] for i in used)
        normal = primitive(outside.form[1:])
        indices, weights = zip(*((j, w) for j, w in enumerate(normal, 1) if w), (0, 0), strict=True)
        own = [(indices[:-1], tuple(sign * w for w in weights[:-1])) for sign in (1, -1)]
        return [
            i
            for i in sorted(used)
            if i < layer.bends
            and (leaky or sharing[way := layer.directions[i][0]] > 1 or way in own)
        ]


def _derived(facts: Facts, goals: Sequence[Constraint]) -> tuple[int, Record] | None:
    """Return the number of the first goal that follows from the facts, and the record of that."""
    for number, goal in enumerate(goals):
        if found := refutation(dict(enumerate((*facts.constraints, goal.negated())))):
            return number, ["derive", written(goal), written_terms(found)]
    return None
