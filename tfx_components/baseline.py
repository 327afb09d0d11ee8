"""Compares the new model and policy with the baseline's, on the rows that are judged."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
from tensorflow_model_analysis import constants as extracted
from tfx.components.evaluator import constants
from tfx.types import Artifact, standard_artifacts
from tfx.utils import io_utils, path_utils

from rto_tf.base.messages import InputError
from rto_tf.policy.attachments import Attachment, attachments_in
from rto_tf.policy.policy import Policy
from rto_tf.review.audit_result import Audit
from rto_tf.review.compare import (
    ChangeSums,
    CompareAccumulator,
    changes_of,
    check_comparable,
    groups_under,
    read_sides,
)
from rto_tf.review.compare_result import Changes
from tfx_components import scoring
from tfx_components.artifacts import BASE_MODEL_URI
from tfx_components.evaluation import same_path
from tfx_components.traffic import ExampleSplits

_OLD = "rto_baseline_predictions"
_RESOLVE = (
    "Take both from one latest-blessed-model resolver, whose `model_blessing` channel has this "
    "component's id as its `producer_component_id`, and pass its blessing as {@baseline_policy}."
)


@dataclasses.dataclass(frozen=True)
class Baseline:
    """A Trainer's SavedModel, its policy and, if that is on record, which score it adjusts."""

    path: str
    policy: Policy
    attachment: Attachment | None


def read_baseline(model: Artifact | None, holder: Artifact | None) -> Baseline | None:
    """Returns the baseline; None if a resolver found none. `holder` is a policy or a blessing."""
    if model is None or holder is None:
        return None
    path = path_utils.serving_model_path(model.uri, path_utils.is_old_model_artifact(model))
    policy_id = holder.get_string_custom_property("policy_id")
    if holder.type_name != standard_artifacts.ModelBlessing.TYPE_NAME:
        fitted_for = holder.get_string_custom_property(BASE_MODEL_URI)
        is_paired = not fitted_for or same_path(fitted_for, model.uri)
        found = [Baseline(path, Policy.load(holder.uri), None)]
    elif policy_id:
        # Our blessing names the Trainer's model by its id, and the exported one by its folder.
        fitted_id = holder.get_int_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_ID_KEY)
        folder = holder.get_string_custom_property(
            constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY
        )
        is_paired = fitted_id == model.id
        held = attachments_in(path_utils.serving_model_dir(folder))
        found = [Baseline(path, policy, how) for how, policy in held if policy.id == policy_id]
        if not found:
            raise InputError(
                "The baseline's exported model is no longer at {folder}. Restore it, or leave "
                "{@baseline_policy} out for one run."
            )
    else:
        raise InputError("{@baseline_policy} is another component's blessing. " + _RESOLVE)
    if not is_paired or any(policy.id == found[0].policy.id for _, policy in attachments_in(path)):
        raise InputError(
            "{@baseline_model} ({uri}) is not the Trainer's model that {@baseline_policy} was "
            "fitted for. " + _RESOLVE,
            uri=model.uri,
        )
    return found[0]


def changes_from(
    baseline: Baseline, scorer: scoring.Scorer, rows: ExampleSplits, audit: Audit
) -> Changes:
    """Runs both base models on some rows with Beam. `audit` is of the same rows."""
    old, new, reading = baseline.policy, audit.policy, scorer.reading
    try:
        check_comparable(old, new, has_new_scores=True)
    except InputError as error:
        raise InputError(
            "{error} Or leave {@baseline_policy} out for one run.", error=error
        ) from None
    path = os.path.join(scorer.scratch, "changes")
    with scorer.make_pipeline() as pipeline:
        extracts = scorer.read(pipeline, rows, None, old.group_features)
        for name, extractor in scorer.extractors(baseline.path, _OLD).items():
            extracts |= f"Baseline{name}" >> extractor.ptransform
        extracts |= beam.Map(_without_transformed)
        for name, extractor in scorer.extractors(reading.base_path).items():
            extracts |= name >> extractor.ptransform
        (
            extracts
            | beam.Map(_sums, baseline, new, reading)
            | beam.CombineGlobally(_merged, old, new)
            | beam.Map(lambda accumulator: accumulator.sums)
            | beam.Map(lambda sums: [[*pair, own.tolist()] for pair, own in sums.items()])
            | beam.Map(scoring.save, path)
        )
    sums: ChangeSums = {
        (_group(was), _group(now)): np.array(own)
        for was, now, own in json.loads(io_utils.read_bytes_file(path))
    }
    changes = changes_of(old, new, sums, has_keys=bool(reading.key_feature))
    return _of_people(changes, audit) if reading.key_feature else changes


def _without_transformed(extracts: Mapping[str, Any]) -> dict[str, Any]:
    """Each model has a transform of its own."""
    return {k: v for k, v in extracts.items() if k != extracted.TRANSFORMED_FEATURES_KEY}


def _sums(
    extracts: Mapping[str, Any], baseline: Baseline, new: Policy, reading: scoring.Reading
) -> CompareAccumulator:
    old, how = baseline.policy, baseline.attachment
    outputs, column = extracts[_OLD], how.column if how else reading.column
    if isinstance(outputs, Mapping):
        if name := next((name for name in (how.outputs if how else ()) if name in outputs), None):
            outputs = outputs[name]
        elif old.score_type != new.score_type:
            raise InputError(
                "The baseline has another {@score_type}, and nothing says which of its outputs "
                "{names!l} is the score. " + _RESOLVE,
                names=outputs,
            )
    before = dataclasses.replace(reading, options=old.options, column=column).scores_in(outputs)
    after = reading.scores_in(extracts[extracted.PREDICTIONS_KEY])
    raw = {name: values.ravel().tolist() for name, values in extracts[scoring.RAW].items()}
    keys, weights = raw.get(reading.key_feature), reading.weights_in(extracts, len(after))
    accumulator = CompareAccumulator(old, new)
    accumulator.add(
        *read_sides(old, new, before, groups_under(old, new, raw), keys, after, weights)
    )
    return accumulator


def _merged(parts: Iterable[CompareAccumulator], old: Policy, new: Policy) -> CompareAccumulator:
    merged = CompareAccumulator(old, new)
    for part in parts:
        merged.merge(part)
    return merged


def _group(stored: Any) -> Any:
    return tuple(stored) if isinstance(stored, list) else stored


def _of_people(changes: Changes, audit: Audit) -> Changes:
    """Beam's batches split a person's rows. The audit has counted people over all of them."""
    sizes = {group: own.effective_rows for group, own in audit.groups.items() if own.effective_rows}
    whole = 1 / (sum(audit.groups[group].share ** 2 / sizes[group] for group in sizes) or np.inf)

    def capped(figures: Any, size: float | None) -> Any:
        least = min(filter(None, [figures.effective_rows, size]), default=None)
        return dataclasses.replace(figures, effective_rows=least)

    groups = {group: capped(own, sizes.get(group or "")) for group, own in changes.groups.items()}
    return dataclasses.replace(capped(changes, whole), groups=groups)
