"""Real data, which lives beside the checkout (or at RTO_TF_DATA) and is never copied into it."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("RTO_TF_DATA", ROOT.parent / "shared" / "data"))


def data_path(name):
    """Returns the path of a data file, or skips the test where the file is absent."""
    path = DATA / name
    if not path.exists():
        pytest.skip(f"{name} is not in {DATA}; set RTO_TF_DATA to the folder of real data")
    return path


def score_file(name):
    """Returns the fit rows and the test rows of a score file, as data frames."""
    import pandas as pd

    rows = pd.read_csv(data_path(f"scores/{name}.csv.gz"))
    return rows[rows.split == "fit"], rows[rows.split == "test"]
