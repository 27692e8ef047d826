"""Compiles the package's C files, each to a shared library per kind of processor.

The compiler is the clang inside the `ziglang` wheel, so users need none of their own. Installing
runs this file before the package exists, so it imports only the standard library.
"""

import hashlib
import os
import re
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
BUILT = PACKAGE / "native" / "built"

# No fast-math: the rounding arguments need infinities, NaN and the order of operations as written.
# A product and a sum are fused only in a file that asks, with `#pragma STDC FP_CONTRACT ON`.
FLAGS = [
    *("-std=gnu17", "-O3", "-g0", "-shared", "-fPIC", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wno-psabi", "-Wno-unused-function"),
]
TARGETS: dict[str, list[str]] = {"baseline": []}
if os.uname().machine == "x86_64":
    TARGETS["avx2"] = ["-mavx2", "-mfma"]


def _contents(source: Path, seen: set[Path]) -> bytes:
    """Return a file's text, and that of the package's files that it includes."""
    if source in seen:
        return b""
    seen.add(source)
    text = source.read_bytes()
    for name in re.findall(rb'^#include "(.+)"', text, re.MULTILINE):
        beside = source.parent / name.decode()
        text += _contents((beside if beside.exists() else PACKAGE / name.decode()).resolve(), seen)
    return text


def built(source: Path, target: str) -> Path:
    """Return the library of a C file, and compile it first if its sources have changed."""
    flags = FLAGS + TARGETS[target]
    digest = hashlib.sha256(" ".join(flags).encode() + _contents(source, set())).hexdigest()[:16]
    name = ".".join(source.relative_to(PACKAGE).with_suffix(f".{target}").parts)
    library = BUILT / f"{name}.{digest}.so"
    if not library.exists():
        _compile(source, flags, library)
        for stale in set(BUILT.glob(f"{name}.*.so")) - {library}:
            stale.unlink(missing_ok=True)
    return library


def _compile(source: Path, flags: list[str], library: Path) -> None:
    import importlib.util
    import subprocess
    import tempfile

    zig = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
    compiler = zig if importlib.util.find_spec("ziglang") else ["cc"]
    BUILT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILT) as folder:
        part = Path(folder, library.name)
        command = [*compiler, *flags, f"-I{PACKAGE}", str(source), "-o", str(part), "-lm"]
        subprocess.run(command, check=True)
        part.replace(library)


def build_all() -> list[Path]:
    """Return every library of the package."""
    return [built(source, target) for source in sorted(PACKAGE.rglob("*.c")) for target in TARGETS]
