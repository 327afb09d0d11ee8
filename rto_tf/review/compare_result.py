"""What a new version of a policy, or of its model, changes."""

import dataclasses
from typing import Any

from rto_tf.data.display import frame_by_group
from rto_tf.data.groups import parts_of
from rto_tf.review.figures import ChangeFigures
from rto_tf.review.figures import GroupChanges as GroupChanges
from rto_tf.review.judge import judge
from rto_tf.review.limits import changed_share_bounds
from rto_tf.review.terminal import changes_text
from rto_tf.review.verdict import MIN_COMPARED_SHARE, Verdict, require_a_limit
from rto_tf.review.wording import method_of
from rto_tf.review.wording import name_of as name_of


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Changes(ChangeFigures):
    """Who gets another answer under a new policy. Get one from `rto_tf.compare`.

    Attributes:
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
