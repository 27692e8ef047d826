"""Exact interval arithmetic on affine forms, and through layers of ReLU and leaky ReLU."""

from collections.abc import Iterable

from narrownet.model.affine import Affine
from narrownet.model.network import Layer
from narrownet.model.numbers import ONE, ZERO, Box, Interval, Rational
from narrownet.model.query import Constraint, Polytope


def cube(size: int) -> Box:
    """Return the unit cube."""
    return ((ZERO, ONE),) * size


def form_range(form: Affine, box: Box) -> Interval:
    """Return the least and the greatest value of a form on a box."""
    low = sum((a * box[i][a < 0] for i, a in form.terms), form.constant)
    return low, sum((a * box[i][a > 0] for i, a in form.terms), form.constant)


def fails(box: Box, constraint: Constraint) -> bool:
    """Whether no point of the box meets the constraint."""
    least = form_range(constraint.form, box)[0]
    return least >= 0 if constraint.strict else least > 0


def misses(box: Box, polytopes: Iterable[Polytope]) -> bool:
    """Whether each polytope has a constraint that no point of the box meets."""
    return all(any(fails(box, c) for c in polytope) for polytope in polytopes)


def lies_in(box: Box, polytopes: Iterable[Polytope]) -> bool:
    """Whether one of the polytopes holds the whole box."""
    return any(all(fails(box, c.negated()) for c in polytope) for polytope in polytopes)


def bent_range(form: Affine, weight: Rational, argument: Affine, box: Box) -> Interval:
    """Return an interval that holds form + weight·ReLU(argument) on a box.

    That is the greater or the lesser of two forms, which gives a clamp its true range.
    """
    off, on = form_range(form, box), form_range(form + argument * weight, box)
    pick = max if weight > 0 else min
    return pick(off[0], on[0]), pick(off[1], on[1])


def row_ranges(layer: Layer, box: Box) -> Box:
    """Return the range of each pre-activation, given a box of inputs."""
    return tuple(form_range(row, box) for row in layer.rows)


def output_ranges(layer: Layer, ranges: Box) -> Box:
    """Return the range of each output, given those of the pre-activations."""
    extremes = [
        [layer.activation(u) for u in (low, high, min(max(ZERO, low), high))]
        for low, high in ranges[: layer.bends]
    ]
    return (*((min(values), max(values)) for values in extremes), *ranges[layer.bends :])
