"""Finds a box whose part with B ≤ 0 is invariant, holds the starts and misses the unsafe set.

Searches need a box, so the set is cut off at one, which must then hold the runs too. It grows until
it does. model/certificates/barrier.py has the conditions.
"""

from dataclasses import replace

from narrownet.domains.affine.program import Program
from narrownet.model.budget import Budget
from narrownet.model.certificates.barrier import (
    LEAVES,
    holds_starts,
    keeps_within,
    misses,
    never_crossed,
    shifted,
    widened,
)
from narrownet.model.certificates.conditions import (
    PLACE,
    Condition,
    chain_rule_fails,
    faces,
    inline,
)
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.graph import Graph
from narrownet.model.numbers import ONE, ZERO, Box, Rational, as_text
from narrownet.model.problem import Region
from narrownet.model.proof import Record, written_box, written_form
from narrownet.model.query import Constraint
from narrownet.model.system.circuit import Circuit
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.conditions import Failure, violated
from narrownet.verifier.certificates.draft import Draft
from narrownet.verifier.certificates.local import unexcused

_GROWTHS, _BRIEF_SECONDS = 12, 5.0


def portable(function: Graph) -> tuple[Graph, Record]:
    """Return a function as the checker will build it, and as proofs write it."""
    placed, circuit = Circuit(function.inputs), Circuit(function.inputs)
    (value,), operators = inline(placed, function, placed.inputs), []
    for activation, arguments in placed.neurons.values():
        # A graph groups its operators by their places, which a proof does not have.
        circuit.neuron(replace(activation, place=PLACE), *arguments)
        operators.append(
            [activation.name, as_text(activation.parameter), *map(written_form, arguments)]
        )
    return circuit.graph([value]), [operators, written_form(value)]


def separation(
    dynamics: Dynamics, function: Graph, safety: Safety, budget: Budget, proof: Draft
) -> tuple[int, Box] | Failure:
    """Return a sign and a box. Runs stay in its part with sign · function ≤ 0, which is safe.

    Authors differ on which side is the safe one, so it is the side that most starts are on.
    """
    starts = sampling.inside(safety.start, 1024)
    counted = starts[sampling.meets(safety.initially, starts)] if safety.initially else starts
    counted = counted if len(counted) else starts.mean(axis=0, keepdims=True)
    values = sampling.values(Program(function), counted)
    sign = -1 if (values > 0).sum() > (values < 0).sum() else 1
    barrier, parts = shifted(function, ZERO, sign), proof.fresh()
    if failure := violated(unexcused(holds_starts(barrier, safety), parts), budget, parts):
        return failure
    box = _enclosing(barrier, safety.start, budget)
    if box is None:
        # The set is then cut off where the runs end. It must still be clear of the unsafe set.
        wide = widened(safety.start, 2**_GROWTHS * _size(safety.start))
        clear = misses(dynamics, barrier, wide, safety.unsafe)
        overlap = violated(clear, budget.slice(_BRIEF_SECONDS))
        if overlap and overlap.point:
            return overlap
    found = invariant(dynamics, barrier, box or safety.start, safety.unsafe, budget, parts)
    if isinstance(found, Failure):
        return found
    proof.add(["barrier", sign, written_box(found), 0], parts)
    return sign, found


def _enclosing(barrier: Graph, start: Box, budget: Budget) -> Box | None:
    """Return a box around the starts with barrier > 0 on all its faces, if one is found."""
    circuit = Circuit(len(start))
    within = Constraint(inline(circuit, barrier, circuit.inputs)[0])
    for growth in range(2 * _GROWTHS):
        budget.check()
        box = widened(start, _size(start) * Rational(3, 53) * Rational(3, 2) ** growth)
        if not (failure := violated(Condition(circuit, faces(box), [("", (within,))]), budget)):
            return box
        if failure.undefined:
            break
    return None


def invariant(
    dynamics: Dynamics, barrier: Graph, box: Box, unsafe: Region, budget: Budget, proof: Draft
) -> Box | Failure:
    """Return a box around this one, whose part with barrier ≤ 0 is invariant and safe."""
    if cause := chain_rule_fails(dynamics, barrier):
        return Failure(cause)
    held = _confining(dynamics, barrier, box, budget, proof)
    if isinstance(held, Failure):
        # With no such box, another may still show a point at which the function is wrong.
        box, proof = box if held.undefined else widened(box, 4 * _size(box)), Draft()
    else:
        box = held
    failure = violated(misses(dynamics, barrier, box, unsafe), budget, proof) or violated(
        unexcused(never_crossed(dynamics, barrier, box), proof), budget, proof
    )
    return failure if failure and (failure.point or held is box) else held


def _size(box: Box) -> Rational:
    return max(high - low for low, high in box) or ONE


def _confining(
    dynamics: Dynamics, barrier: Graph, box: Box, budget: Budget, proof: Draft
) -> Box | Failure:
    """Return a box around this one that no run leaves while barrier ≤ 0."""
    sides, least = [list(side) for side in box], _size(box)
    growths, parts, settled = [0] * (2 * len(box)), [proof] * (2 * len(box)), 0
    for turn in range(len(growths) ** 2 * (_GROWTHS + 1)):
        budget.check()
        box, (i, upper) = tuple((a, b) for a, b in sides), divmod(face := turn % len(growths), 2)
        parts[face] = proof.fresh()
        failure = violated(keeps_within(dynamics, barrier, box, face), budget, parts[face])
        settled = 0 if failure else settled + 1
        if settled == len(growths):
            proof.add(*parts)
            return box
        if failure:
            if failure.undefined and not failure.point:
                return failure
            if growths[face] == _GROWTHS:
                break
            growths[face] += 1
            # An odd factor keeps faces from touching the set, or each other's images.
            sides[i][upper] += (2 * upper - 1) * least * Rational(13, 53) * 2 ** (growths[face] - 1)
    return Failure(LEAVES)
