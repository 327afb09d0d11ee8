"""Holds an audit to limits. It never passes for want of evidence."""

from typing import Any

import numpy as np

from rto_tf.core import intervals
from rto_tf.core.audit_result import Audit, GroupAudit
from rto_tf.core.messages import InputError, listing, shown
from rto_tf.core.options import Options, check_number
from rto_tf.core.types import Floats, Group

LIMITS = ("max_gap", "max_accuracy_drop", "max_error_increase")


def check_limits(options: Options, **limits: Any) -> None:
    """Refuses a limit that is negative, or that this type of score has no figure for."""
    wrong, right = "max_accuracy_drop", "max_error_increase"
    if options.score_type != "regression":
        wrong, right = right, wrong
    for name, limit in limits.items():
        if limit is not None and check_number(name, limit) < 0:
            raise InputError(
                "{name!a} must be 0 or more; got {limit}. Leave it out for no limit.",
                name=name,
                limit=limit,
            )
        if limit is not None and name == wrong:
            raise InputError(
                "{wrong!a} does not apply to {@score_type:{score_type}}; got {limit}. Use "
                "{right!a}.",
                wrong=wrong,
                score_type=options.score_type,
                limit=limit,
                right=right,
            )


def objections(
    audit: Audit,
    *,
    max_gap: float | None = None,
    max_accuracy_drop: float | None = None,
    max_error_increase: float | None = None,
    fit_audit: Audit | None = None,
) -> list[str]:
    """Returns a sentence for each limit that is not met.

    Given `fit_audit`, of the fit rows, `audit` is of held-out rows, and its gap may exceed ε by
    no more than the sampling error of the two together.
    """
    limits = {"max_accuracy_drop": max_accuracy_drop, "max_error_increase": max_error_increase}
    check_limits(audit.policy, max_gap=max_gap, **limits)
    drop = None
    if audit.accuracy is not None and audit.accuracy_before is not None:
        drop = audit.accuracy_before - audit.accuracy
    found = [
        _against_gap(audit, max_gap),
        _against_cost("Accuracy falls", drop, "max_accuracy_drop", max_accuracy_drop),
        _against_cost(
            "Mean squared error rises",
            audit.error_increase,
            "max_error_increase",
            max_error_increase,
        ),
        None if fit_audit is None else _against_drift(audit, fit_audit),
    ]
    return [objection for objection in found if objection]


def widest_groups(audit: Audit) -> tuple[Group, Group]:
    """Returns the groups that set an audit's bound: the one that reaches highest, and lowest."""
    _, top, bottom = intervals.widest_gap(*np.array([g.interval for g in audit.groups.values()]).T)
    groups = list(audit.groups)
    return groups[top], groups[bottom]


def _against_gap(audit: Audit, limit: float | None) -> str | None:
    if limit is None:
        return None
    if audit.gap_bound is None:
        return f"The gap cannot be shown to be within max_gap={limit:g}: {_lack_of_bound(audit)}."
    if audit.gap_bound <= limit:
        return None
    top, bottom = widest_groups(audit)
    return (
        f"The gap is {audit.gap:.4g} and its upper bound is {audit.gap_bound:.4g}, over "
        f"max_gap={limit:g}. The bound is set by {_named(audit, top)} and "
        f"{_named(audit, bottom)}."
    )


def _against_cost(change: str, amount: float | None, name: str, limit: float | None) -> str | None:
    if limit is None:
        return None
    if amount is None:
        return f"{name}={limit:g} cannot be checked, as the rows have no labels."
    return f"{change} by {amount:.4g}, over {name}={limit:g}." if amount > limit + 1e-12 else None


def _against_drift(audit: Audit, fit_audit: Audit) -> str | None:
    if audit.gap_bound is None:
        return f"The held-out rows cannot confirm the fit: {_lack_of_bound(audit)}."
    rates = np.array([found.rate for found in audit.groups.values()])
    fit_error = np.array(
        [_fit_error(fit_audit, group, found) for group, found in audit.groups.items()]
    )
    low, high = np.array([found.interval for found in audit.groups.values()]).T
    # The two samples are independent, so their errors add in quadrature.
    least, most = (
        rates - np.hypot(rates - low, fit_error),
        rates + np.hypot(high - rates, fit_error),
    )
    certain_gap, top, bottom = intervals.widest_gap(most, least)
    if certain_gap <= audit.policy.epsilon + 1e-9:
        return None
    groups = list(audit.groups)
    return (
        f"On held-out rows the gap between {_named(audit, groups[top])} and "
        f"{_named(audit, groups[bottom])} is {rates[top] - rates[bottom]:.4g}, which is above "
        f"epsilon={audit.policy.epsilon:g} by more than sampling error explains. The fit rows "
        "and the held-out rows seem to differ."
    )


def _fit_error(fit_audit: Audit, group: Any, held_out: GroupAudit) -> float:
    """Returns the radius of a group's interval on the fit rows; 0 for a group not among them."""
    fitted = fit_audit.groups.get(group)
    if fitted is None:
        return 0.0
    # Where the size of the fit rows is unknown, take them to be as telling as the held-out ones.
    source = fitted if fitted.interval else held_out
    ends: Floats = np.array(source.interval)
    return float(abs(ends - source.rate).max())


def _lack_of_bound(audit: Audit) -> str:
    if len(audit.groups) < 2:
        return f"the rows hold only the group {listing(list(audit.groups))}"
    groups = [group for group, found in audit.groups.items() if found.interval is None]
    return (
        f"there is no interval for {listing(groups)}, whose effective size is unknown or under 2, "
        "or whose scores overflow the sketch's range"
    )


def _named(audit: Audit, group: Any) -> str:
    found = audit.groups[group]
    low, high = found.interval or (found.rate, found.rate)
    unseen = "" if found.known else ", unseen by the policy"
    return f"{shown(group)} ({found.effective_rows:,.0f} rows{unseen}, {low:.4g} to {high:.4g})"
