"""One branch of a "pieces" proof, known by a polygon, whose corners give its multipliers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import TypeAlias

from narrownet.model.affine import Affine
from narrownet.model.errors import SoundnessError
from narrownet.model.facts import Facts
from narrownet.model.linear import refutation
from narrownet.model.network import Layer
from narrownet.model.numbers import ONE, Rational
from narrownet.model.proof import Record, written, written_terms
from narrownet.model.query import Constraint, Polytope
from narrownet.verifier.planar.polygons import Polygon, clipped

# A branch with this many more facts than it needs starts afresh, as the checker scans them all.
_SPARE_FACTS = 64

# The number of a fact, or None if it is evident, and that fact as a form on the plane.
Edge: TypeAlias = tuple[int | None, Affine]
# Records, in which a split is followed by a pair of such lists.
Tree: TypeAlias = "list[Record | tuple[Tree, Tree]]"


@dataclass(slots=True)
class Branch:
    """The runs from a polygon, whose two coordinates are the forms `plane` of the facts' variables.

    `values` are forms on the plane, and `corners` has the edges through each vertex.
    """

    polygon: Polygon
    corners: list[list[Edge]]
    plane: Sequence[Affine]
    facts: Polytope
    values: Sequence[Affine]
    # Whether the facts' box is the polygon, so that whatever holds on it is evident.
    boxed: bool
    root: int
    tree: Tree = field(default_factory=list)

    @property
    def due(self) -> bool:
        """Whether the image is parallel to an axis, or the facts have become too many."""
        flat = len(self.values) < 2 or not all(value.terms for value in self.values)
        return flat or (not self.boxed and len(self.facts) > _SPARE_FACTS + 4 * len(self.polygon))

    def split(self, form: Affine, values: Sequence[Rational]) -> list["Branch"]:
        """Return the parts where a form, with these values at the vertices, is ≤ 0 and > 0."""
        cut = Constraint(form.substitute(self.plane))
        parts = [
            self._part(cut, form, values),
            self._part(cut.negated(), -form, [-x for x in values]),
        ]
        self.tree += ["split", written(cut)], (parts[0].tree, parts[1].tree)
        return parts

    def _part(self, fact: Constraint, form: Affine, values: Sequence[Rational]) -> "Branch":
        edge, corners = (len(self.facts), form), []
        # These come in the order of the clipped vertices.
        for i, (value, corner) in enumerate(zip(values, self.corners, strict=True)):
            if values[i - 1] < 0 < value or (value < 0 < values[i - 1] and len(values) > 2):
                corners.append([*(old for old in corner if old in self.corners[i - 1]), edge])
            if value <= 0:
                corners.append(corner if value else [*corner, edge])
        polygon, facts = clipped(self.polygon, values), (*self.facts, fact)
        return Branch(polygon, corners, self.plane, facts, self.values, self.boxed, self.root)

    def show(self, form: Affine, heights: list[Rational] | None = None) -> None:
        """Make form ≤ 0 evident. It holds on the polygon, by the edges at the highest vertex."""
        fact = Constraint(form.substitute(self.plane))
        if not fact.form.terms:
            return
        heights, (a, b) = heights or list(map(form, self.polygon)), form.dense(2)
        tight = [(k, edge.dense(2)) for k, edge in self.corners[heights.index(max(heights))]]
        for (i, (p, q)), (j, (r, s)) in combinations(tight, 2):
            if area := p * s - q * r:
                weights = (i, (a * s - b * r) / area), (j, (p * b - q * a) / area)
                if weights[0][1] >= 0 and weights[1][1] >= 0:
                    used = [(k, weight) for k, weight in weights if weight and k is not None]
                    self.derive(fact, (*used, (len(self.facts), ONE)))
                    return
        raise SoundnessError("the edges of a polygon do not bound it")

    def derive(self, fact: Constraint, multipliers: tuple[tuple[int, Rational], ...]) -> None:
        """Add a fact whose negation the multipliers refute."""
        self.tree.append(["derive", written(fact), written_terms(multipliers)])
        self.facts += (fact,)

    def signed(self, z: Sequence[Affine], bends: int) -> list[tuple["Branch", list[int]]]:
        """Return parts on which each neuron evidently keeps its sign, and those signs."""
        parts: list[tuple[Branch, list[int]]] = [(self, [])]
        for form in z[:bends]:
            before, parts = parts, []
            for part, signs in before:
                values = list(map(form, part.polygon))
                low, high = min(values), max(values)
                if low < 0 < high:
                    off, on = part.split(form, values)
                    parts += (off, [*signs, -1]), (on, [*signs, 1])
                    continue
                if not part.boxed:
                    part.show(*((form, values) if low < 0 else (-form, [-x for x in values])))
                parts.append((part, [*signs, -1 if low < 0 else int(high > 0)]))
        return parts

    def through(self, layer: Layer, z: Sequence[Affine], signs: list[int], number: int) -> None:
        """Pass the layer with this number, whose pre-activations are `z`."""
        values = list(z)
        for i, sign in enumerate(signs):
            # A neuron that is 0 throughout has both sides, and the checker's choice counts.
            if sign < 0 or (not sign and z[i].terms and not self._is_on(layer, z, i)):
                values[i] = Affine()
        self.values = values
        last = self.tree[-1] if self.tree else None
        if number and isinstance(last, list) and last[0] == "layers":
            last[1] += 1
        else:
            self.tree.append(["layers", 1])

    def _is_on(self, layer: Layer, z: Sequence[Affine], neuron: int) -> bool | None:
        forms = [form.substitute(self.plane) for form in z]
        return Facts(0).assume(self.facts).is_on(layer, forms, neuron)

    def misses(self, number: int, target: Polytope) -> bool:
        """Show that the values lie outside a target, or return False."""
        inside = [c.substitute(self.values) for c in target]
        if self.boxed and not all(any(map(c.holds, self.polygon)) for c in inside):
            return True
        sides = list(dict.fromkeys(edge for corner in self.corners for edge in corner))
        facts = {-k - 1: Constraint(edge) for k, (_, edge) in enumerate(sides)}
        found = refutation(facts | dict(enumerate(inside, len(self.facts))))
        numbered = [(k if k >= 0 else sides[-k - 1][0], a) for k, a in found or ()]
        used = tuple((k, weight) for k, weight in numbered if k is not None)
        self.tree.append(["miss", number, written_terms(used)])
        return found is not None
