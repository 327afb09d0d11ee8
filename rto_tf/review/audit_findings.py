"""From checked rows and their sums to an `Audit`."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rto_tf.base.checks import check_confidence, check_min_share
from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import Floats, Group
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import FEW_ROWS, Sample
from rto_tf.policy.policy import Policy
from rto_tf.policy.validation import validate_audit
from rto_tf.review.audit_result import Audit, Evidence, GroupAudit
from rto_tf.review.changes import (
    PairedSums,
    bounds_on_cost,
    costs,
    decision_shares,
    moves_of,
    outcomes_under,
    paired_sums,
)
from rto_tf.review.evidence import doubt_of_labels
from rto_tf.review.findings import (
    by_group,
    doubts_of_bounds,
    fault_of_labels,
    listed,
    measurement_of,
)
from rto_tf.review.measurement import Measurement
from rto_tf.review.reference import with_reference
from rto_tf.stats.comparison import MeasureSettings
from rto_tf.stats.errors import Calibration
from rto_tf.stats.gaps import bound_of, gap_of
from rto_tf.stats.sums import ERROR_RATES, Predictions, Sums

_BINS = 40


def audit_sample(
    policy: Policy,
    sample: Sample,
    *,
    confidence: float = 0.95,
    held_out: bool | None = None,
    min_share: float = 0.0,
    others: PairedSums | None = None,
    labels_stated: bool = False,
    reference: Any = None,
) -> Audit:
    """Returns the audit of checked rows or buckets, whose features are in the policy's order.

    `others` may hold the sums for the policy's own groups too, if buckets have lost some detail.
    `labels_stated` is as for `validate_audit`.
    """
    if held_out not in (None, True, False):
        raise InputError("{@held_out} must be True, False or None; got {given!r}.", given=held_out)
    options, outcome = policy.options, policy.options.outcome
    settings = MeasureSettings(
        outcome=outcome,
        subject="the base model",
        confidence=check_confidence(confidence),
        within=options.goal.within,
        min_share=check_min_share(min_share),
    )
    validate_audit(sample, policy, labels_stated)
    _check_groups_remain(sample, settings.min_share)
    old, new = Predictions.of_base(sample, outcome), outcomes_under(policy, sample)
    if held_out:
        check_held_out(policy, sample)
    doubts = doubts_of_bounds(new, settings, in_units=not options.gap_is_a_share)
    label_doubt = doubt_of_labels(old, new, settings.left_out(sample.totals))
    sums, compares = dict(others or {}), options.fairness.compares
    if (None, True) not in sums:
        sums |= paired_sums(old, new)

    def by(is_after: bool) -> dict[str, Sums]:
        own = sums[None, is_after]
        found = {name: own.by(name) for name in own.features if len(own.features) > 1}
        return found | {
            name: each for (name, side), each in sums.items() if name and side == is_after
        }

    def measured(outcomes: Predictions, settings: MeasureSettings) -> Measurement:
        distributed = outcomes if "distribution" in compares else None
        found = measurement_of(
            sums[None, outcomes is new], settings, by(outcomes is new), distributed
        )
        return found.doubting_labels(label_doubt)

    settings = with_reference(settings, reference, sums[None, False], by(False))
    calibration = Calibration.of(sample, outcome, sums[None, False])
    # The base model was fixed before any rows were drawn, so for it all are held out.
    before = dataclasses.replace(measured(old, settings).doubting(doubts), calibration=calibration)
    fitted = dataclasses.replace(settings, held_out=bool(held_out), fitted_here=True)
    after = measured(new, dataclasses.replace(fitted, subject="the policy"))
    one_answer = sample.has_one_answer(outcome)
    after = after.doubting((*_doubts(policy, before, after, one_answer), *doubts))
    sides, fault = (
        (sums[None, False], sums[None, True]),
        fault_of_labels(sums[None, True], settings),
    )
    if fault and sample.labels is not None:
        _report_fault(policy, after, fault)
    compared, compared_before = after.compare(compares), before.compare(compares)
    changes = decision_shares(old, new) if outcome.decides else {}
    if after.unlabelled_share < 1 and not outcome.decides:
        changes["error_increase"] = sides[1].corrected["cost"].values
    columns: dict[str, list[Any]] = {name: listed(values) for name, values in changes.items()}
    columns |= {"moves": moves_of(old, new)} if outcome.several else {}
    cost_bounds = None if fault else bounds_on_cost(sample, *sides, settings)
    return Audit(
        policy=policy,
        gap=gap_of(compared),
        gap_before=gap_of(compared_before),
        gap_bound=bound_of(compared),
        confidence=settings.confidence,
        approximate=not options.gap_is_a_share
        or not np.allclose(sides[1].means["rate"].sizes, sample.rows, 1e-9)
        or bool(options.fairness.error_rates and after.label_correction),
        held_out=None if held_out is None else bool(held_out),
        missing_share=after.missing_share,
        compared_share=after.compared_share,
        groups=_group_audits(policy, before, after, columns),
        before=before,
        after=after,
        evidence=Evidence(
            compared, compared_before, one_answer, cost_bounds, *_histograms(sample, outcome)
        ),
        **({} if fault else costs(old, *sides)),
    )


def check_held_out(policy: Policy, sample: Sample) -> None:
    """Refuses rows that are said to be held out, and are those that the policy was fitted on."""
    if policy.fitted_on is not None and policy.fitted_on.matches(sample):
        raise InputError(
            "These are the rows that the policy was fitted on, so they are not held out, and the "
            "bound for {@held_out} rows would be too tight. Pass other rows, or leave that out."
        )


def _check_groups_remain(sample: Sample, min_share: float) -> None:
    if len(sample.groups) > 1 and np.count_nonzero(sample.shares >= min_share) < 2:
        raise InputError(
            "{@min_share=}{share:g} leaves fewer than two groups to compare: the second largest "
            "has {second:.2%} of the rows. Pass a smaller share.",
            share=min_share,
            second=np.sort(sample.shares)[-2],
        )


def _report_fault(policy: Policy, after: Measurement, fault: str) -> None:
    """Says that the labels cannot show some group's errors. A criterion may need two groups'."""
    needed = policy.options.fairness.error_rates
    if not all(n in after.comparisons and after.comparisons[n].has_gap for n in needed):
        raise InputError(
            "{@criterion:{name}} cannot be audited, as {fault}. Pass {@labels} for some rows of "
            "each group and decision.",
            name=policy.criterion,
        )
    warn("The audit has no accuracy, and lacks some error rates, as {fault}.")


def _doubts(
    policy: Policy, before: Measurement, after: Measurement, one_answer: bool
) -> Iterator[Message]:
    """Yields each reason why an audit's rows cannot show that a limit is met."""
    if absent := [group for group in policy.groups if group not in after.groups]:
        yield Message(
            "There are no rows of {absent!l}, which the policy has. Add rows of every group, or "
            "merge small groups.",
            absent=absent,
        )
    if one_answer:
        yield Message(
            "The base model gives every row the same answer, so these rows say nothing about its "
            "fairness. Check {@score_type} and {@cutoff}."
        )
    elif policy.options.outcome.decides and (answer := next(_emptied(before, after), None)):
        yield Message(
            "The policy leaves under a hundredth of the base model's answers of {answer}, and no "
            "gap is left where nearly all get one answer. Check {@rho} and {@epsilon}.",
            answer=answer,
        )


def _emptied(before: Measurement, after: Measurement) -> Iterator[str]:
    """Yields each answer of which a policy leaves under a hundredth."""
    outcome, old, new = after.settings.outcome, before.rate or 0.0, after.rate or 0.0
    if not outcome.several:
        yield from (outcome.answers[:1] if 1 - new < 0.01 * (1 - old) else ())
        yield from (outcome.answers[1:] if new < 0.01 * old else ())
    for c, (was, now) in enumerate(zip(before.classes, after.classes, strict=True)):
        # Of an outcome that a few rows get, none may be left by chance.
        old, new = was.rate or 0.0, now.rate or 0.0
        if old * (was.rows or math.inf) >= FEW_ROWS and new < 0.01 * old:
            yield outcome.title(c)


def _group_audits(
    policy: Policy, before: Measurement, after: Measurement, columns: dict[str, list[Any]]
) -> dict[Group, GroupAudit]:
    columns["known"] = (policy.positions(list(after.groups)) >= 0).tolist()
    for name in ("rows", "effective_rows", "share"):
        columns[name] = [getattr(found, name) for found in after.groups.values()]
    for side, suffix in ((before, "_before"), (after, "")):
        for name in ("rate", "interval", "shares", *ERROR_RATES):
            columns[name + suffix] = [getattr(found, name) for found in side.groups.values()]
    return by_group(GroupAudit, after.groups, columns)


def _histograms(sample: Sample, outcome: Outcome) -> tuple[Floats, Floats]:
    if outcome.unordered:
        return np.zeros(0), np.zeros((len(sample.groups), 0))
    low, high = (
        outcome.scale.domain
        if outcome.scale.bounded
        else (sample.scores.min(), sample.scores.max())
    )
    edges = np.histogram_bin_edges([low, high], 1)
    if not outcome.scale.bounded:
        # The least and the greatest score are somebody's own.
        step = 10.0 ** math.floor(math.log10(np.ptp(edges) / 4))
        edges = step * np.array([math.ceil(edges[0] / step) - 1, math.floor(edges[1] / step) + 1])
    edges = np.linspace(edges[0], edges[1], _BINS + 1)
    places = (sample.scores - edges[0]) * (_BINS / (edges[-1] - edges[0]))
    cells = sample.codes * _BINS + places.astype(np.int64).clip(0, _BINS - 1)
    weights = np.bincount(cells, sample.weights, len(sample.groups) * _BINS).reshape(-1, _BINS)
    return edges, weights / sample.totals[:, None]
