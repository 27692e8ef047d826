"""Machines joined with automata, so that a question about patterns becomes one of acceptance."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from narrownet.machines.machine import Configuration, Machine, Rule, fresh, require_size
from narrownet.machines.pattern import Automaton, Expression, Repeat, Series, renamed


class Product(NamedTuple):
    """A machine, its start, and the symbol of the original that each new one stands for."""

    machine: Machine
    start: Configuration
    meanings: Mapping[str, str]


def accepting(machine: Machine, goals: Collection[str]) -> Machine:
    """Return the machine that accepts by stopping in one of `goals`, and rejects elsewhere."""
    return replace(machine, rules=dict(machine.table.items()), accept=tuple(goals), halt=())


def stopping_at(machine: Machine, state: str) -> Machine:
    """Return the machine that accepts as soon as it enters a state, and in no other way."""
    rules = {key: rule for key, rule in machine.table.items() if key[0] != state}
    return accepting(replace(machine, rules=dict(rules.items())), [state])


def checking_tape(machine: Machine, start: Configuration, pattern: Expression) -> Product:
    """Return a machine that accepts if this one does, with a tape that matches between blanks.

    It writes a symbol of its own for a blank, so that true blanks mark the ends of the tape.
    """
    blank, used = machine.blank, fresh(machine.blank + "'", machine.symbols)
    blanks = Repeat(frozenset([used]), 0, None)
    automaton = Automaton.of(Series((blanks, renamed(pattern, blank, used), blanks)))

    def after_blanks(state: int) -> int:
        """Blanks without end lie on both sides, and the pattern may ask for some of them."""
        for _ in automaton.moves:
            state = automaton.moves[state].get(used, state)
        return state

    rewind, match = (fresh(name, machine.states) for name in ("rewind", "match"))
    scans = [fresh(f"scan {i}", machine.states) for i in range(len(automaton.moves))]
    symbols = (*machine.symbols, used)

    def written(symbol: str) -> str:
        return used if symbol == blank else symbol

    rules: dict[tuple[str, str | None], Rule] = {}
    for state in machine.states:
        for symbol in symbols:
            if rule := machine.table.get((state, blank if symbol == used else symbol)):
                rules[state, symbol] = rule._replace(write=written(rule.write))
            elif machine.outcome(state) == "accept":
                rules[state, symbol] = Rule(written(symbol), "L", rewind)
    rules |= {(rewind, symbol): Rule(symbol, "L", rewind) for symbol in symbols}
    rules[rewind, blank] = Rule(blank, "R", scans[after_blanks(0)])
    for i, moves in enumerate(automaton.moves):
        rules |= {(scans[i], symbol): Rule(symbol, "R", scans[to]) for symbol, to in moves.items()}
        if after_blanks(i) in automaton.accepting:
            rules[scans[i], blank] = Rule(blank, "S", match)
    checking = Machine(rules, machine.start, blank, accept=[match], symbols=symbols)
    halves = (tuple(map(written, half)) for half in (start.left, start.right))
    return Product(checking, Configuration(start.state, *halves), {used: blank})


def reading_only(machine: Machine, start: Configuration, tapes: Automaton) -> Product:
    """Return a machine that rejects on meeting a cell, after `start.right`, that `tapes` refuses.

    Until then it follows this one step for step. It keeps the automaton's state in its own, and
    a mark on the last cell seen, so it knows a new cell from one that it has been to.
    """
    marks: dict[str, str] = {}
    names: dict[tuple[str, int, bool], str] = {}
    taken = set(machine.states)
    refused = fresh("no match", taken)

    def marked(symbol: str) -> str:
        if symbol not in marks:
            marks[symbol] = fresh(symbol + "'", {*machine.symbols, *marks.values()})
        return marks[symbol]

    def named(state: str, seen: int, new: bool) -> str:
        if state in machine.halting:
            return state
        if (state, seen, new) not in names:
            require_size(len(names), len(machine.symbols))
            names[state, seen, new] = fresh(f"{state} {seen}{' new' * new}", taken)
            taken.add(names[state, seen, new])
        return names[state, seen, new]

    def on_last_cell(rule: Rule, seen: int) -> Rule:
        if rule.move == "R":
            return Rule(rule.write, "R", named(rule.state, seen, True))
        return Rule(marked(rule.write), rule.move, named(rule.state, seen, False))

    right = (*start.right[:-1], *map(marked, start.right[-1:]))
    first = named(start.state, 0, not right)
    rules: dict[tuple[str, str | None], Rule] = {}
    done: set[tuple[tuple[str, int, bool], str, bool]] = set()
    while pending := [
        (key, symbol, mark)
        for key in names
        for mark, symbols in ((False, machine.symbols), (True, marks))
        for symbol in symbols
        if (key, symbol, mark) not in done
    ]:
        done.update(pending)
        for (state, seen, new), symbol, mark in pending:
            key = names[state, seen, new], marks[symbol] if mark else symbol
            if new and (mark or symbol not in tapes.moves[seen]):
                rules[key] = Rule(key[1], "S", refused)
            elif rule := machine.table.get((state, symbol)):
                if new or mark:
                    rules[key] = on_last_cell(rule, tapes.moves[seen][symbol] if new else seen)
                else:
                    rules[key] = rule._replace(state=named(rule.state, seen, False))
    goals = [state for state in machine.accept or () if state in machine.halting]
    goals += [name for (state, _, _), name in names.items() if machine.outcome(state) == "accept"]
    symbols = (*machine.symbols, *marks.values())
    states = tuple(names.values())
    reading = Machine(rules, first, machine.blank, accept=goals, states=states, symbols=symbols)
    meanings = {mark: symbol for symbol, mark in marks.items()}
    return Product(reading, Configuration(first, start.left, right), meanings)
