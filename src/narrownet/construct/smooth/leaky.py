"""A leaky-ReLU network of width 5 that equals the source on the cube."""

from narrownet.construct.smooth.source import Source, variables
from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.errors import InputError
from narrownet.model.network import Layer


def leaky_layers(source: Source, activation: Activation) -> list[Layer]:
    """Spend a layer on each bend: ReLU(u) = (σ(u) − α·u)/(1 − α).

    One neuron holds σ(u). The others carry the registers, u among them, as σ(x + R) − R.
    """
    slope, reach = activation.parameter, source.reach
    if slope == 1:
        raise InputError("with slope 1, leaky ReLU is linear; choose another slope", "slope")
    layers: list[Layer] = []
    size = source.size
    registers = variables(size)
    for stage in source.stages:
        registers = stage.settle([row.substitute(registers) for row in stage.layer.rows])
        for i in sorted(stage.bends, key=lambda i: not _clamps(stage.layer, i)):
            layers.append(Layer([*(x + reach for x in registers), registers[i]], size, activation))
            size = len(registers) + 1
            *carriers, bent = variables(size)
            registers = [neuron - reach for neuron in carriers]
            registers[i] = (bent - registers[i] * slope) / (1 - slope)
    return [*layers, Layer([row.substitute(registers) for row in source.output], size, IDENTITY)]


def _clamps(layer: Layer, i: int) -> bool:
    """Whether a row shifts another one. It bends first, while a verifier can still see that."""
    return sum(row.terms == layer.rows[i].terms for row in layer.rows) > 1
