"""Follows cells of starts and disturbances through the loop, and says where to split them.

A cell is a box with a row per parameter of the starts, and then per disturbance and step for as
many steps as it has rows. Later disturbances keep their whole range.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.problem import Problem
from narrownet.verifier.bounding.forward.cells import Cells
from narrownet.verifier.bounding.forward.rounding import TINY, Flags, Floats, Indices, outward
from narrownet.verifier.bounding.forward.stages import Chain, Note, Stage
from narrownet.verifier.bounding.forward.starts import Starts
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

# Disturbances are split only if there are at most this many over the whole horizon.
MAX_SPLIT_DISTURBANCES = 512
# Passes are remembered, to be run backwards, for at most this many layers.
MAX_TAPE = 50_000
_BATCH_NUMBERS = 2**18
_TAPE_NUMBERS = 2**22
_MAX_BATCH = 512
_PROBES = 4

T = TypeVar("T")


class Loop:
    """A problem's network and disturbances, in floats."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.chain = problem, Chain(problem.network)
        self.states, self.inputs = problem.states, len(problem.disturbances)
        self.outputs = problem.network.outputs
        self.noise = outward(problem.disturbances)
        self.symbols = min(max(20 * self.states, 48) + 8 * self.inputs, 256 + 2 * self.states)
        self.taped_steps = max(1, MAX_TAPE // len(self.chain.stages))

    def rows(self, free: int, step: int) -> slice:
        """Return the rows of the disturbances at a step, after `free` rows of parameters."""
        return slice(free + step * self.inputs, free + (step + 1) * self.inputs)

    def whole(self, starts: Starts, steps: int) -> tuple[Floats, Floats]:
        """Return the one cell of all starts, with rows for the disturbances of `steps` steps."""
        low, high = (
            np.concatenate([ends, np.tile(noise, steps if self.inputs else 0)])[:, None]
            for ends, noise in zip(outward(starts.box), self.noise, strict=True)
        )
        return low, high

    def root(self, starts: Starts, steps: int | None) -> tuple[Floats, Floats]:
        """Return the cell that a search over so many steps begins with."""
        split = steps is not None and 0 < steps * self.inputs <= MAX_SPLIT_DISTURBANCES
        return self.whole(starts, steps if steps and split else 0)

    def feeding(self, coordinates: Flags) -> Flags:
        """Return which coordinates of the state these ones depend on, over one step."""
        used = coordinates
        for stage in reversed(self.chain.stages):
            bends, arity = stage.layer.bends, stage.layer.activation.arity
            used = stage.reads(np.append(used[:bends].repeat(arity), used[bends:]))
        return used[: self.states]

    def influential(self, forms: Stage) -> Flags:
        """Return which coordinates can ever affect these forms. A clock often cannot."""
        mask = forms.reads(np.ones(forms.layer.size, dtype=bool))
        while ((grown := mask | self.feeding(mask)) != mask).any():
            mask = grown
        return mask

    def batch(self, steps: int) -> int:
        """Return how many cells to follow at once: enough to keep the arithmetic in front."""
        symbols = self.symbols if steps > 1 else self.states + min(self.chain.rows, self.symbols)
        taped = self.chain.rows * min(max(steps, 1), self.taped_steps)
        fitting = min(_BATCH_NUMBERS // (self.chain.width * symbols), _TAPE_NUMBERS // taped)
        return min(max(fitting, 2), _MAX_BATCH)


class Advice(NamedTuple):
    """Per row and cell: how much of the looseness that row causes, and the objective's gradient.

    The gradient has rows for the disturbances of every step taken.
    """

    blame: Floats
    gradient: Floats


class Flow:
    """A batch of cells on its way. `state` holds those, `alive`, that are still followed."""

    def __init__(self, loop: Loop, starts: Starts, low: Floats, high: Floats) -> None:
        self.loop, self.starts, self.low, self.high = loop, starts, low, high
        self.free = len(starts.box)
        parameters = Zonotopes.of(low[: self.free], high[: self.free])
        self.state = starts.embedding.affine(parameters)[0]
        self.cuts = starts.limits.affine(parameters)[0] if starts.cuts else None
        self.alive: Indices = np.arange(low.shape[1])
        self.step = 0
        self.tape: list[tuple[Indices, list[Note]]] = []
        if self.cuts is not None:
            self.keep(np.asarray(~(self.cuts.low > 0).any(axis=0)))

    def keep(self, cells: Flags) -> None:
        """Follow only these of the cells that are alive."""
        if not cells.all():
            self.state, self.alive = self.state.only(cells), self.alive[cells]
            self.cuts = None if self.cuts is None else self.cuts.only(cells)

    def rows(self, step: int) -> slice:
        """Return the rows of the disturbances at a step."""
        return self.loop.rows(self.free, step)

    def advance(self, budget: Budget) -> None:
        """Take one step."""
        loop = self.loop
        x = self.state.settled(self.free, loop.symbols) if self.step else self.state
        if loop.inputs:
            x = x.joined(*self._noise(self.step, self.alive))
        self.state, notes = loop.chain.enclose(x, self.free, budget)
        if self.step < loop.taped_steps:
            self.tape.append((self.alive, notes))
        self.step += 1

    def states(self, last: int, budget: Budget) -> Iterator[Zonotopes]:
        """Yield the state at each step up to `last`, while any cell is alive."""
        while len(self.alive):
            yield self.state
            if self.step == last or not len(self.alive):
                return
            self.advance(budget)

    def _noise(self, step: int, cells: Indices) -> tuple[Floats, Floats]:
        rows = self.rows(step)
        if rows.stop <= len(self.low):
            return self.low[rows, cells], self.high[rows, cells]
        low, high = (np.repeat(ends[:, None], len(cells), axis=1) for ends in self.loop.noise)
        return low, high

    def advice(self, steps: Indices, directions: Floats, budget: Budget) -> Advice:
        """Explain, for each cell, the bound on its direction · state at its step (−1 for none).

        One backward pass along the bands gives each neuron's share of the looseness. Sent back
        with random signs, those shares come out divided among the rows that widen the neurons.
        """
        loop, random = self.loop, np.random.default_rng(self.step)
        if len(directions) == loop.states:
            steps = np.minimum(steps, len(self.tape))
        steps = np.where(steps > self.step, -1, steps)
        last, count = max(int(steps.max()), 0), len(steps)
        pulled = np.zeros((1 + _PROBES, self.rows(last).start, count))
        widths = np.zeros(pulled.shape[1:])
        adjoint = np.zeros((1 + _PROBES, len(directions) if last else loop.states, count))
        for step in reversed(range(last)):
            budget.check()
            adjoint[0] += np.where(steps == step + 1, directions, 0)
            cells, notes = self.tape[step]
            part = adjoint[:, :, cells]
            for stage, note in zip(reversed(loop.chain.stages), reversed(notes), strict=True):
                part = stage.weights.T @ _blamed(stage, note, part, random)
            part = np.where(steps[cells] > step, part, 0)
            adjoint = np.zeros((1 + _PROBES, loop.states, count))
            adjoint[:, :, cells] = part[:, : loop.states]
            pulled[:, self.rows(step), cells] = part[:, loop.states :]
            low, high = self._noise(step, cells)
            widths[self.rows(step), cells] = high - low
        if (steps == 0).any():
            adjoint[0] += np.where(steps == 0, directions, 0)
        pulled[:, : self.free] = self.starts.embedding.weights.T @ adjoint
        widths[: self.free] = (self.high - self.low)[: self.free]
        blame = np.sqrt((pulled[1:] ** 2).mean(axis=0)) + np.abs(pulled[0]) / 2**10
        return Advice(blame * widths, np.nan_to_num(pulled[0]))


def _blamed(stage: Stage, note: Note, adjoint: Floats, random: np.random.Generator) -> Floats:
    if note.band is None:
        return adjoint
    result = stage.backward(adjoint, note.band.slopes)
    loss = np.abs(adjoint[0, : stage.layer.bends]) * note.band.error
    for rows in stage.arguments[: 1 if stage.layer.activation.name == "gate" else 2]:
        signs = random.standard_normal((_PROBES, len(loss), 1))
        result[1:, rows] += signs * (loss / (note.high[rows] - note.low[rows] + TINY))
    return result


def in_parallel(work: Callable[[Cells], T], cells: Cells, room: int) -> list[T]:
    """Return the results of `work` on parts of at most `room` cells, a thread to each."""
    parts = [cells[part] for part in np.array_split(np.arange(len(cells)), -(-len(cells) // room))]
    if len(parts) == 1:
        return [work(parts[0])]

    def quietly(part: Cells) -> T:
        with np.errstate(all="ignore"):
            return work(part)

    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(quietly, parts))
