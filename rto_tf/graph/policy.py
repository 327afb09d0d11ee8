"""A policy in TensorFlow ops: from raw scores, memberships and keys to what a model returns."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rto_tf.graph import groups, rules
from rto_tf.graph.groups import GroupLookup
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.policy.prefixes import DEFAULT_PREFIX, output_names
from rto_tf.rules.rule import Rule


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
        arrays = rules.arrays_of(policy.rule)
        return cls(policy.options, policy.group_features, lookup, arrays, known)

    def answers(
        self,
        scores: tf.Tensor,
        columns: Sequence[tf.Tensor],
        keys: tf.Tensor | None = None,
        decide: bool = True,
    ) -> Answers:
        """Returns the outputs. `columns` are as for `membership`."""
        outcome = self.options.outcome
        scores = rules.score_column(scores, outcome)
        membership, known = self.membership(scores, columns)
        h, valid = self.predictions(scores, membership)
        if not decide:
            return Answers(h, None, known)
        seed = self.options.decision_seed
        decisions = rules.decisions(h, keys, seed, self.options.no_key, valid, outcome)
        return Answers(h, decisions, known)

    def membership(
        self, scores: tf.Tensor, columns: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each row's membership, and whether the policy has a rule for it.

        `columns` hold the input that the rule declares: the raw values of each group feature, or
        else one tensor with a vector for each row.
        """
        if self._blank_rule.reads.is_vector:
            (vectors,) = columns
            vectors = tf.cast(vectors, tf.float64)
            return vectors, self._is_finite(vectors, scores)
        text = self._group_text(scores, columns)
        codes = self.lookup.codes(text)
        known = rules.gather(self.known, codes)
        if self.options.unknown_group == "error":
            with tf.control_dependencies(groups.require_known(known, text)):
                codes = tf.identity(codes)
        return codes, known

    def predictions(self, scores: tf.Tensor, membership: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns h, and which rows have a valid score and, if the rule reads one, vector."""
        valid = rules.is_valid(scores, self.options.outcome)
        if self._blank_rule.reads.is_vector:
            valid &= self._is_finite(membership, scores)
        elif tf.is_tensor(self.known):
            # In a layer's weights, the place of a group that is not fitted may hold anything.
            unknown = self.known.shape[0] - 1
            membership = tf.where(rules.gather(self.known, membership), membership, unknown)
        return rules.predictions(self._blank_rule, self.arrays, scores, membership, valid), valid

    def encode(
        self, scores: tf.Tensor, columns: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the score column, and each row's true group as text and as a number.

        `columns` hold the raw values of each group feature, whatever the rule reads.
        """
        scores = rules.score_column(scores, self.options.outcome)
        text = self._group_text(scores, columns)
        return scores, text, self.lookup.codes(text)

    @functools.cached_property
    def _blank_rule(self) -> Rule:
        return self.options.blank_rule

    def _group_text(self, scores: tf.Tensor, columns: Sequence[tf.Tensor]) -> tf.Tensor:
        rows = rules.one_per_row(scores, self.options.outcome)
        columns = [rules.column_like("groups", column, rows) for column in columns]
        regrouping = self.options.regrouping
        return self.lookup.text(columns, regrouping.features_among(self.features), regrouping)

    def _is_finite(self, vectors: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        rows = rules.one_per_row(scores, self.options.outcome)
        is_finite = tf.reduce_all(tf.math.is_finite(vectors), 1)
        return groups.shaped_like(self._blank_rule.reads.name, is_finite, rows)
