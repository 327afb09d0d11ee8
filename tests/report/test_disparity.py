"""What an auditor reads: the lead, the tests, the errors and calibration."""

import re

import numpy as np
import pytest

import rto_tf
from rto_tf.review.terminal import frontier_text
from tests.report.pages import part, plot_texts, table, words


def page_of(counts, **settings):
    """Returns the report of each group's (yeses, noes)."""
    groups = np.repeat(list(counts), 2)
    flat = np.ravel(list(counts.values()))
    return rto_tf.Report(rto_tf.measure([1, 0] * len(counts), groups, counts=flat, **settings))


def test_the_summary_has_what_the_rows_support_and_marks_an_extreme_of_a_few():
    page = page_of({"A": (1800, 1200), "B": (700, 1300), "C": (15, 3), "D": (8, 24)})
    summary = part(page, "summary")
    assert "B has a lower rate than A, 35.0% against 60.0%." in summary
    assert 15 < float(re.search(r"at least ([\d.]+) percentage points apart", summary)[1]) < 25
    assert "between D and C. It rests on few rows: 32 of D and 18 of C." in summary
    assert "best off, C. It has few rows" in words(page.html)
    assert "C (18 rows)" in plot_texts(page)[0]


def test_the_hand_worked_case_has_its_test_on_the_page():
    page = page_of({"men": (48, 32), "women": (12, 28)})
    assert table(page, "by-group-tests")[1] == ["women", "-30.0", "3.10", "0.00341", "8.0"]
    assert "Test: Fisher's exact test." in words(page.html)


def test_each_result_names_its_test_and_a_tiny_p_value_is_short():
    columns = [1, 0, 1, 0], list("aabb")
    counted = rto_tf.measure(*columns, counts=[800, 200, 200, 800])
    weighted = rto_tf.measure([1, 0, 0] * 20, [*"ab"] * 30, sample_weight=[1, 1, 1.001] * 20)
    for measurement, test in [(counted, "Fisher's exact"), (weighted, "two-proportion z-test")]:
        assert f"Test: {test}" in str(measurement)
        assert f"Test: {test}" in words(rto_tf.Report(measurement).html)
    assert "< 0.001" in str(counted)
    assert table(rto_tf.Report(counted), "by-group-tests")[1][3] == "< 0.001"


@pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")
def test_every_result_lists_what_it_took_as_missing():
    scores = np.linspace(0, 1, 600)
    groups = {"race": ["a", "b", "Race Not Available"] * 200}
    policy = rto_tf.fit(scores, groups)
    measurement = rto_tf.measure(scores, groups, cutoff=0.5)
    audit = rto_tf.audit(policy, scores, groups)
    texts = [str(measurement), str(audit), str(rto_tf.compare(policy, policy, scores, groups))]
    texts.append(frontier_text(rto_tf.frontier(scores, groups, None, epsilons=[0.1])))
    texts += [part(rto_tf.Report(each), "summary") for each in (measurement, audit)]
    for text in texts:
        assert "Taken as missing in race: 'Race Not Available'" in text


def test_equal_rates_have_no_clearest_difference():
    measurement = rto_tf.measure([1, 0] * 300, [*"AABBCC"] * 100)
    for text in (str(measurement), words(rto_tf.Report(measurement).html)):
        assert not re.search("Clearest|gap is between", text)


def test_for_a_risk_score_the_group_that_is_flagged_most_comes_first():
    counts = [100, 900, 200, 800, 500, 500]
    measurement = rto_tf.measure([1, 0] * 3, [*"AABBCC"], counts=counts, favourable="low")
    page = rto_tf.Report(measurement, min_ratio=0.8)
    for text in (str(measurement), part(page, "summary")):
        assert "Clearest difference: C has a higher rate than A" in text
    assert "The gap is between C and A." in part(page, "summary")


def test_a_chosen_reference_is_named():
    page = page_of({"A": (700, 300), "B": (500, 500), "C": (400, 600)}, reference="B")
    assert "are against B. Gap by group: 20.0 percentage points" in part(page, "summary")
    assert "reference=B" in words(page.html)


def test_a_tiny_group_is_never_the_reference():
    page = page_of({"A": (3, 0), "B": (500, 500), "C": (400, 600)})
    tests = table(page, "by-group-tests")
    assert [row[:2] for row in tests] == [["B (reference)", ""], ["C", "-10.0"]]


def test_the_evidence_accounts_for_every_row():
    groups = {"job": [*"xxxxxxyy", "x"], "race": [*"aabbccaa", None]}
    counts = [50, 50, 40, 60, 2, 3, 10, 10, 7]
    measurement = rto_tf.measure(
        [1, 0] * 4 + [1], groups, counts=counts, within=["job"], min_share=0.03
    )
    text = words(rto_tf.Report(measurement).html)
    assert "Left out for no group 7 rows" in text
    assert "Left out as too small a share 5 rows, of x × c" in text
    assert "Left out with none to compare with 20 rows, of y × a" in text
    assert "min_share=0.03" in text


def test_scores_and_labels_give_calibration_and_the_table_of_errors():
    columns = [0.8, 0.8, 0.2, 0.2] * 2, list("aaaabbbb"), [1, 0, 1, 0] * 2
    counts = [80, 20, 20, 80, 30, 20, 30, 120]
    measurement = rto_tf.measure(*columns, counts=counts, cutoff=0.5)
    page = rto_tf.Report(measurement, max_gap=0.3, criterion="true_positive_rate_parity")
    figures = [cell.split()[0] for cell in table(page, "by-group-errors")[1]]
    assert figures == ["b", "50.0%", "50.0%", "14.3%", "85.7%", "60.0%", "80.0%", "30.0%"]
    assert {"a", "b", "Calibrated", "95% interval"} < set(plot_texts(page)[-1])
    assert "The gap in true positive rates by group is 30.0 points" in words(page.html)
    decisions = rto_tf.measure([1, 1, 0, 0] * 2, *columns[1:], counts=counts)
    assert "Calibration" not in rto_tf.Report(decisions).html


def test_an_audit_leads_with_the_disparity_before_the_policy():
    scores = np.linspace(0, 1, 400)
    sex = ["F"] * 150 + ["M", "F"] * 50 + ["M"] * 150
    audit = rto_tf.audit(rto_tf.fit(scores, sex), scores, sex, scores > 0.4, reference="F")
    page = rto_tf.Report(audit)
    assert "difference before the policy: F has a lower rate than M" in part(page, "summary")
    assert "group's rate of yes, against F." in words(page.html)
    assert "Calibration, before the policy" in page.html
    with pytest.raises(ValueError, match="of its policy"):
        rto_tf.Report(audit, criterion="equalized_odds")


def test_the_summary_leads_with_an_attribute_that_is_worse_than_the_cross():
    groups = {"sex": list("FFMM") * 3, "race": list("aaaabbbbcccc")}
    counts = [1200] * 8 + [15, 135] * 2
    measurement = rto_tf.measure([1, 0] * 6, groups, counts=counts, min_share=0.02)
    page = words(rto_tf.Report(measurement).html)
    assert (
        "By race alone, the gap is 40.0 percentage points and the lowest impact ratio is 0.2"
        in page
    )


def test_the_terminals_tables_have_rates_as_percentages_and_means_as_numbers():
    scores = np.tile([0.25, 0.25, 0.25, 0.75], 50)
    groups = np.repeat(["a", "b"], 100)
    policy = rto_tf.Policy(thresholds={"a": 0.0, "b": 0.0}, gamma=0)
    results = {
        "25.00%": [
            rto_tf.measure(scores, groups, cutoff=0.5),
            rto_tf.audit(policy, scores, groups),
        ],
        "0.375": [rto_tf.measure(scores, groups, score_type="regression")],
    }
    for rate, each in results.items():
        for result in each:
            row = next(line for line in str(result).splitlines() if line.startswith("  a "))
            assert rate in row.split()
            assert row.endswith("%") == rate.endswith("%")
