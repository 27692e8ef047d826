"""Whole policies and classifiers, as their libraries export them."""

import csv

import numpy as np
import pytest
from onnx_cases import assert_agrees, flat, image, session

import narrownet
from narrownet import InputError, NarrownetWarning

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore")


class Policies(nn.Module):
    """The heads of an actor and critic with discrete and continuous actions, and of a Q-network."""

    def __init__(self, sampling=False):
        super().__init__()
        self.sampling = sampling
        self.body = nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.GELU(), nn.LayerNorm(6))
        self.logits, self.mean = nn.Linear(6, 3), nn.Linear(6, 2)
        self.log_std = nn.Parameter(torch.tensor([0.3, -0.2]))

    def forward(self, x):
        features = self.body(x)
        mean = self.mean(nn.functional.normalize(features))
        deviation = torch.ones_like(mean) * self.log_std.exp()
        if self.sampling:
            return mean + deviation * torch.randn_like(mean)
        normal = torch.distributions.Normal(mean, deviation, validate_args=False)
        discrete = torch.distributions.Categorical(
            logits=self.logits(features), validate_args=False
        )
        action = discrete.probs.argmax(1)
        greedy = self.logits(features).argmax(1)
        return action, discrete.log_prob(action), normal.log_prob(mean).sum(1), mean, greedy


def exported(module, path, dynamo):
    torch.onnx.export(module.eval(), (torch.zeros(1, 3),), path, dynamo=dynamo, verbose=False)
    return path


@pytest.mark.parametrize("dynamo", [False, True])
def test_both_of_pytorchs_exporters(dynamo, tmp_path):
    torch.manual_seed(0)
    path = exported(Policies(), tmp_path / "a.onnx", dynamo)
    assert_agrees(str(path), narrownet.load_network(path))


def test_a_sampling_policy_is_cut_at_its_mean(tmp_path):
    path = exported(policy := Policies(sampling=True), tmp_path / "a.onnx", dynamo=False)
    with pytest.raises(InputError, match="--until") as refusal:
        narrownet.load_network(path)
    network = narrownet.load_network(path, until=str(refusal.value).split("'")[-2])
    policy.sampling, x = False, torch.rand(1, 3)
    assert np.allclose(image(network, x.ravel()), policy(x)[3].detach(), atol=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_quantised_copy(dynamic, tmp_path):
    from onnxruntime import quantization

    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
    path, copy = exported(module, tmp_path / "a.onnx", dynamo=False), tmp_path / "b.onnx"
    if dynamic:
        # Weights of 7 bits keep the runtime's sums from saturating on any processor.
        quantization.quantize_dynamic(path, copy, reduce_range=True)
    else:

        class Samples(quantization.CalibrationDataReader):
            points = iter(torch.randn(20, 1, 3).numpy())

            def get_next(self):
                name = session(str(path)).get_inputs()[0].name
                return next(({name: point} for point in self.points), None)

        quantization.quantize_static(path, copy, Samples(), per_channel=True)
    network = assert_agrees(copy.read_bytes())
    assert "round" in {activation.name for activation in network.activations}


POINTS = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
LABELS = {"two": POINTS[:, 0] > 0, "three": 2 * POINTS.argmax(1) + 1, "several": POINTS > 0}


def classifier(kind, labels):
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn import linear_model, neural_network, pipeline, preprocessing

    last = linear_model.LogisticRegression()
    if kind == "network":
        last = neural_network.MLPClassifier((5,), solver="lbfgs", max_iter=10, random_state=0)
    fitted = pipeline.make_pipeline(preprocessing.StandardScaler(), last).fit(POINTS, labels)
    return skl2onnx.to_onnx(fitted, POINTS[:1])


@pytest.mark.parametrize(
    ("kind", "labels"),
    [*(("network", name) for name in LABELS), ("linear", "two"), ("linear", "three")],
)
def test_scikit_learn(kind, labels):
    source = classifier(kind, LABELS[labels].astype(int))
    assert_agrees(source.SerializeToString(), narrownet.load_network(source))


def test_text_labels_are_numbered():
    source = classifier("network", np.array([*"abc"])[POINTS.argmax(1)])
    with pytest.warns(NarrownetWarning, match="are text"):
        network = narrownet.load_network(source)
    runtime = session(source.SerializeToString())
    for point in POINTS[:8]:
        label, scores = runtime.run(None, {"X": point[None]})
        assert np.allclose(image(network, point), ["abc".index(label[0]), *flat(scores)], atol=1e-5)


def test_the_cases_of_the_specification(data, cli):
    """Each query there is about one model of the same name."""
    with (data / "specs" / "expected.csv").open() as stream:
        rows = [(row["arguments"].split(), row["expected"]) for row in csv.DictReader(stream)]
    rows = [(w, right) for w, right in rows if w[1].replace(".vnnlib", ".onnx") == w[3]]
    assert len(rows) >= 21
    for (_, query, _, network), right in rows:
        done = cli("verify", data / "specs" / query, "--network", data / "specs" / network)
        answer = "error" if done.status == 2 else done.out.split()[0]
        warned = "says:" in right and right.partition("says:")[2] in done.err
        assert answer in right.split("|") or warned, query
