from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import rto_tf
from rto_tf import Policy, RTOLayer, append_to_model
from rto_tf.serving.session import Session
from tests.support.data import ROOT
from tests.support.problems import biased_rows, group_rates

pytestmark = pytest.mark.filterwarnings("error:SGD did not")

P, SEX, LABELS = biased_rows()
X = np.log(P / (1 - P))[:, None].astype("float32")
FLAG = 1 * (SEX == "Male")
IDS = np.array([f"id{i}" for i in range(len(P))])


def head():
    return keras.layers.Dense(1, "sigmoid", kernel_initializer="ones")


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.head = head()

    def call(self, inputs):
        if isinstance(inputs, dict):
            assert set(inputs) == {"x", "flag"}
            inputs = inputs["x"] + 0.1 * keras.ops.cast(inputs["flag"], "float32")[:, None]
        return self.head(inputs)


def sequential():
    """Its dropout and its moving averages would both show if it ran in training mode."""
    layers = [
        keras.Input((1,)),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.5),
        head(),
    ]
    return keras.Sequential(layers), X, {"x": X, "sex": SEX}, "sex"


def functional():
    x = keras.Input((1,), name="x")
    sex = keras.Input((1,), dtype="string", name="sex")
    male = keras.layers.StringLookup(vocabulary=["Male"], output_mode="one_hot")(sex)[:, 1:]
    model = keras.Model([x, sex], head()(x + 0.1 * keras.ops.cast(male, "float32")))
    return model, [tf.constant(X), tf.constant(SEX[:, None])], {"sex": SEX[:, None], "x": X}, "sex"


def subclassed_on_a_tensor():
    model = Subclassed()
    model(X)
    return model, X, {"inputs": X, "flag": FLAG}, "flag"


def subclassed_on_a_dict():
    model = Subclassed()
    inputs = {"x": X, "flag": FLAG}
    model(inputs)
    return model, inputs, inputs, "flag"


def fair_sequential(**options):
    return append_to_model(sequential()[0], RTOLayer(**options), ["sex"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [sequential, functional, subclassed_on_a_tensor, subclassed_on_a_dict]
)
def test_fit_save_and_export(make, tmp_path):
    model, base_inputs, inputs, feature = make()
    weights = model.get_weights()
    scores = model(base_inputs).numpy()
    layer = RTOLayer(epsilon=0.02)
    fair = append_to_model(model, layer, group_features=[feature], key_feature="id")
    fair.compile()
    history = fair.fit(inputs, epochs=2, batch_size=250, verbose=0).history

    assert history["gap"][-1] == pytest.approx(0.02, abs=0.01)
    assert fair.trainable_weights == layer.trainable_weights
    assert model.trainable
    np.testing.assert_equal(model.get_weights(), weights)
    policy = layer.to_policy()
    groups = inputs[feature]
    # A float32 score may round differently in a batch of another size.
    assert fair.evaluate(inputs, verbose=0) == pytest.approx(
        np.ptp(group_rates(policy.predict(scores, groups), SEX)), abs=1e-5
    )

    fair.save(tmp_path / "fair.keras")
    loaded = keras.saving.load_model(tmp_path / "fair.keras")
    loaded.export(tmp_path / "export")
    assert Policy.load(tmp_path / "export") == policy
    keyed = {**inputs, "id": IDS}
    names = (
        tf.saved_model.load(tmp_path / "export")
        .signatures["serving_default"]
        .structured_input_signature[1]
    )
    with Session(str(tmp_path / "export")) as session:
        served = session.run({name: keyed.get(name, X) for name in names})
    for outputs in (fair(keyed), loaded.predict(keyed, batch_size=700, verbose=0), served):
        assert set(outputs) == {"score", "rto_prediction", "rto_decision", "rto_known_group"}
        np.testing.assert_allclose(outputs["score"], scores, atol=1e-6)
        np.testing.assert_allclose(
            outputs["rto_prediction"][:, 0], policy.predict(outputs["score"], groups), atol=1e-12
        )
        np.testing.assert_array_equal(
            outputs["rto_decision"][:, 0], policy.decide(outputs["score"], groups, IDS)
        )


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return ({"x": X[index::20], "sex": FLAG[index::20]},)


def dataset():
    return tf.data.Dataset.from_tensor_slices(({"x": X, "sex": SEX}, LABELS)).batch(100)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        lambda: {"x": dataset(), "validation_data": dataset()},
        lambda: {"x": dataset().repeat(), "steps_per_epoch": 20},
        lambda: {"x": Batches()},
        lambda: {"x": [X, SEX], "batch_size": 100, "validation_data": ([X, SEX], LABELS)},
        lambda: {"x": {"x": X, "sex": SEX}, "batch_size": 100, "validation_split": 0.2},
    ],
    ids=["dataset", "endless", "PyDataset", "list", "split"],
)
def test_fit_takes_the_data_that_keras_takes(arguments):
    given = arguments()
    history = fair_sequential().fit(**given, epochs=2, verbose=0).history
    assert history["gap"][-1] < 0.01
    if "validation_data" in given:
        assert history["val_gap"][-1] < 0.02


def test_fit_takes_weights_labels_callbacks_and_a_data_frame(capsys):
    inputs = {"x": keras.Input((1,), name="x")}
    model = keras.Model(inputs, head()(inputs["x"]))
    table = pd.DataFrame({"x": X[:, 0], "sex": SEX, "half": np.arange(2000) % 2})
    fair = append_to_model(model, RTOLayer(rho="labels", epsilon=0.1), ["sex", "half"])
    epochs = []
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: epochs.append(set(logs))
    )
    fair.fit(table, LABELS, sample_weight=P, epochs=12, batch_size=250, callbacks=[watch])
    assert epochs == [{"gap", "unweighted_gap"}] * 12
    assert "gap:" in capsys.readouterr().out
    groups = table[["sex", "half"]]
    exact = rto_tf.fit(P, groups, rho="labels", epsilon=0.1, labels=LABELS, sample_weight=P)
    assert fair.rto_layer.to_policy().predict(P, groups).mean() == pytest.approx(
        exact.predict(P, groups).mean(), abs=0.01
    )


def test_a_generator_trains_a_layer_that_knows_its_groups():
    def batches():
        while True:
            yield ({"x": X, "sex": FLAG},)

    with pytest.raises(ValueError, match="no `vocabulary`"):
        fair_sequential().fit(batches(), steps_per_epoch=2, verbose=0)
    fair = append_to_model(sequential()[0], RTOLayer([0, 1]), ["sex"])
    assert fair.fit(batches(), steps_per_epoch=10, epochs=2, verbose=0).history["gap"][-1] < 0.01


def test_a_single_step_still_ends_at_the_optimum():
    fair = fair_sequential()
    assert fair.fit({"x": X, "sex": SEX}, batch_size=2000, verbose=0).history["gap"][-1] < 1e-4


def test_other_outputs_are_kept_and_regression_has_no_decision():
    x = keras.Input((1,), name="x")
    model = keras.Model(
        x, [keras.layers.Identity(name="value")(x), keras.layers.Rescaling(2, name="twice")(x)]
    )
    layer = RTOLayer.from_policy(Policy(thresholds={"a": 1.5}, score_type="regression"))
    with pytest.raises(ValueError, match="'value', 'twice'"):
        append_to_model(model, layer, ["g"])
    outputs = append_to_model(model, layer, ["g"], score_output="twice")(
        {"x": np.ones((1, 1)), "g": ["a"]}
    )
    assert {name: value.numpy().item() for name, value in outputs.items()} == {
        "value": 1,
        "twice": 2,
        "rto_prediction": 0.5,
        "rto_known_group": True,
    }


def test_a_half_precision_base_model_does_not_round_groups_or_thresholds():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        policy = Policy(thresholds={"2049": 0.0123, "2048": 0.9})
        fair = append_to_model(sequential()[0], RTOLayer.from_policy(policy), ["g"])
        outputs = fair({"x": X, "g": tf.fill([len(X)], 2049.0)})
    finally:
        keras.config.set_dtype_policy("float32")
    np.testing.assert_allclose(
        outputs["rto_prediction"][:, 0],
        policy.predict(outputs["score"], [2049] * len(X)),
        atol=1e-12,
    )


def test_the_golden_keras_file_opens_whole():
    fair = keras.saving.load_model(ROOT / "tests/golden/model-v1.keras")
    assert fair.rto_layer.to_policy() == Policy.load(ROOT / "tests/golden/policy-v1.json")
    # The base model passes its input through.
    outputs = fair({"p": np.float32([[0.28]]), "sex": ["Female"], "region": [1], "id": ["a"]})
    assert outputs["rto_prediction"].numpy().item() == pytest.approx(0.6)


def test_many_threads_get_the_decisions_of_the_policy_from_a_loaded_model():
    fair = keras.saving.load_model(ROOT / "tests/golden/model-v1.keras")
    policy = fair.rto_layer.to_policy()

    def agrees(start):
        rows = slice(start, start + 1 + start % 7)
        scores = P[rows, None].astype("float32")
        groups = {"sex": SEX[rows]}
        groups["region"] = np.ones(len(scores), dtype=np.int64)
        served = fair({"p": scores, "id": IDS[rows], **groups})["rto_decision"][:, 0]
        return np.array_equal(served, policy.decide(scores, groups, IDS[rows]))

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(agrees, range(200)))


def test_an_unfitted_model_refuses_to_predict_or_export(tmp_path):
    fair = fair_sequential()
    for use in (fair, fair.predict, fair.evaluate, lambda _: fair.export(tmp_path / "model")):
        with pytest.raises(ValueError, match="is not fitted"):
            use({"x": X, "sex": SEX})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: fair_sequential().fit(X), "lack 'sex'"),
        (lambda: fair_sequential().fit({"x": X, "sex": SEX[1:]}), "differ in length"),
        (lambda: fair_sequential().fit({"x": X * np.nan, "sex": SEX}), "NaN"),
        (lambda: fair_sequential().fit({"x": X, "sex": IDS}), "row ids"),
        (lambda: fair_sequential().fit({"x": X, "sex": ["a"] * len(X)}), "single group"),
        (lambda: fair_sequential().fit(dataset().repeat()), "steps_per_epoch"),
        (lambda: fair_sequential(rho="labels").fit({"x": X, "sex": SEX}), "needs `y`"),
        (lambda: append_to_model(sequential()[0], RTOLayer()), "`group_features`"),
        (
            lambda: append_to_model(sequential()[0], RTOLayer(["a", "b"]), ["x", "y"]),
            "`group_features`",
        ),
        (lambda: append_to_model(Subclassed(), RTOLayer(), ["sex"]), "never been called"),
        (lambda: append_to_model(fair_sequential(), RTOLayer(), ["sex"]), "already has"),
        (lambda: append_to_model("model/1", RTOLayer(), ["sex"]), "append_to_saved_model"),
        (
            lambda: append_to_model(sequential()[0], Policy(thresholds={"a": 0.0}), ["sex"]),
            "from_policy",
        ),
    ],
)
def test_bad_input_is_refused(use, message):
    with pytest.raises(ValueError, match=message):
        use()
