"""A machine's run, ready for an engine: the block, the start, where to stop, and how to read it."""

from dataclasses import dataclass

from narrownet.construct.encoding import Encoding
from narrownet.construct.step import compile_block
from narrownet.machines.block_code import BlockCode
from narrownet.machines.machine import Configuration, Machine, Outcome
from narrownet.machines.universal import UniversalCode
from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.model.query import Polytope


@dataclass(frozen=True)
class Translation:
    """`machine` from `start` simulates `source` through `codes`, the outermost last."""

    source: Machine
    machine: Machine
    start: Configuration
    codes: tuple[BlockCode | UniversalCode, ...] = ()


def translate(
    source: Machine, start: Configuration, *, binary: bool = False, universal: bool = False
) -> Translation:
    """Return the machine to compile: the source, its two-symbol form, or U programmed with that."""
    source = source.reading(start)
    if not (binary or universal):
        return Translation(source, source, start)
    blocks = BlockCode(source)
    if not universal:
        return Translation(source, blocks.machine, blocks.encode(start), (blocks,))
    program = UniversalCode(blocks.machine)
    return Translation(
        source, program.machine, program.encode(blocks.encode(start)), (blocks, program)
    )


@dataclass(frozen=True)
class Reading:
    """What a point says of the source machine's run. `tape` has no blanks at its ends.

    `steps` are those of the machine that was compiled.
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

    translation: Translation
    block: Network
    encoding: Encoding
    start: Point
    targets: tuple[Polytope, ...]

    def read(self, point: Point, iterations: int) -> Reading:
        """Return what the point reached after `iterations` says."""
        source, machine = self.translation.source, self.translation.machine
        reached = self.encoding.decode(point)
        stopped = machine.status(reached) != "running"
        # Finding no rule takes an iteration, to a state of the block's own, but it is no step.
        steps = iterations - (reached.state not in machine.states)
        for code in reversed(self.translation.codes):
            reached = code.decode(reached)
        outcome = source.completed().outcome(reached.state) if stopped else "running"
        return Reading(outcome, steps, *reached.tape(source.symbols), reached)


def launch(translation: Translation, digits: str, budget: Budget | None = None) -> Launch:
    """Compile a translation and encode its start."""
    block = compile_block(translation.machine, 4, digits, budget)
    code = Encoding.of(block)
    return Launch(translation, block, code, code.encode(translation.start), code.stops)
