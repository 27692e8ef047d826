"""Steps straight through the layers: fastest for a point that seldom meets a piece twice."""

from collections.abc import Sequence
from typing import TypeAlias

from gmpy2 import lcm, mpz

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.model.query import Polytope
from narrownet.orbit.walk import Walk

# Integer coefficients by index, over a vector whose last entry is the shared denominator.
_Rows: TypeAlias = list[list[tuple[int, mpz]]]

_ZERO = mpz(0)


def _integer_rows(forms: Sequence[Affine]) -> _Rows:
    """Return the forms, and then the row that gives their shared denominator."""
    rows = [[*form.terms, (-1, form.constant)] for form in forms]
    scale = lcm(*{a.denominator for row in rows for _, a in row})
    return [*([(i, (a * scale).numerator) for i, a in row if a] for row in rows), [(-1, scale)]]


def _multiply(rows: _Rows, vector: list[mpz]) -> list[mpz]:
    result = []
    for row in rows:
        total = _ZERO
        for index, factor in row:
            total += factor * vector[index]
        result.append(total)
    return result


def _activate(layer: Layer, z: list[mpz]) -> list[mpz]:
    count = layer.size - layer.carry
    bends, carried = z[:count], z[count:]
    match layer.activation.name:
        case "relu":
            return [u if u > 0 else _ZERO for u in bends] + carried
        case "gate":
            return [bends[i + 1] if bends[i] >= 0 else _ZERO for i in range(0, count, 2)] + carried
        case "leaky_relu":
            slope = layer.activation.parameter
            low, high = slope.numerator, slope.denominator
            return [u * (high if u > 0 else low) for u in bends] + [u * high for u in carried]
        case "square":
            return [u * u for u in bends] + [u * z[-1] for u in carried]
        case "product":
            products = [bends[i] * bends[i + 1] for i in range(0, count, 2)]
            return products + [u * z[-1] for u in carried]
        case "identity":
            return z
    values = [layer.activation(Rational(u, z[-1])) for u in bends]
    return _over_one_denominator([*values, *(Rational(u, z[-1]) for u in carried[:-1])])


def _over_one_denominator(point: Sequence[Rational]) -> list[mpz]:
    scale = lcm(*(x.denominator for x in point))
    return [*(x.numerator * (scale // x.denominator) for x in point), scale]


class Layerwise:
    """Moves one point as integers over a shared denominator, with no gcd inside a step."""

    def __init__(self, network: Network, targets: Sequence[Polytope]) -> None:
        self._network = network
        self._targets = [(t, _integer_rows([c.form for c in t])) for t in targets]
        self._rows: list[_Rows] = []

    def __call__(self, walk: Walk, turn: Budget, budget: Budget) -> None:
        """Take steps until the turn is over, or the numbers have doubled and want reducing."""
        vector = _over_one_denominator(walk.points[0])
        longest = 2 * max(n.bit_length() for n in vector) + 512
        steps = 0
        while steps < walk.left and not self._met(vector) and (image := self._step(vector, budget)):
            vector, steps = image, steps + 1
            if turn.spent or max(n.bit_length() for n in vector) > longest:
                break
        if steps:
            walk.move((tuple(Rational(n, vector[-1]) for n in vector[:-1]),), steps)

    def _step(self, vector: list[mpz], budget: Budget) -> list[mpz] | None:
        for depth, layer in enumerate(self._network.layers, 1):
            if depth > len(self._rows):
                self._rows.append(_integer_rows(layer.rows))
            vector = _activate(layer, _multiply(self._rows[depth - 1], vector))
            if (depth % 1024 == 0 or vector[-1].bit_length() > 100_000) and budget.spent:
                return None
        twos = min(n.bit_scan1() or 0 for n in vector if n)
        return [n >> twos for n in vector]

    def _met(self, vector: list[mpz]) -> bool:
        for target, rows in self._targets:
            values = zip(target, _multiply(rows, vector), strict=False)
            if all(value < 0 if c.strict else value <= 0 for c, value in values):
                return True
        return False
