"""Builds an environment with TFX under .venvs/, and prints its folder.

    python3 scripts/tfx_environment.py 1.21      that version, or a non-zero exit status
    python3 scripts/tfx_environment.py 1.16
    python3 scripts/tfx_environment.py newest    the newest that loads here, or exit status 3

It needs only the standard library. Progress goes to standard error.
"""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from environment import ENVIRONMENTS, build, conda_prefix, run, uv

NONE_LOADS = 3
SYSROOT_GLIBC = "2.39"
LOAD_TEST = "import ml_metadata, tensorflow_model_analysis, tfx.components, tfx_bsl.public.tfxio"


class Needs(NamedTuple):
    pythons: tuple[str, ...]
    glibc: tuple[int, int]


# Newest first.
VERSIONS = {
    "1.21": Needs(pythons=("3.11", "3.12", "3.13", "3.10"), glibc=(2, 39)),
    "1.16": Needs(pythons=("3.10",), glibc=(2, 17)),
}


class UnavailableError(Exception):
    """This machine cannot run a version of TFX."""


def output(*command: str | Path) -> str:
    """Returns what a command prints, or "" if it is absent or fails."""
    try:
        done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    except OSError:
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


def installed_pythons(version: str) -> Iterator[str | Path]:
    yield sys.executable
    yield f"python{version}"
    pyenv = Path(output("pyenv", "root") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{version}.*/bin/python"), reverse=True)
    yield output(uv(), "python", "find", "--no-project", version)


def find_python(versions: tuple[str, ...]) -> Path:
    """Returns an interpreter of one of `versions`, and installs one if the machine has none."""
    ask = "import sys; print('%d.%d' % sys.version_info[:2], sys._base_executable)"
    for version in versions:
        for python in installed_pythons(version):
            its_version, _, path = output(python, "-c", ask).partition(" ")
            if its_version == version:
                return Path(path).resolve()
    version = versions[0]
    if shutil.which("micromamba"):
        return (conda_prefix(f"python-{version}", f"python={version}") / "bin/python").resolve()
    folder = ENVIRONMENTS / "pythons"
    output(uv(), "python", "install", "--no-bin", "--install-dir", folder, version)
    for python in folder.glob(f"cpython-{version}.*/bin/python"):
        return python.resolve()
    raise UnavailableError(f"it needs Python {' or '.join(versions)}; install it and try again")


def use_newer_glibc(folder: Path, python: Path) -> None:
    """Gives an environment its own copy of the interpreter, linked to conda-forge's glibc."""
    link = folder / "bin" / "python"
    if not link.is_symlink():
        return
    prefix = conda_prefix("glibc", f"sysroot_linux-64={SYSROOT_GLIBC}", "libstdcxx>=14", "patchelf")
    glibc = prefix / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    system = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64"]
    search = ":".join(map(str, [glibc, prefix / "lib", python.parent.parent / "lib", *system]))
    copy = shutil.copy(python, link.with_name("python-patched"))
    patchelf = prefix / "bin" / "patchelf"
    run(patchelf, "--set-interpreter", glibc / "ld-linux-x86-64.so.2", copy)
    run(patchelf, "--force-rpath", "--set-rpath", search, copy)
    # A wheel with a search path of its own would load the system's older copy of these.
    for library in ("libstdc++.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"):
        run(patchelf, "--add-needed", library, copy)
    os.replace(copy, link)


def glibc_is_older_than(wanted: tuple[int, int]) -> bool:
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(int(part) for part in version.split(".")[:2]) < wanted


def build_tfx(version: str) -> Path:
    """Builds .venvs/tfx-VERSION, sees that TFX loads in it, and returns that folder."""
    needs = VERSIONS[version]
    borrow_glibc = glibc_is_older_than(needs.glibc)
    if borrow_glibc and not (shutil.which("micromamba") and platform.machine() == "x86_64"):
        raise UnavailableError(
            f"it needs glibc {needs.glibc[0]}.{needs.glibc[1]} and this machine has "
            f"{platform.libc_ver()[1]}; on x86-64, micromamba would let this script borrow one"
        )
    wheels = ["--python-platform", f"x86_64-manylinux_{SYSROOT_GLIBC.replace('.', '_')}"]
    try:
        python = find_python(needs.pythons)
        folder = build(f"tfx-{version}", python, wheels if borrow_glibc else [])
        if borrow_glibc:
            use_newer_glibc(folder, python)
        built = (folder / "built-from").read_text()
        loaded = folder / "loaded"
        if not loaded.exists() or loaded.read_text() != built:
            # Importing TFX is noisy, so its output is shown only if it fails.
            test = [str(folder / "bin" / "python"), "-c", LOAD_TEST]
            subprocess.run(test, check=True, capture_output=True, text=True)
            loaded.write_text(built)
    except subprocess.CalledProcessError as error:
        print(error.stderr or "", end="", file=sys.stderr)
        raise UnavailableError(f"`{' '.join(error.cmd)}` failed, as shown above") from error
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("version", choices=[*VERSIONS, "newest"])
    wanted = parser.parse_args().version
    # Callers read the folder from standard output, so the installers write to standard error.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as result:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for version in VERSIONS if wanted == "newest" else [wanted]:
            try:
                print(build_tfx(version), file=result)
                return 0
            except UnavailableError as reason:
                print(f"TFX {version} does not load on this machine: {reason}.", file=sys.stderr)
    if wanted == "newest":
        print("No supported version of TFX loads on this machine.", file=sys.stderr)
        return NONE_LOADS
    return 1


if __name__ == "__main__":
    sys.exit(main())
