"""Runs conda-forge's Bazel 6 on this checkout, without letting it download anything.

    python3 scripts/bazel.py test //:quick_test
    python3 scripts/bazel.py --env tfx-1.21 test //:tfx_components_test

Tests run with the Python of .venvs/ENV. It needs only the standard library and micromamba.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

from environment import ENVIRONMENTS, ROOT, conda_prefix

# Bazel would fetch these repositories, though all that it needs of them is built in.
FORWARDED = {
    "rules_cc": ("cc", "cc_binary cc_import cc_library cc_test cc_toolchain cc_toolchain_suite"),
    "rules_java": ("java", "java_binary java_import java_library java_runtime java_toolchain"),
    "rules_python": ("python", "py_binary py_library py_runtime py_test"),
}


def forwarding_repository(folder: Path, package: str, rules: str) -> Path:
    """Writes a repository whose rules are Bazel's native ones, and returns its folder."""
    (folder / package).mkdir(parents=True, exist_ok=True)
    (folder / "WORKSPACE").touch()
    (folder / package / "BUILD").touch()
    macros = [f"def {rule}(**kwargs):\n    native.{rule}(**kwargs)\n" for rule in rules.split()]
    (folder / package / "defs.bzl").write_text("\n".join(macros))
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--env", default="dev", help="an environment that exists under .venvs/")
    parser.add_argument("command", choices=["build", "test"])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="targets and flags for Bazel")
    args = parser.parse_args()
    python = ENVIRONMENTS / args.env / "bin"
    if not python.is_dir():
        parser.error(f"there is no {python.parent}; `make test` builds the environments")

    prefix = conda_prefix("bazel", "bazel=6")
    overrides = [
        f"--override_repository={name}={forwarding_repository(prefix / name, *content)}"
        for name, content in FORWARDED.items()
    ]
    flags = [
        "--spawn_strategy=local",
        "--experimental_repository_disable_download",
        "--experimental_convenience_symlinks=ignore",
        "--test_env=PATH",
        "--test_output=errors",
    ]
    path = os.pathsep.join([str(python), str(prefix / "bin"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "JAVA_HOME": str(prefix / "lib" / "jvm")}
    command = ["bazel", "--batch", args.command, *flags, *overrides, *args.arguments]
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
