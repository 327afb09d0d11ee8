"""Runs an export in a C program, through the loader that TF Serving uses."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.data import ROOT

PREFIX = ROOT / ".venvs" / "libtensorflow"


def compiled(folder):
    """Returns what runs an export, given its folder, a SignatureDef and inputs."""
    compiler = shutil.which("cc")
    if compiler is None or not (PREFIX / "built-from").exists():
        stop = pytest.fail if os.environ.get("RTO_TF_REQUIRE_ALL") == "1" else pytest.skip
        stop("needs a C compiler, and libtensorflow from `python3 scripts/libtensorflow.py`")
    program = folder / "run_model"
    library = PREFIX / "lib"
    code = Path(__file__).with_name("run_model.c")
    flags = [
        "-Wall",
        "-Werror",
        "-isystem",
        PREFIX / "include",
        f"-L{library}",
        f"-Wl,-rpath,{library}",
    ]
    libraries = ["-ltensorflow", "-ltensorflow_framework"]
    subprocess.run([compiler, code, "-o", program, *flags, *libraries], check=True)

    def run(folder, definition, inputs):
        feeds = [feed(definition.inputs[name], value) for name, value in inputs.items()]
        names = sorted(definition.outputs)
        command = [program, folder, *(definition.outputs[name].name for name in names)]
        done = subprocess.run(command, input="\n".join(feeds), capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        lines = [np.array(line.split(), dtype=float) for line in done.stdout.splitlines()]
        return dict(zip(names, lines, strict=True))

    return run


def feed(info, array):
    words = [info.name, info.dtype, array.ndim, *array.shape]
    for value in array.ravel().tolist():
        encoded = value.encode() if isinstance(value, str) else value
        words += [len(encoded), *encoded] if isinstance(encoded, bytes) else [value]
    return " ".join(map(str, words))
