"""A proof's first record: its version, the steps that it covers, and hashes of its question.

The hashes only explain a mix-up of files. Every rule is checked against the problem itself.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from narrownet.model.memory import collector_paused
from narrownet.model.network import GraphNetwork, Network
from narrownet.model.numbers import as_text
from narrownet.model.problem import Problem, Region
from narrownet.model.proof import Record, written, written_box, written_form
from narrownet.model.query import Polytope

if TYPE_CHECKING:
    from narrownet.model.flow_problem import FlowProblem
    from narrownet.model.graph import Graph

FORMAT, VERSION = "narrownet-proof", 2


@collector_paused()
def header(problem: Problem | FlowProblem, version: int = VERSION) -> Record:
    """Return the first record of a proof about a problem."""
    if isinstance(problem, Problem):
        hashed = _of_layers if version == 1 else _of_weights
        network = hashed(problem.network)
        query: Record = [[_polytopes((case.init, *case.targets)) for case in problem.cases]]
        query += [written_box(problem.disturbances)]
        query += [_region(problem.initially)] if problem.initially and version > 1 else []
    else:
        network = _of_weights(problem.sample, problem.field)
        query = [written_box(problem.start), written_box(problem.disturbances)]
        query += [[as_text(problem.period)]]
        query += map(_region, (problem.initially, problem.unsafe, problem.reach))
    first, last = problem.horizon.first, problem.horizon.last
    about = {"network": network, "query": _digest(query), "first": str(first)}
    return [FORMAT, version, about | {"last": None if last is None else str(last)}]


def _polytopes(polytopes: Iterable[Polytope]) -> Record:
    return [list(map(written, polytope)) for polytope in polytopes]


def _region(region: Region | None) -> Record:
    return [_of_weights(region.graph), _polytopes(region.polytopes)] if region else []


def _of_weights(*functions: Network | Graph) -> str:
    """Hash the sorted weights but 0 and 1, so that a network's file format makes no difference."""
    import numpy as np

    from narrownet.model.graph import Apply, rounded

    arrays: list[Any] = [np.zeros(0)]
    for function in functions:
        if isinstance(function, GraphNetwork):
            function = function.graph
        if isinstance(function, Network):
            arrays += [array for layer in function.layers for array in layer.floats]
        else:
            affine = [node for node in function.nodes if not isinstance(node, Apply)]
            arrays += [rounded(array) for node in affine for array in (node.weights, node.bias)]
    weights = np.concatenate([array[(array != 0) & (array != 1)] for array in arrays], dtype="<f8")
    weights.sort()
    return hashlib.sha256(weights.data).hexdigest()


def _of_layers(network: Network) -> str:
    """Hash the chain as version 1 does."""
    layers = [
        [
            layer.activation.name,
            as_text(layer.activation.parameter),
            layer.inputs,
            layer.carry,
            list(map(written_form, layer.rows)),
        ]
        for layer in network.layers
    ]
    return _digest(layers)


def _digest(content: Record) -> str:
    return hashlib.sha256(json.dumps(content, separators=(",", ":")).encode()).hexdigest()
