"""Confirms that a regular set holds the starts, is closed under a step, and misses the targets.

This alone stands behind an `unsat`. It is exact, reads only the weights and the constraints, and
believes nothing of whoever found the set.
"""

from collections.abc import Generator, Iterator, Sequence

from narrownet.model.network import Network
from narrownet.model.numbers import ONE, ZERO, Box, Interval, Rational
from narrownet.model.problem import Case
from narrownet.model.query import Polytope, stated_ends
from narrownet.verifier.curves import INFINITY, Circuit, sliced
from narrownet.verifier.regular.invariant import Argument, Invariant, Split, Step, Term, Unfold

LINE: Interval = -INFINITY, INFINITY
# One term is sought inside another along paths of at most this many edges.
_LONGEST_PATH = 32


class InvalidError(Exception):
    """The set was not shown to be an invariant."""


def misses(box: Box, targets: Sequence[Polytope]) -> bool:
    """Whether each target has a constraint that no point of the box meets."""
    for target in targets:
        for constraint in target:
            least = constraint.form.constant
            for index, weight in constraint.form.terms:
                least += weight * box[index][weight < 0]
            if least > 0 or (least == 0 and constraint.strict):
                break
        else:
            return False
    return True


def inside(inner: Box, outer: Box) -> bool:
    """Whether one box lies in another."""
    return all(a <= low and high <= b for (low, high), (a, b) in zip(inner, outer, strict=True))


def widened(box: Box, coordinates: Sequence[int], size: int) -> Box:
    """Return a box in some coordinates as one in all of them."""
    sides = dict(zip(coordinates, box, strict=True))
    return tuple([sides.get(i, LINE) for i in range(size)])


class Trap:
    """A box, and the part of a block that says whether a step ends in it."""

    def __init__(self, network: Network, box: Box) -> None:
        self.box = box
        self._bounded = [i for i, side in enumerate(box) if side != LINE]
        self.layers = sliced(network.layers, self._bounded)[0]

    def catches(self, box: Box) -> Generator[None, None, bool]:
        """Return whether a step takes every point of a box into this one."""
        circuit = Circuit(box)
        image = yield from circuit.image(self.layers)
        return all(inside((circuit.span(image[i]),), (self.box[i],)) for i in self._bounded)


def check(network: Network, case: Case, invariant: Invariant) -> Iterator[None]:
    """Raise `InvalidError` unless no start ever meets a target. Yields where it can pause."""
    checker = _Checker(network, case.targets, invariant)
    _require(len(set(invariant.coordinates)) == len(invariant.coordinates), "a coordinate repeats")
    for node in invariant.nodes:
        _require(all(edge.scale >= 0 for edge in node.edges), "a scale is negative")
        _require(all(inside((checker.hull(e),), (node.hull,)) for e in node.edges), "a wrong hull")
        yield
    if trap := checker.trap:
        _require(all(low <= high for low, high in trap.box), "the trap is empty")
        _require(misses(trap.box, case.targets), "the trap meets a target")
        _require((yield from trap.catches(trap.box)), "the trap is not closed")
    lows, highs = stated_ends(case.init)
    for i, term in zip(invariant.coordinates, invariant.members[0], strict=True):
        _require(i in lows and i in highs and lows[i] <= highs[i], "the starts are no box")
        _require(checker.holds(term, _interval(lows[i], highs[i])), "a start is left out")
    for member, argument in zip(invariant.members, invariant.arguments, strict=True):
        _require(all(term.scale >= 0 for term in member), "a scale is negative")
        yield from checker.follow(member, argument)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise InvalidError(fault)


def _interval(low: Rational, high: Rational) -> Term:
    return Term(high - low, low)


def _composed(scale: Rational, offset: Rational, term: Term) -> Term:
    if not scale:
        return Term(ZERO, offset)
    return Term(scale * term.scale, scale * term.offset + offset, term.node)


class _Checker:
    def __init__(self, network: Network, targets: Sequence[Polytope], invariant: Invariant) -> None:
        self._invariant, self._targets, self._size = invariant, targets, network.inputs
        self._layers = sliced(network.layers, invariant.coordinates)[0]
        self.trap = None if invariant.trap is None else Trap(network, invariant.trap)
        self._lines: dict[int, list[tuple[Rational, Rational]]] = {}
        self._caught: set[int] = set()

    def hull(self, term: Term) -> Interval:
        low, high = (ZERO, ONE) if term.node is None else self._invariant.nodes[term.node].hull
        return term.scale * low + term.offset, term.scale * high + term.offset

    def _unfolded(self, term: Term) -> list[Term]:
        edges = () if term.node is None else self._invariant.nodes[term.node].edges
        return [_composed(term.scale, term.offset, edge) for edge in edges]

    def holds(self, outer: Term, inner: Term) -> bool:
        """Whether a path from `outer` leads to `inner` itself, or to an interval around it."""
        wanted, level = (self.hull(inner),), {outer}
        for _ in range(_LONGEST_PATH):
            if inner in level:
                return True
            around = [term for term in level if inside(wanted, (self.hull(term),))]
            if not around or any(term.node is None for term in around):
                return bool(around)
            level = {edge for term in around for edge in self._unfolded(term)}
        return False

    def follow(self, product: tuple[Term, ...], argument: Argument) -> Iterator[None]:
        """Confirm that a product misses the targets, and that its image lies in the set."""
        if isinstance(argument, Step):
            yield from self._step(product, argument)
            return
        place = range(len(product))[argument.place]
        term = product[place]
        _require((term.node is None) == isinstance(argument, Split), "a term of the wrong kind")
        if isinstance(argument, Unfold):
            parts, branches = self._unfolded(term), argument.branches
        else:
            low, high = self.hull(term)
            _require(low <= argument.point <= high, "a cut outside its interval")
            parts = [_interval(low, argument.point), _interval(argument.point, high)]
            branches = argument.below, argument.above
        _require(len(parts) == len(branches), "an edge is not followed")
        for part, branch in zip(parts, branches, strict=True):
            yield from self.follow((*product[:place], part, *product[place + 1 :]), branch)

    def _step(self, product: tuple[Term, ...], step: Step) -> Iterator[None]:
        hull, piece = tuple(map(self.hull, product)), self._invariant.pieces[step.piece]
        _require(inside(hull, piece), "a product leaves its piece")
        _require(misses(self._widened(hull), self._targets), "a product may meet a target")
        yield
        if step.member is None:
            if step.piece not in self._caught:
                caught = self.trap and (yield from self.trap.catches(self._widened(piece)))
                _require(bool(caught), "a piece does not lead into the trap")
                self._caught.add(step.piece)
            return
        if step.piece not in self._lines:
            self._lines[step.piece] = yield from self._step_on(piece)
        member = self._invariant.members[step.member]
        for line, term, outer in zip(self._lines[step.piece], product, member, strict=True):
            _require(self.holds(outer, _composed(*line, term)), "an image is left out")

    def _step_on(self, piece: Box) -> Generator[None, None, list[tuple[Rational, Rational]]]:
        """Return (a, b) for each coordinate, which becomes a·x + b throughout the piece."""
        _require(all(low <= high for low, high in piece), "a piece is empty")
        image = yield from Circuit(self._widened(piece)).image(self._layers)
        lines = []
        for i in self._invariant.coordinates:
            # Input i is atom i.
            _require(all(j == i and a > 0 for j, a in image[i].terms), "a piece is not affine")
            lines.append((dict(image[i].terms).get(i, ZERO), image[i].constant))
        return lines

    def _widened(self, box: Box) -> Box:
        return widened(box, self._invariant.coordinates, self._size)
