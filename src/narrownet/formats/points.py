"""A table of points in CSV: a row for each, under a heading or not."""

import os
import re

from narrownet.formats.csv_table import read_rows
from narrownet.formats.files import PathLike
from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import Point, rational

_MOST_HEADINGS = 5
_NUMBER = re.compile(r"[-+−]?[.,]?\d|[-+]?(nan|inf|infinity)$", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_points(path: PathLike, size: int) -> list[Point]:
    """Return the rows of a file, each of `size` numbers. Decimals are exact.

    Leading rows of text are skipped. So is a first column whose name is empty, which numbers the
    rows. Cells may also be parted by spaces alone, as `numpy.savetxt` does.
    """
    rows = [
        (place, cells[0].split() if len(cells) == 1 and size > 1 else cells)
        for place, cells in read_rows(path, numbers=True)
    ]
    indexed = False
    for _ in range(_MOST_HEADINGS):
        if rows and _is_heading(rows, size):
            cells = rows.pop(0)[1]
            indexed = not cells[0] and len(cells) == size + 1
    rows = [(place, cells[indexed:]) for place, cells in rows]
    if not rows:
        raise InputError("there are no points; give one in each row", os.fspath(path))
    commas = [cell for _, cells in rows for cell in cells if _DECIMAL_COMMA.fullmatch(cell)]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        cause = f"the comma in {quoted(commas[0])} may mark thousands or decimals; use a point"
        raise InputError(cause, os.fspath(path))
    return [_point(cells, size, place) for place, cells in rows]


def _is_heading(rows: list[tuple[str, list[str]]], size: int) -> bool:
    first = rows[0][1]
    if not any(map(_NUMBER.match, first)):
        return True
    # pandas names the columns 0, 1, 2, ... unless it is told otherwise.
    counts = [*map(str, range(size))]
    if first == counts and size > 1 and any("." in cell for _, cells in rows for cell in cells):
        cause = "this row may be a heading or a point; name the columns, or write it as 0.0, 1.0"
        raise InputError(cause, rows[0][0])
    return first == ["", *counts]


def _point(cells: list[str], size: int, place: str) -> Point:
    if len(cells) != size:
        remedy = "remove any column of labels" if len(cells) > size else "give one for each"
        cause = f"the row has {len(cells)} value{'s' * (len(cells) != 1)}"
        raise InputError(f"{cause}, but the network has {size} inputs; {remedy}", place)
    plain = (cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells)
    return tuple(
        rational(cell.replace("−", "-"), f"{place}, column {i}") for i, cell in enumerate(plain, 1)
    )
