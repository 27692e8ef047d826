"""The way of a set through a chain of layers: the walls that settle each sign, and the affine map.

In a deep, narrow block most layers treat one piece as they treat the next. So the chain is a tree
of segments that remember their latest ways, and a new piece is mostly composed of old parts.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer
from narrownet.model.numbers import ZERO, Point, Rational
from narrownet.orbit.forms import Hull, Map, compose, image

_LEAF_LAYERS = 16
_PARTS = 4
_MAX_WIDTH = 8
_REMEMBERED = 4
_MAX_REMEMBERED_WALLS = 64

_OFF = Affine()


class Edge(IntEnum):
    """Whether a wall, form ≤ 0, admits points at which its form is 0."""

    CLOSED = 0
    # It does, but a set that lies wholly there counts as on the other side, whose map is sparser.
    SHARED = 1
    OPEN = 2


class Way(NamedTuple):
    """Within the walls, the layers are the map `forms`."""

    walls: list[tuple[Affine, Edge]]
    forms: Map

    def fits(self, hull: Hull) -> bool:
        """Whether a set takes this way."""
        for form, edge in self.walls:
            values = hull.values(form)
            highest = max(values)
            if highest > 0 or (highest == 0 and edge and (edge == Edge.OPEN or not any(values))):
                return False
        return True


class Segment:
    """Piecewise-linear layers in a row."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._parts: list[Segment] = []
        self._latest: list[Way] = []
        if len(layers) > _LEAF_LAYERS and all(layer.size <= _MAX_WIDTH for layer in layers):
            size = -(-len(layers) // _PARTS)
            self._parts = [Segment(layers[i : i + size]) for i in range(0, len(layers), size)]

    def way(self, points: Sequence[Point], budget: Budget) -> Way | None:
        """Return the way of the points' hull, or None if a neuron cuts it."""
        if not self._parts:
            return _through(self._layers, Hull(points), budget)
        whole = None
        for part in self._parts:
            way = part._recalled(points, budget)
            if way is None:
                return None
            points = image(way.forms, points)
            if whole:
                walls = [(compose(form, whole.forms), edge) for form, edge in way.walls]
                forms = tuple([compose(form, whole.forms) for form in way.forms])
                way = Way(whole.walls + walls, forms)
            whole = way
        return whole

    def _recalled(self, points: Sequence[Point], budget: Budget) -> Way | None:
        hull = Hull(points)
        for i, known in enumerate(self._latest):
            if known.fits(hull):
                self._latest.insert(0, self._latest.pop(i))
                return known
        way = self.way(points, budget)
        if way:
            way = Way(_tightest(way.walls), way.forms)
            if len(way.walls) <= _MAX_REMEMBERED_WALLS:
                self._latest = [way, *self._latest[: _REMEMBERED - 1]]
        return way


def _tightest(walls: list[tuple[Affine, Edge]]) -> list[tuple[Affine, Edge]]:
    """Return one wall for each direction."""
    sides: dict[tuple[tuple[int, Rational], ...], tuple[Rational, Edge]] = {}
    for form, edge in walls:
        if form.terms:
            scale = abs(form.terms[0][1])
            unit = form if scale == 1 else form / scale
            side = unit.constant, edge
            if sides.setdefault(unit.terms, side) < side:
                sides[unit.terms] = side
    return [(Affine(terms, constant), edge) for terms, (constant, edge) in sides.items()]


def _through(layers: Sequence[Layer], hull: Hull, budget: Budget) -> Way | None:
    walls: list[tuple[Affine, Edge]] = []
    forms = [Affine.variable(i) for i in range(layers[0].inputs)]
    active: list[Affine] = []
    for layer in layers:
        budget.check()
        sums = [_weighted_sum(row, forms) for row in layer.rows]
        bent = _bend(layer, sums, hull, walls, {id(form) for form in active})
        if bent is None:
            return None
        relu = layer.activation.name == "relu"
        forms, active = bent + sums[layer.size - layer.carry :], bent if relu else []
    return Way(walls, tuple(forms))


def _weighted_sum(row: Affine, forms: list[Affine]) -> Affine:
    """Return the row over the inputs: the very same object, where it only hands a value on."""
    terms = [term for term in row.terms if forms[term[0]] is not _OFF]
    if len(terms) == 1 and terms[0][1] == 1 and not row.constant:
        return forms[terms[0][0]]
    return compose(
        row if len(terms) == len(row.terms) else Affine(tuple(terms), row.constant), forms
    )


def _bend(
    layer: Layer,
    sums: list[Affine],
    hull: Hull,
    walls: list[tuple[Affine, Edge]],
    nonnegative: set[int],
) -> list[Affine] | None:
    """Return each neuron's output, and add the wall that settles its sign."""
    gate, slope = layer.activation.name == "gate", layer.activation.parameter
    bent = []
    for neuron in range(layer.bends):
        test, value = sums[2 * neuron : 2 * neuron + 2] if gate else (sums[neuron],) * 2
        if id(test) in nonnegative:
            bent.append(value)
            continue
        values = hull.values(test)
        if max(values) < 0 if gate else max(values) <= 0:
            walls.append((test, Edge.OPEN if gate else Edge.CLOSED))
            bent.append(_OFF if slope == ZERO else value * slope)
        elif min(values) >= 0:
            walls.append((-test, Edge.CLOSED if gate else Edge.SHARED))
            bent.append(value)
        else:
            return None
    return bent
