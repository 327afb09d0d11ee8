"""Checked rows, or a sketch's buckets, in the one form that the solvers and the audit take."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.base.types import CHUNK, ArrayLike, Bools, Floats, Group, Ints
from rto_tf.data import inputs
from rto_tf.data.columns import check_aligned, factorize
from rto_tf.data.groups import Groups, group_order, strata_of
from rto_tf.data.inputs import are_several, read_answers, read_counts
from rto_tf.data.outcomes import Outcome
from rto_tf.data.values import text_of

# A group's mean prediction over all of its rows, over those with label 1, and those with label 0.
RateName = Literal["rate", "true_positive_rate", "false_positive_rate"]
# Those, and a mean over the rows that have any label.
MeanName = Literal[RateName, "labelled"]

# A group with fewer effective rows than this has an uncertain rate.
FEW_ROWS = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bucketing:
    """What is known of the rows behind points that are buckets.

    Attributes:
        least, most: The range of each bucket's scores. An end may be infinite.
        squares: Each bucket's Σ weight², where that is known.
        rounding: How far rounding in its sums may have moved a bucket's mean score.
        base_error: The rows' mean of (score - label)², or NaN.
        checksum: That of the rows' scores, from checksum.py, where it is known.
    """

    least: Floats
    most: Floats
    squares: Floats | None = None
    rounding: float = 0.0
    base_error: float = math.nan
    checksum: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample:
    """Weighted points, each with a group and a weight above 0.

    A point is a row, or a sketch's bucket at its mean score and mean label.
    """

    # One entry per point. `codes` index `groups`; no weights means that each is 1.
    scores: Floats
    codes: Ints
    weights: Floats | None
    labels: Floats | None
    # The share of each point that has a label, or None if all have. The rest count as label 0.
    labelled: Floats | None = None
    # Numbers the pair of each row's person and group, or None if every row is another person's.
    persons: Ints | None = None
    # How many rows each point stands for, or None for 1. Its weight is that of them all.
    counts: Floats | None = None
    # One entry per group, in `group_order`. A size is NaN where it is not known.
    groups: tuple[Group, ...]
    rows: Floats
    totals: Floats
    effective_rows: Floats
    # The effective number of people behind a rate, where they were counted from other points.
    people: Mapping[str, Floats] = dataclasses.field(default_factory=dict)
    features: tuple[str, ...]
    dtypes: tuple[str, ...]
    # What was left out: rows with no group, and groups whose weights are all 0.
    missing_rows: float = 0.0
    missing_weight: float = 0.0
    weightless: tuple[Group, ...] = ()
    # The rows with no group, as one group that no policy has. Buckets and fits go without them.
    ungrouped: "Sample | None" = None
    # Each (feature, value) that some row has, and that `regroup` renamed.
    merged: frozenset[tuple[str, str]] = frozenset()
    # None where the points are rows.
    bucketing: Bucketing | None = None
    _counting: dict[MeanName, "_Counting"] = dataclasses.field(default_factory=dict, init=False)

    @property
    def shares(self) -> Floats:
        """π: each group's share of the weight."""
        return self.totals / self.totals.sum()

    def base(self, outcome: Outcome) -> Floats:
        """Returns the base model's decision, or for regression its score, at each point."""
        if self.bucketing is None or not outcome.decides:
            return outcome.base(self.scores)
        # Rounding must not lift scores that tie at the cutoff above it.
        return outcome.base(self.scores - self.bucketing.rounding)

    def rate_of(self, rate: MeanName, values: Floats) -> Floats:
        """Returns each group's mean over the rows that count toward a rate; NaN if it has none."""
        if self.counts_all(rate):
            return self.group_means(values)
        own = self._count(rate)
        return np.bincount(self.codes, values * own.weights, len(self.groups)) / own.totals

    def rows_of(self, rate: MeanName) -> Floats:
        """Returns the number of each group's rows that count toward a rate; NaN if unknown."""
        if self.counts_all(rate):
            return self.rows
        if self.bucketing is None and self.weights is not None:
            members = self._count(rate).members
            members = members if self.counts is None else members * self.counts
            return np.bincount(self.codes, members, len(self.groups)).astype(np.float64)
        # A bucket knows how many of its rows have a label only if all rows weigh the same.
        is_even = np.isclose(self.effective_rows, self.rows, 1e-9)
        shares = np.nan_to_num(self.totals_of(rate)) / self.totals
        return np.where(is_even, self.rows * shares, np.nan)

    def sizes(self, rate: MeanName) -> Floats:
        """Returns the effective number of each group's rows that count toward a rate.

        It is (Σw)² / Σw², where w is the weight of a row, or that of all the rows of one person.
        """
        if rate in self.people:
            return self.people[rate]
        shares = self.totals_of(rate) / self.totals
        if self.persons is not None:
            own = self.counted(rate) / self.totals[self.codes]
            squares = own * np.bincount(self.persons, own)[self.persons]
        elif self.counts_all(rate) or (known := self.squares(rate)) is None:
            # A sketch has no Σ weight² by label, so its weights are taken to vary alike in both.
            return self.effective_rows * shares
        else:
            squares = known
        return shares**2 / np.bincount(self.codes, squares, len(self.groups))

    def squares(self, rate: MeanName) -> Floats | None:
        """Returns each point's Σ weight² toward a rate, over its group's total squared.

        It is None where all weights are 1, or where a sketch has not kept it.
        """
        if self.bucketing is None and self.weights is not None:
            squares = (self.weights / self.totals[self.codes]) ** 2
            squares = squares if self.counts is None else squares / self.counts
        elif self.bucketing is not None and self.bucketing.squares is not None:
            squares = self.bucketing.squares / self.totals[self.codes] ** 2
        else:
            return None
        return squares if self.counts_all(rate) else squares * self._count(rate).members

    def counts_all(self, rate: MeanName) -> bool:
        """Says whether every row counts toward a rate."""
        return rate == "rate" or (rate == "labelled" and self.labelled is None)

    def has_rate(self, rate: MeanName) -> Bools:
        """Says for each group whether any of its rows count toward a rate."""
        return np.isfinite(self.totals_of(rate))

    def totals_of(self, rate: MeanName) -> Floats:
        """Returns the weight of each group's rows that count toward a rate; NaN if it has none."""
        return self.totals if self.counts_all(rate) else self._count(rate).totals

    def counted(self, rate: MeanName) -> Floats:
        """Returns the weight with which each point counts toward a rate."""
        if not self.counts_all(rate):
            return self._count(rate).weights
        return np.ones(len(self.scores)) if self.weights is None else self.weights

    def strata(self, within: tuple[str, ...]) -> Ints:
        """Numbers each group's stratum: groups share one if they agree on the features `within`."""
        return strata_of(self.groups, self.features, within)

    def part(self, groups: Ints, points: Ints) -> "Sample":
        """Returns the sample of some groups, given as rising numbers, and of all their points."""
        bucketing = self.bucketing and dataclasses.replace(
            self.bucketing,
            least=self.bucketing.least[points],
            most=self.bucketing.most[points],
            squares=None if self.bucketing.squares is None else self.bucketing.squares[points],
        )
        return dataclasses.replace(
            self,
            scores=self.scores[points],
            codes=groups.searchsorted(self.codes[points]),
            weights=None if self.weights is None else self.weights[points],
            labels=None if self.labels is None else self.labels[points],
            labelled=None if self.labelled is None else self.labelled[points],
            groups=tuple(self.groups[k] for k in groups.tolist()),
            rows=self.rows[groups],
            totals=self.totals[groups],
            effective_rows=self.effective_rows[groups],
            people={rate: sizes[groups] for rate, sizes in self.people.items()},
            bucketing=bucketing,
        )

    def rows_at(self, points: Ints | Bools, outcome: Outcome) -> "Sample":
        """Returns the sample of some of the rows, every one of which has a label or none has."""
        groups = Groups(self.codes[points], list(self.groups), self.features, self.dtypes)
        labels, weights = (None if c is None else c[points] for c in (self.labels, self.weights))
        return read_sample(self.scores[points], groups, outcome, labels, weights)

    def has_one_answer(self, outcome: Outcome) -> bool:
        """Says whether the base model answers the same for every row."""
        # The first rows nearly always settle it.
        if np.ptp(outcome.base(self.scores[:1000])) and self.bucketing is None:
            return False
        spans_values = (
            self.bucketing
            and not outcome.decides
            and (self.bucketing.most > self.bucketing.least).any()
        )
        return not spans_values and not np.ptp(self.base(outcome))

    def _count(self, rate: MeanName) -> "_Counting":
        if rate not in self._counting:
            assert self.labels is not None
            members = 1 - self.labels if rate == "false_positive_rate" else self.labels
            if self.labelled is not None:
                members = self.labelled if rate == "labelled" else members * self.labelled
            weights = members if self.weights is None else members * self.weights
            sums = np.bincount(self.codes, weights, len(self.groups))
            totals = np.where(sums < 1e-12 * self.totals, np.nan, sums)
            self._counting[rate] = _Counting(members, weights, totals)
        return self._counting[rate]

    def group_means(self, values: Floats) -> Floats:
        """Returns each group's weighted mean of one value per point."""
        weighted = values if self.weights is None else values * self.weights
        return np.bincount(self.codes, weighted, len(self.groups)) / self.totals

    def labelled_mean(self, values: Floats) -> float:
        """Returns the weighted mean over the rows that have a label."""
        if self.labelled is None:
            return self.mean(values)
        return self.mean(values * self.labelled) / self.mean(self.labelled)

    def mean(self, values: Floats) -> float:
        """Returns the weighted mean of one value per point."""
        return float(np.average(values, weights=self.weights))


class _Counting(NamedTuple):
    """What counts toward one rate: of each point, the share and the weight; and of each group."""

    members: Floats
    weights: Floats
    totals: Floats


def members_of(codes: Ints, count: int) -> list[Ints]:
    """Returns the rows of each of `count` groups, in order."""
    # NumPy sorts small integers by their digits, which is several times faster.
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])[:count]


def read_sample(
    scores: ArrayLike,
    groups: Groups,
    outcome: Outcome,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    positive_label: Any = None,
    labels_may_lack: bool = False,
    keys: ArrayLike | None = None,
    counts: ArrayLike | None = None,
) -> Sample:
    """Checks a user's columns, and keeps the rows that have a group and a weight above 0."""
    values = inputs.read_scores(scores, outcome)
    check_aligned(
        *groups.columns,
        scores=scores,
        labels=labels,
        sample_weight=sample_weight,
        keys=keys,
        counts=counts,
    )
    count = len(values)
    inputs.check_length("groups", len(groups.codes), count)
    weights = None if sample_weight is None else inputs.read_weights(sample_weight, count)
    if counts is not None:
        if keys is not None:
            raise InputError(
                "{@keys} names one person for each row, and {@counts} says that a row stands for "
                "several. Leave one of them out."
            )
        counts = read_counts(counts, count)
        weights = counts if weights is None else weights * counts
    if labels is not None and are_several(positive_label) and outcome.decides:
        labels = read_answers("labels", labels, "positive_label", positive_label)
        positive_label = None
    if labels is not None:
        labels = inputs.read_labels(labels, count, outcome, positive_label, labels_may_lack)
    persons = None if keys is None else read_persons(keys, count)

    levels, codes = groups.levels, groups.codes
    present = (
        _counts(codes, len(levels)) if counts is None else np.bincount(codes, counts, len(levels))
    )
    lightest = 1.0 if weights is None else float(weights.min(initial=1.0))
    rows = present
    if weights is not None and lightest == 0:
        rows = np.bincount(codes, (weights > 0) * (1 if counts is None else counts), len(levels))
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
    ungrouped = None
    if labels_may_lack and totals[is_missing].sum() > 0:
        own = is_missing[codes] if weights is None else is_missing[codes] & (weights > 0)
        columns = values, weights, labels, persons, counts
        ungrouped = _as_one_group(*(None if each is None else each[own] for each in columns))
    if not np.array_equal(recode, np.arange(len(levels))):
        codes = recode.take(codes)
    if group_rows.sum() < count or counts is not None:
        kept = codes >= 0 if weights is None else (codes >= 0) & (weights > 0)
        values, codes = values[kept], codes[kept]
        weights = None if weights is None else weights[kept]
        labels = None if labels is None else labels[kept]
        persons = None if persons is None else persons[kept]
        counts = None if counts is None else counts[kept]
    if persons is not None:
        persons = np.unique(persons * len(names) + codes, return_inverse=True)[1]
    labelled = None
    if labels_may_lack and labels is not None and np.isnan(labels).any():
        labels, labelled = np.nan_to_num(labels), 1.0 - np.isnan(labels)
    effective = group_rows
    if weights is not None and lightest > 1e-100 and counts is None:
        effective = group_totals * (group_totals / np.bincount(codes, weights**2, len(names)))
    elif weights is not None and sample_weight is not None:
        # Slower, but the squares of tiny weights cannot underflow.
        squares = (weights / group_totals[codes]) ** 2 / (1 if counts is None else counts)
        effective = 1 / np.bincount(codes, squares, len(names))
    return Sample(
        scores=values,
        codes=codes,
        weights=weights,
        labels=labels,
        labelled=labelled,
        persons=persons,
        counts=counts,
        groups=tuple(names),
        rows=group_rows,
        totals=group_totals,
        effective_rows=effective,
        features=groups.features,
        dtypes=groups.dtypes,
        merged=groups.merged,
        ungrouped=ungrouped,
        missing_rows=float(present[is_missing].sum()),
        missing_weight=float(totals[is_missing].sum()),
        weightless=tuple(sorted((g for g in weightless if g is not None), key=group_order)),
    )


def kept_rows(groups: Groups, sample_weight: ArrayLike | None) -> Bools:
    """Says for each row whether `read_sample`, which has checked these columns, kept it."""
    kept = np.array([level is not None for level in groups.levels], dtype=bool)[groups.codes]
    if sample_weight is not None:
        kept &= np.asarray(sample_weight, dtype=np.float64).reshape(-1) > 0
    return kept


def _as_one_group(scores: Any, weights: Any, labels: Any, persons: Any, counts: Any) -> Sample:
    rows = np.ones(len(scores)) if counts is None else counts
    each = rows if weights is None else weights
    lacks = labels is not None and np.isnan(labels).any()
    return Sample(
        scores=scores,
        codes=np.zeros(len(scores), np.int64),
        weights=weights,
        labels=np.nan_to_num(labels) if lacks else labels,
        labelled=1.0 - np.isnan(labels) if lacks else None,
        persons=persons,
        counts=counts,
        groups=("",),
        rows=rows.sum(keepdims=True),
        totals=each.sum(keepdims=True),
        effective_rows=1 / ((each / each.sum()) ** 2 / rows).sum(keepdims=True),
        features=(),
        dtypes=(),
    )


def read_persons(keys: ArrayLike, rows: int) -> Ints:
    """Numbers each row's person. A row with no key is a person of its own."""
    column = factorize("keys", keys)
    inputs.check_length("keys", len(column.codes), rows)
    numbers: dict[str | None, int] = {None: -1}
    texts = (text_of("keys", level) for level in column.levels)
    found = np.array([numbers.setdefault(text, len(numbers)) for text in texts], dtype=np.int64)
    persons = found[column.codes]
    if rows and persons.max() < 0:
        raise InputError("{@keys} is missing in every row. Pass an id for each person.")
    return np.where(persons < 0, len(numbers) + np.arange(rows), persons)


def _counts(codes: Ints, count: int) -> Ints:
    # Two groups is the usual case, and the slowest for `bincount`.
    if count == 2:
        return np.array([len(codes) - (second := np.count_nonzero(codes)), second])
    return np.bincount(codes, minlength=count)


def require_rows(sample: Sample) -> None:
    """Refuses a sample with nothing in it."""
    if sample.groups:
        return
    if sample.weightless:
        raise InputError("{@sample_weight} is 0 in every row that has a group. Pass some above 0.")
    if sample.counts is not None and not sample.missing_rows:
        raise InputError("{@counts} is 0 in every row. Pass some above 0.")
    if sample.missing_rows or sample.missing_weight:
        raise InputError("{@groups} is missing in every row. Pass the rows' groups.")
    raise InputError("{@scores} is empty: there are 0 rows. Pass rows of at least two groups.")


MODULUS = 2**32


def checksum_of(sample: Sample) -> int | None:
    """Returns the checksum of a sample's rows; None for buckets that do not know theirs."""
    if sample.bucketing is not None:
        return sample.bucketing.checksum
    parts = (sample.scores[at : at + CHUNK] for at in range(0, len(sample.scores), CHUNK))
    return sum(int(_hashes(part).sum(dtype=np.uint32)) for part in parts) % MODULUS


def checksums_by_group(sample: Sample) -> Floats:
    """Returns the checksum of each group's rows; NaN for buckets."""
    if sample.bucketing is not None:
        return np.full(len(sample.groups), np.nan)
    sums = np.zeros(len(sample.groups), np.uint32)
    np.add.at(sums, sample.codes, _hashes(sample.scores))
    return sums.astype(np.float64)


def _hashes(scores: Floats) -> np.ndarray:
    # As float32, a score is the same after a model's output or a CSV file has held it.
    with np.errstate(over="ignore"):
        rounded = scores.astype(np.float32)
    rounded += np.float32(0)
    bits = rounded.view(np.uint32)
    bits *= np.uint32(0x9E3779B1)
    bits ^= bits >> np.uint32(15)
    if bits.ndim == 2:
        bits *= np.arange(1, 2 * bits.shape[1], 2, dtype=np.uint32)
        return bits.sum(axis=1, dtype=np.uint32)
    return bits
