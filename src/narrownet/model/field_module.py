"""A field as a torch module."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from narrownet.model.errors import InputError
from narrownet.model.network import Layer, Network

try:
    import torch
except ImportError as error:
    raise InputError("torch is not installed; install narrownet[torch]") from error


class FieldModule(torch.nn.Module):  # type: ignore[misc]
    """f(t, z) for z of shape (..., 5). Integrate it by Euler's method with the step `step_size`.

    In the splitting scheme, each of the two parts takes half a unit of time at twice the speed.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        directions: Sequence[Sequence[int]],
        slope: float | None,
        step_size: float,
        duration: object,
    ) -> None:
        super().__init__()
        self.step_size, self.duration, self.slope = step_size, duration, slope
        for name, part in (("weights", 0), ("biases", 1)):
            arrays = [torch.from_numpy(layer.floats[part]) for layer in layers]
            self.register_buffer(name, torch.stack(arrays))
        self.register_buffer("directions", torch.tensor(directions, dtype=torch.float64))

    def forward(self, t: Any, z: Any) -> Any:
        """Return dz/dt."""
        tick = math.floor(float(t) / self.step_size)
        phase = (tick if self.slope is None else tick // 2) % len(self.weights)
        affine = z @ self.weights[phase].to(z).T + self.biases[phase].to(z)
        if self.slope is None:
            return self.directions[phase].to(z) * torch.relu(affine) / self.step_size
        goal = torch.nn.functional.leaky_relu(z, self.slope) if tick % 2 else affine
        return (goal - z) / self.step_size


class AutonomousModule(torch.nn.Module):  # type: ignore[misc]
    """f(t, z) = network(z), for a ReLU network that ends in an affine layer."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.depth = network.depth
        for i, layer in enumerate(network.layers):
            for name, array in zip(("weights", "bias"), layer.floats, strict=True):
                self.register_buffer(f"{name}{i}", torch.tensor(array))

    def forward(self, t: Any, z: Any) -> Any:
        """Return dz/dt."""
        for i in range(self.depth + 1):
            weights, bias = (getattr(self, f"{name}{i}").to(z) for name in ("weights", "bias"))
            z = torch.nn.functional.linear(z, weights, bias)
            z = torch.relu(z) if i < self.depth else z
        return z
