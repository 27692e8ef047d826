"""Questions about all inputs that match a pattern, about any state, and about the tape at the end.

Each is put as a plain question, of whether another machine accepts on some input.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from narrownet.construct.matching import Matching
from narrownet.construct.reduction import MachineQuestion, power_text
from narrownet.machines.machine import Configuration, Machine, MachineError, Word
from narrownet.machines.pattern import Automaton, Repeat, Series, letters, parse, renamed
from narrownet.machines.products import accepting, checking_tape, reading_only, stopping_at
from narrownet.model.errors import InputError, quoted, warn


@dataclass(frozen=True)
class Patterns:
    """The free cells spell a word of `pattern` over `alphabet`, with only blanks after it.

    The run is to enter `state`, where it stops, and to leave a tape that matches `tape`.
    """

    pattern: str | None = None
    alphabet: Word | None = None
    state: str | None = None
    tape: str | None = None

    @property
    def limits_input(self) -> bool:
        """Whether it makes cells free, and says what they may hold."""
        return self.pattern is not None or self.alphabet is not None

    def question(
        self, machine: Machine, start: Configuration, free: bool, within: int | None, unroll: bool
    ) -> MachineQuestion:
        """Return the question, with the other options of `MachineQuestion.of`."""
        if self == Patterns():
            return MachineQuestion.of(machine, start, free, within, unroll)
        if self.tape is not None and within is not None:
            raise InputError("checking the tape takes steps of its own; leave out one", "within")
        text, state = self._text(machine, free, within), start.state
        machine, inputs = machine.reading(start), None
        if self.limits_input or (free and self.tape is not None):
            with _placed("alphabet"):
                given = self.alphabet is not None
                alphabet = machine.initial(self.alphabet).right if given else machine.symbols
            with _placed("pattern"):
                inputs = parse(".*" if self.pattern is None else self.pattern, machine, alphabet)
                machine = _reading(machine, sorted(letters(inputs)))
        symbols, blank, known = machine.symbols, machine.blank, len(start.right)
        machine, meanings = self._with_goal(machine), dict[str, str]()
        if self.tape is not None:
            with _placed("tape"):
                # Every symbol that can be on the tape is known by now, so ranges add none.
                wanted = parse(self.tape, replace(machine, closed=True), symbols)
                if foreign := letters(wanted).difference(symbols):
                    raise MachineError(f"{quoted(min(foreign))} is never on the tape; remove it")
                machine, start, added = checking_tape(machine, start, wanted)
            (used,), meanings = added, dict(added)
            inputs = None if inputs is None else renamed(inputs, blank, used)
        tapes = Automaton([{blank: 0}], [0])
        if inputs is not None:
            with _placed("pattern"):
                tapes = Automaton.of(Series((inputs, Repeat(frozenset([blank]), 0, None))))
                machine, start, added = reading_only(machine, start, tapes)
            meanings |= {mark: meanings.get(symbol, symbol) for mark, symbol in added.items()}
        asked = MachineQuestion.of(machine, start, free or self.limits_input, within, unroll)
        notes: Mapping[str, Any] = {}
        if inputs is not None or meanings:
            notes = {"matching": Matching(state, symbols, meanings, known, tapes).notes()}
        return replace(asked, text=text, notes=notes)

    def _with_goal(self, machine: Machine) -> Machine:
        """Return the machine that accepts where the question's run succeeds."""
        if self.state is None:
            return accepting(machine, machine.states if machine.accept is None else machine.accept)
        if str(self.state) not in machine.states:
            states = ", ".join(machine.states[:12]) + ", ..." * (len(machine.states) > 12)
            raise InputError(f"{quoted(self.state)} is not a state; use one of {states}", "state")
        return stopping_at(machine, str(self.state))

    def _text(self, machine: Machine, free: bool, within: int | None) -> str:
        goal = "halt" if machine.accept is None else "accept"
        words = [goal if self.state is None else f"enter {quoted(self.state)}"]
        if self.tape is not None:
            words.append(f"with a tape that matches {quoted(self.tape)}")
        words.append(f"on {'some' if free or self.limits_input else 'this'} input")
        if self.alphabet is not None:
            words.append(f"over {quoted(self.alphabet)}")
        if self.pattern is not None:
            words.append(f"that matches {quoted(self.pattern)}")
        if within is not None:
            words.append(f"within {power_text(within)} steps")
        return f"does the machine {' '.join(words)}?"


def _reading(machine: Machine, symbols: list[str]) -> Machine:
    """Return the machine with the symbols of a pattern, as it would take them in an input."""
    start = machine.initial([symbol for symbol in symbols if symbol != machine.head_mark])
    if unread := machine.unread(start):
        named = ", ".join(map(quoted, unread[:5]))
        warn(f"no rule reads {named} of the inputs, so the machine stops if its head gets there")
    return machine.reading(Configuration(machine.start, (), tuple(symbols)))


@contextmanager
def _placed(option: str) -> Iterator[None]:
    try:
        yield
    except MachineError as error:
        raise InputError(str(error), option) from error
