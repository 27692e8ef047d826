"""Checks leaps: boxes on which many steps are one affine map."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from narrownet.checker import chain
from narrownet.checker.terms import index, number, require
from narrownet.model.affine import Affine
from narrownet.model.facts import Facts
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Polytope

# A short proof can double a map's numbers with each leap; refuse before memory runs out.
MAX_LEAP_BITS = 2**27


class Leap(NamedTuple):
    """On `box`, `steps` steps give `image`. If `safe`, no target is met before the last of them."""

    box: Polytope
    steps: int
    image: list[Affine]
    safe: bool

    def after(self, facts: Facts, values: Sequence[Affine]) -> list[Affine]:
        """Return the state `steps` steps after `values`, which must evidently lie in the box."""
        inside = all(facts.evident(side.substitute(values)) for side in self.box)
        require(inside, "a leap is taken from outside its box")
        return [form.substitute(values) for form in self.image]


def derive_leap(problem: Problem, case: Case, known: Sequence[Leap], box: Any, parts: Any) -> Leap:
    """Return the leap that takes earlier leaps in turn, or one step if there are no `parts`."""
    size = problem.network.inputs
    require(size == problem.states == problem.network.outputs == len(box), "a leap does not fit")
    facts, values = Facts(0).extend(tuple((number(low), number(high)) for low, high in box))
    leaps = [known[index(part, len(known))] for part in parts]
    if not leaps:
        safe = all(facts.misses(target, values) for target in case.targets)
        for layer in chain.layers(problem):
            after, values = facts.through(layer, [row.substitute(values) for row in layer.rows])
            require(after.size == size, "a neuron may change sides on a leap's box")
        return Leap(facts.constraints, 1, values, safe)
    for leap in leaps:
        values = leap.after(facts, values)
        numbers = [a for form in values for _, a in (*form.terms, (0, form.constant))]
        bits = max(max(a.numerator.bit_length(), a.denominator.bit_length()) for a in numbers)
        require(bits <= MAX_LEAP_BITS, "a leap's numbers are too long to check")
    steps = sum(leap.steps for leap in leaps)
    return Leap(facts.constraints, steps, values, all(leap.safe for leap in leaps))
