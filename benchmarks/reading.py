"""Reading files of a usual size and of ten times that, and refusing those past a limit.

Each figure is for a whole command in a fresh process. The peer for ONNX is ONNX Runtime's loader.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import NARROWNET, run_command, table

import narrownet
from narrownet.model.network import FloatLayer

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from oversized_files import OVERSIZED, written

LOAD = "import sys, narrownet; narrownet.load_{}(sys.argv[1]); print('read')"
RUNTIME = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1]); print('read')"


def measured(program, path):
    done = run_command([sys.executable, "-c", program, path])
    assert done.output == "read\n", path
    return done.seconds, done.megabytes


def sizes(folder):
    rng = np.random.default_rng(0)
    for times in (1, 10):
        shapes = [((256, 256), 256)] * 2 * times
        parts = (
            (rng.normal(size=a).astype("f4"), rng.normal(size=b).astype("f4")) for a, b in shapes
        )
        layers = [FloatLayer(*part) for part in parts]
        last = narrownet.Layer.dense([[1] * 256], [0], "identity")
        for ending in ("onnx", "nnet", "json"):
            path = folder / f"network.{ending}"
            narrownet.save_network(narrownet.Network((*layers, last)), path)
            peer = measured(RUNTIME, path) if ending == "onnx" else ("", "")
            name = f"`.{ending}`, {2 * times} layers of 256"
            yield name, path.stat().st_size / 1e6, *measured(LOAD.format("network"), path), *peer
        box = [(f"{x:.6f}", f"{x + 0.1:.6f}") for x in rng.random(784 * times)]
        narrownet.save_query(narrownet.Query.boxes(box, [(0, None)]), path := folder / "q.vnnlib")
        name = f"`.vnnlib`, {len(box):,} inputs"
        yield name, path.stat().st_size / 1e6, *measured(LOAD.format("query"), path), "", ""


def refusals(folder):
    runs = {name: run_command([*NARROWNET, *written(name, folder)]) for name in OVERSIZED}
    slowest = max(runs, key=lambda name: runs[name].seconds)
    quick = sum(run.seconds < 2 for run in runs.values())
    memory = max(run.megabytes for run in runs.values())
    yield f"{quick} of {len(runs)}", slowest, runs[slowest].seconds, memory


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table(["File", "MB on disk", "s", "MB", "ONNX Runtime, s", "MB"], sizes(Path(scratch)))
        table(["Refused in 2 s", "Slowest", "s", "Most MB"], refusals(Path(scratch)))
