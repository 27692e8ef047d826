"""Backward reachability: before each layer, halfspaces that hold the preimage of the targets.

They are the targets' own constraints, pulled back through the weights. A run that leaves one can
meet no target, so the forward search prunes it.
"""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple, TypeAlias

from narrownet.model.budget import Budget
from narrownet.model.numbers import ZERO, Rational
from narrownet.verifier.enumeration.piece import Halfspace, Span, Vector, primitive
from narrownet.verifier.enumeration.stage import IntegerLayer, Row

Halfspaces: TypeAlias = tuple[Halfspace, ...]

_MAX_PER_LAYER = 8
# Proving one takes a polyhedron with a dimension for each of the layer's inputs and neurons.
_MAX_WIDTH = 64


def preimages(
    layers: Sequence[IntegerLayer],
    states: int,
    targets: Sequence[Halfspaces],
    iterated: bool,
    budget: Budget,
) -> list[Halfspaces]:
    """Return the halfspaces before each layer; before the first, on the state alone.

    If `iterated`, a run that leaves one meets no target at any later step. Otherwise it meets none
    at the end of this one.
    """
    pull = _Pullback(layers, states, budget)
    wanted = _common(targets)
    if not iterated:
        return pull(wanted)
    # A constraint serves for ever if, once broken, it is broken again a step later.
    chains = {h: pull((h,)) for h in wanted}
    lasting = [chain for h, chain in chains.items() if any(_implies(a, h) for a in chain[0])]
    return [_strongest([h for chain in lasting for h in chain[i]]) for i in range(len(layers))]


class _Pullback:
    def __init__(self, layers: Sequence[IntegerLayer], states: int, budget: Budget) -> None:
        self.layers, self.states, self.budget = layers, states, budget
        self.known: dict[tuple[IntegerLayer, Halfspaces], Halfspaces] = {}

    def __call__(self, needed: Halfspaces) -> list[Halfspaces]:
        """Return, before each layer, halfspaces that hold whenever `needed` holds at the end."""
        result = []
        for layer in reversed(self.layers):
            needed = needed if max(layer.inputs, layer.size) <= _MAX_WIDTH else ()
            key = layer, needed
            if needed and key not in self.known:
                self.budget.check()
                pulled = _strongest([h for after in needed for h in _before(layer, after)])
                self.known[key] = pulled[:_MAX_PER_LAYER]
            needed = self.known[key] if needed else ()
            result.append(needed)
        end = self.states + 1
        result[-1] = tuple(Halfspace(f[:end], strict) for f, strict in needed if not any(f[end:]))
        return result[::-1]


def _edge(halfspace: Halfspace) -> tuple[Vector, tuple[Rational, bool]]:
    """Return the normal, and a key that is greater for the stronger of two parallel halfspaces."""
    (constant, *normal), strict = halfspace
    length = gcd(*normal) or 1
    return tuple([n // length for n in normal]), (Rational(constant, length), strict)


def _implies(stronger: Halfspace, weaker: Halfspace) -> bool:
    (normal, edge), (other, other_edge) = _edge(stronger), _edge(weaker)
    return normal == other and edge >= other_edge


def _strongest(halfspaces: Sequence[Halfspace]) -> Halfspaces:
    """Drop each halfspace that a parallel one implies."""
    if len(halfspaces) < 2:
        return tuple(halfspaces)
    best: dict[Vector, tuple[tuple[Rational, bool], Halfspace]] = {}
    for halfspace in halfspaces:
        normal, edge = _edge(halfspace)
        if normal not in best or edge > best[normal][0]:
            best[normal] = edge, halfspace
    return tuple(halfspace for _, halfspace in best.values())


def _common(targets: Sequence[Halfspaces]) -> Halfspaces:
    """Return halfspaces that contain every target."""
    if not targets:
        return ()
    tables = [{_edge(h)[0]: h for h in _strongest(target)} for target in targets]
    shared = [normal for normal in tables[0] if any(normal) and all(normal in t for t in tables)]
    return tuple(min((t[normal] for t in tables), key=_edge) for normal in shared)


class _Curve(NamedTuple):
    """A piecewise-linear function of one variable: its kinks in order, and its outer slopes."""

    kinks: list[tuple[Rational, Rational]]
    left: Rational
    right: Rational

    def least(self) -> Rational | None:
        return None if self.left > 0 or self.right < 0 else min(y for _, y in self.kinks)

    def mirrored(self) -> "_Curve":
        return _Curve([(-u, y) for u, y in reversed(self.kinks)], -self.right, -self.left)

    def hull(self, level: Rational, strict: bool) -> Span | None:
        """Return the ends of {u : curve(u) ≤ level}, or of < if strict; None if it is empty."""
        least = self.least()
        if least is not None and (least >= level if strict else least > level):
            return None
        high = self.mirrored()._lowest(level, strict)
        return self._lowest(level, strict), None if high is None else -high

    def _lowest(self, level: Rational, strict: bool) -> Rational | None:
        if self.left > 0:
            return None
        slope, last = self.left, None
        for u, y in self.kinks:
            if last:
                slope = (y - last[1]) / (u - last[0])
            if y < level if strict else y <= level:
                return u + (level - y) / slope if slope else None
            last = u, y
        return u + (level - y) / self.right


def _curve(neurons: list[tuple[int, int, int, Rational | int]]) -> _Curve:
    """Return Σ c·bend(m·u + b) over (c, m, b, the bend's slope below zero)."""
    places = sorted({Rational(-b, m) for _, m, b, _ in neurons})
    kinks = []
    for u in places:
        total = ZERO
        for c, m, b, slope in neurons:
            z = m * u + b
            total += c * z if z > 0 else c * z * slope
        kinks.append((u, total))
    left = sum((c * m * slope if m > 0 else c * m for c, m, _, slope in neurons), ZERO)
    right = sum((c * m if m > 0 else c * m * slope for c, m, _, slope in neurons), ZERO)
    return _Curve(kinks, Rational(left), Rational(right))


def _before(layer: IntegerLayer, after: Halfspace) -> list[Halfspace]:
    """Return halfspaces that a layer's input lies in whenever its output lies in `after`.

    Neurons with parallel rows add up to a curve of one variable. Each curve is at most the room
    that the least values of the others leave, and that confines its variable to an interval. One
    linear bound could not do this through a clamp, which is concave.
    """
    (constant, *weights), strict = after
    used = [(i, c) for i, c in enumerate(weights) if c]
    if all(i >= layer.bends for i, _ in used):
        form = [constant * layer.scale] + [0] * layer.inputs
        for i, c in used:
            for j, w in zip(*layer.rows[i + layer.bends * layer.gate], strict=True):
                form[j] += c * w
        return [Halfspace(primitive(tuple(form)), strict)]
    if layer.gate:
        return []

    room = Rational(-constant * layer.scale)
    groups: dict[Row, list[tuple[int, int, int, Rational | int]]] = {}
    for i, c in used:
        (direction, multiple), bias = layer.directions[i], layer.rows[i][1][0]
        slope = layer.slope if i < layer.bends else 1
        if multiple:
            groups.setdefault(direction, []).append((c, multiple, bias, slope))
        else:
            room -= c * bias * (1 if bias > 0 else slope)
    curves = {direction: _curve(neurons) for direction, neurons in groups.items()}
    least = {direction: curve.least() for direction, curve in curves.items()}
    unbounded = [direction for direction, value in least.items() if value is None]
    if len(unbounded) > 1:
        return []
    room -= sum((value for value in least.values() if value is not None), ZERO)
    result = []
    for direction in unbounded or curves:
        hull = curves[direction].hull(room + (least[direction] or ZERO), strict)
        if hull is None:
            return [Halfspace((1,) + (0,) * layer.inputs)]
        for end, sign in zip(hull, (-1, 1), strict=True):
            if end is not None:
                form = [-sign * int(end.numerator)] + [0] * layer.inputs
                for j, w in zip(*direction, strict=True):
                    form[j] = sign * w * int(end.denominator)
                result.append(Halfspace(tuple(form), strict))
    return result
