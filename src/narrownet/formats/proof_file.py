"""Proof files: one JSON array per line, written and read as a stream."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import BinaryIO

from narrownet.formats.files import PathLike, reading, writing
from narrownet.model.errors import InputError
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.memory import peak_bytes
from narrownet.model.problem import Problem
from narrownet.model.proof import ProofError, Record, Sink
from narrownet.model.proof_header import header
from narrownet.model.verdict import Unsat, Verdict

MAX_LINE_BYTES = 64 * 2**20
MAX_PROOF_BYTES = 2**32
# Each open branch holds all that is known above it, so a short proof could fill any memory.
MAX_HELD_BYTES = 2**32
# From version 2 on, the last record. It lets a cut file be rejected before any of it is checked.
END = ["qed"]
_MOST_BLANK_LINES, _CHUNK_BYTES = 1_000, 2**20
_LONG_LINE = f"a line is over the limit of {MAX_LINE_BYTES // 2**20} MiB"
_TOO_LARGE = f"the proof is over the limit of {MAX_PROOF_BYTES // 2**30} GiB"


@contextlib.contextmanager
def writing_proof(path: PathLike) -> Iterator[Sink]:
    """Yield a sink whose records become the file, if the block ends normally."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    with writing(path) as stream:

        def sink(record: Record) -> None:
            line = encode(record).encode() + b"\n"
            stream.write(line)
            if len(line) > MAX_LINE_BYTES or stream.tell() > MAX_PROOF_BYTES:
                raise InputError(f"{_LONG_LINE}, or {_TOO_LARGE}; split the question", str(path))

        yield sink
        sink(END)


class _NoProof(Exception):  # noqa: N818
    """Discards a proof that is not whole."""


def require_writable(path: PathLike) -> None:
    """Report a path that cannot be written now, but leave no draft lying about during a search."""
    with contextlib.suppress(_NoProof), writing(path):
        raise _NoProof


def write_proof(
    problem: Problem | FlowProblem, path: PathLike, decide: Callable[[Sink], Verdict]
) -> Verdict:
    """Return what `decide` does; its records become the file if it is `unsat` and proved."""
    require_writable(path)
    with contextlib.suppress(_NoProof), contextlib.ExitStack() as stack:

        @functools.cache
        def opened() -> Sink:
            sink = stack.enter_context(writing_proof(path))
            sink(header(problem))
            return sink

        verdict = decide(lambda record: opened()(record))
        if verdict != Unsat():
            raise _NoProof
        opened()
    return verdict


class ProofReader:
    """Yields a file's records; `line` is the number of the last line read."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.line = stream, 0
        self._records = self._read()

    def __iter__(self) -> "ProofReader":
        return self

    def __next__(self) -> Record:
        try:
            return next(self._records)
        except EOFError:
            raise ProofError("the proof is cut short") from None

    def _read(self) -> Iterator[Record]:
        records = self._lines()
        match head := next(records, None):
            case [_, int(version), _] if version == 2:
                self._require_whole()
                yield head
                yield from _within_memory(takewhile(lambda record: record != END, records))
            case None:
                return
            case _:
                yield head
        yield from _within_memory(records)

    def _lines(self) -> Iterator[Record]:
        blank = 0
        while text := self._stream.readline(MAX_LINE_BYTES + 1):
            self.line += 1
            blank = blank + 1 if text.isspace() else 0
            if len(text) > MAX_LINE_BYTES:
                raise ProofError(_LONG_LINE)
            if blank > _MOST_BLANK_LINES:
                raise ProofError(f"there are over {_MOST_BLANK_LINES:,} blank lines in a row")
            if not blank:
                try:
                    yield json.loads(text)
                except (ValueError, RecursionError):
                    raise ProofError("the line is not JSON; the file may be cut short") from None

    def _require_whole(self) -> None:
        """Skim the rest of the file for its limits and its end. A pipe can be read only once."""
        if not self._stream.seekable():
            return
        start, line, tail = self._stream.tell(), 0, b""
        while chunk := self._stream.read(_CHUNK_BYTES):
            line = line + len(chunk) if b"\n" not in chunk else 0
            tail = (tail + chunk[-_CHUNK_BYTES // 16 :])[-_CHUNK_BYTES // 16 :]
            if line > MAX_LINE_BYTES or self._stream.tell() > MAX_PROOF_BYTES:
                raise ProofError(_LONG_LINE if line > MAX_LINE_BYTES else _TOO_LARGE)
        if not b"".join(tail.split()).endswith(json.dumps(END).encode()):
            raise ProofError("the proof is cut short")
        self._stream.seek(start)


def _within_memory(records: Iterator[Record]) -> Iterator[Record]:
    """Yield records while the memory has not grown too far since the first was asked for."""
    most = peak_bytes() + MAX_HELD_BYTES
    for record in records:
        if peak_bytes() > most:
            raise ProofError(f"checking it takes over {MAX_HELD_BYTES // 2**30} GiB of memory")
        yield record


@contextlib.contextmanager
def reading_proof(path: PathLike) -> Iterator[ProofReader]:
    """Open a proof for reading."""
    with reading(path) as stream:
        yield ProofReader(stream)
