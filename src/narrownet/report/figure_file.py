"""Pictures as SVG or PDF files that stand alone, with the legend drawn in."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from narrownet.report.canvas import GREY, HEIGHT, WIDTH, styled
from narrownet.report.page import Key, Picture

_KEYS_PER_ROW, _ROW_INCHES = 3, 0.22
# Publishers refuse the Type 3 fonts that matplotlib embeds by default.
_PRINT: Any = {"pdf.fonttype": 42, "svg.fonttype": "path"}


def svg_file(picture: Picture) -> bytes:
    """Return one picture."""
    stream = io.BytesIO()
    with styled(), matplotlib.rc_context(_PRINT):
        about = {"Title": picture.title, "Description": picture.caption, "Date": None}
        _figure(picture).savefig(stream, format="svg", metadata=about, bbox_inches="tight")
    return stream.getvalue()


def pdf_file(pictures: Sequence[Picture]) -> bytes:
    """Return the pictures, one to a page."""
    stream = io.BytesIO()
    with (
        styled(),
        matplotlib.rc_context(_PRINT),
        PdfPages(stream, metadata={"CreationDate": None}) as pages,
    ):
        for picture in pictures:
            pages.savefig(_figure(picture), bbox_inches="tight")
    return stream.getvalue()


def _figure(picture: Picture) -> Figure:
    rows = -(-len(picture.keys) // _KEYS_PER_ROW)
    figure = Figure((WIDTH, HEIGHT * picture.height + rows * _ROW_INCHES))
    picture.draw(figure)
    if picture.keys:
        handles, texts = list(map(_handle, picture.keys)), [key.text for key in picture.keys]
        figure.legend(
            handles, texts, loc="outside lower center", ncols=_KEYS_PER_ROW, frameon=False
        )
    return figure


def _handle(key: Key) -> Artist:
    match key.shape:
        case "area":
            return Patch(facecolor=key.colour, edgecolor=GREY, linewidth=0.3)
        case "hatched" | "outline":
            return Patch(fill=False, edgecolor=key.colour, hatch="////" * (key.shape == "hatched"))
        case "line":
            return Line2D([], [], color=key.colour)
    face = "none" if key.shape == "ring" else key.colour
    marker = "*" if key.shape == "star" else "o"
    return Line2D([], [], linestyle="", marker=marker, color=key.colour, markerfacecolor=face)
