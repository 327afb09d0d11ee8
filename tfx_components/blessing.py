"""Reads the base model's blessing, and writes ours with its reason."""

from __future__ import annotations

import os

from absl import logging
from tfx.components.evaluator import constants
from tfx.components.util.model_utils import is_model_blessed
from tfx.types import Artifact
from tfx.utils import io_utils

from rto_tf.core.messages import InputError
from rto_tf.core.review.audit_result import Audit
from tfx_components.evaluation import same_path


def objections_to_base(blessing: Artifact | None, model: Artifact) -> list[str]:
    """Returns why the base model's blessing stands in the way, if it does."""
    if blessing is None:
        return []
    blessed_model = blessing.get_string_custom_property(
        constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY
    )
    if blessed_model and not same_path(blessed_model, model.uri):
        raise InputError(
            "`model_blessing` is of another model: {blessed_model}, not {uri}. Pass "
            'model_blessing=evaluator.outputs["blessing"], from the Evaluator of this model.',
            blessed_model=blessed_model,
            uri=model.uri,
        )
    if not blessing.has_custom_property(constants.ARTIFACT_PROPERTY_BLESSED_KEY):
        return [
            "The base model was not blessed, as the Evaluator's config has no threshold; add one, "
            "or leave `model_blessing` out."
        ]
    return [] if is_model_blessed(blessing) else ["The base model was not blessed."]


def write_blessing(
    blessing: Artifact, model: Artifact, audit: Audit, split: str, objections: list[str]
) -> None:
    """Blesses `model` if there is no objection. The reason is filed, recorded and logged."""
    rows = (
        f"The figures are held-out, from the split {split!r}"
        if audit.held_out
        else "The figures are not held-out, but from the rows that the policy was fitted on"
    )
    bound = "no upper bound" if audit.gap_bound is None else f"upper bound {audit.gap_bound:.4g}"
    cost = f"mean squared error changes by {audit.error_increase or 0:+.4g}"
    if audit.accuracy is not None:
        cost = f"accuracy {audit.accuracy_before:.4f} before, {audit.accuracy:.4f} after"
    figures = f"{rows}: gap {audit.gap_before:.4g} before, {audit.gap:.4g} after ({bound}); {cost}."
    reason = " ".join(["Not blessed." if objections else "Blessed.", *objections, figures])
    logging.log(logging.WARNING if objections else logging.INFO, "%s", reason)

    file_name = constants.NOT_BLESSED_FILE_NAME if objections else constants.BLESSED_FILE_NAME
    io_utils.write_bytes_file(os.path.join(blessing.uri, file_name), f"{reason}\n".encode())
    blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_BLESSED_KEY, int(not objections))
    blessing.set_string_custom_property("reason", reason)
    # No `current_model_id`: by it the latest-blessed-model resolver would take this model as the
    # next baseline, in place of the Trainer's.
    blessing.set_string_custom_property(
        constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY, model.uri
    )
