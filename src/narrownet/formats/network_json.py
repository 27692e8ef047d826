"""The network file: a row of exact weights per neuron, and one activation per layer."""

import json
import os
import re
from typing import Any, NamedTuple

from narrownet.formats.carry import carried_rows, paired, unpaired
from narrownet.formats.files import PathLike, write_file
from narrownet.formats.json_file import (
    MAX_JSON_BYTES,
    MAX_JSON_VALUES,
    json_values,
    parse_json,
    read_json_text,
    require_format,
)
from narrownet.formats.numerals import LARGE_MATRIX, Numerals
from narrownet.model.activation import DEFAULT_PARAMETERS, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted
from narrownet.model.memory import collector_paused
from narrownet.model.network import MAX_LAYERS, Layer, Network
from narrownet.model.numbers import as_text, rational
from narrownet.model.operators import OPERATORS

FORMAT, VERSION = "narrownet-network", 1

_LONG_MATRIX = re.compile(r'"weights"\s*:\s*(?=\[\s*\[(?:[^:,]*+,){1000})')


class _Matrix(NamedTuple):
    """Weights that are still text, with commas between."""

    text: str
    rows: int
    columns: int

    def lists(self) -> list[list[str]]:
        entries = self.text.split(",")
        return [entries[i : i + self.columns] for i in range(0, len(entries), self.columns)]


def read_network_json(path: PathLike) -> Network:
    """Return the network in a file."""
    text, place = read_json_text(path), os.fspath(path)
    with collector_paused():
        return network_of(_with_matrices_as_text(text, place) or parse_json(text, place), place)


def _with_matrices_as_text(text: str, place: str) -> dict[str, Any] | None:
    """Return the document without parsing its large matrices; None if that is of no use."""
    if not _LONG_MATRIX.search(text):
        return None
    from narrownet.formats.matrix_text import flattened

    pieces: list[str] = []
    matrices, end, mark = {}, 0, os.urandom(8).hex()
    for first, last, entries, columns in flattened(text, _LONG_MATRIX):
        size = entries.count(",") + 1
        matrices[key := f"{mark}{first}"] = _Matrix(entries, size // columns, columns)
        pieces += text[end:first], f'"{key}"'
        end = last
    try:
        document = parse_json("".join([*pieces, text[end:]]), place)
        for entry in document["layers"]:
            if isinstance(entry["weights"], str):
                entry["weights"] = matrices.pop(entry["weights"])
    except (InputError, KeyError, TypeError):
        return None
    # Any that is left stood elsewhere, as in the notes.
    return None if matrices else document


def network_of(document: dict[str, Any], place: str) -> Network:
    """Return the network in a document from `read_json`."""
    require_format(document, FORMAT, VERSION, place)
    entries, notes = document.get("layers"), document.get("notes", {})
    if not isinstance(entries, list) or not 0 < len(entries) <= MAX_LAYERS:
        raise InputError(f'"layers" must be a list of 1 to {MAX_LAYERS:,} layers', place)
    if not isinstance(notes, dict):
        raise InputError('"notes" must be an object', place)
    try:
        network = Network(_layers(entries), json.loads(json.dumps(notes, default=float)))
    except InputError as error:
        raise InputError(str(error), place) from error
    except RecursionError as error:
        raise InputError("lists or objects are nested too deeply", place) from error
    return unpaired(network, document.get("carried"))


def _layers(entries: list[Any]) -> tuple[Layer, ...]:
    """Equal entries share a layer: unrolled and smooth networks repeat a few many times."""
    numbers, layers = Numerals(), []
    seen: dict[object, Layer] = {}
    for i, entry in enumerate(entries):
        large = isinstance(entry, dict) and isinstance(entry.get("weights"), _Matrix)
        key = (entry["weights"], repr({**entry, "weights": 0})) if large else repr(entry)
        if (layer := seen.get(key)) is None:
            layer = seen[key] = _layer(entry, numbers, f"layers[{i}]")
        layers.append(layer)
    return tuple(layers)


def _layer(entry: object, numbers: Numerals, place: str) -> Layer:
    if not isinstance(entry, dict):
        raise InputError('a layer is an object with "weights", "bias" and "activation"', place)
    for key in ("weights", "bias", "activation"):
        if key not in entry:
            raise InputError(f'"{key}" is missing', place)
    bias, weights = numbers.row(entry["bias"], f"{place}.bias"), entry["weights"]
    listed = len(weights) if isinstance(weights, list) else 0
    if (weights.rows if isinstance(weights, _Matrix) else listed) != len(bias):
        raise InputError(f'"weights" must be a list of {len(bias)} rows, one per bias', place)
    parameter = rational(entry["parameter"], f"{place}.parameter") if "parameter" in entry else None
    name = str(entry["activation"])
    activation = Activation.named(name, parameter, f"{place}.activation", OPERATORS)
    carry = entry.get("carry", 0)
    if type(carry) is not int or not 0 <= carry <= len(bias):
        raise InputError(f"{quoted(carry)} is not a count from 0 to {len(bias)}", f"{place}.carry")
    if isinstance(weights, _Matrix):
        from narrownet.formats.matrix_text import dense_layer

        large = weights.rows * weights.columns >= LARGE_MATRIX and activation.arity == 1
        if large and (layer := dense_layer(weights.text, weights.columns, bias, activation, carry)):
            return layer
        weights = weights.lists()
    rows = []
    for i, constant in enumerate(bias):
        row = numbers.row(weights[i], f"{place}.weights[{i}]")
        if len(row) != len(weights[0]):
            cause = f"has {len(row)} weights, but the first row has {len(weights[0])}"
            raise InputError(cause, f"{place}.weights[{i}]")
        rows.append(Affine(tuple([term for term in enumerate(row) if term[1]]), constant))
    try:
        return Layer(rows, len(weights[0]), activation, carry)
    except InputError as error:
        raise InputError(str(error), place) from error


def write_network_json(network: Network, path: PathLike) -> None:
    """Write a network exactly, one layer to a line."""
    head: dict[str, object] = {"format": FORMAT, "version": VERSION}
    if network.notes:
        head["notes"] = dict(network.notes)
    if counts := carried_rows(network):
        head["carried"] = counts
    layers = (paired(network) if counts else network).layers
    distinct = {id(layer): layer for layer in layers}
    lines = {key: json.dumps(_entry(layer)) for key, layer in distinct.items()}
    parts = [json.dumps(head)[:-1], ',\n "layers": [']
    for i, layer in enumerate(layers):
        parts += ",\n  " if i else "\n  ", lines[id(layer)]
    parts.append("]}\n")
    _require_readable(sum(map(len, parts)), 0, path)
    text = "".join(parts)
    _require_readable(0, json_values(text), path)
    write_file(path, text)


def _require_readable(size: int, values: int, path: PathLike) -> None:
    if size > MAX_JSON_BYTES or values > MAX_JSON_VALUES:
        raise InputError(
            f"the file would pass the limit of {MAX_JSON_BYTES >> 20} MiB or {MAX_JSON_VALUES:,} "
            "values; ask for fewer steps, or keep the network in Python",
            os.fspath(path),
        )


def _entry(layer: Layer) -> dict[str, object]:
    name = layer.activation.name
    if name not in OPERATORS:
        raise InputError(f"the activation {quoted(name)} exists only in Python; it cannot be saved")
    weights = [["0"] * layer.inputs for _ in range(layer.size)]
    for texts, row in zip(weights, layer.rows, strict=True):
        for index, weight in row.terms:
            texts[index] = as_text(weight)
    bias = [as_text(row.constant) for row in layer.rows]
    entry: dict[str, object] = {"weights": weights, "bias": bias, "activation": name}
    if name in DEFAULT_PARAMETERS:
        entry["parameter"] = as_text(layer.activation.parameter)
    if layer.carry and name != "identity":
        entry["carry"] = layer.carry
    return entry
