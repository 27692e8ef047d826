"""Regular expressions over a machine's symbols, and their least deterministic automata."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, NoReturn, TypeAlias

from narrownet.machines.machine import Machine, MachineError

MAX_LENGTH, MAX_NESTING, MAX_POSITIONS, MAX_STATES = 10_000, 50, 10_000, 1_000
MAX_RANGE = 256
# In visits to a part or a move, while the automaton is made.
MAX_WORK = 4_000_000
_COUNTS = re.compile(r"\{([0-9]{1,5})(,?)([0-9]{0,5})\}")


class Series(NamedTuple):
    """Each part in turn."""

    parts: tuple[Expression, ...]


class Choice(NamedTuple):
    """Any one part."""

    parts: tuple[Expression, ...]


class Repeat(NamedTuple):
    """A part, from `least` to `most` times; None for no limit."""

    part: Expression
    least: int
    most: int | None


# A set stands for any one of its symbols.
Expression: TypeAlias = frozenset[str] | Series | Choice | Repeat


def parse(text: str, machine: Machine, alphabet: Collection[str]) -> Expression:
    """Read a pattern, in which `.` and `[^...]` choose from `alphabet`."""
    return _Parser(text, machine, frozenset(alphabet)).whole()


def letters(expression: Expression) -> frozenset[str]:
    """Return the symbols that a pattern may match."""
    if isinstance(expression, frozenset):
        return expression
    parts = (expression.part,) if isinstance(expression, Repeat) else expression.parts
    return frozenset().union(*map(letters, parts))


def renamed(expression: Expression, old: str, new: str) -> Expression:
    """Return a pattern with one symbol in place of another."""
    if isinstance(expression, frozenset):
        return frozenset(new if symbol == old else symbol for symbol in expression)
    if isinstance(expression, Repeat):
        return expression._replace(part=renamed(expression.part, old, new))
    return type(expression)(tuple(renamed(part, old, new) for part in expression.parts))


class _Parser:
    def __init__(self, text: str, machine: Machine, alphabet: frozenset[str]) -> None:
        self._text, self._at, self._machine, self._alphabet = text, 0, machine, alphabet
        self._names = sorted((s for s in machine.symbols if len(s) > 1), key=len, reverse=True)

    def whole(self) -> Expression:
        if len(self._text) > MAX_LENGTH:
            raise MachineError(f"over {MAX_LENGTH:,} characters; use a shorter pattern")
        expression = self._choice(0)
        if self._peek():
            self._fail("this ) closes nothing; write \\) for the symbol")
        return expression

    def _fail(self, cause: str) -> NoReturn:
        raise MachineError(f"character {self._at + 1}: {cause}")

    def _peek(self) -> str:
        # Where symbols are words, spaces only part them, as in an input.
        while self._names and self._text[self._at : self._at + 1].isspace():
            self._at += 1
        return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        found = bool(self._peek()) and self._text.startswith(mark, self._at)
        self._at += found * len(mark)
        return found

    def _choice(self, depth: int) -> Expression:
        if depth > MAX_NESTING:
            self._fail(f"groups nest over {MAX_NESTING} deep; flatten them")
        choices: list[Expression] = []
        while not choices or self._take("|"):
            # A pattern matches whole words, so anchors at its ends say nothing.
            if not depth and "^" not in self._machine.symbols:
                self._take("^")
            parts = []
            while self._peek() not in ("", "|", ")"):
                if depth or "$" in self._machine.symbols or not self._ends():
                    parts.append(self._repeated(self._atom(depth)))
            choices.append(Series(tuple(parts)))
        return Choice(tuple(choices))

    def _ends(self) -> bool:
        return self._text[self._at : self._at + 2] in ("$", "$|") and self._take("$")

    def _repeated(self, part: Expression) -> Expression:
        for mark, least, most in (("*", 0, None), ("+", 1, None), ("?", 0, 1)):
            if self._take(mark):
                return Repeat(part, least, most)
        if self._peek() != "{":
            return part
        counts = _COUNTS.match(self._text, self._at)
        if not counts or (counts[3] and (not counts[2] or int(counts[3]) < int(counts[1]))):
            self._fail("write a count as {3}, {3,} or {3,5}, or \\{ for the symbol")
        self._at, least = counts.end(), int(counts[1])
        return Repeat(part, least, int(counts[3]) if counts[3] else None if counts[2] else least)

    def _atom(self, depth: int) -> Expression:
        if self._take("(?:") or self._take("("):
            group = self._choice(depth + 1)
            if not self._take(")"):
                self._fail("a ( is not closed; write \\( for the symbol")
            return group
        if self._take("["):
            return self._set()
        if self._take("."):
            return self._alphabet
        if (mark := self._peek()) in "*+?{":
            self._fail(f"this {mark} has nothing to repeat; write \\{mark} for the symbol")
        return frozenset([self._symbol()])

    def _set(self) -> frozenset[str]:
        negated, chosen = self._take("^"), set[str]()
        while not self._take("]"):
            if not self._peek():
                self._fail("a [ is not closed; write \\[ for the symbol")
            first = self._symbol()
            if self._text[self._at : self._at + 2] not in ("-]", "-") and self._take("-"):
                chosen |= self._range(first, self._symbol())
            else:
                chosen.add(first)
        return self._alphabet - chosen if negated else frozenset(chosen)

    def _range(self, first: str, last: str) -> set[str]:
        written = repr(f"{first}-{last}")
        if not (len(first) == len(last) == 1 and first <= last):
            self._fail(f"{written} is no range; write \\- for the symbol")
        if self._machine.closed:
            return {s for s in self._machine.symbols if len(s) == 1 and first <= s <= last}
        # A letter that no rule names still counts: a wildcard may read it, or the run stop on it.
        if ord(last) - ord(first) >= MAX_RANGE:
            self._fail(f"{written} has over {MAX_RANGE} symbols; use a narrower range")
        return {self._meant(chr(code)) for code in range(ord(first), ord(last) + 1)}

    def _symbol(self) -> str:
        if self._take("\\"):
            if self._at == len(self._text) or self._text[self._at].isalnum():
                self._fail("a \\ goes before a mark such as + or *; list symbols as in [01]")
        elif not self._peek():
            self._fail("a symbol is missing")
        names = (name for name in self._names if self._text.startswith(name, self._at))
        symbol = next(names, self._text[self._at])
        self._at += len(symbol)
        return self._meant(symbol)

    def _meant(self, symbol: str) -> str:
        machine = self._machine
        return machine.blank if symbol in (" ", "_") and symbol not in machine.symbols else symbol


@dataclass(frozen=True)
class Automaton:
    """State 0 is the start, and `moves[state]` has the symbols that can go on to a match."""

    moves: Sequence[Mapping[str, int]]
    accepting: Collection[int]

    @staticmethod
    def of(expression: Expression) -> Automaton:
        """Return the automaton of a pattern, by Thompson's construction and that of subsets."""
        edges: list[list[tuple[frozenset[str] | None, int]]] = [[]]
        end, work = _extended(edges, 0, expression), 0

        def spend(visits: int) -> None:
            nonlocal work
            if (work := work + visits) > MAX_WORK:
                raise MachineError(f"it takes over {MAX_WORK:,} steps to read; use a simpler one")

        @cache
        def closure(first: frozenset[int]) -> frozenset[int]:
            nodes, pending = set(first), list(first)
            while pending:
                new = {to for label, to in edges[pending.pop()] if label is None} - nodes
                nodes |= new
                pending += new
            spend(4 * len(nodes))
            return frozenset(nodes)

        subsets, moves = [closure(frozenset([0]))], list[dict[str, int]]()
        numbers = {subsets[0]: 0}
        for subset in subsets:
            targets: dict[str, set[int]] = {}
            for label, to in (edge for node in subset for edge in edges[node]):
                spend(1 + len(label or ()))
                for symbol in label or ():
                    targets.setdefault(symbol, set()).add(to)
            moves.append({})
            spend(8 * len(targets))
            for symbol in sorted(targets):
                reached = closure(frozenset(targets[symbol]))
                if numbers.setdefault(reached, len(subsets)) == len(subsets):
                    subsets.append(reached)
                moves[-1][symbol] = numbers[reached]
            if len(subsets) > MAX_STATES:
                raise MachineError(f"it takes over {MAX_STATES:,} states; use a simpler pattern")
        return _least(moves, {i for i, subset in enumerate(subsets) if end in subset}, spend)

    def completion(self, state: int) -> tuple[str, ...] | None:
        """Return a shortest word from a state to a match."""
        words: dict[int, tuple[str, ...]] = {state: ()}
        for at in (order := [state]):
            if at in self.accepting:
                return words[at]
            for symbol, to in self.moves[at].items():
                if to not in words:
                    words[to] = (*words[at], symbol)
                    order.append(to)
        return None


def _extended(
    edges: list[list[tuple[frozenset[str] | None, int]]], start: int, expression: Expression
) -> int:
    """Add paths from `start` that spell the pattern's words, and return the node where they end."""

    def after(node: int, label: frozenset[str] | None = None) -> int:
        if len(edges) > MAX_POSITIONS:
            raise MachineError(f"it spells out to over {MAX_POSITIONS:,} parts; use lower counts")
        edges[node].append((label, len(edges)))
        edges.append([])
        return len(edges) - 1

    if isinstance(expression, frozenset):
        return after(start, expression)
    if isinstance(expression, Series):
        for part in expression.parts:
            start = _extended(edges, start, part)
        return start
    if isinstance(expression, Choice):
        ends = [_extended(edges, after(start), part) for part in expression.parts]
    else:
        for _ in range(expression.least):
            start = _extended(edges, start, expression.part)
        ends = [after(start)]
        if expression.most is None:
            edges[_extended(edges, ends[0], expression.part)].append((None, ends[0]))
        for _ in range((expression.most or 0) - expression.least):
            ends.append(_extended(edges, ends[-1], expression.part))
    end = after(ends[0])
    for other in ends[1:]:
        edges[other].append((None, end))
    return end


def _least(
    moves: Sequence[Mapping[str, int]], accepting: set[int], spend: Callable[[int], None]
) -> Automaton:
    """Drop the states that lead to no match, and merge equal ones by Moore's refinement."""
    live, size, ends = set(accepting), 0, [set(row.values()) for row in moves]
    while size < len(live):
        size = len(live)
        live |= {i for i, row in enumerate(ends) if not live.isdisjoint(row)}
    if 0 not in live:
        raise MachineError("it matches no word; check its sets against the machine's symbols")
    rows = {i: [(a, to) for a, to in moves[i].items() if to in live] for i in sorted(live)}
    classes, count = {i: int(i in accepting) for i in rows}, 0
    # Of the symbols that move alike from every state, one is enough to tell states apart.
    columns: dict[str, list[tuple[int, int]]] = {}
    for i, row in rows.items():
        for a, to in row:
            columns.setdefault(a, []).append((i, to))
    needed = set({tuple(column): a for a, column in columns.items()}.values())
    short = {i: [move for move in row if move[0] in needed] for i, row in rows.items()}
    while True:
        spend(sum(map(len, short.values())))
        numbers: dict[object, int] = {}
        keys = {i: (classes[i], *((a, classes[to]) for a, to in row)) for i, row in short.items()}
        classes = {i: numbers.setdefault(key, len(numbers)) for i, key in keys.items()}
        if len(numbers) == count:
            break
        count = len(numbers)
    merged = {classes[i]: {a: classes[to] for a, to in row} for i, row in rows.items()}
    return Automaton(list(merged.values()), sorted({classes[i] for i in accepting}))
