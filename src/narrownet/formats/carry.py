"""Carried rows as plain neurons, for formats with one activation per layer, and back again.

With f a rectifier of slope a below zero, z = (f(z) − f(−z)) / (1 + a).
"""

from collections.abc import Collection, Sequence

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.network import Layer, Network

RECTIFIERS = ("relu", "leaky_relu")


def _pairs(layer: Layer, names: Collection[str]) -> int:
    return layer.carry if layer.activation.name in names and layer.activation.parameter != -1 else 0


def carried_rows(network: Network, names: Collection[str] = RECTIFIERS) -> list[int]:
    """Return how many rows of each layer `paired` doubles, or nothing if it doubles none."""
    counts = [_pairs(layer, names) for layer in network.layers]
    return counts if any(counts) else []


def paired(network: Network, names: Collection[str] = RECTIFIERS) -> Network:
    """Return the same function with two neurons for each row carried past these activations."""
    layers = []
    forms: list[Affine] = []
    for layer in network.layers:
        count = _pairs(layer, names)
        if not forms and not count:
            layers.append(layer)
            continue
        rows = [row.substitute(forms) for row in layer.rows] if forms else list(layer.rows)
        inputs = layers[-1].outputs if layers else layer.inputs
        rows += [-row for row in rows[layer.bends :] if count]
        layers.append(Layer(rows, inputs, layer.activation, layer.carry - count))
        forms = [Affine.variable(i) for i in range(layer.size if count else 0)]
        for i in range(layer.bends, layer.bends + count):
            forms[i] = (forms[i] - Affine.variable(i + count)) / (1 + layer.activation.parameter)
    if forms:
        layers.append(Layer(forms, layers[-1].outputs, IDENTITY))
    return Network(tuple(layers), network.notes)


def unpaired(network: Network, counts: object, names: Collection[str] = RECTIFIERS) -> Network:
    """Undo `paired`, given its `carried_rows`. If they do not fit, return `network` as it is."""
    if not isinstance(counts, list) or not all(type(n) is int and n >= 0 for n in counts):
        return network
    try:
        candidate = Network(_single(network.layers, counts), network.notes)
    except (InputError, IndexError):
        return network
    return candidate if paired(candidate, names) == network else network


def _single(layers: Sequence[Layer], counts: Sequence[int]) -> tuple[Layer, ...]:
    result: list[Layer] = []
    forms: list[Affine] = []
    for layer, count in zip(layers, counts, strict=False):
        if 2 * count > layer.size:
            return ()
        rows = [row.substitute(forms) for row in layer.rows] if forms else layer.rows
        inputs = result[-1].outputs if result else layer.inputs
        result.append(
            Layer(rows[: layer.size - count], inputs, layer.activation, count or layer.carry)
        )
        bends, scale = result[-1].bends, 1 + layer.activation.parameter
        forms = [Affine.variable(i) * (1 if i < bends else scale) for i in range(bends + count)]
        forms = forms + [Affine()] * count if count else []
    return tuple(result)
