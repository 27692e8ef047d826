"""Matches the networks that a user gives to those that a query declares."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from narrownet.api.files import NetworkSource, load_network
from narrownet.api.ode import field_network, is_field
from narrownet.formats.files import kind
from narrownet.formats.instances import network_list
from narrownet.formats.vnnlib import (
    DeclaredNetwork,
    DeclaredQuery,
    check_declarations,
    check_hidden,
    check_network,
)
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import Network
from narrownet.model.query import Query

if TYPE_CHECKING:
    from narrownet.passes.side_by_side import Wiring

Networks: TypeAlias = NetworkSource | Mapping[str, NetworkSource] | Sequence[NetworkSource]


def named_sources(given: Networks | None) -> list[tuple[str | None, NetworkSource]]:
    """Return each network with its name: from a mapping, `NAME=FILE`, or VNN-COMP's list."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        return list(given.items())
    if not isinstance(given, str):
        if isinstance(given, Sequence):
            return [entry for source in given for entry in named_sources(source)]
    elif not os.path.exists(given):
        name, equals, path = given.partition("=")
        if listed := network_list(given):
            return list(listed)
        if equals and name.replace("-", "_").isidentifier():
            return [(name, path)]
    return [(None, given)]


def wiring_of(query: Query) -> "Wiring | None":
    """Return how the query's networks are joined; None for one with no hidden tensors."""
    if not isinstance(query, DeclaredQuery):
        return None
    if len(query.networks) == 1 and not query.networks[0].hidden:
        return None
    from narrownet.passes.side_by_side import wire

    return wire(query, [network.sizes for network in query.networks])


def declared_network(query: Query, given: Networks | None) -> Network:
    """Return the one network that computes all that the query declares."""
    sources = named_sources(given)
    if not sources:
        raise InputError("a query needs the network that it is about; give --network NET")
    if not isinstance(query, DeclaredQuery):
        if len(sources) > 1:
            raise InputError(f"the query is about one network, not {len(sources)}", "network")
        network = _loaded(sources[0][1], query.inputs)
        check_declarations(query, network)
        return network
    chosen = _chosen(query.networks, sources)
    loaded: dict[str, Network] = {}
    parts = []
    for declared in query.networks:
        owner = declared.original if declared.relation == "equal-to" else declared.name
        if owner not in loaded:
            loaded[owner] = _loaded(chosen[owner], declared.sizes[0])
        # VNN-COMP's lists name the file once more.
        again = chosen.get(declared.name, chosen[owner])
        if again != chosen[owner] and _loaded(again, declared.sizes[0]) != loaded[owner]:
            cause = f"{quoted(declared.name)} is declared equal to {quoted(owner)}"
            raise InputError(f"{cause}, but another network is given for it; leave that out")
        check_network(declared, loaded[owner])
        parts.append([*_hidden(declared, chosen[owner]), loaded[owner]])
    if (wiring := wiring_of(query)) is None:
        return parts[0][0]
    from narrownet.passes.chain import network_of
    from narrownet.passes.side_by_side import side_by_side

    return network_of(side_by_side([[n.graph for n in part] for part in parts], wiring))


def _loaded(source: NetworkSource, inputs: int) -> Network:
    return field_network(source, inputs) if is_field(source) else load_network(source)


def _chosen(
    networks: Sequence[DeclaredNetwork], sources: Sequence[tuple[str | None, NetworkSource]]
) -> dict[str, NetworkSource]:
    """Return the sources by name: one for each network that is not equal to another."""
    names = [network.name for network in networks]
    needed = [network.name for network in networks if network.relation != "equal-to"]
    remedy = "give " + " ".join(f"--network {name}=NET" for name in needed)
    chosen: dict[str, NetworkSource] = {}
    for name, source in sources:
        if name is None and len(needed) > 1:
            raise InputError(f"the query declares several networks; {remedy}")
        if name not in (None, *names):
            declared = f"network{'s' * (len(names) > 1)} {', '.join(map(quoted, names))}"
            raise InputError(f"the query declares the {declared}, not {quoted(name)}")
        if (name := name or needed[0]) in chosen:
            raise InputError(f"more than one network is given for {quoted(name)}; {remedy}")
        chosen[name] = source
    if missing := [name for name in needed if name not in chosen]:
        raise InputError(f"no network is given for {quoted(missing[0])}; {remedy}")
    return chosen


def _hidden(declared: DeclaredNetwork, source: NetworkSource) -> list[Network]:
    """Return the part of the model up to each hidden tensor."""
    networks = []
    for tensor in declared.hidden:
        if not isinstance(source, str | os.PathLike) or kind(source) != ".onnx":
            raise InputError(f"the hidden tensor {quoted(tensor.name)} needs an .onnx file's path")
        networks.append(load_network(source, until=tensor.node))
        check_hidden(tensor, networks[-1])
    return networks
