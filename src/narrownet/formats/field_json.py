"""The field file: a scheme, and the weights of each phase of one period."""

import json
import os
from typing import Any

from narrownet.formats.files import PathLike, write_file
from narrownet.formats.json_file import read_json, require_format
from narrownet.formats.numerals import Numerals
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.field import DIMENSION, SCHEMES, Field, Push
from narrownet.model.network import MAX_LAYERS, Layer
from narrownet.model.numbers import as_text

FORMAT, VERSION = "narrownet-field", 1


def read_field(path: PathLike) -> Field:
    """Return the field in a file."""
    document, place = read_json(path), os.fspath(path)
    require_format(document, FORMAT, VERSION, place)
    try:
        return _field(document)
    except InputError as error:
        raise InputError(str(error), place) from error


def _field(document: dict[str, Any]) -> Field:
    _choice(document, "dimension", (DIMENSION,))
    states = _choice(document, "states", tuple(range(1, DIMENSION + 1)))
    entries, notes = document.get("phases"), document.get("notes", {})
    if not isinstance(entries, list) or not 0 < len(entries) <= MAX_LAYERS:
        raise InputError(f'"phases" must be a list of 1 to {MAX_LAYERS:,} objects')
    _choice(document, "period", (len(entries),))
    if not isinstance(notes, dict):
        raise InputError('"notes" must be an object')
    notes = json.loads(json.dumps(notes, default=float))
    numbers = Numerals()
    placed = [(entry, f"phases[{i}]") for i, entry in enumerate(entries)]
    if _choice(document, "scheme", SCHEMES) == "euler":
        return Field(tuple(_push(entry, numbers, place) for entry, place in placed), states, notes)
    activation = Activation("leaky_relu", numbers.row([document.get("slope")], "slope")[0])
    layers = [Layer(_rows(e, DIMENSION, numbers, at), DIMENSION, activation) for e, at in placed]
    return Field(tuple(layers), states, notes)


def _choice(entry: dict[str, Any], key: str, allowed: tuple[Any, ...], place: str = "") -> Any:
    spellings = {str(value): value for value in allowed}
    text = str(entry.get(key)).strip().lower().removesuffix(".0")
    if text not in spellings:
        raise InputError(f'"{key}" must be {" or ".join(map(json.dumps, allowed))}', place)
    return spellings[text]


def _push(entry: Any, numbers: Numerals, place: str) -> Push:
    (argument,) = _rows(entry, 1, numbers, place)
    target = _choice(entry, "target", tuple(range(DIMENSION)), place)
    return Push(target, _choice(entry, "sign", (1, -1), place), argument)


def _rows(entry: Any, size: int, numbers: Numerals, place: str) -> list[Affine]:
    match entry:
        case {"weights": list(weights), "bias": list(bias)} if len(weights) == len(bias) == size:
            rows = [numbers.row(row, f"{place}.weights[{i}]") for i, row in enumerate(weights)]
            if all(len(row) == DIMENSION for row in rows):
                constants = numbers.row(bias, f"{place}.bias")
                return [Affine.of(enumerate(r), c) for r, c in zip(rows, constants, strict=True)]
    shape = f"{size} by {DIMENSION}"
    raise InputError(f'a phase is an object with "weights", {shape}, and a "bias" per row', place)


def write_field(field: Field, path: PathLike) -> None:
    """Write a field exactly, one phase to a line."""
    head: dict[str, object] = {"format": FORMAT, "version": VERSION}
    head |= {key: getattr(field, key) for key in ("scheme", "dimension", "states", "period")}
    if isinstance(first := field.phases[0], Layer):
        head["slope"] = as_text(first.activation.parameter)
    if field.notes:
        head["notes"] = dict(field.notes)
    lines = ",\n  ".join(json.dumps(_entry(phase), default=as_text) for phase in field.phases)
    write_file(path, f'{json.dumps(head)[:-1]},\n "phases": [\n  {lines}]}}\n')


def _entry(phase: Push | Layer) -> dict[str, object]:
    rows = phase.rows if isinstance(phase, Layer) else (phase.argument,)
    head = {} if isinstance(phase, Layer) else {"target": phase.target, "sign": phase.sign}
    weights = [row.dense(DIMENSION) for row in rows]
    return {**head, "weights": weights, "bias": [row.constant for row in rows]}
