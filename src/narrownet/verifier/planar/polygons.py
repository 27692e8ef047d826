"""Closed convex polygons, segments and points of the plane, each as its vertices in order.

A vertex may have further coordinates, such as the point that it came from. A cut interpolates them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from narrownet.model.affine import Affine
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


def edges(part: Polygon) -> list[Affine]:
    """Return forms that are all at most 0 on just one part of a `merged` list."""
    x, y = Affine.variable(0), Affine.variable(1)
    if len(part) > 2:
        middle, sides = centre(part), dict.fromkeys(map(_through, part, (*part[1:], part[0])))
        return [side if side(middle) < 0 else -side for side in sides if side.terms]
    (a, b), (c, d) = part[0], part[-1]
    if a == c:
        return [a - x, x - a, b - y, y - d]
    line = y - x * ((d - b) / (c - a))
    line -= line(part[0])
    return [a - x, x - c, line, -line]


def _through(start: Point, end: Point) -> Affine:
    """Return a form that is 0 at two points, in short numbers; without terms if they are one."""
    form = Affine.of([(0, end[1] - start[1]), (1, start[0] - end[0])])
    return (form - form(start)) / form.terms[0][1] if form.terms else form


def merged(polygons: Sequence[Polygon]) -> list[Polygon]:
    """Return the same set, with segments joined where they lie on one line and meet."""
    return [part for part, _ in grouped(polygons)]


def grouped(polygons: Sequence[Polygon]) -> list[tuple[Polygon, list[int]]]:
    """Return the parts of `merged`, each with the numbers of the polygons that make it up."""
    parts: list[tuple[Polygon, list[int]]] = []
    points: dict[Point, list[int]] = defaultdict(list)
    lines: dict[tuple[Rational, ...], list[tuple[Point, Point, int]]] = defaultdict(list)
    for number, polygon in enumerate(polygons):
        low, high = min(polygon), max(polygon)
        run, rise = high[0] - low[0], high[1] - low[1]
        if low == high:
            points[low].append(number)
        elif len(polygon) > 2 and any(
            (x - low[0]) * rise != (y - low[1]) * run for x, y in polygon
        ):
            parts.append((polygon, [number]))
        elif run:
            slope = rise / run
            lines[slope, low[1] - slope * low[0]].append((low, high, number))
        else:
            lines[low[:1]].append((low, high, number))
    for line in lines.values():
        first = len(parts)
        for low, high, number in sorted(line):
            if len(parts) > first and low <= parts[-1][0][1]:
                (start, end), members = parts[-1]
                members.append(number)
                parts[-1] = (start, max(high, end)), members
            else:
                parts.append(((low, high), [number]))
    for part, members in parts if points else ():
        for end in part if len(part) == 2 else ():
            members += points.pop(end, ())
    return parts + [((point,), members) for point, members in points.items()]
