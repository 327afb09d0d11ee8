"""`measure`, and audits by other attributes."""

import json

import numpy as np
import pandas as pd
import pytest

import rto_tf
from tests.support.data import score_file
from tests.support.problems import biased_rows

# Women: 30 of 100 hired. Men: 60 of 100. Ten people of unknown sex are all hired.
HIRED = np.repeat([1, 0, 1, 0, 1], [30, 70, 60, 40, 10])
SEX = np.repeat(np.array(["F", "M", None]), [100, 100, 10])
RACE = np.array([*"ab" * 49, "c", None] * 2 + ["a"] * 10)


def test_a_hand_worked_measurement():
    found = rto_tf.measure(HIRED, SEX)
    assert (found.gap, found.ratio, found.rate) == pytest.approx((0.3, 0.5, 0.45))
    assert (found.rows, found.missing_rows) == (200, 10)
    women = found.groups["F"]
    assert (women.rows, women.yeses, women.rate, women.ratio) == pytest.approx((100, 30, 0.3, 0.5))
    assert women.interval[0] < 0.3 < women.interval[1]
    assert found.accuracy is None
    assert found.reasons["accuracy"] == "the rows have no labels"
    assert found.to_frame().loc["M", "yeses"] == 60
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["ratio"] == found.ratio


def test_where_low_is_favourable_the_ratio_is_of_those_not_flagged():
    found = rto_tf.measure(HIRED, SEX, favourable="low")
    assert (found.gap, found.ratio, found.groups["F"].ratio) == pytest.approx((0.3, 4 / 7, 1))


def test_each_feature_of_a_cross_counts_the_rows_that_lack_the_other():
    found = rto_tf.measure(HIRED, {"sex": SEX, "race": RACE}, min_share=0.02)
    assert [each.missing_rows for each in (found.by["sex"], found.by["race"], found)] == [10, 2, 12]
    assert found.by["sex"].gap == pytest.approx(0.3)
    assert found.by["race"].left_out == ["c"]
    # a: 55 of 108, b: 45 of 98, and c, with 0 of 2, plays no part.
    assert found.by["race"].gap == pytest.approx(55 / 108 - 45 / 98)
    assert found.by["race"].groups["c"].ratio is None


def test_scores_become_decisions_at_a_cutoff_and_chances_must_be_named():
    scores, groups = [0.2, 0.6, 0.7, 0.9], list("aabb")
    with pytest.raises(ValueError, match="must be 0 or 1") as refusal:
        rto_tf.measure(scores, groups)
    assert refusal.value.arguments == ["outcomes", "cutoff", "score_type"]
    with pytest.raises(ValueError, match="does not apply"):
        rto_tf.measure(scores, groups, score_type="chance", cutoff=0.5)
    assert rto_tf.measure(scores, groups, score_type="chance").gap == pytest.approx(0.4)
    assert rto_tf.measure(scores, groups, cutoff=0.65).gap == 1
    assert rto_tf.measure(scores, groups, score_type="probability").gap == 0.5
    points = {"score_type": "points", "score_range": (0, 10), "cutoff": 5}
    assert rto_tf.measure(np.multiply(scores, 10), groups, **points).gap == 0.5
    assert rto_tf.measure([1, 3, 5, 11], groups, score_type="regression").gap == 6


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "name",
    [f"{data}_{model}" for data in ("adult", "dccc") for model in ("hgb", "rf", "knn")]
    + ["bank_hgb", "crime_hgb"],
)
def test_every_figure_equals_fairlearns(name, weighted):
    metrics = pytest.importorskip("fairlearn.metrics")
    rows = score_file(name)[1]
    # The regression file becomes one of decisions too.
    rows, decisions = rows.assign(label=1 * (rows.label > 0.45)), 1 * (rows.score > 0.45)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(rows)) if weighted else None
    functions = {
        "rate": metrics.selection_rate,
        "true_positive_rate": metrics.true_positive_rate,
        "false_positive_rate": metrics.false_positive_rate,
    }
    for feature in rows.columns.drop(["split", "score", "label"]):
        peer = metrics.MetricFrame(
            metrics=functions,
            y_true=rows.label,
            y_pred=decisions,
            sensitive_features=rows[feature].astype(str),
            sample_params={n: {"sample_weight": weights} for n in functions} if weighted else None,
        )
        found = rto_tf.measure(decisions, rows[feature], rows.label, sample_weight=weights)
        ours = found.to_frame().loc[peer.by_group.index, list(functions)]
        # fairlearn calls a rate over no rows 0, where we give none.
        np.testing.assert_allclose(ours.fillna(0), peer.by_group, atol=1e-12)
        assert found.ratio == pytest.approx(peer.ratio()["rate"], abs=1e-12)
        assert found.rate == pytest.approx(peer.overall["rate"], abs=1e-12)
        if not ours.isna().any(axis=None):
            gaps = found.gap, found.true_positive_rate_gap, found.false_positive_rate_gap
            assert gaps == pytest.approx(tuple(peer.difference()), abs=1e-12)


@pytest.mark.slow
@pytest.mark.simulation
@pytest.mark.parametrize(
    ("sizes", "rates"),
    [
        ([2000, 300, 80], [0.5, 0.42, 0.3]),
        ([1500, 1000], [0.012, 0.004]),
        ([500, 500, 4], [0.4, 0.35, 0.1]),
        ([200] * 10, np.linspace(0.3, 0.5, 10)),
    ],
    ids=["unequal groups", "rare yeses", "a tiny group", "ten groups"],
)
def test_the_bounds_hold_in_95_percent_of_1000_simulations(sizes, rates):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    held = np.zeros(2)
    for _ in range(1000):
        found = rto_tf.measure(random.random(len(groups)) < np.take(rates, groups), groups)
        held += found.gap_bound >= np.ptp(rates), found.ratio_bound <= min(rates) / max(rates)
    print(held)
    assert held.min() >= 950


def test_ten_groups_have_at_most_seven_tenths_of_the_margin_of_separate_intervals():
    groups = np.repeat(np.arange(10), 1000)
    found = rto_tf.measure(np.random.default_rng(0).random(10_000) < 0.3, groups)
    # Version 0.1.0 took the bound from the ends of the groups' own intervals.
    lows, highs = zip(*(each.interval for each in found.groups.values()), strict=True)
    print((found.gap_bound - found.gap) / (max(highs) - min(lows) - found.gap))
    assert 0 < found.gap_bound - found.gap <= 0.7 * (max(highs) - min(lows) - found.gap)


@pytest.mark.parametrize(
    ("outcomes", "groups", "settings", "reason"),
    [
        (0 * HIRED, SEX, {}, "no row has the favourable decision"),
        (HIRED, SEX, {"min_share": 0.6}, "fewer than two groups have 60%"),
        (HIRED, ["F"] * 210, {}, "fewer than two groups"),
    ],
)
def test_a_figure_with_no_evidence_is_none_and_meets_no_limit(outcomes, groups, settings, reason):
    found = rto_tf.measure(outcomes, groups, **settings)
    assert (found.ratio, found.ratio_bound) == (None, None)
    assert reason in found.reasons["ratio"]
    assert reason in str(found)
    assert [x.status for x in found.check(max_gap=0.9, min_ratio=0.01).limits.values()] == [
        "undecided"
    ] * 2


@pytest.mark.parametrize("outcomes", [[0, 1, 2, 1], ["Hired", "No"] * 2, [0, 1, None, 1]])
def test_outcomes_that_are_no_decisions_are_refused(outcomes):
    with pytest.raises(ValueError, match="Pass decisions as 0 or 1"):
        rto_tf.measure(outcomes, list("aabb"))


def test_decisions_may_be_words():
    words = np.where(HIRED, "Hired", "Declined")
    assert rto_tf.measure(words, SEX, positive_decision="Hired").gap == pytest.approx(0.3)
    assert rto_tf.measure(HIRED, SEX, positive_decision=0).groups["F"].rate == 0.7
    for wrong in ("hired", "Offered"):
        with pytest.raises(ValueError, match="Check the spelling"):
            rto_tf.measure(words, SEX, positive_decision=wrong)
    with pytest.raises(ValueError, match="Leave one of them out"):
        rto_tf.measure(HIRED, SEX, positive_decision=1, cutoff=0.5)


def test_decisions_that_answer_the_opposite_question_are_refused():
    scores, sex, repaid = biased_rows()
    approved, defaulted = 1 * (scores > 0.5), 1 - repaid
    with pytest.raises(ValueError, match=r"far worse than chance.*`positive_decision`"):
        rto_tf.measure(approved, sex, defaulted)
    accuracy = np.mean(approved == repaid)
    for meant in ({"positive_label": 0}, {"positive_decision": 0}):
        assert rto_tf.measure(approved, sex, defaulted, **meant).accuracy == pytest.approx(accuracy)
    with pytest.warns(rto_tf.RTOWarning, match="far worse than chance"):
        found = rto_tf.measure(approved, sex, defaulted, positive_label=1, positive_decision=1)
    assert found.accuracy == pytest.approx(1 - accuracy)


@pytest.mark.parametrize(("favourable", "ratios"), [("high", [0.25, 1]), ("low", [1, 0.25])])
def test_the_group_with_the_best_mean_has_the_ratio_1(favourable, ratios):
    found = rto_tf.measure(
        [1, 3, 5, 11], list("aabb"), score_type="regression", favourable=favourable
    )
    assert [own.ratio for own in found.groups.values()] == ratios
    assert found.ratio == 0.25


def test_a_cross_must_meet_a_limit_by_each_feature_too():
    # Inside each of two departments the sexes fare alike, and that is all that `within` asks.
    sex = np.repeat(list("FMFM"), [9000, 1000, 1000, 9000])
    groups = {"sex": sex, "department": np.repeat(list("ab"), 10_000)}
    hired = np.arange(20_000) % 10 < np.repeat([2, 6], 10_000)
    found = rto_tf.measure(hired, groups, within=["department"])
    assert (found.gap, found.by["sex"].gap) == pytest.approx((0, 0.32))
    assert found.check(max_gap=0.1)
    assert not rto_tf.measure(hired, groups).check(max_gap=0.1)


@pytest.mark.parametrize("held_out", [True, False])
def test_an_audit_by_another_attribute_is_a_measurement_of_the_policys_chances(held_out):
    scores, sex, labels = biased_rows()
    random = np.random.default_rng(1)
    race, weights = random.choice(["a", "b", None], 2000), random.integers(0, 3, 2000)
    policy = rto_tf.fit(scores, sex)
    audit = rto_tf.audit(
        policy, scores, sex, labels, by={"race": race}, sample_weight=weights, held_out=held_out
    )
    for side, outcomes in (
        (audit.before, scores > 0.5),
        (audit.after, policy.predict(scores, sex)),
    ):
        found, expected = (
            side.by["race"],
            rto_tf.measure(outcomes, race, labels, sample_weight=weights, score_type="chance"),
        )
        for name in ("gap", "ratio", "true_positive_rate_gap", "accuracy", "missing_share"):
            assert getattr(found, name) == pytest.approx(getattr(expected, name))
    assert found.gap_bound == (pytest.approx(expected.gap_bound) if held_out else None)
    assert audit.to_dict()["after"]["by"]["race"]["gap"] == found.gap
    assert "By race:" in str(audit)


def test_every_result_becomes_a_frame():
    scores, sex, labels = biased_rows()
    policy, frontier = rto_tf.fit(scores, sex), rto_tf.frontier(scores, sex, labels)
    audit = rto_tf.audit(policy, scores, sex, labels)
    assert dict(policy.to_frame().threshold) == dict(policy.thresholds)
    assert list(audit.to_frame().rate) == [each.rate for each in audit.groups.values()]
    for frame in (frontier.to_frame(), pd.DataFrame(frontier.points)):
        assert list(frame.epsilon) == [round(0.05 * k, 2) for k in range(len(frame))]
