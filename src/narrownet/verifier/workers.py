"""Shares a search among threads, processes or the workers of a cluster.

The caller holds the open parts. A worker gets one, advances it for a short turn and hands it back,
so a lost worker costs one turn. Whenever parts run short, those that come back are split.
"""

import pickle
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from narrownet.model.budget import Budget, Monitor, OutOfTime
from narrownet.model.memory import collector_paused
from narrownet.model.proof import Records, Sink
from narrownet.model.verdict import Sat, TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier.fingerprint import fingerprint
from narrownet.verifier.search import Parts, Search, both, standing_of
from narrownet.verifier.transcript import Page, Transcript

_POLL_SECONDS = 0.05
# The shortest and longest turn. Between them it is this share of the search's age, and a quarter
# of that while a worker has nothing to do.
_THREAD_SECONDS, _REMOTE_SECONDS = (0.002, 0.1), (0.05, 1.0)
_SHARE_OF_AGE = 1 / 12
_PARTS_PER_WORKER = 2
_TURN_PER_UNPACKING = 60


class Workers(NamedTuple):
    """An executor that runs `size` tasks at once, and the monitor that tells those to stop."""

    executor: Executor
    size: int
    monitor: Monitor


class Remote(NamedTuple):
    """Workers outside this process, which `hire` starts.

    They get a search at once; or, with `patience`, when it has run that long and can be split.
    """

    hire: Callable[[], AbstractContextManager[Workers]]
    patience: float | None = None


class Crew(ExitStack):
    """The threads and remote workers of one question. Each kind starts when first needed."""

    def __init__(self, jobs: int, remote: Remote | None) -> None:
        super().__init__()
        self.jobs, self.remote = jobs, remote
        if remote and remote.patience is None:
            # A cluster that does not answer is reported, whether or not any search can use it.
            self.hired = self.enter_context(remote.hire())

    def share(self, search: Search) -> Search:
        """Return a search that does the work of this one with whichever workers suit it."""
        if not isinstance(search, Shared):
            if not (
                self.sends(search) or (search.compiled and not search.threaded and self.jobs > 1)
            ):
                return search
            search = Shared(search)
        search.crew = self
        return search

    def sends(self, search: Search) -> bool:
        """Whether it is for remote workers. On one machine, threads do better where they can."""
        remote = self.remote
        return bool(remote and search.portable and (remote.patience is None or not search.compiled))

    @cached_property
    def threads(self) -> Workers:
        """A thread for each job."""
        stop = Monitor()
        executor = self.enter_context(ThreadPoolExecutor(self.jobs))
        self.callback(setattr, stop, "stopped", True)
        return Workers(executor, self.jobs, stop)

    @cached_property
    def hired(self) -> Workers:
        """The remote workers, if there are any."""
        return self.enter_context(self.remote.hire()) if self.remote else self.threads


class _Packed(NamedTuple):
    """A part on its way to a remote worker, or back. The caller unpickles it only to split it."""

    pickled: bytes
    standing: TimedOut | Unsat

    @staticmethod
    @collector_paused()
    def of(part: "Search | _Packed") -> "_Packed":
        return part if isinstance(part, _Packed) else _Packed(pickle.dumps(part), part.standing())


@collector_paused()
def _unpacked(part: Search | _Packed) -> Search:
    return pickle.loads(part.pickled) if isinstance(part, _Packed) else part


class _Report(NamedTuple):
    """What a turn came to: a verdict on the part, or else the part as it now is."""

    result: Search | _Packed | Verdict
    pages: list[Page]
    progress: str


class _Relay(Monitor):
    """Passes on orders to stop, and keeps the progress for the caller's thread to show."""

    def __init__(self, first: Monitor, second: Monitor | None = None) -> None:
        self.first, self.second, self.progress = first, second or Monitor(), ""

    @property
    def stopped(self) -> bool:  # type: ignore[override]
        return self.first.stopped or self.second.stopped

    def update(self, text: str, fraction: float | None = None) -> None:
        self.progress = text


def _take_turn(part: Search, seconds: float, left: float, stop: Monitor, pause: Monitor) -> _Report:
    relay = _Relay(stop)
    budget, turn = Budget.of(max(left, 0), 1, relay), Budget.of(seconds, 1, _Relay(stop, pause))
    verdict = None
    with suppress(OutOfTime):
        verdict = part.advance(budget, replace(turn, deadline=min(turn.deadline, budget.deadline)))
    return _Report(verdict or part, part.proof.take() if part.proof else [], relay.progress)


def _take_turn_afar(
    packed: _Packed, seconds: float, hurry: bool, left: float, stop: Monitor, sender: str
) -> _Report:
    if sender != fingerprint():
        raise RuntimeError("it has another version of narrownet; install the same one everywhere")
    started = time.thread_time()
    part = _unpacked(packed)
    # A large part gets a turn that repays its transport.
    seconds = max(seconds, (time.thread_time() - started) * (2 if hurry else _TURN_PER_UNPACKING))
    report = _take_turn(part, seconds, left, stop, Monitor())
    return report._replace(result=_Packed.of(part)) if report.result is part else report


class Shared(Parts):
    """A search whose parts are advanced by a crew. Pickled, it has every part that is open."""

    crew: Crew

    def __init__(self, root: Search) -> None:
        super().__init__(root.problem, root.proof and Transcript(), [])
        self.root, self.setup = root, root.setup
        self.portable, self.compiled = root.portable, root.compiled
        self.open.append(root)
        if self.proof and root.proof:
            self.proof.include(root.proof.name)
        self._packed: deque[_Packed] = deque()
        self._running: dict[Future[_Report], Search | _Packed] = {}
        self._age, self._sent = 0.0, False

    @property
    def _count(self) -> int:
        return len(self.open) + len(self._packed) + len(self._running)

    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        crew = self.crew
        remote = crew.remote if crew.sends(self.root) else None
        if not remote and not (self.compiled and crew.jobs > 1):
            return super().advance(budget, turn)
        patience = remote.patience if remote else _THREAD_SECONDS[0]
        if patience is not None and not self._sent:
            verdict = self._advance_here(budget, turn, patience)
            if verdict or not self._sent:
                return verdict
        workers, pause = crew.hired if remote else crew.threads, Monitor()
        try:
            while not isinstance(self.settled, Sat) and self._count:
                started = time.monotonic()
                self._hand_out(workers, budget, bool(remote), pause)
                done = wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done
                self._age += time.monotonic() - started
                for future in done:
                    if remote and (failure := _failure(future)):
                        return Unknown(f"a worker failed: {failure}")
                    self._take_back(future, budget)
                if not done:
                    budget.monitor.update(f"{self._count:,} parts open")
                if turn.spent:
                    break
        finally:
            # A thread changes its part in place, so none may run on. Remote workers have copies.
            pause.stopped = not remote
        for future in () if remote else list(self._running):
            self._take_back(future, budget)
        over = isinstance(self.settled, Sat) or not self._count
        return self.settled if over else None

    def _advance_here(self, budget: Budget, turn: Budget, patience: float) -> Verdict | None:
        """Work in this process, until starting others is worth what it costs."""
        while self._age < patience or not self._divided(2):
            started = time.monotonic()
            verdict = super().advance(budget, turn.slice(max(patience - self._age, self._age / 4)))
            self._age += time.monotonic() - started
            if verdict or turn.spent:
                return verdict
        self._sent = True
        return None

    def _divided(self, count: int) -> bool:
        """Split the parts at hand until there are so many in all; return whether there are."""
        while self._count < count and self._packed:
            self.open.append(_unpacked(self._packed.popleft()))
        whole = 0
        while self._count < count and whole < len(self.open):
            other = self.open[0].split()
            self.open.rotate(-1)
            self.open += [other] if other else []
            whole = 0 if other else whole + 1
        return self._count >= count

    def _hand_out(self, workers: Workers, budget: Budget, remote: bool, pause: Monitor) -> None:
        self._divided(_PARTS_PER_WORKER * workers.size)
        idle, submit = self._count < workers.size, workers.executor.submit
        shortest, longest = _REMOTE_SECONDS if remote else _THREAD_SECONDS
        seconds = max(min(self._age * _SHARE_OF_AGE, longest) / (4 if idle else 1), shortest)
        # A second task for each remote worker hides the time in transit.
        while remote and (self.open or self._packed) and len(self._running) < 2 * workers.size:
            packed = _Packed.of(self.open.popleft()) if self.open else self._packed.popleft()
            task = packed, seconds, idle, budget.left, workers.monitor, fingerprint()
            self._running[submit(_take_turn_afar, *task)] = packed
        while not remote and self.open and len(self._running) < workers.size:
            part, stop = self.open.popleft(), _Relay(workers.monitor, budget.monitor)
            self._running[submit(_take_turn, part, seconds, budget.left, stop, pause)] = part

    def _take_back(self, future: Future[_Report], budget: Budget) -> None:
        result, pages, progress = future.result()
        del self._running[future]
        if self.proof:
            self.proof.keep(pages)
        if isinstance(result, Search):
            self.open.append(result)
        elif isinstance(result, _Packed):
            self._packed.append(result)
        else:
            self.settled = both(self.settled, result)
        budget.monitor.update(f"{self._count:,} parts open" + f"; {progress}" * bool(progress))

    def standing(self) -> TimedOut | Unsat:
        away = (*self._packed, *self._running.values())
        standings = (p.standing if isinstance(p, _Packed) else p.standing() for p in away)
        return standing_of(super().standing(), standings)

    def prove(self, written: Records, sink: Sink, budget: Budget) -> Unsat:
        return self.root.prove(written, sink, budget)

    def __getstate__(self) -> dict[str, Any]:
        parts = deque(map(_unpacked, (*self.open, *self._packed, *self._running.values())))
        return vars(self) | {"open": parts, "_packed": deque(), "_running": {}, "crew": None}


def _failure(future: Future[_Report]) -> str:
    if future.cancelled():
        return "cancelled"
    return "" if future.exception() is None else repr(future.exception())
