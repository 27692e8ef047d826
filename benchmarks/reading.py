"""Reading files of a usual size and of ten times that, and refusing those past a limit.

Each figure is for a whole command in a fresh process. The peer for ONNX is ONNX Runtime's loader.
"""

import json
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


def as_others_write(layers, folder):
    """Yield files whose weights are rounded decimals, which no float holds."""
    lines = [str(len(layers)), ",".join(["256"] * (len(layers) + 1)), *"00000"]
    for weights, bias in (layer.floats for layer in layers):
        lines += [",".join(f"{w:.5e}" for w in row) for row in [*weights, *bias[:, None]]]
    (path := folder / "short.nnet").write_text("\n".join(lines))
    yield path
    entries = [
        {"weights": weights.tolist(), "bias": bias.tolist(), "activation": "relu"}
        for weights, bias in (layer.floats for layer in layers)
    ]
    document = {"format": "narrownet-network", "version": 1, "layers": entries}
    (path := folder / "bare.json").write_text(json.dumps(document))
    yield path


def queries(folder):
    """Queries that list many cases, as those about learned indexes do."""
    rng = np.random.default_rng(0)
    for inputs, cases in (1, 50_000), (300, 1_000):
        lines = [f"(declare-const X_{i} Real)" for i in range(inputs)]
        lines += ["(declare-const Y_0 Real)", "(assert (or"]
        for low, edge in rng.random((cases, 2)):
            ends = [(low, low + 1e-4), *[(bit, bit) for bit in rng.integers(2, size=inputs - 1)]]
            box = " ".join(f"(>= X_{i} {a}) (<= X_{i} {b})" for i, (a, b) in enumerate(ends))
            lines.append(f"(and {box} (<= Y_0 {edge}))")
        (path := folder / "cases.vnnlib").write_text("\n".join([*lines, "))"]))
        name = f"`.vnnlib`, {cases:,} cases of {inputs} input{'s' * (inputs > 1)}"
        yield name, path.stat().st_size / 1e6, *measured(LOAD.format("query"), path), "", ""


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
        for path in as_others_write(layers, folder):
            name = f"`{path.suffix}`, the same in {path.stem} decimals"
            yield name, path.stat().st_size / 1e6, *measured(LOAD.format("network"), path), "", ""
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
        rows = [*sizes(Path(scratch)), *queries(Path(scratch))]
        table(["File", "MB on disk", "s", "MB", "ONNX Runtime, s", "MB"], rows)
        table(["Refused in 2 s", "Slowest", "s", "Most MB"], refusals(Path(scratch)))
