"""What the page's summary says beyond a result's fields: the clearest disparity, and cautions."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from rto_tf.base.types import Group
from rto_tf.data.display import group_label
from rto_tf.data.sample import FEW_ROWS
from rto_tf.report.units import Units
from rto_tf.review.figures import FEWEST_SHOWN, AuditFigures, MeasurementFigures, unseen_groups
from rto_tf.review.wording import has_impact_ratio, in_words
from rto_tf.stats.comparison import Comparison, Rates
from rto_tf.stats.sums import ERROR_RATES


@dataclasses.dataclass(frozen=True)
class Disparity:
    """The two groups whose intervals are farthest apart, from the one with the higher figure.

    Attributes:
        title, part: What they are compared on, and for which class or at which cutoff.
        values: Their figures; None if one would give away those of a person.
        least: A lower bound on the true difference. It allows for the choice of the pair.
        p_value: That of the pair alone, if one of the two is the reference.
        extremes: The two groups that are farthest apart as measured.
        thin: Each of those that has few rows, with their effective number.
    """

    title: str
    part: str
    groups: tuple[Group, Group]
    values: tuple[float, float] | None
    least: float
    p_value: float | None
    extremes: tuple[Group, Group]
    thin: list[tuple[Group, float]]

    @classmethod
    def of(
        cls, measurement: MeasurementFigures, compared: Sequence[Comparison]
    ) -> "Disparity | None":
        """Returns the clearest in some rates; None if there is none."""
        rates = max(compared, key=lambda each: each.narrowest[0])
        least, *pair = rates.narrowest
        if not isinstance(rates, Rates) or pair[0] == pair[1]:
            return None
        parts = {each.settings.part: each for each in measurement.cuts or measurement.classes}
        groups = list(measurement.groups)
        figures = list(parts.get(rates.settings.part, measurement).groups.values())
        widest = max(measurement.evidence.part_rates or [rates], key=lambda each: each.gap)
        j, k = sorted(pair, key=lambda place: -rates.values[place])
        is_shown = rates.sizes[pair].min() > FEWEST_SHOWN - 0.5
        tested = [a for a, b in ((j, k), (k, j)) if rates.references[a] == b and is_shown]
        top, bottom = widest.pair
        return cls(
            title=measurement.settings.outcome.rate_word if rates.name == "rate" else rates.title,
            part=rates.settings.part,
            groups=(groups[j], groups[k]),
            values=(float(rates.values[j]), float(rates.values[k])) if is_shown else None,
            least=least,
            p_value=figures[tested[0]].p_value if tested and rates.name == "rate" else None,
            extremes=(groups[top], groups[bottom]),
            thin=_thin(measurement, rates, [top, bottom]),
        )


def thin_in_ratio(measurement: MeasurementFigures) -> list[tuple[Group, float]]:
    """Returns those of the two groups behind the lowest ratio that have few rows."""
    if measurement.ratio is None:
        return []
    rates = next(e for e in measurement.evidence.compared() if e.ratio == measurement.ratio)
    assert isinstance(rates, Rates)
    lowest = int(np.nanargmin(rates.ratios))
    return _thin(measurement, rates, [lowest, int(rates.references[lowest])])


def _thin(
    measurement: MeasurementFigures, rates: Rates, places: list[int]
) -> list[tuple[Group, float]]:
    groups = list(measurement.groups)
    return [(groups[k], rates.sizes[k]) for k in places if rates.sizes[k].round() < FEW_ROWS]


def worse_alone(measurement: MeasurementFigures) -> Iterator[tuple[str, float, float | None]]:
    """Yields each feature that does worse than its cross, with its gap and any impact ratio."""
    if measurement.settings.within:
        return
    for name, alone in measurement.by.items():
        if alone.gap is None:
            continue
        has_lower_ratio = (alone.ratio or 0) < (measurement.ratio or 0) - 1e-9
        if alone.gap > (measurement.gap or 0) or has_lower_ratio:
            yield name, alone.gap, alone.ratio if has_impact_ratio(alone.settings.outcome) else None


@dataclasses.dataclass(frozen=True)
class AuditSummary:
    """What the summary says beyond the audit's own fields. None where there is no such figure."""

    ratio_before: float | None
    ratio: float | None
    # The groups whose intervals set the bound.
    widest: tuple[Group, Group] | None
    unseen: list[Group]
    absent: list[Group]
    small: list[Group]
    # Each other gap that the policy widens: its name, and its size before and after.
    worse: list[tuple[str, float, float]]

    @classmethod
    def of(cls, audit: AuditFigures, units: Units) -> "AuditSummary":
        """Returns the summary. A gap counts as wider only if that shows in `units`."""
        sizes = np.min([each.sizes for each in audit.evidence.compared], axis=0)
        worse = [
            (name, old, new)
            for name, old, new in _other_gaps(audit)
            if old is not None and new is not None
            if new > old and units.gap(new) != units.gap(old)
        ]
        return cls(
            worse=worse,
            ratio_before=_ratio(audit.before, audit.evidence.compared_before),
            ratio=_ratio(audit.after, audit.evidence.compared),
            widest=_widest(audit),
            unseen=unseen_groups(audit),
            absent=list(audit.after.evidence.absent_groups),
            small=[
                g for g, size in zip(audit.groups, sizes, strict=True) if size.round() < FEW_ROWS
            ],
        )


def _widest(audit: AuditFigures) -> tuple[Group, Group] | None:
    if audit.gap_bound is None:
        return None
    _, top, bottom = max(each.widest or (0, 0, 0) for each in audit.evidence.compared)
    groups = list(audit.groups)
    return groups[min(top, bottom)], groups[max(top, bottom)]


def _ratio(measurement: MeasurementFigures, compared: Sequence[Comparison]) -> float | None:
    """Returns the ratio in what a criterion compares; None if that is two rates."""
    if measurement.evidence.part_rates:
        return measurement.ratio
    return compared[0].ratio if len(compared) == 1 else None


def _other_gaps(audit: AuditFigures) -> Iterator[tuple[str, float | None, float | None]]:
    """Yields each gap that the policy was not fitted for: its name, before, and after."""
    before = audit.before
    after = audit.after
    compares = audit.policy.options.fairness.compares
    plain = f"{after.settings.outcome.rate_word}s"
    if "rate" not in compares:
        yield plain, before.gap, after.gap
    for old, new in [(before, after), *zip(before.cuts, after.cuts, strict=True)]:
        for rate in ERROR_RATES:
            if rate not in compares:
                name = f"{in_words(rate)}s {new.settings.part}".rstrip()
                yield name, getattr(old, f"{rate}_gap"), getattr(new, f"{rate}_gap")
    for name, each in after.by.items():
        yield f"{plain} by {group_label(name)}", before.by[name].gap, each.gap
