"""What makes a page fit to be filed: the verdict, what was examined, and every attribute."""

import datetime
import re

import numpy as np
import pytest

import rto_tf
from tests.report.pages import AWKWARD, SCRIPT, plot_texts, table, words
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
    assert [row[:2] for row in table(page, "verdicts")] == [
        ["Gap at most 0.3", "Met"],
        ["Impact ratio at least 0.8", "Undecided"],
        ["Loss of accuracy at most 0.05", "Undecided"],
    ]
    assert table(page, "verdicts")[2][2].startswith("The loss of accuracy is 0.0625,")
    text = words(page.html.partition("<body>")[2])
    order = ["Loans, Q1", "2 of 3 limits are undecided", "Model v7", str(datetime.date.today())]
    order += ["test.csv : 800 rows", POLICY.id, "every score above 0.5", "Summary"]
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
    measurement = rto_tf.measure(DECISIONS, {"sex": GROUPS, "race": RACE}, LABELS, min_share=0.02)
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
    assert "rises by 2.5, from 2.5 to 5. That is a change of +100.0%." in words(page.html)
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


@pytest.mark.parametrize("score_type", ["probability", "regression"])
def test_a_group_of_under_five_has_its_size_and_nothing_else(score_type):
    policy = rto_tf.Policy(thresholds=dict.fromkeys("abx", 0.0), score_type=score_type)
    pages = []
    for one in (0.15, 0.85):
        rows = [*SCORES, *[one] * 4], [*GROUPS, *"xxxx"], [*LABELS, *[one > 0.5] * 4]
        audit = rto_tf.audit(policy, *rows)
        pages += [
            rto_tf.Report(each, max_gap=0.1, min_compared_share=1) for each in (audit, audit.after)
        ]
    for page in pages:
        rows = [
            row for name in re.findall('table id="(.*?)"', page.html) for row in table(page, name)
        ]
        one = [row[1:] for row in rows if row[0] in ("x", "x (reference)")]
        assert any(row[0].startswith("4 ") or row[0] == "4" for row in one)
        assert all(
            row[-1] == "Too few people to show"
            and [cell.split()[0] for cell in row[:-1]] in ([], ["4"])
            for row in one
        )
        assert all("x" not in texts for texts in plot_texts(page))
        assert "'x' (4 rows, " not in words(page.html)


def test_titles_notes_and_names_stay_text():
    measurement = rto_tf.measure(np.arange(25) % 3 == 0, {SCRIPT: AWKWARD * 5})
    notes = {text: text for text in AWKWARD}
    page = rto_tf.Report(measurement, title=SCRIPT, metadata=notes, data_name=SCRIPT, max_gap=0.1)
    assert not re.search("<script|<img src=x", page.html)
    assert all(f"{text} {text}" in words(page.html) for text in AWKWARD)
    assert f"{SCRIPT} (5 rows)" in plot_texts(page)[0]


def test_what_a_measurement_cannot_have_is_refused():
    measurement = rto_tf.measure(DECISIONS, GROUPS)
    with pytest.raises(ValueError, match="a measurement has none"):
        rto_tf.Report(measurement, max_accuracy_drop=0.1)
    with pytest.raises(ValueError, match="no policy to place"):
        rto_tf.Report(measurement, rto_tf.frontier(SCORES, GROUPS, LABELS))
