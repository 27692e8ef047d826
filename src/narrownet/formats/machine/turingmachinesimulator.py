"""The programs of turingmachinesimulator.com: a header, then rules of two lines each."""

import re

from narrownet.formats.machine.table import ONE_TAPE, Table
from narrownet.machines.machine import Machine, require_size
from narrownet.model.errors import InputError, quoted

_MOVES = {"<": "L", ">": "R", "-": "S"}
_HEADER = re.compile(r"(name|init|accept)\s*:(.*)", re.IGNORECASE)


def parse(text: str, place: str) -> Machine:
    """Return the machine. Entering an accepting state ends the run; finding no rule rejects."""
    table = Table(place)
    start, accept = "", set[str]()
    pending: tuple[str, str, int] | None = None
    for number, line in enumerate(text.split("\n"), 1):
        if not (code := line.partition("//")[0].strip()):
            continue
        fields = [field.strip() for field in code.split(",")]
        if header := _HEADER.fullmatch(code):
            key, value = header[1].lower(), header[2].strip()
            if key == "init":
                if start not in ("", value):
                    raise table.error("a second start state; keep one `init:` line", number)
                start = value
            elif key == "accept":
                accept.update(filter(None, map(str.strip, value.split(","))))
                require_size(len(accept), 1)
        elif pending is None:
            if len(fields) > 2 and (len(fields) > 3 or fields[2] not in _MOVES):
                raise table.error(f"the rule reads {len(fields) - 1} tapes: {ONE_TAPE}", number)
            if len(fields) != 2 or not fields[0]:
                raise table.error(f"{quoted(code)} starts no rule; write state,read", number)
            pending = fields[0], table.symbol(fields[1], number), number
        else:
            if len(fields) != 3 or not fields[0] or fields[2] not in _MOVES:
                shape = "next state,write,move with the move <, > or -"
                raise table.error(f"{quoted(code)} ends no rule; write {shape}", number)
            action = table.symbol(fields[1], number), _MOVES[fields[2]], fields[0]
            table.add(pending[0], pending[1], action, pending[2])
            pending = None
    if pending:
        raise table.error("the rule lacks its second line; add next state,write,move", pending[2])
    if not start:
        raise InputError("there is no start state; add a line such as `init: q0`", place)
    if start not in accept and all(state != start for state, _ in table.rules):
        raise InputError(f"the start state {quoted(start)} has no rule; check `init:`", place)
    table.stop_in(accept)
    return Machine(table.rules, start, "_", accept=accept)
