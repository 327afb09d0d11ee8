"""Measures what a policy does to rows, or to a sketch of them, and bounds the true gap."""

from typing import Any

from rto_tf.base.messages import InputError
from rto_tf.base.types import ArrayLike
from rto_tf.data.columns import is_table, named_columns
from rto_tf.data.groups import check_not_ids, read_groups
from rto_tf.data.inputs import read_scores
from rto_tf.data.regrouping import Regrouping
from rto_tf.data.sample import kept_rows, read_sample
from rto_tf.policy.policy import Policy, check_policy
from rto_tf.policy.sketch import Sketch, check_sketch
from rto_tf.review.audit_findings import audit_sample
from rto_tf.review.audit_result import Audit
from rto_tf.review.changes import (
    PairedSums,
    paired_sums,
)
from rto_tf.stats.sums import Predictions, Sums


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
    by: Any = None,
    min_share: float = 0.0,
    keys: ArrayLike | None = None,
    reference: Any = None,
) -> Audit:
    """Returns each group's rate before and after, the gap with an upper bound, and the cost.

    The bound assumes that the base model was not trained on these rows.

    Args:
        policy: The policy to judge.
        scores, groups, sample_weight: As for `rto_tf.fit`.
        labels: 0 or 1, classes, or numbers for regression. They add accuracy or error, and a
            criterion that compares error rates needs them. A row may have none, as for
            `rto_tf.measure`.
        confidence: The chance that all intervals, and so the bound, hold at once.
        held_out: True if the fit did not see these rows, which allows a tighter bound. On the
            very rows of the fit, that is an error.
        positive_label: The label or labels that mean yes, for labels other than 0 and 1.
        by: Other attributes to measure the policy by, as a dict of named columns or a DataFrame.
            `audit.after.by["race"]` is then what the policy did by race.
        min_share: Groups with less of the rows than this are listed, but left out of gaps, ratios
            and bounds.
        keys, reference: As for `rto_tf.measure`. A reference may name an attribute of `by` too.

    >>> scores, sex = np.random.default_rng(0).random(8000), ["F", "M"] * 4000
    >>> policy = rto_tf.fit(scores[:4000], sex[:4000])
    >>> rto_tf.audit(policy, scores[4000:], sex[4000:], held_out=True).gap_bound < 0.1
    True
    """
    check_policy(policy)
    encoded, outcome = policy.read_groups(groups), policy.options.outcome
    sample = read_sample(
        scores, encoded, outcome, labels, sample_weight, positive_label, True, keys
    )
    others: PairedSums = {}
    if by is not None:
        others = sums_by(policy, (scores, groups, labels, sample_weight, keys), by, positive_label)
    return audit_sample(
        policy,
        sample,
        confidence=confidence,
        held_out=held_out,
        min_share=min_share,
        others=others,
        labels_stated=positive_label is not None,
        reference=reference,
    )


def audit_sketch(
    policy: Policy,
    sketch: Sketch,
    *,
    confidence: float = 0.95,
    held_out: bool | None = None,
    min_share: float = 0.0,
    reference: Any = None,
) -> Audit:
    """Returns `rto_tf.audit` of the rows in a sketch. Intervals allow for the buckets' width.

    >>> sketch = rto_tf.Sketch()
    >>> sketch.update(np.linspace(0, 1, 400), ["F"] * 150 + ["M", "F"] * 50 + ["M"] * 150)
    >>> round(rto_tf.audit_sketch(rto_tf.fit_sketch(sketch, epsilon=0.1), sketch).gap, 2)
    0.1
    """
    check_policy(policy)
    check_sketch(sketch)
    sample = sketch.as_sample(
        policy.options.outcome, policy.group_features, policy.options.regrouping
    )
    policy.check_features(sample.features)
    return audit_sample(
        policy,
        sample,
        confidence=confidence,
        held_out=held_out,
        min_share=min_share,
        reference=reference,
    )


def sums_by(
    policy: Policy,
    rows: tuple[ArrayLike, ...],
    by: Any,
    positive_label: Any = None,
    regrouping: Regrouping | None = None,
) -> PairedSums:
    """Sums (scores, groups, labels, weights, keys) by other attributes, before and after."""
    if not is_table(by) and not isinstance(getattr(by, "name", None), str):
        raise InputError(
            '{@by} must be a dict of named columns, such as {{"race": column}}, or a DataFrame; '
            "got {by!r}."
        )
    (scores, groups, labels, weights, keys), outcome = rows, policy.options.outcome
    values, encoded = read_scores(scores, outcome), policy.read_groups(groups)
    h = policy.rule_for(encoded.levels).predict(values, encoded.codes)
    found: dict[tuple[str | None, bool], Sums] = {}
    for name, column in zip(*named_columns(by, ()), strict=True):
        try:
            own = read_groups(
                {name: column}, (), (regrouping or policy.options.regrouping).of(name)
            )
            sample = read_sample(scores, own, outcome, labels, weights, positive_label, True, keys)
            check_not_ids(len(sample.groups), sample.rows.sum())
        except InputError as error:
            raise InputError("In {@by}, {name!r}: {error}", error=error) from None
        kept = kept_rows(own, weights)
        sides = Predictions.of_base(sample, outcome), Predictions(sample, outcome, h[kept])
        found |= paired_sums(*sides, name, is_batch=True)
    return found
