"""Files past a stated limit are refused, in one line and within 1 GB."""

import os
import subprocess
import sys

import pytest
from oversized_files import OVERSIZED, SAMPLES, capped, written


@pytest.mark.parametrize("name", OVERSIZED)
def test_refused_under_a_memory_cap(name, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "narrownet", *written(name, tmp_path)],
        capture_output=True,
        text=True,
        # Each thread of NumPy's reserves address space that it does not use.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=capped,
        timeout=60,
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and OVERSIZED[name][1] in line
    assert not (tmp_path / "out.json").exists()


def test_json_that_could_not_be_read_back_is_not_written(cli, tmp_path):
    words = "convert", SAMPLES / "network_v1.json", "-o", "a.json", "--unroll"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("narrownet.formats.network_json.MAX_JSON_BYTES", 10_000)
        assert "would pass the limit" in cli(*words, 100).error
    assert not list(tmp_path.iterdir())


def test_json_nested_to_any_depth_is_read_or_refused(cli, tmp_path):
    text = (SAMPLES / "network_v1.json").read_text()
    for depth in range(800, 1000, 3):
        (tmp_path / "a.json").write_text(text.replace('"a sample"', "[" * depth + "]" * depth))
        assert cli("convert", "a.json", "-o", "b.json").status in (0, 2)
