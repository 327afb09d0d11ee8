"""The one function that gives a verdict: on each limit's bounds, and then on its evidence."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rto_tf.base.messages import InputError, Message, listing
from rto_tf.data.display import group_label
from rto_tf.policy.options import Options
from rto_tf.review.evidence import Claim, doubts_on, with_biased_labels, with_evidence
from rto_tf.review.figures import (
    AuditFigures,
    ChangeFigures,
    LogFigures,
    MeasurementFigures,
    Period,
    features_judged_alone,
    unseen_groups,
)
from rto_tf.review.kinds import review_of
from rto_tf.review.limits import check_changed_share, check_cost, check_disparity, check_drift
from rto_tf.review.verdict import (
    COST_LIMITS,
    MIN_COMPARED_SHARE,
    Limit,
    Verdict,
    check_limits,
    worst,
)


def judge(
    result: MeasurementFigures | LogFigures | AuditFigures | ChangeFigures,
    *,
    fit_audit: AuditFigures | None = None,
    changes: ChangeFigures | None = None,
    faults: Mapping[str, Message | Limit] | None = None,
    check_rows: bool = False,
    min_compared_share: float = MIN_COMPARED_SHARE,
    **limits: Any,
) -> Verdict:
    """Returns the verdict on some limits, as `result.check` does. There need be no limit.

    Args:
        result: What is judged.
        fit_audit: An audit of the fit rows, if `result` is one of held-out rows. The verdict then
            has the entry "held_out", unless their gap is within ε and the sampling error.
        changes: What `max_changed_share` is about, beside another result. None skips it.
        faults: Checks that have already failed. A message is a breach; a `Limit` keeps its status.
        check_rows: Whether too few compared rows, or one answer for all, stop the verdict on an
            audit with no limit too. The entries are "fit_rows" and "held_out_rows".
        min_compared_share, limits: As for `check`. A measurement or a log takes `criterion` too.
    """
    max_changed_share = limits.pop("max_changed_share", None)
    if isinstance(result, ChangeFigures):
        verdict = _on_changes(result, max_changed_share, min_compared_share)
    elif isinstance(result, AuditFigures):
        verdict = _on_audit(result, fit_audit, min_compared_share, limits)
        if check_rows:
            verdict = _with_rows_checked(verdict, result, fit_audit)
    elif isinstance(result, LogFigures):
        verdict = _on_log(result, min_compared_share, limits)
    else:
        verdict = _on_measurement(result, min_compared_share, limits)
    checks = {
        name: fault if isinstance(fault, Limit) else Limit(status="breached", message=fault)
        for name, fault in (faults or {}).items()
    }
    checks.update(verdict.limits)
    if changes is not None:
        checks.update(_on_changes(changes, max_changed_share, min_compared_share).limits)
    return dataclasses.replace(verdict, limits=checks)


def _decide(claim: Claim) -> Limit:
    """Returns the verdict on one limit. Incomplete evidence can breach it, and cannot meet it."""
    checked = claim.checked
    if checked.status == "breached" or not (doubts := doubts_on(claim)):
        return checked
    message = Message("Apart from that: {message}", message=checked.message)
    for doubt in reversed(doubts):
        message = Message("{doubt} {rest}", doubt=doubt, rest=message)
    return dataclasses.replace(checked, status="undecided", message=message, to_settle=None)


def _compared_by(name: str, options: Options) -> Sequence[str]:
    """Returns what a limit on the gap or on the ratio compares."""
    return options.fairness.compares if name == "max_gap" else ("rate",)


def _on_measurement(
    measurement: MeasurementFigures,
    min_compared_share: float,
    limits: Mapping[str, Any],
    log: LogFigures | None = None,
) -> Verdict:
    """Judges a measurement, which may be the judged period of a `log`."""
    limits = dict(limits)
    criterion = limits.pop("criterion", Options.criterion)
    options = review_of(measurement.settings.outcome).options(criterion)
    given = check_limits(options, min_compared_share, **limits)
    if costs := sorted(given.keys() & COST_LIMITS):
        raise InputError(
            "{name!a} limits what a policy costs, and a measurement has none. Leave it out.",
            name=costs[0],
        )
    has_distributions = "distribution" in measurement.evidence.comparisons
    if "distribution" in options.fairness.compares and not has_distributions:
        raise InputError(
            "A measurement keeps means, so it cannot check {@criterion:{name}}. Audit a policy "
            "that has this criterion.",
            name=criterion,
        )
    figures = (measurement,) if log is None else (log, measurement)
    decided = {}
    for name, limit in given.items():
        compares = _compared_by(name, options)
        checked = check_disparity(measurement, name, limit, compares)
        decided[name] = _decide(Claim(name, checked, figures, min_compared_share, compares))
    uses_labels = bool(options.fairness.error_rates)
    return _verdict(measurement, decided, min_compared_share, uses_labels)


def _on_log(log: LogFigures, min_compared_share: float, limits: Mapping[str, Any]) -> Verdict:
    """Judges the last period that ended. The one after it can only breach a limit."""
    if log.judged.measurement is None:
        # The whole log stands in only for what the verdict covers.
        verdict = _on_measurement(log.whole, min_compared_share, limits)
        empty = {}
        for name, checked in verdict.limits.items():
            (why,) = doubts_on(Claim(name, checked, [log], min_compared_share))
            empty[name] = Limit(status="undecided", limit=checked.limit, message=why)
        verdict = dataclasses.replace(verdict, limits=empty, compared_share=0.0)
    else:
        # Only the whole log's rows were looked at for these two.
        whole = log.whole.evidence
        judged = with_evidence(log.judged.measurement, unreliable_bounds=whole.unreliable_bounds)
        judged = with_biased_labels(judged, whole.biased_labels)
        verdict = _on_measurement(judged, min_compared_share, limits, log)
    dated = _dated(verdict, log.judged, f"last {log.every} that ended")
    if log.in_progress and log.in_progress.measurement:
        current = _on_measurement(log.in_progress.measurement, min_compared_share, limits)
        for name, limit in _dated(current, log.in_progress, f"current {log.every}").items():
            if limit.status == "breached":
                dated[name] = worst([dated[name], limit])
    return dataclasses.replace(verdict, limits=dated)


def _dated(verdict: Verdict, period: Period, which: str) -> dict[str, Limit]:
    template = "In the {which}, {period.start} to {period.end}: {message}"
    return {
        name: dataclasses.replace(
            limit, message=Message(template, which=which, period=period, message=limit.message)
        )
        for name, limit in verdict.limits.items()
    }


def _on_audit(
    audit: AuditFigures,
    fit_audit: AuditFigures | None,
    min_compared_share: float,
    limits: Mapping[str, Any],
) -> Verdict:
    options = audit.policy.options
    given = check_limits(options, min_compared_share, **limits)
    decided = {}
    for name, limit in given.items():
        compares: Sequence[str] = ()
        if name in COST_LIMITS:
            checked = check_cost(audit, name, limit)
        else:
            compares = _compared_by(name, options)
            checked = check_disparity(audit.after, name, limit, compares, unseen_groups(audit))
        claim = Claim(name, checked, [audit.after], min_compared_share, compares, audit.before)
        decided[name] = _decide(claim)
    if fit_audit is not None and (drift := check_drift(audit, fit_audit)):
        decided["held_out"] = drift
    uses_labels = bool(options.fairness.error_rates or given.keys() & COST_LIMITS)
    return _verdict(audit.after, decided, min_compared_share, uses_labels)


def _with_rows_checked(
    verdict: Verdict, audit: AuditFigures, fit_audit: AuditFigures | None
) -> Verdict:
    """Adds an entry for each audit whose rows are incomplete, and that no limit answers for."""
    audits = [] if fit_audit is None else [fit_audit]
    if all(each.limit is None for each in verdict.limits.values()):
        audits.append(audit)
    limits = dict(verdict.limits)
    for each in audits:
        name = "held_out_rows" if each.held_out else "fit_rows"
        if each.held_out:
            rows = "the held-out rows"
        elif each.policy.options.outcome.scale.needs_all_rows:
            rows = "the fit rows"
        else:
            rows = "the rows that the Evaluator read"
        met = Limit(status="met", message=Message("This is about {rows}.", rows=rows))
        decided = _decide(Claim(name, met, [each.after], verdict.min_compared_share))
        if decided.status != "met":
            limits[name] = decided
    share = min([verdict.compared_share, *(each.compared_share for each in audits)])
    return dataclasses.replace(verdict, limits=limits, compared_share=share)


def _on_changes(changes: ChangeFigures, limit: float | None, min_compared_share: float) -> Verdict:
    given = check_limits(Options(), min_compared_share, max_changed_share=limit)
    decided = {
        name: _decide(
            Claim(name, check_changed_share(changes, most), [changes], min_compared_share)
        )
        for name, most in given.items()
    }
    features = dict.fromkeys(changes.new.group_features + changes.old.group_features)
    return Verdict(
        limits=decided,
        compared_share=changes.compared_share,
        min_compared_share=float(min_compared_share),
        covers=tuple(features) or ("group",),
        not_covered={},
        label_correction=None,
    )


def _verdict(
    measurement: MeasurementFigures,
    limits: Mapping[str, Limit],
    min_compared_share: float,
    uses_labels: bool,
) -> Verdict:
    """Returns the verdict on some limits, with what a measurement covers and what it does not."""
    features = measurement.group_features or ("group",)
    return Verdict(
        limits=limits,
        remarks=tuple(_remarks_on(measurement)),
        compared_share=measurement.compared_share,
        min_compared_share=float(min_compared_share),
        covers=tuple(name for name in features if name not in measurement.settings.within),
        label_correction=measurement.label_correction if uses_labels else None,
        not_covered={
            name: {"gap": each.gap, "ratio": each.ratio}
            for name, each in measurement.by.items()
            if name not in measurement.group_features
        },
    )


def _remarks_on(measurement: MeasurementFigures) -> Iterator[str]:
    """Yields what a reader of the verdict alone could take for granted, and should not."""
    subject = measurement.settings.subject
    if subject.startswith("chances"):
        yield f"It is about mean {subject}, and not about decisions at a cutoff."
    if subject == "predicted classes":
        yield "It takes the classes to have no order, which can understate the gap between tiers."
    if measurement.left_out:
        yield f"It leaves out {listing(measurement.left_out, group_label)}, as too small a share."
    approximation = review_of(measurement.settings.outcome).approximation
    if measurement.approximate and approximation:
        yield approximation
    features = [measurement.by[name] for name in features_judged_alone(measurement, ["rate"])]
    lower_ratios = []
    for each in [measurement, *features]:
        for rates in each.evidence.compared():
            if rates.chosen is not None:
                against_best = dataclasses.replace(rates, chosen=None).ratio
                if against_best is not None and against_best < (rates.ratio or 0) - 1e-9:
                    lower_ratios.append(against_best)
    if lower_ratios:
        yield (
            "It is against the reference, which is not the best-off group. Against that group, "
            f"the lowest ratio is {min(lower_ratios):.4g}."
        )
