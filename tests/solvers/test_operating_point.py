"""By default a fit closes the gap, and leaves a team's cutoff alone."""

import itertools

import numpy as np
import pytest
from scipy import special

import rto_tf
from tests.support.data import score_file
from tests.support.problems import biased_rows, random_labels, random_rows, seed_ranges

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

CRITERIA = [
    "statistical_parity",
    "true_positive_rate_parity",
    "false_positive_rate_parity",
    "equalized_odds",
]
FILES = ["adult_hgb", "adult_knn", "adult_rf", "bank_hgb", "dccc_hgb", "dccc_knn", "dccc_rf"]
SCORES, GROUPS, LABELS = biased_rows(20_000)
POINTS = {"score_type": "points", "score_range": (300, 850)}


def forms_of(name):
    """Yields a file's scores with shifted logits and as points, their options, and the yeses."""
    fit, _ = score_file(name)
    logits = special.logit(fit.score.to_numpy().clip(1e-6, 1 - 1e-6))
    rows = fit["sex" if "sex" in fit else fit.columns[-1]].to_numpy(), fit.label.to_numpy()
    for shift in (-1.5, 0, 1.5):
        yield logits + shift, *rows, {"score_type": "logit"}, logits + shift > 0
    points = (600 + 50 * logits).round().clip(300, 850)
    yield points, *rows, {**POINTS, "cutoff": 559.5}, points > 559.5


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_on_real_scores_the_rate_is_kept_and_a_fair_model_keeps_its_answers(name, criterion):
    for scores, groups, labels, options, base in forms_of(name):
        options |= {"labels": labels, "criterion": criterion}
        policy = rto_tf.fit(scores, groups, epsilon=0.002, rho="preserve", **options)
        assert policy.predict(scores, groups).mean() == pytest.approx(base.mean(), abs=1e-6)
        assert policy.fitted_on.gap <= 0.002 + 1e-6
        loose = rto_tf.fit(scores, groups, epsilon=policy.fitted_on.gap_before + 1e-6, **options)
        h = loose.predict(scores, groups)
        assert (h == base)[h % 1 == 0].all()
        assert h.mean() == pytest.approx(base.mean(), abs=0.005)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seeds", seed_ranges(12, 45))
def test_preserve_keeps_the_rate_on_untidy_problems(criterion, seeds):
    for seed in seeds:
        scores, groups, weights = random_rows(seed, rows=[None, 600][seed % 2])
        labels = random_labels(seed, scores)
        cross = {"a": groups % 2, "b": groups // 2}
        options = {"epsilon": [0, 0.03, 0.2][seed // 3 % 3], "within": [None, "a"][seed % 5 == 0]}
        if criterion != "equalized_odds":
            options |= {
                "min_ratio": [1, 0.8][seed % 7 < 2],
                "favourable": ["high", "low"][seed % 4 < 1],
            }
        policy = rto_tf.fit(
            scores,
            cross,
            labels=labels,
            sample_weight=weights,
            criterion=criterion,
            small_groups="exact",
            **options,
        )
        change = np.average(policy.predict(scores, cross) - (scores > 0.5), weights=weights)
        assert abs(change) < 1e-6, seed
        assert policy.min_ratio < 1 or policy.fitted_on.gap <= policy.epsilon + 1e-6, seed


@pytest.mark.parametrize("criterion", CRITERIA)
def test_many_rows_keep_the_rate_too(criterion):
    scores, groups, labels = biased_rows(150_000)
    policy = rto_tf.fit(
        scores, groups, labels=labels, criterion=criterion, rho="preserve", epsilon=0.02
    )
    audit = rto_tf.audit(policy, scores, groups, labels)
    assert audit.after.rate == pytest.approx(audit.before.rate, abs=1e-6)
    assert audit.gap <= 0.02 + 1e-6
    assert (policy.fitted_on.gap_before, policy.fitted_on.gap) == pytest.approx(
        (audit.gap_before, audit.gap), abs=1e-8
    )


@pytest.mark.parametrize("name", FILES)
def test_the_default_keeps_the_rate_on_real_scores_by_every_feature(name):
    rows, _ = score_file(name)
    logits = special.logit(rows.score.to_numpy().clip(1e-6, 1 - 1e-6))
    for feature in rows.columns.drop(["split", "score", "label"]):
        groups = rows[feature].astype("category").cat.codes.to_numpy()
        for cutoff, shift in itertools.product((0.1, 0.5), (-1.5, 0, 1.5)):
            scores = special.expit(logits + shift)
            h = rto_tf.fit(scores, groups, cutoff=cutoff).predict(scores, groups)
            assert h.mean() == pytest.approx(np.mean(scores > cutoff), abs=1e-6)


def test_the_default_preserves_unless_the_options_cannot():
    for options, rho in [
        ({}, "preserve"),
        ({"cutoff": [0.3, 0.6]}, "preserve"),
        ({"criterion": "true_positive_rate_parity"}, "preserve"),
        ({"score_type": "regression"}, "preserve"),
        ({"level_up": True}, "optimal"),
        ({"score_type": "regression", "criterion": "distribution_parity"}, "optimal"),
    ]:
        assert rto_tf.fit(SCORES, GROUPS, labels=LABELS, **options).rho == rho


@pytest.mark.parametrize("seeds", seed_ranges(12, 150))
def test_tiers_keep_their_shares_on_untidy_problems(seeds):
    for seed in seeds:
        scores, groups, weights = random_rows(seed, rows=[None, 600][seed % 2])
        cutoffs = np.sort(np.random.default_rng(seed).uniform(0.05, 0.95, 3))
        epsilon = [0, 0.05, 0.3, 0.6][seed % 4]
        policy = rto_tf.fit(scores, groups, sample_weight=weights, cutoff=cutoffs, epsilon=epsilon)
        assert policy.fitted_on.rate == pytest.approx(policy.fitted_on.rate_before, abs=1e-6), seed


def test_a_regression_keeps_its_mean_or_else_that_of_its_scores_within_the_range():
    def mean_within(output_range, **options):
        given = {"score_type": "regression", "output_range": output_range, **options}
        return rto_tf.fit(SCORES, GROUPS, **given).predict(SCORES, GROUPS).mean()

    assert mean_within((0.3, 0.6)) == pytest.approx(SCORES.mean(), abs=1e-9)
    assert mean_within((0.6, 1)) == pytest.approx(SCORES.clip(0.6).mean(), abs=1e-4)
    with pytest.raises(ValueError, match="output_range"):
        mean_within((0.6, 1), rho="preserve")


@pytest.mark.parametrize("criterion", CRITERIA)
def test_risk_deciles_flag_as_many_as_the_base_model(criterion):
    deciles = np.ceil(SCORES * 10)
    labels = LABELS * (np.arange(20_000) % 4 == 0)
    options = {"score_range": (1, 10), "cutoff": 4.5, "favourable": "low", "criterion": criterion}
    policy = rto_tf.fit(deciles, GROUPS, labels=labels, score_type="points", **options)
    assert policy.predict(deciles, GROUPS).mean() == pytest.approx(np.mean(deciles > 4.5), abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"level_up": True}, {"min_ratio": 0.3, "epsilon": 0}])
def test_a_fair_model_with_ties_at_the_cutoff_keeps_every_answer(options):
    scores = SCORES.round(1)
    policy = rto_tf.fit(scores, GROUPS, **{"epsilon": 0.5, **options})
    np.testing.assert_array_equal(policy.predict(scores, GROUPS), scores > 0.5)
    assert "yes above 0.5, otherwise no" in str(policy)
    assert rto_tf.Policy.from_json(policy.to_json()) == policy


def test_an_unknown_group_gets_the_base_models_answer_and_no_draw():
    policy = rto_tf.fit(300 + 550 * SCORES, GROUPS, cutoff=660, **POINTS)
    assert policy.predict([659, 660, 660.0001, 662], [None, "x", "?", ""]).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("rho", [0.04, "labels"])
@pytest.mark.parametrize("rows", [3000, 20_000])
def test_an_unknown_group_gets_the_rate_that_the_fit_chose(rho, rows):
    scores = SCORES[:rows] ** 2
    groups = GROUPS[:rows]
    policy = rto_tf.fit(scores, groups, rho=rho, labels=LABELS[:rows])
    h = policy.predict(scores, [None] * rows)
    assert set(h) == {0, 1}
    assert h.mean() == pytest.approx(policy.predict(scores, groups).mean(), abs=0.003)


def test_a_fit_that_leaves_much_of_one_group_to_chance_gives_that_groups_share():
    scores = np.append(SCORES, np.full(400, 0.3))
    with pytest.warns(rto_tf.RTOWarning, match="to chance") as caught:
        rto_tf.fit(scores, [*GROUPS, *np.full(400, "Other")])
    assert caught[0].message.fields["shares"] == {"Other": 1.0}
