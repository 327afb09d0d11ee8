import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from rto_tf.policy.policy import Policy
from rto_tf.serving.append import append_to_saved_model
from rto_tf.serving.session import Session
from tests.serving import models, records
from tests.serving.models import BY_BAND, BY_SEX, CROSSED, EXAMPLES, ask, export_function, people

FLAGS = Policy(thresholds={"0": -0.2, "1": 0.2}, group_features=("band",), gamma=0.6)


def probability(x, *_):
    return {"score": tf.sigmoid(x)}


def reading(**features):
    """Returns a function that parses "income", and these features too, from tf.Examples."""
    spec = {"income": tf.io.FixedLenFeature([], tf.float32), **features}
    return lambda records: probability(tf.io.parse_example(records, spec)["income"])


def assert_serves(policy, folder, rows, keys=None):
    with Session(folder) as session:
        answer = ask(session, rows)
    assert answer["rto_known_group"].all()
    assert_allclose(answer["rto_prediction"], policy.predict(answer["score"], rows), atol=1e-6)
    if keys is not None:
        assert_array_equal(answer["rto_decision"], policy.decide(answer["score"], rows, keys))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("int32", [None, 1]),
        ("uint8", [None]),
        ("float64", [None]),
        ("bool", [None]),
        ("string", None),
    ],
)
def test_an_input_that_exists_is_used_with_its_own_type(tmp_path, fair, dtype, shape):
    band = tf.TensorSpec(shape, dtype, name="band")
    append_to_saved_model(
        export_function(tmp_path / "base", probability, "income", band), fair, FLAGS
    )
    rows = people(50)
    rows["band"] = (rows["band"] > 0).astype(int).astype(str if dtype == "string" else dtype)
    assert_serves(FLAGS, fair, rows)


def test_a_new_input_has_the_declared_or_the_fitted_type(tmp_path, fair):
    base = export_function(tmp_path / "base", probability, "income")
    append_to_saved_model(base, fair, CROSSED, key_feature="id", feature_dtypes={"id": tf.int64})
    with Session(fair) as session:
        inputs = session.signatures["serving_default"].inputs
    dtypes = {name: tf.as_dtype(info.dtype).name for name, info in inputs.items()}
    assert dtypes == {"income": "float32", "sex": "string", "band": "int64", "id": "int64"}
    rows = people(100) | {"id": np.arange(100) * 10**16 - 5}
    assert_serves(CROSSED, fair, rows, rows["id"])


def test_names_that_are_not_identifiers_are_kept(tmp_path, fair):
    base = export_function(tmp_path / "base", probability, "Age", "hours-per-week")
    append_to_saved_model(base, fair, BY_SEX, group_features=["Marital-Status"])
    with Session(fair) as session:
        answer = session.run({"Age": [0.0], "hours-per-week": [1.0], "Marital-Status": ["M"]})
    assert answer["rto_prediction"] == pytest.approx(BY_SEX.predict([0.5], ["M"]))


def test_the_features_of_a_cross_are_matched_by_name(tmp_path, fair):
    base = export_function(tmp_path / "base", reading(), EXAMPLES)
    append_to_saved_model(base, fair, CROSSED, group_features=["band", "sex"])
    assert_serves(CROSSED, fair, people(50))


def test_an_unnamed_policy_takes_the_name_that_is_given(tmp_path, fair):
    base = export_function(tmp_path / "base", reading(), EXAMPLES)
    unnamed = BY_SEX.replace(group_features=())
    append_to_saved_model(base, fair, unnamed, group_features="sex")
    assert_serves(BY_SEX, fair, people(50))


def test_the_type_that_the_model_parses_wins_over_the_fitted_one(tmp_path, fair):
    function = reading(
        band=tf.io.VarLenFeature(tf.float32), id=tf.io.FixedLenFeature([1], tf.int64)
    )
    base = export_function(tmp_path / "base", function, EXAMPLES)
    with pytest.raises(ValueError, match=r"gives 'band' as int64, but .* parses it as float32"):
        append_to_saved_model(base, fair, BY_BAND, feature_dtypes={"band": "int64"})
    append_to_saved_model(base, fair, BY_BAND, key_feature="id")
    rows = people(100) | {"id": np.arange(100)}
    assert_serves(BY_BAND, fair, rows | {"band": rows["band"].astype("float32")}, rows["id"])


def test_a_boolean_is_read_from_a_tf_example_as_an_integer(tmp_path, fair):
    base = export_function(tmp_path / "base", reading(), EXAMPLES)
    append_to_saved_model(base, fair, FLAGS.replace(feature_dtypes=("bool",)))
    assert_serves(FLAGS, fair, people(20) | {"band": np.arange(20) % 2})


def test_a_lone_text_input_is_not_taken_for_tf_examples(tmp_path, fair):
    def by_length(text):
        return probability(tf.cast(tf.strings.length(text), tf.float32) - 2)

    append_to_saved_model(export_function(tmp_path / "base", by_length, EXAMPLES), fair, BY_SEX)
    with Session(fair) as session:
        answer = session.run({"examples": ["ok"], "sex": ["M"]})
    assert answer["rto_prediction"] == pytest.approx(BY_SEX.predict([0.5], ["M"]))


def test_a_group_of_several_values_a_row_is_refused(tmp_path, fair):
    one_hot = tf.TensorSpec([None, 2], name="sex")
    tensors = export_function(tmp_path / "tensors", probability, "income", one_hot)
    with pytest.raises(ValueError, match=r"'sex'.* shape \(None, 2\)"):
        append_to_saved_model(tensors, fair, BY_SEX)
    function = reading(sex=tf.io.FixedLenFeature([2], tf.string))
    with pytest.raises(ValueError, match="parses 2 values per row of 'sex'"):
        append_to_saved_model(
            export_function(tmp_path / "examples", function, EXAMPLES), fair, BY_SEX
        )


def test_two_inputs_of_tf_examples_are_refused(tmp_path, fair):
    def function(first, second):
        return {"score": reading()(first)["score"] * reading()(second)["score"]}

    base = export_function(
        tmp_path / "base", function, EXAMPLES, tf.TensorSpec([None], tf.string, "b")
    )
    with pytest.raises(ValueError, match="'b', 'examples', so it is unclear which holds 'sex'"):
        append_to_saved_model(base, fair, BY_SEX)


def test_groups_that_the_type_cannot_spell_are_named(identity, fair):
    policy = BY_BAND.replace(thresholds={"1": 0.1, "01": 0.2, "other": 0.3})
    with pytest.warns(UserWarning, match="no request can name '01', 'other'"):
        append_to_saved_model(identity, fair, policy)


def test_a_model_without_a_default_signature_wraps_the_one_named(tmp_path, fair):
    base = str(tmp_path / "base")
    tf.saved_model.save(
        tf.Module(), base, {"raw": tf.function(probability, [models.RAW["income"]])}
    )
    append_to_saved_model(base, fair, BY_SEX, signatures=["raw"])
    with Session(fair) as session:
        assert list(session.signatures) == ["raw"]
        assert ask(session, people(3), "raw")["rto_known_group"].all()


def test_a_signature_that_takes_one_tf_example_is_a_batch_of_one(tmp_path, fair):
    def function(record):
        spec = {"income": tf.io.FixedLenFeature([1], tf.float32)}
        return probability(tf.io.parse_single_example(record, spec)["income"])

    base = export_function(tmp_path / "base", function, tf.TensorSpec([], tf.string, "record"))
    append_to_saved_model(base, fair, BY_SEX)
    with Session(fair) as session:
        answer = session.run({"record": models.example(income=0.0, sex="M").SerializeToString()})
    assert answer["rto_prediction"] == pytest.approx(BY_SEX.predict([0.5], ["M"]))


def test_a_function_is_wrapped_under_each_of_its_names(tmp_path, fair):
    model = keras.Sequential([keras.Input((1,), name="x"), keras.layers.Activation("sigmoid")])
    model.export(str(tmp_path / "base"), verbose=False)
    records.write(tmp_path / "base", records.predict_log("serve", x=[[0.25]]))
    append_to_saved_model(tmp_path / "base", fair, BY_SEX)
    with Session(fair) as session:
        answer = session.run({"x": [[0.0], [0.0]], "sex": ["F", "M"]}, "serve")
    assert_allclose(answer["rto_prediction"][:, 0], BY_SEX.predict([0.5, 0.5], ["F", "M"]))
    assert [set(inputs) for inputs, _ in records.replay(fair)] == [{"x", "sex"}] * 2


def test_another_function_of_the_same_shape_is_left_alone(tmp_path, fair):
    logits = tf.function(lambda x: x + 0, [tf.TensorSpec([None], name="x")])
    base = export_function(tmp_path / "base", tf.sigmoid, "x", logits=logits)
    append_to_saved_model(base, fair, BY_SEX)
    with Session(fair) as session:
        assert session.run({"x": [3.0]}, "logits") == {"output_0": [3.0]}
