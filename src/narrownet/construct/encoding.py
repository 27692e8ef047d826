"""Configurations as points of the unit cube, and points as configurations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from narrownet.construct.expansion import Expansion, expand, value
from narrownet.machines.machine import Configuration, Machine, Outcome, trimmed
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Number, Point, Rational, rational
from narrownet.model.query import Polytope, Range, box_constraints

DIGITS = ("paper", "dyadic")
# States are numbered in this order, so that one box holds all that accept, and one all that stop.
OUTCOMES: tuple[Outcome, ...] = ("running", "reject", "halt", "accept")
FLAG_MARGIN = Rational(1, 8)
NOTES_VERSION = 1


@dataclass(frozen=True, repr=False)
class Encoding:
    """How a block's points stand for configurations: (left half, state and right half, 0, flag).

    `outcomes[i]` says whether `states[i]` runs on or how it ends a run. `symbols[0]` is the blank.
    """

    states: tuple[str, ...]
    outcomes: tuple[Outcome, ...]
    symbols: tuple[str, ...]
    digits: str = "paper"
    width: int = 4

    def __post_init__(self) -> None:
        if self.width not in (3, 4):
            raise InputError(f"{quoted(self.width)} is not a width; use 3 or 4", "width")
        if self.digits not in DIGITS:
            raise InputError(f"unknown digits {quoted(self.digits)}; use paper or dyadic", "digits")

    @staticmethod
    def of_machine(machine: Machine, width: int = 4, digits: str = "paper") -> Encoding:
        """Return the encoding that the block of `machine` uses."""
        total = machine.completed()
        ends: dict[str, Outcome] = {
            state: total.outcome(state) if state in total.halting else "running"
            for state in total.states
        }
        states = tuple(sorted(ends, key=lambda state: OUTCOMES.index(ends[state])))
        return Encoding(
            states, tuple(map(ends.__getitem__, states)), (*total.symbols,), digits, width
        )

    @staticmethod
    def of(network: Network) -> Encoding:
        """Return the encoding in the notes of a compiled block."""
        if "encoding" not in network.notes:
            raise InputError(
                "the network has no encoding in its notes; compile a machine to get one"
            )
        return Encoding.of_notes(network.notes["encoding"], network.inputs)

    @staticmethod
    def of_notes(notes: object, width: int) -> Encoding:
        """Return the encoding that `notes` wrote, for a block of this width."""
        match notes:
            case {
                "version": version,
                "states": list(states),
                "outcomes": list(outcomes),
                "symbols": list(symbols),
                "digits": str(digits),
            } if (
                version == NOTES_VERSION
                and all(isinstance(name, str) for name in states + symbols)
                and len(set(states)) == len(states) == len(outcomes) > 0
                and len(set(symbols)) == len(symbols) > 0
                and all(outcome in OUTCOMES for outcome in outcomes)
            ):
                return Encoding((*states,), (*outcomes,), (*symbols,), digits, width)
        raise InputError(
            "damaged or of another version; compile the machine again", "notes.encoding"
        )

    def notes(self) -> dict[str, Any]:
        """Return the JSON value from which `of` restores this encoding."""
        lists = {name: list(getattr(self, name)) for name in ("states", "outcomes", "symbols")}
        return {"version": NOTES_VERSION, **lists, "digits": self.digits}

    @cached_property
    def bits(self) -> int:
        """The length of a tape digit in binary."""
        return max(2, (2 * len(self.symbols) - 1).bit_length())

    @cached_property
    def base(self) -> int:
        """The base of the tape: the least power of two that has an odd digit for each symbol."""
        return 1 << self.bits

    @cached_property
    def digit(self) -> Mapping[str, int]:
        """Each symbol's digit. Dyadic digits give the blank the highest: its tail is then 1."""
        first = 1 if self.digits == "paper" else -1
        return {symbol: (first + 2 * i) % self.base for i, symbol in enumerate(self.symbols)}

    @cached_property
    def symbol(self) -> Mapping[int, str]:
        """Each valid digit's symbol."""
        return {digit: symbol for symbol, digit in self.digit.items()}

    @cached_property
    def valid_digits(self) -> Sequence[int]:
        """The digits of the symbols, ascending."""
        return sorted(self.symbol)

    @property
    def descents(self) -> Sequence[tuple[int, int]]:
        """Each valid digit with the next lower one, from the highest down."""
        return list(pairwise(self.valid_digits[::-1]))

    @cached_property
    def scale(self) -> int:
        """4^m, where a state's prefix has m digits."""
        return 1 << 2 * max(1, (len(self.states) - 1).bit_length())

    @cached_property
    def prefix(self) -> Mapping[str, int]:
        """P(q): the state's number in binary, read in base 4 with the digits 1 and 3."""
        ones = self.scale // 3
        return {state: ones + 2 * int(f"{i:b}", 4) for i, state in enumerate(self.states)}

    @cached_property
    def cells(self) -> Sequence[tuple[int, str, str]]:
        """(c, state, symbol), ascending: base·scale·x₂ ∈ [c, c + 1] when that state reads that."""
        return [
            (self.base * prefix + digit, state, self.symbol[digit])
            for state, prefix in self.prefix.items()
            for digit in self.valid_digits
        ]

    def half(self, cells: Sequence[str], rest: Rational | int | None = None) -> Rational:
        """Return the value of a half tape that goes on as `rest` does, by default with blanks."""
        try:
            digits = list(map(self.digit.__getitem__, cells))
        except KeyError:
            foreign = min(set(cells).difference(self.digit), key=str)
            raise InputError(f"{quoted(foreign)} is not a symbol of the machine") from None
        if rest is None:
            rest = Rational(self.digit[self.symbols[0]], self.base - 1)
        return value(digits, rest, self.bits)

    def encode(self, configuration: Configuration) -> Point:
        """Return the point that stands for a configuration."""
        if configuration.state not in self.prefix:
            raise InputError(f"{quoted(configuration.state)} is not a state of the machine")
        second = (self.prefix[configuration.state] + self.half(configuration.right)) / self.scale
        return (self.half(configuration.left), second, ZERO, ZERO)[: self.width]

    def decode(self, point: Sequence[Number]) -> Configuration:
        """Return the configuration at a point, without the blanks at the ends of its tape."""
        reading = self._read(point)
        if isinstance(reading, str):
            raise InputError(f"the point is no encoding: {reading}")
        state, *halves = reading
        blank = self.symbols[0]
        if any(set(half.period) != {self.digit[blank]} for half in halves):
            raise InputError("the point encodes a tape with infinitely many symbols on it")
        left, right = (trimmed(map(self.symbol.__getitem__, half.digits), blank) for half in halves)
        return Configuration(state, left, right)

    def fault(self, point: Sequence[Number]) -> str | None:
        """Return where and why a point is no encoding, or None if it is one."""
        reading = self._read(point)
        return reading if isinstance(reading, str) else None

    def _read(self, point: Sequence[Number]) -> tuple[str, Expansion, Expansion] | str:
        """Return the state and both halves, or the fault nearest to the head."""
        if len(point) != self.width:
            raise InputError(f"the point has {len(point)} coordinates, not {self.width}")
        x = [rational(coordinate) for coordinate in point]
        for i, coordinate in enumerate(x, 1):
            if not 0 <= coordinate <= 1:
                return f"x{i} lies outside [0, 1]"
        state = self.state_at(x[1])
        if state is None:
            return "x2 starts with the prefix of no state"
        halves = {"right": x[1] * self.scale - self.prefix[state], "left": x[0]}
        read = {side: expand(half, self.bits, self.symbol) for side, half in halves.items()}
        faults = [
            (len(half.digits) + (side == "left"), side, digit)
            for side, half in read.items()
            if not half.period
            and (digit := int(half.rest.numerator * self.base // half.rest.denominator))
            not in self.symbol
        ]
        if faults:
            distance, side, digit = min(faults)
            where = f"{distance} {side} of the head" if distance else "under the head"
            return (
                f"the cell {where}, in x{1 + (side == 'right')}, has the base-{self.base} digit "
                f"{min(digit, self.base - 1)}, which stands for no symbol"
            )
        for name, coordinate in zip(("x3, the scratch,", "x4, the flag,"), x[2:], strict=False):
            if coordinate:
                return f"{name} is not 0"
        return state, read["left"], read["right"]

    def state_at(self, second: Rational) -> str | None:
        """Return the state whose prefix starts x₂, if there is one."""
        whole, part = divmod(second.numerator * self.scale, second.denominator)
        return self._states_by_prefix.get(int(whole) - (part == 0 and whole % 2 == 0))

    @cached_property
    def _states_by_prefix(self) -> Mapping[int, str]:
        return {prefix: state for state, prefix in self.prefix.items()}

    def box(self, *outcomes: Outcome) -> Sequence[Range] | None:
        """Return the box around the states with these outcomes, or None if there are none.

        It is widened by the margin: a quarter of a prefix on each side, and the flag up to ⅛.
        """
        chosen = [
            self.prefix[q]
            for q, end in zip(self.states, self.outcomes, strict=True)
            if end in outcomes
        ]
        if not chosen:
            return None
        low, high = (Rational(n, 4 * self.scale) for n in (4 * chosen[0] - 1, 4 * chosen[-1] + 5))
        return [(None, None), (low, high), (None, None), (None, FLAG_MARGIN)][: self.width]

    @property
    def stops(self) -> tuple[Polytope, ...]:
        """Where a run has ended: one polytope, or none if the machine cannot stop."""
        box = self.box("reject", "halt", "accept")
        return () if box is None else (box_constraints(box[:2]),)

    def __repr__(self) -> str:
        return f"<Encoding, {len(self.states)} states, base {self.base}, {self.digits} digits>"
