"""The table of errors and calibration, beside scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

import rto_tf


@pytest.mark.parametrize("seed", range(6))
def test_every_rate_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    group = rng.choice(list("abc"), 400)
    labels = rng.integers(2, size=400)
    yes = 1 * (rng.random(400) < 0.3 + 0.4 * labels)
    weights = rng.uniform(0.5, 2, 400) if seed % 2 else np.ones(400)
    measurement = rto_tf.measure(yes, group, labels, sample_weight=weights)
    for name, figures in measurement.groups.items():
        y, h, w = (column[group == name] for column in (labels, yes, weights))
        (npv, ppv), (tnr, tpr), *_ = metrics.precision_recall_fscore_support(y, h, sample_weight=w)
        expected = {
            "rate": np.average(h, weights=w),
            "true_positive_rate": tpr,
            "false_negative_rate": 1 - tpr,
            "true_negative_rate": tnr,
            "false_positive_rate": 1 - tnr,
            "precision": ppv,
            "negative_predictive_value": npv,
            "base_rate": np.average(y, weights=w),
        }
        assert {n: getattr(figures, n) for n in figures.intervals} == pytest.approx(expected)
        assert all(low < expected[n] < high for n, (low, high) in figures.intervals.items())
        row = measurement.to_frame().loc[name]
        assert row["precision_interval_low"] == figures.intervals["precision"][0]


def test_a_group_with_no_yes_has_no_precision():
    measurement = rto_tf.measure([0, 0, 1, 0], list("aabb"), [1, 0, 1, 0], counts=[10, 30, 20, 20])
    figures = measurement.groups["a"]
    assert (figures.precision, figures.intervals["precision"]) == (None, None)
    assert (figures.negative_predictive_value, figures.base_rate) == pytest.approx((0.75, 0.25))


def test_labels_that_the_declined_mostly_lack_do_not_raise_the_base_rate():
    yes = [1, 1, 0, 0, 0] * 2
    labels = [1, 0, 1, 0, None] * 2
    measurement = rto_tf.measure(yes, list("aaaaabbbbb"), labels, counts=[80, 20, 2, 8, 90] * 2)
    figures = measurement.groups["a"]
    assert (
        figures.base_rate,
        figures.precision,
        figures.negative_predictive_value,
    ) == pytest.approx((0.5, 0.8, 0.8))
    # The interval rests on the 10 labelled noes, and not on all 100.
    assert figures.intervals["negative_predictive_value"][0] < 0.4


def test_calibration_tells_a_calibrated_group_from_one_that_is_not():
    rng = np.random.default_rng(0)
    scores = rng.random(8000)
    group = np.repeat(list("ab"), 4000)
    labels = rng.random(8000) < np.where(group == "a", scores, scores**2)
    calibration = rto_tf.measure(scores, group, labels, cutoff=0.5).evidence.calibration
    x, (_, low, high) = calibration.curve(0, 0.95)
    assert len(x) > 7
    assert ((low < x) & (x < high)).all()
    x, (_, low, high) = calibration.curve(1, 0.95)
    assert ((low < x**2) & (x**2 < high)).all()
    assert (high < x).sum() > 5
