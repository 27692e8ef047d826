"""Compiles kernels: cached on disk where there is room, announced, and interruptible."""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types import unliteral

from narrownet.model.budget import Budget
from narrownet.model.errors import warn

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Numba's cache looks at a kernel's own file, but not at the files of the kernels that it calls.
_SOURCES = "layout lanes reference jit relaxation programs simplex sampling signs targets branching"
_VERSION = hashlib.sha256(
    b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in _SOURCES.split())
).hexdigest()[:12]


def _compiled(function: _Function, **options: bool) -> _Function:
    function.__qualname__ += f"_{_VERSION}"
    # No fast-math: the rounding argument needs infinities and NaN. No runtime (_nrt): counting
    # references to arrays would cost more than the arithmetic.
    jit = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options)
    dispatcher = jit(function)
    # Numba would compile a kernel, and all that it calls, once more for each constant argument.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(unliteral, args)), kws)
    with contextlib.suppress(RuntimeError):  # No folder is writable, not even the user's cache.
        dispatcher.enable_caching()
    return cast(_Function, dispatcher)


def kernel(function: _Function) -> _Function:
    """Mark a function that only other kernels call."""
    return _compiled(function, no_cpython_wrapper=True)


def entry(function: _Function) -> _Function:
    """Mark a kernel that takes a `Space` and is called through `ready`."""
    return _compiled(function)


class _Watcher(event.Listener):  # type: ignore[misc]
    """Hears of each compiler pass, of which there are none when the cache has the kernel."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.thread = threading.get_ident()
        self.announced = False

    def on_start(self, started: Any) -> None:
        if threading.get_ident() == self.thread and _VERSION in started.data["qualname"]:
            if not self.announced:
                self.announced = True
                warn("compiling the bounding kernels; later runs load them from a cache")
            self.budget.monitor.update("compiling kernels")
            self.budget.check()

    def on_end(self, _: Any) -> None:
        pass


_CODE: dict[Any, Callable[..., Any]] = {}


def _machine_code(function: Any, space: object, watcher: _Watcher) -> Any:
    signature = (numba.typeof(space),)
    with global_compiler_lock:
        # The public way first sets up the whole compiler, which takes longer than most queries.
        with contextlib.suppress(AttributeError, OSError):  # There is no cache, or it is unread.
            if cached := function._cache._load_overload(signature, function.targetctx):
                function.add_overload(cached)
                return cached.entry_point
        with event.install_listener("numba:run_pass", watcher):
            return function.compile(signature)


def ready(entries: tuple[Any, ...], space: object, budget: Budget) -> list[Callable[..., Any]]:
    """Return the machine code of `entries`, or raise `OutOfTime`. Finished kernels stay cached."""
    watcher = _Watcher(budget)
    # Skipping the dispatcher saves working out the type of a `Space` at each call.
    for function in entries:
        if function not in _CODE:
            _CODE[function] = _machine_code(function, space, watcher)
    return [_CODE[function] for function in entries]
