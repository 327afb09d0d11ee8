"""The rule and the draws in TensorFlow ops. core/rules/ holds their twins."""

import math

import tensorflow as tf

from rto_tf.core.data.inputs import score_columns
from rto_tf.core.data.scales import Scale
from rto_tf.core.rules.draws import STEPS
from rto_tf.core.rules.ramp import Ramp


def score_column(scores: tf.Tensor, scale: Scale) -> tf.Tensor:
    """Returns one float64 score a row, of shape (n,) or (n, 1) as the rank of `scores` is."""
    if scores.shape.rank is None or scores.shape[1:].as_list() == [None]:
        # A width that is not known while tracing counts as one column.
        # If it is wider, there are more scores than groups, and `select` fails.
        scores = tf.reshape(scores, [-1, 1])
    columns = score_columns(scores.shape.as_list(), scale)
    scores = tf.cast(scores, tf.float64)
    if columns == 1:
        return scores
    return scores[:, 1:] - scores[:, :1] if scale.logistic else scores[:, 1:]


def is_valid(scores: tf.Tensor, scale: Scale) -> tf.Tensor:
    """Says for each score whether it is finite and within its type."""
    low, high = scale.accepted
    middle = (low + high) / 2
    return tf.abs(scores - middle if middle else scores) <= constant(high - middle)


def f_of(scores: tf.Tensor, rule: Ramp) -> tf.Tensor:
    """Returns f, the scale on which thresholds live."""
    x = tf.sigmoid(scores) if rule.scale.logistic else scores
    return x if rule.scale.gain == 1 else x * constant(rule.scale.gain) + constant(rule.offset)


def base_of(scores: tf.Tensor, rule: Ramp) -> tf.Tensor:
    """Returns the base model's decisions as 0 or 1; for regression, its scores."""
    if not rule.scale.decides:
        return scores
    return tf.cast(
        (tf.sigmoid(scores) if rule.scale.logistic else scores) > rule.scale.cutoff, tf.float64
    )


def ramp(f: tf.Tensor, thresholds: tf.Tensor, gamma: float, low: float, high: float) -> tf.Tensor:
    """Returns h = clip((f - t) / γ, low, high)."""
    return tf.raw_ops.ClipByValue(
        t=(f - thresholds) / constant(gamma),
        clip_value_min=constant(low),
        clip_value_max=constant(high),
    )


def predictions(
    scores: tf.Tensor, thresholds: tf.Tensor, rule: Ramp, valid: tf.Tensor
) -> tf.Tensor:
    """Returns h, and NaN in each row that is not valid."""
    thresholds = select(valid, thresholds, scores)
    h = ramp(f_of(scores, rule), thresholds, rule.gamma, rule.scale.low, rule.scale.high)
    return tf.where(valid, h, constant(math.nan))


def decisions(h: tf.Tensor, keys: tf.Tensor | None, seed: int, valid: tf.Tensor) -> tf.Tensor:
    """Returns `u < h` as 0 or 1, and -1 in each row that is not valid. `keys` is text."""
    # A global seed would make every replica repeat the same draws, and op determinism refuses an
    # unseeded RandomUniform. A seed from the system's entropy is fresh under both.
    entropy = tf.raw_ops.NonDeterministicInts(shape=[2], dtype=tf.int64)
    u = tf.raw_ops.StatelessRandomUniform(shape=tf.shape(h), seed=entropy, dtype=tf.float64)
    if keys is not None:
        hashed = tf.cast(tf.strings.to_hash_bucket_strong(keys, STEPS, [seed, 0]), tf.float64)
        u = select(tf.equal(keys, ""), u, hashed * constant(1 / STEPS))
    return tf.where(valid, tf.cast(u < h, tf.int64), tf.constant(-1, tf.int64))


def select(condition: tf.Tensor, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """`tf.where` without broadcasting: a request with one group for many scores must fail."""
    return tf.raw_ops.Select(condition=condition, x=first, y=second)


def constant(value: float | tf.Tensor) -> tf.Tensor:
    """Returns a float64 tensor. Left to itself, TensorFlow may round a Python float to float32."""
    return tf.convert_to_tensor(value, tf.float64)
