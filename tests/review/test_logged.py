"""Logged decisions are held to the policy, and the limits to them."""

import json

import numpy as np
import pytest

import rto_tf
from rto_tf.data.rows import Rows
from rto_tf.review.audit import AuditAccumulator
from rto_tf.review.logged import LoggedBatch

RANDOM = np.random.default_rng(0)
SEX = RANDOM.choice(["F", "M"], 8000)
SCORES = RANDOM.beta(np.where(SEX == "F", 2, 3), 3)
KEYS = np.arange(8000)
POLICY = rto_tf.fit(SCORES, SEX, gamma=0.3)
SERVED = POLICY.decide(SCORES, SEX, KEYS)
H = POLICY.predict(SCORES, SEX)


def statuses(audit, **limits):
    return {name: each.status for name, each in audit.check(**limits).limits.items()}


@pytest.mark.parametrize("keys", [KEYS, None])
@pytest.mark.parametrize("options", [{}, {"cutoff": [0.3, 0.6]}, {"gamma": 0}], ids=str)
def test_the_policys_own_decisions_pass_also_from_float32_scores(keys, options):
    policy = rto_tf.fit(SCORES, SEX, **options)
    served = policy.decide(SCORES.astype(np.float32), SEX, KEYS)
    audit = rto_tf.audit(policy, SCORES, SEX, keys=keys, decisions=served[:, None])
    assert statuses(audit, max_gap=0.1) == {"decisions": "met", "max_gap": "met"}


def test_a_server_that_adjusts_nobody_breaches_on_the_gap_that_it_made():
    audit = rto_tf.audit(POLICY, SCORES, SEX, decisions=SCORES > 0.5)
    verdict = audit.check(max_gap=0.1)
    assert statuses(audit, max_gap=0.1) == {"decisions": "breached", "max_gap": "breached"}
    assert verdict.limits["max_gap"].estimate == pytest.approx(audit.gap_before)
    assert audit.logged.differing_rows == np.sum(abs(H - (SCORES > 0.5)) == 1)


def test_one_wrong_decision_is_a_breach_where_it_is_certain_or_has_a_key():
    for row, keys in ((np.argmax(H == 1), None), (np.argmin(abs(H - 0.5)), KEYS)):
        audit = rto_tf.audit(POLICY, SCORES, SEX, keys=keys, decisions=SERVED ^ (row == KEYS))
        assert (audit.logged.differing_rows, audit.check().status) == (1, "breached")


def test_draws_with_no_key_are_held_to_their_chances():
    audit = rto_tf.audit(POLICY, SCORES, SEX, decisions=np.where(SEX == "F", H == 1, SERVED))
    assert (audit.logged.differing_rows, audit.logged.uneven_draws) == (0, ("F",))
    assert audit.check().status == "breached"


def test_unscored_rows_need_no_score_and_are_counted_and_cannot_be_many():
    def audit_without(unscored):
        scores = np.where(unscored, np.nan, SCORES)
        return rto_tf.audit(POLICY, scores, SEX, decisions=np.where(unscored, -1, SERVED))

    one = audit_without(KEYS == 0)
    logged = json.loads(json.dumps(one.to_dict()))["logged"]
    assert (logged["rows"], one.after.rows, logged["unscored_rows"]) == (7999, 7999, 1)
    assert logged["unscored_by_group"] == [{"group": [SEX[0]], "rows": 1}]
    assert one.check(max_gap=0.1)
    women = audit_without((KEYS < 600) & (SEX == "F"))
    assert set(statuses(women, max_gap=0.1).values()) == {"undecided"}


CLASS_SCORES = RANDOM.dirichlet([1, 1, 1], 8000) * np.where(SEX == "F", 2, 1)[:, None] ** [1, 0, 0]
CLASS_SCORES /= CLASS_SCORES.sum(axis=1, keepdims=True)
KINDS = {
    "yes or no": (SCORES, {}),
    "plain cutoffs": (SCORES, {"gamma": 0}),
    "tiers": (SCORES, {"cutoff": [0.3, 0.6]}),
    "classes": (CLASS_SCORES, {"score_type": "multiclass"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_minus_1_is_the_policys_only_for_a_bad_score(kind):
    scores, options = KINDS[kind]
    policy = rto_tf.fit(scores, SEX, **options)
    decisions = np.where(KEYS < 80, -1, policy.decide(scores, SEX, KEYS))
    scores = scores.copy()
    scores[:40] = np.nan
    scores[40:70] = 0.5 if kind == "classes" else 1.5
    audit = rto_tf.audit(policy, scores, SEX, keys=KEYS, decisions=decisions)
    logged = audit.logged
    assert (logged.refused_rows, logged.differing_rows, logged.first_differing_row) == (10, 10, 70)
    assert audit.check().status == "breached"
    assert audit.compared_share == audit.check(max_gap=0.1).compared_share == 0.99


def test_rows_of_minus_1_and_rows_with_no_group_are_left_out_together():
    sex = np.where(KEYS < 240, None, SEX)
    decisions = np.where(KEYS >= 7760, -1, POLICY.decide(SCORES, sex, KEYS))
    scores = np.where(decisions < 0, np.nan, SCORES)
    audit = rto_tf.audit(POLICY, scores, sex, decisions=decisions)
    assert audit.compared_share == pytest.approx(0.94)
    assert statuses(audit) == {"decisions": "undecided"}
    assert audit.check(min_compared_share=0.93)


def test_draws_with_no_key_are_said_to_be_checked_only_in_total():
    keyless = rto_tf.audit(POLICY, SCORES, SEX, decisions=SERVED)
    assert keyless.logged.keyless_draws == np.sum((H > 0) & (H < 1))
    assert "keys" in keyless.check().limits["decisions"].finding.arguments
    keyed = rto_tf.audit(POLICY, SCORES, SEX, keys=KEYS, decisions=SERVED)
    assert keyed.logged.keyless_draws == 0
    assert not keyed.check().limits["decisions"].finding.arguments


@pytest.mark.parametrize("keys", [KEYS, None])
@pytest.mark.parametrize("kind", KINDS)
def test_rounded_scores_cause_no_breach_and_hide_none(kind, keys):
    scores, options = KINDS[kind]
    policy = rto_tf.fit(scores, SEX, **options)
    served = policy.decide(scores, SEX, KEYS)
    for decimals in (2, 3):
        rounded = scores.round(decimals).astype(np.float32)
        audit = rto_tf.audit(policy, rounded, SEX, keys=keys, decisions=served)
        differs = bool(audit.logged.differing_rows or audit.logged.uneven_draws)
        assert differs or keys is None or decimals == 3
        assert audit.logged.rounded_to == (decimals if differs else None)
        assert audit.check().status == ("undecided" if differs else "met")
    row = scores.reshape(8000, -1)[:, -1].argmax()
    served[row] = 0
    audit = rto_tf.audit(policy, rounded, SEX, keys=keys, decisions=served)
    assert (audit.check().status, audit.logged.first_differing_row) == ("breached", row)
    assert f"index {row}" in str(audit)
    assert "index" not in str(audit.check())


def test_batches_add_up():
    decisions = np.where(KEYS < 10, -1, SERVED ^ (KEYS % 100 == 0))
    rows = Rows.read(SCORES, POLICY.read_groups(SEX), POLICY.options.outcome)
    halves = [AuditAccumulator(POLICY, lambda: [rows.take(decisions >= 0)]) for _ in range(2)]
    for number, batch in enumerate(np.split(KEYS, [10, 3000, 5000])):
        logged = LoggedBatch(decisions[batch], np.ones(len(batch), bool), batch)
        halves[number % 2].add(rows.take(batch), logged)
    halves[0].merge(halves[1])
    added = halves[0].result().logged
    whole = rto_tf.audit(POLICY, SCORES, SEX, decisions=decisions).logged
    assert repr(added) == repr(whole)
    assert added.measurement.gap_bound == pytest.approx(whole.measurement.gap_bound)


@pytest.mark.parametrize(
    "decisions", [H, SERVED[1:], SERVED * 2, np.full(8000, -1), [[0, 1]] * 8000]
)
def test_bad_decisions_are_refused(decisions):
    with pytest.raises(ValueError, match="`decisions`"):
        rto_tf.audit(POLICY, SCORES, SEX, decisions=decisions)
