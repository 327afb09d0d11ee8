"""Builds a virtual environment under .venvs/ from a lock file in requirements/.

    python3 scripts/environment.py dev

It needs only the standard library, and does nothing when the environment is up to date.
"""

from __future__ import annotations

import argparse
import hashlib
import shutil
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = ROOT / ".venvs"
UV_VERSION = "0.13.15"


def run(*command: str | Path) -> None:
    subprocess.run([str(part) for part in command], check=True, cwd=ROOT)


def uv() -> Path:
    """Returns uv, installed on first use: pip takes minutes to resolve what uv does in seconds."""
    folder = ENVIRONMENTS / "uv"
    program = folder / "bin" / "uv"
    if not program.exists():
        venv.create(folder, with_pip=True, clear=True)
        run(folder / "bin" / "python", "-m", "pip", "install", "--quiet", f"uv=={UV_VERSION}")
    return program


def conda_prefix(name: str, *packages: str) -> Path:
    """Installs packages from conda-forge into .venvs/NAME, once, and returns that folder."""
    prefix = ENVIRONMENTS / name
    stamp = prefix / "built-from"
    if not stamp.exists() or stamp.read_text() != " ".join(packages):
        if not shutil.which("micromamba"):
            sys.exit(f"{packages[0]} comes from conda-forge: put micromamba on PATH and try again.")
        print(f"Setting up {prefix.relative_to(ROOT)} with {' '.join(packages)}", flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ("--override-channels", "--channel", "conda-forge")
        run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages)
        stamp.write_text(" ".join(packages))
    return prefix


def build(name: str, python: str | Path = sys.executable, options: Sequence[str] = ()) -> Path:
    """Installs requirements/NAME.txt and this checkout into .venvs/NAME, and returns that folder.

    `options` go to `uv pip install`.
    """
    folder = ENVIRONMENTS / name
    lock = ROOT / "requirements" / f"{name}.txt"
    stamp = folder / "built-from"
    digest = hashlib.sha256(lock.read_bytes() + (ROOT / "setup.py").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return folder
    print(f"Setting up {folder.relative_to(ROOT)} from {lock.relative_to(ROOT)}", flush=True)
    if not stamp.exists():
        shutil.rmtree(folder, ignore_errors=True)
        run(uv(), "venv", "--quiet", "--python", python, folder)
    install = (uv(), "pip", "install", "--quiet", "--python", folder, "--no-deps")
    # Without bytecode, importing TensorFlow or TFX takes several times as long.
    run(*install, "--compile-bytecode", *options, "--requirement", lock)
    run(*install, "--editable", ROOT)
    stamp.write_text(digest)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the name of a lock file in requirements/, without .txt")
    name = parser.parse_args().name
    if sys.version_info < (3, 10):  # noqa: UP036 (this script runs before any version check)
        sys.exit(f"rto-tf needs Python 3.10 or newer; this is {sys.version.split()[0]}.")
    build(name)
