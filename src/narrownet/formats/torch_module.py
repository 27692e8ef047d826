"""Reads a `torch.nn.Module` through PyTorch's own ONNX exporter, so that any `forward` works."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from narrownet.formats.onnx_reader import parse_onnx
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Network


def read_torch(module: Any, input_shape: Sequence[int] | None = None) -> Network:
    """Return what a module computes in evaluation mode, on one input of that shape."""
    name, parts = type(module).__name__, list(module.modules())
    example = torch.zeros(tuple(input_shape or _input_shape(parts, name)))
    for parameter in module.parameters():
        example = example.to(parameter)
    modes, stream = [part.training for part in parts], io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # A branch on the data would be traced along one side only.
            warnings.filterwarnings("error", "Converting a tensor", torch.jit.TracerWarning)
            # PyTorch would fold constants in floats, which rounds.
            torch.onnx.export(module, (example,), stream, dynamo=False, do_constant_folding=False)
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
    return parse_onnx(stream.getvalue(), name)


def _input_shape(parts: Sequence[Any], name: str) -> tuple[int, int]:
    for part in parts:
        if isinstance(part, torch.nn.Linear):
            return 1, part.in_features
        if any(parameter.ndim > 1 for parameter in part.parameters(recurse=False)):
            break
    raise InputError("it does not start with a Linear layer; give input_shape", name)
