import numpy as np
import pytest

import rto_tf
from rto_tf.data.outcomes import outcome_for
from rto_tf.review.frontier import frontier_around
from tests.support.data import score_file
from tests.support.problems import biased_rows
from tests.support.rows import rows_of

FIT, TEST = biased_rows(30_000), biased_rows(5000, seed=1)


@pytest.mark.parametrize(
    "options", [{}, {"rho": "preserve", "gamma": 0.2}, {"score_type": "regression"}]
)
def test_each_point_is_a_fit_and_an_audit(options):
    result = rto_tf.frontier(*FIT, epsilons=[0.1, 0, 0.03], test=TEST, **options)
    assert [point.epsilon for point in result.points] == [0, 0.03, 0.1]
    for point in result.points:
        found = rto_tf.audit(rto_tf.fit(*FIT[:2], epsilon=point.epsilon, **options), *TEST)
        assert (point.gap, point.accuracy, point.error) == pytest.approx(
            (found.gap, found.accuracy, found.error)
        )
        held = rto_tf.audit(point.policy, *TEST, held_out=True)
        assert point.gap_bound == pytest.approx(held.gap_bound)
    assert (result.gap_before, result.accuracy_before) == (found.gap_before, found.accuracy_before)
    assert "held-out rows, with 95% bands" in str(result)


def test_by_default_it_runs_from_parity_to_the_base_model_on_the_fit_rows():
    result = rto_tf.frontier(*FIT)
    assert not result.held_out
    assert result.points[0].gap == pytest.approx(0, abs=1e-9)
    assert result.points[-1].gap == pytest.approx(result.gap_before, abs=0.005)
    assert result.points[-1].accuracy > result.points[0].accuracy
    assert result.points[0].gap_band is None


def test_bands_match_the_normal_approximation_and_repeat_from_the_seed():
    result = rto_tf.frontier(*FIT, epsilons=[0.2], test=TEST)
    (point,), (scores, groups, labels) = result.points, TEST
    h = point.policy.predict(scores, groups)
    accuracy_error = np.where(labels, h, 1 - h).std() / len(h) ** 0.5
    gap_error = np.sqrt(sum(h[groups == g].var() / (groups == g).sum() for g in ("Female", "Male")))
    for band, value, error in [
        (point.accuracy_band, point.accuracy, accuracy_error),
        (point.gap_band, point.gap, gap_error),
    ]:
        assert band == pytest.approx((value - 1.96 * error, value + 1.96 * error), abs=0.5 * error)
    assert rto_tf.frontier(*FIT, epsilons=[0.2], test=TEST) == result
    assert rto_tf.frontier(*FIT, epsilons=[0.2], test=TEST, seed=1) != result


def sample_of(rows):
    sketch = rto_tf.Sketch()
    sketch.update(*rows)
    return sketch.as_sample(outcome_for("probability"))


@pytest.mark.parametrize("held_out", [False, True])
def test_the_frontier_of_an_audit_is_measured_on_the_rows_that_it_names(held_out):
    # The test rows have drifted, so figures from the fit rows would be far off.
    drifted = (np.where(TEST[1] == "Male", TEST[0] ** 0.7, TEST[0]), *TEST[1:])
    rows = drifted if held_out else FIT
    audit = rto_tf.audit(rto_tf.fit(*FIT[:2], epsilon=0.037), *rows)
    result = frontier_around(audit, sample_of(FIT), sample_of(drifted) if held_out else None)
    assert result.held_out == held_out
    assert 0.037 in [point.epsilon for point in result.points]
    for point in result.points:
        found = rto_tf.audit(rto_tf.fit(*FIT[:2], epsilon=point.epsilon), *rows)
        assert (point.gap, point.accuracy) == pytest.approx((found.gap, found.accuracy), abs=1e-4)


@pytest.mark.parametrize(
    ("score_type", "name"), [("probability", "accuracy"), ("regression", "error")]
)
def test_the_bands_follow_the_weights(score_type, name):
    scores, groups, labels = TEST
    weights = np.where((scores > 0.5) == (labels == 1), 6.0, 1.0)
    test = (scores, groups, labels, weights)
    (point,) = rto_tf.frontier(*FIT, epsilons=[0.2], test=test, score_type=score_type).points
    h = point.policy.predict(scores, groups)
    each = np.where(labels, h, 1 - h) if name == "accuracy" else (h - labels) ** 2
    value = np.average(each, weights=weights)
    error = np.sqrt(np.sum((weights * (each - value)) ** 2)) / weights.sum()
    assert abs(value - each.mean()) > 10 * error
    assert getattr(point, name) == pytest.approx(value)
    assert getattr(point, f"{name}_band") == pytest.approx(
        (value - 1.96 * error, value + 1.96 * error), abs=0.5 * error
    )
    assert [point.accuracy_band, point.error_band].count(None) == 1
    assert point.gap_band[0] < point.gap < point.gap_band[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epsilon": 0.1}, "as `epsilons`"),
        ({"epsilons": []}, "`epsilons` must be a list"),
        ({"epsilons": [-1]}, "`epsilon`"),
        ({"test": TEST[:2]}, "`test` must be"),
        ({"test": (TEST[0] + 1, *TEST[1:])}, "In `test`: `scores`"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        rto_tf.frontier(*FIT, **arguments)


def test_folds_measure_each_row_under_a_fit_that_did_not_see_it():
    random = np.random.default_rng(0)
    scores, groups = random.random(4000), np.arange(4000) % 10
    labels = random.random(4000) < scores
    on_fit_rows, folded = (
        rto_tf.frontier(scores, groups, labels, epsilons=[0], folds=folds) for folds in (None, 4)
    )
    assert (folded.held_out, folded.folds) == (True, 4)
    assert folded.points[0].policy == on_fit_rows.points[0].policy
    assert folded.accuracy_before == pytest.approx(on_fit_rows.accuracy_before)
    # The gap of one fold is about 0.18, which is all noise. Together they have next to none.
    assert 1e-4 < folded.points[0].gap < 0.03
    assert (
        folded.points[0].gap_bound
        == rto_tf.audit(folded.points[0].policy, scores, groups).gap_bound
    )
    with pytest.raises(ValueError, match="Leave one of the two out"):
        rto_tf.frontier(scores, groups, labels, folds=4, test=(scores, groups, labels))
    with pytest.raises(ValueError, match="the smallest group has 2"):
        rto_tf.frontier(scores[:20], groups[:20], labels[:20], folds=4)


@pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")
def test_on_small_real_groups_the_gap_over_folds_is_near_that_on_test_rows():
    fit, test = ((rows.score, rows.race, rows.label) for rows in score_file("adult_hgb"))
    folded, tested = (
        rto_tf.frontier(*fit, epsilons=[0], **how).points[0]
        for how in ({"folds": 5}, {"test": test})
    )
    assert folded.gap == pytest.approx(tested.gap, abs=0.03)


@pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")
def test_an_epsilon_that_ties_put_out_of_reach_is_named():
    # Two values in shares of 50:50 and 80:20 are 0.3 apart, unless they become one value.
    scores, groups = np.repeat([0.0, 1, 0, 1], [500, 500, 800, 200]), np.repeat([0, 1], 1000)
    options = {"criterion": "distribution_parity", "score_type": "regression"}
    for folds in (None, 4):
        found = rto_tf.frontier(scores, groups, None, epsilons=[0.5, 0], folds=folds, **options)
        assert ([point.epsilon for point in found.points], found.out_of_reach) == ([0.5], (0,))
    assert found.to_dict()["out_of_reach"] == (0,)
    assert str(found).endswith("Out of reach on these rows: epsilon 0")
    policy = found.points[0].policy
    rows = rows_of(policy.options, scores, groups).sample()
    audit = rto_tf.audit(policy, scores, groups)
    page = rto_tf.Report(audit, frontier_around(audit, rows, None))
    assert "Out of reach on these rows: epsilon 0" in page.html


@pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")
def test_the_default_steps_reach_what_a_small_group_can_promise():
    scores, groups = np.linspace(0, 1, 2000), np.arange(2000) % 40 == 0
    found = rto_tf.frontier(scores, groups, None, assurance=0.95)
    assert 0.1 < found.points[0].epsilon < 0.2
    assert found.out_of_reach[0] == 0
