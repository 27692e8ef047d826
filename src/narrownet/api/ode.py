"""Blocks as Neural ODEs in dimension 5, and the way back from a field to its period map."""

import os
import re
from typing import TypeGuard

from narrownet.api.files import NetworkSource, load_network
from narrownet.formats.field_json import FORMAT, read_field, write_field
from narrownet.formats.files import PathLike, kind, reading, refuse_overwriting
from narrownet.formats.json_file import MAX_JSON_BYTES
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError, quoted
from narrownet.model.field import SCHEMES, Field
from narrownet.model.network import Network
from narrownet.model.numbers import Number, Rational, rational

# Dyadic, and so is 1/(1 − slope): floats then hold the weights of a compiled block.
DEFAULT_SLOPE = Rational(1, 2)

_MARK = re.compile(rf'"format"\s*:\s*"{FORMAT}"'.encode())
_HEAD_BYTES = 4096


def ode(
    network: NetworkSource,
    *,
    scheme: str = "euler",
    slope: Number | None = None,
    output: PathLike | None = None,
    timeout: float | None = None,
    monitor: Monitor | None = None,
) -> Field:
    """Return a field whose discretisation takes (x, 0) to (N(x), 0) in each period.

    `network` is a ReLU block of width at most 4. The `euler` scheme equals it everywhere. The
    `splitting` scheme, in leaky ReLU with that `slope`, equals it on the cube, which it must keep.
    """
    # Every `verify` imports this module for `is_field`, and should not pay for the constructions.
    from narrownet.api.cube import establish_cube
    from narrownet.construct.ode import euler_phases, splitting_phases
    from narrownet.construct.smooth.source import Source

    name = scheme.strip().lower()
    if name not in SCHEMES:
        raise InputError(f"{quoted(scheme)} is neither euler nor splitting", "scheme")
    if name == "euler" and slope is not None:
        raise InputError("only the splitting scheme has a slope; remove it", "slope")
    if output is not None and kind(output) in (".onnx", ".nnet", ".toml"):
        raise InputError("a field is written as JSON; let its name end in .json", os.fspath(output))
    refuse_overwriting(output, network)
    original = load_network(network)
    source = Source.of(original)
    if name == "euler":
        field = Field(euler_phases(source), source.size, original.notes)
    else:
        phases = splitting_phases(
            source, rational(DEFAULT_SLOPE if slope is None else slope, "slope")
        )
        establish_cube(original, Budget.of(timeout, monitor=monitor))
        field = Field(phases, source.size, original.notes)
    if output is not None:
        write_field(field, output)
    return field


def load_field(source: PathLike | Field) -> Field:
    """Return the field in a file that `ode` wrote."""
    return source if isinstance(source, Field) else read_field(source)


def is_field(subject: object) -> TypeGuard[PathLike | Field]:
    """Whether `subject` is a field, or a file that says it holds one."""
    if not isinstance(subject, str | os.PathLike):
        return isinstance(subject, Field)
    if not os.path.isfile(subject):
        return False
    with reading(subject) as stream:
        # A field may have any name. Only in a .json file might a tool have moved the format down.
        head = stream.read(MAX_JSON_BYTES if kind(subject) == ".json" else _HEAD_BYTES)
    return _MARK.search(head) is not None


def field_network(subject: PathLike | Field, inputs: int) -> Network:
    """Return the period map on the block's own coordinates, or on all five."""
    return load_field(subject).period_map(inputs)
