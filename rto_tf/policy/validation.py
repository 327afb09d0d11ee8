"""Refuses rows that cannot be fitted or audited, and warns of rows that deserve a second look."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from rto_tf.base.messages import InputError, listing, shown, warn
from rto_tf.base.types import Group
from rto_tf.data.groups import check_not_ids, parts_of
from rto_tf.data.sample import FEW_ROWS, Sample, require_rows
from rto_tf.data.values import appearance
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy, UnknownGroupWarning
from rto_tf.policy.validation_scores import warn_of_misread_rows, warn_of_the_cutoff


def validate_fit(sample: Sample, options: Options) -> None:
    """Refuses a sample that cannot be fitted, and warns about one that deserves a second look."""
    check_epsilon(options)
    require_rows(sample)
    check_not_ids(len(sample.groups), sample.rows.sum())
    if len(sample.groups) == 1:
        raise InputError(
            "{@groups} holds a single group, {groups!r}, so there is no gap to close. Pass rows "
            "of at least two groups.",
            groups=sample.groups[0],
        )
    if options.rho == "labels" and sample.labels is None:
        raise InputError(
            "{@rho:labels} needs {@labels}, and none came. Pass them, or {@rho:optimal}."
        )
    if sample.labelled is not None and options.fits_on_labels:
        raise InputError("These options need {@labels} in every row. Drop the rows that have none.")
    options.fairness.validate(sample, options.goal)
    if sample.missing_rows or sample.missing_weight:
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
    warn_of_lookalikes(sample.groups)
    _warn_of_small_groups(sample, options)
    _warn_of_lone_groups(sample, options.goal.within)
    warn_of_unused_merges(sample, options)
    if options.scale.decides and not options.scale.vector:
        for cut in options.cuts or [options]:
            warn_of_the_cutoff(sample, cut)
    warn_of_misread_rows(sample, options.scale, refuse=options.fits_on_labels)


def validate_audit(sample: Sample, policy: Policy, labels_stated: bool = False) -> None:
    """Refuses rows that a policy does not apply to, and warns of those that it only partly does.

    With `labels_stated` the user has said which label is yes, so a model may be worse than chance.
    """
    require_rows(sample)
    unseen = [
        g for g, k in zip(sample.groups, policy.positions(sample.groups), strict=True) if k < 0
    ]
    if len(unseen) == len(sample.groups):
        raise InputError(
            "No row has a group that the policy knows: {@groups} holds {unseen!l}, and the policy "
            "knows {known!l}. Pass the column that the policy was fitted on.",
            unseen=unseen,
            known=policy.groups,
        )
    policy.options.fairness.require_labels(sample)
    _warn_of_lone_groups(sample, policy.options.goal.within)
    if unseen:
        warn(
            UnknownGroupWarning(
                "The policy does not know {unseen!l}, so the audit counts those rows unadjusted. "
                "It knows {known!l}.",
                unseen=unseen,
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
    warn_of_misread_rows(sample, policy.options.scale, refuse=not labels_stated)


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
    # The factor allows for rounding in (Σw)²/Σw².
    small = np.flatnonzero(sample.effective_rows < FEW_ROWS * (1 - 1e-9))
    if not len(small):
        return
    spread = 0.5
    if not options.scale.decides:
        spread = math.sqrt(sample.mean((sample.scores - sample.mean(sample.scores)) ** 2))

    def describe(k: int) -> str:
        rows = sample.effective_rows[k]
        return f"{shown(sample.groups[k])} ({rows:.3g} rows, ±{1.96 * spread / rows**0.5:.2g})"

    smallest = small[np.argsort(sample.effective_rows[small], kind="stable")].tolist()
    warn(
        "Groups with under {few_rows} effective rows have uncertain rates on new data (shown at "
        "about 95%): {smallest}. Add rows, or merge small groups.",
        few_rows=FEW_ROWS,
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
                "{found!l}. Check the spelling.",
                unused=unused,
                feature=feature,
                found=sorted({parts_of(group)[place] for group in sample.groups}),
            )
