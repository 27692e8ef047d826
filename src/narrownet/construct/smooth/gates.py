"""Gates: chains of one or two neurons that turn u into g ∈ [0, 1] with |u·g − ReLU(u)| ≤ 1/K.

All assume |u| ≤ R. It is enough that g is within γ = 1/(KR) of the step function where |u| ≥ 1/K.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from flint import arb

from narrownet.construct.smooth.arithmetic import Arithmetic
from narrownet.construct.smooth.dyadic import log_above, power_below, rounded
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.enclosure import ball, endpoints
from narrownet.model.errors import SoundnessError
from narrownet.model.numbers import ONE, Rational
from narrownet.model.precision import working_precision

_T = _FIRST = Affine.variable(0)
_SECOND = Affine.variable(1)
_HALF = Rational(1, 2)


@dataclass(frozen=True)
class Link:
    """One layer of a gate: pre-activations as forms of t, and the next t as one of neurons."""

    arguments: tuple[Affine, ...]
    result: Affine


def gate(arithmetic: Arithmetic, gain: Rational, budget: Budget) -> list[Link]:
    """Return the links that take t = u to t = g, for K = `gain`."""
    reach = arithmetic.reach
    gamma = 1 / (gain * reach)
    match arithmetic.activation.name:
        case "sigmoid":
            return [Link((_T * gain,), _FIRST)]
        case "tanh":
            return [Link((_T * gain,), (_FIRST + 1) / 2)]
        case "arctan":
            below = rounded(lambda: 1 / arb.pi(), gamma / 8) - gamma / 8
            return [Link((_T * gain,), _FIRST * below + _HALF)]
        case "sin" | "gaussian" as name:
            with working_precision(2 * log_above(1 / gamma) + 128):
                hump = _SINE if name == "sin" else _gaussian_hump(gamma, budget)
                links = list(_stretches(hump, gamma, budget))
        case _:
            links = list(_folds(arithmetic, gamma, budget))
    arguments = tuple(form.substitute([_T / reach]) for form in links[0].arguments)
    return [replace(links[0], arguments=arguments), *links[1:]]


@dataclass(frozen=True)
class _Hump:
    """An odd function of one link that rises to one peak and stays positive up to `limit`.

    Its magnitude never exceeds `height`.
    """

    link: Link
    value: Callable[[arb], arb]
    height: Rational
    limit: Rational


_SINE = _Hump(Link((_T,), _FIRST), arb.sin, ONE, Rational(3))


def _gaussian_hump(gamma: Rational, budget: Budget) -> _Hump:
    """σ(t − 1) − σ(t + 1) = 2·exp(−t² − 1)·sinh(2t), which is log-concave for t > 0."""

    def value(t: arb) -> arb:
        return (-(t - 1) * (t - 1)).exp() - (-(t + 1) * (t + 1)).exp()

    # The peak is the fixed point of coth(2t), which contracts [1, 2] by 1/6: balls keep it inside.
    peak = arb(1.5, 0.5)
    while not peak.rad() < ball(gamma / 1024):
        budget.check()
        peak = (2 * peak.lower()).coth().union((2 * peak.upper()).coth())
    unit = gamma / 32
    height = (math.floor(endpoints(value(peak))[1] / unit) + 1) * unit
    return _Hump(Link((_T - 1, _T + 1), _FIRST - _SECOND), value, height, Rational(2**10))


def _stretches(hump: _Hump, gamma: Rational, budget: Budget) -> Iterator[Link]:
    """Repeat t ← f(λ·t), which keeps the sign, until |t| ∈ [γ, 1] has become nearly constant.

    With one peak, f is least at an end of the interval: so `low` is certified at each link.
    """
    low, high = gamma, ONE
    while True:
        stretch = _balance(hump, low, high, budget)
        least = min(endpoints(hump.value(ball(stretch * end)))[0] for end in (low, high))
        unit = power_below(min(least, hump.height - least)) / 2**16
        low, high = math.floor(least / unit) * unit, hump.height
        arguments = tuple(form.substitute([_T * stretch]) for form in hump.link.arguments)
        if low >= high * (1 - gamma):
            shrink = math.floor(4 / (high * gamma)) * gamma / 4
            yield Link(arguments, (hump.link.result * shrink + 1) / 2)
            return
        yield Link(arguments, hump.link.result)


def _balance(hump: _Hump, low: Rational, high: Rational, budget: Budget) -> Rational:
    """Return a short λ, about the greatest that leaves f(λ·high) above f(λ·low)."""

    def fits(stretch: Rational) -> bool:
        budget.check()
        return stretch * high <= hump.limit and bool(
            hump.value(ball(stretch * high)) > hump.value(ball(stretch * low))
        )

    stretch = ONE
    while fits(2 * stretch):
        stretch *= 2
    resolution = stretch * (1 - low / high) / 16
    step = stretch / 2
    while step >= resolution:
        stretch += step if fits(stretch + step) else 0
        step /= 2
    return stretch


def _folds(arithmetic: Arithmetic, gamma: Rational, budget: Budget) -> Iterator[Link]:
    """Square again and again, so that the gap between the two signs widens to nearly [0, 1].

    One sign lies in [0, a] and the other in [b, 1]. Each fold doubles over the longer of the two.
    """
    eta = arithmetic.tolerance
    a, b = (1 - gamma) / 2, (1 + gamma) / 2
    t, flipped = (_T + 1) / 2, False
    square = (arithmetic.product(_FIRST, _FIRST, _SECOND) + eta) / (1 + 2 * eta)
    while max(a, 1 - b) > gamma:
        budget.check()
        if a < 1 - b:
            t, a, b, flipped = 1 - t, 1 - b, 1 - a, not flipped
        w = (t * 2 - a) / (2 - a)
        a, b = (
            (math.ceil((a / (2 - a)) ** 2 / eta) + 2) * eta,
            (math.floor(((2 * b - a) / (2 - a)) ** 2 / eta) - 2) * eta,
        )
        if not (a < b):
            raise SoundnessError("the two levels are no longer apart")
        last = max(a, 1 - b) <= gamma
        result = 1 - square if last and flipped else square
        yield Link((arithmetic.factor(w), arithmetic.factor(w * 2)), result)
        t = _T
