"""The least period of a periodic orbit, and the step at which it begins."""

from dataclasses import replace

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import Point
from narrownet.orbit.iterate import Orbit, Stepper

_LARGEST_FACTOR = 2**20


def tightened(stepper: Stepper, start: Point, orbit: Orbit, budget: Budget) -> Orbit:
    """Return the orbit with its least period; if a cycle ended it, at the first point seen twice.

    When a return is noticed depends on timing; this does not, unless the budget runs out.
    """

    def after(point: Point, steps: int) -> Point:
        moved = stepper.advance([point], steps, budget)
        if moved.steps < steps:
            raise OutOfTime
        return moved.point

    if orbit.period is None:
        return orbit
    try:
        period = orbit.period
        for factor in _factors(period):
            if after(orbit.point, period // factor) == orbit.point:
                period //= factor
        if orbit.end != "cycle":
            return replace(orbit, period=period)
        # Bisect for the first step on the cycle: `point` is at step `low`, and `high` is on it.
        point, low, high = start, 0, orbit.steps
        while low < high:
            middle = (low + high) // 2
            there = after(point, middle - low)
            if after(there, period) == there:
                high = middle
            else:
                point, low = after(there, 1), middle + 1
        return replace(orbit, points=(point,), steps=low + period, period=period)
    except OutOfTime:
        return orbit


def _factors(number: int) -> list[int]:
    """Return the prime factors with repeats; what has no small one stays whole."""
    factors, trial = [], 2
    while trial * trial <= number and trial <= _LARGEST_FACTOR:
        if number % trial:
            trial += 1
        else:
            factors.append(trial)
            number //= trial
    return factors + [number] * (number > 1)
