"""Turns the kernels' log into the records of a "boxes" section (docs/proofs.md)."""

from collections.abc import Iterable, Iterator
from typing import Any

from narrownet.model.numbers import Rational, as_text
from narrownet.model.proof import Record

# As in domains/linear/circuit.h.
SLOPES = 2**16
LOG_BOX, LOG_CLAIM, LOG_CUT, LOG_WEIGHT, LOG_SLOPE, LOG_SIDE, LOG_SPLIT = range(7)
LOG_TREE, LOG_PHASE, LOG_LEAF, LOG_PUSH = range(7, 11)


def box_records(log: Iterable[tuple[float, ...]], prefix: str) -> Iterator[Record]:
    """Yield a record for each box in the log of a call on the box with path `prefix`."""
    record: list[Any] = []
    sides: list[list[str]] = []
    # The multipliers, and the slopes or pushes, of the cut or leaf that is being read.
    weights: list[Any] = []
    extras: list[Any] = []
    for tag, a, b, c, under, over in log:
        if tag == LOG_BOX:
            if record:
                yield record
            record, sides = ["box", prefix + bin((int(a) << 32) + int(b))[3:], [], [], [], None], []
        elif tag == LOG_CLAIM:
            # Of a stable neuron, all that matters is its side of 0.
            low = _text(min(b, 0)) if c > 0 or over else None
            high = _text(max(c, 0)) if b < 0 else None
            record[2].append([int(a), low, high, int(under * SLOPES), int(over * SLOPES)])
        elif tag == LOG_CUT:
            record[3].append([int(a), weights := [], extras := []])
        elif tag == LOG_TREE:
            record[4].append([int(a), []])
        elif tag == LOG_PHASE:
            record[4][-1][1].append(["on" if b else "off", int(a)])
        elif tag == LOG_LEAF:
            record[4][-1][1].append(["leaf", weights := [], extras := []])
        elif tag == LOG_WEIGHT:
            weights.append([int(a), _text(b)])
        elif tag == LOG_SLOPE:
            extras.append([int(a), int(b * SLOPES)])
        elif tag == LOG_PUSH:
            extras.append([int(a), _text(b)])
        elif tag == LOG_SIDE:
            sides.append([_text(a), _text(b)])
        else:
            record[5] = [sides, int(a), _text(b)]
    if record:
        yield record


def _text(value: float) -> str:
    return as_text(Rational(value))
