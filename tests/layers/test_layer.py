import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import rto_tf
from rto_tf import Policy, RTOLayer
from rto_tf.serving.session import Session
from tests.support.data import ROOT
from tests.support.docs import run
from tests.support.problems import biased_rows, random_rows

pytestmark = pytest.mark.filterwarnings("ignore:Groups with under", "ignore:The policy leaves")

SCORES, GROUPS, LABELS = biased_rows()


def functional(layer, width=(1,), dtype="string"):
    inputs = {
        "score": keras.Input(width, dtype="float64", name="score"),
        "group": keras.Input((1,), dtype=dtype, name="group"),
    }
    return keras.Model(inputs, layer((inputs["score"], inputs["group"])))


@pytest.fixture(scope="module")
def policy():
    return rto_tf.fit(SCORES, GROUPS, epsilon=0.02)


def test_the_trainable_weights_are_lambda_and_mu_from_zero_and_never_negative():
    layer = RTOLayer(["a", "b", "c"])
    assert [weight.name for weight in layer.trainable_weights] == ["lambda", "mu"]
    for weight in layer.trainable_weights:
        assert weight.numpy().tolist() == [0, 0, 0]
        assert weight.constraint(tf.constant([-1.0, 2.0], tf.float64)).numpy().tolist() == [0, 2]


@pytest.mark.parametrize("score_type", ["probability", "logit", "margin", "regression"])
def test_numpy_eager_keras_and_the_exported_graph_agree(score_type, tmp_path):
    scores, groups, weights = random_rows(7, score_type, rows=5000)
    options = {"output_range": (0, 20)} if score_type == "regression" else {"gamma": 0.5}
    policy = rto_tf.fit(
        scores, groups, sample_weight=weights, score_type=score_type, decision_seed=2**62, **options
    )
    keys = np.array([f"ключ {'x' * (i % 40)}{i}" for i in range(5000)], dtype=object)
    layer = RTOLayer.from_policy(policy)
    archive = keras.export.ExportArchive()
    archive.track(layer)
    specs = [
        tf.TensorSpec([None], t, n)
        for n, t in {"s": "float64", "g": "int64", "k": "string"}.items()
    ]
    archive.add_endpoint("serve", layer.serve, specs)
    archive.write_out(str(tmp_path / "model"), verbose=False)
    with Session(str(tmp_path / "model")) as session:
        served = session.run({"s": scores, "g": groups, "k": keys})

    for outputs in (layer.serve(scores, groups, keys), served):
        np.testing.assert_allclose(
            outputs["rto_prediction"], policy.predict(scores, groups), rtol=0, atol=1e-12
        )
        assert np.all(outputs["rto_known_group"])
        if score_type == "regression":
            assert "rto_decision" not in outputs
        else:
            np.testing.assert_array_equal(
                outputs["rto_decision"], policy.decide(scores, groups, keys)
            )
    assert layer.to_policy() == policy


@pytest.mark.parametrize(
    "groups",
    [
        [1, 0],
        ["1", b"0"],
        np.int8([[1], [0]]),
        tf.constant([1.0, -0.0]),
        tf.constant([True, False]),
        tf.constant([1, 0], tf.uint64),
    ],
)
def test_every_spelling_of_a_group_or_key_is_one_value(groups):
    policy = Policy(thresholds={"1": 0.25, "0": 0.0}, score_type="margin", gamma=1)
    outputs = RTOLayer.from_policy(policy).serve([0.5, 0.75], groups, groups)
    assert outputs["rto_prediction"].numpy().tolist() == [0.25, 0.75]
    np.testing.assert_array_equal(
        outputs["rto_decision"], policy.decide([0.5, 0.75], [1, 0], [1, 0])
    )


def test_crosses_go_by_name_or_by_order_and_never_run_together():
    thresholds = {("a,b", "c"): 0.25, ("a", "b,c"): 0.5}
    layer = RTOLayer.from_policy(
        Policy(thresholds=thresholds, group_features=("y", "x"), score_type="margin", gamma=1)
    )
    y = tf.constant(["a,b", "a", "a", ""])
    x = tf.constant(["c", "b,c", "c", "c"])
    for groups in ({"x": x, "y": y}, [y, x]):
        assert layer(([0.75] * 4, groups)).numpy().tolist() == [0.5, 0.25, 1, 1]


def test_one_bad_row_does_not_fail_its_batch():
    layer = RTOLayer.from_policy(Policy(thresholds={"1": 2.0}))
    scores = tf.constant([np.nan, np.inf, 1.5, 0.9, 0.9, 0.9, 1.0000001])
    outputs = layer.serve(scores, tf.constant([1, 1, 1, 1.5, np.nan, 7, 1]))
    np.testing.assert_array_equal(outputs["rto_prediction"], [np.nan] * 3 + [1, 1, 1, 0])
    assert outputs["rto_decision"].numpy().tolist() == [-1, -1, -1, 1, 1, 1, 0]
    assert outputs["rto_known_group"].numpy().tolist() == [True] * 3 + [False] * 3 + [True]


def test_an_unknown_group_is_an_error_on_request():
    layer = RTOLayer.from_policy(Policy(thresholds={"a": 0.0}, unknown_group="error"))
    graph = tf.function(lambda groups: layer((tf.constant([0.9, 0.9]), groups)))
    assert graph(tf.constant(["a", "a"])).numpy().tolist() == [1, 1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="missing or unknown") as served:
        graph(tf.constant(["a", "zebra"]))
    assert "zebra" not in served.value.message.split("assertion failed")[-1]
    with pytest.raises(ValueError, match="'zebra'"):
        layer(([0.9], ["zebra"]))


@pytest.mark.parametrize(
    ("shape", "expected"), [((5,), (5,)), ((5, 1), (5, 1)), ((5, 2), (5, 1)), ((0, 1), (0, 1))]
)
def test_h_has_the_shape_of_one_score_column(shape, expected, policy):
    assert (
        RTOLayer.from_policy(policy)((np.full(shape, 0.5), ["Male"] * shape[0])).shape == expected
    )


def test_groups_of_another_length_never_broadcast(policy):
    layer = RTOLayer.from_policy(policy)
    with pytest.raises(ValueError, match="a row for each score"):
        layer(([0.1, 0.2], ["Male"]))
    specs = [tf.TensorSpec([None, 1]), *[tf.TensorSpec([None], tf.string)] * 2]
    serve = tf.function(layer.serve, input_signature=specs)
    assert serve([[0.1]] * 2, ["Male"] * 2, ["key"] * 2)["rto_decision"].shape == (2, 1)
    for scores, groups, keys in [(2, 1, 2), (2, 2, 1), (1, 2, 1), (1, 1, 2)]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            serve([[0.1]] * scores, ["Male"] * groups, ["key"] * keys)


def test_unkeyed_draws_ignore_the_global_seed():
    layer = RTOLayer.from_policy(Policy(thresholds={"a": 0.0}))
    draws = []
    for _ in range(2):
        keras.utils.set_random_seed(0)
        draws.append(layer.serve([0.5] * 500, ["a"] * 500)["rto_decision"].numpy())
    assert 0.35 < np.mean(draws[0] != draws[1]) < 0.65


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_does_not_move_h(precision, policy):
    keras.config.set_dtype_policy(precision)
    try:
        layer = RTOLayer(epsilon=0.02)
        model = functional(layer)
        layer.adapt(SCORES, GROUPS, solver="exact")
        h = model({"score": tf.constant(SCORES[:, None]), "group": tf.constant(GROUPS[:, None])})
    finally:
        keras.config.set_dtype_policy("float32")
    np.testing.assert_allclose(h[:, 0], policy.predict(SCORES, GROUPS), atol=1e-12)


def test_a_config_keeps_every_option_and_group():
    layer = RTOLayer(
        [("a", 1), ("b", 2)],
        group_features=["x", "y"],
        score_type="regression",
        output_range=(0, None),
        rho=3,
        seed=5,
        name="rto",
    )
    config = json.loads(json.dumps(layer.get_config(), allow_nan=False))
    assert RTOLayer.from_config(config).get_config() == layer.get_config()
    stored = json.dumps(keras.saving.serialize_keras_object(layer))
    assert keras.saving.deserialize_keras_object(json.loads(stored)).get_config() == config
    assert (config["vocabulary"], config["feature_dtypes"]) == (
        [["a", "1"], ["b", "2"]],
        ["string", "int64"],
    )
    with pytest.raises(ValueError, match="Upgrade rto-tf"):
        RTOLayer.from_config({**config, "format_version": 5})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "hooks"),
    [
        ("rto_tf", "keras", ["1", "0"]),
        pytest.param("keras", "rto_tf", ["0", "0"], marks=pytest.mark.simulation),
    ],
)
def test_a_keras_file_loads_in_a_new_process_and_no_import_hook_stays(
    first, second, hooks, policy, tmp_path
):
    layer = RTOLayer(epsilon=0.02)
    model = functional(layer)
    layer.adapt(SCORES, GROUPS, solver="exact")
    model.save(tmp_path / "model.keras")
    code = f"""
import sys, {first}
count_hooks = lambda: print(sum("rto_tf" in type(hook).__module__ for hook in sys.meta_path))
count_hooks()
import {second}
count_hooks()
keras.saving.load_model("model.keras").layers[-1].to_policy().save("p.json")
keras.saving.load_model({str(ROOT / "tests/golden/model-v1.keras")!r})
"""
    assert run([sys.executable, "-c", code], tmp_path).split()[-2:] == hooks
    assert Policy.load(tmp_path / "p.json") == policy


def test_string_groups_in_a_functional_model_export_with_no_manual_tracking(policy, tmp_path):
    functional(RTOLayer.from_policy(policy)).export(tmp_path / "model", verbose=False)
    with Session(str(tmp_path / "model")) as session:
        (h,) = session.run(
            {"score": SCORES[:, None], "group": GROUPS[:, None].astype(object)}
        ).values()
    np.testing.assert_allclose(h[:, 0], policy.predict(SCORES, GROUPS), atol=1e-12)


@pytest.mark.slow
def test_h_converts_to_tflite_with_tensorflows_own_ops_and_a_decision_does_not(policy, tmp_path):
    def converted(model, name):
        model.export(tmp_path / name, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / name))
        ops = tf.lite.OpsSet
        converter.target_spec.supported_ops = [ops.TFLITE_BUILTINS, ops.SELECT_TF_OPS]
        return converter.convert()

    model = functional(layer := RTOLayer.from_policy(policy))
    assert b"FlexHashTableV2" in converted(model, "h")
    served = layer.serve(model.input["score"], model.input["group"])
    with pytest.raises(Exception, match="NonDeterministicInts"):
        converted(keras.Model(model.input, served), "decision")


@pytest.mark.parametrize("vocabulary", [None, ["Female", "Male"]])
def test_an_unfitted_layer_refuses_to_predict_or_export(vocabulary, tmp_path):
    layer = RTOLayer(vocabulary)
    model = functional(layer)
    inputs = {"score": SCORES[:, None], "group": tf.constant(GROUPS[:, None])}
    for use in (
        lambda: layer((SCORES, GROUPS)),
        layer.to_policy,
        lambda: model.predict(inputs, verbose=0),
        lambda: model.export(tmp_path / "m"),
    ):
        with pytest.raises(ValueError, match="is not fitted"):
            use()


@pytest.mark.slow
def test_keras_2_is_refused(policy):
    keras2 = pytest.importorskip("tf_keras")
    layer = RTOLayer.from_policy(policy)

    class Subclassed(keras2.Model):
        def call(self, inputs):
            return layer(inputs)

    uses = [
        lambda: layer((keras2.Input((1,)), keras2.Input((1,), dtype="string"))),
        lambda: Subclassed()((tf.constant([0.5]), tf.constant(["Male"]))),
        lambda: rto_tf.append_to_model(keras2.Sequential(), layer, ["sex"]),
    ]
    for use in uses:
        with pytest.raises(ValueError, match=r"Keras 2.*append_to_saved_model"):
            use()


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_a_task_loss_never_moves_the_thresholds(policy):
    # The base model starts in the middle of the ramp, where the loss has a gradient.
    p = 0.5 + policy.thresholds["Male"] / 2
    bias = keras.initializers.Constant(float(np.log(p / (1 - p))))
    dense = keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros", bias_initializer=bias)
    layer = RTOLayer.from_policy(policy)
    x = keras.Input((1,))
    group = keras.Input((1,), dtype="string")
    model = keras.Model([x, group], layer((dense(x), group)))
    model.compile(keras.optimizers.AdamW(1e-3, weight_decay=0.5), "mse")
    model.fit([SCORES[:, None], tf.constant(GROUPS[:, None])], LABELS, batch_size=500, verbose=0)
    assert dense.kernel.numpy().any()
    assert layer.to_policy() == policy


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RTOLayer([]), "`vocabulary` must be a list"),
        (lambda: RTOLayer("ab"), "`vocabulary` must be a list"),
        (lambda: RTOLayer([1, "1"]), "lists '1' twice"),
        (lambda: RTOLayer(["a", None]), "none missing"),
        (lambda: RTOLayer(["a", "b"], group_features=["x", "y"]), "must have 2 value"),
        (lambda: RTOLayer(gamma=-1), "`gamma`"),
        (lambda: RTOLayer()(SCORES), r"the pair \(scores, groups\)"),
        (lambda: functional(RTOLayer(), width=(3,)), r"\(None, 3\)"),
        (lambda: RTOLayer.from_policy("policy.json"), "`policy` must be"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_another_backend_is_refused(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(ValueError, match="KERAS_BACKEND=tensorflow"):
        RTOLayer()
