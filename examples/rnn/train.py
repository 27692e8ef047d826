"""Train a ReLU RNN to raise an alarm when a noisy sensor has drifted upwards."""

from pathlib import Path

import torch
from torch import nn

import narrownet

torch.manual_seed(0)
cell = nn.Sequential(nn.Linear(4, 3), nn.ReLU())  # Reads the hidden state, then the sensor.
readout = nn.Linear(3, 2)  # Scores for "quiet" and "alarm".
optimizer = torch.optim.Adam([*cell.parameters(), *readout.parameters()], lr=0.02)
for _ in range(300):
    drifted = torch.arange(20)[:, None] >= torch.randint(30, (128,))
    readings = drifted + 0.5 * torch.randn(20, 128)
    h, loss = torch.zeros(128, 3), 0
    for reading, label in zip(readings, drifted.long(), strict=True):
        h = cell(torch.cat([h, reading[:, None]], 1))
        loss += nn.functional.cross_entropy(readout(h), label) / 20
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

narrownet.save_network(cell, Path(__file__).with_name("cell.onnx"))
narrownet.save_network(readout, Path(__file__).with_name("readout.onnx"))
print(f"cross-entropy {loss.item():.3f}")
