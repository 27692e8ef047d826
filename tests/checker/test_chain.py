"""The checker takes a lowered chain only if it computes the graph's function."""

import random

import pytest
from problems import random_problem

from narrownet import Layer, Network, System
from narrownet.api.system import lower
from narrownet.checker import chain
from narrownet.model.activation import IDENTITY, RELU
from narrownet.model.network import GraphNetwork
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof import ProofError
from narrownet.passes.chain import network_of


def confirmed(network):
    return chain.layers(Problem(network, (), Horizon(1, 1)))


@pytest.mark.parametrize("seed", range(30))
def test_a_lowering_is_confirmed_and_a_faulty_one_refused(seed):
    rng = random.Random(seed)
    graph = random_problem(rng).network.graph
    layers = list(confirmed(network_of(graph)))
    last = layers[-1]
    rows = [last.rows[0] + 1, *last.rows[1:]]
    layers[-1] = Layer(rows, last.inputs, last.activation, last.carry)
    with pytest.raises(ProofError, match="chain differs"):
        confirmed(GraphNetwork(graph, lambda: layers))


def test_operators_and_the_order_of_outputs_count():
    graph = Network((Layer.dense([[1], [2]], [0, 0], RELU),)).graph
    for wrong in (Layer.dense([[1], [2]], [0, 0], IDENTITY), Layer.dense([[2], [1]], [0, 0])):
        with pytest.raises(ProofError, match="chain differs"):
            confirmed(GraphNetwork(graph, lambda wrong=wrong: [wrong]))


def test_the_chain_of_a_system_with_switches_is_confirmed():
    system = System(
        state={"x": [0, 1], "mode": 0},
        inputs={"w": [-1, 1]},
        next={"x": "clip(x + mode*w, 0, 2) if x < 1 else abs(x - w)", "mode": "x > 0.5"},
        property={"unsafe": "max(x, w) > 3", "within": 2},
    )
    network = lower(system, Horizon(0, 2)).problem.network
    assert confirmed(network) is network.layers
