"""The executor: read the evaluation, fit, export, audit, bless."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from tfx.components.evaluator.executor import Executor as EvaluatorExecutor
from tfx.dsl.io import fileio
from tfx.types import Artifact
from tfx.types.artifact_utils import get_single_instance
from tfx.utils import io_utils, path_utils

import rto_tf
from rto_tf.base.messages import InputError
from rto_tf.fitting import fit_sample
from rto_tf.policy.options import options_among
from rto_tf.policy.prefixes import POLICY_FILE
from rto_tf.report.page import page_of
from rto_tf.report.pages import Cover
from rto_tf.review.frontier import frontier_around
from rto_tf.review.judge import judge
from rto_tf.review.verdict import Verdict, check_limits
from tfx_components import artifacts, blessing, spec
from tfx_components.audits import Audits, fit_rows, run_audits
from tfx_components.baseline import changes_from, read_baseline
from tfx_components.evaluation import read_evaluation
from tfx_components.export import Export, export_model
from tfx_components.scoring import Reading, Scorer
from tfx_components.traffic import ExampleSplits

_FIGURES = (
    *("gap", "gap_before", "gap_bound"),
    *("accuracy", "accuracy_before", "error", "error_before", "error_increase"),
)


class Executor(EvaluatorExecutor):
    """Runs `RandomizedThresholdOptimizer`. If it fails, its outputs are left empty.

    It inherits nothing that a plain Beam executor lacks. But Vertex AI's resolver finds a blessed
    model by name, and TFX turns a blessing's model id into that name only for an Evaluator.
    """

    def Do(
        self,
        input_dict: dict[str, list[Artifact]],
        output_dict: dict[str, list[Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        self._log_startup(input_dict, output_dict, exec_properties)
        outputs = {name: get_single_instance(each) for name, each in output_dict.items()}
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
        settings, limits = options_among(options), _among(options, spec.LIMIT_OPTIONS)
        check_limits(settings, **limits)
        max_changed_share = limits.get("max_changed_share")
        split = options.get("examples_split", "")
        held_out = _rows(inputs.get("examples") if split else None, [split])
        evaluated = _rows(inputs.get("evaluated_examples"), options.get("evaluated_splits", []))
        if settings.outcome.scale.needs_all_rows:
            evaluated = _rows_to_sample(inputs, options.get("fit_split", spec.FIT_SPLIT))
        single = {n: get_single_instance(a) for n, a in inputs.items() if a and "examples" not in n}
        base, schema = single["base_model"], single.get("schema")
        base_path = path_utils.serving_model_path(base.uri, path_utils.is_old_model_artifact(base))
        faults = blessing.faults_of_base(single.get("model_blessing"), base)
        holder = single.get("baseline_policy") or single.get("baseline_blessing")
        baseline = read_baseline(single.get("baseline_model"), holder)

        score_output = options.get("score_output")
        evaluation = read_evaluation(
            single["evaluation"].uri,
            base_path,
            tuple(options["group_features"]),
            settings,
            list(score_output.values()) if isinstance(score_output, dict) else [score_output],
            options.get("score_column"),
        )

        reading = Reading.of(base_path, evaluation, settings, options)
        scorer = Scorer(evaluation, reading, self._make_beam_pipeline, self._get_tmp_dir())

        def exported(policy: rto_tf.Policy) -> Export:
            _empty([outputs["model"]])
            return export_model(
                base_path,
                path_utils.serving_model_dir(outputs["model"].uri),
                policy,
                evaluation,
                _among(options, spec.EXPORT_OPTIONS),
                evaluated,
                held_out,
                schema.uri if schema else None,
            )

        if (sketch := evaluation.sketch) is None:
            assert evaluated
            fit = scorer.score(evaluated, with_labels=True)
            solver = _among(options, ["solver", "seed"])
            export = exported(fit_sample(fit.sample, settings, **solver))
        else:
            export = exported(rto_tf.fit_sketch(sketch, **_among(options, spec.FIT_OPTIONS)))
            has_module = bool(options.get("evaluator_has_module"))
            fit = fit_rows(scorer, export, evaluated, has_module, bool(held_out))
            if settings.assurance and fit.has_keys:
                # Its margins depend on the number of people, which the histograms do not have.
                export = exported(fit_sample(fit.sample, settings))
        audits = run_audits(scorer, export, fit, evaluated, held_out)
        faults |= blessing.faults_of_export(audits, export.signature, evaluation.signature)
        changes = None
        if baseline and (judged := held_out or evaluated):
            changes = changes_from(baseline, scorer, judged, audits.audit)
        verdict = judge(
            audits.audit,
            fit_audit=audits.fit_audit,
            changes=changes,
            faults=faults,
            check_rows=True,
            **limits,
        )

        _write(outputs["policy"], POLICY_FILE, audits.audit.policy.to_json())
        named = held_out or (evaluated if sketch is None else None)
        data_name = f"The split {named.splits[0]!r}" if named else "The Evaluator's rows"
        sources = _sources(single["evaluation"], scorer, held_out or evaluated, options)
        cover = Cover(None, {"Base model": base.uri}, data_name, verdict, changes, sources)
        _write_report(outputs["report"], audits, verdict, cover)
        for artifact in outputs.values():
            artifact.set_string_custom_property(artifacts.BASE_MODEL_URI, base.uri)
            _set_figures(artifact, audits.audit, changes)
        remarks = blessing.remarks_on(changes, max_changed_share)
        blessing.write_blessing(
            outputs["blessing"], outputs["model"], base.id, audits, verdict, split, remarks
        )


def _rows(examples: list[Artifact] | None, splits: list[str]) -> ExampleSplits | None:
    return ExampleSplits(examples, splits) if examples else None


def _rows_to_sample(inputs: Mapping[str, list[Artifact]], split: str) -> ExampleSplits:
    rows = ExampleSplits(inputs.get("examples") or inputs.get("evaluated_examples", []), [split])
    if not rows.examples or not rows.exist:
        raise InputError(
            "There are no examples in the split {split!r}. Pass {@examples}, and as {@fit_split} a "
            "split of them that the Trainer did not train on."
        )
    return rows


def _among(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _empty(outputs: Iterable[Artifact]) -> None:
    for artifact in outputs:
        io_utils.delete_dir(artifact.uri)
        fileio.makedirs(artifact.uri)


def _write(artifact: Artifact, name: str, text: str) -> None:
    io_utils.write_bytes_file(os.path.join(artifact.uri, name), text.encode())


def _sources(
    evaluation: Artifact, scorer: Scorer, rows: ExampleSplits | None, options: Mapping[str, Any]
) -> dict[str, str]:
    """Returns what the report says of where its rows came from, and of how they were read."""
    model_spec = scorer.evaluation.model_spec
    columns = {
        "groups": options["group_features"],
        "labels": [model_spec.label_key, *model_spec.label_keys.values()],
        "weights": [model_spec.example_weight_key, *model_spec.example_weight_keys.values()],
        "people": [scorer.reading.key_feature],
    }
    named = ((role, ", ".join(filter(None, names))) for role, names in columns.items())
    given = {name: each for name, each in options.items() if name not in spec.FIT_OPTIONS}
    found = {
        "Evaluation": evaluation.uri,
        "Examples": ", ".join(artifact.uri for artifact in rows.examples) if rows else "",
        "Scores": f"From the model's signature {scorer.evaluation.signature}",
        "Columns": "; ".join(f"{names} for the {role}" for role, names in named if names),
        "The component's options": ", ".join(f"{name}={each}" for name, each in given.items()),
    }
    return {name: text for name, text in found.items() if text}


def _write_report(report: Artifact, audits: Audits, verdict: Verdict, cover: Cover) -> None:
    frontier = frontier_around(audits.audit, audits.fitted, audits.held_out)
    fields = audits.audit.to_dict()
    fields.update(verdict=verdict.to_dict(), objections=list(map(str, verdict.objections)))
    fields.update(changes=cover.changes and cover.changes.to_dict())
    _write(report, artifacts.AUDIT_FILE, json.dumps(fields, indent=2) + "\n")
    _write(report, artifacts.PAGE_FILE, page_of(audits.audit, cover, frontier))


def _set_figures(artifact: Artifact, audit: rto_tf.Audit, changes: rto_tf.Changes | None) -> None:
    artifact.set_float_custom_property("epsilon", audit.policy.epsilon)
    artifact.set_int_custom_property("held_out", int(bool(audit.held_out)))
    artifact.set_string_custom_property("policy_id", audit.policy.id)
    figures = {name: getattr(audit, name) for name in _FIGURES}
    figures.update(ratio=audit.after.ratio, ratio_bound=audit.after.ratio_bound)
    figures.update(changed_share=changes and changes.changed_share)
    for name, value in figures.items():
        if value is not None:
            artifact.set_float_custom_property(name, float(value))
