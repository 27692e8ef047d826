"""A field as a torch module."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from narrownet.model.errors import InputError
from narrownet.model.network import Layer, Network

if TYPE_CHECKING:
    from narrownet.model.field import Field

try:
    import torch
except ImportError as error:
    raise InputError("torch is not installed; install narrownet[torch]") from error


class FieldModule(torch.nn.Module):  # type: ignore[misc]
    """f(t, z) for z of shape (..., 5). Integrate it by Euler's method with the step `step_size`.

    In the splitting scheme, each of the two parts takes half a unit of time at twice the speed.
    """

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.step_size, self.duration = float(field.step_size), field.duration
        self.slope: float | None = None
        layers, directions = [], torch.zeros(field.period, field.dimension, dtype=torch.float64)
        for i, phase in enumerate(field.phases):
            if isinstance(phase, Layer):
                layers.append(phase)
                self.slope = float(phase.activation.parameter)
            else:
                layers.append(Layer([phase.argument], field.dimension))
                directions[i, phase.target] = phase.sign
        for name, part in (("weights", 0), ("biases", 1)):
            arrays = [torch.from_numpy(layer.floats[part]) for layer in layers]
            self.register_buffer(name, torch.stack(arrays))
        self.register_buffer("directions", directions)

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
