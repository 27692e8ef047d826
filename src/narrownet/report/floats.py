"""A network on a grid of points, in floats."""

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.network import Floats, Network
from narrownet.verifier.bounding.forward.relaxations import rule
from narrownet.verifier.bounding.forward.stages import Stage


def images(network: Network, points: Floats, budget: Budget) -> Floats:
    """Return the image of each column. Raises `OutOfTime`."""
    rules = {act: rule(act) for act in {lay.activation for lay in network.layers if lay.bends}}
    with np.errstate(all="ignore"):
        for layer in network.layers:
            budget.check()
            points, _ = Stage(layer, rules[layer.activation] if layer.bends else None).at(points)
    return points
