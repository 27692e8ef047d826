"""What floats do to a network that `smooth` made: measured, since no bound covers it."""

import math
import os
import random
from dataclasses import replace
from itertools import islice, product

import numpy as np

from narrownet.construct.smooth.record import Record, run_width
from narrownet.formats.files import PathLike
from narrownet.formats.float_run import FLOAT_FUNCTIONS, run_in_floats
from narrownet.formats.rounding import rounded
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Rational, nearest_float
from narrownet.orbit.enclosed import enclosed_orbit

_MOST_POINTS, _FEWEST_POINTS = 80, 8
_LAYER_VISITS = 100_000


def measure_export(
    network: Network, path: PathLike, precision: str, allow_inexact: bool
) -> tuple[Network, float | None]:
    """Return the network to be written in floats, and its error there if `smooth` made it.

    The bound is lost if that error and the bound together exceed the delta asked for. The export is
    then refused unless `allow_inexact`, and the notes no longer claim a bound.
    """
    record = Record.of(network)
    if record is None or any(
        layer.activation.name not in FLOAT_FUNCTIONS for layer in network.layers
    ):
        return network, None
    place = os.fspath(path)
    try:
        rounding = rounded(network, precision)
    except InputError as overflow:
        raise InputError(f"the error bound is lost: {overflow}", place) from overflow
    steps = max(1, min(record.steps, _LAYER_VISITS // (_FEWEST_POINTS * len(network.layers))))
    error = _measure(network, rounding.network, precision, steps)
    found = (
        f"the error measured in {precision} is {error:.3g} within {steps} step{'s' * (steps > 1)}"
    )
    if record.delta is None:
        lost, why = bool(rounding.changed), "rounding changes the exact weights"
    else:
        lost = not error + nearest_float(record.error_bound or ZERO) <= record.delta
        why = f"delta is {nearest_float(record.delta):.3g}"
    if lost and not allow_inexact:
        remedy = "save as .json, or pass --allow-inexact (allow_inexact=True)"
        raise InputError(f"the error bound is lost: {found}, and {why}; {remedy}", place)
    warn(f"{place}: {found}" + ("; the error bound is lost" if lost else ", on sampled points"))
    if lost or rounding.changed:
        record = replace(record, error_bound=None)
    return Network(network.layers, {**network.notes, "smooth": record.notes()}), error


def _measure(exact: Network, saved: Network, precision: str, steps: int) -> float:
    """Return how far float runs of `saved` stray from those of `exact`, from points of the cube."""
    choose = random.Random(0)
    inside = [[choose.random() for _ in range(exact.inputs)] for _ in range(64)]
    corners = map(list, islice(product((0.0, 1.0), repeat=exact.inputs), 16))
    affordable = _LAYER_VISITS // (steps * len(exact.layers))
    starts = [*inside, *corners][: min(_MOST_POINTS, max(_FEWEST_POINTS, affordable))]
    states = [np.array(starts, precision)]
    for _ in range(steps):
        states.append(run_in_floats(saved.graph, states[-1]))
    if not np.isfinite(states).all():
        return math.inf
    worst = 0.0
    for i, start in enumerate(states[0].tolist()):
        boxes = enclosed_orbit(exact, tuple(map(Rational, start)), Budget(), run_width(exact))
        for state, box in zip(states[1:], boxes, strict=False):
            gaps = [
                abs(Rational(float(y)) - low) for y, (low, _) in zip(state[i], box, strict=True)
            ]
            worst = max(worst, nearest_float(max(gaps)))
    return worst
