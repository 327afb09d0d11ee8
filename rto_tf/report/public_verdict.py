"""A verdict as the page shows it, in which no limit speaks of a group of under 5 people."""

import dataclasses
import math
from typing import Any

from rto_tf.base.messages import Message
from rto_tf.report.privacy import has_tiny_groups
from rto_tf.review.figures import (
    AuditFigures,
    ChangeFigures,
    GroupMeasurement,
    LogFigures,
    MeasurementFigures,
)
from rto_tf.review.judge import judge
from rto_tf.review.verdict import COST_LIMITS, RATIO_LIMITS, Limit, Verdict
from rto_tf.review.wording.common import hides_totals, is_tiny

DISPARITY_LIMITS = ("max_gap", *RATIO_LIMITS)

Result = MeasurementFigures | LogFigures | AuditFigures | ChangeFigures


def public_verdict(
    verdict: Verdict | None,
    whole: Result,
    public: Result,
    changes: ChangeFigures | None,
    **settings: Any,
) -> Verdict | None:
    """Returns the verdict on `whole` with the figures of `public`; None if it has no limit.

    A limit on the gap or the ratio is shown as undecided where a tiny group could decide it, since
    the status alone would tell its answers. No limit is shown as met unless it is.
    """
    if verdict is None or not verdict.limits:
        return None
    limits = dict(verdict.limits)
    if changes is not None and hides_totals(changes) and "max_changed_share" in limits:
        limits["max_changed_share"] = _without_figures(limits["max_changed_share"])
    judged = _judged(whole)
    periods = whole.periods if isinstance(whole, LogFigures) else []
    by_start = {each.start: each.measurement for each in periods if each.measurement}
    if not any(map(has_tiny_groups, [*judged, *by_start.values()])):
        return dataclasses.replace(verdict, limits=limits)
    # The distance between two distributions cannot be worked out without the tiny groups.
    has_gap = not isinstance(public, AuditFigures) or not math.isnan(public.gap)
    asked: dict[str, Any] = {
        name: limits[name].limit for name in DISPARITY_LIMITS if name in limits
    }
    if not has_gap:
        asked.pop("max_gap", None)
    among_others = judge(
        public,
        min_compared_share=verdict.min_compared_share,
        missing_at_random=verdict.missing_at_random,
        **asked,
        **settings,
    )
    tiny = [figures for each in judged for figures in _tiny_figures(each)]
    are_compared = any(not figures.left_out for figures in tiny)
    for name, limit in limits.items() if tiny else ():
        if name in asked:
            limits[name] = _among_others(limit, among_others.limits[name], are_compared)
        elif name == "max_gap":
            status = "undecided" if are_compared else limit.status
            limits[name] = _without_figures(dataclasses.replace(limit, status=status))
        elif name in (*COST_LIMITS, "held_out"):
            limits[name] = _without_figures(limit)
    statuses = dict(verdict.periods)
    for start, status in statuses.items():
        is_breached = status == among_others.periods.get(start) == "breached"
        if not is_breached and any(not each.left_out for each in _tiny_figures(by_start[start])):
            statuses[start] = "undecided"
    return dataclasses.replace(
        verdict,
        limits=limits,
        periods=statuses,
        not_covered=among_others.not_covered,
        remarks=among_others.remarks,
    )


def _tiny_figures(measurement: MeasurementFigures) -> list[GroupMeasurement]:
    """Returns those of the tiny groups, among the groups as given and by each of their features."""
    features = (measurement.by[n] for n in measurement.group_features if n in measurement.by)
    parts = (measurement, *features)
    return [figures for each in parts for figures in each.groups.values() if is_tiny(figures)]


def _judged(result: Result) -> list[MeasurementFigures]:
    """Returns the measurements whose figures a verdict can hold."""
    if isinstance(result, AuditFigures):
        return [result.after]
    if isinstance(result, LogFigures):
        periods = (result.judged, result.in_progress)
        return [each.measurement for each in periods if each and each.measurement] or [result.whole]
    return [result] if isinstance(result, MeasurementFigures) else []


def _among_others(limit: Limit, others: Limit, are_compared: bool) -> Limit:
    """Returns a limit with the figures of the groups that are shown."""
    if limit.status == others.status and (limit.status == "breached" or not are_compared):
        return others
    if are_compared:
        known = Message("Among the groups that are shown it is {others.status}.")
        return others.with_parts(
            status="undecided",
            known=(*others.known, known),
            next_step=Message(
                "Merge the groups of under 5 people, or leave them out with {@min_share}."
            ),
            to_settle=None,
        )
    return _without_figures(limit)


def _without_figures(limit: Limit) -> Limit:
    message = Message(
        "Its figures count the groups of under 5 people, so they are not shown. Whoever ran this "
        "has them."
    )
    return Limit(status=limit.status, limit=limit.limit, unit=limit.unit, message=message)
