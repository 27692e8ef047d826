"""The compiled search of a ReLU circuit (kernels.c), as a domain for input splitting."""

import ctypes
import sys
import weakref
from ctypes import c_bool, c_double, c_int, c_int64, c_void_p
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from narrownet.domains.floats import Array
from narrownet.domains.linear.circuit import Neurons, targets, unrolled
from narrownet.domains.steps import Log
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import Record
from narrownet.model.steps import KINDS, Kind, written_steps
from narrownet.native import library
from narrownet.native.layout import fields
from narrownet.verifier.input_splitting.domain import OpenBox, Orders, Progress, Status, Steps

LANES = 16
_MAX_FRAMES = 64
# In vector multiply-adds: the least unit of quota, and a descent's cost for each term.
_LEAST_UNIT, _DESCENT_SWEEPS = 50_000, 75
# A box with this many unstable neurons suits exact enumeration; after many ties, with more.
_FEW_UNSTABLE = 8

_OPEN = np.dtype([("path", "i8"), ("margin", "f8"), ("floor", "f8"), ("wait", "i8")])


class _Part(ctypes.Structure):
    _fields_ = (*((name, c_void_p) for name in Neurons._fields), ("size", c_int))


class _Call(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "quota few seed"),
        ("demand", c_double),
        ("shallow", c_int64),
        ("known", ctypes.c_char_p),
        *fields(c_int64, "status height boxes work products"),
        *fields(c_int64, "part_count part_size"),
        ("parts", c_void_p),
        ("margin", c_double),
    )


@cache
def _kernels() -> ctypes.CDLL:
    code = library(Path(__file__).with_name("kernels.c"))
    code.create.argtypes, code.create.restype = (c_void_p, c_int, c_void_p, c_bool), c_void_p
    code.destroy.argtypes = (c_void_p,)
    code.explore.argtypes = (c_void_p,) * 5
    code.descend.argtypes = (c_void_p,) * 4
    code.enclose.argtypes = (c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p)
    code.log_of.argtypes, code.log_of.restype = (c_void_p,), ctypes.POINTER(Log)
    return code


class ReluExplorer:
    """The kernels with memory for one circuit. `products` counts their vector multiply-adds."""

    def __init__(self, parts: list[Neurons], inputs: int, stop: Array, logging: bool) -> None:
        listed = [_Part(*(a.ctypes.data for a in part), len(part.neurons)) for part in parts]
        given = (_Part * len(parts))(*listed)
        self._handle = _kernels().create(given, len(parts), stop.ctypes.data, logging)
        if not self._handle:
            raise MemoryError
        weakref.finalize(self, _kernels().destroy, self._handle).atexit = False
        # The kernels keep its address.
        self._stop = stop
        neurons, terms = (sum(len(part[i]) for part in parts) for i in (0, 1))
        self._unit = max(terms * neurons // (2 * LANES), _LEAST_UNIT)
        self.descent_work, self.products = _DESCENT_SWEEPS * terms / self._unit, 0
        self._open, self._sides = np.empty(_MAX_FRAMES, _OPEN), np.empty((_MAX_FRAMES, inputs, 2))
        self._best = np.empty(inputs)
        self._addresses = [array.ctypes.data for array in (self._open, self._sides, self._best)]

    def explore(self, box: OpenBox, orders: Orders) -> Progress:
        """Bound and split a box."""
        few = _FEW_UNSTABLE + orders.ties // 2
        quota = int(orders.quota * self._unit)
        call = _Call(quota, few, orders.seed, orders.demand, orders.shallow, box.known or None)
        self._open[0], self._sides[0] = (1, box.margin, box.floor, box.wait), box.sides
        _kernels().explore(self._handle, ctypes.byref(call), *self._addresses)
        self.products += call.products
        frames = zip(self._sides, self._open[: call.height].tolist(), strict=False)
        left = [
            OpenBox(sides.copy(), box.path + bin(path)[3:], margin, floor, wait, box.known)
            for sides, (path, margin, floor, wait) in frames
        ]
        records: list[Record | None] = [*self.records()]
        if call.part_count:
            whole, size = left.pop(), call.part_size
            parts = [ctypes.string_at(call.parts + i * size, size) for i in range(call.part_count)]
            # The open nodes of a tree come first in a proof, the deepest first; then other targets.
            names = [int.from_bytes(known[:4], sys.byteorder) for known in parts]
            nodes = names.count(names[0])
            for i, known in enumerate(parts[nodes:] + parts[:nodes]):
                left.append(replace(whole, path=whole.path + "0" * i + "1", wait=0, known=known))
            records += [None] * nodes
            for name in reversed(names[nodes:]):
                records += [*written_steps([name * KINDS + Kind.FOCUS]), None]
            records += written_steps([Kind.CLOSE])
        best, work = self._best.copy(), call.work / self._unit
        return Progress(Status(call.status), left, best, call.margin, call.boxes, work, "", records)

    def records(self) -> tuple[Record, ...]:
        """Return the steps that the last call took, if a proof is wanted."""
        log: Log = _kernels().log_of(self._handle).contents
        return log.records()

    def descend(self, point: Array, sides: Array, seed: int) -> tuple[Array, float]:
        """Return a point of a box and its margin, as low as gradient descent from `point` finds."""
        call, self._sides[0], self._best[:] = _Call(seed=seed), sides, point
        _kernels().descend(self._handle, ctypes.byref(call), *self._addresses[1:])
        self.products += call.products
        return self._best.copy(), call.margin

    def enclose(self, boxes: Array, neurons: Array) -> Array:
        """Return (low, high) for each box and the output of each of some neurons."""
        boxes, neurons = np.ascontiguousarray(boxes, float), np.ascontiguousarray(neurons, np.int32)
        found = np.empty((len(boxes), len(neurons), 2))
        sides, wanted = (len(boxes), boxes.ctypes.data), (len(neurons), neurons.ctypes.data)
        _kernels().enclose(self._handle, *sides, *wanted, found.ctypes.data)
        return found


class ReluDomain:
    """Linear bounds on a network of affine maps and ReLUs, leaky or not, over a bounded horizon."""

    _logs = False

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._circuit = unrolled(problem.graph, problem.horizon.last or 0)

    def explorer(self, case: Case, stop: Array) -> ReluExplorer:
        """Return memory in which one thread works on a case."""
        parts = [self._circuit.body, targets(self._circuit, case, self._problem.horizon.first)]
        return ReluExplorer(parts, self._problem.states, stop, self._logs)

    def enclose(self, boxes: Array, stop: Array, steps: Steps | None = None) -> list[Array]:
        """Bound the states at each step, for each box."""
        body, states = self._circuit.body, self._circuit.states
        explorer = ReluExplorer([body], self._problem.states, stop, self._logs)
        wanted = np.concatenate(states)
        if steps is None:
            found = explorer.enclose(boxes, wanted)
        else:
            found = np.empty((len(boxes), len(wanted), 2))
            for k in range(len(boxes)):
                found[k] = explorer.enclose(boxes[k : k + 1], wanted)[0]
                steps.append(explorer.records())
        return np.split(found, np.cumsum([len(state) for state in states[:-1]], dtype=int), axis=1)


class ProvingDomain(ReluDomain):
    """The same, with the steps of a proof, and a margin for the checker's rounding."""

    _logs = True
