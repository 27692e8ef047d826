import pytest
from transfer_cases import BB4, cube_points, random_block

import narrownet
from narrownet import Layer, Network, Query
from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon, Problem
from narrownet.verifier.leaky_relus import as_relus


def problem_of(network, start=(0, 1), steps=2):
    size = network.inputs
    return Problem.of(network, Query.boxes([start] * size, [(0, 1)] * size), Horizon.of(steps))


@pytest.mark.parametrize("slope", ["1/100", "-1", "3"])
def test_the_rewritten_block_is_equal_on_the_cube(slope):
    for seed in range(6):
        source = random_block(seed)
        field = narrownet.ode(source, scheme="splitting", slope=slope)
        leaky = narrownet.smooth(source, "leaky_relu", slope=slope).network
        for network in (leaky, field.period_map()):
            plain = as_relus(problem_of(network), Budget()).network
            assert "relu" in {layer.activation.name for layer in plain.layers}
            assert all(plain(x) == network(x) for x in cube_points(seed, 5, network.inputs))


def test_nothing_is_rewritten_for_orbits_that_leave_the_cube():
    """The second neuron never bends on the cube, but does at the second step."""
    hidden = Layer.dense([[1], [1]], ["-1/2", 0], "leaky_relu")
    network = Network((hidden, Layer.dense([[1, 1]], [0], "identity")))
    for problem in (problem_of(network), problem_of(network, start=(-1, 1), steps=1)):
        assert as_relus(problem, Budget()) is problem
    assert as_relus(problem_of(network, steps=1), Budget()).network != network


def test_a_free_tape_is_searched_as_in_the_source():
    """Without traps, the pieces of this query multiply at every step."""
    instance = narrownet.reduce_machine(BB4, free=True, input="0000", within=8)
    expected = narrownet.verify(instance.query, instance.network, **instance.options)
    leaky = narrownet.smooth(instance.network, "leaky_relu").network
    field = narrownet.ode(instance.network, scheme="splitting")
    for network in (leaky, field):
        result = narrownet.verify(instance.query, network, timeout=30, **instance.options)
        assert result.verdict == expected.verdict == "unsat"
