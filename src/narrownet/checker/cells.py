"""The rule `cells`: the starts are halved until each cell ends the horizon or enters an invariant.

["cells", solved, cuts, box, split, symbols] begins it. `solved` lists [coordinate, constant,
terms]: both halves of that equation are evident, and its terms are over the other coordinates,
which are the parameters. The `cuts` are evident too. `box` holds what the starts state of the
parameters. With the disturbances of `split` steps, it is the open cell whose path is "".

The other records take open cells, in any order, until none is left.

- ["halve", paths, sides]: each is halved along its side, with 0 and 1 added to its path.
- ["follow", paths, entries, sums]: each is followed to the end of the horizon if its entry is 0.
  Otherwise it lies in the invariant at that step, and is followed for `delay` − 1 steps more.
- ["outside", paths, sums]: none has a start in the problem's set `initially`.
- ["invariant", coordinates, axes, boxes, delay]: the states whose listed coordinates are axes · y,
  for y in one of the boxes, are safe from `delay` ≥ 1 steps later on. The records of one tree
  follow for each box, in which steps count from `delay` on and every entry is positive. That is
  k-induction: the steps that are checked after each visit join up along an orbit.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from narrownet.checker.interval import Intervals
from narrownet.checker.terms import Section, constraint, index, require, require_room, unpacked
from narrownet.checker.zonotopes import MAX_NUMBERS, Follower, Starts, around
from narrownet.model.affine import Affine
from narrownet.model.facts import Facts
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import ProofError, Records
from narrownet.model.query import Constraint

MAX_SYMBOLS, MAX_SPLIT, MAX_AXES, MAX_STEPS = 2**12, 2**12, 2**6, 2**20


class _Invariant(NamedTuple):
    watched: list[Affine]
    boxes: Intervals
    delay: int


class _Tree:
    """The open cells, by their paths."""

    def __init__(self, root: Intervals) -> None:
        self.open, self._shape = {"": root.tobytes()}, root.shape

    def take(self, paths: list[str]) -> Intervals:
        require(all(path in self.open for path in paths), "a cell is not open")
        sides = np.frombuffer(b"".join(map(self.open.pop, paths)))
        return sides.reshape(len(paths), *self._shape)

    def halve(self, paths: list[str], sides: list[int]) -> None:
        boxes = self.take(paths)
        at = np.arange(len(paths)), np.array([index(side, boxes.shape[1]) for side in sides], int)
        require(len(sides) == len(paths) and np.isfinite(boxes[at]).all(), "a side has no middle")
        low, high = boxes[at].T
        for end, digit in ((1, "0"), (0, "1")):
            halves = boxes.copy()
            halves[*at, end] = np.clip(low / 2 + high / 2, low, high)
            self.open.update(zip((p + digit for p in paths), map(bytes, halves), strict=True))
        require(len(self.open) * (boxes.shape[1] + 8) <= MAX_NUMBERS, "too many cells are open")


def check(problem: Problem, case: Case, first: Any, records: Records, section: Section) -> None:
    """Check a section with this rule."""
    _, solved, cuts, box, split, symbols = first
    split, symbols = index(split, MAX_SPLIT + 1), index(symbols, MAX_SYMBOLS + 1)
    require(split * len(problem.disturbances) <= MAX_SPLIT, "too many disturbances are split")
    starts, root = _starts(problem, case, solved, cuts, box)
    tree = _Tree(np.concatenate([root, np.tile(around(problem.disturbances), (split, 1))]))
    following = partial(
        Follower, problem, starts, case.targets, problem.horizon.first, symbols, split
    )
    follower, outside, invariant = following(), None, None
    while tree.open:
        match next(records):
            case ["halve", paths, sides]:
                tree.halve(paths, sides)
            case ["follow", paths, entries, sums]:
                _follow(follower, tree.take(paths), entries, sums, invariant, problem.horizon.last)
            case ["outside", paths, sums] if region := problem.initially:
                outside = outside or Follower(
                    problem, starts, region.polytopes, 0, 0, split, reading=region.graph
                )
                outside.follow(tree.take(paths), 0, 0, sums)
            case ["invariant", *written] if invariant is None:
                invariant = _induction(problem, case, written, symbols, records)
                follower = following(invariant.watched)
            case _:
                raise ProofError("a cell is left open")


def _starts(
    problem: Problem, case: Case, solved: Any, cuts: Any, box: Any
) -> tuple[Starts, Intervals]:
    size = problem.states
    facts = Facts(size).assume(case.init)
    values = {index(i, size): constraint(["<=", *form], size).form for i, *form in solved}
    known = [constraint(cut, size) for cut in cuts]
    gaps = (form - Affine.variable(i) for i, form in values.items())
    halves = [Constraint(gap * sign) for gap in gaps for sign in (1, -1)]
    require(all(map(facts.evident, (*known, *halves))), "a constraint on the starts is not evident")
    free = [i for i in range(size) if i not in values]
    root = unpacked(box, "f8", len(free), 2)
    for i, (low, high) in zip(free, root.tolist(), strict=True):
        holds = low <= facts.lows.get(i, -np.inf) and facts.highs.get(i, np.inf) <= high
        require(holds, "the first cell does not hold the starts")
    names = {i: Affine.variable(slot) for slot, i in enumerate(free)}
    forms = [values[i].substitute(names) if i in values else names[i] for i in range(size)]
    require_room((cut.form for cut in known), forms)
    return Starts(len(free), forms, tuple(cut.substitute(forms) for cut in known)), root


def _follow(
    follower: Follower,
    cells: Intervals,
    written: list[int],
    sums: Any,
    invariant: _Invariant | None,
    last: int | None,
) -> None:
    entries = np.array([index(entry, MAX_STEPS + 1) for entry in written], np.int64)
    require(len(entries) == len(cells), "a cell has no entry")
    # With no end to get to, a cell is followed for no step, and must be empty.
    ends = last if last is not None and last <= 2**32 else None
    steps = np.where(entries > 0, entries + (invariant.delay if invariant else 1) - 1, ends or 0)
    occupied, seen = follower.follow(cells, steps, entries, sums)
    done = ~occupied | ((entries == 0) & (ends is not None))
    for box in invariant.boxes if invariant else ():
        done |= (entries > 0) & ((box[:, 0] <= seen[..., 0]) & (seen[..., 1] <= box[:, 1])).all(1)
    require(bool(done.all()), "a cell is neither at the end of the horizon nor in the invariant")


def _induction(
    problem: Problem, case: Case, written: Any, symbols: int, records: Records
) -> _Invariant:
    listed, axes, boxes, delay = written
    coordinates = [index(i, problem.states) for i in listed]
    count = len(coordinates)
    forms, watched = [*map(Affine.variable, range(count))], [*map(Affine.variable, coordinates)]
    if axes is not None:
        from flint import fmpq, fmpq_mat

        require(count <= MAX_AXES, "an invariant has too many axes")
        rows = unpacked(axes, "f8", count, count).tolist()
        forms = [Affine.of(enumerate(map(Rational, row))) for row in rows]
        inverse = fmpq_mat([[fmpq(*x.as_integer_ratio()) for x in row] for row in rows]).inv()
        weights = [[Rational(int(x.p), int(x.q)) for x in row] for row in inverse.tolist()]
        watched = [Affine.of(zip(coordinates, row, strict=True)) for row in weights]
    invariant = _Invariant(watched, unpacked(boxes, "f8", -1, count, 2), index(delay, MAX_STEPS))
    require(invariant.delay >= 1, "an invariant has no delay")
    starts = Starts.along(coordinates, forms, problem.states)
    follower = Follower(problem, starts, case.targets, invariant.delay, symbols, 0, watched)
    for box in invariant.boxes:
        tree = _Tree(box)
        while tree.open:
            match next(records):
                case ["halve", paths, sides]:
                    tree.halve(paths, sides)
                case ["follow", paths, entries, sums]:
                    _follow(follower, tree.take(paths), entries, sums, invariant, None)
                case _:
                    raise ProofError("a cell of an invariant is left open")
    return invariant
