import gzip
import math
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_cases import assert_agrees, graph, in_floats, model, node, weights

import narrownet
from narrownet import InputError
from narrownet.formats.onnx_graph.evaluation import OPERATORS
from narrownet.formats.onnx_reader import parse_onnx
from narrownet.model.network import FloatLayer
from narrownet.model.numbers import Rational

W, B, ONE = weights(3, 3), weights(3), np.array(True)
STEP = graph(
    ["m = MatMul s w", "a = Add m x", "t = Relu a", "c2 = Identity c", "u = Neg t"],
    {"i": [], "c": [], "s": [1, 3]},
    ["c2", "t", "u"],
)
COUNTED = graph(
    ["m = MatMul s w", "t = Relu m", "c2 = Less i two"],
    {"i": [], "c": [], "s": [1, 3]},
    ["c2", "t"],
)
GATHERING = graph(
    [node("e = Gather x i", axis=1), "m = MatMul s w", "t = Max m e", "c2 = Identity c"],
    {"i": [], "c": [], "s": [1, 3]},
    ["c2", "t"],
)
CELL = graph(["m = MatMul s w", "t = Max m e", "u = Neg t"], {"s": [3], "e": [3]}, ["t", "u"])
SCAN = {"num_scan_inputs": 1, "body": CELL}
RNN = {"w": weights(2, 2, 3), "r": weights(2, 2, 2), "b": weights(2, 4)}
ONE_WAY = {name: value[:1] for name, value in RNN.items()}
IMAGE = (1, 4, 5, 4)


def conv(**attributes):
    kernels = weights(6, 4 // attributes.get("group", 1), 3, 2)
    return model([node("y = Conv x k b", **attributes)], IMAGE, k=kernels, b=weights(6))


def recurrent(operator, gates, **attributes):
    sides, outputs = 1 + (attributes.get("direction") == "bidirectional"), "yzu"[: gates - 1]
    cell = node(f"{' '.join(outputs)} = {operator} x w r b _ h", hidden_size=2, **attributes)
    shapes = {"w": (2 * gates, 3), "r": (2 * gates, 2), "b": (4 * gates,)}
    arrays = {name: weights(sides, *shape) for name, shape in shapes.items()}
    return model([cell], {"x": (3, 2, 3), "h": (sides, 2, 2)}, outputs=outputs, **arrays)


CASES = {
    "gemm": model([node("y = Gemm x w b", alpha=0.3, beta=-1.7, transB=1)], w=W, b=B),
    "gemm without bias": model(["y = Gemm x w"], w=weights(3, 5)),
    "gemm transposed": model([node("y = Gemm x w b", transA=1)], (3, 2), w=W, b=weights(2, 1)),
    "gemm from the left": model([node("y = Gemm w x x", transB=1)], {"x": (3, 3)}, w=W),
    "matmul from the left": model(["y = MatMul w x"], (3, 1), w=weights(4, 3)),
    "matmul of vectors": model(["a = MatMul w x", "y = MatMul a b"], (3,), w=W, b=B),
    "matmul in batches": model(["y = MatMul x w"], (2, 1, 2, 3), w=weights(4, 3, 2)),
    "matmul of data": model(["t = Transpose x", "y = MatMul x t"], (2, 3)),
    "operand order": model(["a = Sub b x", "d = Div a w", "y = Mul b d"], w=W, b=B),
    "repeated operand": model(["a = Add x x", "b = Sub a x", "y = Sum a b x"]),
    "residual": model(["a = Gemm x w b", "r = Relu a", "m = Gemm r w", "y = Add x m"], w=W, b=B),
    "folded constants": model(["v = MatMul w w", "u = Div v b", "y = MatMul x u"], w=W, b=B),
    "means": model(["m = Mean x b x", node("y = ReduceMean m", axes=[-1], keepdims=0)], b=B),
    "sum": model(["y = ReduceSum x a"], (2, 3, 2), a=[0, 2]),
    "largest": model([node("a = ReduceMax x", axes=[1]), "y = ReduceMin a"], (3, 5)),
    "reshape": model(["r = Reshape x s", "y = MatMul r w"], ("N", 6), s=[0, -1, 3], w=W),
    "computed shape": model(
        ["s = Shape x", "g = Gather s z", node("t = Concat m g", axis=0), "y = Reshape x t"],
        (2, 3),
        z=[0],
        m=[-1],
    ),
    "slices": model(["y = Slice x s e a t"], (4, 5), s=[-1, 1], e=[-99, 9], a=[1, 0], t=[-2, 2]),
    "old slice": model([node("y = Slice x", starts=[1], ends=[9], axes=[1])], opset=9),
    "split and join": model(
        [node("p q = Split x s", axis=1), "r = Relu p", node("y = Concat q k r", axis=-1)],
        s=[1, 2],
        k=[[0.5]],
    ),
    "uneven split": model([node("p y = Split x", axis=1, num_outputs=2)], (2, 5), opset=18),
    "old squeeze": model(
        [node("u = Unsqueeze x", axes=[0, 3]), node("y = Squeeze u", axes=[1])], opset=11
    ),
    "expand and tile": model(["e = Expand x s", "y = Tile e r"], s=[2, 1], r=[1, 2]),
    "pad": model(["y = Pad x p v"], p=[1, 0, 0, 2], v=0.5),
    "clip": model(["a = Gemm x w b", "y = Clip a l h"], w=W, b=B, l=-0.3, h=0.7),
    "clip above": model(["y = Clip x _ h"], h=0.7),
    "clip below": model(["y = Clip x l"], l=0.7),
    "crossed clip": model(["y = Clip x l h"], l=0.7, h=-0.3),
    "infinite clip": model(["y = Clip x l h"], l=-np.inf, h=0.5),
    "old clip": model([node("y = Clip x", min=-0.5)], opset=10),
    "min and max": model(["m = MatMul x w", "a = Max b m x", "y = Min a h"], w=W, b=B, h=0.9),
    "abs": model(["a = Add x b", "y = Abs a"], b=B),
    "prelu": model(["y = PRelu x b"], b=B),
    "shared prelu": model(["y = PRelu x b"], b=[0.3]),
    "leaky": model(["a = LeakyRelu x", node("y = LeakyRelu a", alpha=-0.3)]),
    "hard": model(["a = HardSigmoid x", "b = HardSwish x", "y = Add a b"], (1, 9)),
    "selu and mish": model(["a = Selu x", "y = Mish a"], opset=18),
    "where": model(["p = Greater x b", "q = Not p", "n = Neg x", "y = Where q n b"], b=B),
    "power": model(["y = Pow x p"], p=3.0),
    "batch normalization": model(
        [node("y = BatchNormalization x b b b v", epsilon=0.25)], (1, 3, 2), b=B, v=[0, 2, 8.75]
    ),
    "scikit-learn": model(
        [
            node("s = Scaler x", offset=[0.1, 0.2, 0.3], scale=[3.0, 0.7, 1.1]),
            node("f = Cast s", to=1),
            *("m = MatMul f w", "a = Add m b", "r = Relu a", "y = Reshape r k"),
        ],
        w=W,
        b=[B],
        k=[-1, 1],
    ),
    "regressor": model(
        [node("y = LinearRegressor x", coefficients=W[:2].ravel(), intercepts=B[:2], targets=2)]
    ),
    "conv": conv(),
    "conv with strides": conv(strides=[2, 1], pads=[1, 0, 2, 1], dilations=[1, 2], group=2),
    "conv padded above": conv(auto_pad="SAME_UPPER", strides=[2, 1]),
    "conv padded below": conv(auto_pad="SAME_LOWER"),
    "max pool": model([node("y = MaxPool x", kernel_shape=[3, 2], pads=[1, 0, 1, 1])], IMAGE),
    "mean pool": model([node("y = AveragePool x", kernel_shape=[3, 2], pads=[1, 0, 1, 1])], IMAGE),
    "global pool": model(["y = GlobalAveragePool x"], IMAGE),
    "scatter": model(["n = Neg x", "y = ScatterND w k n"], w=W, k=[[-2]]),
    "loop": model([node("y z = Loop n _ x", body=STEP)], outputs="yz", n=3, w=W),
    "loop without trips": model([node("y z = Loop n go x", body=STEP)], n=0, go=ONE, w=W),
    "while loop": model([node("y = Loop _ go x", body=COUNTED)], go=ONE, two=2, w=W),
    "loop over a sequence": model(
        [node("y = Loop n go h", body=GATHERING)], (1, 4, 3), n=4, go=ONE, h=[B], w=W
    ),
    "scan": model([node("y z = Scan b x", **SCAN)], (4, 3), outputs="yz", b=B, w=W),
    "scan backwards": model(
        [
            node(
                "z y = Scan b x",
                **SCAN,
                scan_input_axes=[1],
                scan_input_directions=[1],
                scan_output_axes=[1],
                scan_output_directions=[1],
            )
        ],
        (3, 4),
        b=B,
        w=W,
    ),
    "if": model(
        [
            node(
                "y = If go",
                then_branch=graph(["p = Relu x"], {}, "p"),
                else_branch=graph(["q = Neg x"], {}, "q"),
            )
        ],
        go=ONE,
    ),
    "rnn": model([node("y z = RNN x w r b", hidden_size=2)], (4, 1, 3), outputs="yz", **ONE_WAY),
    "rnn both ways": model(
        [
            node(
                "y z = RNN x w r b _ h",
                hidden_size=2,
                direction="bidirectional",
                activations=["Relu", "Tanh"],
                clip=0.75,
            )
        ],
        {"x": (3, 2, 3), "h": (2, 2, 2)},
        outputs="yz",
        **RNN,
    ),
    "gru": recurrent("GRU", 3),
    "gru as PyTorch writes it": recurrent("GRU", 3, linear_before_reset=1, direction="reverse"),
    "lstm": recurrent("LSTM", 4, direction="bidirectional", clip=0.75),
    "transposed conv": model(["y = ConvTranspose x k"], IMAGE, k=weights(4, 3, 3, 2)),
    "transposed conv with strides": model(
        [
            node(
                "y = ConvTranspose x k b",
                strides=[2, 3],
                pads=[1, 0, 3, 1],
                dilations=[1, 2],
                output_padding=[1, 2],
                group=2,
            )
        ],
        IMAGE,
        k=weights(4, 3, 3, 2),
        b=weights(6),
    ),
    "many rows": model(["y = Gemm x w b"], (300, 3), w=W, b=B),
    "einsum": model([node("y = Einsum x w", equation="bik,kj->jbi")], (2, 4, 3), w=W),
    "implicit einsum": model([node("y = Einsum w x", equation="kj, ik")], (2, 3), w=W),
    "einsum of one": model([node("y = Einsum x", equation="abc->ca")], (2, 4, 3)),
    "running sums": model(
        ["a = CumSum x k", node("y = CumSum a j", reverse=1, exclusive=1)], (3, 4), k=0, j=-1
    ),
    "norms": model(["a = ReduceL1 x", "b = ReduceSumSquare x", "y = Sub a b"]),
    "product": model([node("y = ReduceProd x", axes=[1])], (2, 3)),
    "reduced constants": model([node("m = ReduceMean w", axes=[0]), "y = Mul x m"], w=W),
    "gather elements": model(
        [node("y = GatherElements x k", axis=-1)], (3, 3), k=[[2, 0], [-1, 1]]
    ),
    "gather points": model(["y = GatherND x k"], (2, 3, 2), k=[[1, -1], [0, 1]]),
    "scatter elements": model([node("y = ScatterElements w k x", axis=1)], w=W, k=[[2, 0, 1]]),
    "triangles": model(
        ["t = Trilu w k", node("u = Trilu x", upper=0), "y = Add t u"], (3, 3), w=W, k=1
    ),
    "mask": model(["p = Greater x b", node("m = Cast p", to=1), "y = Mul x m"], b=B),
    "sign and threshold": model(["a = Sign x", "b = ThresholdedRelu x", "y = Add a b"]),
    "celu": model([node("y = Celu x", alpha=0.3)]),
    "unused unsupported node": model(["z = NonZero x", "y = Relu x"]),
    "softmax": model(["s = Gemm x w b", "y = Softmax s"], w=W, b=B),
    "irrational batch normalization": model(
        ["y = BatchNormalization x b b b v"], b=B, v=[1.0, 2, 3]
    ),
    "gelu by tanh": model([node("y = Gelu x", approximate="tanh")], opset=20),
    "division by data": model(["y = Div b x"], b=B),
    "cast of data to integers": model([node("k = Cast x", to=7), node("y = Cast k", to=1)]),
    "constant output": model(["y = Tanh b"], b=B),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name):
    assert_agrees(CASES[name])


SPELLINGS = [
    ("swish", ["s = Sigmoid x", "y = Mul s x"]),
    ("swish", ["a = Mul k x", "s = Sigmoid a", "y = Mul x s"]),
    ("gaussian", ["a = Mul x x", "n = Neg a", "y = Exp n"]),
    ("gaussian", ["n = Neg x", "a = Pow n two", "m = Neg a", "y = Exp m"]),
    ("gaussian", ["n = Neg x", "a = Mul n x", "y = Exp a"]),
    ("gelu", ["d = Div x r", "e = Erf d", "a = Add e one", "m = Mul x a", "y = Mul m half"]),
    ("gelu", ["d = Div x r", "e = Erf d", "a = Add one e", "m = Mul half a", "y = Mul x m"]),
    ("gelu", ["d = Mul x q", "e = Erf d", "a = Add e one", "m = Mul x half", "y = Mul m a"]),
]


@pytest.mark.filterwarnings("ignore:.*read as GELU")
@pytest.mark.parametrize(("name", "nodes"), SPELLINGS)
def test_spelled_out_activations_become_one_neuron(name, nodes):
    numbers = {"k": 1.702, "two": 2.0, "one": 1.0, "half": 0.5, "r": 2**0.5, "q": 0.5**0.5}
    before = ["t = MatMul v w", "x = Add t b"]
    network = assert_agrees(model([*before, *nodes], {"v": (1, 3)}, w=W, b=B, **numbers))
    assert [layer.activation.name for layer in network.layers if layer.bends] == [name]


@pytest.mark.parametrize("operator", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("sides", ["x s", "z x"])
def test_a_continuous_choice_becomes_a_relu(operator, sides):
    nodes = [f"p = {operator} x z", "s = Mul x k", f"y = Where p {sides}"]
    network = assert_agrees(model(nodes, z=0.0, k=0.1))
    assert [layer.activation.name for layer in network.layers if layer.bends] == ["relu"]


def test_masked_weights_fold_in_floats():
    matrix = weights(1000, 1000)
    source = model(["v = Mul w m", "y = MatMul x v"], (1, 1000), w=matrix, m=(matrix > 0) * 1.0)
    assert (parse_onnx(source).layers[0].floats[0] == np.maximum(matrix, 0).T).all()


def test_folding_rounds_nothing():
    big, tiny = 2.0**100, 2.0**-100
    nodes = ["a = Add x big", "b = Add a tiny", "c = Sub b big", "d = Div c k", "y = Mul d w"]
    network = parse_onnx(model(nodes, (1, 1), big=big, tiny=tiny, k=3.0, w=0.1))
    assert network([1]) == ((1 + Rational(tiny)) / 3 * Rational(float(np.float32(0.1))),)
    nodes = ["a = Add big tiny", "b = Mul w w", "c = Mul b b", "d = Sub a c", "y = Add x d"]
    tenth = Rational(float(np.float32(0.1)))
    network = parse_onnx(model(nodes, (1, 1), big=big, tiny=tiny, w=0.1))
    assert network([0]) == (Rational(big) + Rational(tiny) - tenth**4,)
    nodes = ["a = Mul x w", "b = Mul a w", "c = Mul b w", "d = Mul c w", "y = Gemm d m"]
    network = parse_onnx(model(nodes, (1, 1), w=0.1, m=[[0.1]]))
    assert network([1]) == (tenth**5,)


def test_a_chain_stays_a_chain_of_floats():
    nodes = ["s = Sub x z", "m = MatMul s w", "a = Add m b", "r = Relu a", "y = Gemm r w b"]
    layers = parse_onnx(model(nodes, z=[0.0] * 3, w=W, b=B)).layers
    assert [(type(layer), "rows" in vars(layer)) for layer in layers] == [(FloatLayer, False)] * 2


def test_old_broadcasting_follows_its_axis():
    old = model([node("y = Add x b", broadcast=1, axis=0)], (2, 2), opset=6, b=[1.0, 2.0])
    assert parse_onnx(old)([0, 0, 0, 0]) == (1, 1, 2, 2)


def test_comparisons_keep_their_strictness():
    for operator, at_zero in {
        "Less": 2,
        "LessOrEqual": 1,
        "Greater": 2,
        "GreaterOrEqual": 1,
    }.items():
        source = model([f"p = {operator} x z", "y = Where p a b"], (1,), z=0.0, a=1.0, b=2.0)
        assert parse_onnx(source)([0]) == (at_zero,)


DATA_DEPENDENT = graph(
    ["t = Neg s", "m = ReduceSum s", "c2 = Less m z"], {"i": [], "c": [], "s": [1, 3]}, ["c2", "t"]
)
NORMALISED = model(["y = BatchNormalization x b b b v"], b=B, v=[1.0, 2.0, 3.0])
CLASSIFIER = model(["scores = Gemm x w b", "y = Softmax scores"], w=W, b=B)
REFUSED = {
    r"node 'mine' \(TopK\): the operator is not supported": model(
        [node("y = TopK x", name="mine")]
    ),
    r"node 0 \(Gemm\): a weight is NaN": model(["y = Gemm x w"], w=W * np.nan),
    r"node 0 \(Add\): a weight is NaN or infinite": model(["y = Add x w"], w=np.inf),
    "divides by zero": model(["y = Div x z"], z=0.0),
    "fixed number of trips": model([node("y = Loop _ go x", body=DATA_DEPENDENT)], go=ONE, z=0.0),
    "unroll to more than": model([node("y z = Loop n go x", body=STEP)], n=2**62, go=ONE, w=W),
    "cannot be multiplied": model(["y = MatMul x w"], w=weights(4, 2)),
    "do not fit together": model(["y = Add x w"], w=weights(4)),
    "gives the tensor 'w'": model(["y = Add x w"]),
    "shape is open": model(["y = Relu x"], ("N", "T", 3)),
    "tensor has more than": model(["y = Expand x s"], s=[2**40, 3]),
    "inputs have more than": model(["y = Relu x"], (2**40,)),
    "not an ONNX model": b"hello, world",
    "with an input and an output": b"",
}


def test_a_graph_may_be_too_large_for_a_chain():
    wide = model(["y = Relu x"], (100_000,))
    network = parse_onnx(wide)
    with pytest.raises(InputError, match="dense layers would need"):
        len(network.layers)


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_their_cause(cause):
    with pytest.raises(InputError, match=cause):
        parse_onnx(REFUSED[cause])


def test_convert_follows_the_remedies(cli, tmp_path):
    (tmp_path / "a.onnx").write_bytes(CLASSIFIER)
    assert cli("convert", "a.onnx", "--until", "scores", "-o", "a.json").status == 0
    assert_agrees(model(["y = Gemm x w b"], w=W, b=B), narrownet.load_network("a.json"))
    (tmp_path / "b.onnx").write_bytes(NORMALISED)
    assert (
        "were rounded to float64" in cli("convert", "b.onnx", "--approximate", "-o", "b.json").err
    )
    assert_agrees(NORMALISED, narrownet.load_network("b.json"))


def test_external_data_is_found_beside_the_model_only(tmp_path):
    path, whole = tmp_path / "in" / "a.onnx", CASES["residual"]
    path.parent.mkdir()
    options = {"save_as_external_data": True, "location": "a.data", "size_threshold": 0}
    onnx.save(onnx.load_from_string(whole), path, **options)
    assert narrownet.load_network(path) == parse_onnx(whole)
    (path.parent / "a.data").rename(tmp_path / "dat")
    with pytest.raises(InputError, match=r"'a\.data' is missing"):
        narrownet.load_network(path)
    path.write_bytes(path.read_bytes().replace(b"a.data", b"../dat"))
    with pytest.raises(InputError, match="outside the model's folder"):
        narrownet.load_network(path)


@pytest.mark.parametrize("kind", ["FLOAT16", "BFLOAT16", "DOUBLE"])
def test_other_float_types(kind):
    source = onnx.load_from_string(model(["y = Add x b"], (2,)))
    tensor = onnx.helper.make_tensor("b", getattr(onnx.TensorProto, kind), [2], [-1.5, 0.375])
    source.graph.initializer.append(tensor)
    assert parse_onnx(source.SerializeToString())([0, 0]) == (-1.5, 0.375)


PUBLIC_FOLDERS = ["control", "ladder", "pairs"] + [
    f"vnncomp/{name}"
    for name in (
        *("acasxu", "cgan", "collins_rul", "dist_shift", "lsnc", "ml4acopf", "nn4sys"),
        *("rl_benchmarks", "safenlp", "sat_relu", "tllverifybench"),
    )
]


def test_every_public_network(data):
    paths = sorted(path for name in PUBLIC_FOLDERS for path in (data / name).rglob("*.onnx*"))
    assert len(paths) > 100
    for path in paths:
        content, network = path.read_bytes(), narrownet.load_network(path)
        if path.parent.name == "acc":
            # ONNX Runtime has no opset 6: flatten as MATLAB means, and update the rest.
            old = onnx.load_from_string(content).graph
            stored = {t.name: onnx.numpy_helper.to_array(t) for t in old.initializer}
            x = point = np.arange(5.0)
            for step in old.node:
                w, b = (stored.get(name) for name in [*step.input[1:], "", ""][:2])
                x = np.maximum(x, 0) if w is None else x - w.ravel() if b is None else w @ x + b
            assert np.allclose(in_floats(network, point), x)
        else:
            content = gzip.decompress(content) if path.suffix == ".gz" else content
            # The ladder amplifies float32's rounding, except where the point is far from the cube.
            spread = 0.0 if path.parent.name == "ladder" else 1.0
            assert_agrees(content, network, points=2, spread=spread, tolerance=1e-4)


def test_reading_does_not_import_the_onnx_package(tmp_path):
    (tmp_path / "a.onnx").write_bytes(CASES["gemm"])
    script = "import narrownet, sys; narrownet.load_network('a.onnx'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"onnx", "torch", "onnxruntime"} & set(loaded.split())


def damaged_bytes(content, choose):
    content = bytearray(content)
    for _ in range(choose.randint(1, 3)):
        at = choose.randrange(len(content))
        content[at] = choose.choice([0, 1, 2, 3, 127, 255, content[at] ^ 1, choose.choice(content)])
    return bytes(content)


def damaged_graph(content, choose):
    """A well-formed model with another operator, operand, attribute or constant."""
    source = onnx.load_from_string(content)
    odd = [0, 1, -1, 2, 3, -5, 2**31, 2**62, -(2**63)]
    for _ in range(choose.randint(1, 2)):
        step, tensors = choose.choice(source.graph.node), source.graph.initializer
        match choose.randrange(4):
            case 0:
                step.op_type = choose.choice(sorted(OPERATORS))
            case 1 if step.input:
                names = ["", "x", *(tensor.name for tensor in tensors)]
                step.input[choose.randrange(len(step.input))] = choose.choice(names)
            case 2 if step.attribute:
                entry = choose.choice(step.attribute)
                if entry.ints:
                    entry.ints[choose.randrange(len(entry.ints))] = choose.choice(odd)
                else:
                    entry.i = choose.choice(odd)
            case 3 if tensors:
                tensor, shape = (
                    choose.choice(tensors),
                    choose.choices(range(4), k=choose.randrange(3)),
                )
                values = np.reshape(choose.choices(odd, k=math.prod(shape)), shape)
                values = values.astype(choose.choice([np.int64, np.float32]))
                tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return source.SerializeToString()


@pytest.mark.filterwarnings("ignore::narrownet.model.errors.NarrownetWarning")
@pytest.mark.parametrize("damage", [damaged_bytes, damaged_graph])
def test_damaged_models_raise_only_input_errors(damage):
    choose, refused = random.Random(0), 0
    for _ in range(2000):
        try:
            parse_onnx(damage(choose.choice(list(CASES.values())), choose))
        except InputError:
            refused += 1
    assert 0 < refused < 2000
