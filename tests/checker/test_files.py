"""A proof file that is cut or too large is rejected before any of it is checked."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest

import narrownet
from narrownet import Layer, Network, Query
from narrownet.checker import pieces
from narrownet.formats import proof_file
from narrownet.model.memory import peak_bytes

TENT = Network([Layer.dense([[1], [1]], [0, "-1/2"]), Layer.dense([["3/2", -3]], [0], "identity")])
QUERY = Query.boxes(init=[("1/4", "5/8")], target=[("4/5", None)])


@pytest.fixture
def lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    narrownet.verify(QUERY, TENT, forever=True, proof="p")
    return Path("p").read_bytes().splitlines(keepends=True)


def reason(content, name="q"):
    Path(name).write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
    return narrownet.check(name, QUERY, TENT).reason


@pytest.mark.parametrize("name", ["q", "q.gz"])
def test_a_cut_proof_is_rejected_unread(lines, monkeypatch, name):
    assert reason(b"".join(lines), name) == ""
    monkeypatch.delattr(pieces, "check")
    for kept in range(1, len(lines)):
        assert reason(b"".join(lines[:kept]), name) == "the proof is cut short"


def test_a_cut_archive_is_rejected(lines):
    Path("q.gz").write_bytes(gzip.compress(b"".join(lines))[:-20])
    assert narrownet.check("q.gz", QUERY, TENT).reason == "the proof is cut short"


def test_a_property_does_not_pass_for_a_certificate(lines):
    assert "not of a certificate" in narrownet.check("p", QUERY, TENT, certificate=True).reason


def test_the_last_record_closes_nothing_by_itself(lines):
    assert "cut short" in reason(b"".join([*lines[:-2], lines[-1]]))
    assert "records follow" in reason(b"".join([*lines, *lines[1:]]))


@pytest.mark.parametrize(("first", "rule"), [(b"", "cut"), (b'["pieces"]\n', "split")])
def test_open_branches_may_not_fill_the_memory(lines, monkeypatch, first, rule):
    record = json.dumps([rule, ["<=", "0", []]]).encode() + b"\n"
    content = lines[0] + first + record * 2_000 + lines[-1]
    assert "cut short" in reason(content)
    # The peak of this process depends on the tests before.
    monkeypatch.setattr(proof_file, "peak_bytes", lambda: tracemalloc.get_traced_memory()[0])
    monkeypatch.setattr(proof_file, "MAX_HELD_BYTES", 2**22)
    tracemalloc.start()
    try:
        assert "of memory" in reason(content)
    finally:
        tracemalloc.stop()


def test_memory_is_measured_in_bytes():
    filled = b"x" * 2**26
    assert len(filled) < peak_bytes() < 2**36


def test_a_horizon_that_the_query_cannot_have_is_the_proofs_fault(lines):
    Path("q.vnnlib").write_text(
        "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (>= X_0 0)) "
        "(assert (<= X_0 1)) (assert (>= (* X_0 Y_0) 2))"
    )
    assert "another query" in narrownet.check("p", "q.vnnlib", TENT).reason


def test_limits(lines, monkeypatch):
    head, rest = lines[0], b"".join(lines[1:])
    assert "blank lines" in reason(head + b"\n" * 10**6 + rest)
    assert "64 MiB" in reason(head + b"0" * (2**26 + 2**22) + rest, "q.gz")
    monkeypatch.setattr(proof_file, "MAX_PROOF_BYTES", len(head) + 10)
    assert "over the limit" in reason(head + rest)
    with pytest.raises(narrownet.InputError, match="over the limit"):
        narrownet.verify(QUERY, TENT, forever=True, proof="p")
    assert Path("p").read_bytes() == head + rest
