"""From what a user names to a machine: a file, a bundled name or the text itself."""

import importlib
import os
import re
from importlib.resources import files

from narrownet.formats.files import PathLike, kind, read_text
from narrownet.machines.machine import Machine, MachineError, plain_spaces
from narrownet.model.errors import InputError, quoted

MAX_MACHINE_BYTES = 8 * 2**20

BUSY_BEAVERS = {
    "bb2": "1RB1LB_1LA1RZ",
    "bb3": "1RB1RZ_1LB0RC_1LC1LA",
    "bb4": "1RB1LB_1LA0LC_1RZ1LD_1RD0RA",
    "bb5": "1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA",
    "bb2x3": "1RB2LB1RZ_2LA2RB1LB",
    "bb2x4": "1RB2LA1RA1RA_1LB1LA3RB1RZ",
}
EXAMPLES = ("subset-sum", "counter", "runaway")

# The first mark that some line bears names the format's module.
_MARKS = {
    "jflap": r"\A\s*<[?!a-z]",
    "turingmachine_io": r"""^[ \t{]*["']?(source code|start state|table|blank)["']?[ \t]*:""",
    "turingmachinesimulator": r"^[ \t]*(name|init|accept)[ \t]*:(?![ \t]+[lr*][ \t])",
    "morphett": r"^[ \t]*(;|([^\s#]\S*+[ \t]++)(\S[ \t]++){2}\S)",
}
_LINK = re.compile(r"(?:https?://)?bbchallenge\.org/([0-9-][LR-][\w-]+)(?:[&?].*)?")
_ENDINGS = {".jff": "jflap", ".yaml": "turingmachine_io", ".yml": "turingmachine_io"}


def read_machine(source: PathLike) -> Machine:
    """Return the machine that `source` names or spells out."""
    name = os.fspath(source)
    if os.path.exists(name) and not os.path.isdir(name):
        return parse_machine(read_text(name, MAX_MACHINE_BYTES), name)
    if (key := name.lower()) in BUSY_BEAVERS:
        return parse_machine(BUSY_BEAVERS[key], key)
    if key in EXAMPLES:
        example = files("narrownet.machines") / "examples" / f"{key}.txt"
        return parse_machine(example.read_text(encoding="utf-8"), key)
    if link := _LINK.fullmatch(name):
        return parse_machine(link[1], quoted(link[1]))
    if "\n" in name.strip():
        return parse_machine(name, "machine")
    if re.match(r"\s*([0-9]|---|\.\.\.)", name) and not re.search(r"/|\.[a-z]{2,4}$", name):
        return parse_machine(name, quoted(name))
    bundled = ", ".join([*BUSY_BEAVERS, *EXAMPLES])
    cause = f"no such machine; give a file, text such as 1RB1LB_1LA1RZ, or one of {bundled}"
    raise InputError(cause, quoted(name, 200))


def parse_machine(text: str, place: str) -> Machine:
    """Return the machine in a text of any format; the content tells which."""
    text = plain_spaces(text)
    marked = (name for name, mark in _MARKS.items() if re.search(mark, text, re.I | re.M))
    module = next(marked, None) or _ENDINGS.get(kind(place))
    if re.search(r"^p[ \t]+cnf[ \t]+[0-9]+[ \t]+[0-9]+\s*$", text, re.I | re.M):
        raise InputError("this is a formula, not a machine; give it to `reduce`", place)
    if module is None:
        module, text = "bbchallenge", re.sub(r"#.*", "", text)
        if not re.fullmatch(r"\s*+[0-9.-][^,]*", text):
            formats = "bbchallenge, turingmachine.io, JFLAP, Morphett or turingmachinesimulator.com"
            raise InputError(f"this is no machine in the format of {formats}", place)
    try:
        machine: Machine = importlib.import_module(f"{__package__}.{module}").parse(text, place)
    except MachineError as error:
        raise InputError(str(error), place) from error
    return machine
