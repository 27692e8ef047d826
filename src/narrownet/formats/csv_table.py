"""CSV as spreadsheets save it, and CSV that a spreadsheet will not execute."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from narrownet.formats.files import PathLike, read_text
from narrownet.model.errors import InputError

MAX_TABLE_BYTES = 16 * 2**20
MAX_TABLE_LINES = 250_000
MAX_TABLE_CELLS = 2**21

Rows: TypeAlias = Iterator[tuple[str, list[str]]]

# Where semicolons part the cells, the decimal mark is often a comma, and a point groups thousands.
POINT_BEFORE_THREE = re.compile(r"[-+−]?[1-9]\d{0,2}\.\d{3}")

# A spreadsheet takes a cell that starts with one of these for a formula, or drops the quote.
_ACTIVE = ("=", "+", "-", "@", "\t", "\r", "'")
_NO_SEPARATORS = re.compile(r'"[^"\n]*+"|\[[^\[\]\n]*+\]|(?<=[0-9]),(?=[0-9])')
_FILE_ENDING = re.compile(r"\.[a-z]{3}", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_SAMPLED_CHARACTERS = 2**16


def read_table(path: PathLike, numbers: bool = False) -> tuple[str, Rows]:
    """Return the separator, and each row's place and cells, up to the last that is filled.

    Rows with # are comments. In a table of `numbers`, a comma parts cells unless a semicolon or a
    tab does.
    """
    name, text = os.fspath(path), read_text(path, MAX_TABLE_BYTES)
    if text.count("\n") > MAX_TABLE_LINES:
        raise InputError(f"the table has more than {MAX_TABLE_LINES:,} lines; split it", name)
    mark = _separator_of_numbers(text) if numbers else _separator(text)
    if text.count(mark) + text.count("\n") > MAX_TABLE_CELLS:
        raise InputError(f"the table has more than {MAX_TABLE_CELLS:,} cells; split it", name)
    return mark, _rows(name, text, mark, numbers)


def _rows(name: str, text: str, mark: str, numbers: bool) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True)
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            while stripped and not stripped[-1]:
                stripped.pop()
            if numbers and any(map(_SPREADSHEET_ERROR.fullmatch, stripped)):
                cause = "a cell holds a spreadsheet's error; correct it or remove the row"
                raise InputError(cause, f"{name}:{reader.line_num}")
            if stripped and not stripped[0].startswith("#"):
                yield f"{name}:{reader.line_num}", stripped
    except csv.Error as error:
        raise InputError(f"this is not CSV: {error}", f"{name}:{reader.line_num}") from error


def _separator(text: str) -> str:
    """Return the separator of most rows. Quotes, lists, titles and decimal commas do not count."""
    lines = [line for line in text[:_SAMPLED_CHARACTERS].split("\n") if not line.startswith("#")]
    rows = [_NO_SEPARATORS.sub("", line) for line in [*filter(_FILE_ENDING.search, lines)] or lines]
    return max(",;\t", key=lambda mark: sum(min(row.count(mark), 2) for row in rows))


def _separator_of_numbers(text: str) -> str:
    lines = (line.partition("#")[0].strip() for line in reversed(text.split("\n")))
    last = next((line for line in lines if line.strip(",;\t ")), "")
    return ";" if ";" in last else "\t" if re.search(r"[^,\s] *\t\s*[^,\s]", last) else ","


def inert(cell: str) -> str:
    """Return a user's text as a cell that stays text."""
    return f"'{cell}" if cell.startswith(_ACTIVE) else cell


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    """Return a table, with a quote before each cell that a spreadsheet would execute."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()
