"""What an audit found."""

import dataclasses
import json
from typing import Any

from rto_tf.data.display import frame_by_group
from rto_tf.review.figures import AuditFigures
from rto_tf.review.judge import judge
from rto_tf.review.measurement import Measurement, frame_columns, group_fields
from rto_tf.review.terminal import audit_text
from rto_tf.review.verdict import MIN_COMPARED_SHARE, Verdict, require_a_limit
from rto_tf.stats.errors import ERROR_TABLE

# The figures in an audit's file. Nothing reads it back, and no field ever goes away.
_IN_FILE = (
    *("gap", "gap_before", "gap_bound", "confidence", "approximate", "held_out"),
    *("accuracy", "accuracy_before", "error", "error_before", "error_increase", "missing_share"),
    "compared_share",
)
# The figures of the two measurements that a frame has too.
_IN_FRAME = (
    *("ratio", "is_reference", "difference", "z", "p_value", "shortfall"),
    *("standardised_difference", *ERROR_TABLE),
)
# A frame with a column for each share leaves these out.
_NOT_BESIDE_SHARES = ("shares_before", "shares", "moves", "is_reference", "is_reference_before")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Audit(AuditFigures):
    """A policy's effect on some rows. Get one from `rto_tf.audit` or `rto_tf.audit_sketch`.

    Attributes:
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
        groups: {group: GroupAudit}, groups that the policy has not seen included.
        before, after: A `Measurement` of the base model and one of the policy: plain rates, ratios,
            error rates, and the same by other attributes.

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
    ) -> Verdict:
        """Returns the verdict on some limits, for the groups of the policy.

        Args:
            max_gap: The largest true gap that is allowed, under the policy's criterion.
            min_ratio: The least true ratio of favourable rates that is allowed, such as 0.8.
            max_accuracy_drop, max_error_increase: The most that the policy may truly cost.
            min_compared_share: No limit is met where `compared_share` is under this.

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
            **{name: getattr(self, name) for name in _IN_FILE},
            "policy_id": self.policy.id,
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "groups": group_fields(self.groups),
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
        return frame_by_group(rows, self.policy.group_features)

    def __str__(self) -> str:
        return audit_text(self)

    __repr__ = __str__
