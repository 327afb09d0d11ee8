"""`min_ratio`, `level_up` and `within`, and the combinations that make no sense."""

import numpy as np
import pytest

import rto_tf
from rto_tf import RTOWarning
from tests.support import qp
from tests.support.limits import objections
from tests.support.problems import biased_rows, group_rates, random_labels, random_rows

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

TYPES = ["probability", "logit", "margin", "regression"]
RATES = {
    "statistical_parity": None,
    "true_positive_rate_parity": 1,
    "false_positive_rate_parity": 0,
}
SCORES, GROUPS, LABELS = biased_rows(6000)


def assert_matches_the_qp(seed, options, rows=None):
    scores, groups, weights = random_rows(seed, options["score_type"], rows)
    policy = rto_tf.fit(scores, groups, sample_weight=weights, **options)
    h = policy.predict(scores, groups)
    qp.assert_optimal(policy, h, scores, groups, weights, str(seed), **options)


@pytest.mark.parametrize("favourable", ["high", "low"])
@pytest.mark.parametrize("rho", ["optimal", "preserve"])
def test_min_ratio_matches_a_qp_solver(favourable, rho):
    for seed in range(45):
        options = {"score_type": TYPES[seed // 3 % 3], "gamma": [0.05, 0.4][seed % 2], "rho": rho}
        options.update(min_ratio=[0.8, 0.5, 0.99, 0.8][seed % 4], epsilon=0.02 * (seed % 5 == 0))
        assert_matches_the_qp(seed, {**options, "favourable": favourable})


@pytest.mark.parametrize("favourable", ["high", "low"])
def test_level_up_matches_a_qp_solver(favourable):
    for seed in range(60):
        options = {"score_type": TYPES[seed % 4], "epsilon": [0, 0.05, 0.3][seed // 4 % 3]}
        if seed % 4 != 3:
            options.update(min_ratio=[1, 0.8][seed // 12 % 2], gamma=[0.05, 0.4][seed // 24 % 2])
        assert_matches_the_qp(seed, {**options, "favourable": favourable, "level_up": True})


@pytest.mark.parametrize("criterion", RATES)
@pytest.mark.parametrize("favourable", ["high", "low"])
def test_the_ratio_holds_and_nobody_loses_on_untidy_problems(criterion, favourable):
    for seed in range(36):
        score_type = TYPES[seed // 3 % 3]
        scores, groups, weights = random_rows(seed, score_type, [None, 30_000][seed % 12 == 0])
        labels = random_labels(seed, scores)
        weights = np.ones(len(scores)) if weights is None else weights
        options = {"min_ratio": [0.8, 1, 0.3][seed // 2 % 3], "epsilon": 0.03 * (seed % 5 == 0)}
        options.update(
            level_up=seed % 4 > 0, rho=["optimal", "labels"][seed % 2], score_type=score_type
        )
        policy = rto_tf.fit(
            scores,
            groups,
            labels=labels,
            sample_weight=weights,
            criterion=criterion,
            favourable=favourable,
            small_groups="exact",
            **options,
        )
        h = policy.predict(scores, groups)
        rows = (weights > 0) & (RATES[criterion] is None or labels == RATES[criterion])
        rates = group_rates(
            (h if favourable == "high" else 1 - h)[rows], groups[rows], weights[rows]
        )
        assert rates.min() >= policy.min_ratio * rates.max() - policy.epsilon - 1e-6, seed
        if policy.level_up:
            base = scores > (0.5 if score_type == "probability" else 0)
            for given in (h, policy.predict(scores, ["unseen"] * len(scores))):
                assert (given >= base if favourable == "high" else given <= base).all(), seed


def test_the_four_fifths_rule_costs_less_than_parity_and_is_printed():
    policy = rto_tf.fit(SCORES, GROUPS, min_ratio=0.8)
    result = rto_tf.audit(policy, SCORES, GROUPS, LABELS)
    assert result.groups["Female"].rate / result.groups["Male"].rate == pytest.approx(0.8)
    assert (
        result.accuracy > rto_tf.audit(rto_tf.fit(SCORES, GROUPS), SCORES, GROUPS, LABELS).accuracy
    )
    assert "0.8 after" in str(result)
    assert "min_ratio=0.8" in str(policy)


@pytest.mark.parametrize("favourable", ["high", "low"])
def test_held_out_rows_are_held_to_the_ratio_and_not_to_epsilon_alone(favourable):
    fit = biased_rows(40_000)
    scores, groups, _ = biased_rows(40_000, seed=1)
    policy = rto_tf.fit(*fit[:2], min_ratio=0.7, favourable=favourable)
    on_fit = rto_tf.audit(policy, *fit[:2])
    assert on_fit.gap > 0.1
    assert objections(rto_tf.audit(policy, scores, groups, held_out=True), fit_audit=on_fit) == []
    drifted = rto_tf.audit(
        policy, np.where(groups == "Female", 0.9 * scores, scores), groups, held_out=True
    )
    assert "min_ratio=0.7" in str(objections(drifted, fit_audit=on_fit)[0])


@pytest.mark.parametrize(
    "options",
    [
        {"rho": "preserve"},
        {"level_up": True},
        {"criterion": "true_positive_rate_parity"},
        {"criterion": "equalized_odds"},
        {"criterion": "distribution_parity", "score_type": "regression"},
    ],
)
def test_each_stratum_is_fitted_on_its_own_and_the_gap_is_the_largest(options):
    degree = np.resize(["BSc", "PhD", "school"], len(SCORES))
    scores = SCORES ** np.resize([1, 0.5, 2], len(SCORES))
    groups = {"sex": GROUPS, "degree": degree}
    options = {**options, "epsilon": 0.02, "labels": LABELS}
    policy = rto_tf.fit(scores, groups, within=["degree"], **options)
    h = policy.predict(scores, groups)
    audits = []
    for rows in (degree == name for name in set(degree)):
        alone = rto_tf.fit(scores[rows], GROUPS[rows], **{**options, "labels": LABELS[rows]})
        np.testing.assert_allclose(h[rows], alone.predict(scores[rows], GROUPS[rows]), atol=1e-6)
        audits.append(rto_tf.audit(alone, scores[rows], GROUPS[rows], LABELS[rows]))
    result = rto_tf.audit(policy, scores, groups, LABELS)
    assert result.gap == pytest.approx(max(audit.gap for audit in audits), abs=1e-6)
    assert result.gap_before == pytest.approx(max(audit.gap_before for audit in audits))
    assert max(audit.gap_bound for audit in audits) < result.gap_bound < 0.25
    assert h[degree == "PhD"].mean() - h[degree == "school"].mean() > 0.05


@pytest.mark.parametrize("criterion", ["statistical_parity", "equalized_odds"])
def test_a_stratum_with_one_group_is_named(criterion):
    groups = {
        "sex": GROUPS,
        "job": np.where((GROUPS == "Male") & (np.arange(6000) < 900), "a", "b"),
    }
    with pytest.warns(RTOWarning, match=r"\('Male', 'a'\) is the only group in its stratum"):
        policy = rto_tf.fit(SCORES, groups, labels=LABELS, within=["job"], criterion=criterion)
    assert rto_tf.audit(policy, SCORES, groups, LABELS).gap < 1e-6
    apart = rto_tf.audit(
        policy, SCORES, {"sex": GROUPS, "job": np.where(GROUPS == "Male", "a", "b")}, LABELS
    )
    assert "no stratum holds two groups" in str(objections(apart, max_gap=1)[0])


ODDS = {"criterion": "equalized_odds"}
DISTRIBUTIONS = {"criterion": "distribution_parity"}
REGRESSION = {"score_type": "regression"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "equal_opportunity"}, "`criterion` must be one of 'statistical_parity'"),
        ({**ODDS, **REGRESSION}, "compares decisions"),
        (DISTRIBUTIONS, 'needs score_type="regression"'),
        ({**DISTRIBUTIONS, **REGRESSION, "rho": "preserve"}, "keeps the overall rate"),
        ({**ODDS, "rho": 0.3}, "no single rate"),
        ({**DISTRIBUTIONS, **REGRESSION, "rho": 0.3}, "no single rate"),
        ({**ODDS, "min_ratio": 0.8}, "`min_ratio` compares one rate"),
        ({**REGRESSION, "min_ratio": 0.8}, "`min_ratio` compares one rate"),
        ({"min_ratio": 80}, "four-fifths rule, pass 0.8"),
        ({"min_ratio": 0}, "must be above 0"),
        ({**ODDS, "level_up": True}, "`level_up` does not apply"),
        ({"level_up": True, "rho": "preserve"}, "fixed budget"),
        ({"level_up": True, "rho": 0.2}, "fixed budget"),
        ({"level_up": "false"}, "must be True or False"),
        ({**REGRESSION, "level_up": True, "output_range": (0, 1)}, "Leave that end open"),
        ({"within": ["degree"]}, "must hold both the strata and a protected attribute"),
        ({"within": ["sex"]}, "must name the strata alone"),
        ({**ODDS, "solver": "sgd"}, 'Pass solver="exact"'),
        ({"min_ratio": 0.8, "solver": "sgd"}, 'Pass solver="exact"'),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rto_tf.fit(SCORES, {"sex": GROUPS}, labels=LABELS, **options)
