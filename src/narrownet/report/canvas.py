"""The house style of the drawings, and a drawing as SVG that can stand inside HTML."""

import contextlib
import io
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from narrownet.report.axis import Axis, precisely

Drawing: TypeAlias = Callable[[FigureBase], None]

INK, GREY, PAPER = "#1c2433", "#667085", "#f7f8fb"
BLUE, SKY, NAVY = "#2f6fdb", "#b5d0f7", "#1b2f5e"
GREEN, RED, ROSE, ORANGE, PURPLE = "#0e8a6a", "#cf3347", "#fad9dd", "#f07c12", "#8250c4"
BY_STEP = LinearSegmentedColormap.from_list("steps", ["#a5e0dc", "#6fb1ee", "#4a72dd", "#43309a"])

# In inches: the text can be read at a phone's width, and two fit side by side on a desk.
WIDTH, HEIGHT = 4.7, 3.7
_UNITS = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "narrownet",
    "text.parse_math": False,
    "font.size": 9,
    "savefig.dpi": 200,
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2c0",
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titlepad": 3,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-9, 12),
    "hatch.linewidth": 0.6,
    "lines.linewidth": 1.4,
    **dict.fromkeys(("text.color", "axes.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 8.5),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw in the house style, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(), precisely():
        # The browser sets the text, in fonts that matplotlib does not know of.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def svg(draw: Drawing, height: float, prefix: str) -> str:
    """Return an `<svg>` element with no style sheet, whose ids start with `prefix`."""
    stream = io.StringIO()
    with styled():
        figure = Figure((WIDTH, HEIGHT * height))
        draw(figure)
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(stream, format="svg", metadata=unsigned, transparent=True)
    text = stream.getvalue()
    text = re.sub(r"<style.*?</style>", "", text[text.index("<svg") :], count=1, flags=re.DOTALL)

    def scoped(tag: re.Match[str]) -> str:
        plain = re.sub(r' xmlns(:xlink)?="[^"]*"', "", tag[0])
        return re.sub(r' id="|href="#|url\(#', rf"\g<0>{prefix}", plain)

    # Matplotlib escapes < and > in text, so only its own tags match.
    return re.sub(r"<[^>]+>", scoped, text)


def mark_steps(axis: Any, clock: Axis) -> None:
    """Give one of matplotlib's axes whole ticks such as `20M`, and the label of `clock`."""
    axis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 2.5, 5, 10)))
    size = max(map(abs, clock.limits))
    unit, letter = next((unit, letter) for unit, letter in _UNITS if size >= 3 * unit or unit == 1)
    axis.set_major_formatter(lambda x, _: f"{x / unit:g}{letter}".replace("-", "−") if x else "0")
    axis.set_label_text(clock.label)


def step_colours(figure: FigureBase, axes: Axes, last: int) -> ScalarMappable:
    """Add a colour bar for the steps from 0 to `last`; it colours `Axis.steps(last)` values."""
    clock = Axis.steps(last)
    colours = ScalarMappable(Normalize(0, clock(max(last, 1))), BY_STEP)
    bar = figure.colorbar(colours, ax=axes, aspect=32, pad=0.02)
    bar.outline.set_visible(False)
    mark_steps(bar.ax.yaxis, clock)
    return colours
