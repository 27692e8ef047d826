"""Holds a time limit over work that never looks at the clock, such as reading a large file.

Searches end by themselves, and say how far they got. Whatever is still running a little later is
interrupted, as by Ctrl-C.
"""

import contextlib
import ctypes
import sys
import threading
import traceback
from collections.abc import Iterator
from inspect import getattr_static

from narrownet.model.budget import Budget

GRACE_SECONDS = 0.5
WHILE_READING = "time ran out while the question was being read"
_POLL_SECONDS = 0.05
# Cut off, an import cannot be tried again, workers would be left behind, and a save be lost.
_NEVER_WITHIN = (
    "<frozen importlib",
    "narrownet/native/",
    "narrownet/api/workers",
    "api/checkpoint",
)


class Overdue(BaseException):
    """The work was interrupted at an arbitrary point, so nothing that it held can be trusted."""


@contextlib.contextmanager
def enforced(budget: Budget, grace: float = GRACE_SECONDS) -> Iterator[None]:
    """Raise `Overdue` in the block if it goes on for `grace` seconds after the budget is spent."""
    worker, over, lock = threading.get_ident(), threading.Event(), threading.Lock()

    def watch() -> None:
        # A monitor that works `stopped` out is not ours to ask from another thread.
        while budget.left > 0 and getattr_static(budget.monitor, "stopped") is not True:
            if over.wait(_POLL_SECONDS):
                return
        over.wait(grace - _POLL_SECONDS)
        # It must be seen twice in a row, so that work which is just ending may do so.
        seen = False
        while True:
            with lock:
                if over.is_set():
                    return
                if seen and _interruptible(worker):
                    raised = ctypes.c_ulong(worker), ctypes.py_object(Overdue)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(*raised)
                    return
                seen = _interruptible(worker)
            over.wait(_POLL_SECONDS)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        # An interruption that was sent just before this arrives here, still inside the block.
        with lock:
            over.set()


def _interruptible(thread: int) -> bool:
    frames = traceback.walk_stack(sys._current_frames()[thread])
    return not any(
        part in frame.f_code.co_filename for frame, _ in frames for part in _NEVER_WITHIN
    )
