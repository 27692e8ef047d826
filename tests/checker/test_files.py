"""A proof file that is cut or too large is rejected before any of it is checked."""

import gzip
from pathlib import Path

import pytest

import narrownet
from narrownet import Layer, Network, Query
from narrownet.checker import pieces
from narrownet.formats import proof_file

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


def test_the_last_record_closes_nothing_by_itself(lines):
    assert "cut short" in reason(b"".join([*lines[:-2], lines[-1]]))
    assert "records follow" in reason(b"".join([*lines, *lines[1:]]))


def test_limits(lines, monkeypatch):
    head, rest = lines[0], b"".join(lines[1:])
    assert "blank lines" in reason(head + b"\n" * 10**6 + rest)
    assert "64 MiB" in reason(head + b"0" * (2**26 + 2**22) + rest, "q.gz")
    monkeypatch.setattr(proof_file, "MAX_PROOF_BYTES", len(head) + 10)
    assert "over the limit" in reason(head + rest)
    with pytest.raises(narrownet.InputError, match="over the limit"):
        narrownet.verify(QUERY, TENT, forever=True, proof="p")
    assert Path("p").read_bytes() == head + rest
