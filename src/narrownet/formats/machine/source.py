"""From what a user names to a machine: a bundled name, a file or the text itself."""

import os
import re

from narrownet.formats.files import PathLike, read_text
from narrownet.formats.machine import bbchallenge
from narrownet.machines.machine import Machine
from narrownet.model.errors import InputError, quoted

MAX_MACHINE_BYTES = 16 * 2**20

BUSY_BEAVERS = {
    "bb2": "1RB1LB_1LA1RZ",
    "bb3": "1RB1RZ_1LB0RC_1LC1LA",
    "bb4": "1RB1LB_1LA0LC_1RZ1LD_1RD0RA",
    "bb5": "1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA",
    "bb2x3": "1RB2LB1RZ_2LA2RB1LB",
    "bb2x4": "1RB2LA1RA1RA_1LB1LA3RB1RZ",
}


def read_machine(source: PathLike) -> Machine:
    """Return the machine that `source` names or spells out."""
    name = os.fspath(source)
    if os.path.isfile(name):
        return bbchallenge.parse(read_text(name, MAX_MACHINE_BYTES), name)
    if name in BUSY_BEAVERS or re.match(r"[0-9-]", name):
        return bbchallenge.parse(BUSY_BEAVERS.get(name, name), quoted(name))
    raise InputError("no such file or bundled machine", quoted(name))
