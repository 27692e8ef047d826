"""Configurations as points of the plane: x is the left half, and y is 2·state + the right half."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from narrownet.construct.encoding import OUTCOMES, Encoding
from narrownet.construct.expansion import leading_digit
from narrownet.construct.gadgets import QUARTER
from narrownet.machines.machine import Configuration, Machine, Outcome
from narrownet.machines.reversible import RUN, STOP, has_tag
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import ONE, ZERO, Box, Point, Rational, as_text, rational
from narrownet.model.query import Polytope, Range, box_constraints
from narrownet.model.shear import X, Y

NOTES_VERSION = 1


@dataclass(frozen=True)
class Plane:
    """The digits and the order of the states are those of `code`.

    In a state of `leftward`, the cell under the head leads x and not y. A point's coordinates are
    the forms `frame` of (x, y), each of which reads one of the two at most.
    """

    code: Encoding
    leftward: frozenset[str] = frozenset()
    frame: tuple[Affine, ...] = (Affine.variable(X), Affine.variable(Y))

    @staticmethod
    def of_machine(machine: Machine, outcomes: Mapping[str, Outcome]) -> Plane:
        """Return the encoding in which the states that end a step, or a run, lie together."""
        states = sorted(
            machine.states,
            key=lambda state: (OUTCOMES.index(outcomes[state]), has_tag(state, RUN, STOP)),
        )
        ends = tuple(outcomes[state] for state in states)
        return Plane(Encoding((*states,), ends, (*machine.symbols,), "dyadic", 3))

    @staticmethod
    def of_notes(notes: object, size: int) -> Plane:
        """Return the encoding that `notes` wrote, for points of `size` coordinates."""
        match notes:
            case {"version": 1, "code": code, "leftward": list(leftward), "frame": list(rows)} if (
                all(isinstance(state, str) for state in leftward)
                and all(isinstance(row, list) and len(row) == 3 for row in rows)
            ):
                numbers = [[rational(str(x), "notes.plane") for x in row] for row in rows]
                frame = tuple(Affine.of(enumerate(row[:2]), row[2]) for row in numbers)
                read = [i for form in frame for i, _ in form.terms]
                if len(frame) == size and read == [X, Y] and all(len(f.terms) < 2 for f in frame):
                    return Plane(Encoding.of_notes(code, 3), frozenset(leftward), frame)
        raise InputError("damaged or of another version; compile the machine again", "notes.plane")

    def notes(self) -> dict[str, Any]:
        """Return the JSON value from which `of_notes` restores this encoding."""
        return {
            "version": NOTES_VERSION,
            "code": self.code.notes(),
            "leftward": sorted(self.leftward),
            "frame": [list(map(as_text, (*f.dense(2), f.constant))) for f in self.frame],
        }

    def framed(self, *frame: Affine) -> Plane:
        """Return this encoding with other coordinates."""
        return replace(self, frame=frame)

    @cached_property
    def foot(self) -> Mapping[str, int]:
        """The least y of each state."""
        return {state: 2 * i for i, state in enumerate(self.code.states)}

    def box(
        self, state: str, left: Sequence[str], right: Sequence[str], margin: Rational = ZERO
    ) -> Box:
        """Return the (x, y) that start with these cells, and go on within `margin` of [0, 1]."""
        return tuple(
            (foot + self.code.half(cells, -margin), foot + self.code.half(cells, 1 + margin))
            for foot, cells in ((0, left), (self.foot[state], right))
        )

    def point(self, x: Rational, y: Rational) -> Point:
        """Return the coordinates of (x, y)."""
        return tuple(form((x, y)) for form in self.frame)

    def encode(self, configuration: Configuration) -> Point:
        """Return the point that stands for a configuration."""
        state, left, right = configuration.state, configuration.left, configuration.right
        if state not in self.foot:
            raise InputError(f"{quoted(state)} is not a state of the machine")
        if state in self.leftward:
            left, right = (*(right[:1] or self.code.symbols[:1]), *left), right[1:]
        return self.point(self.code.half(left), self.foot[state] + self.code.half(right))

    def aligned(self, point: Point) -> Point:
        """Return the point of `code` that stands for the same tape."""
        x, y = (
            (value - form.constant) / form.terms[0][1]
            for value, form in zip(point, self.frame, strict=True)
            if form.terms
        )
        number = int(y // 2)
        right = y - 2 * number
        code = self.code
        if self.point(x, y) != point or not 0 <= number < len(code.states) or right > ONE:
            raise InputError("the point is no encoding")
        state = code.states[number]
        if state in self.leftward:
            digit = leading_digit(x * code.base)
            x, right = x * code.base - digit, (digit + right) / code.base
        return x, (code.prefix[state] + right) / code.scale, ZERO

    def decode(self, point: Point) -> Configuration:
        """Return the configuration at a point."""
        return self.code.decode(self.aligned(point))

    def band(self, states: Collection[str]) -> list[Range]:
        """Return the box around states that lie together. It leaves all but y open."""
        feet = [self.foot[state] for state in states]
        ends = zip(
            self.point(ZERO, min(feet) - QUARTER),
            self.point(ZERO, max(feet) + 1 + QUARTER),
            strict=True,
        )
        return [(low, high) if low != high else (None, None) for low, high in ends]

    def ending(self, *outcomes: Outcome) -> list[str]:
        """Return the states with these outcomes."""
        pairs = zip(self.code.states, self.code.outcomes, strict=True)
        return [state for state, outcome in pairs if outcome in outcomes]

    @property
    def rests(self) -> tuple[Polytope, ...]:
        """Where a reversible machine has done a step of its source."""
        return (box_constraints(self.band([q for q in self.foot if has_tag(q, RUN, STOP)])),)

    @property
    def stops(self) -> tuple[Polytope, ...]:
        """Where a run has ended: one polytope, or none if the machine cannot stop."""
        states = self.ending("reject", "halt", "accept")
        return (box_constraints(self.band(states)),) if states else ()
