"""The programs of Anthony Morphett's simulator: `state read write move next`, one rule a line."""

import re

from narrownet.formats.machine.table import Table
from narrownet.machines.machine import Machine, require_size
from narrownet.model.errors import InputError, quoted

_MOVES = {"l": "L", "r": "R", "*": "S"}
_SETTING = re.compile(r"\$INITIAL_(TAPE|STATE):?(.*)", re.IGNORECASE)


def parse(text: str, place: str) -> Machine:
    """Return the machine. Of two rules for one state and symbol, the later one wins."""
    table = Table(place)
    written: dict[str, dict[str | None, tuple[str | None, str, str]]] = {}
    settings: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        code, _, comment = line.partition(";")
        if setting := _SETTING.search(comment):
            settings.setdefault(setting[1].upper(), setting[2].strip())
        if not (words := code.split()):
            continue
        if len(words) < 5 or words[5:] not in ([], ["!"]):
            shape = "state, read, write, move and next state, with spaces between"
            raise table.error(f"{quoted(code.strip())} is no rule; write {shape}", number)
        if words[3].lower() not in _MOVES:
            raise table.error(f"{quoted(words[3])} is no move; use l, r or *", number)
        read, write = (None if word == "*" else table.symbol(word, number) for word in words[1:3])
        written.setdefault(words[0], {})[read] = write, _MOVES[words[3].lower()], words[4]
        require_size(len(written), 1)
    start = settings.get("STATE") or "0"
    if start not in written and "*" not in written:
        remedy = "add one, or name another state in a comment `; $INITIAL_STATE: name`"
        raise InputError(f"the start state {quoted(start)} has no rule; {remedy}", place)

    named = [start, *written, *(rule[2] for row in written.values() for rule in row.values())]
    states = [state for state in dict.fromkeys(named) if state != "*"]
    anywhere = written.get("*", {})
    require_size(len(states), len(anywhere))
    for state in states:
        own = written.get(state, {})
        # A state's own wildcard comes before the rules for any state.
        for read, (write, move, following) in (own if None in own else anywhere | own).items():
            table.rules[state, read] = write, move, state if following == "*" else following
    stops = {state for state in states if state.lower().startswith("halt")}
    table.stop_in(stops)
    accept, reject = (
        {q for q in stops if q.lower() == f"halt-{end}"} for end in ("accept", "reject")
    )
    return Machine(
        table.rules,
        start,
        "_",
        accept=accept if accept or reject else None,
        halt=stops - accept - reject,
        states=states,
        input=settings.get("TAPE", ""),
        head_mark="*",
    )
