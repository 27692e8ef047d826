"""The constants stored in a model, or in a data file beside it."""

import math
from pathlib import Path

import numpy as np

from narrownet.formats.files import reading
from narrownet.formats.onnx_graph.element_types import FLOATS, TEXT, as_integers, type_name
from narrownet.formats.onnx_graph.node import Typed
from narrownet.formats.onnx_graph.trace import MAX_WEIGHTS, require_size
from narrownet.formats.onnx_proto import proto
from narrownet.model.errors import InputError, quoted

# The layout of raw data, and the field that is used without it.
_STORAGE = {
    "float32": ("<f4", "float_data"),
    "float64": ("<f8", "double_data"),
    "float16": ("<u2", "int32_data"),
    "bfloat16": ("<u2", "int32_data"),
    "bool": ("?", "int32_data"),
    "int4": ("u1", "int32_data"),
    "uint4": ("u1", "int32_data"),
    "int8": ("i1", "int32_data"),
    "uint8": ("u1", "int32_data"),
    "int16": ("<i2", "int32_data"),
    "uint16": ("<u2", "int32_data"),
    "int32": ("<i4", "int32_data"),
    "uint32": ("<u4", "uint64_data"),
    "int64": ("<i8", "int64_data"),
    "uint64": ("<u8", "uint64_data"),
}


def stored_constant(tensor: proto.TensorProto, folder: Path | None) -> Typed:
    """Return a stored tensor. External data must be in `folder`."""
    kind, shape = type_name(tensor.data_type), tuple(tensor.dims)
    require_size(shape, MAX_WEIGHTS)
    if kind == TEXT:
        return Typed(np.arange(len(tensor.string_data)).reshape(shape), kind)
    layout, field = _STORAGE[kind]
    size, packed = math.prod(shape), kind.endswith("int4")
    length = (size + 1) // 2 if packed else size * np.dtype(layout).itemsize
    if tensor.data_location == tensor.EXTERNAL:
        raw = _external(tensor, folder, max(length, 0))
    else:
        raw = tensor.raw_data or np.array(getattr(tensor, field)).astype(layout).tobytes()
    if len(raw) != length or min(shape, default=0) < 0:
        raise InputError(f"the data of {quoted(tensor.name)} does not fit its shape {[*shape]}")
    values = np.frombuffer(raw, layout)
    if packed:
        values = np.stack([values & 15, values >> 4], -1).ravel()[:size]
    elif kind == "float16":
        values = values.view("<f2")
    elif kind == "bfloat16":
        values = (values.astype(np.uint32) << 16).view(np.float32)
    values = values.reshape(shape)
    if kind == "bool":
        return Typed(values.view(np.uint8).astype(bool), kind)
    return Typed(values.astype(np.float64) if kind in FLOATS else as_integers(values, kind), kind)


def _external(tensor: proto.TensorProto, folder: Path | None, length: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise InputError("its weights are in a data file; load them too, or give the model's path")
    # Folders are resolved, but not the file itself: download caches make each file a link.
    if not (path := folder / location).parent.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"the data file {quoted(location)} is outside the model's folder")
    if not path.is_file():
        raise InputError(
            f"the data file {quoted(location, 200)} is missing; put it beside the model"
        )
    with reading(path) as stream:
        stream.seek(int(entries.get("offset", "0")))
        return stream.read(length)
