"""Looks for a float32 counterexample to a query that has none over the reals."""

import math
from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

from narrownet.challenge.runtime import Runtime
from narrownet.formats.onnx_proto import proto
from narrownet.model.errors import SoundnessError
from narrownet.model.numbers import Box, Rational
from narrownet.model.query import Query, branches, stated_box

# Points times layers: about a second in ONNX Runtime.
MAX_EXHAUSTIVE_WORK = 150_000_000
SAMPLES = 2**13
_BATCH = 2**11


@dataclass(frozen=True)
class Sweep:
    """`tried` of the box's `floats` points were run, and `hit` says if one met the target."""

    floats: int
    tried: int
    hit: bool

    def __str__(self) -> str:
        if self.tried == self.floats:
            return f"exhaustive: {self.floats}"
        return f"sampled: {self.tried} of {self.floats}"


def sweep(model: bytes, layers: int, query: Query, random: Random) -> Sweep:
    """Run every float32 point of the input box if they are few enough, and else a sample.

    The query is a box of non-negative inputs and bounds on single outputs.
    """
    (branch,) = branches(query.formula)
    box = stated_box(branch, query.inputs)
    if box is None:
        raise SoundnessError("the starts are no box")
    firsts, counts = _ordinals(box)
    floats = math.prod(counts)
    if floats * layers <= MAX_EXHAUSTIVE_WORK:
        offsets = np.stack(np.unravel_index(np.arange(floats), counts), axis=1)
    else:
        offsets = np.array([[random.randrange(n) for n in counts] for _ in range(SAMPLES)])
    points = (offsets + firsts).astype(np.uint32).view(np.float32)
    runtime = Runtime(_batched(model))
    batches = (points[at : at + _BATCH] for at in range(0, len(points), _BATCH))
    return Sweep(floats, len(points), any(_meets(query, x, runtime.run(x)) for x in batches))


def _ordinals(box: Box) -> tuple[list[int], list[int]]:
    """Return each side's first bit pattern and its count. Non-negative floats are in that order."""
    ends = np.array([[float(end) for end in side] for side in box], np.float32)
    if not (ends.tolist() == list(map(list, box)) and (ends >= 0).all()):
        raise SoundnessError("a side is negative, or its ends are no float32")
    low, high = ends.view(np.uint32).astype(np.int64).T
    return low.tolist(), (high - low + 1).tolist()


def _batched(model: bytes) -> bytes:
    """Return the model with an open batch dimension."""
    opened = proto.ModelProto.FromString(model)
    for port in (*opened.graph.input, *opened.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    return bytes(opened.SerializeToString())


def _meets(query: Query, inputs: NDArray[np.float32], outputs: NDArray[np.float32]) -> bool:
    values = np.hstack([inputs, outputs]).astype(np.float64)
    met = np.ones(len(values), bool)
    for constraint in branches(query.formula)[0]:
        ((index, sign),) = constraint.form.terms
        bound: Rational = -constraint.form.constant
        if not (abs(sign) == 1 and float(bound) == bound):
            raise SoundnessError("a bound of the target is no float")
        met &= float(sign) * values[:, index] <= float(bound)
    return bool(met.any())
