"""Compares what an exported model answers with what its policy says."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rto_tf.core.data.scales import ROUNDING
from rto_tf.core.policy import DECISION, KNOWN_GROUP, PREDICTION, Policy
from rto_tf.core.rules.draws import draws
from rto_tf.core.types import Bools, Floats


@dataclasses.dataclass(frozen=True)
class Export:
    """An exported model, the signature to run, and what was asked of it.

    Attributes:
        replaced: Whether the answer is written over the score, which is `score_output`.
    """

    path: str
    signature: str
    policy: Policy
    key_feature: str | None
    replaced: bool
    score_output: str

    @property
    def features(self) -> tuple[str, ...]:
        """The group features, then the key."""
        return (*self.policy.group_features, *filter(None, [self.key_feature]))


def wrong_answers(export: Export, scores: Floats, raw: Mapping[str, Any], outputs: Any) -> Bools:
    """Says for each row whether `outputs` depart from the policy, given the base model's scores."""
    policy, rule = export.policy, export.policy.rule_for([None])
    known = policy.known(raw)
    expected = rule.predict(scores, np.zeros(len(scores), dtype=np.int64))
    if known.any():
        expected[known] = policy.predict(scores[known], {name: raw[name][known] for name in raw})
    # The two graphs may round a float32 score differently, and the ramp magnifies that.
    slack = ROUNDING * np.maximum(abs(scores), 1) * policy.rule.steepness

    def column(name: str) -> np.ndarray:
        values = outputs[name] if isinstance(outputs, Mapping) else outputs
        return values.reshape(len(scores), -1)[:, -1]

    answer = column(export.score_output if export.replaced else PREDICTION)
    right = np.ones(len(scores), dtype=bool) if export.replaced else column(KNOWN_GROUP) == known
    if not rule.scale.decides or not export.replaced:
        right &= abs(answer - expected) <= slack + ROUNDING * abs(expected)
    if not rule.scale.decides:
        return ~right

    yes = answer > 0.5 if export.replaced else column(DECISION) == 1
    right &= np.where(yes, expected > 0, expected < 1)
    if export.key_feature:
        keys = raw[export.key_feature]
        keyed = np.array([key not in (None, b"") for key in keys])
        u = draws(len(scores), keys, policy.decision_seed)
        right &= ~keyed | (yes == (u < expected)) | (abs(u - expected) <= slack)
    return ~right
