"""Reading files within a size limit, and writing them atomically. A `.gz` ending means gzip."""

import contextlib
import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, TypeAlias, cast

from narrownet.model.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 256 * 2**20

_RECORD: ContextVar[dict[Path, str] | None] = ContextVar("record", default=None)


def kind(path: PathLike) -> str:
    """Return the ending that names the format, such as `.onnx`: in lower case, without `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _gzipped(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".gz")


def digest(path: PathLike) -> str:
    """Return the SHA-256 of a file's bytes."""
    import hashlib

    try:
        # A pipe could be read only once, and a device for ever.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError("cannot read the file: it is no regular file", os.fspath(path))
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", os.fspath(path)) from error


@contextlib.contextmanager
def recording() -> Iterator[dict[Path, str]]:
    """Collect the digest of every file that is read, as it was just before."""
    record: dict[Path, str] = {}
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file for reading; any failure to read it becomes an `InputError`."""
    if (record := _RECORD.get()) is not None and Path(path) not in record:
        record[Path(path)] = digest(path)
    try:
        with gzip.open(path) if _gzipped(path) else open(path, "rb") as stream:
            yield cast(BinaryIO, stream)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the file: {cause}", os.fspath(path)) from error


def read_bytes(path: PathLike, limit: int = MAX_FILE_BYTES) -> bytes:
    """Return a file's content, which may be `limit` bytes long after decompression."""
    with reading(path) as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"the content is over the limit of {limit / 2**20:g} MiB", os.fspath(path))
    return data


def read_text(path: PathLike, limit: int = MAX_FILE_BYTES) -> str:
    """Return a UTF-8 file's text without its byte order mark, and with plain line ends."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not UTF-8; save the file as UTF-8 text"
        raise InputError(cause, os.fspath(path)) from error
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that appears whole, in a folder made as needed, if the block ends normally."""
    target = Path(path)
    if target.is_dir():
        raise InputError("this is a folder; name a file", os.fspath(path))
    draft = target.parent / f".narrownet-{os.urandom(6).hex()}.part"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "xb") as stream:
                if _gzipped(path):
                    # No name and no time in the header, so that equal content gives equal bytes.
                    with gzip.GzipFile("", "wb", 6, stream, mtime=0) as packed:
                        yield cast(BinaryIO, packed)
                else:
                    yield stream
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", os.fspath(path)) from error


def refuse_overwriting(output: PathLike | None, *inputs: object) -> None:
    """Raise `InputError` if `output` is the same file as an input that is given by its path."""
    for source in inputs if output is not None and os.path.exists(output) else ():
        named = isinstance(source, str | os.PathLike) and os.path.exists(source)
        if named and os.path.samefile(cast(PathLike, source), cast(PathLike, output)):
            raise InputError("this would overwrite an input; name another file", str(output))


def write_file(path: PathLike, content: str | bytes) -> None:
    """Write a whole file atomically; text is written as UTF-8."""
    with writing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
