"""Runs a graph on many points in floats, once or as a loop, with gradients. It proves nothing.

A *point* is a row with a start of `size` coordinates, and then the disturbances of each step.
"""

import ctypes
from ctypes import c_int64, c_void_p

import numpy as np

from narrownet.domains.affine.program import BLOCK, Program, kernels, stop_address
from narrownet.domains.floats import Array
from narrownet.native.layout import address, fields


class _Orbits(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "count size steps"),
        *fields(c_void_p, "points states ends directions gradients stop"),
    )


class Simulation:
    """`states` (point, step − 1, coordinate) of some orbits: NaN once undefined, or stopped."""

    def __init__(
        self, program: Program, points: Array, size: int, steps: int = 1, stop: Array | None = None
    ) -> None:
        self._program, self._size, self._stop = program, size, stop
        self._points = np.ascontiguousarray(points, float)
        outputs, fresh = len(program.graph.outputs), program.graph.inputs - size
        if points.shape[1] != size + steps * fresh or (steps > 1 and outputs != size):
            raise ValueError("the points and the graph do not fit together")
        self.states = np.full((len(points), steps, outputs), np.nan)
        self._run()

    def gradients(self, steps: Array | int, directions: Array) -> Array:
        """Return the gradient, over each point, of its direction · its state at its step."""
        count, last, outputs = self.states.shape
        ends = np.clip(np.broadcast_to(steps, count), 0, last).astype(np.int64)
        along = np.ascontiguousarray(np.broadcast_to(directions, (count, outputs)), float)
        gradients = np.zeros_like(self._points)
        self._run(ends, along, gradients)
        if not ends.all():
            gradients[ends == 0, : self._size] = along[ends == 0]
        return gradients

    def _run(self, *backward: Array) -> None:
        arrays = map(address, (self._points, self.states, *backward))
        orbits = _Orbits(len(self._points), self._size, self.states.shape[1], *arrays)
        orbits.stop = stop_address(self._stop)
        with self._program.memory(kernels(), BLOCK) as memory:
            kernels().simulate(memory, ctypes.byref(orbits))
