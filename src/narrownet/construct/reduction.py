"""Questions about machines as reachability queries (Theorem 7 and Corollary 8)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from narrownet.construct.contraction import unscaled
from narrownet.construct.encoding import FLAG_MARGIN, Encoding
from narrownet.construct.expansion import leading_digit, nearest_expansion
from narrownet.construct.flagless.bounded import read_tape
from narrownet.construct.formula import QUERY, compile_formula, read_assignment
from narrownet.construct.matching import Matching
from narrownet.construct.plane.encoding import Plane
from narrownet.construct.step import compile_block
from narrownet.machines.machine import Configuration, Machine, Outcome, fresh, spelled, trimmed
from narrownet.machines.reversible import untagged
from narrownet.machines.sweeping import BEGIN
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Number, Point, Rational, rational
from narrownet.model.problem import Horizon
from narrownet.model.query import Query


@dataclass(frozen=True)
class Reduction:
    """The answer to `question` is yes exactly if `query` on `network` is sat over `horizon`.

    If it is no, every orbit misses the target by `margin` or more in some coordinate.
    """

    question: str
    network: Network
    query: Query
    horizon: Horizon
    margin: Rational

    @property
    def options(self) -> Mapping[str, Any]:
        """The horizon, as the keyword argument of `verify`."""
        if self.horizon.last is None:
            return {"forever": True}
        return {"within" if self.horizon.first == 0 else "steps": self.horizon.last}

    def decode(self, witness: Sequence[Number]) -> Mapping[str, Any]:
        """Return the `tape` or the `assignment` that a witness stands for."""
        return decode_witness(self.network, witness)

    def unrolled(self) -> "Reduction":
        """Return the feed-forward query, for a bounded horizon and a target that orbits stay in."""
        network = self.network.unroll(self.horizon.last or 0)
        return replace(self, network=network, horizon=Horizon(1, 1))


@dataclass(frozen=True)
class MachineQuestion:
    """Does a block of `machine` come from `start` to `goal` within so many `iterations`?

    `notes` tell how to read a witness, where `machine` stands in for the user's.
    """

    text: str
    machine: Machine
    start: Configuration
    free: bool
    goal: Outcome
    iterations: int | None
    notes: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(
        machine: Machine, start: Configuration, free: bool, within: int | None, unroll: bool
    ) -> "MachineQuestion":
        """Return the question that `machine_reduction` describes."""
        if unroll and not within:
            raise InputError("unrolling needs a bound of 1 step or more; give within", "unroll")
        goal: Outcome = "halt" if machine.accept is None else "accept"
        question = f"does the machine {goal} on {'some' if free else 'this'} input"
        question += "?" if within is None else f" within {power_text(within)} steps?"
        machine = _with_goal(machine.reading(start), goal)
        running = set(machine.states) - machine.halting
        if within is not None and any(
            machine.outcome(state) == goal and (state, symbol) not in machine.table
            for state in running
            for symbol in machine.symbols
        ):
            # Finding no rule costs an iteration but no step. Make every stop cost one.
            machine, within = machine.completed(late=True), within + 1
        return MachineQuestion(question, machine, start, free, goal, within)


def formula_reduction(
    clauses: Sequence[Sequence[int]],
    variables: int,
    build: Callable[[Sequence[Sequence[int]], int], Network] = compile_formula,
) -> Reduction:
    """Ask whether a CNF formula is satisfiable. Literals are numbered as in DIMACS."""
    network = build(clauses, variables)
    return Reduction("is the formula satisfiable?", network, QUERY, Horizon(1, 1), Rational(1, 2))


def machine_reduction(
    machine: Machine,
    start: Configuration,
    *,
    free: bool = False,
    within: int | None = None,
    unroll: bool = False,
    digits: str = "dyadic",
) -> Reduction:
    """Ask whether a machine accepts from `start`, or halts if it has no notion of acceptance.

    With `free`, the cells after `start.right` may hold any symbols. `within` counts the machine's
    steps, and `unroll` makes the network feed-forward.
    """
    reduction = block_reduction(MachineQuestion.of(machine, start, free, within, unroll), digits)
    return reduction.unrolled() if unroll else reduction


def block_reduction(asked: MachineQuestion, digits: str, width: int = 4) -> Reduction:
    """Return the query on the machine's own block. Free cells need the flag of width 4."""
    block, start = compile_block(asked.machine, width, digits), asked.start
    block = block.with_notes({**block.notes, **asked.notes})
    code = Encoding.of(block)
    init = [(x, x) for x in code.encode(start)]
    if asked.free:
        low, high = (code.prefix[start.state] + code.half(start.right, rest) for rest in (0, 1))
        init[1] = low / code.scale, high / code.scale
    query = Query.boxes(init, code.box(asked.goal) or ())
    margin = min(FLAG_MARGIN, Rational(1, 2 * code.scale))
    return Reduction(asked.text, block, query, Horizon(0, asked.iterations), margin)


def _with_goal(machine: Machine, goal: Outcome) -> Machine:
    """Return the machine, with a state that it never enters if the target would have none."""
    if goal in Encoding.of_machine(machine).outcomes:
        return machine
    state = fresh(goal, machine.states)
    accept = None if machine.accept is None else (*machine.accept, state)
    return replace(machine, states=(*machine.states, state), accept=accept)


def power_text(count: int) -> str:
    """Return a count as text, a large power of two as `2^64`."""
    large_power = count > 2**20 and count.bit_count() == 1
    return f"2^{count.bit_length() - 1}" if large_power else str(count)


def decode_witness(network: Network, witness: Sequence[Number]) -> Mapping[str, Any]:
    """Return what a start stands for, from the notes of a reduction's network."""
    if len(witness) != network.inputs:
        raise InputError(f"the witness has {len(witness)} coordinates, not {network.inputs}")
    point, notes = tuple(map(rational, witness)), network.notes
    if isinstance(notes.get("cone"), dict) and len(point) > 1:
        point, notes = unscaled(point), notes["cone"]
    if "formula" in notes:
        return {"assignment": read_assignment(notes["formula"], point[0])}
    if "ring" in notes:
        return read_tape(notes["ring"], point[0])
    if "plane" in notes:
        plane = Plane.of_notes(notes["plane"], len(point))
        return _read_start(plane.code, plane.aligned(point), untagged)
    code = (
        Encoding.of_notes(notes["encoding"], len(point))
        if "encoding" in notes
        else Encoding.of(network)
    )
    if "matching" in notes:
        return _read_matching(Matching.of_notes(notes["matching"]), code, point)
    return _read_start(code, point, str)


def _halves(code: Encoding, point: Point) -> tuple[str, dict[str, Rational]]:
    state = code.state_at(point[1])
    if state is None or not 0 <= point[0] <= 1:
        raise InputError("the witness is near no configuration")
    return state, {"tape": point[1] * code.scale - code.prefix[state], "left": point[0]}


def _read_matching(matching: Matching, code: Encoding, point: Point) -> Mapping[str, Any]:
    halves = _halves(code, point)[1].values()
    right, left = (nearest_expansion(half, code.bits, code.symbol) for half in halves)
    parts = left.digits, right.digits, right.period
    return matching.read(*([code.symbol[digit] for digit in part] for part in parts))


def _read_start(code: Encoding, point: Point, name: Callable[[str], str]) -> Mapping[str, Any]:
    """Return the state and the tape, with each state and symbol as `name` calls it."""
    state, halves = _halves(code, point)
    decoded = {"state": name(state)}
    if name is untagged and state == BEGIN:
        # A sweeping machine starts a cell early, and never reads past its left mark.
        scaled = halves["tape"] * code.base
        halves, decoded = {"tape": scaled - leading_digit(scaled)}, {}
    symbols = list(map(name, code.symbols))
    blank = symbols[0]
    for label, half in halves.items():
        # A run with a low flag never looks past these cells, so blanks may follow them.
        read = nearest_expansion(half, code.bits, code.symbol)
        cells, period = (
            [name(code.symbol[d]) for d in part] for part in (read.digits, read.period)
        )
        endless = any(cell != blank for cell in period)
        text = spelled(cells if endless else trimmed(cells, blank), symbols)
        if text or label == "tape":
            decoded[label] = text
        if endless:
            decoded[f"{label} then repeats"] = spelled(period, symbols)
    return decoded
