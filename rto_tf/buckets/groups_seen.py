"""What is kept of a stream of batches besides its points: its groups, and what it left out."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from rto_tf.base.types import Floats, Group, Ints
from rto_tf.data.groups import check_group_count, group_order
from rto_tf.data.people import effective_size
from rto_tf.data.sample import Sample
from rto_tf.data.values import common_dtypes


class GroupsSeen:
    """Numbers the groups in the order that they first come, and keeps some sums for each.

    A group keeps its number, so points can be stored under it before all the groups are known.

    Attributes:
        sums: A row for each sum, and a column for each group's number.
    """

    def __init__(self, sums: int) -> None:
        self.sums: Floats = np.zeros((sums, 0))
        self._numbers: dict[Group, int] = {}
        self._layout: dict[str, Any] = {
            "features": (),
            "dtypes": (),
            "merged": frozenset(),
            "taken_as_missing": frozenset(),
            "in_doubt": frozenset(),
            "weightless": frozenset(),
            "missing_rows": 0.0,
            "missing_weight": 0.0,
        }

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, batch: Sample, sums: Floats) -> Ints:
        """Adds a batch, with a column of sums for each of its groups. Returns their numbers."""
        return self._join(batch.groups, sums, {name: getattr(batch, name) for name in self._layout})

    def merge(self, other: "GroupsSeen") -> Ints:
        """Adds what another has seen, and returns the number that each of its groups has here."""
        return self._join(tuple(other._numbers), other.sums, other._layout)

    def numbers_of(self, groups: Iterable[Group]) -> Ints:
        """Returns the numbers of groups that it has seen."""
        return np.array([self._numbers[group] for group in groups], dtype=np.int64)

    def in_order(self) -> Ints:
        """Returns the groups' numbers in `group_order`, which is the order of a `Sample`."""
        return self.numbers_of(sorted(self._numbers, key=group_order))

    def sample_fields(self) -> dict[str, Any]:
        """Returns what a `Sample` of all the batches says besides its points and its sums."""
        weightless = self._layout["weightless"] - self._numbers.keys()
        return {
            **self._layout,
            "groups": tuple(sorted(self._numbers, key=group_order)),
            "weightless": tuple(sorted(weightless, key=group_order)),
        }

    def to_json(self) -> str:
        """Returns all but `sums`."""
        return json.dumps([list(self._numbers), self._layout], default=list)

    @classmethod
    def from_json(cls, text: str, sums: Floats) -> "GroupsSeen":
        """Undoes `to_json`."""
        groups, layout = json.loads(text)
        seen = cls(len(sums))
        seen._join(_as_tuples(groups), sums, {name: _as_tuples(layout[name]) for name in layout})
        return seen

    def _join(self, groups: tuple[Group, ...], sums: Floats, added: dict[str, Any]) -> Ints:
        layout = self._layout
        layout["features"] = added["features"] or layout["features"]
        # A batch with no group has no value to tell a feature's type by.
        if groups:
            layout["dtypes"] = common_dtypes(layout["dtypes"] or added["dtypes"], added["dtypes"])
        for name in ("merged", "taken_as_missing", "in_doubt", "weightless"):
            layout[name] |= frozenset(added[name])
        for name in ("missing_rows", "missing_weight"):
            layout[name] += added[name]
        for group in groups:
            self._numbers.setdefault(group, len(self._numbers))
        check_group_count(len(self))
        numbers = self.numbers_of(groups)
        self.sums = np.pad(self.sums, [(0, 0), (0, len(self) - self.sums.shape[1])])
        self.sums[:, numbers] += sums
        return numbers


def effective_rows(totals: Floats, squares: Floats) -> Floats:
    """Returns each group's `effective_size`, from its Σ weight and Σ weight²; NaN if unknown."""
    return np.array(list(map(effective_size, totals.tolist(), squares.tolist())), dtype=np.float64)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
