"""The median, and the scoring rate that it gives."""

import numpy as np
import pytest

import rto_tf
from rto_tf.stats.median import median_of


@pytest.mark.parametrize("seed", range(12))
def test_it_is_numpys_median_of_the_repeated_rows_in_any_batches(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 10.0 ** rng.integers(-3, 6), 30).round(rng.integers(0, 9))
    counts = rng.integers(0, 3, 30)
    batches = [(scores[rows], 1.0 * counts[rows]) for rows in np.split(np.arange(30), [0, 7])]
    assert median_of(lambda: batches) == np.median(np.repeat(scores, counts))


def test_the_scoring_rate_is_the_share_above_the_median_of_all_rows():
    scores = [300, 500, 700, 500, 800, 900, 100]
    sex = ["F", "F", "F", "M", "M", "M", None]
    measurement = rto_tf.measure(scores, sex, cutoff="median")
    assert [figures.yeses for figures in measurement.groups.values()] == [1, 2]
    assert "above the median of 500" in str(measurement)
    with pytest.raises(ValueError, match="makes decisions"):
        rto_tf.measure(scores, sex, cutoff="median", score_type="regression")
