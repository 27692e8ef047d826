"""How a proof leaves a search, in whatever order and on whichever worker its parts are found.

A search writes records to its `Transcript`. For work that it gives away it forks another, and
includes that at the place where those records belong. An `Archive` puts the whole in order.
"""

import marshal
import tempfile
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from narrownet.model.proof import Record

_RECORDS_PER_PAGE = 2_000
_ARCHIVE_BYTES_IN_MEMORY = 2**25


class Page(NamedTuple):
    """The next entries of the transcript `name`, packed: records, and names of included ones."""

    name: str
    packed: bytes


class Transcript:
    """A sink for the records of one search. They must be plain lists, strings and numbers."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self._entries: list[Record | str] = []
        self._pages: list[Page] = []

    def __call__(self, entry: Record | str) -> None:
        self._entries.append(entry)
        if len(self._entries) >= _RECORDS_PER_PAGE:
            self._pack()

    def include(self, name: str) -> None:
        """Stand, at this place, for all that the transcript `name` has or will have."""
        self(name)

    def fork(self) -> "Transcript":
        """Return a new transcript that is included at this place."""
        other = Transcript()
        self.include(other.name)
        return other

    def adopt(self, other: "Transcript | None") -> None:
        """Hand on what a search within this one has written. Only the outermost is collected."""
        if other:
            self.keep(other.take())

    def keep(self, pages: list[Page]) -> None:
        """Hand on pages of other transcripts."""
        self._pages += pages

    def take(self) -> list[Page]:
        """Return what was written since the last call."""
        self._pack()
        pages, self._pages = self._pages, []
        return pages

    def _pack(self) -> None:
        if self._entries:
            self._pages.append(Page(self.name, zlib.compress(marshal.dumps(self._entries), 1)))
            self._entries = []


class Archive:
    """Keeps pages, on disk once they are many, until it is known whose proof is wanted."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_ARCHIVE_BYTES_IN_MEMORY)  # noqa: SIM115
        self._places: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, pages: Iterable[Page]) -> None:
        """Keep pages. Those of one transcript must come in order."""
        for name, packed in pages:
            self._places[name].append((self._file.seek(0, 2), self._file.write(packed)))

    def records(self, name: str) -> Iterator[Record]:
        """Yield the records of a transcript, and in their places those of the ones it includes."""
        reading = [self._entries(name)]
        while reading:
            entry = next(reading[-1], None)
            if entry is None:
                reading.pop()
            elif isinstance(entry, str):
                reading.append(self._entries(entry))
            else:
                yield entry

    def pages(self) -> Iterator[Page]:
        """Yield all that was added."""
        for name, places in self._places.items():
            for offset, size in places:
                self._file.seek(offset)
                yield Page(name, self._file.read(size))

    def close(self) -> None:
        """Discard everything."""
        self._file.close()

    def _entries(self, name: str) -> Iterator[Record | str]:
        for offset, size in self._places[name]:
            self._file.seek(offset)
            yield from marshal.loads(zlib.decompress(self._file.read(size)))
