"""What a measurement found: rates, gaps and ratios for any outcomes, with no policy."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.messages import InputError, Message, listing
from rto_tf.base.types import Group
from rto_tf.data.display import frame_by_group
from rto_tf.policy.options import Options
from rto_tf.review.evidence import doubt_of_ungrouped, doubts_of, remarks_on
from rto_tf.review.limits import gap_limit, ratio_limit
from rto_tf.review.result_files import measurement_fields
from rto_tf.review.verdict import (
    MIN_COMPARED_SHARE,
    RATIO_LIMITS,
    Limit,
    Need,
    Verdict,
    check_limits,
    require_a_limit,
    weighed,
    worst,
)
from rto_tf.review.wording import attribute_of, described, reference_of
from rto_tf.stats.comparison import Comparison, MeasureSettings
from rto_tf.stats.errors import Calibration
from rto_tf.stats.gaps import together
from rto_tf.stats.sums import ERROR_RATES


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupMeasurement:
    """One group's figures. For regression a rate is a mean. None is a figure that is not known.

    Attributes:
        yeses: The rows with the decision 1: their weight if rows have weights, and the expected
            number if the outcomes are chances.
        interval: Holds the true rate, for all groups at once, with the stated confidence.
        ratio: The group's favourable rate over the reference's: its impact ratio.
        is_reference: Whether the groups of its stratum are compared with it.
        difference: Its rate less the reference's.
        z, p_value: The test of that difference; `z` is above 0 if the group is worse off. The
            test is Fisher's for whole counts, Welch's for regression, and else the normal one.
            Neither figure is adjusted for the number of groups.
        shortfall: How many more would have had the favourable decision at the two groups' pooled
            rate. It is under 0 for a group that is better off.
        standardised_difference: For regression, `difference` over the pooled standard deviation.
        left_out: Whether it is under `min_share`, and so counts in no gap, ratio or bound.
        positives, negatives: The rows labelled 1 and 0, behind the two error rates.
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
    shortfall: float | None = None
    standardised_difference: float | None = None
    false_negative_rate: float | None = None
    true_negative_rate: float | None = None
    precision: float | None = None
    negative_predictive_value: float | None = None
    base_rate: float | None = None
    intervals: Mapping[str, tuple[float, float] | None] = dataclasses.field(hash=False)
    shares: Mapping[str, float | None] | None = dataclasses.field(default=None, hash=False)

    def columns(self) -> dict[str, Any]:
        """Returns the figures for a frame, with each interval beside them."""
        ends = {f"{n}_interval": each for n, each in self.intervals.items() if n != "rate"}
        shares = {f"share_{name}": each for name, each in (self.shares or {}).items()}
        return {**vars(self), "intervals": None, "shares": None, **ends, **shares}


@dataclasses.dataclass(frozen=True)
class OutcomeMeasurements(Sequence["Measurement"]):
    """A measurement for each tier or class, by its number or by its name."""

    names: tuple[str, ...] = ()
    each: Sequence["Measurement"] = dataclasses.field(default=(), repr=False)

    def __getitem__(self, outcome: Any) -> Any:
        if isinstance(outcome, str) and outcome not in self.names:
            raise KeyError(f"There is no outcome {outcome!r}; there are {listing(self.names)}.")
        return self.each[self.names.index(outcome) if isinstance(outcome, str) else outcome]

    def __contains__(self, outcome: object) -> bool:
        return outcome in self.names or outcome in self.each

    def __len__(self) -> int:
        return len(self.each)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Measurement:
    """How some outcomes differ between groups. Get one from `rto_tf.measure`, or from an audit.

    A figure that the rows cannot give is None, and `reasons` says why under its name.

    Attributes:
        gap, gap_bound: The highest rate less the lowest, and an upper bound on the true gap.
        ratio, ratio_bound: The lowest favourable rate over the highest, and a lower bound on it.
        reference: The group that the tests are against; None if each stratum has its own. If it
            was chosen, `gap` is the largest difference from it, and `ratio` the lowest ratio to it.
        true_positive_rate_gap, false_positive_rate_gap: Given labels.
        rate, accuracy, error: Over all rows that have a group. `error` is the mean squared one.
        approximate: Whether the bounds rest on an approximation (weights, or regression).
        rows, missing_rows, missing_share: The rows that have a group, and those that have none.
        missing_rate: The rate of the rows that have none. A sketch does not keep it.
        compared_share: The share of all the weight in groups that are compared with another.
        unlabelled_share: The share of the rows with no label.
        label_correction: How the figures for errors allow for those rows; None if there are none.
        groups: {group: GroupMeasurement}.
        by: {attribute: Measurement}, for each feature of a cross and any other that was asked for.
        classes: For tiers and classes, a Measurement of who gets each, by its number or its name.
            Their bounds all hold at once. For classes, `gap` is the largest of theirs.
        cuts: For tiers, a Measurement of who passes each cutoff. `gap` is the largest of theirs,
            `ratio` the lowest, and `accuracy` the mean.

    >>> found = rto_tf.measure([1, 0, 0, 0, 1, 1, 0, 0], list("FFFFMMMM"))
    >>> found.gap, found.ratio, found.groups["F"].rate
    (0.25, 0.5, 0.25)
    """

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
    by: Mapping[str, "Measurement"]
    reasons: Mapping[str, str]
    classes: OutcomeMeasurements = OutcomeMeasurements()
    cuts: tuple["Measurement", ...] = ()
    # These serve the rest of this package. `doubts` say why the evidence is incomplete.
    settings: MeasureSettings = dataclasses.field(compare=False)
    comparisons: Mapping[str, Comparison] = dataclasses.field(compare=False)
    doubts: tuple[Message, ...] = dataclasses.field(default=(), compare=False)
    label_doubt: Message | None = dataclasses.field(default=None, compare=False)
    calibration: Calibration | None = dataclasses.field(default=None, compare=False)
    # The rates at each cutoff, or of each class. `comparisons` has that with the largest gap.
    graded: tuple[Comparison, ...] = dataclasses.field(default=(), compare=False)

    def doubting(self, doubts: tuple[Message, ...]) -> "Measurement":
        """Returns it with these doubts, which are those of each class and cutoff too."""
        classes = OutcomeMeasurements(
            self.classes.names, [each.doubting(doubts) for each in self.classes]
        )
        cuts = tuple(each.doubting(doubts) for each in self.cuts)
        return dataclasses.replace(
            self, doubts=doubts, classes=classes or OutcomeMeasurements(), cuts=cuts
        )

    def doubting_labels(self, doubt: Message | None) -> "Measurement":
        """Returns it with a doubt on its error rates, if there is one."""
        if doubt is None or self.label_correction is None:
            return self
        correction = f"{self.label_correction} {doubt}"
        return dataclasses.replace(self, label_doubt=doubt, label_correction=correction)

    @property
    def reference(self) -> Group | None:
        if self.classes:
            return self.classes[0].reference if reference_of(self) else None
        found = [group for group, own in self.groups.items() if own.is_reference]
        return found[0] if len(found) == 1 and not self.settings.within else None

    @property
    def clearest_pair(self) -> tuple[Group, Group] | None:
        """The two groups whose intervals are farthest apart, from the one with the lower rate."""
        groups = list(self.groups)
        rates = max(self.compare(["rate"]), key=lambda each: each.narrowest[0])
        _, j, k = rates.narrowest
        if self.gap is None or j == k:
            return None
        return (
            (groups[j], groups[k])
            if rates.typical[j] < rates.typical[k]
            else (groups[k], groups[j])
        )

    @property
    def all_rows(self) -> int | None:
        """The rows that have a group, and those that have none."""
        return self.rows and self.rows + (self.missing_rows or 0)

    def check(
        self,
        *,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        max_accuracy_drop: float | None = None,
        max_error_increase: float | None = None,
        min_compared_share: float = MIN_COMPARED_SHARE,
        criterion: str = Options.criterion,
    ) -> Verdict:
        """Returns the verdict on some limits. A cross must meet them by each feature alone too.

        Args:
            max_gap: The largest true gap that is allowed.
            min_ratio: The least true ratio of favourable rates that is allowed, such as 0.8. For
                tiers it must hold at every cutoff. Classes have none that is favourable.
            max_accuracy_drop, max_error_increase: Only an audit has these.
            min_compared_share: No limit is met where `compared_share` is under this.
            criterion: What `max_gap` is the gap in, as for `rto_tf.fit`.

        >>> found = rto_tf.measure([1, 1, 0, 1] * 500, ["F", "M"] * 1000)
        >>> found.check(min_ratio=0.8).status
        'breached'
        """
        limits = {name: value for name, value in locals().items() if name != "self"}
        return require_a_limit(self.judge(**limits))

    def judge(
        self,
        min_compared_share: float = MIN_COMPARED_SHARE,
        criterion: str = Options.criterion,
        **limits: Any,
    ) -> Verdict:
        """As `check`, but there need be no limit."""
        outcome = self.settings.outcome
        options = Options(
            score_type=outcome.scale.name
            if outcome.unordered or not outcome.decides
            else "probability",
            cutoff=[0.5] if outcome.cutoffs else None,
            criterion=criterion,
        )
        given, compares = (
            check_limits(options, min_compared_share, **limits),
            options.fairness.compares,
        )
        if costs := sorted(given.keys() & {"max_accuracy_drop", "max_error_increase"}):
            raise InputError(
                "{name!a} limits what a policy costs, and a measurement has none. Leave it out.",
                name=costs[0],
            )
        if "distribution" in compares and "distribution" not in self.comparisons:
            raise InputError(
                "A measurement keeps means, so it cannot check {@criterion:{name}}. Audit a policy "
                "that has this criterion.",
                name=criterion,
            )
        found = {name: self.held_to(name, limit, compares) for name, limit in given.items()}
        uses_labels = bool(options.fairness.error_rates)
        return self.verdict_of(found, min_compared_share, uses_labels, compares)

    def held_to(
        self, name: str, limit: float, compares: Sequence[str], unseen: Collection[Group] = ()
    ) -> Limit:
        """Returns what the intervals say of a limit on the gap in `compares`, or on the ratio."""
        found = self._held_to(name, limit, compares, unseen)
        if found.status != "undecided" or None in (found.lower, found.upper) or not self.all_rows:
            return found
        compared = self.compare(compares if name == "max_gap" else ["rate"])
        groups, sizes = list(self.groups), np.min([each.sizes for each in compared], axis=0)
        short = {groups[k]: float(sizes[k]) for own in compared[0].comparable() for k in own}
        deciding = self._deciding() if name == "max_gap" else self
        settles = functools.partial(deciding._settles, name, limit, compares)
        return found.lacking(Need(self.all_rows, settles, short))

    def _deciding(self) -> "Measurement":
        """Returns it with only the classes whose gaps or bounds are among the largest."""
        by_gap = sorted(self.graded, key=lambda each: each.gap)
        by_bound = sorted(self.graded, key=lambda each: each.widest or ())
        by = {name: each._deciding() for name, each in self.by.items()}
        return dataclasses.replace(self, graded=tuple({*by_gap[-5:], *by_bound[-5:]}), by=by)

    def _settles(self, name: str, limit: float, compares: Sequence[str], *more: float) -> bool:
        return self._grown(*more)._held_to(name, limit, compares).status != "undecided"

    def _grown(self, *more: float) -> "Measurement":
        """Returns it with the comparisons that more rows would give, as for `Comparison.grown`."""
        comparisons = {name: each.grown(*more) for name, each in self.comparisons.items()}
        by = {name: each._grown(*more) for name, each in self.by.items()}
        graded = tuple(each.grown(*more) for each in self.graded)
        return dataclasses.replace(self, comparisons=comparisons, by=by, graded=graded)

    def _held_to(
        self, name: str, limit: float, compares: Sequence[str], unseen: Collection[Group] = ()
    ) -> Limit:
        names, groups = compares if name == "max_gap" else ["rate"], list(self.groups)
        by = attribute_of(self)
        if reference := reference_of(self):
            by += f", against {reference},"
        cause = self.reasons.get("gap")
        if not (self.settings.held_out or self.settings.fitted_here):
            cause = self.reasons["gap_bound"]
        elif not all(n in self.comparisons and self.comparisons[n].has_gap for n in names):
            cause = cause or next(filter(None, (self.reasons.get(f"{n}_gap") for n in names)))
        if cause:
            why = Message("That is because {cause}.")
            what = f"The {'gap' if name == 'max_gap' else 'ratio'} by {by}"
            own = weighed(name, limit, what, (None, None, None), {"undecided": why})
        elif name == "max_gap":
            own = gap_limit(limit, self.compare(names), groups, by, unseen)
        else:
            own = ratio_limit(name, limit, self.compare(names), groups, by)
        parts = (self.by[part]._held_to(name, limit, compares) for part in self._parts(names))
        return worst([own, *parts])

    def _parts(self, compares: Sequence[str]) -> list[str]:
        """Returns the features of a cross that must meet a limit alone. `within` excuses them."""
        has_parts = (
            self.settings.held_out and not self.settings.within and "distribution" not in compares
        )
        return [name for name in self.by if has_parts and name in self.group_features]

    def verdict_of(
        self,
        limits: Mapping[str, Limit],
        min_compared_share: float,
        uses_labels: bool,
        compares: Sequence[str] = ("rate",),
        base: "Measurement | None" = None,
    ) -> Verdict:
        """Returns the verdict, given what the intervals say. Incomplete evidence meets no limit.

        If this is a policy's measurement, `base` is that of the base model.
        """
        doubts = [*self.doubts, *doubts_of(self, min_compared_share)]

        def own_doubts(name: str, limit: Limit) -> Iterator[Message | None]:
            names = {"max_gap": compares, **dict.fromkeys(RATIO_LIMITS, ("rate",))}.get(name, ())
            yield self.label_doubt if set(names) & set(ERROR_RATES) else None
            if names and limit.status == "met" and min_compared_share >= MIN_COMPARED_SHARE:
                other = base or self
                for new, old in [
                    (self, other),
                    *((self.by[n], other.by[n]) for n in self._parts(names)),
                ]:
                    compared = new.compare(names), old.compare(names)
                    yield doubt_of_ungrouped(name, limit.limit or 0, *compared, list(new.groups))

        return Verdict(
            limits={
                name: limit.despite([*doubts, *[*filter(None, own_doubts(name, limit))][:1]])
                for name, limit in limits.items()
            },
            remarks=tuple(remarks_on(self, self._parts(["rate"]))),
            compared_share=self.compared_share,
            min_compared_share=float(min_compared_share),
            covers=tuple(
                n for n in self.group_features or ("group",) if n not in self.settings.within
            ),
            label_correction=self.label_correction if uses_labels else None,
            not_covered={
                name: {"gap": each.gap, "ratio": each.ratio}
                for name, each in self.by.items()
                if name not in self.group_features
            },
        )

    def compare(self, names: Iterable[str]) -> tuple[Comparison, ...]:
        """Returns what a criterion compares, with intervals that all hold at once."""
        return self.graded or together(self.comparisons[name] for name in names)

    @property
    def left_out(self) -> list[Group]:
        """The groups under `min_share`."""
        return [group for group, found in self.groups.items() if found.left_out]

    def to_dict(self) -> dict[str, Any]:
        """Returns the measurement as values that `json.dumps` accepts."""
        by = {name: each.to_dict() for name, each in self.by.items()}
        settings = {"favourable": self.settings.outcome.favourable, **vars(self.settings)}
        chosen = self.settings.reference_for(self.group_features)
        settings["reference"] = {name or "group": value for name, value in chosen.items()} or None
        parts = {n: [each.to_dict() for each in getattr(self, n)] for n in ("classes", "cuts")}
        settings["outcome_names"] = list(self.classes.names)
        return measurement_fields({**settings, **vars(self), "by": by, **parts})

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each group."""
        rows = {group: found.columns() for group, found in self.groups.items()}
        return frame_by_group(rows, self.group_features)

    def __str__(self) -> str:
        return described(self)

    __repr__ = __str__
