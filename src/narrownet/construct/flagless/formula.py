"""A CNF formula as a feed-forward network of width 3, with the input and margin of width 4.

y counts the true literals of each clause in a field of bits. The clause that closes next has the
whole part, and the others fill less than half a unit below it.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from narrownet.construct.flagless import guess
from narrownet.construct.formula import formula_notes, ordered_clauses, require_depth
from narrownet.construct.gadgets import indicator
from narrownet.model.network import Network
from narrownet.model.numbers import Rational


def flagless_formula(clauses: Sequence[Sequence[int]], variables: int) -> Network:
    """Return the network. Its depth is linear in the length of the formula."""
    kept, heights, order = ordered_clauses(clauses)
    bits = [len(clause).bit_length() for clause in kept]
    require_depth(2 * sum(map(len, kept)) + 2 * sum(bits) + len(kept) + len(order))
    places = list(accumulate(n + 1 for n in bits))
    occurrences = defaultdict(list)
    for place, clause in zip(places, kept, strict=True):
        for literal in sorted(clause):
            occurrences[abs(literal)].append((place, literal < 0))
    p, closed, point = guess.begin(), 0, 0
    for read, variable in enumerate([*order, None]):
        for place, negated in occurrences[variable] if variable else ():
            guess.add_bit(p, Rational(2) ** (point - place), negated)
        guess.next_bit(p)
        # Only now have invalid digits among the first `read` taken x to 0. A later one spoils only
        # the fields of later clauses.
        while closed < len(kept) and heights[closed] <= read:
            p.y *= 1 << (places[closed] - point)
            guess.require(p, 1)
            for bit in reversed(range(bits[closed])):
                here = indicator(p, 1 << bit)
                p.y -= here * (1 << bit)
            point, closed = places[closed], closed + 1
    return guess.finish(p, formula_notes(variables, order))
