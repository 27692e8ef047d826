"""A problem's step in compiled form, and sets of starts followed through it.

A *cell* is a box with a side for each parameter of the starts, and then for each disturbance of as
many steps as it has sides for. Later disturbances keep their whole range. Arrays of cells have the
shape (cell, side, 2).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.program import Program
from narrownet.domains.affine.reach import Reach, follow, joined
from narrownet.domains.floats import Array, float_box
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.graph import Apply, Builder, Dense
from narrownet.model.problem import Problem
from narrownet.passes.chain import network_of
from narrownet.verifier.input_splitting.threads import new_stop, run_watched
from narrownet.verifier.loops.starts import Starts

# Disturbances are split only if there are at most this many over the whole horizon.
MAX_SPLIT_DISTURBANCES = 512
# In multiplications: about 20 ms, which keeps Python's share small and the turns short.
_BATCH_WORK = 2**27
_MAX_BATCH = 1024

_T = TypeVar("_T")


class Loop:
    """The step of a problem, and the box of its disturbances. A proof needs a `margin`."""

    def __init__(self, problem: Problem, margin: float = 0.0) -> None:
        self.problem, self.program = problem, Program(problem.graph, margin)
        self.states, self.inputs = problem.states, len(problem.disturbances)
        self.outputs = problem.network.outputs
        self.noise = float_box(problem.disturbances)

    def whole(self, starts: Starts, steps: int = 0) -> Array:
        """Return the one cell of all starts, with sides for the disturbances of `steps` steps."""
        noise = np.tile(self.noise, (steps if self.inputs else 0, 1))
        return np.concatenate([float_box(starts.box), noise])[None]

    def root(self, starts: Starts, steps: int | None) -> Array:
        """Return the cell that a search over so many steps begins with."""
        split = steps is not None and steps * self.inputs <= MAX_SPLIT_DISTURBANCES
        return self.whole(starts, steps if steps and split else 0)

    def batch(self, steps: int) -> int:
        """Return how many cells one thread should follow at a time."""
        symbols = min(24 * self.states, 256) if steps > 1 else min(self.states + 8, 256)
        program = self.program
        work = (program.products + 20 * self.states) * symbols + 1000 * (program.graph.size + 8)
        return min(max(_BATCH_WORK // (work * max(steps, 1)), 2), _MAX_BATCH)

    def follow(
        self,
        starts: Starts,
        cells: Array,
        steps: int,
        budget: Budget,
        conditions: Conditions | None = None,
        first: int = 0,
        directions: Array | None = None,
        tube: bool = False,
    ) -> Reach:
        """Follow cells on all of the budget's cores, as `reach.follow` describes.

        `looseness` and `gradients` have a column for each side, if there are `conditions` or
        `directions` to explain. When the budget is spent, cells are `touching` where they stopped.
        """
        free, explains = len(starts.box), conditions is not None or directions is not None
        noise = cells[:, free:].reshape(len(cells), -1 if self.inputs else 0, self.inputs, 2)
        zonotopes = starts.zonotopes(cells[:, :free])

        def job(part: Array, stop: Array) -> Reach:
            return follow(
                self.program,
                zonotopes.only(part),
                steps,
                noise=self.noise,
                split_noise=noise[part],
                conditions=conditions,
                first=min(first, steps + 1),
                kept=starts.kept,
                directions=None if directions is None else directions[part],
                tube=tube,
                looseness=explains,
                stop=stop,
            )

        threads = budget.jobs if 8 * len(cells) > self.batch(steps) else 1
        parts = np.array_split(np.arange(len(cells)), max(min(threads, len(cells)), 1))
        results = watched([partial(job, part) for part in parts], budget)
        found = joined(results)
        if found.looseness is None or found.gradients is None or starts.kept == free:
            return found
        margin = ((0, 0), (free, 0))
        looseness, gradients = np.pad(found.looseness, margin), np.pad(found.gradients, margin)
        return found._replace(looseness=looseness, gradients=gradients)

    def observing(self, forms: Sequence[Affine], carried: bool = True) -> "Loop":
        """Return the loop with forms of its outputs as further outputs; if `carried`, as state."""
        graph, size, added = self.program.graph, self.states, len(forms) * carried
        builder = Builder(graph.inputs + added)
        x = builder.inline(graph, np.r_[:size, size + added : builder.inputs])
        outputs = np.concatenate([x, builder.forms(forms, x)])
        network = network_of(builder.whole_graph(outputs))
        problem = Problem(network, (), self.problem.horizon, self.problem.disturbances)
        return Loop(problem, self.program.margin)

    def feeding(self, coordinates: Array) -> Array:
        """Return which coordinates bear, over one step, on these or on an operator's domain."""
        graph = self.program.graph
        used = np.zeros(graph.size + 1, bool)
        used[graph.outputs[coordinates]] = True
        for node in reversed(graph.nodes):
            needed = used[node.first : node.first + node.size]
            if isinstance(node, Apply):
                used[node.sources[needed | bool(node.activation.undefined)]] = True
            elif isinstance(node, Dense):
                used[node.sources[needed.reshape(len(node.sources), -1) @ (node.weights != 0)]] = (
                    True
                )
            else:
                used[node.sources[needed[:, None] & (node.weights != 0)]] = True
        return used[: self.states]

    def influential(self, coordinates: Array) -> Array:
        """Return which coordinates can ever bear on these. A clock often cannot."""
        while ((grown := coordinates | self.feeding(coordinates)) != coordinates).any():
            coordinates = grown
        return coordinates


def watched(jobs: list[Callable[[Array], _T]], budget: Budget) -> list[_T]:
    """Return the results of compiled jobs, each given a byte that is set if the budget ends."""
    stop, results = new_stop(), dict[int, _T]()

    def run(number: int) -> None:
        results[number] = jobs[number](stop)

    run_watched([partial(run, number) for number in range(len(jobs))], stop, budget)
    return [results[number] for number in range(len(jobs))]
