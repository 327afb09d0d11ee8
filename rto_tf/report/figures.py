"""The figures that the page derives from an audit, and how it writes numbers."""

import dataclasses
import math

from rto_tf.core.data.sample import FEW_ROWS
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
    """Writes rates as percentages and gaps as points, or both in a regression's own units."""

    regression: bool
    decimals: int

    @classmethod
    def of(cls, audit: Audit) -> "Units":
        """Chooses enough decimals to show the gap of the base model, or of rare decisions."""
        means = [abs(found.rate_before) for found in audit.groups.values()]
        if audit.policy.options.scale.decides:
            return cls(False, 1 if max(means) >= 0.05 else 2 if max(means) >= 0.005 else 3)
        scale = max(audit.gap_before, max(means) * 1e-6) or 1.0
        return cls(True, max(2 - math.floor(math.log10(scale)), 0))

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
        rows = [g.rows for g in found if g.rows is not None]
        return cls(
            rows=sum(rows) if len(rows) == len(found) else None,
            ratio_before=_ratio([g.rate_before for g in found]),
            ratio=_ratio([g.rate for g in found]),
            widest=None if audit.gap_bound is None else widest_groups(audit),
            unseen=[group for group, g in audit.groups.items() if not g.known],
            absent=[group for group in audit.policy.groups if group not in audit.groups],
            small=[
                group
                for group, g in audit.groups.items()
                if g.effective_rows is not None and round(g.effective_rows) < FEW_ROWS
            ],
        )


def _ratio(rates: list[float]) -> float | None:
    low, high = min(rates), max(rates)
    if len(rates) < 2 or low < 0 or high <= 0:
        return None
    # Rounded down, since readers hold it to a line such as four fifths.
    return math.floor(low / high * 1000 + 1e-9) / 1000
