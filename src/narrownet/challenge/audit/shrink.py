"""Shrinks a wrong answer by delta debugging, and writes it up as a bug report.

An edit is kept only if the new files' answer is established afresh, by a witness that replays both
in ONNX Runtime and exactly or by a checked proof, and the tool goes wrong in the same way.
"""

import contextlib
import tempfile
import textwrap
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from narrownet.challenge.audit import answers
from narrownet.challenge.audit.edits import Edit, Trial, passes
from narrownet.challenge.audit.judge import examine
from narrownet.challenge.audit.outcome import BugReport, Outcome
from narrownet.challenge.audit.process import Limits
from narrownet.challenge.audit.tool import Tool
from narrownet.challenge.evidence import holds_exactly, holds_in_floats, prove, witness_text
from narrownet.challenge.runtime import Runtime
from narrownet.challenge.suite import Instance
from narrownet.formats.files import read_bytes, read_text, write_file
from narrownet.formats.onnx_reader import read_onnx
from narrownet.formats.onnx_writer import write_onnx
from narrownet.formats.vnnlib import DeclaredQuery
from narrownet.formats.vnnlib_reader import read_vnnlib
from narrownet.formats.vnnlib_writer import write_vnnlib
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.numbers import Point
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import Query
from narrownet.verifier.portfolio import decide

NETWORK, QUERY, PROOF = "network.onnx", "query.vnnlib", "proof.jsonl"
WITNESS, TOOL_WITNESS = "witness.txt", "tool-witness.txt"
# The time for proving one candidate; a candidate that needs more is hardly smaller.
PROOF_SECONDS = 10

_CLAIMS = {
    "wrong unsat": f"The tool says `unsat`, but the input in `{WITNESS}` meets the query.",
    "wrong sat": "The tool says `sat`, but no input meets the query.",
    "bad witness": f"The tool rightly says `sat`, but its witness, unlike `{WITNESS}`, fails.",
}


@dataclass(frozen=True)
class _Found:
    """An instance on which the tool goes wrong, and the files that show it."""

    trial: Trial
    outcome: Outcome
    files: dict[str, bytes]


def shrink(origin: Outcome, tool: Tool, limits: Limits, folder: Path, budget: Budget) -> BugReport:
    """Write a report on the smallest instance found within the budget.

    Raises `InputError` if narrownet cannot read the instance or confirm its answer.
    """
    # A smaller instance that takes much longer is of no use.
    limits = replace(limits, seconds=min(limits.seconds, 2 + 4 * origin.seconds))
    with tempfile.TemporaryDirectory(prefix="narrownet-") as scratch:
        first = _original(origin, Path(scratch, PROOF), budget)
        search = _Search(first, tool, limits, budget)
        if first.trial.network.piecewise_linear:
            with contextlib.suppress(OutOfTime):
                search.run()
    _write_report(search.best, tool, folder)
    return BugReport(folder, origin, first.trial.neurons, search.best.trial.neurons)


def _original(origin: Outcome, proof: Path, budget: Budget) -> _Found:
    instance = origin.instance
    network, query = read_onnx(instance.network_file), read_vnnlib(instance.query_file, True)
    files = {NETWORK: read_bytes(instance.network_file), QUERY: read_bytes(instance.query_file)}
    witness = None
    if instance.verdict == "sat":
        witness = _shipped_witness(instance, query) or _search_witness(
            Trial(network, query, None), budget
        )
        if witness is None or not holds_exactly(network, query, witness):
            raise InputError("no witness confirms the expected answer", instance.onnx)
    elif prove(network, query, proof, budget, decide):
        files[PROOF] = read_bytes(proof)
    else:
        raise InputError("no proof confirms the expected answer", instance.onnx)
    return _Found(Trial(network, query, witness), origin, files)


def _shipped_witness(instance: Instance, query: Query) -> Point | None:
    path = instance.folder / instance.evidence
    return answers.witness(read_text(path), query.inputs) if path.is_file() else None


def _search_witness(trial: Trial, budget: Budget) -> Point | None:
    verdict = decide(Problem.of(trial.network, trial.query, Horizon(1, 1)), budget)
    return verdict.witness if verdict.status == "sat" else None


class _Search:
    def __init__(self, best: _Found, tool: Tool, limits: Limits, budget: Budget) -> None:
        self.best = best
        self._tool, self._limits, self._budget = tool, limits, budget
        self._version = "2.0" if isinstance(best.trial.query, DeclaredQuery) else "1.0"
        self._tried: set[Trial] = set()

    def run(self) -> None:
        """Remove halves, then quarters, and so on, until nothing more can go."""
        before = None
        while self.best is not before:
            before = self.best
            for edit, items in passes(self.best.trial):
                length = items(self.best.trial)
                while length:
                    start = 0
                    while start < items(self.best.trial):
                        start += 0 if self._keeps(edit, start, length) else length
                    length //= 2

    def _keeps(self, edit: Edit, start: int, length: int) -> bool:
        self._budget.check()
        self._budget.monitor.update(f"shrinking: {self.best.trial.neurons} neurons")
        trial = edit(self.best.trial, start, length)
        if trial is None or trial in self._tried:
            return False
        self._tried.add(trial)
        with tempfile.TemporaryDirectory(prefix="narrownet-") as scratch:
            found = self._try(trial, Path(scratch))
        self.best = found or self.best
        return found is not None

    def _try(self, trial: Trial, folder: Path) -> _Found | None:
        write_onnx(trial.network, folder / NETWORK)
        query = Query(trial.query.inputs, trial.query.outputs, trial.query.formula)
        write_vnnlib(query, folder / QUERY, self._version)
        network, query = read_onnx(folder / NETWORK), read_vnnlib(folder / QUERY)
        names = [NETWORK, QUERY]
        if trial.witness:
            runtime = Runtime(folder / NETWORK)
            if not holds_exactly(network, query, trial.witness):
                return None
            if not holds_in_floats(runtime, query, trial.witness):
                return None
        elif prove(network, query, folder / PROOF, self._budget.slice(PROOF_SECONDS), decide):
            names.append(PROOF)
        else:
            return None
        files = {name: read_bytes(folder / name) for name in names}
        instance = Instance(folder, NETWORK, QUERY, "sat" if trial.witness else "unsat")
        outcome = examine(instance, self._tool, self._limits, self._budget.monitor)
        return _Found(trial, outcome, files) if outcome.grade == self.best.outcome.grade else None


def _write_report(found: _Found, tool: Tool, folder: Path) -> None:
    trial, outcome = found.trial, found.outcome
    files: dict[str, str | bytes] = dict(found.files)
    for name, point in ((WITNESS, trial.witness), (TOOL_WITNESS, outcome.witness)):
        if point:
            files[name] = witness_text(trial.network, trial.query, point)
    files["reproduce.py"] = resources.files(__package__).joinpath("reproduce.py").read_bytes()
    lines = [
        f"# {outcome.grade.capitalize()}\n\n{_CLAIMS[outcome.grade]}",
        f"The tool was run on `{NETWORK}` and `{QUERY}` as:",
        textwrap.indent(str(tool), "    "),
        "`python reproduce.py` replays the witnesses here; it needs only numpy and onnxruntime.",
    ]
    if PROOF in files:
        lines.append(f"`narrownet check {PROOF} {QUERY} --network {NETWORK}` checks the proof.")
    elif not holds_in_floats(Runtime(found.files[NETWORK]), trial.query, trial.witness or ()):
        lines.append("The witness holds over the reals only, so it will fail in ONNX Runtime.")
    files["README.md"] = "\n\n".join(lines) + "\n"
    for name in (PROOF, WITNESS, TOOL_WITNESS):
        (folder / name).unlink(missing_ok=True)
    for name, content in files.items():
        write_file(folder / name, content)
