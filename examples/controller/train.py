"""Train a controller that parks a cart at 0, by gradient descent through the closed loop."""

from pathlib import Path

import torch
from torch import nn

import narrownet

torch.manual_seed(0)
controller = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1))
optimizer = torch.optim.Adam(controller.parameters(), lr=0.02)
for _ in range(200):
    position, speed = (4 * torch.rand(2, 128) - 2) * torch.tensor([[1.5], [0.5]])
    loss = 0
    for _ in range(20):
        force = controller(torch.stack([position, speed], 1))[:, 0].clamp(-1, 1)
        position, speed = position + 0.5 * speed + 0.125 * force, speed + 0.5 * force
        loss += (position**2 + speed**2 + force**2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

narrownet.save_network(controller, Path(__file__).with_name("controller.onnx"))
print(f"cost {loss.item():.3f}")
