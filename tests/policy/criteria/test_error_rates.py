"""Equal true positive rates, equal false positive rates, and equalized odds."""

import numpy as np
import pandas as pd
import pytest

import rto_tf
from rto_tf import RTOWarning
from tests.support import qp
from tests.support.data import score_file
from tests.support.limits import objections
from tests.support.problems import (
    biased_rows,
    error_rate_gap,
    random_labels,
    random_rows,
    seed_ranges,
)

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

TPR = "true_positive_rate_parity"
FPR = "false_positive_rate_parity"
ODDS = "equalized_odds"
LABELS_OF = {TPR: [1], FPR: [0], ODDS: [0, 1]}
SCORES, GROUPS, LABELS = biased_rows(4000)


def gap_of(criterion, h, groups, labels, weights=None):
    return max(error_rate_gap(h, groups, labels, y, weights) for y in LABELS_OF[criterion])


def accuracy(h, labels, weights=None):
    return np.average(np.where(labels, h, 1 - h), weights=weights)


@pytest.mark.parametrize("criterion", LABELS_OF)
@pytest.mark.parametrize("seeds", seed_ranges(20, 90))
def test_the_criterion_holds_on_the_fit_rows_of_untidy_problems(criterion, seeds):
    for seed in seeds:
        score_type = ["probability", "logit", "margin"][seed // 3 % 3]
        scores, groups, weights = random_rows(seed, score_type, rows=[None, 600][seed % 2])
        labels = random_labels(seed, scores)
        epsilon = [0, 0, 0.03, 0.2, 1][seed % 5]
        options = {"score_type": score_type, "gamma": [None, 1e-4, 0.5, None][seed % 4]}
        cross = {"a": groups % 2, "b": groups // 2}
        policy = rto_tf.fit(
            scores,
            cross,
            labels=labels,
            sample_weight=weights,
            criterion=criterion,
            epsilon=epsilon,
            small_groups="exact",
            **options,
        )
        gap = gap_of(criterion, policy.predict(scores, cross), groups, labels, weights)
        assert gap <= epsilon + 1e-6, seed
        audit = rto_tf.audit(policy, scores, cross, labels, sample_weight=weights)
        assert audit.gap == pytest.approx(gap, abs=1e-9), seed


def test_a_hand_worked_true_positive_rate():
    # With γ = 1, a's positives have h = 0.8 - t and 1 - t, and b's have 0.2 - t and 0.4 - t.
    scores = [0.8, 1.0, -1.0, 0.2, 0.4, 0.9]
    labels = [1, 1, 0, 1, 1, 0]
    options = {"score_type": "margin", "gamma": 1, "rho": 0.5, "criterion": TPR}
    policy = rto_tf.fit(scores, list("aaabbb"), labels=labels, **options)
    assert dict(policy.thresholds) == pytest.approx({"a": 0.4, "b": -0.2})


@pytest.mark.parametrize("criterion", [TPR, FPR])
@pytest.mark.parametrize(("cutoff", "epsilon"), [(0.5, 0), (0.3, 0.05)])
def test_the_band_beats_every_fixed_one_on_a_grid(criterion, cutoff, epsilon):
    scores, groups, labels = (column[:700] for column in (SCORES, GROUPS, LABELS))
    options = {"criterion": criterion, "cutoff": cutoff, "epsilon": epsilon, "labels": labels}

    def gain(**more):
        h = rto_tf.fit(scores**2, groups, **options, **more).predict(scores**2, groups)
        return np.mean(h * (labels - cutoff))

    assert (
        gain(rho="labels")
        >= max(gain(rho=rho) for rho in np.linspace(epsilon / 2, 1 - epsilon / 2, 150)) - 2e-5
    )


def odds_beside_the_linear_program(rho, scores, groups, labels, weights, epsilon):
    """Returns how far the accuracy trails, once the rule is seen to keep its promises."""
    options = {"sample_weight": weights, "criterion": ODDS, "epsilon": epsilon, "rho": rho}
    h = rto_tf.fit(scores, groups, labels=labels, **options).predict(scores, groups)
    rate = np.average(scores > 0.5, weights=weights) if rho == "preserve" else None
    assert gap_of(ODDS, h, groups, labels, weights) <= epsilon + 1e-6
    assert rate is None or np.average(h, weights=weights) == pytest.approx(rate, abs=1e-6)
    best = qp.best_odds_accuracy(scores, groups, labels, weights, epsilon, rate)
    return best - accuracy(h, labels, weights)


@pytest.mark.parametrize("rho", ["labels", "preserve"])
def test_equalized_odds_never_beats_the_linear_program_and_comes_close(rho):
    for seed in range(12):
        scores, groups, labels = biased_rows(3000, seed)
        scores = np.where(groups == "Male", scores, scores.round(1) ** (1 + seed % 3))
        weights = [None, np.random.default_rng(seed).exponential(size=3000)][seed % 2]
        epsilon = [0, 0.02, 0.1][seed % 3]
        trails = odds_beside_the_linear_program(rho, scores, groups, labels, weights, epsilon)
        assert -1e-6 <= trails <= 0.015, seed


@pytest.mark.parametrize(
    "name", ["adult_hgb", "adult_rf", "adult_knn", "dccc_hgb", "dccc_rf", "dccc_knn"]
)
@pytest.mark.parametrize(("rho", "epsilon"), [("labels", 0), ("labels", 0.05), ("preserve", 0.005)])
def test_equalized_odds_trails_the_linear_program_by_little_on_real_scores(name, rho, epsilon):
    fit, _ = score_file(name)
    rows = (fit[column].to_numpy() for column in ("score", "sex", "label"))
    assert -1e-6 <= odds_beside_the_linear_program(rho, *rows, None, epsilon) < 0.003


def test_a_small_group_passes_above_a_dent_in_its_curve():
    # As thresholds, both staircases allow no better than TPR - FPR = 0.25, or an accuracy of
    # 0.625. A ramp from 0.45 to 0.55 gives a the chances 1, 0.7, 0.3 and 0, and so 0.65.
    scores = [0.56, 0.52, 0.48, 0.44, *np.linspace(0.95, 0.05, 8)]
    groups = np.array(list("aaaabbbbbbbb"))
    labels = np.array([1, 0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 0])
    options = {"labels": labels, "criterion": ODDS, "gamma": 0.0125, "rho": "labels"}
    h = rto_tf.fit(scores, groups, **options).predict(scores, groups)
    assert gap_of(ODDS, h, groups, labels) <= 1e-6
    assert 0.65 - 1e-6 <= accuracy(h, labels) <= 0.75


def test_a_wider_ramp_stays_monotone_and_keeps_clear_cases_certain():
    blurred = np.where(
        GROUPS == "Male", SCORES, SCORES + np.random.default_rng(0).normal(0, 0.15, 4000)
    )
    policy = rto_tf.fit(blurred.clip(0, 1), GROUPS, labels=LABELS, criterion=ODDS, rho="labels")
    assert policy.widths["Female"] == pytest.approx(policy.gamma)
    assert policy.widths["Male"] > 4 * policy.gamma
    h = policy.predict(np.linspace(0, 1, 101), ["Male"] * 101)
    assert (np.diff(h) >= 0).all()
    assert (h[0], h[-1]) == (0, 1)


@pytest.mark.parametrize("criterion", LABELS_OF)
def test_hard_scores_meet_the_criterion(criterion):
    scores = 1.0 * (SCORES > 0.5)
    h = rto_tf.fit(scores, GROUPS, labels=LABELS, criterion=criterion).predict(scores, GROUPS)
    assert gap_of(criterion, scores, GROUPS, LABELS) > 0.2
    assert gap_of(criterion, h, GROUPS, LABELS) <= 1e-6
    assert accuracy(h, LABELS) > 0.6


@pytest.mark.parametrize("criterion", LABELS_OF)
def test_a_sketch_gives_the_fit_and_the_audit_of_its_rows(criterion):
    sketch = rto_tf.Sketch()
    sketch.update(SCORES, GROUPS, LABELS)
    policy = rto_tf.fit_sketch(sketch, criterion=criterion, epsilon=0.02)
    exact = rto_tf.fit(SCORES, GROUPS, labels=LABELS, criterion=criterion, epsilon=0.02)
    audit, best = (rto_tf.audit(each, SCORES, GROUPS, LABELS) for each in (policy, exact))
    assert audit.gap <= 0.02 + 1e-4
    assert audit.accuracy == pytest.approx(best.accuracy, abs=1e-4)
    assert rto_tf.audit_sketch(policy, sketch).gap_bound == pytest.approx(audit.gap_bound, abs=1e-3)


@pytest.mark.parametrize("criterion", LABELS_OF)
def test_a_frontier_measures_the_criterions_gap(criterion):
    test = biased_rows(4000, seed=1)
    result = rto_tf.frontier(
        SCORES, GROUPS, LABELS, test=test, epsilons=[0, 0.1], criterion=criterion
    )
    assert result.gap_before == pytest.approx(gap_of(criterion, test[0] > 0.5, *test[1:]))
    for point in result.points:
        assert point.gap == pytest.approx(
            gap_of(criterion, point.policy.predict(*test[:2]), *test[1:])
        )
    assert point.gap_band[0] < point.gap < point.gap_band[1] < point.gap + 0.08


def test_other_labels_are_declared():
    words = pd.Series(np.where(LABELS, "repaid", "defaulted"))
    policy = rto_tf.fit(SCORES, GROUPS, labels=words, positive_label="repaid", criterion=TPR)
    assert policy == rto_tf.fit(SCORES, GROUPS, labels=LABELS, criterion=TPR)


@pytest.mark.parametrize("criterion", LABELS_OF)
def test_without_both_labels_there_is_no_fit_and_no_audit(criterion):
    with pytest.raises(ValueError, match=f'criterion="{criterion}" needs `labels`'):
        rto_tf.fit(SCORES, GROUPS, criterion=criterion)
    for label in (0, 1):
        with pytest.raises(ValueError, match="only one value"):
            rto_tf.fit(SCORES, GROUPS, labels=0 * LABELS + label, criterion=criterion)
    with pytest.raises(ValueError, match="needs `labels`"):
        rto_tf.audit(rto_tf.fit(SCORES, GROUPS, labels=LABELS, criterion=criterion), SCORES, GROUPS)


@pytest.mark.parametrize("criterion", [TPR, ODDS])
def test_a_group_with_no_positives_is_named_and_meets_no_limit(criterion):
    groups = np.where((LABELS == 0) & (np.arange(4000) < 600), "Other", GROUPS)
    with pytest.warns(RTOWarning, match="No row of 'Other' has the label 1"):
        policy = rto_tf.fit(SCORES, groups, labels=LABELS, criterion=criterion, rho="optimal")
    assert gap_of(criterion, policy.predict(SCORES, groups), groups, LABELS) <= 1e-6
    assert criterion == ODDS or policy.thresholds["Other"] == 0
    audit = rto_tf.audit(policy, SCORES, groups, LABELS)
    assert audit.gap_bound is None
    assert "no interval for 'Other'" in str(objections(audit, max_gap=1)[0])


def test_a_group_with_a_handful_of_positives_is_named():
    groups = np.where(
        (np.arange(4000) < 600) & ((LABELS == 0) | (np.arange(4000) < 8)), "Other", GROUPS
    )
    with pytest.warns(
        RTOWarning, match=r"label 1 have an uncertain true positive rate.*'Other' \(\d rows"
    ):
        rto_tf.fit(SCORES, groups, labels=LABELS, criterion=TPR)


def test_a_model_worse_than_chance_in_one_group_is_named_and_never_turned_round():
    scores = np.where(GROUPS == "Female", 1 - SCORES, SCORES)
    with pytest.warns(RTOWarning, match="In 'Female' the model does no better than chance"):
        policy = rto_tf.fit(scores, GROUPS, labels=LABELS, criterion=ODDS)
    assert gap_of(ODDS, policy.predict(scores, GROUPS), GROUPS, LABELS) <= 1e-6
    assert (np.diff(policy.predict(np.linspace(0, 1, 50), ["Female"] * 50)) >= 0).all()


def test_labels_that_are_the_group_are_refused():
    with pytest.raises(ValueError, match="No group has rows of both"):
        rto_tf.fit(SCORES, GROUPS, labels=GROUPS == "Male", criterion=ODDS)
