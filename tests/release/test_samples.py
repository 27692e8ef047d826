"""Files that release 0.1.0 stored. Never write them again: later releases must open them as is.

A proof is about the chain of layers that a system or an ONNX graph is lowered to, so these pin
that lowering. Networks, fields and queries have further samples beside their readers' tests.
"""

import shutil
from pathlib import Path

import pytest

import narrownet

SAMPLES = Path(__file__).parent / "samples"
SYSTEMS = ["controller", "modes", "observed", "switched", "vector", "forever", "euler", "rk4"]
GRAPHS = ["residual", "conv", "pieces", "recurrent", "joined"]
PROOFS = {
    **{name: [f"{name}.toml"] for name in SYSTEMS},
    **{name: [f"{name}.vnnlib", f"{name}.onnx"] for name in GRAPHS},
    "tied": ["tied.vnnlib", "residual.onnx"],
    "tied_loop": ["tied.vnnlib", "residual.onnx"],
    "many_ors": ["many_ors.vnnlib", "scores.nnet"],
    "tied_nnet": ["tied.vnnlib", "scores.nnet"],
}


@pytest.mark.parametrize("name", PROOFS)
def test_stored_proofs_are_valid(name):
    files = [SAMPLES / file for file in (f"{name}.proof.gz", *PROOFS[name])]
    checked = narrownet.check(*files)
    assert checked.valid, checked.reason


@pytest.mark.parametrize("name", PROOFS)
def test_stored_questions_keep_their_verdict(name):
    horizon = {"within": 2} if name == "tied_loop" else {}
    files = [SAMPLES / file for file in PROOFS[name]]
    assert narrownet.verify(*files, **horizon).verdict == "unsat"


def test_a_stored_smooth_flow_steps_as_it_did():
    assert narrownet.verify(SAMPLES / "pendulum.toml").verdict == "unsat"
    point = narrownet.run(SAMPLES / "pendulum.toml", point="1/2,0", steps=5).point
    assert list(map(float, point)) == pytest.approx([0.4220015861096883, -0.27820766752038234])


def test_a_stored_suite_and_its_audit(tmp_path):
    results = shutil.copy(SAMPLES / "audit.jsonl", tmp_path)
    audit = narrownet.audit(SAMPLES / "suite", "echo unsat {onnx} {vnnlib}", results=results)
    assert [outcome.grade for outcome in audit.outcomes] == ["wrong unsat", "right"]
    assert Path(results).read_text().startswith((SAMPLES / "audit.jsonl").read_text())
    files = "answers/002.proof.jsonl", "vnnlib/002.vnnlib", "onnx/002.onnx"
    assert narrownet.check(*(SAMPLES / "suite" / name for name in files)).valid


def test_stored_results(tmp_path):
    for path in *SAMPLES.glob("*.onnx"), *SAMPLES.glob("*.vnnlib"), *SAMPLES.glob("*.csv"):
        shutil.copy(path, tmp_path)
    done = narrownet.batch(tmp_path / "instances.csv", tmp_path / "results.csv")
    assert (done.resumed, done.counts) == (2, {"unsat": 2})
