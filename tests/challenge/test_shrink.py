"""Bug reports: small, true of their own files, and confirmed without narrownet."""

import subprocess
import sys
from pathlib import Path

import pytest

import narrownet


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return narrownet.make_challenge(tmp_path_factory.mktemp("suite"), families=["margin"]).folder


def reproduce(folder, *words):
    """Run the report's script where narrownet cannot be imported."""
    alone = (
        "import runpy, sys; sys.modules['narrownet'] = None; del sys.argv[0]; "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    command = [sys.executable, "-c", alone, folder / "reproduce.py", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_wrong_unsat_keeps_the_fault_and_a_witness(suite, tmp_path, version):
    # Wrong only on networks with at least three ReLU layers.
    script = 'test $(grep -ao Relu "$0" | wc -l) -ge 3 && echo unsat || echo unknown'
    tool = ["sh", "-c", script, "{onnx}"]
    (report,) = narrownet.audit(suite, tool, vnnlib_version=version, shrink=tmp_path).reports
    assert (report.neurons, report.neurons_before > 50) == (3, True)
    run = reproduce(report.folder)
    assert (run.returncode, run.stdout.count("the answer is sat")) == (0, 1), run.stderr
    outside = tmp_path / "outside.txt"
    inputs = narrownet.load_network(report.folder / "network.onnx").inputs
    outside.write_text(" ".join(f"(X_{i} -1e9)" for i in range(inputs)))
    run = reproduce(report.folder, outside)
    assert (run.returncode, "does not meet" in run.stdout) == (1, True)


def test_a_false_witness_gives_a_proof_and_a_true_witness(suite, cli):
    tool = "echo 'sat ((X_0 -5.0))'"
    found = cli("challenge", "audit", suite, "--tool", tool, "--shrink", "bugs", "--json").json
    assert found["reports"] == ["bugs/wrong-sat", "bugs/bad-witness"]
    files = (f"bugs/wrong-sat/{name}" for name in ("proof.jsonl", "query.vnnlib", "network.onnx"))
    proof, query, network = files
    assert cli("check", proof, query, "--network", network).out.startswith("valid")
    assert narrownet.load_network(network).depth < 5
    for folder in found["reports"]:
        assert reproduce(Path(folder)).returncode == 0


def test_no_report_rests_on_a_false_table(tmp_path):
    network = narrownet.Network([narrownet.Layer.dense([[1]], [0], "identity")])
    narrownet.save_network(network, tmp_path / "n.onnx")
    narrownet.save_query(narrownet.Query.boxes([(0, 1)], [(2, None)]), tmp_path / "q.vnnlib")
    (tmp_path / "expected.csv").write_text("onnx,vnnlib,verdict\nn.onnx,q.vnnlib,sat\n")
    with pytest.warns(narrownet.NarrownetWarning, match="no witness confirms"):
        assert narrownet.audit(tmp_path, "echo unsat", shrink=tmp_path / "bugs").reports == ()
