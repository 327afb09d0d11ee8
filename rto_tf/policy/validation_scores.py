"""Warns of scores and labels that do not seem to mean what the options say they do."""

import math
from collections.abc import Callable

import numpy as np

from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import Bools, Floats
from rto_tf.data.sample import Sample
from rto_tf.data.scales import Scale
from rto_tf.policy.options import Options


def warn_of_misread_rows(sample: Sample, scale: Scale, refuse: bool = False) -> None:
    """Warns if the base model has one answer for all, or does far worse than chance.

    With `refuse`, the second is an error.
    """
    if scale.vector:
        if sample.has_one_answer(scale):
            warn("The base model gives every row the same class, so there is no gap to see.")
    elif sample.has_one_answer(scale):
        warn(
            "The base model gives every row the same answer, so there is no gap to see. The scores "
            "run from {least:.4g} to {most:.4g}; check that {@score_type:{kind}} and {@cutoff} "
            "describe them. A score such as a credit score needs {@score_type:points}.",
            least=sample.scores.min(),
            most=sample.scores.max(),
            kind=scale.name,
        )
    elif sample.labels is not None and scale.decides:
        middle = scale.cuts[len(scale.cuts) // 2] if scale.cutoffs else scale
        fault = _reversed_labels(sample, sample.labels, sample.base(middle))
        if fault and refuse:
            raise InputError(fault)
        if fault:
            warn(fault)


def _reversed_labels(sample: Sample, labels: Floats, base: Floats) -> Message | None:
    if sample.labelled is not None and not sample.labelled.any():
        return None
    positives, yeses = sample.labelled_mean(labels), sample.labelled_mean(base)
    if not 0 < positives < 1:
        return None
    covariance = sample.labelled_mean(base * labels) - positives * yeses
    correlation = covariance / math.sqrt(positives * (1 - positives) * yeses * (1 - yeses) or 1)
    # Four standard errors under 0, so that chance alone hardly ever sets this off.
    rows = np.nansum(sample.effective_rows * sample.totals_of("labelled") / sample.totals)
    if correlation < -max(0.1, 4 / math.sqrt(rows or math.inf)):
        return Message(
            "The base model does far worse than chance on these {@labels}: it says yes to "
            "{on_ones:.0%} of the rows labelled 1 and to {on_zeros:.0%} of the others. The label 1 "
            "must be what a high score predicts; if yours are coded the other way round, recode "
            "them, or pass {@positive_label} where that is an argument.",
            on_ones=yeses + covariance / positives,
            on_zeros=yeses - covariance / (1 - positives),
        )
    return None


def warn_of_the_cutoff(sample: Sample, options: Options) -> None:
    """Warns of a ramp that is wider than the scores allow, and of ties at the cutoff."""
    scale, ramp = options.scale, options.goal.ramp
    widest = 4 * min(scale.break_even, 1 - scale.break_even)
    if options.cutoff is not None and ramp.gamma > widest + 4e-12:
        warn(
            "{@gamma}={gamma:g} makes the ramp around {@cutoff=}{cutoff:g} reach past the lowest "
            "or the highest score, so even certain rows are randomised. Pass a gamma of at most "
            "{widest:g}.",
            gamma=options.gamma,
            cutoff=options.cutoff,
            widest=widest,
        )
    warn_of_ties(sample, options)


def warn_of_ties(
    sample: Sample, options: Options, has_ramp: bool = True, is_median: bool = False
) -> None:
    """Warns if many rows have a score exactly at the cutoff."""
    scale = options.scale
    cutoff = scale.cutoff_score
    rounding = sample.bucketing.rounding if sample.bucketing else 0.0
    least, most = cutoff - rounding, cutoff + rounding
    if not (
        share := _share_over(
            0.2 if is_median else 0.01, sample, lambda s: (least <= s) & (s <= most)
        )
    ):
        return
    lower = sample.scores[sample.scores < least]
    remedy = Message("If they count as a yes, add a little to every score.")
    if is_median:
        remedy = Message("The median hides how those rows differ, so try other cutoffs too.")
    elif isinstance(options.cutoff, int | float):
        below = float(scale.x(lower.max(keepdims=True))[0]) if len(lower) else scale.domain[0]
        remedy = Message(
            "For {cutoff:g} or more, pass {@cutoff=}{lower:.6g}; for more than {cutoff:g}, pass "
            "one a little above it.",
            cutoff=options.cutoff,
            lower=(max(below, 0 if scale.logistic else below) + options.cutoff) / 2,
        )
    warn(
        "{share:.1%} of the rows have a score exactly at the cutoff. The base model is taken to "
        "say yes only above it{ramp}. {remedy}",
        ramp=", and a ramp may leave those rows to chance" if has_ramp else "",
        share=share,
        remedy=remedy,
    )


def _share_over(limit: float, sample: Sample, holds: Callable[[Floats], Bools]) -> float:
    """Returns the share of the rows whose scores pass a test, or 0 if it is at most `limit`."""
    # Among many rows, a few settle it nearly always, and a fit is too quick for one more pass.
    if sample.weights is None and len(sample.scores) > 200_000:
        spread = np.random.default_rng(0).integers(len(sample.scores), size=8000)
        if holds(sample.scores[spread]).mean() < limit / 2:
            return 0.0
    found = holds(sample.scores)
    weight = np.count_nonzero(found) if sample.weights is None else sample.weights[found].sum()
    share = float(weight / sample.totals.sum())
    # In a handful of rows, a share says nothing.
    return share if share > limit and not share * sample.rows.sum() < 5 else 0.0
