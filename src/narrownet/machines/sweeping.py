"""Any machine as one that sweeps between two end marks, and blanks its tape if it succeeds.

Each sweep makes one step of the source and moves both marks out by a cell. So the time of a step
does not depend on the head's path, and a bound on the source's steps carries over exactly.
"""

from collections.abc import Collection
from dataclasses import dataclass

from narrownet.machines.machine import Configuration, Machine, Rule, require_size
from narrownet.machines.reversible import END, HEAD, PLAIN, Table, tagged

BEGIN, DONE, STUCK = map(tagged, ("begin", "done", "stuck"))


@dataclass(frozen=True)
class Sweeping:
    """`machine` has a rule everywhere, and enters each state by one kind of move.

    It starts in `BEGIN`, one cell left of the input, so that its first cell is never free. With any
    further cells, it enters `DONE` only after the source has succeeded on them. If the source does,
    then for some such cells it enters `DONE` on a blank tape.
    """

    machine: Machine
    start: Configuration
    left: int
    right: int

    def steps(self, source_steps: int) -> int:
        """Return the step at which `DONE` is entered, if the source succeeds at that step."""
        opening, span = 2 * self.right + self.left + 4, self.right + self.left + 2
        sweeps = source_steps * (2 * span + 2 * source_steps + 1)
        return opening + sweeps + span + 2 * source_steps


def sweeping(source: Machine, start: Configuration, goals: Collection[str]) -> Sweeping:
    """Return the sweeping form of a completed machine, for which to succeed is to enter `goals`."""
    right = max(len(start.right), 2)
    require_size(10 * len(source.states) + right, 3 * len(source.symbols))
    rules: Table = {}
    for state in source.states:
        if state in goals or state not in source.halting:
            rules |= _sweep(source, state, state in goals)
    # The first pass marks the head's cell, and then the first cell past the given ones as the end.
    counters = [tagged(start.state, "pass", i) for i in range(right)]
    for i, following in enumerate([*counters[1:], tagged(start.state, "put", False)]):
        for a in source.symbols:
            rules[counters[i], tagged(a)] = Rule(tagged(a, PLAIN if i else HEAD), "R", following)
    symbols = [tagged(a, mark) for mark in (PLAIN, HEAD, END) for a in source.symbols]
    rules |= {(BEGIN, a): Rule(a, "R", counters[0]) for a in symbols}
    # What has no rule is stuck for good, and so are the states of the source that fail.
    live, states = {state for state, _ in rules} | {DONE}, {BEGIN, DONE, STUCK}
    total: Table = {}
    pending = sorted(states)
    for state in pending:
        for a in symbols:
            rule = rules.get((state, a))
            total[state, a] = rule if rule and rule.state in live else Rule(a, "S", STUCK)
            if (following := total[state, a].state) not in states:
                states.add(following)
                pending.append(following)
    left = (*map(tagged, start.left), tagged(source.blank, END))
    first = Configuration(BEGIN, left[1:], (left[0], *map(tagged, start.right)))
    machine = Machine(total, first.state, symbols[0], symbols=symbols)
    return Sweeping(machine, first, len(start.left), right)


def _sweep(source: Machine, state: str, goal: bool) -> Table:
    """Return the rules that seek the head in `state`, and those that end a sweep which entered it.

    A step to the left is `owed` until the way back.
    """

    def name(*tags: object) -> str:
        return tagged(state, *tags)

    rules: Table = {}
    blank, seek = tagged(source.blank), name("seek")
    for a in source.symbols:
        plain, head, end = (tagged(a, mark) for mark in (PLAIN, HEAD, END))
        if goal:
            rules |= {(seek, cell): Rule(blank, "R", seek) for cell in (plain, head)}
            rules[seek, end] = Rule(blank, "R", DONE)
        else:
            write, move, following = source.table[state, a]
            after = (
                tagged(following, "mark") if move == "R" else tagged(following, "on", move == "L")
            )
            rules[seek, plain] = Rule(plain, "R", seek)
            rules[seek, head] = Rule(tagged(write, PLAIN if move == "R" else HEAD), "R", after)
        rules[name("mark"), plain] = Rule(head, "R", name("on", False))
        for owed in (False, True):
            rules[name("on", owed), plain] = Rule(plain, "R", name("on", owed))
            rules[name("on", owed), end] = Rule(plain, "R", name("put", owed))
            rules[name("put", owed), plain] = Rule(end, "L", name("back", owed))
            rules[name("back", owed), plain] = Rule(plain, "L", name("back", owed))
        rules[name("back", True), head] = Rule(plain, "L", name("pay"))
        rules[name("pay"), plain] = Rule(head, "L", name("back", False))
        rules[name("back", False), head] = Rule(head, "L", name("back", False))
        rules[name("back", False), end] = Rule(blank, "L", name("turn"))
        wall = blank if goal else tagged(source.blank, END)
        rules |= {(name("turn"), cell): Rule(wall, "R", seek) for cell in (plain, head, end)}
    return rules
