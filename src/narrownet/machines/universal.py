"""U, a universal machine on the symbols 0 and 1, and the tapes that program it (Remark 4).

U interprets a program for two stacks, which hold the two halves of the simulated tape:

    top of the left stack ... bottom | program | bottom ... top of the right stack

Even cells are *marks* and odd cells are *data*. The marks are 0, except at the top of each stack
and at one or two places in the program. A stack entry is two data bits, from the program outwards:
its value, then 1. So a 0 next to the top says that the stack is empty, and it then pops blanks.

Instruction k of `OPERATIONS` is k ones and a 0. A pop that yields 1 skips the next jump. A jump is
followed by n ones and a 0, and goes to the n-th label in its direction. A label is a second 0.

Each rule of the simulated machine is a label, a push, a pop and two jumps. For r rules and s cells
in use, one simulated step takes O(r³ + s) steps of U.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from narrownet.machines.block_code import BITS
from narrownet.machines.machine import Configuration, Machine, MachineError, Rule, trimmed
from narrownet.machines.simulator import simulate

OPERATIONS = (
    *("label", "jump R", "jump L", "pop R", "pop L"),
    *("push R0", "push R1", "push L0", "push L1", "halt"),
)
MAX_PROGRAM_BITS = 2_000_000

_OPPOSITE = {"L": "R", "R": "L"}


class _Rules(dict[tuple[str, str | None], tuple[str | None, str, str]]):
    """U's rules. A state whose name ends in a full stop passes over one cell to its namesake."""

    def step(self, state: str, move: str, following: str, write: str | None = None) -> None:
        """Whatever the cell holds."""
        self[state, None] = write, move, following

    def seek(self, state: str, move: str, then: str, following: str) -> None:
        """Move along the marks to the next one that is set, clear it, and move `then`."""
        self[state, "0"] = "0", move, f"{state}."
        self[state, "1"] = "0", then, following
        self.step(f"{state}.", move, state)

    def branch(self, state: str, move: str, zero: str, one: str) -> None:
        """Read a data bit."""
        self[state, "0"], self[state, "1"] = ("0", move, zero), ("1", move, one)
        self.step(f"{state}.", move, state)


@cache
def universal_machine() -> Machine:
    """Return U."""
    rules = _Rules()
    for k, operation in enumerate(OPERATIONS[:-1]):
        more = f"fetch {k + 1}." if k + 2 < len(OPERATIONS) else "halt"
        rules.branch(f"fetch {k}", "R", operation if k else "fetch 0.", more)
    rules.branch("skip jump", "R", "skip count.", "skip jump.")
    rules.branch("skip count", "R", "fetch 0.", "skip count.")
    for side in _OPPOSITE:
        _add_stack(rules, side)
        _add_jump(rules, side)
    return Machine(rules, "fetch 0.", "0", symbols=BITS, closed=True)


def _add_stack(rules: _Rules, out: str) -> None:
    """Mark the next instruction, work at the top of the stack on the side `out`, and return."""
    back = _OPPOSITE[out]
    for bit, resume in zip(BITS, ("fetch 0", "skip jump"), strict=True):
        rules.step(f"push {out}{bit}", out, f"bring {out}{bit}.", "1")
        rules.seek(f"bring {out}{bit}", out, out, f"put {out}{bit}")
        rules.step(f"put {out}{bit}", out, f"cap {out}.", bit)
        rules.step(f"top {out}{bit}", back, f"return {back}{bit}.", "1")
        rules.seek(f"return {back}{bit}", back, "R", resume)
    rules.step(f"cap {out}.", out, f"cap {out}")
    rules.step(f"cap {out}", out, f"top {out}0", "1")

    rules.step(f"pop {out}", out, f"find {out}.", "1")
    rules.seek(f"find {out}", out, back, f"empty {out}")
    rules[f"empty {out}", "0"] = "0", out, f"top {out}0"
    rules[f"empty {out}", "1"] = "0", back, f"take {out}."
    rules.step(f"take {out}.", back, f"take {out}")
    for bit in BITS:
        rules[f"take {out}", bit] = "0", back, f"top {out}{bit}"


def _add_jump(rules: _Rules, way: str) -> None:
    """Shuttle between two marks: one moves along the count, the other a label further each time."""
    back = _OPPOSITE[way]
    rules.step(f"jump {way}", "R", f"start {way}.")
    rules.step(f"start {way}.", "R", f"start {way}")
    rules.step(f"start {way}", way, f"label {way}", "1")
    rules.branch(f"label {way}", way, f"second {way}.", f"label {way}.")
    rules.branch(f"second {way}", way, f"target {way}", f"label {way}.")
    rules.step(f"target {way}", back, f"recount {way}.", "1")
    rules.seek(f"recount {way}", back, "R", f"count {way}")
    rules[f"count {way}", "0"] = "0", way, f"return {way}0"
    rules[f"count {way}", "1"] = "1", "R", f"counted {way}"
    rules.step(f"counted {way}", way, f"advance {way}.", "1")
    rules.seek(f"advance {way}", way, way, f"label {way}")


class UniversalCode:
    """The program with which U, `machine`, simulates `source` from its start state.

    `source` has the symbols 0 and 1, and stops only in states that have no rules.
    """

    def __init__(self, source: Machine) -> None:
        self.machine, self.source = universal_machine(), source
        # An entry that pushes nothing comes first; rules that do the same share their code.
        rules = self._in_walking_order(Rule("", "S", source.start))
        numbers = {rule: i for i, rule in enumerate(rules)}
        # By the data bits before U's head: the state simulated, and the scanned cell's stack.
        self._checkpoints: dict[int, tuple[str, str]] = {}
        self._program = list("0")
        for i, (write, move, state) in enumerate(rules):
            side = "L" if move == "L" else "R"
            self._emit("label")
            if write:
                self._emit(f"push {'L' if move == 'R' else 'R'}{write}")
            halts = state in source.halting
            self._emit("halt" if halts else f"pop {side}")
            self._checkpoints[len(self._program) - halts] = state, side
            for bit in () if halts else BITS:
                distance = numbers[self._rule(state, bit)] - i
                self._emit("jump R" if distance > 0 else "jump L")
                self._program += "1" * (abs(distance) + (distance <= 0)) + "0"
            if len(self._program) > MAX_PROGRAM_BITS:
                raise MachineError(
                    f"its program for the universal machine is over {MAX_PROGRAM_BITS:,} bits; "
                    "run the machine on its own block"
                )

    def _emit(self, operation: str) -> None:
        self._program += "1" * OPERATIONS.index(operation) + "0"

    def _rule(self, state: str, bit: str) -> Rule:
        """Return the rule; one that is missing is never needed, so its twin stands in."""
        return self.source.table.get((state, bit)) or self.source.table[state, BITS[bit == "0"]]

    def _in_walking_order(self, entry: Rule) -> list[Rule]:
        """Return the rules that `entry` leads to, breadth first, which keeps jumps short."""
        rules, seen = [entry], {entry}
        for rule in rules:
            for bit in () if rule.state in self.source.halting else BITS:
                if (following := self._rule(rule.state, bit)) not in seen:
                    seen.add(following)
                    rules.append(following)
        return rules

    def encode(self, configuration: Configuration) -> Configuration:
        """Return U's start for a configuration of the source in its start state."""
        program = "".join(f"0{bit}" for bit in self._program)
        left, right = (
            "".join(f"0{bit}01" for bit in half[::-1]) + "1"
            for half in (configuration.left, configuration.right)
        )
        return Configuration(self.machine.start, ("0", *left), (*program, *right))

    def decode(self, configuration: Configuration) -> Configuration:
        """Return the source's configuration, after the step that U is in the middle of."""
        rules = {
            key: rule for key, rule in self.machine.rules.items() if not key[0].startswith("pop")
        }
        settled, _ = simulate(
            replace(self.machine, rules=rules), configuration, MAX_PROGRAM_BITS**3
        )
        left, right = _stack(settled.left), _stack(settled.right)
        state, side = self._checkpoints[(len(settled.left) - 4 * len(left) - 2) // 2]
        if side == "L":
            left, right = left[1:], [*(left[:1] or "0"), *right]
        return Configuration(state, trimmed(left, "0"), trimmed(right, "0"))


def _stack(cells: Sequence[str]) -> list[str]:
    """Return the values, top first, of the stack whose top is the last of `cells`."""
    values = []
    for top in range(len(cells) - 1, 0, -4):
        if cells[top - 1] == "0":
            break
        values.append(cells[top - 3])
    return values
