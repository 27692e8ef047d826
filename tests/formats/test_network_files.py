import gzip
import json
import random
from fractions import Fraction
from pathlib import Path

import onnx
import pytest
from onnx_cases import assert_agrees
from text_mutations import assert_only_input_errors

from narrownet import InputError, Layer, NarrownetWarning, Network, load_network, save_network
from narrownet.model.activation import NAMES, Activation
from narrownet.model.affine import Affine
from narrownet.model.numbers import Rational

SAMPLES = Path(__file__).parent / "samples"
TEXT = (SAMPLES / "network_v1.json").read_text()
POINTS = [(0, 0), (2, -3), ("-1/3", "7/5")]


def made(*layers):
    """Each layer is (activation, rows, carry); weights are eighths."""
    choose, inputs, result = random.Random(1), 2, []
    for name, size, carry in layers:
        numbers = [
            [Rational(choose.randint(-9, 9), 8) for _ in range(inputs + 1)] for _ in range(size)
        ]
        rows = [Affine.of(enumerate(row[1:]), row[0]) for row in numbers]
        parameter = {"leaky_relu": Rational(1, 4), "elu": Rational(3, 2), "swish": Rational(2)}
        result.append(Layer(rows, inputs, Activation.named(name, parameter.get(name)), carry))
        inputs = result[-1].outputs
    return Network(tuple(result), {"about": ["é", 1, 0.5]})


def plain_json_reader(path, point):
    """What an outside reader does, knowing only weights, bias and activation."""
    values = [Fraction(x) for x in point]
    for layer in json.loads(path.read_text())["layers"]:
        slope = {"relu": 0, "identity": 1}.get(layer["activation"], Fraction(1, 4))
        rows = zip(layer["weights"], layer["bias"], strict=True)
        z = [
            sum(Fraction(w) * x for w, x in zip(r, values, strict=True)) + Fraction(b)
            for r, b in rows
        ]
        values = [u if u >= 0 else slope * u for u in z]
    return tuple(values)


@pytest.mark.parametrize("name", ["network_v1.json", "network_v1.onnx"])
def test_stored_version_1_opens(name):
    network = load_network(SAMPLES / name)
    assert network([2, -3]) == (-1, Rational(-13, 16))
    assert network.notes == {"about": "a sample", "scale": 0.5}
    assert network.layers[0].carry == 1


def test_onnx_bytes_are_reproducible(tmp_path):
    save_network(SAMPLES / "network_v1.json", tmp_path / "a.onnx.gz")
    stored = (SAMPLES / "network_v1.onnx").read_bytes()
    assert gzip.decompress((tmp_path / "a.onnx.gz").read_bytes()) == stored


@pytest.mark.parametrize("ending", [".json", ".ONNX"])
@pytest.mark.parametrize("carry", [0, 2])
@pytest.mark.parametrize("name", NAMES)
def test_a_saved_network_comes_back_layer_for_layer(name, carry, ending, tmp_path):
    network = made(("identity", 3, 0), (name, 6, carry), ("identity", 2, 0), (name, 4, carry))
    path = tmp_path / f"a{ending}"
    assert save_network(network, path).changed == 0
    again = load_network(path)
    assert again == network and again.notes == network.notes
    if ending == ".ONNX":
        onnx.checker.check_model(path.read_bytes(), full_check=True)
        assert_agrees(path.read_bytes(), network, spread=1)


@pytest.mark.parametrize("name", ["relu", "leaky_relu"])
def test_carried_rows_are_plain_neurons_for_other_readers(name, tmp_path):
    network = made((name, 4, 2), (name, 3, 1))
    save_network(network, path := tmp_path / "a.json")
    assert [plain_json_reader(path, p) for p in POINTS] == [network(p) for p in POINTS]


def test_a_stale_record_of_carried_rows_changes_nothing(tmp_path):
    (path := tmp_path / "a.json").write_text(TEXT.replace('"1/4", "-2"', '"1/4", "-5"'))
    assert load_network(path).layers[0].carry == 0
    path.write_text(TEXT.replace("[1, 0, 0]", "[1]"))
    assert len(load_network(path).layers) == 3


def test_relu_networks_use_only_gemm_and_relu(tmp_path):
    save_network(made(("relu", 4, 2), ("relu", 3, 1)), tmp_path / "a.onnx")
    model = onnx.load(tmp_path / "a.onnx")
    assert {node.op_type for node in model.graph.node} == {"Gemm", "Relu"}
    assert (model.opset_import[0].version, model.ir_version) == (13, 7)


def test_rounding_is_reported_and_describes_the_file(tmp_path):
    network = Network((Layer.dense([["1/3", 1 + Rational(1, 2**30)]], ["1/2"]),))
    for name, precision, count in [("a.onnx", "float32", 2), ("b.onnx", "float64", 1)]:
        with pytest.warns(NarrownetWarning, match=f"rounded {count} number"):
            saved = save_network(network, tmp_path / name, precision=precision)
        assert load_network(tmp_path / name) == saved.network != network
        assert saved.largest == abs(saved.network([1, 0])[0] - network([1, 0])[0])
        assert_agrees((tmp_path / name).read_bytes())
    with pytest.warns(NarrownetWarning, match="rounded 2 number"):
        save_network(tmp_path / "b.onnx", tmp_path / "c.onnx")
    with pytest.warns(NarrownetWarning, match="rounded 1 number"):
        assert save_network(network, tmp_path / "a.nnet").network == load_network(
            tmp_path / "a.nnet"
        )
    with pytest.raises(InputError, match="beyond the range of float32"):
        save_network(Network((Layer.dense([[2**200]], [0]),)), tmp_path / "d.onnx")
    assert not (tmp_path / "d.onnx").exists()


def test_convert_unrolls_and_says_what_it_rounded(cli):
    block = made(("relu", 3, 0), ("identity", 2, 0))
    save_network(block, "a.json")
    assert cli("convert", "a.json", "--unroll", "3", "-o", "b.onnx", "--json").json["depth"] == 3
    assert load_network("b.onnx")([1, 2]) == block(block(block([1, 2])))
    Path("c.json").write_text(TEXT.replace('"0.5"', "0.1"))
    assert "rounded 1 number, by 1.49e-09 at most" in cli("convert", "c.json", "-o", "c.onnx").out
    assert "unroll from 1 to" in cli("convert", "a.json", "--unroll", "2^64", "-o", "d.json").error
    assert "must end in .json" in cli("convert", "a.json", "-o", "d.pt").error
    assert "only ReLU networks" in cli("convert", "c.json", "-o", "d.nnet").error


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"-1/4"', '"1/0"', r"layers\[0\].weights\[1\]\[0\]: '1/0' divides by zero"),
        ('"-1/4"', "NaN", r"weights\[1\]\[0\]: 'nan' is not a finite number"),
        ('"-1/4"', "true", "'True' is not a finite number"),
        ('"-1/4"', "1e99999999", "exponent"),
        ('"-1/4"', "1" * 5000, "put it in quotes"),
        ('"-1/4", ', "", r"weights\[1\]: has 1 weights, but the first row has 2"),
        ('"3", "-3"', '"3"', r"layers\[0\]: \"weights\" must be a list of 2 rows"),
        ('[["1", "1"], ["0", "1"]]', '[["1"], ["0"]]', r"layers\[2\]: reads 1 values"),
        ('"relu"', '"rleu"', r"layers\[0\].activation: unknown activation"),
        ('"relu"', '"relu", "bias": []', "'bias' appears twice"),
        ('"relu"}', '"relu"', "a.json:4: not valid JSON"),
        ('"version": 1', '"version": 2', "this release reads version 1"),
        ('"a sample"', "[" * 100_000, "nested too deeply"),
        ('"-1/4"', ",".join(f'"{n}e9999"' for n in range(1, 5000)), "exponents and products add"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json_gets_its_place_and_cause(old, new, cause, tmp_path):
    (tmp_path / "a.json").write_text(TEXT.replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_network(tmp_path / "a.json")


def test_nnet_has_two_meanings_and_says_which():
    with pytest.warns(NarrownetWarning, match="clamped and normalised"):
        full = load_network(SAMPLES / "scaled.nnet")
    bare = load_network(SAMPLES / "scaled.nnet", unscaled=True)
    assert bare([1, 1]) == (Fraction("1.05"),)
    for a, b in [(0, 2), (-7, 11), (9, -1), (3, 10)]:
        (y,) = bare([Fraction(min(max(a, -1), 3) - 1, 4), Fraction(min(max(b, 0), 10) - 5, 10)])
        assert full([a, b]) == (2 * y + 7,)


@pytest.mark.filterwarnings("error")
def test_nnet_holds_any_relu_network_exactly(tmp_path):
    network = made(("identity", 3, 0), ("relu", 4, 1), ("identity", 2, 0), ("relu", 3, 0))
    save_network(network, tmp_path / "a.nnet")
    points = [*POINTS, (10**50, -(10**50))]
    assert list(map(load_network(tmp_path / "a.nnet"), points)) == list(map(network, points))
    assert all(line.endswith(",") for line in (tmp_path / "a.nnet").read_text().splitlines()[1:])
    assert load_network(SAMPLES / "network_v1.nnet") == load_network(tmp_path / "a.nnet")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.5,2.0,", "0.5,", "a.nnet:10: expected 2 numbers for a row of layer 1, not 1"),
        ("\n0.1,\n", "\n", "ends where a bias of layer 2"),
        ("\n0.1,\n", "\n0.1,\n1,\n", "a.nnet:15: numbers follow"),
        ("0.25,", "inf,", "a.nnet:11: a bias of layer 1 must be finite"),
        ("4.0,10.0", "0,10.0", "a.nnet:8: a range is zero"),
    ],
)
def test_bad_nnet_gets_its_line_and_cause(old, new, cause, tmp_path):
    (tmp_path / "a.nnet").write_text((SAMPLES / "scaled.nnet").read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_network(tmp_path / "a.nnet")


@pytest.mark.filterwarnings("ignore:.*clamped")
@pytest.mark.parametrize("name", ["network_v1.json", "scaled.nnet"])
def test_windows_files_and_mutants(name, tmp_path):
    text = (SAMPLES / name).read_text()
    typed = text.replace(", ", " , ").replace("relu", "ReLU").replace("\n", " \r\n\r\n")
    (tmp_path / name).write_bytes(typed.encode("utf-8-sig"))
    assert load_network(tmp_path / name) == load_network(SAMPLES / name)
    assert_only_input_errors(load_network, text, tmp_path / name)
