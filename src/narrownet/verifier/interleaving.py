"""Shares time among searches that are written as generators."""

import heapq
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def interleaved(searches: Iterable[tuple[Iterator[T], float]]) -> Iterator[T]:
    """Yield from whichever search has had least time for its weight, until all have ended."""
    queue = [(0.0, i, search, weight) for i, (search, weight) in enumerate(searches)]
    while queue:
        spent, i, search, weight = heapq.heappop(queue)
        started = time.perf_counter()
        for item in search:
            heapq.heappush(
                queue, (spent + (time.perf_counter() - started) / weight, i, search, weight)
            )
            yield item
            break
