"""From files to verdicts: the faults that other verifiers have shown."""

from pathlib import Path

import pytest

import narrownet
from narrownet import Layer, Network, save_network
from narrownet.model.numbers import rational
from narrownet.model.verdict import Sat
from narrownet.verifier import portfolio

HEAD = "(declare-const X_0 Real)(declare-const Y_0 Real)\n"
UNIT = "(>= X_0 -1) (<= X_0 1)"


def block(first, second):
    """y = the sum of second[i] · relu(first[i] · x)."""
    hidden = Layer.dense([[w] for w in first], [0] * len(first))
    return Network((hidden, Layer.dense([second], [0], "identity")))


RELU, NEGATED, TWINS = block([1], [1]), block([1], [-1]), block([1, 1], [1, -1])
EXTREME = block([2**100, 2.0**-100], [2.0**-100, 1])


def query(*assertions):
    return HEAD + "".join(f"(assert (and {assertion}))\n" for assertion in assertions)


FAULTS = {
    "a decimal is exact": (RELU, ["(>= X_0 0) (<= X_0 0.1)", "(> (* 10 Y_0) 1)"], "unsat"),
    "a long decimal is exact": (RELU, [UNIT, "(>= Y_0 1.00000000000000000000001)"], "unsat"),
    "a decimal is reached": (RELU, ["(>= X_0 0) (<= X_0 0.3)", "(>= (* 10 Y_0) 3)"], "sat"),
    "closed": (NEGATED, [UNIT, "(>= Y_0 0)"], "sat"),
    "strict": (NEGATED, [UNIT, "(> Y_0 0)"], "unsat"),
    "strict start": (RELU, ["(>= X_0 0) (< X_0 1)", "(>= Y_0 1)"], "unsat"),
    "repeated bounds": (RELU, ["(<= X_0 0.25)", UNIT, "(>= Y_0 0.5)"], "unsat"),
    "repeated variables": (RELU, [UNIT, "(>= (+ Y_0 Y_0) 2)"], "sat"),
    "after an or": (RELU, [UNIT, "(or (>= Y_0 0.5) (>= Y_0 0.75))", "(<= Y_0 0.25)"], "unsat"),
    "last branch": (RELU, [UNIT, "(or (>= Y_0 2) (< Y_0 0) (>= Y_0 1))"], "sat"),
    "last box": (RELU, [f"(or (and {UNIT}) (= X_0 5))", "(>= Y_0 2)"], "sat"),
    "fixed at the bend": (RELU, ["(= X_0 0)", "(= Y_0 0)"], "sat"),
    "duplicates touch": (TWINS, [UNIT, "(>= Y_0 0)"], "sat"),
    "duplicates cancel": (TWINS, [UNIT, "(distinct Y_0 0)"], "unsat"),
    "tiny weights count": (EXTREME, [UNIT, "(> Y_0 1)"], "sat"),
    "tiny weights end": (EXTREME, [UNIT, "(> Y_0 (+ 1 7.9e-31))"], "unsat"),
}


def widened(network):
    """The same function with more neurons, so that the bounding engine gets it."""
    hidden, last = network.layers
    first, second = [row.dense(1)[0] for row in hidden.rows], last.rows[0].dense(hidden.size)
    return block([*first, *[1, -1] * 6], [*second, *[1, 1, -1, -1] * 3])


@pytest.mark.parametrize("ending", ["json", "onnx", "nnet", "wide.onnx"])
@pytest.mark.parametrize("name", FAULTS)
def test_known_faults(name, ending, cli):
    network, assertions, verdict = FAULTS[name]
    network = widened(network) if "wide" in ending else network
    save_network(network, f"net.{ending}")
    Path("q.vnnlib").write_text(query(*assertions))
    answer = cli("verify", "q.vnnlib", "--network", f"net.{ending}", "--json").json
    assert answer["verdict"] == verdict
    if verdict == "sat":
        start = [rational(x) for x in answer["witness"]]
        assert narrownet.load_query("q.vnnlib").holds(start, network(start))


@pytest.fixture
def verified(cli):
    def run(*assertions):
        save_network(RELU, "net.json")
        Path("q.vnnlib").write_text(query(*assertions))
        return cli("verify", "q.vnnlib", "--network", "net.json")

    return run


def test_contradictory_bounds_get_one_warning(verified):
    outcome = verified(UNIT, "(>= X_0 2)")
    assert outcome.out == "unsat\n" and outcome.err.count("warning:") == 1
    assert "contradict" in outcome.err


def test_a_malformed_file_gets_its_location(verified):
    assert "q.vnnlib:3: 'Y_1'" in verified(UNIT, "(>= Y_1 2)").error


@pytest.mark.parametrize(
    "decide",
    [lambda *_: Sat((rational(0),), 1, (rational(0),)), lambda *_: 1 / 0],
    ids=["spurious witness", "crash"],
)
def test_a_faulty_engine_gives_no_verdict(decide, verified, monkeypatch):
    monkeypatch.setattr(portfolio, "decide", decide)
    monkeypatch.delenv("NARROWNET_TRACEBACK")
    outcome = verified(UNIT, "(>= Y_0 1)")
    assert (outcome.status, outcome.out) == (3, "")


def test_the_command_line_of_version_2(cli):
    save_network(RELU, "net.onnx")
    head = "(vnnlib-version <2.0>) (declare-network f (declare-input X real [1, 1])"
    text = f"{head} (declare-output Y real [1])) (assert (== X[0,0] 0.5)) (assert (> Y[0] 0.0))"
    Path("q.vnnlib").write_text(text)
    words = "verify", "q.vnnlib", "--timeout", "10", "--network"
    assert cli(*words, "f=net.onnx").out == "sat\nX real [1,1]\n0.5\nY real [1]\n0.5\n"
    assert "declares the network 'f'" in cli(*words, "g=net.onnx").error
    assert cli("--name").out == "narrownet\n"
    assert cli("--version").out == f"{narrownet.__version__}\n"
    Path("q.vnnlib").write_text(text.replace("real", "float32"))
    assert "--as-real" in cli(*words, "f=net.onnx").error
    assert cli(*words, "f=net.onnx", "--as-real").out.startswith("sat\nX float32 [1,1]\n")
