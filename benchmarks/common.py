"""What the benchmark scripts share: the data, timed child processes, Marabou, and tables."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
NARROWNET = (sys.executable, "-m", "narrownet")


@dataclass(frozen=True)
class Finished:
    """A child process's standard output, wall time and peak resident memory."""

    output: str
    seconds: float
    megabytes: float


# A child inherits its parent's peak memory, so a small process stands in between.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)[2]
print(time.perf_counter() - started, usage.ru_maxrss / 1024, file=sys.stderr)
"""


def run_command(words: Sequence[object], timeout: float = 3600) -> Finished:
    """Run a command, ending its whole process group after `timeout` seconds."""
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, words)]
        child = subprocess.Popen(
            command, stdout=output, stderr=subprocess.PIPE, start_new_session=True
        )
        try:
            seconds, megabytes = map(float, child.communicate(timeout=timeout)[1].split())
        except subprocess.TimeoutExpired:
            seconds, megabytes = timeout, math.nan
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        return Finished(output.read(), seconds, megabytes)


_MARABOU = """
import sys, time
from maraboupy import Marabou
sys.setrecursionlimit(100_000)
network = Marabou.read_onnx(sys.argv[1])
options = Marabou.createOptions(verbosity=0, timeoutInSeconds=int(sys.argv[3]))
started = time.perf_counter()
verdict = network.solve(propertyFilename=sys.argv[2], verbose=False, options=options)[0]
print("RESULT", verdict, time.perf_counter() - started)
"""


def marabou(network: Path, query: Path, timeout: int) -> tuple[str, float, float]:
    """Return Marabou's verdict, solving time and start-up time. A time-out counts as `timeout`."""
    done = run_command([sys.executable, "-c", _MARABOU, network, query, timeout], timeout + 10)
    if "RESULT" not in done.output:
        return ("timeout", timeout, 0.0) if done.seconds > timeout else ("error", done.seconds, 0.0)
    verdict, seconds = done.output.rpartition("RESULT")[2].split()[:2]
    return verdict.lower(), min(float(seconds), timeout), done.seconds - float(seconds)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
