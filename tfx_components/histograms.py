"""Turns one of TFMA's calibration histograms into a group's buckets, or says why it cannot be."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rto_tf.core.data.regrouping import Regrouping
from rto_tf.core.data.scales import ROUNDING, Scale
from rto_tf.core.messages import InputError, Message, warn
from rto_tf.core.sketch import Histogram, Sketch
from rto_tf.core.types import Floats
from tfx_components.advice import ConfigLine
from tfx_components.eval_config import BUCKETS, PROBABILITY_RANGE

# A group may have this share of its weight in the overflow buckets; any less gets a warning.
MOST_OVERFLOW = 0.01
# Past this logit a probability is within one bucket's width of 0 or 1, so overflow loses nothing.
CERTAIN_LOGIT = math.log(BUCKETS)


@dataclasses.dataclass(frozen=True)
class Plot:
    """A calibration plot's buckets that are in use. Buckets 0 and `count + 1` overflow."""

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

    @staticmethod
    def joined(plots: Sequence[Plot]) -> Plot:
        """Returns the plot of the rows of several slices. A bucket may come more than once."""
        columns = ("numbers", "weights", "scores", "labels")
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(plot, name) for plot in plots]) for name in columns
        }
        return dataclasses.replace(plots[0], **joined)


def read_plot(message: Any) -> Plot:
    """Reads a CalibrationHistogramBuckets message. Raises ValueError if it makes no sense."""
    if len(message.buckets) < 3:
        raise InputError("a histogram has {count} buckets", count=len(message.buckets))
    weights = np.array([bucket.num_weighted_examples.value for bucket in message.buckets])
    numbers = np.flatnonzero(weights)
    used = [message.buckets[number] for number in numbers.tolist()]
    # TFMA can file a row one bucket off, so a bucket's score is its mean and not its edges.
    with np.errstate(all="ignore"):
        scores = (
            np.array([b.total_weighted_refined_prediction.value for b in used]) / weights[numbers]
        )
        labels = np.array([b.total_weighted_label.value for b in used]) / weights[numbers]
    left = message.buckets[0].upper_threshold_exclusive
    right = message.buckets[-1].lower_threshold_inclusive
    if not (abs(np.concatenate([weights, scores, labels, [left, right]])) < 1e150).all():
        raise InputError("a histogram has a score, a label or a weight that is not finite")
    if left >= right or (weights < 0).any():
        raise InputError("a histogram has a negative weight, or an empty range")
    return Plot(left, right, len(weights) - 2, numbers, weights[numbers], scores, labels)


def empty_sketch(plot: Plot, scale: Scale, regrouping: Regrouping) -> Sketch:
    """Returns a sketch whose buckets are as wide as a plot's, so that it knows how exact it is."""
    count = min(plot.count, BUCKETS)
    if not scale.bounded:
        return Sketch(scale.name, (plot.left, plot.right), count, regroup=regrouping)
    low, high = scale.domain
    count = round(min(count * (high - low) / (plot.right - plot.left), BUCKETS))
    return Sketch(scale.name, scale.domain, max(count, 1), regroup=regrouping)


def histogram_of(plot: Plot, scale: Scale, rows: float, weight_squares: float) -> Histogram:
    """Returns a checked plot in the form that a sketch is built from."""
    labels = np.clip(plot.labels, 0, 1) if scale.decides else plot.labels
    scores = np.clip(plot.scores, *scale.domain)
    return Histogram(plot.weights, scores, labels, rows, weight_squares)


def check_plot(plot: Plot, scale: Scale, group: str, line: ConfigLine) -> None:
    """Refuses scores or labels that do not suit the scale, or that the buckets do not resolve."""
    least, most = plot.scores.min(), plot.scores.max()
    if least < scale.accepted[0] or most > scale.accepted[1]:
        likelier = scale.likelier_kind(least, most)
        line = line.but(score_type=likelier.name, score_range=... if likelier.ranged else None)
        raise InputError(
            "Scores must lie in [{ends[0]:g}, {ends[1]:g}] for {@score_type:{kind}}, but buckets "
            "of {group} average from {least:.4g} to {most:.4g}. {advice} Tell the Evaluator too: "
            "{line}.",
            ends=scale.domain,
            kind=scale.name,
            group=group,
            least=least,
            most=most,
            advice=scale.advice(least, most),
            line=line.message,
        )
    needs_another_range = scale.usual_range not in (None, PROBABILITY_RANGE)
    if needs_another_range and (plot.left, plot.right) == PROBABILITY_RANGE:
        raise InputError(
            "The histogram covers [0, 1], as for probabilities, so with {@score_type:{kind}} the "
            "scores pile into its overflow buckets. Give the Evaluator {line}.",
            kind=scale.name,
            line=line.message,
        )
    if scale.decides and (abs(plot.labels - 0.5) > 0.5 + ROUNDING).any():
        raise InputError(
            "Labels must be 0 or 1, but buckets of {group} average from {least:.4g} to {most:.4g}. "
            "Point the ModelSpec's `label_key` at a 0/1 feature, or pass {@score_type:regression}.",
            group=group,
            least=plot.labels.min(),
            most=plot.labels.max(),
        )
    _check_overflow(plot, scale, group, line)


def _check_overflow(plot: Plot, scale: Scale, group: str, line: ConfigLine) -> None:
    low, high = (-CERTAIN_LOGIT, CERTAIN_LOGIT) if scale.logistic else scale.domain
    below = (plot.numbers == 0) & (plot.left > low)
    above = (plot.numbers == plot.count + 1) & (plot.right < high)
    share = plot.weights[below | above].sum() / plot.total
    if not share:
        return
    if scale.usual_range is None:
        least, most = plot.scores.min(), plot.scores.max()
        margin = (max(most, plot.right) - min(least, plot.left)) / 2
        # Rounded finely enough to keep the margin, however far from 0 the scores lie.
        digits = 1 - math.floor(math.log10(margin))
        ends = (least - margin, most + margin)
        line = line.but(score_range=tuple(round(float(end), digits) for end in ends))
    message = Message(
        "{share:.2%} of the scores of {group} lie in the overflow buckets, outside the histogram's "
        "range [{plot.left:g}, {plot.right:g}]. Widen it: give the Evaluator {line}.",
        share=share,
        group=group,
        plot=plot,
        line=line.message,
    )
    if share > MOST_OVERFLOW:
        raise InputError(message)
    warn(message)
