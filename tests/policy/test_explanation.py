import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from tests.support.problems import biased_rows

# With γ = 0.2 the ramp of "under 40" runs from 0.25 to 0.35, and the other from 0.65 to 0.75.
POLICY = rto_tf.Policy(
    thresholds={"under 40": -0.4, "40 and over": 0.4}, gamma=0.2, regroup={"age": [40]}
)


def test_a_hand_worked_explanation():
    with pytest.warns(rto_tf.RTOWarning, match="missing or unknown"):
        explanation = POLICY.explain([0.3, 0.6, 0.7, 0.9], [39, 40, 70, None], ["x", "y", "", "z"])
    assert list(explanation.group) == ["under 40", "40 and over", "40 and over", None]
    assert list(explanation.base) == [0, 1, 1, 1]
    assert_allclose(explanation.ramp_start, [0.25, 0.65, 0.65, 0.5])
    assert_allclose(explanation.ramp_end, [0.35, 0.75, 0.75, 0.5])
    assert_allclose(explanation.prediction, [0.5, 0, 0.5, 1])
    # A row on the ramp with no key has no decision to explain.
    assert_array_equal(explanation.decision, [explanation.draw[0] < 0.5, 0, np.nan, 1])
    assert list(explanation.to_frame().known_group) == [True, True, True, False]
    assert "(missing)" in str(explanation)


def test_the_explained_decision_is_the_one_that_is_made():
    scores, sex, labels = biased_rows()
    policy = rto_tf.fit(scores, sex, labels=labels, criterion="equalized_odds", decision_seed=5)
    explanation = policy.explain(scores, sex, np.arange(2000))
    assert_array_equal(explanation.decision, policy.decide(scores, sex, np.arange(2000)))
    on_ramp = (explanation.ramp_start < scores) & (scores < explanation.ramp_end)
    assert_array_equal(on_ramp, explanation.prediction % 1 > 0)


def test_a_regression_has_no_draw():
    policy = rto_tf.Policy(thresholds={"a": 2.0}, score_type="regression")
    frame = policy.explain([10], ["a"]).to_frame()
    assert frame.iloc[0].to_dict() == {
        "score": 10,
        "group": "a",
        "known_group": True,
        "base": 10,
        "prediction": 8,
    }


def test_the_id_follows_the_rule_and_not_the_notes():
    noted = POLICY.replace(metadata={"model": "v7", "rows": np.int64(5)})
    assert rto_tf.Policy.from_json(noted.to_json()).metadata == {"model": "v7", "rows": 5}
    assert noted.id == POLICY.id
    assert POLICY.replace(decision_seed=1).id != POLICY.id
    assert POLICY.replace(thresholds={"under 40": 0, "40 and over": 0}).id != POLICY.id
    with pytest.raises(ValueError, match="Convert any other value"):
        POLICY.replace(metadata={"columns": ["a"]})
