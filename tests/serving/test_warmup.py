import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from rto_tf.serving.append import append_to_saved_model
from rto_tf.serving.session import Session
from rto_tf.serving.warmup import add_warmup
from tests.serving.models import (
    BY_BAND,
    BY_SEX,
    CROSSED,
    UNBATCHABLE,
    example,
    export_function,
    export_one_row,
    parse,
)
from tests.serving.records import WARMUP, predict_log, read, replay, replay_with_batching, write

INPUTS = tf.TensorSpec([None], tf.string, name="inputs")
STRICT = BY_SEX.replace(unknown_group="error")


def example_log(kind):
    """Returns a Classify, Regress or MultiInference record of two rows, one with no group."""
    log = PredictionLog()
    request = getattr(log, f"{kind}_log").request
    rows = [example(income=0.25, sex="F"), example(income=-1.0)]
    request.input.example_list_with_context.examples.extend(rows)
    request.input.example_list_with_context.context.CopyFrom(example(city="Oslo"))
    if kind == "multi_inference":
        request.tasks.add(method_name=tf.saved_model.REGRESS_METHOD_NAME)
    return log


def for_classify_or_regress(folder, kind):
    output = "scores" if kind == "classify" else "outputs"
    return export_function(folder, lambda x: {output: tf.sigmoid(parse(x)["income"])}, INPUTS)


def test_each_wrapped_signature_gets_a_record_that_reaches_a_threshold(appended):
    calls = replay(appended("module", CROSSED))
    assert [set(inputs) for inputs, _ in calls] == [
        {"examples"},
        {"income", "city", "sex", "band", "id"},
    ]
    assert all(outputs["rto_known_group"].all() for _, outputs in calls)


def test_a_record_gains_the_new_inputs_and_others_are_kept_as_they_are(tmp_path, fair):
    other = tf.function(lambda y: y, [tf.TensorSpec([None], name="y")])
    base = export_function(tmp_path / "base", tf.sigmoid, "x", other=other)
    untouched = predict_log("other", y=[1.0])
    untouched.predict_log.request.output_filter.append("output_0")
    write(base, predict_log(x=[0.25, 0.75]), untouched)
    append_to_saved_model(base, fair, STRICT, key_feature="id")
    (inputs, outputs), _ = replay(fair)
    assert inputs["x"].tolist() == [0.25, 0.75]
    assert outputs["rto_known_group"].tolist() == [True, True]
    assert read(fair)[1] == untouched


@pytest.mark.parametrize("kind", ["classify", "regress", "multi_inference"])
def test_replace_keeps_classify_and_regress_calls_and_their_records(tmp_path, fair, kind):
    base = for_classify_or_regress(tmp_path / "base", kind)
    write(base, example_log(kind))
    append_to_saved_model(base, fair, BY_SEX, mode="replace")
    assert read(fair) == [example_log(kind)]
    with Session(base) as before, Session(fair) as after:
        old, new = (session.signatures["serving_default"] for session in (before, after))
    assert (set(new.inputs), set(new.outputs)) == (set(old.inputs), set(old.outputs))


@pytest.mark.parametrize("kind", ["classify", "regress", "multi_inference"])
def test_add_turns_records_that_a_server_would_refuse_into_predict_calls(tmp_path, fair, kind):
    base = for_classify_or_regress(tmp_path / "base", kind)
    write(base, example_log(kind))
    with pytest.warns(UserWarning, match='take only Predict calls.*mode="replace"'):
        append_to_saved_model(base, fair, BY_SEX)
    ((inputs, _),) = replay(fair)
    features = parse(inputs["inputs"])
    assert features["income"].numpy().tolist() == [[0.25], [-1.0]]
    assert features["city"].numpy().tolist() == [[b"Oslo"], [b"Oslo"]]


def test_records_with_no_group_are_mended_for_a_policy_that_would_refuse_them(tmp_path, fair):
    base = for_classify_or_regress(tmp_path / "base", "regress")
    write(base, example_log("regress"))
    append_to_saved_model(base, fair, STRICT, mode="replace")
    ((_, outputs),) = replay(fair)
    assert np.isin(outputs["outputs"], [0, 1]).all()


def test_no_more_records_are_written_than_a_server_accepts(tmp_path, fair):
    other = tf.function(lambda y: y, [tf.TensorSpec([None], name="y")])
    base = export_function(tmp_path / "base", tf.sigmoid, "x", other=other)
    write(base, *[predict_log("other", y=[1.0])] * 1000)
    append_to_saved_model(base, fair, BY_SEX)
    assert len(read(fair)) == 1000


@pytest.mark.parametrize("log", [predict_log("gone", x=[0.5]), predict_log(y=[0.5])])
def test_a_record_that_never_replayed_is_named(identity, fair, log):
    write(identity, predict_log(x=[0.5]), log)
    with pytest.raises(ValueError, match=r"Record 1 in .* does not replay"):
        append_to_saved_model(identity, fair, BY_SEX)
    assert not fair.parent.exists()


def test_a_file_that_holds_no_records_is_named(identity, fair):
    write(identity)
    (identity / WARMUP).write_text('{"instances": [0.5, 0.5, 0.5]}')
    with pytest.raises(ValueError, match="not a TFRecord file of PredictionLog"):
        append_to_saved_model(identity, fair, BY_SEX)


def test_a_group_feature_that_no_real_request_holds_is_pointed_out(tmp_path, fair):
    base = for_classify_or_regress(tmp_path / "base", "regress")
    write(base, example_log("regress"))
    with pytest.warns(UserWarning, match="hold 'city', 'income', 'sex', but not 'Sex'"):
        append_to_saved_model(base, fair, BY_SEX, group_features=["Sex"], mode="replace")


def with_side_outputs(x):
    ragged = tf.RaggedTensor.from_row_lengths(x, tf.ones_like(x, tf.int64))
    return {"p": tf.sigmoid(x), "ragged": ragged, "sparse": tf.sparse.from_dense(x)}


@pytest.mark.parametrize(
    ("given", "fetched"),
    [
        (None, ["p", "rto_decision", "rto_known_group", "rto_prediction"]),
        ([], ["p", "rto_decision", "rto_known_group", "rto_prediction"]),
        (["p"], ["p"]),
    ],
)
def test_a_record_fetches_no_output_that_a_server_cannot_return(tmp_path, fair, given, fetched):
    base = export_function(tmp_path / "base", with_side_outputs, "x")
    if given is not None:
        log = predict_log(x=[0.25])
        log.predict_log.request.output_filter.extend(given)
        write(base, log)
    append_to_saved_model(base, fair, BY_SEX)
    assert [log.predict_log.request.output_filter for log in read(fair)] == [fetched]


@pytest.mark.parametrize("output", ["ragged", "gone"])
def test_a_record_that_asks_for_such_an_output_is_named(tmp_path, fair, output):
    base = export_function(tmp_path / "base", with_side_outputs, "x")
    log = predict_log(x=[0.25])
    log.predict_log.request.output_filter.append(output)
    write(base, log)
    with pytest.raises(ValueError, match=f"Record 0 .* cannot return the outputs '{output}'"):
        append_to_saved_model(base, fair, BY_SEX)


@pytest.mark.filterwarnings("ignore:TF Serving refuses Classify")
@pytest.mark.parametrize("policy", [BY_SEX, STRICT], ids=["unadjusted", "error"])
def test_a_record_that_is_mended_keeps_every_value_that_it_had(tmp_path, fair, policy):
    base = for_classify_or_regress(tmp_path / "base", "regress")
    log = PredictionLog()
    rows = [example(income=0.5, city="Oslo", sex=sex, id=1042) for sex in "FFMMF"]
    log.regress_log.request.input.example_list.examples.extend(rows)
    write(base, log)
    append_to_saved_model(base, fair, policy, key_feature="id")
    ((inputs, _),) = replay(fair)
    assert list(map(tf.train.Example.FromString, inputs["inputs"])) == rows


def test_a_finished_export_gets_a_record_with_a_known_group_for_each_policy(tmp_path, fair):
    both = fair.with_name("2")
    by_band = BY_BAND.replace(unknown_group="error")
    base = export_function(
        tmp_path / "base", lambda x: {"p": tf.sigmoid(x), "q": tf.sigmoid(-x)}, "x"
    )
    append_to_saved_model(base, fair, STRICT, score_output="p")
    append_to_saved_model(fair, both, by_band, score_output="q", prefix="q")
    (both / WARMUP).unlink()
    add_warmup(str(both), [(STRICT, ["sex"]), (by_band, ["band"])])
    ((_, outputs),) = replay(both)
    assert outputs["rto_known_group"].tolist() == outputs["q_known_group"].tolist() == [True]


@pytest.mark.parametrize("kind", UNBATCHABLE)
def test_no_synthetic_record_stops_a_server_with_batching_from_loading(tmp_path, fair, kind):
    append_to_saved_model(export_function(tmp_path / "base", *UNBATCHABLE[kind]), fair, BY_SEX)
    per_row = {"p", "rto_prediction", "rto_decision", "rto_known_group"}
    assert replay_with_batching(fair) == ([per_row] if kind.endswith("output") else [])


def test_a_source_that_only_declares_one_row_still_gets_a_record(tmp_path, fair):
    append_to_saved_model(export_one_row(tmp_path / "base", False), fair, BY_SEX, key_feature="id")
    assert len(replay_with_batching(fair)) == 1


def test_a_record_may_have_more_rows_than_the_signature_declares(tmp_path, fair):
    base = export_one_row(tmp_path / "base", False)
    write(base, predict_log(income=[[0.25], [0.75]]))
    append_to_saved_model(base, fair, BY_SEX)
    (log,) = read(fair)
    assert len(log.predict_log.request.inputs["sex"].string_val) == 2


def test_a_record_of_another_type_than_the_signatures_is_named(identity, fair):
    write(identity, predict_log(x=np.array([0.5], "float64")))
    with pytest.raises(ValueError, match=r"Record 0 .* takes 'x' in another type"):
        append_to_saved_model(identity, fair, BY_SEX)
