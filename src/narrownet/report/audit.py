"""Pictures of an audit: solved against time, and the grid of outcomes."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import FigureBase
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from narrownet.report.canvas import BLUE, GREEN, GREY, PURPLE, RED
from narrownet.report.page import Grid, Key, Picture, Tile

_TILES = {
    "right": ("✓", GREEN),
    "wrong sat": ("S", RED),
    "wrong unsat": ("U", "#8f1d2e"),
    "bad witness": ("W", "#c9590b"),
    "crash": ("!", PURPLE),
    "time-out": ("T", "#7d879a"),
    "unknown": ("?", "#4b5568"),
}
MAX_TILES = 4000
_SHORTEST = 0.001


class Entry(NamedTuple):
    """How the tool did on the instance called `name`."""

    name: str
    family: str
    track: str
    grade: str
    wrong: bool
    seconds: float


def solved(entries: Sequence[Entry]) -> Picture:
    """Draw how many instances were answered within each time, rightly by track, and wrongly."""
    tracks = sorted({entry.track for entry in entries})
    curves = [
        (
            f"right, {track} track",
            colour,
            [e for e in entries if e.track == track and e.grade == "right"],
        )
        for track, colour in zip(tracks, (GREEN, BLUE), strict=False)
    ]
    curves.append(("wrong", RED, [entry for entry in entries if entry.wrong]))
    times = [max(entry.seconds, _SHORTEST) for entry in entries]
    start, end = min(times) / 2, max(times) * 2

    def draw(figure: FigureBase) -> None:
        axes = figure.subplots()
        for _, colour, chosen in curves:
            seconds = sorted(max(entry.seconds, _SHORTEST) for entry in chosen)
            counts = [*range(len(seconds) + 1), len(seconds)]
            axes.step(
                [start, *seconds, end], counts, where="post", c=colour, clip_on=False, zorder=3
            )
        most = max(1, *(len(chosen) for *_, chosen in curves))
        axes.set(xscale="log", xlim=(start, end), ylim=(0, most * 1.06))
        axes.set(
            xlabel="seconds allowed for each instance", ylabel=f"instances, of {len(entries):,}"
        )
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if end < 300 * start else (1,)))
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(c=GREY, alpha=0.15)

    keys = [Key(f"{name}: {len(chosen):,}", colour, "line") for name, colour, chosen in curves]
    caption = "How many instances the tool answered within a given time each."
    return Picture("Solved against time", caption, draw, keys)


def outcomes(entries: Sequence[Entry]) -> Grid:
    """Return a tile for each instance, in a row for its family and track."""
    several = len({entry.track for entry in entries}) > 1
    rows: dict[str, list[Tile]] = {}
    for entry in entries[:MAX_TILES]:
        name = (entry.family or "instances") + f" ({entry.track})" * several
        text = f"{entry.name}: {entry.grade}, {entry.seconds:.2f} s"
        rows.setdefault(name, []).append(Tile(*_TILES[entry.grade], text))
    keys = [Tile(*tile, grade) for grade, tile in _TILES.items()]
    caption = (
        "A square for each instance, in the suite's order. Point at one for its name and time."
    )
    if len(entries) > MAX_TILES:
        caption += f" The first {MAX_TILES:,} of {len(entries):,} are shown."
    return Grid("Outcomes", caption, list(rows.items()), keys)
