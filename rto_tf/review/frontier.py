"""What each ε costs: accuracy, or error, and the gap for a range of ε."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.checks import check_confidence, check_seed, check_whole
from rto_tf.base.messages import InputError, silenced, warn
from rto_tf.base.types import ArrayLike, Floats, Ints
from rto_tf.data.chances import chances_for_fit, check_chances_aligned
from rto_tf.data.groups import (
    Groups,
    places_of_values,
    read_feature_names,
    read_groups,
    values_of,
)
from rto_tf.data.missing_checks import check_missing_values
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample, members_of
from rto_tf.policy.fitter import policies_for
from rto_tf.policy.inference import with_order_of
from rto_tf.policy.options import Options, options_named
from rto_tf.policy.policy import Policy, predictions
from rto_tf.policy.validation import compared_parts, validate_audit, validate_fit
from rto_tf.review.audit_findings import check_held_out
from rto_tf.review.changes import costs, outcomes_under
from rto_tf.review.figures import values_by_feature
from rto_tf.review.findings import fault_of_labels
from rto_tf.review.results import Audit, Frontier, FrontierPoint
from rto_tf.solvers.problem import OutOfReachError
from rto_tf.stats.comparison import Comparison, MeasureSettings
from rto_tf.stats.gaps import bound_of, compare, compare_sums, gap_of
from rto_tf.stats.sums import Predictions, Sums

# The default values of ε take at most this many round steps.
_MOST_STEPS = 15


def frontier(
    scores: ArrayLike,
    groups: ArrayLike,
    labels: ArrayLike | None,
    *,
    epsilons: Sequence[float] | None = None,
    test: tuple[ArrayLike, ...] | None = None,
    folds: int | None = None,
    sample_weight: ArrayLike | None = None,
    group_features: Sequence[str] | None = None,
    positive_label: Any = None,
    confidence: float = 0.95,
    seed: int = 0,
    group_chances: ArrayLike | None = None,
    test_group_chances: ArrayLike | None = None,
    **options: Any,
) -> Frontier:
    """Fits a policy for each ε, reading the fit rows once, and measures its gap and its cost.

    Args:
        scores, groups, labels, sample_weight, group_features: The fit rows, as for `rto_tf.fit`.
        epsilons: By default round values, from 0 to the base model's gap. One that no policy
            reaches, on these rows or in some fold, has no point and is in `out_of_reach`.
        test: Held-out (scores, groups, labels), or those and weights. With it, the figures are
            of these rows, and each has a bootstrap band unless there are tiers or classes.
            Without it, they are of the fit rows.
        folds: In place of `test`, the rows are dealt into this many folds, and each is measured
            under a fit on the others. The figures are of all those predictions together. Each
            point's policy is fitted on all rows, and `gap_bound` is its bound on those.
        positive_label: The label that means yes, for labels other than 0 and 1.
        confidence: The share of 200 resamples of the test rows that a band covers.
        seed: Seeds those resamples, or the folds.
        group_chances, test_group_chances: As for `rto_tf.fit`, for the fit rows and for `test`.
            The policies then need no group, and the gaps are still between the true groups.
        **options: Other options of `rto_tf.fit`, such as `score_type`, `gamma` and `rho`.

    >>> scores, sex = np.linspace(0, 1, 400), ["F"] * 150 + ["M", "F"] * 50 + ["M"] * 150
    >>> result = rto_tf.frontier(scores, sex, scores > 0.5, epsilons=[0.1, 0.5])
    >>> [round(point.gap, 2) for point in result.points]
    [0.1, 0.5]
    """
    if group_chances is not None:
        options["groups_at_serving"] = False
    settings = _settings(options).for_scores(scores)
    needs_chances = not settings.groups_at_serving
    if needs_chances and group_chances is None:
        raise InputError(
            "A policy with no group at serving time needs {@group_chances}. Pass them."
        )
    if (test_group_chances is not None) != (needs_chances and test is not None):
        raise InputError(
            "{@test_group_chances} go with {@group_chances} and {@test}. Pass all three, or leave "
            "them out."
        )
    if test is not None and not (isinstance(test, tuple | list) and len(test) in (3, 4)):
        raise InputError(
            "`test` must be (scores, groups, labels), or those and weights; got {test!r}."
        )
    outcome = settings.outcome
    features = read_feature_names(group_features)
    encoded = read_groups(groups, features, settings.regrouping, fitting=True)
    read = functools.partial(Rows.read, outcome=outcome, positive_label=positive_label)
    chances = None
    if group_chances is not None:
        check_chances_aligned(
            group_chances, scores=scores, groups=encoded.columns[0], labels=labels
        )
        chances = chances_for_fit(group_chances, encoded, settings.regrouping)
    rows = read(scores, encoded, membership=chances, labels=labels, sample_weight=sample_weight)
    sample = with_order_of(group_chances, rows.sample_to_fit(), settings.regrouping)

    def read_test(policy: Policy) -> Sample:
        assert test is not None
        try:
            weights = test[3] if len(test) == 4 else None
            if test_group_chances is not None:
                check_chances_aligned(test_group_chances, scores=test[0], labels=test[2])
            return read(
                test[0],
                policy.read_groups(test[1]),
                membership=policy.read_chances(test_group_chances),
                labels=test[2],
                sample_weight=weights,
            ).sample()
        except ValueError as error:
            raise InputError("In {@test}: {error}", error=error) from None

    return frontier_of(
        sample,
        settings,
        epsilons,
        read_test if test else None,
        folds,
        confidence,
        seed,
        positive_label is not None,
    )


def frontier_of(
    sample: Sample,
    options: Options,
    epsilons: Any = None,
    read_test: Callable[[Policy], Sample] | None = None,
    folds: int | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    labels_stated: bool = False,
) -> Frontier:
    """Returns the frontier of checked rows. `read_test` returns test rows, given any policy."""
    confidence = check_confidence(confidence)
    seed = check_seed("seed", seed)
    options = options.with_count(sample.scores.shape[-1])
    if folds is not None and read_test:
        raise InputError(
            "{@folds} is for when there are no {@test} rows. Leave one of the two out."
        )
    if folds is not None:
        check_whole("folds", folds, 2, 100)
    check_missing_values(sample, options.regrouping)
    validate_fit(sample, options)
    is_chosen = epsilons is not None
    epsilons = _epsilons(sample, options, epsilons)
    try:
        policies = policies_for(sample, options, epsilons)
    except OutOfReachError as error:
        if is_chosen or (least := error.fields["least"]) is None:
            raise
        # Even the base model's own gap cannot be promised, so the steps go on past it.
        epsilons = _round_steps(min(1.5 * least, 1 if options.gap_is_a_share else math.inf))
        policies = policies_for(sample, options, epsilons)
    if folds is not None:
        return _among(
            _cross_validated(policies, sample, int(folds), confidence, seed), epsilons, sample
        )
    fit = sample
    if read_test:
        sample = read_test(policies[0])
        try:
            validate_audit(sample, policies[0], labels_stated)
            check_held_out(policies[0], sample)
        except InputError as error:
            raise InputError("In {@test}: {error}", error=error) from None
    return _among(
        _measure(policies, sample, bool(read_test), confidence, seed), epsilons, fit, sample
    )


def frontier_around(audit: Audit, fit: Sample, test: Sample | None) -> Frontier | None:
    """Returns the frontier for an audit's report, which passes through the policy's own ε.

    Where no policy can be fitted to `fit`, it warns and returns None.
    """
    options = audit.policy.options
    highest = max(audit.gap_before, options.epsilon)
    epsilons = [options.epsilon, *_round_steps(highest)]
    try:
        # Any warning would be about the trial fits, not about the user's policy.
        with silenced():
            validate_fit(fit, options)
            policies = policies_for(fit, options, epsilons)
    except InputError as error:
        warn(
            "The report has no frontier, as no policy can be fitted to these rows: {error}",
            error=error,
        )
        return None
    min_share = audit.after.settings.min_share
    result = _measure(policies, test or fit, test is not None, audit.confidence, 0, min_share)
    return _among(result, epsilons, fit, test or fit)


def _among(result: Frontier, epsilons: Sequence[float], *samples: Sample) -> Frontier:
    """Notes each ε that was tried and has no point, and what the samples took as missing."""
    lacking = set(map(float, epsilons)) - {point.epsilon for point in result.points}
    missing = values_by_feature({pair for each in samples for pair in each.taken_as_missing})
    return dataclasses.replace(
        result, out_of_reach=tuple(sorted(lacking)), taken_as_missing=missing
    )


def _settings(options: dict[str, Any]) -> Options:
    if "epsilon" in options:
        raise InputError(
            "{@epsilon} does not apply to a frontier; got {options!r}. Pass the values to try as "
            "{@epsilons}.",
            options=options["epsilon"],
        )
    return options_named(options)


def _epsilons(sample: Sample, options: Options, epsilons: Any) -> list[float]:
    if epsilons is None:
        outcome = options.outcome
        compares = options.fairness.compares
        within = options.goal.within
        base = compare(sample, outcome, sample.base(outcome), compares, within, cross=options.cross)
        epsilons = _round_steps(gap_of(base))
    if np.ndim(epsilons) != 1 or not len(epsilons):
        raise InputError("{@epsilons} must be a list of numbers; got {given!r}.", given=epsilons)
    return list(epsilons)


def _round_steps(highest: float) -> list[float]:
    """Returns the multiples of a round step, from 0 to the first that is not under `highest`."""
    if highest < 1e-290:
        return [0.0]
    power = 10.0 ** math.floor(math.log10(highest / _MOST_STEPS))
    step = next(power * k for k in (1, 2, 5, 10) if power * k * _MOST_STEPS >= highest * (1 - 1e-9))
    return [float(f"{step * k:.3g}") for k in range(math.ceil(highest / step - 1e-9) + 1)]


def _cross_validated(
    policies: list[Policy], sample: Sample, folds: int, confidence: float, seed: int
) -> Frontier:
    options = policies[0].options
    epsilons = [policy.epsilon for policy in policies]
    fewest = min(part.rows.min() for part, _ in compared_parts(sample, options))
    if fewest < folds:
        raise InputError(
            "{@folds=}{folds} needs at least that many rows in each group; the smallest group has "
            "{rows:,.0f}. Merge small groups, or pass {@test} rows instead.",
            rows=fewest,
        )
    # Dealt out in turn, so that each fold has its share of the rows behind every rate. For plain
    # rates, folds that were also alike in their labels would make the gap look too small.
    has_error_rates = sample.labels is not None and options.fairness.error_rates
    labels: Any = sample.labels if has_error_rates else sample.codes
    # Made-up scores may come from `default_rng(seed)`, and the folds must not follow them.
    shuffled = np.random.default_rng([seed, folds]).random(len(labels))
    order = np.lexsort((shuffled, labels, sample.codes))
    fold_of = np.argsort(order) % folds
    shape = options.outcome.certain(np.zeros(len(labels))).shape
    out_of_fold = {epsilon: np.full(shape, np.nan) for epsilon in epsilons}
    rows = Rows(
        scores=sample.scores,
        groups=Groups(sample.codes, list(sample.groups), sample.features, sample.dtypes),
        membership=sample.membership,
        labels=sample.labels,
        weights=sample.weights,
    )
    for fold in range(folds):
        inside = fold_of == fold
        with silenced():
            # No figure is of the rows with no group, so every fit may have them all.
            rest = dataclasses.replace(rows.take(~inside).sample(), ungrouped=sample.ungrouped)
            validate_fit(rest, options)
            fitted = policies_for(rest, options, epsilons)
        for policy in fitted:
            h = predictions(policy, sample, inside)
            out_of_fold[policy.epsilon][inside] = h
    reached = [policy for policy in policies if not np.isnan(out_of_fold[policy.epsilon]).any()]
    if not reached:
        raise InputError("No value in {@epsilons} can be reached on every fold. Pass larger ones.")
    result = _measure(reached, sample, False, confidence, seed, out_of_fold=out_of_fold)
    return dataclasses.replace(result, held_out=True, folds=folds)


def _measure(
    policies: list[Policy],
    sample: Sample,
    held_out: bool,
    confidence: float,
    seed: int,
    min_share: float = 0.0,
    out_of_fold: Mapping[float, Floats] | None = None,
) -> Frontier:
    options = policies[0].options
    compares = policies[0].options.fairness.compares
    base = Predictions.of_base(sample, options.outcome)
    points = []
    settings = MeasureSettings(
        outcome=options.outcome,
        confidence=confidence,
        within=options.goal.within,
        cross=options.cross,
        min_share=min_share,
        held_out=held_out,
    )

    def measured(outcomes: Predictions) -> tuple[Sums, tuple[Comparison, ...]]:
        sums = Sums.of(outcomes, compares, (base, outcomes))
        return sums, compare_sums(sums, outcomes, settings, compares)

    old, before = measured(base)
    figures: list[dict[str, Any]] = [{} for _ in policies]
    # The resamples are of single rows, each with one prediction, and with a label if any has.
    has_keys = sample.persons is not None or bool(sample.people)
    are_plain = not has_keys and sample.bucketing is None and sample.labelled is None
    if held_out and are_plain and not options.outcome.several:
        figures = bands(policies, sample, before[0].strata, seed, confidence)
    for policy, point in zip(policies, figures, strict=True):
        new, after = measured(outcomes_under(policy, sample))
        point["gap_bound"] = bound_of(after)
        if out_of_fold:
            new, after = measured(Predictions(sample, options.outcome, out_of_fold[policy.epsilon]))
        point |= {} if fault_of_labels(new, settings) else costs(base, old, new)
        first = {name: point.pop(name) for name in list(point) if name.endswith("_before")}
        points.append(
            FrontierPoint(epsilon=policy.epsilon, policy=policy, gap=gap_of(after), **point)
        )
    first["gap_before"] = gap_of(before)
    return Frontier(points=tuple(points), held_out=held_out, confidence=confidence, **first)


RESAMPLES = 200
_CHUNK = 8192


def bands(
    policies: list[Policy], sample: Sample, strata: Ints, seed: int, confidence: float
) -> list[dict[str, Any]]:
    """Returns each policy's bands, under the names that `FrontierPoint` uses.

    A resample multiplies each row's weight by an exponential draw (the Bayesian bootstrap), so
    that rows can be taken a chunk at a time and no group is ever empty. A gap between whole
    distributions gets no band: resampling pushes a largest distance up, so it would mislead.
    """
    options = policies[0].options
    random = np.random.default_rng(seed)
    counted = [sample.counted(name) for name in options.fairness.compares if name != "distribution"]
    row_weights = sample.counted("rate" if sample.labelled is None else "labelled")
    members = members_of(sample.codes, len(sample.groups))
    shape = (RESAMPLES, len(policies))
    gaps = np.zeros(shape)
    qualities = np.zeros(shape)
    overall = np.zeros((RESAMPLES, 1))

    def resample(group: int) -> Floats:
        """Returns a group's Σ weight·h and Σ weight, and adds its rows to the overall sums."""
        sums = np.zeros((2, len(counted), *shape))
        for rows in np.split(members[group], range(_CHUNK, len(members[group]), _CHUNK)):
            draws = random.standard_exponential((RESAMPLES, len(rows)))
            part = sample.part(np.array([group]), rows)
            h = np.stack([predictions(policy, part) for policy in policies], axis=1)
            for k, weights in enumerate(counted):
                sums[0, k] += draws @ (h * weights[rows, None])
                sums[1, k] += draws @ weights[rows, None]
            if sample.labels is not None:
                each = options.outcome.quality(h, sample.labels[rows, None])
                qualities[:] += draws @ (each * row_weights[rows, None])
            overall[:] += draws @ row_weights[rows, None]
        return sums

    by_value = None
    if not options.cross:
        # A row has one draw for all of its features. A blank adds to the spare last entry.
        values = values_of(sample.groups)
        by_value = np.zeros((len(values) + 1, 2, len(counted), *shape))
        for cell, places in enumerate(places_of_values(sample.groups, values)):
            by_value[places] += resample(cell)
    for groups in members_of(strata, int(strata.max()) + 1):
        highest, lowest = np.full((2, len(counted), *shape), np.nan)
        for group in groups.tolist():
            sums, totals = resample(group) if by_value is None else by_value[group]
            # A group with no rows of a label has no such rate, and fmax and fmin pass over it.
            rates = sums / np.where(totals > 0, totals, np.nan)
            highest = np.fmax(highest, rates)
            lowest = np.fmin(lowest, rates)
        gaps = np.fmax(gaps, np.fmax.reduce(highest - lowest, initial=0))
    resampled = {"gap_band": gaps} if counted else {}
    if sample.labels is not None:
        resampled[f"{options.outcome.quality_name}_band"] = qualities / overall
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    return [
        {name: tuple(np.quantile(each[:, k], tails).tolist()) for name, each in resampled.items()}
        for k in range(len(policies))
    ]
