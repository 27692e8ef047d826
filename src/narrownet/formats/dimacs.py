"""DIMACS CNF files."""

import os
import re

from narrownet.formats.files import PathLike, kind, read_text, reading
from narrownet.model.errors import InputError, quoted, warn

MAX_FORMULA_BYTES = 4 * 2**20
MAX_VARIABLES = 1_000_000

_HEADER = re.compile(r"p\s+cnf\s+([0-9]{1,18})\s+([0-9]{1,18})", re.IGNORECASE)
_LITERAL = re.compile(r"[+-]?[0-9]{1,18}")


def is_dimacs(path: PathLike) -> bool:
    """Whether a file is a formula, by its ending or by a header near its start."""
    if kind(path) in (".cnf", ".dimacs"):
        return True
    if not os.path.isfile(path):
        return False
    with reading(path) as stream:
        return re.search(rb"(?im)^p[ \t]+cnf[ \t]+[0-9]", stream.read(2**16)) is not None


def read_dimacs(path: PathLike) -> tuple[list[list[int]], int]:
    """Return the clauses and the number of variables. A line `%` ends the formula, as in SATLIB."""
    file = os.fspath(path)
    clauses: list[list[int]] = [[]]
    declared: tuple[int, int] | None = None
    for number, line in enumerate(read_text(path, MAX_FORMULA_BYTES).split("\n"), 1):
        line, place = line.strip(), f"{file}:{number}"
        if line.startswith("%"):
            break
        if not line or line[0] in "cC":
            continue
        if declared is None:
            if not (header := _HEADER.fullmatch(line)):
                raise InputError(
                    f"{quoted(line)} is no header; write p cnf VARIABLES CLAUSES", place
                )
            declared = int(header[1]), int(header[2])
            if declared[0] > MAX_VARIABLES:
                raise InputError(f"over the limit of {MAX_VARIABLES:,} variables", place)
            continue
        for word in line.split():
            if word in ("c", "C"):
                break
            if not _LITERAL.fullmatch(word):
                raise InputError(f"{quoted(word)} is no literal; write whole numbers", place)
            if abs(literal := int(word)) > declared[0]:
                cause = f"variable {abs(literal)} is above the header's {declared[0]}; correct one"
                raise InputError(cause, place)
            if literal:
                clauses[-1].append(literal)
            else:
                clauses.append([])
    if declared is None:
        raise InputError("there is no header; start with p cnf VARIABLES CLAUSES", file)
    unfinished = bool(clauses[-1])
    if not unfinished:
        clauses.pop()
    if len(clauses) != declared[1]:
        counts = f"the header announces {declared[1]} clauses, but there are {len(clauses)}"
        # A cut file, or a stray 0 taken for an empty clause, would change the verdict.
        if len(clauses) < declared[1] or not all(clauses):
            raise InputError(f"{counts}; correct the header, or the 0 that ends each clause", file)
        warn(f"{file}: {counts}; all are used")
    if unfinished:
        warn(f"{file}: the last clause lacks its 0; check that the file was not cut short")
    return clauses, declared[0]
