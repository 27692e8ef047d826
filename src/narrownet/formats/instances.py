"""VNN-COMP's list of instances, and the table of results that `batch` writes."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from narrownet.formats.csv_table import csv_text, read_rows
from narrownet.formats.files import PathLike, write_file
from narrownet.model.errors import InputError, quoted
from narrownet.model.verdict import Status

HEADER = ["onnx", "vnnlib", "verdict", "seconds"]


@dataclass(frozen=True)
class Listed:
    """A row of the list, whose files are relative to `folder`. `fault` says what is wrong in it."""

    folder: Path
    place: str
    onnx: str
    vnnlib: str
    timeout: float | None = None
    fault: str = ""

    @property
    def files(self) -> tuple[Path, Path]:
        """Where the network and the query are. A list saved on Windows may use backslashes."""
        network, query = (name.replace("\\", "/") for name in (self.onnx, self.vnnlib))
        return self.folder / network, self.folder / query


@dataclass(frozen=True)
class Answered:
    """A row of the results. `verdict` is `error` for a bad row, and `reason` then says why."""

    onnx: str
    vnnlib: str
    verdict: str
    seconds: float
    reason: str = ""


def read_instances(path: PathLike) -> list[Listed]:
    """Return the rows `onnx,vnnlib[,seconds]`, bad ones included. A header is skipped."""
    folder = Path(path).parent
    rows = [
        _listed(folder, place, cells)
        for place, cells in read_rows(path)
        if cells[0].lower() not in ("onnx", "network", "model")
    ]
    if not any(row.vnnlib for row in rows):
        raise InputError("no row reads onnx,vnnlib,seconds; add one", os.fspath(path))
    return rows


def _listed(folder: Path, place: str, cells: list[str]) -> Listed:
    onnx, vnnlib, limit, *rest = (*cells, "", "")
    try:
        seconds = float(limit) if limit else None
    except ValueError:
        seconds = math.nan
    if not onnx or not vnnlib or any(rest) or "\0" in onnx + vnnlib:
        return Listed(folder, place, onnx, vnnlib, fault="write the row as onnx,vnnlib,seconds")
    if seconds is not None and not seconds >= 0:
        return Listed(folder, place, onnx, vnnlib, fault=f"{quoted(limit)} is not a time limit")
    return Listed(folder, place, onnx, vnnlib, seconds)


def read_results(path: PathLike) -> list[Answered]:
    """Return the rows that hold an answer. Those with an error, or cut short, do not."""
    rows = read_rows(path)
    place, header = next(rows, ("", HEADER))
    if [name.lower() for name in header] != HEADER:
        cause = f"a table from `batch` starts with {','.join(HEADER)}; remove this or name another"
        raise InputError(cause, place)
    answers = []
    for _, cells in rows:
        try:
            onnx, vnnlib, verdict, seconds = (cell.removeprefix("'") for cell in cells)
            if verdict.lower() in get_args(Status) and math.isfinite(float(seconds)):
                answers.append(Answered(onnx, vnnlib, verdict.lower(), float(seconds)))
        except ValueError:
            continue
    return answers


def write_results(path: PathLike, answers: Iterable[Answered]) -> None:
    """Write the whole table, atomically."""
    rows = [[row.onnx, row.vnnlib, row.verdict, f"{row.seconds:.6f}"] for row in answers]
    write_file(path, csv_text([HEADER, *rows]))
