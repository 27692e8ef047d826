"""Pictures of an autonomous field: the orbit on its track, and what the stations do to it."""

import numpy as np
from matplotlib.figure import FigureBase

from narrownet.model.autonomous_field import LANE, AutonomousField
from narrownet.model.budget import Budget
from narrownet.model.network import Floats
from narrownet.model.numbers import Point, nearest_float
from narrownet.report.canvas import BLUE, GREY, NAVY, ORANGE, PURPLE
from narrownet.report.page import Key, Picture
from narrownet.report.text import counted

MAX_LAPS = 4
_STEPS_PER_UNIT = 8


def track_pictures(
    field: AutonomousField, start: Point, laps: int, budget: Budget
) -> list[Picture]:
    """Draw the first laps, and at least one."""
    path = _integrated(field, start, min(max(laps, 1), MAX_LAPS), budget)
    a, b, z = path.T[:3]
    times = np.arange(len(path)) / _STEPS_PER_UNIT
    drawn = counted(round(times[-1] / field.period), "lap")

    def track(figure: FigureBase) -> None:
        axes = figure.add_subplot(projection="3d")
        axes.plot(a, b, z.min(), c=GREY, lw=0.6, alpha=0.5)
        axes.plot(a, b, z, c=NAVY, lw=0.8)
        axes.plot(*path[:: field.period * _STEPS_PER_UNIT].T[:3], "o", c=ORANGE, ms=4)
        axes.set(xlabel="a", ylabel="b", zlabel="z")
        axes.locator_params(nbins=4)
        axes.set_box_aspect((2, 1.2, 1), zoom=0.95)

    def stations(figure: FigureBase) -> None:
        x = np.where((a >= 0) & (a <= field.straight), np.abs(b) - LANE, np.nan)
        panels = figure.subplots(2, sharex=True)
        series = (
            ("x = |b| − 3: the left half", x, BLUE),
            ("y = z: state and right half", z, PURPLE),
        )
        for axes, (name, values, colour) in zip(panels, series, strict=True):
            axes.plot(times, values, c=colour, lw=1)
            axes.set(title=name)
            for time in np.arange(0, times[-1] + 1, field.period):
                axes.axvline(time, c=ORANGE, lw=0.6)
        panels[1].set(xlabel="time")

    method = "by the midpoint rule on the field's weights, in float64"
    return [
        Picture(
            "The orbit on its track",
            f"{drawn.capitalize()}, {method}. Each lap is one step of the reversible machine.",
            track,
            [
                Key("orbit", NAVY, "line"),
                Key("shadow", GREY, "line"),
                Key("encodings", ORANGE, "dot"),
            ],
        ),
        Picture(
            "The shears along the lanes",
            "Each station moves x or y by a function of the other. The turns are left out of x.",
            stations,
            [Key("a lap ends", ORANGE, "line")],
        ),
    ]


def _integrated(field: AutonomousField, start: Point, laps: int, budget: Budget) -> Floats:
    """Each lap starts from the exact point, so that rounding errors do not pile up."""
    *hidden, (weights, bias) = (layer.floats for layer in field.network.layers)

    def rate(point: Floats) -> Floats:
        for matrix, shift in hidden:
            point = np.maximum(matrix @ point + shift, 0)
        return weights @ point + bias

    path = [np.array(list(map(nearest_float, start)))]
    for lap in range(laps):
        if lap:
            if budget.spent:
                break
            start = field.lap(start)
            path[-1] = np.array(list(map(nearest_float, start)))
        for _ in range(field.period * _STEPS_PER_UNIT):
            middle = path[-1] + rate(path[-1]) / (2 * _STEPS_PER_UNIT)
            path.append(path[-1] + rate(middle) / _STEPS_PER_UNIT)
    return np.array(path)
