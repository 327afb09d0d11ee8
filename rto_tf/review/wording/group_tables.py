"""A measurement's tables, and what their columns mean.

Wherever a function takes `before`, that is the base model's measurement, beside a policy's.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from rto_tf.base.types import Group
from rto_tf.data.display import group_label
from rto_tf.data.sample import FEW_ROWS
from rto_tf.review.figures import (
    GroupMeasurement,
    MeasurementFigures,
    reference_of,
)
from rto_tf.review.sections import (
    Column,
    ColumnMaker,
    LazyCells,
    RowName,
    Surface,
    Table,
)
from rto_tf.review.wording.common import (
    ROWS_OF,
    a_yes,
    in_order,
    in_words,
    interval_text,
    rate_unit,
    ratio_surface,
)
from rto_tf.stats.comparison import Rates

UNADJUSTED = "No p-value is adjusted for the number of groups."

_MOST_OUTCOMES = 20
_OUTCOMES_IN_TABLE = 5
MOST_PART_SECTIONS = 3
_ERROR_COLUMNS = (
    *("true_positive_rate", "false_negative_rate", "false_positive_rate", "true_negative_rate"),
    *("precision", "negative_predictive_value", "base_rate"),
)


def _columns_of(
    measurement: MeasurementFigures, before: MeasurementFigures | None, groups: Sequence[Group]
) -> ColumnMaker:
    earlier = None if before is None else [before.groups[group] for group in groups]
    return ColumnMaker([measurement.groups[group] for group in groups], earlier)


def _names(measurement: MeasurementFigures, groups: Sequence[Group]) -> Sequence[RowName]:
    def name(group: Group) -> RowName:
        figures = measurement.groups[group]
        return RowName(group_label(group), "left out" if figures.left_out else "")

    return LazyCells(name, groups)


def rate_tables(
    measurement: MeasurementFigures, before: MeasurementFigures | None, id: str
) -> Iterator[Table]:
    """Yields the groups' rates, their tests against the reference, and their errors."""
    groups = in_order(measurement.groups)
    names = _names(measurement, groups)
    yield Table(id=id, names=names, columns=list(_rate_columns(measurement, before, groups)))
    # Beside a policy, the terminal keeps to the rates.
    only: Surface | None = None if before is None else "page"
    if measurement.gap is not None:
        yield dataclasses.replace(
            _test_table(measurement, before, groups, f"{id}-tests"), only=only
        )
    if _has_error_rates(measurement):
        yield Table(
            id=f"{id}-errors",
            title="Errors",
            names=names,
            columns=list(_error_columns(_columns_of(measurement, before, groups))),
            is_dense=True,
            only=only,
        )


def _has_error_rates(measurement: MeasurementFigures) -> bool:
    return measurement.settings.outcome.decides and measurement.unlabelled_share < 1


def _rate_columns(
    measurement: MeasurementFigures, before: MeasurementFigures | None, groups: Sequence[Group]
) -> Iterator[Column]:
    outcome = measurement.settings.outcome
    columns = _columns_of(measurement, before, groups)
    sides = [measurement] if before is None else [before, measurement]

    def total(field: str) -> tuple[Any, ...]:
        return tuple(getattr(side, field) for side in sides)

    share = columns.plain("{}", "share", "share", only="page")
    yield columns.sizes(note=share, total=(measurement.rows,))
    if outcome.decides:
        yeses = tuple(sum(each.yeses or 0 for each in side.groups.values()) for side in sides)
        yield columns.changing(
            "flagged" if outcome.flags else "yeses",
            "expected_count",
            "yeses",
            subtitle="with any weights" if measurement.approximate else "",
            total=yeses,
        )
    intervals = columns.values("interval") if before is None else None
    yield columns.changing(
        outcome.rate_word, rate_unit(outcome), "rate", intervals=intervals, total=total("rate")
    )
    title = "impact ratio" if outcome.decides else "ratio"
    yield columns.changing(title, "ratio", "ratio", only=ratio_surface(outcome))
    if _has_error_rates(measurement):
        for rate, (rows, _) in ROWS_OF.items():
            note = columns.plain("of {}", "count", rows)
            yield columns.changing(in_words(rate), "rate", rate, note=note, only="page")
    elif measurement.unlabelled_share < 1:
        only = "terminal" if measurement.error is None else None
        title = "mean squared error"
        yield columns.changing(title, "number", "error", total=total("error"), only=only)
    if intervals is not None:
        texts = LazyCells(lambda ends: interval_text(outcome, ends), intervals)
        yield Column("interval", "text", texts, only="terminal")


def _error_columns(columns: ColumnMaker) -> Iterator[Column]:
    for field in _ERROR_COLUMNS:
        more: dict[str, Any] = {"intervals": columns.intervals(field)}
        if field in ROWS_OF:
            more["note"] = columns.plain("of {}", "count", ROWS_OF[field][0], only="terminal")
        elif field not in ("precision", "base_rate"):
            more["only"] = "page"
        # No policy changes the labels.
        make = columns.plain if field == "base_rate" else columns.changing
        yield make(in_words(field), "short_rate", field, **more)


def references_of(measurement: MeasurementFigures) -> dict[Group, GroupMeasurement]:
    """Returns the figures of each group's reference, for the groups that have one."""
    rates = measurement.evidence.comparisons["rate"]
    assert isinstance(rates, Rates)
    figures = list(measurement.groups.values())
    places = zip(measurement.groups, rates.references.tolist(), strict=True)
    return {group: figures[place] for group, place in places if place >= 0}


def _test_table(
    measurement: MeasurementFigures,
    before: MeasurementFigures | None,
    every: Sequence[Group],
    id: str,
) -> Table:
    references = references_of(measurement)
    groups = [group for group in every if group in references]

    def name(group: Group) -> RowName:
        figures = measurement.groups[group]
        return RowName(
            group_label(group),
            mark="reference" if figures.is_reference else "",
            is_blank=all(side.groups[group].is_reference for side in (measurement, before) if side),
        )

    columns = _columns_of(measurement, before, groups)
    if measurement.settings.outcome.decides:
        statistic = "z"
        size = columns.changing("shortfall", "shortfall", "shortfall")
    else:
        statistic = "t"
        size = columns.changing("standardised difference", "statistic", "standardised_difference")
    named_tests = []
    if len(_tests_of(measurement)) > 1:
        tests = LazyCells(lambda test: test or "", columns.values("test"))
        named_tests.append(Column("test", "text", tests))
    return Table(
        id=id,
        title="Against the reference",
        caption=_about_the_tests(measurement, before),
        help=[*_about_the_reference(measurement, before), UNADJUSTED],
        names=LazyCells(name, groups),
        columns=[
            columns.changing("difference", "difference", "difference"),
            columns.changing(statistic, "statistic", "z", is_verbatim=True),
            columns.changing("p-value", "p_value", "p_value", is_verbatim=True),
            size,
            *named_tests,
        ],
    )


def _tests_of(measurement: MeasurementFigures) -> list[str]:
    return sorted({figures.test for figures in measurement.groups.values() if figures.test})


def _about_the_tests(measurement: MeasurementFigures, before: MeasurementFigures | None) -> str:
    tests = " or ".join(_tests_of(measurement))
    earlier = " or ".join(_tests_of(before or measurement))
    if tests and earlier and earlier != tests:
        return f"Test: {earlier} before the policy, and {tests} after it."
    return f"Test: {tests or earlier}." if tests or earlier else ""


def _about_the_reference(
    measurement: MeasurementFigures, before: MeasurementFigures | None
) -> Iterator[str]:
    reference = measurement.reference
    if chosen := reference_of(measurement):
        yield f"The reference was chosen, and is {chosen}."
    else:
        best_off = "was best off before the policy" if before else "is best off"
        if reference is None:
            yield f"In each stratum, the reference is the group that {best_off}."
        else:
            yield f"The reference is the group that {best_off}, {group_label(reference)}."
    if reference is not None:
        rows = measurement.groups[reference].effective_rows
        if rows and round(rows) < FEW_ROWS:
            yield "It has few rows, so these tests can miss a disparity between larger groups."


def measured_parts(measurement: MeasurementFigures) -> Sequence[MeasurementFigures]:
    """Returns the measurements whose largest gap is the gap: of each cutoff, or of each class."""
    return measurement.cuts or measurement.classes


def largest_gaps(
    parts: Sequence[MeasurementFigures], before: Sequence[MeasurementFigures], most: int
) -> list[int]:
    """Returns, in order, the places of those that have or had the largest gaps."""
    sides = zip(parts, before, strict=True)
    gaps = [max(new.gap or 0, old.gap or 0) for new, old in sides]
    return sorted(sorted(range(len(gaps)), key=lambda c: -gaps[c])[:most])


def shown_outcomes(
    measurement: MeasurementFigures, before: MeasurementFigures | None, most: int
) -> list[int]:
    """Returns the tiers or classes to show, in order: if there are many, those of largest gap."""
    return largest_gaps(measurement.classes, (before or measurement).classes, most)


def share_tables(
    measurement: MeasurementFigures, before: MeasurementFigures | None, id: str
) -> Iterator[Table]:
    """Yields each group's share of each outcome, and the gap at each cutoff or in each class."""
    outcome = measurement.settings.outcome
    groups = in_order(measurement.groups)
    shown = shown_outcomes(measurement, before, _MOST_OUTCOMES)
    caption = "Each figure is a share of the group"
    caption += ", before and after the policy." if before else "."
    if len(shown) < outcome.count:
        caption += (
            f" These are the {len(shown)} of {outcome.count:,} outcomes with the largest gaps."
        )

    def share_of(c: int) -> Column:
        columns = _columns_of(measurement.classes[c], before and before.classes[c], groups)
        intervals = columns.values("interval") if before is None else None
        title = outcome.title(c)
        return columns.changing(
            title, "outcome_share", "rate", intervals=intervals, is_verbatim=True
        )

    sizes = _columns_of(measurement, None, groups).sizes()
    for place, start in enumerate(range(0, len(shown), _OUTCOMES_IN_TABLE), start=1):
        yield Table(
            id=f"{id}-shares" if place == 1 else f"{id}-shares-{place}",
            title="Who gets what" if place == 1 else "",
            caption=caption if place == 1 else "",
            names=_names(measurement, groups),
            columns=[sizes, *map(share_of, shown[start : start + _OUTCOMES_IN_TABLE])],
        )
    if measurement.gap is not None:
        yield _part_table(measurement, before, f"{id}-gaps")


def _part_table(
    measurement: MeasurementFigures, before: MeasurementFigures | None, id: str
) -> Table:
    outcome = measurement.settings.outcome
    parts = measured_parts(measurement)
    places = largest_gaps(parts, measured_parts(before or measurement), _MOST_OUTCOMES)
    earlier = None if before is None else [measured_parts(before)[c] for c in places]
    columns = ColumnMaker([parts[c] for c in places], earlier)
    if outcome.unordered:
        names = [outcome.title(c) for c in places]
    elif measurement.settings.by_name:
        names = [f"{outcome.title(c + 1)} or higher" for c in places]
    else:
        cuts = outcome.cuts
        names = [f"{cuts[c].cutoff_score:g}: {outcome.title(c + 1)} or higher" for c in places]
    where = "in the class" if outcome.unordered else "on the favourable side of the cutoff"
    divisor = "that of the reference" if reference_of(measurement) else "the highest"
    return Table(
        id=id,
        title="The gap in each class" if outcome.unordered else "The gap at each cutoff",
        help=[
            f"Each bound holds with {measurement.confidence * 100:g}% confidence. The ratio is the "
            f"lowest share {where}, divided by {divisor}."
        ],
        names_title="class" if outcome.unordered else "cutoff",
        names=[RowName(name) for name in names],
        columns=[
            columns.changing("gap", "gap", "gap"),
            columns.plain("at most", "gap_bound", "gap_bound"),
            columns.changing("ratio", "ratio", "ratio"),
            columns.plain("at least", "ratio", "ratio_bound"),
        ],
    )


def how_to_read(measurement: MeasurementFigures) -> Iterator[str]:
    """Yields what the columns of `attribute_sections` mean."""
    outcome = measurement.settings.outcome
    parts = len(measured_parts(measurement))
    if parts > MOST_PART_SECTIONS:
        yield (
            f"Only the {MOST_PART_SECTIONS} largest gaps, out of {parts:,}, have tables to "
            "themselves."
        )
    if outcome.unordered:
        yield (
            "In the tables for one class, being put in it counts as the favourable decision, and a "
            "row that truly is of that class has the label 1."
        )
    is_low = outcome.favourable == "low"
    divisor = "reference" if measurement.settings.reference else "group that is best off"
    if not outcome.decides:
        yield (
            "t is above 0 for a group that is worse off than the "
            "reference. The standardised difference is in units of the two groups' pooled standard "
            "deviation."
        )
    else:
        yield (
            f"A group's impact ratio is its {'share that is not flagged' if is_low else 'rate'}, "
            f"divided by that of the {divisor}. Ratios are rounded down."
        )
        yield (
            "z is the difference in standard errors, at the two groups' pooled rate. It is above 0 "
            "for a group that is worse off than the reference. The p-value is two-sided."
        )
        yield (
            "The shortfall is how many more of the group would have had the favourable decision at "
            "that pooled rate."
        )
    if _has_error_rates(measurement):
        yield (
            "The true positive rate is the rate among rows whose label is 1, and the false "
            "positive rate is that among rows whose label is 0. The false and true negative rates "
            "are what remains of each."
        )
        yield (
            f"Precision is the share labelled 1 among the rows that get {a_yes(outcome)}, and the "
            "negative predictive value is the share labelled 0 among the others. The base rate is "
            "the share labelled 1 among all."
        )
    yield (
        f"With {measurement.confidence * 100:g}% confidence, all the intervals of a column hold at "
        "once."
    )
