"""Reads a `torch.nn.Module` through PyTorch's own ONNX exporter, so that any `forward` works."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from narrownet.formats.float_run import run_in_floats
from narrownet.formats.onnx_reader import parse_onnx
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Network

# What hands a tensor's values to Python, where tracing cannot follow them.
_ESCAPES = {"__array__", "__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"}
_ESCAPES |= {"allclose", "equal", "is_nonzero"}
_SAMPLES, _TOLERANCE = 16, 1e-3


class _NoEscapes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Lets Python see the values of a module's own parameters and buffers only."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.own = {*map(id, module.parameters()), *map(id, module.buffers())}

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        escapes = name in _ESCAPES or function == torch.Tensor.data.__get__
        if escapes and not self.own.issuperset(map(id, args)):
            raise InputError(
                "`forward` branches on a tensor's values, or takes them out of PyTorch; "
                "use tensor operations such as torch.where"
            )
        return function(*args, **(kwargs or {}))


def read_torch(module: Any, input_shape: Sequence[int] | None, approximate: bool) -> Network:
    """Return what a module computes in evaluation mode, on one input of that shape."""
    name, parts = type(module).__name__, list(module.modules())
    example = torch.zeros(tuple(input_shape or _input_shape(parts, name)))
    for parameter in module.parameters():
        example = example.to(parameter)
    seeded = torch.Generator().manual_seed(0)
    points = torch.randn((_SAMPLES, *example.shape), generator=seeded).to(example)
    modes, stream = [part.training for part in parts], io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with _NoEscapes(module):
                module.eval()(example.clone())
            expected = [_flat(module(point.clone())) for point in points]
            # PyTorch would fold constants in floats, which rounds.
            torch.onnx.export(module, (example,), stream, dynamo=False, do_constant_folding=False)
    except InputError as error:
        raise InputError(str(error), name) from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        remedy = f"check input_shape, now {[*example.shape]}"
        raise InputError(f"PyTorch cannot export it ({cause}); {remedy}", name) from error
    finally:
        for part, mode in zip(parts, modes, strict=True):
            part.training = mode
    slopes = [getattr(part, key, 0) for part in parts for key in ("negative_slope", "alpha")]
    if example.dtype == torch.float64 and any(
        isinstance(slope, float) and float(np.float32(slope)) != slope for slope in slopes
    ):
        warn(f"{name}: an activation's parameter was rounded to float32")
    network = parse_onnx(stream.getvalue(), name, approximate=approximate)
    got = run_in_floats(network.graph, _flat(points).reshape(_SAMPLES, -1))
    gap = np.abs(got - expected).max() if got.shape == np.shape(expected) else np.inf
    if gap > max(_TOLERANCE, 8 * torch.finfo(example.dtype).eps) * max(1, np.abs(expected).max()):
        warn(
            f"{name}: the network read differs from the module by {gap:.3g} on sampled points; "
            "the exporter loses in-place changes to views, and tensors built from Python lists"
        )
    return network


def _flat(output: Any) -> NDArray[np.float64]:
    """Return a tensor, or the tensors in nested tuples, lists and dictionaries, as one vector."""
    if isinstance(output, torch.Tensor):
        return np.ravel(output.detach().cpu().double().numpy())
    parts = output.values() if isinstance(output, dict) else output or ()
    return np.concatenate([np.zeros(0), *map(_flat, parts)])


def _input_shape(parts: Sequence[Any], name: str) -> tuple[int, int]:
    for part in parts:
        if isinstance(part, torch.nn.Linear):
            return 1, part.in_features
        if any(parameter.ndim > 1 for parameter in part.parameters(recurse=False)):
            break
    raise InputError("it does not start with a Linear layer; give input_shape", name)
