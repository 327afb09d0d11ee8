"""The results that users get. Each adds `check`, `to_dict` and the like to its plain figures."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from rto_tf.base.types import Group
from rto_tf.data.display import frame_by_group, frame_by_value, frame_of
from rto_tf.data.groups import parts_of
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.review.figures import (
    AuditFigures,
    ChangeFigures,
    GroupMeasurement,
    LoggedDecisions,
    MeasurementFigures,
    OutcomeMeasurements,
)
from rto_tf.review.judge import judge
from rto_tf.review.limits import changed_share_bounds
from rto_tf.review.terminal import audit_text, changes_text, frontier_text, measurement_text
from rto_tf.review.verdict import MIN_COMPARED_SHARE, Verdict, require_a_limit
from rto_tf.review.wording.changes import method_of
from rto_tf.stats.errors import ERROR_TABLE

# The figures in a measurement's file. Nothing reads it back, and no field ever goes away.
_IN_MEASUREMENT_FILE = (
    *("confidence", "gap", "gap_bound", "ratio", "ratio_bound", "approximate"),
    *("true_positive_rate_gap", "false_positive_rate_gap", "rate", "accuracy", "error"),
    *("rows", "missing_rows", "missing_share", "unlabelled_share", "reasons"),
    *("compared_share", "label_correction", "missing_rate", "taken_as_missing", "cross"),
)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Measurement(MeasurementFigures):
    """How some outcomes differ between groups. Get one from `rto_tf.measure`, or from an audit.

    A figure that the rows cannot give is None, and `reasons` says why under its name.

    Attributes:
        gap, gap_bound: The highest rate less the lowest, and an upper bound on the true gap.
        ratio, ratio_bound: The lowest favourable rate over the highest, and a lower bound on it.
        reference: The group that the tests are against; None if each stratum has its own. If it
            was chosen, `gap` is the largest difference from it, and `ratio` the lowest ratio to it.
        left_out: The groups under `min_share`.
        true_positive_rate_gap, false_positive_rate_gap: Given labels.
        rate, accuracy, error: Over all rows that have a group. `error` is the mean squared one.
        confidence: The chance that a bound holds.
        approximate: Whether the bounds rest on an approximation (weights, or regression).
        rows, missing_rows, missing_share: The rows that have a group, and those that have none.
        missing_rate: The rate of the rows that have none. A sketch does not keep it.
        compared_share: The share of all the weight in groups that are compared with another.
        unlabelled_share: The share of the rows with no label.
        label_correction: How the figures for errors allow for those rows; None if there are none.
        cross: False if each feature is measured on its own. `groups` then has the features'
            values, such as ("F", ""), the gaps and ratios are the worst of any feature, and
            `compared_share` is the least. `rows` have some feature known.
        groups, group_features: {group: GroupMeasurement}, and the names of the features.
        taken_as_missing: {feature: the values that were read as "not known"}.
        by: {attribute: Measurement}, for each feature of a cross and any other that was asked for.
            With `cross=False` it has the cross too, under a name such as "sex × race".
        classes: For tiers and classes, a Measurement of who gets each, by its number or its name.
            Their intervals all hold at once. For classes, `gap` is the largest of theirs.
        cuts: For tiers, a Measurement of who passes each cutoff. `gap` is the largest of theirs,
            `ratio` the lowest, and `accuracy` the mean.

    >>> measurement = rto_tf.measure([1, 0, 0, 0, 1, 1, 0, 0], list("FFFFMMMM"))
    >>> measurement.gap, measurement.ratio, measurement.groups["F"].rate
    (0.25, 0.5, 0.25)
    """

    by: Mapping[str, "Measurement"]
    classes: OutcomeMeasurements["Measurement"]
    cuts: tuple["Measurement", ...]

    def check(
        self,
        *,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        max_accuracy_drop: float | None = None,
        max_error_increase: float | None = None,
        min_compared_share: float = MIN_COMPARED_SHARE,
        missing_at_random: bool = False,
        criterion: str = Options.criterion,
    ) -> Verdict:
        """Returns the verdict on some limits. A cross must meet them by each feature alone too.

        With `cross=False` each feature must meet them, and the cross need not.

        Args:
            max_gap: The largest true gap that is allowed.
            min_ratio: The least true ratio of favourable rates that is allowed, such as 0.8. For
                tiers it must hold at every cutoff. Classes have none that is favourable.
            max_accuracy_drop, max_error_increase: Only an audit has these.
            min_compared_share: No limit is met where `compared_share` is under this.
            missing_at_random: Accepts that the rows with no group could hide a breach.
            criterion: What `max_gap` is the gap in, as for `rto_tf.fit`.

        >>> measurement = rto_tf.measure([1, 1, 0, 1] * 500, ["F", "M"] * 1000)
        >>> measurement.check(min_ratio=0.8).status
        'breached'
        """
        limits = {name: value for name, value in locals().items() if name != "self"}
        return require_a_limit(judge(self, **limits))

    def to_dict(self) -> dict[str, Any]:
        """Returns the measurement as values that `json.dumps` accepts."""
        return measurement_fields(self)

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each group."""
        rows = {group: frame_columns(figures) for group, figures in self.groups.items()}
        return _frame_of_groups(rows, self, self.group_features)

    def __str__(self) -> str:
        return measurement_text(self)

    __repr__ = __str__


def measurement_fields(measurement: MeasurementFigures) -> dict[str, Any]:
    """Returns the fields of a measurement's file."""
    settings = measurement.settings
    reference = settings.reference_for(measurement.group_features)
    return {
        "format": "rto-tf measurement",
        "format_version": 2,
        "subject": settings.subject,
        "group_features": measurement.group_features,
        "within": settings.within,
        "favourable": settings.outcome.favourable,
        "min_share": settings.min_share,
        **{name: getattr(measurement, name) for name in _IN_MEASUREMENT_FILE},
        "reference": {name or "group": value for name, value in reference.items()} or None,
        "groups": group_fields(measurement.groups),
        "by": {name: measurement_fields(each) for name, each in measurement.by.items()},
        "outcome_names": list(measurement.classes.names),
        "classes": [measurement_fields(each) for each in measurement.classes],
        "cuts": [measurement_fields(each) for each in measurement.cuts],
    }


def group_fields(groups: Mapping[Group, Any]) -> list[dict[str, Any]]:
    """Returns each group's figures as a file lists them."""
    return [{"group": list(parts_of(group)), **vars(figures)} for group, figures in groups.items()]


def frame_columns(figures: GroupMeasurement) -> dict[str, Any]:
    """Returns a group's figures for a frame, with each interval beside them."""
    ends = {f"{name}_interval": each for name, each in figures.intervals.items() if name != "rate"}
    shares = {f"share_{name}": each for name, each in (figures.shares or {}).items()}
    return {**vars(figures), "intervals": None, "shares": None, **ends, **shares}


def _frame_of_groups(
    rows: Mapping[Group, Mapping[str, Any]],
    measurement: MeasurementFigures,
    features: tuple[str, ...],
) -> Any:
    """Returns a frame that is indexed by group or, with `cross=False`, by feature and value."""
    return frame_by_group(rows, features) if measurement.cross else frame_by_value(rows, features)


def _logged_fields(logged: LoggedDecisions) -> dict[str, Any]:
    return {
        **vars(logged),
        "unscored_by_group": [
            {"group": group and list(parts_of(group)), "rows": rows}
            for group, rows in logged.unscored_by_group.items()
        ],
        "uneven_draws": [group and list(parts_of(group)) for group in logged.uneven_draws],
        "measurement": measurement_fields(logged.measurement),
    }


# The figures in an audit's file. Nothing reads it back, and no field ever goes away.
_IN_AUDIT_FILE = (
    *("gap", "gap_before", "gap_bound", "confidence", "approximate", "held_out"),
    *("accuracy", "accuracy_before", "error", "error_before", "error_increase", "missing_share"),
    *("compared_share", "taken_as_missing"),
)
# The figures of the two measurements that a frame has too.
_IN_FRAME = (
    *("ratio", "is_reference", "difference", "z", "p_value", "test", "shortfall"),
    *("standardised_difference", *ERROR_TABLE),
)
# A frame with a column for each share leaves these out.
_NOT_BESIDE_SHARES = ("shares_before", "shares", "moves", "is_reference", "is_reference_before")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Audit(AuditFigures):
    """A policy's effect on some rows. Get one from `rto_tf.audit` or `rto_tf.audit_sketch`.

    Attributes:
        policy: The policy that was audited.
        gap, gap_before: The gap under the policy's criterion, with and without the policy. For
            statistical parity it is the largest rate less the smallest. For tiers it is the
            largest at any cutoff, and for classes that in any class.
        gap_bound: With the stated `confidence`, the true gap is at most this. None where no
            bound can be given: under two groups, or a group whose size is unknown.
        approximate: Whether the bound rests on an approximation (weights, or regression).
        held_out: Whether the fit did not see these rows; None if that was not stated.
        accuracy, accuracy_before: Expected accuracy, given labels. For tiers it is the mean over
            the cutoffs.
        error, error_before, error_increase: For regression, mean squared error, given labels.
            An Evaluator's histogram yields only the increase.
        missing_share: The share of the weight in rows with no group. No other figure counts them.
        compared_share: The share of all the weight in groups that are compared with another.
        groups: {group: GroupAudit}, groups that the policy has not seen included. With
            `cross=False` they are the features' values, and `gap` is the largest of any feature.
        taken_as_missing: {feature: the values that were read as "not known"}.
        before, after: A `Measurement` of the base model and one of the policy: plain rates, ratios,
            error rates, and the same by other attributes.
        logged: Given `decisions`, how they compare with the policy's, and their `measurement`.
            Limits on the gap and on the ratio are then held to that.

    >>> scores, sex = np.linspace(0, 1, 400), ["F"] * 150 + ["M", "F"] * 50 + ["M"] * 150
    >>> audit = rto_tf.audit(rto_tf.fit(scores, sex, epsilon=0.1), scores, sex)
    >>> round(audit.gap_before, 2), round(audit.gap, 2)
    (0.75, 0.1)
    """

    before: Measurement
    after: Measurement

    def check(
        self,
        *,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        max_accuracy_drop: float | None = None,
        max_error_increase: float | None = None,
        min_compared_share: float = MIN_COMPARED_SHARE,
        missing_at_random: bool = False,
    ) -> Verdict:
        """Returns the verdict on some limits, for the groups of the policy.

        Args:
            max_gap: The largest true gap that is allowed, under the policy's criterion.
            min_ratio: The least true ratio of favourable rates that is allowed, such as 0.8.
            max_accuracy_drop, max_error_increase: The most that the policy may truly cost.
            min_compared_share: No limit is met where `compared_share` is under this.
            missing_at_random: Accepts that the rows with no group could hide a breach.

        >>> scores, sex = np.linspace(0, 1, 4000), ["F", "M"] * 2000
        >>> rto_tf.audit(rto_tf.fit(scores, sex), scores, sex).check(max_gap=0.1).status
        'met'
        """
        limits = {name: value for name, value in locals().items() if name != "self"}
        return require_a_limit(judge(self, **limits))

    def to_dict(self) -> dict[str, Any]:
        """Returns the audit, its policy included, as values that `json.dumps` accepts."""
        return {
            "format": "rto-tf audit",
            "format_version": 3,
            "policy": json.loads(self.policy.to_json()),
            **{name: getattr(self, name) for name in _IN_AUDIT_FILE},
            "policy_id": self.policy.id,
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "groups": group_fields(self.groups),
            "logged": self.logged and _logged_fields(self.logged),
        }

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each group."""
        shares = [f"share_{outcome}" for outcome in self.after.classes.names]
        rows = {group: dict(vars(figures)) for group, figures in self.groups.items()}
        for group, row in rows.items():
            old = frame_columns(self.before.groups[group])
            new = frame_columns(self.after.groups[group])
            names = [name for name in new if name.removesuffix("_interval") in _IN_FRAME]
            for name in names + shares:
                row[f"{name}_before"] = old[name]
                row[name] = new[name]
            if shares:
                row |= dict.fromkeys(_NOT_BESIDE_SHARES)
        return _frame_of_groups(rows, self.after, self.policy.group_features)

    def __str__(self) -> str:
        return audit_text(self)

    __repr__ = __str__


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Changes(ChangeFigures):
    """Who gets another answer under a new policy. Get one from `rto_tf.compare`.

    Attributes:
        old, new, confidence: As they were given to `rto_tf.compare`.
        changed_share: The share of the weight whose answer changes. Every row counts, whether or
            not its group is known. So does a row that just one of the policies rejects.
        gained, lost: The shares that gain and that lose the favourable answer. For regression,
            those whose value gets better and worse, and for tiers their tier. None for classes.
        mean_change, mean_absolute_change: For regression, of the new value less the old.
        rows, effective_rows: The number of rows, and what they count as, given weights and keys.
        unkeyed_rows: How many rows lack their key; None if no keys were given.
        compared_share: The share of the weight in rows that have a group under both policies,
            and a rule of that group's own under the new one.
        differences: Sentences on how the policies differ in groups, options and `decision_seed`.
        groups: {group: GroupChanges} for the new policy's groups, unseen ones included. Rows with
            no group are under None.
        old_groups: The same for the old policy's groups, if it divides the rows in another way.
        taken_as_missing: {feature: the values that either policy read as "not known"}.

    >>> old = rto_tf.Policy(thresholds={"F": 0.0, "M": 0.0})
    >>> new = old.replace(thresholds={"F": -0.4, "M": 0.0})
    >>> changes = rto_tf.compare(old, new, np.linspace(0, 1, 4000), ["F", "M"] * 2000)
    >>> round(changes.changed_share, 2), changes.check(max_changed_share=0.05).status
    (0.1, 'breached')
    """

    @property
    def group_features(self) -> tuple[str, ...]:
        """The features that `groups` go by."""
        return self.new.group_features or self.old.group_features

    @property
    def interval(self) -> tuple[float, float] | None:
        """A lower and an upper bound on the true `changed_share`, each at `confidence`."""
        return changed_share_bounds(self)

    @property
    def method(self) -> str:
        """How the draws behind the decisions were taken into account, in words."""
        return method_of(self)

    def check(
        self, *, max_changed_share: float, min_compared_share: float = MIN_COMPARED_SHARE
    ) -> Verdict:
        """Returns the verdict on the largest true `changed_share` that is allowed.

        It is not met where `compared_share` is under `min_compared_share`, or where a group of
        the new policy has no rows.

        >>> policy = rto_tf.Policy(thresholds={"F": 0.0, "M": 0.1})
        >>> same = rto_tf.compare(policy, policy, np.linspace(0, 1, 400), ["F", "M"] * 200)
        >>> same.check(max_changed_share=0.02).status
        'met'
        """
        verdict = judge(
            self, max_changed_share=max_changed_share, min_compared_share=min_compared_share
        )
        return require_a_limit(verdict)

    def to_dict(self) -> dict[str, Any]:
        """Returns the changes as values that `json.dumps` accepts. No field ever goes away."""
        fields = {"format": "rto-tf changes", "format_version": 1, **vars(self)}
        for side in ("old", "new"):
            policy = getattr(self, side)
            fields[side] = {"policy_id": policy.id, "group_features": list(policy.group_features)}
        for name in ("groups", "old_groups"):
            fields[name] = [
                {"group": group and list(parts_of(group)), **vars(figures)}
                for group, figures in getattr(self, name).items()
            ]
        interval = self.interval and list(self.interval)
        return {**fields, "differences": list(self.differences), "interval": interval}

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each group. That for no group has NaN."""
        missing: Any = tuple(None for _ in self.group_features or ["group"])
        rows = {group or missing: vars(figures) for group, figures in self.groups.items()}
        return frame_by_group(rows, self.group_features)

    def __str__(self) -> str:
        return changes_text(self)

    __repr__ = __str__


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontierPoint:
    """The policy for one ε, and how it does.

    Attributes:
        epsilon, policy: The gap that was allowed, and the policy for it.
        gap, accuracy, error, error_increase: As for `Audit`.
        gap_bound: The upper bound that an audit of the policy on the same rows gives.
        gap_band, accuracy_band, error_band: (low, high) over resamples, on held-out rows only.
            They guarantee nothing, and with many groups the gap's band lies above the gap.
    """

    epsilon: float
    policy: Policy
    gap: float
    gap_bound: float | None
    accuracy: float | None = None
    error: float | None = None
    error_increase: float | None = None
    gap_band: tuple[float, float] | None = None
    accuracy_band: tuple[float, float] | None = None
    error_band: tuple[float, float] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Frontier:
    """The trade-off, by rising ε, beside the base model's figures. See `rto_tf.frontier`.

    Attributes:
        points: A `FrontierPoint` for each ε.
        gap_before, accuracy_before, error_before: The base model's figures.
        held_out, folds, confidence: Whether the figures are of other rows than the fit's, the
            number of folds, and what a band covers. The errors of folds largely cancel in a gap,
            so expect more on new rows.
        out_of_reach: The values of ε that were tried, and that no policy reaches on these rows.
        taken_as_missing: {feature: the values that were read as "not known"}.

    >>> scores, sex = np.linspace(0, 1, 400), ["F"] * 150 + ["M", "F"] * 50 + ["M"] * 150
    >>> rto_tf.frontier(scores, sex, scores > 0.5, epsilons=[0.1]).gap_before
    0.75
    """

    points: tuple[FrontierPoint, ...]
    held_out: bool
    confidence: float
    gap_before: float
    accuracy_before: float | None = None
    error_before: float | None = None
    folds: int | None = None
    out_of_reach: tuple[float, ...] = ()
    taken_as_missing: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Returns the figures, without the policies, as values that `json.dumps` accepts."""
        header = {"format": "rto-tf frontier", "format_version": 2}
        options = self.points[0].policy.options
        kind = {"cross": options.cross, "groups_at_serving": options.groups_at_serving}
        return {**header, **kind, **vars(self), "points": self._figures()}

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each ε."""
        return frame_of(self._figures())

    def _figures(self) -> list[dict[str, Any]]:
        return [{n: v for n, v in vars(point).items() if n != "policy"} for point in self.points]

    def __str__(self) -> str:
        return frontier_text(self)

    __repr__ = __str__
