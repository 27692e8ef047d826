"""Questions about machines as reachability queries (Theorem 7 and Corollary 8)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from narrownet.construct.encoding import FLAG_MARGIN, Encoding
from narrownet.construct.expansion import nearest_expansion
from narrownet.construct.formula import QUERY, compile_formula, read_assignment
from narrownet.construct.step import compile_block
from narrownet.machines.machine import Configuration, Machine, Outcome, fresh, spelled, trimmed
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Number, Rational, rational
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


def formula_reduction(clauses: Sequence[Sequence[int]], variables: int) -> Reduction:
    """Ask whether a CNF formula is satisfiable. Literals are numbered as in DIMACS."""
    network = compile_formula(clauses, variables)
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
    block = compile_block(machine, 4, digits)
    code = Encoding.of(block)
    init = [(x, x) for x in code.encode(start)]
    if free:
        low, high = (code.prefix[start.state] + code.half(start.right, rest) for rest in (0, 1))
        init[1] = low / code.scale, high / code.scale
    query = Query.boxes(init, code.box(goal) or ())
    margin = min(FLAG_MARGIN, Rational(1, 2 * code.scale))
    if unroll and within:
        return Reduction(question, block.unroll(within), query, Horizon(1, 1), margin)
    return Reduction(question, block, query, Horizon(0, within), margin)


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
    point = [rational(x) for x in witness]
    if "formula" in network.notes:
        return {"assignment": read_assignment(network.notes["formula"], point[0])}
    code = Encoding.of(network)
    state = code.state_at(point[1])
    if state is None or not 0 <= point[0] <= 1:
        raise InputError("the witness is near no configuration")
    decoded = {"state": state}
    blank = code.symbols[0]
    for label, half in (("tape", point[1] * code.scale - code.prefix[state]), ("left", point[0])):
        # A run with a low flag never looks past these cells, so blanks may follow them.
        read = nearest_expansion(half, code.bits, code.symbol)
        cells, period = ([code.symbol[d] for d in part] for part in (read.digits, read.period))
        endless = any(cell != blank for cell in period)
        text = spelled(cells if endless else trimmed(cells, blank), code.symbols)
        if text or label == "tape":
            decoded[label] = text
        if endless:
            decoded[f"{label} then repeats"] = spelled(period, code.symbols)
    return decoded
