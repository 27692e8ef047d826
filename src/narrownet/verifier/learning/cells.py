"""Pushes a target's bounds back to the inputs, which leaves each variable a few intervals.

A target at the extreme of a sum forces every term to its own extreme. That fixes many neurons at
once, and may leave an input only the two ends of its range, or the valid digits.
"""

from collections.abc import Generator, Mapping, Sequence
from itertools import pairwise

from narrownet.model.numbers import ZERO, Interval
from narrownet.model.proof import Sink, written_box
from narrownet.verifier.curves import Circuit, Curve

# For each variable that the bounds depend on: ascending intervals, of which every solution lies in
# one. Each curve that reads the variable is affine on each of them.
Cells = dict[int, list[Interval]]


def narrowed(
    circuit: Circuit, bounds: Mapping[int, Interval], proof: Sink | None
) -> Generator[None, None, Cells]:
    """Return the cells under bounds on some variables. If one has none, there is no solution."""
    cells: Cells = {v: [(low, high)] if low <= high else [] for v, (low, high) in bounds.items()}
    for variable in reversed(range(len(circuit.ranges))):
        if variable not in cells:
            continue
        yield
        own, parents = cells[variable], circuit.parents[variable]
        if not own:
            return cells
        for parent in parents:
            if not cells.setdefault(parent, [circuit.ranges[parent]]):
                return cells
        if len(parents) == 1:
            ((parent, curve),) = parents.items()
            cells[parent] = _preimage(cells[parent], curve, own)
        else:
            spans = {parent: _span(curve, cells[parent]) for parent, curve in parents.items()}
            least, most = (sum((span[end] for span in spans.values()), ZERO) for end in (0, 1))
            for parent, (low, high) in spans.items():
                allowed = own[0][0] - (most - high), own[-1][1] - (least - low)
                cells[parent] = _preimage(cells[parent], parents[parent], [allowed])
        if proof and parents:
            proof(["cells", variable, [[p, written_box(tuple(cells[p]))] for p in parents]])
    return cells


def _span(curve: Curve, cells: Sequence[Interval]) -> Interval:
    lows, highs = zip(*(curve.span(*cell) for cell in cells), strict=True)
    return min(lows), max(highs)


def _preimage(
    cells: Sequence[Interval], curve: Curve, allowed: Sequence[Interval]
) -> list[Interval]:
    """Cut the cells at the curve's kinks, and shrink each around the points with allowed values."""
    kept: list[Interval] = []
    for start, stop in cells:
        kinks = [kink for kink, _ in curve.hinges if start < kink < stop]
        for low, high in pairwise((start, *kinks, stop)):
            slope, offset = curve.line(low)
            least, most = sorted((slope * low + offset, slope * high + offset))
            met = [cell for cell in allowed if cell[0] <= most and least <= cell[1]]
            if not met:
                continue
            if slope:
                ends = max(least, met[0][0]), min(most, met[-1][1])
                low, high = sorted(((ends[0] - offset) / slope, (ends[1] - offset) / slope))
            # A point at the end of its neighbour needs no cell of its own.
            if kept and kept[-1][0] == low:
                kept.pop()
            if not kept or kept[-1][1] < high:
                kept.append((low, high))
    return kept
