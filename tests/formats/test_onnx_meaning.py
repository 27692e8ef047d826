"""ONNX means what its specification says, and what is read is compared with ONNX Runtime."""

import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_cases import assert_agrees, flat, graph, image, model, node, session, weights
from random_onnx import random_model

import narrownet
from narrownet import InputError, NarrownetWarning
from narrownet.formats.float_run import run_in_floats
from narrownet.formats.onnx_graph.evaluation import OPERATORS
from narrownet.formats.onnx_reader import parse_onnx
from narrownet.model.graph import Dense

W, B, GO = weights(3, 3), weights(3), np.array(True)
SCALED = [node("f = Cast k", to=1), "y = Mul x f"]
TENTHS = {"n": 10.0, "r": 0.7}


def in_doubles(content, **constants):
    source = onnx.load_from_string(content)
    for end in (*source.graph.input, *source.graph.output):
        end.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    for name, value in constants.items():
        source.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), name))
    return source.SerializeToString()


def gru(**attributes):
    cell = node(
        "u y = GRU x w r", hidden_size=1, activations=["Sigmoid", "LeakyRelu"], **attributes
    )
    return model([cell], (1, 1, 1), w=[[[0.0], [0], [1]]], r=np.zeros((1, 3, 1)))


# A model, a point and its image, worked out from the specification.
VALUES = {
    "Gemm keeps leading axes": (
        model(["y = Gemm x w"], (1, 2, 1), opset=29, w=[[2.0, 3.0]]),
        [1, 2],
        [2, 3, 4, 6],
    ),
    "Gemm swaps the last two": (
        model([node("y = Gemm x w", transA=1)], (2, 2, 1), opset=29, w=[[1.0], [0.0]]),
        [1, 2, 3, 4],
        [1, 3],
    ),
    "Clip keeps integers": (
        model(["c = Clip a _ b", "k = Div c b", *SCALED], (1,), a=1, b=2),
        [1],
        [0],
    ),
    "ReduceMax keeps integers": (
        model(["c = ReduceMax a", "k = Div c b", *SCALED], (1,), a=[0, 3], b=2),
        [1],
        [1],
    ),
    "a mean of integers": (model(["k = ReduceMean a", *SCALED], (1,), a=[-1, -2]), [1], [-1]),
    "constants wrap": (
        model(["k = Sub a b", *SCALED], (1,), a=np.uint8(0), b=np.uint8(1)),
        [1],
        [255],
    ),
    "data wraps": (
        model(
            [node("a = Cast x", to=3), "k = Add a b", node("y = Cast k", to=1)],
            (2,),
            b=np.int8(100),
        ),
        ["55/2", 28],
        [127, -128],
    ),
    **{
        f"{unsigned} data gets its sign back as {signed}": (
            model(
                [
                    node("a = Cast x", to=7),
                    node("b = Cast a", to=helper.np_dtype_to_tensor_dtype(np.dtype(unsigned))),
                    node("k = Cast b", to=helper.np_dtype_to_tensor_dtype(np.dtype(signed))),
                    node("y = Cast k", to=1),
                ],
                (3,),
            ),
            [-1, 0, 5],
            [-1, 0, 5],
        )
        for unsigned, signed in (("uint32", "int32"), ("uint64", "int32"), ("uint64", "int64"))
    },
    "an index is rounded as floats do": (
        model(["p = Mul n r", node("k = Cast p", to=7), *SCALED], (1,), **TENTHS),
        [1],
        [7],
    ),
    "and so is a floor, through other nodes": (
        model(["p = Mul n r", "q = Neg p", "a = Abs q", "k = Floor a", *SCALED], (1,), **TENTHS),
        [1],
        [7],
    ),
    "and a comparison": (
        model(["p = Mul n r", "k = Equal p s", *SCALED], (1,), s=7.0, **TENTHS),
        [1],
        [1],
    ),
    "but a weight is exact": (
        model(["k = Mul n r", "y = Mul x k"], (1,), **TENTHS),
        [1],
        [10 * Fraction(float(np.float32(0.7)))],
    ),
    "Pow broadcasts": (
        model(["p = Pow x e", node("y = ReduceSum p a", keepdims=0)], (2,), e=[[2.0]], a=[0]),
        [1, 2],
        [1, 4],
    ),
    "old comparisons follow their axis": (
        model(
            [node("c = Less x b", broadcast=1, axis=0), node("y = Cast c", to=1)],
            (2, 2),
            opset=6,
            b=[0.0, 2.0],
        ),
        [1, 1, 1, 1],
        [0, 0, 1, 1],
    ),
    "a huge double is a bound": (
        in_doubles(model(["y = Max x b"], (1,)), b=-1e39),
        [-1e40],
        [-1e39],
    ),
    "a bound that is partly open": (
        model(["y = Max x b"], (2,), b=[-np.inf, 0.0]),
        [-1, -1],
        [-1, 0],
    ),
    "negative pads crop": (model(["y = Pad x p"], (3,), p=[-1, 1]), [1, 2, 3], [2, 3, 0]),
    "logic on comparisons": (
        model(
            ["p = Greater x z", "q = LessOrEqual x o", "a = And p q", "y = Where a x o"],
            (4,),
            z=0.0,
            o=2.0,
        ),
        [0, 1, 2, 3],
        [2, 1, 2, 2],
    ),
    "halves go to even": (model(["y = Round x"], (3,)), ["1/2", "3/2", "-5/2"], [0, 2, -2]),
    "the first of equals wins": (
        model([node("k = ArgMax x", axis=1), node("y = Cast k", to=1)], (2, 3)),
        [0, 1, 1, 2, 2, 2],
        [1, 0],
    ),
    "or the last": (
        model(
            [node("k = ArgMin x", axis=1, select_last_index=1), node("y = Cast k", to=1)], (2, 3)
        ),
        [0, 0, 1, 2, 2, 2],
        [1, 2],
    ),
    "quantising saturates": (
        model(
            ["q = QuantizeLinear x s z", "y = DequantizeLinear q s z"], (3,), s=0.5, z=np.int8(3)
        ),
        ["1/4", "3/4", 99],
        [0, 1, 62],
    ),
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    source, point, expected = VALUES[name]
    assert parse_onnx(source)(point) == tuple(expected)


def test_only_activations_with_an_alpha_take_one():
    assert image(assert_agrees(gru(activation_alpha=[0.5, 0.25])), [-1]) == [-0.25]


def test_a_cast_of_data_to_half_precision_is_warned_of():
    with pytest.warns(NarrownetWarning, match="float16"):
        parse_onnx(model([node("h = Cast x", to=10), node("y = Cast h", to=1)]))


def with_function(body, call):
    source = onnx.load_from_string(model([call], b=B))
    source.opset_import.add(domain="own", version=1)
    slope = helper.make_attribute("slope", 0.25)
    imports = [*source.opset_import]
    source.functions.append(helper.make_function("own", "f", "pq", "r", body, imports, [], [slope]))
    return source.SerializeToString()


def calling(text, **attributes):
    call = node(text, **attributes)
    call.domain = "own"
    return call


@pytest.mark.parametrize(("attributes", "slope"), [({}, 0.25), ({"slope": 0.5}, 0.5)])
def test_local_functions(attributes, slope):
    leaky = node("x = LeakyRelu p")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    source = with_function([leaky, node("r = Clip x _ q")], calling("y = f x", **attributes))
    assert parse_onnx(source)([-1, 0, 1]) == (-slope, 0, 1)


SAMPLED = [
    "mean = Tanh x",
    "e = RandomNormalLike x",
    "f = Add e b",
    "d = Mul f b",
    "y = Add d mean",
]
REFUSED = {
    "--until 'mean'": model(SAMPLED, b=B),
    "sampled output.*--until 'x'": model(["y = Multinomial x"]),
    "runtimes differ": model(
        [node("y = AveragePool x", auto_pad="SAME_UPPER", kernel_shape=[1], strides=[3])], (1, 1, 3)
    ),
    "more than 32 deep": with_function([calling("r = f p")], calling("y = f x")),
    "must come from ArgMax": model([node("k = Cast x", to=7), "y = Gather b k"], b=B),
    "how its scale is rounded": model(["y = Resize x _ s"], (1, 10), s=[1.0, 0.7]),
    "beyond the range of int64": model([node("k = Cast a", to=7), *SCALED], a=1e30),
    "output 1 of MaxPool": model([node("z y = MaxPool x", kernel_shape=[1])], (1, 1, 3)),
    "do not add up": model([node("y z = Split x s", axis=1)], s=[1, 1]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(cause):
    with pytest.raises(InputError, match=cause):
        parse_onnx(REFUSED[cause])


NORM = node("n = ReduceL2 x", axes=[1])
MEAN_SQUARE = ["s = Mul x x", node("m = ReduceMean s", axes=[1]), "a = Add m e", "n = Sqrt a"]
# What must be read without the reciprocal of something that may seem to be 0.
FORMS = {
    "unit vector": ([NORM, "y = Div x n"], {"square", "normalize"}),
    "clamped norm": ([NORM, "c = Clip n e", "y = Div x c"], {"square", "relu", "normalize"}),
    "RMS": (
        [*MEAN_SQUARE, "r = Reciprocal n", "y = Mul r x"],
        {"square", "normalize", "sqrt", "product"},
    ),
    "layer": (["y = LayerNormalization x b b"], {"square", "normalize", "sqrt", "product"}),
    "log of a sigmoid": (["s = Sigmoid x", "y = Log s"], {"softplus"}),
    "class of a softmax": (
        ["s = Softmax x", node("k = ArgMax s", axis=1), node("y = Cast k", to=1)],
        {"gate"},
    ),
    "mask as an integer": (
        ["m = Binarizer x", node("k = Cast m", to=7), node("y = Cast k", to=1)],
        {"gate"},
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_that_bound_well(name):
    nodes, operators = FORMS[name]
    network = assert_agrees(model(nodes, b=B, e=1.5))
    assert {activation.name for activation in network.activations} == operators


@pytest.mark.parametrize("length", [1, 2, 8, 9, 130])
@pytest.mark.parametrize(
    "step",
    [
        "Softmax x",
        "LogSoftmax x",
        "LayerNormalization x b b",
        "LpNormalization x",
        "ReduceLogSumExp x",
    ],
)
def test_rows_of_every_length(step, length):
    assert_agrees(model([f"y = {step}"], (2, length), b=weights(length)), points=2, tolerance=1e-4)


@pytest.mark.filterwarnings("ignore:.*rounded")
@pytest.mark.parametrize("ending", ["json", "onnx"])
def test_every_operator_survives_saving(ending, tmp_path):
    steps = [
        "a = LayerNormalization x b b",
        "s = Softmax a",
        "l = Log s",
        "p = Pow s e",
        "t = Tan p",
    ]
    steps += ["f = Floor l", "r = Round l", "u = Erf t", "y = Sum f r u"]
    source, path = model(steps, b=B, e=1.5), tmp_path / f"a.{ending}"
    narrownet.save_network(parse_onnx(source), path)
    assert_agrees(source, narrownet.load_network(path))


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    network = parse_onnx(model(["y = Asin x"]))
    for name, cause in (("a.onnx", "'atan2'; save as .json"), ("a.nnet", "square")):
        with pytest.raises(InputError, match=cause):
            narrownet.save_network(network, tmp_path / name)
    assert not [*tmp_path.iterdir()]


def test_convolutions_share_their_weights():
    steps = [
        node("u = ConvTranspose x k", strides=[2, 2]),
        "r = Relu u",
        "c = Conv r k",
        "y = Add c b",
    ]
    source = model(steps, (1, 16, 32, 32), k=weights(16, 16, 4, 4), b=weights(16, 1, 1))
    nodes = assert_agrees(source, points=1).graph.nodes
    assert sum(n.weights.size for n in nodes if isinstance(n, Dense)) == 2 * 16 * 16 * 4 * 4
    assert sum(not isinstance(n, Dense) for n in nodes) == 1


def test_a_chain_lists_a_convolution_by_channel():
    source = model(
        ["c = Conv x k", "f = Flatten c", "y = Gemm f j"],
        (1, 1, 2),
        k=[[[2.0]], [[3.0]]],
        j=weights(4, 1),
    )
    assert parse_onnx(source).layers[0].floats[0].tolist() == [[2, 0], [0, 2], [3, 0], [0, 3]]


@pytest.mark.filterwarnings("ignore")
def test_random_graphs():
    random, compared = np.random.default_rng(0), 0

    def jittered(results, sizes):
        return results + 1e-6 * sizes * random.standard_normal(results.shape)

    for seed in range(400):
        source = random_model(seed)
        try:
            network, runtime = parse_onnx(source), session(source)
        except InputError as error:
            assert any(cause in str(error) for cause in ("by zero", "negative", "not positive")), (
                seed
            )
            continue
        for x in random.uniform(-2, 2, (3, 2, 3)).astype(np.float32):
            expected = np.concatenate([flat(y) for y in runtime.run(None, {"x": x})])
            runs = run_in_floats(network.graph, np.tile(x.ravel().astype(float), (24, 1)), jittered)
            tolerance = 1e-3 * np.maximum(abs(expected), 1)
            # On a jump, or outside an operator's domain, floats and reals need not agree.
            steady = (np.ptp(runs, axis=0) < tolerance) & np.isfinite(expected)
            assert (abs(runs[0] - expected) < tolerance)[steady].all(), seed
            compared += steady.mean()
    assert compared > 1000


def test_a_misread_node_is_an_error(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Sin", OPERATORS["Abs"])
    source = model(["a = Gemm x w b", "s = Sin a", "y = Softmax s"], w=W, b=B)
    with pytest.raises(InputError, match=r"node 1 \(Sin\): ONNX Runtime computes something else"):
        parse_onnx(source)


def test_a_misfolded_integer_is_an_error(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Div", OPERATORS["Mul"])
    with pytest.raises(InputError, match=r"node 0 \(Div\): ONNX Runtime"):
        parse_onnx(model(["k = Div a b", *SCALED], a=7, b=2))


def looped(steps, trips=1, **constants):
    body = graph([*steps, "c2 = Identity c"], {"i": [], "c": [], "s": [1, 3]}, ["c2", "t"])
    return model([node("y = Loop n go x", body=body)], n=trips, go=GO, **constants)


# On each, float32 and the reals are far apart at most points.
ILL_CONDITIONED = {
    "absorbed": (["a = Add s big", "b = Sub a big", "t = Sin b"], {"big": 1e9}),
    "absorbed constant": (
        ["a = Add big h", "b = Sub a big", "t = Mul s b"],
        {"big": 1e9, "h": 1.0},
    ),
    "summed constants": (["a = ReduceSum k", "t = Mul s a"], {"k": [1.0, 1e9, 1, 1, -1e9]}),
    "amplified": (["a = Mul s big", "t = Sin a"], {"big": 1e9}),
    "on a jump": (
        ["r = Sign s", "a = Mul r n", "b = Mul a h", "t = Floor b"],
        {"n": 10.0, "h": 0.7},
    ),
    "equal": (
        ["a = Mul s h", "b = Mul a n", "e = Equal b s", node("t = Cast e", to=1)],
        {"n": 10.0, "h": 0.1},
    ),
    "underflow": (["a = Mul s h", "t = LpNormalization a"], {"h": 1e-30}),
    "overflow": (["a = Mul s big", "b = Mul a a", "c3 = Div a b", "t = Mul c3 big"], {"big": 1e30}),
    "not a number": (["a = Log s", "e = Less a s", node("t = Cast e", to=1)], {}),
    "saturated": (["a = Mul s big", "b = Tanh a", node("t = Hardmax b")], {"big": 100.0}),
    "large mean": (["a = Add s big", "t = LayerNormalization a b"], {"big": 3e6, "b": B}),
}


@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_rounding_refuses_no_file(name):
    steps, constants = ILL_CONDITIONED[name]
    assert parse_onnx(model(steps, {"s": (1, 3)}, outputs="t", **constants)).outputs == 3
    constants = {"ten" if key == "n" else key: value for key, value in constants.items()}
    steps = [step.replace(" n", " ten") if isinstance(step, str) else step for step in steps]
    assert parse_onnx(looped(steps, **constants)).outputs == 3


def test_the_runtime_is_spared_a_division_that_would_trap():
    """On a negative input its NaN becomes the least integer."""
    steps = ["r = Sqrt x", node("a = Cast r", to=6), "k = Div a b", node("y = Cast k", to=1)]
    assert image(parse_onnx(model(steps, (1,), b=np.int32(-1))), [10]) == [-3]


def test_chaos_refuses_no_file():
    assert parse_onnx(looped(["a = Mul s k", "t = Sin a"], 60, k=3.0)).outputs == 3


def test_only_what_was_read_is_given_to_the_runtime(monkeypatch):
    """With the unknown node the runtime could not load the model, and the fault would pass."""
    monkeypatch.setitem(OPERATORS, "Sin", OPERATORS["Abs"])
    with pytest.raises(InputError, match="ONNX Runtime"):
        parse_onnx(model(["s = Sin x", "y = Unheard s"]), until="s")


def test_the_runtime_is_loaded_only_for_unusual_graphs(tmp_path):
    steps = [
        "c = Conv x k",
        "n = BatchNormalization c b b b v",
        "r = Relu n",
        "f = Flatten r",
        "y = Gemm f w",
    ]
    constants = {"k": weights(3, 1, 2), "b": B, "v": abs(B), "w": W}
    (tmp_path / "plain.onnx").write_bytes(model(steps, (1, 1, 2), **constants))
    (tmp_path / "other.onnx").write_bytes(model(["y = Abs x"]))
    script = (
        "import narrownet, sys\n"
        "for name in ('plain.onnx', 'other.onnx'):\n"
        "    narrownet.load_network(name); print('onnxruntime' in sys.modules)"
    )
    (home := tmp_path / "home").mkdir()
    env = {"HOME": str(home), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, text=True
    )
    assert printed.split() == ["False", "True"]
    assert not [*home.iterdir()], "the runtime's telemetry is on"


def test_external_data_reaches_the_runtime(monkeypatch, tmp_path):
    monkeypatch.setitem(OPERATORS, "Sin", OPERATORS["Abs"])
    source = onnx.load_from_string(model(["a = MatMul x w", "y = Sin a"], w=W))
    onnx.save(source, tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(InputError, match="ONNX Runtime"):
        narrownet.load_network(tmp_path / "a.onnx")


def test_a_model_in_memory():
    source = model(["y = Gemm x w b"], w=W, b=B)
    assert narrownet.load_network(onnx.load_from_string(source)) == parse_onnx(source)
