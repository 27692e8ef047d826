"""Deterministic one-tape Turing machines and their configurations."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

Outcome: TypeAlias = Literal["accept", "reject", "halt", "running"]
Word: TypeAlias = str | Sequence[str]
Rules: TypeAlias = Mapping[tuple[str, str | None], tuple[str | None, str, str] | None]

MOVES = ("L", "R", "S")
# A block has four layers for each pair of a state and a symbol, and must fit in a network file.
MAX_PAIRS = 100_000

_WIDE_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")


class MachineError(ValueError):
    """A machine or an input word that makes no sense."""


class Rule(NamedTuple):
    """Write a symbol, move (L, R, or S to stay), and enter a state."""

    write: str
    move: str
    state: str


@dataclass(frozen=True)
class Configuration:
    """A state and a tape that is blank beyond the cells given.

    `left` starts next to the head and reads outwards; `right` starts under the head.
    """

    state: str
    left: tuple[str, ...] = ()
    right: tuple[str, ...] = ()

    def tape(self, symbols: Sequence[str]) -> tuple[str, int]:
        """Return the tape as text without blanks at its ends, and its count of other symbols.

        `symbols[0]` is the blank.
        """
        blank = symbols[0]
        cells = trimmed(trimmed((*self.right[::-1], *self.left), blank)[::-1], blank)
        return spelled(cells, symbols), len(cells) - cells.count(blank)


def trimmed(cells: Iterable[str], blank: str) -> tuple[str, ...]:
    """Return the cells without their trailing blanks."""
    kept = tuple(cells)
    end = len(kept)
    while end and kept[end - 1] == blank:
        end -= 1
    return kept[:end]


def spelled(cells: Iterable[str], symbols: Iterable[str]) -> str:
    """Return cells as text, with spaces between them if some symbol is longer than a character."""
    return ("" if all(len(symbol) == 1 for symbol in symbols) else " ").join(cells)


def plain_spaces(text: str) -> str:
    """Return text with the plain space for each that looks like one, as a web page's may."""
    return _WIDE_SPACE.sub(" ", text)


def fresh(name: str, taken: Collection[str]) -> str:
    """Return `name`, with primes added until it is not taken."""
    while name in taken:
        name += "'"
    return name


@dataclass(frozen=True, repr=False)
class Machine:
    """A Turing machine on a tape that is infinite both ways. It stops where no rule applies.

    `rules` maps (state, symbol read) to (symbol written, move, next state); a move is L, R or S.
    Reading None matches any symbol without an entry of its own, writing None keeps the symbol,
    and an entry None is no rule.

    Stopping in a state of `accept` accepts, in a state of `halt` only halts, and elsewhere rejects.
    With `accept` None the machine has no notion of acceptance, and every stop is a halt.

    `states` and `symbols` fix the order of those named, and are completed from the rules. An input
    may bring further symbols unless the alphabet is `closed`. `input` is the default input, in
    which `head_mark` may precede the cell that the head starts on.
    """

    rules: Rules
    start: str
    blank: str
    _: KW_ONLY
    accept: Collection[str] | None = None
    halt: Collection[str] = ()
    states: Sequence[str] = ()
    symbols: Sequence[str] = ()
    closed: bool = False
    input: Word = ""
    head_mark: str | None = None

    def __post_init__(self) -> None:
        rules = dict(_checked(key, rule) for key, rule in self.rules.items())
        actions = [rule for rule in rules.values() if rule]
        start, blank, halt = str(self.start), str(self.blank), _names(self.halt)
        accept = None if self.accept is None else _names(self.accept)
        states = [*map(str, self.states), start, *(state for state, _ in rules)]
        states += [*(state for _, _, state in actions), *sorted(halt), *sorted(accept or ())]
        symbols = [blank, *map(str, self.symbols), *(read for _, read in rules)]
        symbols += [write for write, _, _ in actions]
        vars(self).update(
            rules=MappingProxyType(rules),
            start=start,
            blank=blank,
            accept=accept,
            halt=halt,
            states=tuple(dict.fromkeys(states)),
            symbols=tuple(symbol for symbol in dict.fromkeys(symbols) if symbol is not None),
        )
        if "" in self.symbols:
            raise MachineError("a symbol is empty; give each symbol, the blank too, a name")
        require_size(len(self.states), len(self.symbols))

    @cached_property
    def table(self) -> Mapping[tuple[str, str], Rule]:
        """The rule for each state and symbol that has one, with wildcards spelled out."""
        table = {}
        for state in self.states:
            for symbol in self.symbols:
                if rule := self.rules.get((state, symbol), self.rules.get((state, None))):
                    table[state, symbol] = Rule(rule[0] or symbol, rule[1], rule[2])
        return MappingProxyType(table)

    @cached_property
    def halting(self) -> frozenset[str]:
        """The states that have no rule at all."""
        return frozenset(self.states) - {state for state, _ in self.table}

    def outcome(self, state: str) -> Outcome:
        """Return what it means to stop in `state`."""
        if self.accept is not None and state in self.accept:
            return "accept"
        return "halt" if self.accept is None or state in self.halt else "reject"

    def status(self, configuration: Configuration) -> Outcome:
        """Return `running` if a rule applies, and otherwise the outcome."""
        scanned = configuration.right[0] if configuration.right else self.blank
        if (configuration.state, scanned) in self.table:
            return "running"
        return self.outcome(configuration.state)

    def initial(self, word: Word | None = None) -> Configuration:
        """Return the configuration that starts on `word`, or on the default input.

        A space or `_` is the blank, unless it is a symbol in its own right. Blanks at the end of
        the word are kept.
        """
        word = self.input if word is None else word
        if isinstance(word, str) and not any(map(_WIDE_SPACE.match, self.symbols)):
            word = plain_spaces(word)
        if isinstance(word, str) and any(len(symbol) > 1 for symbol in self.symbols):
            word = word.split()
        known = set(self.symbols)
        cells = list(word) if isinstance(word, str) else list(map(str, word))
        used = set(cells)
        if blanks := (used & {" ", "_"}) - known:
            cells = [self.blank if cell in blanks else cell for cell in cells]
            used = set(cells)
        head = 0
        if self.head_mark in used:
            head = cells.index(self.head_mark)
            del cells[head]
            if self.head_mark in cells:
                raise MachineError(f"{self.head_mark!r} marks the head; use it once in the input")
        if self.closed and (foreign := used - known - {self.head_mark}):
            symbols = ", ".join(self.symbols)
            raise MachineError(f"the input has {min(foreign)!r}; the symbols are {symbols}")
        return Configuration(self.start, tuple(cells[:head][::-1]), tuple(cells[head:]))

    def unread(self, configuration: Configuration) -> list[str]:
        """Return the letters on a tape, other than the blank, that no rule reads."""
        read = {symbol for (_, symbol), rule in self.rules.items() if rule}
        letters = {*configuration.left, *configuration.right}
        return [] if None in read else sorted(letters - read - {self.blank})

    def reading(self, configuration: Configuration) -> Machine:
        """Return this machine with the symbols on a tape added, for its wildcards to match."""
        extra = {*configuration.left, *configuration.right}.difference(self.symbols)
        return replace(self, symbols=(*self.symbols, *sorted(extra))) if extra else self

    def completed(self, late: bool = False) -> Machine:
        """Return a machine in which each state has a rule for every symbol or for none.

        A missing rule becomes one more step, in place, to a new state with the same outcome. With
        `late`, the halting states take that step too, so that every run is one step longer.
        """
        rules: dict[tuple[str, str | None], Rule] = dict(self.table.items())
        ends: dict[Outcome, str] = {}
        for state in self.states:
            missing = [symbol for symbol in self.symbols if (state, symbol) not in rules]
            if missing and (late or state not in self.halting):
                outcome = self.outcome(state)
                if outcome not in ends:
                    ends[outcome] = fresh(f"no rule: {outcome}", self.states)
                rules.update({(state, read): Rule(read, "S", ends[outcome]) for read in missing})
        accept, halt = self.accept, self.halt
        if "accept" in ends:
            accept = (*(accept or ()), ends["accept"])
        if "halt" in ends:
            halt = (*halt, ends["halt"])
        return replace(self, rules=rules, accept=accept, halt=halt) if ends else self

    def __hash__(self) -> int:
        return hash((self.start, self.states, self.symbols, frozenset(self.rules.items())))

    def __getstate__(self) -> dict[str, object]:
        # A read-only view cannot be pickled.
        state = {name: value for name, value in vars(self).items() if name != "table"}
        return {**state, "rules": dict(self.rules)}

    def __repr__(self) -> str:
        return f"<Machine, {len(self.states)} states, {len(self.symbols)} symbols>"


def require_size(states: int, symbols: int) -> None:
    """Raise `MachineError` if a table of this size is over the limit."""
    if states * symbols > MAX_PAIRS:
        size = f"{states:,} states" + f" times {symbols:,} symbols" * (symbols > 1)
        raise MachineError(f"{size} is over the limit of {MAX_PAIRS:,}; use a smaller machine")


def _names(states: Collection[str]) -> frozenset[str]:
    return frozenset([states] if isinstance(states, str) else map(str, states))


def _checked(
    key: tuple[str, str | None], rule: tuple[str | None, str, str] | None
) -> tuple[tuple[str, str | None], tuple[str | None, str, str] | None]:
    """Return one entry of the rules with its names as text, so that 0 and "0" are one symbol."""
    try:
        state, read = key
        key = str(state), None if read is None else str(read)
        if rule is None:
            return key, None
        write, move, following = rule
    except (TypeError, ValueError):
        shape = "(state, read): (write, move, next state)"
        raise MachineError(f"{key!r}: {rule!r} is no rule; write {shape}") from None
    if str(move).upper() not in MOVES:
        raise MachineError(f"the rule for {key!r} moves {move!r}; use L, R or S")
    return key, (None if write is None else str(write), move.upper(), str(following))
