"""An appended model among Keras's callbacks, savers and strategies, and fed as data sets are."""

import errno
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import rto_tf
from rto_tf import RTOLayer
from rto_tf.base.messages import InputError
from tests.layers.models import as_scores, batches, fair_model, passing_through
from tests.support import docs
from tests.support.problems import biased_rows

pytestmark = pytest.mark.filterwarnings("error::rto_tf.RTOWarning", "ignore:The policy leaves")

P, SEX, LABELS = biased_rows()
X = {"x": as_scores(P), "g": SEX}
KEYED = X | {"id": np.arange(len(P))}
PROMISE = {"assurance": 0.9, "epsilon": 0.1}


def dataset(*columns):
    return tf.data.Dataset.from_tensor_slices(columns).batch(1000)


def from_policy(key=None):
    layer = RTOLayer.from_policy(rto_tf.fit(P, {"g": SEX}))
    return rto_tf.append_to_model(passing_through(), layer, key_feature=key)


THRICE = {name: np.concatenate([column] * 3) for name, column in KEYED.items()}
REPEATED = {
    "arrays": lambda: {"x": THRICE, "batch_size": 6000},
    "generator": lambda: {"x": batches(THRICE, size=1000)},
    "repeat": lambda: {"x": dataset(KEYED).repeat(3)},
    "endless": lambda: {"x": dataset(KEYED).repeat(), "steps_per_epoch": 2, "epochs": 3},
}


@pytest.mark.parametrize("feed", REPEATED)
def test_assurance_counts_people_however_their_rows_come(feed):
    fair = fair_model(key="id", vocabulary=["Female", "Male"], **PROMISE)
    gap = fair.fit(**REPEATED[feed](), verbose=0).history["gap"][-1]
    assert gap == pytest.approx(rto_tf.fit(X["x"], SEX, **PROMISE).fitted_on.gap, abs=1e-5)
    assert gap < rto_tf.fit(THRICE["x"], THRICE["g"], **PROMISE).fitted_on.gap - 0.005


@pytest.mark.parametrize("inputs", [X, X | {"id": np.full(len(P), -1)}], ids=["none", "no_key"])
def test_assurance_refuses_repeats_that_have_no_key(inputs):
    with pytest.raises(InputError) as refusal:
        fair_model(key="id", **PROMISE).fit(dataset(inputs).repeat(3).prefetch(1), verbose=0)
    assert refusal.value.arguments == ["assurance", "key_feature"]


def test_weights_in_a_dataset_are_pointed_out_with_both_gaps():
    weights = np.where(LABELS, 5.0, 1.0)
    fair = fair_model(epsilon=0.02)
    with pytest.warns(rto_tf.RTOWarning) as caught:
        logs = fair.fit(dataset(X, LABELS, weights), verbose=0).history
    h = fair.rto_layer.to_policy().predict(X["x"], SEX)
    per_person = abs(h[SEX == "Male"].mean() - h[SEX == "Female"].mean())
    expected = pytest.approx({"gap": 0.02, "unweighted_gap": per_person}, abs=1e-4)
    assert {name: last for name, (last,) in logs.items()} == expected
    assert fair.evaluate(X, None, 2000, 0, weights, return_dict=True) == expected
    assert caught.pop(rto_tf.RTOWarning).message.fields["unweighted"] == logs["unweighted_gap"][0]


def test_only_a_fit_sets_the_types_of_the_groups_and_the_key():
    fair = fair_model(key="id", min_ratio=0.9)
    fair.fit(KEYED, batch_size=2000, verbose=0)
    texts = X | {"g": SEX[:, None], "id": KEYED["id"].astype(str)}
    fair(texts)
    fair.evaluate(texts, batch_size=2000, verbose=0)
    assert {name: (x.shape, x.dtype) for name, x in fair.input.items()} == {
        "x": ((None, 1), "float32"),
        "g": ((None,), "string"),
        "id": ((None,), "int64"),
    }


def test_its_inputs_and_outputs_make_a_functional_model():
    fair = from_policy("id")
    around = keras.Model(fair.inputs, fair.outputs)
    inputs = list(map(tf.constant, [X["x"], SEX, KEYED["id"].astype(str)]))
    for served, (name, values) in zip(around(inputs), fair(inputs).items(), strict=True):
        np.testing.assert_array_equal(served, values)
        assert (fair.output[name].shape[1:], fair.output[name].dtype) == (
            values.shape[1:],
            values.dtype.name,
        )


def test_a_plot_shows_the_shapes():
    pytest.importorskip("pydot")
    plot = keras.utils.model_to_dot(from_policy(), show_shapes=True).to_string()
    assert "rto_decision: (None, 1)" in plot
    assert "?" not in plot


def test_tensorboard_counts_the_steps_per_second(tmp_path):
    pytest.importorskip("tensorboard")
    board = keras.callbacks.TensorBoard(str(tmp_path), write_steps_per_second=True)
    fair_model(min_ratio=0.9).fit(X, batch_size=500, callbacks=[board], verbose=0)
    rates = [
        tf.make_ndarray(value.tensor)
        for file in (tmp_path / "train").iterdir()
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
        if value.tag == "epoch_steps_per_second"
    ]
    assert len(rates) == 1
    assert rates[0] > 0


def test_the_batches_are_counted_and_averaged_weights_are_refused():
    fair = fair_model(min_ratio=0.9)
    fair.fit(X, batch_size=500, verbose=0)
    assert fair.optimizer.iterations == 4
    with pytest.raises(InputError, match="Leave out SwapEMAWeights"):
        fair.fit(X, batch_size=500, callbacks=[keras.callbacks.SwapEMAWeights()], verbose=0)


@pytest.mark.parametrize(
    ("method", "name"), [("save", "a.keras"), ("save_weights", "a.weights.h5")]
)
def test_a_save_that_fails_keeps_the_previous_file(method, name, tmp_path, monkeypatch):
    fair = from_policy()
    getattr(fair, method)(tmp_path / name)
    before = (tmp_path / name).read_bytes()

    def run_out_of_space(store):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(fair.base_model, "save_own_variables", run_out_of_space)
    with pytest.raises(OSError, match="No space"):
        getattr(fair, method)(tmp_path / name)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {name: before}


def test_a_step_inside_a_strategy_is_the_hand_worked_one():
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    with strategy.scope():
        fair = fair_model(key="id", vocabulary=["a", "b"], gamma=1, rho=0.5, epsilon=0.1)
    batch = {"x": [[0.65], [0.3]], "g": ["a", "b"], "id": np.int32([1, 2])}
    step = tf.function(lambda batch: strategy.run(fair.train_step, (batch,)), autograph=False)
    step({name: tf.constant(column) for name, column in batch.items()})
    # α = 1. a has h = 0.8, so λ = 0.8 - 0.55. b has h = 0.1, so μ = 0.45 - 0.1.
    weights = [weight.numpy() for weight in fair.trainable_weights]
    np.testing.assert_allclose(weights, [[0.25, 0], [0, 0.35]], atol=1e-6)
    assert fair.input["id"].dtype == "int32"


# A second device can be set up only before TensorFlow starts, so in a process of its own.
MIRRORED = """
import keras, numpy as np, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import rto_tf

random = np.random.default_rng(0)
groups = random.integers(0, 2, 800)
rows = {"x": random.beta(2 + groups, 3).astype("float32")[:, None], "g": groups}
batches = tf.data.Dataset.from_tensor_slices(rows).batch(200)

def appended():
    base = keras.Sequential([keras.Input((1,), name="x"), keras.layers.Identity()])
    return rto_tf.append_to_model(base, rto_tf.RTOLayer([0, 1]), ["g"])

alone = appended()
gaps = [alone.train_step(batch)["gap"] for batch in batches]
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    fair = appended()
    layer = rto_tf.RTOLayer([0, 1])

@tf.function(autograph=False)
def step(batch):
    strategy.run(lambda batch: layer.train_step(batch["x"], batch["g"]), (batch,))
    return strategy.run(fair.train_step, (batch,))["gap"]

logged = [float(step(batch)) for batch in strategy.experimental_distribute_dataset(batches)]
np.testing.assert_allclose(logged, gaps, atol=1e-9)
for mirrored in (layer, fair.rto_layer):
    for weight, expected in zip(mirrored.trainable_weights, alone.trainable_weights):
        first, second = strategy.experimental_local_results(weight.value)
        np.testing.assert_allclose([first, second], [expected.numpy()] * 2, atol=1e-9)
print(len(alone.rto_layer.to_policy().groups))
"""


@pytest.mark.simulation
def test_mirrored_replicas_take_the_step_of_one_device_on_all_their_rows(tmp_path):
    assert docs.run([sys.executable, "-c", MIRRORED], tmp_path) == "2\n"
