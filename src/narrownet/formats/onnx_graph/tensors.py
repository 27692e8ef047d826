"""The constants stored in a model, or in a data file beside it."""

import math
from pathlib import Path

import numpy as np

from narrownet.formats.files import reading
from narrownet.formats.onnx_graph.trace import MAX_WEIGHTS, Array, require_size
from narrownet.formats.onnx_proto import proto
from narrownet.model.errors import InputError, quoted

_T = proto.TensorProto
FLOAT_TYPES: dict[int, str] = {
    _T.FLOAT16: "float16",
    _T.BFLOAT16: "bfloat16",
    _T.FLOAT: "float32",
    _T.DOUBLE: "float64",
}
# The layout of raw data, and the field that is used without it.
STORAGE: dict[int, tuple[str, str]] = {
    _T.FLOAT: ("<f4", "float_data"),
    _T.DOUBLE: ("<f8", "double_data"),
    _T.FLOAT16: ("<u2", "int32_data"),
    _T.BFLOAT16: ("<u2", "int32_data"),
    _T.BOOL: ("?", "int32_data"),
    _T.INT8: ("i1", "int32_data"),
    _T.UINT8: ("u1", "int32_data"),
    _T.INT16: ("<i2", "int32_data"),
    _T.INT32: ("<i4", "int32_data"),
    _T.INT64: ("<i8", "int64_data"),
}


def array_of(tensor: proto.TensorProto, folder: Path | None) -> Array:
    """Return a stored tensor as float64, int64 or booleans. External data must be in `folder`."""
    kind, shape = tensor.data_type, tuple(tensor.dims)
    if kind not in STORAGE:
        raise InputError(
            f"the tensor {quoted(tensor.name)} has the unsupported element type {kind}"
        )
    require_size(shape, MAX_WEIGHTS)
    layout, field = STORAGE[kind]
    length = math.prod(shape) * np.dtype(layout).itemsize
    if tensor.data_location == _T.EXTERNAL:
        raw = _external(tensor, folder, max(length, 0))
    else:
        raw = tensor.raw_data or np.array(getattr(tensor, field)).astype(layout).tobytes()
    if len(raw) != length or min(shape, default=0) < 0:
        raise InputError(f"the data of {quoted(tensor.name)} does not fit its shape {[*shape]}")
    values = np.frombuffer(raw, layout).reshape(shape)
    if kind == _T.FLOAT16:
        values = values.view("<f2")
    elif kind == _T.BFLOAT16:
        values = np.asarray(values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(
        np.float64 if kind in FLOAT_TYPES else bool if kind == _T.BOOL else np.int64
    )


def _external(tensor: proto.TensorProto, folder: Path | None, length: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = None if folder is None else folder / location
    # Folders are resolved, but not the file itself: download caches make each file a link.
    if not (folder and path and path.parent.resolve().is_relative_to(folder.resolve())):
        raise InputError(f"the data file {quoted(location)} is outside the model's folder")
    if not path.is_file():
        raise InputError(
            f"the data file {quoted(location, 200)} is missing; put it beside the model"
        )
    with reading(path) as stream:
        stream.seek(int(entries.get("offset", "0")))
        return stream.read(length)
