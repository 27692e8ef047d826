"""Where work runs: in processes of this machine, or on a Dask cluster."""

import contextlib
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from functools import partial
from typing import Any, TypeVar

from narrownet.model.budget import Monitor
from narrownet.model.errors import InputError, quoted, warn
from narrownet.verifier.workers import Workers

_CONNECT_SECONDS = 10
_FIRST_ASK_SECONDS, _ASK_EVERY_SECONDS = 1.0, 0.25
# A task that brings its worker down this often is itself the cause.
_ATTEMPTS = 4

_T = TypeVar("_T")


def cores() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Processes(Executor):
    """A pool of processes. When one is killed, the pool is replaced and its tasks are run again."""

    def __init__(self, count: int) -> None:
        self._count, self._lock, self._closed = count, threading.RLock(), False
        self._pool = self._started()

    def _started(self) -> Any:
        from multiprocessing import resource_tracker

        # Unlike the standard library's, these can be killed, and never import the caller's script.
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(self._count, initializer=_end_with, initargs=(os.getpid(),))
        # A signal to stop may reach the whole process group, and is for the parent to handle. The
        # first task starts the workers, which inherit the mask. Starting the tracker would lift it.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            pool.submit(int)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pool

    def submit(self, task: Callable[..., _T], /, *args: Any, **named: Any) -> Future[_T]:
        outcome: Future[_T] = Future()
        self._attempt(partial(task, *args, **named), outcome, _ATTEMPTS)
        return outcome

    def _attempt(self, task: Callable[[], _T], outcome: Future[_T], attempts: int) -> None:
        def ended(attempt: Future[_T]) -> None:
            error = attempt.exception()
            if isinstance(error, BrokenExecutor) and attempts > 1:
                self._attempt(task, outcome, attempts - 1)
            elif error:
                outcome.set_exception(error)
            else:
                outcome.set_result(attempt.result())

        with self._lock:
            if self._closed:
                return
            try:
                attempt = self._pool.submit(task)
            except BrokenExecutor:
                self._pool = self._started()
                attempt = self._pool.submit(task)
        attempt.add_done_callback(ended)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._closed = True
        self._pool.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """Make a worker end soon after its parent, even if that is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_ASK_EVERY_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def processes(count: int) -> Iterator[Workers]:
    """Yield worker processes, and end them on leaving, whatever they are doing."""
    with _Processes(count) as executor:
        yield Workers(executor, count, Monitor())


class _ClusterStop(Monitor):
    """Tells a task on a cluster that its caller has gone: Dask cannot interrupt one."""

    def __init__(self, name: str) -> None:
        self._name, self._asked, self._set = name, 0.0, False

    @property
    def stopped(self) -> bool:  # type: ignore[override]
        # Asking takes a round trip, which a search's short turn is spared.
        self._asked = self._asked or time.monotonic() + _FIRST_ASK_SECONDS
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
