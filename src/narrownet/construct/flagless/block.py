"""A ReLU block of width 3 in which an invalid point never becomes valid (Theorem F)."""

from collections.abc import Iterator
from itertools import pairwise, product

from narrownet.construct.gadgets import QUARTER, clamp, indicator
from narrownet.construct.plane.encoding import Plane
from narrownet.construct.plane.shears import Case, require_cases, shears_of
from narrownet.construct.registers import Program
from narrownet.construct.smooth.dyadic import power_above
from narrownet.machines.machine import Machine
from narrownet.model.affine import Affine
from narrownet.model.network import Network
from narrownet.model.numbers import ONE, ZERO, Box, Rational
from narrownet.model.shear import Shear, X, Y

_REGISTERS = ("x", "y")
_SIDE = 4


def flagless_block(machine: Machine, plane: Plane) -> Network:
    """Return the block, on (x, y), of a total table that enters each state by one kind of move.

    An iteration rewrites the state and the scanned cell, and then makes the move into that state.
    An orbit that starts outside the gap boxes and meets an encoding was on encodings all along.
    """
    require_cases(len(machine.states) * len(machine.symbols) * (len(machine.symbols) + 1))
    height = power_above(Rational(2 * len(machine.states) + 1))
    p = Program(3, inputs=2)
    # The registers hold x + 1 and y + 1, which ReLU carries.
    p.x, p.y = p.x * _SIDE, p.y * height
    _rewrite(p, machine, plane)
    shears = shears_of(list(moves(machine, plane)))
    lift = power_above(sum((max(map(abs, shear.range)) for shear in shears), ONE))
    p.x, p.y = p.x + lift, p.y + lift
    for shear in shears:
        _shear(p, shear, lift + 1)
    p.x, p.y = (p.x - lift) / _SIDE, (p.y - lift) / height
    for register in _REGISTERS:
        clamp(p, register)
    framed = plane.framed((Affine.variable(X) + 1) / _SIDE, (Affine.variable(Y) + 1) / height)
    return p.finish((p.x, p.y), {"plane": framed.notes()})


def _rewrite(p: Program, machine: Machine, plane: Plane) -> None:
    """Translate each widened cell of y onto that of the next state and the symbol written."""
    code = plane.code
    cell = {
        (state, symbol): code.base * (foot + 1) + code.digit[symbol]
        for state, foot in plane.foot.items()
        for symbol in code.symbols
    }
    lowest, top = min(cell.values()) - QUARTER, code.base * (2 * len(code.states) + 1)
    p.y = p.y * code.base - lowest
    clamp(p, "y", max(cell.values()) + 1 + QUARTER - lowest)
    p.y += lowest + top
    for key in sorted(cell, key=cell.__getitem__, reverse=True):
        write, _, following = machine.table[key]
        here = indicator(p, top + cell[key] - QUARTER)
        p.y += here * (cell[following, write] - top - cell[key])
    clamp(p, "y", top)
    p.y /= code.base


def gap_boxes(plane: Plane) -> list[Box]:
    """Return the boxes between the widened cells of y, in which the rewrite is no translation."""
    cells = sorted(
        plane.box(q, (), [a], QUARTER)[Y] for q in plane.foot for a in plane.code.symbols
    )
    return [((ZERO, ONE), (below[1], above[0])) for below, above in pairwise(cells)]


def moves(machine: Machine, plane: Plane) -> Iterator[Case]:
    """Yield a bijection of the encodings, and fill the gap boxes from where no point ever is."""
    entry = {rule.state: rule.move for rule in machine.table.values()}
    for state in machine.states:
        if entry.get(state, "S") == "S":
            cells = [plane.box(state, (), [a]) for a in machine.symbols]
            yield from map(Case, cells, cells)
            continue
        for a, b in product(machine.symbols, repeat=2):
            case = Case(plane.box(state, (), (a, b)), plane.box(state, [a], [b]))
            yield case if entry[state] == "R" else Case(case.target, case.source)
    for j, gap in enumerate(gap_boxes(plane)):
        foot = Rational(2 * (len(machine.states) + j) + 1)
        yield Case((gap[X], (foot, foot + gap[Y][1] - gap[Y][0])), gap)


def _shear(p: Program, shear: Shear, offset: Rational) -> None:
    """Make a shear on registers that are lifted by `offset`. One bend for each hinge."""
    reads, moves = _REGISTERS[shear.reads], _REGISTERS[shear.moves]
    setattr(p, moves, getattr(p, moves) + shear.values[0])
    # With the gains first, no partial sum is negative, so ReLU carries each as it is.
    for knot, weight in sorted(shear.hinges, key=lambda hinge: hinge[1] < 0):
        bent = p.bend(getattr(p, reads) - (offset + knot))
        setattr(p, moves, getattr(p, moves) + bent * weight)
