"""A CNF formula as a feed-forward network of width 4, from one number to one number.

The input x holds an assignment in reflected digits: 4x ∈ [1, 2] is false with the rest 4x − 1, and
4x ∈ [3, 4] is true with the rest 4 − 4x. The output is the flag: 0 at the middle of a satisfying
assignment's interval, and 1 or more outside all such intervals.
"""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from narrownet.construct.gadgets import EITHER, FALSE, TRUE, pop
from narrownet.construct.ordering import closing_order
from narrownet.construct.registers import Program
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Rational
from narrownet.model.query import Query

MAX_FORMULA_LAYERS = 500_000
NOTES_VERSION = 1
QUERY = Query.boxes([(0, 1)], [(None, "1/2")])


def ordered_clauses(
    clauses: Sequence[Sequence[int]],
) -> tuple[list[frozenset[int]], list[int], list[int]]:
    """Return the clauses that matter, how many variables close each, and the variables' order."""
    sets = dict.fromkeys(frozenset(clause) for clause in clauses)
    kept = [clause for clause in sets if not any(-literal in clause for literal in clause)]
    used = len({abs(literal) for clause in kept for literal in clause})
    # This many layers are needed in any order; refuse before looking for a good one.
    require_depth(max(2 * len(kept), sum(map(len, kept)), used))
    order = closing_order(kept)
    place = {variable: i for i, variable in enumerate(order, 1)}

    def last(clause: frozenset[int]) -> int:
        return max((place[abs(literal)] for literal in clause), default=0)

    kept.sort(key=lambda clause: (last(clause), len(clause)))
    return kept, list(map(last, kept)), order


def compile_formula(clauses: Sequence[Sequence[int]], variables: int) -> Network:
    """Return the network. Its notes hold the order in which it reads the variables."""
    kept, heights, order = ordered_clauses(clauses)
    require_depth(sum(h + 1 for h in heights) + sum(h + 2 for h in set(heights)))
    p = Program(4, inputs=1)
    p.y, p.flag = p.x, Affine()
    if not kept:
        _validate(p, 0)
    for height, group in groupby(zip(heights, kept, strict=True), itemgetter(0)):
        # Checking the digits any earlier or later makes a verifier's search explode.
        _validate(p, height)
        for _, clause in group:
            _test(p, clause, order[:height])
    return p.finish([p.flag], formula_notes(variables, order))


def formula_notes(variables: int, order: list[int]) -> dict[str, object]:
    """Return the notes of a network that reads the variables in this order."""
    return {"formula": {"version": NOTES_VERSION, "variables": variables, "order": order}}


def require_depth(layers: int) -> None:
    """Raise `InputError` if a formula's network would be too deep."""
    if layers > MAX_FORMULA_LAYERS:
        raise InputError(f"the formula needs over {MAX_FORMULA_LAYERS:,} layers; use a smaller one")


def _settle(p: Program, penalty: tuple[int, int]) -> None:
    """flag += ReLU(a·y + b) for a penalty (a, b), and y is a copy of x again."""
    paid = p.bend(p.y * penalty[0] + penalty[1])
    p.flag += paid
    p.y = p.x


def _validate(p: Program, height: int) -> None:
    """Add 1 or more to the flag unless `height` digits are valid and their rest is above ¼."""
    for _ in range(height + 1):
        p.reuse(pop, EITHER)
    p.reuse(_settle, (-4, 1))


def _test(p: Program, clause: frozenset[int], variables: Sequence[int]) -> None:
    """Add 4 times the rest to the flag, unless a true literal has zeroed y for good."""
    for variable in variables:
        p.reuse(pop, FALSE if variable in clause else TRUE if -variable in clause else EITHER)
    p.reuse(_settle, (4, 0))


def read_assignment(notes: object, x: Rational) -> list[int]:
    """Return one true literal for each variable. A variable that no clause needs is false."""
    match notes:
        case {"version": version, "variables": int(variables), "order": list(order)} if (
            version == NOTES_VERSION
            and variables <= 2 * MAX_FORMULA_LAYERS
            and all(isinstance(variable, int) for variable in order)
        ):
            true = set()
            for variable in order:
                if 8 * x >= 5:
                    true.add(variable)
                x = min(4 * x - 1, 4 - 4 * x)
            return [v if v in true else -v for v in range(1, variables + 1)]
    raise InputError("damaged or of another version; reduce the formula again", "notes.formula")
