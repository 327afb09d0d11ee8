"""The executor: read the evaluation, fit, export, audit, bless."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.io import fileio
from tfx.types import Artifact, artifact_utils
from tfx.utils import io_utils, path_utils

import rto_tf
from rto_tf.core.options import options_among
from rto_tf.core.review.frontier import frontier_around
from rto_tf.core.review.limits import LIMITS, check_limits, objections
from rto_tf.serving.signatures import read_signature_names
from rto_tf.serving.source import open_source
from tfx_components import artifacts, evaluated_model, spec
from tfx_components.agreement import Export
from tfx_components.blessing import objections_to_base, write_blessing
from tfx_components.evaluation import Evaluation, read_evaluation
from tfx_components.held_out import run_held_out, split_patterns

_FIGURES = (
    *("gap", "gap_before", "gap_bound"),
    *("accuracy", "accuracy_before", "error", "error_before", "error_increase"),
)


class Executor(BaseBeamExecutor):
    """Runs `RandomizedThresholdOptimizer`. If it fails, its outputs are left empty."""

    def Do(
        self,
        input_dict: dict[str, list[Artifact]],
        output_dict: dict[str, list[Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        self._log_startup(input_dict, output_dict, exec_properties)
        outputs = {name: _single(output_dict, name) for name in output_dict}
        # A retry gets the folders of the attempt that crashed.
        _empty(outputs.values())
        try:
            self._run(input_dict, outputs, spec.from_properties(exec_properties))
        except BaseException:
            _empty(outputs.values())
            raise

    def _run(
        self,
        inputs: Mapping[str, list[Artifact]],
        outputs: Mapping[str, Artifact],
        options: Mapping[str, Any],
    ) -> None:
        settings, limits = options_among(options), _among(options, LIMITS)
        check_limits(settings, **limits)
        base = _single(inputs, "base_model")
        base_path = path_utils.serving_model_path(base.uri, path_utils.is_old_model_artifact(base))
        base_blessing = _single(inputs, "model_blessing") if inputs.get("model_blessing") else None
        found = objections_to_base(base_blessing, base)
        examples, split = inputs.get("examples"), options["examples_split"]
        if examples:
            split_patterns(examples, split)

        score_output = options.get("score_output")
        evaluation = read_evaluation(
            _single(inputs, "evaluation").uri,
            base_path,
            tuple(options["group_features"]),
            settings.score_type,
            list(score_output.values()) if isinstance(score_output, dict) else [score_output],
        )
        policy = rto_tf.fit_sketch(evaluation.sketch, **_among(options, spec.FIT_OPTIONS))
        export = _export(base_path, outputs["model"], policy, evaluation, options)

        audit = rto_tf.audit_sketch(policy, evaluation.sketch, held_out=False)
        fit_audit = test = None
        if examples:
            scratch = self._get_tmp_dir()
            held_out = run_held_out(
                self._make_beam_pipeline(), examples, split, evaluation, base_path, export, scratch
            )
            fit_audit, test = audit, held_out.sketch
            audit = rto_tf.audit_sketch(policy, test, held_out=True)
            if held_out.wrong_rows:
                found.append(
                    f"The exported model disagrees with the policy on {held_out.wrong_rows:,} "
                    "held-out rows: it does not serve the scores or the groups that were evaluated."
                )
        found += map(str, objections(audit, fit_audit=fit_audit, **limits))

        _write(outputs["policy"], artifacts.POLICY_FILE, policy.to_json())
        fit_rows = evaluation.sketch.as_sample(settings.scale)
        test_rows = test.as_sample(settings.scale, policy.group_features) if test else None
        _write_report(outputs["report"], audit, frontier_around(audit, fit_rows, test_rows))
        for artifact in outputs.values():
            _set_figures(artifact, audit)
        write_blessing(outputs["blessing"], outputs["model"], audit, split, found)


def _single(artifacts_by_name: Mapping[str, list[Artifact]], name: str) -> Artifact:
    return artifact_utils.get_single_instance(artifacts_by_name[name])


def _among(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _empty(outputs: Iterable[Artifact]) -> None:
    for artifact in outputs:
        io_utils.delete_dir(artifact.uri)
        fileio.makedirs(artifact.uri)


def _write(artifact: Artifact, name: str, text: str) -> None:
    io_utils.write_bytes_file(os.path.join(artifact.uri, name), text.encode())


def _export(
    base_path: str,
    model: Artifact,
    policy: rto_tf.Policy,
    evaluation: Evaluation,
    options: Mapping[str, Any],
) -> Export:
    source = open_source(base_path)
    evaluated_model.check_groups_are_raw(source, evaluation)
    signatures = read_signature_names(source, options.get("signatures"))
    scores = evaluated_model.score_outputs(
        source, evaluation, signatures, options.get("score_output")
    )
    path = path_utils.serving_model_dir(model.uri)
    export_options = {**_among(options, spec.EXPORT_OPTIONS), "score_output": scores}
    rto_tf.append_to_saved_model(base_path, path, policy, **export_options)
    evaluated = evaluated_model.evaluated_signature(evaluation)
    signature = evaluated if evaluated in signatures else signatures[0]
    replaced = options.get("mode") == "replace"
    return Export(
        path, signature, policy, options.get("key_feature"), replaced, scores.get(signature, "")
    )


def _write_report(report: Artifact, audit: rto_tf.Audit, frontier: rto_tf.Frontier | None) -> None:
    _write(report, artifacts.AUDIT_FILE, json.dumps(audit.to_dict(), indent=2) + "\n")
    _write(report, artifacts.PAGE_FILE, rto_tf.Report(audit, frontier).html)


def _set_figures(artifact: Artifact, audit: rto_tf.Audit) -> None:
    artifact.set_float_custom_property("epsilon", audit.policy.epsilon)
    artifact.set_int_custom_property("held_out", int(bool(audit.held_out)))
    for name in _FIGURES:
        if getattr(audit, name) is not None:
            artifact.set_float_custom_property(name, float(getattr(audit, name)))
