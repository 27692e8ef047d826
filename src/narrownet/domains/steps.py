"""Reads the steps of a proof from a kernel's log (steps.h)."""

import ctypes
from ctypes import c_bool, c_int64, c_void_p

import numpy as np

from narrownet.model.proof import Record
from narrownet.model.steps import TYPES, written_steps


class Log(ctypes.Structure):
    """As in steps.h. The kernel owns the arrays."""

    _fields_ = (
        ("arrays", c_void_p * 3),
        ("mark", c_int64 * 3),
        ("room", c_int64 * 3),
        ("on", c_bool),
        ("out_of_memory", c_bool),
    )

    def records(self) -> tuple[Record, ...]:
        """Return what the log holds."""
        if self.out_of_memory:
            raise MemoryError
        if not self.mark[0]:
            return ()
        arrays = (
            np.frombuffer(ctypes.string_at(address, count * int(kind[1])), kind)
            for address, count, kind in zip(self.arrays, self.mark, TYPES, strict=True)
        )
        return tuple(written_steps(*arrays))
