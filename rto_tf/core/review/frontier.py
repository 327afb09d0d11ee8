"""What each ε costs: accuracy, or error, and the gap for a range of ε."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rto_tf.core.checks import check_confidence, check_seed
from rto_tf.core.data.groups import read_feature_names, read_groups
from rto_tf.core.data.sample import Sample, read_sample
from rto_tf.core.fitting import policies_for
from rto_tf.core.measuring.outcomes import Outcomes, costs, gap_of
from rto_tf.core.messages import InputError, silenced, warn
from rto_tf.core.options import Options, options_named
from rto_tf.core.policy import Policy
from rto_tf.core.printout import table
from rto_tf.core.review.audit_result import Audit
from rto_tf.core.review.bootstrap import resample
from rto_tf.core.types import ArrayLike
from rto_tf.core.vetting import vet_for_audit, vet_for_fit, warn_if_epsilon_is_in_points

_POINTS = 13


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontierPoint:
    """The policy for one ε, and how it does. A band is (low, high), on held-out rows only."""

    epsilon: float
    policy: Policy
    gap: float
    accuracy: float | None = None
    error: float | None = None
    error_increase: float | None = None
    gap_band: tuple[float, float] | None = None
    accuracy_band: tuple[float, float] | None = None
    error_band: tuple[float, float] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Frontier:
    """The trade-off, by rising ε, beside the base model's figures. See `rto_tf.frontier`."""

    points: tuple[FrontierPoint, ...]
    held_out: bool
    confidence: float
    gap_before: float
    accuracy_before: float | None = None
    error_before: float | None = None

    def __str__(self) -> str:
        names = [
            name
            for name in ("gap", "accuracy", "error", "error_increase")
            if getattr(self.points[0], name) is not None
        ]
        rows = [[f"{p.epsilon:.4g}", *(_cell(p, name) for name in names)] for p in self.points]
        before = (getattr(self, f"{name}_before", 0.0) for name in names)
        rows.append(["base model", *(f"{value:.4g}" for value in before)])
        bands = (
            f", with {self.confidence * 100:g}% bands"
            if self.points[0].gap_band or self.points[0].error_band
            else ""
        )
        title = f"Frontier on {'held-out rows' if self.held_out else 'the fit rows'}{bands}"
        return "\n".join([title, *table(["epsilon", *names], rows, len(rows), None)])

    __repr__ = __str__


def frontier(
    scores: ArrayLike,
    groups: ArrayLike,
    labels: ArrayLike | None,
    *,
    epsilons: Sequence[float] | None = None,
    test: tuple[ArrayLike, ...] | None = None,
    sample_weight: ArrayLike | None = None,
    group_features: Sequence[str] | None = None,
    positive_label: Any = None,
    confidence: float = 0.95,
    seed: int = 0,
    **options: Any,
) -> Frontier:
    """Fits a policy for each ε, reading the fit rows once, and measures its gap and its cost.

    Args:
        scores, groups, labels, sample_weight, group_features: The fit rows, as for `rto_tf.fit`.
        epsilons: By default 13 values, from 0 to the base model's gap.
        test: Held-out (scores, groups, labels), or those and weights. With it, the figures are
            of these rows, and each has a bootstrap band. Without it, they are of the fit rows.
        positive_label: The label that means yes, for labels other than 0 and 1.
        confidence: The share of 200 resamples of the test rows that a band covers.
        seed: Seeds those resamples.
        **options: Other options of `rto_tf.fit`, such as `score_type`, `gamma` and `rho`.
    """
    settings = _settings(options)
    confidence, seed = check_confidence(confidence), check_seed("seed", seed)
    if test is not None and not (isinstance(test, tuple | list) and len(test) in (3, 4)):
        raise InputError(
            "`test` must be (scores, groups, labels), or those and weights; got {test!r}.",
            test=test,
        )
    encoded, scale = (
        read_groups(groups, read_feature_names(group_features), settings.regrouping, fitting=True),
        settings.scale,
    )
    sample = read_sample(scores, encoded, scale, labels, sample_weight, positive_label)
    policies = _policies(sample, settings, epsilons)
    if test is not None:
        try:
            encoded = policies[0].read_groups(test[1])
            weights = test[3] if len(test) == 4 else None
            sample = read_sample(test[0], encoded, scale, test[2], weights, positive_label)
            vet_for_audit(sample, policies[0])
        except ValueError as error:
            raise InputError("In {@test}: {error}", error=error) from None
    return _measure(policies, sample, test is not None, confidence, seed)


def frontier_around(audit: Audit, fit: Sample, test: Sample | None) -> Frontier | None:
    """Returns the frontier for an audit's report, which passes through the policy's own ε.

    Where no policy can be fitted to `fit`, it warns and returns None.
    """
    options = audit.policy.options
    highest = max(audit.gap_before, options.epsilon)
    epsilons = [options.epsilon, *np.linspace(0, highest, _POINTS).tolist()]
    try:
        # Any warning would be about the trial fits, not about the user's policy.
        with silenced():
            policies = _policies(fit, options, epsilons)
    except InputError as error:
        warn(
            "The report has no frontier, as no policy can be fitted to these rows: {error}",
            error=error,
        )
        return None
    return _measure(policies, test or fit, test is not None, audit.confidence, 0)


def _settings(options: dict[str, Any]) -> Options:
    if "epsilon" in options:
        raise InputError(
            "{@epsilon} does not apply to a frontier; got {options!r}. Pass the values to try as "
            "{@epsilons}.",
            options=options["epsilon"],
        )
    return options_named(options)


def _policies(sample: Sample, options: Options, epsilons: Any) -> list[Policy]:
    vet_for_fit(sample, options)
    if epsilons is None:
        base = Outcomes.of_base(sample, options.scale, within=options.goal.within)
        epsilons = np.linspace(0, gap_of(base.compare(options.fairness.compares)), _POINTS)
    if np.ndim(epsilons) != 1 or not len(epsilons):
        raise InputError("{@epsilons} must be a list of numbers; got {given!r}.", given=epsilons)
    policies = policies_for(sample, options, epsilons)
    warn_if_epsilon_is_in_points(policies[-1].options)
    return policies


def _measure(
    policies: list[Policy], sample: Sample, held_out: bool, confidence: float, seed: int
) -> Frontier:
    scale, compares = policies[0].options.scale, policies[0].options.fairness.compares
    within = policies[0].options.goal.within
    before, points = Outcomes.of_base(sample, scale, within=within), []
    # Buckets cannot be resampled.
    has_bands = held_out and sample.bucketing is None
    bands = _bands(policies, sample, confidence, seed) if has_bands else [{} for _ in policies]
    for policy, band in zip(policies, bands, strict=True):
        h = policy.rule_for(sample.groups).predict(sample.scores, sample.codes)
        after = Outcomes(sample, scale, h, within=within)
        cost: dict[str, Any] = costs(before, after)
        base = {name: cost.pop(name) for name in list(cost) if name.endswith("_before")}
        gap = gap_of(after.compare(compares))
        points.append(FrontierPoint(epsilon=policy.epsilon, policy=policy, gap=gap, **cost, **band))
    gap = gap_of(before.compare(compares))
    return Frontier(
        points=tuple(points), held_out=held_out, confidence=confidence, gap_before=gap, **base
    )


def _bands(
    policies: list[Policy], sample: Sample, confidence: float, seed: int
) -> list[dict[str, Any]]:
    """Returns each policy's bands, under the names that `FrontierPoint` uses."""
    gaps, qualities = resample(policies, sample, seed)
    resampled = {} if gaps is None else {"gap_band": gaps}
    if sample.labels is not None:
        resampled["accuracy_band" if policies[0].options.scale.decides else "error_band"] = (
            qualities
        )
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    return [
        {name: tuple(np.quantile(found[:, k], tails).tolist()) for name, found in resampled.items()}
        for k in range(len(policies))
    ]


def _cell(point: FrontierPoint, name: str) -> str:
    band = getattr(point, f"{name}_band", None)
    return f"{getattr(point, name):.4g}" + (" ({:.4g} to {:.4g})".format(*band) if band else "")
