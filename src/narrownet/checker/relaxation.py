"""Checks a "boxes" section of version 1: input splitting on the chain, in exact arithmetic.

Its first record is ["boxes", box], a box that holds the one that the case's starts state. That is
the open box with path "". Each further record takes an open box, in any order, and the section ends
when none is left.

- ["exact", path]: a section follows for the starts in this box.
- ["box", path, claims, cuts, trees, split]: the steps below, in order. A box inherits its parent's
  lines and live targets.

Neurons are numbered from 0 through the rows of the unrolled layers. Targets are numbered by step of
the horizon, and then as in the case. A target's rows are its constraints and then those of the
starts that have other than one term. A slope is an integer from 0 to 65,536, and stands for that
over 65,536. A leaky neuron is leak·z + (1 − leak)·relu(z).

- Claim [neuron, low, high, under, over]. Back-substitution through the lines so far shows low ≤ z ≤
  high on the box. A low above 0 or a high below 0 counts as 0, and a bound that is null or no
  better than the known one is skipped. The neuron gets the two slopes, and the lift max(0,
  −over·low, (1 − over)·high). A positive coefficient takes the lower line, and a negative one the
  upper.
- Cut [target, multipliers, [[neuron, under], …]]. Back-substitution of the weighted rows, with
  those lower slopes, gives a plane. The target's *part* of the box shrinks to where the plane can
  be at most 0, each input by itself. If nothing is left, the target is no longer live.
- Tree [target, nodes], in prefix order. After ["on", neuron] come the subtrees for z ≥ 0 and for z
  ≤ 0; after ["off", neuron], the other way round. ["leaf", multipliers, [[neuron, a], …]]
  back-substitutes the weighted rows through all layers. A listed neuron's c·relu(z) becomes a·z
  plus the least of c·relu(z) − a·z, over 0 and those of its bounds that its sign allows. Every
  other neuron must have one line. The plane must be positive on the box. Then the target is no
  longer live.
- Split is null if no target is live. Otherwise it is [box, axis, middle]: that box holds each live
  target's part, and its halves become open, with 0 and 1 added to the path.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat, fmpz, fmpz_mat
from numpy.typing import NDArray

from narrownet.checker.terms import Section, index, number, require
from narrownet.model.affine import Affine
from narrownet.model.numbers import Box, Rational
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import Record, Records
from narrownet.model.query import box_constraints, stated_box

Exact: TypeAlias = NDArray[np.object_]  # of flint's integers and rationals
Signs: TypeAlias = dict[int, str]

SLOPES = 2**16
MAX_LAYERS = 100_000
_ROWS_AT_ONCE = 64
# Per neuron: low ≤ z ≤ high (around 0; None if unknown), under·z ≤ SLOPES·relu(z) ≤ over·z + lift.
_LOW, _HIGH, _UNDER, _OVER, _LIFT = range(5)


def _exact(value: Rational) -> Any:
    return fmpq(int(value.numerator), int(value.denominator))


def _integers(forms: Sequence[Affine], size: int) -> tuple[Exact, int]:
    """Return the forms, each with its constant last, times a common denominator; and that."""
    rows = [(*form.terms, (size, form.constant)) for form in forms]
    scale = math.lcm(*{int(a.denominator) for row in rows for _, a in row})
    matrix = np.zeros((len(rows), size + 1), object)
    for r, row in enumerate(rows):
        for i, a in row:
            matrix[r, i] = fmpz(int(a * scale))
    return matrix, scale


def _least(planes: Exact, box: Exact) -> Any:
    slopes = planes[:, :-1]
    return (slopes * np.where(slopes < 0, box[:, 1], box[:, 0])).sum(axis=1) + planes[:, -1]


class _Unrolled:
    """The network applied up to the last step. Its neurons are numbered in order."""

    def __init__(self, problem: Problem) -> None:
        require(problem.network.piecewise_linear, "the network is not piecewise linear")
        layers, steps = problem.network.layers, problem.horizon.last
        require(steps is not None and steps * len(layers) <= MAX_LAYERS, "too many steps to unroll")
        require(not problem.disturbances, "boxes do not cover disturbances")
        require(all(layer.activation.arity == 1 for layer in layers), "boxes do not cover gates")
        self.layers = layers * (steps or 0)
        self.weights = [_integers(layer.rows, layer.inputs) for layer in layers] * (steps or 0)
        self.used = [matrix != 0 for matrix, _ in self.weights[: len(layers)]] * (steps or 0)
        once = self.weights[: len(layers)]
        self.matrices = [fmpq_mat(m.tolist()) / unit for m, unit in once] * (steps or 0)
        self.starts = np.cumsum([0, *(layer.size for layer in self.layers)])
        # A carried row lies on the line of slope 1. A ReLU has no lines until they are claimed.
        self.unclaimed = np.array([[None, None, SLOPES, SLOPES, 0]] * self.starts[-1], object)
        self.unclaimed.shape = (-1, 5)
        for start, layer in zip(self.starts, self.layers, strict=False):
            self.unclaimed[start : start + layer.bends, _LIFT] = None

    def planes(self, forms: Exact, depth: int, lines: Exact) -> tuple[Exact, int]:
        """Return planes over the start below forms of layer `depth`'s inputs, and their scale."""
        scale, constant = 1, forms[:, -1] + fmpq(0)
        columns = np.flatnonzero((forms[:, :-1] != 0).any(axis=0))
        slopes = forms[:, columns]
        for d in reversed(range(depth)):
            (weights, unit), leak = self.weights[d], self.layers[d].activation.parameter
            _, _, under, over, lift = lines[self.starts[d] + columns].T
            require(all(value is not None for value in lift), "a neuron is used before its claim")
            # The activation is (p·z + (q − p)·relu(z)) / q.
            p, q = int(leak.numerator), int(leak.denominator)
            under, over = p * SLOPES + (q - p) * under, p * SLOPES + (q - p) * over
            loose = np.flatnonzero((lift != 0) | (under != over))
            upper = slopes[:, loose] < 0 if q > p else slopes[:, loose] > 0
            lifts, below = fmpq_mat(len(loose), 1, lift[loose].tolist()).numer_denom()
            lost = np.where(upper, slopes[:, loose], 0) @ np.fromiter(lifts.entries(), object)
            factors = np.tile(under, (len(slopes), 1))
            factors[:, loose] = np.where(upper, over[loose], under[loose])
            live = (under != 0) | (over != 0)
            rows = columns[live]
            columns = np.flatnonzero(self.used[d][rows, :-1].any(axis=0))
            left = slopes[:, live] * factors[:, live]
            right = weights[np.ix_(rows, [*columns, -1])]
            a, b = (fmpz_mat(len(m), m.shape[1], m.ravel().tolist()) for m in (left, right))
            product = np.fromiter((a * b).entries(), object).reshape(len(left), -1)
            constant = (constant * (q * SLOPES) + lost * fmpq(q - p, below)) * unit + product[:, -1]
            slopes, scale = product[:, :-1], scale * q * SLOPES * unit
        planes = np.zeros(
            (len(forms), self.layers[0].inputs + 1 if depth else forms.shape[1]), object
        )
        planes[:, columns], planes[:, -1] = slopes, constant
        return planes, scale

    def pushed(self, form: Affine, depth: int, lines: Exact, pushes: Any, signs: Signs) -> Exact:
        """Return a plane over the start that is below a form wherever the signs are as given."""
        given = {index(k, len(lines)): _exact(number(push)) for k, push in pushes}
        plane = [fmpq(0)] * (self.layers[-1].outputs + 1)
        for d in reversed(range(len(self.layers) + 1)):
            if d == depth:
                plane[-1] += _exact(form.constant)
                for i, weight in form.terms:
                    plane[i] += _exact(weight)
            if d:
                *slopes, constant = plane
                leak = _exact(self.layers[d - 1].activation.parameter)
                for i, slope in enumerate(slopes):
                    k, bent = int(self.starts[d - 1]) + i, slope * (1 - leak)
                    low, high, under, over, lift = lines[k]
                    if (push := given.get(k)) is None:
                        require(lift == 0 and under == over, "an unstable neuron has no push")
                        push = bent * over / SLOPES
                    else:
                        # bent·relu(z) − push·z is least at an end of the range of z, or at 0.
                        left = 0 if signs.get(k) == "on" else -push * low
                        right = 0 if signs.get(k) == "off" else (bent - push) * high
                        constant += min(0, left, right)
                    slopes[i] = push + slope * leak
                plane = (fmpq_mat([slopes]) * self.matrices[d - 1]).entries()
                plane[-1] += constant
        return np.array(plane, object)

    def tilted(self, lines: Exact, slopes: Any) -> Exact:
        """Return `lines` with other lower slopes for some ReLUs. Any from 0 to 1 is sound."""
        lines = lines.copy() if slopes else lines
        for k, under in slopes:
            is_relu = self.unclaimed[index(k, len(lines)), _LIFT] is None
            require(is_relu, "a slope is not a ReLU's")
            lines[k, _UNDER] = index(under, SLOPES + 1)
        return lines

    def claim(self, claims: Any, lines: Exact, box: Exact) -> None:
        """Prove the bounds claimed for some neurons, and put the claimed lines in `lines`."""

        def layer_of(claim: Any) -> int:
            return int(self.starts.searchsorted(index(claim[0], len(lines)), "right")) - 1

        for d, group in groupby(claims, layer_of):
            (weights, unit), sides = self.weights[d], []
            for k, low, high, under, over in group:
                line = lines[k]
                require(k - self.starts[d] < self.layers[d].bends, "a claim is not about a ReLU")
                for side, sign, written in ((_LOW, 1, low), (_HIGH, -1, high)):
                    if written is not None:
                        value = sign * min(sign * _exact(number(written)), fmpq(0))
                        if line[side] is None or sign * value > sign * line[side]:
                            line[side] = value
                            sides.append((weights[k - self.starts[d]] * sign, value * sign))
                line[_UNDER], line[_OVER] = index(under, SLOPES + 1), index(over, SLOPES + 1)
                left = -over * line[_LOW] if over else 0
                line[_LIFT] = max(0, left, (SLOPES - over) * line[_HIGH] if over < SLOPES else 0)
            for first in range(0, len(sides), _ROWS_AT_ONCE):
                forms, values = zip(*sides[first : first + _ROWS_AT_ONCE], strict=True)
                planes, scale = self.planes(np.array(forms), d, lines)
                pairs = zip(_least(planes, box), values, strict=True)
                require(all(a >= b * scale * unit for a, b in pairs), "a claimed bound is not met")


def _narrow(part: Exact, plane: Exact, box: Exact) -> bool:
    """Narrow `part` to where a plane can be at most 0 on `box`; return whether any is left."""
    (least,) = _least(plane[None], box)
    for i, slope in enumerate(plane[:-1]):
        if slope > 0:
            part[i, 1] = min(part[i, 1], box[i, 0] - least / slope)
        elif slope < 0:
            part[i, 0] = max(part[i, 0], box[i, 1] - least / slope)
    return bool(least <= 0 and (part[:, 0] <= part[:, 1]).all())


def _sides(box: Box) -> Exact:
    return np.array([[_exact(low), _exact(high)] for low, high in box], object).reshape(-1, 2)


def _box(written: Any, size: int) -> Box:
    require(len(written) == size, "a box has the wrong number of sides")
    return tuple((number(low), number(high)) for low, high in written)


def _inside(inner: Exact, outer: Exact) -> bool:
    return bool((outer[:, 0] <= inner[:, 0]).all() and (inner[:, 1] <= outer[:, 1]).all())


def check(problem: Problem, case: Case, first: Record, records: Records, section: Section) -> None:
    """Consume one section; return only if it shows that no start of `case` reaches a target."""
    network, n, horizon = _Unrolled(problem), problem.states, problem.horizon
    _, written = first
    root, stated = _box(written, n), stated_box(case.init, n)
    require(stated is not None and _inside(_sides(stated), _sides(root)), "Init is not covered")
    slanted = [c.form for c in case.init if len(c.form.terms) != 1]
    targets = [(t, p) for t in range(horizon.first, (horizon.last or 0) + 1) for p in case.targets]

    def weighed(k: Any, multipliers: Any) -> tuple[int, Affine, Exact]:
        """Return a sum of a target's rows: the depth and the form of one part, and a plane."""
        (step, target), reached, start = targets[index(k, len(targets))], Affine(), Affine()
        for row, weight in multipliers:
            require(number(weight) > 0, "a multiplier is not positive")
            if index(row, len(target) + len(slanted)) < len(target):
                reached += target[row].form * number(weight)
            else:
                start += slanted[row - len(target)] * number(weight)
        plane = np.array([_exact(a) for a in (*start.dense(n), start.constant)], object)
        return step * len(problem.network.layers), reached, plane

    unchecked = {"": (root, network.unclaimed, set(range(len(targets))))}
    while unchecked:
        kind, path, *rest = next(records)
        box, lines, live = unchecked.pop(path)
        if kind == "exact" and not rest:
            section(problem, Case(case.init + box_constraints(box), case.targets))
            continue
        require(kind == "box", "a box's record should be here")
        (claims, cuts, trees, split), sides, lines = rest, _sides(box), lines.copy()
        network.claim(claims, lines, sides)
        parts = {k: sides.copy() for k in live}
        for k, multipliers, slopes in cuts:
            depth, reached, start = weighed(k, multipliers)
            form, unit = _integers([reached], problem.network.outputs if depth else n)
            (plane,), scale = network.planes(form, depth, network.tilted(lines, slopes))
            if k in parts and not _narrow(parts[k], plane + start * (unit * scale), sides):
                del parts[k]
        for k, nodes in trees:
            waiting: list[Signs] = [{}]
            for kind, *node in nodes:
                signs = waiting.pop()
                if kind == "leaf":
                    depth, reached, start = weighed(k, node[0])
                    plane = network.pushed(reached, depth, lines, node[1], signs) + start
                    require(_least(plane[None], sides)[0] > 0, "a leaf does not refute its target")
                else:
                    neuron, other = index(node[0], len(lines)), {"on": "off", "off": "on"}[kind]
                    waiting += [signs | {neuron: other}, signs | {neuron: kind}]
            require(not waiting, "a tree of signs is cut short")
            parts.pop(k, None)
        if split is None:
            require(not parts, "a target is not refuted on a box")
            continue
        box, axis, middle = _box(split[0], n), index(split[1], n), number(split[2])
        require(all(_inside(part, _sides(box)) for part in parts.values()), "a box shrinks too far")
        for side, half in (("0", (box[axis][0], middle)), ("1", (middle, box[axis][1]))):
            unchecked[path + side] = ((*box[:axis], half, *box[axis + 1 :]), lines, set(parts))
