"""ONNX's protobuf classes, without the rest of its package.

`import onnx` loads compiled extensions that can take longer than a whole easy query. The generated
module needs only protobuf, which hands out the same classes if the package is imported later.
"""

import importlib.machinery
import importlib.util
from typing import TYPE_CHECKING

__all__ = ["CARRIED_KEY", "NOTES_KEY", "VERSION_KEY", "proto"]

# Our entries in a model's metadata.
VERSION_KEY, NOTES_KEY, CARRIED_KEY = "narrownet.version", "narrownet.notes", "narrownet.carried"

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as proto
else:
    _folders = importlib.util.find_spec("onnx").submodule_search_locations
    _spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", _folders)
    proto = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(proto)
