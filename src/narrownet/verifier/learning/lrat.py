"""Turns CaDiCaL's trace into the LRAT records of a proof. lrat.c does the work."""

import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from narrownet.model.errors import SoundnessError
from narrownet.model.proof import Record, packed
from narrownet.native import library

_WORDS_PER_RECORD = 2**18
_LEAST_CLAUSE_BYTES = 4


class _Trace(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("bytes", "clauses")),
        *((name, ctypes.c_int64) for name in ("size", "room", "given")),
        *((name, ctypes.c_int64) for name in ("empty", "written", "longest")),
    )


def at_once(empty: int) -> Record:
    """Return the refutation of clauses among which the one with this number is empty."""
    return ["lrat", packed([0, empty, 0, 0], "i4")]


def records(file: IO[bytes], given: int) -> Iterator[Record]:
    """Yield the refutation of so many given clauses, from a file in binary LRAT."""
    import numpy as np

    # Whatever was written, reading it stops at these zeros.
    size = file.seek(0, os.SEEK_END)
    file.write(bytes(_LEAST_CLAUSE_BYTES))
    kernel, content = library(Path(__file__).with_suffix(".c")), np.memmap(file, mode="r")
    kernel.write_clauses.restype = ctypes.c_int64
    clauses = np.zeros((given + len(content) // _LEAST_CLAUSE_BYTES + 1, 2), np.int64)
    trace = _Trace(content.ctypes.data, clauses.ctypes.data, size, len(clauses), given)
    if not kernel.trim(ctypes.byref(trace)):
        raise SoundnessError("the solver's trace is no refutation")
    words = np.empty(_WORDS_PER_RECORD + 2 * trace.longest, np.int32)
    arguments = ctypes.byref(trace), words.ctypes, ctypes.c_int64(_WORDS_PER_RECORD)
    while count := kernel.write_clauses(*arguments):
        yield ["lrat", packed(words[:count], "i4")]
