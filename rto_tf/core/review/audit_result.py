"""What an audit found."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rto_tf.core.formats import audit_file
from rto_tf.core.measuring.measurement import Rates
from rto_tf.core.policy import Policy
from rto_tf.core.printout import group_label, table
from rto_tf.core.types import Floats, Group


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupAudit:
    """One group's figures, as expected values over the draws. For regression a rate is a mean.

    A figure is None where it does not apply or cannot be known.
    """

    known: bool
    rows: int | None
    effective_rows: float | None
    share: float
    rate_before: float
    rate: float
    interval_before: tuple[float, float] | None
    interval: tuple[float, float] | None
    # Shares of the group: with 0 < h < 1; turned from no to yes; turned from yes to no.
    randomised: float | None = None
    gained: float | None = None
    lost: float | None = None
    true_positive_rate_before: float | None = None
    true_positive_rate: float | None = None
    false_positive_rate_before: float | None = None
    false_positive_rate: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """What an audit keeps for its limits and its plots. It is no part of the public interface.

    Attributes:
        compared: The rates, after the policy, that its criterion compares.
        one_answer: Whether the base model answers the same for every row.
        edges, shares: Bins of scores, and the share of a group's weight in each, a row per group.
    """

    compared: tuple[Rates, ...]
    one_answer: bool
    edges: Floats
    shares: Floats


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Audit:
    """A policy's effect on some rows. Get one from `rto_tf.audit` or `rto_tf.audit_sketch`.

    Attributes:
        gap, gap_before: The largest rate less the smallest, with and without the policy.
        gap_bound: With the stated `confidence`, the true gap is at most this. None where no
            bound can be given: under two groups, or a group whose size is unknown.
        approximate: Whether the bound rests on an approximation (weights, or regression).
        held_out: Whether the fit did not see these rows; None if that was not stated.
        accuracy, accuracy_before: Expected accuracy, given labels.
        error, error_before, error_increase: For regression, mean squared error, given labels.
            An Evaluator's histogram yields only the increase.
        missing_share: The share of the weight in rows with no group. No other figure counts them.
        groups: {group: GroupAudit}, groups that the policy has not seen included.
    """

    policy: Policy
    gap: float
    gap_before: float
    gap_bound: float | None
    confidence: float
    approximate: bool
    held_out: bool | None
    accuracy: float | None = None
    accuracy_before: float | None = None
    error: float | None = None
    error_before: float | None = None
    error_increase: float | None = None
    missing_share: float
    groups: Mapping[Group, GroupAudit]
    evidence: Evidence = dataclasses.field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Returns the audit, its policy included, as values that `json.dumps` accepts."""
        groups = {group: vars(found) for group, found in self.groups.items()}
        return audit_file.content(self.policy.to_json(), vars(self), groups)

    def __str__(self) -> str:
        bound = "no bound can be given"
        if self.gap_bound is not None:
            about = "about " if self.approximate else ""
            bound = (
                f"at most {about}{self.gap_bound:.4g} with {self.confidence * 100:g}% confidence"
            )
        rows = {
            True: "held-out rows",
            False: "the fit rows",
            None: "rows not stated to be held out",
        }
        lines = [
            f"Audit on {rows[self.held_out]}",
            f"Gap: {self.gap_before:.4g} before, {self.gap:.4g} after; {bound}",
        ]
        if self.accuracy is not None:
            lines.append(f"Accuracy: {self.accuracy_before:.4f} before, {self.accuracy:.4f} after")
        if self.error is not None:
            lines.append(
                f"Mean squared error: {self.error_before:.4g} before, {self.error:.4g} after"
            )
        elif self.error_increase is not None:
            lines.append(f"Mean squared error: changes by {self.error_increase:+.4g}")
        if self.missing_share:
            lines.append(f"Left out for want of a group: {self.missing_share:.2%} of the rows")
        cells = (_cells(group, found) for group, found in self.groups.items())
        return "\n".join(
            lines + table(("group", "rows", "before", "after", "interval"), cells, len(self.groups))
        )

    __repr__ = __str__


def _cells(group: Group, found: GroupAudit) -> tuple[str, ...]:
    return (
        group_label(group) + ("" if found.known else " (unseen)"),
        "?" if found.rows is None else f"{found.rows:,}",
        f"{found.rate_before:.4g}",
        f"{found.rate:.4g}",
        "none" if found.interval is None else "{:.4g} to {:.4g}".format(*found.interval),
    )
