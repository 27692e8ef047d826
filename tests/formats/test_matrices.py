"""Large matrices in JSON and .nnet, against Python's own fractions; .nnet as others write it."""

import json
import pickle
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from text_mutations import assert_only_input_errors

from narrownet import InputError, Layer, NarrownetWarning, Network, load_network, save_network
from narrownet.formats.matrix_text import dense_layer
from narrownet.formats.numerals import Numerals
from narrownet.model.activation import RELU
from narrownet.model.evaluation import exact_image
from narrownet.model.numbers import Rational, rational


def fraction(value):
    return Fraction(int(value.numerator), int(value.denominator))


def spellings(choose):
    x = choose.uniform(-1, 1) * 10.0 ** choose.randint(-30, 30)
    top, bottom = (choose.getrandbits(choose.choice([3, 52, 53, 54, 64, 200])) + 1 for _ in "ab")
    yield from (repr(x), f"{x:.5e}", f"{x:+.3E}", f"{Decimal(x):f}", f"{Decimal(x):e}")
    yield from (f"{Decimal(float(np.float32(x))):f}", str(Fraction(x)), f"{Decimal(x):f}1")
    yield from (f"{top}/{bottom}", f"-{top}/{2 ** choose.randint(0, 520)}", f" {top}.\t")
    yield from (f".{top}", f"00{top}e-{choose.randint(0, 200)}", f"{top << 70}", f"{2**53 + 1}")


def test_each_spelling_is_read_as_its_nearest_float_and_its_exact_value():
    choose, exact = random.Random(0), 0
    for text in (text for _ in range(120) for text in spellings(choose)):
        value, layer = Fraction(text.strip()), dense_layer(text, 1, [Rational(0)], RELU)
        assert layer.floats[0][0, 0] == float(value), text
        assert fraction(layer([1 if value > 0 else -1])[0]) == abs(value), text
        assert fraction(Numerals().value(text)) == value, text
        exact += layer.floats_are_exact
    assert exact > 480


def test_odd_text_is_read_as_the_plain_reader_does_or_left_to_it():
    choose, read = random.Random(0), 0
    for _ in range(6000):
        text = "".join(choose.choices("0011259..eE+-/ x^\0", k=choose.randint(0, 6)))
        layer = dense_layer(f"1,{text},2", 3, [Rational(0)], RELU)
        if layer is not None:
            assert layer.rows[0].dense(3) == [1, rational(text), 2], text
            assert layer.floats[0][0, 1] == float(fraction(rational(text))), text
            read += 1
    assert 500 < read < 3000


def document(weights):
    layer = {"weights": weights, "bias": ["1/4"] * len(weights), "activation": "identity"}
    return json.dumps({"format": "narrownet-network", "version": 1, "layers": [layer] * 2})


def as_nnet(weights):
    rows = [",".join(map(str, row)) + "," for row in weights]
    layer = [*rows, *["0.25,"] * 40]
    return "\n".join(["1", "40,40", *"00000", *layer])


@pytest.mark.parametrize("spell", [float, repr, lambda x: f"{Decimal(x):f}"])
def test_large_layers_are_exact(spell, tmp_path):
    weights = [list(map(spell, row)) for row in np.random.default_rng(0).random((40, 40)).tolist()]
    (tmp_path / "a.json").write_text(document(weights))
    (tmp_path / "a.nnet").write_text(as_nnet(weights))
    layer = Layer.dense([list(map(str, row)) for row in weights], ["1/4"] * 40, "identity")
    point = tuple(Rational(i, 3) for i in range(40))
    for name, expected in ("a.json", Network([layer] * 2)), ("a.nnet", Network([layer])):
        network = pickle.loads(pickle.dumps(load_network(tmp_path / name)))
        assert exact_image(network.graph, point) == network(point) == expected(point)
        assert network == expected and network.layers[0].floats_are_exact == layer.floats_are_exact


@pytest.mark.parametrize("entry", ["nan", "inf", "1/0", "", "1 2", "1,2", "٣", "1e99999", True])
def test_a_slip_in_a_large_layer_gets_its_place(entry, tmp_path):
    weights = [["0.5"] * 40 for _ in range(40)]
    weights[7][9] = entry
    (tmp_path / "a.json").write_text(document(weights))
    with pytest.raises(InputError, match=r"layers\[0\].weights\[7\]\[9\]"):
        load_network(tmp_path / "a.json")
    (tmp_path / "a.nnet").write_text(as_nnet(weights), "utf-8")
    with pytest.raises(InputError, match=r"a\.nnet:15: "):
        load_network(tmp_path / "a.nnet")


def test_large_matrices_elsewhere_in_a_file_and_slips_after_them(tmp_path):
    path, ones = tmp_path / "a.json", [[1] * 40] * 40
    whole = json.loads(document(ones))
    for notes in {"by": "Émile"}, {"weights": ones}, {'"weights': ones}:
        path.write_text(json.dumps({"notes": notes} | whole, indent=1, ensure_ascii=False), "utf-8")
        assert load_network(path).notes == notes and load_network(path)([0] * 40)[0] == 10.25
    path.write_text(json.dumps(whole, indent=1)[:-1])
    with pytest.raises(
        InputError, match=f"a.json:{path.read_text().count(chr(10)) + 1}: not valid"
    ):
        load_network(path)
    assert_only_input_errors(load_network, document([["1/2"] * 33] * 33), path, 100)


BODY = "\n2.0,\n-1.0,\n3.0,\n0.5,\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "header",
    ["2 1,1,1 0 0 0 0 0", "2,1,1,1, 1,1,1,1, 0, 0, 0, 0, 0,", "2, 1,1,1, 0 0.0, 0.0, 0.0, 0.0,"],
)
def test_headers_of_other_writers(header, tmp_path):
    (tmp_path / "a.nnet").write_text(header.replace(" ", "\n") + BODY)
    assert load_network(tmp_path / "a.nnet")([100]) == (Fraction("597.5"),)


def test_limits_of_0_clamp_when_a_scaling_follows(tmp_path):
    (tmp_path / "a.nnet").write_text("2 1,1,1 0 0 0 0,0 1,1".replace(" ", "\n") + BODY)
    with pytest.warns(NarrownetWarning, match="clamped"):
        assert load_network(tmp_path / "a.nnet")([100]) == (0.5,)
    (tmp_path / "a.nnet").write_text("2 1,1,1,2 0 0 0 0 0".replace(" ", "\n") + BODY)
    with pytest.raises(InputError, match="expected 3 layer sizes, not 4"):
        load_network(tmp_path / "a.nnet")


@pytest.mark.filterwarnings("ignore:.*rounded")
@pytest.mark.parametrize(
    ("inputs", "kind", "error"),
    [(1500, "f2", 0), (300, "f4", 0), (450, "f4", 1e-16), (784, "f4", 1e-7), (3000, "f4", 0)],
)
def test_written_lines_fit_the_reference_reader(inputs, kind, error, tmp_path, recwarn):
    row = np.random.default_rng(0).uniform(-1, 1, inputs).astype(kind)
    row = np.round(row * 8) / 8 if kind == "f2" else row
    network = Network([Layer.dense([row.tolist()], [0], "identity")])
    saved = save_network(network, path := tmp_path / "a.nnet")
    assert load_network(path) == saved.network and saved.largest <= error
    assert (load_network(path).layers[0].floats[0].astype(kind) == row).all()
    fits = max(map(len, path.read_bytes().splitlines(keepends=True))) < 10_240
    assert fits == (inputs < 3000) != any("too long" in str(w.message) for w in recwarn)
