"""T steps of a machine on a guessed input, as a feed-forward network of width 3 with a margin.

The cells within the head's reach form a ring, and y is a whole number: the state, and then the ring
from the head rightwards. That leaves x to the guess.
"""

from collections.abc import Mapping
from typing import Any

from narrownet.construct.encoding import Encoding
from narrownet.construct.flagless import guess
from narrownet.construct.formula import formula_notes, read_assignment
from narrownet.construct.gadgets import gate, indicator
from narrownet.construct.registers import Program
from narrownet.machines.machine import Configuration, Machine, Outcome, Rule, spelled, trimmed
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Rational

# The weights must stay within the range of float64, for the copy in ONNX.
MAX_RING_BITS = 400
MAX_RING_LAYERS = 200_000
NOTES_VERSION = 1


class Ring:
    """The sizes for `steps` steps of a completed machine. A spare code reads as the last symbol."""

    def __init__(self, machine: Machine, steps: int) -> None:
        self.machine, self.steps = machine, steps
        self.code = Encoding.of_machine(machine)
        self.bits = _bits(len(machine.symbols))
        self.cells = max(2, 2 * steps - 1)
        self.length = _bits(len(self.code.states)) + self.bits * (self.cells + 1)

    @property
    def fits(self) -> bool:
        """Whether the network is within the limits."""
        layers = 2 * self.steps * ((len(self.code.states) << self.bits) + self.length)
        return self.length <= MAX_RING_BITS and layers <= MAX_RING_LAYERS

    def network(self, start: Configuration, goal: Outcome) -> Network:
        """Return the network: its output can be 0 if some cells after `start` lead to `goal`."""
        symbols, states, steps = self.machine.symbols, self.code.states, self.steps
        ring = dict(enumerate(start.right[:steps]))
        ring |= {self.cells - i: a for i, a in enumerate(start.left[: max(steps - 1, 0)], 1)}
        known = sum(symbols.index(a) * self._unit(self.cells - 1 - i) for i, a in ring.items())
        p = guess.begin(states.index(start.state) * self._unit(self.cells) + known)
        free = range(len(start.right), steps)
        for i in free:
            for bit in reversed(range(self.bits)):
                guess.add_bit(p, self._unit(self.cells - 1 - i) << bit)
                guess.next_bit(p)
        guess.next_bit(p)
        for _ in range(steps):
            self._look_up(p)
            self._rotate(p)
        guess.require(p, self.code.outcomes.index(goal) * self._unit(self.cells))
        notes = {"version": NOTES_VERSION, "state": start.state, "symbols": list(symbols)}
        return guess.finish(p, {"ring": {**notes, "given": list(start.right), "free": len(free)}})

    def _unit(self, digit: int) -> int:
        return 1 << self.bits * digit

    def _look_up(self, p: Program) -> None:
        """Make the step in one digit more. After a left move, the head's cell is the lowest."""
        symbols, top = self.machine.symbols, 1 << self.length
        base, head = self._unit(1), self._unit(self.cells - 1)
        number = {state: i for i, state in enumerate(self.code.states)}
        p.y += top
        for cell in reversed(range(len(number) * base)):
            state, read = (
                self.code.states[cell // base],
                symbols[min(cell % base, len(symbols) - 1)],
            )
            rule = self.machine.table.get((state, read)) or Rule(read, "S", state)
            stretch, place = {"R": (base**2, base), "S": (base, head * base), "L": (1, head)}[
                rule.move
            ]
            low = top + cell * head
            new = (
                number[rule.state] * self._unit(self.cells + 1) + symbols.index(rule.write) * place
            )
            _replace(p, low, stretch, new, 2 * top * base**2)

    def _rotate(self, p: Program) -> None:
        """Move the lowest digit to the head's place, by passing every bit into the fraction."""
        for bit in reversed(range(self.length)):
            place = bit - self.bits if bit >= self.bits else bit + self.bits * (self.cells - 1)
            here = indicator(p, 1 << bit)
            p.y += here * (Rational(2) ** (place - self.length - 1) - (1 << bit))
        p.y *= 2 << self.length


def _replace(p: Program, low: int, stretch: int, new: int, most: int) -> None:
    """y ← new + stretch·(y − low) where y ≥ low. Two bends."""
    drop = gate(p, low, lambda: p.y - (p.y - low) * stretch - new, most)
    p.y -= drop


def _bits(count: int) -> int:
    return max(1, (count - 1).bit_length())


def read_tape(notes: object, x: Rational) -> Mapping[str, Any]:
    """Return the state and the tape that a witness stands for."""
    match notes:
        case {
            "version": 1,
            "state": str(state),
            "symbols": [_, *_] as symbols,
            "given": list(given),
            "free": int(free),
        } if 0 <= free <= MAX_RING_BITS and all(isinstance(a, str) for a in (*symbols, *given)):
            bits = _bits(len(symbols))
            order = list(range(1, free * bits + 1))
            literals = read_assignment(formula_notes(len(order), order)["formula"], x)
            text = "".join("01"[literal > 0] for literal in literals)
            codes = (int(text[i : i + bits], 2) for i in range(0, len(text), bits))
            cells = [*given, *(symbols[min(code, len(symbols) - 1)] for code in codes)]
            return {"state": state, "tape": spelled(trimmed(cells, symbols[0]), symbols)}
    raise InputError("damaged or of another version; reduce the machine again", "notes.ring")
