"""What an audit found."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rto_tf.core.formats import audit_file
from rto_tf.core.measuring.comparison import Comparison
from rto_tf.core.policy import Policy
from rto_tf.core.printout import group_label, listing_order, table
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
    # Shares of the group: with 0 < h < 1; given the favourable decision; deprived of it.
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
        compared, compared_before: What the policy's criterion compares, with and without it.
        one_answer: Whether the base model answers the same for every row.
        edges, shares: Bins of scores, and the share of a group's weight in each, a row per group.
    """

    compared: tuple[Comparison, ...]
    compared_before: tuple[Comparison, ...]
    one_answer: bool
    edges: Floats
    shares: Floats


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Audit:
    """A policy's effect on some rows. Get one from `rto_tf.audit` or `rto_tf.audit_sketch`.

    Attributes:
        gap, gap_before: The gap under the policy's criterion, with and without the policy. For
            statistical parity it is the largest rate less the smallest.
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
            f"{_gap_name(self.policy)}: {self.gap_before:.4g} before, {self.gap:.4g} after; "
            f"{bound}",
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
            lines.append(f"Left out, as they have no group: {self.missing_share:.2%} of the rows")
        if self.policy.min_ratio != 1:
            lines.append(_ratios(self))
        if self.policy.favourable == "low" and self.policy.options.scale.decides:
            lines.append("Low scores are favourable, so a rate is the share that is flagged.")
        for compared in zip(self.evidence.compared_before, self.evidence.compared, strict=True):
            lines += _table(self, *compared)
        return "\n".join(lines)

    __repr__ = __str__


def _gap_name(policy: Policy) -> str:
    fairness = policy.options.fairness
    name = "Gap" if fairness.one_rate == "rate" else f"Gap under {fairness.title.lower()}"
    return f"{name} within {group_label(tuple(policy.within))}" if policy.within else name


def _ratios(audit: Audit) -> str:
    before, after = (
        each[0].ratio(audit.policy.options.scale)
        for each in (audit.evidence.compared_before, audit.evidence.compared)
    )
    figures = ("none" if ratio is None else f"{ratio:.4g}" for ratio in (before, after))
    return "Lowest favourable rate over highest: {} before, {} after".format(*figures)


def _table(audit: Audit, before: Comparison, after: Comparison) -> list[str]:
    groups, found = list(audit.groups), list(audit.groups.values())
    lacking = after.lacking
    rows = (
        (
            group_label(groups[k]) + ("" if found[k].known else " (unseen)"),
            "?" if found[k].rows is None else f"{found[k].rows:,}",
            *(f"{each.typical[k]:.4g}".replace("nan", "none") for each in (before, after)),
            "none" if lacking[k] else after.in_words(k),
        )
        for k in listing_order(groups, audit.policy.options)
    )
    heading = [] if after.name == "rate" else [f"{after.title.capitalize()}:"]
    return heading + table(("group", "rows", "before", "after", "interval"), rows, len(groups))
