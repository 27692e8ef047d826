"""Building many small objects at speed, and measuring the memory in use."""

import contextlib
import gc
import sys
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


def peak_bytes() -> int:
    """Return the most memory that this process has held, or 0 if the system does not say."""
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
