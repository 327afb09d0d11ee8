"""Installs conda-forge's libtensorflow in .venvs/libtensorflow, for the tests of the C API.

    python3 scripts/libtensorflow.py

It needs only the standard library and micromamba, and does nothing when the library is there.
"""

from environment import conda_prefix

if __name__ == "__main__":
    conda_prefix("libtensorflow", "libtensorflow=2.19.1=cpu*")
