"""The layer has the defaults of `rto_tf.fit`, and a stored layer keeps those of its time."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf import RTOLayer
from rto_tf.policy.options import option_values
from tests.layers.models import as_scores, fair_model
from tests.serving.models import outcome_rows
from tests.support.data import ROOT
from tests.support.problems import biased_rows

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning", "error:SGD did not")

P, SEX, LABELS = biased_rows()
# One person of a third group, and 40 of a fourth.
GROUPS = np.array(["alone", *["few"] * 40, *SEX[41:]])


@pytest.mark.parametrize(
    "options",
    [
        {"cutoff": 0.2},
        {"criterion": "true_positive_rate_parity", "epsilon": 0.02},
        {"score_type": "regression", "output_range": (0.6, 0.9)},
    ],
    ids=str,
)
def test_adapt_gives_what_the_exact_fit_gives(options):
    layer = RTOLayer(**options)
    layer.adapt(P, GROUPS, labels=LABELS, verbose=False)
    stepped = layer.to_policy()
    exact = rto_tf.fit(P, GROUPS, labels=LABELS, **options)
    assert stepped.fitted_on.borrowed == exact.fitted_on.borrowed != ()
    assert stepped.fitted_on.rate == pytest.approx(exact.fitted_on.rate, abs=1e-4)
    for group in exact.groups:
        rates = [policy.predict(P, [group] * len(P)).mean() for policy in (stepped, exact)]
        assert rates[0] == pytest.approx(rates[1], abs=3e-3)
    assert RTOLayer.from_policy(exact).to_policy().to_json() == exact.to_json()


@pytest.mark.slow
def test_sgd_keeps_the_overall_share_of_each_class():
    options, rows = outcome_rows("classes")
    layer = RTOLayer(**options)
    layer.adapt(rows["x"], rows["sex"], solver="sgd", verbose=False)
    shares = np.bincount(rows["x"].argmax(axis=1)) / len(rows["x"])
    assert_allclose(np.mean(layer((rows["x"], rows["sex"])), axis=0), shares, atol=2e-4)


def by_steps(layer, scores):
    # The first batch is too small for any group to count as large.
    for rows in (slice(50), slice(50, 1000), slice(1000, None)):
        layer.train_step(scores[rows], GROUPS[rows])


def by_adapt(layer, scores):
    layer.adapt(scores, GROUPS, verbose=False)


def by_fit(layer, scores, repeats=None):
    fair = rto_tf.append_to_model(fair_model().base_model, layer, ["g"])
    inputs = {"x": as_scores(scores), "g": GROUPS}
    if repeats:
        fair.fit(tf.data.Dataset.from_tensor_slices(inputs).batch(2000).repeat(repeats), verbose=0)
    else:
        fair.fit(inputs, batch_size=2000, epochs=6, shuffle=False, verbose=0)


def by_repeats(layer, scores):
    by_fit(layer, scores, repeats=6)


def weights_after(train, score):
    layer = RTOLayer(["alone", "few", "Female", "Male"])
    train(layer, np.append(score, P[1:]))
    return layer.state.read()


@pytest.mark.parametrize(
    "train",
    [by_adapt, *(pytest.param(fit, marks=pytest.mark.slow) for fit in (by_fit, by_repeats))],
)
def test_no_weight_depends_on_the_one_member_of_a_group(train):
    low = weights_after(train, 0.1)
    high = weights_after(train, 0.9)
    for name in low:
        assert_allclose(low[name], high[name], atol=1e-9, err_msg=name)


def test_steps_keep_nothing_of_a_group_until_five_of_its_rows_have_come():
    weights = weights_after(by_steps, 0.1)
    assert_array_equal(weights["fitted"][:-1] > 0, [False, True, True, True])
    others = weights_after(by_steps, 0.9)
    for name in ("lambda", "mu", "sgd_state"):
        assert_array_equal(weights[name][..., 0], others[name][..., 0])
    exact = RTOLayer(["alone", "few", "Female", "Male"], small_groups="exact")
    by_steps(exact, P)
    assert "alone" in exact.to_policy().groups


def test_groups_keys_and_missing_values_are_read_as_a_fit_reads_them(tmp_path):
    options = {"missing_values": {"g": ["few"]}, "no_key": 0, "min_ratio": 0.9}
    fair = fair_model(key="id", vocabulary=[" Female", "Male ", "alone"], **options)
    inputs = {"x": as_scores(P), "g": np.char.add(" ", GROUPS)}
    fair.fit(inputs, batch_size=2000, verbose=0)
    fair.save(tmp_path / "fair.keras")
    loaded = keras.saving.load_model(tmp_path / "fair.keras")
    policy = rto_tf.fit(inputs["x"], {"g": inputs["g"]}, **options)
    assert loaded.rto_layer.to_policy().to_json() == policy.to_json()
    start, end = policy.to_frame().loc["Male", ["ramp_start", "ramp_end"]]
    halfway = {"x": as_scores([(start + end) / 2] * 200), "g": [" Male"] * 200}
    assert np.ptp(loaded(halfway | {"id": [0] * 200})["rto_decision"]) == 1
    assert np.ptp(loaded(halfway | {"id": [7] * 200})["rto_decision"]) == 0


@pytest.mark.parametrize("name", ["model-v3", "model-tiers-v3", "model-classes-v3"])
def test_stored_weights_bring_their_defaults_to_a_layer_that_has_todays(name):
    stored = keras.saving.load_model(ROOT / f"tests/golden/{name}.keras")
    policy = stored.rto_layer.to_policy()
    assert (policy.small_groups, policy.group_spelling, policy.no_key) == ("exact", "exact", None)
    changed = ["small_groups", "group_spelling", "no_key"]
    if policy.rho == "optimal":
        changed.append("rho")
    options = {k: v for k, v in option_values(policy.options).items() if k not in changed}
    layer = RTOLayer(policy.groups, group_features=policy.group_features, **options)
    column = stored.get_config()["score_column"]
    fair = rto_tf.append_to_model(stored.base_model, layer, score_column=column)
    fair.load_weights(ROOT / f"tests/golden/{name}.weights.h5")
    assert layer.to_policy().to_json() == policy.to_json()
