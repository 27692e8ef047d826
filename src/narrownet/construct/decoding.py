"""A saved block or field as the machine that it was made from: start it on a word, and read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from narrownet.construct.contraction import homogeneous, unscaled
from narrownet.construct.encoding import Encoding
from narrownet.construct.plane.encoding import Plane
from narrownet.machines.machine import Configuration, Machine, MachineError, Outcome, Word
from narrownet.machines.reversible import untagged, with_tags, without_tags
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError
from narrownet.model.numbers import ONE, Point
from narrownet.model.query import Constraint, Polytope
from narrownet.orbit.iterate import Orbit

NOTES_VERSION = 1


class Mover(Protocol):
    """A `Stepper`, or the laps of a field."""

    def advance(self, vertices: Sequence[Point], steps: int | None, budget: Budget) -> Orbit: ...


@dataclass(frozen=True)
class Origin:
    """What running on a word needs to know of the source machine. It has none of the rules.

    `state` is the block's own start state. Entering a state of `added` is no step of the source,
    which has found no rule. With a `history`, a step of the source takes many iterations.
    """

    state: str
    input: Word
    head_mark: str | None
    added: Sequence[str]
    history: bool = False

    @staticmethod
    def of_machine(source: Machine, word: Word | None) -> Origin:
        """Return the origin of a block that starts on `word`, or on the default input."""
        word = source.input if word is None else word
        added = [state for state in source.completed().states if state not in source.states]
        cells = word if isinstance(word, str) else list(map(str, word))
        return Origin(source.start, cells, source.head_mark, added)

    @staticmethod
    def of_notes(notes: object) -> Origin:
        """Return the origin that `notes` wrote."""
        match notes:
            case {
                "version": 1,
                "state": str(state),
                "input": str() | list() as word,
                "head_mark": str() | None as mark,
                "added": list(added),
                "history": bool(history),
            }:
                return Origin(state, word, mark, added, history)
        raise InputError(
            "damaged or of another version; compile the machine again", "notes.machine"
        )

    def notes(self) -> dict[str, Any]:
        """Return the JSON value from which `of_notes` restores this origin."""
        return {"version": NOTES_VERSION, **vars(self)}


@dataclass(frozen=True)
class Decoder:
    """The points are the x of `layout`, or if `scaled` any c·(x, 1) with c > 0."""

    layout: Encoding | Plane
    origin: Origin | None
    scaled: bool = False

    @staticmethod
    def of(notes: Mapping[str, Any], size: int) -> Decoder | None:
        """Return the decoder for points of `size` coordinates, if the notes describe one."""
        inner = notes.get("cone")
        if isinstance(inner, dict) and "cone" not in inner:
            decoder = Decoder.of(inner, size - 1)
            return decoder and replace(decoder, scaled=True)
        origin = Origin.of_notes(notes["machine"]) if "machine" in notes else None
        if "plane" in notes:
            return Decoder(Plane.of_notes(notes["plane"], size), origin)
        if "encoding" in notes:
            return Decoder(Encoding.of_notes(notes["encoding"], size), origin)
        return None

    @property
    def code(self) -> Encoding:
        """The states and the symbols of the machine that was compiled."""
        return self.layout.code if isinstance(self.layout, Plane) else self.layout

    @property
    def symbols(self) -> tuple[str, ...]:
        """The source's symbols, the blank first."""
        symbols = self.code.symbols
        return (
            (*dict.fromkeys(map(untagged, symbols)),) if self.code is not self.layout else symbols
        )

    @property
    def stops(self) -> tuple[Polytope, ...]:
        """Where a run has ended."""
        if not self.scaled:
            return self.layout.stops
        size = len(self.layout.encode(Configuration(self.code.states[0])))
        return tuple(
            tuple(Constraint(homogeneous(c.form, size)) for c in stop) for stop in self.layout.stops
        )

    def initial(self, word: Word | None) -> Configuration:
        """Return the source's start on a word, or on the one that it was compiled with."""
        if self.origin is None:
            raise InputError("the file does not say how to start on a word; give a point", "input")
        state, symbols, mark = self.origin.state, self.symbols, self.origin.head_mark
        try:
            reader = Machine({}, state, symbols[0], symbols=symbols, closed=True, head_mark=mark)
            return reader.initial(self.origin.input if word is None else word)
        except MachineError as error:
            raise InputError(f"{error}. Compile with this input to add symbols", "input") from error

    def encode(self, start: Configuration) -> Point:
        """Return the point for a start that `initial` gave."""
        if isinstance(self.layout, Plane) and self.origin:
            start = with_tags(start, start.state, self.symbols[0], self.origin.history)
        return self.layout.encode(start) + (ONE,) * self.scaled

    def read(self, point: Point) -> tuple[Outcome, Configuration]:
        """Return the source's configuration at a point, and whether the run has ended there."""
        reached = self.layout.decode(unscaled(point) if self.scaled else point)
        outcome = self.code.outcomes[self.code.states.index(reached.state)]
        tagged = isinstance(self.layout, Plane)
        return outcome, without_tags(reached, self.symbols[0]) if tagged else reached


class Follower:
    """Moves a point by steps of the source machine. `mover` makes a mover for some targets."""

    def __init__(self, decoder: Decoder, mover: Callable[[Sequence[Polytope]], Mover]) -> None:
        self._decoder, self._added = decoder, decoder.origin.added if decoder.origin else ()
        self._to_stop = mover(decoder.stops)
        self._to_rest = None
        if isinstance(decoder.layout, Plane) and decoder.origin and decoder.origin.history:
            self._to_rest = mover(decoder.layout.rests)

    def follow(self, start: Point, limit: int | None, budget: Budget) -> tuple[Orbit, int]:
        """Return the orbit to the machine's stop, or after `limit` steps, and the steps made."""
        orbit, steps = self._advance(start, limit, budget)
        if self._added and orbit.end == "steps":
            # A machine with no rule here has stopped already, but that takes an iteration to see.
            after = self._to_stop.advance(orbit.points, 1, budget)
            if self._found_no_rule(after):
                return replace(after, steps=orbit.steps + 1), steps
        return orbit, steps - self._found_no_rule(orbit)

    def _found_no_rule(self, orbit: Orbit) -> bool:
        return orbit.met and self._decoder.read(orbit.point)[1].state in self._added

    def _advance(self, start: Point, limit: int | None, budget: Budget) -> tuple[Orbit, int]:
        if self._to_rest is None:
            orbit = self._to_stop.advance([start], limit, budget)
            return orbit, orbit.steps
        orbit, steps = self._to_stop.advance([start], 0, budget), 0
        while not orbit.met and steps != limit:
            begun = self._to_stop.advance(orbit.points, 1, budget)
            done = self._to_rest.advance(begun.points, None, budget)
            if not (begun.steps and done.met):
                return replace(orbit, end="size" if done.end == "size" else "budget"), steps
            rest = self._to_stop.advance(done.points, 0, budget)
            orbit, steps = replace(rest, steps=orbit.steps + 1 + done.steps), steps + 1
            budget.monitor.update(f"step {steps:,}", steps / limit if limit else None)
        return orbit, steps
