"""What a new version of a policy, or of its model, changes."""

import dataclasses
import functools
import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rto_tf.base.messages import Message
from rto_tf.base.types import Group
from rto_tf.data.display import MOST, WIDTH, figure, frame_by_group, group_label, table
from rto_tf.data.groups import parts_of
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.review.verdict import (
    MIN_COMPARED_SHARE,
    Limit,
    Need,
    Status,
    Verdict,
    check_limits,
    require_a_limit,
    weighed,
)
from rto_tf.stats.bounds import farthest_rates

_ADVICE: dict[Status, str] = {
    "breached": "See who changes. If that is intended, raise the limit for this version.",
    "undecided": "There are too few rows to tell. Add rows.",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Figures:
    rows: int
    effective_rows: float | None
    changed_share: float
    gained: float | None
    lost: float | None
    mean_change: float | None
    mean_absolute_change: float | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupChanges(_Figures):
    """The figures of `Changes` for one group, as shares of that group, and its rules in words.

    Where the other policy splits the group, that policy's text has a rule for each part.
    """

    old_rule: str
    new_rule: str


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Changes(_Figures):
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

    old: Policy
    new: Policy
    unkeyed_rows: int | None
    compared_share: float
    confidence: float
    differences: tuple[str, ...]
    groups: Mapping[Group | None, GroupChanges]
    old_groups: Mapping[Group | None, GroupChanges]

    @property
    def group_features(self) -> tuple[str, ...]:
        """The features that `groups` go by."""
        return self.new.group_features or self.old.group_features

    @property
    def interval(self) -> tuple[float, float] | None:
        """A lower and an upper bound on the true `changed_share`, each at `confidence`."""
        return None if self.effective_rows is None else self._interval_on(self.effective_rows)

    def _interval_on(self, rows: float) -> tuple[float, float]:
        allowed = np.full(2, -math.log(1 - self.confidence) / rows)
        low, high = farthest_rates(np.array(self.changed_share), allowed, np.arange(2.0)).tolist()
        return low, high

    @property
    def method(self) -> str:
        """How the draws behind the decisions were taken into account, in words."""
        if not self.new.options.outcome.decides:
            return "A value counts as changed however little it moves."
        if self.unkeyed_rows is None:
            return "With no keys given, these are the shares to expect if a key fixes each draw."
        if not self.unkeyed_rows:
            return "Each row's key fixes its draws, so these are the very decisions."
        return (
            f"Keys fix the draws, but for {self.unkeyed_rows:,} row(s) that have none. Those are "
            "drawn afresh each time, and count by their chance of another answer."
        )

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
        return require_a_limit(self.judge(max_changed_share, min_compared_share))

    def judge(
        self, max_changed_share: float | None, min_compared_share: float = MIN_COMPARED_SHARE
    ) -> Verdict:
        """As `check`, but there need be no limit."""
        given = check_limits(Options(), min_compared_share, max_changed_share=max_changed_share)
        doubts = list(self._doubts(min_compared_share))
        return Verdict(
            limits={name: self._held_to(limit).despite(doubts) for name, limit in given.items()},
            compared_share=self.compared_share,
            min_compared_share=float(min_compared_share),
            covers=tuple(dict.fromkeys(self.group_features + self.old.group_features))
            or ("group",),
            not_covered={},
            label_correction=None,
        )

    def _held_to(self, limit: float) -> Limit:
        lower, upper = self.interval or (None, None)
        what, figures = "The share whose answer changes", (self.changed_share, lower, upper)
        found = weighed("max_changed_share", limit, what, figures, _ADVICE)
        if found.status == "undecided" and self.effective_rows and self.rows:
            return found.lacking(Need(self.rows, functools.partial(self._settles, limit)))
        return found

    def _settles(self, limit: float, times: float, _: float) -> bool:
        lower, upper = self._interval_on((self.effective_rows or 0) * times)
        return not lower <= limit < upper

    def added_to(self, verdict: Verdict, max_changed_share: float | None) -> Verdict:
        """Returns another result's verdict with this limit in it too."""
        own = self.judge(max_changed_share, verdict.min_compared_share)
        return dataclasses.replace(verdict, limits={**verdict.limits, **own.limits})

    def _doubts(self, min_compared_share: float) -> Iterator[Message]:
        if self.compared_share < min_compared_share:
            yield Message(
                "Only {share:.1%} of the rows have a group that the new policy knows, which is "
                "under {@min_compared_share=}{least:g}. Fill the groups in, check that both "
                "policies spell and merge them alike, or lower {@min_compared_share}.",
                share=self.compared_share,
                least=min_compared_share,
            )
        if absent := [group for group in self.new.groups if group not in self.groups]:
            yield Message(
                "There are no rows of {absent!l}, which the new policy has. Add rows of every "
                "group.",
                absent=absent,
            )

    def to_dict(self) -> dict[str, Any]:
        """Returns the changes as values that `json.dumps` accepts. No field ever goes away."""
        fields = {"format": "rto-tf changes", "format_version": 1, **vars(self)}
        for side in ("old", "new"):
            policy = getattr(self, side)
            fields[side] = {"policy_id": policy.id, "group_features": list(policy.group_features)}
        for name in ("groups", "old_groups"):
            fields[name] = [
                {"group": group and list(parts_of(group)), **vars(own)}
                for group, own in getattr(self, name).items()
            ]
        interval = self.interval and list(self.interval)
        return {**fields, "differences": list(self.differences), "interval": interval}

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each group. That for no group has NaN."""
        missing: Any = (None,) * (len(self.group_features) or 1)
        rows = {group or missing: vars(own) for group, own in self.groups.items()}
        return frame_by_group(rows, self.group_features)

    def __str__(self) -> str:
        summary = f"{self.changed_share:.2%} of {self.rows:,} rows get another answer"
        summary += (
            "." if self.gained is None else f": {self.gained:.2%} gain and {self.lost:.2%} lose."
        )
        if self.mean_change is not None:
            summary += (
                f" The mean change is {self.mean_change:+.4g}, and the mean absolute change is "
                f"{self.mean_absolute_change:.4g}."
            )
        lines = [f"Changes from policy {self.old.id} to {self.new.id}", summary, self.method]
        lines += [*self.differences, "", *self._table(self.groups)]
        if self.old_groups:
            lines += ["", "By the old policy's groups:", *self._table(self.old_groups)]
        lines += ["", "Rules:"]
        for group, own in list(self.groups.items())[:MOST]:
            rules = {"old": own.old_rule, "new": own.new_rule}
            rules = {"both": own.old_rule} if own.old_rule == own.new_rule else rules
            lines += [f"  {name_of(group)}", *(f"    {n}: {rule}" for n, rule in rules.items())]
        indent = {True: " " * 9, False: ""}
        return "\n".join(
            textwrap.fill(line, WIDTH, subsequent_indent=indent[line.startswith(" ")])
            for line in lines
        )

    __repr__ = __str__

    def _table(self, groups: Mapping[Group | None, GroupChanges]) -> list[str]:
        header = ["group", "rows", "changed", *["gained", "lost"] * (self.gained is not None)]
        header += [] if self.new.options.outcome.decides else ["mean change", "absolute"]

        def cells(group: Group | None, own: GroupChanges) -> list[str]:
            # The list of rules has the whole of a long name.
            name, most = name_of(group), WIDTH - 11 * (len(header) - 1) - 2
            name = name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
            shares = (f"{share or 0:.2%}" for share in (own.changed_share, own.gained, own.lost))
            means = map(figure, (own.mean_change, own.mean_absolute_change))
            return [*[name, f"{own.rows:,}", *shares, *means][: len(header)], ""]

        return table([*header, ""], map(cells, groups, groups.values()), len(groups))


def name_of(group: Group | None) -> str:
    """Returns a group's name for display, or the words for rows that have none."""
    return "(no group)" if group is None else group_label(group)
