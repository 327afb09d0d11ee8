"""What each limit is judged on."""

import numpy as np
import pytest

import rto_tf
from rto_tf.base.messages import Message
from rto_tf.review.judge import judge
from rto_tf.review.verdict import Limit
from tests.support.limits import objections
from tests.support.problems import biased_rows

SCORES, SEX, LABELS = biased_rows()
POLICY = rto_tf.fit(SCORES, SEX, epsilon=0.05).replace(fitted_on=None)


@pytest.mark.parametrize("held_out", [True, False])
def test_the_gap_and_the_ratio_are_judged_on_their_bounds(held_out):
    audit = rto_tf.audit(POLICY, SCORES, SEX, held_out=held_out)
    gap = audit.gap_bound
    ratio = audit.after.ratio_bound
    assert audit.gap < gap - 0.01
    assert audit.after.ratio > ratio + 0.01
    assert objections(audit, max_gap=gap, min_ratio_bound=ratio) == []
    assert len(objections(audit, max_gap=gap - 1e-6, min_ratio_bound=ratio + 1e-6)) == 2


def test_a_gain_in_accuracy_is_no_cost():
    audit = rto_tf.audit(POLICY, SCORES, SEX, POLICY.predict(SCORES, SEX) > 0.5)
    assert audit.accuracy > audit.accuracy_before + 0.1
    assert objections(audit, max_accuracy_drop=0) == []


def test_a_cross_that_meets_a_limit_does_not_hide_a_feature_that_breaks_it():
    # Women of unknown race are in no group of the cross, and none of them is hired.
    sex = np.repeat(list("FMF"), 4000)
    race = np.array([*"ab" * 4000, *[None] * 4000])
    hired = (np.arange(12_000) // 2 % 2) * (np.arange(12_000) < 8000)
    measurement = rto_tf.measure(hired, {"sex": sex, "race": race})
    assert measurement.gap_bound < 0.1
    limit = measurement.check(max_gap=0.1, min_compared_share=0).limits["max_gap"]
    assert limit.status == "breached"
    assert (limit.measured, limit.estimate, limit.worst) == ("The gap by sex", 0.25, ("F", "M"))


def test_blanks_that_are_like_another_stratum_could_still_hide_a_breach():
    # The blanks' rate of 0.4 lies between the strata. As women of A, they make a gap of 0.156.
    people = np.array([6000, 1000, 600, 4000, 4000])
    yeses = np.array([4800, 790, 240, 1200, 1200])
    groups = {"sex": ["M", "F", None, "M", "F"] * 2, "dept": list("AAABB") * 2}
    counts = np.concatenate([yeses, people - yeses])
    measurement = rto_tf.measure([1] * 5 + [0] * 5, groups, counts=counts, within=["dept"])
    assert measurement.check(max_gap=0.05).status == "undecided"
    assert measurement.check(max_gap=0.16).status == "met"
    assert measurement.check(max_gap=0.05, missing_at_random=True).status == "met"


def test_a_held_out_gap_within_epsilon_is_no_drift():
    policy = rto_tf.fit(SCORES, SEX, epsilon=0.3).replace(fitted_on=None)
    fitted, held = (rto_tf.audit(policy, SCORES, SEX, held_out=each) for each in (False, True))
    assert held.gap == pytest.approx(0.3)
    assert objections(held, fitted) == []


def test_equalized_odds_is_bounded_by_its_less_certain_rate_and_shares_the_confidence():
    policy = rto_tf.Policy(
        thresholds={"a": 0, "b": 0}, widths={"a": 1, "b": 1}, criterion="equalized_odds"
    )
    labels = np.arange(2000) % 10 == 0
    groups = np.repeat(list("ab"), 1000)
    audit = rto_tf.audit(policy, np.where(labels, 0.8, 0.6), groups, labels)
    # 100 positives in each of two groups, and a chance of 0.025 for each of the two rates.
    assert audit.gap_bound == pytest.approx(2 * np.sqrt(np.log(4 / 0.025) / 200))


def test_a_small_group_that_is_left_out_does_not_set_the_bound():
    scores = [*SCORES, 0.9, 0.9]
    groups = [*SEX, "Other", "Other"]
    with pytest.warns(rto_tf.RTOWarning, match="does not know"):
        audits = [rto_tf.audit(POLICY, scores, groups, min_share=share) for share in (0, 0.02)]
    assert [len(objections(audit, max_gap=0.2)) for audit in audits] == [1, 0]
    assert audits[1].after.left_out == ["Other"]


def test_faults_and_changes_join_one_verdict():
    scores = np.linspace(0, 1, 4000)
    sex = ["F", "M"] * 2000
    old = rto_tf.Policy(thresholds={"F": 0.0, "M": 0.0})
    new = rto_tf.Policy(thresholds={"F": -0.4, "M": -0.4})
    verdict = judge(
        rto_tf.audit(new, scores, sex, held_out=True),
        changes=rto_tf.compare(old, new, scores, sex),
        faults={"export": Message("No."), "base": Limit(status="undecided", message=Message("?"))},
        max_gap=0.1,
        max_changed_share=0.05,
    )
    assert {name: limit.status for name, limit in verdict.limits.items()} == {
        "export": "breached",
        "base": "undecided",
        "max_gap": "met",
        "max_changed_share": "breached",
    }


def test_with_no_limit_incomplete_rows_stop_a_verdict_only_if_they_are_checked():
    policy = rto_tf.Policy(thresholds={"F": 0.0, "M": 0.0})
    groups = ["F", "M", "F", "M", None] * 200
    audit = rto_tf.audit(policy, np.linspace(0, 1, 1000), groups, held_out=True)
    assert judge(audit).limits == {}
    assert judge(audit, check_rows=True).limits["held_out_rows"].status == "undecided"
    assert judge(audit, check_rows=True, min_compared_share=0.8).limits == {}
