import json

import numpy as np
import pytest

import rto_tf
from tests.support.problems import biased_rows, group_rates
from tests.support.rows import rows_of

SCORES, GROUPS, _ = biased_rows(50_000)
POLICY = rto_tf.fit(SCORES, GROUPS, epsilon=0.02)


def matches(scores, groups, policy=POLICY):
    return policy.fitted_on.matches(rows_of(policy.options, scores, groups).sample())


def test_it_holds_the_sizes_and_the_gaps_and_is_no_part_of_the_id():
    record = rto_tf.Policy.from_json(POLICY.to_json()).fitted_on
    assert record == POLICY.fitted_on
    assert dict(record.rows) == {group: (group == GROUPS).sum() for group in ("Female", "Male")}
    assert record.gap_before == pytest.approx(np.ptp(group_rates(SCORES > 0.5, GROUPS)))
    assert record.gap == pytest.approx(0.02)
    bare = {**json.loads(POLICY.to_json()), "fitted_on": None, "sha256": None}
    assert rto_tf.Policy.from_json(json.dumps(bare)).id == POLICY.id


def test_the_fit_rows_are_known_in_any_order_as_float32_and_as_text():
    order = np.random.default_rng(0).permutation(50_000)
    assert matches(SCORES[order].astype("float32"), GROUPS[order])
    assert matches([float(f"{score:.15g}") for score in SCORES], GROUPS == "Male")
    assert not matches(np.append(SCORES[100:], np.full(100, 0.9)), GROUPS)
    assert not matches(biased_rows(50_000, seed=1)[0], GROUPS)


def test_a_sketch_knows_its_rows_without_those_that_have_no_group():
    groups = np.where(np.arange(50_000) < 900, "?", GROUPS)
    sketch = rto_tf.Sketch()
    for rows in np.array_split(np.arange(50_000), 7):
        sketch.update(SCORES[rows], groups[rows])
    with pytest.warns(rto_tf.RTOWarning, match="left out 900 rows"):
        policy = rto_tf.fit_sketch(rto_tf.Sketch.from_bytes(sketch.to_bytes()))
    assert matches(SCORES[900:], GROUPS[900:], policy)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cutoff": 0.2}, "rate went from {:.4g} to {:.4g}."),
        ({"score_type": "regression", "rho": -1}, "mean went from {:.4g} to {:.4g}."),
        ({"score_type": "regression", "criterion": "distribution_parity"}, "mean went from {:.4g}"),
        ({"cutoff": [0.2, 0.6]}, "shares went from ({0[0]:.3f}, {0[1]:.3f}, {0[2]:.3f}) to ("),
    ],
)
def test_it_holds_and_prints_the_overall_rate(options, words):
    weights = 1 + (GROUPS == "Male") + SCORES
    policy = rto_tf.fit(SCORES, GROUPS, sample_weight=weights, **options)
    explanation = policy.explain(SCORES, GROUPS)
    base = np.eye(3)[explanation.base.astype(int)] if policy.cuts else explanation.base
    before, after = (np.average(h, 0, weights) for h in (base, explanation.prediction))
    record = rto_tf.Policy.from_json(policy.to_json()).fitted_on
    assert record == policy.fitted_on
    assert record.rate_before == pytest.approx(before, abs=1e-8)
    assert record.rate == pytest.approx(after, abs=1e-3 if policy.curves else 1e-8)
    assert f"The overall {words.format(before, after)}" in str(policy)


@pytest.mark.parametrize("decimals", [6, 4])
def test_the_fit_rows_are_known_after_rounding(decimals):
    assert matches(SCORES.round(decimals), GROUPS)
    sketch = rto_tf.Sketch()
    sketch.update(SCORES, GROUPS)
    assert matches(SCORES.round(decimals), GROUPS, rto_tf.fit_sketch(sketch))
    with pytest.raises(ValueError, match="held_out"):
        rto_tf.audit(POLICY, SCORES.round(decimals), GROUPS, held_out=True)


@pytest.mark.parametrize(
    "form", [lambda p: p, lambda p: p.round(1), lambda p: p * 1e-6], ids=["smooth", "tied", "tiny"]
)
@pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")
def test_new_rows_in_groups_of_the_same_sizes_are_not_taken_for_the_fit_rows(form):
    groups = np.arange(400) % 2
    first, *others = form(np.random.default_rng(0).beta(2, 3, (1000, 400)))
    policy = rto_tf.fit(first, groups)
    assert not any(matches(scores, groups, policy) for scores in others)
