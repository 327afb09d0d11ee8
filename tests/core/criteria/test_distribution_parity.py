import itertools
import warnings

import numpy as np
import pytest
from scipy import stats

import rto_tf
from rto_tf import RTOWarning
from tests.support import qp
from tests.support.data import score_file

pytestmark = pytest.mark.filterwarnings("ignore:Groups with under", "error:Tied scores")

OPTIONS = {"criterion": "distribution_parity", "score_type": "regression"}


def distance(values, groups):
    pairs = itertools.combinations([values[groups == g] for g in np.unique(groups)], 2)
    return max(stats.ks_2samp(*pair, method="asymp").statistic for pair in pairs)


def problem(seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([8, 60, 700, 9000], random.integers(2, 5))
    draws = [random.normal, random.lognormal, lambda a, b, size: a + b * random.pareto(1.5, size)]
    parts = [draws[random.integers(3)](random.normal(), random.uniform(0.2, 2), n) for n in sizes]
    return np.concatenate(parts) * 10.0 ** random.integers(-6, 7), np.arange(len(sizes)).repeat(
        sizes
    )


def test_a_hand_worked_barycentre():
    policy = rto_tf.fit([0, 10, 100, 130], list("aabb"), **OPTIONS)
    assert policy.predict([0, 10, 100, 130], list("aabb")) == pytest.approx([50, 70, 50, 70])
    # Between its knots a curve is straight, and beyond them it has the slope 1.
    assert policy.predict([5, -3, 12], list("aaa")) == pytest.approx([60, 47, 72])
    assert not policy.thresholds


def test_the_change_is_that_of_a_qp_solver():
    for seed in range(40):
        random = np.random.default_rng(seed)
        count, steps = random.integers(2, 5), random.integers(0, 12)
        scores = np.sort(random.normal(*random.uniform(0.3, 3, (2, count, 1)), (count, 20)))
        rows = scores.ravel(), np.arange(count).repeat(20)
        h = rto_tf.fit(*rows, epsilon=steps / 20, **OPTIONS).predict(*rows)
        np.testing.assert_allclose(
            h, qp.equal_distributions(scores, steps).ravel(), atol=1e-5, err_msg=str(seed)
        )


def test_the_gap_on_the_fit_rows_is_within_its_allowance_and_the_order_is_kept():
    for seed in range(40):
        (scores, groups), epsilon = problem(seed), [0, 0.01, 0.1, 0.33][seed % 4]
        policy = rto_tf.fit(scores, groups, epsilon=epsilon, **OPTIONS)
        h = policy.predict(scores, groups)
        found = rto_tf.audit(policy, scores, groups)
        assert distance(h, groups) <= epsilon + 0.005 + 3 / np.bincount(groups).min(), seed
        assert found.gap_before == pytest.approx(distance(scores, groups)), seed
        # Values that differ by rounding alone count as tied in an audit, and as apart in SciPy.
        assert -1e-9 <= distance(h, groups) - found.gap <= 1 / np.bincount(groups).min() + 1e-9, (
            seed
        )
        assert (
            np.diff(h[np.lexsort((scores, groups))])[np.diff(groups) == 0] >= -1e-12 * abs(h).max()
        ).all()
        assert max(len(at) for at, _ in policy.curves.values()) <= 1000


def test_whole_weights_are_repeated_rows():
    scores, groups = problem(2)
    weights = np.random.default_rng(0).integers(1, 4, len(scores))
    weighted = rto_tf.fit(scores, groups, sample_weight=weights, epsilon=0.1, **OPTIONS)
    rows = scores.repeat(weights), groups.repeat(weights)
    np.testing.assert_allclose(
        weighted.predict(*rows), rto_tf.fit(*rows, epsilon=0.1, **OPTIONS).predict(*rows)
    )
    found = rto_tf.audit(weighted, scores, groups, sample_weight=weights)
    assert found.gap_before == pytest.approx(distance(*rows))


def test_groups_that_are_close_enough_are_not_changed_even_with_ties():
    random = np.random.default_rng(0)
    scores, groups = random.integers(0, 6, 4000) / 3, random.integers(0, 3, 4000)
    policy = rto_tf.fit(scores, groups, epsilon=0.1, **OPTIONS)
    assert (policy.predict(scores, groups) == scores).all()
    assert "score unchanged" in str(policy)


def test_ties_that_keep_the_gap_open_are_warned_of_with_the_gap_reached():
    random = np.random.default_rng(0)
    groups = random.integers(0, 2, 4000)
    scores = random.normal(groups).round()
    scores[groups == 1] = random.normal(size=groups.sum())
    with pytest.warns(RTOWarning, match="Tied scores cannot be split") as caught:
        policy = rto_tf.fit(scores, groups, epsilon=0.01, **OPTIONS)
    assert caught[0].message.fields["gap"] == pytest.approx(
        distance(policy.predict(scores, groups), groups)
    )


def test_probabilities_get_parity_at_every_cutoff_and_stay_in_range():
    random = np.random.default_rng(0)
    groups = random.integers(0, 2, 20_000)
    scores = random.beta(2 + 3 * groups, 3)
    policy = rto_tf.fit(scores, groups, output_range=(0, 1), **OPTIONS)
    h = policy.predict(scores, groups)
    for cutoff in np.linspace(0.05, 0.95, 19):
        assert abs((h[groups == 0] > cutoff).mean() - (h[groups == 1] > cutoff).mean()) < 0.003
    assert policy.predict([-5, 5], [0, 1]).tolist() == [0, 1]


def test_a_sketch_gives_the_curves_of_its_rows_or_warns():
    random = np.random.default_rng(0)
    groups = random.integers(0, 2, 20_000)
    scores = random.normal(groups, 1 + groups)
    fine, coarse = (rto_tf.Sketch("regression", (-10, 10), n) for n in (10_000, 30))
    for sketch in (fine, coarse):
        sketch.update(scores, groups)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        policy = rto_tf.fit_sketch(fine, criterion="distribution_parity", epsilon=0.05)
    assert distance(policy.predict(scores, groups), groups) == pytest.approx(0.05, abs=0.004)
    assert (
        rto_tf.audit_sketch(policy, coarse).gap_bound
        > rto_tf.audit(policy, scores, groups).gap_bound
    )
    with pytest.warns(RTOWarning, match="buckets") as caught:
        rto_tf.fit_sketch(coarse, criterion="distribution_parity", epsilon=0.05)
    assert "buckets could move" in str(caught[-1].message)


@pytest.mark.parametrize(("epsilon", "change"), [(0, 0.0164), (0.1, 0.0079), (0.2, 0.0038)])
def test_the_change_on_real_scores_matches_an_independent_prototype(epsilon, change):
    fit, _ = score_file("crime_hgb")
    h = rto_tf.fit(fit.score, fit.black_share, epsilon=epsilon, **OPTIONS).predict(
        fit.score, fit.black_share
    )
    assert np.mean((h - fit.score) ** 2) == pytest.approx(change, abs=2e-4)


def test_a_limit_in_the_targets_units_is_not_taken_for_a_distance():
    with pytest.warns(RTOWarning, match="allows any gap"):
        rto_tf.fit(*problem(0), epsilon=100, **OPTIONS)
