"""The executor, run directly on what the real Evaluator wrote."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest

import rto_tf
from rto_tf.serving.append import append_policy
from rto_tf.serving.session import Session
from tests.tfx_components.bench import (
    assert_fails,
    config,
    make_rows,
    run_executor,
    scores_of,
    serve,
)
from tfx_components import export, with_rto_histograms
from tfx_components.executor import Executor

pytestmark = pytest.mark.filterwarnings("ignore:The .* left out", "ignore:`groups` is missing")


@pytest.fixture(scope="module")
def on_fit_rows(bench):
    options = {"gamma": 0.1, "cutoff": 0.4, "rho": "preserve", "decision_seed": 2**62 + 1}
    options |= {"epsilon": 0.02, "key_feature": "customer", "max_gap": 0.2}
    return bench.optimize(bench.plain, model_blessing=bench.plain.blessing, **options)


def test_the_model_serves_the_policy_with_every_option(bench, on_fit_rows):
    policy = on_fit_rows.fitted
    rows = bench.rows["test"]
    assert (policy.epsilon, policy.gamma, policy.cutoff) == (0.02, 0.1, 0.4)
    assert (policy.rho, policy.decision_seed) == ("preserve", 2**62 + 1)
    outputs = serve(on_fit_rows, rows)
    expected = policy.decide(outputs["outputs"], rows["sex"], keys=rows["customer"])
    np.testing.assert_array_equal(outputs["rto_decision"], expected)
    assert policy.fitted_on.rows == {
        sex: (bench.rows["eval"]["sex"] == sex).sum() for sex in ("Female", "Male")
    }
    assert policy.fitted_on.gap == pytest.approx(on_fit_rows.audit["gap"])
    assert rto_tf.Policy.load(f"{on_fit_rows.model.uri}/Format-Serving") == policy


def test_the_figures_are_in_the_report_and_on_every_artifact(bench, on_fit_rows):
    rows = bench.rows["eval"]
    scores = scores_of(rows, "probability")
    expected = rto_tf.audit(on_fit_rows.fitted, scores, rows["sex"], rows["label"])
    for name in ("gap", "gap_before", "gap_bound", "accuracy", "accuracy_before"):
        assert on_fit_rows.audit[name] == pytest.approx(getattr(expected, name), abs=1e-3)
        for artifact in vars(on_fit_rows).values():
            assert artifact.get_float_custom_property(name) == on_fit_rows.audit[name]
    assert on_fit_rows.model.get_float_custom_property("epsilon") == 0.02
    page = Path(on_fit_rows.report.uri, "report.html").read_text(encoding="utf-8")
    assert page.count("Female") > 1
    assert '<section id="frontier"' in page


def test_a_blessing_on_the_fit_rows_says_that_they_are_not_held_out(on_fit_rows):
    assert on_fit_rows.blessed
    assert on_fit_rows.reason.startswith("Blessed. Met: Gap at most 20 points")
    assert "The figures are not held-out" in on_fit_rows.reason
    reason = on_fit_rows.blessing.get_string_custom_property("reason")
    assert Path(on_fit_rows.blessing.uri, "BLESSED").read_text() == reason + "\n"


def test_every_objection_is_written_down_and_logged(bench, caplog):
    run = bench.weighted
    with caplog.at_level(logging.WARNING):
        result = bench.optimize(
            run, ["band"], model_blessing=run.blessing, max_gap=0.01, max_accuracy_drop=0, rho=0.9
        )
    assert not result.blessed
    for objection in ("base model was not blessed", "Gap at most 1 points", "accuracy at most 0"):
        assert objection in result.reason
    assert [path.name for path in Path(result.blessing.uri).iterdir()] == ["NOT_BLESSED"]
    assert result.blessing.get_string_custom_property("reason") in caplog.text
    # Integer groups are parsed as integers.
    assert serve(result, bench.rows["small"])["rto_known_group"].all()


def test_sgd_on_the_buckets_comes_close_to_the_exact_solver(bench):
    rows = bench.rows["eval"]
    scores = scores_of(rows, "probability")
    result = bench.optimize(bench.plain, solver="sgd", seed=3, epsilon=0.02)
    exact = rto_tf.audit(rto_tf.fit(scores, rows["sex"], epsilon=0.02), scores, rows["sex"])
    audit = rto_tf.audit(result.fitted, scores, rows["sex"])
    for group, each in exact.groups.items():
        assert audit.groups[group].rate == pytest.approx(each.rate, abs=0.003)


def assert_judged_on(result, rows, output, label="label", weights=None):
    groups = {name: rows[name] for name in result.fitted.group_features}
    scores = scores_of(rows, output)
    expected = rto_tf.audit(
        result.fitted, scores, groups, rows[label], sample_weight=weights, held_out=True
    )
    assert result.audit["held_out"] is True
    assert "The figures are held-out" in result.reason
    assert "disagrees" not in result.reason
    cost = "accuracy" if label == "label" else "error"
    for name in ("gap", "gap_bound", cost, "missing_share"):
        assert result.audit[name] == pytest.approx(getattr(expected, name), rel=1e-3, abs=1e-3)


def test_weighted_held_out_rows_of_a_cross_are_judged_and_blessed(bench):
    rows = bench.rows["test"]
    result = bench.optimize(
        bench.weighted, ["sex", "race"], examples=bench.examples, key_feature="customer"
    )
    assert_judged_on(result, rows, "probability", weights=rows["weight"])
    assert result.blessed


@pytest.mark.filterwarnings("ignore:In signature")
@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("logit", {"score_type": "logit", "rho": "labels", "mode": "replace"}),
        ("classes", {"score_output": {"serving_default": "classes"}}),
    ],
)
def test_one_output_of_several_is_adjusted(bench, output, options):
    options = {"score_output": output, "examples": bench.examples, **options}
    result = bench.optimize(bench.many_outputs, **options)
    assert_judged_on(result, bench.rows["test"], output)
    assert result.blessed


def test_regression_is_held_to_max_error_increase(bench):
    run = bench.many_outputs
    rows = bench.rows["test"]
    result = bench.optimize(
        run,
        score_type="regression",
        score_output="amount",
        output_range=(20, None),
        max_error_increase=1,
        examples=bench.examples,
        model_blessing=run.blessing,
    )
    assert_judged_on(result, rows, "amount", "target")
    assert "Breached: Rise in error at most 1" in result.reason
    assert "the Evaluator's config has no threshold" in result.reason
    assert serve(result, rows)["rto_prediction"].min() == 20


def test_held_out_rows_that_differ_from_the_fit_rows_are_refused(bench):
    result = bench.optimize(bench.plain, examples=bench.examples, examples_split="drifted")
    assert not result.blessed
    assert result.audit["verdict"]["limits"]["held_out"]["status"] == "breached"


def test_an_export_that_disagrees_with_the_policy_is_refused(bench, monkeypatch):
    def append_another(source, path, policy, **arguments):
        other = policy.replace(thresholds={g: t + 0.002 for g, t in policy.thresholds.items()})
        rto_tf.append_to_saved_model(source.folder, path, other)
        return append_policy(source, f"{path}-intended", policy, **arguments)

    monkeypatch.setattr(export, "append_policy", append_another)
    result = bench.optimize(bench.plain, examples=bench.examples)
    assert not result.blessed
    assert re.search(r"The exported model disagrees .* on \d+ held-out", result.reason)


def test_a_keras_model_that_takes_tensors_gets_its_group_as_a_new_input(bench):
    options = {"examples": bench.examples, "key_feature": "account", "allow_new_inputs": True}
    result = bench.optimize(bench.of_tensors, ["band"], **options)
    assert_judged_on(result, bench.rows["test"], "probability")
    # The key becomes a new input too, of the type that the examples show.
    with Session(f"{result.model.uri}/Format-Serving") as session:
        answer = session.run({"x": [[9.0]], "band": [1], "account": [10**12]})
    assert answer["rto_decision"].item() == result.blessed == 1


@pytest.mark.filterwarnings("ignore:Groups with under")
def test_a_held_out_row_with_no_group_or_key_is_counted_where_the_model_takes_tensors(bench):
    run = bench.of_tensors
    options = {"key_feature": "customer", "regroup": {"band": [2]}}
    result = bench.optimize(run, ["sex", "band", "whole"], examples=run.examples, **options)
    assert_judged_on(result, run.rows["test"], "probability")
    assert result.audit["missing_share"] > 0.03


def test_a_rerun_after_a_crash_works(bench):
    result = bench.outputs()
    Path(result.model.uri, "Format-Serving").mkdir()
    Path(result.model.uri, "Format-Serving", "saved_model.pb").write_text("half")
    Path(result.blessing.uri, "BLESSED").touch()
    bench.optimize(bench.plain, into=result, max_gap=0)
    assert [path.name for path in Path(result.blessing.uri).iterdir()] == ["NOT_BLESSED"]
    assert "rto_decision" in serve(result, bench.rows["small"])


def test_an_evaluation_of_another_model_fails(bench):
    message = r'of another model: .*model=trainer.outputs\["model"\]'
    assert_fails(bench, message, bench.plain, model=bench.weighted.model)


def test_a_blessing_of_another_model_fails(bench):
    message = "`model_blessing` is of another model"
    assert_fails(bench, message, bench.weighted, ["band"], model_blessing=bench.plain.blessing)


def test_a_missing_histogram_fails(bench):
    line = "eval_config=with_rto_histograms(eval_config, group_features=['sex'])"
    assert_fails(bench, "no histogram.*" + re.escape(line), bench.sliced_only)


def test_a_misspelt_group_feature_fails(bench):
    assert_fails(bench, r"\['Sex'\]; it is sliced on \['sex'\].*with_rto", bench.plain, ["Sex"])
    # Misspelt in the Evaluator's config too, it yields no slices and no error there.
    assert_fails(bench, "'gender': no example has that feature", bench.weighted, ["gender"])


@pytest.mark.parametrize(
    ("output", "score_type", "line"),
    [
        ("logit", "logit", 'score_type="logit", output_name="logit"'),
        ("amount", "regression", r'score_type="regression", score_range=\(-\d'),
    ],
)
def test_scores_piled_into_the_overflow_buckets_fail(bench, output, score_type, line):
    options = {"score_type": score_type, "score_output": output}
    assert_fails(bench, f"overflow buckets.*{line}", bench.hand_written, **options)


@pytest.mark.filterwarnings("ignore:Groups with under")
def test_a_hand_written_plot_that_pools_two_columns_fails(bench):
    assert_fails(bench, "pools its columns", bench.hand_written, score_output="classes")


@pytest.fixture(scope="module")
def coarse_logits(bench):
    """An evaluation of one output of several, by `prediction_key`, in buckets that are too wide."""
    users = config('model_specs { label_key: "label" prediction_key: "logit" }')
    eval_config = with_rto_histograms(users, ["sex"], score_type="logit", score_range=(-4e3, 4e3))
    return bench.evaluate(bench.model({"logit": "logit", "margin": "margin"}), eval_config)


@pytest.mark.filterwarnings("ignore:The sketch's buckets")
def test_adjusting_an_output_that_was_not_evaluated_fails(bench, coarse_logits):
    message = "is 'margin', but the evaluation is of the output 'logit'"
    assert_fails(bench, message, coarse_logits, score_type="logit", score_output="margin")


@pytest.mark.parametrize(
    ("split", "message"),
    [("holdout", "no split 'holdout'; it has 'eval', 'test'"), ("eval", "are not held out")],
)
def test_a_split_that_is_absent_or_not_held_out_fails(bench, split, message):
    assert_fails(bench, message, bench.plain, examples=bench.examples, examples_split=split)


def test_held_out_rows_that_the_model_would_reject_fail(bench):
    message = 'unknown_group="error", so the exported model rejects held-out rows'
    assert_fails(bench, message, bench.plain, examples=bench.examples, unknown_group="error")


def test_held_out_examples_without_the_group_feature_fail(bench):
    rows = make_rows(20, seed=5)
    del rows["sex"]
    examples = bench.write_examples({"test": rows})
    assert_fails(bench, "No example in the split 'test' has", bench.plain, examples=examples)


def test_coarse_histograms_get_a_warning_whose_remedy_suits_the_evaluator(bench, coarse_logits):
    with pytest.warns(rto_tf.RTOWarning, match="left out|buckets") as caught:
        bench.optimize(coarse_logits, score_type="logit", epsilon=0.01)
    (coarse,) = [str(each.message) for each in caught if "buckets could move" in str(each.message)]
    assert "`score_range` that fits the scores" in coarse


def test_the_execution_properties_that_version_0_1_recorded_still_run(bench):
    properties = {
        "group_features": '["sex"]',
        "examples_split": "test",
        "score_type": "regression",
        "score_output": '"amount"',
        "epsilon": 1.0,
        "output_low": 20.0,
        "decision_seed": "7",
        "solver": "exact",
        "mode": "add",
        "max_error_increase": 99.0,
    }
    run = bench.many_outputs
    result = bench.outputs()
    inputs = {"base_model": run.model, "evaluation": run.evaluation}
    run_executor(Executor, inputs, vars(result), properties, bench.folder)
    policy = rto_tf.Policy.load(result.policy.uri)
    assert (policy.epsilon, policy.output_range, policy.decision_seed) == (1, (20, None), 7)
    assert result.blessed
