"""Train a Neural ODE on short trajectories of a damped pendulum."""

from pathlib import Path

import torch
from torch import nn
from torchdiffeq import odeint

import narrownet


def pendulum(_, x):
    angle, rate = x.T
    return torch.stack([rate, -torch.sin(angle) - 0.5 * rate], 1)


torch.manual_seed(0)
field = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 2))
optimizer = torch.optim.Adam(field.parameters(), lr=0.02)
times = torch.linspace(0, 1, 5)
for _ in range(400):
    starts = 4 * torch.rand(128, 2) - 2
    learned = odeint(lambda _, x: field(x), starts, times, method="rk4")
    loss = nn.functional.mse_loss(learned, odeint(pendulum, starts, times, method="rk4"))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

narrownet.save_network(field, Path(__file__).with_name("field.onnx"))
print(f"squared error {loss.item():.5f}")
