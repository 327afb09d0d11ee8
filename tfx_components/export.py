"""Appends the fitted policy to the evaluated model, using what the pipeline knows of requests."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from rto_tf.core.messages import Message
from rto_tf.core.policy import Policy
from rto_tf.serving.agreement import Promise
from rto_tf.serving.append import write_export
from rto_tf.serving.features import Witness, witness_of
from rto_tf.serving.plan import Plan, plan_export
from rto_tf.serving.signatures import read_signature_names
from rto_tf.serving.source import open_source
from tfx_components import evaluated_model, real_data
from tfx_components.evaluation import Evaluation


@dataclasses.dataclass(frozen=True)
class Export:
    """An exported model, and the signature of it that held-out rows are sent to.

    Attributes:
        caveats: What could not be checked about it.
    """

    base_path: str
    path: str
    signature: str
    promise: Promise
    key_feature: str | None
    caveats: Sequence[Message]

    @property
    def features(self) -> tuple[str, ...]:
        """The group features, then the key."""
        return (*self.promise.policy.group_features, *filter(None, [self.key_feature]))


def export_model(
    base_path: str,
    path: str,
    policy: Policy,
    evaluation: Evaluation,
    arguments: Mapping[str, Any],
    records: list[bytes],
    schema: Witness | None,
) -> Export:
    """Writes the model at `path`. `arguments` are those of `rto_tf.append_to_saved_model`."""
    source = open_source(base_path)
    evaluated_model.check_groups_are_raw(source, evaluation, policy)
    names = read_signature_names(source, arguments.get("signatures"))
    scores = evaluated_model.score_outputs(source, evaluation, names, arguments.get("score_output"))
    plan = plan_export(
        source,
        policy,
        **{**arguments, "score_output": scores},
        real=[real_data.requests_of(records, source, names)],
        witnesses=[*filter(None, [schema]), witness_of(real_data.EXAMPLES, records)],
    )
    caveats = _caveats(plan, unverified=write_export(plan, path))
    evaluated = evaluated_model.evaluated_signature(evaluation)
    name = evaluated if evaluated in names else names[0]
    promise = plan.wrappings[name].promise
    return Export(base_path, path, name, promise, arguments.get("key_feature"), caveats)


def _caveats(plan: Plan, unverified: list[str]) -> list[Message]:
    caveats = []
    keys = (wrapping.signature.key for wrapping in plan.wrappings.values())
    if assumed := next((key for key in keys if key and key.is_assumed), None):
        caveats.append(
            Message(
                "Text was assumed for {@key_feature} {key!r}, as no schema or record shows its "
                "type; if it is a number, every request will fail. Check its name, and pass "
                "{@schema}, {@examples} or {@feature_dtypes}.",
                key=assumed.name,
            )
        )
    if unverified:
        caveats.append(
            Message(
                "The answers of {names!l} were not verified before the export, as the model gave "
                "no usable, repeatable score for the requests at hand.",
                names=unverified,
            )
        )
    return caveats
