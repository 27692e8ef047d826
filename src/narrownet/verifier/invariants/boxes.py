"""Invariants made of boxes: they are guessed from simulated orbits, and proved by k-induction.

A set is k-inductive if every run from it is back inside within k steps, and meets no target on the
way (Sheeran, Singh and Stålmarck, FMCAD 2000). A `Domain` proves that, in its own arithmetic.
Arrays here hold floats or rationals. Boxes have the shape (box, coordinate, 2), and a side that is
open ends in ±∞.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from narrownet.domains.floats import Array
from narrownet.model.numbers import Rational, binary_unit

_T = TypeVar("_T")

MAX_BOXES = 16


class Around(Enum):
    """What a guess holds."""

    # The starts, if the orbit has come back to its own.
    START = auto()
    # The starts, as far as they will move if the orbit settles geometrically.
    LIMIT = auto()
    # The starts, and the next states at the same place in the orbit's period.
    PHASE = auto()
    # The second half of each orbit.
    ATTRACTORS = auto()
    # Those and the sample's enclosure, since sampled disturbances mostly cancel.
    ENCLOSURE = auto()
    # One spot on a cycle, which orbits pass again and again.
    SPOT = auto()
    EVERYTHING = auto()


class Guess(NamedTuple):
    """Boxes that grow by a share of their `own` width, and of the spread of the `whole` orbits."""

    around: Around
    own: float = 0
    whole: float = 0


# These hold the starts themselves, and so spare a search all further steps.
AT_ONCE = (Guess(Around.START), Guess(Around.LIMIT), Guess(Around.PHASE, 1 / 2))
# Orbits have to be followed until they enter one of these.
IN_THE_END = tuple(
    Guess(around, own / (8 if around is Around.ENCLOSURE else 1), whole)
    for own, whole in ((1 / 2, 2**-4), (1 / 8, 2**-7), (1 / 2, 1 / 4), (2, 2**-12), (2**-5, 2**-20))
    for around in (Around.ATTRACTORS, Around.ENCLOSURE, Around.SPOT, Around.EVERYTHING)
)


@dataclass
class Sample:
    """The `states` (orbit, step, coordinate) of orbits from the box `start`.

    That is `age` steps into a search. `enclosure` is a box around where any disturbances take one
    of the orbits.
    """

    states: Array
    start: Array
    age: int = 0
    enclosure: Array | None = None
    _hulls: dict[Around, Array | None] = field(default_factory=dict)

    def boxes(self, guess: Guess) -> Array | None:
        """Return the boxes of a guess, if there is enough to go by."""
        if (hulls := self._hull(guess.around)) is None:
            return None
        low, high = hulls[..., 0], hulls[..., 1]
        number = Rational if hulls.dtype == object else float
        bounded = (low > -math.inf) & (high < math.inf)
        margin = number(guess.own) * np.where(bounded, high - low, 0)
        if guess.whole and (everything := self._hull(Around.EVERYTHING)) is not None:
            spread = np.ptp(everything, axis=(0, 2)) + np.abs(everything).max(axis=(0, 2)) / 2**20
            margin = margin + number(guess.whole) * spread
        boxes = np.stack([low - margin, high + margin], axis=-1)
        if len(self.states) > 1:
            # A parameter that never moves comes back only to its own range, which needs no margin.
            held = (self.states == self.states[:, :1]).all(axis=(0, 1))
            boxes[:, held] = self.start[held]
        if guess.around is Around.PHASE:
            # Short ends keep exact arithmetic quick.
            for side, room in zip(boxes[0], margin[0], strict=True):
                if room:
                    unit = number(binary_unit(Rational(room)) / 8)
                    side[:] = math.floor(side[0] / unit) * unit, math.ceil(side[1] / unit) * unit
            boxes[0, _rises(-self._phase), 0] = -math.inf
            boxes[0, _rises(self._phase), 1] = math.inf
        return _clustered(boxes)

    def _hull(self, around: Around) -> Array | None:
        if around not in self._hulls:
            self._hulls[around] = self._measured(around) if self.states.shape[1] > 2 else None
        return self._hulls[around]

    def _measured(self, around: Around) -> Array | None:
        states, late = self.states, self.states[:, self.states.shape[1] // 2 :]
        match around:
            case Around.START:
                return self.start[None] if (states[0, -1] == states[0, 0]).all() else None
            case Around.LIMIT:
                series = zip(self.start, *states[0, :: self._lag][:3], strict=True)
                return np.array([[_extrapolated(*entries) for entries in series]], states.dtype)
            case Around.PHASE:
                return _hulls(np.concatenate([self.start.T, self._phase])[None])
            case Around.ENCLOSURE:
                if self.enclosure is None:
                    return None
                corners = np.broadcast_to(self.enclosure.T, (len(late), *self.enclosure.T.shape))
                return _hulls(np.concatenate([late, corners], axis=1))
        return _hulls({Around.ATTRACTORS: late, Around.SPOT: late[-1:, -1:]}.get(around, states))

    @cached_property
    def _lag(self) -> int:
        """The likeliest period of the first orbit: where it comes closest to its start."""
        orbit = self.states[0]
        return 1 + int(np.abs(orbit[1 : (len(orbit) + 1) // 2] - orbit[0]).max(axis=1).argmin())

    @property
    def _phase(self) -> Array:
        # Only near steps, so that the box shrinks as the search moves on.
        return self.states[0, :: self._lag if self._lag < self.age else 1][: self.age + 2]


class Domain(NamedTuple, Generic[_T]):
    """Orbits in some coordinates, and the way to prove boxes in those.

    `induction(boxes)` yields None while it works, and then the invariant if it has proved one.
    """

    sample: Sample
    induction: Callable[[Array], Iterable[_T | None]]


def search(domains: Sequence[Domain[_T]], guesses: Sequence[Guess]) -> Iterator[_T | None]:
    """Try each guess in each domain. Yield None while working, and end with the first invariant."""
    tried: list[object] = []
    for guess, (number, domain) in product(guesses, enumerate(domains)):
        boxes = domain.sample.boxes(guess)
        if boxes is not None and (attempt := (number, boxes.tolist())) not in tried:
            tried.append(attempt)
            for invariant in domain.induction(boxes):
                yield invariant
                if invariant is not None:
                    return
        yield None


def _hulls(states: Array) -> Array:
    return np.stack([states.min(axis=1), states.max(axis=1)], axis=-1)


def _extrapolated(side: Array, x0: Any, x1: Any, x2: Any) -> tuple[Any, Any]:
    """Stretch a side to the limit of a geometric sequence, or without end if it does not settle."""
    low, high = side
    if x1 == x0:
        return low, high
    ratio = (x2 - x1) / (x1 - x0)
    if abs(ratio) >= 1:
        return (low, math.inf) if x1 > x0 else (-math.inf, high)
    shift = (x1 - x0) / min(1, 1 - ratio)
    return min(low, low + shift), max(high, high + shift)


def _rises(states: Array) -> Array:
    """Return which coordinates rise at every step, and no slower in the end than at first."""
    moves = np.diff(states, axis=0)
    return np.asarray((moves > 0).all(axis=0) & (moves[-1] >= moves[0]) & (len(moves) > 1))


def _clustered(boxes: Array) -> Array:
    """Return the hulls of the groups of boxes that overlap, or of all if the groups are many."""
    low, high = boxes[..., 0], boxes[..., 1]
    meets = (low[:, None] <= high).all(axis=2)
    meets, group = meets & meets.T, np.arange(len(low))
    while ((joined := np.where(meets, group, len(group)).min(axis=1)) != group).any():
        group = joined
    members = [group == label for label in sorted(set(group.tolist()))]
    if len(members) > MAX_BOXES:
        members = [group >= 0]
    return np.array([np.stack([low[m].min(axis=0), high[m].max(axis=0)], -1) for m in members])
