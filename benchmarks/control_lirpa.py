"""Partitioned CROWN on the double integrator, run by control.py in a Python that has auto_LiRPA.

It bounds 20 unrolled steps on 16 x 16 cells in float64, and prints the seconds and both widths.
"""

import sys
import time

import onnx
import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from onnx import numpy_helper
from torch import nn

CELLS, STEPS = 16, 20


def linear(weight, bias=None):
    layer = nn.Linear(*weight.shape[::-1], bias=bias is not None)
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
    return layer


class Loop(nn.Module):
    def __init__(self, path):
        super().__init__()
        tensors = [
            torch.tensor(numpy_helper.to_array(t)) for t in onnx.load(path).graph.initializer
        ]
        a, b, c = map(linear, tensors[::2], tensors[1::2])
        self.controller = nn.Sequential(a, nn.ReLU(), b, nn.ReLU(), c)
        self.drift = linear(torch.tensor([[1.0, 1.0], [0.0, 1.0]]))
        self.push = linear(torch.tensor([[0.5], [1.0]]))

    def forward(self, x):
        for _ in range(STEPS):
            u = self.controller(x)
            x = self.drift(x) + self.push(torch.relu(u + 1) - torch.relu(u - 1) - 1)
        return x


torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)
side = 0.5 / CELLS
lows = torch.tensor([2.5, -0.25]) + side * torch.cartesian_prod(*[torch.arange(CELLS)] * 2)
model = BoundedModule(Loop(sys.argv[1]), lows)
cells = BoundedTensor(lows, PerturbationLpNorm(x_L=lows, x_U=lows + side))
started = time.perf_counter()
with torch.no_grad():
    low, high = model.compute_bounds(x=(cells,), method="CROWN")
print("RESULT", time.perf_counter() - started, *(high.max(0)[0] - low.min(0)[0]).tolist())
