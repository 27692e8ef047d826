"""A search is a value that can be advanced for a while, split in two, and sent to a worker.

A method's module offers `search(problem, proof)`, which returns one, and has a line in the table
of methods.py. The simplest is a generator, which stays whole and in this process:

    @stepwise
    def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
        while work_is_left():
            do_a_little()
            yield
        return Unsat()
"""

import copy
import pickle
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem
from narrownet.model.proof import Records, Sink
from narrownet.model.verdict import Ranges, Sat, TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier.transcript import Archive, Transcript

UNBOUNDED_STARTS = "the starts are unbounded; bound every input"
BEYOND_FLOATS = "the target is touched, or missed by less than floats can tell"
NO_TIME_TO_PROVE = "time ran out while proving"

_T = TypeVar("_T")
_PART_SECONDS = 0.1
_COLLECT_SECONDS = 1.0


class Search(ABC):
    """The open work on a problem. With a `proof`, it writes one section per case before `Unsat`."""

    # Whether it can be pickled, for another process or a checkpoint.
    portable = False
    # Whether it works without the interpreter's lock, so that threads can share its parts.
    compiled = False
    # Whether it keeps all of the budget's cores busy by itself, which costs less than parts do.
    threaded = False

    def __init__(self, problem: Problem, proof: Transcript | None) -> None:
        self.setup, self.proof = Setup(problem), proof

    @property
    def problem(self) -> Problem:
        """The problem, of which this search may hold only a part."""
        return self.setup.problem

    @abstractmethod
    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        """Do some work, and go on until `turn` is spent. Return the verdict on this part, if any.

        When `budget` is spent it may raise `OutOfTime`; a portable search must even then still hold
        all its open work. Nothing runs between calls, and there is no call after a verdict.
        """

    def split(self) -> "Search | None":
        """Give away about half of the open work, if that can be done now. See `sibling`."""
        return None

    def standing(self) -> TimedOut | Unsat:
        """Return what can be said of this part if it gets no more time."""
        return TimedOut()

    def prove(self, written: Records, sink: Sink, budget: Budget) -> Unsat:
        """Make the proof, once all parts have ended in `Unsat`, from what they have written."""
        for record in written:
            budget.check()
            sink(record)
        return Unsat()

    def sibling(self) -> Self:
        """Return a shallow copy for `split` to fill, whose proof is included at this place."""
        other = copy.copy(self)
        other.proof = self.proof and self.proof.fork()
        return other


class Setup:
    """A problem and what searches build from it. A worker unpickles and builds each only once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._name = uuid.uuid4().hex
        self._built: dict[Hashable, Any] = {}

    @cached_property
    def problem(self) -> Problem:
        """The problem. A worker unpickles it on first use, which is no cost of moving a part."""
        return pickle.loads(self._packed)  # type: ignore[no-any-return]

    def get(self, key: Hashable, build: Callable[[], _T]) -> _T:
        """Return what `build` made for this key in this process. Threads share it."""
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]  # type: ignore[no-any-return]

    @cached_property
    def _packed(self) -> bytes:
        _SENT[self._name] = self
        return pickle.dumps(self.problem)

    def __reduce__(self) -> tuple[Callable[[str, bytes], "Setup"], tuple[str, bytes]]:
        return _unpacked, (self._name, self._packed)


_SENT: WeakValueDictionary[str, Setup] = WeakValueDictionary()
# On a worker, nothing else keeps a set-up alive between turns.
_RECEIVED: deque[Setup] = deque(maxlen=4)


def _unpacked(name: str, packed: bytes) -> Setup:
    if (setup := _SENT.get(name)) is None:
        _SENT[name] = setup = object.__new__(Setup)
        setup._name, setup._packed, setup._built = name, packed, {}
        _RECEIVED.append(setup)
    return setup


Begin: TypeAlias = Callable[[Problem, Transcript | None], Search]
# Yields wherever it can pause, at least every 0.1 s or so; with its standing, if that has changed.
Steps: TypeAlias = Generator[TimedOut | Unsat | None, None, Verdict]
# For `bound`: yields and returns all that is known. When the budget is spent it should return.
RangeSteps: TypeAlias = Generator[Ranges | None, None, Ranges]
_Generate: TypeAlias = Callable[[Problem, Budget, Transcript | None], Steps]


def stepwise(generate: _Generate) -> Begin:
    """Make a generator function into a search. It keeps the budget of its first turn."""
    return wraps(generate)(lambda problem, proof: _Stepwise(problem, proof, generate))


class _Stepwise(Search):
    def __init__(self, problem: Problem, proof: Transcript | None, generate: _Generate) -> None:
        super().__init__(problem, proof)
        self._generate = generate
        self._steps: Steps | None = None
        self._standing: TimedOut | Unsat = TimedOut()

    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        self._steps = self._steps or self._generate(self.problem, budget, self.proof)
        try:
            while True:
                self._standing = next(self._steps) or self._standing
                if turn.spent:
                    return None
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def standing(self) -> TimedOut | Unsat:
        return self._standing


class Parts(Search):
    """Searches that together cover a problem, such as one for each case. They take turns.

    Each has a fork of `proof`.
    """

    # A hard part must not hide another's witness, but each that has begun takes memory.
    at_once = 8

    def __init__(self, problem: Problem, proof: Transcript | None, parts: Iterable[Search]) -> None:
        super().__init__(problem, proof)
        self.open = deque(parts)
        self.settled: Verdict = Unsat()
        for part in self.open:
            if part.problem is problem:
                part.setup = self.setup
        self.portable = all(part.portable for part in self.open)
        self.compiled = all(part.compiled for part in self.open)

    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        while self.open and not isinstance(self.settled, Sat):
            part = self.open[0]
            try:
                verdict = part.advance(budget, turn.slice(_PART_SECONDS) if self._many else turn)
            finally:
                if self.proof:
                    self.proof.adopt(part.proof)
            self.open.popleft()
            if verdict:
                self.settled = both(self.settled, verdict)
            else:
                self.open.insert(self.at_once - 1, part)
            if self.open and turn.spent and not isinstance(self.settled, Sat):
                return None
        return self.settled

    @property
    def _many(self) -> bool:
        return len(self.open) > 1

    def split(self) -> Search | None:
        if not self._many:
            return self.open[0].split() if self.open else None
        other = self.sibling()
        other.open = deque(self.open.pop() for _ in range(len(self.open) // 2))
        return other

    def standing(self) -> TimedOut | Unsat:
        return standing_of(self.settled, (part.standing() for part in self.open))


def both(first: Verdict, second: Verdict) -> Verdict:
    """Return the verdict on a whole from those on its two parts."""
    if isinstance(first, Sat) or isinstance(second, Sat):
        return first if isinstance(first, Sat) else second
    if isinstance(first, Unsat):
        return first if isinstance(second, Unsat) and first.unproved else second
    if isinstance(second, Unsat):
        return first
    kind = Unknown if first.status == second.status == "unknown" else TimedOut
    least = min(first, second, key=lambda verdict: verdict.safe_steps)
    return kind(least.reason or first.reason or second.reason, least.safe_steps)


def standing_of(settled: Verdict, standings: Iterable[TimedOut | Unsat]) -> TimedOut | Unsat:
    """Return the standing of a whole, from the verdict on some parts and those of the rest."""
    for standing in standings:
        settled = both(settled, standing)
    if isinstance(settled, Unknown):
        return TimedOut(settled.reason, settled.safe_steps)
    return TimedOut() if isinstance(settled, Sat) else settled


def finish(begin: Begin, problem: Problem, budget: Budget, proof: Sink | None = None) -> Verdict:
    """Run one search alone until it ends or the budget does. After `Unsat`, `proof` has it."""
    transcript = Transcript() if proof else None
    search, verdict = begin(problem, transcript), None
    with closing(Archive()) as archive:
        with suppress(OutOfTime):
            while verdict is None:
                budget.check()
                verdict = search.advance(budget, budget.slice(_COLLECT_SECONDS))
                archive.add(transcript.take() if transcript else ())
        if proof and transcript and verdict == Unsat():
            return proved(search, archive.records(transcript.name), proof, budget)
    return verdict or search.standing()


def proved(search: Search, written: Records, sink: Sink, budget: Budget) -> Unsat:
    """Return the verdict of a search that has ended in `Unsat`, after writing its proof."""
    try:
        return search.prove(written, sink, budget)
    except OutOfTime:
        return Unsat(NO_TIME_TO_PROVE)


def prove_within(inner: Search, sink: Sink, budget: Budget) -> Unsat:
    """Write the proof of a search that ran inside another, with a transcript of its own."""
    with closing(Archive()) as archive:
        archive.add(inner.proof.take() if inner.proof else ())
        return inner.prove(archive.records(inner.proof.name if inner.proof else ""), sink, budget)


def finish_ranges(
    ranges: Callable[[Problem, Rational, Budget], RangeSteps],
    problem: Problem,
    gap: Rational,
    budget: Budget,
) -> Ranges:
    """Run one method's `ranges` alone, and return the last that it knew."""
    steps, known = ranges(problem, gap, budget), Ranges(None, None)
    try:
        while True:
            known = next(steps) or known
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    except OutOfTime:
        return replace(known, reason=TIME_RAN_OUT)
