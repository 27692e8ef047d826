"""Runs a saved network in ONNX Runtime, in floating point, as the competition's scorer does."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrownet.formats.files import kind, read_bytes
from narrownet.formats.onnx_runtime import runtime_session
from narrownet.model.errors import InputError
from narrownet.model.numbers import Point, Rational, nearest_float

_TYPES = {"tensor(float16)": np.float16, "tensor(float)": np.float32, "tensor(double)": np.float64}


class Runtime:
    """One model, on one thread and with its graph as saved. An open dimension is taken as 1."""

    def __init__(self, model: Path | bytes) -> None:
        source: str | bytes
        if isinstance(model, Path):
            # Given a path, the runtime finds weights that lie in a neighbouring file.
            source = str(model) if model.suffix == kind(model) else read_bytes(model)
        else:
            source = model
        try:
            self._session = runtime_session(source)
            (self._input,) = self._session.get_inputs()
            self._type = _TYPES[self._input.type]
        except Exception as error:  # The runtime's errors have no narrower base.
            raise InputError(f"ONNX Runtime cannot run it on one float tensor: {error}") from error
        self._shape = [n if isinstance(n, int) else 1 for n in self._input.shape]

    def cast(self, point: Sequence[Rational]) -> Point | None:
        """Return the nearest point of the model's input type, or None if that overflows."""
        with np.errstate(over="ignore"):
            return _exactly(np.array(list(map(nearest_float, point))).astype(self._type))

    def __call__(self, point: Sequence[Rational]) -> Point | None:
        """Return the output at a point that `cast` gave, or None if it is not finite."""
        if len(point) != math.prod(self._shape):
            raise InputError(f"the network does not have the query's {len(point)} inputs")
        return _exactly(self.run(np.array(list(map(float, point))).reshape(self._shape)))

    def run(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """Return the first output for a whole input tensor."""
        output: NDArray[Any] = self._session.run(
            None, {self._input.name: tensor.astype(self._type)}
        )[0]
        return output


def _exactly(values: NDArray[Any]) -> Point | None:
    return tuple(map(Rational, values.ravel().tolist())) if np.isfinite(values).all() else None
