"""Smaller networks and queries that resemble a given one. None is assumed to keep its answer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Box, Point, Rational
from narrownet.model.query import And, Constraint, Or, Query, box_constraints, branches, stated_box

# A new target or input box reaches at least this far on each side of the witness.
ROOM = Rational(1, 8)
# Past this, a smaller instance would be about large numbers and no longer about the fault.
MAX_MAGNITUDE = 2**20


@dataclass(frozen=True)
class Trial:
    """A network and a query. With a `witness` the answer should be sat, without one unsat."""

    network: Network
    query: Query
    witness: Point | None

    @property
    def neurons(self) -> int:
        """How many neurons have an activation."""
        return sum(layer.bends for layer in self.network.layers)


# Takes a part of `length` items from `start` on out of a trial, or returns None if it cannot.
Edit = Callable[[Trial, int, int], Trial | None]


def passes(trial: Trial) -> Iterator[tuple[Edit, Callable[[Trial], int]]]:
    """Yield each way to shrink, the most promising first, with how many items it has to remove."""
    yield _without_branches, lambda t: len(branches(t.query.formula))
    yield _without_layers, lambda t: len(t.network.layers) - 1
    yield _without_neurons, lambda t: t.neurons
    if trial.witness:
        yield _pinned, lambda t: t.query.inputs


def _without_branches(trial: Trial, start: int, length: int) -> Trial | None:
    kept = branches(trial.query.formula)
    del kept[start : start + length]
    if not kept:
        return None
    formula = And(kept[0]) if len(kept) == 1 else Or(tuple(map(And, kept)))
    return replace(trial, query=replace(trial.query, formula=formula))


def _without_layers(trial: Trial, start: int, length: int) -> Trial | None:
    layers = trial.network.layers
    end = min(start + length, len(layers) - 1)
    head, tail = layers[:start], layers[end:]
    if not head and trial.witness:
        # Start where the witness has got to: then the rest of its run is unchanged.
        point = Network(layers[:end])(trial.witness)
        box = _around(point)
        return _aimed(Network(tail), box, point, trial.query) if box else None
    if layers[start].inputs == tail[0].inputs:
        return _rewired(trial, Network(head + tail))
    if len(tail) == 1 and trial.witness:
        size = layers[start].inputs
        return _rewired(trial, Network((*head, Layer(_variables(size), size, IDENTITY))))
    return None


def _without_neurons(trial: Trial, start: int, length: int) -> Trial | None:
    layers = []
    kept = _variables(trial.network.inputs)
    width, seen = len(kept), 0
    for layer in trial.network.layers:
        gone = range(max(0, start - seen), min(layer.bends, start + length - seen))
        if len(gone) == layer.outputs or (gone and layer is trial.network.layers[-1]):
            return None
        rows = [row.substitute(kept) for i, row in enumerate(layer.rows) if i not in gone]
        layers.append(Layer(rows, width, layer.activation, layer.carry))
        width, seen = len(rows), seen + layer.bends
        kept = _variables(width)
        kept[gone.start : gone.start] = [Affine()] * len(gone)
    return _rewired(trial, Network(tuple(layers)))


def _pinned(trial: Trial, start: int, length: int) -> Trial | None:
    box = _input_box(trial)
    if box is None or trial.witness is None:
        return None
    pinned = list(box)
    pinned[start : start + length] = [(x, x) for x in trial.witness[start : start + length]]
    return (
        None
        if tuple(pinned) == box
        else _aimed(trial.network, tuple(pinned), trial.witness, trial.query)
    )


def _rewired(trial: Trial, network: Network) -> Trial | None:
    if trial.witness is None:
        return replace(trial, network=network)
    box = _input_box(trial)
    return _aimed(network, box, trial.witness, trial.query) if box else None


def _aimed(network: Network, box: Box, witness: Point, before: Query) -> Trial | None:
    """Return a trial that `witness` satisfies: with the old target, or one around its image."""
    reached = network(witness)
    if (before.inputs, before.outputs) == (network.inputs, network.outputs):
        for branch in branches(before.formula):
            target = tuple(c for c in branch if _reads_output(c, before))
            if And(target).holds((*witness, *reached)):
                formula = And(box_constraints(box) + target)
                return Trial(network, replace(before, formula=formula), witness)
    around = _around(reached)
    return Trial(network, Query.boxes(box, around), witness) if around else None


def _reads_output(constraint: Constraint, query: Query) -> bool:
    return any(index >= query.inputs for index, _ in constraint.form.terms)


def _input_box(trial: Trial) -> Box | None:
    """Return the box of the first branch that the witness lies in."""
    assert trial.witness is not None
    for branch in branches(trial.query.formula):
        box = stated_box(branch, trial.query.inputs)
        if box and And(box_constraints(box)).holds(trial.witness):
            return box
    return None


def _around(point: Point) -> Box | None:
    if max(map(abs, point)) > MAX_MAGNITUDE:
        return None
    return tuple(
        ((math.floor(x / ROOM) - 1) * ROOM, (math.ceil(x / ROOM) + 1) * ROOM) for x in point
    )


def _variables(size: int) -> list[Affine]:
    return list(map(Affine.variable, range(size)))
