"""Checks a "boxes" section: a tree of splits, with linear bounds on the unrolled graph.

After `["boxes"]`, records of steps (model/steps.py) go through the tree depth first. A *branch* is
a set of starts and disturbances within a box, and *owes* some targets. The root is the least box of
floats around the stated one, and owes all. A half inherits all that is known of its branch.
`["exact"]` ends a branch by a section of another rule, about the starts in its box.

Targets are numbered by step of the horizon, and then as in the case. A target's *rows* are its
constraints, then those of the starts with other than one term, then their other strict ones.
*Neurons* are the entries of the nodes that apply a ReLU, leaky or not, each of which is
leak·z + (1 − leak)·relu(z) of its argument z. Slopes are those of relu(z), in shares of 2^15.

- BELOW i, ABOVE i, with a number: split there, and take that half first. Past the inputs, i counts
  the arguments of neurons. FOCUS k: take a half that owes only target k, then one without k.
- CLOSE: nothing is owed, so go on to the second half of the last open split. If an operator is
  undefined anywhere, this branch or one above it must have had a FORWARD.
- LOW i, HIGH i, with a number: move that side of the box, past no part of a target that is owed.
- FORWARD: make a whole pass of affine forms on the box. FRESH: drop the pass. Another is then made
  as far as each step needs it, in which a neuron keeps its upper slope and gets no symbol.
- LINES n, with the lower and the upper slope: give them to a neuron. CLAIM n: also bound its
  argument by back-substitution. BOUND v: bound any value so.
- TWIN m, after a CLAIM, with a slope and a flag: bound the difference of the two arguments, and by
  that each of them. If the flag is set, back-substitution relaxes the two neurons together.
- ROW r, with a multiplier, and PUSH n, with a coefficient for z, prepare the next cut.
- CUT k: bound the weighted rows from below by a plane. The target's *part* shrinks to where that
  can be at most 0, and if none is left, the target is no longer owed. LEAF k: the same without
  twins, where a neuron with two slopes has the push 0 unless it was given one; then CLOSE.
- MISS: no target is owed any longer of which a row fails on the ranges of its terms.
- EMPTY: nothing is owed or need be defined, as the starts' rows, weighted by ROW and numbered from
  0 for this step, add up to one that fails on the whole box.

After a FORWARD, a cut replaces a value that depends on no symbol by its range, and an operator by
its band (lines.h), unless a step since the last cut said otherwise. *Operators* are the entries of
the nodes that apply anything but the identity.

- SHARE m, with a share: use that line of the operator.
- EXPAND m, with a number for half its second derivative: use its Taylor polynomial (quadratic.h).
- SQUARE k, with a pivot and a coordinate: complete the square in symbol k, about that point.
"""

import ctypes
import math
import weakref
from contextvars import ContextVar
from ctypes import c_bool, c_char_p, c_double, c_int64, c_void_p
from functools import cache, lru_cache
from pathlib import Path
from struct import pack
from typing import Any

import numpy as np

from narrownet.checker.graph import Layout, fields
from narrownet.checker.terms import Section, require, unpacked
from narrownet.checker.unrolling import unrolled
from narrownet.model.graph import Graph
from narrownet.model.numbers import Box, Rational, float_above, float_below
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import ProofError, Record, Records
from narrownet.model.query import box_constraints, contradictory, stated_box
from narrownet.model.steps import KINDS, TYPES, Kind, start_rows, taken
from narrownet.native import library

# Each target may have a box of its own.
MAX_SIDES = 2**25
# As in quadratic.h.
MAX_FREE = 16


class _Unrolled(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "graph owners values neurons operators states"),
        *fields(c_int64, "steps width total"),
    )


@cache
def _kernel() -> ctypes.CDLL:
    code = library(Path(__file__).with_suffix(".c"))
    for function, result, *arguments in (
        (code.create, c_void_p),
        (code.destroy, None),
        (code.plant, c_bool, c_char_p, c_double, c_int64, c_int64, c_char_p, c_char_p, c_char_p),
        (code.follow, c_int64, c_int64, c_char_p, c_char_p, c_char_p),
        (code.leave, c_int64),
        (code.fault, c_char_p),
        (code.current_box, ctypes.POINTER(c_double)),
    ):
        function.restype, function.argtypes = result, (c_void_p, *arguments)  # type: ignore[arg-type]
    return code


class _Tree:
    """The kernel's memory for one problem, in which its cases are checked one after another."""

    def __init__(self, problem: Problem) -> None:
        whole = unrolled(problem)
        graph, self.neurons, self.operators = whole.graph, len(whole.neurons), len(whole.operators)
        self.inputs, self.size = graph.inputs, graph.size
        self.steps = (problem.horizon.last or 0) + 1 - problem.horizon.first
        self.width = len(graph.outputs) // self.steps
        sizes = [1 + graph.inputs, *(node.size for node in graph.nodes)]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        self._layout = Layout(graph)
        arrays = owners, whole.values, whole.neurons, whole.operators, graph.outputs
        self._arrays = [np.ascontiguousarray(array, np.int64) for array in arrays]
        addresses = self._layout.address, *(array.ctypes.data for array in self._arrays)
        self._most_terms = _most_terms(graph)
        given = _Unrolled(*addresses, self.steps, self.width, problem.network.total)
        self.handle = _kernel().create(ctypes.byref(given))
        require(bool(self.handle), "there is too little memory")
        weakref.finalize(self, _kernel().destroy, self.handle).atexit = False

    def plant(self, case: Case, box: Box, states: int) -> tuple[int, ...]:
        """Begin a case, and return the counts that its steps' indices must be below."""
        init = start_rows(case.init)
        starts, rows, terms, most = [0], [], list[bytes](), 0
        for k, polytope in enumerate((*case.targets, init)):
            width, first = self.width if k < len(case.targets) else states, len(terms)
            for c in polytope:
                require(all(0 <= i < width for i, _ in c.form.terms), "a row is too wide")
                ends = len(terms), len(terms) + len(c.form.terms)
                rows.append(pack("3q2d", *ends, c.strict, *_around(c.form.constant)))
                terms += [pack("q2d", i, *_around(weight)) for i, weight in c.form.terms]
            starts.append(len(rows))
            most = max(most, len(terms) - first + len(polytope))
        sides = [end for low, high in box for end in (_around(low)[0], _around(high)[1])]
        require(all(map(math.isfinite, sides)), "the box is too large for floats")
        targets = len(case.targets) * self.steps
        longest = max(map(len, case.targets), default=0) + len(init)
        require(targets * (self.inputs + 1) <= MAX_SIDES, "there are too many targets")
        self._case = pack(f"{len(starts)}q", *starts), b"".join(rows), b"".join(terms)
        root = pack(f"{len(sides)}d", *sides)
        gamma = (self._most_terms + 2 * most + 16) * 2.0**-52
        planted = _kernel().plant(self.handle, root, gamma, len(case.targets), longest, *self._case)
        require(planted, "there is too little memory")
        return self.inputs, self.neurons, self.operators, self.size, targets, longest

    def box(self) -> Box:
        """Return the box of the current branch."""
        ends = [*map(Rational, _kernel().current_box(self.handle)[: 2 * self.inputs])]
        return tuple(zip(ends[::2], ends[1::2], strict=True))


def _most_terms(graph: Graph) -> int:
    """Return a bound on the terms that substitution adds to one coefficient or to the constant."""
    reads = np.zeros(graph.size + 1, np.int64)
    for node in graph.nodes:
        np.add.at(reads, node.sources, max(node.size // max(len(node.sources), 1), 3))
    return 3 * graph.size + int(reads[:-1].max(initial=0))


# The cases of one query share most of their numbers.
@lru_cache(maxsize=4096)
def _around(number: Rational) -> tuple[float, float]:
    return float_below(number), float_above(number)


# Many cases in a row may have the same two records.
@lru_cache(maxsize=2)
def _steps(counts: tuple[int, ...], *written: Any) -> tuple[int, bytes, bytes, bytes]:
    """Return the number of steps in a record, and its arrays, of which no index is out of range."""
    inputs, neurons, operators, values, targets, rows = counts
    words, shares, numbers = (unpacked(*pair) for pair in zip(written, TYPES, strict=True))
    limits = np.zeros(KINDS, np.int64)
    limits[[Kind.CLOSE, Kind.FRESH, Kind.MISS, Kind.FORWARD, Kind.EMPTY]] = 1
    limits[[Kind.LOW, Kind.HIGH]], limits[[Kind.BELOW, Kind.ABOVE]] = inputs, inputs + neurons
    limits[[Kind.LINES, Kind.CLAIM, Kind.TWIN, Kind.PUSH]] = neurons
    limits[[Kind.FOCUS, Kind.CUT, Kind.LEAF]] = targets
    limits[Kind.BOUND], limits[Kind.ROW] = values, rows
    limits[[Kind.SHARE, Kind.EXPAND]], limits[Kind.SQUARE] = operators, MAX_FREE
    require(bool((words // KINDS < limits[words % KINDS]).all()), "a step is out of range")
    require(taken(words) == (len(shares), len(numbers)), "steps and their arrays do not match")
    require(bool(np.isfinite(numbers).all()), "a step has an infinite number")
    return len(words), words.tobytes(), shares.tobytes(), numbers.tobytes()


# The tree of the last section that checked, by its problem. A section under way has its own.
_IDLE: weakref.WeakKeyDictionary[Graph, tuple[object, _Tree]] = weakref.WeakKeyDictionary()
# Trees within trees could take any amount of memory.
_NESTED = ContextVar("nested", default=False)


def check(problem: Problem, case: Case, first: Record, records: Records, section: Section) -> None:
    """Read the rest of a section; return only if no start of `case` reaches a target."""
    if first == ["boxes", "empty"]:
        return require(contradictory(case.init), "the starts' bounds do not contradict each other")
    require(first == ["boxes"] and not _NESTED.get(), "another section should start here")
    shape = problem.horizon, len(problem.disturbances)
    known, tree = _IDLE.pop(problem.graph, (None, None))
    if tree is None or known != shape:
        tree = _Tree(problem)
    if (box := stated_box(case.init, problem.states)) is None:
        raise ProofError("the starts state no box")
    box += problem.disturbances * (problem.horizon.last or 0)
    require(all(low <= high for low, high in box), "the box is empty")
    counts, branches = tree.plant(case, box, problem.states), 1
    while branches:
        match next(records):
            case ["steps", *written]:
                branches = _kernel().follow(tree.handle, *_steps(counts, *written))
            case ["exact"]:
                inside = box_constraints(tree.box()[: problem.states])
                token = _NESTED.set(True)
                try:
                    section(problem, Case(case.init + inside, case.targets))
                finally:
                    _NESTED.reset(token)
                branches = _kernel().leave(tree.handle)
            case _:
                raise ProofError("steps should follow here")
        if branches < 0:
            raise ProofError(_kernel().fault(tree.handle).decode())
    _IDLE[problem.graph] = shape, tree
    return None
