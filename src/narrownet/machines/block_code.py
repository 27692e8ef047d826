"""Block-coding: any machine as one with the two symbols 0 and 1."""

from collections.abc import Sequence
from typing import NamedTuple

from narrownet.machines.machine import (
    Configuration,
    Machine,
    MachineError,
    Rule,
    fresh,
    require_size,
    trimmed,
)

BITS = ("0", "1")


class _Place(NamedTuple):
    """A state of the binary machine, whose head is `offset` cells into the scanned block.

    It has read the bits `seen`, or has yet to write the bits `owed`, the last of them at the head.
    """

    state: str
    offset: int = 0
    seen: str = ""
    owed: str = ""


class BlockCode:
    """`machine` simulates `source` with `size` bits for a cell, and up to 3·size steps for a step.

    Symbol i is i in binary, so the blank is all zeros. A missing rule becomes a step in place.
    """

    def __init__(self, source: Machine) -> None:
        self.source = source.completed()
        self.size = max(1, (len(source.symbols) - 1).bit_length())
        self._blocks = {symbol: f"{i:0{self.size}b}" for i, symbol in enumerate(source.symbols)}
        self._symbols = {block: symbol for symbol, block in self._blocks.items()}
        self._places = {state: _Place(state) for state in self.source.states}
        names = {place: name for name, place in self._places.items()}
        rules: dict[tuple[str, str | None], Rule] = {}
        queue = [place for place in names if place.state not in self.source.halting]
        for place in queue:
            for bit in BITS:
                if not (action := self._action(place, bit)):
                    continue
                write, move, following = action
                if following not in names:
                    label = (
                        f"{following.state} {following.offset:+} {following.seen}/{following.owed}"
                    )
                    names[following] = fresh(label, self._places)
                    self._places[names[following]] = following
                    queue.append(following)
                    require_size(len(names), len(BITS))
                rules[names[place], bit] = Rule(write, move, names[following])
        accept, halt = self.source.accept, self.source.halt
        states = tuple(self._places)
        self.machine = Machine(
            rules,
            source.start,
            "0",
            accept=accept,
            halt=halt,
            states=states,
            symbols=BITS,
            closed=True,
        )

    def _action(self, place: _Place, bit: str) -> tuple[str, str, _Place] | None:
        """Read a block rightwards, write back what changes leftwards, then walk to the next."""
        state, offset, seen, owed = place
        if not owed and offset == len(seen):
            seen += bit
            if seen.ljust(self.size, "0") not in self._symbols:
                return None
            if len(seen) < self.size:
                return bit, "R", _Place(state, offset + 1, seen)
            write, move, state = self.source.table[state, self._symbols[seen]]
            offset += {"L": self.size, "R": -self.size, "S": 0}[move]
            block = self._blocks[write]
            owed = block[next((i for i in range(self.size) if block[i] != seen[i]), self.size) :]
        write = owed[-1:] or bit
        if len(owed) > 1 or offset > 0:
            return write, "L", _Place(state, offset - 1, owed=owed[:-1])
        return write, "R" if offset else "S", _Place(state, offset + (offset < 0))

    def encode(self, configuration: Configuration) -> Configuration:
        """Return the binary machine's configuration for one of the source."""
        if foreign := {*configuration.left, *configuration.right}.difference(self._blocks):
            raise MachineError(f"{min(foreign)!r} is not a symbol of the machine")
        left = "".join(self._blocks[cell][::-1] for cell in configuration.left)
        right = "".join(self._blocks[cell] for cell in configuration.right)
        return Configuration(configuration.state, tuple(left), tuple(right))

    def decode(self, configuration: Configuration) -> Configuration:
        """Return the source's configuration; once a step's rule is known, the one after it."""
        state, offset, _, owed = self._places[configuration.state]
        margin = "0" * 2 * self.size
        head = len(margin) + len(configuration.left)
        bits = "".join((margin, *configuration.left[::-1], *configuration.right, margin))
        bits = bits[: head + 1 - len(owed)] + owed + bits[head + 1 :]
        first = head - offset
        left = range(first - self.size, -1, -self.size)
        right = range(first, len(bits) - self.size + 1, self.size)
        return Configuration(state, self._cells(bits, left), self._cells(bits, right))

    def _cells(self, bits: str, starts: Sequence[int]) -> tuple[str, ...]:
        return trimmed((self._symbols[bits[i : i + self.size]] for i in starts), self.source.blank)
