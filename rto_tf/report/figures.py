"""The figures that the page derives from an audit, and how it writes numbers."""

import dataclasses
import math
from typing import Any

import numpy as np

from rto_tf.core.data.sample import FEW_ROWS
from rto_tf.core.measuring.comparison import Comparison
from rto_tf.core.measuring.rates import Rates
from rto_tf.core.review.audit_result import Audit
from rto_tf.core.review.limits import widest_groups
from rto_tf.core.types import Group

# Stands for a figure that the rows do not yield.
ABSENT = "n/a"


def share(value: float | None, decimals: int = 1) -> str:
    """Returns a percentage. One that is small but not 0 does not read as 0."""
    if value is None:
        return ABSENT
    step = 10.0**-decimals
    return f"<{step:g}%" if 1e-9 < value * 100 < step / 2 else f"{value:.{decimals}%}"


def count(value: float | None) -> str:
    return ABSENT if value is None else f"{value:,.0f}"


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
    def of_rates(cls, audit: Audit) -> "Units":
        """Chooses enough decimals to show the base model's differences, or rare decisions."""
        means = [found.rate_before for found in audit.groups.values()]
        largest = max(map(abs, means))
        if audit.policy.options.scale.decides:
            return cls._for_shares(largest)
        spread = max(max(means) - min(means), largest * 1e-6) or 1.0
        return cls(True, max(2 - math.floor(math.log10(spread)), 0))

    @classmethod
    def of_gaps(cls, audit: Audit) -> "Units":
        """The same, for what the policy's criterion compares."""
        options, (first, *_) = audit.policy.options, audit.evidence.compared_before
        if options.fairness.one_rate == "rate":
            return cls.of_rates(audit)
        return cls._for_shares(np.nan_to_num(first.typical).max() if options.scale.decides else 1)

    @classmethod
    def _for_shares(cls, largest: float) -> "Units":
        return cls(False, 1 if largest >= 0.05 else 2 if largest >= 0.005 else 3)

    def rate(self, value: float | None) -> str:
        if value is None or not self.regression:
            return share(value, self.decimals)
        return f"{round(value, self.decimals) + 0.0:,.{self.decimals}f}"

    def gap(self, value: float) -> str:
        return self.rate(value) if self.regression else f"{value * 100:.{self.decimals}f}"

    def bound(self, value: float) -> str:
        """Rounds up, so that the page never promises more than the audit does."""
        steps = 10**self.decimals * (1 if self.regression else 100)
        return self.gap(math.ceil(value * steps - 1e-9) / steps)


@dataclasses.dataclass(frozen=True)
class Facts:
    """What the summary says beyond the audit's own fields. None where there is no such figure."""

    rows: int | None
    ratio_before: float | None
    ratio: float | None
    # The groups whose intervals set the bound: the one that reaches highest, and lowest.
    widest: tuple[Group, Group] | None
    unseen: list[Group]
    absent: list[Group]
    small: list[Group]

    @classmethod
    def of(cls, audit: Audit) -> "Facts":
        found = list(audit.groups.values())
        sizes = np.min([each.sizes for each in audit.evidence.compared], axis=0)
        rows = [g.rows for g in found if g.rows is not None]
        return cls(
            rows=sum(rows) if len(rows) == len(found) else None,
            ratio_before=_ratio(audit, audit.evidence.compared_before),
            ratio=_ratio(audit, audit.evidence.compared),
            widest=None if audit.gap_bound is None else widest_groups(audit),
            unseen=[group for group, g in audit.groups.items() if not g.known],
            absent=[group for group in audit.policy.groups if group not in audit.groups],
            small=[
                g for g, size in zip(audit.groups, sizes, strict=True) if size.round() < FEW_ROWS
            ],
        )


def _ratio(audit: Audit, compared: tuple[Comparison, ...]) -> float | None:
    ratio = compared[0].ratio(audit.policy.options.scale) if len(compared) == 1 else None
    # Rounded down, since readers hold it to a line such as four fifths.
    return None if ratio is None else math.floor(ratio * 1000 + 1e-9) / 1000


def error_rate_rows(before: Rates, after: Rates) -> list[tuple[Any, ...]]:
    """Returns, for each group: its rows that count, and each rate with its interval."""

    def known(*values: float) -> tuple[float, ...] | None:
        return values if np.isfinite(values).all() else None

    def cell(rates: Rates, k: int) -> tuple[float | None, Any]:
        value = float(rates.values[k])
        return None if math.isnan(value) else value, known(*(ends[k] for ends in rates.interval))

    sizes = np.nan_to_num(after.sizes).tolist()
    return [(size, cell(before, k), cell(after, k)) for k, size in enumerate(sizes)]
