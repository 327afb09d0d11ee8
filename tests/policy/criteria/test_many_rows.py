"""Searches on the labels run on buckets once there are many rows, and lose nothing by it."""

import numpy as np
import pytest

import rto_tf
from rto_tf.buckets import row_buckets as buckets
from tests.support.problems import group_rates, seed_ranges

OPTIONS = [
    {"rho": "labels"},
    {"rho": "labels", "level_up": True},
    {"criterion": "true_positive_rate_parity", "rho": "labels"},
    {
        "criterion": "true_positive_rate_parity",
        "level_up": True,
        "favourable": "low",
        "rho": "labels",
    },
    {"criterion": "false_positive_rate_parity", "min_ratio": 0.8, "rho": "labels"},
    {"criterion": "equalized_odds", "rho": "labels"},
]
# For each rate that a criterion compares, the labels of the rows that count.
LABELS_COUNTED = {
    "statistical_parity": [(0, 1)],
    "true_positive_rate_parity": [(1,)],
    "false_positive_rate_parity": [(0,)],
    "equalized_odds": [(0,), (1,)],
}


def problem(seed, rows=120_000):
    """Smooth, skewed or partly tied scores, as probabilities or logits, some with weights."""
    random = np.random.default_rng(seed)
    groups = random.choice(3, rows, p=[0.6, 0.39, 0.01])
    chances = random.beta([2, 0.15, 0.6][seed % 3] * (1 + groups / 2), 2).clip(1e-9, 1 - 1e-9)
    labels = random.random(rows) < chances ** (1 + groups / 4)
    if seed % 3 == 2:
        chances = np.where(groups == 0, chances.round(1) * 0.98 + 0.003, chances)
    settings = {"epsilon": [0, 0.03][seed % 2], "labels": labels, "small_groups": "exact"}
    if seed % 4 == 3:
        chances = np.log(chances / (1 - chances))
        settings["score_type"] = "logit"
    return chances, groups, random.exponential(size=rows) if seed % 5 < 2 else None, settings


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("seeds", seed_ranges(2, 6))
def test_the_limit_is_met_exactly_at_the_accuracy_of_a_search_on_the_rows(
    options, seeds, monkeypatch
):
    for seed in seeds:
        scores, groups, weights, settings = problem(seed)
        policies = []
        for widest in (buckets._WIDEST, 1e-9):
            with monkeypatch.context() as patch:
                patch.setattr(buckets, "_WIDEST", widest)
                policy = rto_tf.fit(scores, groups, sample_weight=weights, **settings, **options)
            policies.append(policy)
        on_buckets, on_rows = (
            rto_tf.audit(each, scores, groups, settings["labels"], sample_weight=weights)
            for each in policies
        )
        assert on_buckets.accuracy > on_rows.accuracy - 1e-4, seed
        h = policies[0].predict(scores, groups)
        for labels in LABELS_COUNTED[policy.criterion]:
            rows = np.isin(settings["labels"], labels)
            rates = group_rates(h[rows], groups[rows], None if weights is None else weights[rows])
            assert rates.min() >= policy.min_ratio * rates.max() - policy.epsilon - 1e-8
        if policy.level_up:
            assert [each.lost for each in on_buckets.groups.values()] == [0, 0, 0]
