"""Follows the image of the starts as the branches of a "pieces" proof.

Each branch is a polygon on which the layers so far are affine. Where the images of several join in
one segment, they cite it as a lemma, and its tree goes on for them all. So there are about as few
branches as the image has parts.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from narrownet.model.affine import Affine
from narrownet.model.facts import Facts
from narrownet.model.linear import refutation
from narrownet.model.network import Layer
from narrownet.model.numbers import Point
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import Record, written, written_terms
from narrownet.model.query import Constraint
from narrownet.verifier.planar.branch import Branch, Edge, Tree
from narrownet.verifier.planar.polygons import Polygon, edges, grouped, merged
from narrownet.verifier.planar.starts import Closure, UnboundedError
from narrownet.verifier.transcript import Transcript

_PLANE = Affine.variable(0), Affine.variable(1)
# All branches are joined when there are so many more than twice those that were left last time.
_FEW = 3

# For each image at the end of a step, the number of each part's lemma.
_Seen: TypeAlias = dict[frozenset[frozenset[Point]], dict[frozenset[Point], int]]


def follow(
    problem: Problem,
    case: Case,
    entry: Sequence[Affine],
    starts: Closure,
    steps: int,
    proof: Transcript,
) -> Generator[None, None, bool]:
    """Write a case's section if the closure of its starts is bounded and misses the targets.

    It is followed for at most so many steps. `entry` has the arguments of the first neurons.
    """
    try:
        polygon = starts.projection(*entry)
    except UnboundedError:
        return False
    # A proof by a cycle numbers no steps, so it cannot end at the horizon instead.
    attempts = [(steps // 4, True), (steps, False)]
    for most, cycle in attempts if steps == problem.horizon.last else [(steps, True)]:
        prover = _Prover(problem, case)
        if most >= max(problem.horizon.first, 1) and (
            yield from prover.follow(entry, polygon, most, cycle)
        ):
            prover.write(proof)
            return True
    return False


def without_steps(problem: Problem, case: Case, proof: Transcript) -> bool:
    """Write the section for a case that misses its targets, if it has no start or no step."""
    if problem.horizon.last == 0:
        tree = [*_at_start(problem, case), ["end"]]
    elif found := refutation(dict(enumerate(case.init))):
        tree = [["absurd", written_terms(found)]]
    else:
        return False
    for record in [["pieces"], *tree]:
        proof(record)
    return True


class _Prover:
    """One attempt at the section for a case. It is written only if it succeeds."""

    def __init__(self, problem: Problem, case: Case) -> None:
        self._problem, self._case = problem, case
        self._declarations, self._trees = Transcript(), Transcript()
        # The trees that are not written yet, and the count of all trees.
        self._roots: deque[Tree] = deque()
        self._count = 0
        self._crowd = _FEW

    def follow(
        self, entry: Sequence[Affine], starts: Polygon, steps: int, cycle: bool
    ) -> Generator[None, None, bool]:
        """Return whether the targets are missed for so many steps, or until there is a `cycle`.

        `starts` is the polygon of the forms `entry`, which are the first neurons' arguments.
        """
        layers, horizon = self._problem.network.layers, self._problem.horizon
        bending = [i for i, layer in enumerate(layers) if layer.bends]
        branches = [self._first(entry, starts)]
        seen: _Seen = {}
        for step in range(steps):
            for i in range(0 if step else bending[0], len(layers)):
                first = not step and i == bending[0]
                branches = [
                    part for branch in branches for part in _passed(branch, layers[i], i, first)
                ]
                now, place = divmod(step * len(layers) + i + 1, len(layers))
                if not place and now in horizon:
                    for branch in branches:
                        if not all(branch.misses(*each) for each in enumerate(self._case.targets)):
                            return False
                        yield
                if layers[i].bends and (now < steps or cycle):
                    timeless = cycle and now + 1 >= horizon.first
                    lemma = ["lemma", place, None if timeless else str(now)]
                    whole = timeless and i == bending[-1]
                    branches = self._joined(
                        branches, lemma, first or whole, seen if whole else None
                    )
                    if not branches:
                        return True
                    self._flush(min(branch.root for branch in branches))
                yield
        for branch in branches:
            branch.tree.append(["end"])
        return not cycle

    def write(self, proof: Transcript) -> None:
        """Write the section, after `follow` has succeeded."""
        self._flush(self._count)
        proof(["pieces"])
        for part in (self._declarations, self._trees):
            proof.include(part.name)
            proof.adopt(part)

    def _first(self, entry: Sequence[Affine], starts: Polygon) -> Branch:
        """Return the case's branch, with the polygon's edges made evident."""
        facts = Facts(self._problem.states).assume(self._case.init)
        plane = [form.substitute(facts.variables()) for form in entry]
        (polygon,) = merged([tuple(vertex[:2] for vertex in starts)])
        branch = self._rooted(Branch(polygon, [], plane, facts.constraints, _PLANE, False, 0))
        branch.tree += _at_start(self._problem, self._case)
        sides: list[Edge] = []
        for edge in edges(polygon):
            fact = Constraint(edge.substitute(plane))
            if replace(facts, constraints=()).evident(fact):
                sides.append((None, edge))
                continue
            number = len(branch.facts)
            found = refutation(dict(enumerate(facts.constraints)) | {number: fact.negated()})
            branch.derive(fact, found or ())
            sides.append((number, edge))
        branch.corners = _corners(polygon, sides)
        return branch

    def _rooted(self, branch: Branch) -> Branch:
        self._roots.append(branch.tree)
        self._count += 1
        return branch

    def _joined(
        self,
        branches: list[Branch],
        lemma: Record,
        every: bool,
        seen: _Seen | None,
    ) -> list[Branch]:
        """Return a branch for each part of the image; none if the image has been `seen`."""
        size, images, joined = len(branches[0].values), [], []
        # Lemmas on an axis are cheap, and nearly all joining happens there. Other parts can wait.
        crowded = every or len(branches) > self._crowd
        if not crowded:
            joined = [branch for branch in branches if not branch.due]
            branches = [branch for branch in branches if branch.due]
        for branch in branches:
            u, v = (*branch.values, Affine())[:2]
            images.append(tuple([(u(p), v(p)) for p in branch.polygon]))
        parts = grouped(images)
        known: dict[frozenset[Point], int] = {}
        if seen is not None:
            known = seen.setdefault(frozenset(frozenset(part) for part, _ in parts), known)
        for part, members in parts:
            lone = branches[members[0]]
            boxed = len(part) < 3 and (part[0][0] == part[-1][0] or part[0][1] == part[-1][1])
            if len(members) == 1 and not every and (lone.boxed or not (boxed or lone.due)):
                joined.append(lone)
                continue
            sides = [edge for edge in edges(part) if edge.terms[-1][0] < size]
            if (key := frozenset(part)) not in known:
                known[key] = self._count - 1
                joined.append(self._lemma(lemma, part, sides, size, boxed))
            for branch in map(branches.__getitem__, members):
                for side in () if branch.boxed else sides:
                    branch.show(side.substitute(branch.values))
                branch.tree.append(["cite", known[key]])
        if crowded:
            self._crowd = 2 * len(joined) + _FEW
        return joined

    def _lemma(
        self, start: Record, part: Polygon, sides: list[Affine], size: int, boxed: bool
    ) -> Branch:
        """Declare a part of the image as a lemma, and return the root of its tree."""
        facts = tuple(map(Constraint, sides))
        self._declarations([*start, list(map(written, facts))])
        fixed = [boxed and part[0][i] == part[-1][i] for i in (0, 1)]
        plane = [Affine((), part[0][i]) if fixed[i] else _PLANE[i] for i in (0, 1)]
        corners = _corners(part, list(enumerate(sides)))
        return self._rooted(Branch(part, corners, plane, facts, plane[:size], boxed, self._count))

    def _flush(self, unfinished: int) -> None:
        """Write the trees that come before the first unfinished one."""
        while self._count - len(self._roots) < unfinished:
            reading = [iter(self._roots.popleft())]
            while reading:
                if isinstance(entry := next(reading[-1], None), list):
                    self._trees(entry)
                else:
                    reading[-1:] = map(iter, reversed(entry or ()))


def _corners(polygon: Polygon, sides: Sequence[Edge]) -> list[list[Edge]]:
    return [[edge for edge in sides if not edge[1](vertex)] for vertex in polygon]


def _passed(branch: Branch, layer: Layer, number: int, first: bool) -> Iterator[Branch]:
    """Yield a branch's parts after a layer. The `first` with neurons reads the plane itself."""
    z = _PLANE[: layer.size] if first else [row.substitute(branch.values) for row in layer.rows]
    for part, signs in branch.signed(z, layer.bends):
        if first and number:
            part.tree.append(["layers", number])
        part.through(layer, z, signs, number)
        yield part


def _at_start(problem: Problem, case: Case) -> list[Record]:
    """Return the records that show that no start is in a target, if step 0 counts."""
    facts, records = Facts(problem.states).assume(case.init), []
    for number, target in enumerate(case.targets if 0 in problem.horizon else ()):
        if not facts.misses(target, facts.variables()):
            inside = (c.substitute(facts.variables()) for c in target)
            found = refutation(dict(enumerate((*case.init, *inside))))
            records.append(["miss", number, written_terms(found or ())])
    return records
