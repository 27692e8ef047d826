"""The transition relation on pieces: their images a step later. Each remembers its starts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from narrownet.model.budget import Budget
from narrownet.model.numbers import ONE, ZERO, Rational
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import Polytope
from narrownet.verifier.enumeration.piece import (
    MAX_GENERATORS,
    Halfspace,
    Piece,
    TooManyVertices,
    Vector,
    box_halfspaces,
    integers,
    primitive,
)
from narrownet.verifier.enumeration.preimages import preimages
from narrownet.verifier.enumeration.stage import IntegerLayer, Kernel, Stage, no_kernel

# These two are slow to load, and a question about one step needs neither.
if TYPE_CHECKING:
    from narrownet.orbit.iterate import Stepper
    from narrownet.verifier.enumeration.regions import Region

# Common factors are divided out once a denominator has grown by this much, and after each step.
_GROWTH_BITS = 256
_UNSPLIT_BEFORE_LEAP = 8
_SHORTEST_LEAP = 64
_LEAST_REGIONED_DEPTH, _REGION_PATIENCE = 8, 8


class Root(NamedTuple):
    """Where a piece started: the coordinates that were fixed, and None for each that was free.

    The generators carry the free ones after the state. Under disturbances a piece starts afresh at
    each step, from the state `before`.
    """

    fixed: tuple[Rational | None, ...]
    before: State | None = None


class State(NamedTuple):
    """A piece after `step` steps, of which the last `unsplit` did not split it.

    `region` served the last step, if any did. That step moved no point of a piece that is `still`.
    """

    piece: Piece
    step: int
    root: Root
    unsplit: int = 0
    region: Region | None = None
    still: bool = False


class Midstep(NamedTuple):
    """A piece that was cut off inside a step: preactivations of `layer`, cut up to `neuron`."""

    piece: Piece
    step: int
    root: Root
    layer: int
    neuron: int


def worth_leaping(piece: Piece, unsplit: int, steps: int) -> bool:
    """Whether macro-steps repay their set-up: a polytope has stayed whole, and has far to go."""
    far = unsplit >= _UNSPLIT_BEFORE_LEAP and steps >= _SHORTEST_LEAP
    return far and all(g[0] for g in piece.generators)


def polyhedron(
    halfspaces: Sequence[Halfspace], size: int, budget: Budget
) -> tuple[Piece, Root] | None:
    """Return the intersection of the halfspaces, or None if it is empty.

    Fixed coordinates are substituted first, so the work depends on the dimension it really has.
    """
    lows: list[set[Rational]] = [set() for _ in range(size)]
    highs: list[set[Rational]] = [set() for _ in range(size)]
    for (constant, *normal), _ in halfspaces:
        used = [i for i, c in enumerate(normal) if c]
        if len(used) == 1:
            (i,) = used
            (highs if normal[i] > 0 else lows)[i].add(Rational(-constant, normal[i]))
    fixed = [min(low & high, default=None) for low, high in zip(lows, highs, strict=True)]
    free = [i for i, value in enumerate(fixed) if value is None]
    if 2 ** sum(bool(lows[i] and highs[i]) for i in free) > MAX_GENERATORS:
        raise TooManyVertices
    base = integers([ONE, *(value or ZERO for value in fixed)])
    reduced = []
    for form, strict in halfspaces:
        constant = sum(c * b for c, b in zip(form, base, strict=False))
        padded = form + (0,) * (size + 1 - len(form))
        reduced.append(Halfspace((constant, *(padded[i + 1] * base[0] for i in free)), strict))
    piece = Piece.space(len(free)).within(reduced, budget)
    if piece is None:
        return None
    generators = []
    for d, *chosen in piece.generators:
        whole = [d * b for b in base]
        for i, value in zip(free, chosen, strict=True):
            whole[i + 1] = value * base[0]
        generators.append(primitive((*whole, *(whole[i + 1] for i in free))))
    return piece.moved(generators), Root(tuple(fixed))


class Transition:
    """The step of one problem, with the preimages of one union of targets."""

    def __init__(
        self,
        problem: Problem,
        layers: Sequence[IntegerLayer],
        targets: Sequence[Polytope],
        budget: Budget,
    ) -> None:
        self.problem, self.size = problem, problem.network.outputs
        self.iterated = problem.horizon != Horizon(1, 1)
        self.targets = [tuple(Halfspace.of(c, self.size) for c in target) for target in targets]
        self.preimages = preimages(layers, problem.states, self.targets, self.iterated, budget)
        keys = list(zip(layers, self.preimages, strict=True))
        shared = {key: Stage(*key) for key in dict.fromkeys(keys)}
        self.stages = [shared[key] for key in keys]
        self.noise = box_halfspaces([(None, None)] * problem.states + list(problem.disturbances))
        self._polytopes, self._steppers = targets, dict[bool, "Stepper"]()
        self._kernels: dict[int, list[Kernel]] = {}
        self.work, self._regions = 0, None
        if self.iterated and len(layers) >= _LEAST_REGIONED_DEPTH and not self.noise:
            from narrownet.verifier.enumeration.regions import Regions

            self._regions = Regions(problem.network)

    def stepper(self, counted: bool) -> Stepper:
        """Return what takes macro-steps. If the steps are `counted`, it stops at the targets."""
        from narrownet.orbit.iterate import Stepper

        if counted not in self._steppers:
            targets = self._polytopes if counted else ()
            self._steppers[counted] = Stepper(self.problem.network, targets)
        return self._steppers[counted]

    def start(self, halfspaces: Sequence[Halfspace], budget: Budget, step: int = 0) -> list[State]:
        """Return the polyhedron as a list of one state, or of none if it is empty."""
        made = polyhedron(halfspaces, self.problem.states, budget)
        return [State(made[0], step, made[1])] if made else []

    def hits(self, piece: Piece, budget: Budget) -> Iterator[Piece]:
        """Yield the part of `piece` in each target that it meets."""
        return (part for target in self.targets if (part := piece.within(target, budget)))

    def pruned(self, state: State, budget: Budget) -> State | None:
        """Return the part of a state from which a target may still be reached."""
        piece = state.piece.within(self.preimages[0], budget)
        return state if piece is state.piece else piece and state._replace(piece=piece, unsplit=0)

    def rests(self, piece: Piece, budget: Budget) -> bool:
        """Whether the closure of a piece misses the targets, and a step moves none of it."""
        closure = piece.moved(list(map(primitive, piece.generators)))._replace(strict=1)
        if any(self.hits(closure, budget)):
            return False
        return self._through(closure, 0, None, budget) == (closure, [])

    def arrivals(self, pending: list[State], budget: Budget) -> Iterator[State]:
        """Take states off `pending`, last first, and yield the pieces of each a step later.

        To follow a piece further, the caller puts it back on `pending`.
        """
        while pending:
            stack: list[State | Midstep] = [pending.pop()]
            while stack:
                arrived, others = self.follow(stack.pop(), budget)
                stack += others
                if arrived:
                    yield arrived

    def follow(self, item: State | Midstep, budget: Budget) -> tuple[State | None, list[Midstep]]:
        """Take one affine part of a piece to the end of its step, unless that part is pruned.

        Return it there, and the parts that were cut off on the way.
        """
        budget.check()
        self.work += 1
        piece, step, root = item.piece, item.step, item.root
        if isinstance(item, Midstep):
            image, cut_off = self._through(piece, item.layer, item.neuron, budget)
            others = [Midstep(part, step, root, *place) for part, *place in cut_off]
            return image and State(image, step + 1, root), others
        if self.noise:
            facets = piece.facets(self.problem.states, budget)
            made = polyhedron([*facets, *self.noise], self.problem.network.inputs, budget)
            if made is None:
                return None, []
            piece, root = made[0], made[1]._replace(before=item)
        regions = self._regions if all(g[0] for g in piece.generators) else None
        if regions and (stepped := regions.step(piece.generators, item.region)):
            image = piece.moved(list(map(primitive, stepped[0])))
            still = image.generators == piece.generators
            return State(image, step + 1, root, item.unsplit + 1, stepped[1], still), []
        image, cut_off = self._through(piece, 0, None, budget)
        others = [Midstep(part, step, root, *place) for part, *place in cut_off]
        if image is None or image.cuts != piece.cuts:
            return image and State(image, step + 1, root), others
        if regions:
            regions.learn(piece.generators, budget)
        still = self.iterated and not self.noise and image.generators == piece.generators
        return State(image, step + 1, root, item.unsplit + 1, None, still), others

    def _through(
        self, piece: Piece, first: int, neuron: int | None, budget: Budget
    ) -> tuple[Piece | None, list[tuple[Piece, int, int]]]:
        """Pass the layers from `first` on. With a `neuron`, the piece is inside that layer."""
        layer, generators = self.stages[first].layer, piece.generators
        read = layer.inputs if neuron is None else layer.size
        carried, last = len(generators[0]) - 1 - read, len(self.stages)
        if carried not in self._kernels:
            self._kernels[carried] = [no_kernel] * last
        kernels, long = self._kernels[carried], generators[0][0] << _GROWTH_BITS
        cut_off: list[tuple[Piece, int, int]] = []
        for depth in range(first, last):
            moved = kernels[depth](generators) if neuron is None else None
            if moved is None:
                budget.check()
                stage = self.stages[depth]
                if kernels[depth] is no_kernel:
                    kernels[depth] = stage.kernel(carried) or no_kernel
                inside = (
                    piece if neuron is not None else stage.enter(piece.moved(generators), budget)
                )
                if inside is None:
                    return None, cut_off
                piece, others = stage.split(inside, neuron or 0, budget)
                cut_off += [(part, depth, following) for part, following in others]
                moved, neuron = piece.generators, None
            if moved[0][0] > long:
                moved = list(map(primitive, moved))
                long = moved[0][0] << _GROWTH_BITS
            generators = moved
        return piece.moved(list(map(primitive, generators))), cut_off

    def uncut(
        self, vertices: list[Vector], first: int, carried: int, budget: Budget
    ) -> tuple[list[Vector], int]:
        """Take a polytope up to the first layer that may cut it, or to the last; say which."""
        long, last = vertices[0][0] << _GROWTH_BITS, len(self.stages) - 1
        for depth in range(first, last):
            if (moved := self.stages[depth].uncut(vertices, carried)) is None:
                return vertices, depth
            if moved[0][0] > long:
                moved = list(map(primitive, moved))
                long = moved[0][0] << _GROWTH_BITS
            vertices = moved
            budget.check()
        return vertices, last

    def leap(self, state: State, until: int, budget: Budget) -> State:
        """Return the state after as many macro-steps as keep it whole and clear of the targets."""
        generators, first = state.piece.generators, self.problem.horizon.first
        # A step by a region is so cheap that leaps need several times as far to repay.
        patience = _REGION_PATIENCE if state.region else 1
        unsplit, ahead = state.unsplit // patience, (until - state.step) // patience
        if self.noise or state.still or not worth_leaping(state.piece, unsplit, ahead):
            return state
        counted = state.step >= first
        steps = (until if counted else min(until, first)) - state.step
        points = [tuple(Rational(v, g[0]) for v in g[1:]) for g in generators]
        orbit = self.stepper(counted).advance([p[: self.size] for p in points], steps, budget)
        moved = [
            integers([ONE, *now, *before[self.size :]])
            for now, before in zip(orbit.points, points, strict=True)
        ]
        unsplit = state.unsplit if orbit.end in ("steps", "budget") else 0
        return State(state.piece.moved(moved), state.step + orbit.steps, state.root, unsplit)
