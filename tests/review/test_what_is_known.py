"""What a verdict says beside its status, and the ordinary data that must not meet a limit."""

import datetime

import numpy as np
import pandas as pd
import pytest

import rto_tf
from rto_tf.policy.options import Options
from rto_tf.review.judge import judge
from rto_tf.review.measure_input import MeasureJob, settings_for
from rto_tf.review.periods import LogAccumulator
from tests.review.test_verdict import CHANCE, FIT, LABELS, POLICY, SCORES, SEX, YES
from tests.support.data import data_path

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")


def measured(table, **settings):
    """Measures {group: (yeses, rows)}."""
    yeses, rows = np.array(list(table.values())).T
    decisions = np.repeat([1, 0], len(table))
    return rto_tf.measure(decisions, [*table, *table], counts=[*yeses, *rows - yeses], **settings)


def ratio_limit(result, **settings):
    return result.check(min_ratio=0.8, **settings).limits["min_ratio"]


@pytest.mark.slow
def test_most_published_hiring_tables_are_decided():
    statuses = []
    for _, rows in pd.read_csv(data_path("hiring-audits.csv.gz")).groupby("table"):
        table = {row.group: (row.selected, row.applicants) for row in rows.itertuples()}
        measurement = measured(table, min_share=0.02, missing_values=[])
        statuses.append(ratio_limit(measurement, min_compared_share=0).status)
    assert statuses.count("undecided") <= 165
    assert statuses.count("breached") >= 33


def test_a_published_ratio_of_two_thirds_among_24_599_people_is_a_breach():
    audits = pd.read_csv(data_path("hiring-audits.csv.gz"))
    rows = audits[audits.groupby("table").applicants.transform("sum") == 24_599]
    table = {row.group: (row.selected, row.applicants) for row in rows.itertuples()}
    limit = ratio_limit(measured(table))
    assert limit.status == "breached"
    assert limit.estimate == pytest.approx(0.667, abs=0.001)


@pytest.mark.parametrize("reference", [None, "c"])
@pytest.mark.parametrize("limit", [{"min_ratio": 0.8}, {"max_gap": 0.06}], ids=str)
def test_an_undecided_limit_gives_the_groups_that_meet_it_and_the_share_that_leaves_them(
    limit, reference
):
    table = {"a": (9000, 30_000), "b": (4500, 15_000), "c": (1200, 4000), "d": (9, 30), "e": (2, 9)}
    table[None] = (300, 1000)
    verdict = measured(table, reference=reference).check(**limit)
    (checked,) = verdict.limits.values()
    assert (checked.status, checked.met_for) == ("undecided", ("a", "b", "c"))
    assert (checked.worst[0], checked.met_share) == ("e", pytest.approx(49_000 / 50_039))
    fewer = measured(
        table, reference=reference, min_share=checked.next_step.fields["step"].fields["min_share"]
    )
    assert (fewer.left_out, fewer.check(**limit).status) == (["d", "e"], "met")
    assert next(iter(verdict.to_dict()["limits"].values()))["met_for"] == [["a"], ["b"], ["c"]]


def test_equal_rates_have_no_worst_pair_and_incomplete_rows_meet_it_for_nobody():
    limit = ratio_limit(measured({"a": (300, 1000), "b": (600, 2000), None: (300, 1000)}))
    assert (limit.status, limit.worst, limit.met_for) == ("undecided", None, ())


def test_a_confidence_of_a_half_judges_the_observed_figures():
    for yeses, status in ((8, "met"), (7, "breached")):
        limit = ratio_limit(measured({"a": (10, 20), "b": (yeses, 20)}, confidence=0.5))
        assert limit.status == status
        assert (limit.lower, limit.upper) == pytest.approx((yeses / 10, yeses / 10))
    audit = rto_tf.audit(POLICY, SCORES, SEX, LABELS, confidence=0.5)
    for limit in audit.check(max_gap=0.1, max_accuracy_drop=0.1).limits.values():
        assert limit.lower == limit.upper == pytest.approx(limit.estimate)


def test_min_share_is_a_share_of_all_the_rows():
    table = {"a": (300, 481), "b": (250, 400), "c": (15, 19), None: (60, 100)}
    assert measured(table, min_share=0.02).left_out == ["c"]


@pytest.mark.parametrize("criterion", ["true_positive_rate_parity", "false_positive_rate_parity"])
def test_labels_that_follow_the_decisions_meet_no_limit_on_error_rates(criterion):
    policy = rto_tf.fit(*FIT[:2], labels=FIT[2], criterion=criterion)
    verdicts = [
        rto_tf.measure(YES, SEX, LABELS * YES).check(max_gap=0.5, criterion=criterion),
        *(
            rto_tf.audit(policy, SCORES, SEX, LABELS * yes).check(max_gap=0.5)
            for yes in (YES, policy.decide(SCORES, SEX))
        ),
    ]
    assert [verdict.status for verdict in verdicts] == ["undecided"] * 3
    assert rto_tf.audit(policy, SCORES, SEX, LABELS).check(max_gap=0.5)


def test_a_sketch_meets_no_limit_that_its_rows_with_no_group_could_break():
    sketch = rto_tf.Sketch()
    sketch.update(SCORES, np.where(CHANCE < 0.04, None, SEX))
    audit = rto_tf.audit_sketch(POLICY, sketch, held_out=True)
    assert audit.check(max_gap=0.03, min_compared_share=0).status == "undecided"
    assert audit.check(max_gap=0.03, missing_at_random=True)
    assert audit.check(max_gap=0.1)


@pytest.mark.parametrize("options", [{}, {"cutoff": [0.3, 0.6]}, {"score_type": "regression"}])
def test_the_fit_rows_are_not_held_out_once_they_are_rounded(options):
    policy = rto_tf.fit(*FIT[:2], **options)
    with pytest.raises(ValueError, match="not held out"):
        rto_tf.audit(policy, FIT[0].round(6), FIT[1], held_out=True)
    others = np.random.default_rng(5).beta(np.where(FIT[1] == "F", 2, 3), 3)
    assert rto_tf.audit(policy, others, FIT[1], held_out=True).held_out


def test_an_audit_tests_against_one_reference_before_and_after():
    scores = np.tile(np.arange(100) / 100 + 0.005, 3) * np.repeat([1, 0.9, 0.8], 100)
    policy = rto_tf.Policy(thresholds={"a": 0.0, "b": -0.5, "c": 0.0}, gamma=0)
    audit = rto_tf.audit(policy, scores, np.repeat(list("abc"), 100))
    assert (audit.before.reference, audit.after.reference) == ("a", "a")
    assert audit.after.groups["c"].shortfall == audit.before.groups["c"].shortfall
    rates = [figures.rate for figures in audit.after.groups.values()]
    assert audit.after.ratio == pytest.approx(rates[2] / rates[1])


def test_a_reference_for_one_feature_of_a_cross_is_not_claimed_for_the_cross():
    groups = {"sex": SEX, "race": np.where(CHANCE < 0.5, "W", "B")}
    verdict = rto_tf.measure(YES, groups, reference={"race": "W"}).check(min_ratio=0.8)
    limit = verdict.limits["min_ratio"]
    assert (limit.measured, limit.worst[0][0]) == ("The ratio by sex × race", "F")
    assert "does not apply by sex × race or by sex" in verdict.scope


@pytest.mark.parametrize("favourable", ["high", "low"])
def test_a_regression_has_a_limit_on_its_ratio(favourable):
    measurement = rto_tf.measure(SCORES, SEX, score_type="regression", favourable=favourable)
    limits = [measurement.check(min_ratio=x).limits["min_ratio"] for x in (0.7, 0.8, 0.9)]
    assert [limit.status for limit in limits] == ["met", "undecided", "breached"]
    assert limits[0].worst == (("F", "M") if favourable == "high" else ("M", "F"))


def test_each_p_value_names_its_test():
    measurements = (
        rto_tf.measure(YES, SEX),
        rto_tf.measure(YES, SEX, sample_weight=1 + CHANCE / 10),
        rto_tf.measure(SCORES, SEX, score_type="regression"),
    )
    names = [each.groups["F"].test for each in measurements]
    assert names == ["Fisher's exact test", "two-proportion z-test", "Welch's t-test"]
    assert measurements[0].groups["M"].test is None


@pytest.mark.parametrize("limit", [0.1, 0.25])
@pytest.mark.parametrize("criterion", ["statistical_parity", "equalized_odds"])
def test_no_reason_depends_on_the_one_member_of_a_group(criterion, limit):
    texts = set()
    for yes, label in ((0, 0), (0, 1), (1, 0), (1, 1)):
        measurement = rto_tf.measure([*YES, yes], [*SEX, "X"], [*LABELS, label])
        verdict = measurement.check(max_gap=limit, min_ratio=0.8, criterion=criterion)
        texts.add((*(each.reason for each in verdict.limits.values()), verdict.scope))
    assert len(texts) == 1


def test_a_log_names_the_periods_that_were_breached():
    options = Options()
    job = MeasureJob(options, settings_for(options, False, 0.95, 0), False, in_batches=True)
    days = np.arange(len(SEX)) % 90
    accumulator = LogAccumulator(job, "month", datetime.date(1970, 4, 2))
    accumulator.add(job.read(np.where(days < 59, YES, CHANCE < 0.4), SEX), days)
    verdict = judge(accumulator.result(), max_gap=0.1)
    assert (verdict.status, *verdict.periods.values()) == ("met", "breached", "breached", "met")
    assert "1970-02-01, 1970-01-01" in verdict.scope


def test_a_verdict_says_what_it_takes_for_granted_and_measure_advises_no_fit():
    plain = rto_tf.measure(YES, SEX).check(max_gap=0.1)
    keyed = rto_tf.measure(YES, SEX, keys=np.arange(len(SEX))).check(max_gap=0.1)
    assert {*plain.assumptions} - {*keyed.assumptions} == {"Every row is a different person."}
    assert "policy" not in plain.limits["max_gap"].reason


def test_every_result_lists_what_it_took_as_missing():
    groups = {"sex": np.where(CHANCE < 0.01, "Decline to state", SEX)}
    results = (
        rto_tf.measure(YES, groups),
        rto_tf.audit(POLICY, SCORES, groups),
        rto_tf.compare(POLICY, POLICY, SCORES, groups),
        rto_tf.frontier(SCORES, groups, LABELS, epsilons=[0.1]),
    )
    for result in results:
        assert result.to_dict()["taken_as_missing"] == {"sex": ["Decline to state"]}


def test_measure_reads_codes_by_feature_and_no_key():
    groups = {"sex": [1, 2, 3, 1] * 50, "race": [3, 3, 5, 5] * 50}
    with pytest.raises(ValueError, match="missing_values"):
        rto_tf.measure(YES[:200], groups, missing_values=[3])
    measurement = rto_tf.measure(YES[:200], groups, missing_values={"sex": [3]})
    assert (measurement.taken_as_missing, list(measurement.by["race"].groups)) == (
        {"sex": ["3"]},
        ["3", "5"],
    )
    keyed = rto_tf.measure([0, 1] * 4, list("aaaabbbb"), keys=[0, 0, 0, 0, 7, 7, 7, 7], no_key=0)
    assert [each.effective_rows for each in keyed.groups.values()] == [4, 1]
