"""Train an equilibrium model of the product of two inputs: readout(z), where z = layer(z, x)."""

from pathlib import Path

import torch
from torch import nn

import narrownet

torch.manual_seed(0)
layer = nn.Sequential(nn.Linear(8, 6), nn.Tanh())  # Reads z, then x.
readout = nn.Linear(6, 1)
optimizer = torch.optim.Adam([*layer.parameters(), *readout.parameters()], lr=0.02)
for _ in range(500):
    x, z = 2 * torch.rand(128, 2) - 1, torch.zeros(128, 6)
    for _ in range(15):
        z = layer(torch.cat([z, x], 1))
    loss = nn.functional.mse_loss(readout(z)[:, 0], x.prod(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        # A contraction in z has one fixed point for each x.
        feedback = layer[0].weight[:, :6]
        feedback *= min(1, 0.6 / torch.linalg.matrix_norm(feedback, 2))

narrownet.save_network(layer, Path(__file__).with_name("layer.onnx"))
narrownet.save_network(readout, Path(__file__).with_name("readout.onnx"))
print(f"squared error {loss.item():.5f}")
