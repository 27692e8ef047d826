"""Calls the compiled integrator. The structures are those of run.h; time counts in periods."""

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import c_bool, c_double, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from narrownet.domains.floats import outward
from narrownet.domains.taylor.tape import Tape, UnsupportedError, inputs_read
from narrownet.model.affine import Affine
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Builder, Graph
from narrownet.model.numbers import ONE, Rational
from narrownet.model.problem import Region
from narrownet.native import library
from narrownet.native.layout import Arrays, fields

Floats: TypeAlias = NDArray[np.float64]
# A period, a comparison in that period's sample, and its outcome: 0 or 1.
Switch: TypeAlias = tuple[int, int, int]

MAX_BYTES = 400_000_000
# Beyond this, a float would not tell periods apart.
MAX_PERIODS = 2**52
_LEAST_STRETCHES, _MOST_STRETCHES = 127, 10_000
_MARGIN = 1 / 32


class Status(IntEnum):
    """How a run stands. From `TOUCHING` on, it has ended without a conclusion."""

    RUNNING = 0
    # The property holds for all of its starts, or none of them counts.
    SAFE, EXCLUDED = 1, 2
    # A single run is in the unsafe set, or has stayed outside the goal.
    MET, MISSED = 3, 4
    # The enclosure overlaps the unsafe set, was never inside the goal, overlaps the edge of a
    # function's domain, or has grown without bound.
    TOUCHING, UNREACHED, OUT_OF_DOMAIN, LOST = 5, 6, 7, 8


class _Region(ctypes.Structure):
    _fields_ = (("tape", c_void_p), ("polytopes", c_int), ("ends", c_void_p), ("sides", c_void_p))


class _System(ctypes.Structure):
    _fields_ = (
        *fields(c_int, "states disturbances held starts origin"),
        ("partial", c_bool),
        *fields(c_void_p, "free flowing varying lows highs widths"),
        *fields(c_void_p, "sample field watched entry"),
        *fields(_Region, "unsafe reach initially"),
    )


class _Exchange(ctypes.Structure):
    _fields_ = (
        *(("first", c_int64), ("last", c_int64), ("cell", c_void_p), ("single", c_bool)),
        *(("chosen", c_void_p), ("choices", c_int64), ("coarseness", c_double)),
        ("margin_to_prove", c_double),
        *(("slices", c_int), ("stride", c_int64)),
        *fields(c_void_p, "instants stretches overall"),
        *(("period", c_int64), ("offset", c_double), ("tape", c_int), ("node", c_int)),
        *(("margin", c_double), ("promising", c_bool)),
        *fields(c_void_p, "direction extremes looseness state"),
        *(("assumed", c_void_p), ("assumptions", c_int64), ("sampled", c_int64)),
        *(("open", c_int64 * 3), ("refuted", c_bool), ("moves", c_void_p), ("moved", c_int64)),
    )


@cache
def _kernel() -> ctypes.CDLL:
    kernel = library(Path(__file__).with_name("integrator.c"))
    kernel.create.argtypes, kernel.create.restype = (c_void_p, c_void_p, c_size_t), c_void_p
    kernel.destroy.argtypes = kernel.kept_symbols.argtypes = kernel.begin.argtypes = (c_void_p,)
    kernel.advance.argtypes = (c_void_p, c_int)
    return kernel


class CompiledFlow:
    """A problem as the kernel reads it; threads may share it. Runs record what `watched` gives.

    `free` lists the coordinates of the start that have more than one value. It is `partial` if some
    function is not defined everywhere. `neurons` numbers the sample's values as a proof does.
    """

    def __init__(self, problem: FlowProblem, watched: Graph | None = None) -> None:
        self.problem, self._arrays = problem, Arrays()
        self.free = problem.free
        self.watched = 0 if watched is None else len(watched.outputs)
        keep, states, count = self._arrays, len(problem.start), len(problem.disturbances)
        flowing, varying = np.zeros(states, bool), np.zeros(count, bool)
        flowing[list(problem.flowing)] = varying[list(problem.varying)] = True
        field = _per_period(problem)
        read = inputs_read(field)[states + 1 :][:count]
        moving = np.concatenate([flowing, [True], varying & read, np.zeros(problem.held, bool)])
        self.tapes: list[Tape | None] = [
            sample := Tape(problem.sample),
            Tape(field, moving, sample.end),
        ]
        self.neurons = sample.neurons
        regions = [*map(self._region, (problem.unsafe, problem.reach, problem.initially))]
        self.tapes.append(Tape(watched) if watched else None)
        self.partial = problem.partial or any(any(tape.undefined) for tape in self.tapes if tape)
        self._entry = Tape(problem.entry) if problem.entry else None
        boxes = np.array([*problem.start, *problem.disturbances], object)
        self.system = _System(
            *(states, count, problem.held, len(self.free), problem.origin, self.partial),
            *(keep(self.free, np.int32), keep(flowing, np.uint8), keep(varying, np.uint8)),
            *(keep(outward(ends)) for ends in (*boxes.T, boxes[:, 1] - boxes[:, 0])),
            *(tape and tape.address for tape in (*self.tapes[:2], self.tapes[-1], self._entry)),
            *regions,
        )

    def _region(self, region: Region | None) -> _Region:
        if region is None:
            self.tapes.append(None)
            return _Region()
        constraints = [constraint for polytope in region.polytopes for constraint in polytope]
        forms = {form: i for i, form in enumerate(dict.fromkeys(c.form for c in constraints))}
        builder, inputs = Builder(region.graph.inputs), np.arange(region.graph.inputs)
        values = np.concatenate([inputs, builder.inline(region.graph, inputs)])
        # A few at a time go row by row, which keeps counters and flags exact.
        rows = list(forms)
        groups = (builder.forms(rows[k : k + 4], values) for k in range(0, len(rows), 4))
        outputs = np.concatenate([np.arange(0), *groups])
        first = max(tape.end for tape in self.tapes if tape)
        self.tapes.append(tape := Tape(builder.whole_graph(outputs), first=first))
        ends = self._arrays(np.cumsum([*map(len, region.polytopes)]), np.int32)
        sides = self._arrays([2 * forms[c.form] + c.strict for c in constraints], np.int32)
        return _Region(tape.address, len(region.polytopes), ends, sides)


def _per_period(problem: FlowProblem) -> Graph:
    """Return the rate per period of every coordinate of the state, and of the time."""
    builder = Builder(problem.field.inputs)
    rates = builder.inline(problem.field, np.arange(builder.inputs))
    forms = [Affine()] * len(problem.start) + [Affine((), ONE)]
    for k, i in enumerate(problem.flowing):
        forms[i] = Affine.variable(k) * problem.period
    outputs = builder.forms(forms, rates)
    return builder.whole_graph(outputs)


@dataclass(frozen=True)
class Grid:
    """The times that are recorded: `slices` stretches per period, or one per `stride` periods.

    `slices` is a power of two. The instants are those at which the stretches begin, and `last`.
    """

    last: int
    slices: int = 1
    stride: int = 1

    @staticmethod
    def over(last: int) -> "Grid":
        """Return a grid that is fine enough to draw, and has every period unless they are many."""
        slices = 1 << (_LEAST_STRETCHES // max(last, 1)).bit_length()
        return Grid(last, slices, max(-(-last // _MOST_STRETCHES), 1))

    @property
    def rows(self) -> int:
        """The number of instants. There is a stretch for each; the last has no length."""
        return -(-self.last // self.stride) * self.slices + 1

    def time(self, row: int) -> Rational:
        """Return an instant, in periods."""
        return min(Rational(row * self.stride, self.slices), Rational(self.last))

    def completed(self, time: Rational) -> int:
        """Return how many stretches have ended by a time."""
        return int(time * self.slices / self.stride)


@dataclass(frozen=True)
class Record:
    """Ranges of the watched values. The last axis is outer low, outer high, inner low, inner high.

    No run leaves the outer range, and every run reaches both inner ends or goes past them.
    """

    instants: Floats
    stretches: Floats
    overall: Floats

    @staticmethod
    def empty(grid: Grid, values: int) -> "Record":
        """Return a record of nothing."""
        nothing = np.array([np.inf, -np.inf] * 2)
        shapes = (grid.rows, values, 1), (grid.rows, values, 1), (values, 1)
        return Record(*(np.tile(nothing, shape) for shape in shapes))


class Integrator:
    """Follows one box of starts, or one start, at a time. Starts are shares of the free ranges.

    After a run that is not conclusive, `direction` points to the starts that seem worst, and
    `looseness` says how much halving each coordinate may help. After `MET` or `MISSED`, `state`
    encloses the run. `extremes[i]` points to the starts that make watched value i least, greatest.
    """

    def __init__(self, flow: CompiledFlow, grid: Grid | None = None) -> None:
        self.flow, self.grid, starts = flow, grid or Grid(0), len(flow.free)
        self._cell, self.state = np.zeros((starts, 2)), np.zeros((len(flow.problem.start), 2))
        self.direction, self.looseness = np.zeros(starts), np.zeros(starts)
        self.extremes = np.zeros((flow.watched, 2, starts))
        horizon = flow.problem.horizon
        if max(horizon.first, horizon.last or 0) > MAX_PERIODS:
            raise UnsupportedError("the horizon is too long to be integrated; shorten it")
        self._io = io = _Exchange(horizon.first, slices=self.grid.slices, stride=self.grid.stride)
        io.cell, io.state = self._cell.ctypes.data, self.state.ctypes.data
        io.direction, io.looseness = self.direction.ctypes.data, self.looseness.ctypes.data
        io.extremes = self.extremes.ctypes.data
        self._run = _kernel().create(ctypes.addressof(flow.system), ctypes.addressof(io), MAX_BYTES)
        if not self._run:
            raise UnsupportedError(
                f"integrating it would take over {MAX_BYTES // 10**6} MB; name a method in [solver]"
            )
        weakref.finalize(self, _kernel().destroy, self._run)
        self.status = Status.EXCLUDED

    def begin_box(
        self,
        cell: Floats,
        last: int,
        coarseness: float = 1,
        switches: Sequence[Switch] = (),
        proving: bool = False,
    ) -> None:
        """Start on the box between two columns of shares, with the runs that switch as given.

        `coarseness` is 1, 1/2, 1/4, ... When `proving`, it keeps a margin and notes its `moves`.
        """
        self._cell[:], self._io.single = cell, False
        self._io.margin_to_prove = _MARGIN * coarseness**0.5 * proving
        self._switches = np.array(switches, np.int64)
        self._io.assumed, self._io.assumptions = self._switches.ctypes.data, len(switches)
        self._begin(last, coarseness)

    def begin_point(self, shares: Floats, chosen: Floats, last: int, coarseness: float = 1) -> None:
        """Start on one point. Row t of `chosen` has period t's disturbances; the last one stays."""
        self._cell[:], self._io.single = shares[:, None], True
        self._io.assumptions = self._io.margin_to_prove = 0
        self._chosen = np.ascontiguousarray(chosen, np.float64)
        self._io.chosen, self._io.choices = self._chosen.ctypes.data, len(chosen)
        self._begin(last, coarseness)

    def _begin(self, last: int, coarseness: float) -> None:
        io = self._io
        io.last, io.coarseness = last, coarseness
        if self.flow.watched:
            if last != self.grid.last:
                raise ValueError("the run is not as long as its record")
            self.record = record = Record.empty(self.grid, self.flow.watched)
            io.instants, io.stretches = record.instants.ctypes.data, record.stretches.ctypes.data
            io.overall = record.overall.ctypes.data
        self.status = Status(_kernel().begin(self._run))

    def advance(self, steps: int) -> Status:
        """Take up to so many steps, without the interpreter's lock."""
        if self.status is Status.RUNNING:
            self.status = Status(_kernel().advance(self._run, steps))
        return self.status

    @property
    def outcomes(self) -> list[Switch]:
        """Both outcomes of the first sampled comparison that could go either way, if any could."""
        period, value, _ = self._io.open
        return [(period, value, side) for side in (0, 1) if period >= 0]

    @property
    def moves(self) -> Floats:
        """The kind and the time of each move of a proof, so far. They last until the next run."""
        if self._io.moved < 0:
            raise MemoryError
        if not self._io.moved:
            return np.empty((0, 2))
        return np.frombuffer((c_double * 2 * self._io.moved).from_address(self._io.moves)).reshape(
            -1, 2
        )

    @property
    def kept_symbols(self) -> int:
        """How many error symbols it keeps from period to period."""
        return int(_kernel().kept_symbols(self._run))

    @property
    def single(self) -> bool:
        """Whether it follows one run."""
        return bool(self._io.single)

    @property
    def time(self) -> Rational:
        """The time before which nothing went wrong; after `MET`, one in the unsafe set."""
        return Rational(self._io.period) + Rational(self._io.offset)

    @property
    def margin(self) -> float:
        """About how far a single run stayed from being a witness."""
        return float(self._io.margin)

    @property
    def promising(self) -> bool:
        """Whether the corner that `direction` points to seems to be a witness."""
        return bool(self._io.promising)

    @property
    def undefined(self) -> str:
        """After `OUT_OF_DOMAIN`, which function's arguments may have left its domain."""
        tape = self.flow.tapes[self._io.tape]
        return (tape and tape.undefined[self._io.node]) or "a value may be undefined"
