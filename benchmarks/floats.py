"""Why exactness is forced: BB(5)'s block in floats and from a nudged start, beside the exact run.

Prints where each goes wrong, and draws docs/images/floats.svg.
"""

import math
from pathlib import Path

import matplotlib.pyplot as plt
from common import table

import narrownet

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "floats.svg"
MACHINE = "1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA"
COLOURS = {"float32": "#d55e00", "float64": "#0072b2", "nudged": "#009e73"}


def head_distances(steps):
    """Return how far the head is from its start after each step, by running the machine itself."""
    rows, tape, head, state, distances = MACHINE.split("_"), {}, 0, "A", [0]
    for _ in range(steps):
        write, move, state = rows[ord(state) - ord("A")][3 * tape.get(head, 0) :][:3]
        tape[head] = int(write)
        head += 1 if move == "R" else -1
        distances.append(abs(head))
    return distances


def draw(runs, distances):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "floats", "font.size": 9})
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(8, 3.1), width_ratios=(2, 1), sharey=True, layout="constrained"
    )
    for run in runs:
        colour, wrong = COLOURS[run.name], run.wrong_at
        label = "exact, from a nudged start" if run.name == "nudged" else run.name
        exponents = [math.log10(error) if error else math.nan for error in run.errors]
        left.plot(exponents, color=colour, linewidth=1, label=label)
        left.plot(wrong, exponents[wrong], "x", color=colour)
        left.text(wrong, 1.2, f"wrong at {wrong}", color=colour, ha="center")
    nudged = runs[-1].errors
    measured = sorted({(k, math.log10(e)) for k, e in zip(distances, nudged[:-1], strict=False)})
    ends = [0, max(distances)]
    law = [math.log10(nudged[0] * 4**k) for k in ends]
    right.plot(ends, law, color="black", linewidth=0.8, label="ε·4ᵏ, for ε = 2⁻⁸⁰")
    right.plot(*zip(*measured, strict=True), ".", color=COLOURS["nudged"], label="measured")
    left.set(xlabel="step", ylabel="log₁₀ of the distance from the exact run", ylim=(-26, 3.5))
    left.set_xlim(-50, runs[-1].wrong_at + 70)
    right.set(xlabel="k, cells from the head to its start")
    left.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    right.legend(frameon=False, loc="upper left")
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE, metadata={"Date": None, "Creator": None})
    return figure


if __name__ == "__main__":
    runs = narrownet.run(MACHINE, steps=2000, floats=True).floats
    distances = head_distances(runs[-1].wrong_at)
    nudged = runs[-1].errors
    # Exactly, until the nudge has grown into the digit under the head.
    assert all(e == nudged[0] * 4**k for k, e in zip(distances, nudged, strict=True) if e < 1e-3)
    rows = [(run.name, run.wrong_at, max(distances[: run.wrong_at + 1])) for run in runs]
    table(["Run", "Wrong at step", "Furthest the head had gone (cells)"], rows)
    draw(runs, distances)
