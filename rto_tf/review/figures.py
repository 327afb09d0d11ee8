"""The figures of every result, as plain values. The judge and the wording read these.

Each public result extends one of them with `check`, `to_dict` and the like, and describes the
fields. Its `evidence` is what it keeps for its verdict and its plots, and is not public.
"""

import dataclasses
import datetime
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from rto_tf.base.messages import Message, listing
from rto_tf.base.types import Bools, Floats, Group
from rto_tf.data.display import group_label, value_label
from rto_tf.policy.borrowing import FEWEST_ROWS
from rto_tf.policy.policy import Policy
from rto_tf.review.changes import CostBounds
from rto_tf.stats.comparison import Comparison, MeasureSettings
from rto_tf.stats.errors import Calibration
from rto_tf.stats.gaps import together
from rto_tf.stats.sums import Sums

M = TypeVar("M", bound="MeasurementFigures", covariant=True)
Every = Literal["day", "week", "month", "quarter", "year"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupMeasurement:
    """One group's figures. For regression a rate is a mean. None is a figure that is not known.

    Attributes:
        rows, effective_rows, share: Its rows, what they count as given weights and keys, and its
            share of the weight.
        rate: Its share of the decision 1.
        yeses: The rows with the decision 1: their weight if rows have weights, and the expected
            number if the outcomes are chances.
        interval: Holds the true rate, for all groups at once, with the stated confidence.
        ratio: The group's favourable rate over that of the chosen reference, or else of the group
            that is best off: its impact ratio.
        is_reference: Whether the groups of its stratum are tested against it. In an audit it is
            the same group before and after.
        difference: Its rate less the reference's.
        z, p_value: The test of that difference; `z` is above 0 if the group is worse off. Neither
            figure is adjusted for the number of groups.
        test: That test's name: "Fisher's exact test" for whole counts, "Welch's t-test" for
            regression, and else "two-proportion z-test".
        shortfall: How many more would have had the favourable decision at the two groups' pooled
            rate. It is under 0 for a group that is better off.
        standardised_difference: For regression, `difference` over the pooled standard deviation.
        left_out: Whether it is under `min_share`, and so counts in no gap, ratio or bound.
        positives, negatives: The rows labelled 1 and 0, behind the two error rates.
        true_positive_rate, false_negative_rate: The shares of the positives decided 1, and 0.
        false_positive_rate, true_negative_rate: The shares of the negatives decided 1, and 0.
        accuracy, error: Given labels. `error` is a regression's mean squared error.
        precision, negative_predictive_value, base_rate: The share labelled 1 among the decisions
            1, that labelled 0 among the decisions 0, and that labelled 1 among all rows.
        intervals: {name: (low, high)}, for "rate" and for each rate that labels give.
        shares: For tiers and classes, {outcome: the share of the group that gets it}. The rates and
            tests are then in `Measurement.classes` and `Measurement.cuts`, and None here.
    """

    rows: int | None
    effective_rows: float | None
    share: float
    yeses: float | None
    rate: Any
    interval: tuple[float, float] | None
    ratio: float | None
    left_out: bool
    true_positive_rate: float | None = None
    positives: int | None = None
    false_positive_rate: float | None = None
    negatives: int | None = None
    accuracy: float | None = None
    error: float | None = None
    is_reference: bool = False
    difference: float | None = None
    z: float | None = None
    p_value: float | None = None
    test: str | None = None
    shortfall: float | None = None
    standardised_difference: float | None = None
    false_negative_rate: float | None = None
    true_negative_rate: float | None = None
    precision: float | None = None
    negative_predictive_value: float | None = None
    base_rate: float | None = None
    intervals: Mapping[str, tuple[float, float] | None] = dataclasses.field(hash=False)
    shares: Mapping[str, float | None] | None = dataclasses.field(default=None, hash=False)


@dataclasses.dataclass(frozen=True)
class OutcomeMeasurements(Sequence[M]):
    """A measurement for each tier or class, by its number or by its name."""

    names: tuple[str, ...] = ()
    each: Sequence[M] = dataclasses.field(default=(), repr=False)

    def __getitem__(self, outcome: Any) -> Any:
        if isinstance(outcome, str) and outcome not in self.names:
            raise KeyError(f"There is no outcome {outcome!r}; there are {listing(self.names)}.")
        return self.each[self.names.index(outcome) if isinstance(outcome, str) else outcome]

    def __contains__(self, outcome: object) -> bool:
        return outcome in self.names or outcome in self.each

    def __len__(self) -> int:
        return len(self.each)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MeasurementEvidence:
    """What a measurement's bounds come from, and what its rows showed to be amiss.

    Attributes:
        comparisons: The groups side by side, on "rate" and on whatever else the rows give.
        part_rates: The rates at each cutoff, or of each class. `comparisons` then has the one with
            the largest gap.
        distances_without_tiny: The comparison of whole distributions among the groups that are not
            tiny, where some are. Unlike one of rates, it takes the rows to work out.
        cells: Where the features are measured apart, the sums of their combinations, those with
            blanks included.
        absent_groups: Those that the policy has, and the rows lack.
        base_has_one_answer: Whether the base model, before the policy, answers every row alike.
        emptied_answer: An answer of which the policy leaves next to nothing.
        unreliable_bounds: Why the approximation behind the bounds does not hold.
        biased_labels: Why the labels are not missing at random.
        labels_follow_policy: Whether all the rows that are sure of one answer have one label.
    """

    comparisons: Mapping[str, Comparison]
    part_rates: tuple[Comparison, ...] = ()
    distances_without_tiny: Comparison | None = None
    calibration: Calibration | None = None
    cells: Sums | None = None
    absent_groups: tuple[Group, ...] = ()
    base_has_one_answer: bool = False
    emptied_answer: str | None = None
    unreliable_bounds: Message | None = None
    biased_labels: Message | None = None
    labels_follow_policy: bool = False

    def compared(self, names: Iterable[str] = ("rate",)) -> tuple[Comparison, ...]:
        """Returns what a criterion compares, with intervals that all hold at once."""
        return self.part_rates or together(self.comparisons[name] for name in names)

    def has_gaps(self, names: Iterable[str]) -> bool:
        """Says whether the rows give a gap in each of these."""
        return all(name in self.comparisons and self.comparisons[name].has_gap for name in names)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class MeasurementFigures:
    """The fields of a `Measurement`."""

    gap: float | None
    gap_bound: float | None
    ratio: float | None
    ratio_bound: float | None
    true_positive_rate_gap: float | None
    false_positive_rate_gap: float | None
    rate: float | None
    accuracy: float | None
    error: float | None
    confidence: float
    approximate: bool
    rows: int | None
    missing_rows: int | None
    missing_share: float
    missing_rate: float | None
    compared_share: float
    unlabelled_share: float
    label_correction: str | None
    group_features: tuple[str, ...]
    groups: Mapping[Group, GroupMeasurement]
    reference: Group | None
    left_out: list[Group]
    by: Mapping[str, "MeasurementFigures"]
    reasons: Mapping[str, str]
    classes: OutcomeMeasurements["MeasurementFigures"]
    cuts: tuple["MeasurementFigures", ...]
    settings: MeasureSettings = dataclasses.field(compare=False)
    evidence: MeasurementEvidence = dataclasses.field(compare=False)

    @property
    def taken_as_missing(self) -> dict[str, list[str]]:
        """{attribute: the values of these rows that were read as "not known"}."""
        attributes = {*(self.group_features or ("",)), *self.by}
        pairs = self.settings.taken_as_missing
        return values_by_feature(pair for pair in pairs if pair[0] in attributes)

    @property
    def cross(self) -> bool:
        """False where several features are each measured on their own."""
        return not self.settings.is_by_feature(self.group_features)

    @property
    def all_rows(self) -> int | None:
        """The rows that have a group, and those that have none."""
        return self.rows and self.rows + (self.missing_rows or 0)

    @functools.cached_property
    def _are_tiny(self) -> Bools:
        return np.array([is_tiny(figures) for figures in self.groups.values()], dtype=bool)


def values_by_feature(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Returns (feature, value) pairs as {feature: values}. One unnamed column is "group"."""
    values: dict[str, list[str]] = {}
    for feature, value in sorted(pairs):
        values.setdefault(feature or "group", []).append(value)
    return values


def is_tiny(figures: "GroupMeasurement | GroupAudit | MeasurementFigures | ChangedShares") -> bool:
    """Says whether figures rest on so few people that they would give somebody away."""
    sizes = (figures.rows, getattr(figures, "effective_rows", None))
    return any(size is not None and round(size) < FEWEST_ROWS for size in sizes)


def tiny_groups(measurement: MeasurementFigures) -> list[Group]:
    """Returns the compared groups whose members a gap, a ratio or a status could give away."""
    if not measurement._are_tiny.any():
        return []
    strata = measurement.evidence.comparisons["rate"].comparable()
    compared = {k for stratum in strata for k in stratum.tolist()}
    groups = list(measurement.groups)
    return [groups[k] for k in np.flatnonzero(measurement._are_tiny).tolist() if k in compared]


def has_few_without_values(measurement: MeasurementFigures) -> bool:
    """Says whether, with `cross=False`, under 5 rows have no feature known, and some do.

    The rate of the rows that lack one feature, less the tables, would give theirs away.
    """
    return not measurement.cross and 0 < (measurement.missing_rows or 0) < FEWEST_ROWS


def compared_without_tiny(
    measurement: MeasurementFigures, names: Iterable[str] = ("rate",)
) -> tuple[Comparison, ...]:
    """Returns what a criterion compares, where no tiny group is compared with another."""
    evidence = measurement.evidence
    compared = evidence.compared(names)
    if not tiny_groups(measurement):
        return compared
    if compared[0].name == "distribution" and evidence.distances_without_tiny:
        return (evidence.distances_without_tiny,)
    return tuple(each.among(~measurement._are_tiny) for each in compared)


def compared_with_left_out(
    measurement: MeasurementFigures, names: Iterable[str] = ("rate",)
) -> tuple[Comparison, ...]:
    """Returns some rates as they compare with no `min_share`, and no tiny group.

    There is nothing unless that brings a group back.
    """
    if all(is_tiny(measurement.groups[group]) for group in measurement.left_out):
        return ()
    groups = tuple(measurement.groups)
    strata = measurement.settings.strata(groups, measurement.group_features, measurement._are_tiny)
    compared = measurement.evidence.compared(names)
    return tuple(dataclasses.replace(each, strata=strata) for each in compared)


def left_out_in_words(measurement: MeasurementFigures) -> str:
    """Returns the groups that `compared_with_left_out` brings back."""
    larger = [group for group in measurement.left_out if not is_tiny(measurement.groups[group])]
    return listing(larger, group_label, most=4)


def covered(measurement: MeasurementFigures) -> list[MeasurementFigures]:
    """Returns the measurement itself or, with `cross=False`, that by each feature."""
    if measurement.cross:
        return [measurement]
    return [measurement.by[name] for name in measurement.group_features]


def group_name(measurement: MeasurementFigures, group: Group) -> str:
    """Returns one of its groups for display. With `cross=False` that is such as "sex: F"."""
    if measurement.cross:
        return group_label(group)
    return value_label(group, measurement.group_features)


def attribute_of(measurement: MeasurementFigures) -> str:
    """Returns what a measurement's groups are by, such as "sex × race within degree"."""
    if not measurement.cross:
        return " or by ".join(map(group_label, measurement.group_features))
    within = measurement.settings.within
    compared = tuple(name for name in measurement.group_features if name not in within)
    name = group_label(compared) if compared else "group"
    return f"{name} within {group_label(within)}" if within else name


def reference_of(measurement: MeasurementFigures) -> str | None:
    """Returns the name of the reference that the user chose for these groups, if there is one."""
    if not measurement.cross:
        chosen = (each for each in covered(measurement) if reference_of(each))
        names = (f"{reference_of(each)} (by {attribute_of(each)})" for each in chosen)
        return " and ".join(names) or None
    parts = measurement.settings.reference_for(measurement.group_features)
    return group_label(tuple(parts.values())) if parts else None


def features_judged_alone(measurement: MeasurementFigures, names: Sequence[str]) -> list[str]:
    """Returns the features of a cross that must meet a limit on `names` by themselves too."""
    settings = measurement.settings
    if not measurement.cross:
        return list(measurement.group_features)
    if not settings.held_out or settings.within or "distribution" in names:
        return []
    return [name for name in measurement.by if name in measurement.group_features]


def held_to_limit(
    measurement: MeasurementFigures, names: Sequence[str]
) -> list[MeasurementFigures]:
    """Returns the measurements that must each meet a limit on `names`."""
    features = [measurement.by[name] for name in features_judged_alone(measurement, names)]
    return [measurement, *features] if measurement.cross else features


@dataclasses.dataclass(frozen=True)
class PeriodFigures:
    """A period's rate, its gap in what the log compares, its ratio, and their bounds."""

    rows: int | None = 0
    rate: float | None = None
    gap: float | None = None
    gap_bound: float | None = None
    ratio: float | None = None
    ratio_bound: float | None = None


@dataclasses.dataclass(frozen=True)
class PeriodOutline:
    """What a verdict needs of a period that it does not word. It is had for all periods at once.

    Attributes:
        all_rows: Those that have a group, and those that have none.
        shares: Each group's share of the weight of the former.
        gap_bounds, ratio_bounds: The lower and the upper bound among the groups that are not tiny.
        is_complete: Whether every row is compared, no group is tiny, and the answers differ. Then
            nothing puts a limit on the rates in doubt.
    """

    all_rows: int
    shares: Mapping[Group, float]
    gap_bounds: tuple[float | None, float | None]
    ratio_bounds: tuple[float | None, float | None]
    is_complete: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Period:
    """One period. It is full if it has ended and the log covers it.

    Attributes:
        measure: Returns its measurement, which is slow for thousands. None if it has no rows.
        rate_figures: What that says of the plain rates, where it is known already.
        outline: Returns its outline, or None where it takes the measurement to tell.
    """

    start: datetime.date
    end: datetime.date
    full: bool
    measure: Callable[[], MeasurementFigures] | None
    rate_figures: PeriodFigures | None = None
    outline: Callable[[], PeriodOutline | None] = lambda: None

    @functools.cached_property
    def measurement(self) -> MeasurementFigures | None:
        """Its measurement; None if it has no rows."""
        return self.measure() if self.measure else None

    def with_measurement(self, measurement: MeasurementFigures) -> "Period":
        """Returns the period with another measurement, and nothing of this one."""
        return Period(self.start, self.end, self.full, lambda: measurement)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogFigures:
    """The measurement of a whole log, and of each period up to the day `as_of`.

    Attributes:
        judged: The last period that has ended.
        in_progress: The one that has not, if it has rows.
        first_day, last_day: The first and the last that have rows.
        outage: The days of `judged` that have no rows, if holidays cannot explain so many.
        compares: What the gaps in a table are of.
    """

    whole: MeasurementFigures
    every: Every
    as_of: datetime.date
    periods: list[Period]
    judged: Period
    in_progress: Period | None
    first_day: datetime.date
    last_day: datetime.date
    outage: list[datetime.date]
    compares: Sequence[str] = ("rate",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupAudit:
    """One group's figures, as expected values over the draws. For regression a rate is a mean.

    A figure is None where it does not apply or cannot be known. One that ends in `_before` is
    that of the base model.

    Attributes:
        known: Whether the policy has a rule for this group.
        rows, effective_rows, share: Its rows, what they count as given weights and keys, and its
            share of the weight.
        rate, rate_before: Its share of the decision 1.
        interval, interval_before: Holds the true rate, for all groups at once.
        randomised, changed, gained, lost: The shares of the group that are left to chance, that
            get another answer, a more favourable one, and a less favourable one.
        true_positive_rate, true_positive_rate_before: The rate among the rows labelled 1.
        false_positive_rate, false_positive_rate_before: The rate among the rows labelled 0.
        error_increase: For regression, how much its mean squared error rises.
        shares, shares_before: For tiers and classes, {outcome: the share that gets it}.
        moves: For those, {outcome: {another: the share that the policy moves there}}.
    """

    known: bool
    rows: int | None
    effective_rows: float | None
    share: float
    rate_before: Any
    rate: Any
    interval_before: tuple[float, float] | None
    interval: tuple[float, float] | None
    randomised: float | None = None
    changed: float | None = None
    gained: float | None = None
    lost: float | None = None
    true_positive_rate_before: float | None = None
    true_positive_rate: float | None = None
    false_positive_rate_before: float | None = None
    false_positive_rate: float | None = None
    error_increase: float | None = None
    shares_before: Mapping[str, float] | None = dataclasses.field(default=None, hash=False)
    shares: Mapping[str, float] | None = dataclasses.field(default=None, hash=False)
    moves: Mapping[str, Mapping[str, float]] | None = dataclasses.field(default=None, hash=False)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class AuditEvidence:
    """What an audit keeps for its limits and its plots.

    Attributes:
        compared, compared_before: What the policy's criterion compares, with and without it.
        cost_bounds: Those on the true loss of accuracy, or rise in error; None if there are none.
        edges, shares: Bins of scores, and the share of a group's weight in each, a row per group.
    """

    compared: tuple[Comparison, ...]
    compared_before: tuple[Comparison, ...]
    cost_bounds: CostBounds | None
    edges: Floats
    shares: Floats


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoggedDecisions:
    """The decisions that were really made, beside the policy's: `audit.logged`.

    Attributes:
        rows, unscored_rows: The rows that have a decision, and those that have -1.
        unscored_by_group: {group: its rows that have -1}. None stands for no group.
        refused_rows: The rows that have -1 and a valid score.
        differing_rows: The rows whose decision the policy cannot have given, those included.
        first_differing_row, first_differing_place: The index of the first, and its place in a
            file. Those that rounding could explain come last. No verdict or page has them.
        keyless_draws: The rows that were drawn with no key, and so are checked only in total.
        rounded_to: The scores' decimals, if rounding to those could explain every difference.
        uneven_draws: The groups whose drawn decisions are clearly off the policy's chances.
        measurement: The `Measurement` of the decisions.
    """

    rows: int
    unscored_rows: int
    unscored_by_group: Mapping[Group | None, int]
    refused_rows: int = 0
    differing_rows: int = 0
    first_differing_row: int | None = None
    first_differing_place: str | None = None
    keyless_draws: int = 0
    rounded_to: int | None = None
    uneven_draws: tuple[Group | None, ...] = ()
    measurement: MeasurementFigures = dataclasses.field(repr=False)

    @property
    def all_rows(self) -> int:
        """The number of rows, those that have -1 included."""
        return self.rows + self.unscored_rows

    @property
    def compared_share(self) -> float:
        """The share of the log that is compared. No row that has -1 is."""
        return round(self.measurement.compared_share * self.rows / (self.all_rows or 1), 12)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class AuditFigures:
    """The fields of an `Audit`."""

    policy: Policy
    gap: float
    gap_before: float
    gap_bound: float | None
    confidence: float
    approximate: bool
    held_out: bool | None
    accuracy: float | None = None
    accuracy_before: float | None = None
    error: float | None = None
    error_before: float | None = None
    error_increase: float | None = None
    missing_share: float
    compared_share: float
    groups: Mapping[Group, GroupAudit]
    before: MeasurementFigures
    after: MeasurementFigures
    logged: LoggedDecisions | None = None
    evidence: AuditEvidence = dataclasses.field(compare=False)

    @property
    def taken_as_missing(self) -> dict[str, list[str]]:
        """{attribute: the values of these rows that were read as "not known"}."""
        return self.after.taken_as_missing


def unseen_groups(audit: AuditFigures) -> list[Group]:
    """Returns the groups that the policy has no rule for."""
    return [group for group, figures in audit.groups.items() if not figures.known]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChangedShares:
    """How many of some rows get another answer, and in which direction."""

    rows: int
    effective_rows: float | None
    changed_share: float
    gained: float | None
    lost: float | None
    mean_change: float | None
    mean_absolute_change: float | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupChanges(ChangedShares):
    """The figures of `Changes` for one group, as shares of that group, and its rules in words.

    Where the other policy splits the group, that policy's text has a rule for each part.

    Attributes:
        rows, effective_rows, changed_share, gained, lost, mean_change, mean_absolute_change: As
            for `Changes`.
        old_rule, new_rule: The group's rule under each policy.
    """

    old_rule: str
    new_rule: str


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class ChangeFigures(ChangedShares):
    """The fields of `Changes`."""

    old: Policy
    new: Policy
    unkeyed_rows: int | None
    compared_share: float
    confidence: float
    differences: tuple[str, ...]
    groups: Mapping[Group | None, GroupChanges]
    old_groups: Mapping[Group | None, GroupChanges]
    taken_as_missing: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
