import dataclasses

import numpy as np
import pytest

import rto_tf
from rto_tf.serving.wrapper import Score, served_policy

POLICY = rto_tf.Policy(
    thresholds={"a": 0.2, "b": -0.2},
    group_features=("g",),
    gamma=0.4,
    unknown_rule={"threshold": 0.0, "width": 0.4},
)
ADDED = served_policy(POLICY, Score("score", ()), "add")
REPLACED = dataclasses.replace(ADDED, mode="replace")
# By hand, h is 0, 0.5, 0.75, 1 and 0.5. The last row has no group and no key.
SCORES = np.array([0.1, 0.6, 0.45, 0.9, 0.5])
GROUPS = [b"a", b"a", b"b", b"b", None]
KEYS = [b"1", b"2", b"3", b"4", None]


def right_outputs():
    return {
        "score": SCORES.astype("float32"),
        "rto_prediction": np.array([0, 0.5, 0.75, 1, 0.5]),
        "rto_decision": np.append(POLICY.decide(SCORES[:4], GROUPS[:4], KEYS[:4]), 1),
        "rto_known_group": np.array([True] * 4 + [False]),
    }


def wrong_rows(served, outputs, keys=KEYS, scores=SCORES):
    wrong = served.wrong_rows(scores, [GROUPS], keys, outputs)
    return {name: np.flatnonzero(rows).tolist() for name, rows in wrong.items() if rows.any()}


def test_right_answers_pass_despite_float32_rounding():
    assert wrong_rows(ADDED, right_outputs(), scores=SCORES + 1e-6) == {}


@pytest.mark.parametrize(
    ("output", "change", "rows"),
    [
        ("rto_prediction", lambda h: h + 1e-5, [0, 1, 2, 3, 4]),
        ("rto_prediction", lambda h: np.where(h == 1, np.nan, h), [3]),
        ("rto_known_group", np.ones_like, [4]),
        ("rto_decision", lambda decisions: 1 - decisions, [0, 1, 2, 3]),
        ("rto_decision", lambda decisions: 0 * decisions - 1, [0, 1, 2, 3, 4]),
    ],
)
def test_each_output_is_checked(output, change, rows):
    outputs = right_outputs()
    assert wrong_rows(ADDED, outputs | {output: change(outputs[output])}) == {output: rows}


def test_a_served_score_that_is_not_the_sources_is_wrong():
    other = SCORES + np.array([0, 0, 1e-3, 0, 0])
    assert wrong_rows(ADDED, right_outputs(), scores=other) == {"score": [2]}


def test_a_bad_score_must_get_nan_and_minus_one():
    scores = np.append(SCORES[:3], [1.5, np.nan])
    outputs = right_outputs()
    outputs["score"] = scores
    assert wrong_rows(ADDED, outputs, scores=scores) == {
        "rto_prediction": [3, 4],
        "rto_decision": [3, 4],
    }
    outputs["rto_prediction"][3:] = np.nan
    outputs["rto_decision"][3:] = -1
    assert wrong_rows(ADDED, outputs, scores=scores) == {}


def test_without_a_key_a_replaced_score_is_wrong_only_where_the_decision_is_certain():
    assert wrong_rows(REPLACED, {"score": np.ones((5, 1))}, keys=None) == {"score": [0]}
    assert wrong_rows(REPLACED, {"score": np.zeros(5)}, keys=None) == {"score": [3]}


def test_a_replaced_score_that_was_left_as_it_was_is_wrong():
    assert wrong_rows(REPLACED, {"score": SCORES}) == {"score": [0, 1, 2, 3, 4]}


def test_a_replaced_regression_is_held_to_the_adjusted_value():
    policy = rto_tf.Policy(thresholds={"a": 2.0, "b": -1.0}, score_type="regression")
    served = served_policy(policy, Score("y", ()), "replace")
    values = SCORES + np.array([-2, -2, 1, 0, 0])
    assert wrong_rows(served, {"y": values}, keys=None) == {"y": [3]}
