"""Whether the rows are what they seem: the Evaluator's own, held out, and one to a person."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_model_analysis as tfma

import rto_tf
from tests.tfx_components.bench import LABELLED, assert_fails, config, make_rows, scores_of
from tfx_components import PolicyArtifact, with_rto_histograms

pytestmark = pytest.mark.filterwarnings("ignore:The .* left out", "ignore:`groups` is missing")
MODULE = "tests.tfx_components.evaluator_module"


@pytest.fixture(scope="module")
def with_module(bench):
    """An evaluation of three outputs, each named for what the Evaluator's module flips."""
    splits = {"eval": make_rows(500, seed=0), "test": make_rows(500, seed=1)}
    for rows in splits.values():
        rows["opposite"] = 1 - rows["label"]
    # After the flip, labels and predictions agree again.
    label_keys = {"labels": "opposite", "predictions": "opposite", "nothing": "label"}
    eval_config = tfma.EvalConfig(model_specs=[tfma.ModelSpec(label_keys=label_keys)])
    for output in label_keys:
        eval_config = with_rto_histograms(eval_config, ["sex"], output_name=output)
    model = bench.model(dict.fromkeys(label_keys, "probability"))
    examples = bench.write_examples(splits)
    return bench.evaluate(model, eval_config, examples=examples, module_path=MODULE)


@pytest.mark.parametrize(
    ("flipped", "in_pipeline", "held_out"),
    [("predictions", True, False), ("labels", True, True), ("labels", False, True)],
)
def test_a_module_that_changes_the_rows_is_an_error(
    bench, with_module, flipped, in_pipeline, held_out
):
    message = f"Evaluator's {flipped} are not those .*`module_file`"
    options = {"in_pipeline": in_pipeline, "examples": with_module.examples if held_out else None}
    assert_fails(bench, message, with_module, score_output=flipped, **options)


def test_a_module_may_make_the_labels_where_only_its_own_rows_are_judged(bench, with_module):
    """Its people are counted without those labels, and bound the error rates all the same."""
    options = {"criterion": "true_positive_rate_parity", "key_feature": "race"}
    result = bench.optimize(with_module, score_output="labels", in_pipeline=True, **options)
    assert result.blessed
    # The key has two values, so each group has two people.
    assert result.audit["gap_bound"] > 0.9


def test_a_module_that_changes_no_figure_is_accepted(bench, with_module):
    options = {"score_output": "nothing", "examples": with_module.examples}
    assert bench.optimize(with_module, in_pipeline=True, **options).blessed


@pytest.fixture(scope="module")
def preprocessed(bench):
    """An evaluation whose preprocessing fills in a blank sex, and recodes race."""

    def transform(examples):
        spec = {
            "sex": tf.io.FixedLenFeature([1], tf.string, default_value="Male"),
            "race": tf.io.FixedLenFeature([1], tf.string),
        }
        features = tf.io.parse_example(examples, spec)
        return {"sex": features["sex"], "race": tf.strings.length(features["race"])}

    eval_config = config(LABELLED)
    eval_config.model_specs[0].preprocessing_function_names.append("transform_features")
    for feature in ("sex", "race"):
        eval_config = with_rto_histograms(eval_config, [feature])
    model = bench.model({"outputs": "probability"}, transform=transform)
    return bench.evaluate(model, eval_config, "small")


def test_preprocessing_that_fills_in_blank_groups_is_an_error(bench, preprocessed):
    message = "groups or weights are not those .* raw feature"
    assert_fails(bench, message, preprocessed, in_pipeline=True)
    assert_fails(bench, "Group by a raw feature", preprocessed)


def test_a_group_feature_that_preprocessing_recodes_fails(bench, preprocessed):
    assert_fails(bench, "reads groups from the raw examples", preprocessed, ["race"])


def test_the_fit_rows_are_not_held_out_once_shuffled_repeated_and_labelled_anew(bench):
    order = np.random.default_rng(0).permutation(3000) % 1500
    rows = {name: column[order] for name, column in bench.rows["eval"].items()}
    examples = bench.write_examples({"test": rows | {"label": 1 - rows["label"]}})
    assert_fails(bench, "are not held out", bench.plain, examples=examples)


@pytest.fixture(scope="module")
def repeated(bench):
    """In each split 100 people have 6 weighted rows each, and 60 rows have no key."""

    def rows_of(seed):
        order = np.append(np.arange(600) % 100, np.arange(100, 160))
        rows = {name: column[order] for name, column in make_rows(160, seed).items()}
        no_key = np.where(order % 2, None, "-1")
        rows["customer"] = np.where(order < 100, rows["customer"], no_key)
        return rows | {"weight": make_rows(660, seed)["weight"]}

    splits = {"eval": rows_of(0), "test": rows_of(1)}
    users = config('model_specs { label_key: "label" example_weight_key: "weight" }')
    model = bench.model({"outputs": "probability"})
    examples = bench.write_examples(splits)
    return splits, bench.evaluate(model, with_rto_histograms(users, ["sex"]), examples=examples)


@pytest.mark.filterwarnings("ignore:Groups with under")
@pytest.mark.parametrize(
    ("split", "criterion"),
    [("eval", "statistical_parity"), ("test", "statistical_parity"), ("test", "equalized_odds")],
)
def test_the_rows_of_one_key_count_as_one_person(bench, repeated, split, criterion):
    splits, run = repeated
    given = {"examples": run.examples} if split == "test" else {}
    result = bench.optimize(
        run, key_feature="customer", criterion=criterion, in_pipeline=split == "eval", **given
    )
    rows = splits[split]
    columns = result.fitted, scores_of(rows, "probability"), rows["sex"], rows["label"]
    keyed, unkeyed = (
        rto_tf.audit(*columns, sample_weight=rows["weight"], held_out=split == "test", keys=keys)
        for keys in (rows["customer"], None)
    )
    assert keyed.gap_bound > unkeyed.gap_bound + 0.05
    # The Evaluator's buckets are coarser than those of held-out rows.
    tolerance = 5e-3 if split == "eval" else 1e-5
    assert result.audit["gap_bound"] == pytest.approx(keyed.gap_bound, abs=tolerance)
    assert "counts as one person" not in result.reason


@pytest.mark.filterwarnings("ignore:Groups with under")
def test_the_rows_of_one_key_count_as_one_person_beside_a_baseline(bench, repeated):
    splits, run = repeated
    old = rto_tf.Policy(thresholds={"Female": 0.0, "Male": 0.0}, group_features=["sex"])
    imported = bench.artifact(PolicyArtifact)
    old.save(f"{imported.uri}/policy.json")
    options = {"key_feature": "customer", "baseline": (run.model, imported), "in_pipeline": True}
    result = bench.optimize(run, examples=run.examples, **options)
    rows = splits["test"]
    given = {"keys": rows["customer"], "sample_weight": rows["weight"]}
    expected = rto_tf.compare(old, result.fitted, scores_of(rows, "probability"), rows, **given)
    changes = result.audit["changes"]
    assert changes["effective_rows"] < changes["rows"] / 4
    assert changes["interval"] == pytest.approx(expected.interval, abs=1e-6)
    sizes = [group["effective_rows"] for group in changes["groups"]]
    assert sizes == pytest.approx([group.effective_rows for group in expected.groups.values()])


@pytest.mark.filterwarnings("ignore:Groups with under")
def test_assurance_leaves_a_margin_for_the_people_and_not_for_their_rows(bench, repeated):
    _, run = repeated
    options = {"epsilon": 0.3, "assurance": 0.95, "key_feature": "customer"}
    by_row, by_person = (bench.optimize(run, in_pipeline=seen, **options) for seen in (False, True))
    assert by_person.audit["gap"] < by_row.audit["gap"] - 0.03
    assert "counts as one person" in by_row.reason
    assert rto_tf.Policy.load(f"{by_person.model.uri}/Format-Serving") == by_person.fitted


def test_weights_beside_preprocessing_are_counted_in_the_examples(bench):
    def transform(examples):
        return tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([1], tf.float32)})

    users = config('model_specs { label_key: "label" example_weight_key: "weight" }')
    users.model_specs[0].preprocessing_function_names.append("transform_features")
    model = bench.model({"outputs": "probability"}, transform=transform)
    run = bench.evaluate(model, with_rto_histograms(users, ["sex"]))
    options = {"epsilon": 0.2, "assurance": 0.95}
    result = bench.optimize(run, in_pipeline=True, **options)
    rows = bench.rows["eval"]
    columns = scores_of(rows, "probability"), rows["sex"]
    expected = rto_tf.fit(*columns, sample_weight=rows["weight"], **options)
    assert result.fitted.thresholds == pytest.approx(expected.thresholds, abs=1e-4)
    audit = rto_tf.audit(result.fitted, *columns, sample_weight=rows["weight"])
    assert result.audit["gap_bound"] == pytest.approx(audit.gap_bound, abs=5e-3)
    assert_fails(bench, "does not lead to its examples", run, **options)


@pytest.mark.filterwarnings("ignore:Signature .* but not 'client'")
def test_a_key_that_no_held_out_row_has_is_an_error(bench):
    options = {"examples": bench.examples, "examples_split": "small", "key_feature": "client"}
    assert_fails(bench, "has a value for `key_feature` 'client'", bench.plain, **options)
