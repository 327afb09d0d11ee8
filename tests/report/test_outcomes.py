"""The report of tiers and of classes."""

import numpy as np
import pytest

import rto_tf
from tests.report.pages import SCRIPT, plot_texts, table, words
from tests.review.test_outcomes import CLASSES, NAMES, base_of, both_kinds, people

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")


@both_kinds
def test_an_audit_shows_shares_and_moves_but_none_of_a_tiny_group(options):
    scores, groups, labels = people(options)
    groups[:3] = "t"
    names = [*NAMES[:2], SCRIPT]
    options = {**options, "outcome_names": names}
    policy = rto_tf.fit(scores, groups, epsilon=0.02, **options)
    audit = rto_tf.audit(policy, scores, groups, labels, by={"half": np.arange(3000) % 2})
    page = rto_tf.Report(
        audit,
        rto_tf.frontier(scores, groups, labels, epsilons=[0.02, 0.1], **options),
        changes=rto_tf.compare(policy, policy, scores, groups),
        max_gap=0.1,
    )
    h = policy.predict(scores, groups)[groups == "a"]
    base = base_of(scores)[groups == "a"]
    shares = table(page, "by-group-shares")
    moves = table(page, "moves")
    assert shares[0][2:] == [f"{np.mean(base == c):.1%} → {h[:, c].mean():.1%}" for c in range(3)]
    assert f"{h[base == 0, 1].sum() / len(h):.1%} from decline to review" in moves[0][3]
    assert len(shares) == len(moves) == 3
    assert ["t", "group", "3"] in table(page, "withheld-groups")
    assert {"a", "review", "Before"} < set(plot_texts(page)[1])
    assert all("t" not in texts for texts in plot_texts(page))
    assert SCRIPT not in page.html


@both_kinds
def test_a_measurement_says_where_the_gap_is_largest(options):
    measurement = rto_tf.measure(*people(options), **options)
    page = rto_tf.Report(measurement, max_gap=0.05)
    parts = measurement.cuts or measurement.classes
    widest = max(parts, key=lambda each: each.gap)
    assert f"Gap by group: {measurement.gap * 100:.1f} percentage points" in words(page.html)
    assert f"and is largest {widest.settings.part}." in words(page.html)
    assert [row[1] for row in table(page, "by-group-gaps")] == [f"{p.gap * 100:.1f}" for p in parts]
    assert ("Lowest impact ratio" in page.html) == (options is not CLASSES)


def test_of_many_classes_those_with_the_largest_gaps_are_shown():
    predicted = [*range(60), *range(60)] * 5 + [57] * 40
    measurement = rto_tf.measure(
        predicted, [*"a" * 60, *"b" * 60] * 5 + ["a"] * 40, score_type="multiclass"
    )
    page = rto_tf.Report(measurement)
    assert "class 57" in plot_texts(page)[1]
    assert "class 57" in str(measurement)
    assert "the 20 of 60 outcomes with the largest gaps" in words(page.html)


def test_the_summary_says_if_errors_moved_apart_at_a_cutoff():
    random = np.random.default_rng(0)
    groups = random.integers(2, size=8000)
    scores = random.beta(1 + 3 * groups, 3)
    labels = scores + random.normal(0, 0.05, 8000) > 0.5
    audit = rto_tf.audit(rto_tf.fit(scores, groups, cutoff=[0.3, 0.5]), scores, groups, labels)
    assert "true positive rates at the cutoff 0.5 grows" in words(rto_tf.Report(audit).html)
