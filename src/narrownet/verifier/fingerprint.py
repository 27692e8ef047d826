"""Tells this copy of narrownet from any other, even one with the same version number.

A pickled search holds its kernels' structures as bytes. Code with another layout would misread
them, and crash or drop open work, so a search may only be taken up by the code that saved it.
"""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


@cache
def fingerprint(package: Path = PACKAGE) -> str:
    """Return a hash of the package's source files, wherever it is installed."""
    digest = hashlib.sha256()
    for path in sorted(p for p in package.rglob("*") if p.suffix in (".py", ".c", ".h")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
