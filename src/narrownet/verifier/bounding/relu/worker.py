"""One call of the kernels on one open box: plain values in, plain values out."""

import math
from dataclasses import dataclass

import numpy as np

from narrownet.model.budget import Budget
from narrownet.verifier.bounding.relu import branching, sampling
from narrownet.verifier.bounding.relu.circuit import Circuit
from narrownet.verifier.bounding.relu.jit import ready
from narrownet.verifier.bounding.relu.layout import Array, Space


@dataclass(frozen=True, slots=True)
class OpenBox:
    """A part of Init that is still to be decided; with the case, it is a problem of its own.

    `path` has a 0 or 1 for the half taken at each split. `margin` is the best sample nearby, and no
    point has a margin below `floor`. Signs are not tried for `wait` more splits.
    """

    sides: Array
    path: str = ""
    margin: float = math.inf
    floor: float = -math.inf
    wait: int = 0


@dataclass(frozen=True)
class Orders:
    """What `layout.STATE` lets a caller ask, and a box to hunt for witnesses in afterwards."""

    quota: int
    few: int
    demand: float
    seed: int
    hunt: Array | None


@dataclass(frozen=True)
class Outcome:
    """How a call on `box` ended (see `branching`), and the best point that it saw."""

    box: OpenBox
    status: int
    left: list[OpenBox]
    point: Array
    margin: float
    log: Array
    boxes: int
    work: int


class Worker:
    """The kernels with memory for one circuit. One thread may use it at a time."""

    def __init__(self, circuit: Circuit, stop: Array, logging: bool, budget: Budget) -> None:
        self.circuit = circuit
        self.space = Space.of(circuit.neurons, circuit.terms, stop, logging)
        entries = (sampling.descend, branching.enclose, branching.explore)
        self._descend, self._enclose, self._explore = ready(entries, self.space, budget)

    def _load(self, sides: Array, floor: float = -math.inf, wait: int = 0) -> None:
        space, size = self.space, len(self.circuit.neurons)
        space.neurons[:size].view("u1")[:] = self.circuit.neurons.view("u1")
        space.neurons["low"][: len(sides)], space.neurons["high"][: len(sides)] = sides.T
        space.frames[0] = (0, size, len(self.circuit.terms), 1, math.inf, floor, wait)

    def explore(self, box: OpenBox, orders: Orders) -> Outcome:
        """Split `box` for a quota of work."""
        space, state = self.space, self.space.state[0]
        self._load(box.sides, box.floor, box.wait)
        space.best[:] = box.sides[:, 0]
        state["quota"], state["few"] = orders.quota, orders.few
        state["demand"], state["seed"] = orders.demand, orders.seed
        state["height"], state["margin"] = 1, math.inf
        state["work"] = state["boxes"] = state["logged"] = 0
        status = self._explore(space)
        stack = space.neurons
        left = [
            OpenBox(_pairs(stack[base : base + len(box.sides)]), box.path + bin(path)[3:], *rest)
            for base, _, _, path, *rest in space.frames[: state["height"]].tolist()
        ]
        if orders.hunt is not None and left and status == branching.PAUSED:
            self._load(orders.hunt)
            self._descend(space)
        log = space.log[: state["logged"]].copy()
        margin, boxes, work = state[["margin", "boxes", "work"]].item()
        return Outcome(box, status, left, space.best.copy(), margin, log, boxes, work)

    def polish(self, point: Array, sides: Array) -> Array:
        """Return a point of `sides` with as good a margin as descent from `point` finds."""
        self._load(sides)
        self.space.best[:] = point
        self.space.state["margin"] = math.inf
        self._descend(self.space)
        return self.space.best.copy()

    def enclose(self, sides: Array) -> Array | None:
        """Return (low, high) for each neuron's pre-activation, or None if floats cannot."""
        self._load(sides)
        self.space.state["logged"] = 0
        if not self._enclose(self.space):
            return None
        return _pairs(self.space.neurons[: len(self.circuit.neurons)])


def _pairs(neurons: Array) -> Array:
    return np.array((neurons["low"], neurons["high"])).T
