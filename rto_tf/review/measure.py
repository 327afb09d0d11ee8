"""`measure`: how any decisions, scores or predictions differ between groups."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from rto_tf.base.checks import check_confidence, check_min_share
from rto_tf.base.messages import InputError, Message, listing, offenders, warn
from rto_tf.base.types import ArrayLike, Floats
from rto_tf.buckets.accumulator import SampleAccumulator
from rto_tf.data.columns import check_aligned, factorize, named_columns
from rto_tf.data.groups import check_not_ids, check_within, read_groups
from rto_tf.data.inputs import (
    are_several,
    read_answers,
    read_counts,
    read_labels,
    read_numbers,
    read_scores,
    read_weights,
)
from rto_tf.data.outcomes import Favourable, Outcome, outcome_for
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample, require_rows
from rto_tf.data.scales import ScoreType
from rto_tf.data.values import text_of
from rto_tf.policy.options import Options, options_among
from rto_tf.policy.validation import (
    warn_of_lookalikes,
    warn_of_misread_rows,
    warn_of_ties,
    warn_of_unused_merges,
)
from rto_tf.review.evidence import doubt_of_labels
from rto_tf.review.findings import (
    Tallies,
    doubts_of_bounds,
    fault_of_labels,
    measurement_with_doubts,
)
from rto_tf.review.measurement import Measurement
from rto_tf.review.predicted import check_class_labels, class_names, in_order, read_classes
from rto_tf.review.reference import with_reference
from rto_tf.stats.comparison import MeasureSettings
from rto_tf.stats.errors import Calibration
from rto_tf.stats.median import median_of
from rto_tf.stats.sums import ERROR_RATES, Predictions, Sums, added

_ANY_NUMBER = outcome_for("regression")


def measure(
    outcomes: ArrayLike,
    groups: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
    positive_label: Any = None,
    positive_decision: Any = None,
    score_type: ScoreType | None = None,
    cutoff: float | Sequence[float] | Literal["median"] | None = Options.cutoff,
    outcome_names: Sequence[str] | None = Options.outcome_names,
    score_range: tuple[float, float] | None = Options.score_range,
    favourable: Favourable = Options.favourable,
    regroup: Mapping[str, Any] | None = Options.regroup,
    missing_values: Sequence[Any] = Options.missing_values,
    within: Sequence[str] | None = Options.within,
    min_share: float = 0.0,
    keys: ArrayLike | None = None,
    reference: Any = None,
    counts: ArrayLike | None = None,
    ordered: bool = False,
) -> Measurement:
    """Returns each group's rate, the gap and the ratio with their bounds, and the error rates.

    The bounds assume that whatever made the outcomes was not trained on these rows.

    Args:
        outcomes: Decisions (0 or 1), or chances of a yes. With `cutoff` or `score_type`
            they are scores, and the decision is whether each is above the cutoff. With
            `score_type="regression"` they are any values. For more than two outcomes, they are a
            row of chances, scores with a list of cutoffs, or predicted classes as numbers or text.
            Predicted classes need `score_type="multiclass"` or `outcome_names`.
        groups, sample_weight: As for `rto_tf.fit`. For a cross, each feature is measured alone too.
        labels: They add accuracy and error rates. A row may have none. A labelled row then stands
            for the unlabelled ones of its group and decision, as if labels were missing at random.
        confidence: The chance that a bound holds.
        positive_decision, positive_label: The value or values that mean yes, in place of 1.
        cutoff: As for `rto_tf.fit`; or "median", that of all the rows, for scores of any range.
        score_type, score_range, favourable, regroup, missing_values, within, outcome_names: As for
            `rto_tf.fit`.
        min_share: Groups with less of the rows than this are listed, but left out of gaps, ratios
            and bounds.
        keys: Each row's person, where one may have several rows. The bounds then count people.
        reference: The group that the others are compared with, or {attribute: value}. Without it,
            gaps and ratios cover every pair, and the tests are against the group that is best off.
        counts: How many people each row stands for. Unlike a weight, a count adds evidence.
        ordered: Whether the outcomes are decisions among tiers, which `outcome_names` lists from
            the lowest up. They are then measured at each step, as an audit of tiers is.

    >>> hired, sex = ["yes", "no", "no", "no", "yes", "yes", "no", "no"], list("FFFFMMMM")
    >>> rto_tf.measure(hired, sex, positive_decision="yes").ratio
    0.5
    """
    given = dict(locals())
    are_classes = cutoff is None and (outcome_names is not None or _has_columns(outcomes, 3))
    if ordered:
        given |= in_order(given)
    given["score_type"] = given["score_type"] or (
        "multiclass" if are_classes else Options.score_type
    )
    if is_median := isinstance(cutoff, str) and cutoff == "median":
        scores = read_scores(outcomes, _ANY_NUMBER)
        weights = np.ones(len(scores)) if counts is None else read_counts(counts, len(scores))
        if sample_weight is not None:
            weights = weights * read_weights(sample_weight, len(scores))
        given |= at_the_median(lambda: [(scores, weights)], score_type)
    options, are_scores = options_among(given), cutoff is not None or score_type is not None
    if options.outcome.unordered:
        if labels is not None and not _has_columns(outcomes) and options.outcome_names:
            spelled = [
                text_of("labels", each) for each in factorize("labels", labels).used().levels
            ]
            check_class_labels(spelled, options.outcome_names)
        if _has_columns(outcomes):
            options = options.for_scores(outcomes)
        else:
            names = options.outcome_names or class_names(outcomes, labels)
            options, are_scores = dataclasses.replace(options, outcome_names=names), False
    settings, values = settings_for(options, are_scores, confidence, min_share, is_median), outcomes
    if positive_decision is not None:
        if are_scores or options.outcome.several:
            raise InputError(
                "{@positive_decision} is for decisions, and {@score_type} or {@cutoff} says that "
                "{@outcomes} are scores or classes. Leave one of them out."
            )
        # As numbers, the decisions no longer have the index that would show rows out of order.
        columns = named_columns(groups, ())[1]
        check_aligned(
            *columns,
            outcomes=outcomes,
            labels=labels,
            sample_weight=sample_weight,
            keys=keys,
            counts=counts,
        )
        values = _read_decisions(outcomes, positive_decision)
        yeses = positive_decision if are_several(positive_decision) else [positive_decision]
        settings = dataclasses.replace(
            settings, subject=decisions_by(" or ".join(map(str, yeses)), options)
        )
    elif options.outcome.unordered:
        if not are_scores and _has_columns(outcomes):
            settings = dataclasses.replace(settings, subject="chances of each class")
    elif (
        not are_scores
        and not ordered
        and ((chances := _read_chances(outcomes)) != (chances == 1)).any()
    ):
        settings = dataclasses.replace(settings, subject="chances of a yes")
    is_stated = positive_label is not None and (are_scores or positive_decision is not None)
    job = MeasureJob(
        options, settings, are_scores, is_stated, reference=reference, is_median=is_median
    )
    accumulator = MeasureAccumulator(job)
    accumulator.add(
        job.read(
            values,
            groups,
            labels=labels,
            sample_weight=sample_weight,
            keys=keys,
            counts=counts,
            positive_label=positive_label,
        )
    )
    return accumulator.result()


def _has_columns(outcomes: ArrayLike, least: int = 2) -> bool:
    is_list = isinstance(outcomes, list | tuple)
    shape: Any = np.shape(outcomes[:1]) if is_list else getattr(outcomes, "shape", ())
    return len(shape) == 2 and shape[1] >= least


def at_the_median(
    read: Callable[[], Iterable[tuple[Floats, Floats]]], score_type: str | None
) -> dict[str, Any]:
    """Returns the options that put the cutoff at the median of batches of (scores, weights)."""
    if score_type == "regression":
        raise InputError("{@cutoff:median} makes decisions, so leave {@score_type:regression} out.")
    if math.isnan(median := median_of(read)):
        raise InputError("There is no median, as no row has a weight and a count above 0.")
    reach = 2 * max(float(abs(scores).max(initial=1)) for scores, _ in read())
    return {"score_type": "points", "score_range": (-reach, reach), "cutoff": median}


def settings_for(
    options: Options, are_scores: bool, confidence: Any, min_share: Any, is_median: bool = False
) -> MeasureSettings:
    """Checks the settings of a measurement."""
    outcome, subject = options.outcome, "decisions"
    if not outcome.decides:
        subject = "predicted values"
    elif outcome.unordered:
        subject = "the likeliest classes" if are_scores else "predicted classes"
    elif outcome.cutoffs and not are_scores:
        subject = "decisions among tiers"
    elif outcome.cutoffs:
        subject = f"tiers, split at the cutoffs {listing(outcome.cuts, _cutoff_of)}"
    elif are_scores:
        cutoff = "the median of " * is_median + _cutoff_of(outcome)
        subject = decisions_by(f"a score above {cutoff}", options)
    return MeasureSettings(
        outcome=outcome,
        subject=subject,
        confidence=check_confidence(confidence),
        within=options.goal.within,
        min_share=check_min_share(min_share),
        regrouping=options.regrouping,
        by_name=not are_scores,
    )


def _cutoff_of(outcome: Outcome) -> str:
    return f"{outcome.cutoff_score:g}"


def decisions_by(sign: str, options: Options) -> str:
    """Returns the subject of a measurement, given what shows the decision 1."""
    return f"decisions, where {sign} means {options.outcome.answers[1]}"


@dataclasses.dataclass(frozen=True)
class MeasureJob:
    """What is to be measured, and how a batch of it is read and summed.

    Attributes:
        are_scores: Whether the outcomes follow from scores. Otherwise they are given.
        is_stated: Whether the user has said which label is a yes, and which given decision is.
        in_batches: Whether the sums of several batches will be added.
        reference: As the user gave it.
        is_median: Whether the cutoff is the median, at which scores are expected to tie.
    """

    options: Options
    settings: MeasureSettings
    are_scores: bool
    is_stated: bool = False
    in_batches: bool = False
    reference: Any = None
    is_median: bool = False

    @property
    def sample_outcome(self) -> Outcome:
        """The outcome of the samples that `tally` returns. For classes, a score is its class."""
        return _ANY_NUMBER if self.options.outcome.unordered else self.options.outcome

    def read(self, outcomes: ArrayLike, groups: ArrayLike, **columns: Any) -> Rows:
        """Checks one batch. `columns` are those of `Rows.read`."""
        outcome = self.options.outcome
        regrouping = self.options.regrouping
        encoded = read_groups(groups, (), regrouping, fitting=True)
        if outcome.several and not self.are_scores and not _has_columns(outcomes):
            check_aligned(*encoded.columns, outcomes=outcomes, **columns)
            outcomes = read_classes(outcomes, outcome.names)
            if columns["labels"] is not None and outcome.unordered:
                columns["labels"] = read_labels(
                    columns["labels"], len(outcomes), outcome, columns.get("positive_label"), True
                )
            outcome = self.sample_outcome
        check_within(self.settings.within, encoded.features)
        # A row whose race is unknown still counts by sex, so these do not follow from the cross.
        features = encoded.features if len(encoded.features) > 1 else ()
        alone = {name: read_groups(groups, (name,), regrouping.of(name)) for name in features}
        return Rows.read(
            outcomes, encoded, outcome, attributes=alone, labels_may_lack=True, **columns
        )

    def tally(self, rows: Rows) -> tuple[Sample, Tallies]:
        """Returns a batch's points, and its sums."""
        groupings: dict[str | None, Rows] = {None: rows}
        groupings |= {name: rows.by(name) for name in rows.attributes}
        predictions = {
            name: self.predictions(each.sample(with_ungrouped=True))
            for name, each in groupings.items()
        }
        sample = predictions[None].sample
        if self.options.outcome.unordered:
            classes = predictions[None].answers.astype(np.float64)
            sample = dataclasses.replace(sample, scores=classes, labels=None, labelled=None)
        is_batch = self.in_batches
        return sample, {
            name: Sums.of(each, is_batch=is_batch) for name, each in predictions.items()
        }

    def predictions(self, sample: Sample) -> Predictions:
        """Returns the decision, the chance or the value at each point."""
        outcome = self.options.outcome
        values = sample.scores
        are_numbered = values.ndim == 1 and (
            outcome.unordered or (outcome.several and not self.are_scores)
        )
        if not are_numbered:
            values = sample.base(outcome) if self.are_scores else values.clip(0, 1)
        ungrouped = self.predictions(sample.ungrouped) if sample.ungrouped else None
        return Predictions(sample, outcome, values, ungrouped=ungrouped)


class MeasureAccumulator:
    """Add `Rows`, merge two, and take the measurement. A person's rows must share a batch."""

    def __init__(self, job: MeasureJob) -> None:
        self._job = job
        self._points = SampleAccumulator(job.sample_outcome, lean=job.sample_outcome.decides)
        self._tallies: Tallies = {}

    def add(self, rows: Rows) -> None:
        """Adds a batch that `MeasureJob.read` has checked."""
        sample, tallies = self._job.tally(rows)
        self._points.add(sample)
        self._tallies = added(self._tallies, tallies)

    def merge(self, other: "MeasureAccumulator") -> None:
        """Adds the rows that another has seen."""
        self._points.merge(other._points)
        self._tallies = added(self._tallies, other._tallies)

    def result(self) -> Measurement:
        """Checks all the rows, and returns the measurement of their sums."""
        job = self._job
        sample = self._points.result()
        require_rows(sample)
        check_not_ids(len(sample.groups), sample.rows.sum())
        warn_of_lookalikes(sample.groups)
        warn_of_unused_merges(sample, job.options)
        predictions = job.predictions(sample)
        doubts = doubts_of_bounds(predictions, job.settings, not job.options.gap_is_a_share)
        sums = self._tallies[None]
        self._check_meaning(sample, sums)
        by = {name: each for name, each in self._tallies.items() if name}
        settings = with_reference(job.settings, job.reference, sums, by)
        calibration = label_doubt = None
        if job.are_scores:
            calibration = Calibration.of(sample, job.options.outcome, sums)
            left_out = settings.left_out(sample.totals)
            label_doubt = doubt_of_labels(predictions, predictions, left_out)
        return measurement_with_doubts(self._tallies, settings, doubts, label_doubt, calibration)

    def _check_meaning(self, sample: Sample, sums: Sums) -> None:
        """Objects to scores, decisions or labels that seem not to mean what the user said."""
        job = self._job
        if job.are_scores and job.sample_outcome.decides:
            for cut in job.options.cuts or [job.options]:
                warn_of_ties(sample, cut, has_ramp=False, is_median=job.is_median)
            warn_of_misread_rows(sample, job.options.outcome, refuse=not job.is_stated)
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
    on_ones, on_zeros = ones.values[0], zeros.values[0]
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


def _read_decisions(outcomes: ArrayLike, positive_decision: Any) -> Floats:
    values = read_answers("outcomes", outcomes, "positive_decision", positive_decision)
    if (lacking := np.isnan(values)).any():
        raise InputError(
            "{@outcomes} must hold a decision in every row, but {offenders}. Drop the rows that "
            "have no decision.",
            offenders=offenders(values, lacking),
        )
    return values


def _read_chances(outcomes: ArrayLike) -> Floats:
    remedy = (
        "Pass decisions as 0 or 1, or name the yes with `positive_decision`, and drop the rows "
        "that have no decision. For scores, pass `cutoff` or `score_type`. For predicted "
        'classes, pass score_type="multiclass".'
    )
    try:
        values = read_numbers("outcomes", outcomes).reshape(-1)
    except InputError as error:
        raise InputError("{error} {remedy}", error=error, remedy=remedy) from None
    low, high = Options().outcome.scale.accepted
    if (bad := ~((low <= values) & (values <= high))).any():
        raise InputError(
            "{@outcomes} must lie in [0, 1], but {offenders}. {remedy}",
            offenders=offenders(values, bad),
            remedy=remedy,
        )
    return values
