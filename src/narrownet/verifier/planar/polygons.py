"""Closed convex polygons, segments and points of the plane, each as its vertices in order.

A vertex may have further coordinates, such as the point that it came from. A cut interpolates them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from narrownet.model.numbers import ZERO, Point, Rational

Polygon: TypeAlias = tuple[Point, ...]


def clipped(polygon: Polygon, values: Sequence[Rational]) -> Polygon:
    """Return the part where an affine form, with these values at the vertices, is at most 0."""
    kept = []
    for i in range(len(polygon)):
        before, after = values[i - 1], values[i]
        if (before < 0 < after) or (after < 0 < before and len(polygon) > 2):
            kept.append(_crossing(polygon[i - 1], polygon[i], before / (before - after)))
        if after <= 0:
            kept.append(polygon[i])
    return tuple(kept)


def _crossing(start: Point, end: Point, share: Rational) -> Point:
    return tuple([a + share * (b - a) for a, b in zip(start, end, strict=True)])


def centre(polygon: Polygon) -> Point:
    """Return a point of the relative interior: a form that is 0 there and never above is all 0."""
    return tuple([sum(column, ZERO) / len(polygon) for column in zip(*polygon, strict=True)])


def merged(polygons: Iterable[Polygon]) -> list[Polygon]:
    """Return the same set, with segments joined where they lie on one line and meet."""
    whole: list[Polygon] = []
    points: dict[Point, None] = {}
    lines: dict[tuple[Rational, ...], list[Polygon]] = defaultdict(list)
    for polygon in polygons:
        low, high = min(polygon), max(polygon)
        run, rise = high[0] - low[0], high[1] - low[1]
        if low == high:
            points[low] = None
        elif len(polygon) > 2 and any(
            (x - low[0]) * rise != (y - low[1]) * run for x, y in polygon
        ):
            whole.append(polygon)
        elif run:
            slope = rise / run
            lines[slope, low[1] - slope * low[0]].append((low, high))
        else:
            lines[low[:1]].append((low, high))
    segments: list[Polygon] = []
    for line in lines.values():
        first = len(segments)
        for low, high in sorted(line):
            if len(segments) > first and low <= segments[-1][1]:
                segments[-1] = segments[-1][0], max(high, segments[-1][1])
            else:
                segments.append((low, high))
    ends = {end for segment in segments for end in segment} if points else ()
    return [*whole, *segments, *((point,) for point in points if point not in ends)]
