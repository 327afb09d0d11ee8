"""Refuses rows that cannot be fitted or audited, and warns of rows that deserve a second look."""

import collections
import math
from collections.abc import Callable, Sequence

import numpy as np

from rto_tf.base.messages import InputError, Message, Setting, listing, shown, warn
from rto_tf.base.types import Bools, Floats, Group, Ints
from rto_tf.data.groups import BLANK, check_not_ids, parts_of
from rto_tf.data.outcomes import Outcome
from rto_tf.data.sample import FEW_ROWS, Sample, require_rows
from rto_tf.data.values import appearance
from rto_tf.policy.borrowing import FEWEST_ROWS, head_counts, tiny_groups, without_tiny_groups
from rto_tf.policy.inference import check_chances_match, swapped_chances, warn_of_a_biased_sample
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy, UnknownGroupWarning

# With `cross=False`, each step of a fit solves a system with a row and a column for each value.
MOST_VALUES = 500


def validate_fit(sample: Sample, options: Options) -> None:
    """Refuses a sample that cannot be fitted, and warns about one that deserves a second look."""
    check_epsilon(options)
    require_rows(sample)
    parts = [part for part, _ in compared_parts(sample, options)]
    for part in parts:
        check_not_ids(len(part.groups), part.rows.sum())
    if not options.cross:
        _check_values(parts)
    if len(sample.groups) == 1:
        raise InputError(
            "{@groups} holds a single group, {groups!r}, so there is no gap to close. Pass rows "
            "of at least two groups.",
            groups=sample.groups[0],
        )
    if not options.groups_at_serving:
        check_chances_match(sample)
        warn_of_a_biased_sample(without_tiny_groups(sample, options), options.outcome)
    if options.rho == "labels" and sample.labels is None:
        raise InputError(
            "{@rho:labels} needs {@labels}, and none came. Pass them, or leave {@rho} out."
        )
    if sample.labelled is not None and options.fits_on_labels:
        raise InputError("These options need {@labels} in every row. Drop the rows that have none.")
    # What is said of scores and labels must not give away the members of a tiny group.
    public = without_tiny_groups(sample, options)
    public_parts = parts if public is sample else [p for p, _ in compared_parts(public, options)]
    for part in public_parts:
        options.fairness.validate(part, options.goal)
    # With chances, a row with no group is still adjusted, and counts toward the overall rate.
    if options.groups_at_serving and (sample.missing_rows or sample.missing_weight):
        warn(
            "The fit left out {amount} whose group is missing (None, NaN, empty text, or "
            "among {@missing_values}).",
            amount=_missing_amount(sample),
        )
    if sample.weightless:
        warn(
            "The fit left out groups whose weights are all 0: {weightless!l}. The policy will "
            "treat them as unseen.",
            weightless=sample.weightless,
        )
    for part in parts:
        warn_of_lookalikes(part.groups)
        _warn_of_small_groups(part, options)
    _warn_of_lone_groups(sample, options.goal.within)
    warn_of_unused_merges(sample, options)
    if options.outcome.decides and not options.outcome.unordered:
        for cut in options.cuts or [options]:
            warn_of_the_cutoff(public, cut)
    warn_of_misread_rows(public, options.outcome, refuse=options.fits_on_labels)


def compared_parts(sample: Sample, options: Options) -> Sequence[tuple[Sample, Ints | slice]]:
    """Returns the samples inside which groups are compared, each with its points' places."""
    return [(sample, slice(None))] if options.cross else sample.each_feature()


def _check_values(features: Sequence[Sample]) -> None:
    for feature in features:
        if not feature.groups:
            raise InputError(
                "The feature {name!r} of {@groups} is missing in every row. Leave it out.",
                name=feature.features[0],
            )
    if (count := sum(len(feature.groups) for feature in features)) > MOST_VALUES:
        raise InputError(
            "{no_cross} takes at most {most:,} values in all features together; {@groups} has "
            "{count:,}. Merge rare values with {@regroup}.",
            no_cross=Setting("cross", False),
            count=count,
            most=MOST_VALUES,
        )


def validate_audit(sample: Sample, policy: Policy, labels_stated: bool = False) -> None:
    """Refuses rows that a policy does not apply to, and warns of those that it only partly does.

    With `labels_stated` the user has said which label is yes, so a model may be worse than chance.
    """
    require_rows(sample)
    groups = policy.options.rule_groups(sample.groups)
    unseen = [g for g, k in zip(groups, policy.positions(groups), strict=True) if k < 0]
    if len(unseen) == len(groups):
        raise InputError(
            "No row has a group that the policy knows: {@groups} holds {unseen!l}, and the policy "
            "knows {known!l}. Pass the column that the policy was fitted on.",
            known=policy.groups,
        )
    policy.options.fairness.require_labels(sample)
    # The audit goes on, as a server may have been given the very same columns.
    if sample.membership is not None and (swap := swapped_chances(sample, policy.groups)):
        warn(swap)
    _warn_of_lone_groups(sample, policy.options.goal.within)
    if unseen:
        warn(
            UnknownGroupWarning(
                "The policy does not know {unseen!l}, so those rows have no rule of their own. It "
                "knows {known!l}.",
                known=policy.groups,
            )
        )
    if sample.missing_weight:
        warn(
            UnknownGroupWarning(
                "The audit left out {amount} whose group is missing (None, NaN, empty text, or "
                "among {@missing_values}).",
                amount=_missing_amount(sample),
            )
        )
    warn_of_misread_rows(sample, policy.options.outcome, refuse=not labels_stated)


def check_epsilon(options: Options) -> None:
    """Refuses an ε that no two rates can differ by."""
    if options.gap_is_a_share and options.epsilon > 1:
        raise InputError(
            "{@epsilon=}{epsilon:g} allows any gap, as gaps lie between 0 and 1. Divide percentage "
            "points by 100: 5 points is 0.05. For no limit, pass 1.",
            epsilon=options.epsilon,
        )


def _missing_amount(sample: Sample) -> str:
    if math.isnan(sample.missing_rows):
        return f"rows of total weight {sample.missing_weight:,.6g}"
    return f"{sample.missing_rows:,.0f} row{'' if sample.missing_rows == 1 else 's'}"


def warn_of_lookalikes(groups: Sequence[Group]) -> None:
    """Warns of groups that are most likely one group, spelled in two ways."""
    spellings = collections.defaultdict(list)
    for group in groups:
        if not (isinstance(group, str) and group.isdigit()):
            spellings[tuple(map(appearance, parts_of(group)))].append(group)
    for (digits, *rest), spelled in spellings.items():
        if not rest and digits.isdigit() and digits in groups:
            spelled.append(digits)
    if alike := [spelled for spelled in spellings.values() if len(spelled) > 1]:
        warn(
            "Some groups differ only by case or spaces, a full stop or the form of a character: "
            "{alike!l}. Each counts as a group of its own. If they are one group, spell them one "
            "way.",
            alike=alike,
        )


def _warn_of_small_groups(sample: Sample, options: Options) -> None:
    heads = head_counts(sample)
    sizes = np.where(heads < sample.effective_rows, heads, sample.effective_rows)
    # The factor allows for rounding in (Σw)²/Σw².
    small = np.flatnonzero(sizes < FEW_ROWS * (1 - 1e-9))
    if not len(small):
        return
    spread = 0.5
    if not options.outcome.decides:
        public = without_tiny_groups(sample, options)
        spread = math.sqrt(public.mean((public.scores - public.mean(public.scores)) ** 2))

    def describe(k: int) -> str:
        rows = sizes[k]
        return f"{shown(sample.groups[k])} ({rows:.3g} rows, ±{1.96 * spread / rows**0.5:.2g})"

    smallest = small[np.argsort(sizes[small], kind="stable")].tolist()
    is_exposed = (heads < FEWEST_ROWS) & ~tiny_groups(sample, options)
    exposed = [sample.groups[k] for k in np.flatnonzero(is_exposed)]
    exposure = Message("")
    if exposed:
        exposure = Message(
            " Each of {exposed!l} has under {fewest} people and is fitted on their rows, so the "
            "policy can give away their scores.",
            fewest=FEWEST_ROWS,
        )
    warn(
        "Groups with under {few_rows} effective rows have uncertain rates on new data (shown at "
        "about 95%): {smallest}. Add rows, or merge small groups.{exposure}",
        few_rows=FEW_ROWS,
        exposed=exposed,
        exposure=exposure,
        smallest=listing(smallest, describe),
    )


def _warn_of_lone_groups(sample: Sample, within: tuple[str, ...]) -> None:
    strata = sample.strata(within)
    if within and (lone := np.flatnonzero(np.bincount(strata)[strata] == 1).tolist()):
        warn(
            "Each of {groups!l} is the only group in its stratum, so it is compared with no other "
            "and no gap covers it. Add rows, or merge small strata with {@regroup}.",
            groups=[sample.groups[k] for k in lone],
        )


def warn_of_unused_merges(sample: Sample, options: Options) -> None:
    """Warns of a value to rename that no row has."""
    for feature, merge in options.regrouping.merges.items():
        if unused := [value for value in merge if (feature, value) not in sample.merged]:
            place = sample.features.index(feature)
            warn(
                "{@regroup} renames {unused!l} of {feature!r}, which no row has. Its groups are "
                "{values!l}. Check the spelling.",
                unused=unused,
                values=sorted({parts_of(group)[place] for group in sample.groups} - {BLANK}),
            )


def warn_of_misread_rows(sample: Sample, outcome: Outcome, refuse: bool = False) -> None:
    """Warns if the base model has one answer for all, or does far worse than chance.

    With `refuse`, the second is an error.
    """
    if outcome.unordered:
        if sample.has_one_answer(outcome):
            warn("The base model gives every row the same class, so there is no gap to see.")
    elif sample.has_one_answer(outcome):
        warn(
            "The base model gives every row the same answer, so there is no gap to see. The scores "
            "run from {least:.4g} to {most:.4g}; check that {@score_type:{kind}} and {@cutoff} "
            "describe them. A score such as a credit score needs {@score_type:points}.",
            least=sample.scores.min(),
            most=sample.scores.max(),
            kind=outcome.scale.name,
        )
    elif sample.labels is not None and outcome.decides:
        middle = outcome.cuts[len(outcome.cuts) // 2] if outcome.cutoffs else outcome
        fault = _reversed_labels(sample, sample.labels, middle)
        if fault and refuse:
            raise InputError(fault)
        if fault:
            warn(fault)


def _reversed_labels(sample: Sample, labels: Floats, outcome: Outcome) -> Message | None:
    if sample.labelled is not None and not sample.labelled.any():
        return None
    few = _few_of_many(sample) if sample.labelled is None else None
    if few is not None and np.cov(outcome.base(sample.scores[few]), labels[few])[0, 1] > 0:
        return None
    base = sample.base(outcome)
    positives = sample.labelled_mean(labels)
    yeses = sample.labelled_mean(base)
    if not 0 < positives < 1:
        return None
    covariance = sample.labelled_mean(base * labels) - positives * yeses
    correlation = covariance / math.sqrt(positives * (1 - positives) * yeses * (1 - yeses) or 1)
    # Four standard errors under 0, so that chance alone hardly ever sets this off.
    rows = np.nansum(sample.effective_rows * sample.totals_of("labelled") / sample.totals)
    if correlation < -max(0.1, 4 / math.sqrt(rows or math.inf)):
        return Message(
            "The base model does far worse than chance on these {@labels}: it says yes to "
            "{on_ones:.0%} of the rows labelled 1 and to {on_zeros:.0%} of the others. The label 1 "
            "must be what a high score predicts; if yours are coded the other way round, recode "
            "them, or pass {@positive_label} where that is an argument.",
            on_ones=yeses + covariance / positives,
            on_zeros=yeses - covariance / (1 - positives),
        )
    return None


def warn_of_the_cutoff(sample: Sample, options: Options) -> None:
    """Warns of a ramp that is wider than the scores allow, and of ties at the cutoff."""
    outcome = options.outcome
    ramp = options.goal.ramp
    widest = 4 * min(outcome.break_even, 1 - outcome.break_even)
    if options.cutoff is not None and ramp.gamma > widest + 4e-12:
        warn(
            "{@gamma}={gamma:g} makes the ramp around {@cutoff=}{cutoff:g} reach past the lowest "
            "or the highest score, so even certain rows are randomised. Pass a gamma of at most "
            "{widest:g}.",
            gamma=options.gamma,
            cutoff=options.cutoff,
        )
    warn_of_ties(sample, options)


def warn_of_ties(
    sample: Sample, options: Options, has_ramp: bool = True, is_median: bool = False
) -> None:
    """Warns if many rows have a score exactly at the cutoff."""
    outcome = options.outcome
    cutoff = outcome.cutoff_score
    rounding = sample.bucketing.rounding if sample.bucketing else 0.0
    least = cutoff - rounding
    most = cutoff + rounding
    limit = 0.2 if is_median else 0.01
    share = _share_over(limit, sample, lambda scores: (least <= scores) & (scores <= most))
    if not share:
        return
    lower = sample.scores[sample.scores < least]
    remedy = Message("If they count as a yes, add a little to every score.")
    if is_median:
        remedy = Message("The median hides how those rows differ, so try other cutoffs too.")
    elif isinstance(options.cutoff, int | float):
        below = outcome.scale.domain[0]
        if len(lower):
            below = float(outcome.scale.x(lower.max(keepdims=True))[0])
        if outcome.scale.logistic:
            below = max(below, 0)
        remedy = Message(
            "For {cutoff:g} or more, pass {@cutoff=}{lower:.6g}; for more than {cutoff:g}, pass "
            "one a little above it.",
            cutoff=options.cutoff,
            lower=(below + options.cutoff) / 2,
        )
    warn(
        "{share:.1%} of the rows have a score exactly at the cutoff. The base model is taken to "
        "say yes only above it{ramp}. {remedy}",
        ramp=", and a ramp may leave those rows to chance" if has_ramp else "",
        share=share,
        remedy=remedy,
    )


def _few_of_many(sample: Sample) -> Ints | None:
    """Returns some rows at random, if there are many of equal weight.

    They nearly always show that a warning is far off, and a fit is too quick for one more pass.
    """
    if sample.weights is not None or len(sample.scores) <= 200_000:
        return None
    return np.random.default_rng(0).integers(len(sample.scores), size=8000)


def _share_over(limit: float, sample: Sample, holds: Callable[[Floats], Bools]) -> float:
    """Returns the share of the rows whose scores pass a test, or 0 if it is at most `limit`."""
    few = _few_of_many(sample)
    if few is not None and holds(sample.scores[few]).mean() < limit / 2:
        return 0.0
    passes = holds(sample.scores)
    weight = np.count_nonzero(passes) if sample.weights is None else sample.weights[passes].sum()
    share = float(weight / sample.totals.sum())
    # In a handful of rows, a share says nothing.
    return share if share > limit and not share * sample.rows.sum() < 5 else 0.0
