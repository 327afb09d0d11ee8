"""Measures what a policy does to rows, or to a sketch of them, and bounds the true gap."""

import math
from typing import Any

import numpy as np

from rto_tf.core.checks import check_confidence
from rto_tf.core.data.sample import Sample, read_sample
from rto_tf.core.data.scales import Scale
from rto_tf.core.measuring.outcomes import Outcomes, costs, gap_of
from rto_tf.core.measuring.rates import Rates
from rto_tf.core.measuring.reliability import warn_if_unreliable
from rto_tf.core.messages import InputError
from rto_tf.core.policy import Policy, check_policy
from rto_tf.core.review.audit_result import Audit, Evidence, GroupAudit
from rto_tf.core.sketch import Sketch, check_sketch
from rto_tf.core.types import ArrayLike, Floats
from rto_tf.core.vetting import vet_for_audit

_BINS = 40


def audit(
    policy: Policy,
    scores: ArrayLike,
    groups: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
    held_out: bool | None = None,
    positive_label: Any = None,
) -> Audit:
    """Returns each group's rate before and after, the gap with an upper bound, and the cost.

    The bound assumes that the base model was not trained on these rows.

    Args:
        policy: The policy to judge.
        scores, groups, sample_weight: As for `rto_tf.fit`.
        labels: 0 or 1, or numbers for regression. They add accuracy or error, and a criterion that
            compares error rates needs them.
        confidence: The chance that all intervals, and so the bound, hold at once.
        held_out: True if the fit did not see these rows, which allows a tighter bound.
        positive_label: The label that means yes, for labels other than 0 and 1.
    """
    check_policy(policy)
    encoded, scale = policy.read_groups(groups), policy.options.scale
    sample = read_sample(scores, encoded, scale, labels, sample_weight, positive_label)
    return audit_sample(policy, sample, confidence=confidence, held_out=held_out)


def audit_sketch(
    policy: Policy,
    sketch: Sketch,
    *,
    confidence: float = 0.95,
    held_out: bool | None = None,
) -> Audit:
    """Returns `rto_tf.audit` of the rows in a sketch. Intervals allow for the buckets' width."""
    check_policy(policy)
    check_sketch(sketch)
    sample = sketch.as_sample(
        policy.options.scale, policy.group_features, policy.options.regrouping
    )
    policy.check_features(sample.features)
    return audit_sample(policy, sample, confidence=confidence, held_out=held_out)


def audit_sample(
    policy: Policy, sample: Sample, *, confidence: float = 0.95, held_out: bool | None = None
) -> Audit:
    """Returns the audit of checked rows or buckets, whose features are in the policy's order."""
    confidence = check_confidence(confidence)
    if held_out not in (None, True, False):
        raise InputError("{@held_out} must be True, False or None; got {given!r}.", given=held_out)
    vet_for_audit(sample, policy)
    scale, rule = policy.options.scale, policy.rule_for(sample.groups)
    within = policy.options.goal.within
    errors = None if sample.bucketing is None else rule.bucket_errors(sample)
    before = Outcomes.of_base(sample, scale, confidence, within)
    h = rule.predict(sample.scores, sample.codes)
    after = Outcomes(sample, scale, h, confidence, bool(held_out), errors, rule.steepness, within)
    warn_if_unreliable(after, in_units=not policy.options.gap_is_a_share)

    compares = policy.options.fairness.compares
    compared, compared_before = after.compare(compares), before.compare(compares)
    widest = [rates.widest for rates in compared]
    return Audit(
        policy=policy,
        gap=gap_of(compared),
        gap_before=gap_of(compared_before),
        gap_bound=max(found[0] for found in widest if found) if all(widest) else None,
        confidence=confidence,
        approximate=not policy.options.gap_is_a_share
        or not np.allclose(sample.effective_rows, sample.rows, 1e-9),
        held_out=None if held_out is None else bool(held_out),
        missing_share=sample.missing_weight / float(sample.missing_weight + sample.totals.sum()),
        groups=dict(zip(sample.groups, _group_audits(policy, before, after), strict=True)),
        evidence=Evidence(
            compared, compared_before, sample.has_one_answer(scale), *_histograms(sample, scale)
        ),
        **costs(before, after),
    )


def _group_audits(policy: Policy, before: Outcomes, after: Outcomes) -> list[GroupAudit]:
    sample = after.sample
    old, new = before.rates(), after.rates()
    columns = {
        "effective_rows": sample.effective_rows,
        "share": sample.shares,
        "rate_before": old.values,
        "rate": new.values,
        **(_decision_shares(before, after) if after.scale.decides else {}),
    }
    figures: dict[str, list[Any]] = {name: _listed(values) for name, values in columns.items()}
    figures["rows"] = [None if rows is None else round(rows) for rows in _listed(sample.rows)]
    figures["known"] = (policy.positions(sample.groups) >= 0).tolist()
    figures["interval_before"], figures["interval"] = _intervals(old), _intervals(new)
    return [
        GroupAudit(**dict(zip(figures, row, strict=True)))
        for row in zip(*figures.values(), strict=True)
    ]


def _decision_shares(before: Outcomes, after: Outcomes) -> dict[str, Floats]:
    sample = after.sample
    old, new = (after.scale.toward_favourable(each.values) for each in (before, after))
    shares = {
        "randomised": sample.group_means(np.where(abs(new - 0.5) < 0.5 - 1e-9, 1.0, 0.0)),
        "gained": sample.group_means(new * (1 - old)),
        "lost": sample.group_means((1 - new) * old),
    }
    if sample.labels is not None:
        for name in ("true_positive_rate", "false_positive_rate"):
            shares[f"{name}_before"] = before.rates(name).values
            shares[name] = after.rates(name).values
    return shares


def _histograms(sample: Sample, scale: Scale) -> tuple[Floats, Floats]:
    low, high = scale.domain if scale.bounded else (sample.scores.min(), sample.scores.max())
    edges = np.histogram_bin_edges([low, high], 1)
    edges = np.linspace(edges[0], edges[1], _BINS + 1)
    cells = sample.codes * _BINS + edges[1:-1].searchsorted(sample.scores, side="right")
    weights = np.bincount(cells, sample.weights, len(sample.groups) * _BINS).reshape(-1, _BINS)
    return edges, weights / sample.totals[:, None]


def _intervals(rates: Rates) -> list[tuple[Any, ...] | None]:
    pairs = zip(*map(_listed, rates.interval), strict=True)
    return [None if None in pair else pair for pair in pairs]


def _listed(values: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]
