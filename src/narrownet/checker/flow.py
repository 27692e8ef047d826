"""The rule for true flows: a tree that covers the runs, with a flowpipe at each leaf.

A leaf is a box of starts, and the sides that some gates take in the samples of some periods. Its
moves say which steps to take and where to look. `flowpipe.c` computes every enclosure from those,
as Taylor models, and finds each to miss the unsafe set, or to lie in the goal. All else that it
does is fixed: the parabola of an operator, and which error symbols are merged.

A step must show that every operator is defined along it, and a Taylor step that no value jumps or
passes a kink. The midpoint rule needs no derivatives, and so holds for solutions that slide along
a jump, and under disturbances that vary. Every step is passed to its end, and the horizon's last
instant is a step of no length. A leaf is closed early if `initially` leaves out its box, if a gate
cannot take the side that it assumes, or if it has met the goal and nothing else can go wrong; its
further moves are then ignored.

Shapes and the number of symbols change only how tight an enclosure is. A shape holds until the leaf
ends or gives the neuron another, and is for the last function that `series.py` makes the neuron of.
"""

import weakref
from collections.abc import Iterable, Sequence
from ctypes import c_int64, c_void_p
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from narrownet.checker.interval import NAMES, Intervals
from narrownet.checker.series import Tape
from narrownet.checker.terms import constraint, index, number, require, require_room, unpacked
from narrownet.model.affine import Affine
from narrownet.model.flow_problem import FlowProblem, Restart
from narrownet.model.graph import Graph
from narrownet.model.numbers import Rational, float_above, float_below
from narrownet.model.problem import Horizon, Region
from narrownet.model.proof import ProofError, Records
from narrownet.native import library

MAX_BYTES, MAX_KEPT, MAX_PERIODS = 800_000_000, 2**14, 2**52
_ORDERS, _MOST_QUADRATIC_STARTS, _MOST_KINK_SYMBOLS = 8, 12, 384
_MORE, _DONE, _LARGE = 0, 1, 1e100
_OUTCOMES = (
    *("the moves end before the horizon does", "", "a move is not allowed there"),
    *("an operator may be undefined", "a step cannot be confirmed"),
    *("a flowpipe may meet the unsafe set", "a flowpipe is not shown to be in the goal"),
)


def check(problem: FlowProblem, records: Records) -> None:
    """Read one section, which shows that every run has the problem's property."""
    while (record := next(records))[0] == "restart":
        _, period, along, entry, box, cuts = record
        size, (first, last) = len(problem.start), (problem.horizon.first, problem.horizon.last)
        restart = Restart(
            index(period, min(last or 0, MAX_PERIODS)),
            tuple(constraint(["<=", *form], size).form for form in along),
            tuple(constraint(["<=", *form], size).form for form in entry),
            tuple((number(low), number(high)) for low, high in box),
            tuple(constraint(cut, size) for cut in cuts),
        )
        require(problem.reach is None, "a question with a goal has no restarts")
        require(period > problem.origin, "a restart is no later than the one before")
        require(len(along) == len(box) == size, "a restart has the wrong dimension")
        require_room((*restart.entry, *(cut.form for cut in restart.cuts)), restart.along)
        undone = [form.substitute(restart.along) for form in restart.entry]
        require(undone == [*map(Affine.variable, range(size))], "a restart's maps are not inverse")
        if period >= first:
            _check_tree(replace(problem, horizon=Horizon(first, period)), next(records), records)
        _check_tree(restart.escape(problem), next(records), records)
        problem = restart.after(problem)
    _check_tree(problem, record, records)


def _check_tree(problem: FlowProblem, first: Any, records: Records) -> None:
    require(first == ["flow"], "a flow's section should start here")
    if problem.empty:
        return
    system = _System(problem)
    pipes = lru_cache(1)(partial(_Pipe, system))
    # Each open leaf has the record that made it, its side, and the same of its parent.
    leaves: dict[str, Any] = {"": None}
    while leaves:
        rule, path, *choice = next(records)
        require(path in leaves, "a record names no open leaf")
        link = leaves.pop(path)
        if rule == "pipe":
            kept, count = choice
            _follow(pipes(index(kept, MAX_KEPT)), link, index(count, MAX_PERIODS), records)
            continue
        if rule == "halve":
            (axis,) = choice
            choice = [index(axis, len(problem.start))]
        else:
            require(rule == "switch", "a record has an unknown rule")
            period, neuron = choice
            gate = system.tape.operators[index(neuron, system.sampled)]
            require(system.tape.kinds[gate] == NAMES.index("gate"), "only a gate can switch")
            choice = [index(period, MAX_PERIODS), gate]
        leaves |= {path + str(side): (choice, side, link) for side in (0, 1)}


def _follow(pipe: "_Pipe", link: Any, count: int, records: Records) -> None:
    choices = []
    while link:
        choice, side, link = link
        choices.append((*choice, side))
    box = [list(ends) for ends in pipe.system.problem.start]
    for axis, side in (choice for choice in reversed(choices) if len(choice) == 2):
        box[axis][1 - side] = (box[axis][0] + box[axis][1]) / 2
    switches = np.array([choice for choice in choices if len(choice) == 3], np.int64)
    free, starts = np.array(pipe.system.problem.free, np.int64), _around(box)
    arguments = starts.ctypes, free.ctypes, switches.ctypes, c_int64(len(switches))
    outcome = pipe.kernel.begin(pipe.address, *arguments)
    for _ in range(count):
        rule, packed_kinds, packed_times = next(records)
        require(rule == "moves", "moves should follow here")
        kinds = unpacked(packed_kinds, "i1")
        times = unpacked(packed_times, "f8", len(kinds))
        if outcome == _MORE:
            moves = kinds.ctypes, times.ctypes, c_int64(len(kinds))
            outcome = pipe.kernel.follow(pipe.address, *moves)
    require(outcome == _DONE, _OUTCOMES[outcome])


def _around(box: Iterable[Sequence[Rational]]) -> Intervals:
    return np.array([(float_below(low), float_above(high)) for low, high in box])


class _System:
    """A problem on one tape. `words` are the fields of `System` in flowpipe.c, from `kinds` on."""

    def __init__(self, problem: FlowProblem) -> None:
        self.problem, self._arrays = problem, list[Any]()
        self.tape = tape = Tape(problem.field.inputs)
        states, count = len(problem.start), len(problem.disturbances)
        programs, self.sampled = [self._program(problem.sample)], len(tape.operators)
        first, rates = len(tape.kinds), [tape.zero] * states + [tape.one]
        values = tape.graph(problem.field)[problem.field.inputs :]
        for i, rate in zip(problem.flowing, values, strict=True):
            rates[i] = tape.sum((problem.period, rate, tape.one))
        programs.append([first, len(tape.kinds), states + 1, 0, self._at(rates), 0, 0])
        series, ends = tape.series(first, rates, [states + 1 + i for i in problem.varying], _ORDERS)
        everything = Region(Graph(0, (), np.arange(0)), ((),))
        others = problem.unsafe, problem.reach, problem.initially or everything, problem.entry
        programs += map(self._program, others)
        terms = np.concatenate(tape.rows)
        weights = terms["weight"][(terms["a"] != tape.one) | (terms["b"] != tape.one)]
        require(bool((np.abs(weights) < _LARGE).all()), "a weight is too large for floats")
        self.words = [
            *(self._at(tape.kinds), self._at(np.cumsum([0, *map(len, tape.rows)]))),
            *(
                self._at(terms, terms.dtype),
                self._at(tape.operators),
                self._at(series),
                self._at(ends),
            ),
            self._at([i in problem.flowing for i in range(states)] + [True]),
            self._at([i in problem.varying for i in range(count)]),
            self._at(_around(problem.disturbances), float),
            *(word for program in programs for word in program),
        ]

    def _at(self, values: Any, kind: Any = np.int64) -> int:
        self._arrays.append(np.ascontiguousarray(values, kind))
        return int(self._arrays[-1].ctypes.data)

    def _program(self, source: Graph | Region | None) -> list[int]:
        tape, first = self.tape, len(self.tape.kinds)
        polytopes = source.polytopes if isinstance(source, Region) else ()
        sides = [side for polytope in polytopes for side in polytope]
        if isinstance(source, Region):
            values = tape.graph(source.graph)
            results = [tape.form(side.form, values) for side in sides]
        else:
            results = tape.graph(source)[source.inputs :] if source else []
        arrays = results, [side.strict for side in sides], np.cumsum([*map(len, polytopes)])
        return [first, len(tape.kinds), len(results), len(polytopes), *map(self._at, arrays)]


class _Pipe:
    """The kernel's memory for a system, with room for `kept` error symbols and those of a step."""

    def __init__(self, system: _System, kept: int) -> None:
        self.system, problem, tape = system, system.problem, system.tape
        states, variables, starts = len(problem.start), problem.field.inputs, len(problem.free)
        rows, spare = variables + states - len(problem.flowing), 4 * variables + 8
        first_error = 1 + starts + starts * (starts + 1) // 2 * (starts <= _MOST_QUADRATIC_STARTS)
        capacity = first_error + kept + 4 * rows + spare + min(tape.kinks, _MOST_KINK_SYMBOLS)
        first, last = problem.horizon.first, problem.horizon.last
        # No proof has enough moves to come to a later period.
        horizon = min(first, 2 * MAX_PERIODS), min(2 * MAX_PERIODS if last is None else last, 2**62)
        words = [states, len(problem.disturbances), variables, rows, *horizon, problem.origin]
        words += [kept, spare, bool(problem.unsafe), bool(problem.reach), problem.partial]
        words += [
            len(tape.kinds),
            len(tape.operators),
            *system.words,
            starts,
            first_error,
            0,
            capacity,
        ]
        self.kernel = library(Path(__file__).with_name("flowpipe.c"))
        self.kernel.create.restype = c_void_p
        found = self.kernel.create(np.array(words, np.int64).ctypes, c_int64(MAX_BYTES))
        if not found:
            raise ProofError(f"checking it would take over {MAX_BYTES // 10**6} MB")
        self.address = c_void_p(found)
        weakref.finalize(self, self.kernel.destroy, self.address)
