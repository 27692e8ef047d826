"""The tour: a busy beaver becomes weights, runs, and is verified."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from narrownet.api.check import Check, check
from narrownet.api.compile import compile_machine
from narrownet.api.reduce import reduce_machine
from narrownet.api.run import Run, run
from narrownet.api.verify import Verification, verify
from narrownet.model.network import Network

MACHINE, WORD = "bb4", "0"


@dataclass(frozen=True)
class Demo:
    """A machine's block, its run from a blank tape, and verdicts on tapes that start with `word`.

    Some such tape halts within `halts.step` steps. None does sooner, and `checked` is the checker's
    word on the proof of that.
    """

    machine: str
    word: str
    block: Network
    run: Run
    halts: Verification
    sooner: Verification
    checked: Check


def demo() -> Demo:
    """Compile, run and verify a bundled machine."""
    reduction = reduce_machine(MACHINE, input=WORD, free=True)
    query, network = reduction.query, reduction.network
    halts = sooner = verify(query, network, forever=True)
    with tempfile.TemporaryDirectory() as folder:
        proof = Path(folder, "sooner.proof")
        while sooner.step:
            halts, sooner = sooner, verify(query, network, within=sooner.step - 1, proof=proof)
        checked = check(proof, query, network)
    return Demo(MACHINE, WORD, compile_machine(MACHINE), run(MACHINE), halts, sooner, checked)
