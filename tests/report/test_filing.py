"""What makes a page fit to be filed: the verdict, what was examined, and every attribute."""

import datetime
import re

import numpy as np
import pytest

import rto_tf
from tests.report.pages import AWKWARD, SCRIPT, limits, plot_texts, table, words
from tests.report.test_page import GROUPS, LABELS, POLICY, SCORES

RACE = [*"xy" * 395, *"zzzzz", *[None] * 5]
DECISIONS = np.greater(SCORES, 0.5)


@pytest.fixture(scope="module")
def audit():
    return rto_tf.audit(POLICY, SCORES, GROUPS, LABELS, by={"race": RACE}, min_share=0.02)


def test_the_verdicts_come_first_and_then_what_was_examined(audit):
    page = rto_tf.Report(
        audit,
        title="Loans, Q1",
        metadata={"Model": "v7"},
        data_name="test.csv",
        max_gap=0.3,
        min_ratio=0.8,
        max_accuracy_drop=0.05,
    )
    assert [lines[0] for lines in limits(page)] == [
        "Met Gap at most 30 points",
        "Undecided Ratio at least 0.8",
        "Undecided Loss of accuracy at most 5 points",
    ]
    assert limits(page)[2][1] == "The loss of accuracy is 6.2 points."
    text = words(page.html.partition("<body>")[2])
    order = ["Loans, Q1", "2 of 3 limits are undecided", "Summary", "Model v7"]
    order += [str(datetime.date.today()), "test.csv : 800 rows", POLICY.id, "every score above 0.5"]
    assert sorted(order, key=text.replace("test.csv:", "test.csv :").index) == order


def test_a_page_that_meets_its_limits_certifies_nothing(audit):
    text = words(rto_tf.Report(audit, max_gap=0.3, max_accuracy_drop=0.15).html)
    assert "Every limit is met." in text
    assert not re.search("complian|pass(es|ed)|certif", text, re.IGNORECASE)
    assert "No limit was set" in words(rto_tf.Report(audit).html)


def test_the_summary_names_each_other_gap_that_grew(audit):
    text = words(rto_tf.Report(audit).html)
    assert "The gap in false positive rates grows from 0.0 to 25.0 percentage points." in text
    # That in true positive rates goes from 50 to 33.3.
    assert "true positive rates grows" not in text


def test_another_attribute_has_its_table_its_unknowns_and_what_was_left_out(audit):
    page = rto_tf.Report(audit)
    assert [row[:2] for row in table(page, "by-other-1")] == [
        ["x", "395 49.7%"],
        ["y", "395 49.7%"],
        ["z (left out)", "5 0.6%"],
    ]
    assert "Rows of unknown race: 5, or 0.6%." in words(page.html)
    assert "Left out of the gap and the ratios" in words(page.html)


def test_a_measurement_has_a_table_for_each_feature_and_for_the_cross():
    race = [*"xy" * 388, *"z" * 16, *[None] * 8]
    measurement = rto_tf.measure(DECISIONS, {"sex": GROUPS, "race": race}, LABELS, min_share=0.02)
    page = rto_tf.Report(measurement, min_ratio=0.8)
    a, b = table(page, "by-feature-1")
    assert [a[2], a[3][:5], *a[4:]] == ["100", "25.0%", "0.333", "50.0% of 200", "0.0% of 200"]
    assert b[4] == "1.000"
    assert len(table(page, "by-feature-2")) == 3
    assert table(page, "by-group")[0][0] == "a × x"
    assert "The limit is breached." in words(page.html)
    assert "All 800 400 50.0%" in words(page.html)


def test_a_regression_shows_the_relative_rise_and_each_groups_error():
    policy = rto_tf.Policy(thresholds={"a": -1.0, "b": 2.0}, score_type="regression")
    page = rto_tf.Report(rto_tf.audit(policy, [0, 2, 5, 7] * 3, list("aabb") * 3, [1, 1, 7, 5] * 3))
    assert "Mean squared error: 2.5 before, 5 after." in words(page.html)
    assert "changes by +100.0%." in words(page.html)
    assert [row[3] for row in table(page, "by-group")] == ["1 → 2", "4 → 8"]


@pytest.mark.parametrize(
    "result",
    [
        lambda: rto_tf.measure([0] * 4, list("aabb")),
        lambda: rto_tf.measure([0, 1], list("aa"), [1, 1]),
        lambda: rto_tf.measure([0, 1, 1, 1], list("aabb"), min_share=0.9),
        lambda: rto_tf.measure([-1, 5], list("ab"), [0, 3], score_type="regression"),
    ],
)
def test_a_measurement_with_little_in_it_has_a_page_and_meets_no_limit(result):
    text = words(rto_tf.Report(result(), max_gap=0.99).html)
    assert "The limit is undecided." in text
    assert not re.search("None|nan", text)


def test_titles_notes_and_names_stay_text():
    measurement = rto_tf.measure(np.arange(25) % 3 == 0, {SCRIPT: AWKWARD * 5})
    notes = {text: text for text in AWKWARD}
    page = rto_tf.Report(measurement, title=SCRIPT, metadata=notes, data_name=SCRIPT, max_gap=0.1)
    assert not re.search("<script|<img src=x", page.html)
    assert all(f"{text} {text}" in words(page.html) for text in AWKWARD)
    assert "_low & {{ 7*7 }} (5 rows)" in plot_texts(page)[0]


def test_what_a_measurement_cannot_have_is_refused():
    measurement = rto_tf.measure(DECISIONS, GROUPS)
    with pytest.raises(ValueError, match="a measurement has none"):
        rto_tf.Report(measurement, max_accuracy_drop=0.1)
    with pytest.raises(ValueError, match="no policy to place"):
        rto_tf.Report(measurement, rto_tf.frontier(SCORES, GROUPS, LABELS))
