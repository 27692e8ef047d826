"""The arrays that the kernels work on. They allocate nothing themselves."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

LANES = 16
# With every value below HUGE, all that underflow can lose in one bound is below TINY.
HUGE = 2.0**400
TINY = 2.0**-500
# A path is a leading 1 and then one bit for each split, in an int64.
MAX_DEPTH = 62
# Slopes are multiples of 1 / SLOPES, so that a proof states them exactly in a few digits.
SLOPES = 2**16
# With no more unstable neurons than this, each becomes a variable of a linear program.
MAX_TRIANGLES = 16
# With no more than this, their signs may be branched on.
MAX_SIGNS = 128

# Kinds of neuron. A stable ReLU becomes LINEAR or ZERO. A ROW is the left side of a constraint, and
# the terms of a TARGET list the rows that must all be at most 0. A refuted target becomes ZERO.
INPUT, UNSTABLE, LINEAR, ZERO, ROW, TARGET = range(6)

TERM = np.dtype([("source", "u4"), ("weight", "f8")], align=True)
NEURON = np.dtype(
    [
        ("start", "i4"),  # its terms, which read earlier neurons
        ("stop", "i4"),
        ("kind", "i4"),
        ("layer", "i4"),  # neurons of one layer do not read each other
        ("name", "i8"),  # what a proof calls it; -1 if nothing
        ("bias", "f8"),
        ("slack", "f8"),  # covers all rounding in one use of its terms; 0 until first bounded
        ("low", "f8"),  # bounds on its pre-activation z over the box
        ("high", "f8"),
        ("under", "f8"),  # under·z ≤ relu(z) ≤ over·z + lift
        ("over", "f8"),
        ("lift", "f8"),
    ],
    align=True,
)
# An open box on the stack: a circuit whose inputs' bounds are the box.
FRAME = np.dtype(
    [
        ("base", "i8"),
        ("size", "i8"),
        ("free", "i8"),  # the first term that nothing on the stack uses
        ("path", "i8"),
        ("margin", "f8"),  # the best sample of its parent
        ("floor", "f8"),  # no point of it has a lower margin
        ("wait", "i8"),  # splits to go before signs are tried again
    ]
)
# The scalars of one call: what it is asked, and then what it reports.
STATE = np.dtype(
    [
        ("inputs", "i8"),
        ("gamma", "f8"),  # the relative rounding error allowed for
        ("demand", "f8"),  # a witness needs a margin below -demand
        ("few", "i8"),  # this many unstable neurons are few enough for the exact engine
        ("quota", "i8"),
        ("seed", "u8"),
        ("work", "i8"),  # vector multiply-adds
        ("boxes", "i8"),
        ("height", "i8"),
        ("logged", "i8"),
        ("margin", "f8"),  # that of `Space.best`
    ]
)

# Rows of `Space.sums`.
CONSTANT, ERROR, LOW, MARGIN = range(4)
# Rows of `Space.boxes`.
CUT, HULL, ANCHOR = range(3)
# Entries of `Space.log`: a tag and five numbers.
LOG_BOX, LOG_CLAIM, LOG_CUT, LOG_WEIGHT, LOG_SLOPE, LOG_SIDE, LOG_SPLIT = range(7)
LOG_TREE, LOG_SIGN, LOG_LEAF, LOG_PUSH = range(7, 11)

_STACKED_NEURONS = 500_000
_SPARE_TERMS = 2_000_000
_STACKED_ENTRIES = 4_000_000
_LOG_ENTRIES = 1_000_000


class Space(NamedTuple):
    """One thread's memory."""

    state: Array
    stop: Array  # shared: set to end every call
    neurons: Array
    terms: Array
    frames: Array
    table: Array  # a coefficient per neuron and lane
    values: Array  # a value per neuron and lane
    sums: Array
    planes: Array  # per neuron, a coefficient per input and then a constant
    forms: Array  # per neuron, a coefficient per variable of a program and then a constant
    program: Array  # rows like those, each to be at most 0
    tableaux: Array  # one per level of a tree of signs
    labels: Array
    tree: Array
    scales: Array  # a factor per row of a program
    weights: Array  # a multiplier per row of a program
    marks: Array  # an integer per neuron
    boxes: Array
    point: Array
    best: Array
    scores: Array
    log: Array

    @staticmethod
    def of(neurons: Array, terms: Array, stop: Array, logging: bool) -> "Space":
        """Return room to search a circuit. Pages that stay untouched cost nothing."""
        size, inputs = len(neurons), int((neurons["kind"] == INPUT).sum())
        lengths = (neurons["stop"] - neurons["start"])[neurons["kind"] == TARGET]
        rows, listed = int(lengths.max(initial=0)), int(lengths.sum())
        state = np.zeros(1, STATE)
        state["inputs"], state["gamma"] = inputs, (size + rows + 8) * 2.0**-50
        arena = np.empty(2 * len(terms) + min(6 * len(terms), _SPARE_TERMS), TERM)
        arena[: len(terms)] = terms
        per_box = (
            size + 5 * listed + (MAX_TRIANGLES + 3) * len(lengths) + inputs + 2 * MAX_SIGNS + 3
        )
        rows, width = rows + 2 * MAX_SIGNS, inputs + MAX_SIGNS
        levels = min(MAX_SIGNS, _STACKED_ENTRIES // (rows * width)) + 1
        return Space(
            state=state,
            stop=stop,
            neurons=np.empty(min((MAX_DEPTH + 2) * size, 3 * size + _STACKED_NEURONS), NEURON),
            terms=arena,
            frames=np.empty(MAX_DEPTH + 2, FRAME),
            table=_lanes(size),
            values=_lanes(size + inputs),
            sums=_lanes(4),
            planes=np.empty((size, inputs + 1)),
            forms=np.empty((size, width + 1)),
            program=np.empty((rows, width + 1)),
            tableaux=np.empty((levels, rows, width + 2)),
            labels=np.empty((levels, 4, rows + width), np.int64),
            tree=np.empty((2, rows + width), np.int64),
            scales=np.empty(rows),
            weights=np.empty(rows + 1),
            marks=np.empty(size, np.int64),
            boxes=np.empty((3, inputs, 2)),
            point=np.empty(inputs),
            best=np.empty(inputs),
            scores=np.empty(inputs),
            log=np.empty((4 * per_box + _LOG_ENTRIES if logging else 0, 6)),
        )


def _lanes(rows: int) -> Array:
    """Return a table whose rows start on cache lines."""
    memory = np.empty(rows * LANES + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + rows * LANES].reshape(rows, LANES)
