"""A layer's gap under its criterion: on a whole sample, and over the batches so far."""

import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.base.messages import warn
from rto_tf.base.types import Floats
from rto_tf.data.groups import strata_of
from rto_tf.data.sample import RateName, Sample
from rto_tf.graph.rules import select
from rto_tf.layers import sgd
from rto_tf.layers.batches import step_specs
from rto_tf.layers.layer import RTOLayer
from rto_tf.policy.fitter import gap_under
from rto_tf.stats.gaps import gap_of_sums


class Gap:
    """Measures one layer. A batch is its scores, slots, weights and labels.

    Attributes:
        measure: Adds a batch to `metric`, and returns its result.
        learn: `measure`, and then a step of SGD.
    """

    def __init__(self, layer: RTOLayer, name: str) -> None:
        self.layer, self.name, batch = layer, name, step_specs(layer.options.outcome)
        self.measure = tf.function(self._measure, input_signature=batch, autograph=False)
        self.learn = tf.function(self._learn, input_signature=batch, autograph=False)

    @functools.cached_property
    def metric(self) -> "GapMetric":
        """The running gap. It can be made only once the layer knows its groups."""
        with tf.init_scope():
            return GapMetric(self.layer, self.name)

    def on(self, sample: Sample) -> float:
        """Returns the gap on these rows; NaN, with a warning, if no groups can be compared."""
        options = self.layer.options
        if sample.groups:
            options.fairness.require_labels(sample)
            strata = sample.strata(options.goal.within)
            rates: list[RateName] = options.fairness.rates or ["rate"]
            for rate in rates:
                if (np.bincount(strata[sample.has_rate(rate)]) > 1).any():
                    return gap_under(self.layer.rule_for(sample.groups), sample, options)
        warn(
            "`{name}` is NaN, as the rows hold no two groups that {@criterion:{criterion}} can "
            "compare; they hold {groups!l}. If they come from `validation_split`, which takes the "
            "last rows, shuffle the rows first.",
            name=self.name,
            criterion=options.criterion,
            groups=sample.groups,
        )
        return math.nan

    def _measure(self, scores: Any, slots: Any, weights: Any, labels: Any) -> tf.Tensor:
        if (outcome := self.layer.options.outcome).unordered:
            scores = tf.ensure_shape(scores, [None, outcome.count])
        h, _ = self.layer.graph_policy().predictions(scores, slots)
        self.metric.update_state(select(weights > 0, h, tf.zeros_like(h)), slots, weights, labels)
        return self.metric.result()

    def _learn(self, scores: Any, slots: Any, weights: Any, labels: Any) -> tf.Tensor:
        gap = self._measure(scores, slots, weights, labels)
        counted = sgd.counted(self.layer.options, weights, labels)
        self.layer.train_step.function(scores, slots, counted, False)
        return gap


def with_largest(gaps: dict[str, Any]) -> dict[str, Any]:
    """Returns the policies' gaps, and the largest as `gap`. That is NaN if any of them is."""
    if len(gaps) < 2:
        return gaps
    if tf.executing_eagerly():
        return {"gap": float(np.max(list(gaps.values()))), **gaps}
    return {"gap": functools.reduce(tf.maximum, gaps.values()), **gaps}


class GapMetric(keras.metrics.Metric):
    """The largest difference in a rate between two groups of a stratum, since the last reset.

    It is NaN until two groups have rows, and for whole distributions, which sums cannot compare.
    """

    def __init__(self, layer: RTOLayer, name: str):
        super().__init__(name=name, dtype="float64")
        options, vocabulary = layer.options, layer.slots
        fairness, self._outcome = options.fairness, options.outcome
        # For each rate or outcome, the label of the rows that count, or None if all do.
        self._labels: list[int | None] = [*fairness.error_rates.values()]
        if fairness.one_rate == "rate":
            self._labels = [None] * (self._outcome.count or 1)
        self._strata = strata_of(vocabulary.groups, vocabulary.features, options.goal.within)
        # For each rate, each group's Σ weight and Σ weight·h.
        shape = (len(self._labels), 2, len(vocabulary.groups))
        self._sums = self.add_variable(shape, "zeros", dtype="float64", name="sums")

    def update_state(self, h: Any, slots: Any, weights: Any, labels: Any) -> None:
        """Adds a batch."""
        shares = {None: 1, 1: labels, 0: 1 - labels}
        counted = [weights * shares[label] for label in self._labels]
        if counted:
            each, values = tf.stack(counted), tf.transpose(h)
            columns = tf.stack([each, each * values], axis=1)
            sums = tf.math.unsorted_segment_sum(tf.transpose(columns), slots, len(self._strata))
            self._sums.assign_add(tf.transpose(sums))

    def result(self) -> tf.Tensor:
        """Returns the gap."""

        def gap(sums: Floats) -> Floats:
            weights, totals = sums[:, 0], sums[:, 1]
            if self._outcome.several:
                totals = self._outcome.compared(totals.T).T
            return np.array(
                gap_of_sums(weights[: len(totals)], totals, self._strata, self._outcome)
            )

        return tf.reshape(tf.numpy_function(gap, [tf.identity(self._sums.value)], tf.float64), ())
