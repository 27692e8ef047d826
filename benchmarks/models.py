"""Reading public models that are more than a chain: convolutions, norms, quotients and plants.

Each figure is for a whole command in a fresh process. The peer is ONNX Runtime's loader.
"""

import gzip
import sys
import tempfile
from pathlib import Path

from common import DATA, run_command, table

SETS = ("lsnc", "cgan", "nn4sys", "ml4acopf", "collins_rul", "dist_shift", "safenlp")
LOAD = "import sys, narrownet; narrownet.load_network(sys.argv[1]); print('read')"
RUNTIME = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1]); print('read')"


def measured(program, path):
    done = min(
        (run_command([sys.executable, "-c", program, path]) for _ in range(3)),
        key=lambda run: run.seconds,
    )
    assert "read" in done.output.split(), path
    return done.seconds, done.megabytes


def rows(folder):
    for name in SETS:
        source = max(
            (DATA / "vnncomp" / name).rglob("*.onnx*"), key=lambda path: path.stat().st_size
        )
        content = source.read_bytes()
        path = folder / "model.onnx"
        path.write_bytes(gzip.decompress(content) if source.suffix == ".gz" else content)
        yield name, path.stat().st_size / 1e6, *measured(LOAD, path), *measured(RUNTIME, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Largest model of", "MB on disk", "s", "MB", "ONNX Runtime, s", "MB"]
        table(header, rows(Path(scratch)))
