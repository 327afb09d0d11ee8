"""Reads and runs the code blocks of a docs page."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.data import DATA, ROOT


def blocks(page, language):
    """Returns the fenced blocks in `language` of a page, given by its path from the root."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, flags=re.MULTILINE | re.DOTALL)


def run(command, folder, may_warn=False):
    """Runs a command with this environment's programs first on PATH, and returns its output.

    It must give none of our warnings, from Python or from the command.
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT), "RTO_TF_DATA": str(DATA)}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert may_warn or not re.search("RTOWarning|^Warning: ", done.stderr, re.M), done.stderr
    return done.stdout


def run_python(page, folder):
    """Runs a page's Python blocks in order, as one script in `folder`, and returns its output."""
    code = blocks(page, "python")
    assert code, f"{page} has no Python block"
    script = Path(folder) / "page.py"
    script.write_text("\n".join(code), encoding="utf-8")
    return run([sys.executable, script], folder)


def run_shell(page, folder, may_warn=False):
    """Runs a page's shell blocks in order, as one script in `folder`, and returns its output."""
    code = blocks(page, "sh")
    assert code, f"{page} has no shell block"
    return run(["bash", "-euo", "pipefail", "-c", "\n".join(code)], folder, may_warn)
