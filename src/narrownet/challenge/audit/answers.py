"""Reads a verdict and a witness out of whatever a tool wrote."""

import re
from typing import Literal, TypeAlias

from narrownet.model.errors import InputError
from narrownet.model.numbers import Point, Rational, rational

Said: TypeAlias = Literal["sat", "unsat", "unknown", "timeout", "error"]

_ANYWHERE: dict[str, Said] = {
    "sat": "sat",
    "unsat": "unsat",
    "unknown": "unknown",
    **dict.fromkeys(("timeout", "timed-out", "timed out"), "timeout"),
}
# These turn up in prose ("not safe", "max error"), so they count only as a line of their own.
_ALONE: dict[str, Said] = {
    **dict.fromkeys(("violated", "unsafe", "satisfiable"), "sat"),
    **dict.fromkeys(("holds", "safe", "unsatisfiable"), "unsat"),
    "error": "error",
}
_MEANINGS = _ANYWHERE | _ALONE
# Not a part of a path, an option or a longer word, and not a setting such as `timeout: 30`.
_PRINTED = re.compile(
    rf"(?<![\w/\\.-])(?!timeout[ \t]*[:=]?[ \t]*\d)({'|'.join(_ANYWHERE)})(?![\w/\\=-]|\.\w)"
    rf"|^[ \t]*(?:(?:result|verdict|status):[ \t]*)?({'|'.join(_ALONE)})[ \t.!]*$",
    re.IGNORECASE | re.MULTILINE | re.ASCII,
)
_FIRST = re.compile(rf"\s*({'|'.join(_MEANINGS)})\b", re.IGNORECASE | re.ASCII)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PAIR = re.compile(r"\(\s*X_(\d{1,9})\s+([^\s()]+|\(\s*-\s*[^\s()]+\s*\))\s*\)", re.IGNORECASE)
_TENSOR = re.compile(r"^[ \t]*\S+[ \t]+(?:real|b?float\d+)[ \t]*\[[\d, ]*\][ \t]*$", re.M | re.I)


def as_plain_text(output: bytes) -> str:
    """Return a tool's bytes as text, without colours and with plain line ends."""
    return _COLOUR.sub("", output.decode("utf-8-sig", "replace")).replace("\r", "\n")


def filed_verdict(text: str) -> Said | None:
    """Return the verdict of a result file: its first word, or else as if it had been printed."""
    first = _FIRST.match(text)
    return _MEANINGS[first[1].lower()] if first else printed_verdict(text)


def printed_verdict(text: str) -> Said | None:
    """Return the last verdict word."""
    said = None
    for word in _PRINTED.finditer(text):
        said = _MEANINGS[(word[1] or word[2]).lower()]
    return said


def has_witness(text: str) -> bool:
    """Whether `text` holds an assignment in the style of VNN-LIB 1.0 or 2.0."""
    return bool(_PAIR.search(text) or _TENSOR.search(text))


def witness(text: str, inputs: int) -> Point:
    """Return the input that such an assignment gives. Raises `InputError` if it is not a point."""
    if pairs := {int(index): value for index, value in _PAIR.findall(text)}:
        values = [value for _, value in sorted(pairs.items())] if max(pairs) < inputs else []
    else:
        # The input is declared, and so printed, before the output.
        tensors = _TENSOR.split(text)[1:][-2:]
        values = tensors[0].split()[:inputs] if tensors else []
    if len(values) != inputs:
        raise InputError(f"it does not give one value to each of the {inputs} inputs")
    return tuple(map(_number, values))


def _number(text: str) -> Rational:
    return rational("".join(text.strip("()").split()))
