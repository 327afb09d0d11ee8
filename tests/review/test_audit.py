import json
import math

import numpy as np
import pytest
from scipy import stats

import rto_tf
from rto_tf.policy.sketch import Histogram
from rto_tf.stats import bounds
from tests.support.data import ROOT
from tests.support.golden import assert_holds
from tests.support.limits import judged, objections
from tests.support.problems import biased_rows

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

# h is the margin less the threshold, clipped to [0, 1].
POLICY = rto_tf.Policy(thresholds={"a": -0.5, "b": 0.25}, score_type="margin", gamma=1)
ROWS = [-0.25, 0.5, 0.25, 1.0, 0.9], ["a", "a", "b", "b", None], [1, 0, 0, 1, 1]


def test_a_hand_worked_audit():
    # h is 0.25, 1 in a and 0, 0.75 in b. The base model says 0, 1 and 1, 1.
    found = rto_tf.audit(POLICY, *ROWS)
    assert (found.gap_before, found.gap, found.missing_share) == (0.5, 0.25, 0.2)
    assert (found.accuracy_before, found.accuracy, found.error) == (0.25, 0.5, None)
    a, b = found.groups.values()
    assert (a.rows, a.rate_before, a.rate, a.randomised, a.gained, a.lost) == (
        2,
        0.5,
        0.625,
        0.5,
        0.125,
        0,
    )
    assert (b.gained, b.lost, b.true_positive_rate, b.false_positive_rate) == (0, 0.625, 0.75, 0)
    assert (b.true_positive_rate_before, b.false_positive_rate_before) == (1, 1)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["groups"][1]["lost"] == 0.625
    assert "Gap: 0.5 before, 0.25 after" in str(found)


def test_the_json_keeps_every_field_of_the_golden_file():
    golden = json.loads((ROOT / "tests/golden/audit-v1.json").read_text())
    policy = rto_tf.Policy.from_json(json.dumps(golden["policy"]))
    assert_holds(rto_tf.audit(policy, *ROWS).to_dict(), golden)


def test_the_bound_on_fit_rows_is_the_dkw_one_and_held_out_rows_tighten_it():
    scores, groups, _ = biased_rows()
    policy = rto_tf.fit(scores, groups, rho=0.2).replace(fitted_on=None)
    radii = [math.sqrt(math.log(4 / 0.1) / (2 * (groups == g).sum())) for g in ("Female", "Male")]
    for held_out in (None, False):
        found = rto_tf.audit(policy, scores, groups, confidence=0.9, held_out=held_out)
        assert found.gap_bound == pytest.approx(sum(radii))
    assert rto_tf.audit(
        policy, scores, groups, confidence=0.9, held_out=True
    ).gap_bound < 0.9 * sum(radii)


def test_the_held_out_interval_contains_clopper_and_pearsons():
    for rows, yes in [(10, 0), (10, 10), (50, 7), (4000, 1500)]:
        low, high = bounds.held_out_interval(np.array([yes / rows]), np.array([rows * 1.0]), 0.05)
        exact = stats.binomtest(yes, rows).proportion_ci(0.95)
        assert low[0] <= exact.low + 1e-9
        assert high[0] >= exact.high - 1e-9
        assert high[0] - low[0] < 1.4 * (exact.high - exact.low)


def test_the_interval_for_a_mean_is_students():
    for count in (1, 2, 200):
        for rows in (2, 3, 10, 30, 10_000):
            radius = bounds.mean_radius(np.ones(count), np.full(count, rows * 1.0), 0.05)[0]
            exact = stats.t.ppf(1 - 0.025 / count, rows - 1) / math.sqrt(rows - 1)
            assert radius == pytest.approx(exact, rel=1e-8)


def test_weights_make_the_bound_approximate_and_use_the_effective_size():
    found = rto_tf.audit(POLICY, *ROWS, sample_weight=[1, 3, 2, 2, 0])
    assert found.approximate
    assert not rto_tf.audit(POLICY, *ROWS).approximate
    assert [g.effective_rows for g in found.groups.values()] == pytest.approx([1.6, 2])


@pytest.mark.parametrize("score_type", ["probability", "regression"])
def test_a_sketch_audits_as_its_rows_do(score_type):
    scores, groups, labels = biased_rows(20_000)
    policy = rto_tf.fit(scores, groups, score_type=score_type, epsilon=0.03)
    sketch = rto_tf.Sketch(score_type, (0, 1))
    sketch.update(scores, groups, labels)
    rows, sketched = (
        rto_tf.audit(policy, scores, groups, labels),
        rto_tf.audit_sketch(policy, sketch),
    )
    for name in (
        "gap",
        "gap_before",
        "gap_bound",
        "accuracy",
        "error",
        "error_before",
        "error_increase",
    ):
        assert getattr(sketched, name) == pytest.approx(getattr(rows, name), abs=1e-5), name
    if score_type == "regression":
        assert rows.error == pytest.approx(np.mean((policy.predict(scores, groups) - labels) ** 2))


def test_an_unseen_group_counts_and_is_named():
    scores, groups, _ = biased_rows()
    policy = rto_tf.fit(scores, groups, unknown_group="error")
    found = rto_tf.audit(policy, [*scores, *[0.99] * 50], [*groups, *["New"] * 50])
    assert found.gap > 0.4
    assert not found.groups["New"].known
    assert "of 50 rows, unseen by the policy" in objections(found, max_gap=0.2)[0]


def test_no_limit_on_the_gap_is_met_for_want_of_evidence():
    one_group = rto_tf.audit(POLICY, [0.1, -0.1] * 250, ["a"] * 500)
    histogram = Histogram(np.array([9e9, 9e9]), np.array([-1.0, 1.0]), np.array([0.0, 1.0]))
    sizeless = rto_tf.Sketch("margin").with_histograms(
        {"a": histogram, "b": histogram}, (), ("string",)
    )
    overflowing = rto_tf.Sketch("regression", (0, 1))
    overflowing.update(np.linspace(0, 9, 500), ["a", "b"] * 250)
    shifts = rto_tf.Policy(thresholds={"a": 0.0, "b": 0.0}, score_type="regression")
    for found in (
        one_group,
        rto_tf.audit_sketch(POLICY, sizeless),
        rto_tf.audit_sketch(shifts, overflowing),
    ):
        assert found.gap_bound is None
        assert found.check(max_gap=1).status == "undecided"


def test_limits_on_the_cost():
    scores, groups, labels = biased_rows()
    found = rto_tf.audit(rto_tf.fit(scores, groups), scores, groups, labels)
    drop = found.accuracy_before - found.accuracy
    limit = found.check(max_accuracy_drop=drop).limits["max_accuracy_drop"]
    assert (limit.status, limit.estimate) == ("undecided", pytest.approx(drop))
    # A paired t-test, and 3/n for changes that these rows may lack.
    changes = found.policy.predict(scores, groups) - (scores > 0.5)
    margin = stats.t.ppf(0.95, len(scores) - 1) * stats.sem(changes * (1 - 2.0 * labels))
    assert limit.upper - drop == pytest.approx(margin + math.log(20) / len(scores))
    assert found.check(max_gap=found.gap_bound, max_accuracy_drop=limit.upper)
    assert (
        "no labels"
        in objections(rto_tf.audit(found.policy, scores, groups), max_accuracy_drop=1)[0]
    )
    with pytest.raises(ValueError, match="Use `max_accuracy_drop`"):
        objections(found, max_error_increase=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confidence": 95}, "`confidence`"),
        ({"held_out": "yes"}, "`held_out`"),
        ({"policy": "p.json"}, "`policy` must be"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        rto_tf.audit(**{"policy": POLICY, "scores": ROWS[0], "groups": ROWS[1], **arguments})


def simulate(seed, score_type):
    """Returns whether each bound held, and whether the held-out check refused a correct fit."""
    random = np.random.default_rng(seed)
    count = int(random.integers(2, 6))
    # Scores take 40 values with known chances, so each true rate is a finite sum.
    values, chances = np.linspace(0.01, 0.99, 40), random.dirichlet(np.ones(40), count)

    def draw():
        sizes = random.integers(30, 1500, count)
        scores = [random.choice(values, n, p=p) for n, p in zip(sizes, chances, strict=True)]
        return np.concatenate(scores), np.arange(count).repeat(sizes)

    fit, held = draw(), draw()
    policy = rto_tf.fit(*fit, epsilon=random.choice([0, 0.02, 0.1]), score_type=score_type)
    true_gap = np.ptp([p @ policy.predict(values, np.full(40, k)) for k, p in enumerate(chances)])
    return judged(policy, fit, held, true_gap)


@pytest.mark.slow
@pytest.mark.simulation
@pytest.mark.parametrize("score_type", ["probability", "regression"])
def test_in_a_thousand_simulations_bounds_hold_and_correct_fits_pass(score_type):
    on_fit, on_held, refused = np.mean([simulate(seed, score_type) for seed in range(1000)], axis=0)
    print(f"{score_type}: covered {on_fit} on fit rows, {on_held} held out; refused {refused}")
    assert min(on_fit, on_held) >= 0.95
    assert refused <= 0.05


def test_the_held_out_check_refuses_rows_that_have_drifted():
    scores, groups, _ = biased_rows(10_000)
    policy = rto_tf.fit(scores, groups)
    later, groups_later, _ = biased_rows(10_000, seed=1)
    later[groups_later == "Female"] *= 0.9
    found = rto_tf.audit(policy, later, groups_later, held_out=True)
    assert (
        "more than sampling error"
        in objections(found, fit_audit=rto_tf.audit(policy, scores, groups))[0]
    )


@pytest.mark.parametrize(("gap", "refused"), [(0.205, False), (0.215, True)])
def test_a_held_out_gap_is_allowed_the_error_of_both_samples(gap, refused):
    # h is the score + 0.5. The radii are √(ln 80 / 400) = 0.105 on the fit rows and 0.010 on the
    # others, so each group is allowed 0.105, and the gap 0.210.
    policy = rto_tf.Policy(thresholds={"a": -0.5, "b": -0.5}, score_type="margin", gamma=1)
    fitted = rto_tf.audit(policy, [0.0] * 400, ["a", "b"] * 200, held_out=False)
    scores = [-gap / 2, gap / 2] * 20_000
    found = rto_tf.audit(policy, scores, ["a", "b"] * 20_000, held_out=True)
    assert bool(objections(found, fit_audit=fitted)) == refused


@pytest.mark.parametrize("held_out", [False, True])
def test_the_intervals_from_coarse_buckets_cover_those_from_the_rows(held_out):
    scores, groups, _ = biased_rows()
    policy, sketch = rto_tf.fit(*biased_rows(seed=1)[:2]), rto_tf.Sketch(buckets=4)
    sketch.update(scores, groups)
    exact = rto_tf.audit(policy, scores, groups, held_out=held_out)
    coarse = rto_tf.audit_sketch(policy, sketch, held_out=held_out)
    assert abs(coarse.gap - exact.gap) > 0.05
    for group, found in exact.groups.items():
        low, high = coarse.groups[group].interval
        assert low <= found.interval[0] < found.interval[1] <= high
