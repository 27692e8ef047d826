"""An orbit under way: its position, the cycle that it may close, and the leaps that prove it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from narrownet.model.numbers import MAX_COUNT_BITS, Box, Point
from narrownet.orbit.forms import SHORT_BITS, bounding_box, length

_MAX_LANDMARKS = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Leap:
    """On the closed box, `steps` steps are one affine map, and no target is met before the last.

    The image of the box under the parts so far lies in the box of the next part. A leap without
    parts can be checked by pushing its box through the weights.
    """

    box: Box
    steps: int
    parts: tuple["Leap", ...] = ()


def repeated(parts: Iterable[Leap], laps: int, starts: Callable[[int], Box]) -> list[Leap]:
    """Return leaps that run through `parts` `laps` times; any n laps begin in `starts(n)`."""
    parts = tuple(parts)
    taken = []
    for bit in range(laps.bit_length()):
        leap = Leap(starts(1 << bit), sum(part.steps for part in parts), parts)
        if laps >> bit & 1:
            taken.append(leap)
        parts = (leap, leap)
    return taken


class Walk:
    """Vertices that have taken `done` steps and have `left` to go.

    Once they return to an earlier position, all further whole periods are skipped.
    """

    def __init__(self, points: tuple[Point, ...], steps: int | None, record: bool) -> None:
        self.points = points
        self.done = 0
        self.left: int = 2**MAX_COUNT_BITS if steps is None else steps
        self.endless = steps is None
        self.record = record
        self.leaps: list[Leap] = []
        self.period: int | None = None
        self.first_length = self.length
        self._moves = 0
        self._landmarks: dict[int, tuple[tuple[Point, ...], int, int]] = {}

    @property
    def length(self) -> int:
        """The weighted bits in the longest coordinate."""
        return length(x for point in self.points for x in point)

    def move(self, points: tuple[Point, ...], steps: int, *leaps: Leap | None) -> None:
        """Arrive at `points` after `steps` more steps, which `leaps` prove if they are recorded."""
        self.points = points
        self.done += steps
        self.left -= steps
        if self.record:
            self.leaps += filter(None, leaps)
        if self.period is not None:
            return
        self._moves += 1
        key = self._fingerprint()
        landmark = self._landmarks.get(key)
        if landmark and landmark[0] == points:
            self._close(self.done - landmark[1], self.leaps[landmark[2] :])
        elif self._moves.bit_count() == 1:
            self._landmarks[key] = points, self.done, len(self.leaps)

    def mark(self) -> None:
        """Remember this position too, so that a long cycle is noticed between long moves."""
        if len(self._landmarks) < _MAX_LANDMARKS and self.length <= SHORT_BITS:
            self._landmarks[self._fingerprint()] = self.points, self.done, len(self.leaps)

    def _fingerprint(self) -> int:
        return hash(tuple([(x.numerator, x.denominator) for x in self.points[0]]))

    def _close(self, period: int, lap: list[Leap]) -> None:
        self.period = period
        if self.endless:
            self.left = 0
        # A set's bounding box need not come back with its vertices, so it has no such proof.
        elif not self.record or len(self.points) == 1:
            laps, box = self.left // period, bounding_box(self.points)
            leaps = repeated(lap, laps, lambda _: box) if self.record else []
            self.move(self.points, laps * period, *leaps)
