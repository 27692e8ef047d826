"""Inexact runs beside the exact one: the weights in floats, and a start that is slightly off."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import Point, Rational, nearest_float
from narrownet.orbit.iterate import Stepper

MAX_COMPARED_STEPS = 10_000
NUDGE_BITS = 80


@dataclass(frozen=True)
class Divergence:
    """An inexact run's greatest error in a coordinate, at steps 0, 1, ... until it goes wrong.

    `wrong_at` is None if it stayed right for all the steps compared.
    """

    name: str
    errors: tuple[float, ...]
    wrong_at: int | None


def compare_inexact(
    network: Network,
    start: Point,
    nudged: Point,
    steps: int,
    agree: Callable[[Point, Point], bool],
    budget: Budget,
) -> tuple[Divergence, ...]:
    """Follow float32, float64 and the exact run from `nudged` while they `agree` with the truth."""
    stepper = Stepper(network)
    runs = {name: _float_orbit(network, start, name) for name in ("float32", "float64")}
    runs["nudged"] = _exact_orbit(stepper, nudged, budget)
    errors: dict[str, list[float]] = {name: [] for name in runs}
    wrong: dict[str, int] = {}
    truths = islice(_exact_orbit(stepper, start, budget), min(steps, MAX_COMPARED_STEPS) + 1)
    for step, truth in enumerate(truths):
        for name in runs.keys() - wrong.keys():
            point = next(runs[name], None)
            if point is None and budget.spent:
                continue
            gaps = [abs(x - y) for x, y in zip(truth, point or (), strict=False)]
            errors[name].append(nearest_float(max(gaps)) if gaps else math.inf)
            if point is None or not agree(truth, point):
                wrong[name] = step
        if len(wrong) == len(runs):
            break
    return tuple(Divergence(name, tuple(errors[name]), wrong.get(name)) for name in runs)


def _exact_orbit(stepper: Stepper, point: Point, budget: Budget) -> Iterator[Point]:
    yield point
    while (orbit := stepper.advance([point], 1, budget)).steps:
        yield (point := orbit.point)


def _float_orbit(network: Network, start: Point, dtype: str) -> Iterator[Point]:
    """Yield the exact value of each float point, until one overflows."""
    with np.errstate(all="ignore"):
        layers = [(layer, [a.astype(dtype) for a in layer.floats]) for layer in network.layers]
        x = np.array([nearest_float(value) for value in start]).astype(dtype)
    while np.isfinite(x).all():
        yield tuple(map(Rational, x.tolist()))
        with np.errstate(all="ignore"):
            for layer, (weights, bias) in layers:
                # Not a matrix product, whose order of summation differs between machines.
                z = (weights * x).sum(axis=1) + bias
                u, carried = z[: layer.size - layer.carry], z[layer.size - layer.carry :]
                match layer.activation.name:
                    case "relu" | "leaky_relu":
                        u = np.where(u < 0, u * float(layer.activation.parameter), u)
                    case "gate":
                        u = np.where(u[::2] >= 0, u[1::2], 0)
                    case "square":
                        u = u * u
                    case "product":
                        u = u[::2] * u[1::2]
                    case "reciprocal" | "floor" | "round" as name:
                        u = getattr(np, name)(u)
                x = np.concatenate([u, carried])
