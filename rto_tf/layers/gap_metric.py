"""The gap between the groups' rates, as a Keras metric."""

import keras
import tensorflow as tf


class GapMetric(keras.metrics.Metric):
    """The largest rate less the smallest, among the groups seen since the last reset."""

    def __init__(self, groups: int):
        super().__init__(name="gap", dtype="float64")
        # Σ weight and Σ weight·h for each group.
        self._sums = self.add_variable((2, groups), "zeros", dtype="float64", name="sums")

    def update_state(self, h: tf.Tensor, codes: tf.Tensor, weights: tf.Tensor) -> None:
        """Adds a batch."""
        count = self._sums.shape[1]
        sums = [tf.math.unsorted_segment_sum(v, codes, count) for v in (weights, weights * h)]
        self._sums.assign_add(tf.stack(sums))

    def result(self) -> tf.Tensor:
        """Returns the gap; NaN before any row."""
        weights, sums = tf.unstack(self._sums.value)
        rates = tf.boolean_mask(sums / weights, weights > 0)
        gap = tf.reduce_max(rates) - tf.reduce_min(rates)
        return tf.where(tf.size(rates) > 0, gap, tf.constant(float("nan"), tf.float64))
