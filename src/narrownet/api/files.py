"""Networks and queries, to and from files. A file's ending names its format."""

import os
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from narrownet.formats.files import PathLike, kind
from narrownet.formats.network_json import read_network_json, write_network_json
from narrownet.formats.vnnlib_reader import read_vnnlib
from narrownet.formats.vnnlib_writer import write_vnnlib
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Network
from narrownet.model.numbers import nearest_float
from narrownet.model.query import Query

if TYPE_CHECKING:
    from narrownet.formats.rounding import Rounding


class TorchModule(Protocol):
    """A `torch.nn.Module`, named without importing torch."""

    def named_modules(self) -> Any:
        """Yield the module and those within it."""


NetworkSource: TypeAlias = PathLike | Network | TorchModule


def _network_kind(path: PathLike) -> str:
    if (ending := kind(path)) not in (".json", ".onnx", ".nnet"):
        cause = "a network's name must end in .json, .onnx or .nnet, with or without .gz"
        raise InputError(cause, os.fspath(path))
    return ending


def load_network(source: NetworkSource) -> Network:
    """Return the network in a file."""
    if isinstance(source, Network):
        return source
    if _network_kind(source) == ".json":
        return read_network_json(source)
    from narrownet.formats.onnx_reader import read_onnx

    return read_onnx(source)


def save_network(
    network: NetworkSource, path: PathLike, *, precision: str = "float32"
) -> "Rounding":
    """Write a network, and return the one that the file holds. Any rounding is warned of."""
    from narrownet.formats.onnx_writer import write_onnx
    from narrownet.formats.rounding import Rounding

    network = load_network(network)
    if _network_kind(path) == ".json":
        write_network_json(network, path)
        return Rounding(network)
    rounding = write_onnx(network, path, precision)
    if rounding.changed:
        warn(
            f"{os.fspath(path)}: rounded {rounding.changed} numbers, by {nearest_float(rounding.largest):.3g} at most"
        )
    return rounding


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
