"""Lays the cuts of an initial set and the targets out for the compiled code (program.h)."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from itertools import accumulate

import numpy as np

from narrownet.domains.floats import outward
from narrownet.model.query import Constraint, Polytope
from narrownet.native.layout import address, fields


class _Conditions(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "rows cuts targets"),
        *fields(c_void_p, "row_starts coordinates weights constants strict target_starts members"),
    )


class Conditions:
    """A union of `targets` over the state reached, and `cuts` that every start is known to meet."""

    def __init__(self, targets: Sequence[Polytope], cuts: Polytope = ()) -> None:
        numbers: dict[Constraint, int] = {}
        members = [numbers.setdefault(c, len(cuts) + len(numbers)) for t in targets for c in t]
        rows = [*cuts, *numbers]
        terms = [term for row in rows for term in row.form.terms]
        self._arrays = (
            np.array([0, *accumulate(len(row.form.terms) for row in rows)], np.int64),
            np.array([index for index, _ in terms], np.int64),
            outward(np.fromiter((weight for _, weight in terms), object)),
            outward(np.fromiter((row.form.constant for row in rows), object)),
            np.array([row.strict for row in rows], bool),
            np.array([0, *accumulate(map(len, targets))], np.int64),
            np.array(members, np.int64),
        )
        self._layout = _Conditions(len(rows), len(cuts), len(targets), *map(address, self._arrays))
        self.address = ctypes.addressof(self._layout)
