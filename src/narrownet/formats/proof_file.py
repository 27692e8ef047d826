"""Proof files: one JSON array per line, written and read as a stream."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import BinaryIO

from narrownet.formats.files import PathLike, reading, writing
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.problem import Problem
from narrownet.model.proof import ProofError, Record, Sink
from narrownet.model.proof_header import header
from narrownet.model.verdict import Unsat, Verdict

MAX_LINE_BYTES = 64 * 2**20


@contextlib.contextmanager
def writing_proof(path: PathLike) -> Iterator[Sink]:
    """Yield a sink whose records become the file, if the block ends normally."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    with writing(path) as stream:

        def sink(record: Record) -> None:
            stream.write(encode(record).encode() + b"\n")

        yield sink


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

    def __iter__(self) -> "ProofReader":
        return self

    def __next__(self) -> Record:
        while text := self._stream.readline(MAX_LINE_BYTES + 1):
            self.line += 1
            if len(text) > MAX_LINE_BYTES:
                raise ProofError(f"the line is over the limit of {MAX_LINE_BYTES // 2**20} MiB")
            if text.strip():
                try:
                    record: Record = json.loads(text)
                except (ValueError, RecursionError):
                    raise ProofError("the line is not JSON; the file may be cut short") from None
                return record
        raise StopIteration


@contextlib.contextmanager
def reading_proof(path: PathLike) -> Iterator[ProofReader]:
    """Open a proof for reading."""
    with reading(path) as stream:
        yield ProofReader(stream)
