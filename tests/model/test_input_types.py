"""An export takes each group and the key as a fit met them, and says so where no fit did."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import rto_tf
from rto_tf import RTOLayer, append_to_model
from rto_tf.model.input_types import type_of_values
from rto_tf.serving.session import Session
from tests.layers.models import as_scores, fair_model, passing_through
from tests.layers.test_weights import by_arrays, by_checkpoint, by_file, by_keras_file
from tests.support.problems import biased_rows

pytestmark = pytest.mark.filterwarnings("error::rto_tf.RTOWarning", "ignore:The policy leaves")

P, SEX, _ = biased_rows()
CODES = np.int32(SEX == "Male")
IDS = np.arange(len(P))
ROWS = {"x": as_scores(P), "g": tf.constant(CODES[:, None]), "id": IDS}
TYPES = {"x": ((None, 1), "float32"), "g": ((None, 1), "int32"), "id": ((None,), "int64")}


def unfitted(vocabulary=None):
    # The exact solver fits `min_ratio`, which spares the compiling of a step.
    return fair_model(key="id", vocabulary=vocabulary, min_ratio=0.9)


@pytest.fixture(scope="module")
def fitted():
    fair = unfitted()
    fair.fit(ROWS, batch_size=2000, verbose=0)
    return fair


def types_of(fair):
    return {name: (x.shape, x.dtype) for name, x in fair.input.items()}


def assert_serves(folder, fair, request):
    with Session(folder) as session:
        decisions = session.run(request)["rto_decision"][:, 0]
    np.testing.assert_array_equal(
        decisions, fair.rto_layer.to_policy().decide(ROWS["x"], CODES, IDS)
    )


def exported_types(folder):
    signature = tf.saved_model.load(folder).signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    return {name: (tuple(spec.shape), spec.dtype.name) for name, spec in specs.items()}


@pytest.mark.parametrize("move", [by_file, by_keras_file, by_arrays, by_checkpoint])
def test_the_types_go_where_the_weights_go(move, fitted, tmp_path):
    target = unfitted(["1", "0"])
    move(fitted, target, tmp_path)
    assert types_of(target) == TYPES


def test_the_types_outlast_loading_and_a_fit_with_no_key(fitted, tmp_path):
    target = unfitted()
    by_file(fitted, target, tmp_path)
    target.fit({"x": ROWS["x"], "g": ROWS["g"]}, batch_size=2000, verbose=0)
    target.save(tmp_path / "fair.keras")
    assert types_of(keras.saving.load_model(tmp_path / "fair.keras")) == TYPES


def test_a_layer_brings_its_types_only_to_inputs_of_the_same_name(fitted):
    assert types_of(append_to_model(passing_through(), fitted.rto_layer, ["g"], "id")) == TYPES
    other = append_to_model(passing_through(), fitted.rto_layer, ["g"], "customer")
    assert other.input["customer"].dtype == "string"


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([1, None], dtype="Int64"), "int64"),
        (pd.array([None], dtype="Int32"), "int32"),
        (pd.Series([True, None], dtype="boolean"), "bool"),
        (pd.Series([1, None], dtype="Float32"), "float32"),
        (pd.Series(["1", None], dtype="string"), "string"),
        (pd.Series([1, None], dtype="Int64").astype("category"), "int64"),
        (pd.Categorical([1, None]), "int64"),
        (pd.Categorical(["1", None]), "string"),
        (pd.cut([1, 3], [0, 2, 4]), "string"),
        (pd.Series([1, None], dtype=object), "int64"),
        (np.array([1, np.nan]), "float64"),
        ([1, None], "int64"),
        ([1, "a"], "string"),
        ([1, 2**70], "string"),
        ([None], None),
    ],
)
def test_a_column_has_the_type_of_its_values(column, expected):
    assert type_of_values("keys", column) == expected


def test_nullable_and_categorical_columns_are_served_as_numbers(tmp_path):
    ids = pd.array([None, *IDS[1:]], dtype="Int64")
    fair = unfitted()
    frame = pd.DataFrame(
        {"x": ROWS["x"][:, 0], "g": pd.Categorical(1 * (SEX == "Male")), "id": ids}
    )
    fair.fit(frame, batch_size=2000, verbose=0)
    fair.export(tmp_path / "export")
    assert exported_types(tmp_path / "export") == TYPES | {"g": ((None,), "int64")}
    assert_serves(tmp_path / "export", fair, ROWS | {"g": np.int64(CODES)})


@pytest.mark.parametrize(
    ("column", "regroup", "dtype"),
    [
        (np.float64(CODES), None, "float64"),
        (pd.array(CODES == 1, dtype="boolean"), None, "bool"),
        (pd.array(CODES, dtype="Int32"), {"g": [1]}, "int32"),
    ],
    ids=["floats", "nullable flags", "bands"],
)
def test_a_group_is_served_in_the_type_of_its_values(column, regroup, dtype, tmp_path):
    fair = fair_model(min_ratio=0.9, regroup=regroup)
    fair.fit({"x": ROWS["x"], "g": column}, batch_size=2000, verbose=0)
    assert fair.input["g"].dtype == dtype
    fair.export(tmp_path / "export")
    with Session(tmp_path / "export") as session:
        assert session.run({"x": ROWS["x"], "g": CODES.astype(dtype)})["rto_known_group"].all()


def test_a_key_that_no_fit_met_is_text_with_a_warning_or_has_the_type_chosen(fitted, tmp_path):
    layer = RTOLayer.from_policy(fitted.rto_layer.to_policy())
    fair = append_to_model(passing_through(), layer, key_feature="id")
    with pytest.warns(rto_tf.RTOWarning) as caught:
        fair.export(tmp_path / "text")
    assert caught.pop(rto_tf.RTOWarning).message.fields == {"key": "id", "dtype": "string"}
    assert exported_types(tmp_path / "text")["id"] == ((None,), "string")
    fair.export(tmp_path / "chosen", input_signature=[fitted.input])
    assert exported_types(tmp_path / "chosen") == TYPES
