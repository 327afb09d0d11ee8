"""The marks stand where the figures say."""

import numpy as np
import pytest

import rto_tf
from rto_tf.report.plots import compared_plot, frontier_plot, scores_plot
from tests.cli.samples import scored


def audited(count):
    rows = scored(200 * count, groups=[f"g{count - k}" for k in range(count)])
    policy = rto_tf.fit(rows.score, rows.group, epsilon=0.03)
    return rows, rto_tf.audit(policy, rows.score, rows.group, rows.label)


def mark(axes, label):
    (artist,) = (child for child in axes.get_children() if str(child.get_label()).startswith(label))
    return artist


def test_each_rate_stands_beside_its_groups_name():
    rows, audit = audited(5)
    (axes,) = compared_plot(audit).axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    before = (rows.score > 0.5).groupby(rows.group).mean()
    np.testing.assert_allclose(mark(axes, "Before").get_xdata(), before[names])
    assert mark(axes, "After").get_xdata().tolist() == [audit.groups[n].rate for n in names]
    assert mark(axes, "Before").get_marker() != mark(axes, "After").get_marker()


def test_each_panel_draws_its_own_groups_ramp():
    _, audit = audited(3)
    panels = scores_plot(audit).axes
    assert len(panels) == 3
    for axes in panels:
        scores, h = mark(axes, "Chance").get_data()
        group = axes.get_title() or axes.get_title("left")
        np.testing.assert_allclose(h, audit.policy.predict(scores, [group] * len(scores)))


def test_each_shaded_row_has_its_own_groups_ramp():
    _, audit = audited(15)
    (axes,) = scores_plot(audit).axes
    (ramps,) = mark(axes, "Ramp").get_paths()
    for label in axes.get_yticklabels():
        middle = 0.5 + audit.policy.thresholds[label.get_text()] / 2
        inside = [ramps.contains_point((middle + d, label.get_position()[1])) for d in (0, 0.013)]
        assert inside == [True, False]


def test_the_chosen_epsilon_is_marked_on_the_frontier():
    rows, audit = audited(2)
    frontier = rto_tf.frontier(rows.score, rows.group, rows.label, epsilons=[0, 0.03, 0.1])
    for axes, value in zip(
        frontier_plot(frontier, audit).axes, (audit.accuracy, 0.03), strict=True
    ):
        assert mark(axes, "This audit").get_xydata()[0] == pytest.approx([0.03, value])
        assert mark(axes, "A fit").get_xydata()[1] == pytest.approx([0.03, value])


def test_no_plot_holds_anybodys_own_score():
    random = np.random.default_rng(0)
    groups = np.repeat(list("abc"), [6, 40, 700])
    scores = random.lognormal(10, 0.5, len(groups))
    policy = rto_tf.fit(
        scores, groups, criterion="distribution_parity", score_type="regression", epsilon=0.9
    )
    audit = rto_tf.audit(policy, scores, groups)
    drawn = [line.get_xdata() for axes in compared_plot(audit).axes for line in axes.lines]
    drawn = np.concatenate([*drawn, audit.evidence.edges])
    assert len(drawn) > 500
    assert abs(drawn[:, None] - scores).min() > 1e-6
