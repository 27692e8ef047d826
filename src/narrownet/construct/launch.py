"""A machine's run, ready for an engine: the block, the start, where to stop, and how to read it."""

from dataclasses import dataclass

from narrownet.construct.encoding import Encoding
from narrownet.construct.step import compile_block
from narrownet.machines.machine import Configuration, Machine, Outcome, spelled, trimmed
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.model.query import Polytope


@dataclass(frozen=True)
class Reading:
    """What a point says of a run. `tape` has no blanks at its ends.

    `configuration` is that of the machine which the block was compiled from.
    """

    outcome: Outcome
    steps: int
    tape: str
    nonblank: int
    configuration: Configuration


@dataclass(frozen=True)
class Launch:
    """Iterate `block` from `start` until it first meets one of `targets`, then `read` the point.

    To run N steps at most, iterate N times at most.
    """

    machine: Machine
    block: Network
    encoding: Encoding
    start: Point
    targets: tuple[Polytope, ...]

    def read(self, point: Point, iterations: int) -> Reading:
        """Return what the point reached after `iterations` says."""
        reached = self.encoding.decode(point)
        # Finding no rule takes an iteration, to a state of the block's own, but it is no step.
        found_no_rule = reached.state not in self.machine.states
        if found_no_rule:
            outcome = self.encoding.outcomes[self.encoding.states.index(reached.state)]
        else:
            outcome = self.machine.status(reached)
        blank = self.machine.blank
        cells = trimmed(trimmed(reached.right[::-1] + reached.left, blank)[::-1], blank)
        tape = spelled(cells, self.machine.symbols)
        return Reading(
            outcome, iterations - found_no_rule, tape, len(cells) - cells.count(blank), reached
        )


def launch(
    machine: Machine, start: Configuration, *, universal: bool, binary: bool, digits: str
) -> Launch:
    """Return the run of `machine` from `start`."""
    machine = machine.reading(start)
    block = compile_block(machine, 4, digits)
    code = Encoding.of(block)
    return Launch(machine, block, code, code.encode(start), code.stops)
