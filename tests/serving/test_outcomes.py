"""Tiers and classes in an appended SavedModel."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf.serving.append import append_to_saved_model
from rto_tf.serving.session import Session
from tests.serving.models import (
    OUTCOMES,
    export_function,
    export_scores,
    outcome_rows,
    serve_instead,
    take,
)
from tests.serving.records import read

pytestmark = pytest.mark.filterwarnings(
    "ignore:On trial requests", "ignore:.*has new inputs", "ignore:.*left unadjusted"
)


def fitted(kind, **more):
    options, rows = outcome_rows(kind)
    return rto_tf.fit(rows["x"], {"sex": rows["sex"]}, **options | more), rows


def base_answers(policy, x):
    if x.ndim == 2:
        return x.argmax(axis=1)
    p = 1 / (1 + np.exp(-x.astype(float))) if policy.score_type == "logit" else x
    return (p[:, None] > policy.cutoff).sum(axis=1)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_rows_get_the_policys_answers_and_bad_ones_spoil_no_other(tmp_path, fair, kind):
    policy, rows = fitted(kind)
    rows["sex"][:100] = "X"
    h = policy.predict(rows["x"], rows)
    decided = policy.decide(rows["x"], rows, rows["id"])
    assert_array_equal(decided[:100], base_answers(policy, rows["x"][:100]))
    assert (decided != h.argmax(axis=1)).any()
    base = export_scores(tmp_path / "base", rows["x"])
    append_to_saved_model(base, fair, policy, key_feature="id")
    # A row of 0.4s does not sum to 1.
    bad = [np.nan, np.inf, *{"classes": [0.4, -1], "tiers": [1.1]}.get(kind, [])]
    for row, value in enumerate(bad, 99):
        rows["x"][row] = value
        h[row] = np.nan
        decided[row] = -1
    with Session(fair) as session:
        answer = session.run(rows)
        none = session.run(take(rows, slice(0)))
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.run(rows | {"sex": rows["sex"][:1]})
    assert_allclose(answer["rto_prediction"], h, atol=1e-12, rtol=0)
    assert_array_equal(answer["rto_decision"], decided)
    assert_array_equal(answer["rto_known_group"], rows["sex"] != "X")
    assert none["rto_prediction"].shape == (0, h.shape[1])
    assert len(read(fair)) == 1


@pytest.mark.parametrize("kind", ["tiers", "classes of logits"])
def test_joined_rows_get_a_draw_each_though_the_source_declares_one_row(tmp_path, fair, kind):
    policy, rows = fitted(kind)
    h = policy.predict(rows["x"], rows)
    row = h.max(axis=1).argmin()
    spec = tf.TensorSpec([1, rows["x"][0].size], name="x")
    append_to_saved_model(export_function(tmp_path / "base", lambda x: x, spec), fair, policy)
    inputs = {"x": np.tile(rows["x"][row], (4000, 1)), "sex": np.full(4000, rows["sex"][row])}
    with Session(fair) as session:
        decisions = session.run_batch([inputs], "serving_default")["rto_decision"]
    # Five standard errors.
    assert_allclose(np.bincount(decisions, minlength=4) / 4000, h[row], atol=0.04)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_replaced_score_gives_the_decision_under_the_clients_own_rule(tmp_path, fair, kind):
    policy, rows = fitted(kind)
    base = export_scores(tmp_path / "base", rows["x"])
    append_to_saved_model(base, fair, policy, key_feature="id", mode="replace")
    with Session(fair) as session:
        (replaced,) = session.run(rows).values()
    assert (replaced.shape, replaced.dtype) == (rows["x"].shape, np.float32)
    assert_array_equal(base_answers(policy, replaced), policy.decide(rows["x"], rows, rows["id"]))


def test_tiers_replace_two_logits_by_a_pair_whose_difference_lies_in_the_tier(tmp_path, fair):
    policy, rows = fitted("tiers of logits", cutoff=[0.6, 0.7])
    pairs = np.column_stack([np.zeros_like(rows["x"]), rows["x"]])
    base = export_scores(tmp_path / "base", pairs)
    append_to_saved_model(base, fair, policy, key_feature="id", mode="replace")
    with Session(fair) as session:
        no, yes = session.run(rows | {"x": pairs})["score"].T
    assert_array_equal(base_answers(policy, yes - no), policy.decide(pairs, rows, rows["id"]))


@pytest.mark.parametrize("mode", ["add", "replace"])
@pytest.mark.parametrize("kind", ["tiers of logits", "classes of logits"])
def test_verification_finds_a_graph_with_other_draws(tmp_path, fair, monkeypatch, kind, mode):
    policy, rows = fitted(kind)
    serve_instead(monkeypatch, lambda policy: policy.replace(decision_seed=5))
    base = export_scores(tmp_path / "base", rows["x"])
    with pytest.raises(ValueError, match="differs from the policy's answer"):
        append_to_saved_model(base, fair, policy, key_feature="id", mode=mode)
    assert not fair.exists()


def test_an_output_of_another_width_or_one_column_of_it_is_refused(tmp_path, fair):
    policy, rows = fitted("classes")
    base = export_scores(tmp_path / "base", rows["x"][:, :3])
    with pytest.raises(ValueError, match=r"4 classes, so it needs floats of shape \(n, 4\)"):
        append_to_saved_model(base, fair, policy)
    with pytest.raises(ValueError, match="`score_column` does not apply"):
        append_to_saved_model(base, fair, policy, score_column=1)


def test_an_output_too_coarse_to_hold_a_tier_is_not_replaced(tmp_path, fair):
    policy, rows = fitted("tiers", cutoff=[0.5, 0.5001])
    base = export_scores(tmp_path / "base", rows["x"].astype("float16"))
    with pytest.raises(ValueError, match="too coarse"):
        append_to_saved_model(base, fair, policy, mode="replace")
