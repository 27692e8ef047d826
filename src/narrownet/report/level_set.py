"""The picture of a certificate: its sublevel set in the plane of the first two coordinates."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.patches import Circle

from narrownet.model.network import Floats
from narrownet.model.numbers import Box, Point
from narrownet.report.canvas import BLUE, GREY, INK, ORANGE, RED, SKY
from narrownet.report.page import Key, Picture
from narrownet.report.text import visible

_GRID = 161


def level_picture(
    function: Callable[[Floats], Floats],
    names: Sequence[str],
    box: Box,
    through: Point,
    proved: tuple[float, int] | None,
    hole: float,
    failing: Point | None,
) -> Picture:
    """Draw the slice `through` a point. What is `proved` is sign · (function − level) ≤ 0."""
    shown = min(len(names), 2)
    grid = np.meshgrid(*(np.linspace(float(a), float(b), _GRID) for a, b in box[:shown]))
    centre = np.array(through, float)
    points = np.tile(centre, (grid[0].size, 1))
    points[:, :shown] = np.stack([axis.ravel() for axis in grid], axis=1)
    values = np.ma.masked_invalid(function(points).reshape(grid[0].shape))

    def draw(figure: FigureBase) -> None:
        axes = figure.subplots()
        axes.set(xlabel=visible(names[0]), ylabel=visible(names[1]) if shown > 1 else "function")
        beyond = proved[1] * (values - proved[0]) if proved else values
        if shown == 1:
            axes.plot(grid[0], values, color=GREY)
            if proved:
                axes.fill_between(grid[0], values, proved[0], where=beyond <= 0, color=SKY)
        else:
            if proved and beyond.min() < 0:
                axes.contourf(*grid, beyond, levels=[beyond.min(), 0], colors=[SKY])
                axes.contour(*grid, beyond, levels=[0], colors=[BLUE])
            axes.contour(*grid, values, levels=10, colors=[GREY], linewidths=0.4)
            if hole:
                axes.add_patch(Circle((centre[0], centre[1]), hole, fill=False, color=ORANGE))
            axes.plot(*centre[:2], ".", color=INK)
        if failing:
            axes.plot(
                float(failing[0]), float(failing[1]) if shown > 1 else 0, "*", color=RED, ms=9
            )

    keys = [
        *[Key("the proved set", SKY)] * bool(proved),
        Key("the function", GREY, "line"),
        *[Key("the hole", ORANGE, "ring")] * bool(hole and shown > 1),
        *[Key("a condition fails here", RED, "star")] * bool(failing),
    ]
    sliced = " The other coordinates are those of the dot." * (len(names) > 2)
    return Picture("The level set", f"Drawn from samples in floats.{sliced}", draw, keys)
