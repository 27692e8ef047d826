import io

import numpy as np
import pytest
from onnx_cases import assert_agrees, image

from narrownet import InputError, NarrownetWarning, System, load_network, verify

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*differs from the module")


class Custom(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(3, 3)

    def forward(self, x):
        for _ in range(x.size(1)):
            x = torch.relu(self.step(x))
        return x


def around(middle):
    return nn.Sequential(nn.Linear(3, 5), middle, nn.Linear(5, 2, bias=False))


def euler(x, field):
    for _ in range(3):
        x = x + 0.1 * field(x)
    return x


def assigned(x, layer):
    y = layer(x)
    y[:, 1] = x[:, 0] * 2
    return y


torch.manual_seed(0)
ACTIVATIONS = [nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(), nn.PReLU(5), nn.Hardtanh(), nn.Tanh()]
ACTIVATIONS += [nn.Sigmoid(), nn.Softplus(2), nn.ELU(0.5), nn.SiLU(), nn.GELU(), nn.Dropout()]
ACTIVATIONS += [nn.BatchNorm1d(5), nn.LayerNorm(5), nn.Softmax(1), nn.LogSoftmax(1), nn.Softsign()]
ACTIVATIONS += [nn.Hardshrink(0.2), nn.Softshrink(0.2), nn.LogSigmoid()]
MODULES = {type(part).__name__: (around(part), (1, 3)) for part in ACTIVATIONS} | {
    "tanh GELU": (around(nn.GELU("tanh")), (1, 3)),
    "Gaussian": (around(Custom(lambda x: torch.exp(-(x**2)))), (1, 3)),
    "clamps": (around(Custom(lambda x: torch.maximum(x.clamp(max=0.2), -x.abs() / 3))), (1, 3)),
    "vector": (around(nn.ReLU()), (3,)),
    "three axes": (around(nn.ReLU()), (1, 2, 3)),
    "residual loop": (Custom(euler, nn.Sequential(nn.Linear(3, 3), nn.ReLU())), (1, 3)),
    "branches": (
        Custom(
            lambda x, f: torch.cat([f(x[:, :2]).relu(), x.view(x.size(0), -1)], 1), nn.Linear(2, 2)
        ),
        (1, 3),
    ),
    "assignment": (Custom(assigned, nn.Linear(3, 3)), (1, 3)),
    "RNN": (
        Custom(lambda x, f: f(x)[0][:, -1], nn.RNN(2, 3, 2, "relu", batch_first=True)),
        (1, 4, 2),
    ),
    "GRU": (Custom(lambda x, f: f(x)[1], nn.GRU(2, 3, batch_first=True)), (1, 3, 2)),
    "LSTM": (Custom(lambda x, f: f(x)[0], nn.LSTM(2, 3, batch_first=True)), (1, 3, 2)),
    "branch on a shape": (around(Custom(lambda x: x.relu() if x.shape[1] == 5 else x)), (1, 3)),
    "image": (
        nn.Sequential(
            nn.Conv2d(1, 2, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2)
        ),
        (1, 1, 5, 5),
    ),
}


def exported(module, shape, opset, **options):
    stream = io.BytesIO()
    torch.onnx.export(
        module, (torch.zeros(shape),), stream, dynamo=False, opset_version=opset, **options
    )
    return stream.getvalue()


@pytest.mark.parametrize("name", MODULES)
def test_exports_and_modules_agree_with_their_sources(name):
    module, shape = MODULES[name]
    batch = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}} if shape[0] == 1 else {}
    assert_agrees(exported(module, shape, 12))
    assert_agrees(exported(module, shape, 17, **batch))
    network = load_network(module.train(), input_shape=shape, approximate=name == "tanh GELU")
    assert module.training
    x = torch.rand(shape) * 4 - 2
    expected = module.eval()(x).detach().numpy().ravel()
    assert np.allclose(image(network, x.numpy().ravel()), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("source", "name"), [("GELU", "gelu"), ("SiLU", "swish"), ("Gaussian", "gaussian")]
)
def test_smooth_exports_keep_their_shape(source, name):
    network = assert_agrees(exported(*MODULES[source], 13))
    assert [layer.activation.name for layer in network.layers] == [name, "identity"]


def test_a_scripted_loop():
    model = exported(
        torch.jit.script(Scripted()), (1, 3), 17, input_names=["x"], dynamic_axes={"x": {0: "N"}}
    )
    assert b"Loop" in model
    assert assert_agrees(model).depth == 3


def test_weights_are_taken_exactly():
    layer = nn.Linear(1, 1).double()
    assert load_network(layer)([0]) == (layer.bias.item(),)


def test_what_the_exporter_loses_is_warned_of():
    def through_a_view(x):
        y = x.clone()
        y.view(-1).relu_()
        return y

    with pytest.warns(NarrownetWarning, match="differs from the module"):
        load_network(around(Custom(through_a_view)))


class Controller(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTMCell(2, 3), nn.Linear(3, 1)

    def forward(self, x, state):
        state = self.cell(x, state)
        return self.head(state[0]), state


class Picking(nn.Module):
    def forward(self, a, unused, b):
        return a * b


X, H, LAYERED = (1, 2), (1, 3), (2, 1, 3)
SEVERAL_INPUTS = {
    "RNNCell": (nn.RNNCell(2, 3), None, [X, H]),
    "RNNCell with ReLU": (nn.RNNCell(2, 3, nonlinearity="relu"), (2,), [(2,), (3,)]),
    "GRUCell": (nn.GRUCell(2, 3), X, [X, H]),
    "LSTMCell": (nn.LSTMCell(2, 3), None, [X, [H, H]]),
    "a step of a GRU": (nn.GRU(2, 3, 2), None, [(1, 1, 2), LAYERED]),
    "a cell within": (Controller(), None, [X, [H, H]]),
    "stated": (nn.LSTM(2, 3, 2), *[[(4, 1, 2), [LAYERED, LAYERED]]] * 2),
    "an unused input": (Picking(), *[[X, H, X]] * 2),
}


def tensors(shapes):
    return tuple(map(tensors, shapes)) if isinstance(shapes, list) else torch.randn(shapes)


def joined(value):
    parts = map(joined, value) if isinstance(value, tuple) else [value.detach().numpy().ravel()]
    return np.concatenate([*parts])


@pytest.mark.parametrize("name", SEVERAL_INPUTS)
def test_several_inputs_are_joined(name):
    module, given, shapes = SEVERAL_INPUTS[name]
    network, arguments = load_network(module, input_shape=given), tensors(shapes)
    assert np.allclose(image(network, joined(arguments)), joined(module(*arguments)), atol=1e-5)


def test_inputs_are_not_guessed_or_dropped_in_silence():
    with pytest.raises(InputError, match="list of shapes"):
        load_network(Picking(), input_shape=X)
    with pytest.warns(NarrownetWarning, match="'hx' is left out"):
        assert load_network(nn.GRU(2, 3), input_shape=(4, 1, 2)).inputs == 8


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_a_cell_serves_in_a_system(kind):
    cell, size = kind(1, 2), 4 if kind is nn.LSTMCell else 2
    state = None
    for _ in range(3):
        state = cell(torch.ones(1, 1), state)
    end = float(joined(state)[0])
    for margin, answer in ((-0.01, "sat"), (0.01, "unsat")):
        system = System(
            state={"h": {"radius": 0.0001, "size": size}},
            networks={"cell": cell},
            next={"h": "cell(1, h)"},
            property={"unsafe": f"h[0] >= {end + margin:.5f}", "steps": 3},
        )
        assert verify(system).verdict == answer


def test_several_outputs_are_joined():
    assert load_network(nn.LSTM(2, 3), input_shape=(2, 1, 2)).outputs == 6 + 3 + 3


def test_what_cannot_be_read_is_refused():
    with pytest.raises(InputError, match="give input_shape"):
        load_network(MODULES["image"][0])
    for escape in (
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * x.max().item(),
        lambda x: x + torch.from_numpy(x.detach().numpy()),
        lambda x: x + x.data,
        lambda x: x if torch.zeros(1, 5).add_(x).sum() > 0 else -x,
    ):
        with pytest.raises(InputError, match="takes them out of PyTorch"):
            load_network(around(Custom(escape)))
    with pytest.raises(InputError, match="check input_shape"):
        load_network(around(nn.ReLU()), input_shape=(1, 4))
