"""Lays structures and arrays out for the kernels, as ctypes hands them over."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    """Return fields of one type for a ctypes structure."""
    return [(name, kind) for name in names.split()]


def address(array: NDArray[Any] | None) -> int | None:
    """Return where an array starts. The caller must keep it alive."""
    return None if array is None else int(array.ctypes.data)


class Arrays:
    """Keeps arrays alive for as long as compiled code may read them."""

    def __init__(self) -> None:
        self._kept: list[NDArray[Any]] = []

    def __call__(self, values: Any, dtype: type = np.float64) -> int:
        """Return the address of the values, as a contiguous array of that type."""
        self._kept.append(np.ascontiguousarray(values, dtype))
        return int(self._kept[-1].ctypes.data)
