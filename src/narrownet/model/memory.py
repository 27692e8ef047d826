"""Building many small objects at speed."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Hold off the collector of cycles, which would walk a growing structure again and again."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This files the new objects as old ones, which spares them two more walks.
            gc.freeze()
            gc.unfreeze()
        if running:
            gc.enable()
