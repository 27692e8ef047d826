"""The one-line text of bbchallenge.org, such as `1RB1LB_1LA1RZ`."""

import re
from string import ascii_uppercase, digits

from narrownet.machines.machine import Machine, Rule
from narrownet.model.errors import InputError, quoted

_RULE = re.compile(r"([0-9])([LR])([A-Z])")
_UNDEFINED = ("---", "...")


def parse(text: str, place: str) -> Machine:
    """Return the machine. An undefined rule is one step, in place, to a halting state."""
    rows = _rows(text.strip().upper())
    size = len(rows[0]) // 3
    if len(rows) == 1 and size > 2 and "B" in rows[0]:
        raise InputError("it is not clear where row B starts; put _ between the rows", place)
    if len(rows) > len(ascii_uppercase) or size > len(digits):
        raise InputError("this text holds at most 26 states and 10 symbols; use a file", place)
    states, symbols = ascii_uppercase[: len(rows)], digits[:size]
    rules: dict[tuple[str, str | None], Rule] = {}
    undefined = []
    for state, row in zip(states, rows, strict=True):
        if len(row) != 3 * size or not row:
            wanted = f"{size} rules like row A" if state != "A" else "a rule per symbol"
            cause = f"{quoted(row)} has {len(row)} characters; write {wanted}, 3 characters each"
            raise InputError(cause, f"{place}, row {state}")
        for i, read in enumerate(symbols):
            entry, where = row[3 * i : 3 * i + 3], f"{place}, state {state} reading {read}"
            if entry in _UNDEFINED:
                undefined.append((state, read))
            elif not _RULE.fullmatch(entry):
                cause = f"{quoted(entry)} is no rule; write a digit, L or R and a state, or ---"
                raise InputError(cause, where)
            elif entry[0] not in symbols:
                raise InputError(f"{entry} writes {entry[0]}; the symbols end at {size - 1}", where)
            else:
                rules[state, read] = Rule(*entry)
    end = min({rule.state for rule in rules.values()}.difference(states), default="halt")
    rules.update({(state, read): Rule(read, "S", end) for state, read in undefined})
    return Machine(rules, "A", "0", states=states, symbols=symbols, closed=True)


def _rows(text: str) -> list[str]:
    """Split at `_`, or else at the widest spacing, as in `1RB 1LB  1LA 1RZ` or a row to a line."""
    gaps = ("_", r"\n\s*", r"\s{2,}", r"(?<=\S{4})\s")
    gap = next((gap for gap in gaps if re.search(gap, text)), "_")
    return ["".join(row.split()) for row in re.split(gap, text, maxsplit=len(ascii_uppercase))]
