"""What an `RTOLayer` does to tensors, apart from the Keras interface around it."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.core.data import inputs
from rto_tf.core.data.groups import is_table, named_columns, parts_of
from rto_tf.core.messages import InputError
from rto_tf.core.options import Options
from rto_tf.core.policy import DECISION, KNOWN_GROUP, PREDICTION
from rto_tf.core.types import Group
from rto_tf.layers import columns, graph_rule, graph_values
from rto_tf.layers.keras2 import refuse_keras2
from rto_tf.layers.multipliers import STEP_SIGNATURE, Multipliers
from rto_tf.layers.step_function import StepFunction


class Engine:
    """A layer's options and groups. It has variables and a table once the groups are known."""

    def __init__(self, layer: keras.layers.Layer, options: Options, features: tuple[str, ...]):
        self._layer = layer
        self.options, self.features = options, features
        self.dtypes: tuple[str, ...] = ()
        self.vocabulary: tuple[Group, ...] = ()
        self.step = tf.function(self._step, input_signature=STEP_SIGNATURE, autograph=False)
        self.train_step = StepFunction(self._step_arguments, self.step)

    @property
    def arity(self) -> int | None:
        """The number of group features, where that is known."""
        return len(parts_of(self.vocabulary[0]) if self.vocabulary else self.features) or None

    def set_vocabulary(self, vocabulary: tuple[Group, ...], dtypes: tuple[str, ...]) -> None:
        """Makes the variables and the table. It is called once."""
        # Keras locks a layer once a model is built around it, which may be before `adapt` has
        # found the groups.
        self._layer._tracker.unlock()
        with tf.init_scope():
            self.multipliers = Multipliers(self._layer, vocabulary, self.options)
            self.table = graph_values.group_table(vocabulary)
        # An export finds the table only as an attribute of the layer.
        self._layer._table = self.table
        self._layer.built = True
        self.vocabulary, self.dtypes = vocabulary, dtypes

    def require_fitted(self) -> None:
        """Refuses a layer that has no thresholds yet."""
        if not self.vocabulary or not self.multipliers.is_fitted():
            raise InputError(
                "The RTOLayer {layer!r} is not fitted, so it has no thresholds. Call `adapt`, or "
                "`fit` on the appended model, or use `RTOLayer.from_policy`.",
                layer=self._layer.name,
            )

    def resources(self) -> list[Any]:
        """Returns what a SavedModel's root must track for `outputs` to run in a server."""
        state = self.multipliers
        return [self.table, state.lam.value, state.mu.value, state.fitted.value]

    def tensors(self, scores: Any, groups: Any) -> tuple[Any, list[Any]]:
        """Returns the scores, and a column for each group feature, as tensors."""
        parts = columns.group_columns(groups, self.features, self.arity)
        refuse_keras2(scores, *parts)
        if is_table(groups):
            # From here on the order of the columns is fixed, whatever order a dict has.
            self.features = named_columns(groups, self.features)[0]
        return columns.score_tensor(scores), [columns.value_tensor("groups", p) for p in parts]

    def predictions(self, scores: Any, groups: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns h, and which rows have a known group, and which a valid score."""
        refuse_keras2(scores)
        self.require_fitted()
        scores, text, codes = self._encode(scores, groups)
        known = self.multipliers.row_known(codes)
        if self.options.unknown_group == "error":
            with tf.control_dependencies(graph_values.require_known(known, text)):
                codes = tf.identity(codes)
        valid = graph_rule.is_valid(scores, self.options.scale)
        thresholds = self.multipliers.row_thresholds(codes)
        return (
            graph_rule.predictions(scores, thresholds, self.options.ramp, valid),
            known,
            valid,
        )

    def outputs(self, scores: Any, groups: Any, keys: Any) -> dict[str, tf.Tensor]:
        """Returns the outputs that an appended model adds."""
        h, known, valid = self.predictions(scores, groups)
        if not self.options.scale.decides:
            return {PREDICTION: h, KNOWN_GROUP: known}
        if keys is not None:
            keys = graph_values.shaped_like("keys", columns.value_tensor("keys", keys), h)
            keys = graph_values.text_of(keys)
        decisions = graph_rule.decisions(h, keys, self.options.decision_seed, valid)
        return {PREDICTION: h, DECISION: decisions, KNOWN_GROUP: known}

    def usable_rows(
        self, scores: Any, groups: Any, sample_weight: Any = None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns flat scores, group indices and weights, all 0 in a row that cannot be used."""
        scores, _, codes = self._encode(scores, groups)
        weights = tf.ones_like(scores)
        if sample_weight is not None:
            weights = tf.cast(columns.score_tensor(sample_weight), tf.float64)
            weights = graph_values.shaped_like("sample_weight", weights, scores)
        usable = graph_rule.is_valid(scores, self.options.scale)
        usable &= (codes < len(self.vocabulary)) & (weights > 0) & tf.math.is_finite(weights)
        scores, codes, weights = (
            tf.reshape(graph_rule.select(usable, column, tf.zeros_like(column)), [-1])
            for column in (scores, codes, weights)
        )
        return scores, codes, weights

    def _encode(self, scores: Any, groups: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the score column, and each row's group as text and as an index."""
        scores, parts = self.tensors(scores, groups)
        scores = graph_rule.score_column(scores, self.options.scale)
        parts = [graph_values.shaped_like("groups", part, scores) for part in parts]
        text = graph_values.joined([graph_values.text_of(part) for part in parts])
        return scores, text, self.table.lookup(text)

    def _step(self, *arguments: tf.Tensor) -> tf.Tensor:
        return self.multipliers.step(*arguments)

    def require_trainable(self) -> None:
        """Refuses a layer that cannot take a step on a batch alone."""
        if not self.vocabulary:
            raise InputError(
                "The layer has no {@vocabulary}, and a single pass over batches cannot find one. "
                "Pass {@vocabulary}, or call `adapt` first."
            )
        with tf.init_scope():
            if np.isnan(self.multipliers.nu.numpy()):
                raise InputError("{@rho:labels} needs all labels at once. Call `adapt` first.")

    def _step_arguments(
        self, scores: Any, groups: Any, sample_weight: Any = None
    ) -> tuple[Any, ...]:
        self.require_trainable()
        if tf.executing_eagerly():
            rows = len(inputs.read_scores(scores, self.options.scale))
            if sample_weight is not None:
                inputs.read_weights(sample_weight, rows)
        return *self.usable_rows(scores, groups, sample_weight), False
