"""Checked rows, or a sketch's buckets, in the one form that the solvers and the audit take."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.core import inputs
from rto_tf.core.groups import Groups, check_not_ids, group_order, parts_of
from rto_tf.core.messages import InputError, listing, shown, warn
from rto_tf.core.options import Options, ScoreType
from rto_tf.core.rule import DOMAINS, Rule
from rto_tf.core.types import ArrayLike, Floats, Group, Ints
from rto_tf.core.values import appearance

# A group with fewer effective rows than this gets a warning.
FEW_ROWS = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample:
    """Weighted points, each with a group and a weight above 0.

    A point is a row, or a sketch's bucket at its mean score and mean label.
    """

    # One entry a point. `codes` index `groups`; no weights means that each is 1.
    scores: Floats
    codes: Ints
    weights: Floats | None
    labels: Floats | None
    # One entry a group, in `group_order`. A size is NaN where it is not known.
    groups: tuple[Group, ...]
    rows: Floats
    totals: Floats
    effective_rows: Floats
    features: tuple[str, ...]
    dtypes: tuple[str, ...]
    # What was left out: rows with no group, and groups whose weights are all 0.
    missing_rows: float = 0.0
    missing_weight: float = 0.0
    weightless: tuple[Group, ...] = ()
    # Whether the points are buckets. If so, the rows' mean of (score - label)², or NaN.
    bucketed: bool = False
    base_error: float = math.nan

    @property
    def shares(self) -> Floats:
        """π: each group's share of the weight."""
        return self.totals / self.totals.sum()

    def base(self, rule: Rule) -> Floats:
        """Returns the base model's decision, or for regression its score, at each point."""
        # Rounding in a bucket's sums must not lift scores that tie at the cutoff above it.
        nudge = 1e-9 if self.bucketed and rule.cutoff is not None else 0.0
        return rule.base(self.scores - nudge if nudge else self.scores)

    def spread(self, thresholds: Mapping[Group, float]) -> Floats:
        """Returns each point's threshold. A group that has none gets 0."""
        return np.array([thresholds.get(group, 0.0) for group in self.groups])[self.codes]

    def group_means(self, values: Floats) -> Floats:
        """Returns each group's weighted mean of one value a point."""
        weighted = values if self.weights is None else values * self.weights
        return np.bincount(self.codes, weighted, len(self.groups)) / self.totals

    def mean(self, values: Floats) -> float:
        """Returns the weighted mean of one value a point."""
        return float(np.average(values, weights=self.weights))


def read_sample(
    scores: ArrayLike,
    groups: Groups,
    score_type: ScoreType,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    positive_label: Any = None,
) -> Sample:
    """Checks a user's columns, and keeps the rows that have a group and a weight above 0."""
    values = inputs.read_scores(scores, score_type)
    count = len(values)
    inputs.check_length("groups", len(groups.codes), count)
    weights = None if sample_weight is None else inputs.read_weights(sample_weight, count)
    if labels is not None:
        labels = inputs.read_labels(labels, count, score_type, positive_label)

    levels, codes = groups.levels, groups.codes
    present = np.bincount(codes, minlength=len(levels))
    rows = present if weights is None else np.bincount(codes, weights > 0, len(levels))
    totals = present if weights is None else np.bincount(codes, weights, len(levels))
    seen = {levels[level] for level in np.flatnonzero(rows).tolist()}
    names = sorted((group for group in seen if group is not None), key=group_order)
    position: dict[Group | None, int] = {group: k for k, group in enumerate(names)}
    recode = np.array([position.get(group, -1) for group in levels], dtype=np.int64)
    is_missing = np.array([group is None for group in levels], dtype=bool)
    weightless = {levels[level] for level in np.flatnonzero((present > 0) & (recode < 0)).tolist()}

    def by_group(by_level: np.ndarray) -> Floats:
        return np.bincount(recode + 1, by_level, len(names) + 1)[1:].astype(np.float64)

    group_rows, group_totals = by_group(rows), by_group(totals)
    if not np.array_equal(recode, np.arange(len(levels))):
        codes = recode.take(codes)
    if group_rows.sum() < count:
        kept = codes >= 0 if weights is None else (codes >= 0) & (weights > 0)
        values, codes = values[kept], codes[kept]
        weights = None if weights is None else weights[kept]
        labels = None if labels is None else labels[kept]
    effective = group_rows
    if weights is not None:
        effective = 1 / np.bincount(codes, (weights / group_totals[codes]) ** 2, len(names))
    return Sample(
        scores=values,
        codes=codes,
        weights=weights,
        labels=labels,
        groups=tuple(names),
        rows=group_rows,
        totals=group_totals,
        effective_rows=effective,
        features=groups.features,
        dtypes=groups.dtypes,
        missing_rows=float(present[is_missing].sum()),
        missing_weight=float(totals[is_missing].sum()),
        weightless=tuple(sorted((g for g in weightless if g is not None), key=group_order)),
    )


def require_rows(sample: Sample) -> None:
    """Refuses a sample with nothing in it."""
    if sample.groups:
        return
    if sample.weightless:
        raise InputError("{@sample_weight} is 0 in every row that has a group. Pass some above 0.")
    if sample.missing_rows or sample.missing_weight:
        raise InputError("{@groups} is missing in every row. Pass the rows' groups.")
    raise InputError("{@scores} is empty: there are 0 rows. Pass rows of at least two groups.")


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
    if options.score_type == "regression":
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
    start, end = Rule.of(options).x_ends(np.zeros(1))
    low, high = DOMAINS["probability"]
    if start[0] < low - 1e-12 or end[0] > high + 1e-12:
        warn(
            "{@gamma}={gamma:g} makes the ramp around {@cutoff=}{cutoff:g} reach past probability "
            "0 or 1, so even certain rows are randomised. Pass a gamma of at most {detail:g}.",
            gamma=options.gamma,
            cutoff=options.cutoff,
            detail=4 * min(options.cutoff, 1 - options.cutoff),
        )
