"""Pictures of a block itself: its flag across the square, and its neurons through one step."""

import math
from itertools import accumulate, pairwise

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import FigureBase

from narrownet.construct.encoding import Encoding
from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.report.axis import Axis, rounded
from narrownet.report.canvas import BLUE, GREEN, GREY, NAVY, ORANGE, PURPLE, RED, mark_steps
from narrownet.report.floats import images
from narrownet.report.page import Key, Picture
from narrownet.report.run.series import stacked
from narrownet.report.text import visible, whole

MAX_DRAWN_WIDTH = 6

_GRID_WORK = 2**22
_FLAG = LinearSegmentedColormap.from_list("flag", [ORANGE, "#f9c38c", "#fdf4e8"])
_REGISTERS = ("x₁: the left half", "x₂: state and right half", "x₃: scratch")
_COLOURS = (BLUE, PURPLE, GREEN, RED, ORANGE, GREY)


def flag(network: Network, code: Encoding, state: str, budget: Budget) -> Picture:
    """Draw x₄ after one step from (x₁, x₂, 0, 0), and closer up around the band of `state`."""
    side = 2 ** min(max(int(math.log2(_GRID_WORK / len(network.layers)) / 2), 5), 8)
    across = (np.arange(side) + 0.5) / side
    # A valid band can be far thinner than a pixel, so each pixel that holds one samples it there.
    up = across.copy()
    centres = np.array([cell + 0.5 for cell, _, _ in code.cells]) / (code.base * code.scale)
    up[(centres * side).astype(int)] = centres
    low, high = (code.prefix[state] + end for end in (-0.25, 1.25))
    close = (low + (high - low) * across[1::2]) / code.scale
    x, y = np.meshgrid(across, np.concatenate([up, close]))
    grid = np.vstack([x.ravel(), y.ravel(), np.zeros((2, x.size))])
    flags = np.ma.masked_less_equal(images(network, grid, budget)[3].reshape(x.shape), 0)

    def draw(figure: FigureBase) -> None:
        detail, square = figure.subplots(2, sharex=True, height_ratios=(2, 5))
        colours = _FLAG.with_extremes(bad=NAVY)
        for axes, values, ends in (
            (detail, flags[side:], (low, high)),
            (square, flags[:side], (0, 1)),
        ):
            shown = axes.imshow(
                values,
                colours,
                vmin=0,
                vmax=1,
                extent=(0, 1, *ends),
                aspect="auto",
                origin="lower",
                interpolation="none",
            )
        detail.set(title=f"magnified: state {visible(state, 24)}", yticks=[], ylabel="x₂")
        square.set(xlabel="x₁", ylabel="x₂")
        square.plot(1.015, (low + high) / 2 / code.scale, "k<", ms=4, clip_on=False)
        square.set(xlim=(0, 1), ylim=(0, 1))
        bar = figure.colorbar(shown, ax=[detail, square], aspect=32, pad=0.02, label="flag")
        bar.outline.set_visible(False)

    caption = (
        "The flag x₄ after one step from (x₁, x₂, 0, 0), sampled from the weights in float64. It "
        "stays 0 where the state and the two leading digits are valid. A band thinner than a pixel "
        "is drawn a pixel high. The arrow marks the magnified band."
    )
    return Picture("The flag across the square", caption, draw, [Key("the flag stays 0", NAVY)])


def layers(
    network: Network, code: Encoding | None, point: Point, step: int, budget: Budget
) -> Picture:
    """Draw the neurons of a narrow, exact network on their way from the point at `step`."""
    values = [rounded(point)]
    for layer in network.layers:
        budget.check()
        values.append(rounded(point := layer(point)))
    phases = _phases(network, code) if code else {}
    count = max(map(len, values))
    names = [*_REGISTERS, "x₄: the flag"] if phases else [f"neuron {i + 1}" for i in range(count)]

    def draw(figure: FigureBase) -> None:
        panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
        borders = list(pairwise(accumulate(phases.values(), initial=0.5)))
        for i, (axes, name, colour) in enumerate(zip(panels, names, _COLOURS, strict=False)):
            series = [layer[i] if i < len(layer) else math.nan for layer in values]
            axis = Axis.around(name, [0, *series] if any(series) else [0, 1])
            axes.plot(axis.each(series), c=colour, lw=1.2, drawstyle="steps-mid")
            axes.set(title=axis.label, ylim=axis.limits, xlim=(-0.5, len(values) - 0.5))
            axes.locator_params(axis="y", nbins=2)
            for start, end in borders[1::2]:
                axes.axvspan(start, end, color=GREY, alpha=0.1, lw=0)
        mark_steps(panels[-1].xaxis, Axis("layer", (0, 1)))
        for name, (start, end) in zip(phases, borders, strict=True):
            where = panels[0].get_xaxis_transform()
            panels[0].text(
                (start + end) / 2, 0.95, name, transform=where, ha="center", va="top", c=GREY
            )
        panels[0].set_ylim(top=panels[0].get_ylim()[1] * (1.4 if phases else 1))

    caption = f"Each neuron's exact value, layer by layer, from step {whole(step)} to the next."
    if phases:
        caption += (
            " The block checks the point," * (len(point) == 4) or " The block"
        ) + " looks up the rule by dropping a scaled x₂ into the zone of its move, and moves."
    title = "The registers through one step" if phases else "The neurons through one step"
    return Picture(title, caption, draw, height=stacked(count))


def _phases(network: Network, code: Encoding) -> dict[str, int]:
    """Return the layers in each phase of a compiled block; nothing if it was since rebuilt."""
    symbols, cells = len(code.symbols), len(code.cells)
    edge = code.valid_digits[-1] + 1 != code.base
    phases = {"check": 2 * symbols - 1 + edge + 2 * cells} if code.width == 4 else {}
    phases |= {"look up": 2 * cells, "move": 5 * symbols + 7, "": code.width - 1}
    return phases if (network.width, network.depth) == (code.width, sum(phases.values())) else {}
