"""Any machine as a reversible one, which keeps a history on its tape (Bennett, 1973).

A table is reversible if each state is entered by one kind of move, and no two rules have the same
next state and written symbol. The names made here are those of the source, tagged after a colon.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

from narrownet.machines.machine import (
    Configuration,
    Machine,
    Outcome,
    Rule,
    require_size,
    trimmed,
)

Table: TypeAlias = dict[tuple[str, str | None], Rule]

# In a `RUN` state one of the source's steps is done. `STOP` follows where it found no rule.
RUN, STOP = "run", "stop"
PLAIN, HEAD, END = "", "^", "$"


def tagged(name: str, *tags: object) -> str:
    """Return the name of a state or a symbol that stands for `name`."""
    return f"{name}:{''.join(map(str, tags))}"


def untagged(name: str) -> str:
    """Return the source's name."""
    return name.rpartition(":")[0]


def has_tag(name: str, *tags: str) -> bool:
    """Whether a name's tag starts with one of `tags`."""
    return name.rpartition(":")[2].startswith(tags)


def is_reversible(machine: Machine) -> bool:
    """Whether no configuration has two predecessors, by the two conditions on the table."""
    rules = machine.table.values()
    one_way = len({(r.state, r.move) for r in rules}) == len({r.state for r in rules})
    return one_way and len({(r.state, r.write) for r in rules}) == len(rules)


@dataclass(frozen=True)
class Reversible:
    """`machine` simulates the source, and `outcomes` says how each of its states ends a run.

    With a `history`, step t of the source takes it O(t) steps, and otherwise one.
    """

    machine: Machine
    outcomes: dict[str, Outcome]
    history: bool


def reversible(source: Machine, free: bool = False) -> Reversible:
    """Return the reversible machine. With `free` it starts on a tape with no marks."""
    history = free or not is_reversible(source)
    entries = dict.fromkeys((rule.state, rule.move) for rule in source.table.values())
    # The start shares a run state with a rule that enters it, unless a first pass leads there.
    shared = (entry for entry in entries if entry[0] == source.start and not free)
    first = next(shared, (source.start, "S"))
    unused = [(q, "S") for q in sorted(source.halting.difference(dict(entries.keys())))]
    runs = {tagged(state, RUN, move): state for state, move in (first, *entries, *unused)}
    pairs = [(run, read, source.table.get((runs[run], read))) for run, read in _reads(source, runs)]
    # So many bits tell apart the rules that merge on their way into a state.
    bits: dict[tuple[str, str], int] = {}
    for merged, count in reversed(Counter(rule for _, _, rule in pairs if rule).most_common()):
        bits[merged.state, merged.move] = max(1, (count - 1).bit_length())
    cells = [(a, h) for h in range(1 + history) for a in source.symbols]
    require_size(len(pairs) if history else len(runs), len(cells))

    rules: Table = {}
    outcomes = {run: source.outcome(q) for run, q in runs.items() if q in source.halting}
    number = {run: i for i, run in enumerate(runs)}
    seen: Counter[Rule] = Counter()
    for run, read, rule in pairs:
        scanned = [h for a, h in cells if a == read]
        if rule is None:
            outcome = source.outcome(runs[run])
            stop = tagged(f"no rule: {outcome}", STOP, number[run])
            outcomes[stop] = outcome
            rules |= {(run, tagged(read, h)): Rule(tagged(read, h), "S", stop) for h in scanned}
        elif history:
            go = tagged(rule.state, "go", rule.move, seen[rule])
            for h in scanned:
                rules[run, tagged(read, h)] = Rule(tagged(rule.write, h, HEAD), "R", go)
            rules |= _record(source, cells, rule, seen[rule], bits[rule.state, rule.move])
            seen[rule] += 1
        else:
            following = tagged(rule.state, RUN, rule.move)
            rules[run, tagged(read, 0)] = Rule(tagged(rule.write, 0), rule.move, following)
    start = next(iter(runs))
    if free:
        start, put = tagged(source.start, "begin"), tagged(source.start, "put", "S")
        entry = Rule(source.blank, "S", source.start)
        rules |= _mark_end(source, cells, entry)
        rules |= {(start, tagged(a, 0)): Rule(tagged(a, 0, HEAD), "R", put) for a in source.symbols}
    symbols = [tagged(a, 0) for a in source.symbols]
    symbols += [tagged(a, 0, END) for a in source.symbols if history]
    machine = Machine(rules, start, symbols[0], symbols=symbols)
    return Reversible(machine, {q: outcomes.get(q, "running") for q in machine.states}, history)


def _reads(source: Machine, runs: dict[str, str]) -> Iterator[tuple[str, str]]:
    return product((run for run, q in runs.items() if q not in source.halting), source.symbols)


def _record(
    source: Machine, cells: list[tuple[str, int]], rule: Rule, note: int, bits: int
) -> Table:
    """Carry `note` to the end mark, and leave it there, a bit to a cell."""
    state, mark = tagged(rule.state, "go", rule.move, note), END
    rules: Table = {(state, tagged(*cell)): Rule(tagged(*cell), "R", state) for cell in cells}
    for owed in reversed(range(bits)):
        note, bit = divmod(note, 2)
        tags = ("owe", rule.move, owed, "-", note) if owed else ("put", rule.move)
        following = tagged(rule.state, *tags)
        for a in source.symbols:
            rules[state, tagged(a, 0, mark)] = Rule(tagged(a, bit), "R", following)
        state, mark = following, PLAIN
    return rules | _mark_end(source, cells, rule)


def _mark_end(source: Machine, cells: list[tuple[str, int]], rule: Rule) -> Table:
    """Put the end mark here, go back to the head mark, and make the rule's move."""
    put, back, run = (tagged(rule.state, kind, rule.move) for kind in ("put", "back", RUN))
    rules: Table = {(put, tagged(a, 0)): Rule(tagged(a, 0, END), "L", back) for a in source.symbols}
    for cell in cells:
        rules[back, tagged(*cell)] = Rule(tagged(*cell), "L", back)
        rules[back, tagged(*cell, HEAD)] = Rule(tagged(*cell), rule.move, run)
    return rules


def with_tags(start: Configuration, state: str, blank: str, marked: bool) -> Configuration:
    """Return the start of a reversible machine. If `marked`, cell 1 has the end mark."""
    left, right = ([tagged(a, 0) for a in half] for half in (start.left, start.right))
    if marked:
        right += [tagged(blank, 0)] * (2 - len(right))
        right[1] += END
    return Configuration(state, tuple(left), tuple(right))


def without_tags(configuration: Configuration, blank: str) -> Configuration:
    """Return the source's configuration, for one whose state is a `RUN` or a `STOP`."""
    left, right = (
        trimmed(map(untagged, half), blank) for half in (configuration.left, configuration.right)
    )
    return Configuration(untagged(configuration.state), left, right)
