"""A policy in TensorFlow ops: from raw scores, groups and keys to what a model returns."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rto_tf.graph import groups, rules
from rto_tf.graph.groups import GroupLookup
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.policy.prefixes import DEFAULT_PREFIX, output_names


class Answers(NamedTuple):
    """What a policy adds to a model's outputs. A regression has no decision."""

    prediction: Any
    decision: Any
    known_group: Any

    def named(self, prefix: str = DEFAULT_PREFIX) -> dict[str, Any]:
        """Returns the outputs that there are, by their names."""
        pairs = zip(output_names(prefix), self, strict=True)
        return {name: values for name, values in pairs if values is not None}


@dataclasses.dataclass(frozen=True, eq=False)
class GraphPolicy:
    """The twin of `Policy`.

    Attributes:
        arrays, known: For each group of `lookup`, and last for any other group: its rule, and
            whether it has been fitted.
    """

    options: Options
    features: tuple[str, ...]
    lookup: GroupLookup
    arrays: rules.Arrays
    known: Any

    @classmethod
    def of(cls, policy: Policy) -> "GraphPolicy":
        """Returns the twin of a policy, whose rule is then a constant of the graph."""
        lookup = GroupLookup(policy.groups, policy.options.regrouping)
        known = np.arange(len(policy.groups) + 1) < len(policy.groups)
        return cls(
            policy.options, policy.group_features, lookup, rules.arrays_of(policy.rule), known
        )

    def encode(
        self, scores: tf.Tensor, columns: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the score column, and each row's group as text and as a number."""
        scores = rules.score_column(scores, self.options.outcome)
        rows = rules.one_per_row(scores, self.options.outcome)
        columns = [groups.shaped_like("groups", column, rows) for column in columns]
        regrouping = self.options.regrouping
        text = self.lookup.text(columns, regrouping.features_among(self.features), regrouping)
        return scores, text, self.lookup.codes(text)

    def predictions(self, scores: tf.Tensor, codes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns h, and which rows have a valid score."""
        valid = rules.is_valid(scores, self.options.outcome)
        if tf.is_tensor(self.known):
            # In a layer's weights, the place of a group that is not fitted may hold anything.
            codes = tf.where(rules.gather(self.known, codes), codes, self.known.shape[0] - 1)
        return rules.predictions(self.options.blank_rule, self.arrays, scores, codes, valid), valid

    def answers(
        self,
        scores: tf.Tensor,
        columns: Sequence[tf.Tensor],
        keys: tf.Tensor | None = None,
        decide: bool = True,
    ) -> Answers:
        """Returns the outputs, given a column of raw values for each group feature."""
        scores, text, codes = self.encode(scores, columns)
        known = rules.gather(self.known, codes)
        if self.options.unknown_group == "error":
            with tf.control_dependencies(groups.require_known(known, text)):
                codes = tf.identity(codes)
        h, valid = self.predictions(scores, codes)
        if not decide or not self.options.outcome.decides:
            return Answers(h, None, known)
        if keys is not None:
            keys = groups.text_of(groups.shaped_like("keys", keys, valid))
        seed, outcome = self.options.decision_seed, self.options.outcome
        return Answers(h, rules.decisions(h, keys, seed, valid, outcome), known)
