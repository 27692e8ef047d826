"""An order of a formula's variables in which clauses close early, so that a search prunes early."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

# Greedy orders from different first variables are compared until this many literals were visited.
EFFORT = 200_000


def closing_order(clauses: Sequence[frozenset[int]]) -> list[int]:
    """Return the variables that occur, in the cheapest order found."""
    uses: defaultdict[int, list[int]] = defaultdict(list)
    for i, clause in enumerate(clauses):
        for literal in clause:
            uses[abs(literal)].append(i)
    tries = max(1, EFFORT // (1 + sum(len(clause) * min(len(clause), 3) for clause in clauses)))
    firsts = sorted(uses, key=lambda variable: (-len(uses[variable]), variable))[:tries]
    return min((_greedy(clauses, uses, first) for first in firsts), default=(0.0, []))[1]


def _greedy(
    clauses: Sequence[frozenset[int]], uses: Mapping[int, list[int]], first: int
) -> tuple[float, list[int]]:
    """Always take the variable that best closes clauses. Return log₂ of the cost, and the order.

    The cost is the layers that live assignments pass, were the clauses independent.
    """
    unread = [len(clause) for clause in clauses]
    score = {variable: len(used) for variable, used in uses.items()}
    queue = sorted([(-math.inf, first), *((-points, v) for v, points in score.items())])
    order: list[int] = []
    live = cost = 0.0
    while score:
        _, variable = heapq.heappop(queue)
        if score.pop(variable, None) is None:
            continue
        order.append(variable)
        live += 1
        for i in uses[variable]:
            unread[i] -= 1
            if unread[i] == 0:
                spent = live + math.log2(len(order))
                cost = max(cost, spent) + math.log2(1 + 2 ** -abs(cost - spent))
                live += math.log2(1 - 0.5 ** len(clauses[i]))
            elif unread[i] <= 2:
                for other in score.keys() & set(map(abs, clauses[i])):
                    score[other] += 64 if unread[i] == 1 else 8
                    heapq.heappush(queue, (-score[other], other))
    return cost, order
