"""The appended model takes what its base model takes, and refuses what that refuses."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf

import rto_tf
from rto_tf import Policy, RTOLayer, append_to_model
from rto_tf.serving.session import Session
from rto_tf.serving.warmup import read_warmup
from tests.layers.models import Listed, as_scores, batches, fair_model, passing_through
from tests.support.problems import biased_rows

pytestmark = pytest.mark.filterwarnings("error::rto_tf.RTOWarning")

P, SEX, LABELS = biased_rows()
LOGITS = np.log(P / (1 - P))
TABLE = pd.get_dummies(pd.DataFrame({"z": LOGITS, "job": np.where(LABELS, "a", "b")}))
POLICY = Policy(thresholds={"Female": -0.1, "Male": 0.1})


def wide(**more):
    head = keras.layers.Dense(1, "sigmoid", kernel_initializer="ones")
    return keras.Sequential([keras.Input((3,), **more), head])


def test_an_input_that_was_named_takes_no_other_name():
    inputs = {"age": np.float32([[0.55]]), "sex": ["Female"]}
    with pytest.raises(ValueError, match="lack 'income'"):
        append_to_model(passing_through("income"), RTOLayer.from_policy(POLICY), ["sex"])(inputs)
    unnamed = append_to_model(passing_through(None), RTOLayer.from_policy(POLICY), ["sex"])
    assert unnamed(inputs)["rto_decision"].numpy().item() == 1


@pytest.mark.parametrize(
    "arrange",
    [
        lambda: {"x": TABLE, "sex": SEX},
        lambda: [TABLE, pd.Series(SEX)],
        lambda: TABLE.assign(sex=SEX),
        lambda: {"x": TABLE.to_numpy(float), "sex": pd.Categorical(SEX)},
        lambda: {"x": scipy.sparse.csr_matrix(TABLE.to_numpy(float)), "sex": SEX},
        lambda: Listed(batches({"x": TABLE.to_numpy("f"), "sex": SEX}, size=1000)),
        lambda: Listed(
            batches({"x": scipy.sparse.csr_matrix(TABLE.to_numpy("f")), "sex": SEX}, size=1000)
        ),
    ],
    ids=["frame", "list", "one frame", "categories", "CSR", "PyDataset", "CSR batches"],
)
def test_fit_evaluate_and_predict_take_what_the_base_model_takes(arrange):
    model = wide()
    scores = model(TABLE.to_numpy("f"))
    fair = append_to_model(model, RTOLayer(), ["sex"])
    assert fair.fit(arrange(), batch_size=1000, verbose=0).history["gap"][-1] < 1e-4
    assert fair.evaluate(arrange(), batch_size=1000, verbose=0) < 1e-4
    h = fair.predict(arrange(), batch_size=1000, verbose=0)["rto_prediction"][:, 0]
    np.testing.assert_allclose(h, rto_tf.fit(scores, SEX).predict(scores, SEX), atol=1e-3)


def test_what_the_base_model_refuses_is_refused():
    with pytest.raises(ValueError, match="shape"):
        append_to_model(wide(), RTOLayer(), ["sex"]).fit(TABLE.assign(sex=SEX, more=1), verbose=0)


def test_a_generator_may_yield_numpy_text_and_is_left_open():
    fair = fair_model(vocabulary=["Female", "Male"])
    stream = batches({"x": as_scores(P), "g": SEX})
    fair.fit(stream, steps_per_epoch=7, verbose=0)
    assert len(fair.predict(stream, verbose=0)["rto_decision"]) == 600


def test_an_optional_input_may_be_left_out():
    class First(keras.layers.Layer):
        def call(self, x, extra=None):
            return x

    inputs = {
        "x": keras.Input((1,), name="x"),
        "more": keras.Input((1,), name="more", optional=True),
    }
    model = keras.Model(inputs, First()(*inputs.values()))
    fair = append_to_model(model, RTOLayer.from_policy(POLICY), ["sex"])
    assert fair({"x": np.float32([[0.5]]), "sex": ["Female"]})["rto_decision"].numpy().item() == 1


def test_serve_builds_a_functional_model_of_ones_own(tmp_path):
    inputs = {
        "score": keras.Input((1,), dtype="float64", name="score"),
        **{name: keras.Input((1,), dtype="string", name=name) for name in ("sex", "id")},
    }
    layer = RTOLayer()
    ids = np.arange(2000).astype(str)
    keras.Model(inputs, layer.serve(*inputs.values())).save(tmp_path / "unfitted.keras")
    model = keras.saving.load_model(tmp_path / "unfitted.keras")
    model.layers[-1].adapt(P, SEX, solver="exact")
    outputs = model(
        {n: tf.constant(c[:, None]) for n, c in zip(inputs, (P, SEX, ids), strict=True)}
    )
    assert set(outputs) == {"rto_prediction", "rto_decision", "rto_known_group"}
    expected = rto_tf.fit(P, SEX).decide(P, SEX, ids)
    np.testing.assert_array_equal(outputs["rto_decision"][:, 0], expected)


@pytest.mark.slow
def test_long_numeric_codes_get_an_input_that_holds_them(tmp_path):
    codes = np.where(SEX == "Male", 60750101.0, 60750100.0)
    policy = rto_tf.fit(as_scores(P), {"tract": codes})
    fair = append_to_model(passing_through(), RTOLayer.from_policy(policy))
    fair.export(tmp_path / "fair")
    passing_through().export(tmp_path / "base", verbose=False)
    # This base model returns its input, so a made-up request gives no probability.
    with pytest.warns(rto_tf.RTOWarning, match="On trial requests"):
        rto_tf.append_to_saved_model(tmp_path / "base", tmp_path / "appended", policy)
    inputs = {"x": as_scores(P), "tract": codes}
    answers = [fair.predict({**inputs, "tract": tf.constant(codes)}, batch_size=2000, verbose=0)]
    for name in ("fair", "appended"):
        with Session(tmp_path / name) as session:
            answers.append(session.run(inputs))
    for outputs in answers:
        np.testing.assert_allclose(
            outputs["rto_prediction"][:, 0], policy.predict(inputs["x"], codes), atol=1e-12
        )


def warm_up_request(folder):
    requests = {request.signature: request for _, (request,) in read_warmup(str(folder))}
    return requests["serving_default"]


@pytest.mark.slow
def test_an_export_takes_the_names_that_the_fit_used_and_has_a_warm_up_record(tmp_path):
    fair = append_to_model(passing_through(None), RTOLayer(), ["sex"])
    fair.fit({"income": as_scores(P), "sex": SEX}, batch_size=2000, verbose=0)
    fair({"x": as_scores(P), "sex": SEX})
    fair.save(tmp_path / "fair.keras")
    keras.saving.load_model(tmp_path / "fair.keras").export(tmp_path / "export")
    request = warm_up_request(tmp_path / "export")
    assert set(request.inputs) == {"income", "sex"}
    with Session(tmp_path / "export") as session:
        assert session.run(request.inputs)["rto_known_group"].all()
    assert (
        Policy.load(tmp_path / "export").fitted_on.rows == pd.Series(SEX).value_counts().to_dict()
    )


@pytest.mark.slow
def test_an_export_takes_a_signature_of_ones_own(tmp_path):
    fair = append_to_model(passing_through(), RTOLayer.from_policy(POLICY), ["sex"])
    specs = [tf.TensorSpec([None, 1], name="p"), tf.TensorSpec([None], tf.string, "gender")]
    fair.export(tmp_path / "export", input_signature=[specs])
    request = warm_up_request(tmp_path / "export")
    with Session(tmp_path / "export") as session:
        assert session.run(request.inputs)["rto_known_group"].all()
