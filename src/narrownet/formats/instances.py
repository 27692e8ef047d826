"""VNN-COMP's list of instances, as the competition and as spreadsheets write it."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

from narrownet.formats.csv_table import POINT_BEFORE_THREE, read_table
from narrownet.formats.files import PathLike
from narrownet.model.errors import InputError, quoted

_PAIR = r"""[(\[]\s*+['"]([^'"]++)['"]\s*+,\s*+['"]([^'"]++)['"]\s*+[)\]]"""
_LIST = re.compile(rf"\[(?:\s*+{_PAIR}\s*+,?)++\s*+\]")
_LIMIT_HEADING = re.compile(r"time.?out|limit")
# Before three digits, a comma may as well group thousands.
_DECIMAL_COMMA = re.compile(r"(?<=[0-9]),(?![0-9]{3}$)")
_ROLES = dict.fromkeys(("onnx", "nnet", "json"), "network") | {"vnnlib": "query", "toml": "system"}
_SHAPE = "write the row as onnx,vnnlib,seconds"


def network_list(text: str) -> list[tuple[str, str]]:
    """Return the names and files in `[('f', 'a.onnx'), ('g', 'b.onnx')]`; none for other text."""
    return re.findall(_PAIR, text) if _LIST.fullmatch(text.strip()) else []


@dataclass(frozen=True)
class Listed:
    """A row of the list, whose files are relative to `folder`. `fault` says what is wrong in it.

    A system stands as `vnnlib`, with no `onnx`.
    """

    folder: Path
    place: str
    onnx: str
    vnnlib: str
    timeout: float | None = None
    fault: str = ""

    @property
    def networks(self) -> list[tuple[str | None, Path]]:
        """Each network's name, if it has one, and where it is."""
        if listed := network_list(self.onnx):
            return [(name, self._path(file)) for name, file in listed]
        return [(None, self._path(self.onnx))] if self.onnx else []

    @property
    def subject(self) -> Path:
        """Where the query or the system is."""
        return self._path(self.vnnlib)

    def _path(self, name: str) -> Path:
        """A list saved on Windows may use backslashes."""
        return self.folder / name.replace("\\", "/")


def read_instances(path: PathLike) -> list[Listed]:
    """Return the rows `onnx,vnnlib[,seconds]` and `system.toml[,seconds]`, bad ones included.

    Files are known by their endings, so titles, a header and further columns do no harm.
    """
    rows: list[Listed] = []
    (mark, lines), folder = read_table(path), Path(path).parent
    table = [(place, cells, list(map(_role, cells))) for place, cells in lines]
    first = next((i for i, (_, _, roles) in enumerate(table) if any(roles)), 0)
    limit_column = None
    for i, (place, cells, roles) in enumerate(table):
        if i >= first and cells[0].lower() not in ("onnx", "network", "model"):
            rows.append(_listed(folder, place, cells, roles, limit_column, mark))
        elif len(cells) > 2:
            headed = (i for i, cell in enumerate(cells) if _LIMIT_HEADING.search(cell.lower()))
            limit_column = next(headed, None)
    if not any(row.vnnlib for row in rows):
        raise InputError("no row reads onnx,vnnlib,seconds; add one", os.fspath(path))
    return rows


def _role(cell: str) -> str:
    stem, _, ending = cell.lower().removesuffix(".gz").rpartition(".")
    return "network" if network_list(cell) else _ROLES.get(ending, "") if stem else ""


def _listed(
    folder: Path,
    place: str,
    cells: list[str],
    roles: list[str],
    limit_column: int | None,
    mark: str,
) -> Listed:
    def cell(column: int) -> str:
        return cells[column] if 0 <= column < len(cells) else ""

    # A file with another ending is known by its place beside its partner.
    first = next((i for i, role in enumerate(roles) if role), 0)
    if roles[first] == "system":
        network, query = -1, first
        last = first + (not cell(first + 1))
    elif roles[first] == "query":
        network, query = (
            first + 1 if "network" in roles[first + 1 : first + 2] else first - 1,
            first,
        )
        last = max(network, query)
    else:
        network = first
        query = last = roles.index("query") if "query" in roles else first + 1
    onnx, vnnlib = cell(network), cell(query)
    limit = cell(last + 1 if limit_column in (None, network, query) else limit_column or 0)
    named = vnnlib and (onnx or roles[first] == "system")
    if not named or "\0" in onnx + vnnlib or roles[:query].count("network") > 1:
        return Listed(folder, place, onnx, vnnlib, fault=_SHAPE)
    if mark == ";" and POINT_BEFORE_THREE.fullmatch(limit):
        fault = f"the point in {quoted(limit)} may mark thousands or decimals; write whole seconds"
        return Listed(folder, place, onnx, vnnlib, fault=fault)
    try:
        seconds = float(_DECIMAL_COMMA.sub(".", limit)) if limit else None
    except ValueError:
        seconds = math.nan
    if seconds is not None and not seconds >= 0:
        return Listed(folder, place, onnx, vnnlib, fault=f"{quoted(limit)} is not a time limit")
    return Listed(folder, place, onnx, vnnlib, seconds)
