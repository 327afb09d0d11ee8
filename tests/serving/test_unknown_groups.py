"""What an export does with a row whose group is missing or unseen."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf.serving.append import append_to_saved_model
from rto_tf.serving.session import Session
from tests.serving.models import beside, export_function, serve_instead
from tests.serving.records import predict_log, replay, write
from tests.support.data import ROOT

pytestmark = [
    pytest.mark.filterwarnings("error::rto_tf.RTOWarning"),
    pytest.mark.filterwarnings("ignore:.*new inputs"),
    pytest.mark.filterwarnings("ignore:Groups with under"),
]
SEX = tf.TensorSpec([None], tf.string, "sex")
NO_GROUP = ["", "Unknown", "UNKNOWN", "?", "unknown", "", "X"]


def fitted(low=0.0, high=1.0, **options):
    sex = np.array(["F", "M"] * 500)
    shares = np.random.default_rng(0).beta(np.where(sex == "F", 2, 3), 3)
    return rto_tf.fit(low + (high - low) * shares, {"sex": sex}, **options)


def clipped(folder, low=0.0, high=1.0):
    return export_function(folder, lambda x, sex: {"y": tf.clip_by_value(x, low, high)}, "x", SEX)


@pytest.mark.parametrize("mode", ["add", "replace"])
@pytest.mark.parametrize(
    ("options", "ends", "step"),
    [
        ({}, (0.0, 1.0), 0.5),
        ({"cutoff": 0.3}, (0.0, 1.0), 0.3),
        ({"score_type": "logit", "cutoff": 0.2}, (-6.0, 6.0), np.log(0.25)),
        ({"score_type": "points", "score_range": (300, 850), "cutoff": 660}, (300.0, 850.0), 660),
    ],
    ids=["half", "probability", "logit", "points"],
)
def test_float32_scores_beside_the_cutoff_get_the_base_models_answer(
    tmp_path, fair, options, ends, step, mode
):
    base = clipped(tmp_path / "base", *ends)
    scores = beside(step)
    write(base, predict_log(x=np.tile(scores, 2), sex=[*NO_GROUP, *"FMFMFMF"]))
    append_to_saved_model(base, fair, fitted(*ends, **options), mode=mode)
    ((_, outputs),) = replay(fair)
    is_yes = scores.astype("float64") > step
    if mode == "add":
        assert_array_equal(outputs["rto_prediction"][:7], is_yes)
        assert_array_equal(outputs["rto_decision"][:7], is_yes)
        assert_array_equal(outputs["rto_known_group"], [False] * 7 + [True] * 7)
    else:
        assert_array_equal(outputs["y"][:7] > step, is_yes)


def test_under_a_budget_they_get_the_budgets_rate(tmp_path, fair):
    append_to_saved_model(clipped(tmp_path / "base"), fair, fitted(rho=0.04))
    scores = np.random.default_rng(1).beta([2, 3] * 5000, 3)
    with Session(fair) as session:
        h = session.run({"x": scores, "sex": ["Unknown"] * len(scores)})["rto_prediction"]
    assert set(h) == {0, 1}
    assert h.mean() == pytest.approx(0.04, abs=0.015)


def test_a_stored_policy_keeps_its_ramp_for_them_and_its_group_named_unknown(identity, fair):
    policy = rto_tf.Policy.load(ROOT / "tests/golden/policy-unknown-v1.json")
    append_to_saved_model(identity, fair, policy)
    with Session(fair) as session:
        answer = session.run({"x": [0.4, 0.48, 0.5, 0.6, 0.5], "g": ["", "X", "X", "", "Unknown"]})
    # By hand from the file: h = (2 (p - 0.5) + 0.1) / 0.2.
    assert_allclose(answer["rto_prediction"][:4], [0, 0.3, 0.5, 1], atol=1e-6)
    assert_array_equal(answer["rto_known_group"], [False] * 4 + [True])


def test_a_policy_may_keep_unknown_as_a_group(identity, fair):
    policy = rto_tf.fit([0.2, 0.4, 0.6, 0.8], {"sex": ["Unknown", "F"] * 2}, missing_values=[])
    append_to_saved_model(identity, fair, policy)
    with Session(fair) as session:
        answer = session.run({"x": [0.5] * 3, "sex": ["Unknown", "unknown", "F"]})
    assert_array_equal(answer["rto_known_group"], [True, False, True])


def test_a_code_for_no_age_is_in_no_band(identity, fair):
    ages = {"age": [20, 50] * 2}
    with pytest.warns(UserWarning, match="which no row of 'age' has"):
        policy = rto_tf.fit(
            [0.2, 0.4, 0.6, 0.8], ages, regroup={"age": [40]}, missing_values=[39, -1]
        )
    append_to_saved_model(identity, fair, policy)
    with Session(fair) as session:
        answer = session.run({"x": [0.5] * 4, "age": [-1, 39, 38, 40]})
    assert_array_equal(answer["rto_known_group"], [False, False, True, True])
    assert replay(fair)[0][1]["rto_known_group"].all()


def test_records_that_mostly_say_unknown_are_kept_without_a_word(tmp_path, fair):
    base = clipped(tmp_path / "base")
    write(base, predict_log(x=[0.5] * 4, sex=["Unknown", "Unknown", "?", "F"]))
    append_to_saved_model(base, fair, fitted())
    assert replay(fair)[0][0]["sex"].tolist() == [b"Unknown", b"Unknown", b"?", b"F"]


def test_a_strict_policy_gets_another_record_in_place_of_one_that_says_unknown(tmp_path, fair):
    base = clipped(tmp_path / "base")
    write(base, predict_log(x=[0.5] * 2, sex=["Unknown", "F"]))
    with pytest.warns(UserWarning, match="1 of 2 rows .*'Unknown'.* Such requests fail"):
        append_to_saved_model(base, fair, fitted(unknown_group="error"))
    ((_, outputs),) = replay(fair)
    assert outputs["rto_known_group"].tolist() == [True]


def test_a_graph_with_another_rule_for_them_is_stopped(identity, fair, monkeypatch):
    ramp = {"threshold": 0.0, "width": 0.5}
    serve_instead(monkeypatch, lambda policy: policy.replace(unknown_rule=ramp))
    with pytest.raises(ValueError, match="'rto_prediction' differs from the policy's"):
        append_to_saved_model(identity, fair, fitted())
