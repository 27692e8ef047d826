"""The records of a flow's proof, as `checker/flow.py` reads them."""

from collections.abc import Iterator

import numpy as np

from narrownet.domains.taylor.integrator import CompiledFlow, Integrator
from narrownet.model.flow_problem import Restart
from narrownet.model.proof import Record, packed, written, written_box, written_form
from narrownet.verifier.flow.cells import Cell

_MOVES_PER_RECORD = 2**16
# The checker merges symbols in a plainer way, and makes up for that by keeping more.
_MORE_SYMBOLS = 4
_ORDERS, _MOST_BYTES, _MOST_TERMS = 8, 800_000_000, 2**23


def too_large(flow: CompiledFlow) -> str:
    """Return why the checker may have no room for a flow; empty if it has."""
    # The checker has the field once for each order, and keeps products apart from their sums.
    tapes = [(tape, _ORDERS if tape is flow.tapes[1] else 1) for tape in flow.tapes if tape]
    symbols = 700 + 24 * (flow.problem.field.inputs + len(flow.problem.start))
    size = 8 * symbols * (2 * sum(tape.size * copies for tape, copies in tapes) + symbols)
    terms = sum((tape.terms + 2 * copies * tape.size) * copies for tape, copies in tapes)
    return "the system is too large for the checker" * (size > _MOST_BYTES or terms > _MOST_TERMS)


def of_split(flow: CompiledFlow, cell: Cell, half: Cell) -> Record:
    """Return the record that splits a cell, given one of its halves."""
    if len(half.switches) > len(cell.switches):
        period, value, _ = half.switches[-1]
        return ["switch", cell.path, period, int(flow.neurons[value])]
    return ["halve", cell.path, flow.free[int(np.argwhere(half.shares != cell.shares)[0, 0])]]


def of_pipe(run: Integrator, cell: Cell) -> Iterator[Record]:
    """Yield the records of a cell that has just been followed to its end."""
    moves = run.moves
    firsts = range(0, len(moves), _MOVES_PER_RECORD)
    yield ["pipe", cell.path, _MORE_SYMBOLS * run.kept_symbols, len(firsts)]
    for first in firsts:
        kinds, times = moves[first : first + _MOVES_PER_RECORD].T
        yield ["moves", packed(kinds, "i1"), packed(times)]


def of_restart(restart: Restart) -> Record:
    """Return the record of a restart."""
    maps = ([*map(written_form, forms)] for forms in (restart.along, restart.entry))
    cuts = [*map(written, restart.cuts)]
    return ["restart", restart.period, *maps, written_box(restart.box), cuts]
