"""What each ε costs: accuracy, or error, and the gap for a range of ε."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rto_tf.core import sketch as sketches
from rto_tf.core import tally
from rto_tf.core.audit import costs, merit
from rto_tf.core.groups import read_feature_names, read_groups
from rto_tf.core.messages import InputError
from rto_tf.core.options import Options, check_confidence, check_seed, options_named
from rto_tf.core.policy import Policy, read_policy_groups
from rto_tf.core.printout import table
from rto_tf.core.rule import Rule
from rto_tf.core.sample import Sample, read_sample, require_rows, vet_for_fit
from rto_tf.core.solver import ExactSolver, policy_for
from rto_tf.core.types import ArrayLike, Floats

_POINTS = 13
_RESAMPLES = 200
_CHUNK = 8192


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
        bands = f", with {self.confidence * 100:g}% bands" if self.points[0].gap_band else ""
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
    encoded = read_groups(groups, read_feature_names(group_features), fitting=True)
    sample = read_sample(
        scores, encoded, settings.score_type, labels, sample_weight, positive_label
    )
    policies = _policies(sample, settings, epsilons)
    if test is None:
        return _measure(policies, sample, False, confidence)
    try:
        encoded = read_policy_groups(policies[0], test[1])
        weights = test[3] if len(test) == 4 else None
        sample = read_sample(
            test[0], encoded, settings.score_type, test[2], weights, positive_label
        )
        require_rows(sample)
    except ValueError as error:
        raise InputError("In `test`: {error}", error=error) from None
    return _with_bands(_measure(policies, sample, True, confidence), sample, seed)


def frontier_of_sketch(
    sketch: sketches.Sketch,
    *,
    epsilons: Sequence[float] | None = None,
    test: sketches.Sketch | None = None,
    **options: Any,
) -> Frontier:
    """Returns `frontier` for sketched rows. It has no bands, as a sketch cannot be resampled."""
    sums = sketches.tally_in(sketch)
    settings = _settings({"score_type": sketch.score_type, **options})
    judged = sums if test is None else tally.with_features(sketches.tally_in(test), sums.features)
    for each in (sums, judged):
        sketches.check_score_type(each, settings)
    policies = _policies(tally.sample_of(sums), settings, epsilons)
    sample = tally.sample_of(judged)
    require_rows(sample)
    return _measure(policies, sample, test is not None, 0.95)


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
        gap = np.ptp(sample.group_means(sample.base(Rule.of(options))))
        epsilons = np.linspace(0, gap, _POINTS)
    if np.ndim(epsilons) != 1 or not len(epsilons):
        raise InputError(
            "{@epsilons} must be a list of numbers; got {epsilons!r}.", epsilons=epsilons
        )
    variants = {dataclasses.replace(options, epsilon=epsilon) for epsilon in epsilons}
    solver = ExactSolver(sample, options)
    return [
        policy_for(sample, variant, solver.solve(variant.epsilon).thresholds)
        for variant in sorted(variants, key=lambda variant: variant.epsilon)
    ]


def _measure(policies: list[Policy], sample: Sample, held_out: bool, confidence: float) -> Frontier:
    rule = Rule.of(policies[0])
    before, points = sample.base(rule), []
    for policy in policies:
        after = rule.predict(sample.scores, sample.spread(policy.thresholds))
        cost = costs(sample, before, after, rule.cutoff is None)
        base = {name: cost.pop(name) for name in list(cost) if name.endswith("_before")}
        gap = float(np.ptp(sample.group_means(after)))
        points.append(FrontierPoint(epsilon=policy.epsilon, policy=policy, gap=gap, **cost))
    gap = float(np.ptp(sample.group_means(before)))
    return Frontier(
        points=tuple(points), held_out=held_out, confidence=confidence, gap_before=gap, **base
    )


def _with_bands(result: Frontier, sample: Sample, seed: int) -> Frontier:
    gaps, merits = _bootstrap([point.policy for point in result.points], sample, seed)
    tails = [(1 - result.confidence) / 2, (1 + result.confidence) / 2]
    bands = {"gap_band": gaps}
    if sample.labels is not None:
        bands["accuracy_band" if result.error_before is None else "error_band"] = merits
    points = []
    for index, point in enumerate(result.points):
        ends: dict[str, Any] = {
            name: tuple(np.quantile(values[:, index], tails).tolist())
            for name, values in bands.items()
        }
        points.append(dataclasses.replace(point, **ends))
    return dataclasses.replace(result, points=tuple(points))


def _bootstrap(policies: list[Policy], sample: Sample, seed: int) -> tuple[Floats, Floats]:
    """Returns the gap and the merit of each policy (columns) in each resample (rows).

    A resample multiplies each row's weight by an exponential draw (the Bayesian bootstrap), so
    that rows can be taken a chunk at a time and no group is ever empty.
    """
    rule, random = Rule.of(policies[0]), np.random.default_rng(seed)
    shape = (_RESAMPLES, len(policies))
    highest, lowest, merits = np.full(shape, -np.inf), np.full(shape, np.inf), np.zeros(shape)
    overall = np.zeros((_RESAMPLES, 1))
    members = np.split(
        np.argsort(sample.codes, kind="stable"), np.cumsum(np.bincount(sample.codes))[:-1]
    )
    for group, all_rows in zip(sample.groups, members, strict=True):
        thresholds = [policy.thresholds.get(group, 0.0) for policy in policies]
        sums, total = np.zeros(shape), np.zeros((_RESAMPLES, 1))
        for rows in np.split(all_rows, range(_CHUNK, len(all_rows), _CHUNK)):
            weights = random.standard_exponential((_RESAMPLES, len(rows)))
            if sample.weights is not None:
                weights *= sample.weights[rows]
            h = np.stack([rule.predict(sample.scores[rows], t) for t in thresholds], axis=1)
            sums += weights @ h
            total += weights.sum(axis=1, keepdims=True)
            if sample.labels is not None:
                merits += weights @ merit(h, sample.labels[rows, None], rule.cutoff is None)
        highest, lowest = np.maximum(highest, sums / total), np.minimum(lowest, sums / total)
        overall += total
    return highest - lowest, merits / overall


def _cell(point: FrontierPoint, name: str) -> str:
    band = getattr(point, f"{name}_band", None)
    return f"{getattr(point, name):.4g}" + (" ({:.4g} to {:.4g})".format(*band) if band else "")
