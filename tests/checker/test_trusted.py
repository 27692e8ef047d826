"""docs/proofs.md says how much code a check trusts. These tests keep that true."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import narrownet

HERE = Path(__file__).parent
PACKAGE = Path(narrownet.__file__).parent
PAGE = (HERE.parents[1] / "docs" / "proofs.md").read_text(encoding="utf-8")

# For each row of the page's table: folders, and the stems of their files.
TRUSTED = {
    "the frame": {"checker": "proof terms chain pieces leaps starts", "model": "facts"},
    "interval arithmetic": {"checker": "interval operators graph lines forms"},
    "`boxes`": {"checker": "boxes branch claims substitution quadratic unrolling noise"},
    "`cells`": {"checker": "cells grid balls zonotopes merging"},
    "`flow`": {"checker": "flow flowpipe series taylor"},
    "certificates": {"checker": "barrier lyapunov touching conditions expansion"},
    "`regular`": {"checker": "regular clauses curves"},
    "version 1": {"checker": "relaxation"},
    "the model": {
        "model": "activation affine budget errors evaluation flow_problem graph memory network "
        "numbers operators precision problem proof proof_header query signature steps verdict",
        "native": "__init__ build export processor",
        "api": "check declared files ode question system",
        "formats": "files proof_file",
    },
    "derived problems": {
        "model": "convex dynamics noise",
        "model/certificates": "*",
        "api": "certificate_proof",
    },
    "reading networks": {
        "formats": "carry csv_table field_json instances json_file matrix_text network_json nnet "
        "float_run numerals onnx_proto onnx_reader onnx_runtime rounding vnnlib*",
        "formats/onnx_graph": "*",
        "model": "autonomous_field field shear",
        "passes": "*",
    },
    "reading and lowering systems": {
        "formats": "expression system_file",
        "model": "scalar_graph",
        "model/system": "*",
        "api": "posed_flow",
    },
}

CHECKS = """
import json, sys, narrownet
assert all(narrownet.check(*files) for files in json.load(sys.stdin))
print(json.dumps([m.__file__ for name, m in sys.modules.items() if name.startswith("narrownet")]))
"""


def files_of(part):
    return {
        path
        for folder, stems in TRUSTED[part].items()
        for stem in stems.split()
        for path in (PACKAGE / folder).glob(f"{stem}.*")
    }


def lines(paths):
    return sum(len(path.read_text(encoding="utf-8").splitlines()) for path in paths)


def listed():
    return set().union(*map(files_of, TRUSTED))


@pytest.mark.parametrize("part", TRUSTED)
def test_each_size_is_right_to_the_next_hundred_lines(part):
    (stated,) = re.findall(rf"^\| {part}.* \| ([\d,]+) \|$", PAGE, re.MULTILINE)
    assert 0 <= int(stated.replace(",", "")) - lines(files_of(part)) < 100


def test_the_kernels_include_only_what_is_listed():
    for path in (PACKAGE / "checker").glob("*.*"):
        assert path in listed() or path.name == "__init__.py"
        for name in re.findall(r'^#include "(.+)"', path.read_text(encoding="utf-8"), re.M):
            assert {path.parent / name, PACKAGE / name} & listed()


def samples():
    for proof in sorted(HERE.glob("samples/v2/*/*proof*")):
        beside = "*" if proof.stem == "proof" else proof.stem
        yield [
            proof,
            *(f for e in ("toml", "vnnlib", "json") for f in proof.parent.glob(f"{beside}.{e}")),
        ]
    yield [HERE / "samples" / name for name in ("boxes_v1.proof", "boxes.vnnlib", "boxes.json")]


def test_a_check_loads_only_what_is_listed(tmp_path):
    questions = list(samples())
    _, query, network = questions[-1]
    for ending in ("onnx", "nnet"):
        saved, proof = tmp_path / f"net.{ending}", tmp_path / f"{ending}.proof"
        narrownet.convert(network, saved)
        assert narrownet.verify(query, saved, proof=proof).proof
        questions.append([proof, query, saved])
    asked = json.dumps(questions, default=str)
    done = subprocess.run(
        [sys.executable, "-c", CHECKS], input=asked, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    loaded = set(map(Path, json.loads(done.stdout)))
    assert {path for path in loaded - listed() if path.name != "__init__.py"} == set()
