"""VNN-COMP's instances get their published verdicts, and ONNX Runtime confirms each witness."""

import csv
import functools
import gzip

import numpy as np
import onnxruntime
import pytest

import narrownet
from narrownet.model.numbers import Rational


def outputs(path, start):
    model = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    session = onnxruntime.InferenceSession(model)
    (port,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in port.shape]
    (reached,) = session.run(None, {port.name: np.array(start, np.float32).reshape(shape)})
    return reached.ravel().tolist()


@pytest.mark.parametrize(
    ("name", "count"),
    [("acasxu", 186), ("acasxu_vnnlib2", 186), ("rl_benchmarks", 296), ("tllverifybench", 16)],
)
def test_every_instance(name, count, data):
    suite = data / "vnncomp" / name
    with open(suite / "expected.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == count
    network = functools.lru_cache(64)(narrownet.load_network)
    for row in rows:
        query = narrownet.load_query(suite / row["vnnlib"])
        result = narrownet.verify(query, network(suite / row["onnx"]), timeout=300)
        assert result.verdict == row["verdict"], row
        if result.witness:
            reached = outputs(suite / row["onnx"], list(map(float, result.witness)))
            assert query.holds(result.witness, tuple(map(Rational, reached))), row


def test_an_acas_xu_proof_checks(data, tmp_path):
    suite = data / "vnncomp" / "acasxu"
    files = suite / "vnnlib/prop_3.vnnlib", suite / "onnx/ACASXU_run2a_2_1_batch_2000.onnx"
    assert narrownet.verify(*files, proof=tmp_path / "proof").verdict == "unsat"
    assert narrownet.check(tmp_path / "proof", *files).valid
