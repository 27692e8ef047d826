"""What an audit finds: one outcome per instance, and their tallies."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from narrownet.challenge.suite import Instance
from narrownet.model.numbers import Point, as_text

Grade: TypeAlias = Literal[
    "right", "wrong sat", "wrong unsat", "bad witness", "crash", "time-out", "unknown"
]
GRADES: tuple[Grade, ...] = get_args(Grade)
WRONG: tuple[Grade, ...] = ("wrong sat", "wrong unsat", "bad witness")


@dataclass(frozen=True)
class Outcome:
    """How a tool did on one instance. `witness` is the one that the tool gave."""

    instance: Instance
    grade: Grade
    seconds: float
    detail: str = ""
    witness: Point | None = None

    @property
    def wrong(self) -> bool:
        """Whether the verdict or the witness was wrong."""
        return self.grade in WRONG

    def record(self) -> dict[str, object]:
        """Return the outcome as JSON values."""
        names = ("onnx", "vnnlib", "family", "size", "track")
        return {
            **{name: getattr(self.instance, name) for name in names},
            "expected": self.instance.verdict,
            "grade": self.grade,
            "seconds": round(self.seconds, 3),
            "detail": self.detail,
            "witness": self.witness and list(map(as_text, self.witness)),
        }


@dataclass(frozen=True)
class BugReport:
    """A folder with a small instance on which the tool goes wrong as it did on `origin`."""

    folder: Path
    origin: Outcome
    neurons_before: int
    neurons: int


@dataclass(frozen=True)
class Audit:
    """A tool's outcomes, in the suite's order. `remaining` instances were not run, after a stop."""

    tool: str
    outcomes: tuple[Outcome, ...]
    remaining: int = 0
    reports: tuple[BugReport, ...] = ()

    @property
    def counts(self) -> dict[Grade, int]:
        """How many outcomes have each grade."""
        return {grade: sum(o.grade == grade for o in self.outcomes) for grade in GRADES}

    @property
    def correct(self) -> int:
        """How many answers were right."""
        return self.counts["right"]

    @property
    def wrong(self) -> int:
        """How many verdicts or witnesses were wrong."""
        return sum(outcome.wrong for outcome in self.outcomes)

    @property
    def undecided(self) -> int:
        """How many runs crashed, timed out or gave up."""
        return len(self.outcomes) - self.correct - self.wrong

    @property
    def tracks(self) -> "dict[str, Audit]":
        """The outcomes of each track, scored apart."""
        return self._split(lambda instance: instance.track)

    @property
    def families(self) -> "dict[str, Audit]":
        """The outcomes of each family."""
        return self._split(lambda instance: instance.family)

    def _split(self, key: Callable[[Instance], str]) -> "dict[str, Audit]":
        return {
            name: Audit(self.tool, tuple(o for o in self.outcomes if key(o.instance) == name))
            for name in sorted({key(o.instance) for o in self.outcomes})
        }
