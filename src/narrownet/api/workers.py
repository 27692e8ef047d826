"""Where work runs: in processes of this machine, or on a Dask cluster."""

import contextlib
import os
import signal
import time
import uuid
from collections.abc import Iterator
from multiprocessing import resource_tracker
from typing import Any

from narrownet.model.budget import Monitor
from narrownet.model.errors import InputError, quoted, warn
from narrownet.verifier.spread import Workers

_CONNECT_SECONDS = 10
_ASK_EVERY_SECONDS = 0.25


def cores() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextlib.contextmanager
def processes(count: int) -> Iterator[Workers]:
    """Yield worker processes, and end them on leaving, whatever they are doing."""
    # Unlike the standard library's, these can be killed, and never import the caller's script.
    from loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(count)
    try:
        # Ctrl-C reaches the whole process group, and is for the parent to handle. The first task
        # starts the workers, which inherit the mask. Starting the tracker would lift it.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            executor.submit(int)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield Workers(executor, count, Monitor())
    finally:
        executor.shutdown(kill_workers=True)


class _ClusterStop(Monitor):
    """Tells a task on a cluster that its caller has gone: Dask cannot interrupt one."""

    def __init__(self, name: str) -> None:
        self._name, self._asked, self._set = name, 0.0, False

    @property
    def stopped(self) -> bool:  # type: ignore[override]
        if not self._set and time.monotonic() - self._asked > _ASK_EVERY_SECONDS:
            from distributed import Event

            self._asked = time.monotonic()
            self._set = Event(self._name).is_set()
        return self._set


@contextlib.contextmanager
def cluster(address: str) -> Iterator[Workers]:
    """Yield the workers of the scheduler at `address`, and stop our tasks on leaving."""
    client = _connect(address)
    name = f"narrownet-stop-{uuid.uuid4().hex}"
    try:
        from distributed import Event

        size = sum(client.nthreads().values())
        if not size:
            warn("the cluster has no workers yet; waiting for some")
        try:
            yield Workers(client.get_executor(pure=False), max(size, 1), _ClusterStop(name))
        finally:
            if client.status == "running":
                Event(name, client).set()
    finally:
        client.close()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        cause = "clusters need Dask; install narrownet with its `cluster` extra"
        raise InputError(cause, "scheduler") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = f"no Dask scheduler answers at {quoted(address)}; give one as tcp://HOST:PORT"
        raise InputError(cause, "scheduler") from error
