"""The page follows the policy's criterion, its scale and its favourable side."""

import numpy as np
import pytest

import rto_tf
from rto_tf.report.plots import compared_plot
from tests.report.pages import quiet_report, table, words
from tests.report.test_page import GROUPS, LABELS, SCORES
from tests.support.problems import biased_rows

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

# a's ramp runs from 0.25 to 0.35 and b's from 0.65 to 0.75, so h is 0, ½, 1, 1 and 0, 0, 1, 1.
RULE = {"thresholds": {"a": -0.4, "b": 0.4}, "gamma": 0.2}


def test_a_low_favourable_side_counts_the_newly_flagged_as_losing():
    points = {"score_type": "points", "score_range": (0, 1000), "cutoff": 500}
    policy = rto_tf.Policy(**RULE, **points, favourable="low")
    page = quiet_report(policy, np.multiply(SCORES, 1000), GROUPS, LABELS)
    text = words(page.html)
    assert (
        "unfavourable decision. The base model flags a person whose score is above 500 points"
        in text
    )
    # 25% over 75% are clear before, and 37.5% over 50% after.
    assert "Lowest clear share ÷ highest 0.333 → 0.750" in text
    assert [row[3:5] for row in table(page, "changes")] == [["0.0%", "37.5%"], ["25.0%", "0.0%"]]
    assert table(page, "rates")[0][4] == "always clear below 250.0, always flagged above 350.0"
    assert " yes" not in text


def test_equalized_odds_shows_both_error_rates_with_the_rows_behind_them():
    policy = rto_tf.Policy(**RULE, widths={"a": 0.2, "b": 0.2}, criterion="equalized_odds")
    page = quiet_report(policy, SCORES, GROUPS, LABELS)
    assert "Equalized odds report" in words(page.html)
    assert "equalized odds: 50.0 percentage points before, 33.3 after" in words(page.html)
    for name, expected in {
        "true_positive_rate": [["200", "50.0%", "100.0%"], ["300", "100.0%", "66.7%"]],
        "false_positive_rate": [["200", "0.0%", "25.0%"], ["100", "0.0%", "0.0%"]],
    }.items():
        assert [[cell.split()[0] for cell in row[1:]] for row in table(page, name)] == expected
    (axes,) = compared_plot(rto_tf.audit(policy, SCORES, GROUPS, LABELS), 1).axes
    assert (axes.get_xlabel(), axes.lines[1].get_xdata().tolist()) == (
        "False positive rate",
        pytest.approx([0, 0.25]),
    )


def test_a_group_with_no_positives_has_no_figure_and_the_page_no_bound():
    policy = rto_tf.Policy(**RULE, criterion="true_positive_rate_parity")
    page = quiet_report(policy, SCORES, GROUPS, np.multiply(LABELS, np.equal(GROUPS, "a")))
    assert table(page, "true_positive_rate")[1] == ["b", "0", "n/a no interval", "n/a no interval"]
    assert "no bound can be given" in words(page.html)


@pytest.mark.parametrize("count", [2, 9])
def test_equal_distributions_are_drawn_whole_and_their_gap_is_in_points(count):
    random = np.random.default_rng(0)
    groups = np.arange(9000) % count
    rows = 1000 * random.normal(groups / (count - 1), 1 + (groups == 0)), groups
    options = {"criterion": "distribution_parity", "score_type": "regression"}
    audit = rto_tf.audit(rto_tf.fit(*rows, epsilon=0.05, **options), *rows)
    text = words(
        rto_tf.Report(
            audit,
            rto_tf.frontier(
                *rows, rows[0], test=(rows[0] + 1, groups, rows[0]), epsilons=[0.1], **options
            ),
        ).html
    )
    assert f"{100 * audit.gap_before:.1f} percentage points before, 5." in text
    before, after, _ = compared_plot(audit).axes
    assert len(before.lines) == count
    medians = [[np.median(line.get_xdata()) for line in axes.lines] for axes in (before, after)]
    assert np.ptp(medians[1]) < 300 < 800 < np.ptp(medians[0])


def test_the_options_of_the_fit_are_put_into_words():
    scores, sex, labels = biased_rows()
    groups = {"sex": sex, "job": np.resize(["<i>", "b", "c"], len(sex))}
    options = {
        "within": ["job"],
        "min_ratio": 0.8,
        "level_up": True,
        "regroup": {"job": {"<i>": "b"}},
    }
    policy = rto_tf.fit(scores, groups, **options)
    page = quiet_report(policy, scores, groups, labels)
    for phrase in (
        "among people with the same job.",
        "a ratio of at least 0.8",
        "only levels up",
        "counts as b",
    ):
        assert phrase in words(page.html)
    assert "<i>" not in page.html
    assert "→ 0.800" in words(page.html)
    with pytest.raises(ValueError, match="`frontier` has min_ratio=1"):
        rto_tf.Report(
            rto_tf.audit(policy, scores, groups),
            rto_tf.frontier(scores, groups, None, epsilons=[0]),
        )
