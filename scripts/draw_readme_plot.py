"""Redraws docs/images/frontier.png, the README's plot, from scores on UCI Adult.

Usage: python scripts/draw_readme_plot.py SCORES

SCORES is a gzipped CSV with the columns split ("fit" or "test"), score, label and sex. The plot
in the repository is of a gradient-boosted model on Adult (Becker and Kohavi, 1996).
"""

import argparse
import csv
import gzip
from pathlib import Path

import rto_tf
from rto_tf.report import drawing
from rto_tf.report.plots import frontier_plot

EPSILON = 0.02
IMAGE = Path(__file__).resolve().parents[1] / "docs" / "images" / "frontier.png"


def read(path: Path, split: str) -> tuple[list[float], list[str], list[int]]:
    """Returns the scores, groups and labels of one split."""
    with gzip.open(path, "rt", encoding="utf-8", newline="") as stream:
        rows = [row for row in csv.DictReader(stream) if row["split"] == split]
    scores = [float(row["score"]) for row in rows]
    labels = [int(row["label"]) for row in rows]
    return scores, [row["sex"] for row in rows], labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=IMAGE)
    arguments = parser.parse_args()
    fit = read(arguments.scores, "fit")
    test = read(arguments.scores, "test")
    policy = rto_tf.fit(fit[0], fit[1], epsilon=EPSILON)
    audit = rto_tf.audit(policy, *test, held_out=True)
    epsilons = [step / 50 for step in range(10)]
    with drawing.style():
        figure = frontier_plot(rto_tf.frontier(*fit, test=test, epsilons=epsilons), audit)
        figure.savefig(arguments.output, dpi=160, metadata={"Software": None})
    print(audit)


if __name__ == "__main__":
    main()
