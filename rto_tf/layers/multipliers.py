"""A layer's variables, and the graph code that reads and steps them."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rto_tf.core.options import Options
from rto_tf.core.types import Floats, Group, Ints
from rto_tf.layers import graph_rule, sgd

_COLUMN = tf.TensorSpec([None], tf.float64)
STEP_SIGNATURE = (_COLUMN, tf.TensorSpec([None], tf.int32), _COLUMN, tf.TensorSpec([], tf.bool))


class Multipliers:
    """λ and μ for each group, and the state of their training.

    The variables belong to the layer. Their order and shapes are part of the `.keras` format.
    """

    def __init__(self, layer: keras.layers.Layer, vocabulary: Sequence[Group], options: Options):
        def variable(name: str, *shape: int, **more: Any) -> keras.Variable:
            return layer.add_weight(
                name=name, shape=shape, initializer="zeros", dtype="float64", autocast=False, **more
            )

        count = len(vocabulary)
        self.vocabulary, self._options, self._rule = tuple(vocabulary), options, options.ramp
        self.lam = variable("lambda", count, constraint=keras.constraints.NonNeg())
        self.mu = variable("mu", count, constraint=keras.constraints.NonNeg())
        # 1 for each group that has been fitted. The last slot stands for all other groups.
        self.fitted = variable("fitted", count + 1, trainable=False)
        self.state = variable("sgd_state", len(sgd.State._fields), count, trainable=False)
        # ν; under rho="labels" it is NaN until it has been found.
        self.nu = variable("nu", trainable=False)
        self.reset(np.nan if options.rho == "labels" else 0.0)

    def reset(self, nu: float) -> None:
        """Returns to the start of training."""
        for variable in (self.lam, self.mu, self.fitted, self.state):
            variable.assign(np.zeros(variable.shape))
        self.nu.assign(np.float64(nu))

    def assign(self, slots: Ints, thresholds: Floats) -> None:
        """Gives the groups with these indices their thresholds. All others become unfitted."""
        values, fitted = np.zeros(self.lam.shape), np.zeros(self.fitted.shape)
        values[slots], fitted[slots] = thresholds, 1
        self.lam.assign(np.maximum(values, 0))
        self.mu.assign(np.maximum(-values, 0))
        self.fitted.assign(fitted)

    def thresholds(self) -> dict[Group, float]:
        """Returns the threshold of each fitted group."""
        with tf.init_scope():
            values, fitted = self.lam.numpy() - self.mu.numpy(), self.fitted.numpy()
        return {self.vocabulary[k]: float(values[k]) for k in np.flatnonzero(fitted).tolist()}

    def is_fitted(self) -> bool:
        """Says whether any group has been fitted. While tracing, it speaks of that moment."""
        with tf.init_scope():
            return bool(self.fitted.numpy().any())

    def row_thresholds(self, codes: tf.Tensor) -> tf.Tensor:
        """Returns each row's threshold, 0 for an unknown group. No gradient reaches λ or μ."""
        thresholds = tf.stop_gradient(self.lam.value - self.mu.value)
        return tf.gather(tf.pad(thresholds, [[0, 1]]), codes)

    def row_known(self, codes: tf.Tensor) -> tf.Tensor:
        """Says for each row whether its group has been fitted."""
        return tf.cast(tf.gather(self.fitted.value, codes), tf.bool)

    def step(
        self, scores: tf.Tensor, codes: tf.Tensor, weights: tf.Tensor, forget: tf.Tensor
    ) -> tf.Tensor:
        """Takes one step, and returns the most that it may have moved a rate.

        Rows must be valid or have weight 0. With `forget`, earlier batches count for nothing
        in the estimates, so the step is a full one on this batch.
        """
        rule, rho = self._rule, self._options.rho
        scores, codes, weights = map(sgd.padded, (scores, codes, weights))
        thresholds = self.lam.value - self.mu.value
        state = sgd.State(*tf.unstack(self.state.value))
        kept = 1 - tf.cast(forget, tf.float64)
        state = state._replace(seen=state.seen * kept, base=state.base * kept)
        sums = sgd.batch_sums(
            graph_rule.f_of(scores, rule),
            graph_rule.base_of(scores, rule),
            codes,
            weights,
            thresholds,
            state.move,
            tf.constant([rule.gamma, rule.scale.low, rule.scale.high], tf.float64),
        )
        new, state, nu = sgd.update(
            thresholds,
            state,
            sums,
            graph_rule.constant(self._options.epsilon),
            graph_rule.constant(0.0 if isinstance(rho, str) else rho),
            tf.identity(self.nu.value),
            learn_rho=isinstance(rho, str),
            learn_nu=rho == "preserve",
        )
        self.lam.value.assign(tf.nn.relu(new))
        self.mu.value.assign(tf.nn.relu(-new))
        self.state.value.assign(tf.stack(state))
        self.nu.value.assign(nu)
        present = tf.pad(tf.cast(sums.weight > 0, tf.float64), [[0, 1]])
        self.fitted.value.assign(tf.maximum(self.fitted.value, present))
        # A slope measured in a gap says nothing of the ramp that may lie just ahead.
        slopes = tf.maximum(state.slope, max(1.0, 0.01 / rule.gamma))
        return tf.reduce_max(tf.abs(new - thresholds) * slopes)
