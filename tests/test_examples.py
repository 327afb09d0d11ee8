"""The demo and the regression example, as a user runs them."""

import re
import sys

import pytest
from matplotlib.image import imread

import rto_tf
from examples import adult_data
from tests.support import docs
from tests.support.data import DATA, ROOT

# Without the real data at hand, the examples download it.
DATA_FLAGS = ["--data", DATA] if (DATA / "adult.data.gz").exists() else []


@pytest.mark.slow
def test_the_demo_closes_the_gap_for_under_three_points_of_accuracy(tmp_path):
    command = [sys.executable, "-m", "examples.demo", "--out", tmp_path, *DATA_FLAGS]
    figures = re.findall(r"^(?:gap|accuracy) +(\S+) +(\S+)$", docs.run(command, ROOT), re.MULTILINE)
    (gap_before, gap), (accuracy_before, accuracy) = (map(float, pair) for pair in figures)
    assert gap_before == pytest.approx(0.17, abs=0.02)
    assert gap < 0.025
    assert 0.82 < accuracy_before - 0.03 < accuracy
    assert set(rto_tf.Policy.load(tmp_path / "fair").thresholds) == {"Female", "Male"}
    assert imread(tmp_path / "thresholds.png").std() > 0


@pytest.mark.slow
def test_the_regression_example_brings_the_means_near_epsilon():
    printed = docs.run([sys.executable, "-m", "examples.regression", *DATA_FLAGS], ROOT)
    before, after = map(float, re.search(r"Gap: (\S+) before, (\S+) after", printed).groups())
    assert before > 4
    assert after == pytest.approx(0.5, abs=0.4)


@pytest.mark.parametrize(
    ("name", "message"),
    [("adult.data", "checksum"), ("adult.data.gz", "checksum"), ("other", "holds neither")],
)
def test_data_that_is_not_adult_is_refused(name, message, tmp_path):
    (tmp_path / name).write_text("39, State-gov\n")
    with pytest.raises(ValueError, match=message):
        adult_data.load(tmp_path)
