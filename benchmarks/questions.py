"""Radii, monotonicity and equivalence of 6-16-16-3 ReLU networks on [−2, 2]⁶, and GRUs."""

import argparse
import copy
import json
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from common import run_command, table
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from torch import nn

import narrownet

BOX = (-2, 2)


def layers(seed: int) -> nn.Sequential:
    torch.manual_seed(seed)
    parts = nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3)
    return nn.Sequential(*parts)


def trained() -> nn.Sequential:
    net = layers(0)
    x, optimiser = torch.rand(2000, 6) * 4 - 2, torch.optim.Adam(net.parameters(), 0.02)
    labels = torch.tanh(x @ torch.randn(6, 8)).matmul(torch.randn(8, 3)).argmax(1)
    for _ in range(150):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(x), labels).backward()
        optimiser.step()
    return net


def exported(net: nn.Sequential, path: Path, change=lambda weights: weights) -> Path:
    net = copy.deepcopy(net)
    for layer in net[::2]:
        layer.weight.data = change(layer.weight.data)
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(net, (torch.zeros(1, 6),), path, dynamo=False, **names)
    return path


def int8(weights: torch.Tensor) -> torch.Tensor:
    scale = weights.abs().max() / 127
    return (weights / scale).round() * scale


class Calibration(CalibrationDataReader):
    def __init__(self, points: np.ndarray) -> None:
        self.batches = iter([{"x": points}])

    def get_next(self):
        return next(self.batches, None)


def outputs(path: Path, points: np.ndarray) -> np.ndarray:
    # Fused int8 kernels overflow on some processors, which is no error of the network.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": points})[0]


def recurrent(timeout: float):
    """Yield rows for 8-unit GRUs with PyTorch's initial weights, for all sequences of inputs."""
    for radius, about in (
        (1, "the state within ±1"),
        (0.5, "a read-out within twice its sampled range"),
    ):
        results = []
        for seed in range(4):
            torch.manual_seed(seed)
            cell, out, h, most = nn.GRUCell(2, 8), nn.Linear(8, 1, False), torch.zeros(500, 8), 0
            for _ in range(50):
                h = cell(radius * torch.randn(500, 2).sign(), h).detach()
                most = max(most, out(h).abs().max().item())
            unsafe = "any(abs(h) > 1)" if radius == 1 else f"abs(out(h)[0]) > {2 * most}"
            system = narrownet.System(
                state={"h": {"center": 0, "size": 8}},
                networks={"cell": cell, "out": out},
                inputs={"x": {"radius": radius, "size": 2}},
                next={"h": "cell(x, h)"},
                property={"unsafe": unsafe, "within": "forever"},
            )
            results.append(narrownet.verify(system, timeout=timeout))
        proved = [result.seconds for result in results if result.verdict == "unsat"]
        yield f"GRUs, inputs of ±{radius}: {about}", f"{len(proved)} of 4", max(proved, default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=30)
    timeout, rows = parser.parse_args().timeout, []
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        folder, net = Path(name), trained()
        plain = exported(net, folder / "net.onnx")
        samples = np.random.default_rng(0).uniform(*BOX, (200_000, 6)).astype("f")
        np.savetxt(folder / "points.csv", samples[:1000], delimiter=",")
        for kind, path in ("trained", plain), ("untrained", exported(layers(1), folder / "u.onnx")):
            words = path, "--points", folder / "points.csv", "--json"
            run = run_command([sys.executable, "-m", "narrownet", "radius", *words])
            close = f"{json.loads(run.output)['reasons'].count('')} within 1%"
            rows.append([f"radii of 1,000 points, {kind}, whole command", close, run.seconds])
        answer = narrownet.monotone(exported(net, folder / "up.onnx", torch.abs), BOX)
        rows.append(["monotone by its weights", answer.holds, answer.seconds])
        # Activations and errors are largest on the box's faces, which uniform points miss.
        samples = (2 * samples).clip(*BOX)
        quantize_static(plain, qdq := folder / "qdq.onnx", Calibration(samples))
        weights = exported(net, folder / "w.onnx", int8)
        for kind, other, factor in ("int8 weights", weights, 3), ("QDQ", qdq, 3), ("QDQ", qdq, 2):
            error = float(np.abs(outputs(plain, samples) - outputs(other, samples)).max())
            answer = narrownet.equivalent(plain, other, BOX, factor * error, timeout=timeout)
            question = f"{kind}, within {factor} times the sampled error"
            rows.append([question, answer.holds, answer.seconds])
        slope = narrownet.lipschitz(plain, BOX, timeout=timeout)
        rows.append(["Lipschitz", f"{slope.lower:.4g} to {slope.upper:.4g}", slope.seconds])
    rows += recurrent(timeout)
    table(["question", "answer", "seconds"], ([q, str(a), f"{s:.2f}"] for q, a, s in rows))


if __name__ == "__main__":
    main()
