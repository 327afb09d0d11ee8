"""Writes a model's scores on UCI Adult (Becker and Kohavi, 1996) to fit.csv and test.csv.

    python -m examples.adult_scores [--data DIR] [--out DIR]

The model is scikit-learn's gradient boosting, trained on other rows. Adult has no dates, so those
in test.csv are made up.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from examples import adult_data

KEPT = ["sex", "race", "age", "education"]


def scored(data: Path | None = None, model: Any = None, target: str = "label") -> pd.DataFrame:
    """Trains on 60% of Adult's training file, and scores the rest ("fit") and its test file."""
    rows, test = map(pd.DataFrame, adult_data.load(data))
    is_fit = np.random.default_rng(0).random(len(rows)) < 0.4
    splits = rows.assign(split=np.where(is_fit, "fit", "train")), test.assign(split="test")
    rows = pd.concat(splits, ignore_index=True)
    inputs = pd.get_dummies(rows.drop(columns=list({"split", "fnlwgt", "label", target})))
    model = HistGradientBoostingClassifier(random_state=0) if model is None else model
    seen = rows.split == "train"
    model.fit(inputs[seen], rows[target][seen])
    unseen = inputs[~seen]
    scores = model.predict_proba(unseen)[:, 1] if target == "label" else model.predict(unseen)
    return rows[~seen][["split", *KEPT]].assign(score=scores.round(6), label=rows[target])


def main(data: Path | None, out: Path) -> None:
    """Writes the two files."""
    rows = scored(data).rename_axis("id")
    fit, test = (rows[rows.split == name].drop(columns="split") for name in ("fit", "test"))
    days = pd.date_range("2025-01-01", "2025-04-10", len(test)).strftime("%Y-%m-%d")
    out.mkdir(parents=True, exist_ok=True)
    fit.to_csv(out / "fit.csv")
    test.assign(decided_at=days).to_csv(out / "test.csv")
    print(f"Wrote {len(fit):,} rows to fit.csv and {len(test):,} to test.csv.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="a folder with adult.data and adult.test")
    parser.add_argument("--out", type=Path, default=Path(), help="where to write")
    main(**vars(parser.parse_args()))
