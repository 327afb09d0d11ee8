"""What a policy remembers of its fit rows. None of it is anybody's own score."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.checks import check_number, check_whole
from rto_tf.base.messages import InputError, listing
from rto_tf.base.types import FrozenMapping, Group
from rto_tf.data.groups import check_group, group_of, group_order, parts_of
from rto_tf.data.sample import MODULUS, Sample, checksum_of

# A rate or a mean; for tiers and classes, the share of each.
Overall = float | tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class FittedOn:
    """The rows that a policy was fitted on: `policy.fitted_on`.

    >>> policy = rto_tf.fit([0.2, 0.4, 0.6, 0.8] * 200, ["a", "a", "b", "b"] * 200)
    >>> print(policy.fitted_on)
    Fitted on 800 rows, where the gap went from 1 to 0.
    The overall rate went from 0.5 to 0.5.

    Attributes:
        rows: {group: its number of rows}. A number is None if a histogram did not say.
        gap_before, gap: The criterion's gap on those rows, without and with the policy.
        checksum: Of their scores as float32, in any order; None if a histogram hid them.
        rate_before, rate: The share of all those rows that get the decision 1, without and with
            the policy. For regression it is their mean, and for tiers and classes a tuple with the
            share of each. None if it is not known.
    """

    rows: Mapping[Group, int | None]
    gap_before: float
    gap: float
    checksum: int | None
    rate_before: Overall | None = None
    rate: Overall | None = None

    @classmethod
    def of(cls, sample: Sample, gaps: Sequence[float], rates: Sequence[Any]) -> "FittedOn":
        """Returns the record of a fit on this sample, given its figures before and after."""
        rows = FrozenMapping(dict(zip(sample.groups, _counts(sample), strict=True)))
        # Rounding in the sums depends on the order of the rows, and a file should not.
        before, after = (float(f"{gap:.9f}") for gap in gaps)
        overall = (_overall(np.round(rate, 9).tolist()) for rate in rates)
        return cls(rows, before, after, checksum_of(sample), *overall)

    def matches(self, sample: Sample) -> bool:
        """Says whether a sample is the fit rows, whatever their order and their groups' names."""
        if self.checksum is None or len(sample.groups) != len(self.rows):
            return False
        ours, theirs = (sorted(each, key=str) for each in (self.rows.values(), _counts(sample)))
        return ours == theirs and checksum_of(sample) == self.checksum

    def stored(self) -> dict[str, Any]:
        """Returns the record as JSON holds it."""
        rows = [[list(parts_of(g)), self.rows[g]] for g in sorted(self.rows, key=group_order)]
        return {**vars(self), "rows": rows}

    @classmethod
    def restored(cls, stored: Any) -> "FittedOn | None":
        """Undoes `stored`. None, or a record itself, is returned as it is."""
        if stored is None or isinstance(stored, FittedOn):
            return stored
        if not isinstance(stored, Mapping) or len(stored) != len(dataclasses.fields(cls)):
            raise InputError("{@fitted_on} is no record of a fit; got {stored!r}.")
        rows = {}
        for parts, count in stored["rows"]:
            check_group("fitted_on", group_of(parts), len(parts))
            rows[group_of(parts)] = _whole_or_none(count, 2**63)
        before, after = (check_number("fitted_on", stored[name]) for name in ("gap_before", "gap"))
        rates = (_overall(stored[name]) for name in ("rate_before", "rate"))
        return cls(FrozenMapping(rows), before, after, _whole_or_none(stored["checksum"]), *rates)

    def in_words(self, overall: str = "rate") -> str:
        """Says what the fit did. `overall` is what to call a single overall figure."""
        counts = [count for count in self.rows.values() if count is not None]
        rows = f"{sum(counts):,}" if len(counts) == len(self.rows) else "an unknown number of"
        change = "went from {} to {}.".format
        gaps = change(_figures(self.gap_before), _figures(self.gap))
        text = f"Fitted on {rows} rows, where the gap {gaps}"
        if self.rate is None or self.rate_before is None:
            return text
        name = "shares" if isinstance(self.rate, tuple) else overall
        return f"{text}\nThe overall {name} {change(*map(_figures, (self.rate_before, self.rate)))}"

    def __str__(self) -> str:
        return self.in_words()


def _overall(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(check_number("fitted_on", share) + 0.0 for share in value)
    return None if value is None else float(f"{check_number('fitted_on', value):.9g}") + 0.0


def _figures(value: Overall) -> str:
    if isinstance(value, tuple):
        return f"({listing(value, '{:.3f}'.format)})"
    return f"{round(value, 7) + 0.0:.{4 if abs(value) < 1000 else 7}g}"


def _counts(sample: Sample) -> list[int | None]:
    return [None if math.isnan(count) else round(count) for count in sample.rows.tolist()]


def _whole_or_none(value: Any, most: int = MODULUS) -> int | None:
    return None if value is None else check_whole("fitted_on", value, 0, most)
