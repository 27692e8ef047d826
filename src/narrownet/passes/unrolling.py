"""Writes a loop over a bounded horizon as one step."""

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.graph import Builder
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import box_constraints
from narrownet.passes.chain import network_of


def unrolled(problem: Problem, last: int) -> Problem:
    """Return the problem whose start goes on with each step's disturbances, up to step `last`.

    Its outputs are the states at the steps of the horizon, one after another.
    """
    size, fresh, first = problem.states, len(problem.disturbances), problem.horizon.first
    builder, states = Builder(size + last * fresh), [np.arange(size)]
    for noise in np.arange(size, builder.inputs).reshape(last, fresh):
        states.append(builder.inline(problem.graph, np.concatenate([states[-1], noise])))
    graph = builder.whole_graph(np.concatenate(states[first:]))
    width = len(states[-1])
    places = [
        [Affine.variable(offset + i) for i in range(width)]
        for offset in range(0, len(graph.outputs), width)
    ]
    disturbed = box_constraints(problem.disturbances * last, size)
    cases = tuple(
        Case(
            case.init + disturbed,
            tuple(
                tuple(c.substitute(at) for c in target) for at in places for target in case.targets
            ),
        )
        for case in problem.cases
    )
    return Problem(network_of(graph), cases, Horizon(1, 1))
