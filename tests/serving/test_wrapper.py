import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf.policy.policy import Policy
from rto_tf.serving.append import append_to_saved_model
from rto_tf.serving.session import Session
from tests.serving.models import (
    BY_SEX,
    CROSSED,
    ask,
    example,
    export_function,
    export_one_row,
    on_the_ramp,
    people,
    request,
    take,
)
from tests.support.problems import biased_rows

GOOD = {"income": 0.0, "city": "Lima", "sex": "F", "band": 7, "id": "a"}
SEX, ID = (tf.TensorSpec([None], tf.string, name) for name in ("sex", "id"))
WAGES = Policy(
    thresholds={"F": -2.0, "M": 3.0},
    group_features=("sex",),
    score_type="regression",
    output_range=(0, 10),
)


def records(*changes):
    return {"examples": [example(**GOOD | change).SerializeToString() for change in changes]}


def test_bad_rows_of_tf_examples_do_not_fail_their_batch(appended):
    no_group = [{"sex": None}, {"band": None}, {"sex": ""}, {"sex": "X"}, {"sex": ["F", ""]}]
    empty_list = example(**GOOD)
    del empty_list.features.feature["band"].int64_list.value[:]
    inputs = records({}, {"id": None}, {"id": ""}, {"income": np.nan}, *no_group)
    inputs["examples"].append(empty_list.SerializeToString())
    with Session(appended("module", CROSSED)) as session:
        answer = {name: value[:, 0] for name, value in session.run(inputs).items()}
    # The score is 0.5, so h = (γ/2 − t) / γ, with t = −0.3. Without a group it is no yes.
    assert_allclose(answer["rto_prediction"], [1, 1, 1, np.nan] + [0] * 6, atol=1e-6)
    assert_array_equal(answer["rto_known_group"], [True] * 4 + [False] * 6)
    assert_array_equal(answer["rto_decision"][:4], [1, 1, 1, -1])


@pytest.mark.filterwarnings("ignore:On trial requests")
def test_bad_rows_of_tensors_do_not_fail_their_batch(tmp_path, fair):
    base = export_function(tmp_path / "base", tf.identity, "x")
    append_to_saved_model(base, fair, BY_SEX, key_feature="id")
    inputs = {"x": [0.9, 0.9, 0.9, np.nan, 1.5], "sex": ["F", "", "X", "F", "F"], "id": [""] * 5}
    with Session(fair) as session:
        answer = session.run(inputs)
    assert_array_equal(answer["rto_decision"], [1, 1, 1, -1, -1])
    assert_array_equal(answer["rto_known_group"], [True, False, False, True, True])


@pytest.mark.parametrize(("dtype", "key"), [("string", ""), ("string", None), ("int64", None)])
def test_an_empty_or_absent_key_gets_a_fresh_draw(source, fair, dtype, key):
    policy = BY_SEX.replace(thresholds={"F": 0.0})
    append_to_saved_model(
        source("module"), fair, policy, key_feature="id", feature_dtypes={"id": dtype}
    )
    with Session(fair) as session:
        decisions = session.run(records(*[{"id": key}] * 1000))["rto_decision"]
    assert decisions.mean() == pytest.approx(0.5, abs=0.09)


@pytest.mark.parametrize("change", [{"sex": 1}, {"band": "7"}, {"id": 5}])
def test_a_feature_of_the_wrong_type_fails_the_request(appended, change):
    refusal = pytest.raises(tf.errors.InvalidArgumentError, match=f"Key: {next(iter(change))}")
    with Session(appended("module", CROSSED)) as session, refusal:
        session.run(records({}, change))


@pytest.mark.parametrize("short", ["sex", "id"])
def test_one_group_or_key_is_not_spread_over_a_batch(appended, short):
    with (
        Session(appended("module", BY_SEX)) as session,
        pytest.raises(tf.errors.InvalidArgumentError),
    ):
        ask(session, people(3) | {short: people(1)[short]}, "raw")


@pytest.mark.parametrize("mode", ["add", "replace"])
def test_an_unknown_group_fails_the_request_where_the_policy_asks(source, fair, mode):
    policy = BY_SEX.replace(unknown_group="error")
    append_to_saved_model(source("module"), fair, policy, mode=mode)
    with Session(fair) as session:
        assert len(session.run(records({}))["score"]) == 1
        for sex in ("X", None):
            with pytest.raises(tf.errors.InvalidArgumentError):
                session.run(records({}, {"sex": sex}))


@pytest.mark.parametrize(
    ("score_type", "shape", "dtype", "no", "yes"),
    [
        ("probability", [], "float32", 0, 1),
        ("probability", [1], "float16", [0], [1]),
        ("probability", [2], "float32", [1, 0], [0, 1]),
        ("margin", [1], "float64", [-1], [1]),
        ("logit", [], "float32", -20, 20),
        ("logit", [2], "float32", [20, -20], [-20, 20]),
    ],
)
def test_replace_writes_the_decision_in_the_outputs_own_units(
    tmp_path, fair, score_type, shape, dtype, no, yes
):
    squash = {"probability": tf.sigmoid, "margin": tf.tanh, "logit": tf.identity}[score_type]
    squash = tf.nn.softmax if (score_type, shape) == ("probability", [2]) else squash
    spec = tf.TensorSpec([None, *shape], dtype, "x")
    base = export_function(tmp_path / "base", lambda x, sex, id: {"y": squash(x)}, spec, SEX, ID)
    policy = BY_SEX.replace(score_type=score_type, cutoff=None)
    append_to_saved_model(base, fair, policy, key_feature="id", mode="replace")
    rows = people(200)
    x = np.random.default_rng(0).normal(size=(200, *shape)).astype(dtype)
    x[0] = np.nan
    inputs = {"x": x, "sex": rows["sex"], "id": rows["id"]}
    with Session(base) as before, Session(fair) as after:
        scores = before.run(inputs)["y"]
        answer = after.run(inputs)
        old, new = (each.signatures["serving_default"].outputs["y"] for each in (before, after))
    decisions = policy.decide(scores[1:], rows["sex"][1:], rows["id"][1:])
    assert list(answer) == ["y"]
    assert (new.dtype, new.tensor_shape) == (old.dtype, old.tensor_shape)
    assert np.isnan(answer["y"][0]).all()
    assert_array_equal(answer["y"][1:], np.array([no, yes])[decisions])


@pytest.mark.parametrize(("mode", "output"), [("add", "rto_prediction"), ("replace", "wage")])
def test_regression_serves_the_adjusted_value_and_no_decision(tmp_path, fair, mode, output):
    base = export_function(tmp_path / "base", lambda x, sex: {"wage": x}, "x", SEX)
    append_to_saved_model(base, fair, WAGES, mode=mode)
    with Session(fair) as session:
        answer = session.run({"x": [5, 5, 9, 5, np.inf], "sex": ["F", "M", "F", "X", "F"]})
    assert_array_equal(answer[output], [7, 2, 10, 5, np.nan])
    assert "rto_decision" not in answer


def test_replace_warns_of_siblings_and_of_inputs_that_clients_must_add(tmp_path, fair):
    base = export_function(tmp_path / "base", lambda x: {"p": tf.sigmoid(x), "class": x > 0}, "x")
    with pytest.warns(UserWarning, match="serving_default") as caught:
        append_to_saved_model(base, fair, BY_SEX, mode="replace")
    siblings, added = (str(warning.message) for warning in caught)
    assert siblings.endswith("stay unadjusted, and may contradict it: 'class'.")
    assert added.endswith("must now send: 'sex'.")


def test_a_refused_batch_does_not_show_one_clients_group_to_the_others(source, fair):
    append_to_saved_model(source("module"), fair, BY_SEX.replace(unknown_group="error"))
    with Session(fair) as session, pytest.raises(tf.errors.InvalidArgumentError) as refusal:
        session.run(records({}, {"sex": "Nonbinary"}))
    assert "unknown_group" in refusal.value.message
    assert "Nonbinary" not in refusal.value.message


@pytest.mark.filterwarnings("ignore:.*new inputs")
@pytest.mark.parametrize("mode", ["add", "replace"])
@pytest.mark.parametrize("takes_examples", [False, True], ids=["tensors", "examples"])
@pytest.mark.parametrize("key", [None, "id"])
def test_joined_requests_get_a_draw_each_though_the_source_declares_one_row(
    tmp_path, fair, key, takes_examples, mode
):
    base = export_one_row(tmp_path / "base", takes_examples)
    rows = on_the_ramp(400)
    append_to_saved_model(base, fair, BY_SEX, key_feature=key, mode=mode)
    with Session(fair) as session:
        answer = session.run_batch([request(session, take(rows, [k])) for k in range(400)])
    assert {len(values) for values in answer.values()} == {400}
    decisions = answer["rto_decision" if mode == "add" else "score"].ravel()
    assert decisions.mean() == pytest.approx(0.5, abs=0.15)
    if key:
        assert_array_equal(decisions, BY_SEX.decide(rows["income"], rows, rows["id"]))


@pytest.mark.parametrize(
    "options",
    [
        {"regroup": {"age": [40]}},
        {"criterion": "equalized_odds"},
        {"criterion": "distribution_parity", "score_type": "regression"},
    ],
    ids=["bands", "widths", "curves"],
)
def test_each_rule_answers_every_joined_row_of_such_a_source(tmp_path, fair, options):
    scores, sex, labels = biased_rows()
    scores = scores.astype("float32")
    age = np.where(sex == sex[0], 30, 50)
    policy = rto_tf.fit(scores, {"age": age}, labels=labels, **options)
    specs = tf.TensorSpec([1, 2], name="x"), tf.TensorSpec([1], tf.int64, "age")
    base = export_function(tmp_path / "base", lambda x, age: tf.minimum(abs(x), 1), *specs)
    append_to_saved_model(base, fair, policy, score_column=1)
    with Session(fair) as session:
        answer = session.run_batch([{"x": [[0, scores[k]]], "age": [age[k]]} for k in range(50)])
    assert_allclose(answer["rto_prediction"].ravel(), policy.predict(scores, age)[:50], atol=1e-6)
