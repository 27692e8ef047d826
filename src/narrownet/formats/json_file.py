"""Our own JSON files: exact numbers, no repeated keys, and a stated format and version."""

import json
import os
from decimal import Decimal
from typing import Any

from narrownet.formats.files import PathLike, read_text
from narrownet.model.errors import InputError, quoted

MAX_JSON_BYTES = 128 * 2**20
MAX_JSON_VALUES = 2**24
# Lists and objects, each of which takes the memory of several numbers.
MAX_JSON_GROUPS = 2**23


def json_values(text: str) -> int:
    """Return a bound on how many values a text holds, each of which takes memory to parse."""
    return sum(map(text.count, ",[{"))


def read_json(path: PathLike) -> dict[str, Any]:
    """Return the object in a file. Numbers with a point or an exponent come as `Decimal`s."""
    return parse_json(read_json_text(path), os.fspath(path))


def read_json_text(path: PathLike) -> str:
    """Return a file's text, if that is within the limits."""
    text = read_text(path, MAX_JSON_BYTES)
    if len(text) > MAX_JSON_VALUES and json_values(text) > MAX_JSON_VALUES:
        raise InputError(f"the file holds more than {MAX_JSON_VALUES:,} values", os.fspath(path))
    if len(text) > MAX_JSON_GROUPS and sum(map(text.count, "[{")) > MAX_JSON_GROUPS:
        raise InputError(f"it has more than {MAX_JSON_GROUPS:,} lists and objects", os.fspath(path))
    return text


def parse_json(text: str, place: str) -> dict[str, Any]:
    """Return the object in a text; see `read_json`."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise InputError(f"the key {quoted(key)} appears twice in one object", place)
            members[key] = value
        return members

    try:
        document = json.loads(text, parse_float=Decimal, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno}: {error.msg.lower()}"
        raise InputError(cause, f"{place}:{error.lineno}") from error
    except RecursionError as error:
        raise InputError("lists or objects are nested too deeply", place) from error
    except InputError:
        raise
    except (ValueError, ArithmeticError) as error:
        raise InputError("a bare number is too long; put it in quotes", place) from error
    if not isinstance(document, dict):
        raise InputError('the file must hold one object, such as {"format": ...}', place)
    return document


def require_format(document: dict[str, Any], name: str, version: int, place: str) -> None:
    """Raise `InputError` unless `document` says that it is this version of this format."""
    if document.get("format") != name:
        found = quoted(document["format"]) if "format" in document else "missing"
        raise InputError(f'"format" is {found}; it must be "{name}"', place)
    if str(document.get("version")) not in (str(version), f"{version}.0"):
        found = quoted(document["version"]) if "version" in document else "missing"
        raise InputError(f'"version" is {found}; this release reads version {version}', place)
