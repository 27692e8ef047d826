"""Small trained tanh, sigmoid and GELU networks, against dense samples under PyTorch."""

import pytest
import torch
from torch import nn

import narrownet

BOX = [(-1, 1)] * 2
GAP = 1e-4


@pytest.fixture(scope="module", params=[nn.Tanh, nn.Sigmoid, nn.GELU])
def trained(request):
    """A network, and the least and greatest of its outputs on a fine grid."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    act = request.param
    module = nn.Sequential(nn.Linear(2, 8), act(), nn.Linear(8, 8), act(), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(module.parameters(), lr=0.05)
    for _ in range(150):
        x = 2 * torch.rand(64, 2) - 1
        optimizer.zero_grad()
        nn.functional.mse_loss(module(x)[:, 0], (3 * x[:, 0]).sin() * (1 - x[:, 1] ** 2)).backward()
        optimizer.step()
    with torch.no_grad():
        y = module.double()(torch.cartesian_prod(*[torch.linspace(-1, 1, 301).double()] * 2))
    return module, y.min().item(), y.max().item()


def test_bounds_hold_dense_samples_and_close_to_the_gap(trained):
    module, least, most = trained
    bounds = narrownet.bound(narrownet.Query.boxes(BOX, [(None, None)]), module, gap=GAP, jobs=1)
    ((low, high),), ((inner_low, inner_high),) = bounds.outer, bounds.inner
    assert not bounds.reason and inner_low - low <= GAP and high - inner_high <= GAP
    assert least - 3 * GAP < low <= least and most <= high < most + 3 * GAP


@pytest.mark.parametrize(
    ("above", "delta", "verdict"),
    [
        (-1e-6, None, "sat"),
        (3 * GAP, None, "unsat"),
        (0.009, "0.01", "sat"),
        (0.021, "0.01", "unsat"),
    ],
)
def test_verdicts_either_side_of_the_greatest_output(trained, above, delta, verdict):
    module, _, most = trained
    query = narrownet.Query.boxes(BOX, [(most + above, None)])
    result = narrownet.verify(query, module, delta=delta, timeout=60, jobs=1)
    assert result.verdict == verdict
    if verdict == "sat":
        y = module(torch.tensor([float(x) for x in result.witness], dtype=torch.float64))
        assert y.item() > most + above - 2 * float(delta or 0)


@pytest.mark.parametrize(("share", "verdict"), [(1.5, "unsat"), (0.9, "sat")])
def test_a_gru_for_all_sequences(share, verdict):
    torch.manual_seed(0)
    cell, h, most = nn.GRUCell(2, 8), torch.zeros(500, 8), 0
    with torch.no_grad():
        for _ in range(50):
            h = cell(0.2 * torch.randn(500, 2).sign(), h)
            most = max(most, h[:, 0].abs().max().item())
    system = narrownet.System(
        state={"h": {"center": 0, "size": 8}},
        networks={"cell": cell},
        inputs={"x": {"radius": 0.2, "size": 2}},
        next={"h": "cell(x, h)"},
        property={"unsafe": f"abs(h[0]) > {share * most}", "within": "forever"},
    )
    assert narrownet.verify(system, timeout=120).verdict == verdict


@pytest.mark.parametrize(("size", "scale"), [(8, 1), (32, 20)])
@pytest.mark.parametrize(("limit", "verdict"), [(1, "unsat"), (0.3, "sat")])
def test_a_gru_stays_within_1_whatever_its_weights(size, scale, limit, verdict):
    torch.manual_seed(1)
    cell = nn.GRUCell(3, size)
    cell.weight_ih.data *= scale
    system = narrownet.System(
        state={"h": {"center": 0, "size": size}},
        networks={"cell": cell},
        inputs={"x": {"radius": 1, "size": 3}},
        next={"h": "cell(x, h)"},
        property={"unsafe": f"any(abs(h) > {limit})", "within": "forever"},
    )
    assert narrownet.verify(system, timeout=120, jobs=1).verdict == verdict
