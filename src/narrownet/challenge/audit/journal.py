"""A file of finished runs, one JSON object a line, from which an audit resumes."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from narrownet.challenge.audit.outcome import GRADES, Outcome
from narrownet.challenge.audit.process import Limits
from narrownet.challenge.audit.tool import Tool
from narrownet.challenge.suite import Instance
from narrownet.formats.files import PathLike, read_bytes, read_text, write_file
from narrownet.model.errors import InputError
from narrownet.model.numbers import rational

HEADER = json.dumps({"format": "narrownet-audit", "version": 1})


class Journal:
    """Recalls a run only if the tool, the limits, the files and their answer are all the same."""

    def __init__(self, path: PathLike, tool: Tool) -> None:
        self._path = Path(path)
        self._tool, self._fingerprint = str(tool), tool.fingerprint()
        if self._path.suffix.lower() == ".gz":
            raise InputError("results are added line by line; drop the .gz", os.fspath(path))
        text = read_text(path) if self._path.exists() else ""
        header, *lines = [line for line in text.split("\n") if line.strip()] or [HEADER]
        if header.strip() != HEADER:
            raise InputError("this is not an audit's results; name a new file", os.fspath(path))
        # An audit that was killed may have left half a line.
        kept = {line: record for line in lines if (record := _parsed(line))}
        self._records = {record["key"]: record for record in kept.values()}
        write_file(path, "\n".join([HEADER, *kept, ""]))

    def key(self, instance: Instance, limits: Limits) -> str:
        """Return a hash of all that a run's outcome rests on."""
        facts = self._fingerprint, limits, instance.onnx, instance.vnnlib, instance.verdict
        digest = hashlib.sha256(repr(facts).encode())
        for path in (instance.network_file, instance.query_file):
            digest.update(hashlib.sha256(read_bytes(path)).digest())
        return digest.hexdigest()

    def recall(self, key: str, instance: Instance) -> Outcome | None:
        """Return the outcome recorded under `key`."""
        if (record := self._records.get(key)) is None:
            return None
        witness = record["witness"] and tuple(map(rational, record["witness"]))
        return Outcome(instance, record["grade"], record["seconds"], record["detail"], witness)

    def record(self, key: str, outcome: Outcome) -> None:
        """Add an outcome to the file."""
        line = json.dumps({"tool": self._tool, **outcome.record(), "key": key})
        try:
            with open(self._path, "a", encoding="utf-8") as stream:
                stream.write(line + "\n")
        except OSError as error:
            raise InputError(f"cannot write the file: {error.strerror}", str(self._path)) from error


def _parsed(line: str) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads(line)
    except (ValueError, RecursionError):
        return None
    match record:
        case {
            "key": str(),
            "grade": grade,
            "seconds": float() | int(),
            "detail": str(),
            "witness": None | list(),
        } if grade in GRADES:
            return record
    return None
