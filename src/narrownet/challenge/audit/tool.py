"""The verifier under audit: a command template, or a folder of VNN-COMP scripts."""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from narrownet.challenge.audit.answers import Said, as_plain_text, filed_verdict, printed_verdict
from narrownet.challenge.audit.process import Ending, Limits, finished
from narrownet.challenge.suite import Instance
from narrownet.formats.files import PathLike, read_bytes, write_file
from narrownet.model.budget import Monitor
from narrownet.model.errors import InputError, quoted, warn

PLACEHOLDERS = ("onnx", "vnnlib", "timeout", "result", "category")
PREPARE_SECONDS = 600
# How much of the end of a tool's output, and of the start of its result file, is read.
MAX_ANSWER_BYTES = 8 * 2**20

_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDERS)})\}}")
_SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1"}


@dataclass(frozen=True)
class Reply:
    """How a run ended, its verdict, the text that may hold a witness, and its last complaint."""

    ending: Ending
    said: Said | None
    text: str
    complaint: str


@dataclass(frozen=True)
class Tool:
    """The words of a command, with placeholders, and of an untimed one to run before it.

    It runs in `cwd`, on a worker too if that has such a folder.
    """

    words: tuple[str, ...]
    prepare: tuple[str, ...] = ()
    cwd: str = field(default_factory=os.getcwd, repr=False)

    @staticmethod
    def template(command: str | Sequence[str]) -> "Tool":
        """Return the tool that a command line names. It is split first and filled in later."""
        try:
            words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        except ValueError as error:
            raise InputError(f"{str(error).lower()}; quote it as for a shell", "tool") from error
        if not words:
            raise InputError("the command is empty; write it as 'CMD {onnx} {vnnlib}'", "tool")
        if shutil.which(words[0]) is None:
            raise InputError(f"{quoted(words[0], 200)} is not a program that can be run", "tool")
        for word in words:
            if word in _SHELL_OPERATORS:
                raise InputError(f"no shell reads the {word}; put the command in a script", "tool")
            if re.fullmatch(r"(-[\w-]+=)?\{\w+\}", word) and not _PLACEHOLDER.search(word):
                warn(f"{word} is passed as it is; the placeholders are {', '.join(PLACEHOLDERS)}")
        return Tool(tuple(words))

    @staticmethod
    def scripts(folder: PathLike) -> "Tool":
        """Return the installed tool whose VNN-COMP scripts are in `folder`."""

        def call(name: str) -> tuple[str, ...]:
            script = Path(folder, name).absolute()
            if not script.is_file():
                return ()
            shell = () if os.access(script, os.X_OK) else ("bash",)
            return *shell, str(script), "v1", "{category}", "{onnx}", "{vnnlib}"

        if not (run := call("run_instance.sh")):
            raise InputError("there is no run_instance.sh in this folder", os.fspath(folder))
        return Tool((*run, "{result}", "{timeout}"), call("prepare_instance.sh"))

    def __str__(self) -> str:
        return shlex.join(self.words).replace("'{", "{").replace("}'", "}")

    def fingerprint(self) -> str:
        """Return a hash of the words and of the files that they name, which a rebuild changes."""
        digest = hashlib.sha256(repr(self).encode())
        for word in (shutil.which(self.words[0]) or "", *self.words, *self.prepare):
            if os.path.isfile(word) and os.access(word, os.R_OK):
                with open(word, "rb") as stream:
                    digest.update(os.fsencode(os.path.abspath(word)))
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()

    def ask(self, instance: Instance, limits: Limits, monitor: Monitor) -> Reply:
        """Run the tool on one instance."""
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="narrownet-")))
            values = {
                "onnx": _unpacked(instance.network_file, scratch),
                "vnnlib": _unpacked(instance.query_file, scratch),
                "timeout": f"{limits.wall_seconds:f}".rstrip("0").rstrip("."),
                "result": str(scratch / "result.txt"),
                "category": instance.folder.name,
            }

            def run(words: Sequence[str], limits: Limits) -> Ending:
                filled = [_PLACEHOLDER.sub(lambda name: values[name[1]], word) for word in words]
                cwd = self.cwd if os.path.isdir(self.cwd) else None
                return stack.enter_context(finished(filled, cwd, scratch / "log", limits, monitor))

            # A server that the preparation starts lives on until the run is over.
            if self.prepare:
                ending = run(self.prepare, Limits(PREPARE_SECONDS, limits.megabytes))
                if ending.status:
                    return Reply(Ending(ending.status, 0), None, "", "prepare_instance.sh failed")
            return _reply(run(self.words, limits), scratch, instance)


def _unpacked(path: Path, scratch: Path) -> str:
    """Return the path of a file's plain content: the competition gives tools no gzip."""
    if path.suffix.lower() != ".gz":
        return str(path)
    write_file(scratch / path.stem, read_bytes(path))
    return str(scratch / path.stem)


def _reply(ending: Ending, scratch: Path, instance: Instance) -> Reply:
    filed = _text(scratch / "result.txt", end=False)
    # A file called "my sat instance" is not a verdict.
    paths = (instance.network_file, instance.query_file, instance.folder)
    names = re.compile("|".join(re.escape(str(path)) for path in paths))
    out, err = (names.sub("…", _text(scratch / log, end=True)) for log in ("log.out", "log.err"))
    complaint = err.strip().rpartition("\n")[2][:200]
    if filed.strip():
        return Reply(ending, filed_verdict(filed), filed, complaint)
    if said := printed_verdict(out):
        return Reply(ending, said, out, complaint)
    return Reply(ending, printed_verdict(err), err, complaint)


def _text(path: Path, end: bool) -> str:
    if not path.is_file():
        return ""
    with open(path, "rb") as stream:
        stream.seek(max(0, path.stat().st_size - MAX_ANSWER_BYTES) if end else 0)
        return as_plain_text(stream.read(MAX_ANSWER_BYTES))
