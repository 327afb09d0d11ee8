"""A result as the page shows it, in which no figure depends on a group of under 5 people.

Hiding such a group's row is not enough: an overall figure less the other rows gives it back, and so
does a gap that it sets. So its sums are taken out, and every figure is worked out again.
The sums by an attribute that is no group feature do not say which rows are whose, so they all go.
With `cross=False` the cross is such an attribute, so its small cells cost the features nothing.
"""

import dataclasses
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from rto_tf.base.types import Floats, Group
from rto_tf.policy.borrowing import FEWEST_ROWS
from rto_tf.review.audit_findings import group_audits
from rto_tf.review.cells import are_tiny, private_cells
from rto_tf.review.figures import (
    MeasurementFigures,
    Period,
    attribute_of,
    has_few_without_values,
    is_tiny,
)
from rto_tf.review.findings import measurement_of
from rto_tf.review.periods import Log
from rto_tf.review.results import Audit, Measurement
from rto_tf.review.wording.common import ROWS_OF
from rto_tf.stats.comparison import Rates
from rto_tf.stats.gaps import bound_of, gap_of
from rto_tf.stats.sums import GroupMeans, Sums

# These fields of a measurement follow from the answers and the labels.
_WORKED_OUT_AGAIN = (
    *("gap", "gap_bound", "ratio", "ratio_bound", "rate", "rows"),
    *("groups", "reference", "left_out", "classes", "cuts"),
)
_NEED_LABELS = ("true_positive_rate_gap", "false_positive_rate_gap", "accuracy", "error")


def _tiny_groups(measurement: MeasurementFigures) -> list[Group]:
    """Returns the groups of under 5 people, whether or not they are compared."""
    return [group for group, figures in measurement.groups.items() if is_tiny(figures)]


def has_tiny_groups(measurement: MeasurementFigures) -> bool:
    """Says whether there is one among the groups as given, or by any attribute."""
    cells = measurement.evidence.cells
    if cells is not None and are_tiny(cells.means["rate"]).any():
        return True
    return any(map(_tiny_groups, [measurement, *measurement.by.values()]))


def has_private_rows(measurement: MeasurementFigures) -> bool:
    """Says whether the page's figures by the groups as given, or by a feature, leave people out."""
    if (cells := measurement.evidence.cells) is not None:
        return bool(private_cells(cells).any())
    features = (measurement.by[n] for n in measurement.group_features if n in measurement.by)
    return any(map(_tiny_groups, [measurement, *features]))


def withheld_groups(
    whole: MeasurementFigures, shown: MeasurementFigures
) -> Iterator[tuple[str, Group, int | None]]:
    """Yields each group that the page does not show: its attribute, itself, and its rows."""
    pairs = [(whole.by[name], kept) for name, kept in shown.by.items()]
    if whole.cross:
        pairs.append((whole, shown))
    for each, kept in pairs:
        blank_rows = (each.missing_rows or 0) - (whole.missing_rows or 0)
        if not whole.cross and blank_rows and kept.missing_rows == shown.missing_rows:
            yield attribute_of(each), "(blank)", blank_rows
        for group, figures in each.groups.items():
            if group not in kept.groups:
                yield attribute_of(each), group, figures.rows


def public_measurement(measurement: Measurement, beside: Measurement | None = None) -> Measurement:
    """Returns a measurement without its tiny groups and, if it has any, without other attributes.

    Given `beside`, a public measurement of the same rows, it has the groups and references of that.
    """
    if measurement.evidence.cells is not None:
        return _public_features(measurement, measurement.evidence.cells, beside)
    if not has_tiny_groups(measurement):
        return measurement
    private = set(_tiny_groups(measurement))
    sums = _sums_of(measurement)
    shown_sums = _only(sums, measurement.groups.keys() - private)
    by = {}
    for name, alone in measurement.by.items():
        if name not in measurement.group_features:
            continue
        by_sums = _less(_sums_of(alone), _only(sums, private).by(name))
        if private and alone.label_correction:
            # What allows for missing labels is no sum, so the tiny groups would leave a trace.
            by_sums = _with_errors_of(by_sums, shown_sums.by(name))
        sizes = dict(zip(by_sums.groups, by_sums.means["rate"].sizes.round(), strict=True))
        kept = [group for group, size in sizes.items() if not size < FEWEST_ROWS]
        earlier = beside and beside.by[name]
        by_sums = _only(by_sums, earlier.groups if earlier else kept)
        by[name] = _measured_again(alone, by_sums, earlier)
    public = _measured_again(measurement, shown_sums, beside)
    return dataclasses.replace(public, by=by)


def _public_features(
    measurement: Measurement, cells: Sums, beside: Measurement | None
) -> Measurement:
    """Returns a measurement with `cross=False`: if it has a tiny group, by its features alone."""
    if not has_tiny_groups(measurement) and not has_few_without_values(measurement):
        return measurement
    public = measurement
    if (is_private := private_cells(cells)).any():
        public = measurement_of(cells.take(~is_private), measurement.settings, beside=beside)
        calibration = measurement.evidence.calibration
        if calibration is not None:
            kept = [group in public.groups for group in measurement.groups]
            calibration = calibration.take(kept)
        evidence = dataclasses.replace(
            measurement.evidence,
            comparisons=public.evidence.comparisons,
            cells=public.evidence.cells,
            calibration=calibration,
        )
        correction = public.label_correction and measurement.label_correction
        public = dataclasses.replace(public, evidence=evidence, label_correction=correction)
    # With the rate of the rows that have no value, two features' totals could be compared.
    names = public.group_features if has_tiny_groups(measurement) else public.by
    by = {name: dataclasses.replace(public.by[name], missing_rate=None) for name in names}
    return dataclasses.replace(public, by=by, missing_rate=None)


def leaves_rows_out(whole: MeasurementFigures, shown: MeasurementFigures) -> bool:
    """Says whether the overall figures of a public measurement lack some rows of the whole."""
    return len(shown.groups) < len(whole.groups) or shown.evidence.cells is not whole.evidence.cells


def public_audit(audit: Audit) -> Audit:
    """Returns an audit without its tiny groups."""
    if not has_tiny_groups(audit.after) and not has_few_without_values(audit.after):
        return audit
    before = public_measurement(audit.before)
    after = public_measurement(audit.after, beside=before)
    if audit.logged and isinstance(audit.logged.measurement, Measurement):
        measurement = public_measurement(audit.logged.measurement)
        audit = dataclasses.replace(
            audit, logged=dataclasses.replace(audit.logged, measurement=measurement)
        )
    if not leaves_rows_out(audit.after, after):
        return dataclasses.replace(audit, before=before, after=after)
    groups = {group: audit.groups[group] for group in after.groups}
    if (cells := after.evidence.cells) is not None:
        groups = group_audits(audit.policy, before, after, cells)
    compares = [each for each in audit.policy.options.fairness.compares if each != "distribution"]
    figures: dict[str, Any] = {"gap": math.nan, "gap_before": math.nan, "gap_bound": None}
    # The distance between two distributions cannot be worked out again from sums.
    compared = after.evidence.compared()
    compared_before = before.evidence.compared()
    if compares and all(name in after.evidence.comparisons for name in compares):
        compared = after.evidence.compared(compares)
        compared_before = before.evidence.compared(compares)
        figures = {"gap": gap_of(compared), "gap_before": gap_of(compared_before)}
        figures["gap_bound"] = bound_of(compared)
    figures |= {"accuracy": after.accuracy, "accuracy_before": before.accuracy}
    figures |= {"error": after.error, "error_before": before.error, "error_increase": None}
    if audit.error_increase is not None and groups and cells is not None:
        figures["error_increase"] = cells.corrected["cost"].overall
    elif audit.error_increase is not None and groups:
        rises = [each.error_increase or 0.0 for each in groups.values()]
        shares = [each.share for each in groups.values()]
        figures["error_increase"] = float(np.average(rises, weights=shares))
    evidence = dataclasses.replace(
        audit.evidence,
        compared=compared,
        compared_before=compared_before,
        cost_bounds=None,
        shares=audit.evidence.shares[[group in groups for group in audit.groups]],
    )
    return dataclasses.replace(
        audit, before=before, after=after, groups=groups, evidence=evidence, **figures
    )


def public_log(log: Log) -> Log:
    """Returns a log without the groups that are tiny, in a period or in all of it."""

    def public(period: Period) -> Period:
        if not isinstance(period.measurement, Measurement):
            return period
        return period.with_measurement(public_measurement(period.measurement))

    periods = {period.start: public(period) for period in log.periods}
    if any(periods[each.start].measurement is not each.measurement for each in log.periods):
        # The whole log's rate, less those of the periods, would give away who is left out of one.
        for start, period in periods.items():
            if period.measurement is not None:
                rateless = dataclasses.replace(period.measurement, rate=None)
                periods[start] = period.with_measurement(rateless)
    return dataclasses.replace(
        log,
        whole=public_measurement(log.whole),
        periods=list(periods.values()),
        judged=periods[log.judged.start],
        in_progress=log.in_progress and periods[log.in_progress.start],
    )


def _measured_again(original: Measurement, sums: Sums, beside: Measurement | None) -> Measurement:
    """Returns a measurement with the figures of some of its sums."""
    shown = set(sums.groups)
    kept = [group in shown for group in original.groups]
    # The same groups are too small a share as before.
    left_out = [original.groups[group].left_out for group in sums.groups]
    weights = sums.means["rate"].weights
    least = 0.0
    if any(left_out):
        least = weights[left_out].max() / weights.sum() * (1 + 1e-9)
    again = measurement_of(
        sums, dataclasses.replace(original.settings, min_share=least), beside=beside
    )
    fields = {name: getattr(again, name) for name in _WORKED_OUT_AGAIN}
    reasons = dict(again.reasons)
    for name in _NEED_LABELS:
        fields[name] = None if getattr(original, name) is None else getattr(again, name)
        if name in original.reasons:
            reasons[name] = original.reasons[name]
    calibration = original.evidence.calibration
    if calibration is not None:
        calibration = calibration.take(kept)
    evidence = dataclasses.replace(
        original.evidence,
        comparisons=again.evidence.comparisons,
        part_rates=again.evidence.part_rates,
        calibration=calibration,
    )
    # With the rate of the rows that have no group, two attributes' totals could be compared.
    return dataclasses.replace(
        original, **fields, reasons=reasons, evidence=evidence, missing_rate=None
    )


def _sums_of(measurement: MeasurementFigures) -> Sums:
    """Returns sums that give a measurement's figures. Any missing labels are allowed for."""

    def column(field: str) -> Floats:
        return np.array([getattr(each, field) for each in measurement.groups.values()], dtype=float)

    means = {}
    ungrouped = {}
    for name, rates in measurement.evidence.comparisons.items():
        if isinstance(rates, Rates):
            means[name] = GroupMeans(
                rows=column(ROWS_OF[name][0] if name in ROWS_OF else "rows"),
                sizes=rates.sizes if rates.variances is not None else rates.safe_sizes,
                weights=rates.weights,
                values=rates.values,
                slack=rates.slack,
                variances=rates.variances,
                by_squares=rates.values,
            )
            if rates.ungrouped is not None:
                ungrouped[name] = rates.ungrouped
    quality = column(measurement.settings.outcome.quality_name)
    if len(means) > 1 or np.isfinite(quality).any():
        means["quality"] = dataclasses.replace(means["rate"], values=quality, variances=None)
    return Sums(
        groups=tuple(measurement.groups),
        features=measurement.group_features,
        means=means,
        classes=tuple(map(_sums_of, measurement.classes)),
        cuts=tuple(map(_sums_of, measurement.cuts)),
        ungrouped=Sums(("",), (), ungrouped) if ungrouped else None,
    )


def _only(sums: Sums, groups: Collection[Group]) -> Sums:
    """Returns the sums of some groups."""
    wanted = set(groups)
    return sums.take(np.array([group in wanted for group in sums.groups], dtype=bool))


def _aligned(part: Sums, sums: Sums) -> dict[str, GroupMeans]:
    """Returns the means of a part of some rows, for each group of those rows."""
    place_of = {group: place for place, group in enumerate(sums.groups)}
    places = np.array([place_of[group] for group in part.groups], dtype=np.int64)
    shared = (name for name in sums.means if name in part.means)
    return {name: part.means[name].pooled(places, len(sums.groups)) for name in shared}


def _with_errors_of(sums: Sums, part: Sums) -> Sums:
    """Returns the sums with the error rates and the accuracy of a part of their rows."""
    return dataclasses.replace(
        sums,
        means=_aligned(part, sums) | {"rate": sums.means["rate"]},
        classes=tuple(map(_with_errors_of, sums.classes, part.classes)),
        cuts=tuple(map(_with_errors_of, sums.cuts, part.cuts)),
    )


def _less(sums: Sums, part: Sums) -> Sums:
    """Returns the sums without a part of their rows."""
    taken = _aligned(part, sums)
    means = {name: _means_less(sums.means[name], each) for name, each in taken.items()}
    return dataclasses.replace(
        sums,
        means=means,
        classes=tuple(map(_less, sums.classes, part.classes)),
        cuts=tuple(map(_less, sums.cuts, part.cuts)),
    )


def _means_less(means: GroupMeans, part: GroupMeans) -> GroupMeans:
    weights = means.weights - part.weights
    is_left = weights > 1e-9 * means.weights

    def mean_less(whole: Floats, of_part: Floats) -> Floats:
        total = means.weights * whole - part.weights * np.nan_to_num(of_part)
        return total / np.where(is_left, weights, np.nan)

    values = mean_less(means.values, part.values)
    variances = None
    if means.variances is not None and part.variances is not None:
        variances = mean_less(
            means.variances + (means.values - values) ** 2,
            part.variances + (part.values - values) ** 2,
        ).clip(0)
    else:
        values = values.round(13).clip(0)
    return GroupMeans(
        rows=means.rows - part.rows,
        sizes=np.where(is_left, means.sizes - np.nan_to_num(part.sizes), 0).clip(0),
        weights=np.where(is_left, weights, 0),
        values=values,
        slack=means.slack,
        variances=variances,
        by_squares=values,
    )
