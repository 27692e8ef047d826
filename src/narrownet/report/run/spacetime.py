"""Pictures of decoded rows: the space-time diagram, and the orbit among the encodings."""

from collections.abc import Mapping

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import FigureBase

from narrownet.construct.encoding import Encoding
from narrownet.model.network import Floats
from narrownet.report.axis import Axis
from narrownet.report.canvas import BLUE, GREY, NAVY, ORANGE, PURPLE, RED, SKY, mark_steps
from narrownet.report.page import Key, Picture
from narrownet.report.run.tape import Row, colour, image
from narrownet.report.text import counted, visible, whole

_NAMED_SYMBOLS, _NAMED_STATES = 12, 20
_STATE_LABELS = 8
_JOINED_STEPS = 40
# The Cantor set is drawn to the depth at which it has about this many intervals a side.
_INTERVALS = 64
_SHADES = ("#eaf1fc", "#c9dcf9", "#8fbaf3")
_FLOAT_BITS = 53


def spacetime(title: str, rows: Mapping[int, Row], code: Encoding, remark: str = "") -> Picture:
    """Draw the tape, a row for each step, with time running down."""
    steps, last = list(rows), max(rows)
    low = min(row.span[0] for row in rows.values())
    high = max(row.span[1] for row in rows.values())
    margin = 1 + (high - low) // 50
    pixels, start, end = image(list(rows.values()), low - margin, high + margin)
    every, group = last == len(rows) - 1, (end - start) // pixels.shape[1]
    visited = {row.state for row in rows.values()}
    states = [state for state in code.states if state in visited]

    def draw(figure: FigureBase) -> None:
        axes, beside = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
        clock = Axis.steps(last)
        times, heads = clock.each(steps), np.array([row.head for row in rows.values()])
        half = times[-1] / (len(rows) - 1) / 2 if last else 0.5
        extent = start - 0.5, end - 0.5, times[-1] + half, -half
        axes.imshow(pixels, extent=extent, aspect="auto", interpolation="none")
        size = min(7, 170 / len(rows), 200 / (end - start)) if every else 0
        line = "-" if every and len(rows) > _JOINED_STEPS else ""
        axes.plot(heads, times, f"o{line}", c=ORANGE, ms=max(size, 1.3), mew=0, lw=0.7)
        axes.set(xlim=extent[:2], ylim=extent[2:])
        mark_steps(axes.yaxis, clock)
        mark_steps(axes.xaxis, Axis("cell", (start, end)))
        columns = [states.index(row.state) for row in rows.values()]
        beside.plot(columns, times, "o", c=PURPLE, ms=max(min(size, 4), 1.3), mew=0)
        named = states if len(states) <= _STATE_LABELS else []
        upright = all(len(state) == 1 for state in named)
        labels = [visible(state, 10) for state in named]
        beside.set_xticks(range(len(named)), labels, rotation=0 if upright else 90)
        beside.set(xlabel="state", xlim=(-0.7, len(states) - 0.3))
        beside.tick_params(left=False)
        beside.grid(axis="x", c=GREY, alpha=0.2)

    caption = "Each row is the tape and the state, decoded from the network's point at that step."
    if not every:
        caption += f" {len(rows)} evenly spaced steps are shown, up to step {whole(last)}."
    if group > 1:
        caption += f" A column blends {counted(group, 'cell')}."
    names = [f"{code.symbols[0]} (blank)", *code.symbols[1:_NAMED_SYMBOLS]]
    keys = [Key(visible(name, 32), colour(i)) for i, name in enumerate(names)]
    if len(code.symbols) > len(names):
        caption += f" The other {len(code.symbols) - len(names)} symbols reuse these colours."
    return Picture(title, f"{caption} {remark}".strip(), draw, [*keys, Key("head", ORANGE, "dot")])


def cantor(rows: Mapping[int, Row], code: Encoding) -> Picture:
    """Draw the orbit in (x₁, x₂), over the Cantor set, with a band for each state visited."""
    visited = {row.state for row in rows.values()}
    few = len(code.states) <= _NAMED_STATES // 2
    states = [state for state in code.states if few or state in visited]
    levels, rows_of = _levels(code, _INTERVALS), _levels(code, _INTERVALS // len(states))
    (bottom, top), steps = levels[0][0], list(rows)

    def lifted(band: int, right: "Floats | float") -> Floats:
        return np.asarray(band + 0.8 * ((right - bottom) / (top - bottom) - 0.5))

    def draw(figure: FigureBase) -> None:
        axes = figure.subplots()
        for depth in range(len(levels) > 1, len(levels)):
            ends, shade = levels[depth], _SHADES[depth - len(levels)]
            tall = rows_of[min(depth, len(rows_of) - 1)]
            up = np.vstack([lifted(band, tall) for band in range(len(states))])
            boxes = [[(a, c), (b, c), (b, d), (a, d)] for c, d in up for a, b in ends]
            axes.add_collection(PolyCollection(boxes, fc=shade, lw=0, rasterized=True))
        x = [row.halves[0] for row in rows.values()]
        y = np.array([lifted(states.index(row.state), row.halves[1]) for row in rows.values()])
        joined = sum(step == i for i, step in enumerate(steps[: _JOINED_STEPS + 1]))
        axes.plot(x[:joined], y[:joined], c=NAVY, lw=0.5, alpha=0.3)
        size = 5 if len(states) <= _NAMED_STATES else 3
        axes.plot(x, y, "o", c=NAVY, ms=size, mec="white", mew=0.4, rasterized=len(x) > 150)
        axes.plot(x[0], y[0], "o", ms=9, mfc="none", mec=ORANGE, mew=1.6)
        axes.set(xlabel="x₁: the left half", ylabel="x₂: the state, then the right half")
        axes.set(xlim=(bottom - 0.03, top + 0.03), ylim=(-0.6, len(states) - 0.4))
        named = states if len(states) <= _NAMED_STATES else []
        axes.set_yticks(range(len(named)), [visible(state, 12) for state in named])

    caption = (
        "Valid encodings form a Cantor set: each darker shade fixes one more digit. "
        "Each state has a band of x₂. The gaps between bands are left out"
        + ("." if few else f", and so are all but the {counted(len(states), 'state')} seen.")
        + " A line joins the first steps."
    )
    keys = [Key("encodings", SKY), Key("orbit", NAVY, "dot"), Key("start", ORANGE, "ring")]
    return Picture("The orbit over the Cantor set", caption, draw, keys)


def _levels(code: Encoding, most: int) -> list[Floats]:
    """Return ever finer covers of the half tapes by intervals, while they have at most so many."""
    digits = code.valid_digits
    ends = np.array([[digits[0], digits[-1]]]) / (code.base - 1)
    levels = [ends + np.array([-0.01, 0.01]) * (len(digits) == 1)]
    while len(levels) <= len(_SHADES) and len(digits) * len(levels[-1]) <= most:
        levels.append(np.vstack([(digit + levels[-1]) / code.base for digit in digits]))
    return levels


def length(rows: Mapping[int, Row]) -> Picture:
    """Draw how long the exact point is, step by step."""
    last, bits = max(rows), [row.bits for row in rows.values()]

    def draw(figure: FigureBase) -> None:
        axes, clock = figure.subplots(), Axis.steps(last)
        times = clock.each(rows)
        axes.fill_between(times, bits, color=BLUE, alpha=0.12, lw=0)
        axes.plot(times, bits, c=BLUE, lw=1)
        axes.axhline(_FLOAT_BITS, c=RED, lw=1, clip_on=False)
        axes.grid(axis="y", c=GREY, alpha=0.15)
        axes.set(ylim=(0, 1.06 * max(_FLOAT_BITS, *bits)), xlim=clock.limits)
        mark_steps(axes.xaxis, clock)
        mark_steps(axes.yaxis, Axis("bits", (0, max(bits))))

    caption = "The whole tape lives in the digits of x₁ and x₂, so the run has to be exact."
    keys = [Key("the longest denominator", BLUE, "line"), Key("what a float64 holds", RED, "line")]
    return Picture("The length of the point", caption, draw, keys)
