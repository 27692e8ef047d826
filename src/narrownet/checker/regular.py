"""Checks a "regular" section: a set of states that holds the starts and that no step leaves.

The set is a box, the *trap*, together with *members*. A member is a product of one *term* for each
of some coordinates; the other coordinates may be anything. A term is scale·S + offset, where S is
[0, 1] or the set of a *node*: the least set that holds the terms on the node's edges. With scales
of 1/4, say, an edge puts a digit in front of the numbers of another node, and the nodes are an
automaton. By induction, a node lies in its stated hull if the hull of each of its edges does.

A tree cuts each member into products that miss the targets and lie in one *piece*, a box on which a
step is a line in each coordinate, or ends in the trap.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from narrownet.checker import chain
from narrownet.checker.curves import INFINITY, Circuit, moved, only
from narrownet.checker.terms import Section, bits, index, number, require
from narrownet.model.numbers import ONE, ZERO, Box, Interval, Rational
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import ProofError, Record, Records
from narrownet.model.query import stated_ends

# A short record can make a long term. This bounds each number that is read, and the terms along a
# branch or a path together. Each of them counts `_TERM_BITS` more, which bounds the depth too.
MAX_BITS, _TERM_BITS = 2**22, 256
_ANY = -INFINITY, INFINITY


class Term(NamedTuple):
    """The set scale·S + offset. S is a node's set, or [0, 1] if `node` is None."""

    scale: Rational
    offset: Rational
    node: int | None = None

    def under(self, scale: Rational, offset: Rational) -> "Term":
        """Return the image under a line. Under a flat one, it is or lies in a point."""
        return Term(scale * self.scale, scale * self.offset + offset, self.node if scale else None)

    def added_to(self, length: int) -> int:
        """Return the length of a branch or a path, in bits, with this term at its end."""
        length += bits(self.scale) + bits(self.offset) + _TERM_BITS
        require(length <= MAX_BITS, "a branch or a path is too long to check")
        return length


# Products, each with the length of the branch that led to it.
_Products: TypeAlias = Iterator[tuple[list[Term], int]]


def check(problem: Problem, case: Case, first: Record, records: Records, section: Section) -> None:
    """Read the rest of the section. What it shows holds at every step."""
    size = problem.states
    require(size == problem.network.inputs == problem.network.outputs, "this is no plain loop")
    _Invariant(problem, case, first, records).check(records)


def _number(written: Any) -> Rational:
    require(bits(value := number(written)) <= MAX_BITS, "a number is too long to check")
    return value


def _box(written: Any, size: int) -> Box:
    box = tuple(
        (-INFINITY if low is None else _number(low), INFINITY if high is None else _number(high))
        for low, high in written
    )
    require(len(box) == size and all(low <= high for low, high in box), "a box does not fit")
    return box


def _inside(inner: Box, outer: Box) -> bool:
    return all(a <= low and high <= b for (low, high), (a, b) in zip(inner, outer, strict=True))


def _declared(records: Records, name: str, count: int) -> Iterator[Record]:
    for _ in range(count):
        record = next(records, [None])
        require(record[0] == name, f"a {name} is missing")
        yield record[1:]


class _Invariant:
    def __init__(self, problem: Problem, case: Case, first: Record, records: Records) -> None:
        _, coordinates, trap, nodes, members, pieces = first
        self.case, self.size, layers = case, problem.states, chain.layers(problem)
        self.coordinates = [index(i, self.size) for i in coordinates]
        require(len(set(self.coordinates)) == len(coordinates), "a coordinate repeats")
        self.trap = None if trap is None else _box(trap, self.size)
        self.bounded = [i for i, side in enumerate(self.trap or ()) if side != _ANY]
        self.to_trap, self.to_member = only(layers, self.bounded), only(layers, self.coordinates)

        def terms(written: Any) -> list[Term]:
            read = [
                Term(_number(scale), _number(offset), node if node is None else index(node, nodes))
                for scale, offset, node in written
            ]
            # A node may be empty, so 0·S need not be a point.
            require(all(term.scale or term.node is None for term in read), "a node has scale 0")
            return read

        self.nodes = [(_box([h], 1)[0], terms(e)) for h, e in _declared(records, "node", nodes)]
        self.members = [terms(product) for (product,) in _declared(records, "member", members)]
        if self.trap is not None:
            require(self._misses(self.trap), "the trap may meet a target")
            require(self._caught(self.trap), "the trap may be left")
        self.pieces = [self._piece(*piece) for piece in _declared(records, "piece", pieces)]

    def check(self, records: Records) -> None:
        for hull, edges in self.nodes:
            require(all(_inside((self._hull(e),), (hull,)) for e in edges), "a hull is wrong")
        lows, highs = stated_ends(self.case.init)
        for i, term in zip(self.coordinates, self.members[0], strict=True):
            require(self._holds(term, Term(highs[i] - lows[i], lows[i])), "a start is left out")
        unproved: list[_Products] = [((member, 0) for member in self.members)]
        while unproved:
            if product := next(unproved[-1], None):
                unproved.append(self._apply(*product, next(records)))
            else:
                unproved.pop()

    def _apply(self, product: list[Term], length: int, record: Record) -> _Products:
        """Apply one record to the product at the end of a branch, and yield its parts."""
        parts: Iterable[Term]
        match record:
            case ["unfold", written]:
                place = index(written, len(product))
                term = product[place]
                parts = (edge.under(term.scale, term.offset) for edge in self._edges(term))
            case ["split", written, point]:
                place = index(written, len(product))
                (low, high), middle = self._hull(product[place]), _number(point)
                parts = [Term(middle - low, low), Term(high - middle, middle)]
                require(-INFINITY < low <= middle <= high < INFINITY, "a split is out of range")
            case ["step", piece, *successor]:
                box, lines = self.pieces[index(piece, len(self.pieces))]
                hull = tuple(map(self._hull, product))
                require(_inside(hull, box), "a product leaves its piece")
                require(self._misses(self._widened(hull)), "a product may meet a target")
                if lines is None and not successor:
                    return
                written, paths = successor
                member = self.members[index(written, len(self.members))]
                for line, term, outer, path in zip(lines, product, member, paths, strict=True):
                    require(self._holds(outer, term.under(*line), path), "an image is left out")
                return
            case _:
                raise ProofError("this is not a rule")
        for part in parts:
            yield [*product[:place], part, *product[place + 1 :]], part.added_to(length)

    def _edges(self, term: Term) -> list[Term]:
        if term.node is None:
            raise ProofError("an interval has no edges")
        return self.nodes[term.node][1]

    def _hull(self, term: Term) -> Interval:
        ends = (ZERO, ONE) if term.node is None else self.nodes[term.node][0]
        return moved((term.scale, term.offset), *ends)

    def _holds(self, outer: Term, inner: Term, path: Any = ()) -> bool:
        """Whether a path of edges leads from `outer` to `inner`, or to an interval around it."""
        length = 0
        for written in path:
            edges = self._edges(outer)
            outer = edges[index(written, len(edges))].under(outer.scale, outer.offset)
            length = outer.added_to(length)
        if outer.node is None:
            return _inside((self._hull(inner),), (self._hull(outer),))
        return outer == inner

    def _piece(self, sides: Any, written: Any) -> tuple[Box, Any]:
        """Return a box with the lines that a step is on it, or with None if it ends in the trap."""
        box = _box(sides, len(self.coordinates))
        if written is None:
            require(self._caught(self._widened(box)), "a piece does not lead into the trap")
            return box, None
        lines = [(_number(slope), _number(offset)) for slope, offset in written]
        circuit = Circuit(self._widened(box))
        image = circuit.through(self.to_member)
        for i, (slope, offset) in zip(self.coordinates, lines, strict=True):
            require(image[i] == circuit.inputs[i] * slope + offset, "a step is not a piece's line")
        return box, lines

    def _widened(self, box: Box) -> Box:
        sides = dict(zip(self.coordinates, box, strict=True))
        return tuple([sides.get(i, _ANY) for i in range(self.size)])

    def _misses(self, box: Box) -> bool:
        """Whether each target has a constraint that fails on all of a box."""
        for target in self.case.targets:
            for c in target:
                least = sum([a * box[i][a < 0] for i, a in c.form.terms], c.form.constant)
                if least > 0 or (least == 0 and c.strict):
                    break
            else:
                return False
        return True

    def _caught(self, box: Box) -> bool:
        """Whether a step takes all of a box into the trap."""
        circuit, trap = Circuit(box), self.trap
        image = circuit.through(self.to_trap)
        return trap is not None and all(
            _inside((circuit.range(image[i]),), (trap[i],)) for i in self.bounded
        )
