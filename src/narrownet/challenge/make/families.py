"""The families of a suite. Each varies one thing, its size, and holds the rest fixed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from narrownet.challenge.make import puzzles
from narrownet.challenge.make.puzzles import NARROW_LEAKY, WIDTH_3, Twins


@dataclass(frozen=True)
class Family:
    """`draw` returns twins of a size. Sizes past `float32_up_to` are on the real track.

    Past `proved_up_to` the proof of an unsat instance is about its formula and not its network.
    The limit is a size and not a time, so that a suite's bytes do not depend on the machine. The
    instances of a later `edition` are named after all earlier ones, which so keep their names.
    """

    name: str
    draw: Callable[[Random, int], Twins]
    sizes: tuple[int, ...]
    hard_sizes: tuple[int, ...] = ()
    float32_up_to: float = math.inf
    proved_up_to: float = math.inf
    edition: int = 1


FAMILIES = (
    Family("steps", lambda r, n: puzzles.timer(r, 8, n), (1, 2, 3, 4, 8, 16), (24, 32)),
    Family("states", lambda r, n: puzzles.timer(r, n, 2), (4, 8, 16), (32, 64, 128), 32),
    Family("cells", lambda r, n: puzzles.lock(r, 4, n), (0, 1, 2, 3, 4)),
    Family("needle", lambda r, n: puzzles.needle(r, 10, n), (2, 6, 10)),
    Family("fine-needle", lambda r, n: puzzles.needle(r, 24, n), (24,), (), 0),
    Family("margin", puzzles.narrow_margin, (4, 10, 16, 22, 30, 40), (), 22),
    Family("formula", puzzles.formula, (3, 4, 5, 6, 8, 10), (12, 16, 30, 50, 75), 10, 16),
    Family("leaky", lambda r, n: puzzles.variant(r, n, "leaky_relu"), (3, 4), (6, 8), 5, 6),
    Family("softplus", lambda r, n: puzzles.variant(r, n, "softplus"), (3, 4), (6, 8), 4, 0),
    Family("elu", lambda r, n: puzzles.variant(r, n, "elu"), (3, 4), (6, 8), 4, 0),
    Family("leaky-4", partial(puzzles.formula, kind=NARROW_LEAKY), (3, 4), (6, 8), 5, 4, 2),
    Family("width-3", partial(puzzles.formula, kind=WIDTH_3), (3, 4, 6), (8, 9), 3, edition=2),
)
