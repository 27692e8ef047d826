"""Puts the networks of one query on one graph, so that an engine sees a single function.

Where the query ties an input to an earlier network, that input stops being a free variable of its
own. If the two are equal it is merged away, and if they are close its variable becomes their
difference. Either way the starts are a box again, and bounds see that the networks move together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.graph import Builder, Graph
from narrownet.model.numbers import Point, Rational
from narrownet.model.query import And, Constraint, Query, conjuncts, stated_ends


@dataclass(frozen=True)
class Wiring:
    """The declared `inputs`, as forms of the joint graph's inputs and then of its outputs.

    The joint graph's input k stands for the declared input `free[k]`, which is the last of its
    inputs in that form.
    """

    inputs: tuple[Affine, ...]
    free: tuple[int, ...]

    @property
    def feeds(self) -> bool:
        """Whether some network reads what another gives."""
        return any(i >= len(self.free) for form in self.inputs for i, _ in form.terms)

    def query(self, declared: Query) -> Query:
        """Return the query about the joint graph."""
        n, m = len(self.free), declared.outputs
        joint = declared.substitute(
            n, m, [*self.inputs, *(Affine.variable(n + j) for j in range(m))]
        )
        parts = [
            part
            for part in conjuncts(joint.formula)
            if not isinstance(part, Constraint) or part.form.terms or not part.holds(())
        ]
        return replace(joint, formula=And(tuple(dict.fromkeys(parts))))

    def declared(self, start: Point, reached: Point) -> Point:
        """Return the declared inputs at a point of the joint graph."""
        point = (*start[: len(self.free)], *reached)
        return tuple(form(point) for form in self.inputs)

    def joint(self, declared: Point, reached: Point) -> Point:
        """Undo `declared`."""
        point = [*[Rational(0)] * len(self.free), *reached]
        for k, i in enumerate(self.free):
            point[k] = declared[i] - self.inputs[i](point)
        return tuple(point[: len(self.free)])


def wire(query: Query, sizes: Sequence[tuple[int, int]]) -> Wiring:
    """Return the wiring for networks with these counts of inputs and outputs."""
    owners = [k for side in (0, 1) for k, size in enumerate(sizes) for _ in range(size[side])]
    ties = _ties(query, owners)
    free = [i for i in range(query.inputs) if i not in ties or ties[i][2] is None]
    forms = {i: Affine.variable(k) for k, i in enumerate(free)}
    forms |= {query.inputs + j: Affine.variable(len(free) + j) for j in range(query.outputs)}
    for i, (source, slope, offset) in sorted(ties.items()):
        forms[i] = forms[source] * slope + (forms[i] if offset is None else offset)
    return Wiring(tuple(forms[i] for i in range(query.inputs)), tuple(free))


def _ties(query: Query, owners: list[int]) -> dict[int, tuple[int, Rational, Rational | None]]:
    """Return, by input, (u, a, c) if it is a·u + c; c is None if it only stays near a·u.

    Only constraints that every witness meets are used, and they all stay in the formula.
    """
    required = [part for part in conjuncts(query.formula) if isinstance(part, Constraint)]
    gaps: dict[tuple[int, int, Rational], list[Constraint]] = {}
    for form in (constraint.form for constraint in required):
        if len(form.terms) == 2 and form.terms[-1][0] < len(owners):
            (source, b), (i, a) = sorted(form.terms, key=lambda term: owners[term[0]])
            if i < query.inputs and owners[source] < owners[i]:
                gap = Constraint(Affine(((0, a),), form.constant))
                gaps.setdefault((i, source, -b / a), []).append(gap)
    lows, highs = stated_ends(required)
    widths = {i: highs[i] - lows[i] for i in lows.keys() & highs.keys()}
    ties: dict[int, tuple[int, Rational, Rational | None]] = {}
    for (i, source, slope), constraints in gaps.items():
        low, high = (ends.get(0) for ends in stated_ends(constraints))
        if low is None or high is None:
            continue
        if low == high or i not in widths or 0 < high - low < widths[i]:
            widths[i], ties[i] = high - low, (source, slope, low if low == high else None)
    return ties


def side_by_side(networks: Sequence[Sequence[Graph]], wiring: Wiring) -> Graph:
    """Return the joint graph. Each network is one or more graphs on the same inputs."""
    builder, values, first = Builder(len(wiring.free)), np.arange(len(wiring.free)), 0
    for graphs in networks:
        arguments = builder.forms(wiring.inputs[first : first + graphs[0].inputs], values)
        values = np.concatenate([values, *(builder.inline(graph, arguments) for graph in graphs)])
        first += len(arguments)
    return builder.whole_graph(values[builder.inputs :])
