"""The one way into python-flint's ball arithmetic, whose settings belong to the whole process."""

import contextlib
import threading
from collections.abc import Iterator

from flint import ctx

_SETTINGS = threading.RLock()


@contextlib.contextmanager
def working_precision(bits: int, series_terms: int = 32) -> Iterator[None]:
    """Compute with balls of `bits` bits and series of up to `series_terms` terms, then restore.

    flint cuts a series short at `ctx.cap` in silence, so a bound computed under the caller's
    settings can be wrong. Other threads wait: do not yield inside the block.
    """
    with _SETTINGS:
        before = ctx.prec, ctx.cap
        ctx.prec, ctx.cap = bits, series_terms
        try:
            yield
        finally:
            ctx.prec, ctx.cap = before
