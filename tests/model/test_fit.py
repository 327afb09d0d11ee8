"""An appended model's `fit` ends within ε however it is fed, and logs the true gap."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import rto_tf
from rto_tf import RTOLayer
from rto_tf.buckets import summary
from tests.layers.models import FEEDS, as_scores, batches, fair_model, fed_as, passing_through
from tests.support.problems import biased_rows

pytestmark = pytest.mark.filterwarnings(
    "error::rto_tf.RTOWarning", "ignore:The policy leaves", "ignore:The .* left out 40 rows"
)

P, SEX, LABELS = biased_rows()
X = {"x": as_scores(P), "g": SEX}


def rates(fair, x, counted=slice(None)):
    """Each group's mean prediction, worked out with pandas."""
    h = fair.rto_layer.to_policy().predict(x["x"], x["g"])
    return pd.Series(h[counted]).groupby(np.asarray(x["g"])[counted]).mean()


def assert_within(fair, x, history):
    by_group = rates(fair, x)
    epsilon = fair.rto_layer.epsilon
    gap = np.ptp(by_group.to_numpy())
    size = by_group.abs().max()
    assert gap <= epsilon + max(0.02 * epsilon, 1e-4 * size)
    assert history.history["gap"][-1] == pytest.approx(gap, abs=1e-7 * size)


def drawn_problem(seed):
    random = np.random.default_rng(seed)
    kind = ["probability", "rare", "logit", "margin", "points", "dollars", "hard"][seed % 7]
    groups = random.choice(3, 1500, p=[0.5, 0.35, 0.15])
    z = random.normal(0.6 * groups - 0.5, 1.2)
    p = 1 / (1 + np.exp(-z))
    options = {"epsilon": random.choice([0, 0.0005, 0.02, 0.1])}
    scores = {"rare": 1 / (1 + np.exp(3 - z)), "logit": z, "margin": 2 * p - 1, "probability": p}
    scores |= {"points": 300 + 550 * p, "dollars": np.exp(10 + z), "hard": 1.0 * (p > 0.5)}
    if kind == "points":
        options |= {"score_type": "points", "score_range": (300, 850), "cutoff": 600}
    elif kind == "dollars":
        options = {"score_type": "regression", "epsilon": options["epsilon"] * 5000}
        options["output_range"] = (0, None)
    elif kind in ("logit", "margin"):
        options["score_type"] = kind
    order = [np.arange(1500), np.argsort(groups), np.argsort(z)][random.integers(3)]
    x = {"x": as_scores(scores[kind][order]), "g": groups[order]}
    return x, options, int(random.choice([50, 256, 4000])), int(random.choice([1, 2, 5]))


# The first seven seeds have every kind of score, and every feed.
@pytest.mark.parametrize(
    "seed", [*range(7), *(pytest.param(s, marks=pytest.mark.simulation) for s in range(7, 42))]
)
def test_any_feed_order_and_scale_ends_within_epsilon(seed):
    x, options, size, epochs = drawn_problem(seed)
    feed = FEEDS[seed % len(FEEDS)]
    fair = fair_model(vocabulary=[2, 0, 1] if "generator" in feed else None, **options)
    assert_within(fair, x, fair.fit(**fed_as(feed, x, None, size, epochs), verbose=0))


def late_group():
    random = np.random.default_rng(0)
    groups = np.append(random.integers(0, 2, 10_000), np.full(2000, 2))
    x = {"x": as_scores(random.beta(2 + 2 * groups, 4)), "g": groups}
    return x, tf.data.Dataset.from_tensor_slices((x,)).shuffle(1000, seed=0).repeat().batch(1000)


def test_a_group_that_comes_late_in_an_endless_dataset_is_fitted():
    x, dataset = late_group()
    fair = fair_model(epsilon=0.02)
    assert_within(fair, x, fair.fit(dataset, steps_per_epoch=8, epochs=9, verbose=0))


def test_a_generator_with_a_group_that_the_vocabulary_lacks_is_refused():
    fair = fair_model(vocabulary=[0, 1])
    with pytest.raises(ValueError, match="'2', which the layer's `vocabulary`"):
        fair.fit(batches(late_group()[0], size=1000), verbose=0)
    with pytest.raises(ValueError, match="is not fitted"):
        fair.rto_layer.to_policy()


@pytest.mark.simulation
def test_dollars_with_a_heavy_tail():
    random = np.random.default_rng(0)
    groups = random.integers(0, 3, 30_000)
    x = {"x": as_scores(np.exp(random.normal(10 + 0.3 * groups, 1.2))), "g": groups}
    fair = fair_model(score_type="regression", epsilon=100)
    assert_within(fair, x, fair.fit(x, epochs=5, batch_size=256, verbose=0))


def test_logits_from_a_generator_get_the_error_that_arrays_get_and_change_nothing():
    fair = fair_model()
    fair.fit(X, batch_size=500, verbose=0)
    before = fair.rto_layer.to_policy()
    logits = {**X, "x": 4 * X["x"] - 2}
    for data in (logits, iter([*batches({**X, "x": 1 - X["x"]}), *batches(logits)])):
        with pytest.raises(ValueError, match='pass score_type="logit"'):
            fair.fit(data, verbose=0)
        assert fair.rto_layer.to_policy() == before


def test_a_generator_may_fill_the_same_array_for_each_batch():
    weights = np.empty(1000)

    def refilled():
        for rows in (slice(1000), slice(1000, None)):
            weights[:] = P[rows]
            yield {name: column[rows] for name, column in X.items()}, None, weights

    policy = rto_tf.fit(P, {"g": SEX})
    fair = rto_tf.append_to_model(passing_through(), RTOLayer.from_policy(policy))
    expected = rto_tf.audit(policy, X["x"], SEX, sample_weight=P).gap
    assert fair.evaluate(refilled(), verbose=0) == pytest.approx(expected, abs=1e-9)


def test_a_stream_is_kept_in_bounded_memory_and_warns_if_that_is_too_coarse(monkeypatch):
    monkeypatch.setattr(summary, "CELLS", 64)
    fair = fair_model(vocabulary=["Female", "Male"], gamma=0.001, epsilon=0.001)
    with pytest.warns(rto_tf.RTOWarning, match="the gap may reach"):
        fair.fit(batches(X), verbose=0)


@pytest.mark.parametrize("feed", ["arrays", "dataset", "generator"])
def test_evaluate_counts_rows_as_an_audit_does(feed):
    policy = rto_tf.fit(P, SEX, epsilon=0.02)
    fair = rto_tf.append_to_model(passing_through(), RTOLayer.from_policy(policy), ["g"])
    x = {**X, "g": np.where(P > 0.9, "Other", SEX)}

    def evaluated(x):
        return fair.evaluate(fed_as(feed, x, None, 500, 1)["x"], batch_size=500, verbose=0)

    with pytest.warns(rto_tf.RTOWarning, match="does not know 'Other'"):
        assert evaluated(x) == pytest.approx(rto_tf.audit(policy, x["x"], x["g"]).gap)
    with pytest.raises(ValueError, match="NaN"):
        evaluated({**X, "x": np.where(X["x"] < 0.9, np.nan, X["x"])})


def test_a_second_fit_keeps_the_budget_of_its_own_rows():
    fair = fair_model(rho="preserve")
    lower = {**X, "x": 0.7 * X["x"]}
    for x in (X, lower):
        fair.fit(x, epochs=2, batch_size=250, verbose=0)
    assert rates(fair, lower).to_numpy() == pytest.approx((lower["x"] > 0.5).mean(), abs=1e-4)


def test_the_line_that_a_second_fit_with_a_new_group_shows_works():
    fair = fair_model(epsilon=0.03)
    more = {**X, "g": np.where(np.arange(2000) % 3, SEX, "Other")}
    fair.fit(X, batch_size=500, verbose=0)
    with pytest.raises(ValueError, match="'Other'") as refusal:
        fair.fit(more, verbose=0)
    line = str(refusal.value).split("`")[-2]
    layer = eval(line, {"RTOLayer": RTOLayer, "layer": fair.rto_layer})
    fair = rto_tf.append_to_model(fair.base_model, layer)
    assert_within(fair, more, fair.fit(more, batch_size=500, verbose=0))
    assert layer.epsilon == 0.03


@pytest.mark.parametrize(
    ("restore", "feed"), [(False, "arrays"), (True, "dataset"), (True, "endless generator")]
)
def test_each_checkpoint_is_a_whole_policy_with_the_gap_that_was_logged(restore, feed, tmp_path):
    stop = keras.callbacks.EarlyStopping("val_gap", min_delta=1, restore_best_weights=restore)
    save = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")
    fair = fair_model(vocabulary=["Female", "Male"], epsilon=0.02, rho=0.2)
    arguments = fed_as(feed, X, None, 1000, 9)
    history = fair.fit(**arguments, validation_data=(X,), callbacks=[save, stop], verbose=0)
    assert stop.mode == "min"
    assert len(history.epoch) <= 3
    assert_within(fair, X, history)
    assert history.history["val_gap"] == pytest.approx(history.history["gap"])
    for epoch, gap in enumerate(history.history["gap"], 1):
        saved = keras.saving.load_model(tmp_path / f"{epoch}.keras")
        assert np.ptp(rates(saved, X).to_numpy()) == pytest.approx(gap, abs=1e-9)
        assert saved.rto_layer.to_policy().unknown_rule["threshold"] > 0
        assert gap <= 0.0201


def test_a_fit_that_a_callback_stops_ends_with_one_more_epoch_and_rewrites_no_log():
    fair = fair_model(epsilon=0.02)
    logged = []

    def stop(_, logs):
        logged.append(logs["gap"])
        fair.stop_training = True

    watch = keras.callbacks.LambdaCallback(on_epoch_end=stop)
    history = fair.fit(X, epochs=9, batch_size=2000, callbacks=[watch], verbose=0)
    assert history.history["gap"] == logged
    assert history.epoch == [0, 1]
    assert_within(fair, X, history)


def two_policies(first, second):
    inner = rto_tf.append_to_model(passing_through(width=2), first, ["g"], score_column=0)
    return rto_tf.append_to_model(inner, second, ["band"], score_column=1, prefix="limit")


BANDS = np.where(np.arange(2000) % 50, LABELS, None)
BOTH = {"x": np.float32([P, 1 - P]).T, "g": SEX, "band": BANDS}


@pytest.mark.parametrize("feed", ["arrays", "PyDataset"])
def test_two_policies_are_both_measured_and_trained_unless_frozen(feed):
    unfair = rto_tf.Policy(thresholds={"Female": 0.0, "Male": 0.0}, epsilon=0.02)
    first = RTOLayer.from_policy(unfair)
    second = RTOLayer(epsilon=0.01)
    fair = two_policies(first, second)
    gap = rto_tf.audit(unfair, BOTH["x"][:, 0], SEX).gap
    logs = fair.fit(**fed_as(feed, BOTH, None, 1000, 1), verbose=0).history
    expected = {"gap": gap, "rto_gap": gap, "limit_gap": 0.01}
    assert gap > 0.2
    assert {name: last for name, (last,) in logs.items()} == pytest.approx(expected, abs=1e-4)
    assert fair.evaluate(BOTH, batch_size=2000, verbose=0) == pytest.approx(gap)
    assert fair.test_step((BOTH,)) == pytest.approx(expected, abs=1e-4)
    assert first.to_policy().thresholds == unfair.thresholds

    first.trainable = True
    assert len(fair.trainable_weights) == 4
    fair.fit(**fed_as(feed, BOTH, None, 1000, 1), verbose=0)
    gaps = fair.evaluate(BOTH, batch_size=2000, verbose=0, return_dict=True)
    assert gaps == pytest.approx({"gap": 0.02, "rto_gap": 0.02, "limit_gap": 0.01}, abs=1e-4)
    with pytest.raises(ValueError, match="lack 'g'"):
        fair.fit({"x": BOTH["x"], "band": BANDS})


def test_appending_freezes_only_a_fitted_policy_and_a_file_keeps_it_frozen(tmp_path):
    first = RTOLayer(epsilon=0.02)
    both = two_policies(first, RTOLayer(epsilon=0.01))
    logs = both.fit(BOTH, batch_size=2000, verbose=0).history
    assert (*logs["rto_gap"], *logs["limit_gap"]) == pytest.approx((0.02, 0.01), abs=1e-4)

    policy = first.to_policy()
    with pytest.raises(ValueError, match="`score_column` is 2"):
        rto_tf.append_to_model(both.base_model, RTOLayer(), ["band"], score_column=2, prefix="b")
    assert first.trainable
    two_policies(first, RTOLayer(epsilon=0.01)).save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    logs = loaded.fit(BOTH | {"x": BOTH["x"] ** 0.8}, batch_size=2000, verbose=0).history
    assert loaded.base_model.rto_layer.to_policy().to_json() == policy.to_json()
    assert logs["limit_gap"] == pytest.approx([0.01], abs=1e-4)


def test_a_layer_that_is_frozen_before_any_fit_says_so():
    fair = two_policies(RTOLayer(trainable=False), RTOLayer())
    for model in (fair, fair.base_model):
        with pytest.raises(ValueError, match=r"not fitted.*also frozen.*`trainable`"):
            model.fit(BOTH, batch_size=2000, verbose=0)


def test_an_error_calls_the_labels_y():
    fair = fair_model(criterion="true_positive_rate_parity")
    with pytest.raises(ValueError, match="needs `y`"):
        fair.fit(X, batch_size=2000, verbose=0)
    with pytest.raises(ValueError, match="`y` must be 0 or 1; got 'no', 'yes'"):
        fair.fit(X, np.where(LABELS, "yes", "no"), batch_size=2000, verbose=0)


def test_a_frozen_model_keeps_its_thresholds():
    policy = rto_tf.fit(1 - P, {"g": SEX})
    fair = rto_tf.append_to_model(passing_through(), RTOLayer.from_policy(policy))
    fair.trainable = False
    with pytest.warns(rto_tf.RTOWarning, match="changes nothing"):
        (gap,) = fair.fit(X, batch_size=2000, verbose=0).history["gap"]
    fair.train_step((X,))
    with pytest.raises(ValueError, match="is frozen"):
        fair.rto_layer.train_step(P, SEX)
    assert fair.rto_layer.to_policy().to_json() == policy.to_json()
    assert gap == pytest.approx(rto_tf.audit(policy, X["x"], SEX).gap)


def test_validation_rows_of_one_group_have_no_gap():
    x = {name: column[np.argsort(SEX, kind="stable")] for name, column in X.items()}
    with pytest.warns(rto_tf.RTOWarning, match="no two groups.*'Male'.*shuffle"):
        history = fair_model().fit(x, validation_split=0.1, batch_size=2000, verbose=0).history
    assert np.isnan(history["val_gap"]).all()
    assert history["gap"][-1] < 1e-4


@pytest.mark.parametrize(
    "callback",
    [
        keras.callbacks.ReduceLROnPlateau("gap"),
        keras.callbacks.LearningRateScheduler(lambda e: 1.0),
    ],
)
def test_a_callback_that_sets_a_learning_rate_is_refused(callback):
    with pytest.raises(ValueError, match=r"no learning rate.*Leave out"):
        fair_model().fit(X, batch_size=2000, callbacks=[callback], verbose=0)


@pytest.mark.parametrize("feed", FEEDS)
def test_assurance_counts_each_row_once_however_many_epochs_there_are(feed):
    options = {"assurance": 0.9, "epsilon": 0.1}
    fair = fair_model(vocabulary=["Female", "Male"], **options)
    arguments = fed_as(feed, X, None, 1000, 2)
    if "endless" in feed:
        with pytest.raises(ValueError, match="may repeat rows"):
            fair.fit(**arguments, verbose=0)
    else:
        gap = fair.fit(**arguments, verbose=0).history["gap"][-1]
        assert gap == pytest.approx(rto_tf.fit(X["x"], SEX, **options).fitted_on.gap, abs=1e-6)


def test_two_sigmoids_need_a_score_column():
    fair = rto_tf.append_to_model(passing_through(width=2), RTOLayer(), ["g"])
    with pytest.raises(ValueError, match="score_column"):
        fair.fit({"x": np.float32([P, P]).T, "g": SEX}, batch_size=2000, verbose=0)


def test_callbacks_see_the_steps_of_sgd_and_each_epoch_logs_its_true_gap():
    fair = fair_model()
    true_gaps = []
    steps = []
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: true_gaps.append(np.ptp(rates(fair, X).to_numpy())),
        on_train_batch_end=lambda step, logs: steps.append((step, set(logs))),
    )
    history = fair.fit(X, epochs=3, batch_size=1000, callbacks=[watch], verbose=0)
    assert steps == [(0, {"gap"}), (1, {"gap"})] * 3
    assert history.history["gap"] == pytest.approx(true_gaps)
    assert true_gaps[0] > 1e-4 > true_gaps[-1]


@pytest.mark.parametrize(("batch_size", "expected"), [(500, 500), (None, 32)])
def test_the_base_model_sees_each_row_of_arrays_once_and_in_the_users_batches(batch_size, expected):
    seen = tf.Variable(0)
    largest = tf.Variable(0)

    def count(x):
        seen.assign_add(tf.shape(x)[0])
        largest.assign(tf.maximum(largest, tf.shape(x)[0]))
        return x

    model = keras.Sequential([keras.Input((1,)), keras.layers.Lambda(count, output_shape=(1,))])
    fair = rto_tf.append_to_model(model, RTOLayer(), ["g"])
    fair.fit(X, epochs=3, batch_size=batch_size, validation_split=0.25, verbose=0)
    # The first 32 rows also go through both sides of the comparison with `predict`.
    assert (seen.numpy(), largest.numpy()) == (2000 + 2 * 32, expected)


@pytest.mark.parametrize(
    "feed", ["arrays", pytest.param("endless generator", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "true_positive_rate_parity", "epsilon": 0.03},
        {"criterion": "false_positive_rate_parity"},
        {"criterion": "equalized_odds", "epsilon": 0.01},
        {"criterion": "distribution_parity", "score_type": "regression", "epsilon": 0.05},
        {"min_ratio": 0.8, "favourable": "low"},
        {"level_up": True},
        {"gamma": 0, "epsilon": 0.02},
        {"rho": "labels"},
    ],
    ids=str,
)
def test_every_criterion_ends_at_the_exact_fit_and_logs_its_own_gap(options, feed):
    order = np.argsort(SEX, kind="stable")
    x = {name: column[order] for name, column in X.items()}
    y = LABELS[order]
    fair = fair_model(vocabulary=["Male", "Female"], **options)
    arguments = fed_as(feed, x, y, 500, 2)
    if feed != "arrays":
        # The first epoch then holds a single group.
        arguments |= {"steps_per_epoch": 1, "epochs": 8}
    history = fair.fit(**arguments, verbose=0)
    ours, best = (
        rto_tf.audit(policy, x["x"], x["g"], y)
        for policy in (fair.rto_layer.to_policy(), rto_tf.fit(x["x"], x["g"], labels=y, **options))
    )
    assert history.history["gap"][-1] == pytest.approx(ours.gap, abs=1e-9)
    assert fair.evaluate(x, y, batch_size=1000, verbose=0) == pytest.approx(ours.gap, abs=1e-9)
    # The generator gives each row twice, and a curve's knot is the mean of five rows.
    # A plain cutoff may pass ε by one row, which is then half as much.
    counts_rows = "score_type" in options or "gamma" in options
    assert ours.gap == pytest.approx(best.gap, abs=1e-3 if counts_rows else 1e-4)
    for group, audited in ours.groups.items():
        assert audited.rate == pytest.approx(best.groups[group].rate, abs=2e-3)


@pytest.mark.parametrize(
    "options",
    [{"criterion": "equalized_odds", "epsilon": 0.1}, {"epsilon": 0.1, "within": ["half"]}],
    ids=str,
)
def test_the_running_metric_is_the_gap_of_the_criterion(options):
    x = {**X, "half": 1 * (P > 0.6) ^ np.arange(2000) % 3 // 2}
    groups = {name: x[name] for name in ("g", "half")}
    policy = (
        rto_tf.fit(x["x"], groups, labels=LABELS, **options)
        if "within" in options
        else (rto_tf.fit(x["x"], {"g": SEX}, labels=LABELS, **options))
    )
    fair = rto_tf.append_to_model(passing_through(), RTOLayer.from_policy(policy))
    inputs = {name: tf.constant(x[name]) for name in ("x", *policy.group_features)}
    logs = fair.test_step((inputs, LABELS))
    assert logs["gap"] == pytest.approx(rto_tf.audit(policy, x["x"], groups, LABELS).gap)


def test_small_batches_alone_bring_true_positive_rates_together():
    layer = RTOLayer(["Female", "Male"], criterion="true_positive_rate_parity", rho=0.7)
    for rows in np.tile(np.arange(2000).reshape(-1, 200), (15, 1)):
        layer.train_step(P[rows], SEX[rows], labels=LABELS[rows])
    h = pd.Series(layer((P, SEX)))[LABELS == 1]
    assert h.groupby(SEX[LABELS == 1]).mean().to_numpy() == pytest.approx(0.7, abs=0.01)


def test_adapt_with_one_outlier_and_a_capped_range_meets_epsilon_or_warns():
    random = np.random.default_rng(0)
    groups = random.integers(0, 2, 20_000)
    scores = np.append(np.exp(random.normal(5 + 0.6 * groups[:-1], 1.5)), 2e9)
    layer = RTOLayer(score_type="regression", output_range=(0, 5000), epsilon=10)
    layer.adapt(scores, groups, verbose=False)
    assert np.ptp(pd.Series(layer((scores, groups))).groupby(groups).mean().to_numpy()) <= 10.2
    with pytest.warns(rto_tf.RTOWarning, match="the gap is .* for epsilon=10"):
        layer.adapt(scores[-900:], groups[-900:], max_epochs=1, verbose=False)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: fair_model(criterion="equalized_odds").fit(X), "needs `y`"),
        (lambda: fair_model().fit(batches(X), LABELS), "come from the batches"),
        (lambda: fair_model().fit(batches(X), validation_split=0.2), "needs arrays"),
        (lambda: fair_model().fit(X, validation_split=1), "both sides"),
        (lambda: fair_model(vocabulary=[0, 1]).fit(iter([]), verbose=0), "0 rows"),
        (lambda: RTOLayer(level_up=True).adapt(P, SEX, solver="sgd"), 'solver="exact"'),
        (lambda: RTOLayer(["a"], min_ratio=0.8).train_step([0.5], ["a"]), "solve it exactly"),
        (
            lambda: RTOLayer(["a"], criterion="true_positive_rate_parity", rho=0.5).train_step(
                [0.5], ["a"]
            ),
            "needs `labels`",
        ),
    ],
)
def test_bad_input_is_refused(use, message):
    with pytest.raises(ValueError, match=message):
        use()
