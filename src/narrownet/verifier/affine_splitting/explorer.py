"""The compiled search over affine forms (kernels.c), as a domain for input splitting."""

import ctypes
import math
from ctypes import c_double, c_int64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.program import Program
from narrownet.domains.affine.reach import images
from narrownet.domains.floats import Array, float_box
from narrownet.domains.steps import Log
from narrownet.model.problem import Case, Problem
from narrownet.model.query import stated_box
from narrownet.model.steps import Kind, start_rows, written_steps
from narrownet.native import library
from narrownet.native.layout import address, fields
from narrownet.verifier.input_splitting.domain import OpenBox, Orders, Progress, Status, Steps

_FRAMES = 64
# Small, so that the checker's forms are all but the same as the search's. A deep network also
# magnifies what is allowed for rounding.
_PROOF_MARGIN, _PROOF_SPARE = 2.0**-28, 2
_FORWARD = tuple(written_steps([Kind.FORWARD]))
# In vector operations: a unit of quota, and a descent's cost for each weight and each value.
_UNIT, _DESCENT_PER_WEIGHT, _DESCENT_PER_VALUE = 1e6, 50, 1000
_FRAME = np.dtype([("path", "i8"), ("margin", "f8"), ("floor", "f8"), ("cleared", "i8")])


class _Call(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "conditions whole stop frames sides best"),
        *fields(c_double, "quota demand"),
        *fields(c_int64, "ties seed depth exact status height boxes undefined"),
        *fields(c_double, "work margin"),
    )


@cache
def _kernels() -> ctypes.CDLL:
    code = library(Path(__file__).with_name("kernels.c"))
    code.create.argtypes, code.create.restype = (c_void_p, c_int64), c_void_p
    code.destroy.argtypes = (c_void_p,)
    code.explore.argtypes = code.descend.argtypes = (c_void_p, c_void_p)
    code.log_of.argtypes, code.log_of.restype = (c_void_p,), ctypes.POINTER(Log)
    return code


class AffineExplorer:
    """One thread's work on a case whose starts lie in a stated box."""

    def __init__(self, program: Program, case: Case, stop: Array) -> None:
        self._program, graph = program, program.graph
        self._exact = all(activation.piecewise_linear for activation in graph.activations)
        self._conditions = Conditions(case.targets, start_rows(case.init))
        self._whole = float_box(stated_box(case.init, graph.inputs) or ())
        self._frames, self._sides = np.empty(_FRAMES, _FRAME), np.empty((_FRAMES, graph.inputs, 2))
        self._best, self._stop = np.empty(graph.inputs), stop
        arrays = self._whole, stop, self._frames, self._sides, self._best
        self._addresses = self._conditions.address, *map(address, arrays)
        cost = _DESCENT_PER_WEIGHT * program.products + _DESCENT_PER_VALUE * graph.size
        self.descent_work = cost / _UNIT

    def explore(self, box: OpenBox, orders: Orders) -> Progress:
        """Bound and split a box."""
        limits = orders.quota * _UNIT, orders.demand, orders.ties, orders.seed, len(box.path)
        call = _Call(*self._addresses, *limits, self._exact)
        self._frames[0], self._sides[0] = (1, box.margin, box.floor, box.wait), box.sides
        with self._program.memory(_kernels()) as memory:
            _kernels().explore(memory, ctypes.byref(call))
            records = _kernels().log_of(memory).contents.records()
        frames = zip(self._sides, self._frames[: call.height].tolist(), strict=False)
        left = [OpenBox(s.copy(), box.path + bin(path)[3:], *rest) for s, (path, *rest) in frames]
        reason = self._program.undefined(call.undefined) if call.undefined >= 0 else ""
        best, work, status = self._best.copy(), call.work / _UNIT, Status(call.status)
        return Progress(status, left, best, call.margin, call.boxes, work, reason, records)

    def descend(self, point: Array, sides: Array, seed: int) -> tuple[Array, float]:
        """Return a point of a box and its margin, as low as gradient descent from `point` finds."""
        call = _Call(*self._addresses, seed=seed, margin=math.inf)
        self._sides[0], self._best[:] = sides, point
        with self._program.memory(_kernels()) as memory:
            _kernels().descend(memory, ctypes.byref(call))
        return self._best.copy(), call.margin


class AffineDomain:
    """Affine forms and back-substitution, for one step of a network with no disturbances."""

    _margin = 0.0

    def __init__(self, problem: Problem) -> None:
        self._program = Program(problem.graph, self._margin, _PROOF_SPARE)

    def explorer(self, case: Case, stop: Array) -> AffineExplorer:
        """Return an explorer of a case."""
        return AffineExplorer(self._program, case, stop)

    def enclose(self, boxes: Array, stop: Array, steps: Steps | None = None) -> list[Array]:
        """Bound the states at steps 0 and 1, for each box."""
        if steps is not None:
            steps += [_FORWARD] * len(boxes)
        return [boxes, images(self._program, boxes, stop)]


class ProvingDomain(AffineDomain):
    """The same, with explorers that write the steps of a proof."""

    _margin = _PROOF_MARGIN
