"""What is blessed, what the reason says, and which model the blessing names."""

import argparse
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tfx.dsl.input_resolution.strategies.latest_blessed_model_strategy import (
    LatestBlessedModelStrategy,
)
from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor
from tfx.types import standard_artifacts

from examples.pipeline.__main__ import LOCAL_BEAM_ARGS
from tests.tfx_components.bench import LABELLED, component, config, make_rows, serve
from tfx_components import with_rto_histograms

pytestmark = pytest.mark.filterwarnings("ignore:The .* left out")


@pytest.fixture(scope="module")
def blessed(bench):
    return bench.optimize(bench.plain, epsilon=0.02)


def test_the_blessing_is_of_our_model_and_leads_the_resolver_to_the_trainers(bench, blessed):
    assert blessed.blessing.get_string_custom_property("current_model") == blessed.model.uri
    inputs = {"model": [bench.plain.model, blessed.model], "blessing": [blessed.blessing]}
    assert LatestBlessedModelStrategy().resolve_artifacts(None, inputs)["model"] == [
        bench.plain.model
    ]


def test_on_vertex_the_blessing_names_the_trainers_model_as_the_resolver_asks(bench, tmp_path):
    """This is TFX's own entry point for a container on Vertex AI, given local paths."""

    def described(artifacts):
        return {
            name: {
                "artifacts": [
                    {
                        "name": f"stores/default/artifacts/{each.id}",
                        "uri": each.uri,
                        "type": {"instanceSchema": f"title: {kind.__module__}.{kind.__name__}"},
                        "metadata": {"blessed": 1} if name == "model_blessing" else {},
                    }
                ]
            }
            for name, each in artifacts.items()
            for kind in [type(each)]
        }

    run = bench.plain
    output_file = tmp_path / "task" / "output.json"
    inputs = {"base_model": run.model, "evaluation": run.evaluation, "model_blessing": run.blessing}
    values = {name: {"stringValue": text} for name, text in component().exec_properties.items()}
    invocation = {
        "inputs": {"artifacts": described(inputs), "parameters": values},
        "outputs": {"artifacts": described(vars(bench.outputs())), "outputFile": str(output_file)},
    }
    arguments = argparse.Namespace(
        executor_class_path="tfx_components.executor.Executor",
        json_serialized_invocation_args=json.dumps(invocation),
    )
    kubeflow_v2_run_executor._run_executor(arguments, list(LOCAL_BEAM_ARGS))
    (blessing,) = json.loads(output_file.read_text())["artifacts"]["blessing"]["artifacts"]
    assert blessing["metadata"]["blessed"] == 1
    assert blessing["metadata"]["current_model_id"] == f"stores/default/artifacts/{run.model.id}"


def test_the_reason_gives_the_figures_of_the_audit(blessed):
    figures = (
        "gap {gap_before:.4g} before, {gap:.4g} after (upper bound {gap_bound:.4g}); accuracy "
        "{accuracy_before:.4f} before, {accuracy:.4f} after."
    )
    assert blessed.reason.endswith(figures.format(**blessed.audit))
    assert blessed.model.get_int_custom_property("held_out") == 0


@pytest.mark.filterwarnings("ignore:The base model gives every row")
def test_a_model_that_gives_every_row_one_answer_is_refused_with_no_limit_set(bench):
    result = bench.optimize(bench.plain, cutoff=0.9999, gamma=1e-4)
    assert not result.blessed
    assert "gives every row the same answer" in result.reason


@pytest.mark.filterwarnings("ignore:The base model gives every row")
def test_so_is_one_whose_fit_rows_alone_get_one_answer(bench):
    rows = make_rows(1500, seed=7)
    rows["x"][:2] = 20
    examples = bench.write_examples({"test": rows})
    result = bench.optimize(bench.plain, cutoff=0.9999, gamma=1e-4, examples=examples)
    assert not result.blessed


@pytest.mark.parametrize(("limits", "is_blessed"), [({}, True), ({"max_gap": 0.5}, False)])
def test_a_group_with_no_held_out_rows_is_named_and_meets_no_limit(bench, limits, is_blessed):
    rows = bench.rows["test"]
    examples = bench.write_examples({"test": {n: c[rows["band"] < 3] for n, c in rows.items()}})
    result = bench.optimize(bench.weighted, ["band"], examples=examples, **limits)
    assert result.blessed == is_blessed
    assert result.status == ("met" if is_blessed else "undecided")
    assert "no rows of '3'" in result.reason


def test_held_out_rows_of_one_group_confirm_nothing(bench):
    rows = bench.rows["test"]
    examples = bench.write_examples({"test": rows | {"sex": np.full(1500, "Male")}})
    result = bench.optimize(bench.plain, examples=examples)
    assert not result.blessed
    assert "cannot confirm the fit" in result.reason


def test_a_model_that_refuses_made_up_requests_is_verified_on_the_examples(bench, recwarn):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def picky(examples):
        spec = {
            "x": tf.io.FixedLenFeature([1], tf.float32),
            "race": tf.io.FixedLenFeature([], tf.string),
        }
        features = tf.io.parse_example(examples, spec)
        tf.debugging.assert_equal(tf.strings.regex_full_match(features["race"], "a,b|c"), True)
        return {"outputs": tf.sigmoid(features["x"])}

    model = bench.artifact(standard_artifacts.Model)
    tf.saved_model.save(tf.Module(), str(Path(model.uri, "Format-Serving")), picky)
    run = bench.evaluate(model, with_rto_histograms(config(LABELLED), ["sex"]))
    assert "not verified" not in bench.optimize(run, examples=bench.examples).reason
    assert not [each for each in recwarn if "not verified" in str(each.message)]
    assert "'serving_default' were not verified" in bench.optimize(run).reason


def blanked(rows):
    return rows | {"sex": np.where(np.arange(len(rows["x"])) % 5 < 3, None, rows["sex"])}


def coded(rows):
    """Adds the feature "coded": the sex, with "Unknown" in a fifth of the rows."""
    return rows | {"coded": np.where(np.arange(len(rows["x"])) < 160, "Unknown", rows["sex"])}


@pytest.fixture(scope="module")
def blank(bench):
    """An evaluation of rows of which three in five have no sex. Those of "test" have one."""
    splits = {"eval": blanked(coded(make_rows(800, seed=0))), "test": coded(make_rows(800, seed=1))}
    eval_config = config(LABELLED)
    for feature in ("sex", "coded"):
        eval_config = with_rto_histograms(eval_config, [feature])
    return bench.evaluate(bench.plain.model, eval_config, examples=bench.write_examples(splits))


@pytest.mark.parametrize(("options", "is_group"), [({}, False), ({"missing_values": []}, True)])
def test_missing_values_hold_in_the_fit_the_held_out_rows_and_the_model(
    bench, blank, options, is_group
):
    result = bench.optimize(blank, ["coded"], examples=blank.examples, **options)
    assert ("Unknown" in result.fitted.groups) == result.blessed == is_group
    assert result.audit["missing_share"] == pytest.approx(0.02 if is_group else 0.22, abs=0.015)
    outputs = serve(result, coded(make_rows(160, seed=1)))
    assert set(outputs["rto_known_group"]) == {is_group}


@pytest.mark.parametrize(
    ("where", "limits"),
    [
        ("evaluated", {"max_gap": 0.5}),
        ("evaluated", {}),
        ("evaluated alone", {"max_gap": 0.5}),
        ("held out", {}),
    ],
)
def test_blank_groups_leave_the_blessing_the_file_and_the_page_undecided(
    bench, blank, where, limits
):
    run = blank
    examples = blank.examples if where == "evaluated alone" else None
    if where == "held out":
        run = bench.plain
        examples = bench.write_examples({"test": blanked(make_rows(800, 1))})
    result = bench.optimize(run, examples=examples, **limits)
    verdict = result.audit["verdict"]
    assert (result.blessed, result.status, verdict["status"]) == (0, "undecided", "undecided")
    share = result.blessing.get_float_custom_property("compared_share")
    assert share == verdict["compared_share"] == pytest.approx(0.39, abs=0.011)
    (objection,) = result.audit["objections"]
    assert objection in result.reason
    assert "have no group" in objection
    page = Path(result.report.uri, "report.html").read_text("utf-8")
    assert "is undecided" in page
    assert "have no group" in page


def test_whoever_lowers_min_compared_share_sees_the_share_in_the_reason(bench, blank):
    result = bench.optimize(blank, max_gap=0.5, min_compared_share=0.3)
    assert (result.blessed, result.status) == (1, "met")
    assert "compares 39." in result.reason


def test_a_signature_that_no_rows_were_sent_to_is_not_blessed(bench):
    def other(examples):
        x = tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"]
        return {"outputs": tf.sigmoid(x / 3 + 1)}

    model = bench.model({"outputs": "probability"}, transform=other)
    users = config('model_specs { label_key: "label" signature_name: "transform_features" }')
    run = bench.evaluate(model, with_rto_histograms(users, ["sex"]), "small")
    result = bench.optimize(run, max_gap=0.5)
    assert (result.blessed, result.status) == (0, "undecided")
    assert "nothing shows that 'serving_default' gives the same scores" in result.reason
