"""`measure`: how any decisions, scores or predictions differ between groups."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import ArrayLike
from rto_tf.data.columns import check_aligned, named_columns
from rto_tf.data.groups import check_not_ids
from rto_tf.data.missing_checks import check_missing_values
from rto_tf.data.missing_values import MissingValuesOption
from rto_tf.data.outcomes import Favourable
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample, require_rows
from rto_tf.data.scales import ScoreType
from rto_tf.data.values import NoKey
from rto_tf.policy.options import Options
from rto_tf.policy.validation import (
    warn_of_lookalikes,
    warn_of_unused_merges,
)
from rto_tf.review.evidence import doubt_of_bounds, doubt_of_labels
from rto_tf.review.findings import (
    Tallies,
    fault_of_labels,
    measurement_with_doubts,
)
from rto_tf.review.measure_input import (
    MeasureJob,
    job_for,
    read_decisions,
)
from rto_tf.review.reference import with_reference
from rto_tf.review.results import Measurement
from rto_tf.stats.errors import Calibration
from rto_tf.stats.sums import ERROR_RATES, Sums, added


def measure(
    outcomes: ArrayLike,
    groups: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
    positive_label: Any = None,
    positive_decision: Any = None,
    score_type: ScoreType | Literal["chance"] | None = None,
    cutoff: float | Sequence[float] | Literal["median"] | None = Options.cutoff,
    outcome_names: Sequence[str] | None = Options.outcome_names,
    score_range: tuple[float, float] | None = Options.score_range,
    favourable: Favourable = Options.favourable,
    regroup: Mapping[str, Any] | None = Options.regroup,
    missing_values: MissingValuesOption = Options.missing_values,
    within: Sequence[str] | None = Options.within,
    min_share: float = 0.0,
    keys: ArrayLike | None = None,
    reference: Any = None,
    counts: ArrayLike | None = None,
    ordered: bool = False,
    no_key: NoKey = Options.no_key,
    cross: bool = Options.cross,
) -> Measurement:
    """Returns each group's rate, the gap and the ratio with their bounds, and the error rates.

    The bounds assume that whatever made the outcomes was not trained on these rows.

    Args:
        outcomes: Decisions (0 or 1). With `score_type="chance"` they are chances of a yes, such as
            a policy's h, and with `score_type="regression"` any values. With `cutoff` or another
            `score_type` they are scores, and the decision is whether each is above the cutoff.
            For more than two outcomes, they are a row of chances, scores with a list of cutoffs,
            or predicted classes as numbers or text. Predicted classes need
            `score_type="multiclass"` or `outcome_names`.
        groups, sample_weight: As for `rto_tf.fit`. For a cross, each feature is measured alone too.
        labels: They add accuracy and error rates. A row may have none. A labelled row then stands
            for the unlabelled ones of its group and decision, as if labels were missing at random.
        confidence: The chance that a bound holds. At 0.5 the bounds are the observed figures.
        positive_decision, positive_label: The value or values that mean yes, in place of 1.
        cutoff: As for `rto_tf.fit`; or "median", that of all the rows, for scores of any range.
        score_type, score_range, favourable, regroup, missing_values, within, outcome_names, no_key:
            As for `rto_tf.fit`.
        min_share: Groups with less than this share of all the rows, those with no group included,
            are listed, but left out of gaps, ratios and bounds.
        keys: Each row's person, where one may have several rows. The bounds then count people.
        reference: The group that the others are compared with, or {attribute: value}. Without it,
            gaps and ratios cover every pair, and the tests are against the group that is best off.
        counts: How many people each row stands for. Unlike a weight, a count adds evidence.
        ordered: Whether the outcomes are decisions among tiers, which `outcome_names` lists from
            the lowest up. They are then measured at each step, as an audit of tiers is.
        cross: False measures each feature of `groups` on its own. The gap is then the largest of
            theirs, a row with a blank counts for its other features, and no limit covers the cross.

    >>> hired, sex = ["yes", "no", "no", "no", "yes", "yes", "no", "no"], list("FFFFMMMM")
    >>> rto_tf.measure(hired, sex, positive_decision="yes").ratio
    0.5
    """
    job = job_for(dict(locals()))
    columns = {"labels": labels, "sample_weight": sample_weight, "keys": keys, "counts": counts}
    if positive_decision is not None:
        # As numbers, the decisions no longer have the index that would show rows out of order.
        check_aligned(*named_columns(groups, ())[1], outcomes=outcomes, **columns)
        outcomes = read_decisions(outcomes, positive_decision)
    accumulator = MeasureAccumulator(job)
    accumulator.add(job.read(outcomes, groups, positive_label=positive_label, **columns))
    return accumulator.result()


class MeasureAccumulator:
    """Add `Rows`, merge two, and take the measurement. A person's rows must share a batch."""

    def __init__(self, job: MeasureJob) -> None:
        self._job = job
        self._points = job.new_points()
        self._tallies: Tallies = {}
        self._has_keys = False

    def add(self, rows: Rows) -> None:
        """Adds a batch that `MeasureJob.read` has checked."""
        sample, tallies = self._job.tally(rows)
        self._points.add(sample)
        self._has_keys |= rows.keys is not None
        self._tallies = added(self._tallies, tallies)

    def merge(self, other: "MeasureAccumulator") -> None:
        """Adds the rows that another has seen."""
        self._points.merge(other._points)
        self._has_keys |= other._has_keys
        self._tallies = added(self._tallies, other._tallies)

    def result(self) -> Measurement:
        """Checks all the rows, and returns the measurement of their sums."""
        job = self._job
        sample = self._points.result()
        check_missing_values(sample, job.options.regrouping)
        require_rows(sample)
        groups = job.options.rule_groups(sample.groups)
        check_not_ids(len(groups), sample.rows.sum())
        warn_of_lookalikes(groups)
        warn_of_unused_merges(sample, job.options)
        predictions = job.predictions(sample)
        doubts = doubt_of_bounds(predictions, job.settings, not job.options.gap_is_a_share)
        sums = self._tallies[None]
        self._check_meaning(sample, sums)
        by = {name: each for name, each in self._tallies.items() if name}
        settings = with_reference(job.settings, job.reference, sums, by, job.options.regrouping)
        settings = dataclasses.replace(
            settings, has_keys=self._has_keys, taken_as_missing=sample.taken_as_missing
        )
        calibration = label_doubt = None
        if job.are_scores:
            calibration = Calibration.of(sample, job.options.outcome, sums)
            label_doubt = doubt_of_labels(predictions, predictions, settings)
        return measurement_with_doubts(self._tallies, settings, doubts, label_doubt, calibration)

    def _check_meaning(self, sample: Sample, sums: Sums) -> None:
        """Objects to scores, decisions or labels that seem not to mean what the user said."""
        job = self._job
        job.check_scores(sample)
        if not job.are_scores and (reversal := _reversal(sums)):
            if not job.is_stated:
                raise InputError(reversal)
            warn(reversal)
        if "quality" in sums.means and (fault := fault_of_labels(sums, job.settings)):
            warn("There is no accuracy, and no gap in error rates, as {fault}.", fault=fault)


def _reversal(sums: Sums) -> Message | None:
    """Says so if decisions are clearly worse than chance, as when they answer another question."""
    if ERROR_RATES[0] not in sums.means:
        return None
    ones, zeros = (sums.corrected[rate].whole for rate in ERROR_RATES)
    on_ones = ones.values[0]
    on_zeros = zeros.values[0]
    if not on_ones < on_zeros:
        return None
    positives = ones.weights[0] / (ones.weights[0] + zeros.weights[0])
    yeses = positives * on_ones + (1 - positives) * on_zeros
    spread = math.sqrt(positives * (1 - positives) / (yeses * (1 - yeses)))
    # A correlation four standard errors under 0, so that chance alone hardly ever sets this off.
    if (on_zeros - on_ones) * spread <= max(0.1, 4 / math.sqrt(ones.sizes[0] + zeros.sizes[0])):
        return None
    return Message(
        "The decisions are far worse than chance on the labels: they are a yes for "
        "{on_ones:.0%} of the rows with the positive label, and for {on_zeros:.0%} of the others. "
        "Most likely a yes means one thing, such as approved, and that label the opposite, such as "
        "defaulted. Set {@positive_label} and {@positive_decision} so that a yes predicts that "
        "label."
    )
