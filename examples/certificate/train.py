"""Trains a neural Lyapunov function for two coupled pendulums, until it is certified.

Each round fits the function to samples and asks `certify` for the largest level. The point at which
a condition fails joins the samples. Run it as `python train.py`; it needs PyTorch.
"""

import torch

import narrownet

RADIUS, WANTED_LEVEL, ROUNDS = 1.5, 1.0, 10


def field(x):
    a, b, u, v = x.unbind(-1)
    return torch.stack([u, v, -a.sin() - u + (b - a) / 2, -b.sin() - v + (a - b) / 2], -1)


def system(net):
    return narrownet.System(
        state={"x": {"radius": RADIUS, "size": 4}},
        networks={"net": net},
        terms={"pull": "(x[1] - x[0]) / 2"},
        flow={"x": "[x[2], x[3], -sin(x[0]) - x[2] + pull, -sin(x[1]) - x[3] - pull]"},
        certificate={"lyapunov": "sum((net(x) - net([0, 0, 0, 0]))^2) + 0.1 * sum(x^2)"},
    )


def lyapunov(net, x):
    return (net(x) - net(0 * x)).square().sum(-1) + 0.1 * x.square().sum(-1)


def fit(net, samples, steps=300):
    """Make the function fall below the wanted level, and be above that level on the box's faces."""
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    faces = RADIUS * samples / samples.abs().amax(-1, keepdim=True)
    for _ in range(steps):
        x = samples.clone().requires_grad_()
        value = lyapunov(net, x)
        (slope,) = torch.autograd.grad(value.sum(), x, create_graph=True)
        rising = ((slope * field(x)).sum(-1) / value + 0.2).relu()
        low = (1.3 * WANTED_LEVEL - lyapunov(net, faces)).relu()
        loss = (rising * (value < 1.5 * WANTED_LEVEL)).mean() + low.mean() + value.mean() / 500
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def train():
    """Return the system and its certification, after the last round."""
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4))
    samples = RADIUS * torch.rand(512, 1) * (2 * torch.rand(512, 4) - 1)
    for turn in range(ROUNDS):
        fit(net, samples)
        result = narrownet.certify(trained := system(net), timeout=60)
        print(f"round {turn}: level {result.level}, hole {result.hole}, {result.seconds:.1f} s")
        if result.certified and result.level >= WANTED_LEVEL:
            break
        if point := result.witness or result.limit:
            failing = torch.tensor([float(x) for x in point])
            samples = torch.cat([samples, failing * (1 + 0.2 * torch.randn(32, 4))])
    return trained, result


if __name__ == "__main__":
    train()
