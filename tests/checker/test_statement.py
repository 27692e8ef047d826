"""`check --statement` gives a stranger the problem, as docs/proofs.md describes it."""

import json
from fractions import Fraction
from pathlib import Path

import narrownet

SYSTEM = """
[state]
x = [0, 1]
y = [0, 1]
[inputs]
w = [0, 0.1]
[{kind}]
x = "max(x, y)/3 - x"
y = "w - 0.1*abs(y)"
{solver}
[property]
unsafe = "x > 5"
within = 2
"""


def outputs(graph, point):
    values = list(point)
    for node in graph["nodes"]:
        assert node["first"] == len(values)
        read = [[values[i] for i in row] for row in node["sources"]]
        if node["kind"] == "apply":
            assert node["activation"] == ["relu", "0"]
            values += [max(x, 0) for (x,) in read]
            continue
        rows = list(zip(node["weights"], node["bias"], strict=True))
        pairs = zip(read, rows, strict=True)
        if node["kind"] == "dense":
            pairs = ((xs, row) for xs in read for row in rows)
        for xs, (weights, bias) in pairs:
            terms = (Fraction(a) * x for a, x in zip(weights, xs, strict=True))
            values.append(sum(terms, Fraction(bias)))
    return [values[i] for i in graph["outputs"]]


def stated(cli, **parts):
    Path("s.toml").write_text(SYSTEM.format(**parts))
    assert narrownet.verify("s.toml", proof="p").proof
    assert cli("check", "p", "s.toml", "--statement", "s.json").status == 0
    assert cli("check", "p", "s.toml", "--statement", "p").status == 2
    return json.loads(Path("s.json").read_text())


X, Y, W = Fraction(1, 7), Fraction(-2, 3), Fraction(1, 11)
IMAGE = [X / 3 - X, W + Y / 10]


def test_a_loop(cli):
    statement = stated(cli, kind="next", solver="")
    assert outputs(statement["network"], [X, Y, W]) == IMAGE
    assert (statement["horizon"], statement["disturbances"]) == (["0", "2"], [["0", "1/10"]])
    assert statement["cases"][0]["targets"] == [[["<", "5", [[0, "-1"]]]]]
    assert statement["chain"][0]["inputs"] == 3


def test_a_flow(cli):
    statement = stated(cli, kind="flow", solver="[solver]\nperiod = 0.5")
    assert outputs(statement["field"], [X, Y, 0, W]) == IMAGE
    assert statement["period"] == "1/2"
