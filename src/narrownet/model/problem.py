"""The one question that the engines and the checker take: can a start reach a target?"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.memory import collector_paused
from narrownet.model.network import GraphNetwork, Layer, Network
from narrownet.model.numbers import Box, count
from narrownet.model.query import Constraint, Polytope, Query, branches

if TYPE_CHECKING:
    from narrownet.model.graph import Graph


@dataclass(frozen=True)
class Horizon:
    """The steps that count: `first` to `last`, both included; `last` is None for ever."""

    first: int
    last: int | None

    @staticmethod
    def of(
        steps: int | str | None = None, within: int | str | None = None, forever: bool = False
    ) -> Horizon:
        """Return the horizon that the options name; with none of them, exactly one step."""
        if (steps is not None) + (within is not None) + forever > 1:
            raise InputError("give only one of steps, within and forever")
        if forever:
            return Horizon(0, None)
        if within is not None:
            return Horizon(0, count(within, "within"))
        at = 1 if steps is None else count(steps, "steps")
        return Horizon(at, at)

    def __contains__(self, step: int) -> bool:
        return self.first <= step and (self.last is None or step <= self.last)

    def covers(self, other: Horizon) -> bool:
        """Whether every step of `other` is a step of this horizon."""
        return other.first in self and (
            self.last is None or (other.last is not None and other.last <= self.last)
        )

    def __str__(self) -> str:
        if self.last is None:
            return f"for ever from step {self.first}" if self.first else "for ever"
        if self.first == self.last:
            return f"at step {self.first}"
        if self.first == 0:
            return f"within {self.last} step{'s' * (self.last != 1)}"
        return f"at steps {self.first} to {self.last}"


@dataclass(frozen=True)
class Case:
    """Starts in `init` against the union of `targets`. Both number their variables from 0."""

    init: Polytope
    targets: tuple[Polytope, ...]


@dataclass(frozen=True)
class Region:
    """The points x for which (x, graph(x)) lies in one of the polytopes."""

    graph: Graph
    polytopes: tuple[Polytope, ...]


@dataclass(frozen=True)
class Problem:
    """Does x ← network(x, w) meet a target, in some case, at some step of the horizon?

    The network's last inputs w are chosen afresh at each step from `disturbances`. At step 1 alone
    the network need not be a block. If there is a set `initially`, only the starts in it count;
    it reads their leading coordinates.
    """

    network: Network
    cases: tuple[Case, ...]
    horizon: Horizon
    disturbances: Box = ()
    initially: Region | None = None

    @property
    def graph(self) -> Graph:
        """The step, from a state and the disturbances to the next state."""
        return self.network.graph

    @property
    def states(self) -> int:
        """The length of a start."""
        return self.network.inputs - len(self.disturbances)

    @staticmethod
    def of(network: Network, query: Query, horizon: Horizon) -> Problem:
        """Return the problem that a query poses.

        Where a constraint ties X to Y, the network is widened to hand on a copy of the start:
        the query's own X and Y are then the leading coordinates of a start and of a state.
        """
        if (query.inputs, query.outputs) != (network.inputs, network.outputs):
            raise InputError(
                f"the query declares {query.inputs} inputs and {query.outputs} outputs, but the "
                f"network has {network.inputs} and {network.outputs}; check that they go together"
            )
        iterated = horizon != Horizon(1, 1)
        if iterated:
            network.require_block()
        if query.terms:
            raise InputError("this takes only a query without products of variables")
        n = query.inputs
        with collector_paused():
            cases, tied = _cases(query)
        copied: Polytope = ()
        if tied and iterated:
            gaps = [Affine.variable(n + i) - Affine.variable(i) for i in range(n)]
            copied = tuple(Constraint(gap * sign) for gap in gaps for sign in (1, -1))
        return Problem(
            _handing_on_start(network, iterated) if tied else network.with_notes({}),
            tuple(Case(case.init + copied, case.targets) for case in cases) if copied else cases,
            horizon,
        )


def _cases(query: Query) -> tuple[tuple[Case, ...], bool]:
    """Return the branches grouped by their starts, and whether a constraint ties X to Y."""
    n, m = query.inputs, query.outputs
    # Branches share most constraints, so each is looked at once: one on X alone gets a number by
    # its value, and the others are renamed.
    seen: dict[int, int | Constraint] = {}
    numbers: dict[object, int] = {}
    cases: dict[tuple[int, ...], tuple[Polytope, list[Polytope]]] = {}
    tied = False
    for branch in branches(query.formula):
        init, key, target = [], [], []
        for constraint in branch:
            if (known := seen.get(id(constraint))) is None:
                terms, constant = constraint.form.terms, constraint.form.constant
                if terms and terms[-1][0] >= n:
                    tied |= terms[0][0] < n
                    # In a state, Y comes first and the copy of X after it.
                    moved = sorted([(i - n if i >= n else m + i, a) for i, a in terms])
                    known = Constraint(Affine(tuple(moved), constant), constraint.strict)
                else:
                    known = numbers.setdefault((terms, constant, constraint.strict), len(numbers))
                seen[id(constraint)] = known
            if isinstance(known, int):
                init.append(constraint)
                key.append(known)
            else:
                target.append(known)
        cases.setdefault(tuple(key), (tuple(init), []))[1].append(tuple(target))
    return tuple([Case(init, tuple(targets)) for init, targets in cases.values()]), tied


def _handing_on_start(network: Network, iterated: bool) -> Network:
    """Return (x, c) → (N(x), c) if iterated, else x → (N(x), x)."""
    if not isinstance(network, GraphNetwork):
        return Network(_layers_handing_on(network, iterated))
    import numpy as np

    from narrownet.model.graph import Builder

    n = network.inputs
    builder, start = Builder(n + n * iterated), np.arange(n)
    outputs = np.concatenate([builder.inline(network.graph, start), start + n * iterated])
    lower = partial(_layers_handing_on, network.with_notes({}), iterated)
    return GraphNetwork(builder.graph(outputs), lower)


def _layers_handing_on(network: Network, iterated: bool) -> tuple[Layer, ...]:
    n = network.inputs
    layers = []
    if not iterated:
        layers.append(Layer([*map(Affine.variable, range(n))] * 2, n, IDENTITY))
    for layer in network.layers:
        copy = tuple(Affine.variable(layer.inputs + i) for i in range(n))
        layers.append(Layer(layer.rows + copy, layer.inputs + n, layer.activation, layer.carry + n))
    return tuple(layers)
