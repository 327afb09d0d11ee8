"""Tiers and classes in the layer, and in the model that it is appended to."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf import RTOLayer
from tests.layers.models import fed_as, passing_through
from tests.serving.models import OUTCOMES, outcome_rows

pytestmark = pytest.mark.filterwarnings("error::rto_tf.RTOWarning", "ignore:The policy leaves")
BOTH = ["tiers", "classes"]


def fair_model(x, vocabulary=None, **options):
    base = passing_through(width=x[0].size)
    return rto_tf.append_to_model(base, RTOLayer(vocabulary, **options), ["sex"], "id")


def case(kind, **more):
    options, rows = outcome_rows(kind)
    rows["x"] = rows["x"].reshape(len(rows["x"]), -1)
    options = options | more
    return options, rows, rto_tf.fit(rows["x"], {"sex": rows["sex"]}, **options)


def gap_by_hand(kind, h, sex):
    passing = h if "classes" in kind else h[:, ::-1].cumsum(axis=1)
    return abs(passing[sex == "F"].mean(axis=0) - passing[sex == "M"].mean(axis=0)).max()


@pytest.mark.parametrize("kind", OUTCOMES)
def test_adapt_is_exact_and_keeps_multipliers_for_each_cutoff_or_class(kind):
    options, rows, policy = case(kind)
    layer = RTOLayer(**options)
    layer.adapt(rows["x"], {"sex": rows["sex"]})
    assert layer.to_policy() == policy
    lam, mu = (weight.numpy() for weight in layer.trainable_weights)
    assert_array_equal((lam - mu).T, [policy.thresholds[group] for group in "FM"])
    assert min(lam.min(), mu.min()) == 0
    answers = layer.serve(rows["x"], rows["sex"], rows["id"])
    assert_allclose(answers["rto_prediction"], policy.predict(rows["x"], rows), atol=1e-12)
    assert_array_equal(answers["rto_decision"], policy.decide(rows["x"], rows, rows["id"]))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "gamma"), [("classes", None), ("classes of logits", 0.3)])
def test_sgd_reaches_the_exact_fit_of_classes(kind, gamma):
    options, rows, _ = case(kind, gamma=gamma)
    weights = np.random.default_rng(0).uniform(0, 2, len(rows["x"]))
    groups = np.where(np.arange(len(weights)) % 7, rows["sex"], "X")
    exact, stepped = (
        rto_tf.fit(rows["x"], groups, sample_weight=weights, solver=solver, **options)
        for solver in ("exact", "sgd")
    )
    assert stepped != exact
    assert stepped.fitted_on.gap == pytest.approx(0.02, abs=2e-4)
    assert abs(stepped.predict(rows["x"], groups) - exact.predict(rows["x"], groups)).mean() < 1e-3


@pytest.mark.slow
def test_steps_on_batches_close_the_gap_of_classes_whose_number_the_first_batch_gives():
    options, rows, policy = case("classes")
    layer = RTOLayer(["F", "M", "absent"], **options)
    for part in np.tile(np.arange(1200).reshape(4, 300), (15, 1)):
        layer.train_step(rows["x"][part], rows["sex"][part])
    assert layer.train_step.experimental_get_tracing_count() == 1
    assert layer.to_policy().groups == ("F", "M")
    gap = gap_by_hand("classes", layer((rows["x"], rows["sex"])).numpy(), rows["sex"])
    assert policy.fitted_on.gap_before > 0.15
    assert gap == pytest.approx(0.02, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["arrays", "dataset", "generator"])
@pytest.mark.parametrize("kind", BOTH)
def test_fit_ends_at_the_exact_fit_and_evaluate_gives_the_largest_gap(kind, feed):
    options, rows, policy = case(kind)
    fair = fair_model(rows["x"], ["M", "F"], **options)
    x = {n: rows[n] for n in ("x", "sex")}
    history = fair.fit(**fed_as(feed, x, None, 400, 2), verbose=0).history
    h = fair.predict(rows, batch_size=1200, verbose=0)["rto_prediction"]
    assert_allclose(h, policy.predict(rows["x"], rows), atol=1e-5)
    assert history["gap"][-1] == pytest.approx(0.02, abs=1e-6)
    some = {name: column[:500] for name, column in x.items()}
    expected = gap_by_hand(kind, h[:500], some["sex"])
    assert fair.evaluate(some, batch_size=250, verbose=0) == pytest.approx(expected, abs=1e-9)
    assert fair.get_metrics_result()["gap"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("kind", ["tiers of logits", "classes"])
def test_files_keep_the_policy_and_its_names_whatever_the_order_of_the_groups(kind, tmp_path):
    names = ["no", "maybe", "yes", "surely"][: 3 if "tiers" in kind else 4]
    options, rows, policy = case(kind, outcome_names=names)
    fair = rto_tf.append_to_model(
        passing_through(width=rows["x"].shape[1]), RTOLayer.from_policy(policy), key_feature="id"
    )
    fair.save(tmp_path / "a.keras")
    fair.save_weights(tmp_path / "a.weights.h5")
    copies = [fair_model(rows["x"], vocabulary, **options) for vocabulary in (None, ["M", "F"])]
    for copy in copies:
        copy.load_weights(tmp_path / "a.weights.h5")
    for copy in [*copies, keras.saving.load_model(tmp_path / "a.keras")]:
        loaded = copy.rto_layer.to_policy()
        assert (loaded, loaded.fitted_on) == (policy, policy.fitted_on)
        assert loaded.outcome_names == tuple(names)
        assert_array_equal(copy(rows)["rto_decision"], policy.decide(rows["x"], rows, rows["id"]))


def test_a_layer_that_has_met_no_scores_learns_its_classes_from_a_file(tmp_path):
    options, _, policy = case("classes")
    source, target = (
        keras.Sequential([layer])
        for layer in (RTOLayer.from_policy(policy), RTOLayer(["M", "F"], **options))
    )
    source.built = target.built = True
    source.save_weights(tmp_path / "a.weights.h5")
    target.load_weights(tmp_path / "a.weights.h5")
    assert target.layers[0].to_policy() == policy
    other = keras.Sequential([RTOLayer(outcome_names=list("abc"), **options)])
    other.built = True
    with pytest.raises(ValueError, match="for 4 classes, and the layer has 3"):
        other.load_weights(tmp_path / "a.weights.h5")


@pytest.mark.parametrize("kind", BOTH)
def test_a_functional_model_knows_the_shapes_before_the_fit_and_passes_gradients(kind):
    options, rows, _ = case(kind)
    layer = RTOLayer(**options)
    x = keras.Input(rows["x"].shape[1:])
    sex = keras.Input((1,), dtype="string")
    model = keras.Model([x, sex], layer.serve(x, sex))
    layer.adapt(rows["x"], rows["sex"])
    scores = tf.constant(rows["x"])
    with tf.GradientTape() as tape:
        tape.watch(scores)
        outputs = model([scores, tf.constant(rows["sex"][:, None])])
        last = outputs["rto_prediction"][:, -1]
    for name, values in outputs.items():
        assert values.shape[1:] == model.output[name].shape[1:]
    gradient = tape.gradient(last, scores).numpy()[:, -1]
    assert_array_equal(gradient > 1e-9, (last > 1e-12) & (last < 1 - 1e-12))


def test_scores_of_another_width_and_sgd_for_tiers_are_refused():
    options, rows, policy = case("classes")
    layer = RTOLayer.from_policy(policy)
    with pytest.raises(ValueError, match=r"\b4\b"):
        layer((rows["x"][:, :3], rows["sex"]))
    with pytest.raises(ValueError, match=r"\b4\b"):
        rto_tf.append_to_model(passing_through(width=3), layer)
    with pytest.raises(ValueError, match="`score_column` does not apply"):
        rto_tf.append_to_model(passing_through(width=4), layer, score_column=1)
    with pytest.raises(ValueError, match='score_type="multiclass"'):
        rto_tf.append_to_model(passing_through(width=4), RTOLayer(), ["sex"])
    options, rows, _ = case("tiers")
    with pytest.raises(ValueError, match="SGD cannot fit"):
        RTOLayer(["F", "M"], **options).train_step(rows["x"], rows["sex"])
