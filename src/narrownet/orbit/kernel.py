"""Calls the compiled loop of `shifts`. kernel.c describes the arrays."""

import ctypes
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from narrownet.native import library

# Columns of a row's links.
STEPS, CHILD, SIBLING = range(3)
LINKS = 12
MAX_SHIFT = 62

_advance = library(Path(__file__).with_suffix(".c")).advance
_advance.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_advance.restype = ctypes.c_int64


class _State(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("moves", "links", "heads", "depths", "stacks")),
        *((name, ctypes.c_int64) for name in ("lanes", "limbs")),
    )


def advance(
    arrays: tuple[NDArray[Any], ...], last: int, limit: int, moves: int
) -> tuple[int, int, int]:
    """Take at most `limit` steps in `moves` moves, for which the stacks must have room.

    `arrays` are the rows, links, heads, depths and stacks. Return the steps taken, the last row
    applied, and the row that is next; 0 if none fits.
    """
    state = _State(*(array.ctypes.data for array in arrays), *arrays[-1].shape)
    rows = (ctypes.c_int64 * 2)(last)
    return _advance(ctypes.byref(state), rows, limit, moves), rows[0], rows[1]
