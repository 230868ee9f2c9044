"""Identifies the code that turns a kernel's description into IR, so that a warm start need not generate any."""

from __future__ import annotations

import hashlib
from pathlib import Path


def digest() -> str:
    package = Path(__file__).parents[2]
    files = sorted(file for folder in ("graph", "compiler", "backends/cpu") for file in (package / folder).glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


AT_IMPORT = digest()
