"""Judges the exported model, and writes its blessing with the reason."""

from __future__ import annotations

import os
from collections.abc import Sequence

from absl import logging
from tfx.components.evaluator import constants
from tfx.components.util.model_utils import is_model_blessed
from tfx.types import Artifact
from tfx.utils import io_utils

from rto_tf.base.messages import InputError, Message
from rto_tf.review.audit_result import Audit
from rto_tf.review.compare_result import Changes
from rto_tf.review.verdict import MIN_COMPARED_SHARE, Limit, Verdict
from tfx_components.audits import Audits
from tfx_components.evaluation import same_path


def faults_of_base(blessing: Artifact | None, model: Artifact) -> dict[str, Limit]:
    """Returns why the base model's blessing stands in the way, if it does."""
    if blessing is None:
        return {}
    blessed_model = blessing.get_string_custom_property(
        constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY
    )
    if blessed_model and not same_path(blessed_model, model.uri):
        raise InputError(
            "{@model_blessing} is of another model: {blessed_model}, not {uri}. Pass "
            'model_blessing=evaluator.outputs["blessing"], from the Evaluator of this model.',
            uri=model.uri,
        )
    if not blessing.has_custom_property(constants.ARTIFACT_PROPERTY_BLESSED_KEY):
        message = Message(
            "The base model was not blessed, as the Evaluator's config has no threshold; add one, "
            "or leave {@model_blessing} out."
        )
        return {"base_model": Limit(status="undecided", message=message)}
    refused = Limit(status="breached", message=Message("The base model was not blessed."))
    return {} if is_model_blessed(blessing) else {"base_model": refused}


def faults_of_export(audits: Audits, served: str, evaluated: str) -> dict[str, Limit]:
    """Returns why the signature `served` may not do what the audits say, if there is a reason."""
    if audits.wrong_rows:
        message = Message(
            "The exported model disagrees with the policy on {rows:,} held-out rows: it does not "
            "serve the scores or the groups that were evaluated.",
            rows=audits.wrong_rows,
        )
        return {"export": Limit(status="breached", message=message)}
    if served == evaluated or audits.held_out:
        return {}
    message = Message(
        "The Evaluator ran the signature {evaluated!r}, and nothing shows that {served!r} gives "
        "the same scores. Pass {@examples}, or evaluate {served!r}."
    )
    return {"export": Limit(status="undecided", message=message)}


def remarks_on(changes: Changes | None, limit: float | None) -> list[Message]:
    """Says what changed from the baseline, or that a limit had none to apply to."""
    if changes:
        template = "{share:.2%} of the rows get another answer than under the baseline, {id}."
        return [Message(template, share=changes.changed_share, id=changes.old.id)]
    absent = Message("There is no baseline yet, so {@max_changed_share} was not checked.")
    return [] if limit is None else [absent]


def write_blessing(
    blessing: Artifact,
    model: Artifact,
    trained_id: int,
    audits: Audits,
    verdict: Verdict,
    split: str,
    remarks: Sequence[Message],
) -> None:
    """Blesses `model` if the verdict is "met". The reason is filed, recorded and logged."""
    sentences = ["Blessed." if verdict else "Not blessed.", *verdict.objections]
    sentences += [_figures(audits.audit, split), *remarks]
    if not verdict or verdict.compared_share < MIN_COMPARED_SHARE:
        sentences.append(f"The verdict is {verdict.status}. {verdict.scope}")
    absent = [group for group in audits.audit.policy.groups if group not in audits.audit.groups]
    if absent and verdict:
        template = "The split {split!r} has no rows of {absent!l}."
        sentences.append(Message(template, split=split, absent=absent))
    reason = " ".join(map(str, [*sentences, *audits.caveats]))
    logging.log(logging.INFO if verdict and not audits.caveats else logging.WARNING, "%s", reason)

    file_name = constants.BLESSED_FILE_NAME if verdict else constants.NOT_BLESSED_FILE_NAME
    io_utils.write_bytes_file(os.path.join(blessing.uri, file_name), f"{reason}\n".encode())
    blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_BLESSED_KEY, int(bool(verdict)))
    blessing.set_string_custom_property("status", verdict.status)
    blessing.set_float_custom_property("compared_share", float(verdict.compared_share))
    blessing.set_string_custom_property("reason", reason)
    blessing.set_string_custom_property(
        constants.ARTIFACT_PROPERTY_CURRENT_MODEL_URI_KEY, model.uri
    )
    # The latest-blessed-model resolver takes the model of this id as the next run's baseline,
    # which must be the Trainer's and not our copy of it.
    blessing.set_int_custom_property(constants.ARTIFACT_PROPERTY_CURRENT_MODEL_ID_KEY, trained_id)


def _figures(audit: Audit, split: str) -> Message:
    rows = Message("not held-out, but from the rows that the policy was fitted on")
    if audit.held_out:
        rows = Message("held-out, from the split {split!r}")
    bound = Message("no upper bound")
    if audit.gap_bound is not None:
        bound = Message("upper bound {audit.gap_bound:.4g}")
    cost = Message("mean squared error changes by {audit.error_increase:+.4g}")
    if audit.accuracy is not None:
        template = "accuracy {audit.accuracy_before:.4f} before, {audit.accuracy:.4f} after"
        cost = Message(template, audit=audit)
    return Message(
        "The figures are {rows}: gap {audit.gap_before:.4g} before, {audit.gap:.4g} after "
        "({bound}); {cost}.",
        rows=rows,
        bound=bound,
        cost=cost,
    )
