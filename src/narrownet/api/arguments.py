"""Reads the networks and arrays that `radius` and the questions of properties.py are given."""

from collections.abc import Iterable
from typing import Any

from narrownet.api.files import NetworkSource, load_network
from narrownet.model.errors import InputError
from narrownet.model.network import Network

# Coordinates and radii stay far from where floats overflow.
LARGEST = 10**30


def compilable(source: NetworkSource) -> Network:
    """Return a network all of whose operators are in the table."""
    from narrownet.domains.affine.program import supports

    network = load_network(source)
    if not supports(network.graph):
        raise InputError("an activation of your own serves `smooth` only; use a built-in one")
    return network


def listed(value: Any) -> Any:
    """Return an array, a tensor or a data frame as lists."""
    value = value.to_numpy() if hasattr(value, "to_numpy") else value
    return value.tolist() if hasattr(value, "tolist") else value


def sized(value: object) -> bool:
    """Whether a value has entries, as a number written as text does not."""
    return isinstance(value, Iterable) and not isinstance(value, str)
