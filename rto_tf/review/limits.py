"""What the bounds alone say of each limit, and which groups or how many rows would decide it."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rto_tf.base.messages import Message, shown
from rto_tf.base.types import Group
from rto_tf.data.display import figure
from rto_tf.review.figures import (
    FEWEST_SHOWN,
    AuditFigures,
    ChangeFigures,
    MeasurementFigures,
    attribute_of,
    features_judged_alone,
    reference_of,
    unseen_groups,
)
from rto_tf.review.kinds import review_of
from rto_tf.review.verdict import RATIO_LIMITS, Limit, RowsToSettle, Status, worst
from rto_tf.stats.bounds import farthest_rates
from rto_tf.stats.comparison import Comparison, Rates
from rto_tf.stats.gaps import bound_of, gap_of
from rto_tf.stats.sums import ERROR_RATES

_TOO_FEW = "There are too few rows to tell. Add rows, or merge small groups."
_REFIT = "Fit a policy to a tight enough limit, on recent rows."
# A bound that passes a limit by no more than this does so by rounding alone.
_ROUNDING = 1e-12
# Only so many tiers or classes, of the largest gaps and bounds, count toward the rows needed.
_DECIDING_PARTS = 5


@dataclasses.dataclass(frozen=True)
class _Estimate:
    """A figure, as the subject of a sentence, with its value and the bounds on the true one."""

    what: str
    value: float | None = None
    lower: float | None = None
    upper: float | None = None


def _check_bounds(
    name: str, limit: float, estimate: _Estimate, advice: Mapping[Status, Message | str]
) -> Limit:
    """Holds an estimate's two bounds to a limit. `advice` says what to do if it is not met."""
    lower = estimate.lower
    upper = estimate.upper
    if name in RATIO_LIMITS:
        has_bound = lower is not None
        is_met = lower is not None and limit - lower <= _ROUNDING
        is_breached = upper is not None and limit - upper > _ROUNDING
        sides = {"met": "not under", "breached": "under"}
    else:
        has_bound = upper is not None
        is_met = upper is not None and upper - limit <= _ROUNDING
        is_breached = lower is not None and lower - limit > _ROUNDING
        sides = {"met": "within", "breached": "over"}
    status: Status = "undecided"
    if is_met:
        status = "met"
    elif is_breached:
        status = "breached"
    template = "{what} cannot be shown to meet {name!A}{limit:g}."
    if has_bound or is_breached:
        template = (
            "{what} is {estimate:.4g}, with bounds of {bounds}. That is {side} {name!A}{limit:g}."
        )
    if status in advice:
        template += " {advice}"
    message = Message(
        template,
        what=estimate.what,
        estimate=estimate.value,
        bounds=f"{figure(lower)} and {figure(upper)}",
        side=sides.get(status, "on either side of"),
        name=name,
        limit=limit,
        advice=advice.get(status),
    )
    return Limit(
        status=status,
        limit=limit,
        estimate=estimate.value,
        lower=lower,
        upper=upper,
        message=message,
    )


def _with_rows_needed(checked: Limit, to_settle: RowsToSettle) -> Limit:
    message = Message("{message} {to_settle}", message=checked.message, to_settle=to_settle)
    return dataclasses.replace(checked, message=message, to_settle=to_settle)


# The gap and the ratio.


def check_disparity(
    measurement: MeasurementFigures,
    name: str,
    limit: float,
    compares: Sequence[str],
    unseen: Collection[Group] = (),
) -> Limit:
    """Checks a limit on the gap in `compares`, or on the ratio. `unseen` groups have no rule."""
    checked = _check_with_features(measurement, name, limit, compares, unseen)
    rows = measurement.all_rows
    if checked.status != "undecided" or None in (checked.lower, checked.upper) or not rows:
        return checked
    compared = measurement.evidence.compared(compares)
    groups = list(measurement.groups)
    fewest = np.min([each.sizes for each in compared], axis=0)
    sizes = {groups[k]: float(fewest[k]) for stratum in compared[0].comparable() for k in stratum}
    deciding = _deciding_parts(measurement) if name == "max_gap" else measurement
    settles = functools.partial(_disparity_settles, deciding, name, limit, compares)
    return _with_rows_needed(checked, RowsToSettle(rows, settles, sizes))


def _deciding_parts(measurement: MeasurementFigures) -> MeasurementFigures:
    """Returns it with only the classes whose gaps or bounds are among the largest."""
    parts = measurement.evidence.part_rates
    by_gap = sorted(parts, key=lambda each: each.gap)[-_DECIDING_PARTS:]
    by_bound = sorted(parts, key=lambda each: each.widest or ())[-_DECIDING_PARTS:]
    return dataclasses.replace(
        measurement,
        evidence=dataclasses.replace(measurement.evidence, part_rates=tuple({*by_gap, *by_bound})),
        by={name: _deciding_parts(each) for name, each in measurement.by.items()},
    )


def _disparity_settles(
    measurement: MeasurementFigures,
    name: str,
    limit: float,
    compares: Sequence[str],
    times: float,
    least: float,
) -> bool:
    grown = _grown(measurement, times, least)
    return _check_with_features(grown, name, limit, compares).status != "undecided"


def _grown(measurement: MeasurementFigures, times: float, least: float) -> MeasurementFigures:
    """Returns it with the comparisons that more rows would give, as for `Comparison.grown`."""
    evidence = measurement.evidence
    evidence = dataclasses.replace(
        evidence,
        comparisons={name: each.grown(times, least) for name, each in evidence.comparisons.items()},
        part_rates=tuple(each.grown(times, least) for each in evidence.part_rates),
    )
    by = {name: _grown(each, times, least) for name, each in measurement.by.items()}
    return dataclasses.replace(measurement, evidence=evidence, by=by)


def _check_with_features(
    measurement: MeasurementFigures,
    name: str,
    limit: float,
    compares: Sequence[str],
    unseen: Collection[Group] = (),
) -> Limit:
    """Returns the worst answer among the groups as given, and each feature of their cross."""
    groups = list(measurement.groups)
    by = attribute_of(measurement)
    if reference := reference_of(measurement):
        by += f", against {reference},"
    if cause := _why_unbounded(measurement, compares):
        estimate = _Estimate(f"The {'gap' if name == 'max_gap' else 'ratio'} by {by}")
        why = Message("That is because {cause}.", cause=cause)
        checked = _check_bounds(name, limit, estimate, {"undecided": why})
    elif name == "max_gap":
        checked = _check_gap(limit, measurement.evidence.compared(compares), groups, by, unseen)
    else:
        checked = _check_ratio(name, limit, measurement.evidence.compared(compares), groups, by)
    features = (measurement.by[each] for each in features_judged_alone(measurement, compares))
    return worst([checked, *(_check_with_features(f, name, limit, compares) for f in features)])


def _why_unbounded(measurement: MeasurementFigures, compares: Sequence[str]) -> str | None:
    """Says why the rows give nothing to hold to a limit, if that is so."""
    reasons = measurement.reasons
    if not (measurement.settings.held_out or measurement.settings.fitted_here):
        return reasons["gap_bound"]
    if "gap" in reasons or measurement.evidence.has_gaps(compares):
        return reasons.get("gap")
    return next(reasons[f"{name}_gap"] for name in compares if f"{name}_gap" in reasons)


def _check_gap(
    limit: float,
    compared: Sequence[Comparison],
    groups: Sequence[Group],
    by: str,
    unseen: Collection[Group],
) -> Limit:
    """Checks the largest of some gaps between `groups`, which go `by` something."""
    upper = bound_of(compared)
    surest = max(compared, key=lambda each: each.narrowest)
    lower, *ends = surest.narrowest
    breach = Message(
        "The clearest difference is between {pair}. " + _REFIT,
        pair=_pair_in_words(surest, ends, groups, unseen),
    )
    advice: dict[Status, Message] = {"breached": breach, "undecided": _no_bound(compared, groups)}
    if upper is not None:
        loosest = max(compared, key=lambda each: each.widest or ())
        pair = _pair_in_words(loosest, (loosest.widest or ())[1:], groups, unseen)
        advice["undecided"] = Message(_TOO_FEW + " The upper bound is set by {pair}.", pair=pair)
    kinds = " or ".join(f"{each.name.replace('_', ' ')}s" for each in compared)
    if compared[0].settings.part:
        widest = max(compared, key=lambda each: each.gap)
        if len(compared) > 2 or widest.name == "rate":
            kinds = "rates"
        by = _with_part(by, "largest", widest, compared)
    what = f"The gap by {by}" if kinds == "rates" else f"The gap in {kinds} by {by}"
    return _check_bounds("max_gap", limit, _Estimate(what, gap_of(compared), lower, upper), advice)


def _check_ratio(
    name: str, limit: float, compared: Sequence[Comparison], groups: Sequence[Group], by: str
) -> Limit:
    """Checks the lowest favourable rate over the highest, at any cutoff."""
    advice: dict[Status, Message | str] = {"undecided": _TOO_FEW, "breached": _REFIT}
    every = [each for each in compared if isinstance(each, Rates)]
    known = [each for each in every if each.ratio is not None]
    if lacking := next((each for each in every if each.ratio is None), None):
        why = review_of(lacking.settings.outcome).why_no_ratio(lacking.chosen is not None)
        why = f"{why} {lacking.settings.part}".rstrip()
        advice["undecided"] = f"That is because {why}."
    elif not every[0].has_bound:
        advice["undecided"] = _no_bound(every, groups)
    lowest = min(known or every, key=lambda each: each.ratio or 0)
    bounds = [bound for each in every if (bound := each.ratio_bound) is not None]
    lower = min(bounds) if len(bounds) == len(every) else None
    upper = min((each.ratio_at_most for each in known), default=None)
    if lowest.settings.part:
        by = _with_part(by, "lowest", lowest, every)
    estimate = _Estimate(f"The ratio by {by}", lowest.ratio, lower, upper)
    return _check_bounds(name, limit, estimate, advice)


def _with_part(by: str, extreme: str, chosen: Comparison, compared: Sequence[Comparison]) -> str:
    """Adds the tier, the class or the cutoff that a figure is about."""
    part = chosen.settings.part
    if any(each.settings.part != part for each in compared):
        part = f"which is {extreme} {part}"
    return f"{by.rstrip(',')}, {part},"


def _no_bound(compared: Sequence[Comparison], groups: Sequence[Group]) -> Message:
    """Says why some comparisons have no bound."""
    lacking: set[int] = set()
    for each in compared:
        for stratum in each.comparable():
            lacking.update(stratum[each.lacking[stratum]])
    other_cause = "whose scores overflow the sketch's range"
    if compared[0].name in ERROR_RATES:
        other_cause = "which lack rows of a label"
    return Message(
        "There is no interval for {groups!l}, whose effective size is unknown or under 2, or "
        "{other_cause}. Add rows, or merge small groups.",
        groups=[groups[k] for k in sorted(lacking)],
        other_cause=other_cause,
    )


def _pair_in_words(
    compared: Comparison, pair: Sequence[int], groups: Sequence[Group], unseen: Collection[Group]
) -> str:
    """Names two groups, each with its size and with what is known of its true figure."""

    def named(k: int) -> str:
        facts = [f"{compared.sizes[k]:,.0f} rows"]
        if groups[k] in unseen:
            facts.append("unseen by the policy")
        if compared.sizes[k] > FEWEST_SHOWN - 0.5:
            known = compared.in_words(k)
            facts.append(f"{compared.title} {known}" if compared.name in ERROR_RATES else known)
        return f"{shown(groups[k])} ({', '.join(facts)})"

    return f"{' and '.join(map(named, sorted(pair)))} {compared.settings.part}".rstrip()


# A policy's cost, and its fit on new rows.


def check_cost(audit: AuditFigures, name: str, limit: float) -> Limit:
    """Checks a limit on the loss of accuracy, or on the rise in error."""
    what = (
        "The loss of accuracy" if name == "max_accuracy_drop" else "The rise in mean squared error"
    )
    cost = audit.error_increase
    if audit.accuracy is not None and audit.accuracy_before is not None:
        cost = audit.accuracy_before - audit.accuracy
    bounds = audit.evidence.cost_bounds
    advice: dict[Status, Message | str] = {
        "breached": Message("Fit with a larger {@epsilon}."),
        "undecided": "There are too few rows to tell. Add rows that have a label.",
    }
    if cost is None:
        advice["undecided"] = f"That is because {audit.after.reasons['accuracy']}."
    elif bounds is None:
        advice["undecided"] = "That is because the effective number of rows is unknown or under 2."
    lower, upper = bounds.ends() if bounds else (None, None)
    checked = _check_bounds(name, limit, _Estimate(what, cost, lower, upper), advice)
    rows = audit.after.all_rows
    if checked.status != "undecided" or not bounds or not rows:
        return checked
    return _with_rows_needed(checked, RowsToSettle(rows, functools.partial(bounds.settles, limit)))


def check_drift(audit: AuditFigures, fit_audit: AuditFigures) -> Limit | None:
    """Objects unless the gap on held-out rows is within ε and the sampling error of both audits."""
    policy = audit.policy
    groups = list(audit.groups)
    for held, fitted in zip(audit.evidence.compared, fit_audit.evidence.compared, strict=True):
        by_group = dict(zip(fit_audit.groups, fitted.radii.tolist(), strict=True))
        errors = np.array([by_group.get(group, 0.0) for group in groups])
        # Where the size of the fit rows is unknown, take them to be as telling as the others.
        errors = np.where(np.isnan(errors), held.radii, errors)
        excess, *pair = held.certain_excess(errors, policy.min_ratio)
        if excess > policy.epsilon + 1e-9:
            allowed = "{@epsilon=}{epsilon:g}"
            if policy.min_ratio != 1:
                allowed = "what {@min_ratio=}{ratio:g} and {@epsilon=}{epsilon:g} allow"
            message = Message(
                "On held-out rows the gap between {pair} is {gap:.4g}, which is above {allowed} by "
                "more than sampling error explains. The fit rows and the held-out rows seem to "
                "differ.",
                pair=_pair_in_words(held, pair, groups, unseen_groups(audit)),
                gap=held.between(*pair),
                allowed=Message(allowed, epsilon=policy.epsilon, ratio=policy.min_ratio),
            )
            return Limit(status="breached", message=message)
    if audit.gap_bound is not None:
        return None
    why: Message | str = _no_bound(audit.evidence.compared, groups)
    if "gap" in audit.after.reasons:
        why = f"That is because {audit.after.reasons['gap']}."
    message = Message("The held-out rows cannot confirm the fit. {why}", why=why)
    return Limit(status="undecided", message=message)


# The share of the answers that a new version changes.


def changed_share_bounds(changes: ChangeFigures, times: float = 1) -> tuple[float, float] | None:
    """Returns the two bounds on the true share, on so many `times` the rows; None if unknown."""
    if changes.effective_rows is None:
        return None
    allowed = np.full(2, -math.log(1 - changes.confidence) / (changes.effective_rows * times))
    low, high = farthest_rates(np.array(changes.changed_share), allowed, np.arange(2.0)).tolist()
    return low, high


def check_changed_share(changes: ChangeFigures, limit: float) -> Limit:
    """Checks a limit on the share of the rows whose answer changes."""
    lower, upper = changed_share_bounds(changes) or (None, None)
    estimate = _Estimate("The share whose answer changes", changes.changed_share, lower, upper)
    advice: dict[Status, str] = {
        "breached": "See who changes. If that is intended, raise the limit for this version.",
        "undecided": "There are too few rows to tell. Add rows.",
    }
    checked = _check_bounds("max_changed_share", limit, estimate, advice)
    if checked.status != "undecided" or not changes.effective_rows or not changes.rows:
        return checked
    settles = functools.partial(_changed_share_settles, changes, limit)
    return _with_rows_needed(checked, RowsToSettle(changes.rows, settles))


def _changed_share_settles(changes: ChangeFigures, limit: float, times: float, _: float) -> bool:
    bounds = changed_share_bounds(changes, times)
    return bounds is not None and not bounds[0] <= limit < bounds[1]
