"""Each result in words, as facts and tables. terminal.py and the report write them out.

Wherever a function takes `before`, that is the base model's measurement, beside a policy's.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.messages import Message, listing
from rto_tf.base.types import Group
from rto_tf.data.display import group_label, reading_order
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import FEW_ROWS
from rto_tf.policy.wording import words_for
from rto_tf.review.figures import (
    FEWEST_SHOWN,
    AuditFigures,
    ChangedShares,
    ChangeFigures,
    GroupAudit,
    GroupChanges,
    GroupMeasurement,
    LogFigures,
    MeasurementFigures,
    Period,
    attribute_of,
    reference_of,
)
from rto_tf.review.sections import (
    Column,
    ColumnMaker,
    Content,
    Fact,
    LazyCells,
    RowName,
    Section,
    Surface,
    Table,
)
from rto_tf.stats.comparison import Comparison, Rates
from rto_tf.stats.gaps import bound_of, gap_of
from rto_tf.stats.sums import ERROR_RATES

UNADJUSTED = "No p-value is adjusted for the number of groups."

# Among fewer rows than this, a total less the figures of the other groups gives a tiny one away.
_SAFE_TOTAL = 10_000
_MOST_OUTCOMES = 20
_OUTCOMES_IN_TABLE = 5
_MOST_PART_SECTIONS = 3
_MOST_MOVES = 6
_MOST_NAMES = 20
_LONGEST_RULE = 400
# The field that counts the rows behind each error rate, and their label.
_ROWS_OF = {"true_positive_rate": ("positives", 1), "false_positive_rate": ("negatives", 0)}
_ERROR_COLUMNS = (
    *("true_positive_rate", "false_negative_rate", "false_positive_rate", "true_negative_rate"),
    *("precision", "negative_predictive_value", "base_rate"),
)


def is_tiny(figures: GroupMeasurement | GroupAudit | MeasurementFigures | ChangedShares) -> bool:
    """Says whether figures rest on so few people that they would give somebody away."""
    sizes = (figures.rows, getattr(figures, "effective_rows", None))
    return any(size is not None and round(size) < FEWEST_SHOWN for size in sizes)


def hides_totals(result: MeasurementFigures | ChangeFigures) -> bool:
    """Says whether the overall figures, less those of the other groups, would show a tiny one's."""
    groups: list[Any] = list(result.groups.values())
    if isinstance(result, ChangeFigures):
        groups += result.old_groups.values()
    return (result.rows or 0) < _SAFE_TOTAL and any(map(is_tiny, groups))


def name_of(group: Group | None) -> str:
    """Returns a group's name for display, or the words for rows that have none."""
    return "(no group)" if group is None else group_label(group)


def in_words(name: str) -> str:
    """Returns a field's name as words, such as "true positive rate"."""
    return name.replace("_", " ")


def _columns_of(
    measurement: MeasurementFigures, before: MeasurementFigures | None, groups: Sequence[Group]
) -> ColumnMaker:
    earlier = None if before is None else [before.groups[group] for group in groups]
    return ColumnMaker([measurement.groups[group] for group in groups], earlier)


def _in_order(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=reading_order)


def _names(measurement: MeasurementFigures, groups: Sequence[Group]) -> Sequence[RowName]:
    def name(group: Group) -> RowName:
        figures = measurement.groups[group]
        return RowName(group_label(group), "left out" if figures.left_out else "", is_tiny(figures))

    return LazyCells(name, groups)


# A measurement.


def measurement_facts(measurement: MeasurementFigures) -> Iterator[Fact]:
    """Yields what holds for all of a measurement's attributes."""
    if measurement.settings.outcome.flags and measurement.cuts:
        yield Fact(
            Message("Low tiers are favourable, so ratios compare the shares under each cutoff.")
        )
    elif measurement.settings.outcome.flags:
        yield Fact(
            Message("The decision 1 is unfavourable, so ratios compare the shares that get 0.")
        )
    if measurement.accuracy is not None:
        title = _accuracy_title(measurement)
        yield Fact(Message("{title}: {measurement.accuracy:.4f}", title=title))
    if measurement.error is not None:
        yield Fact(Message("Mean squared error: {measurement.error:number}"))
    yield from label_facts(measurement)


def _accuracy_title(measurement: MeasurementFigures) -> str:
    return "Accuracy, as a mean over the cutoffs" if len(measurement.cuts) > 1 else "Accuracy"


def label_facts(measurement: MeasurementFigures) -> Iterator[Fact]:
    """Yields how the rows with no label were allowed for, if there are any."""
    if measurement.label_correction:
        share = measurement.unlabelled_share
        template = "{share:share} of the rows have no label. {correction}"
        yield Fact(Message(template, share=share, correction=measurement.label_correction))


def left_out_facts(measurement: MeasurementFigures) -> Iterator[Fact]:
    """Yields which groups are too small a share to be compared, if there are any."""
    if measurement.left_out:
        yield Fact(
            Message(
                "Left out of the gap and the ratios, as each has under {percent:g}% of the rows: "
                "{names}.",
                percent=measurement.settings.min_share * 100,
                names=listing(measurement.left_out, group_label, _MOST_NAMES),
            )
        )


def attribute_section(
    measurement: MeasurementFigures, before: MeasurementFigures | None = None, id: str = "by-group"
) -> Section:
    """Returns the section for one attribute, or for a cross."""
    title = f"By {attribute_of(measurement)}"
    if measurement.settings.part:
        title += f", {measurement.settings.part}"
    if measurement.classes:
        tables = list(_share_tables(measurement, before, id))
    else:
        tables = list(_rate_tables(measurement, before, id))
    return Section(title, list(_attribute_facts(measurement, before)), tables)


def attribute_sections(
    measurement: MeasurementFigures, before: MeasurementFigures | None = None
) -> Iterator[Section]:
    """Yields a section for each feature of a cross, the groups as given, and each other attribute.

    After those come the classes or cutoffs with the largest gaps, each as a yes or no.
    """

    def by(are_features: bool, prefix: str) -> Iterator[Section]:
        names = (n for n in measurement.by if (n in measurement.group_features) == are_features)
        for place, name in enumerate(names, start=1):
            earlier = before and before.by[name]
            yield attribute_section(measurement.by[name], earlier, f"{prefix}-{place}")

    yield from by(True, "by-feature")
    yield attribute_section(measurement, before)
    yield from by(False, "by-other")
    parts = _parts(measurement)
    for c in _largest_gaps(parts, _parts(before or measurement), _MOST_PART_SECTIONS):
        yield attribute_section(parts[c], before and _parts(before)[c], f"part-{c}")


def _attribute_facts(
    measurement: MeasurementFigures, before: MeasurementFigures | None
) -> Iterator[Fact]:
    outcome = measurement.settings.outcome
    if measurement.settings.part:
        yield Fact(Message("These are the {measurement.settings.subject}."))
    if before is None:
        template = "{measurement.rows:count} rows"
        if not measurement.classes:
            template += ", overall {outcome.rate_word} {measurement.rate:rate}"
        yield Fact(Message(template, measurement=measurement, outcome=outcome), "terminal")
    yield from _reference_facts(measurement)
    yield Fact(_bounded("Gap", "gap", measurement, before))
    yield Fact(_bounded("Ratio", "ratio", measurement, before), _ratio_surface(outcome))
    if before is None and len(measurement.groups) > 2 and not measurement.classes:
        yield from _clearest_facts(measurement)
    yield from _error_gap_facts(measurement, before)
    yield from _missing_facts(measurement)
    yield from left_out_facts(measurement)


def has_impact_ratio(outcome: Outcome) -> bool:
    """Says whether one answer is the favourable one, so that a limit on the ratio applies."""
    return outcome.decides and not outcome.unordered


def _ratio_surface(outcome: Outcome) -> Surface | None:
    # A reviewer would take any ratio on the page for an impact ratio.
    return None if has_impact_ratio(outcome) else "terminal"


def _reference_facts(measurement: MeasurementFigures) -> Iterator[Fact]:
    if reference := reference_of(measurement):
        yield Fact(Message("Gaps and ratios are against {reference}", reference=reference))


def _figure(
    title: str, field: str, measurement: MeasurementFigures, before: MeasurementFigures | None
) -> Message:
    """Words a gap or a ratio, before and after any policy, or says why there is none."""
    value = getattr(measurement, field)
    earlier = before and getattr(before, field)
    if value is None and earlier is None:
        return Message("{title}: none, as {why}", why=measurement.reasons[field])
    if field == "ratio" and before is None:
        template = "{title}: {value:ratio}"
    elif field == "ratio":
        template = "{title}: {earlier:ratio} before, {value:ratio} after"
    elif before is None:
        template = "{title}: {value:gap_with_unit}"
    else:
        template = "{title}: {earlier:gap_with_unit} before, {value:gap} after"
    return Message(template, title=title, earlier=earlier, value=value)


def _bounded(
    title: str, field: str, measurement: MeasurementFigures, before: MeasurementFigures | None
) -> Message:
    """Returns `_figure` with its bound."""
    figure = _figure(title, field, measurement, before)
    if getattr(measurement, field) is None:
        return figure
    bound = getattr(measurement, f"{field}_bound")
    if bound is None:
        why = measurement.reasons[f"{field}_bound"]
        return Message("{figure}; no bound, as {why}", figure=figure, why=why)
    return _with_bound(figure, field, bound, measurement)


def _with_bound(
    figure: Message, field: str, bound: float, result: MeasurementFigures | AuditFigures
) -> Message:
    template = "{figure}; at most {about}{bound:gap_bound} with {percent:g}% confidence"
    if field == "ratio":
        template = "{figure}; at least {about}{bound:ratio} with {percent:g}% confidence"
    about = "about " if result.approximate else ""
    return Message(
        template, figure=figure, about=about, bound=bound, percent=result.confidence * 100
    )


def _clearest_facts(measurement: MeasurementFigures) -> Iterator[Fact]:
    """Yields the two groups whose intervals are farthest apart."""
    groups = list(measurement.groups)
    rates = measurement.evidence.comparisons["rate"]
    _, j, k = rates.narrowest
    if measurement.gap is not None and j != k:
        lower, higher = (j, k) if rates.typical[j] < rates.typical[k] else (k, j)
        message = Message(
            "Clearest difference: {lower} has a lower {rate} than {higher}",
            lower=group_label(groups[lower]),
            higher=group_label(groups[higher]),
            rate=measurement.settings.outcome.rate_word,
        )
        yield Fact(message, "terminal")


def _error_gap_facts(
    measurement: MeasurementFigures, before: MeasurementFigures | None
) -> Iterator[Fact]:
    for rate in ERROR_RATES:
        if rate in measurement.evidence.comparisons:
            title = f"Gap in {in_words(rate)}s"
            yield Fact(_figure(title, f"{rate}_gap", measurement, before), "terminal")


def _missing_facts(measurement: MeasurementFigures) -> Iterator[Fact]:
    name = group_label(measurement.group_features or "group")
    rows = measurement.missing_rows
    share = measurement.missing_share
    if share and rows is None:
        yield Fact(Message("Rows of unknown {name}: {share:share}", name=name))
    elif share:
        yield Fact(Message("Rows of unknown {name}: {rows:count}, or {share:share}"))
    elif rows is not None:
        yield Fact(Message("Rows of unknown {name}: {rows:count}"), "page")
    if measurement.missing_rate is not None:
        word = measurement.settings.outcome.rate_word
        message = Message("Their {word} is {measurement.missing_rate:rate}", word=word)
        yield Fact(message, "terminal" if (rows or 0) < FEWEST_SHOWN else None)


def _rate_tables(
    measurement: MeasurementFigures, before: MeasurementFigures | None, id: str
) -> Iterator[Table]:
    """Yields the groups' rates, their tests against the reference, and their errors."""
    groups = _in_order(measurement.groups)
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
        return () if hides_totals(measurement) else tuple(getattr(side, field) for side in sides)

    share = columns.plain("{}", "share", "share", only="page")
    yield columns.sizes(note=share, total=(measurement.rows,))
    if outcome.decides:
        yeses = tuple(sum(each.yeses or 0 for each in side.groups.values()) for side in sides)
        yield columns.changing(
            "flagged" if outcome.flags else "yeses",
            "expected_count",
            "yeses",
            subtitle="with any weights" if measurement.approximate else "",
            total=() if any(map(is_tiny, measurement.groups.values())) else yeses,
        )
    intervals = columns.values("interval") if before is None else None
    yield columns.changing(
        outcome.rate_word, "rate", "rate", intervals=intervals, total=total("rate")
    )
    title = "impact ratio" if outcome.decides else "ratio"
    yield columns.changing(title, "ratio", "ratio", only=_ratio_surface(outcome))
    if _has_error_rates(measurement):
        for rate, (rows, _) in _ROWS_OF.items():
            note = columns.plain("of {}", "count", rows)
            yield columns.changing(in_words(rate), "rate", rate, note=note, only="page")
    elif measurement.unlabelled_share < 1:
        only = "terminal" if measurement.error is None else None
        title = "mean squared error"
        yield columns.changing(title, "number", "error", total=total("error"), only=only)
    if intervals is not None:
        yield Column("interval", "text", LazyCells(_interval_text, intervals), only="terminal")


def _interval_text(ends: tuple[float, float] | None) -> str:
    return "none" if ends is None else f"{ends[0]:.4g} to {ends[1]:.4g}"


def _error_columns(columns: ColumnMaker) -> Iterator[Column]:
    for field in _ERROR_COLUMNS:
        more: dict[str, Any] = {"intervals": columns.intervals(field)}
        if field in _ROWS_OF:
            more["note"] = columns.plain("of {}", "count", _ROWS_OF[field][0], only="terminal")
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
    old_references = references_of(before) if before else {}
    groups = [group for group in every if group in references]

    def name(group: Group) -> RowName:
        figures = measurement.groups[group]
        involved = (figures, references[group], old_references.get(group, figures))
        return RowName(
            group_label(group),
            mark="reference" if figures.is_reference else "",
            is_private=any(map(is_tiny, involved)),
            is_blank=all(side.groups[group].is_reference for side in (measurement, before) if side),
        )

    columns = _columns_of(measurement, before, groups)
    if measurement.settings.outcome.decides:
        statistic = "z"
        size = columns.changing("shortfall", "shortfall", "shortfall")
    else:
        statistic = "t"
        size = columns.changing("standardised difference", "statistic", "standardised_difference")
    return Table(
        id=id,
        title="Against the reference",
        help=[*_about_the_reference(measurement, before), UNADJUSTED],
        names=LazyCells(name, groups),
        columns=[
            columns.changing("difference", "difference", "difference"),
            columns.changing(statistic, "statistic", "z", is_verbatim=True),
            columns.changing("p-value", "p_value", "p_value", is_verbatim=True),
            size,
        ],
    )


def _about_the_reference(
    measurement: MeasurementFigures, before: MeasurementFigures | None
) -> Iterator[str]:
    reference = measurement.reference
    if chosen := reference_of(measurement):
        yield f"The reference was chosen, and is {chosen}."
    elif reference is None:
        yield "In each stratum, the reference is the group that is best off."
    elif before and before.reference is not None and before.reference != reference:
        yield (
            f"The reference is the group that is best off: {group_label(before.reference)} before "
            f"the policy, and {group_label(reference)} after it."
        )
    else:
        yield f"The reference is the group that is best off, {group_label(reference)}."
    if reference is not None:
        rows = measurement.groups[reference].effective_rows
        if rows and round(rows) < FEW_ROWS:
            yield "It has few rows, so these tests can miss a disparity between larger groups."


def _parts(measurement: MeasurementFigures) -> Sequence[MeasurementFigures]:
    """Returns the measurements whose largest gap is the gap: of each cutoff, or of each class."""
    return measurement.cuts or measurement.classes


def _largest_gaps(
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
    return _largest_gaps(measurement.classes, (before or measurement).classes, most)


def _share_tables(
    measurement: MeasurementFigures, before: MeasurementFigures | None, id: str
) -> Iterator[Table]:
    """Yields each group's share of each outcome, and the gap at each cutoff or in each class."""
    outcome = measurement.settings.outcome
    groups = _in_order(measurement.groups)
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
    parts = _parts(measurement)
    places = _largest_gaps(parts, _parts(before or measurement), _MOST_OUTCOMES)
    earlier = None if before is None else [_parts(before)[c] for c in places]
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
            f"With {measurement.confidence * 100:g}% confidence, all the bounds of a column hold "
            f"at once. The ratio is the lowest share {where}, divided by {divisor}."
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
    if len(_parts(measurement)) > _MOST_PART_SECTIONS:
        yield (
            f"Only the {_MOST_PART_SECTIONS} largest gaps, out of {len(_parts(measurement)):,}, "
            "have tables to themselves."
        )
    if outcome.unordered:
        yield (
            "In the tables for one class, being put in it counts as the favourable decision, and a "
            "row that truly is of that class has the label 1."
        )
    is_low = outcome.favourable == "low"
    if not outcome.decides:
        yield (
            "The test is Welch's, and t is above 0 for a group that is worse off than the "
            "reference. The standardised difference is in units of the two groups' pooled standard "
            "deviation."
        )
    else:
        yield (
            f"A group's impact ratio is its {'share that is not flagged' if is_low else 'rate'}, "
            "divided by that of the reference. Ratios are rounded down."
        )
        yield (
            "z is the difference in standard errors, at the two groups' pooled rate. It is above 0 "
            "for a group that is worse off than the reference. The p-value is that of Fisher's "
            "two-sided exact test for whole counts, and otherwise that of z."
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


def a_yes(outcome: Outcome) -> str:
    """Returns the decision 1, with its article."""
    return "a yes" if outcome.favourable == "high" else "a flag"


# A log.


@dataclasses.dataclass(frozen=True)
class PeriodFigures:
    """A period's rate, its gap in what the log compares, its ratio, and their bounds."""

    rows: int | None = 0
    rate: float | None = None
    gap: float | None = None
    gap_bound: float | None = None
    ratio: float | None = None
    ratio_bound: float | None = None


def period_figures(log: LogFigures, period: Period) -> PeriodFigures:
    """Returns what a table or a plot shows of a period."""
    measurement = period.measurement
    if measurement is None:
        return PeriodFigures()
    gap = measurement.gap
    gap_bound = measurement.gap_bound
    if "rate" not in log.compares:
        known = all(getattr(measurement, f"{name}_gap") is not None for name in log.compares)
        gap = gap_of(measurement.evidence.compared(log.compares)) if known else None
        gap_bound = bound_of(measurement.evidence.compared(log.compares)) if known else None
    return PeriodFigures(
        measurement.rows,
        measurement.rate,
        gap,
        gap_bound,
        measurement.ratio,
        measurement.ratio_bound,
    )


def period_gap_title(log: LogFigures) -> str:
    """Returns what a table or a plot of the periods calls the gap."""
    names = " or ".join(f"{in_words(name)}s" for name in log.compares)
    return "gap" if names == "rates" else f"gap in {names}"


def period_table(log: LogFigures) -> Table:
    """Returns a row for each period."""

    def name(period: Period) -> RowName:
        mark = "" if period.full else "not full"
        if period is log.in_progress:
            mark = "in progress"
        elif period is log.judged:
            mark = "judged"
        is_private = period.measurement is not None and is_tiny(period.measurement)
        return RowName(str(period.start), mark, is_private)

    outcome = log.whole.settings.outcome
    figures = ColumnMaker([period_figures(log, period) for period in log.periods])
    columns = [figures.sizes()]
    if not outcome.several:
        columns.append(figures.plain(outcome.rate_word, "rate", "rate"))
    columns.append(figures.plain(period_gap_title(log), "gap", "gap"))
    columns.append(figures.plain("at most", "gap_bound", "gap_bound"))
    if not outcome.unordered:
        only = _ratio_surface(outcome)
        title = "impact ratio" if outcome.decides else "ratio"
        columns.append(figures.plain(title, "ratio", "ratio", only=only))
        columns.append(figures.plain("at least", "ratio", "ratio_bound", only=only))
    names = [name(period) for period in log.periods]
    return Table(id="periods", names_title=f"{log.every} from", names=names, columns=columns)


# An audit.


def audit_facts(audit: AuditFigures) -> Iterator[Fact]:
    """Yields an audit's main figures, before and after."""
    after = audit.after
    options = audit.policy.options
    outcome = options.outcome
    template = "{title}: {audit.gap_before:gap} before, {audit.gap:gap} after"
    gap = Message(template, title=_gap_title(audit), audit=audit)
    if audit.gap_bound is None:
        yield Fact(Message("{gap}; no bound can be given", gap=gap))
    else:
        yield Fact(_with_bound(gap, "gap", audit.gap_bound, audit))
    if audit.accuracy is not None:
        template = "{title}: {audit.accuracy_before:.4f} before, {audit.accuracy:.4f} after"
        yield Fact(Message(template, title=_accuracy_title(after), audit=audit))
    if audit.error is not None:
        template = "Mean squared error: {audit.error_before:.4g} before, {audit.error:.4g} after"
        yield Fact(Message(template, audit=audit))
    elif audit.error_increase is not None:
        yield Fact(Message("Mean squared error: changes by {audit.error_increase:+.4g}"))
    yield from uncounted_facts(audit)
    yield from _reference_facts(after)
    if options.fairness.one_rate != "rate" and after.gap is not None:
        yield Fact(_bounded(f"Gap in {outcome.rate_word}s", "gap", after, audit.before))
        yield from _missing_facts(after)
    if after.ratio is not None or audit.before.ratio is not None:
        compared = "favourable rate" if outcome.decides else "mean"
        title = f"Lowest {compared} over highest"
        if reference_of(after):
            title = f"Lowest ratio of {compared}s"
        ratio = _figure(title, "ratio", after, audit.before)
        if after.ratio_bound is not None:
            ratio = Message("{ratio}; at least {after.ratio_bound:ratio}")
        yield Fact(ratio)
    yield from _error_gap_facts(after, audit.before)
    if options.min_ratio != 1 and options.fairness.error_rates:
        template = "Ratio in {new.title}s: {old.ratio:ratio} before, {new.ratio:ratio} after"
        evidence = audit.evidence
        yield Fact(Message(template, old=evidence.compared_before[0], new=evidence.compared[0]))
    if outcome.flags and outcome.several:
        yield Fact(Message("Low tiers are favourable."))
    elif outcome.flags:
        yield Fact(Message("Low scores are favourable, so a rate is the share that is flagged."))


def uncounted_facts(audit: AuditFigures) -> Iterator[Fact]:
    """Yields which rows some of an audit's figures do not count."""
    yield from left_out_facts(audit.after)
    yield from label_facts(audit.after)
    if audit.missing_share:
        yield Fact(
            Message(
                "{audit.missing_share:share} of the rows have no group, and are left out of the "
                "gap, the ratio and the cost."
            )
        )


def _gap_title(audit: AuditFigures) -> str:
    options = audit.policy.options
    if options.outcome.unordered:
        title = "Largest gap in any class"
    elif options.outcome.several:
        title = "Largest gap at any cutoff"
    elif options.fairness.one_rate == "rate":
        title = "Gap"
    else:
        title = f"Gap under {options.fairness.title.lower()}"
    return f"{title} within {group_label(tuple(options.within))}" if options.within else title


def policy_sections(audit: AuditFigures) -> Iterator[Section]:
    """Yields what a policy does to each of its groups."""
    outcome = audit.policy.options.outcome
    groups = _in_order(audit.groups)
    figures = [audit.groups[group] for group in groups]

    def name(group: Group) -> RowName:
        each = audit.groups[group]
        return RowName(group_label(group), "" if each.known else "unseen", is_tiny(each))

    names = LazyCells(name, groups)
    columns = ColumnMaker(figures)
    words = words_for(audit.policy.rule_for(groups))
    rules = LazyCells(words.in_words, range(len(groups)))
    if outcome.several:
        tables = _share_tables(audit.after, audit.before, "by-group")
        yield Section("", [], [dataclasses.replace(each, only="terminal") for each in tables])
        table = Table(
            id="moves",
            help=[
                "Each figure is a share of the group. A person is randomised if a draw settles "
                "their outcome.",
                words.caption,
            ],
            names=names,
            columns=[
                columns.plain("randomised", "group_share", "randomised", only="page"),
                columns.plain("changed", "group_share", "changed"),
                Column("moves", "lines", LazyCells(lambda each: _moves(each, outcome), figures)),
                Column("rule", "text", LazyCells(_cut, rules), only="page"),
            ],
        )
        yield Section("Who moves from which outcome to which", [], [table])
        return
    yield from _compared_sections(audit, groups, names, Column("rule", "rule", rules, only="page"))
    if outcome.decides:
        change = "gains if a no becomes a yes, and loses if a yes becomes a no"
        if outcome.flags:
            change = "gains if their flag is lifted, and loses if they are newly flagged"
        table = Table(
            id="changes",
            help=[
                "Each figure is a share of the group. A person is randomised if their score is on "
                f"the ramp, {change}."
            ],
            names=names,
            columns=[
                columns.sizes(),
                columns.plain("randomised", "group_share", "randomised"),
                columns.plain("gain", "group_share", "gained"),
                columns.plain("lose", "group_share", "lost"),
            ],
            only="page",
        )
        yield Section("Whose decision changes", [], [table])


def _cut(rule: str) -> str:
    return rule if len(rule) <= _LONGEST_RULE else rule[:_LONGEST_RULE].rsplit(" ", 1)[0] + "..."


def _compared_sections(
    audit: AuditFigures, groups: Sequence[Group], names: Sequence[RowName], rules: Column
) -> Iterator[Section]:
    """Yields each group's rate and rule, and whatever else the policy's criterion compares."""
    outcome = audit.policy.options.outcome
    compares = audit.policy.options.fairness.compares
    rates = (side.evidence.comparisons["rate"] for side in (audit.before, audit.after))
    help = [
        f"Under each {outcome.rate_word} is its interval; with {audit.confidence * 100:g}% "
        "confidence, all the intervals of a column hold at once. The rule is in the model's own "
        "score units."
    ]
    if outcome.flags:
        help.insert(
            0, "A rate is the share of the group that is flagged, so a lower one is better for it."
        )
    table = Table(
        id="rates",
        help=help,
        names=names,
        columns=[*_compared_columns(audit, groups, *rates), rules],
        only=None if "rate" in compares else "page",
    )
    yield Section(f"Each group's {outcome.rate_word} and rule", [], [table])
    for old, new in zip(audit.evidence.compared_before, audit.evidence.compared, strict=True):
        if new.name == "rate":
            continue
        columns = list(_compared_columns(audit, groups, old, new))
        # The page shows whole distributions as a plot.
        table = Table(id=new.name, names=names, columns=columns, only="terminal")
        if new.name in _ROWS_OF:
            help = [
                f"The share that gets {a_yes(outcome)} among the rows whose label is "
                f"{_ROWS_OF[new.name][1]}, with its interval. The policy was fitted to bring these "
                "together."
            ]
            table = dataclasses.replace(table, help=help, only=None)
        yield Section(f"{new.title.capitalize()}s", [], [table])


def _compared_columns(
    audit: AuditFigures, groups: Sequence[Group], before: Comparison, after: Comparison
) -> Iterator[Column]:
    place_of = {group: place for place, group in enumerate(audit.groups)}
    places = [place_of[group] for group in groups]
    field, label = _ROWS_OF.get(after.name, ("rows", None))
    counts = [getattr(audit.after.groups[group], field) for group in groups]
    effective = [
        None if math.isnan(size) or round(size) == count else size
        for size, count in zip(after.sizes[places].tolist(), counts, strict=True)
    ]
    yield Column(
        "rows" if label is None else f"rows labelled {label}",
        "count",
        counts,
        note=Column("{} effective", "count", effective, only="page"),
        # How many of a few people have a label gives them away.
        is_size=label is None,
    )
    for title, side in {"before": before, "after": after}.items():
        values = [None if math.isnan(each) else each for each in side.typical[places].tolist()]
        intervals = None
        if isinstance(side, Rates):
            ends = np.transpose(side.interval)[places]
            intervals = [(low, high) if math.isfinite(low + high) else None for low, high in ends]
        content: Content = "rate" if label is None else "compared_rate"
        yield Column(title, content, values, intervals=intervals)
    lacking = after.lacking
    known = LazyCells(lambda k: "none" if lacking[k] else after.in_words(k), places)
    yield Column("interval", "text", known, only="terminal")


def _moves(figures: GroupAudit, outcome: Outcome) -> list[Message]:
    """Returns each share of a group that moves, and from where to where, from the largest."""
    place_of = {name: place for place, name in enumerate(outcome.names)}
    moves = [
        (share, place_of[old], place_of[new])
        for old, shares in (figures.moves or {}).items()
        for new, share in shares.items()
    ]
    moves.sort(key=lambda move: -move[0])
    template = "{share:group_share} from {old} to {new}"
    lines = [
        Message(template, share=share, old=outcome.title(old), new=outcome.title(new))
        for share, old, new in moves[:_MOST_MOVES]
    ]
    if rest := moves[_MOST_MOVES:]:
        share = sum(move[0] for move in rest)
        lines.append(
            Message("{share:group_share} in {ways:,} more ways", share=share, ways=len(rest))
        )
    return lines or [Message("None")]


# The changes from one policy to another.


def method_of(changes: ChangeFigures) -> str:
    """Says how the draws behind the decisions were taken into account."""
    if not changes.new.options.outcome.decides:
        return "A value counts as changed however little it moves."
    if changes.unkeyed_rows is None:
        return "With no keys given, these are the shares to expect if a key fixes each draw."
    if not changes.unkeyed_rows:
        return "Each row's key fixes its draws, so these are the very decisions."
    return (
        f"Keys fix the draws, but for {changes.unkeyed_rows:,} row(s) that have none. Those are "
        "drawn afresh each time, and count by their chance of another answer."
    )


def changes_facts(changes: ChangeFigures) -> Iterator[Fact]:
    """Yields the overall figures. The page has them as the total of a table."""
    template = "{changes.changed_share:share} of {changes.rows:count} rows get another answer"
    if changes.gained is not None:
        template += ": {changes.gained:share} gain and {changes.lost:share} lose"
    template += "."
    if changes.mean_change is not None:
        template += (
            " The mean change is {changes.mean_change:+.4g}, and the mean absolute change is "
            "{changes.mean_absolute_change:.4g}."
        )
    yield Fact(Message(template, changes=changes), "terminal")
    if changes.gained is not None:
        outcome = changes.new.options.outcome
        who = "that gain and that lose the favourable answer"
        if not outcome.decides:
            who = "whose value gets better and worse"
        elif outcome.several:
            who = "whose tier gets better and worse"
        yield Fact(Message("Gained and lost are the shares of a group {who}.", who=who), "page")
    yield Fact(Message("{method}", method=method_of(changes)))


def changes_tables(changes: ChangeFigures) -> Iterator[Table]:
    """Yields the figures by the new policy's groups, and by the old one's if those differ."""
    yield _changes_table(changes, changes.groups, "changes-by-group", "")
    if changes.old_groups:
        caption = (
            "The old policy divided people in another way. These are the same rows in its groups."
        )
        yield _changes_table(changes, changes.old_groups, "changes-by-old-group", caption)


def _changes_table(
    changes: ChangeFigures, groups: Mapping[Group | None, GroupChanges], id: str, caption: str
) -> Table:
    figures = ColumnMaker(list(groups.values()))
    has_total = not hides_totals(changes)

    def column(title: str, content: Content, field: str, **more: Any) -> Column:
        total = (getattr(changes, field),) if has_total else ()
        return figures.plain(title, content, field, total=total, **more)

    columns = [
        column("rows", "count", "rows", is_size=True),
        column("changed", "share", "changed_share"),
    ]
    if changes.gained is not None:
        columns += [column("gained", "share", "gained"), column("lost", "share", "lost")]
    if not changes.new.options.outcome.decides:
        columns.append(column("mean change", "number", "mean_change"))
        columns.append(column("mean absolute change", "number", "mean_absolute_change"))
    rules = LazyCells(rule_changes, list(groups.values()))
    columns.append(Column("rule", "lines", rules, only="page"))
    names = [RowName(name_of(group), is_private=is_tiny(each)) for group, each in groups.items()]
    return Table(id=id, caption=caption, names=names, columns=columns)


def rule_changes(figures: GroupChanges) -> list[Message]:
    """Returns a group's old rule and its new one."""
    if figures.old_rule == figures.new_rule:
        return [Message("both: {rule}", rule=figures.old_rule)]
    return [
        Message("old: {rule}", rule=figures.old_rule),
        Message("new: {rule}", rule=figures.new_rule),
    ]
