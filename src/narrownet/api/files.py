"""Networks and queries, to and from files. A file's ending names its format.

Formats that need NumPy, protobuf or PyTorch are imported when first used.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

from narrownet.formats.files import PathLike, kind
from narrownet.formats.network_json import read_network_json, write_network_json
from narrownet.formats.vnnlib_reader import read_vnnlib
from narrownet.formats.vnnlib_writer import write_vnnlib
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Network
from narrownet.model.query import Query

if TYPE_CHECKING:
    from narrownet.formats.rounding import Rounding


@runtime_checkable
class TorchModule(Protocol):
    """A `torch.nn.Module`, named without importing torch."""

    def named_modules(self) -> Any:
        """Yield the module and those within it."""


@runtime_checkable
class OnnxModel(Protocol):
    """An `onnx.ModelProto`, named without importing onnx."""

    @property
    def opset_import(self) -> Any:
        """The versions of its operators."""

    def SerializeToString(self) -> bytes:  # noqa: N802
        """Return what its file would hold."""


NetworkSource: TypeAlias = PathLike | Network | TorchModule | OnnxModel


def network_kind(path: PathLike) -> str:
    """Return the ending that names a network file's format."""
    if (ending := kind(path)) not in (".json", ".onnx", ".nnet"):
        cause = "a network's name must end in .json, .onnx or .nnet, with or without .gz"
        raise InputError(cause, os.fspath(path))
    return ending


def load_network(
    source: NetworkSource,
    *,
    until: str | None = None,
    approximate: bool = False,
    unscaled: bool = False,
    input_shape: Sequence[Any] | None = None,
) -> Network:
    """Return the network in a file, an `onnx.ModelProto` or a `torch.nn.Module`, exactly.

    `until` names the ONNX tensor to take as the output. `approximate` rounds irrational constants,
    which else are kept exact. `unscaled` leaves out the clamping and scaling of a .nnet header.
    A module that starts with neither a Linear layer nor a recurrent one needs `input_shape`, batch
    included; for several inputs it is a list of shapes, nested as the arguments of `forward` are.
    """
    ending = network_kind(source) if isinstance(source, str | os.PathLike) else None
    if until and ending != ".onnx" and not isinstance(source, OnnxModel):
        raise InputError("until applies only to .onnx files")
    if unscaled and ending != ".nnet":
        raise InputError("unscaled applies only to .nnet files")
    if isinstance(source, Network):
        return source
    if isinstance(source, TorchModule):
        from narrownet.formats.torch_module import read_torch

        return read_torch(source, input_shape, approximate)
    if isinstance(source, OnnxModel):
        from narrownet.formats.onnx_reader import parse_onnx

        return parse_onnx(source.SerializeToString(), until=until, approximate=approximate)
    if ending == ".json":
        return read_network_json(source)
    if ending == ".nnet":
        from narrownet.formats.nnet import read_nnet

        return read_nnet(source, unscaled)
    if ending == ".onnx":
        from narrownet.formats.onnx_reader import read_onnx

        return read_onnx(source, until, approximate)
    kinds = "a path, a Network, an onnx.ModelProto or a torch.nn.Module"
    raise InputError(f"give {kinds}, not {type(source).__name__}")


def save_network(
    network: NetworkSource,
    path: PathLike,
    *,
    precision: str = "float32",
    allow_inexact: bool = False,
) -> Rounding:
    """Write a network, warn of any rounding, and return the network that the file holds.

    ONNX holds floats of that `precision`. If they lose the error bound of a network from `smooth`,
    it is written only with `allow_inexact`.
    """
    saved = write_network(load_network(network), path, precision, allow_inexact)
    if saved.changed:
        warn(f"{os.fspath(path)}: {saved}")
    return saved


def write_network(
    network: Network, path: PathLike, precision: str, allow_inexact: bool, unroll: int = 1
) -> Rounding:
    """Write `unroll` copies of a network in a row, leaving it to the caller to report rounding."""
    from narrownet.formats import nnet_writer, onnx_writer, rounding

    ending, float_error = network_kind(path), None
    if ending == ".onnx" and "smooth" in network.notes:
        from narrownet.api.export import measure_export

        network, float_error = measure_export(network, path, precision, allow_inexact)
    if unroll != 1:
        # A smooth network's error bound counts steps of the block, so it does not hold for copies.
        notes = {key: value for key, value in network.notes.items() if key != "smooth"}
        network = Network(network.layers, notes).unroll(unroll)
    if ending == ".onnx":
        return replace(onnx_writer.write_onnx(network, path, precision), float_error=float_error)
    if ending == ".nnet":
        return nnet_writer.write_nnet(network, path)
    write_network_json(network, path)
    return rounding.Rounding(network)


def load_query(source: PathLike | Query, *, as_real: bool = False) -> Query:
    """Return the query in a VNN-LIB file, of version 1.0 or 2.0.

    Tensors declared as floats ask for floating-point semantics, and are refused unless `as_real`.
    """
    return source if isinstance(source, Query) else read_vnnlib(source, as_real)


def save_query(
    query: Query, path: PathLike, *, version: str | None = None, comment: str = ""
) -> None:
    """Write a query exactly, in VNN-LIB `version` "1.0" or "2.0": by default, as it was read."""
    write_vnnlib(query, path, version, comment)
