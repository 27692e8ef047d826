"""A network on a grid of points, in floats."""

import numpy as np

from narrownet.formats.float_run import run_in_floats
from narrownet.model.budget import Budget
from narrownet.model.network import Floats, Network

_NUMBERS_AT_ONCE = 2**22


def images(network: Network, points: Floats, budget: Budget) -> Floats:
    """Return the image of each column. Raises `OutOfTime`."""
    graph, parts = network.graph, []
    room = max(_NUMBERS_AT_ONCE // graph.size, 1)
    with np.errstate(all="ignore"):
        for first in range(0, points.shape[1], room):
            budget.check()
            parts.append(run_in_floats(graph, points.T[first : first + room]))
    return np.asarray(np.vstack(parts).T, float)
