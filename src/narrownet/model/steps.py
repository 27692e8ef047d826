"""What engines and checker agree on about the steps of a "boxes" section (checker/boxes.py).

A record has three packed arrays. Each step is a *word*, for its kind and one index, and takes the
next few *shares* and *numbers*.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrownet.model.graph import Apply, Graph
from narrownet.model.proof import Record, packed
from narrownet.model.query import Polytope

KINDS = 32
TYPES = ("u4", "u2", "f8")
RECTIFIERS = ("relu", "leaky_relu")
_STEPS_PER_RECORD = 2**18


class Kind(IntEnum):
    """As in steps.h."""

    BELOW, ABOVE, FOCUS, CLOSE, LOW, HIGH = range(6)
    FRESH, LINES, CLAIM, TWIN, BOUND = range(6, 11)
    ROW, PUSH, CUT, LEAF, MISS, FORWARD = range(11, 17)
    SHARE, EXPAND, SQUARE, EMPTY = range(17, 21)


_SHARES, _NUMBERS = np.zeros((2, KINDS), np.int64)
_SHARES[[Kind.LINES, Kind.CLAIM, Kind.TWIN]] = 2
_NUMBERS[[Kind.BELOW, Kind.ABOVE, Kind.LOW, Kind.HIGH, Kind.ROW, Kind.PUSH]] = 1
_SHARES[Kind.SHARE], _NUMBERS[Kind.EXPAND], _NUMBERS[Kind.SQUARE] = 1, 1, 2


def taken(words: NDArray[Any]) -> tuple[int, int]:
    """Return how many shares and how many numbers some steps take."""
    counts = np.bincount(words % KINDS, minlength=KINDS)
    return int(counts @ _SHARES), int(counts @ _NUMBERS)


def written_steps(words: Any, shares: Any = (), numbers: Any = ()) -> Iterator[Record]:
    """Yield records, each of which fits on a line."""
    while len(words):
        first, words = words[:_STEPS_PER_RECORD], words[_STEPS_PER_RECORD:]
        i, j = taken(first) if len(words) else (len(shares), len(numbers))
        yield ["steps", *map(packed, (first, shares[:i], numbers[:j]), TYPES)]
        shares, numbers = shares[i:], numbers[j:]


def start_rows(init: Polytope) -> Polytope:
    """Return the constraints of the starts that their box does not state, as steps number them."""
    strict = (c for c in init if len(c.form.terms) == 1 and c.strict)
    return (*(c for c in init if len(c.form.terms) != 1), *strict)


def depths(graph: Graph) -> list[int]:
    """Return for each node the most operators on a path to it, its own included."""
    reached, found = np.zeros(graph.size + 1, np.int64), []
    for node in graph.nodes:
        bends = isinstance(node, Apply) and node.activation.name != "identity"
        found.append(int(reached[node.sources].max(initial=0)) + bends)
        reached[node.first : node.first + node.size] = found[-1]
    return found
