import itertools
import warnings

import numpy as np
import pytest
import tensorflow as tf

import rto_tf
from rto_tf import RTOLayer
from rto_tf.layers import sgd
from tests.support.data import score_file
from tests.support.problems import biased_rows, group_rates, random_rows

pytestmark = pytest.mark.filterwarnings(
    "ignore:Groups with under", "ignore:The policy leaves", "error:SGD did not"
)

SCORES, GROUPS, LABELS = biased_rows()


def distance(policy, scores, groups, weights=None, **options):
    """Returns the largest difference between a group's rate and the exact solver's."""
    exact = rto_tf.fit(scores, groups, sample_weight=weights, **options)
    ours, best = (
        rto_tf.audit(p, scores, groups, sample_weight=weights).groups for p in (policy, exact)
    )
    return max(abs(ours[group].rate - best[group].rate) for group in best)


def assert_converges_everywhere(scores, groups):
    errors = [
        distance(
            rto_tf.fit(scores, groups, solver="sgd", gamma=gamma, epsilon=epsilon),
            scores,
            groups,
            gamma=gamma,
            epsilon=epsilon,
        )
        for gamma, epsilon in itertools.product([0.01, 0.05, 1], [0, 0.05])
    ]
    print(f"largest error {max(errors):.1e}")
    assert max(errors) <= 0.003


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("name", "features"),
    [
        *itertools.product(["adult_hgb", "adult_knn", "adult_rf"], ["sex", "race", "sex race"]),
        *itertools.product(["dccc_hgb", "dccc_knn", "dccc_rf"], ["sex"]),
        ("bank_hgb", "marital"),
    ],
)
def test_sgd_reaches_the_exact_rates_on_real_scores(name, features):
    fit, _ = score_file(name)
    assert_converges_everywhere(fit.score, fit[features.split()])


def test_sgd_reaches_the_exact_rates_on_real_scores_with_ties_and_small_groups():
    fit, _ = score_file("adult_knn")
    groups = fit[["sex", "race"]]
    policy = rto_tf.fit(fit.score, groups, solver="sgd", gamma=0.01)
    assert distance(policy, fit.score, groups, gamma=0.01) <= 0.003


def test_sgd_reaches_the_exact_rates_on_hard_scores():
    random = np.random.default_rng(0)
    groups = random.integers(0, 2, 10_000)
    assert_converges_everywhere(1.0 * (random.random(10_000) < np.where(groups, 0.8, 0.2)), groups)


def test_sgd_reaches_the_exact_rate_of_a_rare_group():
    random = np.random.default_rng(0)
    groups = 1 * (np.arange(16_000) < 80)
    assert_converges_everywhere(random.beta(2 + 3 * groups, 5 - 3 * groups), groups)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"epsilon": 0.05},
        {"output_range": (0, 1)},
        {"output_range": (0.1, 0.4), "rho": "preserve"},
    ],
)
def test_sgd_reaches_the_exact_means_on_real_regression_scores(options):
    fit, _ = score_file("crime_hgb")
    policy = rto_tf.fit(
        fit.score, fit.black_share, score_type="regression", solver="sgd", **options
    )
    error = distance(policy, fit.score, fit.black_share, score_type="regression", **options)
    print(f"largest error {error:.1e}")
    assert error <= 0.003 * np.ptp(fit.score)


@pytest.mark.parametrize(
    ("rho", "seeds"),
    [
        ("preserve", [9]),
        *(
            pytest.param(rho, range(16), marks=pytest.mark.simulation)
            for rho in ("optimal", "preserve", "labels", 0.3)
        ),
    ],
)
def test_sgd_reaches_the_exact_rates_on_random_problems(rho, seeds):
    for seed in seeds:
        score_type = ["probability", "logit", "margin", "regression"][
            seed % (3 if rho == "labels" else 4)
        ]
        scores, groups, weights = random_rows(seed, score_type)
        options = {"score_type": score_type, "rho": rho, "epsilon": 0.05 * (seed // 8)}
        if rho == "labels":
            options["labels"] = np.random.default_rng(seed).integers(0, 2, len(scores))
        policy = rto_tf.fit(scores, groups, sample_weight=weights, solver="sgd", **options)
        assert distance(policy, scores, groups, weights, **options) <= 1e-3, seed


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_sgd_regression_works_in_any_units(scale):
    options = {"score_type": "regression", "output_range": (0.3 * scale, 0.6 * scale)}
    policy = rto_tf.fit(SCORES * scale, GROUPS, solver="sgd", **options)
    assert distance(policy, SCORES * scale, GROUPS, **options) <= 1e-4 * scale


def test_a_hand_worked_first_step():
    # α = 1. a has h = 0.8, so λ = 0 - (0.05 + 0.5 - 0.8).
    # b has h = 0.1, so μ = 0 - (0.05 - 0.5 + 0.1).
    layer = RTOLayer(["a", "b"], gamma=1, rho=0.5, epsilon=0.1)
    layer.train_step([0.65, 0.3], ["a", "b"])
    np.testing.assert_allclose([w.numpy() for w in layer.trainable_weights], [[0.25, 0], [0, 0.35]])


def test_the_projected_step_pulls_a_group_inside_the_band_back_to_nu_and_no_further():
    # The band is [0.45, 0.55], and ν = 0.1. The first two groups are inside it.
    thresholds = tf.constant([0.3, 0.11, 0.1, 0.1], tf.float64)
    rates = tf.constant([0.5, 0.5, 0.75, 0.25], tf.float64)
    stepped = sgd.projected_step(thresholds, rates, alpha=0.5, epsilon=0.1, rho=0.5, nu=0.1)
    np.testing.assert_allclose(stepped, [0.275, 0.1, 0.2, 0.0], atol=1e-12)


def test_the_step_is_traced_once_and_compiled_with_xla():
    layer = RTOLayer(["0", "1"])
    for rows, spell in [
        (1, np.int32),
        (32, np.float32),
        (33, lambda g: tf.as_string(g)),
        (700, np.int64),
    ]:
        layer.train_step(tf.constant(SCORES[:rows], tf.float32), spell(LABELS[:rows]))
    layer.train_step(SCORES[:5, None], LABELS[:5], sample_weight=np.ones(5))
    assert isinstance(layer.train_step, tf.types.experimental.PolymorphicFunction)
    assert layer.train_step.experimental_get_tracing_count() == 1
    graph = layer.train_step.get_concrete_function(
        tf.TensorSpec([None]), tf.TensorSpec([None], tf.string)
    ).graph
    functions = graph.as_graph_def().library.function
    compiled = [
        f.signature.name
        for f in functions
        if "_XlaMustCompile" in f.attr and f.attr["_XlaMustCompile"].b
    ]
    assert any("ramp_totals" in name for name in compiled)
    assert any("update" in name for name in compiled)


@pytest.mark.parametrize("rho", ["optimal", "preserve", 0.4])
def test_a_group_absent_from_a_batch_does_not_drift(rho):
    layer = RTOLayer(["Female", "Male", "Other"], rho=rho, epsilon=0.02)
    layer.train_step(SCORES, GROUPS)
    before = layer.to_policy().thresholds
    for _ in range(5):
        layer.train_step([0.1, 0.9, 0.8, 0.3], ["Male", "Male", "Male", "Stranger"])
    after = layer.to_policy().thresholds
    assert after["Female"] == before["Female"] != 0
    assert after["Male"] != before["Male"]
    assert "Other" not in after
    assert all((weight.numpy() >= 0).all() for weight in layer.trainable_weights)


def test_a_bad_row_is_an_error_in_python_and_skipped_in_a_graph():
    clean = RTOLayer(["a", "b"])
    dirty = RTOLayer(["a", "b"])
    scores = tf.constant([0.9, 0.2, np.nan])
    groups = tf.constant(["a", "b", "a"])
    with pytest.raises(ValueError, match="NaN"):
        dirty.train_step(scores, groups)
    tf.function(lambda: dirty.train_step(scores, groups), autograph=False)()
    clean.train_step(scores[:2], groups[:2])
    assert dirty.to_policy() == clean.to_policy()


@pytest.mark.slow
@pytest.mark.parametrize(
    "order", [pytest.param("shuffled", marks=pytest.mark.simulation), "sorted"]
)
@pytest.mark.parametrize(
    "options",
    [
        {"rho": "preserve", "epsilon": 0.05},
        pytest.param({}, marks=pytest.mark.simulation),
        pytest.param({"rho": "optimal"}, marks=pytest.mark.simulation),
        pytest.param({"rho": "optimal", "epsilon": 0.05}, marks=pytest.mark.simulation),
        pytest.param({"score_type": "regression"}, marks=pytest.mark.simulation),
    ],
)
def test_small_batches_alone_converge(order, options):
    layer = RTOLayer(["Female", "Male"], **options)
    random = np.random.default_rng(0)
    step = tf.function(lambda s, g: layer.train_step(s, g), autograph=False)
    for _ in range(20):
        rows = np.argsort(GROUPS, kind="stable") if order == "sorted" else random.permutation(2000)
        for batch in rows.reshape(-1, 50):
            step(tf.constant(SCORES[batch]), tf.constant(GROUPS[batch]))
    assert distance(layer.to_policy(), SCORES, GROUPS, **options) <= 0.01


def test_adapt_repeats_from_its_seed_and_is_fit_with_the_sgd_solver():
    def adapted(seed):
        layer = RTOLayer(seed=seed, epsilon=0.02)
        layer.adapt(1 - SCORES, GROUPS, verbose=False)
        layer.adapt(SCORES, GROUPS, verbose=False)
        return layer.to_policy()

    assert (
        adapted(3) == adapted(3) == rto_tf.fit(SCORES, GROUPS, epsilon=0.02, solver="sgd", seed=3)
    )
    assert adapted(4) != adapted(3)


@pytest.mark.parametrize("batch", [None, 64])
def test_adapt_reads_a_dataset_sorted_by_group_with_crosses_and_weights(batch):
    rows = np.argsort(GROUPS)
    scores = SCORES[rows]
    groups = {"sex": GROUPS[rows], "flag": LABELS[rows]}
    weights = SCORES[rows] + 1
    dataset = tf.data.Dataset.from_tensor_slices((scores, groups, weights))
    layer = RTOLayer(group_features=["sex", "flag"])
    layer.adapt(dataset.batch(batch) if batch else dataset, verbose=False)
    assert distance(layer.to_policy(), scores, groups, weights) <= 1e-4
    assert layer.to_policy().feature_dtypes == ("string", "int64")


def test_adapt_shows_progress_and_warns_with_the_remaining_error(capsys):
    layer = RTOLayer()
    with pytest.warns(UserWarning, match="remaining error") as caught:
        layer.adapt(1.0 * LABELS[:1000], GROUPS[:1000], max_epochs=1)
    assert f"is {distance(layer.to_policy(), 1.0 * LABELS[:1000], GROUPS[:1000]):.2g}." in str(
        caught[0].message
    )
    assert "change" in capsys.readouterr().out


def test_a_group_with_no_rows_stays_unknown():
    layer = RTOLayer(["Other", "Male", "Female"])
    with pytest.warns(UserWarning, match="none of 'Other'"):
        layer.adapt(SCORES, GROUPS, verbose=False)
    assert layer.serve([0.5, 0.5], ["Other", "Male"])["rto_known_group"].numpy().tolist() == [
        False,
        True,
    ]
    assert np.ptp(group_rates(layer((SCORES, GROUPS)), GROUPS)) < 1e-4


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda layer: layer.adapt(SCORES, LABELS), "`vocabulary`.*lacks"),
        (lambda layer: layer.adapt(SCORES + 1, GROUPS), "`scores`"),
        (lambda layer: layer.adapt(SCORES), "`groups` is needed"),
        (lambda layer: layer.adapt(SCORES, GROUPS, max_epochs=0), "`max_epochs`"),
        (lambda layer: layer.adapt(tf.data.Dataset.range(3)), "must yield"),
        (
            lambda layer: layer.adapt(tf.data.Dataset.from_tensors((SCORES, GROUPS)).repeat()),
            "without end",
        ),
        (
            lambda layer: layer.adapt(tf.data.Dataset.from_tensors((SCORES, GROUPS)).take(0)),
            "empty",
        ),
        (lambda layer: layer.train_step([0.5], ["Male"], [-1]), "`sample_weight`"),
        (lambda _: RTOLayer().train_step(SCORES, GROUPS), "no `vocabulary`"),
        (lambda _: RTOLayer(["a"], rho="labels").train_step([0.5], ["a"]), "needs all labels"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_layer_as_it_was(use, message):
    policy = rto_tf.fit(SCORES, GROUPS)
    layer = RTOLayer.from_policy(policy)
    with pytest.raises(ValueError, match=message):
        use(layer)
    assert layer.to_policy() == policy


POINTS = {"score_type": "points", "score_range": (0, 1), "cutoff": 0.4}


@pytest.mark.parametrize(
    "options",
    [
        {"rho": 0.04},
        {"rho": "labels"},
        {"score_type": "margin", "gamma": 0.3},
        POINTS,
        {"criterion": "true_positive_rate_parity", "score_type": "margin"},
        {"criterion": "true_positive_rate_parity", **POINTS},
        {"criterion": "false_positive_rate_parity", "rho": "labels"},
        {"criterion": "false_positive_rate_parity", "rho": 0.1},
        {"epsilon": 0.9, **POINTS},
    ],
    ids=str,
)
def test_sgd_gives_the_exact_policy_under_every_rho(options):
    options = {"epsilon": 0.02, **options}
    scores = 2 * SCORES - 1 if options.get("score_type") == "margin" else SCORES
    # The group "Other" has no label 1, and so no true positive rate.
    groups = np.where((np.arange(2000) % 4 == 0) & (LABELS == 0), "Other", GROUPS)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No row of")
        exact, ours = (
            rto_tf.fit(scores, groups, labels=LABELS, solver=solver, **options)
            for solver in ("exact", "sgd")
        )
    h = ours.predict(scores, groups)
    best = exact.predict(scores, groups)
    np.testing.assert_allclose(h, best, atol=2e-3)
    assert h.mean() == pytest.approx(best.mean(), abs=1e-6 if ours.rho == "preserve" else 1e-4)
    assert ours.unknown_rule == pytest.approx(exact.unknown_rule)
    assert ours.fitted_on.checksum == exact.fitted_on.checksum
    assert ours.fitted_on.gap == pytest.approx(exact.fitted_on.gap, abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*exactly at the cutoff")
def test_a_model_within_its_limits_keeps_its_tied_answers_and_can_be_trained_on():
    points = np.round(4 * SCORES)
    layer = RTOLayer(score_type="points", score_range=(0, 4), cutoff=2, epsilon=0.9, rho="optimal")
    layer.adapt(points, GROUPS, verbose=False)
    np.testing.assert_array_equal(layer((points, GROUPS)), points > 2)
    layer.train_step(points[GROUPS == "Male"], GROUPS[GROUPS == "Male"])
    assert layer.to_policy().widths == {"Female": 0, "Male": layer.gamma}


def test_a_step_drops_the_record_of_the_fit_and_keeps_the_unknown_rule():
    policy = rto_tf.fit(SCORES, GROUPS, rho=0.04)
    layer = RTOLayer.from_policy(policy)
    layer.train_step([0.5], ["Other"])
    assert layer.to_policy().to_json() == policy.to_json()
    layer.train_step(SCORES[:99], GROUPS[:99])
    assert layer.to_policy().fitted_on is None
    assert layer.to_policy().unknown_rule == policy.unknown_rule != {"threshold": 0, "width": 0}


def test_after_bare_steps_an_unknown_group_gets_the_base_models_answer():
    layer = RTOLayer(["Female", "Male", "Other"])
    layer.train_step(SCORES, GROUPS)
    assert layer(([0.5, 0.501] * 2, ["Other", "Other", "", ""])).numpy().tolist() == [0, 1, 0, 1]


def test_a_value_that_means_not_known_is_a_group_only_if_the_vocabulary_lists_it():
    groups = np.where(np.arange(2000) % 3, GROUPS, "Unknown")
    unlisted = RTOLayer()
    listed = RTOLayer(["Female", "Male", "Unknown"])
    with pytest.warns(rto_tf.RTOWarning, match="left out 667 rows"):
        unlisted.adapt(SCORES, groups, solver="exact")
    listed.adapt(SCORES, groups, solver="exact")
    assert unlisted.to_policy().groups == ("Female", "Male")
    assert listed.to_policy() == rto_tf.fit(SCORES, groups, missing_values=["?"])


def test_a_fit_that_needs_no_labels_takes_some_that_are_missing():
    scores, groups, labels = biased_rows()
    layer = RTOLayer(epsilon=0.02)
    layer.adapt(scores, groups, labels=[None, *labels[1:]], solver="exact")
    assert layer.to_policy() == rto_tf.fit(scores, groups, epsilon=0.02)
