"""Logged decisions are held to the policy, and the limits to them."""

import json

import numpy as np
import pytest

import rto_tf
from rto_tf.data.rows import Rows
from rto_tf.review.audit import AuditAccumulator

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


def test_batches_add_up():
    decisions = np.where(KEYS < 10, -1, SERVED ^ (KEYS % 100 == 0))
    rows = Rows.read(SCORES, POLICY.read_groups(SEX), POLICY.options.outcome)
    halves = [AuditAccumulator(POLICY, lambda: [rows.take(decisions >= 0)]) for _ in range(2)]
    for number, batch in enumerate(np.split(KEYS, [10, 3000, 5000])):
        halves[number % 2].add(rows.take(batch), decisions[batch])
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
