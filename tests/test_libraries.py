"""Answers do not depend on the settings that a program has given to the libraries underneath."""

import json
import os
import subprocess
import sys

import pytest
from flint import ctx

from narrownet.model.precision import working_precision

# A fresh process, since tables of activations are kept once they are made.
PEAK = """
import decimal, flint, gmpy2, numpy
{setting}
from narrownet import Layer, Network, Query, bound, verify
network = Network([Layer.dense([[1]], [0], "sin")])
starts = [("1.4", "1.7")]
print(verify(Query.boxes(starts, [("0.99999999", None)]), network).verdict)
print(verify(Query.boxes(starts, [("1.0001", None)]), network).verdict)
hidden = Layer.dense([[1], [2]], [0, 0], "tanh")
network = Network([hidden, Layer.dense([[-1, 1]], [0], "identity")])
# The largest value of tanh 2x - tanh x is 0.3002831...
print(verify(Query.boxes([(0, 2)], [("0.300283", None)]), network).verdict)
print(verify(Query.boxes([(0, 2)], [("0.3003", None)]), network).verdict)
print(bound(Query.boxes([(0, 2)], [(None, None)]), network).outer[0][1] >= gmpy2.mpq("0.300283"))
"""


@pytest.mark.parametrize(
    "setting",
    [
        "flint.ctx.cap = 2; flint.ctx.prec = 2",
        "flint.ctx.cap = 3; decimal.getcontext().prec = 1; gmpy2.get_context().precision = 2",
    ],
)
def test_smooth_verdicts_under_other_settings(setting):
    said = subprocess.check_output([sys.executable, "-c", PEAK.format(setting=setting)], text=True)
    assert said.split() == ["sat", "unsat", "sat", "unsat", "True"]


def test_settings_are_handed_back():
    before = ctx.prec, ctx.cap
    with pytest.raises(ZeroDivisionError), working_precision(500, 7):
        assert (ctx.prec, ctx.cap) == (500, 7)
        raise ZeroDivisionError
    assert (ctx.prec, ctx.cap) == before


def test_running_needs_no_cache_folder(tmp_path):
    # Nobody can write below a file.
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), f"{os.devnull}/home")
    words = [sys.executable, "-m", "narrownet", "run", "bb5", "--steps", "100000", "--json"]
    said = subprocess.check_output(words, env=os.environ | nowhere, cwd=tmp_path)
    assert json.loads(said)["steps"] == 100_000
