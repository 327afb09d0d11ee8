"""The ways in which evidence can be incomplete. It can then breach a limit, and cannot meet it.

`DOUBTS`, at the end, lists them all. Some show only in the rows, which a result does not keep.
Those are looked for as it is made, and noted in its `evidence`.
"""

import dataclasses
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from rto_tf.base.messages import Message, warn
from rto_tf.base.types import Bools, Floats, Group
from rto_tf.data.display import by_feature_name, group_label
from rto_tf.data.outcomes import YesOrNo
from rto_tf.data.sample import FEW_ROWS, Sample
from rto_tf.policy.borrowing import FEWEST_ROWS
from rto_tf.review.figures import (
    ChangeFigures,
    LogFigures,
    LoggedDecisions,
    MeasurementFigures,
    OutcomeMeasurements,
    Period,
    compared_without_tiny,
    covered,
    has_few_without_values,
    held_to_limit,
    is_tiny,
    tiny_groups,
)
from rto_tf.review.kinds import review_of
from rto_tf.review.verdict import MIN_COMPARED_SHARE, RATIO_LIMITS, Limit, Unit, amount
from rto_tf.stats.comparison import Comparison, MeasureSettings, Rates
from rto_tf.stats.sums import ERROR_RATES, Predictions, cells_of

Measured = TypeVar("Measured", bound=MeasurementFigures)

# Chance alone should hardly ever raise a doubt.
_SURE = 0.999
_STANDARD_ERRORS = 4.5
# Scores that are this many standard deviations apart bias an error rate enough to matter.
_FAR_APART = 0.25
# Cochran's rule: a mean is near enough to normal once n is over 25 times the skewness squared.
_MOST_SKEW = 1 / 25
_CHECK_THE_LOG = "Check that the log is complete, or judge another period with {@as_of}."


@dataclasses.dataclass(frozen=True)
class AcceptedRisks:
    """How incomplete the user allows the evidence to be. The fields are as for `check`."""

    min_compared_share: float = MIN_COMPARED_SHARE
    missing_at_random: bool = False


@dataclasses.dataclass(frozen=True)
class Claim:
    """One limit, and the figures that are to show that it is met.

    Attributes:
        checked: What the bounds alone say of it.
        compares: What it compares between groups; nothing for a cost or a share of changes.
        base: The base model's measurement, if the figures are those of a policy.
        skips_blanks: Whether that policy serves a row with no group, and leaves it unadjusted.
    """

    name: str
    checked: Limit
    figures: Sequence[LogFigures | MeasurementFigures | ChangeFigures | LoggedDecisions]
    accepted: AcceptedRisks
    compares: Sequence[str] = ()
    base: MeasurementFigures | None = None
    skips_blanks: bool = False


def doubts_on(claim: Claim) -> list[Message]:
    """Returns each reason why the evidence for a claim is incomplete."""
    has_limit = claim.checked.limit is not None
    messages = (
        doubt.find(figures, claim)
        for doubt in DOUBTS
        for figures in claim.figures
        if isinstance(figures, doubt.reads) and (has_limit or doubt.needs_no_limit)
    )
    return [message for message in messages if message is not None]


# What only the rows can show.


def with_evidence(measurement: Measured, **noted: Any) -> Measured:
    """Returns a measurement with more fields of its evidence, as of each class and cutoff."""
    classes = measurement.classes
    if classes:
        classes = OutcomeMeasurements(classes.names, [with_evidence(c, **noted) for c in classes])
    return dataclasses.replace(
        measurement,
        evidence=dataclasses.replace(measurement.evidence, **noted),
        classes=classes,
        cuts=tuple(with_evidence(cut, **noted) for cut in measurement.cuts),
    )


def with_biased_labels(measurement: Measured, doubt: Message | None) -> Measured:
    """Returns a measurement with a doubt on its error rates, if they allow for missing labels."""
    if doubt is None or measurement.label_correction is None:
        return measurement
    return dataclasses.replace(
        measurement,
        evidence=dataclasses.replace(measurement.evidence, biased_labels=doubt),
        label_correction=f"{measurement.label_correction} {doubt}",
    )


def as_compared(outcomes: Predictions, settings: MeasureSettings) -> Iterator[Predictions]:
    """Yields the outcomes themselves or, with `cross=False`, those by each feature."""
    if settings.is_by_feature(outcomes.sample.features):
        yield from (each for each in outcomes.by_feature() if each.sample.groups)
    else:
        yield outcomes


def doubt_of_labels(
    base: Predictions, new: Predictions, settings: MeasureSettings
) -> Message | None:
    """Says so if, among the rows of one group and answer, the score tells which have a label."""
    if base.sample.labelled is None:
        return None
    pairs = zip(as_compared(base, settings), as_compared(new, settings), strict=True)
    return next(filter(None, (_bias_of_labels(*pair, settings) for pair in pairs)), None)


def _bias_of_labels(
    base: Predictions, new: Predictions, settings: MeasureSettings
) -> Message | None:
    sample = base.sample
    left_out = settings.left_out(sample.totals, sample.missing_weight)
    if sample.labelled is None or (x := review_of(base.outcome).decision_scores(sample)) is None:
        return None
    places, cells = cells_of(base, new)
    rows_per_weight = (sample.sizes("rate") / sample.totals).repeat(cells)

    def moments(weights: Floats) -> tuple[Floats, ...]:
        count = len(rows_per_weight)
        total, sums, squares = (np.bincount(places, weights * x**n, count) for n in range(3))
        return total * rows_per_weight, sums / total, squares / total - (sums / total) ** 2

    weights = sample.counted("rate")
    with np.errstate(divide="ignore", invalid="ignore"):
        labelled, labelled_mean, _ = moments(weights * sample.labelled)
        others, other_mean, _ = moments(weights * (1 - sample.labelled))
        rows, _, variance = moments(weights)
        apart = abs(labelled_mean - other_mean) / np.sqrt(variance + 1e-12)
        is_clear = apart * np.sqrt(labelled * others / rows) > _STANDARD_ERRORS
        # Where few rows lack a label, the labelled ones are still like the whole cell.
        is_biased = is_clear & (apart * others / rows > _FAR_APART)
    biased = np.flatnonzero(is_biased.reshape(-1, cells).any(axis=1) & ~left_out)
    if not len(biased):
        return None
    return Message(
        "In {groups!l}, the rows that have a label score clearly otherwise than the rest with the "
        "same answer. So labels are not missing at random, and the error rates are biased. Get "
        "labels for a random sample of the rows.",
        groups=[sample.groups[k] for k in biased],
    )


def labels_follow(outcomes: Predictions) -> bool:
    """Says whether the many rows that are sure of a yes, or those sure of a no, have one label."""
    sample = outcomes.sample
    if sample.labels is None or not isinstance(outcomes.outcome, YesOrNo):
        return False
    weights = sample.counted("labelled")
    for answer in (0, 1):
        is_sure = (outcomes.values == answer) & (weights > 0)
        rows = weights[is_sure].sum() / sample.totals.sum() * sample.effective_rows.sum()
        if rows >= FEW_ROWS and np.ptp(sample.labels[is_sure]) == 0:
            return True
    return False


def doubt_of_bounds(
    outcomes: Predictions, settings: MeasureSettings, in_units: bool
) -> Message | None:
    """Warns where a few rows dominate a group, by weight or, for a gap `in_units`, by value.

    The bounds then rest on an approximation that does not hold. It returns what it warned of.
    """
    doubts = (
        _fault_of_bounds(each, settings, in_units) for each in as_compared(outcomes, settings)
    )
    if doubt := next(filter(None, doubts), None):
        warn(doubt)
    return doubt


def _fault_of_bounds(
    outcomes: Predictions, settings: MeasureSettings, in_units: bool
) -> Message | None:
    sample = outcomes.sample
    causes = {"a few rows carry most of the weight": _has_heavy_weights(sample)}
    if in_units:
        causes |= _faults_of_means(outcomes)
    for cause, applies in causes.items():
        places = np.flatnonzero(applies & ~settings.left_out(sample.totals, sample.missing_weight))
        if len(places):
            return Message(
                "The bound on the gap is unreliable here: in {groups!l}, {cause}, so the true gap "
                "can exceed the bound more often than stated. Use more rows, or cap the largest "
                "values or weights.",
                groups=[sample.groups[k] for k in places],
                cause=cause,
            )
    return None


def _has_heavy_weights(sample: Sample) -> Bools:
    uneven = sample.effective_rows < sample.rows / 4
    if sample.bucketing is not None or sample.weights is None or not uneven.any():
        return uneven & (sample.effective_rows < FEW_ROWS)
    shares = sample.weights / sample.totals[sample.codes]
    each = shares if sample.counts is None else shares / sample.counts
    squares, cubes = (np.bincount(sample.codes, shares * each**power) for power in (1, 2))
    return uneven & (cubes**2 > _MOST_SKEW * squares**3)


def _faults_of_means(outcomes: Predictions) -> dict[str, Bools]:
    sample = outcomes.sample
    means = sample.group_means(outcomes.values)
    deviations: Floats = outcomes.values - means[sample.codes]
    spreads = np.sqrt(sample.group_means(deviations**2))
    # Values that differ by rounding alone have no skew to speak of.
    spreads[spreads <= 1e-12 * abs(means)] = np.inf
    deviations /= spreads[sample.codes]
    skews = sample.group_means(deviations**2 * deviations)
    sizes = sample.sizes("rate")
    is_small = (sizes > 1.5) & (sizes < FEW_ROWS)
    return {
        "a few extreme values dominate the mean": skews**2 > _MOST_SKEW * sizes,
        "a few equal values hide how far others may lie": np.isinf(spreads) & is_small,
    }


# Doubts on the judged period of a log.


def _period_is_incomplete(log: LogFigures, claim: Claim) -> Message | None:
    if log.judged.measurement is None:
        return Message("There are no rows, so no limit is met. " + _CHECK_THE_LOG)
    rows, *earlier = (_rows_and_shares(each)[0] for each in (log.judged, *_earlier_periods(log)))
    if earlier and rows < (usual := statistics.median(earlier)) / 4:
        template = "There are {rows:,} rows, under a quarter of the usual {usual:,.0f}. "
        return Message(template + _CHECK_THE_LOG, rows=rows, usual=usual)
    if not log.judged.full:
        template = "The log runs only from {first} to {last}. "
        return Message(template + _CHECK_THE_LOG, first=log.first_day, last=log.last_day)
    if days := log.outage:
        template = "There are no rows on {count} of its days, from {first} to {last}. "
        return Message(template + _CHECK_THE_LOG, count=len(days), first=days[0], last=days[-1])
    return None


def _share_has_halved(log: LogFigures, claim: Claim) -> Message | None:
    judged = log.judged.measurement
    earlier = [_rows_and_shares(each)[1] for each in _earlier_periods(log)]
    if judged is None or not earlier:
        return None
    rows = sum(each.effective_rows or 0 for each in judged.groups.values()) / len(covered(judged))
    halved = []
    for group, figures in judged.groups.items():
        shares = [each.get(group, 0) for each in earlier]
        usual = min(statistics.median(shares), shares[-1])
        is_compared = usual * (1 - judged.missing_share) >= judged.settings.min_share
        # Chance alone can halve a share of few rows.
        if is_compared and figures.share < usual / 2 and usual * rows >= FEW_ROWS:
            halved.append(group)
    template = "The share of {groups!l} in the rows is under half of what it was. "
    names = by_feature_name(halved, judged.group_features)
    return Message(template + _CHECK_THE_LOG, groups=names) if halved else None


def _group_has_gone(log: LogFigures, claim: Claim) -> Message | None:
    if log.judged.measurement is None:
        return None
    seen = {group for each in _earlier_periods(log) for group in _rows_and_shares(each)[1]}
    gone = seen - log.judged.measurement.groups.keys() - set(log.whole.left_out)
    absent = by_feature_name(
        (group for group in log.whole.groups if group in gone), log.whole.group_features
    )
    template = "There are no rows of {absent!l}, which the log has before. "
    return Message(template + _CHECK_THE_LOG, absent=absent) if absent else None


def _earlier_periods(log: LogFigures) -> list[Period]:
    return [each for each in log.periods if each.start < log.judged.start and each.measure]


def _rows_and_shares(period: Period) -> tuple[int, Mapping[Group, float]]:
    """Returns a period's rows, those with no group included, and each group's share."""
    if outline := period.outline():
        return outline.all_rows, outline.shares
    measurement = period.measurement
    assert measurement is not None
    shares = {group: figures.share for group, figures in measurement.groups.items()}
    return (measurement.rows or 0) + (measurement.missing_rows or 0), shares


# Doubts on a measurement, which may be that of a policy.


def _group_is_absent(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    if not measurement.evidence.absent_groups:
        return None
    return Message(
        "There are no rows of {absent!l}, which the policy has. Add rows of every group, or merge "
        "small groups.",
        absent=by_feature_name(measurement.evidence.absent_groups, measurement.group_features),
    )


def _base_has_one_answer(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    if not measurement.evidence.base_has_one_answer:
        return None
    return Message(
        "The base model gives every row the same answer, so these rows say nothing about its "
        "fairness. Check {@score_type} and {@cutoff}."
    )


def _answer_is_emptied(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    if measurement.evidence.emptied_answer is None:
        return None
    return Message(
        "The policy leaves under a hundredth of the base model's answers of {answer}, and no gap "
        "is left where nearly all get one answer. Check {@rho} and {@epsilon}.",
        answer=measurement.evidence.emptied_answer,
    )


def _bounds_are_unreliable(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    return None if measurement.settings.observed_alone else measurement.evidence.unreliable_bounds


def _too_few_are_compared(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    if measurement.compared_share >= claim.accepted.min_compared_share:
        return None
    measurement = min(covered(measurement), key=lambda each: each.compared_share)
    missing = measurement.missing_share
    small = sum(measurement.groups[group].share for group in measurement.left_out) * (1 - missing)
    shares = {
        f"have no {_what_is_blank(measurement)}": missing,
        "are in groups that are too small a share": small,
        "have no other group to compare with": 1 - measurement.compared_share - (missing + small),
    }
    return Message(
        "Of the rows, {parts}. At most {most:g}% may be left out. Fill in or merge those groups, "
        "or lower {@min_compared_share}.",
        share=measurement.compared_share,
        most=round(100 * (1 - claim.accepted.min_compared_share), 6),
        parts=", and ".join(
            f"{amount(share, 'share')} {why}" for why, share in shares.items() if not share < 1e-9
        ),
    )


def _what_is_blank(measurement: MeasurementFigures) -> str:
    """Returns "group", or the name of a feature that is measured on its own."""
    if measurement.settings.cross or not measurement.group_features:
        return "group"
    return group_label(measurement.group_features)


def _stratum_lacks_reference(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    rates = measurement.evidence.comparisons["rate"]
    accepts_fewer = claim.accepted.min_compared_share < MIN_COMPARED_SHARE
    if not measurement.settings.within or rates.chosen is None or accepts_fewer:
        return None
    groups = tuple(measurement.groups)
    left_out = np.array([each.left_out for each in measurement.groups.values()])
    settings = dataclasses.replace(measurement.settings, reference=())
    strata = settings.strata(groups, measurement.group_features, left_out)
    every = dataclasses.replace(rates, strata=strata, chosen=None).comparable()
    passed_over = [groups[k] for each in every if not rates.chosen[each].any() for k in each]
    if not passed_over:
        return None
    return Message(
        "{groups!l} are not compared, as their stratum lacks the reference. Leave out "
        "{@reference}, or lower {@min_compared_share} if you accept the risk.",
        groups=passed_over,
    )


def _all_have_one_answer(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    compared = measurement.evidence.compared()
    # Whether a tiny group has the answer of all the others would give its members away.
    larger = np.flatnonzero([not is_tiny(each) for each in measurement.groups.values()])
    for each in compared:
        if not isinstance(each, Rates):
            return None
        rates = each.of_stratum(larger, each.values[larger]) if len(larger) > 1 else each
        if not rates.has_one_answer:
            return None
    return Message(
        "Every row has the same answer, so these rows say nothing about fairness. Check what "
        "counts as a yes."
    )


def _labels_are_biased(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    return measurement.evidence.biased_labels if set(claim.compares) & set(ERROR_RATES) else None


def _labels_follow_decisions(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    """Says so if all the rows of one decision have one label, which fixes an error rate."""
    if not set(claim.compares) & set(ERROR_RATES):
        return None
    error_rates = (
        rates
        for each in (measurement, claim.base or measurement)
        for name, rates in each.evidence.comparisons.items()
        if name in ERROR_RATES and isinstance(rates, Rates)
    )
    if not measurement.evidence.labels_follow_policy and not any(map(_is_fixed, error_rates)):
        return None
    return Message(
        "The labels follow the decisions: all the rows with one of the decisions have the same "
        'label, as when "repaid" is 0 for everyone declined. So the error rates say nothing. '
        "Leave the label blank where the outcome is not known."
    )


def _is_fixed(rates: Rates) -> bool:
    is_known = np.isfinite(rates.values)
    # A bucket across the cutoff may hide that it is.
    misses = np.array([rates.values, 1 - rates.values])[:, is_known] - rates.slack[is_known]
    return bool(is_known.any() and (misses.max(axis=1) < 1e-12).any())


def _ungrouped_could_breach(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    """Says so if the rows with no group may be unlike every group, and could hide a breach."""
    if claim.accepted.missing_at_random:
        return None
    is_private = has_few_without_values(measurement)
    # A policy may not adjust those rows, so it is the base model that shows if they are unlike.
    for new, old, compared, unadjusted in _met_beside_blanks(measurement, claim):
        if not isinstance(unadjusted, Rates):
            (unadjusted,) = compared_without_tiny(old)
        if _ungrouped_may_be_unlike(unadjusted) and (
            doubt := _breach_by_ungrouped(new, compared, claim, is_private)
        ):
            return doubt
    return None


def _blanks_keep_the_gap(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    if claim.accepted.missing_at_random or not (excess := excess_with_blanks(measurement, claim)):
        return None
    return Message(
        "{excess} Fill in their groups, or fit a policy with no group at serving time. To judge "
        "only the people who give their group, pass {@missing_at_random}.",
        excess=excess,
    )


def excess_with_blanks(measurement: MeasurementFigures, claim: Claim) -> Message | None:
    """Says so if a limit is met only because the rows that a policy skips are left out.

    Even where blanks fall at random, those rows keep the base model's rates. So each group's rate
    over everybody is a mix of its two, and the sampling error is taken to be as it is.
    """
    checked = claim.checked
    if not claim.skips_blanks or checked.limit is None:
        return None
    is_ratio = claim.name in RATIO_LIMITS
    bound = checked.lower if is_ratio else checked.upper
    error = 0.0
    if checked.status == "met" and bound is not None and checked.estimate is not None:
        error = abs(bound - checked.estimate)
    for new, _, compared, unadjusted in _met_beside_blanks(measurement, claim):
        share = new.missing_share
        figure = (1 - share) * compared.gap + share * unadjusted.gap
        if isinstance(compared, Rates) and isinstance(unadjusted, Rates):
            mixed = (1 - share) * compared.values + share * unadjusted.values
            everybody = dataclasses.replace(compared, values=mixed)
            figure = (everybody.ratio or 0) if is_ratio else everybody.gap
        is_over = figure - error < checked.limit if is_ratio else figure + error > checked.limit
        if compared.has_gap and is_over:
            return Message(
                "The rows with no {blank}, {share} of all, are not adjusted for it. With them the "
                "{what} would be about {figure}, so the limit is not shown for everybody.",
                blank=_what_is_blank(new),
                share=amount(share, "share"),
                what="ratio" if is_ratio else "gap",
                figure=amount(figure, checked.unit),
                estimate=figure,
            )
    return None


def _met_beside_blanks(
    measurement: MeasurementFigures, claim: Claim
) -> Iterator[tuple[MeasurementFigures, MeasurementFigures, Comparison, Comparison]]:
    """Yields what meets a limit and has rows with no group, each with the base model's twin."""
    if not claim.compares or (claim.checked.status != "met" and not claim.checked.met_for):
        return
    base = claim.base or measurement
    for new in held_to_limit(measurement, claim.compares):
        old = base if new is measurement else base.by[new.group_features[0]]
        if not new.missing_share or not new.evidence.has_gaps(claim.compares):
            continue
        # Where it is met for only some groups, that is all that those rows could undo.
        kept = np.isin(np.arange(len(new.groups)), _places_met(new, claim.checked))
        both = (compared_without_tiny(each, claim.compares) for each in (new, old))
        for compared, unadjusted in zip(*both, strict=True):
            yield new, old, compared.among(kept), unadjusted


def _places_met(measurement: MeasurementFigures, checked: Limit) -> list[int]:
    met_for = set(checked.met_for)
    is_met = checked.status == "met"
    return [k for k, group in enumerate(measurement.groups) if is_met or group in met_for]


def _ungrouped_may_be_unlike(rates: Comparison) -> bool:
    if not isinstance(rates, Rates) or not rates.has_gap:
        return False
    if rates.ungrouped is None:
        return True
    settings = dataclasses.replace(rates.settings, confidence=_SURE, held_out=True)
    interval = Rates.of(rates.name, rates.ungrouped, np.zeros(1, np.int64), settings).interval
    # Where their number is not known, no difference can be put down to chance.
    low, high = np.where(np.isnan(rates.ungrouped.sizes), rates.ungrouped.values, interval)
    # They may all come from one stratum, so being like the groups of another shows nothing.
    strata = (rates.values[places] for places in rates.comparable(np.isfinite(rates.values)))
    return any(high[0] < values.min() or low[0] > values.max() for values in strata)


def _breach_by_ungrouped(
    measurement: MeasurementFigures, compared: Comparison, claim: Claim, is_private: bool
) -> Message | None:
    """Says so if the limit is breached once all the rows with no group join one group.

    It gives their rate, unless that `is_private` or a tiny group makes it so.
    """
    if not compared.has_gap:
        return None
    limit = claim.checked.limit or 0
    is_ratio = claim.name in RATIO_LIMITS
    plain = measurement.evidence.comparisons["rate"]
    assert isinstance(plain, Rates)
    weights = plain.weights
    missing = weights.sum() * measurement.missing_share / (1 - measurement.missing_share)
    remedy = Message(
        "Fill in their groups, or pass {@missing_at_random} if their being blank has nothing to "
        "do with the outcome."
    )
    unknown = Message(
        "The rows with no {blank}, {share} of all, could hide a breach. {remedy}",
        blank=_what_is_blank(measurement),
        share=amount(measurement.missing_share, "share"),
    )
    if not isinstance(compared, Rates):
        fewest = weights[np.concatenate(compared.comparable())].min()
        return unknown if compared.gap + missing / (missing + fewest) > limit else None
    ungrouped = compared.ungrouped
    if ungrouped is None and compared.variances is not None:
        return unknown
    # A sketch keeps no scores of those rows, so they may all have either answer.
    values = [0.0, 1.0] if ungrouped is None else [ungrouped.values[0]]
    weight = missing if ungrouped is None else ungrouped.weights[0]
    for value in values:
        for k, then in _joined_to_a_group(compared, weight, value):
            figure = (then.ratio or 0) if is_ratio else then.gap
            is_breach = figure < limit if is_ratio else figure > limit
            if not is_breach:
                continue
            is_unknown = ungrouped is None or ungrouped.rows[0] < FEWEST_ROWS
            if is_unknown or is_private or tiny_groups(measurement):
                return unknown
            title = compared.settings.outcome.rate_word if then.name == "rate" else then.title
            unit: Unit = "share" if compared.variances is None else "value"
            return Message(
                "The rows with no {blank} are unlike {others}: their {title} is {rate}. If they "
                "belong to {group!r}, the {what} is {figure}. {remedy}",
                blank=_what_is_blank(measurement),
                others="the groups of some stratum" if compared.settings.within else "every group",
                title=f"{title} {compared.settings.part}".rstrip(),
                rate=amount(value, unit),
                group=list(measurement.groups)[k],
                what="ratio" if is_ratio else "gap",
                figure=amount(figure, claim.checked.unit),
                remedy=remedy,
            )
    return None


def _joined_to_a_group(rates: Rates, weight: float, value: float) -> Iterator[tuple[int, Rates]]:
    """Yields the groups that more rows of one rate would move most, each with the rates then."""
    joined = (rates.weights * rates.values + weight * value) / (rates.weights + weight)
    for places in rates.comparable(np.isfinite(joined)):
        moves = abs(joined - rates.values)[places]
        ends = [moves.argmax(), joined[places].argmin(), joined[places].argmax()]
        chosen = [] if rates.chosen is None else places[rates.chosen[places]].tolist()
        # Only this stratum changes, so the others need not be compared again.
        for k in dict.fromkeys([*places[ends].tolist(), *chosen]):
            yield (
                k,
                rates.of_stratum(places, np.where(places == k, joined[k], rates.values[places])),
            )


def _too_many_are_unscored(logged: LoggedDecisions, claim: Claim) -> Message | None:
    most = 1 - claim.accepted.min_compared_share
    groups = logged.measurement.groups
    short: list[Group | None] = []
    for group, unscored in logged.unscored_by_group.items():
        figures = None if group is None else groups.get(group)
        scored = (figures.rows or 0) if figures else 0
        if group is not None and unscored >= FEWEST_ROWS and unscored > most * (unscored + scored):
            short.append(group)
    if not short and logged.unscored_rows <= most * logged.all_rows + 1e-9:
        least = claim.accepted.min_compared_share
        if not logged.compared_share < least <= logged.measurement.compared_share:
            return None
        return Message(
            "The rows of -1 and the others that are left out leave only {share:.1%} to compare. "
            "Find out why, or lower {@min_compared_share}.",
            share=logged.compared_share,
        )
    names = by_feature_name(short, logged.measurement.group_features)
    return Message(
        "The decision is -1 in over {most:g}% of {whose}. Find out why, or lower "
        "{@min_compared_share}.",
        most=round(100 * most, 6),
        whose=Message("the rows of {short!l}", short=names) if short else "the rows",
    )


# Doubts on the changes from one policy to another.


def _too_few_are_known(changes: ChangeFigures, claim: Claim) -> Message | None:
    if not changes.compared_share < claim.accepted.min_compared_share:
        return None
    return Message(
        "Only {share:.1%} of the rows have a group that the new policy knows, which is under "
        "{@min_compared_share=}{least:g}. Fill the groups in, check that both policies spell and "
        "merge them alike, or lower {@min_compared_share}.",
        share=changes.compared_share,
        least=claim.accepted.min_compared_share,
    )


def _new_group_is_absent(changes: ChangeFigures, claim: Claim) -> Message | None:
    present = [group for group in changes.groups if group is not None]
    seen = set(changes.new.options.rule_groups(present))
    absent = [group for group in changes.new.groups if group not in seen]
    if not absent:
        return None
    return Message(
        "There are no rows of {absent!l}, which the new policy has. Add rows of every group.",
        absent=by_feature_name(absent, changes.new.group_features),
    )


@dataclasses.dataclass(frozen=True)
class Doubt:
    """One way in which evidence can be incomplete.

    Attributes:
        reads: The figures in which it shows.
        find: Says why it applies to those figures and a claim, or returns None.
        needs_no_limit: Whether it also stops a check of the rows that has no number. The others
            are about the bounds, which only a limit relies on.
    """

    reads: type
    find: Callable[[Any, Claim], Message | None]
    needs_no_limit: bool = False


# A reason lists them in this order. A log skips them for a period whose outline `is_complete`, so
# that must rule out any new doubt on a measurement (period_sums.py).
DOUBTS = (
    Doubt(LogFigures, _period_is_incomplete),
    Doubt(LogFigures, _share_has_halved),
    Doubt(LogFigures, _group_has_gone),
    Doubt(MeasurementFigures, _group_is_absent),
    Doubt(MeasurementFigures, _base_has_one_answer, needs_no_limit=True),
    Doubt(MeasurementFigures, _answer_is_emptied),
    Doubt(MeasurementFigures, _bounds_are_unreliable),
    Doubt(MeasurementFigures, _too_few_are_compared, needs_no_limit=True),
    Doubt(MeasurementFigures, _stratum_lacks_reference, needs_no_limit=True),
    Doubt(MeasurementFigures, _all_have_one_answer, needs_no_limit=True),
    Doubt(MeasurementFigures, _labels_are_biased),
    Doubt(MeasurementFigures, _labels_follow_decisions),
    Doubt(MeasurementFigures, _ungrouped_could_breach),
    Doubt(MeasurementFigures, _blanks_keep_the_gap),
    Doubt(LoggedDecisions, _too_many_are_unscored, needs_no_limit=True),
    Doubt(ChangeFigures, _too_few_are_known),
    Doubt(ChangeFigures, _new_group_is_absent),
)
