"""What one branch of a proof knows, and what follows from that without any search."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from narrownet.model.affine import Affine
from narrownet.model.network import Layer
from narrownet.model.numbers import Box
from narrownet.model.query import Constraint, Ends, Polytope, box_constraints, stated_ends


@dataclass(frozen=True)
class Facts:
    """Numbered constraints on `size` variables, and the box that the one-variable ones state."""

    size: int
    constraints: Polytope = ()
    lows: Ends = field(default_factory=dict)
    highs: Ends = field(default_factory=dict)

    def assume(self, constraints: Iterable[Constraint], fresh: int = 0) -> Facts:
        """Return these facts and then `constraints`, which may be about `fresh` new variables."""
        added = tuple(constraints)
        lows, highs = stated_ends(added)
        lows = self.lows | {i: max(end, self.lows.get(i, end)) for i, end in lows.items()}
        highs = self.highs | {i: min(end, self.highs.get(i, end)) for i, end in highs.items()}
        return Facts(self.size + fresh, self.constraints + added, lows, highs)

    def extend(self, box: Box) -> tuple[Facts, list[Affine]]:
        """Return the facts with one new variable in each interval, and those variables."""
        facts = self.assume(box_constraints(box, self.size), len(box)) if box else self
        return facts, facts.variables(self.size)

    def variables(self, first: int = 0) -> list[Affine]:
        """Return the variables from `first` on; one that the box fixes is a constant."""
        fixed = {i: low for i, low in self.lows.items() if self.highs.get(i) == low}
        return [
            Affine((), fixed[i]) if i in fixed else Affine.variable(i)
            for i in range(first, self.size)
        ]

    def _at_most_zero(self, form: Affine, sign: int, strict: bool) -> bool:
        """Whether sign · form is ≤ 0 (< 0) on the whole box."""
        extreme = form.constant
        for index, weight in form.terms:
            end = (self.highs if (weight > 0) == (sign > 0) else self.lows).get(index)
            if end is None:
                return False
            extreme += weight * end
        return not strict if extreme == 0 else (extreme < 0) == (sign > 0)

    def evident(self, constraint: Constraint) -> bool:
        """Whether the constraint holds on the whole box, or is one of the facts to the letter."""
        form = constraint.form
        return self._at_most_zero(form, 1, constraint.strict) or any(
            c.form.constant == form.constant and c.form == form and c.strict >= constraint.strict
            for c in self.constraints
        )

    def is_on(self, layer: Layer, z: Sequence[Affine], neuron: int) -> bool | None:
        """Return a neuron's side, by the box or else by a fact; None if it is not evident."""
        test = z[neuron * layer.activation.arity]
        if self._at_most_zero(test, -1, False):
            return True
        if self._at_most_zero(test, 1, layer.activation.name == "gate"):
            return False
        off, on = sides(layer, z, neuron)
        return True if self.evident(on) else False if self.evident(off) else None

    def misses(self, target: Polytope, values: Sequence[Affine]) -> bool:
        """Whether `values` evidently break one of the target's constraints."""
        return any(self.evident(c.substitute(values).negated()) for c in target)

    def through(self, layer: Layer, z: Sequence[Affine]) -> tuple[Facts, list[Affine]]:
        """Return the facts and the outputs after a layer whose pre-activations are `z`.

        A neuron whose side is not evident becomes a new variable, non-negative for a ReLU.
        """
        facts, values, gate = self, [], layer.activation.name == "gate"
        for i in range(layer.bends):
            on = self.is_on(layer, z, i)
            if on:
                values.append(z[2 * i + 1 if gate else i])
            elif on is not None:
                values.append(Affine() if gate else z[i] * layer.activation.parameter)
            else:
                values.append(Affine.variable(facts.size))
                relu = layer.activation.name == "relu"
                facts = facts.assume([Constraint(-values[-1])] * relu, fresh=1)
        return facts, [*values, *z[layer.size - layer.carry :]]


def sides(layer: Layer, z: Sequence[Affine], neuron: int) -> tuple[Constraint, Constraint]:
    """Return the conditions for a piecewise-linear neuron to be off and to be on."""
    test = z[neuron * layer.activation.arity]
    return Constraint(test, layer.activation.name == "gate"), Constraint(-test)
