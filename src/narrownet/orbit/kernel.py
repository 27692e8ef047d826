"""The compiled loop of `shifts`. Importing this module loads numba, which takes a second.

A *lane* is a number in fixed point: a signed word, its head, and below that a stack of further
bits, as 32-bit limbs with the lowest first. The lowest bit on a stack is always 1, so a lane equals
its head exactly when its stack is empty.

Nothing wraps: `shifts` admits a row only if its bounds, and their images, are within ±2^60.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Words = NDArray[np.int64]

# What a row says of each lane: within [LOW, HIGH], it becomes (lane − BASE)·2^SHIFT + IMAGE.
LOW, HIGH, SHIFT, BASE, IMAGE = range(5)
# Rows form a tree under row 0, in which a child continues its parent. 0 also means "none".
# LIKELY is the row that last came after this one; from NEXT on are single steps that did.
STEPS, CHILD, SIBLING, LIKELY, NEXT = range(5)
LINKS = 12
# A move shifts in at most two parts, each of less than a limb.
_PART = 31
MAX_SHIFT = 2 * _PART
# Unsigned indices spare numba its test for negative ones.
_ONE = np.uint64(1)


@njit(inline="always")  # type: ignore[untyped-decorator]
def _fits(rows: Words, row: int, heads: Words, depths: Words) -> bool:
    inside = True
    for lane in range(len(heads)):
        head = heads[lane]
        inside &= (rows[row, lane, LOW] <= head) & (
            head + (depths[lane] > 0) <= rows[row, lane, HIGH]
        )
    return inside


_SIGNATURE = "(i8[:, :, ::1], i8[:, ::1], i8[::1], i8[::1], u4[:, ::1], i8, i8, i8)"


@njit(_SIGNATURE, cache=True, nogil=True)  # type: ignore[untyped-decorator]
def advance(
    rows: Words,
    links: Words,
    heads: Words,
    depths: Words,
    stacks: NDArray[np.uint32],
    last: int,
    limit: int,
    moves: int,
) -> tuple[int, int, int]:
    """Take at most `limit` steps in `moves` moves, for which the stacks must have room.

    Return the steps taken, the last row applied, and the row that is next; 0 if none fits.
    """
    done = 0
    while True:
        row = links[last, LIKELY]
        if row == 0 or links[row, STEPS] > limit - done or not _fits(rows, row, heads, depths):
            if done == limit:
                return done, last, 0
            column = NEXT
            row = links[last, column]
            while row and not _fits(rows, row, heads, depths):
                column += 1
                row = links[last, column] if column < LINKS else 0
            if row == 0:
                row = links[0, CHILD]
                while row and not _fits(rows, row, heads, depths):
                    row = links[row, SIBLING]
                if row == 0:
                    return done, last, 0
                links[last, min(column, LINKS - 1)] = row
        longer = links[row, CHILD]
        while longer:
            if links[longer, STEPS] <= limit - done and _fits(rows, longer, heads, depths):
                row, longer = longer, links[longer, CHILD]
            else:
                longer = links[longer, SIBLING]
        if moves == 0:
            return done, last, row
        for lane in range(len(heads)):
            head, depth = heads[lane] - rows[row, lane, BASE], depths[lane]
            shift = rows[row, lane, SHIFT]
            while shift > 0:
                part = min(shift, _PART)
                count = min(part, depth)
                depth -= count
                limb, offset = np.uint64(depth >> 5), depth & 31
                bits = np.int64(stacks[lane, limb]) >> offset
                bits |= (np.int64(stacks[lane, limb + _ONE]) & 0x7FFFFFFF) << (32 - offset)
                head = (head << part) + ((bits & ((1 << count) - 1)) << (part - count))
                shift -= part
            while shift < 0:
                count = min(-shift, _PART)
                bits = head & ((1 << count) - 1)
                head >>= count
                shift += count
                while depth == 0 and count and not bits & 1:
                    bits >>= 1
                    count -= 1
                limb, offset = np.uint64(depth >> 5), depth & 31
                bits = (bits << offset) | (np.int64(stacks[lane, limb]) & ((1 << offset) - 1))
                stacks[lane, limb] = bits & 0xFFFFFFFF
                stacks[lane, limb + _ONE] = bits >> 32
                depth += count
            heads[lane], depths[lane] = head + rows[row, lane, IMAGE], depth
        done += links[row, STEPS]
        links[last, LIKELY] = row
        last = row
        moves -= 1
