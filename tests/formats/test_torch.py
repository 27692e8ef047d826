import io

import numpy as np
import pytest
from onnx_cases import assert_agrees, image

from narrownet import InputError, NarrownetWarning, load_network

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
