"""Loads the compiled kernels.

A kernel is a C file beside the module that calls it. Each `.c` file is one library; the `.h` files
that it includes, from beside it or by their path in the package, hold its parts. Calls go through
ctypes, which lets other threads run meanwhile.
"""

import ctypes
from functools import cache
from pathlib import Path

from narrownet.native.build import TARGETS, built


@cache
def library(source: Path) -> ctypes.CDLL:
    """Return the code of a C file, as compiled for this processor."""
    return ctypes.CDLL(str(built(source.resolve(), target())))


@cache
def target() -> str:
    """Return the name of the best build that this processor can run."""
    probe = Path(__file__).resolve().with_name("processor.c")
    wide = "avx2" in TARGETS and ctypes.CDLL(str(built(probe, "baseline"))).has_avx2()
    return "avx2" if wide else "baseline"
