"""Works out, before anything is written, how each signature of a source will be wrapped."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from rto_tf.core.attachments import Attachment, read_score_column
from rto_tf.core.checks import check_choice
from rto_tf.core.data.groups import input_names
from rto_tf.core.messages import Message, warn
from rto_tf.core.policy import Policy
from rto_tf.core.prefixes import DEFAULT_PREFIX, check_prefix
from rto_tf.serving.agreement import Mode, Promise
from rto_tf.serving.features import Witness, read_wanted
from rto_tf.serving.real_requests import RealRequests, warn_of_absent_features
from rto_tf.serving.scores import find_score, read_score_outputs
from rto_tf.serving.signatures import plan_signature, read_signature_names
from rto_tf.serving.source import Source
from rto_tf.serving.warmup import Warmup, is_classify_or_regress, read_warmup
from rto_tf.serving.wrapper import Wrapping


@dataclasses.dataclass(frozen=True)
class Plan:
    """A source and a policy, how each signature is wrapped, and the real requests to check on."""

    source: Source
    policy: Policy
    attachment: Attachment
    wrappings: dict[str, Wrapping]
    warmup: Warmup
    real: Sequence[RealRequests]


def plan_export(
    source: Source,
    policy: Policy,
    *,
    group_features: Any = None,
    key_feature: Any = None,
    feature_dtypes: Any = None,
    score_output: Any = None,
    signatures: Any = None,
    mode: Any = "add",
    score_column: Any = None,
    prefix: Any = DEFAULT_PREFIX,
    real: Sequence[RealRequests] = (),
    witnesses: Sequence[Witness] = (),
) -> Plan:
    """Checks the arguments of `append_to_saved_model` against the source, and returns the plan.

    `real` and `witnesses` are what a pipeline knows of requests, besides the warm-up records.
    """
    check_choice("mode", mode, Mode)
    column, prefix = read_score_column(score_column), check_prefix(prefix)
    source.check_room_for(prefix)
    groups = input_names(policy.group_features, len(policy.feature_dtypes), group_features)
    wanted = read_wanted(groups, policy.options, key_feature, feature_dtypes)
    names = read_signature_names(source, signatures)
    named_scores = read_score_outputs(score_output, names)

    warmup = read_warmup(source.folder)
    requests = [request for _, calls in warmup for request in calls]
    recorded = RealRequests(Message("the source's warm-up records"), requests)
    real, witnesses = [*real, recorded], [*witnesses, recorded.witness(source, names)]

    wrappings = {}
    for name in names:
        signature = plan_signature(source, name, wanted, policy, witnesses)
        sent = [inputs for each in real for inputs in each.to(name)]
        score = find_score(
            source, signature, named_scores[name], column, policy.options.scale, sent
        )
        wrappings[name] = Wrapping(
            signature, Promise(policy, score, mode, prefix), source.drawn_outputs
        )
    outputs = sorted({wrapping.promise.score.output for wrapping in wrappings.values()})
    attachment = Attachment(policy.options, prefix, outputs, column, wanted.key, mode)
    attachment.check_beside(source.attached)
    for wrapping in wrappings.values():
        warn_of_absent_features(wrapping.signature, witnesses)
        _warn_about_clients(wrapping)
    return Plan(source, policy, attachment, wrappings, warmup, real)


def _warn_about_clients(wrapping: Wrapping) -> None:
    signature, promise = wrapping.signature, wrapping.promise
    inputs, outputs = set(signature.definition.inputs), set(signature.definition.outputs)
    if promise.mode == "add":
        if signature.examples and is_classify_or_regress(inputs, outputs):
            warn(
                "TF Serving refuses Classify and Regress calls to a signature with added outputs, "
                "so {name!r} will take only Predict calls. To keep them, pass {@mode:replace}.",
                name=signature.name,
            )
        return
    if siblings := sorted(outputs - {promise.score.output}):
        warn(
            "In signature {name!r} only {output!r} is replaced. These outputs stay unadjusted, "
            "and may contradict it: {siblings!L}.",
            name=signature.name,
            output=promise.score.output,
            siblings=siblings,
        )
    if signature.added:
        warn(
            "Signature {name!r} has new inputs, which its clients must now send: {added!l}.",
            name=signature.name,
            added=[feature.name for feature in signature.added],
        )
