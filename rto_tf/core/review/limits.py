"""Holds an audit to limits. A limit is never met where there is no evidence."""

from typing import Any

import numpy as np

from rto_tf.core.checks import check_number
from rto_tf.core.measuring.comparison import Comparison
from rto_tf.core.messages import InputError, Message, shown
from rto_tf.core.options import Options
from rto_tf.core.review.audit_result import Audit
from rto_tf.core.types import Floats, Group

LIMITS = ("max_gap", "max_accuracy_drop", "max_error_increase")


def check_limits(options: Options, **limits: Any) -> None:
    """Refuses a limit that is negative, that cannot fail, or that suits other scores."""
    wrong, right = "max_accuracy_drop", "max_error_increase"
    if options.scale.decides:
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
                "{wrong!a} does not apply to {@score_type:{kind}}; got {limit}. Use {right!a}.",
                wrong=wrong,
                kind=options.score_type,
                limit=limit,
                right=right,
            )
        if (
            limit is not None
            and limit > 1
            and options.gap_is_a_share
            and name != "max_error_increase"
        ):
            raise InputError(
                "{name!a} is a share between 0 and 1, so a limit of {limit:g} could never fail. "
                "Divide percentage points by 100: 5 points is 0.05.",
                name=name,
                limit=limit,
            )


def objections(
    audit: Audit,
    *,
    max_gap: float | None = None,
    max_accuracy_drop: float | None = None,
    max_error_increase: float | None = None,
    fit_audit: Audit | None = None,
) -> list[Message]:
    """Returns a sentence for each limit that is not met.

    Given `fit_audit`, of the fit rows, `audit` is of held-out rows, and its gap may exceed ε by
    no more than the sampling error of the two together.
    """
    limits = {"max_accuracy_drop": max_accuracy_drop, "max_error_increase": max_error_increase}
    check_limits(audit.policy.options, max_gap=max_gap, **limits)
    is_judged = fit_audit or any(limit is not None for limit in (max_gap, *limits.values()))
    if is_judged and audit.evidence.one_answer:
        return [
            Message(
                "No limit can be shown to be met: the base model gives every row the same answer, "
                "so these rows say nothing about its fairness. Check {@score_type} and {@cutoff}."
            )
        ]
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
    _, top, bottom = _widest(audit)
    groups = list(audit.groups)
    return groups[top], groups[bottom]


def _widest(audit: Audit) -> tuple[Comparison, int, int]:
    rates = max(audit.evidence.compared, key=lambda rates: rates.widest or ())
    assert rates.widest is not None
    return rates, *rates.widest[1:]


def _against_gap(audit: Audit, limit: float | None) -> Message | None:
    if limit is None:
        return None
    if audit.gap_bound is None:
        return Message(
            "The gap cannot be shown to be within {@max_gap=}{limit:g}: {cause}.",
            limit=limit,
            cause=_lack_of_bound(audit),
        )
    if audit.gap_bound <= limit:
        return None
    rates, top, bottom = _widest(audit)
    return Message(
        "The gap is {gap:.4g} and its upper bound is {bound:.4g}, over {@max_gap=}{limit:g}. The "
        "bound is set by {top} and {bottom}.",
        gap=audit.gap,
        bound=audit.gap_bound,
        limit=limit,
        top=_named(audit, rates, top),
        bottom=_named(audit, rates, bottom),
    )


def _against_cost(
    change: str, amount: float | None, name: str, limit: float | None
) -> Message | None:
    if limit is None or (amount is not None and amount <= limit + 1e-12):
        return None
    setting = Message("{name!A}{limit:g}", name=name, limit=limit)
    if amount is None:
        return Message("{setting} cannot be checked, as the rows have no labels.", setting=setting)
    return Message(
        "{change} by {amount:.4g}, over {setting}.", change=change, amount=amount, setting=setting
    )


def _against_drift(audit: Audit, fit_audit: Audit) -> Message | None:
    if audit.gap_bound is None:
        return Message(
            "The held-out rows cannot confirm the fit: {cause}.", cause=_lack_of_bound(audit)
        )
    policy = audit.policy
    for held, fitted in zip(audit.evidence.compared, fit_audit.evidence.compared, strict=True):
        errors = _fit_errors(audit, held, fit_audit, fitted)
        excess, top, bottom = held.certain_excess(errors, policy.options.scale, policy.min_ratio)
        if excess > policy.epsilon + 1e-9:
            limit = Message("{@epsilon=}{epsilon:g}", epsilon=policy.epsilon)
            if policy.min_ratio != 1:
                limit = Message(
                    "what {@min_ratio=}{ratio:g} and {limit} allow",
                    ratio=policy.min_ratio,
                    limit=limit,
                )
            return Message(
                "On held-out rows the gap between {top} and {bottom} is {gap:.4g}, which is above "
                "{limit} by more than sampling error explains. The fit rows and the held-out rows "
                "seem to differ.",
                top=_named(audit, held, top),
                bottom=_named(audit, held, bottom),
                gap=held.between(top, bottom),
                limit=limit,
            )
    return None


def _fit_errors(audit: Audit, held: Comparison, fit_audit: Audit, fitted: Comparison) -> Floats:
    """Returns each group's sampling error on the fit rows; 0 for one that was not among them."""
    by_group = dict(zip(fit_audit.groups, fitted.radii.tolist(), strict=True))
    errors = np.array([by_group.get(group, 0.0) for group in audit.groups])
    # Where the size of the fit rows is unknown, take them to be as telling as the held-out ones.
    return np.where(np.isnan(errors), held.radii, errors)


def _lack_of_bound(audit: Audit) -> Message:
    groups = list(audit.groups)
    if len(groups) < 2:
        return Message("the rows hold only the group {groups!l}", groups=groups)
    lacking = np.any([each.lacking for each in audit.evidence.compared], axis=0)
    if not lacking.any():
        return Message("no stratum holds two groups")
    has_labels = audit.policy.options.fairness.error_rates
    return Message(
        "there is no interval for {groups!l}, whose effective size is unknown or under 2, or "
        "{rest}",
        groups=[groups[k] for k in np.flatnonzero(lacking)],
        rest="which lack rows of a label"
        if has_labels
        else "whose scores overflow the sketch's range",
    )


def _named(audit: Audit, compared: Comparison, k: int) -> str:
    group, found = list(audit.groups.items())[k]
    unseen = "" if found.known else ", unseen by the policy"
    rate = f"{compared.title} " * (compared.name in audit.policy.options.fairness.error_rates)
    return f"{shown(group)} ({compared.sizes[k]:,.0f} rows{unseen}, {rate}{compared.in_words(k)})"
