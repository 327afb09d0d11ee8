"""What requests carry: SequenceExamples, the features that are new, and rows in errors."""

import dataclasses
import traceback

import numpy as np
import pytest
import tensorflow as tf

from rto_tf.base.messages import InputError
from rto_tf.serving.append import append_policy, append_to_saved_model
from rto_tf.serving.session import Session
from rto_tf.serving.source import open_source
from tests.serving.models import (
    BY_SEX,
    EXAMPLES,
    export_function,
    export_sequences,
    people,
    sequences,
)
from tests.serving.records import predict_log, replay, write


def features_after(base, fair, policy, **arguments):
    appended = append_policy(open_source(str(base)), str(fair), policy, **arguments)
    assert appended["serving_default"].is_verified
    return [dataclasses.astuple(each) for each in appended["serving_default"].request_features]


def test_new_inputs_fail_old_requests(identity, fair):
    assert features_after(identity, fair, BY_SEX, key_feature="id") == [
        ("x", "float32", None, "model", False, False),
        ("sex", "string", None, "group", True, True),
        ("id", "string", None, "key", True, True),
    ]


@pytest.mark.parametrize("is_strict", [False, True])
def test_new_features_of_records_fail_old_requests_only_for_a_strict_policy(
    tmp_path, fair, is_strict
):
    policy = BY_SEX.replace(unknown_group="error") if is_strict else BY_SEX
    base = export_sequences(tmp_path / "base")
    assert features_after(base, fair, policy, key_feature="id") == [
        ("income", "float32", "examples", "model", False, False),
        ("payments", "float32", "examples", "model", False, False),
        ("sex", "string", "examples", "group", True, is_strict),
        ("id", "string", "examples", "key", True, False),
    ]
    assert len(replay(fair)) == 1


def test_a_context_shows_the_keys_type_and_odd_rows_fail_no_other(tmp_path, fair):
    base = export_sequences(tmp_path / "base")
    write(base, predict_log(examples=sequences(people(3) | {"id": np.arange(3)})))
    append_to_saved_model(base, fair, BY_SEX, key_feature="id")
    sex = np.array(["F", None, ["F", "M"], None], dtype=object)
    records = sequences({"income": np.zeros(4), "sex": sex, "id": np.arange(4)})
    with_no_kind = tf.train.SequenceExample.FromString(records[3])
    with_no_kind.context.feature["sex"].Clear()
    records[3] = with_no_kind.SerializeToString()
    with Session(fair) as session:
        known = session.run({"examples": records})["rto_known_group"]
        with pytest.raises(tf.errors.InvalidArgumentError) as refusal:
            session.run({"examples": [b"\x0a\x7fJane Doe"]})
    assert known.tolist() == [True, False, False, False]
    assert "Jane" not in refusal.value.message


def test_a_feature_list_is_no_group(tmp_path, fair):
    base = export_sequences(tmp_path / "base")
    with pytest.raises(InputError) as refusal:
        append_to_saved_model(base, fair, BY_SEX, group_features=["payments"])
    assert refusal.value.fields["feature"] == "payments"
    assert "group_features" in refusal.value.arguments


def test_an_error_does_not_quote_the_warm_up_record_that_fails(tmp_path, fair):
    def score(records):
        return tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([], tf.float32)})["x"]

    base = export_function(tmp_path / "base", score, EXAMPLES)
    write(base, predict_log(examples=[b"\x0a\x7fJane Doe"]))
    with pytest.raises(InputError) as refusal:
        append_to_saved_model(base, fair, BY_SEX)
    assert refusal.value.fields["number"] == 0
    assert "Jane" not in "".join(traceback.format_exception(refusal.value))
