"""The field file: a scheme, and the weights of each phase or shear of one period."""

import json
import os
from itertools import pairwise
from typing import Any

from narrownet.formats.files import PathLike, write_file
from narrownet.formats.json_file import json_values, parse_json, read_json_text, require_format
from narrownet.formats.numerals import Numerals
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.autonomous_field import AutonomousField
from narrownet.model.errors import InputError
from narrownet.model.field import DIMENSION, SCHEMES, Field, Push
from narrownet.model.network import MAX_LAYERS, Layer
from narrownet.model.numbers import as_text
from narrownet.model.shear import Shear

# Version 2 adds the autonomous scheme and dimension 4. A file has the least that holds its field.
FORMAT, VERSION = "narrownet-field", 2
MAX_SHEAR_VALUES = 2**22

_COORDINATES = ("x", "y", "flag")


def read_field(path: PathLike) -> Field | AutonomousField:
    """Return the field in a file."""
    place = os.fspath(path)
    document = parse_json(_within_limit(read_json_text(path), place), place)
    require_format(
        document, FORMAT, 1 if str(document.get("version")) in ("1", "1.0") else VERSION, place
    )
    try:
        return _field(document)
    except InputError as error:
        raise InputError(str(error), place) from error


def _within_limit(text: str, place: str) -> str:
    if '"shears"' in text and json_values(text) > MAX_SHEAR_VALUES:
        cause = f"the shears hold more than {MAX_SHEAR_VALUES:,} values; use a smaller machine"
        raise InputError(cause, place)
    return text


def _field(document: dict[str, Any]) -> Field | AutonomousField:
    scheme = _choice(document, "scheme", (*SCHEMES, AutonomousField.scheme))
    key = "phases" if scheme in SCHEMES else "shears"
    entries, notes = document.get(key), document.get("notes", {})
    if not isinstance(entries, list) or not 0 < len(entries) <= MAX_LAYERS:
        raise InputError(f'"{key}" must be a list of 1 to {MAX_LAYERS:,} objects')
    if not isinstance(notes, dict):
        raise InputError('"notes" must be an object')
    notes = json.loads(json.dumps(notes, default=float))
    numbers = Numerals()
    placed = [(entry, f"{key}[{i}]") for i, entry in enumerate(entries)]
    if scheme not in SCHEMES:
        field = AutonomousField(tuple(_shear(entry, numbers, at) for entry, at in placed), notes)
        _choice(document, "dimension", (field.dimension,))
        _choice(document, "period", (field.period,))
        return field
    size = _choice(document, "dimension", (DIMENSION,) if scheme == "euler" else (4, DIMENSION))
    states = _choice(document, "states", tuple(range(1, size + 1)))
    _choice(document, "period", (len(entries),))
    if scheme == "euler":
        return Field(tuple(_push(entry, numbers, place) for entry, place in placed), states, notes)
    activation = Activation("leaky_relu", numbers.row([document.get("slope")], "slope")[0])
    layers = [Layer(_rows(e, size, size, numbers, at), size, activation) for e, at in placed]
    return Field(tuple(layers), states, notes)


def _shear(entry: Any, numbers: Numerals, place: str) -> Shear:
    if not isinstance(entry, dict):
        raise InputError('a shear is an object with "reads", "moves", "knots" and "values"', place)
    reads = _choice(entry, "reads", _COORDINATES[:2], place)
    moves = _choice(entry, "moves", tuple(c for c in _COORDINATES if c != reads), place)
    knots, values = (numbers.row(entry.get(key), f"{place}.{key}") for key in ("knots", "values"))
    if len(knots) != len(values) or any(u >= v for u, v in pairwise(knots)):
        raise InputError('"knots" must ascend, with one of "values" for each', place)
    if max(map(abs, values)) > 1:
        raise InputError('"values" must lie between -1 and 1, or a pulse would overrun', place)
    return Shear(_COORDINATES.index(reads), _COORDINATES.index(moves), (*knots,), (*values,))


def _choice(entry: dict[str, Any], key: str, allowed: tuple[Any, ...], place: str = "") -> Any:
    spellings = {str(value): value for value in allowed}
    text = str(entry.get(key)).strip().lower().removesuffix(".0")
    if text not in spellings:
        raise InputError(f'"{key}" must be {" or ".join(map(json.dumps, allowed))}', place)
    return spellings[text]


def _push(entry: Any, numbers: Numerals, place: str) -> Push:
    (argument,) = _rows(entry, 1, DIMENSION, numbers, place)
    target = _choice(entry, "target", tuple(range(DIMENSION)), place)
    return Push(target, _choice(entry, "sign", (1, -1), place), argument)


def _rows(entry: Any, size: int, inputs: int, numbers: Numerals, place: str) -> list[Affine]:
    match entry:
        case {"weights": list(weights), "bias": list(bias)} if len(weights) == len(bias) == size:
            rows = [numbers.row(row, f"{place}.weights[{i}]") for i, row in enumerate(weights)]
            if all(len(row) == inputs for row in rows):
                constants = numbers.row(bias, f"{place}.bias")
                return [Affine.of(enumerate(r), c) for r, c in zip(rows, constants, strict=True)]
    shape = f"{size} by {inputs}"
    raise InputError(f'a phase is an object with "weights", {shape}, and a "bias" per row', place)


def write_field(field: Field | AutonomousField, path: PathLike) -> None:
    """Write a field exactly, one phase or shear to a line."""
    head: dict[str, object] = {"format": FORMAT, "version": 1 + (field.dimension != DIMENSION)}
    head |= {"scheme": field.scheme, "dimension": field.dimension}
    if isinstance(field, AutonomousField):
        head["period"] = field.period
        key, entries = "shears", [_shear_entry(shear) for shear in field.shears]
    else:
        head |= {"states": field.states, "period": field.period}
        if isinstance(first := field.phases[0], Layer):
            head["slope"] = as_text(first.activation.parameter)
        key, entries = "phases", [_entry(phase, field.dimension) for phase in field.phases]
    if field.notes:
        head["notes"] = dict(field.notes)
    lines = ",\n  ".join(json.dumps(entry, default=as_text) for entry in entries)
    text = f'{json.dumps(head)[:-1]},\n "{key}": [\n  {lines}]}}\n'
    write_file(path, _within_limit(text, os.fspath(path)))


def _shear_entry(shear: Shear) -> dict[str, object]:
    names = {"reads": _COORDINATES[shear.reads], "moves": _COORDINATES[shear.moves]}
    return {**names, "knots": shear.knots, "values": shear.values}


def _entry(phase: Push | Layer, dimension: int) -> dict[str, object]:
    rows = phase.rows if isinstance(phase, Layer) else (phase.argument,)
    head = {} if isinstance(phase, Layer) else {"target": phase.target, "sign": phase.sign}
    weights = [row.dense(dimension) for row in rows]
    return {**head, "weights": weights, "bias": [row.constant for row in rows]}
