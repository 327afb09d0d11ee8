"""What a measurement found: rates, gaps and ratios for any outcomes, with no policy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rto_tf.base.types import Group
from rto_tf.data.display import frame_by_group
from rto_tf.data.groups import parts_of
from rto_tf.policy.options import Options
from rto_tf.review.figures import GroupMeasurement, MeasurementFigures, OutcomeMeasurements
from rto_tf.review.judge import judge
from rto_tf.review.terminal import measurement_text
from rto_tf.review.verdict import MIN_COMPARED_SHARE, Verdict, require_a_limit

# The figures in a measurement's file. Nothing reads it back, and no field ever goes away.
_IN_FILE = (
    *("confidence", "gap", "gap_bound", "ratio", "ratio_bound", "approximate"),
    *("true_positive_rate_gap", "false_positive_rate_gap", "rate", "accuracy", "error"),
    *("rows", "missing_rows", "missing_share", "unlabelled_share", "reasons"),
    *("compared_share", "label_correction", "missing_rate"),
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
        return frame_by_group(rows, self.group_features)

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
        **{name: getattr(measurement, name) for name in _IN_FILE},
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
