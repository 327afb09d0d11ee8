"""Turns one of TFMA's calibration histograms into a group's buckets, or says why it cannot be."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from rto_tf.core.data.scales import ROUNDING, ScoreType, scale_for
from rto_tf.core.messages import InputError, warn
from rto_tf.core.sketch import Histogram, Sketch
from rto_tf.core.types import Floats
from tfx_components.eval_config import BUCKETS

# A group may have this share of its weight in the overflow buckets; any less gets a warning.
MOST_OVERFLOW = 0.01
# Past this logit a probability is within one bucket's width of 0 or 1, so overflow loses nothing.
CERTAIN_LOGIT = math.log(BUCKETS)


@dataclasses.dataclass(frozen=True)
class Buckets:
    """The buckets of a histogram that are in use. Bucket 0 and bucket `count + 1` overflow."""

    left: float
    right: float
    count: int
    numbers: np.ndarray
    weights: Floats
    scores: Floats
    labels: Floats

    @property
    def total(self) -> float:
        """The weight of the slice."""
        return float(self.weights.sum())


def read_buckets(plot: Any) -> Buckets:
    """Reads a CalibrationHistogramBuckets message. Raises ValueError if it makes no sense."""
    if len(plot.buckets) < 3:
        raise InputError("a histogram has {count} buckets", count=len(plot.buckets))
    weights = np.array([bucket.num_weighted_examples.value for bucket in plot.buckets])
    numbers = np.flatnonzero(weights)
    used = [plot.buckets[number] for number in numbers.tolist()]
    # TFMA can file a row one bucket off, so a bucket's score is its mean and not its edges.
    with np.errstate(all="ignore"):
        scores = (
            np.array([b.total_weighted_refined_prediction.value for b in used]) / weights[numbers]
        )
        labels = np.array([b.total_weighted_label.value for b in used]) / weights[numbers]
    left = plot.buckets[0].upper_threshold_exclusive
    right = plot.buckets[-1].lower_threshold_inclusive
    if not (abs(np.concatenate([weights, scores, labels, [left, right]])) < 1e150).all():
        raise InputError("a histogram has a score, a label or a weight that is not finite")
    if left >= right or (weights < 0).any():
        raise InputError("a histogram has a negative weight, or an empty range")
    return Buckets(left, right, len(weights) - 2, numbers, weights[numbers], scores, labels)


def empty_sketch(buckets: Buckets, score_type: ScoreType) -> Sketch:
    """Returns a sketch whose buckets are as wide as these, so that it knows how exact it is."""
    count = min(buckets.count, BUCKETS)
    if not scale_for(score_type).bounded:
        return Sketch(score_type, (buckets.left, buckets.right), count)
    low, high = scale_for(score_type).domain
    count = round(min(count * (high - low) / (buckets.right - buckets.left), BUCKETS))
    return Sketch(score_type, buckets=max(count, 1))


def histogram_of(
    buckets: Buckets, score_type: ScoreType, rows: float, weight_squares: float
) -> Histogram:
    """Returns checked buckets in the form that a sketch is built from."""
    scores, labels = buckets.scores, buckets.labels
    if scale_for(score_type).bounded:
        scores = np.clip(scores, *scale_for(score_type).domain)
    if score_type != "regression":
        labels = np.clip(labels, 0, 1)
    return Histogram(buckets.weights, scores, labels, rows, weight_squares)


def check_buckets(buckets: Buckets, score_type: ScoreType, group: str, remedy: str) -> None:
    """Refuses scores or labels that are not of `score_type`, or that the buckets do not resolve.

    `remedy` is a call of `with_rto_histograms`, with {} where further arguments go.
    """
    least, most = buckets.scores.min(), buckets.scores.max()
    low, high = scale_for(score_type).domain
    floor, ceiling = scale_for(score_type).accepted
    if least < floor or most > ceiling:
        raise ValueError(
            f'Scores must lie in [{low:g}, {high:g}] for score_type="{score_type}", but buckets of '
            f"{group} average from {least:.4g} to {most:.4g}. If these are logits, pass "
            f'score_type="logit" here and to the Evaluator: '
            + remedy.replace("{}", ', score_type="logit"')
        )
    typed = f', score_type="{score_type}"'
    if score_type in ("logit", "margin") and (buckets.left, buckets.right) == (0, 1):
        raise ValueError(
            f'The histogram covers [0, 1], as for probabilities, so with score_type="{score_type}" '
            "the scores pile into its overflow buckets. Give the Evaluator "
            + remedy.replace("{}", typed)
        )
    if score_type != "regression" and (abs(buckets.labels - 0.5) > 0.5 + ROUNDING).any():
        raise InputError(
            "Labels must be 0 or 1, but buckets of {group} average from {min:.4g} to {max:.4g}. "
            "Point the ModelSpec's `label_key` at a 0/1 feature, or pass {@score_type:regression}.",
            group=group,
            min=buckets.labels.min(),
            max=buckets.labels.max(),
        )

    if score_type == "logit":
        low, high = -CERTAIN_LOGIT, CERTAIN_LOGIT
    below = (buckets.numbers == 0) & (buckets.left > low)
    above = (buckets.numbers == buckets.count + 1) & (buckets.right < high)
    share = buckets.weights[below | above].sum() / buckets.total
    if not share:
        return
    if score_type == "regression":
        margin = (max(most, buckets.right) - min(least, buckets.left)) / 2
        typed += f", score_range=({least - margin:.3g}, {most + margin:.3g})"
    message = (
        f"{share:.2%} of the scores of {group} lie in the overflow buckets, outside the "
        f"histogram's range [{buckets.left:g}, {buckets.right:g}]. Widen it: give the Evaluator "
        + remedy.replace("{}", typed)
    )
    if share > MOST_OVERFLOW:
        raise ValueError(message)
    warn(message)
