import dataclasses

import numpy as np
import pytest

import rto_tf
from tfx_components.agreement import Export, wrong_answers

POLICY = rto_tf.Policy(thresholds={"a": 0.2, "b": -0.2}, group_features=("g",), gamma=0.4)
EXPORT = Export("unused", "serving_default", POLICY, "id", replaced=False, score_output="score")
# By hand, h is 0, 0.5, 0.75, 1 and 0.5. The last row has no group and no key.
SCORES = np.array([0.1, 0.6, 0.45, 0.9, 0.5])
RAW = {
    "g": np.array([b"a", b"a", b"b", b"b", None]),
    "id": np.array([b"1", b"2", b"3", b"4", None]),
}


def right_outputs():
    decisions = POLICY.decide(SCORES[:4], RAW["g"][:4], RAW["id"][:4])
    return {
        "rto_prediction": np.array([0, 0.5, 0.75, 1, 0.5]),
        "rto_decision": np.append(decisions, 1),
        "rto_known_group": np.array([True] * 4 + [False]),
    }


def wrong_rows(export, outputs):
    return np.flatnonzero(wrong_answers(export, SCORES, RAW, outputs)).tolist()


def test_right_answers_pass_despite_float32_rounding():
    outputs = right_outputs()
    outputs["rto_prediction"] += 1e-6
    assert wrong_rows(EXPORT, outputs) == []


@pytest.mark.parametrize(
    ("output", "change", "rows"),
    [
        ("rto_prediction", lambda h: h + 1e-3, [0, 1, 2, 3, 4]),
        ("rto_prediction", lambda h: np.where(h == 1, np.nan, h), [3]),
        ("rto_known_group", np.ones_like, [4]),
        ("rto_decision", lambda decisions: 1 - decisions, [0, 1, 2, 3]),
    ],
)
def test_each_output_is_checked(output, change, rows):
    outputs = right_outputs()
    assert wrong_rows(EXPORT, outputs | {output: change(outputs[output])}) == rows


def test_without_a_key_a_replaced_score_is_wrong_only_where_the_decision_is_certain():
    export = dataclasses.replace(EXPORT, key_feature=None, replaced=True)
    assert wrong_rows(export, np.ones((5, 1))) == [0]
    assert wrong_rows(export, {"score": np.zeros(5)}) == [3]
