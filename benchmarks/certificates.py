"""Times `certify` and the verdicts that rest on its arguments, with their proofs.

The last row needs PyTorch.
"""

import runpy
import tempfile
import time
from pathlib import Path

import numpy as np
from common import DATA, table

import narrownet

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "certificate" / "train.py"


def true_level() -> float:
    """Return the least value of Van der Pol's function where it rises, from 100,000 rays."""
    angles = np.linspace(0, np.pi, 100_000)
    x, y = np.cos(angles), np.sin(angles)
    # Along a ray its derivative is −r² + r⁴·quartic.
    quartic = (2 * y - x) * x**2 * y
    return float(((1.5 * x**2 - x * y + y**2)[quartic > 0] / quartic[quartic > 0]).min())


def timed(decide, system):
    """Return the result, and processor seconds: of the search, with a proof, and of its check."""
    decide(system, timeout=60)  # The first call also loads modules.
    with tempfile.TemporaryDirectory() as folder:
        proof, times = Path(folder, "proof"), [time.process_time()]
        result = decide(system, timeout=60)
        times.append(time.process_time())
        written = decide(system, timeout=60, proof=proof).proof
        times.append(time.process_time())
        valid = written and narrownet.check(proof, system)
        times.append(time.process_time())
    return result, (*(f"{s:.2f}" for s in np.diff(times)), "valid" if valid else "MISSED")


def rows():
    oscillator = narrownet.System(
        state={"x": [-3, 3], "y": [-3, 3]},
        flow={"x": "-y", "y": "x + (x^2 - 1)*y"},
        certificate={"lyapunov": "1.5*x^2 - x*y + y^2"},
    )
    found, times = timed(narrownet.certify, oscillator)
    answer = f"level {found.level} of {true_level():.5f}, hole {found.hole}"
    yield "reversed Van der Pol", answer, *times
    for name in ("loops/relu_lyapunov.toml", "reported/rotation_unsat.toml"):
        if (DATA / name).exists():
            result, times = timed(narrownet.verify, DATA / name)
            yield name, result.verdict, *times
    trained, _ = runpy.run_path(str(EXAMPLE))["train"]()
    found, times = timed(narrownet.certify, trained)
    yield "4 states, trained tanh", f"level {found.level}, hole {found.hole}", *times


if __name__ == "__main__":
    table(
        ["question", "answer", "search (s)", "with a proof (s)", "check (s)", "proof"], list(rows())
    )
