"""Which answers of an earlier `batch` still stand: those whose files have the same contents."""

import functools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from narrownet.formats.files import digest, read_bytes, write_file
from narrownet.formats.instances import Listed
from narrownet.formats.results import Answered, read_results
from narrownet.model.errors import InputError, warn

# A row that timed out is tried again if it then had less than this share of its present limit.
_FAIR_SHARE = 0.75


def relative(row: Listed, digests: Mapping[Path, str]) -> dict[str, str]:
    """Return digests by name from the list's folder, which may then be moved as a whole."""
    return {_name(row, path): value for path, value in digests.items()}


def _name(row: Listed, path: Path) -> str:
    folder = row.folder.resolve() if path.is_absolute() else row.folder
    inside = (path.relative_to(f) for f in (row.folder, folder) if path.is_relative_to(f))
    return next(inside, path).as_posix()


def resumed(rows: Sequence[Listed], output: Path) -> tuple[dict[int, Answered], list[Answered]]:
    """Return the earlier answers that still stand, by row, and those to rows no longer listed."""
    if not os.path.exists(output):
        return {}, []
    stored = read_results(output)
    if any(a.digests is None for a in stored) and not output.parent.samefile(rows[0].folder):
        # Nothing says which folder's files the names meant.
        copy = output.with_name(f"old-{output.name}")
        write_file(copy, read_bytes(output))
        warn(f"{output} has no digests and is not beside its list; it is kept as {copy}, unused")
        stored = [answer for answer in stored if answer.digests is not None]
    earlier: defaultdict[tuple[str, str], list[Answered]] = defaultdict(list)
    for answer in stored:
        earlier[answer.onnx, answer.vnnlib].append(answer)
    written, present, answers = output.stat().st_mtime_ns, functools.cache(_present), {}
    for i, row in enumerate(rows):
        if not row.fault and (found := earlier[row.onnx, row.vnnlib]):
            answer = found.pop(0)
            if answer.digests is None:
                answer = replace(answer, digests=_untouched(row, written, present))
            limit = math.inf if row.timeout is None else row.timeout
            hurried = answer.verdict == "timed-out" and answer.seconds < _FAIR_SHARE * limit
            if not hurried and _same(row, answer.digests or {}, present):
                answers[i] = answer
    # The table is about to get a new date, on which a row without digests must not rest.
    unlisted = (answer for found in earlier.values() for answer in found)
    return answers, [replace(answer, digests=answer.digests or {}) for answer in unlisted]


def _present(path: Path) -> str:
    try:
        return digest(path)
    except (InputError, ValueError):
        return ""


def _files(row: Listed) -> list[Path]:
    return [*(path for _, path in row.networks), row.subject]


def _same(row: Listed, digests: Mapping[str, str], present: Callable[[Path], str]) -> bool:
    covered = all(_name(row, path) in digests for path in _files(row))
    return covered and all(present(row.folder / name) == digests[name] for name in digests)


def _untouched(row: Listed, written: int, present: Callable[[Path], str]) -> dict[str, str]:
    """Return digests for an answer that has none, if its files were last touched before it."""
    if not all(map(present, _files(row))):
        return {}
    # Moving an older file into place keeps its time of modification, but not that of change.
    times = (max(stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(os.stat, _files(row)))
    return relative(row, {p: present(p) for p in _files(row)}) if max(times) <= written else {}
