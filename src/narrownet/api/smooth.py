"""Rebuilding a ReLU block with another activation, with a bound on the error (Theorem 10)."""

import os
from dataclasses import dataclass

from narrownet.api.cube import establish_cube
from narrownet.api.files import NetworkSource, load_network, save_network
from narrownet.construct.smooth.dyadic import power_above
from narrownet.construct.smooth.rebuild import ACTIVATIONS, error_bound, gain_for, rebuild
from narrownet.construct.smooth.record import Record
from narrownet.construct.smooth.source import Source
from narrownet.formats.files import PathLike, kind, refuse_overwriting
from narrownet.formats.json_file import MAX_JSON_BYTES
from narrownet.model.activation import Activation, CustomActivation
from narrownet.model.budget import Budget, Monitor, OutOfTime
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ZERO, Number, Rational, as_text, count, rational

# `verify` with the same delta needs room for the Euclidean length of the error, and to spare.
_SHARE_OF_DELTA = 8


@dataclass(frozen=True)
class Smoothed:
    """`network` stays within `error_bound` of its source in each coordinate, from all the cube.

    That holds for `steps` iterations, or for ever if `steps` is None. `float_error` is what was
    measured in floats, if the network was written as ONNX.
    """

    network: Network
    error_bound: Rational
    steps: int | None
    float_error: float | None = None

    @property
    def width(self) -> int:
        """The most neurons in a hidden layer."""
        return self.network.width

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return self.network.depth


def smooth(
    network: NetworkSource,
    activation: str | CustomActivation,
    *,
    steps: int | str | None = None,
    delta: Number | None = None,
    beta: Number | None = None,
    slope: Number | None = None,
    output: PathLike | None = None,
    precision: str = "float32",
    allow_inexact: bool = False,
    timeout: float | None = None,
    monitor: Monitor | None = None,
) -> Smoothed:
    """Return a block of width at most 6 that has one activation and follows `network`.

    `network` is a ReLU block of width at most 4 that keeps the unit cube. The result stays within
    `delta` of it for `steps` iterations; leaky ReLU is exact and needs neither. `beta` is Swish's
    and `slope` is leaky ReLU's. `precision` and `allow_inexact` concern an `output` in ONNX.
    """
    chosen = _activation(activation, {"swish": ("beta", beta), "leaky_relu": ("slope", slope)})
    exact = chosen.name == "leaky_relu"
    if not exact and (steps is None or delta is None):
        raise InputError(f"{chosen.name} only approximates ReLU; give both steps and delta")
    horizon = 1 if steps is None else count(steps, "steps")
    tolerance = None if delta is None else _positive(delta)
    refuse_overwriting(output, network)
    original = load_network(network)
    source = Source.of(original)
    budget = Budget.of(timeout, monitor=monitor)
    establish_cube(original, budget)

    bits, bound = 0, ZERO
    if tolerance is not None and not exact:
        bits = gain_for(source, chosen, horizon, tolerance / _SHARE_OF_DELTA)
        bound = power_above(error_bound(source, chosen, bits, horizon) or tolerance)
    record = Record(horizon, tolerance, bound, bits)
    try:
        layers = rebuild(source, chosen, bits, budget)
    except OutOfTime:
        raise InputError("stopped before the network was built; allow more time") from None
    built = Network(layers, {**original.notes, "smooth": record.notes()})
    measured = None if output is None else _save(built, output, precision, allow_inexact)
    return Smoothed(built, bound, None if exact else horizon, measured)


def _positive(delta: Number) -> Rational:
    value = rational(delta, "delta")
    if value <= 0:
        raise InputError(f"{quoted(delta)} is not a distance; give a number above 0", "delta")
    return value


def _activation(
    given: str | CustomActivation, options: dict[str, tuple[str, Number | None]]
) -> Activation:
    name = given.name if isinstance(given, Activation) else str(given)
    name = name.strip().lower().replace("-", "_")
    parameter = None
    for owner, (option, value) in options.items():
        if value is not None and owner != name:
            raise InputError(f"only {owner} has this parameter; remove it", option)
        if value is not None:
            parameter = rational(value, option)
    if isinstance(given, CustomActivation):
        return given
    if name not in ACTIVATIONS:
        raise InputError(f"{quoted(name)} is not one of {', '.join(ACTIVATIONS)}", "activation")
    return Activation.named(name, parameter)


def _save(network: Network, path: PathLike, precision: str, allow_inexact: bool) -> float | None:
    if kind(path) != ".json":
        return save_network(
            network, path, precision=precision, allow_inexact=allow_inexact
        ).float_error
    sizes = {layer: _text_size(layer) for layer in set(network.layers)}
    if (size := sum(sizes[layer] for layer in network.layers)) > MAX_JSON_BYTES:
        raise InputError(
            f"the file would take {size >> 20:,} MiB, and the limit is {MAX_JSON_BYTES >> 20}; "
            "ask for fewer steps, or keep the network in Python",
            os.fspath(path),
        )
    save_network(network, path)
    return None


def _text_size(layer: Layer) -> int:
    """Return a little more than the length of a layer in a network file."""
    numbers = [number for row in layer.rows for number in (*row.dense(layer.inputs), row.constant)]
    return 100 + sum(len(as_text(number)) + 4 for number in numbers)
