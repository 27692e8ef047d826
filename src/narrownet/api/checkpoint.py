"""Saves the open work of `verify` in a file, and takes it up again.

The file is gzip: a line of JSON that says what it is about, then pickles. Only narrownet's own
classes are loaded from it, but that is no sandbox, and nothing shows that it holds all open work.
"""

import dataclasses
import gzip
import hashlib
import json
import os
import pickle
import time
from pathlib import Path
from typing import Any

from narrownet.formats.files import PathLike, reading, writing
from narrownet.model.errors import InputError, warn
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.network import Network
from narrownet.model.problem import Problem
from narrownet.verifier.fingerprint import fingerprint
from narrownet.verifier.portfolio import Progress
from narrownet.verifier.search import Setup
from narrownet.verifier.transcript import Page

FORMAT, VERSION = "narrownet-checkpoint", 1
# It is saved this often, unless saving would then take more than this share of the time.
SAVE_EVERY_SECONDS, _SAVING_SHARE = 60.0, 0.02

_MAX_HEADER_BYTES = 1_000
_OURS = ("narrownet.model.", "narrownet.verifier.")
_PLAIN_DATA = {
    "builtins": {"range", "slice"},
    "collections": {"deque"},
    "gmpy2": {"from_binary"},
    "gmpy2.gmpy2": {"from_binary"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}
_REMEDY = "name another file, or delete this one"


class CheckpointFile:
    """The checkpoint of one question. It holds the proof so far if the question is `proving`."""

    def __init__(self, path: PathLike, proving: bool) -> None:
        self.path, self.proving = path, proving
        self._due = time.monotonic() + SAVE_EVERY_SECONDS
        self._known: dict[str, object] = {}
        self._header: dict[str, object] = {}

    def load(self, problem: Problem | FlowProblem, progress: Progress) -> None:
        """Fill in what the file holds. Without a file, make one, so as to fail early."""
        self._known = {"problem": problem}
        if isinstance(problem, Problem):
            self._known["network"] = problem.network
        self._header = {
            "format": FORMAT,
            "version": VERSION,
            "narrownet": fingerprint(),
            "problem": _digest(problem),
            "proof": self.proving,
        }
        if not os.path.exists(self.path):
            self._write(progress)
            return
        with reading(self.path) as file, gzip.open(file) as stream:
            self._check_header(stream)
            try:
                progress.searches, progress.ended = self._next(stream)
                # Reading to the end makes gzip test its checksum.
                while stream.peek(1):
                    progress.archive.add([Page(*self._next(stream))])
            except MemoryError as error:
                cause = "the checkpoint needs more memory than there is; resume on a larger machine"
                raise InputError(cause, os.fspath(self.path)) from error
            except Exception as error:
                raise self._refusal("the checkpoint is damaged") from error

    def save(self, progress: Progress, last: bool) -> None:
        """Write the file if that is due."""
        started = time.monotonic()
        if last or started >= self._due:
            self._write(progress)
            self._due = started + max(
                SAVE_EVERY_SECONDS, (time.monotonic() - started) / _SAVING_SHARE
            )
        if last and (lost := [name for name, s in progress.searches.items() if not s.portable]):
            warn(f"the checkpoint leaves out what cannot be saved: the search by {', '.join(lost)}")

    def discard(self) -> None:
        """Delete the file, once the question is settled."""
        Path(self.path).unlink(missing_ok=True)

    def _write(self, progress: Progress) -> None:
        searches = {name: search for name, search in progress.searches.items() if search.portable}
        # What gave up may have done so because a worker failed, and so gets another chance.
        ended = {name: end for name, end in progress.ended.items() if end.status == "unsat"}
        with writing(self.path) as file, gzip.GzipFile("", "wb", 1, file) as stream:
            stream.write(json.dumps(self._header).encode() + b"\n")
            _Pickler(stream, self._known).dump((searches, ended))
            for page in progress.archive.pages():
                pickle.dump(tuple(page), stream)

    def _check_header(self, stream: gzip.GzipFile) -> None:
        try:
            header = dict(json.loads(stream.readline(_MAX_HEADER_BYTES)))
        except (OSError, EOFError, ValueError, TypeError):
            header = {}
        causes = {
            "format": "this is not a checkpoint",
            "version": "another version of narrownet wrote this checkpoint",
            "narrownet": "another version of narrownet wrote this checkpoint",
            "proof": f"this checkpoint was made {'without' if self.proving else 'with'} a proof",
            "problem": "this checkpoint is of another network, query or horizon",
        }
        for key, cause in causes.items():
            if header.get(key) != self._header[key]:
                raise self._refusal(cause)

    def _next(self, stream: gzip.GzipFile) -> Any:
        return _Unpickler(stream, self._known).load()

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{cause}; {_REMEDY}", os.fspath(self.path))


class _Pickler(pickle.Pickler):
    """Writes the problem and its network by name: whoever resumes has read them again."""

    def __init__(self, stream: gzip.GzipFile, known: dict[str, object]) -> None:
        super().__init__(stream)
        self._names = {id(value): name for name, value in known.items()}

    def persistent_id(self, value: object) -> str | None:
        return self._names.get(id(value))

    def reducer_override(self, value: object) -> Any:
        return (Setup, (value.problem,)) if isinstance(value, Setup) else NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: gzip.GzipFile, known: dict[str, object]) -> None:
        super().__init__(stream)
        self._known = known

    def persistent_load(self, name: str) -> object:
        return self._known[name]

    def find_class(self, module: str, name: str) -> Any:
        if name in _PLAIN_DATA.get(module, ()):
            return super().find_class(module, name)
        found = super().find_class(module, name) if module.startswith(_OURS) else None
        if not isinstance(found, type) or not found.__module__.startswith(_OURS):
            raise pickle.UnpicklingError(f"{module}.{name} has no place in a checkpoint")
        return found


def _digest(problem: Problem | FlowProblem) -> str:
    """Return a hash of all that a problem says. A network counts by its graph."""
    import numpy as np

    digest, stack = hashlib.sha256(), [problem]
    while stack:
        value: Any = stack.pop()
        if isinstance(value, Network):
            value = value.graph
        if isinstance(value, np.ndarray) and value.dtype != object:
            digest.update(repr(value.shape).encode() + value.tobytes())
        elif isinstance(value, tuple | list | np.ndarray):
            digest.update(f"[{len(value)}".encode())
            stack += list(value)
        elif dataclasses.is_dataclass(value):
            stack += [getattr(value, f.name) for f in dataclasses.fields(value) if f.compare]
        else:
            digest.update(f"{value!r},".encode())
    return digest.hexdigest()
