"""The figures that the page derives from an audit, and its words and numbers."""

import dataclasses
import math
from typing import Any

import numpy as np

from rto_tf.base.types import Group
from rto_tf.data.display import group_label
from rto_tf.data.sample import FEW_ROWS
from rto_tf.policy.options import Options
from rto_tf.review.audit_result import Audit, GroupAudit
from rto_tf.review.limits import FEWEST_SHOWN
from rto_tf.review.measurement import GroupMeasurement, Measurement
from rto_tf.stats.comparison import Comparison, Rates
from rto_tf.stats.sums import ERROR_RATES

# Stands for a figure that the rows do not yield.
ABSENT = "n/a"


def is_tiny(found: GroupMeasurement | GroupAudit | Measurement) -> bool:
    """Says whether figures rest on so few people that they would give away somebody's own."""
    sizes = (found.rows, getattr(found, "effective_rows", None))
    return any(size is not None and round(size) < FEWEST_SHOWN for size in sizes)


def hides_totals(found: Measurement) -> bool:
    """Says whether the overall rate, less those of the other groups, would give a tiny one away."""
    return (found.rows or 0) < 10_000 and any(map(is_tiny, found.groups.values()))


def shown(found: Measurement) -> list[int]:
    """Returns the places of the groups that are not tiny."""
    return [k for k, own in enumerate(found.groups.values()) if not is_tiny(own)]


def share(value: float | None, decimals: int = 1) -> str:
    """Returns a percentage. One that is small but not 0 does not read as 0."""
    if value is None:
        return ABSENT
    step = 10.0**-decimals
    return f"<{step:g}%" if 1e-9 < value * 100 < step / 2 else f"{value:.{decimals}%}"


def count(value: float | None) -> str:
    return ABSENT if value is None else f"{value:,.0f}"


def ratio(value: float | None) -> str:
    """Rounds down, since readers hold a ratio to a line such as four fifths."""
    return ABSENT if value is None else f"{math.floor(value * 1000 + 1e-9) / 1000:.3f}"


def fixed(decimals: int, value: float | None) -> str:
    return ABSENT if value is None else f"{round(value, decimals) + 0.0:,.{decimals}f}"


def p_value(value: float | None) -> str:
    """Returns three significant digits."""
    if value is None:
        return ABSENT
    return "<0.0001" if value < 1e-4 else f"{value:#.3g}"


def number(value: float | None) -> str:
    """Returns four significant digits, or every digit before the point."""
    if value is None:
        return ABSENT
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


@dataclasses.dataclass(frozen=True)
class Units:
    """Writes shares as percentages and gaps as points, or both in a regression's own units."""

    regression: bool
    decimals: int

    @classmethod
    def of_rates(cls, found: Measurement) -> "Units":
        """Chooses enough decimals to show the differences between groups, or rare decisions."""
        means = [g.rate for each in found.classes or [found] for g in each.groups.values()] or [0.0]
        largest = max(map(abs, means))
        if found.settings.outcome.decides:
            return cls._for_shares(largest)
        spread = max(max(means) - min(means), largest * 1e-6) or 1.0
        return cls(True, max(2 - math.floor(math.log10(spread)), 0))

    @classmethod
    def of_gaps(cls, audit: Audit) -> "Units":
        """The same, for what the policy's criterion compares."""
        options, (first, *_) = audit.policy.options, audit.evidence.compared_before
        if options.fairness.one_rate == "rate":
            return cls.of_rates(audit.before)
        return cls._for_shares(np.nan_to_num(first.typical).max() if options.outcome.decides else 1)

    @classmethod
    def _for_shares(cls, largest: float) -> "Units":
        return cls(False, 1 if largest >= 0.05 else 2 if largest >= 0.005 else 3)

    def rate(self, value: float | None) -> str:
        if value is None or not self.regression:
            return share(value, self.decimals)
        return fixed(self.decimals, value)

    def gap(self, value: float | None) -> str:
        if value is None or self.regression:
            return self.rate(value)
        return f"{value * 100:.{self.decimals}f}"

    def signed(self, value: float | None) -> str:
        """Writes a difference, with its sign unless it rounds to 0."""
        if value is None:
            return ABSENT
        text = self.gap(abs(value))
        return text if text == self.gap(0) else "+-"[value < 0] + text

    def least(self, value: float) -> str:
        """Rounds a lower bound down."""
        return self.bound(-value).removeprefix("-")

    def bound(self, value: float | None) -> str:
        """Rounds up, so that the page never promises more than the audit does."""
        if value is None:
            return ABSENT
        steps = 10**self.decimals * (1 if self.regression else 100)
        return self.gap(math.ceil(value * steps - 1e-9) / steps)


@dataclasses.dataclass(frozen=True)
class Facts:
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
    def of(cls, audit: Audit) -> "Facts":
        sizes = np.min([each.sizes for each in audit.evidence.compared], axis=0)
        return cls(
            worse=_worse(audit),
            ratio_before=_ratio(audit.before, audit.evidence.compared_before),
            ratio=_ratio(audit.after, audit.evidence.compared),
            widest=_widest(audit),
            unseen=audit.unseen,
            absent=[group for group in audit.policy.groups if group not in audit.groups],
            small=[
                g for g, size in zip(audit.groups, sizes, strict=True) if size.round() < FEW_ROWS
            ],
        )


def _widest(audit: Audit) -> tuple[Group, Group] | None:
    if audit.gap_bound is None:
        return None
    _, top, bottom = max(each.widest or (0, 0, 0) for each in audit.evidence.compared)
    groups = list(audit.groups)
    return groups[min(top, bottom)], groups[max(top, bottom)]


def _ratio(found: Measurement, compared: tuple[Comparison, ...]) -> float | None:
    if found.classes:
        return found.ratio
    return compared[0].ratio if len(compared) == 1 else None


def _worse(audit: Audit) -> list[tuple[str, float, float]]:
    before, after, units = audit.before, audit.after, Units.of_rates(audit.before)
    plain = "means" if units.regression else "rates"
    gaps = {"rate": (plain, before.gap, after.gap)}
    for rate in ERROR_RATES:
        old, new = (getattr(side, f"{rate}_gap") for side in (before, after))
        gaps[rate] = f"{rate.replace('_', ' ')}s", old, new
    others = [
        gap for name, gap in gaps.items() if name not in audit.policy.options.fairness.compares
    ]
    others += [
        (
            f"{rate.replace('_', ' ')}s {new.settings.part}",
            getattr(old, f"{rate}_gap"),
            getattr(new, f"{rate}_gap"),
        )
        for old, new in zip(before.cuts, after.cuts, strict=True)
        for rate in ERROR_RATES
    ]
    others += [
        (f"{plain} by {group_label(name)}", before.by[name].gap, each.gap)
        for name, each in after.by.items()
    ]
    return [
        (name, old, new)
        for name, old, new in others
        if old is not None and new is not None and new > old and units.gap(new) != units.gap(old)
    ]


def error_rate_rows(before: Rates, after: Rates) -> list[tuple[Any, ...]]:
    """Returns, for each group: its rows that count, and each rate with its interval."""

    def known(*values: float) -> tuple[float, ...] | None:
        return values if np.isfinite(values).all() else None

    def cell(rates: Rates, k: int) -> tuple[float | None, Any]:
        value = float(rates.values[k])
        return None if math.isnan(value) else value, known(*(ends[k] for ends in rates.interval))

    sizes = np.nan_to_num(after.sizes).tolist()
    return [(size, cell(before, k), cell(after, k)) for k, size in enumerate(sizes)]


@dataclasses.dataclass(frozen=True)
class Words:
    """Phrases that fit into the page's sentences.

    Attributes:
        yes: The decision 1, with its article.
        rate: A group's plain rate.
        gap: What the criterion's gap is, to start a sentence.
        ratio: What the ratio is, as a heading.
        goal: What the policy was fitted for.
    """

    yes: str
    rate: str
    gap: str
    ratio: str
    goal: str

    @classmethod
    def of(cls, options: Options, reference: str | None = None) -> "Words":
        """Returns the words for these options, and for the group that others are held against."""
        is_high, decides = options.favourable == "high", options.outcome.decides
        rate = ("rate of yes" if is_high else "flagged share") if decides else "mean prediction"
        names = [name.replace("_", " ") for name in options.fairness.error_rates]
        gap = f"The gap between the highest and the lowest group's {(names or [rate])[0]}"
        if len(names) > 1:
            gap = "The larger of the gaps between groups in the true and in the false positive rate"
        elif options.fairness.one_rate is None:
            gap = (
                "The largest difference between two groups in the share at or below any prediction"
            )
        if options.outcome.several:
            part = "in any one class" if options.outcome.unordered else "that passes any one cutoff"
            gap = f"The largest gap between groups in the share {part}"
        if reference:
            gap = gap.replace("The gap between the highest and the lowest", "The largest gap in a")
            gap += f", against {reference}" + "," * (not options.within)
        if options.within:
            gap += f", among people with the same {group_label(tuple(options.within))},"
        compared = "favourable share" if options.cuts else "rate" if is_high else "clear share"
        if len(names) == 1:
            kept = {
                "true positive rate": "false negative rate",
                "false positive rate": "true negative rate",
            }
            compared = names[0] if is_high else kept[names[0]]
        divisor = "reference" if reference else "highest"
        return cls(
            yes="a yes" if is_high else "a flag",
            rate=rate,
            gap=gap,
            ratio=f"Lowest {compared if decides else 'mean'} ÷ {divisor}",
            goal=_goal(options),
        )


def _goal(options: Options) -> str:
    epsilon = f"ε = {options.epsilon:g}"
    if options.gap_is_a_share and options.epsilon:
        epsilon += f" ({options.epsilon * 100:g} percentage points)"
    if options.min_ratio == 1:
        return f"a gap of at most {epsilon}"
    goal = f"a ratio of at least {options.min_ratio:g}"
    return f"{goal}, less {epsilon}" if options.epsilon else goal
