"""The tour: a busy beaver becomes weights, runs and is verified; a control loop is proved safe."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from narrownet.api.check import Check, check
from narrownet.api.compile import compile_machine
from narrownet.api.reduce import reduce_machine
from narrownet.api.run import Run, run
from narrownet.api.system import System
from narrownet.api.verify import Verification, verify
from narrownet.model.network import Layer, Network

MACHINE, WORD = "bb4", "0"


@dataclass(frozen=True)
class Demo:
    """A machine's block, its run from a blank tape, and verdicts on tapes that start with `word`.

    Some such tape halts within `halts.step` steps. None does sooner, and `checked` is the checker's
    word on the proof of that. `pendulum` is the verdict on the true flow of a control loop,
    and `pendulum_checked` the checker's word on its proof.
    """

    machine: str
    word: str
    block: Network
    run: Run
    halts: Verification
    sooner: Verification
    checked: Check
    pendulum: Verification | None = None
    pendulum_checked: Check | None = None


def _pendulum() -> System:
    """Return an inverted pendulum, whose torque a tanh network sets twenty times a second."""
    hidden = Layer.dense([[2, 1], [1, 0]], [0, 0], "tanh")
    return System(
        state={"angle": [-0.3, 0.3], "rate": [-0.3, 0.3]},
        networks={"controller": Network((hidden, Layer.dense([[-2, -1]], [0], "identity")))},
        define={"torque": "controller(angle, rate)[0]"},
        flow={"angle": "rate", "rate": "sin(angle) + torque"},
        solver={"period": 0.05},
        property={"unsafe": "abs(angle) > 0.35", "reach": "abs(angle) < 0.05", "within": 100},
    )


def demo() -> Demo:
    """Compile, run and verify a bundled machine, verify a pendulum, and check both proofs."""
    reduction = reduce_machine(MACHINE, input=WORD, free=True)
    query, network = reduction.query, reduction.network
    halts = sooner = verify(query, network, forever=True)
    with tempfile.TemporaryDirectory() as folder:
        proof = Path(folder, "sooner.proof")
        while sooner.step:
            halts, sooner = sooner, verify(query, network, within=sooner.step - 1, proof=proof)
        checked = check(proof, query, network)
        loop, proof = _pendulum(), Path(folder, "pendulum.proof")
        pendulum = verify(loop, proof=proof), check(proof, loop)
    block, ran = compile_machine(MACHINE), run(MACHINE)
    return Demo(MACHINE, WORD, block, ran, halts, sooner, checked, *pendulum)
