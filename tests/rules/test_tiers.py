"""Tiers: a binary fit at each cutoff, ramps that never cross, and one draw."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf.buckets import summary
from rto_tf.policy.fitter import policy_for
from rto_tf.policy.options import Options
from rto_tf.solvers.problem import OutOfReachError
from tests.solvers.test_classes import gap, rates
from tests.support.rows import rows_of, sample_to_fit

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

NAMES = ["decline", "review", "approve"]
POINTS = {"score_type": "points", "score_range": (0, 100)}


def people(rows=3000, seed=0, count=3, shift=0.5):
    rng = np.random.default_rng(seed)
    codes = rng.integers(count, size=rows)
    return 1 / (1 + np.exp(-rng.normal(size=rows) - shift * (codes - 1))), codes


def passing(h):
    return 1 - h.cumsum(axis=1)[:, :-1]


def by_hand(**changes):
    """The ramps of group a run from 37.5 to 42.5 and from 67.5 to 72.5."""
    given = {"thresholds": {"a": [0, 0], "b": [-0.2, 0.2]}, "cutoff": [40, 70], "gamma": 0.1}
    return rto_tf.Policy(**{**POINTS, **given, "outcome_names": NAMES, **changes})


def test_chances_worked_by_hand():
    h = by_hand().predict([10, 38.5, 50, 71.5, 90, 30, 41], [*"aaaaab", "unseen"])
    expected = [[1, 0, 0], [0.8, 0.2, 0], [0, 1, 0], [0, 0.2, 0.8], [0, 0, 1], [0.5, 0.5, 0]]
    assert_allclose(h, [*expected, [0, 1, 0]], atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"epsilon": 0.03, "rho": "preserve"},
        {"min_ratio": 0.8, "favourable": "low"},
        {"level_up": True},
        {"epsilon": 0.01, "gamma": 0},
    ],
)
@pytest.mark.parametrize("cutoffs", [[0.4], [0.3, 0.5, 0.7]])
def test_each_cutoff_has_the_binary_rule(options, cutoffs):
    scores, codes = people()
    options = {**options, "sample_weight": 1 + np.arange(len(codes)) % 3}
    policy = rto_tf.fit(scores, codes, cutoff=cutoffs, **options)
    binary = [rto_tf.fit(scores, codes, cutoff=cutoff, **options) for cutoff in cutoffs]
    assert list(policy.cuts) == binary
    h = np.column_stack([each.predict(scores, codes) for each in binary])
    assert_allclose(passing(policy.predict(scores, codes)), h, atol=1e-12)
    keys = np.arange(len(codes))
    tiers = sum(each.decide(scores, codes, keys) for each in binary)
    assert_array_equal(policy.decide(scores, codes, keys), tiers)
    for name in ("gap", "gap_before"):
        largest = max(getattr(each.fitted_on, name) for each in binary)
        assert getattr(policy.fitted_on, name) == pytest.approx(largest, abs=1e-8)


def test_the_cutoff_nearest_an_end_sets_the_one_gamma():
    assert Options(cutoff=[0.02, 0.5]).gamma == Options(cutoff=0.02).gamma == 0.01


def awkward_case(seed):
    """Close cutoffs, tied scores, and an ε that some cutoffs meet already."""
    rng = np.random.default_rng(seed)
    scores, codes = people(int(rng.choice([150, 2000])), seed, 4, rng.choice([0.05, 0.4]))
    step = rng.choice([0.001, 1, 5])
    scores = np.round(100 * scores / step) * step
    cutoffs = 45 + np.cumsum(rng.choice([0.1, 1, 5], rng.integers(2, 5)))
    groups = {"region": codes // 2, "kind": codes % 2}
    options = {
        "rho": rng.choice(["optimal", "preserve"]),
        "gamma": rng.choice([0, 0.05, 0.05, 0.3]),
        "favourable": rng.choice(["high", "low"]),
        "within": [None, ["region"]][rng.integers(2)],
        "epsilon": gap(scores[:, None] > rng.choice(cutoffs), codes) * rng.choice([0.3, 1, 1.2]),
    }
    extras = [{}, {}, {"min_ratio": 0.9}, {"level_up": True, "rho": "optimal"}, {"assurance": 0.6}]
    return scores, codes, groups, {**options, **extras[seed % 5], "cutoff": cutoffs, **POINTS}


def check_awkward_case(seed):
    scores, codes, groups, options = awkward_case(seed)
    try:
        policy = rto_tf.fit(scores, groups, **options)
    except OutOfReachError:
        return
    grid = np.tile(np.linspace(0, 100, 2001), 4)
    each = np.arange(4).repeat(2001)
    everyone = {"region": each // 2, "kind": each % 2}
    # Each ramp on its own, so that `predict` has no chance to hide a crossing.
    h = np.column_stack([cut.predict(grid, everyone) for cut in policy.cuts])
    assert np.diff(h).max() <= 1e-12
    assert policy.predict(grid, everyone).min() >= 0
    assert rto_tf.Policy.from_json(policy.to_json()) == policy

    after = passing(policy.predict(scores, groups))
    before = scores[:, None] > options["cutoff"]
    if policy.favourable == "low":
        after = 1 - after
        before = ~before
    shape = (2, 2, -1) if policy.within else (1, 4, -1)

    def excess(h):
        by_stratum = rates(h, codes).reshape(shape)
        return (
            policy.min_ratio * by_stratum.max(axis=1) - by_stratum.min(axis=1)
        ).max() - policy.epsilon

    assert excess(after) <= 1e-6 + (policy.gamma == 0) / np.bincount(codes).min()
    if policy.level_up:
        assert (after >= before - 1e-12).all()
    if excess(before) <= 0 and not policy.assurance:
        assert not ((abs(after - before) > 1 - 1e-9).any())
        assert abs(rates(after - before, codes)).max() <= max(0.005, 5 / np.bincount(codes).min())
    elif policy.rho == "preserve":
        assert_allclose(after.mean(axis=0), before.mean(axis=0), atol=0.01 + 20 / len(codes))


# In the cases 6, 8 and 68 a ramp crosses a step, and from 181 on two ramps cross.
@pytest.mark.parametrize("seed", [*range(30), 68, 181, 197, 232, 254])
def test_ramps_are_in_order_and_every_promise_holds(seed):
    check_awkward_case(seed)


def test_assurance_is_shared_between_the_cutoffs():
    scores, codes = people(8000)
    policy = rto_tf.fit(scores, codes, cutoff=[0.4, 0.6], epsilon=0.1, assurance=0.9)
    for cut in policy.cuts:
        alone = rto_tf.fit(scores, codes, cutoff=cut.cutoff, epsilon=0.1, assurance=0.95)
        assert cut.thresholds == pytest.approx(dict(alone.thresholds))
    with pytest.raises(ValueError, match=r"assurance=0.9 .* the cutoff 0.4\. The smallest"):
        rto_tf.fit(scores, codes, cutoff=[0.4, 0.6], epsilon=0.01, assurance=0.9)


def test_a_sketch_gives_the_rule_of_its_rows_and_warns_of_coarse_buckets():
    scores, codes = people()
    fine = rto_tf.Sketch()
    coarse = rto_tf.Sketch(buckets=7)
    for sketch in (fine, coarse):
        sketch.update(scores, codes)
    exact = rto_tf.fit(scores, codes, cutoff=[0.3, 0.6])
    policy = rto_tf.fit_sketch(fine, cutoff=[0.3, 0.6])
    assert_allclose(policy.predict(scores, codes), exact.predict(scores, codes), atol=1e-3)
    with pytest.warns(rto_tf.RTOWarning, match="buckets could move"):
        rto_tf.fit_sketch(coarse, cutoff=[0.3, 0.6])


def test_batches_give_the_rule_of_all_their_rows(monkeypatch):
    monkeypatch.setattr(summary, "CELLS", 600)
    scores, codes = people()
    options = Options(cutoff=[0.3, 0.6])
    parts = np.array_split(np.arange(len(codes)), 3)
    batches = [rows_of(options, scores[p], codes[p]) for p in parts]
    policy = policy_for(sample_to_fit(batches, options), options)
    exact = rto_tf.fit(scores, codes, cutoff=[0.3, 0.6])
    assert_allclose(policy.predict(scores, codes), exact.predict(scores, codes), atol=1e-7)


def test_the_rule_in_words_and_as_a_frame():
    frame = by_hand().to_frame()
    words = "decline up to 37.5, review above 42.5 and up to 67.5, approve above 72.5"
    assert frame.loc["a", "rule"] == words
    assert frame.loc["b", ["ramp_start_review", "ramp_end_approve"]].tolist() == pytest.approx(
        [27.5, 82.5]
    )
    text = str(by_hand(outcome_names=None, thresholds={"a": [0.3, -0.3], "b": [-0.9, 0.7]}))
    assert "cutoff=40 and 70" in text
    assert "tier 0 up to 52.5, never certainly tier 1, tier 2 above 57.5" in text
    assert "never certainly tier 0, always tier 1, never certainly tier 2" in text
    assert "unseen group: tier 0 up to 40, tier 1 above 40 and up to 70, tier 2 above 70." in text


def test_an_explanation_has_each_ramp_and_the_decision():
    rows = [10, 40, 71, 71], ["a"] * 4, ["w", "x", "y", None]
    explanation = by_hand().explain(*rows)
    assert explanation.base.tolist() == [0, 0, 2, 2]
    assert_array_equal(explanation.decision, [*by_hand().decide(*rows)[:3], np.nan])
    assert explanation.to_frame()["prediction_approve"].tolist() == pytest.approx([0, 0, 0.7, 0.7])
    assert "ramp_end_review" in str(explanation)


def test_a_policy_survives_its_file_a_pickle_and_arrays():
    policy = by_hand(widths={"a": [0, 0.1], "b": [0.1, 0.1]})
    assert {pickle.loads(pickle.dumps(policy))} == {policy}
    rule = policy.options.blank_rule.with_arrays(policy.rule.arrays())
    assert rule.parameters() == policy.rule.parameters()
    assert policy.replace(outcome_names=None).id == policy.id != by_hand().id


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cutoff": [70, 40]}, "must rise from each cutoff to the next; got 70.0, 40.0"),
        ({"cutoff": [40, 40]}, "must rise"),
        ({"cutoff": []}, "from 1 to 999 cutoffs"),
        ({"cutoff": [40, None]}, "finite number"),
        ({"cutoff": [40, 100]}, "strictly inside"),
        ({"cutoff": 40}, "`outcome_names` names tiers or classes"),
        ({"score_type": "margin", "score_range": None}, "`cutoff` does not apply"),
        ({"outcome_names": ["a", "b"]}, "makes 3 tiers"),
        ({"outcome_names": ["a", "b", "a"]}, "different names"),
        ({"outcome_names": "abc"}, "different names"),
        ({"rho": 0.3}, "does not apply to tiers"),
        ({"rho": "labels"}, "does not apply to tiers"),
        ({"criterion": "equalized_odds"}, "is for a yes or no"),
        ({"thresholds": {"a": 0.0, "b": 0.0}}, "a list of 2 numbers"),
        ({"thresholds": {"a": [0.4, -0.3], "b": [0, 0]}}, "a chance under 0"),
    ],
)
def test_what_makes_no_tiers_is_refused(changes, words):
    with pytest.raises(ValueError, match=words):
        by_hand(**changes)
