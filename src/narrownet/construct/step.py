"""A machine's block: one iteration checks the point and takes one step (Theorems 3 and 12)."""

from dataclasses import dataclass

from narrownet.construct.encoding import Encoding
from narrownet.construct.gadgets import QUARTER, check, clamp, digit_indicator, gate, indicator
from narrownet.construct.registers import Program
from narrownet.machines.machine import Machine, Rule
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import Rational

DONE = 1


@dataclass(frozen=True)
class Zones:
    """Where y waits for its move: the base of each zone. They lie above DONE, at least 2 apart."""

    stay: int
    left: int
    right: dict[int, int]  # by the digit to be written, ascending
    top: int

    @staticmethod
    def of(code: Encoding) -> "Zones":
        stay = DONE + code.scale + 3
        left = stay + code.base * code.scale + 3
        first, stride = left + code.base**2 * code.scale + 3, code.scale + 3
        right = {digit: first + i * stride for i, digit in enumerate(code.valid_digits)}
        return Zones(stay, left, right, first + len(right) * stride)


def compile_block(
    machine: Machine, width: int = 4, digits: str = "paper", budget: Budget | None = None
) -> Network:
    """Return the block whose iterates follow `machine`. Its notes hold the encoding."""
    machine = machine.completed()
    code = Encoding.of_machine(machine, width, digits)
    zones = Zones.of(code)
    p = Program(width, budget=budget)
    p.y *= code.base * code.scale
    if width == 4:
        check(p, lambda: p.x * code.base, code.valid_digits, most=code.base)
        check(p, lambda: p.y, [cell for cell, _, _ in code.cells])
    _look_up(p, machine, code, zones)
    _move_right(p, code, zones)
    _move_left(p, code, zones)
    _shrink(p, zones.stay, code.base, zones.left)
    p.y = (p.y - DONE) / code.scale
    for register in ("x", "y", "flag")[: width - 1]:
        clamp(p, register)
    return p.finish((p.x, p.y, Affine(), p.flag)[:width], {"encoding": code.notes()})


def _look_up(p: Program, machine: Machine, code: Encoding, zones: Zones) -> None:
    """Drop y from its cell into the zone of its move, with the next state and the digit written."""
    p.y += zones.top
    for cell, state, read in reversed(code.cells):
        rule = machine.table.get((state, read)) or Rule(read, "S", state)
        prefix, written = code.prefix[rule.state], code.digit[rule.write]
        if rule.move == "R":
            destination = zones.right[written] + prefix
        elif rule.move == "L":
            destination = zones.left + code.base**2 * prefix + written
        else:
            destination = zones.stay + code.base * prefix + written
        here = indicator(p, zones.top + cell - QUARTER)
        p.y += here * (destination - zones.top - cell)


def _move_right(p: Program, code: Encoding, zones: Zones) -> None:
    """Push the digit written onto x: x ← (digit + x) / base."""
    for digit, lower in code.descents:
        here = indicator(p, zones.right[digit])
        p.x += here * (digit - lower)
        p.y += here * (zones.right[lower] - zones.right[digit])
    lowest = code.valid_digits[0]
    pushed = gate(p, zones.right[lowest], lambda: p.x, code.base)
    p.x -= pushed * Rational(code.base - 1, code.base)
    here = indicator(p, zones.right[lowest])
    p.x += here * Rational(lowest, code.base)
    p.y += here * (DONE - zones.right[lowest])


def _move_left(p: Program, code: Encoding, zones: Zones) -> None:
    """Pop the leading digit of x into the place that the look-up left for it in y."""
    for digit, lower in code.descents:
        here = digit_indicator(p, zones.left, code.base, digit)
        p.x -= here * Rational(digit - lower, code.base)
        p.y += here * (code.base * (digit - lower))
    lowest = code.valid_digits[0]
    popped = gate(p, zones.left, lambda: p.x, 1)
    p.x += popped * (code.base - 1)
    here = indicator(p, zones.left)
    p.x -= here * lowest
    p.y += here * (code.base * lowest)
    _shrink(p, zones.left, code.base**2, zones.right[lowest])


def _shrink(p: Program, zone: int, factor: int, most: int) -> None:
    """y ← DONE + (y − zone) / factor in the highest zone still in use, which ends below `most`."""
    drop = gate(p, zone, lambda: p.y - (p.y - zone) / factor - DONE, most)
    p.y -= drop
