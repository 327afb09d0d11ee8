"""Tiers and classes, from a pipeline's examples to the answers of the model that it pushes."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tfx import v1 as tfx
from tfx.orchestration.metadata import sqlite_metadata_connection_config
from tfx.types import Channel, standard_artifacts

import rto_tf
from examples.pipeline.__main__ import LOCAL_BEAM_ARGS
from rto_tf.buckets import reservoir
from rto_tf.serving.session import Session
from tests.serving import c_api
from tests.tfx_components.bench import component, config, make_rows, serialize
from tests.tfx_components.test_pipelines import outputs_of
from tfx_components import RandomizedThresholdOptimizer, with_rto_histograms

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")
NAMES = ["decline", "review", "approve"]
SHARED = {"epsilon": 0.04, "gamma": 0.1, "outcome_names": NAMES}
KINDS = {"Tiers": {"cutoff": [0.3, 0.6]}, "Classes": {"score_type": "multiclass"}}
SPECS = {
    "Tiers": 'model_specs { label_key: "label" }',
    "Classes": 'model_specs { label_key: "grade" example_weight_key: "weight" }',
}


def softmax(x):
    return tf.nn.softmax(tf.concat([-x - 1, 0 * x + 0.3, x], axis=1))


def graded_rows(seed):
    rows = make_rows(800, seed)
    grade = np.digitize(rows["target"], [40, 52])
    return rows | {
        # A third of the people have two rows.
        "customer": rows["customer"][np.arange(800) % 600],
        "grade": grade,
        "marks": np.fromiter(map(tuple, np.eye(3)[grade].tolist()), object),
    }


ROWS = {"eval": graded_rows(0), "test": graded_rows(1)}


def scores_and_weights(kind, rows):
    x = tf.constant(rows["x"])[:, None]
    return (
        (softmax(x).numpy(), rows["weight"]) if kind == "Classes" else (tf.sigmoid(x).numpy(), None)
    )


@pytest.fixture(scope="module")
def pushed(bench, tmp_path_factory):
    """Runs one pipeline, with an Evaluator, the component and a Pusher for each kind."""
    folder = tmp_path_factory.mktemp("outcomes")
    written = bench.write_examples(ROWS)
    properties = {"split_names": written.split_names}
    steps = [tfx.dsl.Importer(written.uri, standard_artifacts.Examples, properties=properties)]
    examples = steps[0].outputs["result"]
    models = {}
    for kind, options in KINDS.items():
        models[kind] = bench.model({"y": softmax if kind == "Classes" else "probability"})
        importer = tfx.dsl.Importer(models[kind].uri, standard_artifacts.Model)
        model = importer.outputs["result"]
        score_type = options.get("score_type", "probability")
        eval_config = with_rto_histograms(config(SPECS[kind]), ["sex"], score_type=score_type)
        evaluator = tfx.components.Evaluator(examples, model, eval_config=eval_config)
        rto = RandomizedThresholdOptimizer(
            model=model,
            evaluation=evaluator.outputs["evaluation"],
            group_features=["sex"],
            examples=examples,
            key_feature="customer",
            max_gap=0.3,
            **SHARED | options,
        )
        destination = tfx.proto.PushDestination(filesystem={"base_directory": f"{folder}/{kind}"})
        pusher = tfx.components.Pusher(
            rto.outputs["model"], rto.outputs["blessing"], push_destination=destination
        )
        steps += [importer.with_id(f"{kind}Model"), evaluator.with_id(f"{kind}Evaluator")]
        steps += [rto.with_id(kind), pusher.with_id(f"{kind}Pusher")]
    tfx.orchestration.LocalDagRunner().run(
        tfx.dsl.Pipeline(
            pipeline_name="outcomes",
            pipeline_root=str(folder / "artifacts"),
            components=steps,
            metadata_connection_config=sqlite_metadata_connection_config(f"{folder}/metadata.db"),
            beam_pipeline_args=LOCAL_BEAM_ARGS,
        )
    )
    return SimpleNamespace(folder=folder, examples=written, models=models)


@pytest.mark.parametrize("kind", KINDS)
def test_the_pushed_model_decides_as_its_policy_in_a_session_and_in_c(pushed, kind, tmp_path):
    (model,) = (pushed.folder / kind).iterdir()
    rows = ROWS["test"]
    policy = rto_tf.Policy.load(model)
    inputs = {"examples": np.array(serialize(rows), object)}
    with Session(model) as session:
        definition = session.signatures["serving_default"]
        here = session.run(inputs)

    def check(answer):
        scores = answer["y"].reshape(800, -1)
        h = answer["rto_prediction"].reshape(800, 3)
        decisions = answer["rto_decision"]
        assert_allclose(h, policy.predict(scores, rows), atol=1e-6, rtol=0)
        assert_array_equal(decisions, policy.decide(scores, rows, rows["customer"]))
        assert (decisions != h.argmax(axis=1)).any()

    check(here)
    check(c_api.compiled(tmp_path)(model, definition, inputs))


@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_and_the_held_out_figures_are_those_of_python(pushed, kind):
    (report,) = outputs_of(pushed.folder, kind, "report")
    rows = ROWS["eval"]
    policy = rto_tf.Policy.load(outputs_of(pushed.folder, kind, "policy")[0].uri)
    scores, weights = scores_and_weights(kind, rows)
    options = SHARED | KINDS[kind]
    expected = rto_tf.fit(scores, {"sex": rows["sex"]}, sample_weight=weights, **options)
    assert_allclose(policy.predict(scores, rows), expected.predict(scores, rows), atol=5e-3)
    assert list(policy.outcome_names) == NAMES
    rows = ROWS["test"]
    scores, weights = scores_and_weights(kind, rows)
    labels = "grade" if "C" in kind else "label"
    given = {"sample_weight": weights, "keys": rows["customer"], "held_out": True}
    audit = rto_tf.audit(policy, scores, rows, rows[labels], **given)
    for name in ("gap", "gap_before", "gap_bound", "accuracy"):
        recorded = report.custom_properties[name].double_value
        assert recorded == pytest.approx(getattr(audit, name) or 0, abs=2e-3), name
    assert "review" in Path(report.uri, "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def retrained(bench, pushed):
    """An evaluation, with one-hot labels, of a second model of classes. It gives logits."""
    model = bench.model({"y": lambda x: tf.math.log(softmax(x))}, shift=0.4)
    eval_config = config('model_specs { label_key: "marks" }')
    return bench.evaluate(model, eval_config, examples=pushed.examples)


def test_only_the_sampled_rows_of_classes_count_toward_a_bound(bench, retrained, monkeypatch):
    # That leaves room for 200 rows of three classes.
    monkeypatch.setattr(reservoir, "MOST_SCORES", 600)
    options = {"score_type": "multiclass_logit", "key_feature": "customer"}
    result = bench.optimize(retrained, in_pipeline=True, **options)
    assert "a random sample of 200" in result.reason
    for group in result.audit["groups"]:
        # A row adds less than a person would, as some people have two.
        assert 80 < group["effective_rows"] < group["rows"] == 100


def test_classes_take_one_hot_labels_another_split_and_a_baseline(bench, pushed, retrained):
    """No split is left to hold out."""
    old = bench.artifact(RandomizedThresholdOptimizer.SPEC_CLASS.OUTPUTS["policy"].type)
    rto_tf.Policy.load(next((pushed.folder / "Classes").iterdir())).save(f"{old.uri}/policy.json")
    options = SHARED | {"score_type": "multiclass_logit"}
    result = bench.optimize(
        retrained,
        examples=pushed.examples,
        fit_split="test",
        examples_split=None,
        in_pipeline=True,
        baseline=(pushed.models["Classes"], old),
        max_changed_share=0.001,
        mode="replace",
        **options,
    )
    rows = ROWS["test"]
    before, after = (softmax(rows["x"][:, None] + np.float32(shift)).numpy() for shift in (0, 0.4))
    audit = rto_tf.audit(result.fitted, np.log(after), rows, rows["grade"])
    assert audit.gap == pytest.approx(0.04, abs=1e-4)
    assert result.audit["accuracy"] == pytest.approx(audit.accuracy, abs=1e-4)
    changes = rto_tf.compare(
        rto_tf.Policy.load(old.uri), result.fitted, before, rows, new_scores=np.log(after)
    )
    share = result.blessing.get_float_custom_property("changed_share")
    assert share == pytest.approx(changes.changed_share, abs=1e-4)
    assert (result.blessed, result.status) == (0, "breached")
    with pytest.raises(ValueError, match="no examples in the split 'tune'"):
        bench.optimize(retrained, fit_split="tune", in_pipeline=True, **options)


def test_a_wrong_split_or_list_of_cutoffs_fails_when_the_pipeline_is_defined():
    classes = {"score_type": "multiclass", "examples": Channel(type=standard_artifacts.Examples)}
    later = tfx.dsl.experimental.RuntimeParameter("cutoff", ptype=float)
    for message, options in [
        ("Pass `examples`", {"score_type": "multiclass"}),
        ("other than `examples_split`", classes | {"fit_split": "test"}),
        ("is for classes", {"fit_split": "train"}),
        ("cannot hold a runtime parameter", {"cutoff": [0.2, later]}),
        ("`cutoff`", {"cutoff": [0.6, 0.3]}),
    ]:
        with pytest.raises(ValueError, match=message):
            component(**options)
