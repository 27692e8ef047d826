"""The table of results that `batch` writes, and beside it the digests of the files that it read."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import get_args

from narrownet.formats.csv_table import csv_text, read_table
from narrownet.formats.files import PathLike, write_file
from narrownet.formats.json_file import read_json, require_format
from narrownet.model.errors import InputError
from narrownet.model.verdict import Status

HEADER = ["onnx", "vnnlib", "verdict", "seconds"]
FORMAT, VERSION = "narrownet-digests", 1


@dataclass(frozen=True)
class Answered:
    """A row of the results. `verdict` is `error` for a bad row, and `reason` then says why.

    `digests` has the SHA-256 of each file that was read for it, by its name from the list's folder.
    It is None in a table that has no digests beside it.
    """

    onnx: str
    vnnlib: str
    verdict: str
    seconds: float
    reason: str = ""
    digests: Mapping[str, str] | None = field(default=None, repr=False, compare=False)

    @property
    def cells(self) -> list[str]:
        """The row as the table has it."""
        return [self.onnx, self.vnnlib, self.verdict, f"{self.seconds:.6f}"]


def read_results(path: PathLike) -> list[Answered]:
    """Return the rows that hold an answer. Those with an error, or cut short, do not."""
    _, rows = read_table(path)
    place, header = next(rows, ("", HEADER))
    if [name.lower() for name in header] != HEADER:
        cause = f"a table from `batch` starts with {','.join(HEADER)}; remove this or name another"
        raise InputError(cause, place)
    answers = []
    for _, cells in rows:
        try:
            onnx, vnnlib, verdict, text = (cell.removeprefix("'") for cell in cells)
            seconds = float(text.replace(",", "."))
            if verdict.lower() in get_args(Status) and math.isfinite(seconds):
                answers.append(Answered(onnx, vnnlib, verdict.lower(), seconds))
        except ValueError:
            continue
    if not os.path.exists(_digests_path(path)):
        return answers
    stored = _read_digests(_digests_path(path))
    return [replace(row, digests=stored.get(tuple(row.cells), {})) for row in answers]


def _digests_path(table: PathLike) -> str:
    return f"{os.fspath(table)}.digests"


def _read_digests(path: str) -> dict[tuple[str, ...], Mapping[str, str]]:
    document = read_json(path)
    require_format(document, FORMAT, VERSION, path)
    try:
        return {
            tuple(cells): {str(k): str(v) for k, v in files.items()}
            for *cells, files in document["rows"]
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError("this file is damaged; remove it and its table", path) from None


def write_results(path: PathLike, answers: Iterable[Answered]) -> None:
    """Write the whole table, atomically. The digests go first, so that no answer is without."""
    rows = list(answers)
    if os.path.isdir(path):
        raise InputError("this is a folder; name a file", os.fspath(path))
    entries = [[*row.cells, row.digests or {}] for row in rows if row.verdict != "error"]
    document = {"format": FORMAT, "version": VERSION, "rows": entries}
    write_file(_digests_path(path), json.dumps(document) + "\n")
    write_file(path, csv_text([HEADER, *(row.cells for row in rows)]))
