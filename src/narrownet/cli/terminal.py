"""Text out: results on standard output, messages and progress on standard error."""

import contextlib
import io
import json
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FrameType

from narrownet.model.budget import Monitor

_ERASE_LINE = "\r\x1b[K"
_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_BAR = 20
_ECHO_SECONDS = 0.5


def plain(text: str) -> str:
    """Return `text` on one line with control characters spelled out, so that it stays text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape_unencodable() -> None:
    """Spell out what the terminal's encoding lacks, as Python does on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str = "") -> None:
    """Print one line of a result."""
    print(plain(text))


def tell(text: str) -> None:
    """Print one line that is not part of the result."""
    print((_ERASE_LINE if sys.stderr.isatty() else "") + plain(text), file=sys.stderr)


def say_json(result: Mapping[str, object]) -> None:
    """Print a result as one JSON object, with exact numbers as strings."""
    from narrownet.model.numbers import as_text

    print(json.dumps(result, default=as_text))


def public_fields(result: object) -> dict[str, object]:
    """Return the fields of a result, without those whose names start with an underscore."""
    return {name: value for name, value in vars(result).items() if not name.startswith("_")}


def say_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns; a row may be shorter than the heading."""
    lines = [heading, *rows]
    widths = [max(len(row[i]) for row in lines if i < len(row)) for i in range(len(heading))]
    for row in lines:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


class _ProgressLine(Monitor):
    def __init__(self) -> None:
        self.due = time.monotonic() + _QUIET_SECONDS
        self.drawn = False

    def update(self, text: str, fraction: float | None = None) -> None:
        if time.monotonic() < self.due or not sys.stderr.isatty():
            return
        self.due, self.drawn = time.monotonic() + _REDRAW_SECONDS, True
        if fraction is not None:
            text = f"[{'#' * int(_BAR * min(fraction, 1)):{_BAR}}] {fraction:4.0%} {text}"
        line = plain(text)[: shutil.get_terminal_size().columns - 1]
        print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def handling(handler: Callable[[int, FrameType | None], object], *signals: int) -> Iterator[None]:
    """Send these signals to `handler` during the block."""
    before = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def watching() -> Iterator[Monitor]:
    """Show progress on a terminal. Ctrl-C or SIGTERM asks the work to stop; a second aborts it."""
    monitor, asked = _ProgressLine(), 0.0

    def stop(number: int, _: object) -> None:
        nonlocal asked
        # `timeout` sends its signal twice: to the command, and to its process group.
        echo = number == signal.SIGTERM and time.monotonic() < asked + _ECHO_SECONDS
        if monitor.stopped and not echo:
            raise KeyboardInterrupt
        monitor.stopped, asked = True, time.monotonic()

    try:
        with handling(stop, signal.SIGINT, signal.SIGTERM):
            yield monitor
    finally:
        if monitor.drawn:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
