import numpy as np
import pytest

import rto_tf
from rto_tf.buckets.row_buckets import RowBuckets
from rto_tf.policy import fitter as fitting
from rto_tf.solvers.search import bracket_root
from tests.support import qp
from tests.support.data import score_file
from tests.support.problems import biased_rows, group_rates, random_rows

pytestmark = pytest.mark.filterwarnings("ignore:Groups with under", "ignore:`gamma`")

TYPES = ["probability", "logit", "margin", "regression"]


def random_options(seed, score_type, rho):
    random = np.random.default_rng([seed, 1])
    pick = lambda *choices: choices[random.integers(len(choices))]  # noqa: E731
    if score_type == "regression":
        options = {"output_range": pick(None, (-5, 25), (-5, None), (None, 25))}
        epsilon = pick(0, 0.5, 5)
        fixed = random.uniform(0, 20)
        if rho != "preserve":
            options["output_range"] = pick(options["output_range"], (0, 20))
    else:
        options = {"gamma": pick(0.01, 0.05, 0.3, 1)}
        epsilon = pick(0, 0, 0.05, 0.3)
        fixed = pick(0, 0.25, 0.5, 1, random.random())
        if score_type != "margin":
            options["cutoff"] = pick(0.5, 0.3)
    return {
        "score_type": score_type,
        "epsilon": epsilon,
        "rho": fixed if rho == "fixed" else rho,
        **options,
    }


def thresholds(policy):
    return np.array(list(policy.thresholds.values()))


@pytest.mark.parametrize("score_type", TYPES)
@pytest.mark.parametrize("rho", ["fixed", "optimal", "preserve"])
def test_predictions_match_a_qp_solver_and_close_the_gap(score_type, rho):
    for seed in range(60):
        scores, groups, weights = random_rows(seed, score_type)
        options = random_options(seed, score_type, rho)
        policy = rto_tf.fit(scores, groups, sample_weight=weights, **options)
        h = policy.predict(scores, groups)
        qp.assert_optimal(policy, h, scores, groups, weights, f"seed {seed}", **options)
        assert np.ptp(group_rates(h, groups, weights)) <= options["epsilon"] + 1e-9, seed


@pytest.mark.parametrize("rows", [None, 30_000], ids=["sorted", "bucketed"])
@pytest.mark.parametrize("rho", ["fixed", "optimal", "preserve"])
def test_the_order_of_the_rows_moves_no_threshold(rho, rows):
    for seed in range(15 if rows else 120):
        score_type = TYPES[seed % 4]
        scores, groups, weights = random_rows(seed, score_type, rows)
        options = random_options(seed, score_type, rho)
        order = np.random.default_rng(seed).permutation(len(scores))
        first = rto_tf.fit(scores, groups, sample_weight=weights, **options)
        shuffled = None if weights is None else weights[order]
        second = rto_tf.fit(scores[order], groups[order], sample_weight=shuffled, **options)
        np.testing.assert_allclose(
            thresholds(first), thresholds(second), rtol=0, atol=1e-9, err_msg=str(seed)
        )


@pytest.mark.parametrize("rho", ["fixed", "optimal", "preserve"])
def test_bucketing_many_rows_changes_nothing(rho, monkeypatch):
    for seed in range(32):
        score_type = TYPES[seed % 4]
        scores, groups, weights = random_rows(seed, score_type, rows=30_000)
        options = random_options(seed, score_type, rho)
        if seed % 5 == 0 and score_type != "regression":
            options["gamma"] = 1e-4
        fits = []
        for bucketed in (True, False):
            monkeypatch.setattr(fitting, "buckets_for", RowBuckets if bucketed else lambda *_: None)
            fits.append(
                rto_tf.fit(scores, groups, sample_weight=weights, small_groups="exact", **options)
            )
        np.testing.assert_allclose(*map(thresholds, fits), rtol=0, atol=1e-7, err_msg=str(seed))
        gap = np.ptp(group_rates(fits[0].predict(scores, groups), groups, weights))
        assert gap <= options["epsilon"] + 1e-9


def test_a_hand_worked_ramp():
    # γ = 1 and ρ = 1/2. In a: (0.2 - t) + (0.4 - t) = 1. In b: (0.8 - t) + (1 - t) = 1.
    policy = rto_tf.fit([0.2, 0.4, 0.8, 1.0], list("aabb"), score_type="margin", gamma=1, rho=0.5)
    assert dict(policy.thresholds) == pytest.approx({"a": -0.2, "b": 0.4})


def test_a_root_that_is_an_interval_takes_its_midpoint():
    # Half of a says yes for any t in [0.2, 0.8 - γ]; b is at 1/2 already, centred on 0.
    policy = rto_tf.fit(
        [0.2, 0.8, -0.5, 0.5], list("aabb"), score_type="margin", gamma=0.1, rho=0.5
    )
    assert dict(policy.thresholds) == pytest.approx({"a": 0.45, "b": -0.05})


@pytest.mark.parametrize(
    ("rho", "expected"), [(0, {"a": 0.8, "b": 0.5}), (1, {"a": -0.05, "b": -0.6})]
)
def test_a_root_with_no_end_takes_its_finite_one(rho, expected):
    policy = rto_tf.fit(
        [0.2, 0.8, -0.5, 0.5], list("aabb"), score_type="margin", gamma=0.1, rho=rho
    )
    assert dict(policy.thresholds) == pytest.approx(expected)


def test_optimal_thresholds_balance_even_on_a_jump():
    for seed in range(100):
        scores, groups, weights = random_rows(seed)
        policy = rto_tf.fit(
            scores, groups, sample_weight=weights, epsilon=0.1 * (seed % 2), rho="optimal"
        )
        assert np.average(
            thresholds(policy), weights=np.bincount(groups, weights)
        ) == pytest.approx(0, abs=1e-10)


def test_regression_shifts_each_mean_to_the_edge_of_the_band():
    policy = rto_tf.fit([10, 20, 30, 40], list("aabb"), score_type="regression", epsilon=4)
    assert policy.predict([10, 20, 30, 40], list("aabb")) == pytest.approx([18, 28, 22, 32])


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e7), (0, 5)])
def test_regression_works_in_any_units(scale, offset):
    scores, groups, _ = random_rows(4, "regression")
    plain = rto_tf.fit(scores, groups, score_type="regression", epsilon=1)
    moved = rto_tf.fit(scale * scores + offset, groups, score_type="regression", epsilon=scale)
    np.testing.assert_allclose(thresholds(moved), scale * thresholds(plain), rtol=1e-7)


def test_a_group_inside_the_band_keeps_the_base_rate_at_a_low_cutoff():
    scores = np.random.default_rng(0).random(200_000) * 0.2
    groups = np.arange(len(scores)) % 2
    h = rto_tf.fit(scores, groups, cutoff=0.05, epsilon=0.1).predict(scores, groups)
    assert h.mean() == pytest.approx((scores > 0.05).mean(), abs=1e-3)


def test_whole_weights_are_repeated_rows():
    scores, groups, _ = biased_rows(300)
    weights = np.random.default_rng(0).integers(0, 4, 300)
    weighted = rto_tf.fit(scores, groups, sample_weight=weights * 1e-200)
    repeated = rto_tf.fit(scores.repeat(weights), groups.repeat(weights))
    assert dict(weighted.thresholds) == pytest.approx(dict(repeated.thresholds), abs=1e-10)


@pytest.mark.parametrize("cutoff", [0.5, 0.3])
def test_rho_from_labels_beats_every_fixed_rho_on_a_grid(cutoff):
    scores, groups, labels = biased_rows(600)
    weights = np.random.default_rng(1).exponential(size=600)

    def gain(**options):
        policy = rto_tf.fit(scores**3, groups, cutoff=cutoff, sample_weight=weights, **options)
        return np.average(policy.predict(scores**3, groups) * (labels - cutoff), weights=weights)

    best_on_grid = max(gain(rho=rho) for rho in np.linspace(0, 1, 401))
    assert gain(rho="labels", labels=labels) >= best_on_grid - 2e-5


def test_a_hundred_thousand_groups_reach_parity():
    groups = np.arange(300_000) % 100_000
    scores = np.random.default_rng(0).random(len(groups))
    h = rto_tf.fit(scores, groups, gamma=0.01).predict(scores, groups)
    assert np.ptp(np.bincount(groups, h) / 3) <= 1e-9


@pytest.mark.parametrize(
    "function",
    [lambda x: 0.3 - x, lambda x: 1.0 if x < 0.3 else -1e-9, lambda x: max(0.3 - x, 0) ** 3],
)
def test_a_root_is_bracketed_on_slopes_jumps_and_flats(function):
    left, right = bracket_root(function, -1, 1, 1e-12)
    assert left <= 0.3 <= right <= left + 1e-12


PROTOTYPE = [
    ("adult_hgb", "sex", 0.8502),
    ("adult_rf", "sex", 0.8388),
    ("adult_knn", "sex", 0.8107),
    ("adult_hgb", "race", 0.8712),
    ("dccc_hgb", "sex", 0.8192),
    ("dccc_knn", "sex", 0.8032),
]


@pytest.mark.parametrize(("name", "feature", "expected"), PROTOTYPE)
@pytest.mark.parametrize(
    ("power", "rho", "tolerance"), [(1, "optimal", 0.001), (2, "labels", 0.003)]
)
def test_accuracy_on_real_scores_matches_an_independent_prototype(
    name, feature, expected, power, rho, tolerance
):
    fit, test = score_file(name)
    policy = rto_tf.fit(fit.score**power, fit[feature], rho=rho, labels=fit.label)
    h = policy.predict(test.score**power, test[feature])
    assert np.where(test.label, h, 1 - h).mean() == pytest.approx(expected, abs=tolerance)
