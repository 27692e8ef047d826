"""Radii, properties and systems without equations, against z3, PyTorch and brute force."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
import z3
from torch import nn

import narrownet
from narrownet import InputError, Layer, Network, Query, System
from narrownet.api.pages import page_of
from narrownet.model.activation import Activation
from narrownet.model.budget import Budget
from narrownet.model.graph import Builder
from narrownet.passes.chain import network_of
from narrownet.verifier.slopes import Slopes


def module(activation=nn.ReLU, outputs=3, seed=0):
    torch.manual_seed(seed)
    layers = nn.Linear(2, 5), activation(), nn.Linear(5, 4), activation(), nn.Linear(4, outputs)
    for layer in layers[::2]:
        nn.init.normal_(layer.weight)
    return nn.Sequential(*layers)


def values(net, points):
    rows = torch.tensor(np.array(points, float))
    return net.double()(rows).detach().numpy()


def in_z3(net, x):
    for layer in net:
        if isinstance(layer, nn.Linear):
            rows = zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
            x = [sum(exact(w) * v for w, v in zip(r, x, strict=True)) + exact(b) for r, b in rows]
        else:
            x = [z3.If(v > 0, v, 0) for v in x]
    return x


def exact(x):
    return z3.RealVal(str(Fraction(x)))


class Label(nn.Module):
    def forward(self, scores):
        return scores.argmax(-1)


POINTS = np.random.default_rng(0).uniform(-1, 1, (6, 2))
SAME = Network([Layer.dense([[1, 0], [0, 1]], [0, 0], "identity")])


def test_z3_finds_no_change_within_a_lower_bound():
    net, x = module(seed=1), z3.Reals("a b")
    found, y = narrownet.radius(net, POINTS), in_z3(net, x)
    for point, label, lower in zip(POINTS.tolist(), found.labels, found.lower, strict=True):
        for radius, expected in ((lower, z3.unsat), (1.01 * lower, z3.sat)):
            solver = z3.Solver()
            solver.add(
                *(z3.Abs(v - exact(c)) <= exact(radius) for v, c in zip(x, point, strict=True))
            )
            solver.add(z3.Or([y[j] >= y[label] for j in range(3) if j != label]))
            assert solver.check() == expected


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(-1), Label()])
def test_radii_agree_with_pytorch(last):
    net = module(nn.Tanh, seed=1)
    found = narrownet.radius(nn.Sequential(net, last), POINTS)
    assert list(found.labels) == values(net, POINTS).argmax(1).tolist()
    assert (values(net, found.witnesses).argmax(1) != found.labels).all()
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 41)] * 2), -1).reshape(-1, 2)
    for i, point in enumerate(POINTS):
        distance = abs(np.array(found.witnesses[i], float) - point).max()
        assert distance <= found.upper[i] <= 1.01 * found.lower[i]
        assert (values(net, point + grid * found.lower[i]).argmax(1) == found.labels[i]).all()


def test_scores_that_vanish_are_no_tie():
    # The second score, exp(−49²), is the larger.
    bells = Layer.dense([[1], [1]], [0, -1], "gaussian")
    found = narrownet.radius(Network([bells]), [[50]], jobs=1)
    assert (found.labels, found.lower, found.witnesses) == ((None,), (0,), (None,))
    assert found.upper[0] > 49.5 and "too small" in found.reasons[0]


def test_ties_constant_classes_and_single_outputs():
    assert narrownet.radius(SAME, [[1, 1]]).upper == (0,)
    constant = Network([Layer.dense([[1], [1]], [1, 0], "identity")])
    found = narrownet.radius(constant, [[0]], limit=5)
    assert (found.lower, found.upper, found.witnesses) == ((5,), (math.inf,), (None,))
    for activation in ("sigmoid", "identity"):
        found = narrownet.radius(Network([Layer.dense([[2]], [-1], activation)]), [[2], [0]])
        assert found.labels == (1, 0)
        assert found.lower[0] < 1.5 <= found.upper[0] <= 1.01 * found.lower[0]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,0.5\n-2,1\n",
        "\ufeffa, b\r\n\r\n1.5, 0.5\r\n# note\r\n-2, 1,\r\n",
        "a;b\n1,5;0,5\n-2;1",
        "My points\na,b\n1.5,0.5\n−2,1",
        "1.5\t0.5\n-2\t1\n",
        "1.500;0.500\n-2.000;1.000\n",
        "1,5;0,5\n−2,0;1",
        "1.5e0 5e-1\n-2 1\n",
        ",0,1\n0,1.5,0.5\n1,-2,1\n",
    ],
)
def test_points_are_read_as_people_save_them(cli, tmp_path, text):
    narrownet.save_network(SAME, tmp_path / "net.json")
    (tmp_path / "p.csv").write_bytes(text.encode())
    found = json.loads(cli("radius", "net.json", "--points", "p.csv", "--json").out)
    assert found["labels"] == [0, 1]
    assert found["upper"] == pytest.approx([0.5, 1.5], rel=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,0", "labels"),
        ("1,2\n3,x", "p.csv:2"),
        ("a,b", "no points"),
        ("#N/A,1\n1,2", "spreadsheet"),
        ("0,1\n.5,1", "heading"),
        ("3;4\n1.200;2", "p.csv:2: the point in .1.200. may mark thousands"),
        ("1.200\t0,5", "the point in"),
        ("−1,200;2", "the comma in"),
    ],
)
def test_bad_points_are_named(tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        narrownet.radius(SAME, tmp_path / "p.csv")


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.ELU, nn.LeakyReLU])
def test_monotone_by_weights_and_not_otherwise(activation):
    net = module(activation)
    lower, upper = narrownet.monotone(net, (-2, 2), inputs=1).points
    assert lower[0] == upper[0] and lower[1] < upper[1]
    assert (values(net, [upper]) < values(net, [lower])).any()
    net = module(activation)
    for layer in net[::2]:
        layer.weight.data.abs_()
    assert narrownet.monotone(net, (-20, 20), timeout=60).holds


def test_an_input_may_be_fixed():
    assert narrownet.lipschitz(SAME, [(0, 0), (-1, 0)]).upper == pytest.approx(1)
    assert narrownet.monotone(SAME, [(0, 0), (-1, 0)], decreasing=True).holds is False


def test_slopes_that_cancel_exactly():
    clip = Network([Layer.dense([[1], [1]], [0, -1]), Layer.dense([[1, -1]], [0], "identity")])
    assert narrownet.monotone(clip, (-2, 3), timeout=60).holds
    assert narrownet.lipschitz(clip, (-2, 3)).upper == pytest.approx(1)


@pytest.mark.parametrize("name", ["floor", "round"])
def test_jumps_count_though_their_derivative_is_0(name):
    builder = Builder(1)
    steps = network_of(builder.graph(builder.apply(Activation(name), np.arange(1))))
    assert narrownet.monotone(steps, (-3, 3), timeout=60).holds
    assert narrownet.monotone(steps, (-3, 3), decreasing=True).holds is False
    assert narrownet.lipschitz(steps, (-3, 3)).upper == math.inf
    assert narrownet.lipschitz(steps, ("0.1", "0.4")).upper == 0


@pytest.mark.parametrize("norm", [1, 2, math.inf])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_lipschitz_bounds_agree_with_autograd(activation, norm):
    net = module(activation)
    found = narrownet.lipschitz(net, (-1, 1), norm=norm, timeout=None)
    (a, b), points = np.array(found.points, float), torch.rand(3000, 2).double() * 2 - 1
    jacobians = torch.vmap(torch.func.jacrev(net.double()))(points)
    assert torch.linalg.matrix_norm(jacobians, norm).max() <= found.upper <= 1.01 * found.lower
    rise = np.linalg.norm(values(net, [a])[0] - values(net, [b])[0], norm)
    assert rise / np.linalg.norm(a - b, norm) == pytest.approx(found.lower, rel=1e-4)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.LeakyReLU])
def test_a_lipschitz_constant_in_six_inputs_needs_few_parts(activation, monkeypatch):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(6, 7), activation(), nn.Linear(7, 7), activation()).double()
    parts, over = [], Slopes.over
    monkeypatch.setattr(Slopes, "over", lambda *given: parts.extend(given[1]) or over(*given))
    found = narrownet.lipschitz(net, (-2, 2), timeout=None)
    jacobians = torch.vmap(torch.func.jacrev(net))(torch.rand(20_000, 6).double() * 4 - 2)
    assert torch.linalg.matrix_norm(jacobians, math.inf).max() <= found.upper <= 1.01 * found.lower
    assert len(parts) < 2_000


def test_equivalence_agrees_with_a_grid():
    f, g = module(), module()
    g[2].weight.data = (g[2].weight * 16).round().div(16).data
    networks = [narrownet.load_network(net) for net in (f, g)]
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 201)] * 2), -1).reshape(-1, 2)
    error = float(abs(values(f, grid) - values(g, grid)).max())
    assert narrownet.equivalent(*networks, (-1, 1), 1.1 * error)
    points = narrownet.equivalent(*networks, (-1, 1), 0.9 * error).points
    assert abs(values(f, points) - values(g, points)).max() > 0.9 * error


def test_a_system_without_equations(tmp_path):
    def system(unsafe, **more):
        state = {"x": {"radius": 1, "size": 2}}
        return System(state=state, networks={"f": module()}, property={"unsafe": unsafe, **more})

    ((_, high),) = narrownet.bound(system("true"), of="f(x)[0]", gap="1e-3").outer
    safe = system(f"f(x)[0] > {float(high) + 0.01}")
    assert narrownet.verify(safe, proof=tmp_path / "p").verdict == "unsat"
    assert narrownet.check(tmp_path / "p", safe)
    broken = system(f"f(x)[0] > {float(high) - 0.01}")
    assert not narrownet.check(tmp_path / "p", broken)
    found = narrownet.verify(broken)
    assert values(module(), [found.witness])[0, 0] > high - 0.01
    assert len(page_of(found, None, Budget()).pictures) == 2
    assert (
        narrownet.verify(system("x[0] + x[1] > 1.5", initially="norm(x) <= 1")).verdict == "unsat"
    )
    assert narrownet.verify(system("x[0] + x[1] > 1.5")).verdict == "sat"
    with pytest.raises(InputError, match="no equations"):
        narrownet.verify(safe, steps=2)


def test_pages_show_the_boundary_and_bounds_show_no_target():
    query = Query.boxes([(-1, 1)] * 2, [(50, None), (None, None), (None, None)])
    page = page_of(narrownet.verify(query, module()), None, Budget())
    assert [p.title for p in page.pictures[:2]] == ["The boundary near the point", "The outputs"]
    assert "<svg" in page.document()
    (picture,) = page_of(narrownet.bound(query, module()), None, Budget()).pictures
    assert [key.text for key in picture.keys] == ["outer: proved", "inner: attained"]
