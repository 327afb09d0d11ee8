import itertools
import re
import warnings

import numpy as np
import pytest
from scipy import stats

import rto_tf
from tests.support import qp
from tests.support.data import score_file

pytestmark = pytest.mark.filterwarnings("ignore:Groups with under")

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
    # Each five rows are one knot, at their mean: a has 0 and 10, and b has 100 and 130.
    scores = np.add.outer([0, 10, 100, 130], [-2, -1, 0.5, 1, 1.5]).ravel()
    policy = rto_tf.fit(scores, ["a"] * 10 + ["b"] * 10, **OPTIONS)
    assert policy.predict([0, 10, 100, 130], list("aabb")) == pytest.approx([50, 70, 50, 70])
    # Between its knots a curve is straight, and beyond them it has the slope 1.
    assert policy.predict([5, -3, 12], list("aaa")) == pytest.approx([60, 47, 72])
    assert not policy.thresholds


def test_the_change_is_about_that_of_a_qp_solver():
    for seed in range(8):
        random = np.random.default_rng(seed)
        count = random.integers(2, 4)
        steps = random.integers(0, 40)
        means = np.arange(count)[:, None]
        spreads = random.uniform(0.5, 2, (count, 1))
        scores = np.sort(random.normal(2 * means, spreads, (count, 200)))
        rows = scores.ravel(), np.arange(count).repeat(200)
        h = rto_tf.fit(*rows, epsilon=steps / 200, **OPTIONS).predict(*rows)
        best = qp.equal_distributions(scores, steps).ravel()
        assert np.mean((h - rows[0]) ** 2) == pytest.approx(np.mean((best - rows[0]) ** 2), 0.02)
        assert np.median(abs(h - best)) < 0.02, seed


def test_the_gap_on_the_fit_rows_is_within_its_allowance_and_the_order_is_kept():
    for seed in range(40):
        scores, groups = problem(seed)
        epsilon = [0, 0.01, 0.1, 0.33][seed % 4]
        policy = rto_tf.fit(scores, groups, epsilon=epsilon, **OPTIONS)
        h = policy.predict(scores, groups)
        result = rto_tf.audit(policy, scores, groups)
        assert distance(h, groups) <= epsilon + 0.005 + 10 / np.bincount(groups).min(), seed
        assert result.gap_before == pytest.approx(distance(scores, groups)), seed
        # Values that differ by rounding alone count as tied in an audit, and as apart in SciPy.
        assert -1e-9 <= distance(h, groups) - result.gap <= 1 / np.bincount(groups).min() + 1e-9, (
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
    repeated = rto_tf.fit(*rows, epsilon=0.1, **OPTIONS)
    # A knot needs five rows whatever they weigh, so the two are alike only within the slack.
    both = np.concatenate([weighted.predict(*rows), repeated.predict(*rows)])
    sides = np.repeat([0, 1], len(rows[0]))
    assert distance(both, sides) <= 0.005 + 10 / np.bincount(groups).min()
    result = rto_tf.audit(weighted, scores, groups, sample_weight=weights)
    assert result.gap_before == pytest.approx(distance(*rows))


def test_groups_that_are_close_enough_are_not_changed_even_with_ties():
    random = np.random.default_rng(0)
    scores = random.integers(0, 6, 4000) / 3
    groups = random.integers(0, 3, 4000)
    policy = rto_tf.fit(scores, groups, epsilon=0.1, **OPTIONS)
    assert (policy.predict(scores, groups) == scores).all()
    assert "score unchanged" in str(policy)


def tied_problem(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 2 + seed % 2, [600, 6000][seed // 2 % 2])
    scores = random.normal(groups * random.uniform(0.2, 1), 1)
    kinds = [
        scores.round(),
        scores.clip(0),
        np.where(groups, scores, scores.round()),
        scores.round(1),
    ]
    return kinds[seed // 4 % 4], groups


def test_tied_scores_meet_epsilon_or_the_error_gives_the_least_that_they_can():
    refused = 0
    for seed in range(32):
        scores, groups = tied_problem(seed)
        epsilon = [0, 0.05][seed // 16]
        try:
            policy = rto_tf.fit(scores, groups, epsilon=epsilon, **OPTIONS)
        except ValueError as error:
            epsilon = float(re.search(r"works here is epsilon=(.*)\.$", str(error))[1])
            refused = refused + 1
            policy = rto_tf.fit(scores, groups, epsilon=epsilon, **OPTIONS)
            with pytest.raises(ValueError, match="Tied scores cannot be split"):
                rto_tf.fit(scores, groups, epsilon=epsilon - 0.001, **OPTIONS)
        h = policy.predict(scores, groups).round(9)
        assert distance(h, groups) <= epsilon + 0.005 + 10 / np.bincount(groups).min(), seed
        assert distance(h, groups) <= distance(scores, groups), seed
        assert len(np.unique(h)) > 3, seed
    assert 2 < refused < 16


def test_tied_real_scores_move_only_onto_shared_values_and_the_gap_never_widens():
    fit, _ = score_file("dccc_knn")
    scores = fit.score.to_numpy()
    groups = fit.sex.to_numpy()
    result = rto_tf.frontier(scores, groups, None, epsilons=np.arange(11) / 100, **OPTIONS)
    for point in result.points:
        h = point.policy.predict(scores, groups).round(9)
        assert distance(h, groups) <= min(point.epsilon + 0.01, distance(scores, groups))
        assert np.isin(h, scores.round(9)).mean() > 0.999


def test_a_curve_holds_nobodys_own_score():
    for seed in range(20):
        scores, groups = problem(seed)
        weights = [None, np.random.default_rng(seed).pareto(1, len(scores))][seed % 2]
        groups[:3] = 9
        policy = rto_tf.fit(scores, groups, sample_weight=weights, epsilon=seed / 200, **OPTIONS)
        stored = np.concatenate([np.ravel(curve) for curve in policy.curves.values()])
        assert not np.isclose(stored[:, None], scores[::3], rtol=1e-12, atol=0).any(), seed


def test_probabilities_get_parity_at_every_cutoff_and_stay_in_range():
    random = np.random.default_rng(0)
    groups = random.integers(0, 2, 20_000)
    scores = random.beta(2 + 3 * groups, 3)
    policy = rto_tf.fit(scores, groups, output_range=(0, 1), **OPTIONS)
    h = policy.predict(scores, groups)
    for cutoff in np.linspace(0.05, 0.95, 19):
        assert abs((h[groups == 0] > cutoff).mean() - (h[groups == 1] > cutoff).mean()) < 0.003
    assert policy.predict([-5, 5], [0, 1]).tolist() == [0, 1]


def test_a_sketch_gives_the_curves_of_its_rows_or_is_refused():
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
    with pytest.raises(ValueError, match="fit on narrower buckets"):
        rto_tf.fit_sketch(coarse, criterion="distribution_parity", epsilon=0.05)


@pytest.mark.parametrize(("epsilon", "change"), [(0, 0.0164), (0.1, 0.0079), (0.2, 0.0038)])
def test_the_change_on_real_scores_matches_an_independent_prototype(epsilon, change):
    fit, _ = score_file("crime_hgb")
    h = rto_tf.fit(fit.score, fit.black_share, epsilon=epsilon, **OPTIONS).predict(
        fit.score, fit.black_share
    )
    assert np.mean((h - fit.score) ** 2) == pytest.approx(change, abs=2e-4)


def test_a_limit_in_the_targets_units_is_not_taken_for_a_distance():
    with pytest.raises(ValueError, match="allows any gap"):
        rto_tf.fit(*problem(0), epsilon=100, **OPTIONS)
