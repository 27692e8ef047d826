"""Blocks and machines as Neural ODEs, and the way back from a field to its period map."""

import os
import re
from typing import TYPE_CHECKING, TypeAlias, TypeGuard, cast

from narrownet.api.files import NetworkSource, load_network, save_network
from narrownet.formats.field_json import FORMAT, read_field, write_field
from narrownet.formats.files import PathLike, kind, reading, refuse_overwriting
from narrownet.formats.json_file import MAX_JSON_BYTES
from narrownet.model.autonomous_field import AutonomousField
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError, quoted
from narrownet.model.field import DIMENSION, SCHEMES, Field
from narrownet.model.network import Network
from narrownet.model.numbers import Number, rational

if TYPE_CHECKING:
    from narrownet.machines.machine import Machine, Word

AnyField: TypeAlias = Field | AutonomousField

_MARK = re.compile(rf'"format"\s*:\s*"{FORMAT}"'.encode())
_HEAD_BYTES = 4096


def ode(
    network: "NetworkSource | Machine",
    *,
    scheme: str = "euler",
    slope: Number | None = None,
    autonomous: bool = False,
    input: "Word | None" = None,
    dimension: int | None = None,
    output: PathLike | None = None,
    timeout: float | None = None,
    monitor: Monitor | None = None,
) -> AnyField:
    """Return a field whose discretisation takes (x, 0) to (N(x), 0) in each period.

    `network` is a ReLU block of width at most 4. The `euler` scheme equals it everywhere. The
    `splitting` scheme, in leaky ReLU with that `slope`, equals it on the cube, which it must keep;
    for a machine's block its `dimension` may be 4.

    With `autonomous`, `network` is a machine, and the true flow runs a reversible form of it on
    `input`: in `dimension` 3, or 4 with a flag. That `output` may be ONNX.
    """
    # Every `verify` imports this module for `is_field`, and should not pay for the constructions.
    from narrownet.api.cube import establish_cube
    from narrownet.construct.leaky_gadgets import DEFAULT_SLOPE
    from narrownet.construct.ode import euler_phases, splitting_phases
    from narrownet.construct.smooth.source import Source

    name = scheme.strip().lower()
    if autonomous:
        if name != "euler" or slope is not None:
            raise InputError("an autonomous field has no scheme and no slope; remove them")
        return _autonomous(cast("PathLike | Machine", network), input, dimension, output)
    if input is not None:
        raise InputError("only an autonomous field is made from a machine; remove it", "input")
    if dimension not in (None, DIMENSION) and (name, dimension) != ("splitting", 4):
        raise InputError("the dimension is 5, or 4 with the splitting scheme", "dimension")
    if name not in SCHEMES:
        raise InputError(f"{quoted(scheme)} is neither euler nor splitting", "scheme")
    if name == "euler" and slope is not None:
        raise InputError("only the splitting scheme has a slope; remove it", "slope")
    if output is not None and kind(output) in (".onnx", ".nnet", ".toml"):
        raise InputError("a field is written as JSON; let its name end in .json", os.fspath(output))
    refuse_overwriting(output, network)
    original = load_network(cast(NetworkSource, network))
    source = Source.of(original)
    if name == "euler":
        field = Field(euler_phases(source), source.size, original.notes)
    else:
        phases = splitting_phases(
            source,
            rational(DEFAULT_SLOPE if slope is None else slope, "slope"),
            dimension or DIMENSION,
        )
        establish_cube(original, Budget.of(timeout, monitor=monitor))
        field = Field(phases, source.size, original.notes)
    if output is not None:
        write_field(field, output)
    return field


def _autonomous(
    machine: "PathLike | Machine",
    word: "Word | None",
    dimension: int | None,
    output: PathLike | None,
) -> AutonomousField:
    from narrownet.api.compile import load_machine, refusing_bad_machines, start_on
    from narrownet.construct.variants import reversible_field

    if dimension not in (None, 3, 4):
        raise InputError("an autonomous field has dimension 3, or 4 with a flag", "dimension")
    if output is not None and kind(output) in (".nnet", ".toml"):
        raise InputError("let the name of this field end in .json or .onnx", os.fspath(output))
    refuse_overwriting(output, machine)
    with refusing_bad_machines():
        loaded = load_machine(machine)
        field = reversible_field(loaded.reading(start_on(loaded, word)), word, dimension == 4)
    if output is not None and kind(output) == ".onnx":
        # The weights may fit float32, but the tape does not.
        save_network(field.network, output, precision="float64")
    elif output is not None:
        write_field(field, output)
    return field


def load_field(source: PathLike | AnyField) -> AnyField:
    """Return the field in a file that `ode` wrote."""
    return source if isinstance(source, AnyField) else read_field(source)


def is_field(subject: object) -> TypeGuard[PathLike | AnyField]:
    """Whether `subject` is a field, or a file that says it holds one."""
    if not isinstance(subject, str | os.PathLike):
        return isinstance(subject, AnyField)
    if not os.path.isfile(subject):
        return False
    with reading(subject) as stream:
        # A field may have any name. Only in a .json file might a tool have moved the format down.
        head = stream.read(MAX_JSON_BYTES if kind(subject) == ".json" else _HEAD_BYTES)
    return _MARK.search(head) is not None


def field_network(subject: PathLike | AnyField, inputs: int) -> Network:
    """Return the period map on the block's own coordinates, or on all of the field's."""
    field = load_field(subject)
    if isinstance(field, AutonomousField):
        cause = "an autonomous field is known exactly only on its track, so it has no period map"
        raise InputError(f"{cause}; `run` it, or ask about the machine with `reduce`")
    return field.period_map(inputs)
