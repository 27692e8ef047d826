"""A table of points in CSV: a row for each, under a heading or not."""

import os
import re

from narrownet.formats.csv_table import POINT_BEFORE_THREE, read_table
from narrownet.formats.files import PathLike
from narrownet.formats.numerals import Numerals
from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import Point, Rational

MAX_NUMBERS = 2**20

_MOST_HEADINGS = 5
_NUMBER = re.compile(r"[-+−]?[.,]?\d|[-+]?(nan|inf|infinity)$", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+−]?\d+,\d+(e[-+−]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


def read_points(path: PathLike, size: int) -> list[Point]:
    """Return the rows of a file, each of `size` numbers. Decimals are exact.

    Leading rows of text are skipped. So is a first column whose name is empty, which numbers the
    rows. Cells may also be parted by spaces alone, as `numpy.savetxt` does.
    """
    (mark, lines), rows, count, indexed = read_table(path, numbers=True), [], 0, False
    for place, cells in lines:
        rows.append((place, cells[0].split() if len(cells) == 1 and size > 1 else cells))
        if (count := count + len(rows[-1][1])) > MAX_NUMBERS:
            raise InputError(f"there are more than {MAX_NUMBERS:,} numbers; split the file", place)
    for _ in range(_MOST_HEADINGS):
        if rows and _is_heading(rows, size):
            cells = rows.pop(0)[1]
            indexed = not cells[0] and len(cells) == size + 1
    rows = [(place, cells[indexed:]) for place, cells in rows]
    if not rows:
        raise InputError("there are no points; give one in each row", os.fspath(path))
    _require_clear_marks(rows, mark)
    numerals = Numerals()
    return [_point(cells, size, place, numerals) for place, cells in rows]


def _require_clear_marks(rows: list[tuple[str, list[str]]], separator: str) -> None:
    """Refuse a mark that always stands before three digits, unless it can only be a decimal one."""
    commas = [
        (c, at) for at, cells in rows for c in cells if "," in c and _DECIMAL_COMMA.fullmatch(c)
    ]
    doubts = [("comma", commas, _THOUSANDS, "use a point")]
    if commas or separator == ";":
        points = [(c, at) for at, cells in rows for c in cells if "." in c]
        doubts.append(("point", points, POINT_BEFORE_THREE, "remove it, or add a 0 at the end"))
    for name, found, grouped, remedy in doubts:
        if found and all(grouped.fullmatch(cell) for cell, _ in found):
            cell, place = found[0]
            cause = f"the {name} in {quoted(cell)} may mark thousands or decimals"
            raise InputError(f"{cause}; {remedy}", place)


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


def _point(cells: list[str], size: int, place: str, numerals: Numerals) -> Point:
    if len(cells) != size:
        remedy = "remove any column of labels" if len(cells) > size else "give one for each"
        cause = f"the row has {len(cells)} value{'s' * (len(cells) != 1)}"
        raise InputError(f"{cause}, but the network has {size} inputs; {remedy}", place)
    values: list[Rational] = []
    try:
        for cell in cells:
            plain = (
                cell.replace(",", ".") if "," in cell and _DECIMAL_COMMA.fullmatch(cell) else cell
            )
            values.append(numerals.value(plain.replace("−", "-")))
    except InputError as error:
        raise InputError(str(error), f"{place}, column {len(values) + 1}") from error
    return tuple(values)
