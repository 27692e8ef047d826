"""Guesses boxes on which a block scales and shifts each coordinate, or sends it into a trap.

A guess comes from one point. The checker confirms it on its whole box, before any verdict.
"""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.intervals import misses
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Box, Interval, Point, Rational, point_box
from narrownet.model.problem import Case
from narrownet.model.query import stated_ends
from narrownet.orbit.segments import Segment, Way
from narrownet.verifier.curves import INFINITY, Circuit, sliced

LINE: Interval = -INFINITY, INFINITY
# A block that keeps its state in a box clamps it in its last few layers.
_CLAMP_LAYERS = 8
# How far beyond the targets a trap starts.
_CLEARANCE = Rational(1, 16)


class UnsuitedError(Exception):
    """The block does not rewrite digits, or not in a way that is known here."""


class Piece(NamedTuple):
    """In `box`, coordinate i becomes a·x + b for (a, b) = lines[i]. With no lines it is trapped."""

    box: Box
    lines: tuple[tuple[Rational, Rational], ...] | None


class _Trap:
    """A box, and the part of a block that says whether a step ends in it."""

    def __init__(self, network: Network, box: Box) -> None:
        self.box = box
        self._bounded = [i for i, side in enumerate(box) if side != LINE]
        self.layers = sliced(network.layers, self._bounded)

    def catches(self, box: Box) -> Generator[None, None, bool]:
        """Return whether a step takes every point of a box into this one."""
        circuit = Circuit(box)
        image = yield from circuit.image(self.layers)
        return all(inside((circuit.span(image[i]),), (self.box[i],)) for i in self._bounded)


class Pieces:
    """The pieces met so far. Boxes and points have only the `coordinates` that steer others."""

    def __init__(self, network: Network, case: Case, budget: Budget) -> None:
        self._network, self._case, self._budget = network, case, budget
        size, last = network.inputs, network.layers[-_CLAMP_LAYERS:]
        circuit = Circuit((LINE,) * last[0].inputs)
        values = circuit.inputs
        for layer in last:
            values = circuit.apply(layer, values)
        ranges = list(map(circuit.span, values))
        reads = [{i} for i in range(size)]
        for layer in network.layers:
            reads = [{j for i, _ in row.terms for j in reads[i]} for row in layer.rows]
        steering = {j for i in range(size) for j in reads[i] if j != i}
        self.coordinates = tuple(sorted(steering or {j for read in reads for j in read}))
        lows, highs = stated_ends(case.init)
        if not self.coordinates:
            raise UnsuitedError
        for i in self.coordinates:
            if lows.get(i, INFINITY) > highs.get(i, -INFINITY) or INFINITY in map(abs, ranges[i]):
                raise UnsuitedError
        self.start = tuple((lows[i], highs[i]) for i in self.coordinates)
        self._frame = tuple(
            (min(ranges[i][0], lows[i]), max(ranges[i][1], highs[i])) for i in self.coordinates
        )
        self._layers = Segment(sliced(network.layers, self.coordinates))
        self.known: list[Piece] = []
        # The place that tells most pieces apart, and their sides there.
        self._finest = 0
        self._sides: list[Interval] = []
        # The other coordinates are held at 0, or at the trap's edge.
        self._held = [Affine()] * size
        for place, i in enumerate(self.coordinates):
            self._held[i] = Affine.variable(place)
        self.trap: _Trap | None = None
        # The layers that lead to the trap's coordinate, that coordinate, and the way inwards.
        self._flag: tuple[Segment, int, Rational] | None = None

    def seek_trap(self) -> Iterator[None]:
        """Look for a half-space that is never left, such as that of a flag which cannot fall."""
        for constraint in (c for target in self._case.targets[:1] for c in target):
            if len(constraint.form.terms) != 1 or constraint.form.terms[0][0] in self.coordinates:
                continue
            ((index, weight),) = constraint.form.terms
            edge = -constraint.form.constant / weight + (_CLEARANCE if weight > 0 else -_CLEARANCE)
            side = (edge, INFINITY) if weight > 0 else (-INFINITY, edge)
            box = tuple(side if i == index else LINE for i in range(self._network.inputs))
            trap = _Trap(self._network, box)
            if misses(box, self._case.targets) and (yield from trap.catches(box)):
                self.trap, self._held[index] = trap, Affine((), edge)
                self._flag = Segment(trap.layers), index, weight
                return

    def widened(self, box: Box) -> Box:
        """Return a box in all coordinates."""
        sides = dict(zip(self.coordinates, box, strict=True))
        return tuple([sides.get(i, LINE) for i in range(self._network.inputs)])

    def around(self, point: Point, hull: Box) -> int:
        """Return the number of a piece that holds a point, and if possible a hull around it."""
        alone = point_box(point)
        x = point[self._finest]
        near = [number for number, (low, high) in enumerate(self._sides) if low <= x <= high]
        near = [number for number in near if inside(alone, self.known[number].box)]
        if near:
            return max(near, key=lambda number: inside(hull, self.known[number].box))
        piece = self._derived(point)
        if not inside(alone, piece.box):
            raise UnsuitedError
        if not self.known:
            self._finest = min(range(len(point)), key=lambda i: piece.box[i][1] - piece.box[i][0])
        self.known.append(piece)
        self._sides.append(piece.box[self._finest])
        return len(self.known) - 1

    def _derived(self, point: Point) -> Piece:
        everywhere, edges = range(len(point)), None
        if self._flag:
            layers, index, inwards = self._flag
            edges = self._way(layers, point)
            flag = edges.forms[index]
            if (flag - self._held[index])(point) * inwards > 0:
                read = [place for place, _ in flag.terms] or everywhere
                return Piece(_clipped(self._frame, edges, read), None)
        way = self._way(self._layers, point)
        box = _clipped(self._frame, way, everywhere)
        if edges:
            # Only digits that the step reads have to be told from those that lead into the trap.
            box = _clipped(box, edges, [i for i in everywhere if box[i] != self._frame[i]])
        forms = [way.forms[i] for i in self.coordinates]
        if any(j != place or a < 0 for place, form in enumerate(forms) for j, a in form.terms):
            raise UnsuitedError
        return Piece(box, tuple((f.terms[0][1] if f.terms else ZERO, f.constant) for f in forms))

    def _way(self, layers: Segment, point: Point) -> Way:
        way = layers.way([tuple(form(point) for form in self._held)], self._budget)
        if way is None:
            raise UnsuitedError
        walls = [(form.substitute(self._held), edge) for form, edge in way.walls]
        return Way(walls, tuple(form.substitute(self._held) for form in way.forms))


def inside(inner: Box, outer: Box) -> bool:
    """Whether one box lies in another."""
    return all(a <= low and high <= b for (low, high), (a, b) in zip(inner, outer, strict=True))


def _clipped(box: Box, way: Way, places: Sequence[int]) -> Box:
    """Return the part of a box within the walls on one of `places`. Slanted ones are ignored."""
    sides = [list(side) for side in box]
    for form, _ in way.walls:
        if len(form.terms) == 1 and form.terms[0][0] in places:
            ((place, weight),) = form.terms
            side, upper = sides[place], weight > 0
            side[upper] = (min if upper else max)(side[upper], -form.constant / weight)
    return tuple((low, high) for low, high in sides)
