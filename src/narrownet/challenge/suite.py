"""A benchmark folder with known answers: `expected.csv`, and `instances.csv` if it has one."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from narrownet.formats.csv_table import read_table
from narrownet.formats.files import PathLike
from narrownet.formats.instances import read_instances
from narrownet.model.errors import InputError, quoted, warn

Answer: TypeAlias = Literal["sat", "unsat"]

TRACKS = ("float32", "real")
DEFAULT_SECONDS = 60.0

_ANSWERS: dict[str, Answer] = {"sat": "sat", "violated": "sat", "unsat": "unsat", "holds": "unsat"}
_QUERY_COLUMNS = {"1": "vnnlib", "2": "vnnlib2"}
_NO_ANSWER = ("", "unknown", "timeout", "timed-out")


@dataclass(frozen=True)
class Instance:
    """A network and a query, named relative to `folder`, and the true answer.

    `size` is the one thing that varies within the `family`. `evidence` names the witness or the
    proof, if there is one.
    """

    folder: Path
    onnx: str
    vnnlib: str
    verdict: Answer
    timeout: float = DEFAULT_SECONDS
    track: str = "float32"
    family: str = ""
    size: str = ""
    evidence: str = ""

    @property
    def network_file(self) -> Path:
        """Where the network is."""
        return self.folder / self.onnx

    @property
    def query_file(self) -> Path:
        """Where the query is."""
        return self.folder / self.vnnlib


@dataclass(frozen=True)
class Suite:
    """A folder that `make_challenge` wrote. After a stop it has no instances."""

    folder: Path
    seed: int
    instances: tuple[Instance, ...]


def read_suite(folder: PathLike, vnnlib_version: str = "1.0") -> tuple[Instance, ...]:
    """Return the instances that have an answer, in the order of `instances.csv`."""
    root = Path(folder).absolute()
    if not (root / "expected.csv").is_file():
        remedy = "name a folder with one, such as `challenge make` writes"
        raise InputError(f"there is no expected.csv here; {remedy}", os.fspath(folder))
    answers = _expected(Path(folder, "expected.csv"))
    listing = Path(folder, "instances.csv")
    listed = list(_listed(listing)) if listing.exists() else [(k, DEFAULT_SECONDS) for k in answers]
    column = _QUERY_COLUMNS.get(str(vnnlib_version).removesuffix(".0"))
    if column is None:
        raise InputError(f"{quoted(vnnlib_version)} is neither 1.0 nor 2.0", "VNN-LIB version")
    instances = []
    for key, timeout in listed:
        place, row = answers.get(key, ("", {"verdict": ""}))
        if row["verdict"].lower() in _NO_ANSWER:
            continue
        if not row.get(column):
            raise InputError(f"there is no {column} column; audit the queries as listed", place)
        instance = Instance(
            root,
            _portable(row["onnx"]),
            _portable(row[column]),
            _ANSWERS[row["verdict"].lower()],
            timeout,
            row.get("track", "").lower() or "float32",
            row.get("family", "").lower(),
            row.get("size", ""),
            row.get("evidence", ""),
        )
        if instance.track not in TRACKS:
            raise InputError(f"{quoted(instance.track)} is no track; use float32 or real", place)
        for name in (instance.onnx, instance.vnnlib):
            if not os.path.isfile(root / name):
                raise InputError(f"{quoted(name, 200)} is not a file; correct the row", place)
        instances.append(instance)
    if not instances:
        raise InputError("no listed instance has an answer in expected.csv", os.fspath(folder))
    if len(instances) < len(listed):
        warn(f"{len(listed) - len(instances)} instances have no expected answer and are left out")
    return tuple(instances)


def _expected(path: Path) -> dict[tuple[str, str], tuple[str, dict[str, str]]]:
    """Return the place and the named cells of each row, by its two files."""
    _, rows = read_table(path)
    place, header = next(rows, (str(path), []))
    header = [name.lower() for name in header]
    if not {"onnx", "vnnlib", "verdict"} <= set(header):
        raise InputError("the first line must name the columns onnx,vnnlib,verdict", place)
    answers: dict[tuple[str, str], tuple[str, dict[str, str]]] = {}
    for place, cells in rows:
        row = dict(zip(header, cells + [""] * len(header), strict=False))
        verdict = row["verdict"].lower()
        if verdict not in (*_ANSWERS, *_NO_ANSWER):
            raise InputError(f"{quoted(row['verdict'])} is no verdict; use sat or unsat", place)
        first, before = answers.setdefault(_key(row["onnx"], row["vnnlib"]), (place, row))
        if _ANSWERS.get(before["verdict"].lower()) != _ANSWERS.get(verdict):
            raise InputError(f"{first} gives these files another verdict; keep one row", place)
    return answers


def _listed(path: Path) -> Iterator[tuple[tuple[str, str], float]]:
    for row in read_instances(path):
        seconds = DEFAULT_SECONDS if row.timeout is None else row.timeout
        if row.fault or not 0 < seconds < math.inf:
            raise InputError(row.fault or "give a positive number of seconds", row.place)
        yield _key(row.onnx, row.vnnlib), seconds


def _key(onnx: str, vnnlib: str) -> tuple[str, str]:
    return os.path.normpath(_portable(onnx)), os.path.normpath(_portable(vnnlib))


def _portable(name: str) -> str:
    """A table saved on Windows may use backslashes."""
    return name.replace("\\", "/")
