"""One verdict on every surface, which gives away nobody in a group of under 5 people."""

import itertools
import json

import numpy as np
import pytest

import rto_tf
from tests.review.test_verdict import FIT, LABELS, POLICY, SCORES, SEX, YES
from tests.review.test_what_is_known import measured, ratio_limit

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

ALIKE = {"a": (3000, 6000), "b": (2000, 4000)}
APART = {"a": (3000, 6000), "b": (1000, 4000)}


def published(verdict):
    return json.dumps(verdict.to_dict()) + str(verdict)


@pytest.mark.parametrize("confidence", [0.5, 0.95])
@pytest.mark.parametrize("reference", [None, "a"])
@pytest.mark.parametrize(
    ("others", "status", "ratio", "worst"),
    [(ALIKE, "undecided", 1, None), (APART, "breached", 0.5, ("b", "a"))],
)
def test_only_the_other_groups_set_the_figures_and_they_can_only_breach(
    others, status, ratio, worst, reference, confidence
):
    texts = set()
    for yeses in range(5):
        result = measured({**others, "x": (yeses, 4)}, reference=reference, confidence=confidence)
        limit = ratio_limit(result)
        assert (limit.status, limit.estimate, limit.worst) == (status, ratio, worst)
        texts.add(published(result.check(min_ratio=0.8, max_gap=0.1)))
    assert len(texts) == 1


def test_a_group_of_five_is_judged_and_one_of_many_rows_by_few_people_is_not():
    assert ratio_limit(measured({**ALIKE, "x": (0, 5)}, confidence=0.5)).status == "breached"
    keys = [*range(len(YES)), *[-2, -3] * 50]
    result = rto_tf.measure([*YES, *[0] * 100], [*SEX, *"X" * 100], keys=keys, confidence=0.5)
    assert result.check(max_gap=0.3).status == "undecided"


@pytest.mark.parametrize("others", [ALIKE, {"a": (10, 20), "b": (10, 20)}])
def test_the_shares_in_the_next_step_get_the_limit_decided(others):
    table = {**others, "x": (0, 4)}
    limit = ratio_limit(measured(table, confidence=0.5))
    assert (limit.next_step.fields["tiny"], limit.met_for) == (["x"], ("a", "b"))
    shares = limit.next_step.fields["remedy"].fields
    fewer = measured(table, confidence=0.5, min_share=shares["min_share"])
    assert fewer.left_out == ["x"]
    assert fewer.check(min_ratio=0.8, min_compared_share=shares.get("least", 0.95))


def test_incomplete_rows_keep_the_step_for_a_tiny_group_and_offer_no_groups_that_meet_it():
    limit = ratio_limit(measured({**ALIKE, "c": (5, 10), "x": (1, 2), None: (1000, 2000)}))
    assert (limit.met_for, limit.next_step.fields["tiny"]) == ((), ["x"])


@pytest.mark.parametrize(
    ("table", "reference"),
    [({"a": (4, 4), "x": (0, 4)}, None), ({**APART, "x": (4, 4)}, "x")],
    ids=["a few rows in all", "a tiny reference"],
)
def test_with_no_two_larger_groups_to_compare_only_the_measurement_has_a_figure(table, reference):
    result = measured(table, reference=reference, confidence=0.5)
    limit = ratio_limit(result)
    assert (limit.status, limit.estimate, limit.worst) == ("undecided", None, None)
    assert result.ratio < 0.8


def test_a_tiny_group_that_is_alone_in_its_stratum_stops_nothing():
    groups = {"sex": [*SEX, "F"], "site": [*"p" * len(SEX), "q"]}
    assert rto_tf.measure([*YES, 1], groups, within="site").check(max_gap=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "equalized_odds", "labels": FIT[2]},
        {"cutoff": [0.3, 0.6]},
        {"score_type": "regression"},
        {"score_type": "regression", "criterion": "distribution_parity"},
    ],
    ids=["error rates", "tiers", "means", "distributions"],
)
def test_no_audits_verdict_depends_on_the_one_member_of_a_group(options):
    policy = rto_tf.fit(*FIT[:2], epsilon=0.1, **options)
    limits = {0.3: "undecided", 0.01: "breached"}
    texts = set()
    for score, label in itertools.product((0.01, 0.99), (0, 1)):
        rows = np.append(SCORES, score), np.append(SEX, "X"), np.append(LABELS, label)
        audit = rto_tf.audit(policy, *rows, held_out=True)
        verdicts = [audit.check(max_gap=limit) for limit in limits]
        assert [verdict.status for verdict in verdicts] == list(limits.values())
        texts.add(tuple(map(published, verdicts)))
    assert len(texts) == 1


def test_the_count_of_wrong_logged_decisions_does_not_tell_a_tiny_groups_score():
    pages = set()
    for score in (0.49, 0.01):
        scores = np.append(SCORES, score)
        sex = np.append(SEX, "X")
        policy = POLICY.replace(thresholds={**POLICY.thresholds, "X": -0.5})
        audit = rto_tf.audit(policy, scores, sex, decisions=1 * (scores > 0.5))
        assert audit.check(max_gap=0.5).limits["decisions"].status == "breached"
        pages.add(rto_tf.Report(audit).html)
    assert len(pages) == 1
