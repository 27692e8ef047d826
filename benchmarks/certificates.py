"""Times `certify`, and the verdicts that rest on its arguments. The last row needs PyTorch."""

import runpy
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


def rows():
    oscillator = narrownet.System(
        state={"x": [-3, 3], "y": [-3, 3]},
        flow={"x": "-y", "y": "x + (x^2 - 1)*y"},
        certificate={"lyapunov": "1.5*x^2 - x*y + y^2"},
    )
    found = narrownet.certify(oscillator, timeout=60)
    answer = f"level {found.level} of {true_level():.5f}, hole {found.hole}"
    yield "reversed Van der Pol", answer, f"{found.seconds:.2f}"
    for name in ("loops/relu_lyapunov.toml", "reported/rotation_unsat.toml"):
        if (DATA / name).exists():
            result = narrownet.verify(DATA / name, timeout=60)
            yield name, result.verdict, f"{result.seconds:.2f}"
    _, found = runpy.run_path(str(EXAMPLE))["train"]()
    yield (
        "4 states, trained tanh",
        f"level {found.level}, hole {found.hole}",
        f"{found.seconds:.2f}",
    )


if __name__ == "__main__":
    table(["question", "answer", "seconds of solving"], list(rows()))
