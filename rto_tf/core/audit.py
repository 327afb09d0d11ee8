"""Measures what a policy does to rows, or to a sketch of them, and bounds the true gap."""

import math
from typing import Any

import numpy as np

from rto_tf.core import intervals, tally
from rto_tf.core import sketch as sketches
from rto_tf.core.audit_result import Audit, Distribution, GroupAudit
from rto_tf.core.messages import InputError
from rto_tf.core.options import check_confidence
from rto_tf.core.policy import Policy, check_features, check_policy, read_policy_groups
from rto_tf.core.rule import DOMAINS, Rule
from rto_tf.core.sample import Sample, read_sample, require_rows
from rto_tf.core.types import ArrayLike, Floats

_BINS = 40
# With more of a regression's weight than this in the overflow buckets, its spread is unknown.
_MOST_OVERFLOW = 0.01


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
        labels: 0 or 1, or numbers for regression. They add accuracy or error.
        confidence: The chance that all intervals, and so the bound, hold at once.
        held_out: True if the fit did not see these rows, which allows a tighter bound.
        positive_label: The label that means yes, for labels other than 0 and 1.
    """
    check_policy(policy)
    encoded = read_policy_groups(policy, groups)
    sample = read_sample(scores, encoded, policy.score_type, labels, sample_weight, positive_label)
    require_rows(sample)
    return _audit(policy, sample, confidence, held_out, np.zeros(len(sample.groups)))


def audit_sketch(
    policy: Policy,
    sketch: sketches.Sketch,
    *,
    confidence: float = 0.95,
    held_out: bool | None = None,
) -> Audit:
    """Returns `rto_tf.audit` of the rows in a sketch. Intervals allow for the buckets' width."""
    check_policy(policy)
    sums = tally.with_features(sketches.tally_in(sketch), policy.group_features)
    check_features(policy, sums.features)
    sketches.check_score_type(sums, policy)
    sample = tally.sample_of(sums)
    require_rows(sample)
    slack = sketches.coarseness(sums, policy)
    if policy.score_type == "regression" and tally.overflow_share(sums) > _MOST_OVERFLOW:
        slack[:] = np.nan
    return _audit(policy, sample, confidence, held_out, slack)


def _audit(
    policy: Policy, sample: Sample, confidence: float, held_out: bool | None, slack: Floats
) -> Audit:
    confidence = check_confidence(confidence)
    if held_out not in (None, True, False):
        raise InputError(
            "{@held_out} must be True, False or None; got {held_out!r}.", held_out=held_out
        )
    rule = Rule.of(policy)
    regression = rule.cutoff is None
    before, after = sample.base(rule), rule.predict(sample.scores, sample.spread(policy.thresholds))
    rates_before, rates = sample.group_means(before), sample.group_means(after)
    # The base model was fixed before these rows were drawn, so to it they are all held out.
    interval_before = _interval(sample, before, regression, 1 - confidence, True, 0 * slack)
    interval = _interval(sample, after, regression, 1 - confidence, bool(held_out), slack)
    bound = None
    if len(sample.groups) > 1 and np.isfinite(interval).all():
        bound = intervals.widest_gap(*interval)[0]

    columns = {
        "effective_rows": sample.effective_rows,
        "share": sample.shares,
        "rate_before": rates_before,
        "rate": rates,
        **({} if regression else _decision_shares(sample, before, after)),
    }
    figures: dict[str, list[Any]] = {name: _listed(values) for name, values in columns.items()}
    figures["rows"] = [None if rows is None else round(rows) for rows in _listed(sample.rows)]
    figures["known"] = [group in policy.thresholds for group in sample.groups]
    for name, ends in (("interval_before", interval_before), ("interval", interval)):
        figures[name] = [
            None if None in pair else pair for pair in zip(*map(_listed, ends), strict=True)
        ]
    records = (
        GroupAudit(**dict(zip(figures, row, strict=True)))
        for row in zip(*figures.values(), strict=True)
    )
    return Audit(
        policy=policy,
        gap=float(np.ptp(rates)),
        gap_before=float(np.ptp(rates_before)),
        gap_bound=bound,
        confidence=confidence,
        approximate=regression or not np.allclose(sample.effective_rows, sample.rows, 1e-9),
        held_out=None if held_out is None else bool(held_out),
        missing_share=sample.missing_weight / float(sample.missing_weight + sample.totals.sum()),
        groups=dict(zip(sample.groups, records, strict=True)),
        _distribution=_distribution(sample, policy),
        **costs(sample, before, after, regression),
    )


def merit(predictions: Floats, labels: Floats, regression: bool) -> Floats:
    """Returns each point's expected accuracy; for regression, its squared error."""
    if regression:
        return (predictions - labels) ** 2
    return predictions * labels + (1 - predictions) * (1 - labels)


def costs(sample: Sample, before: Floats, after: Floats, regression: bool) -> dict[str, Any]:
    """Returns the accuracy or the error, before and after, under the names that `Audit` uses."""
    if sample.labels is None:
        return {}
    old, new = (sample.mean(merit(h, sample.labels, regression)) for h in (before, after))
    if not regression:
        return {"accuracy_before": old, "accuracy": new}
    # A bucket hides the spread of its labels, which adds the same to both errors.
    true_old = sample.base_error if sample.bucketed else old
    if math.isnan(true_old):
        return {"error_increase": new - old}
    return {"error_before": true_old, "error": true_old + new - old, "error_increase": new - old}


def _interval(
    sample: Sample, values: Floats, regression: bool, miss: float, held_out: bool, slack: Floats
) -> tuple[Floats, Floats]:
    rates, sizes = sample.group_means(values), sample.effective_rows
    if regression:
        variances = sample.group_means((values - rates[sample.codes]) ** 2)
        radius = intervals.mean_radius(variances, sizes, miss) + slack
        return rates - radius, rates + radius
    if held_out:
        low, high = intervals.held_out_interval(rates, sizes, miss)
    else:
        radius = intervals.dkw_radius(sizes, miss)
        low, high = rates - radius, rates + radius
    return np.maximum(low - slack, 0), np.minimum(high + slack, 1)


def _decision_shares(sample: Sample, before: Floats, after: Floats) -> dict[str, Floats]:
    shares = {
        "randomised": sample.group_means(np.where(abs(after - 0.5) < 0.5 - 1e-9, 1.0, 0.0)),
        "gained": sample.group_means(after * (1 - before)),
        "lost": sample.group_means((1 - after) * before),
    }
    if sample.labels is None:
        return shares
    for name, members in (("true", sample.labels), ("false", 1 - sample.labels)):
        size = sample.group_means(members)
        size[size < 1e-12] = np.nan
        shares[f"{name}_positive_rate_before"] = sample.group_means(before * members) / size
        shares[f"{name}_positive_rate"] = sample.group_means(after * members) / size
    return shares


def _distribution(sample: Sample, policy: Policy) -> Distribution:
    low, high = DOMAINS.get(policy.score_type) or (sample.scores.min(), sample.scores.max())
    edges = np.histogram_bin_edges([low, high], 1)
    edges = np.linspace(edges[0], edges[1], _BINS + 1)
    cells = sample.codes * _BINS + edges[1:-1].searchsorted(sample.scores, side="right")
    weights = np.bincount(cells, sample.weights, len(sample.groups) * _BINS).reshape(-1, _BINS)
    return Distribution(edges, weights / sample.totals[:, None])


def _listed(values: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]
