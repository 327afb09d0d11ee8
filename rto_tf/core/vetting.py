"""Refuses rows that cannot be fitted, and warns of rows that deserve a second look."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from rto_tf.core.data.groups import check_not_ids, parts_of
from rto_tf.core.data.sample import FEW_ROWS, Sample, require_rows
from rto_tf.core.data.values import appearance
from rto_tf.core.messages import InputError, listing, shown, warn
from rto_tf.core.options import Options
from rto_tf.core.types import Group


def vet_for_fit(sample: Sample, options: Options) -> None:
    """Refuses a sample that cannot be fitted, and warns about one that deserves a second look."""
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
    if sample.missing_rows or sample.missing_weight:
        amount = f"{sample.missing_rows:,.0f} row{'' if sample.missing_rows == 1 else 's'}"
        if math.isnan(sample.missing_rows):
            amount = f"rows of total weight {sample.missing_weight:,.6g}"
        warn(
            "The fit left out {amount} whose group is missing (None, NaN or empty text).",
            amount=amount,
        )
    if sample.weightless:
        warn(
            "The fit left out groups whose weights are all 0: {weightless!l}. The policy will "
            "treat them as unseen.",
            weightless=sample.weightless,
        )
    _warn_of_lookalikes(sample.groups)
    _warn_of_small_groups(sample, options)
    _warn_of_a_wide_ramp(options)


def _warn_of_lookalikes(groups: Sequence[Group]) -> None:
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
            "{alike!l}. Each gets its own threshold. If they are one group, spell them one way.",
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


def _warn_of_a_wide_ramp(options: Options) -> None:
    if options.cutoff is None:
        return
    widest = 4 * min(options.cutoff, 1 - options.cutoff)
    if options.ramp.gamma > widest + 4e-12:
        warn(
            "{@gamma}={gamma:g} makes the ramp around {@cutoff=}{cutoff:g} reach past probability "
            "0 or 1, so even certain rows are randomised. Pass a gamma of at most {widest:g}.",
            gamma=options.gamma,
            cutoff=options.cutoff,
            widest=widest,
        )
