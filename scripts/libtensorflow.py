"""Installs conda-forge's libtensorflow in .venvs/libtensorflow, for the tests of the C API.

    python3 scripts/libtensorflow.py

It needs only the standard library and micromamba, and does nothing when the library is there.
"""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from environment import ENVIRONMENTS, ROOT, run

PACKAGE = "libtensorflow=2.19.1=cpu*"


def install() -> Path:
    """Returns the prefix that holds include/ and lib/, installed on first use."""
    prefix = ENVIRONMENTS / "libtensorflow"
    stamp = prefix / "built-from"
    if stamp.exists() and stamp.read_text() == PACKAGE:
        return prefix
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        sys.exit("libtensorflow comes from conda-forge: put micromamba on PATH and run this again.")
    print(f"Setting up {prefix.relative_to(ROOT)} with {PACKAGE}", flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ("--override-channels", "--channel", "conda-forge")
    run(micromamba, "create", "--yes", "--quiet", "--prefix", prefix, *channel, PACKAGE)
    stamp.write_text(PACKAGE)
    return prefix


if __name__ == "__main__":
    install()
